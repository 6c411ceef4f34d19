//! Follows one GPU through time, and books each stretch and gap under the finding that it supports.

use cupti_records::{Span, Work};

use super::Traced;
use crate::FindingKind;
use crate::findings::{Ledger, PAUSE_NS};
use crate::sweep::{Class, Sweep, Underfill};
use crate::views::blocked::Blocked;
use crate::views::charts::Buckets;
use crate::views::idle::{Cause, Idle};
use crate::views::kernels::Kernels;

#[derive(Debug)]
pub(super) struct Lane {
    pub sweep: Sweep,
    pub ledger: Ledger,
    pub buckets: Option<Buckets>,
    /// The index of the process, and the stream, of the work that ends last.
    pub last: (usize, u32),
}

impl Lane {
    pub fn new(buckets: Option<Buckets>) -> Self {
        Self { sweep: Sweep::default(), ledger: Ledger::default(), buckets, last: (0, 0) }
    }

    pub fn exposed_ns(&self) -> i64 {
        self.sweep.times().exposed_ns
    }

    #[inline]
    pub fn has_passed(&self, time_ns: i64) -> bool {
        time_ns < self.sweep.now_ns()
    }

    #[inline]
    pub fn advance(&mut self, time_ns: i64, kernels: &mut Kernels) {
        self.sweep.advance(time_ns, |stretch| {
            if let Some(buckets) = &mut self.buckets {
                buckets.add(stretch);
            }
            let duration_ns = stretch.end_ns - stretch.start_ns;
            let (kind, wasted_ns) = match (stretch.class, stretch.underfill) {
                (Class::Communication, _) => (FindingKind::ExposedCommunication, duration_ns),
                (Class::PageableCopy, _) => (FindingKind::PageableCopies, duration_ns),
                (_, Some(it)) => (FindingKind::LowOccupancy, kernels.charge(it, duration_ns)),
                (_, None) => return,
            };
            self.ledger.enter(kind, wasted_ns);
        });
    }

    /// Adds work of the process at index `process`, and says how much busy time that adds.
    #[inline]
    pub fn add(
        &mut self,
        work: &Work,
        process: usize,
        class: Class,
        underfill: Option<Underfill>,
    ) -> i64 {
        let end_ns = self.sweep.span().map_or(0, Span::end_ns);
        if work.span.end_ns() >= end_ns {
            self.last = (process, work.stream);
        }
        self.sweep.add(work.span, class, underfill);
        self.ledger.totals.work += 1;
        (work.span.end_ns() - work.span.start_ns().max(end_ns)).max(0)
    }

    /// Accounts for the gap that `work` ends, if there is one.
    #[inline]
    pub fn explain_gap(
        &mut self,
        work: &Work,
        process: &mut Traced,
        idle: &mut Idle,
        blocked: &mut Blocked,
    ) {
        let gap = self.sweep.span().and_then(|span| Span::new(span.end_ns(), work.span.start_ns()));
        let Some(gap) = gap.filter(|gap| gap.duration_ns() > 0) else { return };
        // Work that was queued before tracing went off still runs, with gaps of its own.
        let launch_ns = work.origin.launch.map_or(gap.end_ns(), |launch| launch.time_ns);
        if (gap.start_ns()..=launch_ns).contains(&process.untraced_until_ns) {
            self.ledger.totals.untraced_ns += gap.duration_ns();
            return idle.observe(Cause::NotTraced, None, gap.duration_ns());
        }
        let cause = match process.calls.queued_ns(work) {
            None => Cause::Unknown,
            Some(queued_ns) if queued_ns >= gap.start_ns() => Cause::Host,
            Some(_) if work.stream != self.last.1 => Cause::OtherStream,
            Some(_) => Cause::BetweenLaunches,
        };
        let thread = work.origin.launch.map(|launch| launch.thread);
        let parts = process.open_ranges.split(gap, thread);
        parts.iter().for_each(|&(range, part_ns)| idle.observe(cause, range, part_ns));

        let mut left_ns = gap.duration_ns();
        if cause == Cause::Host {
            left_ns = process.waits.blame(gap, thread, |row, blamed_ns| {
                self.ledger.enter(blocked.add_idle(gap.end_ns(), row, blamed_ns), blamed_ns);
            });
        }
        if gap.duration_ns() < PAUSE_NS {
            self.ledger.enter(FindingKind::LaunchBound, left_ns);
            self.ledger.totals.short_gaps += u64::from(left_ns > 0);
            self.ledger.totals.short_host_ns += if cause == Cause::Host { left_ns } else { 0 };
        } else if matches!(cause, Cause::Host | Cause::Unknown) {
            let range = parts.iter().max_by_key(|(_, part_ns)| *part_ns).and_then(|part| part.0);
            self.ledger.end_pause(
                gap.end_ns(),
                self.sweep.times(),
                (left_ns > 0).then_some((range, left_ns)),
            );
        } else {
            self.ledger.enter(FindingKind::HeldBack, left_ns);
            self.ledger.end_pause(gap.end_ns(), self.sweep.times(), None);
        }
    }
}
