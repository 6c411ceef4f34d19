//! The notes of a report: what the trace lacks, and which memory limits the pass reached.

use super::attribution::Attribution;
use super::{Pass, ProcessState};
use crate::findings::WasteSummary;
use crate::groups::MAX_GROUPS;
use crate::short_name::ellipsize;
use crate::units::{count, counted, duration, percent, ratio, total};
use crate::views::gaps::MAX_GAPS;
use crate::{FindingKind, Report, View, health};

/// A note on CUDA graphs is added once tracing them costs, or hides the kernels of, this share of
/// the GPUs' time.
const NOTABLE_SHARE: f64 = 0.05;

impl Pass {
    /// The kinds of finding that the trace lacks the records for.
    pub(super) fn unchecked(&self, report: &Report, has_clocks: bool) -> Vec<FindingKind> {
        use FindingKind::*;
        let has_launches = self.gpu_states.iter().any(|gpu_state| gpu_state.has_launches);
        let has_sizes = report
            .occupancy
            .iter()
            .any(|it| it.multiprocessors.is_some() || it.occupancy.is_some());
        let communicates = report.utilization.iter().any(|row| row.communication_ns > 0);
        // Our tracer records allocations, so its traces show whether managed memory is used.
        let tracer =
            |it: &ProcessState| self.catalog.process(it.id).and_then(|it| it.tracer.as_deref());
        let is_ours = |it: &ProcessState| crate::tracer::is_ours(tracer(it));
        // XLA synchronizes and allocates by its own means, which its traces do not show as CUDA
        // calls.
        let is_xla = |it: &ProcessState| crate::tracer::is_xla(tracer(it));
        let may_page = self.has_managed_memory || !self.processes.iter().all(is_ours);
        let communicates_in_graphs = communicates && self.hides_kernels();
        let lacks = |kind: &FindingKind| match kind {
            SlowMatmul | Unfused | LowOccupancy if self.hides_kernels() => true,
            ExposedCommunication | Straggler if communicates_in_graphs => true,
            BlockingSyncs | Allocations if self.processes.iter().all(is_xla) => true,
            BlockingSyncs | PageableCopies | Allocations | HeldBack => !has_launches,
            SlowMatmul | Unfused => report.kernels.is_empty(),
            LowOccupancy => !has_sizes,
            Straggler => communicates && !self.collectives.has_pairs(),
            Hang => communicates && !self.processes.iter().any(is_ours),
            PageFaults => may_page && !has_paging(report),
            Throttled => !has_clocks,
            LaunchBound | HostPauses | ExposedCommunication | TransferBound => false,
        };
        FindingKind::all()
            .iter()
            .copied()
            .filter(lacks)
            .filter(|_| !self.gpu_states.is_empty())
            .collect()
    }

    pub(super) fn notes_on_stacks(&self, report: &Report) -> Vec<String> {
        let Attribution { gaps, stacks, .. } = &self.attribution;
        let mut notes = Vec::new();
        // Mention missing stacks only if a view of lines was asked for by name. A trace may lack
        // them on purpose.
        let is_asked_alone = self.views.has_any(&[View::Lines, View::Functions, View::Gaps])
            && !self.views.has(View::Findings);
        if is_asked_alone && stacks.is_empty() {
            notes.push(Report::NO_STACKS.into());
        } else if !stacks.is_empty() && !report.lines.is_empty() && !report.has_lines() {
            let note = "No stack has a line of the program's own code. --view functions shows the \
                        libraries', and --user-code says which files are yours.";
            notes.push(note.into());
        }
        let shows_lines = self.views.has_any(&[View::Findings, View::Lines, View::Gaps]);
        if shows_lines && stacks.tree.has_only_first_lines() {
            notes.push(Report::FIRST_LINES.into());
        }
        if stacks.is_cut_short() {
            notes.push(
                "There are too many call stacks to keep: the later ones have no line.".into(),
            );
        }
        if gaps.count > MAX_GAPS as u64 {
            notes.push(format!(
                "Of {} gaps, the {} longest are listed.",
                count(gaps.count),
                count(MAX_GAPS as u64)
            ));
        }
        notes
    }

    fn note_on_unclosed_ranges(&self) -> Option<String> {
        const MAX_NAMED: usize = 3;
        let names = Vec::from_iter(self.ranges.unclosed());
        let quoted = names.iter().take(MAX_NAMED).map(|name| format!("`{}`", ellipsize(name, 48)));
        let more = names.len().saturating_sub(MAX_NAMED);
        let more = (more > 0).then(|| format!("{} more", count(more as u64)));
        let listed = Vec::from_iter(quoted.chain(more)).join(", ");
        (!names.is_empty() && self.views.has_any(&[View::Idle, View::Ranges])).then(|| {
            format!("No idle time is attributed to these ranges, which never closed: {listed}.")
        })
    }

    /// The notes on sampled graphs. They are true under any selection.
    pub(super) fn notes_on_estimates(&self) -> Vec<String> {
        use View::{Classes, Copies, Findings, Functions, Kernels, Lines, Occupancy};
        let is_asked = |views: &[View]| views.iter().any(|it| self.options.views.contains(it));
        let has_errors = is_asked(&[Kernels, Classes, Lines, Findings]);
        let mut notes = self.estimates.notes(has_errors);
        let has_totals = has_errors || is_asked(&[Copies, Functions, Occupancy]);
        notes.retain(|_| has_totals || self.options.keeps_stacks);
        // The default report shows none of these figures.
        if let Some(samples) = self.estimates.samples_in_words().filter(|_| !is_asked(&[Findings]))
        {
            if is_asked(&[View::Delays, View::Collectives, View::Stragglers, View::Efficiency]) {
                notes
                    .push(format!("Delays, collectives and efficiency come from {samples} alone."));
            }
            if self.options.selects_nodes
                && is_asked(&[View::Utilization, View::Steps, View::Ranges])
            {
                notes.push(format!(
                    "The busy time of the selected kernels is estimated from {samples}."
                ));
            }
        }
        notes
    }

    fn notes_on_graphs(&self, summary: &WasteSummary) -> Vec<String> {
        let mut notes = Vec::new();
        if !self.views.has(View::Findings) {
            return notes;
        }
        if self.hides_kernels() {
            notes.push(
                "Findings about the kernels inside graphs need all their nodes: record a \
                 few seconds with --graph-nodes 100%, which cuscope ctl set can switch to."
                    .into(),
            );
        }
        let tracing_share = ratio(summary.graph_tracing_ns, summary.span_ns);
        if tracing_share >= NOTABLE_SHARE {
            let advice = match self.estimates.has_sampled_graphs() || !self.estimates.has_nodes() {
                true => "",
                false => " cuscope record --graph-nodes 2% avoids most of it.",
            };
            notes.push(format!(
                "The GPU idles for {} of the time inside graph launches, which tracing makes slow. \
                 No finding counts that.{advice}",
                percent(tracing_share)
            ));
        }
        notes
    }

    /// Whether a notable share of the GPUs' time is in graph runs that were timed whole, without
    /// their kernels.
    fn hides_kernels(&self) -> bool {
        let spans = self.gpu_states.iter().filter_map(|gpu_state| gpu_state.sweep.span());
        ratio(self.estimates.whole_runs_ns(), total(spans.map(|it| it.duration_ns())))
            >= NOTABLE_SHARE
    }

    pub(super) fn notes(&self, report: &Report, summary: &WasteSummary) -> Vec<String> {
        let mut notes = Vec::new();
        if let Some(untraced_ns) = report.utilization.iter().filter_map(|it| it.untraced_ns).max() {
            notes.push(format!(
                "Tracing was off for {}, which is neither busy nor idle time.",
                duration(untraced_ns as f64)
            ));
        }
        let is_unchecked = self.has_managed_memory && !has_paging(report);
        if is_unchecked && self.views.has(View::Findings) {
            notes.push(
                "The program uses managed memory, and the trace has no page faults or migrations. \
                 They are recorded only with --enable unified-memory."
                    .into(),
            );
        }
        notes.extend(self.notes_on_graphs(summary));
        if self.views.has_any(&[View::Findings, View::Utilization, View::Stragglers]) {
            notes.extend(self.gpus.notes());
        }
        notes.extend(self.collectives.notes(self.views.has(View::Collectives)));
        // The default report shows neither of these views.
        if !self.views.has(View::Findings) {
            if self.views.has(View::Health) && !self.health.has_samples() {
                notes.push(health::NO_SAMPLES.into());
            }
            let shows_steps = self.options.views.contains(&View::Steps);
            if shows_steps && report.steps.iter().any(|row| row.joules.is_some()) {
                notes.push(health::WHOLE_CARD.into());
            }
        }
        notes.extend(self.note_on_unclosed_ranges());
        if self.processes.iter().any(|process| process.steps.is_cut_short()) {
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
                "The totals of ranges leave out {work}, launched in ranges that had ended long \
                 before or are not selected."
            ));
        }
        if self.out_of_order > 0 {
            let work = counted(self.out_of_order, "GPU operation", "GPU operations");
            notes.push(format!("{work} came out of order, so busy and idle times are estimates."));
        }
        notes
    }
}

fn has_paging(report: &Report) -> bool {
    report.copies.iter().any(|row| matches!(row.operation, "migration" | "fault"))
}
