//! A graph that a kernel may launch marks its process for good, so this test has one to itself.

mod common;

use common::{all, builder, record};
use cupti_double::{DEVICE_LAUNCH, Gpu};

#[test]
fn every_trace_reports_a_loss_once_a_device_launchable_graph_exists() {
    let gpu = Gpu::take();
    assert!(record(builder(), |_| _ = gpu.instantiate("node", 1, !DEVICE_LAUNCH)).1.is_complete());
    let (records, _) = record(builder().paused(true), |session| {
        gpu.instantiate("node", 1, DEVICE_LAUNCH);
        session.flush().unwrap();
    });
    let [loss] = all!(records, Loss)[..] else { panic!("{records:?}") };
    assert!(loss.detail.as_deref().unwrap().starts_with("graphs launched from the GPU"));
    assert!(!record(builder(), |_| {}).1.is_complete());
}
