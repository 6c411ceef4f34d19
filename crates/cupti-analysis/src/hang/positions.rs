//! Remembers where each thread of a process spent long periods, and where it was last.
//!
//! The last sample alone would mislead: a rank that slept through a hang and was then interrupted
//! is last seen cleaning up.

use std::collections::BTreeMap;

use cupti_records::{HostSample, Span, ThreadId};

use crate::call_tree::{CallTree, Line, Node};

const MAX_THREADS: usize = 64;
const MAX_CALLERS: usize = 8;
/// How many earlier positions of a thread are kept. Only those that lasted [`LONG_NS`] are.
const MAX_EARLIER: usize = 4;
const LONG_NS: i64 = 500_000_000;

/// Consecutive samples at one line of the user's code or, where a stack has no such line, in one
/// stack.
#[derive(Clone, Copy, Debug)]
pub(super) struct Position {
    pub span: Span,
    /// The stack of its longest sample, and that length.
    pub node: Node,
    longest_ns: i64,
}

impl Position {
    pub fn overlap_ns(&self, span: Span) -> i64 {
        (self.span.end_ns().min(span.end_ns()) - self.span.start_ns().max(span.start_ns())).max(0)
    }
}

#[derive(Debug, Default)]
pub(super) struct ThreadPositions {
    /// Each thread's positions, the latest last.
    threads: BTreeMap<ThreadId, Vec<Position>>,
    /// The threads that have issued collectives.
    callers: Vec<ThreadId>,
}

impl ThreadPositions {
    pub fn observe_caller(&mut self, thread: ThreadId) {
        if !self.callers.contains(&thread) && self.callers.len() < MAX_CALLERS {
            self.callers.push(thread);
        }
    }

    pub fn observe(&mut self, sample: &HostSample, node: Node, tree: &CallTree) {
        if self.threads.len() >= MAX_THREADS && !self.threads.contains_key(&sample.thread) {
            let last_ns =
                |positions: &[Position]| positions.last().map(|position| position.span.end_ns());
            let oldest = self.threads.iter().min_by_key(|(_, positions)| last_ns(positions));
            oldest.map(|(thread, _)| *thread).and_then(|thread| self.threads.remove(&thread));
        }
        let (positions, line) = (self.threads.entry(sample.thread).or_default(), tree.line(node));
        let new = Position { span: sample.span, node, longest_ns: sample.span.duration_ns() };
        match positions.last_mut() {
            Some(last)
                if last.node == node || line != Line::default() && line == tree.line(last.node) =>
            {
                let span = Span::between(last.span.start_ns(), sample.span.end_ns());
                *last = Position {
                    span,
                    ..if new.longest_ns >= last.longest_ns { new } else { *last }
                };
            }
            _ => {
                positions.pop_if(|last| last.span.duration_ns() < LONG_NS);
                positions.drain(..positions.len().saturating_sub(MAX_EARLIER));
                positions.push(new);
            }
        }
    }

    /// The threads that may be the one which drives the GPU, the likeliest first. `main` is the
    /// process's first thread.
    fn candidates(&self, main: ThreadId) -> impl Iterator<Item = &[Position]> {
        let has_sampled_caller = self.callers.iter().any(|it| self.threads.contains_key(it));
        let first = Some(main).filter(|it| !has_sampled_caller || self.callers.contains(it));
        // In a container the main thread's id need not be the pid that the trace has.
        let lowest =
            self.threads.keys().next().copied().filter(|_| !self.threads.contains_key(&main));
        let threads = first.into_iter().chain(self.callers.iter().copied()).chain(lowest);
        threads.filter_map(|thread| self.threads.get(&thread)).map(Vec::as_slice)
    }

    /// The position in which a thread spent more than half of `span`.
    pub fn during(&self, span: Span, main: ThreadId, tree: &CallTree) -> Option<Position> {
        let covering = |positions: &[Position]| {
            let longest = positions.iter().max_by_key(|position| position.overlap_ns(span));
            longest.filter(|position| position.overlap_ns(span) > span.duration_ns() / 2).copied()
        };
        // If the backward thread is running Python code, that is more informative than the
        // `backward()` call which waits for it.
        let mut all = self.threads.values().filter_map(|positions| covering(positions));
        all.find(|position| tree.is_backward(position.node))
            .or_else(|| covering(self.candidates(main).next()?))
    }

    /// Where the thread that drives the GPU was seen last.
    pub fn last(&self, main: ThreadId) -> Option<Position> {
        self.candidates(main).next()?.last().copied()
    }
}
