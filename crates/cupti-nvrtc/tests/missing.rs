//! A missing or wrong library is an error, never a panic.

use cupti_nvrtc::{Compiler, Error};

#[test]
fn a_missing_nvrtc_is_named_with_the_remedy() {
    let error = Compiler::from_library("/nowhere/libnvrtc.so.13").unwrap_err();
    assert!(matches!(error, Error::NoNvrtc { .. }));
    let message = error.to_string();
    assert!(message.contains("/nowhere/libnvrtc.so.13"), "{message}");
    assert!(message.contains("CUSCOPE_NVRTC"), "{message}");
}

#[test]
fn another_library_is_refused_by_the_symbol_it_lacks() {
    let message = Compiler::from_library("libm.so.6").unwrap_err().to_string();
    assert!(message.contains("nvrtcVersion"), "{message}");
}

#[test]
fn a_device_that_is_not_there_is_an_error() {
    let error = cupti_nvrtc::open_device(9999).unwrap_err();
    assert!(matches!(error, Error::NoDriver | Error::Driver(_)), "{error}");
}
