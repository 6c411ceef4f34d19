//! Merges ranges and calls into the order in which they began.
//!
//! A linker may be asked to flush after any record, for example when the recorder commits. With
//! this order, it has always seen exactly the range events that came before each call.

use std::mem;

use cupti_records::Record;

use crate::activity::RawCall;

#[allow(clippy::large_enum_variant, reason = "an event is handed on at once, and never stored")]
pub(super) enum Event<'a> {
    Fed(Record),
    Call(&'a RawCall),
}

/// What has been taken from the feed and from the callback's queue, and is not yet passed on.
#[derive(Debug, Default)]
pub(super) struct Timeline {
    pub fed: Vec<Record>,
    pub calls: Vec<RawCall>,
}

impl Timeline {
    /// Passes the events to `take` in order, but keeps those that began during `draining_ns` for next
    /// time.
    ///
    /// That interval is when the queues were being drained, so other events from it may still be in
    /// the queues. An event that appears to be later than the interval was timed before the clock
    /// was set back, and is passed on.
    pub(super) fn drain_in_order(
        &mut self,
        draining_ns: std::ops::Range<i64>,
        mut take: impl FnMut(Event<'_>),
    ) {
        let is_during_drain = |record: &mut Record| draining_ns.contains(&time_ns(record));
        let kept_fed = Vec::from_iter(self.fed.extract_if(.., is_during_drain));
        let is_during_drain = |call: &mut RawCall| draining_ns.contains(&call.span().start_ns());
        let kept_calls = Vec::from_iter(self.calls.extract_if(.., is_during_drain));

        // Each thread's events are in order already, which a stable sort makes use of. With no
        // range among them, calls need no order.
        if !self.fed.is_empty() {
            self.fed.sort_by_key(time_ns);
            self.calls.sort_by_key(|call| call.span().start_ns());
        }
        let mut fed = mem::replace(&mut self.fed, kept_fed).into_iter().peekable();
        for call in &self.calls {
            while let Some(record) = fed.next_if(|it| time_ns(it) <= call.span().start_ns()) {
                take(Event::Fed(record));
            }
            take(Event::Call(call));
        }
        fed.for_each(|record| take(Event::Fed(record)));
        self.calls.clear();
        self.calls.extend(kept_calls);
    }
}

/// Only ranges have a place in the order. The feed's other records go first, as they came.
fn time_ns(record: &Record) -> i64 {
    match record {
        Record::RangeOpened(range) | Record::Range(range) => range.span.start_ns(),
        Record::RangeEnd(end) => end.time_ns,
        _ => i64::MIN,
    }
}

#[cfg(test)]
mod tests {
    use cupti_records::{ProcessId, RangeEnd, RangeId};

    use super::*;

    #[test]
    fn events_are_sorted_and_those_from_during_the_drain_wait_for_the_next() {
        let end = |time_ns| RangeEnd::new(ProcessId(1), RangeId(1), time_ns).into();
        let call = |start_ns| RawCall { start_ns, end_ns: 100, ..RawCall::default() };
        let mut timeline =
            Timeline { fed: [5, 1, 11].map(end).into(), calls: [10, 6, 2, 99].map(call).into() };
        let mut drain_in_order = |draining_ns| {
            let mut times = Vec::new();
            timeline.drain_in_order(draining_ns, |event| match event {
                Event::Fed(record) => times.push(time_ns(&record)),
                Event::Call(call) => times.push(call.start_ns),
            });
            times
        };
        assert_eq!(drain_in_order(10..20), [1, 2, 5, 6, 99]);
        assert_eq!(drain_in_order(30..40), [10, 11]);
    }
}
