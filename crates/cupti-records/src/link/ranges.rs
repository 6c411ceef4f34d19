//! The ranges that are open on each thread of a process, as the sweep moves through time.
//!
//! A range arrives in one of two ways. A *complete* range, as from an importer, has its end from the
//! start. A *live* range arrives as a `RangeOpened`, and a `RangeEnd` closes it later.

use std::collections::{BTreeSet, VecDeque};

use foldhash::HashMap;

use crate::{Attributes, Range, RangeEnd, RangeId, RangeKind, RangeRef, Record, Span, ThreadId};

/// A thread that pushes and never pops loses its outermost range past this depth.
const MAX_DEPTH: usize = 1 << 14;
/// The most ends kept whose opening has not been seen.
const MAX_EARLY_ENDS: usize = 1024;
/// With fewer threads than this, the stacks of finished threads are not worth removing.
const MIN_STACKS: usize = 1024;

/// A range, with the attributes that what is inside it inherits.
#[derive(Clone, Debug)]
pub(super) struct Scope {
    pub range: RangeRef,
    pub attributes: Attributes,
}

#[derive(Debug)]
struct Open {
    id: RangeId,
    kind: RangeKind,
    start_ns: i64,
    /// Known from the start for a complete range, and `i64::MAX` for a live one.
    end_ns: i64,
    attributes: Attributes,
}

impl Open {
    fn encloses(&self, span: Span) -> bool {
        let (start_ns, end_ns) = (span.start_ns(), span.end_ns());
        // Old traces have times in microseconds, so an event of no length may lie exactly at the end.
        self.start_ns <= start_ns && (start_ns < self.end_ns || end_ns == self.end_ns)
    }

    fn scope(&self, inferred: bool) -> Scope {
        Scope { range: RangeRef { id: self.id, inferred }, attributes: self.attributes.clone() }
    }
}

#[derive(Debug, Default)]
pub(super) struct OpenRanges {
    /// Innermost last. A thread with nothing open has no entry.
    stacks: HashMap<ThreadId, VecDeque<Open>>,
    /// The threads on which the program itself, and not a framework, may have a range open. Only
    /// these are searched for a call that has no range on its own thread.
    annotated: BTreeSet<ThreadId>,
    /// How many stacks there may be before those whose ranges have all ended are dropped.
    prune_at: usize,
    /// The live ranges, which are sent again when they close.
    live: HashMap<RangeId, Range>,
    /// Ends that the sweep met before their openings, as after the clock is set back.
    early_ends: VecDeque<RangeId>,
}

impl OpenRanges {
    /// The range that a call on `thread` belongs to.
    pub(super) fn around(&mut self, thread: ThreadId, span: Span) -> Option<Scope> {
        if self.stacks.is_empty() {
            return None;
        }
        self.own(thread, span, |_| true).or_else(|| self.on_another_thread(span))
    }

    /// Takes in a range whose end is known.
    pub(super) fn add_complete(&mut self, range: &mut Range, out: &mut Vec<Record>) {
        self.push(range, range.span.end_ns(), out);
    }

    /// Takes in a range that a [`RangeEnd`] will close.
    pub(super) fn open(&mut self, range: &mut Range, out: &mut Vec<Record>) {
        range.closed = false;
        self.push(range, i64::MAX, out);
        self.live.insert(range.id, range.clone());
        if let Some(index) = self.early_ends.iter().position(|id| *id == range.id) {
            self.early_ends.remove(index);
            let end = RangeEnd::new(range.process, range.id, range.span.start_ns());
            out.extend(self.close(&end).map(Record::from));
        }
    }

    /// Closes a live range and returns the whole of it.
    pub(super) fn close(&mut self, end: &RangeEnd) -> Option<Range> {
        let Some(mut range) = self.live.remove(&end.id) else {
            self.early_ends.push_front(end.id);
            self.early_ends.truncate(MAX_EARLY_ENDS);
            return None;
        };
        if let Some(stack) = self.stacks.get_mut(&range.thread) {
            stack.iter().rposition(|open| open.id == end.id).and_then(|index| stack.remove(index));
            if stack.is_empty() {
                self.stacks.remove(&range.thread);
                self.annotated.remove(&range.thread);
            }
        }
        (range.span, range.closed) = (Span::between(range.span.start_ns(), end.time_ns), true);
        if !end.attributes.is_empty() {
            range.attributes = end.attributes.over(&range.attributes);
        }
        Some(range)
    }

    /// Sends the ranges that never closed, outermost first.
    pub(super) fn flush_unclosed(self, time_ns: i64, out: &mut Vec<Record>) {
        let mut ranges: Vec<_> = self.live.into_values().collect();
        ranges.sort_by_key(|range| (range.span, range.id));
        out.extend(ranges.into_iter().map(|range| cut_off(range, time_ns)));
    }

    fn push(&mut self, range: &mut Range, end_ns: i64, out: &mut Vec<Record>) {
        let parent = match range.kind {
            // Detached ranges overlap one another without being related.
            RangeKind::Detached => {
                self.own(range.thread, range.span, |open| open.kind != RangeKind::Detached)
            }
            // A framework runs operators for the program on threads of its own. A range that the
            // program opens on another thread is other work, such as another request.
            RangeKind::Operator => self.around(range.thread, range.span),
            RangeKind::Nested | RangeKind::Mark => self.own(range.thread, range.span, |_| true),
        };
        range.parent = parent.as_ref().map(|scope| scope.range);
        if range.kind == RangeKind::Mark {
            return;
        }
        let attributes = inherited(range, parent.map(|scope| scope.attributes).unwrap_or_default());
        let start_ns = range.span.start_ns();
        // A complete range is popped only by a later event on its thread, which may never come.
        if self.stacks.len() > self.prune_at {
            self.prune(Span::between(start_ns, start_ns));
            self.prune_at = 2 * self.stacks.len() + MIN_STACKS;
        }
        let stack = self.stacks.entry(range.thread).or_default();
        let is_in_operator = stack.front().is_some_and(|outermost| {
            outermost.kind == RangeKind::Operator && end_ns <= outermost.end_ns
        });
        // A live range may outlast the operator around it.
        if range.kind != RangeKind::Operator && !(is_in_operator && end_ns < i64::MAX) {
            self.annotated.insert(range.thread);
        }
        stack.push_back(Open { id: range.id, kind: range.kind, start_ns, end_ns, attributes });
        if stack.len() > MAX_DEPTH {
            let outermost = stack.pop_front().and_then(|open| self.live.remove(&open.id));
            out.extend(outermost.map(|range| cut_off(range, start_ns)));
        }
    }

    /// The innermost range on `thread` itself.
    fn own(
        &mut self,
        thread: ThreadId,
        span: Span,
        eligible: impl Fn(&Open) -> bool,
    ) -> Option<Scope> {
        let stack = self.stacks.get_mut(&thread)?;
        expire(stack, span);
        let open = stack.iter().rev().find(|open| open.encloses(span) && eligible(open))?;
        Some(open.scope(false))
    }

    /// Drops the ranges that ended before `span`, and the stacks that had no others.
    fn prune(&mut self, span: Span) {
        self.stacks.retain(|_, stack| {
            expire(stack, span);
            !stack.is_empty()
        });
        self.annotated.retain(|thread| self.stacks.contains_key(thread));
    }

    /// The one range that the program has open on another thread, if there is just one.
    fn on_another_thread(&mut self, span: Span) -> Option<Scope> {
        let (mut found, mut ended, mut is_ambiguous) = (None, Vec::new(), false);
        for thread in &self.annotated {
            let Some(stack) = self.stacks.get_mut(thread) else { continue };
            expire(stack, span);
            if stack.iter().all(|open| open.kind == RangeKind::Operator) {
                ended.push(*thread);
                continue;
            }
            let enclosing = || stack.iter().filter(|open| open.encloses(span));
            // A thread whose outermost range is an operator is the framework's, not the program's.
            if enclosing().next().is_none_or(|open| open.kind == RangeKind::Operator) {
                continue;
            }
            let mut annotations = enclosing().rev().filter(|open| open.kind != RangeKind::Operator);
            let Some(innermost) = annotations.next() else { continue };
            let is_detached = |open: &Open| open.kind == RangeKind::Detached;
            let overlaps_another = is_detached(innermost) && annotations.any(is_detached);
            is_ambiguous = overlaps_another || found.replace(innermost.scope(true)).is_some();
            if is_ambiguous {
                break;
            }
        }
        ended.iter().for_each(|thread| _ = self.annotated.remove(thread));
        found.filter(|_| !is_ambiguous)
    }
}

/// Drops the complete ranges on top of a stack that ended before `span` starts.
fn expire(stack: &mut VecDeque<Open>, span: Span) {
    let over = |open: &mut Open| open.end_ns <= span.start_ns() && !open.encloses(span);
    while stack.pop_back_if(over).is_some() {}
}

fn cut_off(mut range: Range, time_ns: i64) -> Record {
    range.span = Span::between(range.span.start_ns(), time_ns);
    range.into()
}

/// The attributes that records inside `range` inherit: the range's own, which override the `outer`
/// ones. An operator's arguments are not inherited.
fn inherited(range: &Range, mut outer: Attributes) -> Attributes {
    if range.kind != RangeKind::Operator {
        return range.attributes.over(&outer);
    }
    for (key, value) in range.attributes.iter() {
        if ![Range::INPUT_TYPES, Range::INPUT_VALUES].contains(&key.as_str()) {
            outer.insert(key, value.clone());
        }
    }
    outer
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ProcessId;

    #[test]
    fn the_stacks_of_threads_whose_ranges_have_ended_are_removed() {
        let mut ranges = OpenRanges::default();
        for id in 0..20_000 {
            let span = Span::between(10 * id + 1, if id == 0 { i64::MAX } else { 10 * id + 5 });
            let mut range = Range::new(ProcessId(1), RangeId(id), span, ThreadId(id), "request");
            ranges.add_complete(&mut range, &mut Vec::new());
        }
        assert!(ranges.stacks.len() < 2 * MIN_STACKS, "{}", ranges.stacks.len());
        let scope = ranges.around(ThreadId(0), Span::between(300_000, 300_001)).unwrap();
        assert_eq!(scope.range, RangeRef { id: RangeId(0), inferred: false });
    }
}
