//! Books each idle gap of a GPU under the findings that it supports.

use cupti_records::{Span, Work};

use super::Traced;
use super::attribution::{Attribution, Host};
use super::lane::{Lane, Traits};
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

/// Where a gap is booked.
pub(super) struct Books<'a> {
    pub process: &'a mut Traced,
    pub attribution: &'a mut Attribution,
    pub blocked: &'a mut Blocked,
    pub warm_ups: &'a [Span],
}

impl Lane {
    /// Books the gap that `work` ends if tracing came on again in it, and says whether it did.
    #[inline]
    pub fn book_untraced_gap(&mut self, work: &Work, process: &Traced) -> bool {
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

    /// Accounts for the gap that `work` ends, if there is one.
    #[inline]
    pub fn explain_gap(&mut self, work: &Work, traits: &Traits, mut books: Books) {
        let gap = self.sweep.span().and_then(|span| Span::new(span.end_ns(), work.span.start_ns()));
        let Some(span) = gap.filter(|gap| gap.duration_ns() > 0) else { return };
        let (gpu, between) = (self.gpu, (self.last_work.0, traits.name));
        let part = |span, cause| Gap { gpu, span, cause, between };
        if self.book_untraced_gap(work, books.process) {
            let gap_ns = span.duration_ns();
            books.attribution.idle.observe(Cause::NotTraced, None, gap_ns, gap_ns);
            return books.attribution.list_plain_gap(|| part(span, Cause::NotTraced));
        }
        let is_in = |step: &Span| (step.start_ns()..step.end_ns()).contains(&span.start_ns());
        if span.duration_ns() >= LONG_GAP_NS && books.warm_ups.iter().any(is_in) {
            return self.waste.totals.warm_up_ns.tally(span.duration_ns());
        }
        let queued_ns = books.process.calls.queued_ns(work, traits.is_graph_node);
        let cause = match queued_ns {
            None => Cause::Unknown,
            Some(queued_ns) if queued_ns >= span.start_ns() => Cause::Host,
            Some(_) if work.stream != self.last.1 => Cause::OtherStream,
            Some(_) => Cause::BetweenLaunches,
        };
        // A long pageable copy is staged by its own call, so the host is at work until it starts.
        let is_split = |queued_ns: &i64| {
            span.end_ns().saturating_sub(*queued_ns) >= HELD_BACK_NS
                && cause == Cause::Host
                && (traits.class != Class::PageableCopy || work.span.duration_ns() < SLOW_CALL_NS)
        };
        let pause = match queued_ns.filter(is_split) {
            None => self.explain_part(part(span, cause), span, true, work, traits, &mut books),
            Some(queued_ns) => {
                let before = part(Span::between(span.start_ns(), queued_ns), Cause::Host);
                let after = part(Span::between(queued_ns, span.end_ns()), Cause::AfterLaunch);
                let is_hosts = before.span.duration_ns() > after.span.duration_ns();
                let pause = self.explain_part(before, span, is_hosts, work, traits, &mut books);
                self.explain_part(after, span, !is_hosts, work, traits, &mut books);
                pause
            }
        };
        if span.duration_ns() >= LONG_GAP_NS {
            self.waste.end_long_gap(span.end_ns(), self.sweep.times(), pause);
        }
    }

    /// Books `part` of the `whole` gap. The main part stands for the gap in the list of gaps. Gives
    /// the time of a host pause, with its range.
    #[inline]
    fn explain_part(
        &mut self,
        part: Gap,
        whole: Span,
        is_main: bool,
        work: &Work,
        traits: &Traits,
        books: &mut Books,
    ) -> Option<(Option<Label>, i64)> {
        let (Gap { span, cause, .. }, Books { process, attribution, blocked, .. }) = (part, books);
        let launch = work.origin.launch;
        let thread = launch.map(|launch| launch.thread);
        let ranges = process.open_ranges.split(span, thread);

        let (mut left_ns, when) = (span.duration_ns(), self.when());
        if self.paging.idle_ns > 0 {
            left_ns = (left_ns - std::mem::take(&mut self.paging.idle_ns)).max(0);
        }
        if cause == Cause::Host {
            let is_graphs = traits.is_graph_node || traits.name == WorkName::Graph;
            if let Some(launch) = launch.filter(|_| is_graphs) {
                // CUPTI visits every node in the launch call, which otherwise is a short one.
                let from_ns = launch.time_ns.saturating_add(SLOW_CALL_NS).max(span.start_ns());
                let tracing_ns = span.end_ns().saturating_sub(from_ns).clamp(0, left_ns);
                self.waste.totals.graph_tracing_ns += tracing_ns;
                left_ns -= tracing_ns;
            }
            let hosts = Span::between(span.start_ns(), span.start_ns() + left_ns);
            left_ns = process.waits.blame(hosts, thread, |row, wait| {
                let kind = blocked.add_idle(span.end_ns(), row, wait.blamed_ns);
                self.waste.add_time(kind, wait.blamed_ns);
                attribution.observe_wait(kind, wait);
            });
        }
        let mut pause = None;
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
            pause = (left_ns > 0).then_some((range, left_ns));
            FindingKind::HostPauses
        };

        let listed = is_main.then_some(Gap { span: whole, ..part });
        if attribution.stacks.is_empty() {
            let gap_ns = whole.duration_ns();
            ranges
                .iter()
                .for_each(|&(range, ns)| attribution.idle.observe(cause, range, ns, gap_ns));
            listed.into_iter().for_each(|gap| attribution.list_plain_gap(|| gap));
            return pause;
        }
        let host = Host {
            process: traits.process,
            samples: &process.samples,
            ranges: process.open_ranges.pieces(span),
            before: self.last_work.1,
            after: (work, traits.node),
            whole,
            listed,
        };
        attribution.observe_gap(part, host, when, (finding, left_ns));
        pause
    }
}
