//! Runs the probe with a device ordinal that no machine has.

use std::path::Path;
use std::process::{Command, Output};

use cupti_export_parquet::Dataset;
use cupti_records::{Kind, Summary, pump};

const CAPTURE: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/../cupti-safe/tests/captures/h100-cupti-13.0.capture");

fn probe() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_cupti-probe"));
    command.args(["--device", "9999"]);
    command
}

fn demo(folder: &Path, capture: &str) -> Output {
    probe().arg("demo").arg(folder).args(["--fallback", capture]).output().unwrap()
}

#[track_caller]
fn assert_ends(output: &Output, code: i32, words: &str) {
    let message = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(code), "{message}");
    assert!(message.contains(words), "{message}");
    assert_eq!(output.stdout, b"");
}

#[test]
fn a_missing_gpu_fails_with_one_message() {
    for command in [None, Some("activities"), Some("counters"), Some("ring")] {
        assert_ends(&probe().args(command).output().unwrap(), 1, "cannot open GPU 9999");
    }
}

#[test]
fn the_demo_says_that_it_decodes_a_capture_and_keeps_what_is_there() {
    let folder = tempfile::tempdir().unwrap();
    assert_ends(&demo(folder.path(), CAPTURE), 0, "Cannot record live");
    assert_ends(&demo(folder.path(), CAPTURE), 1, folder.path().to_str().unwrap());

    let mut summary = Summary::new();
    pump(Dataset::open(folder.path()).unwrap(), &mut summary).unwrap();
    let counts = [Kind::Kernel, Kind::Memcpy, Kind::Range].map(|kind| summary.count(kind));
    assert_eq!(counts, [65, 17, 34]);
    assert!(summary.is_complete());
}

#[test]
fn a_missing_capture_is_named_and_leaves_no_dataset() {
    let folder = tempfile::tempdir().unwrap();
    assert_ends(&demo(folder.path(), "absent.capture"), 1, "absent.capture");
    assert!(!Dataset::exists(folder.path()));
}
