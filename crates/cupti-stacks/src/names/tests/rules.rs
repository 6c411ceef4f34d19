//! The rules for spelling names and for deciding owners.

use cupti_records::native_code::owner_of_function;

use super::super::kernels::Kernels;
use super::super::spelling::function_name;
use super::*;

#[test]
fn a_function_is_spelled_with_its_scope_and_no_parameters() {
    for (symbol, name) in [
        ("_ZNK5model5Layer7forwardEPfi", "model::Layer::forward"),
        ("_ZL5burstP11CUstream_sti.constprop.0", "burst"),
        ("_Z6launchIfEvPT_", "launch<float>"),
        ("_ZN5train4step17h0123456789abcdefE.llvm.123", "train::step"),
        ("_RNvCs1234_5train4step", "train::step"),
        ("f", "f"),
        ("main.cold", "main"),
        ("_Z999", "_Z999"),
    ] {
        assert_eq!(function_name(symbol), name);
    }
    let long = function_name(&format!("_Z3000{}v", "x".repeat(3000)));
    assert_eq!(long, "x".repeat(1024) + "…");
}

#[test]
fn files_of_toolkits_and_packages_are_not_the_users() {
    for file in [
        "/usr/include/c++/12/bits/invoke.h",
        "/usr/local/cuda-13.0/include/cuda_runtime.h",
        "/apps/cuda/targets/x86_64-linux/include/thrust/for_each.h",
        "/rustc/59807616e/library/core/src/ops/function.rs",
        "/home/ann/.cargo/registry/src/index.crates.io-1/cudarc-0.19.0/src/lib.rs",
        "/home/ann/env/lib/python3.12/site-packages/torch/include/ATen/Dispatch.h",
    ] {
        assert_eq!(owners::of_file(file), Owner::Library, "{file}");
    }
    for file in ["/usr/src/app/main.cu", "/home/ann/engine/include/engine.h", "src/lib/a.cu"] {
        assert_eq!(owners::of_file(file), Owner::User, "{file}");
    }
    assert_eq!(owners::of_file("/tmp/tmpxft_1_0-6_storm.cudafe1.stub.c"), Owner::Generated);
}

#[test]
fn a_toolkit_is_known_by_its_compiler_wherever_it_is() {
    let toolkit = tempfile::tempdir().unwrap();
    let header = format!("{}/include/cuda_runtime.h", toolkit.path().display());
    assert_eq!(owners::of_file(&header), Owner::User);
    fs::create_dir(toolkit.path().join("bin")).unwrap();
    fs::write(toolkit.path().join("bin/nvcc"), "").unwrap();
    assert_eq!(owners::of_file(&header), Owner::Library);
}

#[test]
fn a_statically_linked_runtime_is_not_the_users() {
    for name in ["cudaLaunchKernel", "libcudart_static_4d8b", "__cudart803", "<std::a::B as C>::d"]
    {
        assert_eq!(owner_of_function(name), Owner::Library, "{name}");
    }
    for name in ["main", "cuda_step", "_start_training", "<train::Net as core::ops::Drop>::drop"] {
        assert_eq!(owner_of_function(name), Owner::User, "{name}");
    }
}

/// The symbols are those that nvcc 12.8 wrote.
#[test]
fn the_host_function_of_a_kernel_is_told_from_one_that_launches_it() {
    let mut kernels = Kernels::default();
    kernels.add_stub("_Z27__device_stub__ZN2ns3fwdEPiPi");
    kernels.add_stub("_Z24__device_stub__Z5plainPiPi");
    kernels
        .add_stub("_ZL52__device_stub__Z4eachIZ4mainEUnvdl0_PFivE4main1_EvT_R17__nv_dl_wrapper_t");
    kernels.add_registered(b"main\0_Z4statPi\0_ZN2ns2stIiEEvPT_\0");
    for (symbol, inlined) in [
        ("_ZN2ns3fwdEPi", None),
        ("plain", None),
        ("_ZL4statPi", None),
        ("_ZN2nsL2stIiEEvPT_.isra.0", None),
        ("_Z4eachI17__nv_dl_wrapper_tI11__nv_dl_tagIPFivEXadL_Z4mainEELj1EEJEEEvT_", None),
        ("templ<float>", Some("__wrapper__device_stub_templ<float>")),
        ("tick", Some("__device_stub__Z4tickPi")),
    ] {
        assert!(kernels.is_launch_code(symbol, inlined), "{symbol}");
    }
    for (symbol, inlined) in [
        ("_ZL3fwdi", None),
        ("fwd", Some("_ZN2ns3fwdEPi")),
        ("main", None),
        ("burst", Some("__device_stub__Z4tickPi")),
    ] {
        assert!(!kernels.is_launch_code(symbol, inlined), "{symbol}");
    }
}
