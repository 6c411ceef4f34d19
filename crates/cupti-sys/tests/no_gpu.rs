//! `is_no_gpu` on machines with no driver, no device, a broken driver or a working GPU.
#![allow(unsafe_code, reason = "it calls the test double")]

use cupti_double::Machine;
use cupti_sys::{Cupti, Driver, Error};

#[test]
fn loading_cupti_reports_no_gpu() {
    Machine::check_each("loading_cupti_reports_no_gpu", |machine| {
        let error = Cupti::load().unwrap_err();
        match machine {
            Machine::NoDriver | Machine::StubDriver => {
                assert!(matches!(error, Error::NoDriver { .. }))
            }
            _ => assert!(matches!(error, Error::NoCupti { .. })),
        }
        assert_eq!(error.is_no_gpu(), machine.has_no_gpu(), "{error}");
    });
}

#[test]
fn a_failed_driver_call_reports_no_gpu() {
    Machine::check_each("a_failed_driver_call_reports_no_gpu", |machine| {
        // SAFETY: the pointer is to a live integer. The call fails, because `cuInit` has not run.
        let count = |driver: &Driver| unsafe { driver.cuDeviceGetCount(&mut 0) };
        let error = Driver::load().and_then(count).unwrap_err();
        assert_eq!(error.is_no_gpu(), machine.has_no_gpu(), "{error}");
    });
}

#[test]
fn the_host_api_needs_no_driver() {
    Machine::check_each("the_host_api_needs_no_driver", |machine| {
        let error = Cupti::load_for_host_api().unwrap_err();
        assert!(matches!(error, Error::NoCupti { .. }));
        let has_driver = !matches!(machine, Machine::NoDriver | Machine::StubDriver);
        assert_eq!(error.is_no_gpu(), has_driver && machine.has_no_gpu(), "{error}");
    });
}
