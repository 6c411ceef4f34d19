//! `is_no_gpu` on machines with no driver, no device, a broken driver or a working GPU.
#![cfg(feature = "gpu")]

use cupti_double::Machine;
use cupti_ring::cupti_nvrtc::Compiler;
use cupti_ring::{Config, Error};

#[test]
fn making_a_gpu_ring_reports_no_gpu() {
    Machine::check_each("making_a_gpu_ring_reports_no_gpu", |machine| {
        let error = Config::new().gpu(9).unwrap_err();
        let driver_starts = matches!(machine, Machine::ZeroDevices | Machine::Working);
        assert_eq!(matches!(error, Error::NoSuchDevice { .. }), driver_starts, "{error}");
        assert_eq!(error.is_no_gpu(), machine.has_no_gpu(), "{error}");
        assert!(!Error::from(Compiler::new().unwrap_err()).is_no_gpu());
        assert!(!Config::new().capacity(3).gpu(0).unwrap_err().is_no_gpu());
    });
}
