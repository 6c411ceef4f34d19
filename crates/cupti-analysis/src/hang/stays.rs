//! Where a process's threads stayed for long, and where they were last.
//!
//! The last sample alone would mislead: a rank that slept through a hang and was then interrupted
//! is last seen cleaning up.

use std::collections::BTreeMap;

use cupti_records::{HostSample, Span, ThreadId};

use crate::call_tree::{CallTree, Line, Node};

const MAX_THREADS: usize = 64;
const MAX_CALLERS: usize = 8;
/// How many earlier stays of a thread are kept, and how long each has to be.
const MAX_EARLIER: usize = 4;
const LONG_NS: i64 = 500_000_000;

/// Samples in a row at one line of the user's, or in one stack that has none.
#[derive(Clone, Copy, Debug)]
pub(super) struct Stay {
    pub span: Span,
    /// The stack of its longest sample, and that length.
    pub node: Node,
    longest_ns: i64,
}

impl Stay {
    pub fn overlap_ns(&self, span: Span) -> i64 {
        (self.span.end_ns().min(span.end_ns()) - self.span.start_ns().max(span.start_ns())).max(0)
    }
}

#[derive(Debug, Default)]
pub(super) struct Stays {
    /// The latest of each thread is last.
    threads: BTreeMap<ThreadId, Vec<Stay>>,
    /// The threads that have issued collectives.
    callers: Vec<ThreadId>,
}

impl Stays {
    pub fn observe_caller(&mut self, thread: ThreadId) {
        if !self.callers.contains(&thread) && self.callers.len() < MAX_CALLERS {
            self.callers.push(thread);
        }
    }

    pub fn observe(&mut self, sample: &HostSample, node: Node, tree: &CallTree) {
        if self.threads.len() >= MAX_THREADS && !self.threads.contains_key(&sample.thread) {
            let last_ns = |stays: &[Stay]| stays.last().map(|stay| stay.span.end_ns());
            let oldest = self.threads.iter().min_by_key(|(_, stays)| last_ns(stays));
            oldest.map(|(thread, _)| *thread).and_then(|thread| self.threads.remove(&thread));
        }
        let (stays, line) = (self.threads.entry(sample.thread).or_default(), tree.line(node));
        let new = Stay { span: sample.span, node, longest_ns: sample.span.duration_ns() };
        match stays.last_mut() {
            Some(last)
                if last.node == node || line != Line::default() && line == tree.line(last.node) =>
            {
                let span = Span::between(last.span.start_ns(), sample.span.end_ns());
                *last =
                    Stay { span, ..if new.longest_ns >= last.longest_ns { new } else { *last } };
            }
            _ => {
                stays.pop_if(|last| last.span.duration_ns() < LONG_NS);
                stays.drain(..stays.len().saturating_sub(MAX_EARLIER));
                stays.push(new);
            }
        }
    }

    /// The threads that may be the one which drives the GPU, the likeliest first. `main` is the
    /// process's first thread.
    fn candidates(&self, main: ThreadId) -> impl Iterator<Item = &[Stay]> {
        let has_sampled_caller = self.callers.iter().any(|it| self.threads.contains_key(it));
        let first = Some(main).filter(|it| !has_sampled_caller || self.callers.contains(it));
        // In a container the main thread's id need not be the pid that the trace has.
        let lowest =
            self.threads.keys().next().copied().filter(|_| !self.threads.contains_key(&main));
        let threads = first.into_iter().chain(self.callers.iter().copied()).chain(lowest);
        threads.filter_map(|thread| self.threads.get(&thread)).map(Vec::as_slice)
    }

    /// The stay that holds half of `span` or more.
    pub fn during(&self, span: Span, main: ThreadId, tree: &CallTree) -> Option<Stay> {
        let holding = |stays: &[Stay]| {
            let longest = stays.iter().max_by_key(|stay| stay.overlap_ns(span));
            longest.filter(|stay| stay.overlap_ns(span) > span.duration_ns() / 2).copied()
        };
        // A backward pass that runs Python says more than the `backward()` that waits for it.
        let mut all = self.threads.values().filter_map(|stays| holding(stays));
        all.find(|stay| tree.is_backward(stay.node))
            .or_else(|| holding(self.candidates(main).next()?))
    }

    /// Where the thread that drives the GPU was seen last.
    pub fn last(&self, main: ThreadId) -> Option<Stay> {
        self.candidates(main).next()?.last().copied()
    }
}
