//! Chooses the time windows whose events are kept: a typical step of each kind, the longest gaps, a
//! straggler's worst collective, and the end of a hung job.

use std::collections::BTreeSet;
use std::ops::Range;

use cupti_records::Span;
use indexmap::{IndexMap, IndexSet};

use super::{Detail, EventKind, Evidence, Purpose, Window};
use crate::groups::ranked;
use crate::query::warm_ups;
use crate::report::busiest;
use crate::units::total;
use crate::views::idle::Cause;
use crate::{Finding, FindingKind, FindingsStatus, GapRow, Report, StepRow};

const MAX_KINDS: usize = 6;
/// How many gaps are chosen in the steady state, and outside it.
const MAX_GAPS: [usize; 2] = [10, 3];
const MAX_RANKS: usize = 4;
/// The limit on GPU events in a window, and separately on host events.
const STEP_EVENTS: usize = 60_000;
const GAP_EVENTS: usize = 8_000;
/// The window in the middle of a trace without steps covers about this many kernels.
const MIDDLE_KERNELS: f64 = 10_000.0;
/// What is shown on either side of a gap or a collective.
const MARGIN_NS: Range<i64> = 200_000..20_000_000;

/// A window that is still to be read.
#[derive(Debug)]
pub(super) struct Choice {
    pub purpose: Purpose,
    /// Since the trace's first event.
    pub offsets: Range<i64>,
    pub is_steady: bool,
    pub ranks: Vec<Option<u32>>,
    pub other_ranks: usize,
    pub most_events: usize,
}

/// The gaps that findings count.
pub(super) fn steady_gaps(report: &Report) -> Vec<GapRow> {
    let Some(chooser) = Chooser::new(report) else { return Vec::new() };
    report.gaps.iter().filter(|gap| chooser.is_steady(gap)).cloned().collect()
}

pub(super) fn choose(report: &Report) -> Vec<Choice> {
    let Some(chooser) = Chooser::new(report) else { return Vec::new() };
    let mut choices = Vec::from_iter(chooser.end());
    let steps = chooser.typical_steps();
    choices.extend(if steps.is_empty() { vec![chooser.middle()] } else { steps });
    choices.extend(report.findings.iter().filter_map(|it| chooser.late_collective(it)));
    if report.findings_status != FindingsStatus::Hidden {
        choices.extend(chooser.gaps());
    }
    choices
}

struct Chooser<'a> {
    report: &'a Report,
    whole: Range<i64>,
    steady: Range<i64>,
    warm_ups: Vec<Span>,
    ranks: BTreeSet<Option<u32>>,
}

impl<'a> Chooser<'a> {
    fn new(report: &'a Report) -> Option<Self> {
        let span = report.gpu_span()?;
        let whole = span.start_ns() - report.origin_ns..span.end_ns() - report.origin_ns;
        let steady = report.steady_state.as_ref();
        let has_warm_ups = steady.is_some_and(|it| it.warm_up_ns > 0);
        Some(Self {
            report,
            steady: steady.map_or(whole.clone(), |it| it.offset_ns..it.offset_ns + it.span_ns),
            whole,
            warm_ups: if has_warm_ups { warm_ups(&report.steps) } else { Vec::new() },
            ranks: report.utilization.iter().map(|row| row.rank).collect(),
        })
    }

    /// A window that shows the `wanted` ranks, filled up with other ranks to `most` in all.
    fn choice(
        &self,
        purpose: Purpose,
        offsets: Range<i64>,
        wanted: impl IntoIterator<Item = Option<u32>>,
        most: usize,
    ) -> Choice {
        let mut ranks = IndexSet::<_>::from_iter(wanted);
        ranks.extend(self.ranks.iter().take(most));
        ranks.truncate(most);
        let other_ranks = self.ranks.iter().filter(|rank| !ranks.contains(*rank)).count();
        let most_events = if matches!(purpose, Purpose::Gap(_)) { GAP_EVENTS } else { STEP_EVENTS };
        let offsets = offsets.start.max(0)..offsets.end;
        let is_steady = match purpose {
            Purpose::TypicalStep(index) => self.report.steps[index].steady,
            Purpose::Gap(index) => self.is_steady(&self.report.gaps[index]),
            _ => true,
        };
        let ranks = ranks.into_iter().collect();
        Choice { purpose, offsets, is_steady, ranks, other_ranks, most_events }
    }

    /// Whether findings count `gap`.
    fn is_steady(&self, gap: &GapRow) -> bool {
        let start_ns = self.report.origin_ns + gap.offset_ns;
        let holds_it = |step: &Span| (step.start_ns()..step.end_ns()).contains(&start_ns);
        self.steady.contains(&(gap.offset_ns + gap.duration_ns / 2))
            && !self.warm_ups.iter().any(holds_it)
    }

    fn blamed_ranks(&self) -> impl Iterator<Item = Option<u32>> {
        self.report.findings.iter().map(|finding| finding.rank).filter(Option::is_some)
    }

    fn typical_steps(&self) -> Vec<Choice> {
        let all = &self.report.steps;
        let Some(process) = busiest(all).first().map(|row| row.process_id) else { return vec![] };
        let mut kinds = IndexMap::<_, Vec<usize>>::new();
        for (index, row) in all.iter().enumerate().filter(|(_, row)| row.process_id == process) {
            kinds.entry(&row.kind).or_default().push(index);
        }
        for steps in kinds.values_mut() {
            let worth = |at: &usize| (all[*at].gpu_start_ns.is_some(), all[*at].steady);
            let best = steps.iter().map(worth).max();
            steps.retain(|at| Some(worth(at)) == best);
            steps.sort_by_key(|at| all[*at].duration_ns);
        }
        let kinds = ranked(kinds.into_values(), |steps| {
            (all[steps[0]].steady, total(steps.iter().map(|at| all[*at].duration_ns)))
        });
        kinds.iter().take(MAX_KINDS).map(|steps| self.step(steps[(steps.len() - 1) / 2])).collect()
    }

    /// The window of a step. It covers the step on the host and on the GPU, and any wait before the
    /// next step.
    fn step(&self, index: usize) -> Choice {
        let (row, next) = (&self.report.steps[index], self.report.steps.get(index + 1));
        let follows = |next: &&StepRow| next.process_id == row.process_id && next.steady;
        let gpu_ns = row.gpu_start_ns.map_or(row.offset_ns, |ns| ns - self.report.origin_ns);
        let own_end_ns = row.offset_ns.saturating_add(row.duration_ns);
        let end_ns = own_end_ns.max(gpu_ns.saturating_add(row.gpu_span_ns));
        let end_ns = end_ns.max(next.filter(follows).map_or(0, |next| next.offset_ns));
        let margin_ns = (end_ns - row.offset_ns) / 50 + 1;
        let offsets = row.offset_ns.min(gpu_ns) - margin_ns..end_ns.saturating_add(margin_ns);
        let wanted = IndexSet::<_>::from_iter([row.rank].into_iter().chain(self.blamed_ranks()));
        let room = STEP_EVENTS / (4 * row.kernels as usize + 1);
        let most = room.max(wanted.len()).min(MAX_RANKS);
        self.choice(Purpose::TypicalStep(index), offsets, wanted, most)
    }

    fn middle(&self) -> Choice {
        let rows = self.report.steady_state.as_ref().map_or(&self.report.kernels, |it| &it.kernels);
        let shown = self.ranks.len().min(MAX_RANKS) as f64 / self.ranks.len() as f64;
        let kernels = total(rows.iter().map(|row| row.count)) as f64 * shown;
        let length_ns = (self.steady.end - self.steady.start) as f64;
        let half_ns = (length_ns * (MIDDLE_KERNELS / kernels).min(1.04) / 2.0) as i64 + 1;
        let middle_ns = self.steady.start.midpoint(self.steady.end);
        let offsets = middle_ns - half_ns..middle_ns.saturating_add(half_ns);
        self.choice(Purpose::Middle, offsets, self.blamed_ranks(), MAX_RANKS)
    }

    fn late_collective(&self, finding: &Finding) -> Option<Choice> {
        let rank = finding.rank.filter(|_| finding.kind == FindingKind::Straggler);
        let rows = self.report.collectives.iter().enumerate();
        let rows = rows.filter(|(_, row)| rank.is_some() && row.late_rank == rank);
        let rows = rows.filter(|(_, row)| self.steady.contains(&row.offset_ns));
        let (index, row) = rows.max_by_key(|(_, row)| row.late_ns)?;
        let offsets = with_margins(row.offset_ns, row.max_ns);
        Some(self.choice(Purpose::LateCollective(index), offsets, [rank], MAX_RANKS))
    }

    /// The windows of the longest gaps, and of one gap for each finding about gaps. If gaps on
    /// several GPUs coincide, only the longest gets a window.
    fn gaps(&self) -> Vec<Choice> {
        let gaps = &self.report.gaps;
        let is_steady = |row: &GapRow| self.is_steady(row);
        let traced = || (0..gaps.len()).filter(|at| gaps[*at].cause != Cause::NotTraced.label());
        let (mut chosen, mut room) = (BTreeSet::new(), MAX_GAPS);
        for index in traced() {
            if room == [0, 0] {
                break;
            }
            let (row, middle_ns) =
                (&gaps[index], gaps[index].offset_ns + gaps[index].duration_ns / 2);
            let holds_it = |longer: &usize| {
                (0..gaps[*longer].duration_ns).contains(&(middle_ns - gaps[*longer].offset_ns))
            };
            let room = &mut room[usize::from(!is_steady(row))];
            if *room > 0 && !chosen.iter().any(holds_it) {
                *room -= 1;
                chosen.insert(index);
            }
        }
        for finding in &self.report.findings {
            chosen.extend(traced().find(|at| shows(&gaps[*at], finding) && is_steady(&gaps[*at])));
        }
        // Put the gaps of the steady state first. Those of the start-up are often the longest, but
        // matter least.
        let chosen = ranked(chosen, |index| is_steady(&gaps[*index]));
        let choice = |index: usize| {
            let GapRow { offset_ns, duration_ns, rank, .. } = gaps[index];
            let most = if self.ranks.len() <= MAX_RANKS { MAX_RANKS } else { 1 };
            self.choice(Purpose::Gap(index), with_margins(offset_ns, duration_ns), [rank], most)
        };
        chosen.into_iter().map(choice).collect()
    }

    fn end(&self) -> Option<Choice> {
        let report = self.report;
        let is_stuck = report.unfinished.iter().any(|row| row.device.is_some());
        if report.hang.is_empty() && report.stall_ns.is_none() && !is_stuck {
            return None;
        }
        let last_seen_ns = report.unfinished.iter().filter_map(|row| row.last_seen_ns).max();
        let end_ns = self.whole.end.saturating_add(report.stall_ns.unwrap_or(0));
        let end_ns = end_ns.max(last_seen_ns.map_or(0, |ns| ns - report.origin_ns));
        // A collective that was aborted ends with the trace, long after the last progress.
        let waited_ns = report.hang.iter().filter_map(|row| row.waited_ns).max().unwrap_or(0);
        let stopped_ns = self.whole.end.min(end_ns - waited_ns);
        let steps = report.steady_state.iter().flat_map(|it| &it.steps);
        let lead_ns = steps.map(|kind| kind.median_ns).max().unwrap_or(0).max(MARGIN_NS.end);
        let offsets =
            stopped_ns - lead_ns.saturating_mul(2)..end_ns.saturating_add(MARGIN_NS.start);
        let ranks = report.hang.iter().map(|row| row.rank);
        Some(self.choice(Purpose::End, offsets, ranks, MAX_RANKS))
    }
}

fn with_margins(offset_ns: i64, duration_ns: i64) -> Range<i64> {
    let margin_ns = (duration_ns / 2).clamp(MARGIN_NS.start, MARGIN_NS.end);
    offset_ns - margin_ns..offset_ns.saturating_add(duration_ns).saturating_add(margin_ns)
}

/// Whether `gap` is one of the long gaps that `finding` is about.
fn shows(gap: &GapRow, finding: &Finding) -> bool {
    let has_line = finding.file.is_none() || (&gap.file, gap.line) == (&finding.file, finding.line);
    (has_line || finding.kind == FindingKind::HeldBack)
        && Evidence::of(finding.kind).has_long_gap(gap)
}

/// The index of the window that shows `finding` best.
pub(super) fn window_of(finding: &Finding, report: &Report, detail: &Detail) -> Option<usize> {
    let windows = || detail.windows.iter().enumerate();
    let own = windows().find(|(_, window)| match window.purpose {
        _ if !window.is_steady => false,
        Purpose::End => finding.kind == FindingKind::Hang,
        Purpose::LateCollective(index) => {
            finding.kind == FindingKind::Straggler
                && report.collectives[index].late_rank == finding.rank
        }
        Purpose::Gap(index) => shows(&report.gaps[index], finding),
        Purpose::TypicalStep(_) | Purpose::Middle => false,
    });
    let is_usual = |it: &Window| matches!(it.purpose, Purpose::TypicalStep(_) | Purpose::Middle);
    let has_line = |window: &Window| {
        let events = window.lanes.iter().flat_map(|lane| &lane.events);
        // A stray sample does not show that a step runs the line.
        let events = events.filter(|it| it.kind != EventKind::Samples || it.count > 1);
        let mut frames = events.filter_map(|it| it.stack).flat_map(|it| detail.tree.frames(it.0));
        frames.any(|(_, it)| {
            it.file.is_some() && (&it.file, it.line) == (&finding.file, finding.line)
        })
    };
    let with_line = || windows().find(|(_, window)| is_usual(window) && has_line(window));
    let any_with_line = || windows().find(|(_, window)| has_line(window));
    let usual = || windows().find(|(_, window)| is_usual(window));
    own.or_else(with_line).or_else(any_with_line).or_else(usual).map(|(index, _)| index)
}
