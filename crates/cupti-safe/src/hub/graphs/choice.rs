//! Chooses how each launch of one graph is traced.
//!
//! To trace a graph's nodes, CUPTI inserts timing code into the graph, and leaves it there. That
//! causes two problems:
//!
//! - Every later launch overwrites the timestamps of the last sample, until CUPTI has read them.
//!   Only another launch with traced nodes points the timing code at a new place.
//! - Every later launch is slower, by about 0.3 µs a kernel. Only a launch with both kernel records
//!   and `GRAPH_TRACE` off removes that cost.
//!
//! So the program's next two launches after each sample are used to clean up. The *redirect* launch
//! traces nodes and drops their records, which solves the first problem. The *restore* launch is
//! untraced, which solves the second. CUPTI has no usable times for either, so each runs between
//! two [markers](super::marker):
//!
//! ```text
//! whole … whole │ sample │ redirect: nodes, dropped │ restore: untraced │ whole … whole │ sample │ …
//! ```
//!
//! When recording is paused, the same two launches happen without markers. After them, graphs are
//! traced whole and the records dropped, which costs less than tracing nothing.

use super::schedule::Schedule;
use crate::GraphNodes;

/// Restoring a graph costs about as much as this many runs with the timing code.
const MIN_RUNS_TO_RESTORE: u64 = 3;

/// The session's current state.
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
    /// How many more launches must pass before a restore is tried again.
    launches_until_retry: u64,
}

impl Chooser {
    pub(super) fn new() -> Self {
        Self {
            schedule: Schedule::new(),
            timing_code: TimingCode::Harmless,
            launches_until_retry: 0,
        }
    }

    pub(super) fn choose(&mut self, phase: Phase, share: GraphNodes) -> Choice {
        let until_sample = match phase {
            Phase::Running => self.schedule.count_launch(share),
            Phase::Paused => u64::MAX,
            Phase::Suspended if share == GraphNodes::NONE => return Choice::Whole,
            Phase::Suspended => return Choice::NotWhole,
        };
        self.launches_until_retry = self.launches_until_retry.saturating_sub(1);
        match (self.timing_code, until_sample) {
            // A launch between two samples has its nodes traced anyway, and may as well be kept.
            (_, 0) | (TimingCode::InSample(_), 1) => Choice::NotWhole,
            (TimingCode::InSample(_), _) => Choice::Redirect,
            (TimingCode::Redirected, _) if phase == Phase::Paused => Choice::NotWhole,
            (TimingCode::Redirected, _)
                if self.launches_until_retry == 0 && until_sample > MIN_RUNS_TO_RESTORE =>
            {
                // A try that fails has made the program wait, so the next does not follow at once.
                self.launches_until_retry = 2 * MIN_RUNS_TO_RESTORE;
                Choice::Restore
            }
            _ => Choice::Whole,
        }
    }
}
