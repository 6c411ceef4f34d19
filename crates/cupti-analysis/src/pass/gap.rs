//! Finds the cause of each idle gap of a GPU, and adds its time to the matching findings.
//!
//! The cause depends on when the work that ends the gap was queued:
//!
//! - Queued before the gap began: `OtherStream` or `BetweenLaunches`, depending on its stream.
//! - Queued during the gap: `Host`. If the GPU then still took long to start it, the gap is split
//!   at that moment, and the second part is `AfterLaunch`.
//! - No traced launch: `Unknown`.
//!
//! Blocking calls are blamed first for a gap that the host caused. The remaining time counts as
//! `HeldBack` if queued work waited long, as `LaunchBound` if the gap is short, and otherwise as a
//! host gap (`HostPauses`).

use cupti_records::{Span, Work};

use super::ProcessState;
use super::attribution::{Attribution, HostActivity};
use super::gpu_state::{GpuState, WorkTraits};
use crate::FindingKind;
use crate::findings::{HELD_BACK_NS, LONG_GAP_NS};
use crate::host::SLOW_CALL_NS;
use crate::sweep::Class;
use crate::units::Tally;
use crate::views::blocked::Blocked;
use crate::views::gaps::Gap;
use crate::views::idle::Cause;
use crate::views::ranges::Label;
use crate::work_name::WorkName;

/// The state outside the GPU's own that a gap reads or is added to.
pub(super) struct GapContext<'a> {
    pub process: &'a mut ProcessState,
    pub attribution: &'a mut Attribution,
    pub blocked: &'a mut Blocked,
    pub warm_ups: &'a [Span],
}

impl GpuState {
    /// If tracing was switched back on during the gap before `work`, counts that gap as untraced
    /// time and returns true.
    #[inline]
    pub fn count_untraced_gap(&mut self, work: &Work, process: &ProcessState) -> bool {
        let (start_ns, end_ns) =
            (self.sweep.span().map_or(i64::MAX, Span::end_ns), work.span.start_ns());
        // Work that was queued before tracing went off still runs, with gaps of its own.
        let launch_ns = work.origin.launch.map_or(end_ns, |launch| launch.time_ns);
        let is_untraced = (start_ns..=launch_ns).contains(&process.untraced_until_ns);
        if is_untraced {
            self.waste.totals.untraced_ns += (end_ns - start_ns).max(0);
        }
        is_untraced
    }

    /// Finds the cause of the gap before `work`, if there is a gap, and counts its time.
    #[inline]
    pub fn explain_gap(&mut self, work: &Work, traits: &WorkTraits, mut context: GapContext) {
        let gap = self.sweep.span().and_then(|span| Span::new(span.end_ns(), work.span.start_ns()));
        let Some(span) = gap.filter(|gap| gap.duration_ns() > 0) else { return };
        let (gpu, between) = (self.gpu, (self.last_work.0, traits.name));
        let part = |span, cause| Gap { gpu, span, cause, between };
        if self.count_untraced_gap(work, context.process) {
            let gap_ns = span.duration_ns();
            context.attribution.idle.observe(Cause::NotTraced, None, gap_ns, gap_ns);
            return context.attribution.list_gap_without_stack(|| part(span, Cause::NotTraced));
        }
        let is_in = |step: &Span| (step.start_ns()..step.end_ns()).contains(&span.start_ns());
        if span.duration_ns() >= LONG_GAP_NS && context.warm_ups.iter().any(is_in) {
            return self.waste.totals.warm_up_ns.tally(span.duration_ns());
        }
        let queued_ns = context.process.calls.queued_ns(work, traits.is_graph_node);
        let cause = match queued_ns {
            None => Cause::Unknown,
            Some(queued_ns) if queued_ns >= span.start_ns() => Cause::Host,
            Some(_) if work.stream != self.last.1 => Cause::OtherStream,
            Some(_) => Cause::BetweenLaunches,
        };
        // The call that makes a long pageable copy also stages its data, so the host is busy until
        // the copy starts. Such a gap is not split.
        let is_split = |queued_ns: &i64| {
            span.end_ns().saturating_sub(*queued_ns) >= HELD_BACK_NS
                && cause == Cause::Host
                && (traits.class != Class::PageableCopy || work.span.duration_ns() < SLOW_CALL_NS)
        };
        let host_gap = match queued_ns.filter(is_split) {
            None => self.explain_part(part(span, cause), span, true, work, traits, &mut context),
            Some(queued_ns) => {
                let before = part(Span::between(span.start_ns(), queued_ns), Cause::Host);
                let after = part(Span::between(queued_ns, span.end_ns()), Cause::AfterLaunch);
                let is_mostly_host = before.span.duration_ns() > after.span.duration_ns();
                let host_gap =
                    self.explain_part(before, span, is_mostly_host, work, traits, &mut context);
                self.explain_part(after, span, !is_mostly_host, work, traits, &mut context);
                host_gap
            }
        };
        if span.duration_ns() >= LONG_GAP_NS {
            self.waste.end_long_gap(span.end_ns(), self.sweep.times(), host_gap);
        }
    }

    /// Counts `part` of the `whole` gap. Only the main part adds a row to the `gaps` view. If the
    /// part is a host gap, returns the range that covers most of it and the time that no blocking
    /// call explains.
    #[inline]
    fn explain_part(
        &mut self,
        part: Gap,
        whole: Span,
        is_main: bool,
        work: &Work,
        traits: &WorkTraits,
        context: &mut GapContext,
    ) -> Option<(Option<Label>, i64)> {
        let (Gap { span, cause, .. }, GapContext { process, attribution, blocked, .. }) =
            (part, context);
        let launch = work.origin.launch;
        let thread = launch.map(|launch| launch.thread);
        let ranges = process.open_ranges.split(span, thread);

        let (mut left_ns, when) = (span.duration_ns(), self.when());
        if self.paging.idle_ns > 0 {
            left_ns = (left_ns - std::mem::take(&mut self.paging.idle_ns)).max(0);
        }
        if cause == Cause::Host {
            let is_graph_work = traits.is_graph_node || traits.name == WorkName::Graph;
            if let Some(launch) = launch.filter(|_| is_graph_work) {
                // A graph launch is normally a short call, but CUPTI visits every node during it.
                // The extra time is a cost of tracing, so no finding counts it.
                let from_ns = launch.time_ns.saturating_add(SLOW_CALL_NS).max(span.start_ns());
                let tracing_ns = span.end_ns().saturating_sub(from_ns).clamp(0, left_ns);
                self.waste.totals.graph_tracing_ns += tracing_ns;
                left_ns -= tracing_ns;
            }
            let host_span = Span::between(span.start_ns(), span.start_ns() + left_ns);
            left_ns = process.waits.blame(host_span, thread, |row, wait| {
                let kind = blocked.add_idle(span.end_ns(), row, wait.blamed_ns);
                self.waste.add_time(kind, wait.blamed_ns);
                attribution.observe_wait(kind, wait);
            });
        }
        let mut host_gap = None;
        let is_queued = !matches!(cause, Cause::Host | Cause::Unknown);
        let finding = if is_queued && span.duration_ns() >= HELD_BACK_NS {
            self.waste.add_time(FindingKind::HeldBack, left_ns);
            FindingKind::HeldBack
        } else if span.duration_ns() < LONG_GAP_NS {
            self.waste.add_time(FindingKind::LaunchBound, left_ns);
            let totals = &mut self.waste.totals;
            totals.short_gaps += u64::from(left_ns > 0);
            totals.short_host_ns += if cause == Cause::Host { left_ns } else { 0 };
            totals.graph_gaps_ns += if is_queued && traits.is_graph_node { left_ns } else { 0 };
            FindingKind::LaunchBound
        } else {
            let range = ranges.iter().max_by_key(|(_, part_ns)| *part_ns).and_then(|part| part.0);
            host_gap = (left_ns > 0).then_some((range, left_ns));
            FindingKind::HostPauses
        };

        let listed = is_main.then_some(Gap { span: whole, ..part });
        if attribution.stacks.is_empty() {
            let gap_ns = whole.duration_ns();
            ranges
                .iter()
                .for_each(|&(range, ns)| attribution.idle.observe(cause, range, ns, gap_ns));
            listed.into_iter().for_each(|gap| attribution.list_gap_without_stack(|| gap));
            return host_gap;
        }
        let host = HostActivity {
            process: traits.process,
            samples: &process.samples,
            ranges: process.open_ranges.pieces(span),
            before: self.last_work.1,
            after: (work, traits.node),
            whole,
            listed,
        };
        attribution.observe_gap(part, host, when, (finding, left_ns));
        host_gap
    }
}
