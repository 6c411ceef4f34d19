//! What the tests of sessions share.
#![allow(dead_code, unused_imports, reason = "each test file uses a part")]

use std::time::Duration;

use cupti_records::{Collector, Record, Summary};
use cupti_safe::{Session, SessionBuilder};

/// The records of one variant, as references.
macro_rules! all {
    ($records:expr, $variant:ident) => {
        $records
            .iter()
            .filter_map(
                |it| if let cupti_records::Record::$variant(it) = it { Some(it) } else { None },
            )
            .collect::<Vec<_>>()
    };
}
pub(crate) use all;

/// A builder whose timer never fires, so that a test decides when records move.
pub fn builder() -> SessionBuilder {
    Session::builder().flush_interval(Duration::from_secs(3600))
}

/// Runs `work` in a session, and returns all that the session recorded.
pub fn record(builder: SessionBuilder, work: impl FnOnce(&Session)) -> (Vec<Record>, Summary) {
    let collector = Collector::new();
    let session = builder.sink(collector.clone()).start().unwrap();
    work(&session);
    let summary = session.finish().unwrap();
    (collector.take(), summary)
}
