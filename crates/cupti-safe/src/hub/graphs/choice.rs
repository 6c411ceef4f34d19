//! Chooses how each launch of one graph is traced.
//!
//! Tracing a graph's nodes leaves CUPTI's timing code in it, which does two kinds of harm:
//!
//! - Every later run writes its times over those of the launch that was traced last, until CUPTI has
//!   read them. Only another launch with traced nodes gives the code a new place to write.
//! - Every later run is slower, by about 0.3 µs a kernel. Only a launch with neither kernel records
//!   nor `GRAPH_TRACE` ends that.
//!
//! So two special launches follow each sample. CUPTI has no usable times for them, so each runs
//! between two [markers](super::marker):
//!
//! ```text
//! whole … whole │ sample │ redirect: nodes, dropped │ restore: untraced │ whole … whole │ sample │ …
//! ```
//!
//! A pause does the same without markers, and then traces graphs whole and drops the records. That
//! costs less than tracing nothing.

use super::schedule::Schedule;
use crate::GraphNodes;

/// Restoring a graph costs about as much as this many runs with the timing code.
const MIN_RUNS_TO_RESTORE: u64 = 3;

/// What the session does just now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::hub) enum Phase {
    Running,
    Paused,
    /// A counter pass is under way, which wants CUPTI to add nothing to a graph.
    Suspended,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Choice {
    Whole,
    /// With `GRAPH_TRACE` off: a sample, or untraced if the session records no kernels just now.
    NotWhole,
    Redirect,
    Restore,
}

/// What the timing code in a graph writes to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum TimingCode {
    /// Nothing that is read, and it costs nothing.
    Harmless,
    /// The records of the launch with this correlation id.
    InSample(u32),
    /// Records that are dropped.
    Redirected,
}

#[derive(Debug)]
pub(super) struct Chooser {
    schedule: Schedule,
    pub timing_code: TimingCode,
    /// How many launches go by before the next try to restore it.
    rest: u64,
}

impl Chooser {
    pub(super) fn new() -> Self {
        Self { schedule: Schedule::new(), timing_code: TimingCode::Harmless, rest: 0 }
    }

    pub(super) fn choose(&mut self, phase: Phase, share: GraphNodes) -> Choice {
        let until_sample = match phase {
            Phase::Running => self.schedule.count_launch(share),
            Phase::Paused => u64::MAX,
            Phase::Suspended if share == GraphNodes::NONE => return Choice::Whole,
            Phase::Suspended => return Choice::NotWhole,
        };
        self.rest = self.rest.saturating_sub(1);
        match (self.timing_code, until_sample) {
            // A launch between two samples has its nodes traced anyway, and may as well be kept.
            (_, 0) | (TimingCode::InSample(_), 1) => Choice::NotWhole,
            (TimingCode::InSample(_), _) => Choice::Redirect,
            (TimingCode::Redirected, _) if phase == Phase::Paused => Choice::NotWhole,
            (TimingCode::Redirected, _) if self.rest == 0 && until_sample > MIN_RUNS_TO_RESTORE => {
                // A try that fails has made the program wait, so the next does not follow at once.
                self.rest = 2 * MIN_RUNS_TO_RESTORE;
                Choice::Restore
            }
            _ => Choice::Whole,
        }
    }
}
