//! The regression gate: decides whether a new run passes, given how much slower it may be.
//!
//! The first rule that applies decides:
//!
//! 1. The new run failed, or a run has no GPU work: undecided.
//! 2. A time grew past its limit even after subtracting the noise: regressed. With a limit of 5%,
//!    +9% ± 2% is a regression, and +6% ± 2% is not.
//! 3. Something could be hiding a regression, such as lost records: undecided.
//! 4. Otherwise the run passes.

use std::collections::HashSet;

use serde::Serialize;

use super::{ChangeRow, Diff};
use crate::units::percent;

/// The fraction by which each time may grow. A time without a limit is not checked.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Limits {
    /// For [`Diff::gpu_time`].
    pub gpu_time: Option<f64>,
    /// For [`Diff::step_time`].
    pub step_time: Option<f64>,
}

impl Limits {
    /// These limits, such as `Some(0.05)` for 5%.
    pub const fn new(gpu_time: Option<f64>, step_time: Option<f64>) -> Self {
        Self { gpu_time, step_time }
    }
}

/// What the gate decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Outcome {
    /// No time grew past its limit by more than the noise.
    Passed,
    /// A time grew past its limit by more than the noise.
    Regressed,
    /// The runs do not show whether the new one is within the limits.
    Undecided,
}

/// What a [`Reason`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Cause {
    /// GPU time, against its limit.
    GpuTime,
    /// Step time, against its limit.
    StepTime,
    /// A process of the new run failed.
    Failed,
    /// A run has no GPU work.
    NoGpuWork,
    /// Step time has a limit, and there are no steps to compare.
    NoSteps,
    /// The new trace lacks records.
    LostRecords,
    /// Too much was not compared, or what was not compared grew.
    LeftOut,
    /// Step time has a limit, and tracing slowed the two runs' hosts by different amounts.
    UnlikeTracing,
}

/// One reason for a [`Ruling`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Reason {
    /// What the reason is about.
    pub cause: Cause,
    /// The reason in words, with no initial capital and no full stop.
    pub text: String,
}

/// The gate's decision.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Ruling {
    /// What was decided.
    pub outcome: Outcome,
    /// The reasons for the outcome.
    pub reasons: Vec<Reason>,
    /// Things worth knowing that did not affect the outcome, written like [`Reason::text`].
    pub warnings: Vec<String>,
}

/// A lower bound on how much a time grew. A comparison has several, for different parts of the
/// runs.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Growth {
    pub time: Cause,
    pub fraction: f64,
    /// Where the growth is, as words that can follow `grew by more than 5%`.
    pub scope: String,
}

impl Growth {
    pub fn of_row(time: Cause, row: &ChangeRow, scope: &str) -> Self {
        Self::new(time, row.delta_ns - row.noise_ns, row.base_ns, scope.into())
    }

    pub fn new(time: Cause, ns: f64, base_ns: f64, scope: String) -> Self {
        Self { time, fraction: if ns > 0.0 { ns / base_ns } else { 0.0 }, scope }
    }

    /// Growth of exactly the limit passes. The small tolerance allows for floating-point rounding.
    pub fn exceeds(&self, time: Cause, limit: f64) -> bool {
        self.time == time && self.fraction > limit + 1e-9
    }
}

/// Something that could hide a growth of `fraction` in `time`. With a lower limit, the gate is
/// undecided.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Inconclusive {
    pub time: Cause,
    pub fraction: f64,
    pub text: String,
}

const fn title(time: Cause) -> &'static str {
    if matches!(time, Cause::GpuTime) { "GPU time" } else { "step time" }
}

impl Diff {
    /// Decides whether the new run passes `limits`.
    pub fn judge(&self, limits: Limits) -> Ruling {
        let given = [(Cause::GpuTime, limits.gpu_time), (Cause::StepTime, limits.step_time)];
        let given = Vec::from_iter(given.into_iter().filter_map(|(time, it)| Some((time, it?))));
        let candidates = [
            (Outcome::Undecided, self.why_runs_are_invalid()),
            (Outcome::Regressed, given.iter().filter_map(|it| self.regression(*it)).collect()),
            (Outcome::Undecided, given.iter().flat_map(|it| self.why_inconclusive(*it)).collect()),
        ];
        let found = candidates.into_iter().find(|(_, reasons)| !reasons.is_empty());
        let passed = || (Outcome::Passed, given.iter().map(|it| self.pass(*it)).collect());
        let (outcome, mut reasons) = found.unwrap_or_else(passed);
        let mut seen = HashSet::new();
        reasons.retain(|reason| seen.insert(reason.text.clone()));

        let mut warnings = Vec::new();
        if let Some(failure) = self.base_failures.first() {
            warnings
                .push(format!("the base run failed, so it may be no measure: {}", failure.text));
        }
        if let (Some(limit), None, Outcome::Passed) = (limits.gpu_time, limits.step_time, outcome)
            && let Some(Reason { text, .. }) = self.regression((Cause::StepTime, limit))
        {
            warnings.push(format!("{text}, which only --max-step-regression judges"));
        }
        Ruling { outcome, reasons, warnings }
    }

    /// A run that crashed must not pass just because it was short.
    fn why_runs_are_invalid(&self) -> Vec<Reason> {
        let failed = self.new_failures.first().map(|failure| Reason {
            cause: Cause::Failed,
            text: format!("the new run failed: {}", failure.text),
        });
        let empty = self.has_gpu_work.iter().zip(["base", "new"]).filter(|(has, _)| !**has);
        let empty = empty.map(|(_, side)| Reason {
            cause: Cause::NoGpuWork,
            text: format!("the {side} run has no GPU work"),
        });
        failed.into_iter().chain(empty).collect()
    }

    fn regression(&self, (time, limit): (Cause, f64)) -> Option<Reason> {
        let Growth { scope, .. } = self.growths.iter().find(|it| it.exceeds(time, limit))?;
        let text = format!("{} grew by more than {}{scope}", title(time), percent(limit));
        Some(Reason { cause: time, text })
    }

    fn why_inconclusive(&self, (time, limit): (Cause, f64)) -> Vec<Reason> {
        let mut reasons = Vec::new();
        if let Some(why) = self.why_no_step_time.filter(|_| time == Cause::StepTime) {
            let text = format!("step time cannot be compared, because {why}");
            reasons.push(Reason { cause: Cause::NoSteps, text });
        }
        if let Some(text) = self.unlike_tracing.clone().filter(|_| time == Cause::StepTime) {
            reasons.push(Reason { cause: Cause::UnlikeTracing, text });
        }
        if self.may_undercount {
            let text = "the new trace lacks records".into();
            reasons.push(Reason { cause: Cause::LostRecords, text });
        }
        let inconclusive =
            self.inconclusive.iter().filter(|it| it.time == time && it.fraction > limit);
        reasons
            .extend(inconclusive.map(|it| Reason { cause: Cause::LeftOut, text: it.text.clone() }));
        reasons
    }

    fn pass(&self, (time, limit): (Cause, f64)) -> Reason {
        let row =
            if time == Cause::GpuTime { Some(&self.gpu_time) } else { self.step_time.as_ref() };
        let (title, shown) = (title(time), percent(limit));
        let text = match row.filter(|row| row.change.is_some_and(|it| it > limit + 1e-9)) {
            Some(row) if Growth::of_row(time, row, "").exceeds(time, limit) => {
                format!(
                    "{title} grew by more than {shown} only through the new run's further steps"
                )
            }
            Some(_) => format!(
                "noise may explain the growth of {title} past {shown}; record more steps to tell"
            ),
            None => format!("{title} did not grow by more than {shown}"),
        };
        Reason { cause: time, text }
    }
}
