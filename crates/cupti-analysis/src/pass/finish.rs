//! Turns the totals of a pass into a report.

use cupti_records::Process;

use super::Pass;
use crate::findings::{self, Account, Case};
use crate::groups::MAX_GROUPS;
use crate::units::{count, counted, duration, percent, ratio};
use crate::{Cell, Overview, Report, StepRow, Unit, View};

impl Pass {
    pub(super) fn finish(mut self) -> Report {
        let (views, origin_ns) = (self.views, self.origin_ns());
        self.lanes.iter_mut().for_each(|lane| lane.advance(i64::MAX, &mut self.kernels));
        self.processes.iter_mut().for_each(|process| process.waits.finish(&mut self.blocked));
        self.collectives.finish(origin_ns);
        self.claim_waits(i64::MAX);

        let steps = self.steps();
        let account = self.account(&steps);
        let mut report = self.tables();
        report.collectives = self.collectives.take_rows();
        report.steps = steps.into_iter().flatten().collect();
        report.steps.sort_by_key(|row| row.rank);
        report.notes = self.notes(&report, &account);
        let (efficiency, notes) = self.efficiency.finish(&self.catalog);
        report.efficiency = efficiency;
        report.notes.extend(notes);
        if views.has(View::Findings) {
            self.blocked.forget_until(account.start_up_end_ns.unwrap_or(i64::MIN));
            let (blocked, ranges) = (&self.blocked.rows(&self.ranges), &self.ranges);
            report.findings =
                findings::conclude(&Case { account: &account, report: &report, ranges, blocked });
        }
        let lanes = self.gpus.in_order(self.lanes).into_iter();
        report.overview =
            Overview::of(lanes.filter_map(|(gpu, it)| Some((gpu.label(), it.buckets?))).collect());
        report
    }

    /// The steps of each process.
    fn steps(&mut self) -> Vec<Vec<StepRow>> {
        let (origin_ns, wanted) = (self.origin_ns(), self.views.has(View::Steps));
        let steps = self.processes.iter_mut().map(|traced| {
            let unknown = Process::new(traced.id, "", 0, 0);
            let process = self.catalog.process(traced.id).unwrap_or(&unknown);
            if wanted { traced.steps.rows(process, origin_ns) } else { Vec::new() }
        });
        steps.collect()
    }

    fn account(&self, steps: &[Vec<StepRow>]) -> Account {
        let mut account = Account::default();
        for lane in &self.lanes {
            if let Some(span) = lane.sweep.span() {
                let steps = &steps[lane.last.0];
                let start_up = if self.starts_late { 0 } else { lane.ledger.start_up(span, steps) };
                account.add(&lane.ledger, span, lane.sweep.times(), start_up);
            }
        }
        if self.collectives.disjoint == self.collectives.matched {
            account.excuse_stragglers();
        }
        account
    }

    fn tables(&self) -> Report {
        let lanes = self.gpus.in_order(&self.lanes);
        Report {
            origin_ns: self.origin_ns(),
            kernels: self.kernels.rows(),
            utilization: lanes.iter().filter_map(|(gpu, lane)| gpu.row(&lane.sweep)).collect(),
            idle: self.idle.rows(&self.ranges),
            blocked: self.blocked.rows(&self.ranges),
            copies: self.copies.rows(|route| self.blocked.by_route(route)),
            calls: self.calls.rows(),
            delays: self.kernels.delay_rows(),
            occupancy: self.kernels.occupancy_rows(),
            memory: self.memory.rows(&self.catalog),
            ranges: self.if_asked(View::Ranges, || self.ranges.rows(false)),
            operators: self.if_asked(View::Operators, || self.ranges.rows(true)),
            shapes: self.ranges.shape_rows(),
            stragglers: self.collectives.straggler_rows(),
            counters: self.counters.value_rows(&self.catalog),
            stalls: self.counters.stall_rows(),
            losses: self.losses.loss_rows(&self.catalog),
            unfinished: self.losses.unfinished_rows(&self.catalog),
            histograms: if self.views.are_all() { self.kernels.histograms() } else { Vec::new() },
            ..Report::default()
        }
    }

    fn if_asked<R>(&self, view: View, rows: impl FnOnce() -> Vec<R>) -> Vec<R> {
        if self.views.has(view) { rows() } else { Vec::new() }
    }

    fn notes(&self, report: &Report, account: &Account) -> Vec<String> {
        let mut notes = Vec::new();
        if let Some(end_ns) = account.start_up_end_ns.filter(|_| self.views.has(View::Findings)) {
            notes.push(format!(
                "Findings leave out {} of start-up, which ends at {}. After it, busy time is {}.",
                duration(account.start_up_ns as f64),
                Cell::from(end_ns - self.origin_ns()).display(Unit::Offset),
                percent(ratio(account.busy_ns, account.span_ns)),
            ));
        }
        if account.untraced_ns > 0 {
            notes.push(format!(
                "Tracing was off for {}, which counts as idle time but towards no finding.",
                duration(account.untraced_ns as f64)
            ));
        }
        let collectives = &self.collectives;
        if collectives.disjoint > 0 {
            notes.push(format!(
                "{} of {} end on one rank before they begin on another: the ranks' clocks may differ.",
                count(collectives.disjoint),
                counted(collectives.matched, "matched collective", "matched collectives"),
            ));
        }
        if collectives.is_uneven() {
            notes.push("The ranks ran different collectives, so some may be mismatched.".into());
        }
        if collectives.is_cut_short && self.views.has(View::Collectives) {
            notes
                .push("There are too many collectives to list: these had the latest ranks.".into());
        }
        if self.processes.iter().any(|process| process.steps.is_cut_short) {
            notes.push("There are too many steps to keep: only the first are counted.".into());
        }
        let by_name = [
            report.kernels.len(),
            report.ranges.len() + report.operators.len(),
            report.shapes.len(),
        ];
        if by_name.iter().any(|rows| *rows > MAX_GROUPS) {
            notes
                .push(format!("Names after the first {} share one row.", count(MAX_GROUPS as u64)));
        }
        if self.ranges.forgotten() > 0 {
            let work = counted(self.ranges.forgotten(), "GPU operation", "GPU operations");
            notes.push(format!(
                "Ranges lack {work}, launched in ranges that had long ended or are not selected."
            ));
        }
        if self.out_of_order > 0 {
            let work = counted(self.out_of_order, "GPU operation", "GPU operations");
            notes.push(format!("{work} came out of order, so busy and idle times are estimates."));
        }
        notes
    }
}
