//! Keeps each thread's stack samples, and answers which stacks a thread was in during a given span.
//!
//! A sample's span begins at the previous sample, so most of that span is a guess. Only the instant
//! at which a sample was taken is an observation. A sample therefore counts for a queried span only
//! if that instant lies inside it.

use cupti_records::{HostSample, Span, ThreadId};
use foldhash::HashMap;

use crate::call_tree::Node;
use crate::units::Tally;

const MAX_THREADS: usize = 1024;
/// Neighbouring runs are merged as long as the result is shorter than 1/64 of its age. A thread
/// therefore needs a few thousand runs at most, and a gap that has just ended is covered by 32 runs
/// or more, however long it is.
const RESOLUTION: i64 = 64;
const MIN_RUNS: usize = 256;

/// Consecutive, evenly spaced samples of one stack. The last was taken at the end of `span`.
#[derive(Clone, Copy, Debug)]
struct Run {
    span: Span,
    count: u32,
    node: Node,
}

impl Run {
    /// How many of its samples were taken up to `time_ns`.
    fn taken_by(&self, time_ns: i64) -> i64 {
        let (elapsed_ns, length_ns) = (time_ns - self.span.start_ns(), self.span.duration_ns());
        let elapsed = i128::from(elapsed_ns.clamp(0, length_ns));
        (elapsed * i128::from(self.count) / i128::from(length_ns)) as i64
    }

    /// Merges the next run into this one. Only one of the two stacks can be kept. It is chosen by a
    /// pseudo-random draw, with a probability in proportion to each run's duration.
    fn merge_with(&mut self, next: Run) {
        let both = Span::between(self.span.start_ns(), next.span.end_ns());
        let draw = (next.span.end_ns() as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let is_next =
            (u128::from(draw) * both.duration_ns() as u128) >> 64 < next.span.duration_ns() as u128;
        let node = if is_next { next.node } else { self.node };
        *self = Run { span: both, count: self.count.saturating_add(next.count), node };
    }
}

/// The samples of one thread.
#[derive(Debug, Default)]
pub(crate) struct SampleHistory {
    runs: Vec<Run>,
    /// How many runs the last merge left.
    merged: usize,
    sampled_ns: i64,
    count: i64,
}

impl SampleHistory {
    fn push(&mut self, sample: &HostSample, node: Node) {
        let known_ns = self.runs.last().map_or(0, |last| last.span.end_ns());
        let span = Span::between(sample.span.start_ns().max(known_ns), sample.span.end_ns());
        if span.duration_ns() == 0 {
            return;
        }
        let count = sample.count.max(1);
        self.runs.push(Run { span, count, node });
        self.sampled_ns.tally(span.duration_ns());
        self.count.tally(count.into());
        if self.runs.len() >= 2 * self.merged + MIN_RUNS {
            self.runs.dedup_by(|next, run| {
                let age_ns = span.start_ns() - next.span.end_ns();
                let merges = next.span.end_ns() - run.span.start_ns() <= age_ns / RESOLUTION;
                merges.then(|| run.merge_with(*next)).is_some()
            });
            self.merged = self.runs.len();
        }
    }

    /// The usual time from one sample to the next.
    pub fn period_ns(&self) -> i64 {
        self.sampled_ns / self.count.max(1)
    }

    fn overlapping(&self, span: Span) -> impl Iterator<Item = (&Run, i64)> {
        let first = self.runs.partition_point(|run| run.span.end_ns() <= span.start_ns());
        let runs = self.runs[first..].iter().map(move |run| {
            let start_ns = run.span.start_ns().max(span.start_ns());
            (run, run.span.end_ns().min(span.end_ns()) - start_ns)
        });
        runs.take_while(|(_, overlap_ns)| *overlap_ns > 0)
    }

    /// Whether the thread was being sampled for at least half of `span`.
    fn covers(&self, span: Span) -> bool {
        let covered_ns: i64 = self.overlapping(span).map(|(_, overlap_ns)| overlap_ns).sum();
        covered_ns >= span.duration_ns() / 2
    }

    /// Calls `each` with every stack that was sampled within `span`, and the time that its samples
    /// stand for. Returns the number of samples.
    pub fn for_each_stack_in(&self, span: Span, mut each: impl FnMut(Node, i64)) -> i64 {
        let mut seen = 0;
        for (run, overlap_ns) in self.overlapping(span) {
            let taken = run.taken_by(span.end_ns()) - run.taken_by(span.start_ns());
            if taken > 0 {
                let period_ns = (run.span.duration_ns() / i64::from(run.count)).max(1);
                // The first sample stands for a full period, however early in `span` it was taken.
                // But a sample that was delayed, or that covers a long call, says little about the
                // time before `span`. So it gets only the usual period, or its overlap with `span`
                // if that is longer.
                let usual_ns = period_ns.min(self.period_ns()).saturating_mul(taken);
                each(run.node, usual_ns.max(overlap_ns.min(period_ns.saturating_mul(taken))));
                seen += taken;
            }
        }
        seen
    }
}

/// The samples of one process.
#[derive(Debug, Default)]
pub(crate) struct Samples {
    threads: HashMap<ThreadId, SampleHistory>,
    /// The sampled thread that most recently launched work outside a backward pass.
    last_launcher: Option<ThreadId>,
}

impl Samples {
    pub fn observe(&mut self, sample: &HostSample, node: Node) {
        if self.threads.len() == MAX_THREADS && !self.threads.contains_key(&sample.thread) {
            let end_ns = |history: &SampleHistory| history.runs.last().map(|run| run.span.end_ns());
            let others = self.threads.iter().filter(|(id, _)| Some(**id) != self.last_launcher);
            let oldest = others.min_by_key(|(id, it)| (end_ns(it), **id));
            oldest.map(|(id, _)| *id).and_then(|id| self.threads.remove(&id));
        }
        self.threads.entry(sample.thread).or_default().push(sample, node);
    }

    pub fn is_empty(&self) -> bool {
        self.threads.is_empty()
    }

    /// Records that `thread` launched work outside a backward pass.
    #[inline]
    pub fn observe_launcher(&mut self, thread: ThreadId) {
        if self.last_launcher != Some(thread) && self.threads.contains_key(&thread) {
            self.last_launcher = Some(thread);
        }
    }

    /// The samples that explain why `thread` launched nothing during `span`.
    ///
    /// A thread that has no samples there, such as PyTorch's backward thread, is assumed to work
    /// for another thread: the last sampled thread that launched work or, failing that, the only
    /// sampled thread. The samples of that other thread are used.
    pub fn history_for(&self, thread: ThreadId, span: Span) -> Option<&SampleHistory> {
        let only = self.threads.keys().next().copied().filter(|_| self.threads.len() == 1);
        let candidates = [Some(thread), self.last_launcher.or(only)].into_iter().flatten();
        let mut histories = candidates.filter_map(|thread| self.threads.get(&thread));
        histories.find(|history| history.covers(span)).or(self.threads.get(&thread))
    }
}

#[cfg(test)]
mod tests {
    use cupti_records::{ProcessId, StackId};

    use super::*;

    #[test]
    fn an_hour_of_samples_needs_few_runs_and_keeps_its_count_and_duration() {
        const PERIOD_NS: i64 = 5_000_000;
        let (mut history, process) = (SampleHistory::default(), ProcessId(1));
        for index in 1..=720_000 {
            let span = Span::between(index * PERIOD_NS, (index + 1) * PERIOD_NS);
            let sample = HostSample::new(process, span, ThreadId(1), StackId::new(process, 1));
            history.push(&sample, Node::default());
        }
        assert!(history.runs.len() < 3000, "{}", history.runs.len());
        let mut seen_ns = 0;
        let seen =
            history.for_each_stack_in(Span::between(1, i64::MAX), |_, time_ns| seen_ns += time_ns);
        assert_eq!((seen, seen_ns), (720_000, 720_000 * PERIOD_NS));
    }
}
