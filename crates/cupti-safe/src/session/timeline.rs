//! Merges ranges and calls into the order in which they began.
//!
//! A linker may have to settle all that it holds after any record, as when a recorder commits. In
//! this order it has by then seen just the range events that came before each call.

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
    /// Gives `take` every event in order, but keeps those that began during `unsure_ns`.
    ///
    /// That is the time in which the queues were being emptied, so others of its events are still in
    /// them. Anything later is from before the clock was set back.
    pub(super) fn play(
        &mut self,
        unsure_ns: std::ops::Range<i64>,
        mut take: impl FnMut(Event<'_>),
    ) {
        let is_unsure = |record: &mut Record| unsure_ns.contains(&time_ns(record));
        let kept_fed = Vec::from_iter(self.fed.extract_if(.., is_unsure));
        let is_unsure = |call: &mut RawCall| unsure_ns.contains(&call.span().start_ns());
        let kept_calls = Vec::from_iter(self.calls.extract_if(.., is_unsure));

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
    fn events_come_in_order_and_the_unsure_ones_next_time() {
        let end = |time_ns| RangeEnd::new(ProcessId(1), RangeId(1), time_ns).into();
        let call = |start_ns| RawCall { start_ns, end_ns: 100, ..RawCall::default() };
        let mut timeline =
            Timeline { fed: [5, 1, 11].map(end).into(), calls: [10, 6, 2, 99].map(call).into() };
        let mut play = |unsure_ns| {
            let mut times = Vec::new();
            timeline.play(unsure_ns, |event| match event {
                Event::Fed(record) => times.push(time_ns(&record)),
                Event::Call(call) => times.push(call.start_ns),
            });
            times
        };
        assert_eq!(play(10..20), [1, 2, 5, 6, 99]);
        assert_eq!(play(30..40), [10, 11]);
    }
}
