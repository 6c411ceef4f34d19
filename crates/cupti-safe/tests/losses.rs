//! Whatever goes wrong, recorded plus lost equals produced.

mod common;

use std::sync::mpsc;
use std::time::Duration;

use common::{all, builder, record};
use cupti_double::{Gpu, HANG};
use cupti_records::*;
use cupti_safe::Error;

/// Takes no batch until its sender is dropped.
struct BlockedSink(mpsc::Receiver<()>);

impl Sink for BlockedSink {
    fn write(&mut self, _: &Batch) -> Result<(), StreamError> {
        let _ = self.0.recv();
        Ok(())
    }
}

#[test]
fn what_cupti_drops_is_counted() {
    let gpu = Gpu::take();
    gpu.init();
    let (_, summary) = record(builder(), |_| {
        gpu.drop_records(3);
        (0..10).for_each(|_| gpu.launch("k", 7, 10));
    });
    assert_eq!(summary.count(Kind::Kernel), 7);
    assert_eq!(summary.losses().collect::<Vec<_>>(), [(LossCause::Dropped, 3)]);
}

#[test]
fn a_hung_kernel_is_named_with_its_range_and_has_no_times() {
    let gpu = Gpu::take();
    let (records, summary) = record(builder(), |session| {
        let _range = session.range("step");
        gpu.launch("fine", 7, 10);
        gpu.launch("_Z5stuckv", 7, HANG);
    });
    let [stuck] = all!(records, Unfinished)[..] else { panic!("{records:?}") };
    assert_eq!((stuck.kind, stuck.name.as_deref()), (Kind::Kernel, Some("stuck()")));
    assert_eq!(stuck.origin.range.unwrap().id, all!(records, Range)[0].id);
    assert_eq!((summary.count(Kind::Kernel), summary.lost()), (1, 1));
}

#[test]
fn a_running_kernel_keeps_its_timestamps_after_an_unforced_flush() {
    let gpu = Gpu::take();
    let (_, summary) = record(builder(), |session| {
        gpu.launch("slow", 7, HANG);
        session.flush().unwrap();
        gpu.release();
    });
    assert_eq!((summary.count(Kind::Kernel), summary.lost(), summary.unlinked()), (1, 0, 0));
}

#[test]
fn a_blocked_sink_loses_records_and_does_not_delay_the_program() {
    let (gpu, (go, blocked)) = (Gpu::take(), mpsc::channel());
    let small = builder().sink(BlockedSink(blocked)).buffer_bytes(8 << 10).max_waiting_records(100);
    let (_, summary) = record(small, |_| {
        (0..5000).for_each(|_| gpu.launch("k", 7, 10));
        drop(go);
    });
    assert!(summary.count(Kind::Kernel) < 200);
    assert_eq!(summary.count(Kind::Kernel) + summary.lost(), 5000);
}

#[test]
fn flushing_times_out_on_a_blocked_sink() {
    let (_gpu, (go, blocked)) = (Gpu::take(), mpsc::channel());
    let session = builder()
        .sink(BlockedSink(blocked))
        .sink_timeout(Duration::from_millis(20))
        .start()
        .unwrap();
    assert!(matches!(session.flush(), Err(Error::TimedOut(_))));
    drop((go, session));
    // The session's thread lets go of CUPTI in its own time.
    while builder().start().is_err() {
        std::thread::yield_now();
    }
}

#[test]
fn a_panicking_sink_is_reported_and_the_next_gets_everything() {
    struct Panicking;

    impl Sink for Panicking {
        fn write(&mut self, _: &Batch) -> Result<(), StreamError> {
            panic!("a bug");
        }
    }

    let (gpu, collector) = (Gpu::take(), Collector::new());
    let session = builder().sink(Panicking).sink(collector.clone()).start().unwrap();
    gpu.launch("k", 7, 10);
    assert_eq!(session.finish().unwrap_err().to_string(), "a sink panicked: a bug");
    assert_eq!(all!(collector.take(), Kernel).len(), 1);
}

#[test]
fn a_fatal_error_of_cuptis_marks_the_end_as_missing() {
    let gpu = Gpu::take();
    let (records, summary) = record(builder(), |_| gpu.fatal("out of memory"));
    assert_eq!(all!(records, Loss)[0].detail.as_deref(), Some("CUPTI shut down: out of memory"));
    assert!(!summary.is_complete());
}

#[test]
#[allow(unsafe_code, reason = "it hands the double raw structs")]
fn unknown_short_and_invalid_structs_are_kept_or_counted() {
    let gpu = Gpu::take();
    let (records, summary) = record(builder(), |_| {
        // SAFETY: none of these has a pointer.
        unsafe {
            gpu.activity(&[200, 0, 0, 0, 1, 2, 3, 4]);
            gpu.activity(&[10, 0, 0, 0, 0, 0, 0, 0]);
            gpu.launch("k", 7, 10);
            gpu.activity(&[0; 8]);
        }
    });
    let other = all!(records, Other)[0];
    assert_eq!((other.activity_kind, &other.data[4..8]), (200, &[1, 2, 3, 4][..]));
    assert_eq!(summary.count(Kind::Kernel), 1);
    assert_eq!(summary.losses().collect::<Vec<_>>(), [(LossCause::Undecodable, 2)]);
}
