//! `is_no_gpu` on machines with no driver, no device, a broken driver or a working GPU.

use cupti_counters::cupti_records::ProcessId;
use cupti_counters::{Error, Feed, Gpu, LaunchReplay, ReplayCollector, Sampler, StallSampler};
use cupti_double::Machine;

#[test]
fn every_entry_point_reports_no_gpu() {
    Machine::check_each("every_entry_point_reports_no_gpu", |machine| {
        let feed = Feed::new(ProcessId(1));
        for error in [
            ReplayCollector::new("step", ["default"]).unwrap_err(),
            LaunchReplay::builder(["default"]).start(feed.clone()).unwrap_err(),
            StallSampler::start(feed).unwrap_err(),
            Sampler::builder().start().unwrap_err(),
            Gpu::open(9).unwrap_err(),
        ] {
            assert!(matches!(error, Error::Profiler(_)), "{error}");
            assert_eq!(error.is_no_gpu(), machine.has_no_gpu(), "{error}");
        }
        assert!(!ReplayCollector::new("", ["default"]).unwrap_err().is_no_gpu());
    });
}
