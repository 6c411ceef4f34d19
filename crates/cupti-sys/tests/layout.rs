//! Holds the Rust layouts to what a C++ compiler makes of the real headers of other CUPTI versions.
//!
//! CUPTI emits only its newest struct of each kind, so each of ours is compared with the struct of
//! the same name, and also with the newest of its family.
#![allow(unsafe_code, reason = "a field's size is taken from its address")]

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use regex::Regex;

struct Struct {
    name: &'static str,
    size: usize,
    /// The path, offset and size of each.
    fields: Vec<(&'static str, usize, usize)>,
}

fn size_of_field<S, F>(_: unsafe fn(*const S) -> *const F) -> usize {
    size_of::<F>()
}

macro_rules! structs {
    ($($name:ident: $($($field:ident).+),+;)+) => {
        fn structs() -> Vec<Struct> {
            vec![$(Struct {
                name: stringify!($name),
                size: size_of::<cupti_sys::$name>(),
                fields: vec![$((
                    stringify!($($field).+),
                    std::mem::offset_of!(cupti_sys::$name, $($field).+),
                    // SAFETY: the closure is never called.
                    size_of_field(|it: *const cupti_sys::$name| unsafe { &raw const (*it).$($field).+ }),
                )),+],
            }),+]
        }
    };
}

macro_rules! constants {
    ($($name:ident::$constant:ident;)+) => {
        const CONSTANTS: &[(&str, u32)] = &[$((stringify!($constant), cupti_sys::$name::$constant.0)),+];
    };
}

include!("../src/generated/layouts.rs");

/// The known differences, in order, and the releases that have each. With those releases the
/// workspace does not use the field, or refuses PC sampling.
const KNOWN: &[(&str, &str)] = &[
    ("12.8", "CUpti_ActivityMemcpy6.isDeviceLaunched is absent"),
    ("12.0 12.4 12.6 12.8", "CUpti_ActivityMemset4.isDeviceLaunched is absent"),
    ("12.0", "CUpti_PCSamplingPCData has another size"),
    ("12.0", "CUpti_PCSamplingPCData.correlationId is absent"),
    ("12.6", "CUpti_PmSampling_SetConfig_Params.hwBufferAppendMode is absent"),
];

/// Structs that CUPTI takes in arrays, so that their size must never change.
const IN_ARRAYS: &[&str] = &[
    "CUpti_ActivityUnifiedMemoryCounterConfig",
    "CUpti_PCSamplingConfigurationInfo",
    "CUpti_PCSamplingPCData",
    "CUpti_PCSamplingStallReason",
];

const HEADERS: &[&str] = &[
    "cupti_activity.h",
    "cupti_activity_deprecated.h",
    "cupti_callbacks.h",
    "cupti_driver_cbid.h",
    "cupti_pcsampling.h",
    "cupti_pmsampling.h",
    "cupti_profiler_host.h",
    "cupti_profiler_target.h",
    "cupti_range_profiler.h",
    "cupti_result.h",
    "cupti_target.h",
    "generated_cuda_meta.h",
];

const PRELUDE: &str = r#"
#include <cstddef>
#include <cstdio>
#include <cupti.h>
#define FIELD(type, path, offset, bytes) []<class T>(T* it) { \
    if constexpr (!requires { it->path; }) puts(#type "." #path " is absent"); \
    else if (offsetof(T, path) != offset || sizeof it->path != bytes) puts(#type "." #path " moved"); \
}((type*)nullptr)
"#;

/// A program that prints each difference between our declarations and those of `headers`.
fn program(headers: &[PathBuf]) -> Result<String, std::fmt::Error> {
    let text: String = headers.iter().map(|header| fs::read_to_string(header).unwrap()).collect();
    let words = |pattern: &str| -> Vec<&str> {
        Regex::new(pattern).unwrap().captures_iter(&text).map(|it| it.extract::<1>().1[0]).collect()
    };
    let (declared, enumerated) = (words(r"\}\s*(\w+);"), words(r"(?m)^\s*(CUPTI_\w+)"));
    let family = |name: &str| {
        let stem = name.trim_end_matches(|letter: char| letter.is_ascii_digit());
        (stem.to_owned(), name[stem.len()..].parse().unwrap_or(1u32))
    };

    let mut code = String::from(PRELUDE);
    // cupti.h includes these, and they have no include guards.
    let unguarded = ["cupti_driver_cbid.h", "generated_cuda_meta.h"];
    for header in headers.iter().filter(|it| !unguarded.iter().any(|name| it.ends_with(name))) {
        writeln!(code, "#include {header:?}")?;
    }
    code += "int main() {\n";
    for Struct { name, size, fields } in &structs() {
        let (stem, number) = family(name);
        let relatives = declared.iter().filter(|other| family(other).0 == stem);
        let newer = relatives.max_by_key(|it| family(it).1).filter(|it| family(it).1 > number);
        let relation = if IN_ARRAYS.contains(name) { "!=" } else { "<" };
        for theirs in declared.iter().filter(|it| *it == name).chain(newer) {
            writeln!(
                code,
                r#"if (sizeof({theirs}) {relation} {size}) puts("{theirs} has another size");"#
            )?;
            for (path, offset, size) in fields.iter().filter(|(path, ..)| !is_padding(path)) {
                let path = path.replace("__bindgen_anon_1.", "");
                writeln!(
                    code,
                    "FIELD({theirs}, {}, {offset}, {size});",
                    path.trim_end_matches('_')
                )?;
            }
        }
    }
    for (name, value) in CONSTANTS.iter().filter(|(name, _)| enumerated.contains(name)) {
        writeln!(code, r#"if ({name} != {value}u) puts("{name} has another value");"#)?;
    }
    Ok(code + "}\n")
}

fn is_padding(path: &str) -> bool {
    path.split('.').any(|field| field.starts_with("pad") || field.starts_with("reserved"))
}

fn differences(includes: &[PathBuf], scratch: &Path) -> String {
    let headers = HEADERS.iter().map(|header| includes[0].join(header)).filter(|it| it.exists());
    let (source, binary) = (scratch.join("layout.cpp"), scratch.join("layout"));
    fs::write(&source, program(&Vec::from_iter(headers)).unwrap()).unwrap();
    let compiled = Command::new("c++")
        .args(["-std=c++20", "-w", "-o"])
        .args([&binary, &source])
        .args(includes.iter().map(|folder| format!("-I{}", folder.display())))
        .status();
    assert!(compiled.unwrap().success());
    let output = Command::new(binary).output().unwrap();
    assert!(output.status.success());
    String::from_utf8(output.stdout).unwrap()
}

#[test]
#[ignore = "needs NVIDIA's headers: run .ci/checks/layout"]
fn layouts_match_the_headers() {
    let release = env::var("CUPTI_RELEASE").unwrap();
    let includes: Vec<_> = env::split_paths(&env::var_os("CUPTI_INCLUDE").unwrap()).collect();
    let found = differences(&includes, tempfile::tempdir().unwrap().path());
    let known = KNOWN.iter().filter(|(releases, _)| releases.split(' ').any(|it| it == release));
    let mut found: Vec<_> = found.lines().collect();
    found.sort_unstable();
    found.dedup();
    assert_eq!(found, Vec::from_iter(known.map(|(_, difference)| *difference)), "CUPTI {release}");
}
