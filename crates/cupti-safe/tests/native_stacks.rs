//! A session that asks for native stacks, in a program that has the profiler linked into it.
#![cfg(feature = "names")]

mod common;

use cupti_double::Gpu;
use cupti_records::{CallStacks, Frame, Owner};
use cupti_safe::{SessionBuilder, Stacks};

use self::common::{all, builder, record};

/// The frames of one launch from the innermost on, and the line of that launch.
fn launch(gpu: &Gpu, builder: SessionBuilder) -> (Vec<Frame>, u32) {
    let mut line = 0;
    let (records, _) = record(builder.stacks(Stacks::Native), |_| {
        (_, line) = (gpu.launch("work", 7, 1000), line!());
        gpu.sync_device();
    });
    let mut table = CallStacks::new();
    records.iter().for_each(|record| table.observe(record));
    let stack = all!(records, Kernel)[0].work.origin.stack.unwrap();
    (table.frames(stack).cloned().collect(), line)
}

#[test]
fn a_kernel_gets_the_rust_line_that_launched_it_in_each_session() {
    let gpu = Gpu::take();
    for _ in 0..2 {
        let (frames, line) = launch(&gpu, builder());
        // The session's own callback is in this executable too, and is left out.
        assert!(frames[0].function.contains("launch"), "{frames:#?}");
        let own = frames.iter().find(|it| it.file.as_ref().is_some_and(|it| it.ends_with(file!())));
        let own = own.unwrap();
        assert_eq!((own.line, own.owner), (Some(line), Owner::User));
        // Line tables give only the last part of an inlined function's name.
        assert!(own.function.contains("closure"), "{own:?}");
        assert!(own.source.as_ref().unwrap().contains("gpu.launch("));

        let mut standard =
            frames.iter().filter(|it| it.file.as_ref().is_some_and(|it| it.contains("/library/")));
        assert!(standard.clone().count() > 0 && standard.all(|it| it.owner == Owner::Library));
    }
}

#[test]
fn a_session_can_leave_out_source_text() {
    let (frames, line) = launch(&Gpu::take(), builder().source_text(false));
    assert!(frames.iter().any(|frame| frame.line == Some(line)));
    assert!(frames.iter().all(|frame| frame.source.is_none()));
}
