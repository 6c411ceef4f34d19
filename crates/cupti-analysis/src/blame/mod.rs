//! Divides each idle gap of a GPU among the host's call stacks.
//!
//! For each moment of a gap, the first rule that applies decides:
//!
//! 1. If the work that ends the gap was already queued, the whole gap belongs to the stack that
//!    launched that work.
//! 2. The time that [blocking calls](crate::host::Waits) are blamed for belongs to their stacks. In
//!    a gap of 1 ms or more that has host samples, a call gets only the time that it spent inside
//!    the gap, because the samples show what the host did next.
//! 3. The time from the start of the launch call onwards belongs to the launch's stack. All the
//!    remaining time does too if the launch came within 100 µs of the gap's start, or if the host
//!    was not sampled.
//! 4. The remaining time belongs to the stacks that were sampled in it. If there are too few
//!    samples, those of [similar gaps](pools) are used.
//!
//! For example, take a gap of 30 ms. For its first 1 ms the host is still in a synchronization. It
//! is then sampled four times in `load()` and twice in `log()`, and the launch call begins 0.2 ms
//! before the gap ends. The synchronization gets 1 ms and the launch 0.2 ms. Of the other 28.8 ms,
//! `load()` gets two thirds and `log()` one third.

mod pools;
mod weights;

use cupti_records::Span;

use self::pools::PoolKey;
pub(crate) use self::pools::Pools;
pub(crate) use self::weights::Weights;
use crate::call_tree::Node;
use crate::findings::LONG_GAP_NS;
use crate::host::SampleHistory;
use crate::views::ranges::Label;

/// Samples are not used if the launch comes sooner than this after a gap begins. Their timestamps
/// are no more exact, and such a host was already preparing the launch.
pub(crate) const MIN_SAMPLED_NS: i64 = 100_000;
/// A gap that has this many samples, or is long enough to have them, is not pooled with others.
const ENOUGH_SAMPLES: i64 = 3;

/// The stack or stacks that some idle time is attributed to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Blame {
    Stack(Node),
    /// The stacks sampled in the pool with this index. They are known only at the end of the trace.
    Pool(u32),
}

/// The evidence for blaming a stack: it made the next launch, it made a blocking call, or it was
/// sampled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Basis {
    Launch,
    Call,
    Samples,
}

/// A part of a gap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Part {
    pub range: Option<Label>,
    pub blame: Blame,
    pub basis: Basis,
}

/// A blocking call that is to blame for some of a gap.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Wait {
    pub call: Span,
    pub node: Node,
    pub blamed_ns: i64,
}

/// What is known of one gap.
pub(crate) struct Gap<'a> {
    pub span: Span,
    pub process: usize,
    /// The stacks that launched the work before the gap and the work after it.
    pub between: (Node, Node),
    /// The ranges that were open, the latest first. They cover the gap.
    pub ranges: &'a [(Option<Label>, Span)],
    /// The blocking calls that are blamed for the gap, the latest first.
    pub waits: &'a [Wait],
    /// The span from the gap's start to the launch call, and the samples of the responsible thread.
    pub sampled: Option<(Span, &'a SampleHistory)>,
}

#[derive(Debug, Default)]
pub(crate) struct Divider {
    pub pools: Pools,
    /// The parts of the last gap.
    pub parts: Weights<Part>,
    /// The stacks that were sampled within the last gap, with their time.
    pub seen: Weights<Node>,
    /// The intervals that belong to blocking calls or to the launch (rules 1 to 3), the latest
    /// first.
    claims: Vec<(Span, Node, Basis)>,
    /// The other intervals, which samples divide (rule 4).
    unclaimed: Vec<(Option<Label>, Span)>,
}

impl Divider {
    /// Sets [`parts`](Self::parts), which add up to the gap.
    #[inline]
    pub fn divide(&mut self, gap: &Gap) {
        self.parts.clear();
        self.seen.clear();
        if let ([(range, _)], [], None) = (gap.ranges, gap.waits, gap.sampled) {
            let (blame, basis) = (Blame::Stack(gap.between.1), Basis::Launch);
            return self.parts.add(Part { range: *range, blame, basis }, gap.span.duration_ns());
        }
        self.find_claims(gap);
        self.split_by_range(gap);
        if let Some((window, history)) = gap.sampled {
            self.divide_by_samples(gap, window, history);
        }
        self.parts.merge();
    }

    fn find_claims(&mut self, gap: &Gap) {
        self.claims.clear();
        let (start_ns, end_ns) = (gap.span.start_ns(), gap.span.end_ns());
        let mut launch_ns = gap.sampled.map_or(start_ns, |(window, _)| window.end_ns());
        if gap.sampled.is_some() && gap.span.duration_ns() >= LONG_GAP_NS {
            let mut until_ns = launch_ns;
            for wait in gap.waits {
                let from_ns = wait.call.start_ns().max(start_ns);
                if from_ns < wait.call.end_ns().min(until_ns) {
                    let inside = Span::between(from_ns, wait.call.end_ns().min(until_ns));
                    self.claims.push((inside, wait.node, Basis::Call));
                    until_ns = from_ns;
                }
            }
        } else {
            // The time blamed on a call has no particular position in the gap, so it is put at the
            // start.
            let mut until_ns = start_ns + gap.waits.iter().map(|it| it.blamed_ns).sum::<i64>();
            launch_ns = launch_ns.max(until_ns);
            for wait in gap.waits {
                let blamed = Span::between(until_ns - wait.blamed_ns, until_ns);
                self.claims.push((blamed, wait.node, Basis::Call));
                until_ns = blamed.start_ns();
            }
        }
        self.claims.insert(0, (Span::between(launch_ns, end_ns), gap.between.1, Basis::Launch));
    }

    /// Splits the gap wherever a range or a claim begins or ends.
    fn split_by_range(&mut self, gap: &Gap) {
        self.unclaimed.clear();
        let mut claims = self.claims.iter().peekable();
        for &(range, span) in gap.ranges {
            let mut end_ns = span.end_ns();
            while end_ns > span.start_ns() {
                while claims.next_if(|(claim, ..)| claim.start_ns() >= end_ns).is_some() {}
                let claim = claims.peek().copied();
                let covering = claim.filter(|(claim, ..)| claim.end_ns() >= end_ns);
                let from_ns = match covering {
                    Some((claim, ..)) => claim.start_ns(),
                    None => claim.map_or(0, |(claim, ..)| claim.end_ns()),
                };
                let piece = Span::between(from_ns.max(span.start_ns()), end_ns);
                match covering {
                    Some(&(_, node, basis)) => {
                        let part = Part { range, blame: Blame::Stack(node), basis };
                        self.parts.add(part, piece.duration_ns());
                    }
                    None => self.unclaimed.push((range, piece)),
                }
                end_ns = piece.start_ns();
            }
        }
    }

    fn divide_by_samples(&mut self, gap: &Gap, window: Span, history: &SampleHistory) {
        let (mut samples, mut unclaimed_ns) = (0, 0);
        for (_, piece) in &self.unclaimed {
            samples +=
                history.for_each_stack_in(*piece, |node, time_ns| self.seen.add(node, time_ns));
            unclaimed_ns += piece.duration_ns();
        }
        let enough_ns = history.period_ns().saturating_mul(ENOUGH_SAMPLES);
        let has_enough_samples = samples >= ENOUGH_SAMPLES || unclaimed_ns > enough_ns;
        // Samples are missing where the sampler had stopped, or could not keep up.
        let unseen_ns = Some(unclaimed_ns - self.seen.total())
            .filter(|unseen_ns| *unseen_ns > enough_ns || samples == 0);
        let mut seen_or_not = Weights::default();
        seen_or_not.add(Basis::Samples, self.seen.total());
        seen_or_not.add(Basis::Launch, unseen_ns.unwrap_or(0));
        let (process, between, size) = (gap.process, gap.between, window.duration_ns().ilog2());
        let main_wait = gap.waits.iter().find(|wait| wait.blamed_ns > gap.span.duration_ns() / 2);
        let fallback = main_wait.map_or((between.1, Basis::Launch), |it| (it.node, Basis::Call));

        self.unclaimed.sort_by_key(|(range, _)| *range);
        for pieces in self.unclaimed.chunk_by(|a, b| a.0 == b.0) {
            let (range, mut own) = (pieces[0].0, Weights::default());
            let range_ns = pieces.iter().map(|(_, piece)| piece.duration_ns()).sum();
            for (_, piece) in pieces {
                history.for_each_stack_in(*piece, |node, time_ns| own.add(node, time_ns));
            }
            let mut add = |blame, basis, ns| self.parts.add(Part { range, blame, basis }, ns);
            if !has_enough_samples {
                let key = PoolKey { process, between, range, size };
                add(self.pools.add(key, own.merge(), fallback), Basis::Samples, range_ns);
                continue;
            }
            let seen = if own.is_empty() { &self.seen } else { &own };
            seen_or_not.divide(range_ns, |basis, time_ns| match basis {
                Basis::Samples => {
                    seen.divide(time_ns, |node, ns| add(Blame::Stack(node), basis, ns))
                }
                _ => add(Blame::Stack(between.1), basis, time_ns),
            });
        }
    }
}
