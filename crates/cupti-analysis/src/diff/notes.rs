//! Writes the notes that explain how two runs were compared.

use super::comparison::{Comparison, SIDES};
use super::pairing::Group;
use super::sampled::Graphs;
use super::series::{Communication, Measure};
use super::{ChangeRow, Verdict};
use crate::units::{counted, duration, number, percent};

impl Comparison<'_> {
    pub(super) fn method(&self) -> String {
        match self.why_whole_runs {
            Some(why) => format!("The runs are compared as wholes, because {why}."),
            None => format!("Compared per step: {} and {}.", self.steps(0), self.steps(1)),
        }
    }

    fn steps(&self, side: usize) -> String {
        let mains = || self.pairing.mains[side].iter().map(|worker| &worker.steps);
        let found = mains().map(|it| it.found).max().unwrap_or(0);
        let kept = mains().map(|it| it.steady()).max().unwrap_or(0);
        let how = if mains().any(|it| it.is_inferred) { "inferred " } else { "" };
        let all = counted(found as u64, &format!("{how}step"), &format!("{how}steps"));
        let steady = if kept < found { format!("{kept} steady of ") } else { String::new() };
        format!("{steady}{all} in the {} run", SIDES[side])
    }

    /// Notes on the mix of steps and the size of their inputs, taken from the first main process.
    pub(super) fn notes_on_kinds(&self) -> Vec<String> {
        let Some(pair) = self.pairing.pairs.iter().find(|it| it.is_main) else { return Vec::new() };
        let all =
            [0, 1].map(|side| pair.groups.iter().map(|it| it.sides[side].steps()).sum::<usize>());
        let shares =
            |group: &Group| [0, 1].map(|side| group.sides[side].steps() as f64 / all[side] as f64);
        let mut notes = Vec::new();
        let shared = pair.groups.iter().filter(|group| group.is_in_both());
        let apart = |group: &&Group| {
            shares(group).map(f64::ln).into_iter().reduce(|a, b| (a - b).abs()).unwrap_or(0.0)
        };
        let most_changed = shared.clone().max_by(|a, b| apart(a).total_cmp(&apart(b)));
        if let Some(group) = most_changed.filter(|it| apart(it) > 0.2 && shared.clone().count() > 1)
        {
            let [base, new] = shares(group).map(percent);
            let [was, is] = [0, 1].map(|side| {
                let kinds = pair.groups.iter().flat_map(|it| it.sides[side].all());
                duration(kinds.map(|kind| kind.totals().step_ns).sum::<f64>() / all[side] as f64)
            });
            notes.push(format!(
                "The mix of steps differs, which counts as no change: \"{}\" is {base} of the \
                 base run's steps and {new} of the new run's. With their own mixes, a step \
                 takes {was} and {is}.",
                group.name
            ));
        }
        for group in shared {
            let steps = if pair.groups.len() > 1 {
                format!("\"{}\" steps", group.name)
            } else {
                "steps".into()
            };
            for (side, members) in group.sides.iter().enumerate() {
                let count: usize = members.variants.iter().map(|kind| kind.steps.len()).sum();
                if count > 0 {
                    notes.push(format!(
                        "{count} of the {} run's {} {steps} run more or less than the others, \
                         and count as often as they come.",
                        SIDES[side],
                        members.steps(),
                    ));
                }
            }
            if let Some(resize) = group.resize.as_ref().filter(|it| it.log_shift.abs() > 0.05) {
                notes.push(format!(
                    "The inputs of {steps} vary, and are {} times as large in the new run. Its \
                     times are scaled to the base run's sizes.",
                    number((resize.log_shift.exp() * 100.0).round() / 100.0)
                ));
            }
        }
        notes
    }

    /// Notes on how communication was counted. `row` is the total of the communication kernels.
    pub(super) fn notes_on_communication(
        &self,
        row: &ChangeRow,
        step_time: Option<&ChangeRow>,
    ) -> Vec<String> {
        let mut notes =
            vec![String::from(match (self.gpu_measure, self.runs.map(|run| run.ranks)) {
                (Measure::GpuTime(Communication::Everything), _) => {
                    "Only communication kernels are compared, and their time includes the wait \
                     for other ranks."
                }
                (Measure::GpuTime(Communication::WithoutWaits), _) => {
                    "GPU time counts each collective as long as it took on the rank that waited \
                     least."
                }
                _ if self.runs.iter().any(|run| run.shares_cards) => {
                    "GPU time leaves out communication kernels: ranks that share a GPU wait for \
                     each other in all of them."
                }
                (_, [..2, ..2]) => {
                    "GPU time leaves out communication kernels: one rank does not show how much \
                     of them is a wait for others."
                }
                _ => {
                    "GPU time leaves out communication kernels, because the runs have different \
                     numbers of ranks."
                }
            })];
        let keeps_pace = step_time.is_some_and(|it| it.delta_ns.abs() < row.delta_ns.abs() / 2.0);
        let late = match row.verdict {
            Verdict::Shorter => Some("new"),
            Verdict::Longer => Some("base"),
            _ => None,
        };
        let is_notable = step_time.is_some_and(|it| row.delta_ns.abs() > it.base_ns * 0.05);
        let are_single = self.runs.iter().all(|run| run.ranks == 1);
        if let Some(late) = late.filter(|_| keeps_pace && is_notable && are_single && row.per_step)
        {
            notes.push(format!(
                "The {late} run spends {} less in them a step, at much the same pace. It is not \
                 faster: it comes later to them, and so waits less.",
                duration(row.delta_ns.abs())
            ));
        }
        notes
    }

    /// Why host times cannot be compared, with no capital and no full stop.
    pub(super) fn unlike_tracing(&self) -> Option<String> {
        let why = match (self.runs.map(|run| run.tracer()), self.runs.map(|run| run.has_operators))
        {
            ([Some(base), Some(new)], _) if base != new => {
                format!("the base run was traced by {base} and the new run by {new}")
            }
            (_, [true, false]) => "only the base run traced operators (--torch)".into(),
            (_, [false, true]) => "only the new run traced operators (--torch)".into(),
            _ => {
                let side = SIDES[Graphs::only_whole(self.runs.map(|run| run.graphs))?];
                format!("only the {side} run traced graphs whole (--graph-nodes)")
            }
        };
        Some(format!("host times and step time are not comparable, because {why}"))
    }

    /// What is wrong with each run, and how their GPUs differ.
    pub(super) fn notes_on_runs(&self) -> Vec<String> {
        let ([base, new], mut notes) = (self.runs, Vec::new());
        if base.gpus != new.gpus && !base.gpus.is_empty() && !new.gpus.is_empty() {
            let [a, b] = self
                .runs
                .map(|run| Vec::from_iter(run.gpus.iter().map(|it| it.as_str())).join(", "));
            notes.push(format!("The GPUs differ: {a} in the base run, {b} in the new one."));
        }
        if let Some(side) = self.runs.iter().position(|run| run.graphs.is_estimated) {
            let both = base.graphs.is_estimated == new.graphs.is_estimated;
            let whose = if both { "both runs".into() } else { format!("the {} run", SIDES[side]) };
            notes.push(format!(
                "In {whose}, the times of kernels inside graphs are estimates from samples. The \
                 noise includes their error."
            ));
        }
        if let Some(side) = Graphs::only_hidden(self.runs.map(|run| run.graphs)) {
            notes.push(format!(
                "In the {} run, graphs that were traced whole have no sample, so their kernels and \
                 lines cannot be compared.",
                SIDES[side]
            ));
        }
        for (ranks, side) in self.pairing.unmatched_ranks.iter().rev().zip(SIDES) {
            notes.extend(ranks.first().map(|first| match ranks.len() - 1 {
                0 => format!("The {side} trace lacks rank {first}."),
                more => format!("The {side} trace lacks rank {first} and {more} more."),
            }));
        }
        for (run, side) in self.runs.iter().zip(SIDES) {
            notes.extend(
                run.failures.first().map(|it| format!("The {side} run failed: {}.", it.text)),
            );
            notes
                .extend(run.warnings.iter().map(|warning| format!("In the {side} run: {warning}")));
        }
        notes
    }
}
