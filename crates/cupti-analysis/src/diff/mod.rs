//! Compares two runs, or two ranks: what got slower, got faster, appeared or vanished, and whether
//! the new run passes a regression gate.
//!
//! Each run is first reduced to a [`Profile`]. [`compare`] pairs the processes and the kinds of
//! step of the two profiles, and gives each difference a margin of noise. [`Diff::judge`] then
//! applies limits to the result.
//!
//! ```
//! use cupti_analysis::Query;
//! use cupti_analysis::diff::{Limits, Outcome, Profile, compare};
//! use cupti_records::MemorySource;
//!
//! # let before = cupti_records::specimens::stored(1, 100);
//! # let after = before.clone();
//! let base = Profile::of(&Query::default(), || Ok(MemorySource::new(before.clone())))?;
//! let new = Profile::of(&Query::default(), || Ok(MemorySource::new(after.clone())))?;
//! let diff = compare(&base, &new);
//! let ruling = diff.judge(Limits::new(Some(0.05), None));
//! assert_ne!(ruling.outcome, Outcome::Regressed, "{}", diff.headline());
//! # Ok::<(), cupti_analysis::QueryError>(())
//! ```

mod comparison;
mod endings;
mod estimate;
mod first_pass;
mod gate;
mod left_out;
mod line_rows;
mod line_times;
mod matching;
mod noise;
mod notes;
mod pairing;
mod profile;
mod reader;
mod rows;
mod sampled;
mod series;
mod signature;
mod spelling;
mod stack_rows;
mod stack_times;
mod steps;
mod unsteady;
mod whole_runs;

use cupti_records::LossCause;
use serde::Serialize;

use self::comparison::Comparison;
pub use self::endings::Failure;
pub use self::gate::{Cause, Limits, Outcome, Reason, Ruling};
use self::gate::{Growth, Inconclusive};
pub use self::matching::MatchedBy;
use self::pairing::Pairing;
pub use self::profile::Profile;
pub(crate) use self::profile::title;
pub use self::rows::{ChangeRow, Subject, Verdict};
use self::sampled::Graphs;
use self::series::{Communication, Measure};
pub use self::stack_rows::StackChange;
use self::unsteady::Unsteady;
use crate::units::{counted, duration, percent};

const STEP_TIME: &str = "step time";
const BUSY: &str = "GPU busy";
const STEP_DURATION: &str = "step duration";

/// The comparison of two runs.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Diff {
    /// The sum of the durations of all kernels, copies and sets, without the waits for other ranks.
    pub gpu_time: ChangeRow,
    /// All rows, changed or not, in this order:
    ///
    /// 1. the totals;
    /// 2. kernels and ranges, the largest difference first;
    /// 3. kinds of step, processes, and the time that is left out;
    /// 4. source lines.
    pub rows: Vec<ChangeRow>,
    /// How the runs were compared, and what their traces lack, in sentences.
    pub notes: Vec<String>,
    /// Whether records that the new trace lacks may make its GPU time look shorter than it was.
    pub may_undercount: bool,
    /// The time from one step to the next, if steps can be compared.
    pub step_time: Option<ChangeRow>,
    /// The processes of the base run that failed, in order of time.
    pub base_failures: Vec<Failure>,
    /// The processes of the new run that failed, in order of time.
    pub new_failures: Vec<Failure>,
    /// The GPU time of each call stack, if both runs were read [with stacks](Profile::of). It is
    /// per step if [`gpu_time`](Self::gpu_time) is.
    #[serde(skip)]
    pub stacks: Vec<StackChange>,
    #[serde(skip)]
    growths: Vec<Growth>,
    #[serde(skip)]
    inconclusive: Vec<Inconclusive>,
    #[serde(skip)]
    has_gpu_work: [bool; 2],
    #[serde(skip)]
    why_no_step_time: Option<&'static str>,
    #[serde(skip)]
    unlike_tracing: Option<String>,
}

impl Diff {
    /// Whether GPU time grew by more than `fraction` even after subtracting the noise. A CI gate
    /// should use [`judge`](Self::judge), which also refuses to pass runs that could hide a
    /// regression.
    pub fn regresses_by(&self, fraction: f64) -> bool {
        self.growths.iter().any(|growth| growth.exceeds(Cause::GpuTime, fraction))
    }

    /// The change in GPU time, in a sentence.
    pub fn headline(&self) -> String {
        let what = if self.gpu_time.per_step { "GPU time per step" } else { "GPU time" };
        sentence(what, &self.gpu_time)
    }

    /// The change in step time, in a sentence.
    pub fn step_headline(&self) -> Option<String> {
        self.step_time.as_ref().map(|row| sentence("Step time", row))
    }
}

fn sentence(what: &str, row: &ChangeRow) -> String {
    let (base, new) = (duration(row.base_ns), duration(row.new_ns));
    if row.verdict == Verdict::Incomparable {
        return format!(
            "{what} is {base} in the base run and {new} in the new one: not comparable."
        );
    }
    let Some((change, noise)) = row.change.zip(row.noise) else {
        return format!("{what} went from {base} to {new}.");
    };
    let verdict = match row.verdict {
        Verdict::Same => "no clear change",
        other => other.label(),
    };
    let (sign, change, noise) =
        (if change > 0.0 { "+" } else { "" }, percent(change), percent(noise));
    format!("{what} went from {base} to {new}, {sign}{change} ± {noise}: {verdict}.")
}

/// Compares two runs. If both have steps, matching steps of matching processes are compared.
/// Otherwise the totals of the whole runs are.
pub fn compare(base: &Profile, new: &Profile) -> Diff {
    let pairing = Pairing::new([base, new]);
    let comparison = Comparison::new([base, new], &pairing);
    let mut gpu_time = comparison.total("GPU time", comparison.gpu_measure);
    if comparison.gpu_measure == Measure::GpuTime(Communication::Everything) {
        gpu_time.verdict = gpu_time.verdict.for_communication();
    }
    let has_steps = comparison.why_no_steps.is_none();
    let mut diff = Diff {
        rows: vec![gpu_time.clone()],
        notes: vec![comparison.method()],
        may_undercount: may_undercount(new, gpu_time.per_step),
        step_time: has_steps.then(|| comparison.total(STEP_TIME, Measure::StepTime)),
        base_failures: base.failures.clone(),
        new_failures: new.failures.clone(),
        stacks: stack_rows::rows(&comparison),
        growths: vec![Growth::of_row(Cause::GpuTime, &gpu_time, "")],
        inconclusive: Vec::new(),
        has_gpu_work: [base, new].map(Profile::has_gpu_work),
        why_no_step_time: comparison.why_no_steps,
        unlike_tracing: comparison.unlike_tracing(),
        gpu_time,
    };
    if let Some(row) = &diff.step_time {
        diff.rows.push(row.clone());
        diff.growths.push(Growth::of_row(Cause::StepTime, row, ""));
        diff.growths.extend(comparison.hidden_growths(Cause::StepTime, Measure::StepTime, row));
    }
    if comparison.is_per_step() {
        let totals = [(BUSY, Measure::Busy), (STEP_DURATION, Measure::Duration)];
        diff.rows.extend(totals.map(|(name, measure)| comparison.total(name, measure)));
    }
    let mut communication = comparison.total("communication", Measure::Communication);
    communication.verdict = communication.verdict.for_communication();
    diff.rows.push(communication.clone());
    diff.rows.retain(ChangeRow::has_any);
    let (named, uncompared) = comparison.named_rows();
    diff.rows.extend(named);

    if comparison.is_per_step() {
        diff.add_steps(&comparison);
    } else {
        diff.add_whole_run_checks(&comparison);
    }
    diff.add_unsteady_steps(&comparison);
    if communication.has_any() {
        diff.add_communication(&comparison, &communication);
    }
    if let Some(text) = &diff.unlike_tracing {
        diff.notes.push(format!("{}{}.", text[..1].to_uppercase(), &text[1..]));
    }
    if uncompared > 0 {
        let rows = counted(uncompared as u64, "row", "rows");
        diff.notes.push(format!(
            "Operators and ranges that only one of the traces can have are not compared ({rows})."
        ));
    }
    diff.notes.extend(comparison.notes_on_runs());
    diff.rows.extend(line_rows::rows(&comparison, &mut diff.notes));
    if diff.unlike_tracing.is_some() {
        diff.mark_host_rows_incomparable();
    }
    diff.mark_graph_rows_incomparable([base.graphs, new.graphs]);
    diff
}

impl Diff {
    fn add_steps(&mut self, comparison: &Comparison) {
        let left_out = comparison.left_out_rows();
        self.notes.extend(comparison.left_out_note(&left_out));
        self.rows.extend([comparison.kind_rows(), comparison.process_rows(), left_out].concat());
        let (time, measure) = (Cause::GpuTime, comparison.gpu_measure);
        self.growths.extend(comparison.hidden_growths(time, measure, &self.gpu_time));
        if let Some((growth, note)) = comparison.growth_outside_steps(&self.gpu_time) {
            self.notes.extend(note);
            self.growths.push(growth);
        }
        self.inconclusive.extend(comparison.inconclusive_from_left_out());
    }

    fn add_unsteady_steps(&mut self, comparison: &Comparison) {
        let Some(step_time) = &self.step_time else { return };
        let unsteady = Unsteady::new(comparison);
        self.notes.extend(unsteady.note());
        self.inconclusive.extend(unsteady.inconclusive(
            Cause::StepTime,
            Measure::StepTime,
            step_time,
        ));
        if comparison.is_per_step() {
            let measure = comparison.gpu_measure;
            self.inconclusive.extend(unsteady.inconclusive(
                Cause::GpuTime,
                measure,
                &self.gpu_time,
            ));
            self.notes.extend(comparison.notes_on_kinds());
        }
    }

    /// Marks the rows that depend on how graphs were traced, if the runs differ in that. A graph
    /// that was traced as a whole counts as busy between its nodes too, and shows no kernels unless
    /// it was sampled.
    fn mark_graph_rows_incomparable(&mut self, graphs: [Graphs; 2]) {
        for row in self.rows.iter_mut().chain(self.stacks.iter_mut().map(|it| &mut it.change)) {
            let is_incomparable = match row.subject {
                Subject::Total => row.name == BUSY && Graphs::only_whole(graphs).is_some(),
                Subject::Kernel | Subject::Transfer | Subject::Line => {
                    row.verdict != Verdict::Same && Graphs::only_hidden(graphs).is_some()
                }
                _ => false,
            };
            if is_incomparable {
                row.verdict = Verdict::Incomparable;
            }
        }
    }

    /// Marks the rows of host times, for runs whose hosts were slowed differently by tracing. Only
    /// their GPU times can be compared.
    fn mark_host_rows_incomparable(&mut self) {
        self.growths.retain(|growth| growth.time != Cause::StepTime);
        self.inconclusive.retain(|to_inconclusive| to_inconclusive.time != Cause::StepTime);
        for row in self.rows.iter_mut().chain(&mut self.step_time) {
            let is_incomparable = match row.subject {
                Subject::Total => [STEP_TIME, STEP_DURATION].contains(&row.name.as_str()),
                Subject::KindTime => true,
                Subject::Host | Subject::LineIdle => row.verdict != Verdict::Same,
                _ => false,
            };
            if is_incomparable {
                row.verdict = Verdict::Incomparable;
            }
        }
    }

    fn add_communication(&mut self, comparison: &Comparison, row: &ChangeRow) {
        self.notes.extend(comparison.notes_on_communication(row, self.step_time.as_ref()));
        // If waits cannot be subtracted, a slower exchange and a late partner look the same.
        let is_unexplained = comparison.gpu_measure == Measure::GpuTime(Communication::Nothing)
            && comparison.runs[0].ranks == comparison.runs[1].ranks;
        if let Some(step) = self.step_time.as_ref().filter(|_| is_unexplained && row.per_step) {
            let grown_ns = (row.delta_ns - row.noise_ns).min(step.delta_ns - step.noise_ns);
            self.inconclusive.push(Inconclusive {
                time: Cause::GpuTime,
                fraction: grown_ns / (self.gpu_time.base_ns + row.base_ns),
                text: "communication grew and slowed the steps, and the traces do not show \
                       whether that is work or waiting"
                    .into(),
            });
        }
    }
}

fn may_undercount(new: &Profile, per_step: bool) -> bool {
    // A trace that lacks one of its ends still has whole steps.
    let ends = [LossCause::MissingEnd.label(), LossCause::Expired.label(), "unfinished"];
    // These losses do not mean that GPU work is missing. If a trace's tables were rewritten, the
    // choice of rows was deliberate, and the notes mention it.
    let no_work = [LossCause::Unmodelled, LossCause::Unavailable, LossCause::Unverified]
        .map(LossCause::label);
    let is_harmless = |cause| no_work.contains(&cause) || (per_step && ends.contains(&cause));
    !new.losses.iter().all(|loss| is_harmless(loss.cause))
}
