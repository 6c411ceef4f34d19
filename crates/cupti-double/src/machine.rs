//! Runs a test as if on machines with no driver, no device or a broken driver.
//!
//! A process loads its libraries only once, so each simulated machine is a child process. The
//! result does not depend on whether the real machine has a GPU.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::{self, Command};
use std::{env, fs};

/// Names the machine that a child process simulates.
const VARIABLE: &str = "DOUBLE_MACHINE";

/// A state of the NVIDIA driver. CUPTI and NVRTC are missing on every one of these machines.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Machine {
    /// Neither `libcuda` nor NVML can be loaded.
    NoDriver,
    /// The toolkit's stubs are loaded in place of the driver's libraries.
    StubDriver,
    /// `cuInit` returns `CUDA_ERROR_NO_DEVICE`, and NVML finds no GPU.
    NoDevice,
    /// `CUDA_VISIBLE_DEVICES` is empty. CUDA answers as with no device, and NVML works.
    HiddenDevices,
    /// `cuInit` succeeds, and the driver counts no device. NVML works.
    ZeroDevices,
    /// There is a GPU, and the driver's libraries do not match its kernel module.
    MismatchedDriver,
    /// There are two working GPUs.
    Working,
}

impl Machine {
    const ALL: [Self; 7] = [
        Self::NoDriver,
        Self::StubDriver,
        Self::NoDevice,
        Self::HiddenDevices,
        Self::ZeroDevices,
        Self::MismatchedDriver,
        Self::Working,
    ];

    /// Whether CUDA has no GPU on this machine.
    pub fn has_no_gpu(self) -> bool {
        !matches!(self, Self::MismatchedDriver | Self::Working)
    }

    /// Runs `check` on every machine. `test` is the name of the calling test, which is run again in
    /// each child process.
    pub fn check_each(test: &str, check: impl FnOnce(Self)) {
        if let Ok(index) = env::var(VARIABLE) {
            return check(Self::ALL[index.parse::<usize>().expect("the parent sets an index")]);
        }
        for (index, machine) in Self::ALL.into_iter().enumerate() {
            let folder = env::temp_dir().join(format!("double-{}-{test}", process::id()));
            let mut command = Command::new(env::current_exe().expect("the test has a path"));
            command.args(["--exact", test]).env(VARIABLE, index.to_string());
            machine.set_up(&folder, &mut command);
            let output = command.output().expect("the test starts");
            fs::remove_dir_all(&folder).expect("the folder can be removed");
            let report = String::from_utf8_lossy(&output.stdout);
            assert!(report.contains("ok. 1 passed"), "on {machine:?}: {report}");
        }
    }

    fn set_up(self, folder: &Path, command: &mut Command) {
        fs::create_dir_all(folder).expect("the folder can be made");
        // cudarc loads the driver by name. The loader stops at an empty file of that name, and so
        // does not go on to a real driver.
        for path in ["libcuda.so", "libcuda.so.1"].map(|name| folder.join(name)) {
            match self {
                Self::NoDriver => fs::write(path, ""),
                _ => symlink(crate::libcuda(), path),
            }
            .expect("the library can be placed");
        }
        let nvml_folder = if self == Self::NoDriver { folder } else { crate::directory() };
        let (cuda_failures, nvml_status) = match self {
            Self::NoDriver | Self::Working => ("", "0"),
            Self::StubDriver => ("cuDriverGetVersion=34,cuInit=34", "9"),
            Self::NoDevice => ("cuInit=100", "28"),
            Self::HiddenDevices => ("cuInit=100", "0"),
            Self::ZeroDevices => ("double_no_devices=1", "0"),
            Self::MismatchedDriver => ("cuInit=803", "18"),
        };
        command
            .env("LD_LIBRARY_PATH", folder)
            .env("CUSCOPE_LIBCUDA", folder.join("libcuda.so.1"))
            .env("CUSCOPE_CUPTI", folder.join("libcupti.so.13"))
            .env("CUSCOPE_NVRTC", folder.join("libnvrtc.so.13"))
            .env("CUSCOPE_NVML", nvml_folder.join("libnvidia-ml.so.1"))
            .env("DOUBLE_FAIL", cuda_failures)
            .env("DOUBLE_NVML_INIT", nvml_status);
    }
}
