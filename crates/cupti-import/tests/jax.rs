//! What the events of JAX's profiler become.

mod common;

use common::*;
use cupti_import::Remark;
use cupti_records::*;

/// The names of the ranges around `work`, the outermost first, without operators.
fn path(trace: &Imported, work: &Work) -> Vec<String> {
    let ranges = all!(trace, Range);
    let find =
        |it: Option<RangeRef>| ranges.iter().find(|range| Some(range.id) == it.map(|it| it.id));
    let outwards = std::iter::successors(find(work.origin.range), |range| find(range.parent));
    let mut names = Vec::from_iter(
        outwards.filter(|it| it.kind == RangeKind::Nested).map(|it| it.name.to_string()),
    );
    names.reverse();
    names
}

#[test]
fn work_has_its_details_and_its_call() {
    let trace = import(JAX);
    let [gemm, _, add] = all!(trace, Kernel)[..] else { panic!("{trace:?}") };
    assert_eq!(
        (gemm.work.device, gemm.work.stream, gemm.work.span.duration_ns()),
        (1, 14, 100_500)
    );
    assert_eq!((gemm.grid, gemm.block, gemm.registers), ([64, 2, 1], [384, 1, 1], 168));
    assert_eq!((gemm.static_shared_bytes, gemm.dynamic_shared_bytes), (16, 2048));
    assert_eq!((gemm.work.graph.map(|it| it.graph), add.work.graph), (Some(5), None));
    assert_eq!(add.work.span.start_ns() - add.work.origin.launch.unwrap().time_ns, 20_000);
    let copy = all!(trace, Memcpy)[0];
    assert_eq!(
        (copy.direction, copy.source, copy.bytes),
        (Direction::HostToDevice, MemoryKind::Pinned, 4096)
    );
    assert_eq!(all!(trace, Memset)[0].bytes, 64);
    let calls = Vec::from_iter(all!(trace, ApiCall).into_iter().map(|it| (&*it.name, it.kind)));
    let expected = [
        ("MemcpyH2DAsync", CallKind::Copy),
        ("cuGraphLaunch", CallKind::GraphLaunch),
        ("kernel launch", CallKind::Launch),
    ];
    assert_eq!((calls, all!(trace, Loss).len()), (expected.into(), 0));
}

#[test]
fn hlo_operators_are_ranges_inside_their_module_and_step() {
    let trace = import(JAX);
    for (kernel, operator) in
        all!(trace, Kernel).iter().zip(["custom-call.1", "reduce.4", "loop_add_fusion.2"])
    {
        assert_eq!(path(&trace, &kernel.work), ["step 7", "train", "jit_update", operator]);
    }
    // Its launch is not in the trace.
    assert!(
        path(&trace, &all!(trace, Memset)[0].work)
            .ends_with(&["jit_update".into(), "memset.1".into()])
    );
    let operators = all!(trace, Range).into_iter().filter(|it| it.kind == RangeKind::Operator);
    assert_eq!(
        Vec::from_iter(operators.map(|it| &*it.name)),
        ["PjitFunction(update)", "ParseArguments"]
    );
}

#[test]
fn python_functions_are_stacks_but_not_the_users() {
    let trace = import(JAX);
    let frame = all!(trace, Frame)[0];
    assert_eq!(
        (&*frame.function, frame.file.as_deref(), frame.line),
        ("cache_miss", Some("pjit.py"), Some(250))
    );
    assert_eq!(frame.owner, Owner::Library);
    assert!(all!(trace, Kernel).iter().all(|it| it.work.origin.stack.is_some()));
}

#[test]
fn a_jax_folder_yields_only_its_newest_run() {
    let files = [
        ("events.out.tfevents.1", b"\x18\0".to_vec()),
        ("plugins/profile/2026_01_01/node1.trace.json.gz", gzip(JAX.replace("gemm", "old"))),
        ("plugins/profile/2026_01_02/node1.trace.json.gz", gzip(JAX)),
        ("plugins/profile/2026_01_02/node1.xplane.pb", b"\x0a\x0b\x12\x09/host:CPU".into()),
        ("plugins/profile/2026_01_02/perfetto_trace.json.gz", gzip(JAX.replace("100.5", "100"))),
    ];
    let folder = folder_of(&files);
    let inner = ["", "plugins/profile"].map(|it| import_paths(&[&folder.path().join(it)]).unwrap());
    for trace in inner.into_iter().chain([import(tar(&files[1..]))]) {
        assert_eq!((all!(trace, Kernel).len(), &*all!(trace, Kernel)[0].name), (3, "gemm"));
        assert_eq!(Vec::from_iter(all!(trace, Process).iter().map(|it| &*it.host)), ["node1"]);
        assert_eq!(trace.remarks.iter().filter(|it| matches!(it, Remark::Skipped(_))).count(), 1);
    }
}

#[test]
fn a_trace_that_has_just_the_profilers_limit_of_events_is_cut_off() {
    let more = r#"{"ph":"X","pid":2,"tid":2,"ts":1},"#
        .repeat(1_000_000 - JAX.matches(r#""ph":"X""#).count());
    let trace = import(JAX.replace("{}]}", &format!("{more}{{}}]}}")));
    assert!(trace.remarks.contains(&Remark::EventLimit));
    assert_eq!(all!(trace, Loss)[0].cause, LossCause::MissingEnd);
}

#[test]
fn gpu_work_is_recognized_by_its_details_on_any_track() {
    assert_eq!(all!(import(JAX.replace("Stream #14", "Queue")), Kernel).len(), 3);
}

#[test]
fn hosts_that_began_a_second_apart_are_one_run() {
    let at = |time, host| format!("plugins/profile/2026_01_02_10_{time}/{host}.trace.json.gz");
    let names = [at("00_00", "c"), at("30_50", "b"), at("30_59", "a"), at("31_00", "b")];
    let mut files = Vec::from_iter(
        names.iter().zip(1..).map(|(name, n)| (&**name, JAX.replace("100.5", &n.to_string()))),
    );
    files.push(("config.json", "{}".into()));
    let mut lengths = Vec::from_iter(
        all!(import_folder(&files), Kernel).iter().map(|it| it.work.span.duration_ns()),
    );
    lengths.retain(|ns| *ns < 5000);
    assert_eq!(lengths, [3000, 4000]);
}

#[test]
fn an_annotation_may_have_any_name() {
    for name in ["data::load", "tf_data_next", "xla_step"] {
        let trace = import(JAX.replace(r#""train","args":{"step_num":"7"}"#, &format!("{name:?}")));
        assert_eq!(path(&trace, &all!(trace, Kernel)[0].work)[0], name);
    }
}
