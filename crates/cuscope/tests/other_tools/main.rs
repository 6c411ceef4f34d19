//! Reports on other profilers' traces, through the command line.

mod files;
mod nsight;
mod ranks;
mod torch;
mod trace;

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

fn cuscope() -> Command {
    Command::new(env!("CARGO_BIN_EXE_cuscope"))
}

/// A report's JSON, and what was said on stderr.
#[track_caller]
fn run(command: &mut Command) -> (Value, String) {
    let output = command.args(["--format", "json"]).output().unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "{stderr}");
    (serde_json::from_slice(&output.stdout).unwrap(), stderr)
}

#[track_caller]
fn report(trace: impl AsRef<Path>) -> Value {
    run(cuscope().arg("report").arg(trace.as_ref())).0
}

/// The values under `key` in each row of `view`.
#[track_caller]
fn column(trace: impl AsRef<Path>, view: &str, key: &str) -> Value {
    let (rows, _) =
        run(cuscope().arg("report").arg(trace.as_ref()).args(["--view", view, "--top", "0"]));
    rows.as_array().unwrap().iter().map(|row| row[key].clone()).collect()
}

#[track_caller]
fn assert_note(report: &Value, words: &str) {
    assert!(report["notes"].to_string().contains(words), "{}", report["notes"]);
}

#[track_caller]
fn assert_first_finding(trace: impl AsRef<Path>, kind: &str) {
    assert_eq!(column(trace, "findings", "kind")[0], json!(kind));
}
