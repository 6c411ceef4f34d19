//! The GPU time that is not compared per step: its rows, and its effect on the gate.

use super::comparison::{Comparison, SIDES};
use super::estimate::Estimate;
use super::gate::{Cause, Growth, Inconclusive};
use super::noise::{Confidence, Term};
use super::rows::change;
use super::series::{Measure, Sum, Totals};
use super::steps::LeftOut;
use super::{ChangeRow, Subject};
use crate::units::{duration, percent};

impl Comparison<'_> {
    fn left_out(&self, side: usize, reasons: &[LeftOut]) -> Totals {
        reasons.iter().map(|why| &self.pairing.left_out[side][*why as usize]).sum()
    }

    /// The totals of the steps that are compared.
    fn compared(&self, side: usize) -> Totals {
        let mut kinds =
            Vec::from_iter(self.pairing.groups().flat_map(|(_, it)| it.sides[side].all()));
        kinds.sort_by_key(|kind| std::ptr::from_ref(*kind));
        kinds.dedup_by_key(|kind| std::ptr::from_ref(*kind));
        Vec::from_iter(kinds.iter().map(|kind| kind.totals())).iter().sum()
    }

    /// Whether more than half of a run's kernel time is in no step at all.
    pub(super) fn is_mostly_outside_steps(&self, side: usize) -> bool {
        let outside = self.left_out(side, &[LeftOut::Before, LeftOut::After, LeftOut::NoSteps]);
        let unmatched_ns = self.left_out(side, &[LeftOut::UnmatchedRank]).compute_ns();
        outside.compute_ns() * 2.0 > self.runs[side].totals().compute_ns() - unmatched_ns
    }

    pub(super) fn left_out_rows(&self) -> Vec<ChangeRow> {
        let rows = LeftOut::ALL.map(|why| {
            let sums = [0, 1].map(|side| self.left_out(side, &[why]).of(self.gpu_measure));
            change(
                Subject::LeftOut,
                why.label(),
                Estimate::of_whole_runs(sums, Confidence::Strict),
                false,
            )
        });
        rows.into_iter().filter(ChangeRow::has_any).collect()
    }

    pub(super) fn left_out_note(&self, rows: &[ChangeRow]) -> Option<String> {
        let all = self.runs.map(|run| run.totals().of(self.gpu_measure).ns);
        let sums = rows.iter().fold([0.0; 2], |[a, b], row| [a + row.base_ns, b + row.new_ns]);
        let [base, new] = [0, 1].map(|side| percent(sums[side] / all[side].max(1.0)));
        let reasons = Vec::from_iter(rows.iter().map(|row| row.name.as_str())).join(", ");
        let [base_all, new_all] = all.map(duration);
        (!rows.is_empty()).then(|| {
            format!(
                "That leaves out {base} of the base run's {base_all} of GPU time and {new} \
                 of the new run's {new_all}: {reasons}."
            )
        })
    }

    /// Checks whether the work outside the steps grew.
    ///
    /// If it did, returns the growth of all GPU time, inside and outside the steps, at the base
    /// run's number of steps. A note comes with it if the outside work adds more than 1%. Work that
    /// only moved out of the steps, or into them, is not growth.
    pub(super) fn growth_outside_steps(
        &self,
        per_step: &ChangeRow,
    ) -> Option<(Growth, Option<String>)> {
        let mains = self.pairing.mains.each_ref().map(|mains| mains.len() as f64);
        let steps = [0, 1].map(|side| self.pairing.main_steps(side) as f64 / mains[side]);
        // Copies before the first step are not counted. They load the model, and their speed
        // depends on the disk.
        let once = [0, 1].map(|side| {
            self.runs[side].workers.iter().map(|it| it.steps.set_up_ns).sum::<f64>() / mains[side]
        });
        let later = [0, 1].map(|side| {
            let Sum { ns, .. } = self.left_out(side, &[LeftOut::After, LeftOut::NoSteps]).work;
            ns / mains[side]
        });
        // Some growth is allowed: a longer run may have more work after its steps, and an inferred
        // loop may end one step early.
        let is_inferred = self.pairing.mains.iter().flatten().any(|it| it.steps.is_inferred);
        let allowed_ns = later[0] * (steps[1] / steps[0]).max(1.0)
            + if is_inferred { per_step.new_ns } else { 0.0 };
        let grown_ns =
            once[1] - once[0] + (later[1] - allowed_ns).max((later[1] - later[0]).min(0.0));
        let variance = (0..2).map(|side| {
            let reasons = [LeftOut::Before, LeftOut::After, LeftOut::NoSteps];
            let work = self.left_out(side, &reasons).work;
            let judged = (once[side] + later[side]) / work.ns.max(1.0);
            work.variance * judged * judged
        });
        let grown_ns = grown_ns - Confidence::Strict.margin(Term::known(variance.sum()));
        let base_ns = per_step.base_ns * steps[0] + once[0] + later[0];
        let in_steps_ns = (per_step.delta_ns - per_step.noise_ns) * steps[0];
        let outside = [0, 1].map(|side| once[side] + later[side]);
        let ([from, to], all_ns) =
            (outside.map(duration), outside[1] - outside[0] + per_step.delta_ns * steps[0]);
        let note = format!(
            "Work that the steps do not account for went from {from} to {to}. With it, GPU time \
             changes by {:+.1}%.",
            all_ns / base_ns * 100.0
        );
        let note = (grown_ns > base_ns * 0.01).then_some(note);
        let scope = " with the work outside the steps".into();
        (grown_ns > 0.0)
            .then(|| (Growth::new(Cause::GpuTime, grown_ns + in_steps_ns, base_ns, scope), note))
    }

    pub(super) fn inconclusive_from_left_out(&self) -> Vec<Inconclusive> {
        let mut inconclusive = Vec::new();
        for (side, name) in SIDES.iter().enumerate() {
            let (compared, steady) = (self.compared(side), self.pairing.main_steps(side) as f64);
            let found: usize = self.pairing.mains[side].iter().map(|it| it.steps.found).sum();
            // Warm-up steps count only by their number here, however long the autotuning in them
            // took.
            let odd = self.left_out(side, &[LeftOut::Outlier, LeftOut::Rare, LeftOut::CutOff]);
            if odd.work.ns > compared.work.ns || found as f64 > 2.0 * steady {
                let text = format!(
                    "less than half of the {name} run's steps, or of their GPU time, could be \
                     compared; record more steps"
                );
                let to_inconclusive =
                    |time| Inconclusive { time, fraction: f64::INFINITY, text: text.clone() };
                inconclusive.extend([Cause::GpuTime, Cause::StepTime].map(to_inconclusive));
            }
        }
        let (compared, steady) = (self.compared(1), self.pairing.main_steps(1) as f64);
        for (time, measure) in
            [(Cause::GpuTime, self.gpu_measure), (Cause::StepTime, Measure::StepTime)]
        {
            let rare = [0, 1].map(|side| self.left_out(side, &[LeftOut::Rare]).of(measure).ns);
            let more_steps = self.pairing.rare_steps[1] as f64 - self.pairing.rare_steps[0] as f64;
            let fraction = (rare[1] - rare[0]) / compared.of(measure).ns.max(1.0)
                - more_steps.max(0.0) / steady;
            let text = "the new run has a costly kind of step that the base run is too short to \
                        have; record more steps of both"
                .into();
            inconclusive.push(Inconclusive { time, fraction, text });
        }
        inconclusive
    }
}
