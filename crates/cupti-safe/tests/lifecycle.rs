//! Starting, pausing, flushing and ending sessions, and sharing CUPTI, against the test double.

mod common;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use common::{all, builder, record};
use cupti_double::Gpu;
use cupti_records::*;
use cupti_safe::hub::{self, Call, Hub, Interests, Listener, Phase};
use cupti_safe::{Activity, Error};

#[test]
fn a_second_session_is_told_who_has_cupti_and_the_first_is_unharmed() {
    let gpu = Gpu::take();
    let (_, summary) = record(builder().holder("the first"), |_| {
        let error = builder().start().unwrap_err();
        assert!(matches!(&error, Error::Busy { holder, .. } if holder == "`the first`"), "{error}");
        gpu.launch("k", 7, 10);
    });
    assert_eq!((summary.count(Kind::Kernel), summary.unlinked()), (1, 0));
}

#[test]
fn another_profiler_is_named_and_left_alone() {
    let gpu = Gpu::take();
    // These are as CUPTI 13.0 words them.
    gpu.set_rival(Some(c"CUPTI for <not provided>"));
    assert!(builder().start().unwrap_err().to_string().contains("torch.profiler"));
    gpu.set_rival(Some(c"CUPTI for Kineto"));
    assert!(builder().start().unwrap_err().to_string().contains("`Kineto` has it"));
    assert_eq!(gpu.in_use(), 0);
}

#[test]
fn sessions_in_a_row_see_only_their_own_work_and_leave_nothing_on() {
    let gpu = Gpu::take();
    for kernels in 1..=20 {
        gpu.launch("between", 7, 10);
        let (_, summary) = record(builder(), |_| (0..kernels).for_each(|_| gpu.launch("k", 7, 10)));
        assert_eq!((summary.count(Kind::Kernel), summary.count(Kind::ApiCall)), (kernels, kernels));
        assert_eq!(gpu.in_use(), 0);
    }
}

#[test]
fn a_failed_start_names_the_call_and_leaves_cupti_free() {
    let gpu = Gpu::take();
    for function in [
        "cuptiSubscribe",
        "cuptiActivityRegisterCallbacks",
        "cuptiEnableCallback",
        "cuptiActivityEnable",
    ] {
        gpu.fail(function, 2);
        let message = builder().start().unwrap_err().to_string();
        assert!(message.contains(function) && message.contains("INVALID_DEVICE"), "{message}");
        gpu.fail(function, 0);
        assert_eq!(gpu.in_use(), 0, "{function}");
    }
    assert!(builder().enable(Activity::Other(999)).start().is_err());
    assert_eq!(record(builder(), |_| gpu.launch("k", 7, 10)).1.count(Kind::Kernel), 1);
}

#[test]
fn settings_out_of_range_are_refused() {
    let _gpu = Gpu::take();
    for builder in [
        builder().buffer_bytes(0),
        builder().buffer_bytes(usize::MAX),
        builder().flush_interval(Duration::ZERO),
    ] {
        assert!(matches!(builder.start(), Err(Error::InvalidSetting { .. })));
    }
}

#[test]
fn flushing_and_dropping_both_deliver() {
    let (gpu, collector) = (Gpu::take(), Collector::new());
    let session = builder().sink(collector.clone()).start().unwrap();
    gpu.launch("first", 7, 10);
    session.flush().unwrap();
    assert_eq!(all!(collector.take(), Kernel)[0].name, "first");
    gpu.launch("second", 7, 10);
    drop(session);
    assert_eq!(all!(collector.take(), Kernel)[0].name, "second");
}

#[test]
fn the_timer_delivers_with_no_flush() {
    struct Announce(mpsc::Sender<Kind>);

    impl Sink for Announce {
        fn write(&mut self, batch: &Batch) -> Result<(), StreamError> {
            batch.records.iter().try_for_each(|it| self.0.send(it.kind())).map_err(StreamError::new)
        }
    }

    let (gpu, (sender, kinds)) = (Gpu::take(), mpsc::channel());
    let _session =
        builder().flush_interval(Duration::from_millis(5)).sink(Announce(sender)).start().unwrap();
    gpu.launch("k", 7, 10);
    while kinds.recv_timeout(Duration::from_secs(60)).expect("a kernel") != Kind::Kernel {}
}

#[test]
fn nothing_is_recorded_while_paused_or_suspended() {
    let gpu = Gpu::take();
    let (records, summary) = record(builder().paused(true), |session| {
        gpu.launch("before", 7, 10);
        session.resume().unwrap();
        gpu.launch("first", 7, 10);
        let suspension = Hub::get().unwrap().suspend_tracing().unwrap();
        gpu.launch("counted", 7, 10);
        drop(suspension);
        gpu.launch("second", 7, 10);
        session.pause().unwrap();
        let _range = session.range("after");
        gpu.launch("after", 7, 10);
    });
    let names: Vec<_> = all!(records, Kernel).iter().map(|it| it.name.as_str()).collect();
    assert_eq!(names, ["first", "second"]);
    assert_eq!((summary.count(Kind::ApiCall), summary.count(Kind::Range)), (2, 0));
}

#[test]
fn a_listener_outlives_a_session_and_its_panic_does_not_unwind_into_c() {
    #[derive(Default)]
    struct Launches(Mutex<Vec<(Phase, String)>>);

    impl Listener for Launches {
        fn call(&self, call: &Call<'_>) {
            let kernel = call.kernel.unwrap().to_str().unwrap();
            assert_ne!(kernel, "panic");
            self.0.lock().unwrap().push((call.phase, kernel.into()));
        }
    }

    let (gpu, launches) = (Gpu::take(), Arc::new(Launches::default()));
    let interests = Interests::calls([hub::DriverCallKind::Launch]);
    let subscription = Hub::get().unwrap().listen("test", interests, launches.clone()).unwrap();
    record(builder().enable(Activity::AllDriverCalls), |_| gpu.launch("panic", 7, 10));
    gpu.launch("k", 7, 10);
    drop(subscription);
    gpu.launch("unheard", 7, 10);
    assert_eq!(
        *launches.0.lock().unwrap(),
        [(Phase::Enter, "k".into()), (Phase::Exit, "k".into())]
    );
    assert_eq!(gpu.in_use(), 0);
}

#[test]
fn a_hundred_starts_and_stops_are_safe_while_threads_launch() {
    let (gpu, stop) = (Gpu::take(), AtomicBool::new(false));
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                while !stop.load(Ordering::Relaxed) {
                    gpu.launch_graph("k", 7, 4);
                    std::thread::sleep(Duration::from_micros(200));
                }
            });
        }
        let outcomes: Vec<_> = (0..100).map(|_| builder().start()?.finish()).collect();
        stop.store(true, Ordering::Relaxed);
        for summary in outcomes.into_iter().map(Result::unwrap) {
            assert!(summary.is_complete(), "{summary:?}");
        }
    });
    // Takes back a buffer that a launch may have opened during the last stop.
    builder().start().unwrap().finish().unwrap();
    assert_eq!(gpu.in_use(), 0);
}
