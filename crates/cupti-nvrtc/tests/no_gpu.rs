//! `is_no_gpu` on machines with no driver, no device, a broken driver or a working GPU.

use cupti_double::Machine;
use cupti_nvrtc::{Compiler, Error};

#[test]
fn opening_a_device_reports_no_gpu() {
    Machine::check_each("opening_a_device_reports_no_gpu", |machine| {
        let error = cupti_nvrtc::open_device(9).unwrap_err();
        assert_eq!(matches!(error, Error::NoDriver), machine == Machine::NoDriver, "{error}");
        assert_eq!(error.is_no_gpu(), machine.has_no_gpu(), "{error}");
        assert!(!Compiler::new().unwrap_err().is_no_gpu());
    });
}
