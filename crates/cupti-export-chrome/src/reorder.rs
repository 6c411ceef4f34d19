//! Sorts a live stream by start time, delaying its records by a bounded amount.
//!
//! A live range arrives twice: as a `RangeOpened`, and later as the whole `Range`. If both arrive
//! while the opening is still held, only the whole range is passed on. Otherwise the opening is
//! passed on, so that the layout reserves room for the range, and the whole range follows as soon
//! as it arrives.

use cupti_records::sorting::ReorderBuffer;
use cupti_records::{RangeId, Record};
use foldhash::HashSet;

/// GPU work is reported late, so records are held until the watermark is this far past their start.
const DELAY_NS: i64 = 2_000_000_000;
const CAPACITY: usize = 1 << 17;

#[derive(Default)]
pub(crate) struct Reorder {
    held: ReorderBuffer,
    /// The ranges whose opening is held and that have not closed. The opening of a range that has
    /// closed is dropped.
    open: HashSet<RangeId>,
    /// The ranges whose opening has been passed on. The layout needs their end at once.
    announced: HashSet<RangeId>,
    released_ns: i64,
}

impl Reorder {
    pub(crate) fn push(&mut self, record: &Record, mut release: impl FnMut(&Record)) {
        match record {
            _ if record.span().is_none() => return release(record),
            Record::Range(range) if self.announced.remove(&range.id) => return release(record),
            Record::Range(range) => _ = self.open.remove(&range.id),
            Record::RangeOpened(range) => _ = self.open.insert(range.id),
            _ => {}
        }
        self.held.push(record.clone());
        if self.held.len() >= CAPACITY {
            self.release(|held| held.len() / 2, release);
        }
    }

    pub(crate) fn advance(&mut self, watermark_ns: i64, release: impl FnMut(&Record)) {
        let until_ns = watermark_ns.saturating_sub(DELAY_NS);
        // Sorting for every batch would cost more than all the rest.
        if until_ns.saturating_sub(self.released_ns) >= DELAY_NS {
            self.released_ns = until_ns;
            let is_due = |it: &Record| it.span().is_none_or(|span| span.start_ns() < until_ns);
            self.release(|held| held.partition_point(is_due), release);
        }
    }

    pub(crate) fn drain(&mut self, release: impl FnMut(&Record)) {
        self.release(<[Record]>::len, release);
    }

    /// Passes on as many of the earliest records as `count` says.
    fn release(&mut self, count: impl FnOnce(&[Record]) -> usize, mut to: impl FnMut(&Record)) {
        for record in self.held.release(count) {
            if let Record::RangeOpened(range) = &record {
                if !self.open.remove(&range.id) {
                    continue;
                }
                if self.announced.len() < CAPACITY {
                    self.announced.insert(range.id);
                }
            }
            to(&record);
        }
    }
}
