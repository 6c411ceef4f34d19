//! Detects work on the card that is not in the trace. The counters measure every process, so such
//! work would distort the fit.
//!
//! Untraced work is visible only while the trace has no work of its own. So each stretch of traced
//! work is classified by the idle time before it and the idle time after it:
//!
//! | Activity in the idle time | The stretch is |
//! | --- | --- |
//! | none | `Alone` |
//! | on both sides | `Shared` |
//! | kernels on one side, and the stretch has work of 1 ms or more | `Shared` |
//! | anything else on one side | `Alone` |

use std::mem;

use super::block::{Block, Quantity, Sample};

/// A sample this close to traced work may be seeing that work, or the write-backs after it.
const GUARD_NS: i64 = 30_000;
/// An idle card shows no SM activity at all, and one block on one SM shows more than this.
const ACTIVE_SHARE: f64 = 0.002;
/// In bytes per nanosecond: more than a display takes, and less than any copy.
const ACTIVE_TRAFFIC: f64 = 10.0;
/// This much idle time ends a stretch.
const WINDOW_NS: i64 = 4_000_000;
/// Untraced work counts if it takes more than 1/20 of a window.
const TOLERANCE: i64 = 20;
/// A kernel this long can hide a time slice of another process.
const TIME_SLICE_NS: i64 = 1_000_000;

/// What is known about the card during one sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Sharing {
    /// The trace has no work there.
    Idle,
    /// The traced work had the card to itself.
    Alone,
    /// Something else was on the card.
    Shared,
    /// The sample's stretch continues into the next block, so this is not known yet.
    Undecided,
}

/// Watches the samples in which the trace has no work.
#[derive(Debug, Default)]
pub(super) struct UntracedWorkDetector {
    before: Activity,
    window: Window,
    has_work: bool,
    has_long_work: bool,
    /// All the untraced work seen.
    pub untraced_ns: i64,
}

/// What other work was seen during the trace's idle time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Activity {
    #[default]
    Nothing,
    /// Memory traffic with idle SMs, which the driver also makes as it clears freed memory.
    Traffic,
    Kernels,
}

/// Idle time, and the parts of it that were not idle on the card.
#[derive(Debug, Default)]
struct Window {
    idle_ns: i64,
    kernels_ns: i64,
    /// The time with kernels or memory traffic.
    active_ns: i64,
}

impl Window {
    fn add(&mut self, sample: &Sample) {
        let duration_ns = sample.span.duration_ns();
        let rate = |quantity| sample.get(quantity).unwrap_or(0.0) / duration_ns as f64;
        let has_kernels = rate(Quantity::SmActive) > ACTIVE_SHARE;
        let has_traffic = rate(Quantity::Read) + rate(Quantity::Written) > ACTIVE_TRAFFIC;
        self.idle_ns += duration_ns;
        self.kernels_ns += if has_kernels { duration_ns } else { 0 };
        self.active_ns += if has_kernels || has_traffic { duration_ns } else { 0 };
    }

    fn activity_level(&self) -> Activity {
        let tolerated_ns = self.idle_ns.max(WINDOW_NS) / TOLERANCE;
        match (self.kernels_ns > tolerated_ns, self.active_ns > tolerated_ns) {
            (true, _) => Activity::Kernels,
            (false, true) => Activity::Traffic,
            (false, false) => Activity::Nothing,
        }
    }
}

impl UntracedWorkDetector {
    /// Classifies the samples of `block`. Returns the class of the samples that earlier blocks left
    /// undecided, and the class of each sample in this block.
    pub fn classify(&mut self, block: Block<'_>, offset_ns: i64) -> (Sharing, Vec<Sharing>) {
        let (mut pieces, mut busy_until) = (block.pieces.iter().peekable(), 0);
        let (mut earlier, mut sharings, mut decided) = (None, Vec::new(), 0);
        for sample in block.samples {
            let from = sample.span.start_ns().saturating_add(offset_ns - GUARD_NS);
            let until = sample.span.end_ns().saturating_add(offset_ns + GUARD_NS);
            while let Some(piece) = pieces.next_if(|piece| piece.span.start_ns() < until) {
                busy_until = piece.span.end_ns().max(busy_until);
                self.has_long_work |=
                    piece.span.duration_ns() >= TIME_SLICE_NS && piece.span.end_ns() > from;
            }
            if busy_until > from {
                if !mem::replace(&mut self.has_work, true) {
                    self.before = self.before.max(self.end_window());
                }
                sharings.push(Sharing::Undecided);
                continue;
            }
            sharings.push(Sharing::Idle);
            self.window.add(sample);
            if self.window.idle_ns >= WINDOW_NS {
                let sharing = self.end_stretch();
                earlier.get_or_insert(sharing);
                let undecided = sharings[decided..].iter_mut().filter(|it| **it != Sharing::Idle);
                undecided.for_each(|it| *it = sharing);
                decided = sharings.len();
            }
        }
        (earlier.unwrap_or(Sharing::Undecided), sharings)
    }

    /// Classifies the current stretch, and begins a new one.
    ///
    /// Activity on only one side is mostly the driver setting up or tearing down. It counts only if
    /// it is kernels, and the traced work is long enough to hide another process's time slice.
    pub fn end_stretch(&mut self) -> Sharing {
        let after = if self.window.idle_ns > 0 { self.end_window() } else { self.before };
        let before = mem::replace(&mut self.before, after);
        self.has_work = false;
        let may_be_sliced =
            mem::take(&mut self.has_long_work) && before.max(after) == Activity::Kernels;
        if may_be_sliced || before.min(after) > Activity::Nothing {
            Sharing::Shared
        } else {
            Sharing::Alone
        }
    }

    fn end_window(&mut self) -> Activity {
        self.untraced_ns += self.window.active_ns;
        mem::take(&mut self.window).activity_level()
    }
}
