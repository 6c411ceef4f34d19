//! The gate's checks for runs that are compared as wholes, and that may differ in length.

use super::comparison::{
    Comparison, MAINS_LACK_STEPS, MOSTLY_OUTSIDE, ONE_HAS_STEPS, UNLIKE_LOOPS,
};
use super::gate::{Cause, Growth, Inconclusive};
use super::steps::Steps;
use super::{Diff, sentence};

/// Launch counts that differ by less than this share are treated as equal.
const EQUAL: f64 = 0.02;

impl Diff {
    pub(super) fn add_whole_run_checks(&mut self, comparison: &Comparison) {
        if let Some(text) = why_totals_mislead(comparison) {
            self.growths.retain(|growth| growth.time != Cause::GpuTime);
            self.notes.push(format!("Their GPU times are no measure of speed, as {text}."));
            self.inconclusive.push(Inconclusive {
                time: Cause::GpuTime,
                fraction: f64::INFINITY,
                text,
            });
        } else if comparison.why_whole_runs == Some(MOSTLY_OUTSIDE) {
            self.add_per_step_checks(comparison);
        }
    }

    /// For runs whose work is mostly outside their steps. A long set-up, such as autotuning, must
    /// not hide slower steps. And a run that only has more steps must not look slower.
    fn add_per_step_checks(&mut self, comparison: &Comparison) {
        let (time, measure) = (Cause::GpuTime, comparison.gpu_measure);
        let per_step = comparison.total_per_step("GPU time", measure);
        self.notes.push(sentence("Within the steps, GPU time per step", &per_step));
        let [base_steps, new_steps] = (comparison.pairing.mains.each_ref())
            .map(|mains| mains.iter().map(|it| it.steps.found as f64).sum::<f64>());
        let whole = &self.gpu_time;
        let grown_ns = whole.delta_ns - (new_steps - base_steps) * per_step.new_ns;
        let noise_ns = whole.noise_ns + (new_steps - base_steps).abs() * per_step.noise_ns;
        self.growths.retain(|growth| growth.time != time);
        self.growths.extend([
            Growth::of_row(time, &per_step, " within the steps"),
            Growth::new(time, grown_ns - noise_ns, whole.base_ns, String::new()),
        ]);
        self.growths.extend(comparison.hidden_growths(time, measure, &per_step));
    }
}

fn why_totals_mislead(comparison: &Comparison) -> Option<String> {
    if comparison.pairing.unmatched_ranks.iter().any(|ranks| !ranks.is_empty()) {
        return Some("the traces do not hold the same ranks; select them with --rank".into());
    }
    let why = comparison.why_whole_runs?;
    let [base, new] = comparison.runs.map(|run| {
        let steps = run.workers.iter().map(|it| &it.steps);
        steps.max_by(|a, b| a.totals.work.ns.total_cmp(&b.totals.work.ns))
    });
    let (base, new) = base.zip(new)?;
    let may_differ = match why {
        ONE_HAS_STEPS | MAINS_LACK_STEPS => launches_differ(base, new),
        UNLIKE_LOOPS => launches_differ(base, new) || keeps_a_kernel_per_step(base, new),
        _ => false,
    };
    may_differ.then(|| {
        "the runs have no like steps and may differ in length; mark the steps, or give --step-at \
         or --whole"
            .into()
    })
}

fn is_equal(a: f64, b: f64) -> bool {
    (a - b).abs() <= a.max(b) * EQUAL
}

/// Whether most launches belong to kernels whose launch count differs between the runs. Only
/// kernels that both runs have are considered.
fn launches_differ(base: &Steps, new: &Steps) -> bool {
    let launches = base.signature.shared_launches(&new.signature);
    launches.map(|[a, b]| if is_equal(a, b) { -(a + b) } else { a + b }).sum::<f64>() > 0.0
}

/// Whether some kernel has different launch counts in the two runs, but the same count per step. An
/// embedding does if a model got more layers and ran for fewer steps. The loops may then be the
/// same after all.
fn keeps_a_kernel_per_step(base: &Steps, new: &Steps) -> bool {
    let mut launches = base.signature.shared_launches(&new.signature);
    launches.any(|[a, b]| !is_equal(a, b) && is_equal(a / base.found as f64, b / new.found as f64))
}
