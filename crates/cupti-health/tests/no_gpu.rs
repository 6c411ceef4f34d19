//! `is_no_gpu` on machines with no driver, no device, a broken driver or a working GPU.

use cupti_double::Machine;
use cupti_health::Unavailable;

#[test]
fn check_reports_no_gpu() {
    Machine::check_each("check_reports_no_gpu", |machine| match (machine, cupti_health::check()) {
        (Machine::NoDriver, Err(error @ Unavailable::NotLoaded(_)))
        | (Machine::StubDriver | Machine::NoDevice, Err(error @ Unavailable::Failed(_))) => {
            assert!(error.is_no_gpu())
        }
        (Machine::MismatchedDriver, Err(error @ Unavailable::Failed(_))) => {
            assert!(!error.is_no_gpu())
        }
        (Machine::HiddenDevices | Machine::ZeroDevices | Machine::Working, Ok(_)) => {}
        (_, outcome) => panic!("{outcome:?}"),
    });
}
