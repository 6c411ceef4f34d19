//! Attributes GPU time and idle time to call stacks, for every view that names source lines.

use cupti_records::{Span, Work};

use super::idle_parts::IdlePart;
use crate::blame::{self, Basis, Blame, Divider, MIN_SAMPLED_NS, Wait, Weights};
use crate::call_tree::{Node, Stacks};
use crate::findings::{Category, GpuPeriod, LONG_GAP_NS, StackTimeCounter};
use crate::host::Samples;
use crate::stack_totals::ByStack;
use crate::view::Views;
use crate::views::gaps::{Gap, Gaps};
use crate::views::idle::{Cause, Idle};
use crate::views::ranges::Label;
use crate::{FindingKind, View};

#[derive(Debug, Default)]
pub(super) struct Attribution {
    pub views: Views,
    pub stacks: Stacks,
    pub by_stack: ByStack,
    pub divider: Divider,
    pub gaps: Gaps,
    pub idle: Idle,
    pub stack_times: StackTimeCounter,
    /// The parts of the latest gaps. Only [`follow_idle_time`](super::follow_idle_time) asks for
    /// these, and it drains them.
    pub idle_parts: Option<Vec<IdlePart>>,
    /// The blocking calls that are blamed for the current gap. `kinds` has the finding of each.
    waits: Vec<Wait>,
    kinds: Vec<FindingKind>,
}

/// What the host did during a gap.
pub(super) struct HostActivity<'a> {
    pub process: usize,
    pub samples: &'a Samples,
    /// The ranges that were open, the latest first.
    pub ranges: &'a [(Option<Label>, Span)],
    /// The stack of the work before the gap.
    pub before: Node,
    /// The work that ends the gap, and its stack.
    pub after: (&'a Work, Node),
    /// The whole gap, of which this may be only a part.
    pub whole: Span,
    /// The entry to add to the `gaps` view, if this is the main part of the gap.
    pub listed: Option<Gap>,
}

impl Attribution {
    /// Remembers a blocking call that is blamed for part of the next gap.
    pub fn observe_wait(&mut self, kind: FindingKind, wait: Wait) {
        if !self.stacks.is_empty() {
            self.waits.push(wait);
            self.kinds.push(kind);
        }
    }

    /// Adds a gap with no stack to the `gaps` view, if that view was asked for.
    #[inline(always)]
    pub fn list_gap_without_stack(&mut self, gap: impl FnOnce() -> Gap) {
        if self.views.has(View::Gaps) {
            self.gaps.observe(gap(), None, &self.stacks.tree);
        }
    }

    /// Divides a gap among call stacks. `rest` is the finding that gets the time which no blocking
    /// call explains, and the length of that time.
    #[inline(never)]
    pub fn observe_gap(
        &mut self,
        gap: Gap,
        host: HostActivity,
        when: GpuPeriod,
        rest: (FindingKind, i64),
    ) {
        let (work, mut after) = host.after;
        let mut sampled = None;
        if let Some(launch) = work.origin.launch.filter(|_| gap.cause == Cause::Host) {
            if work.origin.replay_stack.is_some() {
                after = self.stacks.node(work.origin.replay_stack);
            }
            let window = Span::between(gap.span.start_ns(), launch.time_ns.min(gap.span.end_ns()));
            if window.duration_ns() >= MIN_SAMPLED_NS {
                sampled = host.samples.history_for(launch.thread, window).map(|it| (window, it));
            }
        }
        self.divider.divide(&blame::Gap {
            span: gap.span,
            process: host.process,
            between: (host.before, after),
            ranges: host.ranges,
            waits: &self.waits,
            sampled,
        });
        let parts = self.divider.parts.merge();
        parts.iter().for_each(|(part, time_ns)| self.by_stack.add_idle(part.blame, *time_ns));
        if let Some(idle_parts) = &mut self.idle_parts {
            idle_parts.extend(parts.iter().map(|&(part, idle_ns)| IdlePart {
                gap: gap.span,
                process: work.process,
                launch_ns: work.origin.launch.map_or(gap.span.end_ns(), |launch| launch.time_ns),
                blame: part.blame,
                basis: part.basis,
                idle_ns,
            }));
        }
        self.idle.observe_parts(gap.cause, parts, host.whole.duration_ns(), &self.stacks.tree);
        if let Some(gap) = host.listed.filter(|_| self.views.has(View::Gaps)) {
            self.gaps.observe(gap, Some(&mut self.divider), &self.stacks.tree);
        }
        if self.views.has(View::Findings) {
            let is_seen = sampled.is_some() && gap.span.duration_ns() >= LONG_GAP_NS;
            self.enter_findings(gap.span, is_seen, after, when, rest);
        }
        self.waits.clear();
        self.kinds.clear();
    }

    fn enter_findings(
        &mut self,
        gap: Span,
        is_seen: bool,
        launch: Node,
        when: GpuPeriod,
        (finding, left_ns): (FindingKind, i64),
    ) {
        let parts = self.divider.parts.merge();
        parts.iter().for_each(|(part, ns)| {
            self.stack_times.add_time(when, Category::Idle, part.blame, *ns)
        });
        if left_ns == gap.duration_ns() {
            let category = Category::Wasted(finding);
            return parts
                .iter()
                .for_each(|(it, ns)| self.stack_times.add_time(when, category, it.blame, *ns));
        }
        let beside_calls = parts.iter().filter(|(part, _)| part.basis != Basis::Call);
        let mut ran = Weights::from_iter(beside_calls.map(|(part, ns)| (part.blame, *ns)));
        if ran.is_empty() {
            ran.add(Blame::Stack(launch), 1);
        }
        for (wait, &kind) in self.waits.iter().zip(&self.kinds) {
            self.stack_times.add_time(
                when,
                Category::Wasted(kind),
                Blame::Stack(wait.node),
                wait.blamed_ns,
            );
            let inside_ns = wait.call.end_ns() - wait.call.start_ns().max(gap.start_ns());
            let after_ns = wait.blamed_ns - inside_ns.max(0);
            if is_seen && after_ns > 0 {
                let category = Category::AfterBlockingCall(kind);
                ran.divide(after_ns, |blame, ns| {
                    self.stack_times.add_time(when, category, blame, ns)
                });
            }
        }
        if left_ns > 0 {
            let category = Category::Wasted(finding);
            ran.divide(left_ns, |blame, ns| self.stack_times.add_time(when, category, blame, ns));
        }
    }
}
