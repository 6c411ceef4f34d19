//! Where each thread was seen, and how much of a stretch of time that speaks for.
//!
//! A sample's span begins at the sample before it, so most of the span is a guess. Only the instants
//! at which the samples were taken are observations, and only those inside a stretch count for it.

use cupti_records::{HostSample, Span, ThreadId};
use foldhash::HashMap;

use crate::call_tree::Node;
use crate::units::Tally;

const MAX_THREADS: usize = 1024;
/// Old runs are merged while they last at most this part of their age. So a thread needs a few
/// thousand runs at most, and a gap that ends now has 32 or more however long it is.
const RESOLUTION: i64 = 64;
const MIN_RUNS: usize = 256;

/// Evenly spread samples that found one stack, the last of them at the end.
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

    /// Takes in the run after it. Either stack stays, by a lot weighted with its time.
    fn absorb(&mut self, next: Run) {
        let both = Span::between(self.span.start_ns(), next.span.end_ns());
        let lot = (next.span.end_ns() as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let is_next =
            (u128::from(lot) * both.duration_ns() as u128) >> 64 < next.span.duration_ns() as u128;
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
                merges.then(|| run.absorb(*next)).is_some()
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

    /// Tells `each` of the stacks that were seen within `span` and of the time that those samples
    /// stand for. Gives the number of samples.
    pub fn seen_in(&self, span: Span, mut each: impl FnMut(Node, i64)) -> i64 {
        let mut seen = 0;
        for (run, overlap_ns) in self.overlapping(span) {
            let taken = run.taken_by(span.end_ns()) - run.taken_by(span.start_ns());
            if taken > 0 {
                let period_ns = (run.span.duration_ns() / i64::from(run.count)).max(1);
                // The first sample counts like any other, however early in `span` it fell. But one
                // that came late, or that stands for a long call, says little of the time before.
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
    /// The sampled thread that launched last, other than in a backward pass.
    launcher: Option<ThreadId>,
}

impl Samples {
    pub fn observe(&mut self, sample: &HostSample, node: Node) {
        if self.threads.len() == MAX_THREADS && !self.threads.contains_key(&sample.thread) {
            let end_ns = |history: &SampleHistory| history.runs.last().map(|run| run.span.end_ns());
            let others = self.threads.iter().filter(|(id, _)| Some(**id) != self.launcher);
            let oldest = others.min_by_key(|(id, it)| (end_ns(it), **id));
            oldest.map(|(id, _)| *id).and_then(|id| self.threads.remove(&id));
        }
        self.threads.entry(sample.thread).or_default().push(sample, node);
    }

    pub fn is_empty(&self) -> bool {
        self.threads.is_empty()
    }

    /// Takes note of a thread that launched work of a forward pass.
    #[inline]
    pub fn observe_launcher(&mut self, thread: ThreadId) {
        if self.launcher != Some(thread) && self.threads.contains_key(&thread) {
            self.launcher = Some(thread);
        }
    }

    /// The samples that explain why `thread` launched nothing in `span`. A thread with none, such as
    /// PyTorch's backward thread, works for the one that launched before it, or for the only one.
    pub fn history_for(&self, thread: ThreadId, span: Span) -> Option<&SampleHistory> {
        let only = self.threads.keys().next().copied().filter(|_| self.threads.len() == 1);
        let candidates = [Some(thread), self.launcher.or(only)].into_iter().flatten();
        let mut histories = candidates.filter_map(|thread| self.threads.get(&thread));
        histories.find(|history| history.covers(span)).or(self.threads.get(&thread))
    }
}

#[cfg(test)]
mod tests {
    use cupti_records::{ProcessId, StackId};

    use super::*;

    #[test]
    fn an_hour_of_samples_takes_little_room_and_keeps_its_length() {
        const PERIOD_NS: i64 = 5_000_000;
        let (mut history, process) = (SampleHistory::default(), ProcessId(1));
        for index in 1..=720_000 {
            let span = Span::between(index * PERIOD_NS, (index + 1) * PERIOD_NS);
            let sample = HostSample::new(process, span, ThreadId(1), StackId::new(process, 1));
            history.push(&sample, Node::default());
        }
        assert!(history.runs.len() < 3000, "{}", history.runs.len());
        let mut seen_ns = 0;
        let seen = history.seen_in(Span::between(1, i64::MAX), |_, time_ns| seen_ns += time_ns);
        assert_eq!((seen, seen_ns), (720_000, 720_000 * PERIOD_NS));
    }
}
