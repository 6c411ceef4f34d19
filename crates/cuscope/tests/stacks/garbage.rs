//! Samples that were taken during a garbage collection.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use cupti_records::{Frame, Owner};

use crate::job::{Job, Launch};
use crate::python::{Stacks, program, record};
use crate::trace::all;

/// How many distinct comments the lines of garbage.py have.
const COMMENTS: usize = 7;
/// The fewest samples that a comment's lines need before they are checked.
const ENOUGH: u32 = 20;

/// By the comment of each line: how many samples it has, and how many of them show a collection.
fn count(stacks: &Stacks) -> BTreeMap<&str, (u32, u32)> {
    let mut counts = BTreeMap::<_, (u32, u32)>::new();
    for sample in all!(stacks.trace, HostSample) {
        let innermost = stacks.table.frames(sample.stack).next().unwrap();
        let collects = innermost.function == Frame::GARBAGE_COLLECTION;
        assert!(!collects || innermost.owner == Owner::Library);
        let text = stacks.user_frame(Some(sample.stack)).and_then(|it| it.source.as_deref());
        if let Some((_, comment)) = text.and_then(|text| text.split_once("# ")) {
            let (samples, collecting) = counts.entry(comment).or_default();
            *samples += sample.count;
            *collecting += if collects { sample.count } else { 0 };
        }
    }
    counts
}

#[test]
#[ignore = "needs Python"]
fn only_the_threads_that_a_garbage_collection_blocks_are_marked() {
    for python in crate::pythons() {
        let version = Command::new(&python).arg("-VV").output().unwrap().stdout;
        let has_gil = !String::from_utf8_lossy(&version).contains("free-threading");
        let is_due =
            |comment: &str| comment.ends_with("sometimes") && (has_gil || !comment.contains("GIL"));

        // How soon the samples come depends on the machine, so the program runs until they have.
        let job = Job::new();
        let live = record(&job, "", &python).arg(program(&job, "garbage.py")).start();
        job.trace_when(|trace| {
            let stacks = Stacks::of(trace.clone());
            let counts = count(&stacks);
            println!("{counts:?}");
            let complete = counts.iter().filter(|&(comment, &(samples, collecting))| {
                samples >= ENOUGH && (collecting > 0 || !is_due(comment))
            });
            complete.count() == COMMENTS
        });
        fs::write(job.path("enough"), "").unwrap();
        let output = live.finish().ok().stdout;

        for (comment, (_, collecting)) in count(&Stacks::of(job.trace()).check(&output)) {
            assert_eq!(collecting > 0, is_due(comment), "{comment}, with {}", python.display());
        }
    }
}
