//! Sinks that compose, and what they do when one of them fails.

use cupti_records::*;

const PROCESS: ProcessId = ProcessId(1);

fn batch() -> Batch {
    let work = Work::new(PROCESS, Span::new(10, 20).unwrap());
    Batch::new(vec![
        Process::new(PROCESS, "host", 1, 5).into(),
        Kernel::new(work.clone(), "k").into(),
        Memset::new(work, 64).into(),
    ])
}

struct Failing(fn() -> Result<(), StreamError>);

impl Sink for Failing {
    fn write(&mut self, _: &Batch) -> Result<(), StreamError> {
        self.0()
    }
}

#[test]
fn a_failing_or_panicking_sink_does_not_stop_the_others() {
    let collector = Collector::new();
    let mut sinks = FanOut::new()
        .with(Failing(|| Err(StreamError::new("disk full"))))
        .with(Failing(|| panic!("bug")))
        .with(collector.clone());
    sinks.write(&batch()).unwrap();
    sinks.write(&batch()).unwrap();
    assert_eq!(sinks.finish().unwrap_err().to_string(), "disk full; a sink panicked: bug");
    assert_eq!(collector.take().len(), 6);
}

#[test]
fn a_filter_lets_descriptions_through() {
    let collector = Collector::new();
    Filter::new(collector.clone(), |record| record.kind() == Kind::Kernel).write(&batch()).unwrap();
    let kinds: Vec<_> = collector.take().iter().map(Record::kind).collect();
    assert_eq!(kinds, [Kind::Process, Kind::Kernel]);
}

#[test]
fn a_missing_end_makes_a_trace_incomplete_though_it_counts_nothing() {
    let mut summary = Summary::new();
    summary.observe(&Loss::new(PROCESS, 1, LossCause::MissingEnd, 0).into());
    assert_eq!((summary.lost(), summary.is_complete()), (0, false));
    summary.observe(&Loss::new(PROCESS, 1, LossCause::Dropped, 4).into());
    summary.observe(&Unfinished::new(PROCESS, 1, Kind::Kernel).into());
    assert_eq!(summary.lost(), 5);
}
