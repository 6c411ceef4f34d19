//! Chooses records by the ranges that they lie in.

use std::mem;

use foldhash::HashSet;

use crate::{Range, RangeId, RangeRef, Record, Span};

/// The selected ranges. Those that nothing has named for a long while are forgotten.
#[derive(Debug, Default)]
pub(super) struct Members {
    young: HashSet<RangeId>,
    old: HashSet<RangeId>,
    /// The end of the last of them or of their work.
    until_ns: i64,
}

impl Members {
    const GENERATION: usize = 1 << 19;

    pub fn consider(&mut self, range: &Range, matches: bool) {
        if matches || self.holds(range.parent) {
            self.insert(range.id);
        }
    }

    fn insert(&mut self, id: RangeId) {
        if self.young.len() >= Self::GENERATION {
            self.old = mem::take(&mut self.young);
        }
        self.young.insert(id);
    }

    fn holds(&mut self, range: Option<RangeRef>) -> bool {
        let Some(RangeRef { id, .. }) = range else { return false };
        if self.old.remove(&id) {
            self.insert(id);
        }
        self.young.contains(&id)
    }

    pub fn admits(&mut self, record: &Record, span: Span) -> bool {
        let range = match (record, record.origin()) {
            (Record::Range(it) | Record::RangeOpened(it), _) => {
                Some(RangeRef { id: it.id, inferred: false })
            }
            (Record::ApiCall(call), _) => call.range,
            (_, Some(origin)) => origin.range,
            // Samples and the like belong to no range, so they go by their time.
            (_, None) => return span.start_ns() <= self.until_ns,
        };
        let admitted = self.holds(range);
        if admitted {
            self.until_ns = self.until_ns.max(span.end_ns());
        }
        admitted
    }
}
