//! Builds the shared libraries under their real names.

use std::path::{Path, PathBuf};
use std::{env, fs};

fn main() {
    println!("cargo::rerun-if-changed=c");
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let compiler = cc::Build::new().get_compiler();
    println!("cargo::rustc-env=DOUBLE_CC={}", compiler.path().display());

    let link = |name: &str, prefixes: &[&str], libraries: &[&Path]| {
        let files = fs::read_dir("c").expect("c/ exists").flatten().map(|entry| entry.path());
        let sources = files.filter(|file| {
            let name = file.file_name().unwrap_or_default().to_string_lossy();
            name.ends_with(".c") && prefixes.iter().any(|prefix| name.starts_with(prefix))
        });
        let mut command = compiler.to_command();
        command.args(["-shared", "-pthread", "-Wno-unused-parameter", "-o"]).arg(out.join(name));
        command.args(sources).args(libraries).arg("-ldl");
        command.arg(format!("-Wl,-soname,{name},-rpath,$ORIGIN"));
        assert!(command.status().expect("the C compiler runs").success(), "{name} did not build");
    };
    link("libcuda.so.1", &["driver"], &[]);
    link("libnvidia-ml.so.1", &["nvml"], &[]);
    link("libcupti.so.13", &["cupti", "profiler"], &[&out.join("libcuda.so.1")]);
}
