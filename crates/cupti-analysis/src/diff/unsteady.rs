//! The steps that are left out of the comparison: how much step time they take, and whether they
//! could hide a regression.

use super::ChangeRow;
use super::comparison::Comparison;
use super::gate::{Cause, Inconclusive};
use super::series::{Measure, Totals};
use super::steps::{Kind, LeftOut, Step};
use crate::units::{duration, percent};

/// Runs of the same code may differ by this many warm-up steps, however long those take.
const FEW_STEPS: usize = 2;
/// An outlier may be caused by the machine, so it is ignored unless it adds this share to the other
/// steps' time.
const OUTLIER_SHARE: f64 = 0.25;

/// The steps of one main process.
struct Split {
    compared: Totals,
    compared_count: usize,
    /// The warm-up that opens the run, and the warm-up steps after it, each in order.
    warm_up: Vec<Totals>,
    later_warm_up: Vec<Totals>,
    outliers: Vec<Totals>,
    /// The step time of all that is left out, for each of [`LeftOut::ALL`].
    left_out_ns: [f64; LeftOut::ALL.len()],
}

impl Split {
    /// How much the mean step time would rise if `steps` were included, in nanoseconds per step.
    fn added_ns<'a>(&self, steps: impl Iterator<Item = &'a Totals>, measure: Measure) -> f64 {
        let usual_ns = self.compared.of(measure).ns / self.compared_count.max(1) as f64;
        let (count, ns) = steps.fold((0, 0.0), |(n, ns), it| (n + 1, ns + it.of(measure).ns));
        (ns - usual_ns * count as f64).max(0.0) / (self.compared_count + count).max(1) as f64
    }
}

/// The main processes of both runs.
pub(super) struct Unsteady([Vec<Split>; 2]);

impl Unsteady {
    pub fn new(comparison: &Comparison) -> Self {
        let pairing = comparison.pairing;
        Self([0, 1].map(|side| {
            let grouped = Vec::from_iter(pairing.groups().flat_map(|(_, it)| it.sides[side].all()));
            let is_compared = |kind: &&Kind| grouped.iter().any(|it| std::ptr::eq(*it, *kind));
            let splits = pairing.mains[side].iter().map(|worker| {
                let steps = &worker.steps;
                let (compared, others): (Vec<_>, Vec<_>) =
                    steps.kinds.iter().partition(is_compared);
                let mut left_out_ns = steps.left_out.each_ref().map(|totals| totals.step_ns);
                for kind in &others {
                    let why = if kind.is_outlier { LeftOut::Outlier } else { LeftOut::Rare };
                    left_out_ns[why as usize] += kind.totals().step_ns;
                }
                // One short step may come before the one that compiles or captures.
                let is_leading = |(at, step): &(usize, &Step)| step.index <= at + 1;
                let leading = steps.warm_up.iter().enumerate().take_while(is_leading).count();
                let mut warm_up = Vec::from_iter(steps.warm_up.iter().map(|it| it.totals));
                Split {
                    compared: compared.iter().flat_map(|it| &it.steps).map(|it| &it.totals).sum(),
                    compared_count: compared.iter().map(|kind| kind.steps.len()).sum(),
                    later_warm_up: warm_up.split_off(leading),
                    warm_up,
                    outliers: others
                        .iter()
                        .filter(|it| it.is_outlier)
                        .map(|it| it.totals())
                        .collect(),
                    left_out_ns,
                }
            });
            splits.collect()
        }))
    }

    fn mean(&self, side: usize, of: impl Fn(&Split) -> f64) -> f64 {
        self.0[side].iter().map(of).sum::<f64>() / self.0[side].len().max(1) as f64
    }

    fn most(&self, side: usize, of: impl Fn(&Split) -> usize) -> usize {
        self.0[side].iter().map(of).max().unwrap_or(0)
    }

    pub fn note(&self) -> Option<String> {
        let is_used = |why: &LeftOut| {
            self.0.iter().flatten().any(|split| split.left_out_ns[*why as usize] > 0.0)
        };
        let reasons = Vec::from_iter(LeftOut::ALL.into_iter().filter(is_used).map(LeftOut::label));
        let [(base, base_all), (new, new_all)] = [0, 1].map(|side| {
            let out_ns = self.mean(side, |split| split.left_out_ns.iter().sum());
            let all_ns = out_ns + self.mean(side, |split| split.compared.step_ns);
            (percent(out_ns / all_ns.max(1.0)), duration(all_ns))
        });
        (!reasons.is_empty()).then(|| {
            format!(
                "Step time leaves out {base} of the base run's {base_all} in steps and {new} of \
                 the new run's {new_all}: {}.",
                reasons.join(", ")
            )
        })
    }

    /// The ways in which the omitted steps could hide a regression. `row` compares the other steps
    /// by `measure`, and a gain there offsets the omitted time.
    pub fn inconclusive(
        &self,
        time: Cause,
        measure: Measure,
        row: &ChangeRow,
    ) -> Vec<Inconclusive> {
        let changed_ns = (row.delta_ns - row.noise_ns).max(row.delta_ns.min(0.0));
        let found = [self.long_warm_up(measure), self.new_outliers(measure, row)];
        let to_inconclusive = |(added_ns, text): (f64, String)| Inconclusive {
            time,
            fraction: (added_ns + changed_ns) / row.base_ns.max(1.0),
            text,
        };
        found.into_iter().flatten().map(to_inconclusive).collect()
    }

    /// What the new run's slow first steps add to a step, if they are too many to be a warm-up.
    fn long_warm_up(&self, measure: Measure) -> Option<(f64, String)> {
        let [base, new] = [0, 1].map(|side| self.most(side, |split| split.warm_up.len()));
        let added_ns = |side: usize, allowed: usize| {
            self.mean(side, |split| split.added_ns(split.warm_up.iter().skip(allowed), measure))
        };
        let is_over_a_third = new * 2 > self.most(1, |split| split.compared_count);
        let added_ns = match new > base + FEW_STEPS {
            true => added_ns(1, base.max(1)),
            false if is_over_a_third => added_ns(1, FEW_STEPS) - added_ns(0, FEW_STEPS),
            false => return None,
        };
        let text = format!(
            "the new run's first {new} steps are slow, which is too many for a warm-up, and cost \
             more than the base run's; to judge only the later steps, select them with --step"
        );
        (added_ns > 0.0).then_some((added_ns, text))
    }

    /// How much more the outliers add to a step in the new run than in the base run, if that is a
    /// lot.
    fn new_outliers(&self, measure: Measure, row: &ChangeRow) -> Option<(f64, String)> {
        // A later warm-up step, which waits for a new kernel, counts as an outlier unless the base
        // run has as many such steps.
        let allowed = self.most(0, |split| split.later_warm_up.len());
        let [base_ns, new_ns] = [0, 1].map(|side| {
            self.mean(side, |split| {
                let outliers =
                    split.outliers.iter().chain(split.later_warm_up.iter().skip(allowed));
                split.added_ns(outliers, measure)
            })
        });
        let text = "single slow steps take much more of the new run than of the base run; record \
                    more steps to tell whether they keep coming";
        (new_ns - base_ns > row.new_ns * OUTLIER_SHARE).then(|| (new_ns - base_ns, text.into()))
    }
}
