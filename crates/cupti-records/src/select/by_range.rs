//! Chooses records by the ranges that they lie in.

use std::collections::BTreeMap;
use std::mem;

use foldhash::{HashMap, HashSet};

use crate::{HostSample, ProcessId, Range, RangeId, RangeRef, Record, Span, ThreadId};

/// The ids of the selected ranges.
///
/// Memory is bounded by two generations. When `young` is full, it replaces `old`. An id that is
/// looked up moves back to `young`, so only ranges that no record has referred to for a long time
/// are forgotten.
#[derive(Debug, Default)]
pub(super) struct SelectedRanges {
    young: HashSet<RangeId>,
    old: HashSet<RangeId>,
    /// The latest end of any selected range, or of any work that one launched.
    until_ns: i64,
}

impl SelectedRanges {
    const GENERATION: usize = 1 << 19;

    /// Selects `range` if it `matches` or if its parent is selected, and returns whether it did.
    pub fn consider(&mut self, range: &Range, matches: bool) -> bool {
        let is_member = matches || self.holds(range.parent);
        if is_member {
            self.insert(range.id);
        }
        is_member
    }

    pub fn is_empty(&self) -> bool {
        self.young.is_empty()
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

    /// Whether the selected ranges, or their work, go on until `span` begins.
    pub fn lasts_until(&self, span: Span) -> bool {
        span.start_ns() <= self.until_ns
    }

    pub fn admits(&mut self, record: &Record, span: Span) -> bool {
        let range = match (record, record.origin()) {
            (Record::Range(it) | Record::RangeOpened(it), _) => {
                Some(RangeRef { id: it.id, inferred: false })
            }
            (Record::ApiCall(call), _) => call.range,
            (_, Some(origin)) => origin.range,
            // Records without an origin, such as samples, belong to no range. They are selected by
            // time.
            (_, None) => return self.lasts_until(span),
        };
        let admitted = self.holds(range);
        if admitted {
            self.until_ns = self.until_ns.max(span.end_ns());
        }
        admitted
    }
}

/// Each thread's latest host sample from outside the selected ranges.
///
/// A sample's span begins at the previous sample. The first sample inside a range therefore starts
/// before the range, and comes first in the stream. It is held here until the range arrives.
#[derive(Debug, Default)]
pub(super) struct EarlySamples(HashMap<ProcessId, BTreeMap<ThreadId, HostSample>>);

impl EarlySamples {
    const MAX_THREADS: usize = 1024;

    pub fn hold(&mut self, sample: HostSample) {
        let threads = self.0.entry(sample.process).or_default();
        if threads.len() == Self::MAX_THREADS {
            threads.retain(|_, held| held.span.end_ns() > sample.span.start_ns());
        }
        if threads.len() < Self::MAX_THREADS {
            threads.insert(sample.thread, sample);
        }
    }

    /// If `record` is a range, returns the held samples that reach into it. They are cut to begin
    /// with the range, which keeps the stream in order.
    pub fn release(&mut self, record: &Record) -> Vec<Record> {
        let Record::Range(range) = record else { return Vec::new() };
        let held = self.0.remove(&range.process).unwrap_or_default().into_values();
        let start_ns = range.span.start_ns();
        let reaches = |it: &HostSample| (it.span.start_ns()..it.span.end_ns()).contains(&start_ns);
        let cut = held.filter(reaches).map(|sample| {
            let span = Span::between(start_ns, sample.span.end_ns());
            let part = span.duration_ns() as f64 / sample.span.duration_ns() as f64;
            HostSample { span, count: (f64::from(sample.count) * part).ceil() as u32, ..sample }
                .into()
        });
        cut.collect()
    }
}
