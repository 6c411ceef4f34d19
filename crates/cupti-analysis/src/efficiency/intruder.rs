//! Notices work on the card that the trace does not have, since the counters see every process.

use super::block::{Block, Quantity, Sample};

/// A sample this close to traced work may be seeing that work, or the write-backs after it.
const GUARD_NS: i64 = 30_000;
/// An idle card shows no SM activity at all, and one block on one SM shows more than this.
const ACTIVE_SHARE: f64 = 0.002;
/// In bytes per nanosecond: more than a display takes, and less than any copy.
const ACTIVE_TRAFFIC: f64 = 10.0;
/// Untraced work that is shorter than this in a block is the driver's own.
const TOLERATED_NS: i64 = 500_000;
/// About how much idle time it takes to change one's mind.
const MEMORY_NS: f64 = 10e6;

/// Watches the samples in which the trace has no work.
#[derive(Debug, Default)]
pub(super) struct IntruderWatch {
    /// The share of such time, lately, in which the card was at work all the same. It stands for
    /// stretches with no gaps, where time slices of another process hide inside our kernels.
    suspicion: f64,
    /// All the untraced work seen.
    pub untraced_ns: i64,
}

impl IntruderWatch {
    /// The samples of `block` that are near traced work, or `None` if the card was shared.
    pub fn screen(&mut self, block: Block<'_>, offset_ns: i64) -> Option<Vec<Sample>> {
        let (mut pieces, mut busy_until) = (block.pieces.iter().peekable(), 0);
        let (mut near_work, mut untraced_ns, mut doubtful) = (Vec::new(), 0, 0);
        for sample in block.samples {
            let from = sample.span.start_ns().saturating_add(offset_ns - GUARD_NS);
            let until = sample.span.end_ns().saturating_add(offset_ns + GUARD_NS);
            while let Some(piece) = pieces.next_if(|piece| piece.span.start_ns() < until) {
                busy_until = piece.span.end_ns().max(busy_until);
            }
            if busy_until > from {
                near_work.push(*sample);
                doubtful += usize::from(self.suspicion > 0.25);
                continue;
            }
            let (duration_ns, is_active) = (sample.span.duration_ns(), is_active(sample));
            let weight = (duration_ns as f64 / MEMORY_NS).min(1.0);
            self.suspicion += weight * (f64::from(is_active) - self.suspicion);
            untraced_ns += if is_active { duration_ns } else { 0 };
        }
        if untraced_ns <= TOLERATED_NS && doubtful == 0 {
            return Some(near_work);
        }
        self.untraced_ns += untraced_ns;
        None
    }
}

fn is_active(sample: &Sample) -> bool {
    let rate = |quantity| sample.get(quantity).unwrap_or(0.0) / sample.span.duration_ns() as f64;
    rate(Quantity::SmActive) > ACTIVE_SHARE
        || rate(Quantity::Read) + rate(Quantity::Written) > ACTIVE_TRAFFIC
}
