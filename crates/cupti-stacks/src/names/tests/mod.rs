//! Names the frames of real libraries and files.

mod compiled;
mod rules;
mod text;

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use cupti_records::{Process, now_ns};

use super::*;

const PROCESS: ProcessId = ProcessId(1_000_003);

/// A namer for a process that begins now, so that what is in `folder` is older than the process,
/// and what is written there afterwards is newer.
fn namer(folder: &Path, source_text: bool) -> (Namer, Process) {
    let mut process = Process::new(PROCESS, "host", 1, now_ns());
    process.source_text = source_text;
    // Files get their times from a coarser clock.
    let clock = folder.join("clock");
    let written_ns = || {
        fs::write(&clock, "tick").unwrap();
        let metadata = fs::metadata(&clock).unwrap();
        metadata.ctime() * 1_000_000_000 + metadata.ctime_nsec()
    };
    while written_ns() <= process.start_ns {
        thread::yield_now();
    }
    let mut namer = Namer::new();
    namer.name(Batch::new(vec![process.clone().into()]));
    (namer, process)
}
