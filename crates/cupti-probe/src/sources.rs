//! Compiles the CUDA sources with the real NVRTC. `.ci/checks/kernels` runs these.

use std::fs;
use std::path::Path;

use cupti_nvrtc::{Architecture, Compiler, Source};

use crate::{activities, known, workload};

fn assert_clean(compiler: &Compiler, source: &Source, target: Architecture) {
    let compiled =
        compiler.compile(source, target).unwrap_or_else(|error| panic!("{target}: {error}"));
    assert_eq!(compiled.log(), "", "{target}");
}

/// The name and the text of each file in `kernels/` that has this extension.
fn files(extension: &str) -> Vec<(String, String)> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../kernels");
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths
        .filter(|path| path.extension().is_some_and(|it| it == extension))
        .map(|path| {
            (path.file_name().unwrap().display().to_string(), fs::read_to_string(path).unwrap())
        })
        .collect()
}

#[test]
#[ignore = "needs NVRTC"]
fn every_file_compiles_without_a_warning() {
    let (compiler, units) = (Compiler::new().unwrap(), files("cu"));
    assert!(!units.is_empty());
    for (name, text) in units {
        let headers = files("cuh").into_iter();
        let source =
            headers.fold(Source::new(name, text), |it, (name, text)| it.header(name, text));
        for major in [8, 9, 12] {
            assert_clean(&compiler, &source, Architecture::new(major, 0));
        }
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn every_declared_kernel_exists() {
    let compiler = Compiler::new().unwrap();
    for source in [
        activities::occupancy::Kernels::source(),
        known::Kernels::source(),
        workload::Kernels::source(),
    ] {
        assert_clean(&compiler, &source, Architecture::new(9, 0));
    }
}
