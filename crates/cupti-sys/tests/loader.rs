//! The search and the function table, against stand-in libraries.
//!
//! The search reads the environment and loading is for good, so each case runs in a process of its
//! own: this program again, with only `report` selected.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use cupti_sys::{Cupti, Driver, DriverCall, DriverCallKind, Search};
use tempfile::TempDir;

const WHEEL_13: &str = "env/lib/python3.12/site-packages/nvidia/cu13/lib/libcupti.so.13";
const WHEEL_12: &str = "env/lib/python3.12/site-packages/nvidia/cuda_cupti/lib/libcupti.so.12";
const TOOLKIT: &str = "cuda/extras/CUPTI/lib64/libcupti.so.12";
const SYSTEM: &str = "system/libcupti.so.12";

/// A folder with a driver, and whatever else a case installs.
struct Machine(TempDir);

impl Machine {
    fn with_driver(version: u32) -> Self {
        let machine = Self(tempfile::tempdir().unwrap());
        machine.build(
            "libcuda.so.1",
            &format!("int cuDriverGetVersion(int *v) {{ *v = {version}; return 0; }}"),
        );
        machine
    }

    fn path(&self, name: &str) -> PathBuf {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    fn build(&self, name: &str, code: &str) {
        let source = self.path("source.c");
        fs::write(&source, code).unwrap();
        let mut cc = Command::new("cc");
        assert!(
            cc.args(["-shared", "-fPIC", "-o"])
                .args([self.path(name), source])
                .status()
                .unwrap()
                .success()
        );
    }

    fn install(&self, name: &str, api: u32) {
        let code = format!(
            "int cuptiGetVersion(unsigned *v) {{ *v = {api}; return 0; }}
             int cuptiActivityFlushAll(unsigned flags) {{ return 15; }}
             int cuptiGetResultString(int status, char **name) {{ *name = \"NOT_UP\"; return 0; }}"
        );
        self.build(name, &code);
    }

    /// What `report` prints, with these variables set to paths in the folder.
    fn report(&self, variables: &[(&str, &str)]) -> String {
        let output = Command::new(env::current_exe().unwrap())
            .args(["--exact", "report", "--ignored", "--nocapture"])
            .env_clear()
            .env("CUSCOPE_LIBCUDA", self.path("libcuda.so.1"))
            .envs(variables.iter().map(|(name, path)| (name, self.0.path().join(path))))
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stderr)
            .unwrap()
            .replace(&format!("{}/", self.0.path().display()), "")
    }

    #[track_caller]
    fn expect(&self, variables: &[(&str, &str)], words: &str) {
        let report = self.report(variables);
        assert!(report.contains(words), "{words:?} is not in:\n{report}");
    }
}

#[test]
#[ignore = "the other tests run it"]
#[allow(unsafe_code, reason = "it calls the stand-ins")]
fn report() {
    if let Some(program) = env::var_os("PROGRAM") {
        return eprintln!("{:?}", Search::for_program(program).find(Driver::load().ok()));
    }
    match Cupti::load() {
        Err(error) => eprintln!("{error}"),
        Ok(cupti) => {
            eprintln!("loaded {} {}", cupti.path().display(), cupti.version());
            // SAFETY: neither call takes a pointer.
            let failures = unsafe { [cupti.cuptiActivityFlushAll(0), cupti.cuptiFinalize()] };
            failures.into_iter().filter_map(Result::err).for_each(|error| eprintln!("{error}"));
        }
    }
}

#[test]
fn the_nearest_copy_to_the_program_wins() {
    let machine = Machine::with_driver(13_000);
    let places = [
        ("LD_LIBRARY_PATH", "system", SYSTEM),
        ("CUDA_HOME", "cuda", TOOLKIT),
        ("VIRTUAL_ENV", "env", WHEEL_12),
        ("LD_PRELOAD", "torch/libcupti-1a2b.so.12", "torch/libcupti-1a2b.so.12"),
        ("CUSCOPE_CUPTI", "chosen", "chosen/libcupti.so.12"),
    ];
    let mut variables = Vec::new();
    for (name, value, library) in places {
        machine.install(library, 26);
        variables.push((name, value));
        machine.expect(&variables, &format!("loaded {library} 12.8\n"));
    }
}

#[test]
fn a_cupti_that_is_too_new_for_the_driver_is_skipped() {
    for (driver, loaded) in [(13_000, WHEEL_13), (12_080, WHEEL_12)] {
        let machine = Machine::with_driver(driver);
        machine.install(WHEEL_13, 130_001);
        machine.install(WHEEL_12, 18);
        machine.expect(&[("VIRTUAL_ENV", "env")], &format!("loaded {loaded}"));
    }
}

#[test]
fn a_toolkits_file_is_judged_by_the_link_beside_it() {
    let machine = Machine::with_driver(12_080);
    machine.install("lib/libcupti.so.2025.3.1", 130_001);
    std::os::unix::fs::symlink("libcupti.so.2025.3.1", machine.path("lib/libcupti.so.13")).unwrap();
    let chosen = [("CUSCOPE_CUPTI", "lib/libcupti.so.2025.3.1")];
    machine.expect(&chosen, "it needs a CUDA 13 driver, and this is 12.8");
}

#[test]
fn a_failure_names_what_was_tried() {
    let machine = Machine::with_driver(13_000);
    machine.install("old/libcupti.so.11.8", 18);
    fs::write(machine.path("damaged/libcupti.so.13"), "no library").unwrap();
    machine.path("empty/nothing");
    for (chosen, words) in [
        ("nowhere", "nowhere: it does not exist"),
        ("empty", "empty: it holds no libcupti.so"),
        ("old", "it is CUPTI 11; 12 and 13 are supported"),
        ("damaged", "damaged/libcupti.so.13: file too short"),
    ] {
        machine.expect(&[("CUSCOPE_CUPTI", chosen)], words);
    }
    machine.expect(&[("CUSCOPE_LIBCUDA", "gone.so")], "no NVIDIA driver: gone.so: cannot open");
}

#[test]
fn a_failed_call_and_a_missing_symbol_are_errors() {
    let machine = Machine::with_driver(13_000);
    machine.install(SYSTEM, 22);
    let chosen = [("CUSCOPE_CUPTI", SYSTEM)];
    machine.expect(&chosen, "cuptiActivityFlushAll failed: NOT_UP (15)");
    machine.expect(&chosen, &format!("{SYSTEM} (CUDA 12.4) has no cuptiFinalize"));
}

#[test]
fn a_python_program_is_asked_for_its_packages() {
    use std::os::unix::fs::PermissionsExt;
    let machine = Machine::with_driver(13_000);
    let script = |name, text: String| {
        fs::write(machine.path(name), text).unwrap();
        fs::set_permissions(machine.path(name), fs::Permissions::from_mode(0o755)).unwrap();
    };
    machine.install(WHEEL_13, 130_001);
    let packages = machine.path(WHEEL_13).ancestors().nth(4).map(Path::to_owned).unwrap();
    script("bin/python3", format!("#!/bin/sh\nprintf '/usr/lib\\0%s' {packages:?}\n"));
    script("bin/torchrun", "#!/usr/bin/env python3\n".into());
    for program in ["bin/python3", "bin/torchrun"] {
        machine
            .expect(&[("PATH", "bin"), ("PROGRAM", program)], &format!("({WHEEL_13:?}, Program)"));
    }
}

#[test]
fn the_list_of_calls_has_every_variant() {
    assert!(DriverCall::ALL.is_sorted_by_key(|call| call.id));
    for (name, kind) in [
        ("cuLaunchKernelEx_ptsz", DriverCallKind::Launch),
        ("cuMemcpyHtoD_v2_ptds", DriverCallKind::Copy),
        ("cuMemcpyWithAttributesAsync", DriverCallKind::Copy),
        ("cuCtxSynchronize_v2", DriverCallKind::ContextSynchronize),
    ] {
        let call = DriverCall::ALL.iter().find(|call| call.name == name).unwrap();
        assert_eq!((call.kind, DriverCall::from_id(call.id)), (kind, Some(call)));
    }
    assert!(DriverCall::ALL.iter().all(|call| !call.name.contains("HostFunc")));
}
