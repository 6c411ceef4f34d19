//! What got slower, got faster, appeared or vanished between two runs or two ranks.
//!
//! ```
//! use cupti_analysis::diff::{Profile, compare};
//! use cupti_records::{MemorySource, StreamError};
//!
//! # let (before, after) = (Vec::new(), Vec::new());
//! let base = Profile::read(|| Ok::<_, StreamError>(MemorySource::new(before.clone())))?;
//! let new = Profile::read(|| Ok::<_, StreamError>(MemorySource::new(after.clone())))?;
//! let diff = compare(&base, &new);
//! assert!(!diff.regresses_by(0.05), "{}", diff.headline());
//! # Ok::<(), StreamError>(())
//! ```

mod line_rows;
mod line_times;
mod matching;
mod noise;
mod profile;
mod rows;
mod series;
mod steady;

use std::collections::BTreeMap;

use cupti_records::LossCause;

pub use self::matching::MatchedBy;
pub use self::profile::Profile;
use self::profile::{GPU_TIME, Key};
pub use self::rows::{ChangeRow, Subject, Verdict};
use self::rows::{Side, change};
use self::series::Series;
use crate::units::{counted, duration, percent};

/// The comparison of two runs.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Diff {
    /// The sum of the durations of all kernels, copies and sets.
    pub gpu_time: ChangeRow,
    /// Everything, changed or not: the totals first, then from the largest difference down.
    /// Lines follow all else, in the same order.
    pub rows: Vec<ChangeRow>,
    /// How the runs were compared, and what their traces lack, in sentences.
    pub notes: Vec<String>,
    /// Whether records that the new trace lacks may make its GPU time look shorter than it was.
    pub may_undercount: bool,
}

impl Diff {
    /// Whether GPU time grew by more than `fraction`, even with all the noise taken off.
    pub fn regresses_by(&self, fraction: f64) -> bool {
        let ChangeRow { base_ns, delta_ns, noise_ns, .. } = self.gpu_time;
        // Growth of exactly the limit passes, though neither is exact in binary.
        delta_ns - noise_ns > base_ns * (fraction + 1e-9)
    }

    /// The change in GPU time, in a sentence.
    pub fn headline(&self) -> String {
        let row = &self.gpu_time;
        let what = if row.per_step { "GPU time per step" } else { "GPU time" };
        let (base, new) = (duration(row.base_ns), duration(row.new_ns));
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
}

/// Compares two runs: per step if both have steps, and else as wholes.
pub fn compare(base: &Profile, new: &Profile) -> Diff {
    let absent = Series::default();
    let mut pairs = BTreeMap::<&Key, [&Series; 2]>::new();
    for (side, profile) in [base, new].into_iter().enumerate() {
        for (key, series) in profile.series.iter() {
            pairs.entry(key).or_insert([&absent; 2])[side] = series;
        }
    }
    let obstacle = why_not_per_step([base, new], &pairs);
    let row = |(subject, name): &Key, [a, b]: [&Series; 2]| {
        let per_step = obstacle.is_none() && a.per_step.count + b.per_step.count > 0.0;
        let sides = [(a, base), (b, new)].map(|(series, it)| Side { series, steady: &it.steady });
        change(*subject, name, sides, per_step)
    };
    let mut rows = Vec::from_iter(pairs.iter().map(|(key, pair)| row(key, *pair)));
    let is_step_total = |row: &ChangeRow| row.subject == Subject::Total && *row.name != *GPU_TIME;
    rows.retain(|row| {
        row.base_count + row.new_count > 0.0 && (row.per_step || !is_step_total(row))
    });
    let place = |row: &ChangeRow| (row.subject != Subject::Total, is_step_total(row));
    rows.sort_by(|a, b| {
        place(a).cmp(&place(b)).then(b.delta_ns.abs().total_cmp(&a.delta_ns.abs()))
    });

    let mut notes = vec![match obstacle {
        Some(obstacle) => format!("The runs are compared as wholes, because {obstacle}."),
        None => format!("Compared per step: {} and {}.", steps(base, "base"), steps(new, "new")),
    }];
    if base.gpus != new.gpus && !base.gpus.is_empty() && !new.gpus.is_empty() {
        let [a, b] =
            [base, new].map(|it| Vec::from_iter(it.gpus.iter().map(|it| it.as_str())).join(", "));
        notes.push(format!("The GPUs differ: {a} in the base run, {b} in the new one."));
    }
    for (profile, side) in [(base, "base"), (new, "new")] {
        notes
            .extend(profile.warnings.iter().map(|warning| format!("In the {side} run: {warning}")));
    }
    rows.extend(line_rows::rows([base, new], obstacle.is_none(), &mut notes));
    let gpu_time = row(&(Subject::Total, GPU_TIME.into()), [base.gpu_time(), new.gpu_time()]);
    // A trace that lacks one of its ends still has whole steps.
    let ends = [LossCause::MissingEnd.label(), LossCause::Expired.label(), "unfinished"];
    // Whoever rewrote a trace's tables has chosen its rows, and the notes say so.
    let no_work = [LossCause::Unmodelled, LossCause::Unavailable, LossCause::Unverified]
        .map(LossCause::label);
    let is_harmless =
        |cause| no_work.contains(&cause) || (gpu_time.per_step && ends.contains(&cause));
    let may_undercount = !new.losses.iter().all(|loss| is_harmless(loss.cause));
    Diff { gpu_time, rows, notes, may_undercount }
}

fn why_not_per_step(
    runs: [&Profile; 2],
    pairs: &BTreeMap<&Key, [&Series; 2]>,
) -> Option<&'static str> {
    let [base, new] = runs.map(|run| &run.steady);
    match (base.kept, new.kept) {
        _ if runs.iter().any(|run| run.ignores_steps) => return Some("that was asked for"),
        (0, 0) => return Some("neither has steps"),
        (0, _) | (_, 0) => return Some("only one of them has steps"),
        _ => {}
    }
    if runs.iter().any(|run| run.steady.busy_share < 0.5) {
        return Some("most of the GPU's work is outside their steps");
    }
    // A kernel that comes in every other step doubles the loop that is found.
    let kernels = pairs.iter().filter(|((subject, _), _)| *subject == Subject::Kernel);
    let counts = kernels.map(|(_, pair)| pair.map(|series| series.per_step.count));
    let shared = Vec::from_iter(counts.filter(|[a, b]| a * b > 0.0));
    let alike = shared.iter().filter(|[a, b]| (a / b - 1.0).abs() < 0.1).count();
    let is_sure = !(base.is_inferred || new.is_inferred) || base.found == new.found;
    (!is_sure && alike * 2 <= shared.len()).then_some("the loops found in them do not match")
}

fn steps(Profile { steady, .. }: &Profile, side: &str) -> String {
    let how = if steady.is_inferred { "inferred " } else { "" };
    let all = counted(steady.found as u64, &format!("{how}step"), &format!("{how}steps"));
    let steady = if steady.kept < steady.found {
        format!("{} steady of ", steady.kept)
    } else {
        String::new()
    };
    format!("{steady}{all} in the {side} run")
}
