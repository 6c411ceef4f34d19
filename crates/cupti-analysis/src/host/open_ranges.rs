//! Remembers which range each thread was in recently, so that an idle gap can be split by range.

use std::collections::VecDeque;

use cupti_records::{Range, RangeKind, Span, ThreadId};
use foldhash::HashMap;

use crate::views::ranges::Label;

/// How many changes of range are kept per thread. Idle time before the oldest gets no range.
const MAX_CHANGES: usize = 4096;
const MAX_DEPTH: usize = 1024;
const MAX_THREADS: usize = 1024;

#[derive(Debug, Default)]
struct Timeline {
    /// The open ranges with their ends, innermost last.
    stack: Vec<(i64, Label)>,
    /// Each time at which the innermost range changed, with the new innermost range.
    changes: VecDeque<(i64, Option<Label>)>,
}

impl Timeline {
    #[inline]
    fn close_until(&mut self, time_ns: i64) {
        while let Some((end_ns, _)) = self.stack.pop_if(|(end_ns, _)| *end_ns <= time_ns) {
            self.change(end_ns, self.stack.last().map(|(_, label)| *label));
        }
    }

    fn change(&mut self, time_ns: i64, label: Option<Label>) {
        if self.changes.len() == MAX_CHANGES {
            self.changes.pop_front();
        }
        // Ranges that overlap without nesting close out of order.
        let time_ns = self.changes.back().map_or(time_ns, |(last_ns, _)| time_ns.max(*last_ns));
        self.changes.push_back((time_ns, label));
    }

    /// The innermost range, if it stayed the same throughout `gap`, which has just ended. That is
    /// the case for most gaps.
    #[inline]
    fn range_covering(&self, gap: Span) -> Option<Label> {
        let (&(since_ns, _), &(end_ns, label)) = (self.changes.back()?, self.stack.last()?);
        (since_ns <= gap.start_ns() && gap.end_ns() <= end_ns).then_some(label)
    }

    /// Calls `each` with every part of `gap` and its innermost range, the latest part first.
    #[inline]
    fn split(&self, gap: Span, mut each: impl FnMut(Option<Label>, Span)) {
        let mut end_ns = gap.end_ns();
        for &(from_ns, label) in self.changes.iter().rev() {
            if from_ns < end_ns {
                each(label, Span::between(from_ns.max(gap.start_ns()), end_ns));
                end_ns = from_ns;
            }
            if end_ns <= gap.start_ns() {
                return;
            }
        }
        each(None, Span::between(gap.start_ns(), end_ns));
    }
}

#[derive(Debug, Default)]
pub(crate) struct OpenRanges {
    threads: HashMap<ThreadId, Timeline>,
    /// The length of the longest range so far that is not an operator, and its thread. That thread
    /// is taken to be the main thread.
    main: Option<(i64, ThreadId)>,
    parts: Vec<(Option<Label>, i64)>,
    pieces: Vec<(Option<Label>, Span)>,
}

impl OpenRanges {
    #[inline]
    pub fn observe(&mut self, range: &Range, label: Label) {
        let is_operator = range.kind == RangeKind::Operator;
        // A range that never closed would be blamed for all that follows it.
        if range.kind == RangeKind::Mark || !range.closed || (is_operator && range.parent.is_some())
        {
            return;
        }
        let (start_ns, length_ns) = (range.span.start_ns(), range.span.duration_ns());
        if !is_operator && self.main.is_none_or(|(longest_ns, _)| length_ns > longest_ns) {
            self.main = Some((length_ns, range.thread));
        }
        if self.threads.len() == MAX_THREADS && !self.threads.contains_key(&range.thread) {
            self.threads
                .retain(|_, it| it.stack.first().is_some_and(|(end_ns, _)| *end_ns > start_ns));
        }
        let timeline = self.threads.entry(range.thread).or_default();
        timeline.close_until(start_ns);
        if timeline.stack.len() < MAX_DEPTH {
            timeline.stack.push((range.span.end_ns(), label));
            timeline.change(start_ns, Some(label));
        }
    }

    /// How much of `gap` `thread` spent in each range.
    ///
    /// While the thread is in no range, it is assumed to work for the main thread, as PyTorch's
    /// backward thread does. The main thread's range is used for that time.
    #[inline]
    pub fn split(&mut self, gap: Span, thread: Option<ThreadId>) -> &[(Option<Label>, i64)] {
        self.parts.clear();
        let own = thread.and_then(|thread| self.threads.get(&thread));
        match own.map_or(self.main.is_none().then_some(None), |it| it.range_covering(gap).map(Some))
        {
            Some(label) => self.parts.push((label, gap.duration_ns())),
            None => self.split_at_changes(gap, thread),
        }
        &self.parts
    }

    /// The separate intervals behind the totals that the last call of [`split`](Self::split)
    /// returned, the latest first. `gap` must be the same gap.
    #[inline]
    pub fn pieces(&mut self, gap: Span) -> &[(Option<Label>, Span)] {
        if let [(label, _)] = self.parts[..] {
            self.pieces.clear();
            self.pieces.push((label, gap));
        }
        &self.pieces
    }

    #[inline(never)]
    fn split_at_changes(&mut self, gap: Span, thread: Option<ThreadId>) {
        let main = self.main.map(|(_, thread)| thread).filter(|main| Some(*main) != thread);
        for thread in [thread, main].iter().flatten() {
            self.threads.get_mut(thread).into_iter().for_each(|it| it.close_until(gap.end_ns()));
        }
        let [own, main] = [thread, main].map(|thread| self.threads.get(&thread?));
        self.pieces.clear();
        let (parts, pieces) = (&mut self.parts, &mut self.pieces);
        let mut add = |label, part: Span| {
            pieces.push((label, part));
            match parts.iter_mut().find(|(known, _)| *known == label) {
                Some((_, time_ns)) => *time_ns += part.duration_ns(),
                None => parts.push((label, part.duration_ns())),
            }
        };
        let mut add_or_ask_main = |label, part| match (label, main) {
            (None, Some(main)) => main.split(part, &mut add),
            _ => add(label, part),
        };
        match own {
            Some(own) => own.split(gap, add_or_ask_main),
            None => add_or_ask_main(None, gap),
        }
    }
}
