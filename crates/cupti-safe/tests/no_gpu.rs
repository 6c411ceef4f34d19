//! `is_no_gpu` on machines with no driver, no device, a broken driver or a working GPU.
#![allow(unsafe_code, reason = "it sets a variable")]

use std::env;

use cupti_double::Machine;
use cupti_safe::{Error, Session};

#[test]
fn a_session_without_cupti_reports_no_gpu() {
    Machine::check_each("a_session_without_cupti_reports_no_gpu", |machine| {
        let error = Session::builder().start().unwrap_err();
        assert!(matches!(error, Error::Cupti(_)));
        assert_eq!(error.is_no_gpu(), machine.has_no_gpu(), "{error}");
        assert!(!Session::builder().buffer_bytes(0).start().unwrap_err().is_no_gpu());
    });
}

#[test]
fn a_session_that_cupti_refuses_reports_no_gpu() {
    Machine::check_each("a_session_that_cupti_refuses_reports_no_gpu", |machine| {
        let failures = env::var("DOUBLE_FAIL").unwrap() + ",cuptiSubscribe=15";
        // SAFETY: this process runs only this test, and has loaded no library yet.
        unsafe {
            env::set_var("CUSCOPE_CUPTI", cupti_double::libcupti());
            env::set_var("DOUBLE_FAIL", failures);
        }
        let error = Session::builder().start().unwrap_err();
        let has_driver = !matches!(machine, Machine::NoDriver | Machine::StubDriver);
        assert_eq!(error.to_string().contains("cuptiSubscribe"), has_driver, "{error}");
        assert_eq!(error.is_no_gpu(), machine.has_no_gpu(), "{error}");
    });
}
