//! A first trace, timeline and report, on any machine.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::workspace::{self, build, cargo, renew, root, target};

/// The demo's workload, as CUPTI delivered it on a real card.
const CAPTURE: &str = "crates/cupti-safe/tests/captures/h100-cupti-13.0.capture";

/// Leaves a dataset and a timeline in `output`, and prints the report.
pub fn run(output: Option<PathBuf>) -> Result<()> {
    let folder = output.clone().unwrap_or_else(|| target().join("demo"));
    if output.is_none() {
        renew(&folder)?;
    }
    let (trace, timeline) = (folder.join("trace"), folder.join("timeline.json"));
    for path in [&trace, &timeline] {
        ensure!(!path.exists(), "{} exists; remove it, or choose another folder", path.display());
    }

    // A debug build without OTLP and the injected library is the quickest from cold.
    let packages = ["-p", "cuscope", "-p", "cupti-probe", "--no-default-features"];
    let built = build(cargo().arg("build").args(packages))?;
    let (probe, cuscope) = (built.file("cupti-probe")?, built.file("cuscope")?);
    workspace::run(
        Command::new(probe).arg("demo").arg(&trace).arg("--fallback").arg(root().join(CAPTURE)),
    )?;
    workspace::run(
        Command::new(cuscope).arg("export").arg(&trace).args(["--to=chrome", "-o"]).arg(&timeline),
    )?;
    workspace::run(Command::new(cuscope).arg("report").arg(&trace))?;
    eprintln!("\nDataset:  {}", trace.display());
    eprintln!("Timeline: {}", timeline.display());
    Ok(())
}
