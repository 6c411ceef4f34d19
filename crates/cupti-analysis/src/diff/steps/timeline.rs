//! Which step a moment belongs to, and how long each step took.

use std::collections::BTreeMap;

use cupti_records::{Name, Span};

use crate::StepRow;
use crate::diff::series::{BLOCKS, median};

/// The most leading steps that can be treated as warm-up although the `steps` view calls them
/// steady.
const MAX_WARM_UP: usize = 16;
/// How many of the slowest steps may turn out to be outliers.
const MAX_OUTLIERS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::diff) enum Place {
    Before,
    Step(usize),
    After,
}

#[derive(Clone, Debug)]
pub(super) struct Entry {
    pub start_ns: i64,
    /// The next step's start. What happens between two marked steps belongs to the first.
    until_ns: i64,
    /// Whether the next step follows it, and not the end of the trace or of a profiler's window.
    pub is_followed: bool,
    pub duration_ns: i64,
    pub kernels: u64,
    pub label: Option<Name>,
    pub is_steady: bool,
    /// Whether it may turn out to be left out, which is known only once all steps have been read.
    pub may_be_left_out: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct HostTime {
    /// From the start of the step to that of the next, if one follows.
    pub to_next_ns: Option<f64>,
    /// The host usually needs some time before a step's first launch, which the previous step's GPU
    /// work can hide. This is how much was hidden for this step, minus how much this step hid for
    /// the next.
    pub hidden_ns: f64,
}

/// The steps of one process, in order.
#[derive(Debug, Default)]
pub(in crate::diff) struct Timeline {
    pub(super) entries: Vec<Entry>,
    pub(super) is_inferred: bool,
}

impl Timeline {
    /// `is_interrupted` says whether tracing was switched off at some time in a span.
    pub fn new(rows: &[&StepRow], is_interrupted: impl Fn(Span) -> bool) -> Self {
        let end_ns = |row: &StepRow| row.start_ns.saturating_add(row.duration_ns);
        let stride = rows.windows(2).map(|it| it[1].step.saturating_sub(it[0].step) as f64);
        let stride = median(stride).max(1.0);
        // The usual time from the end of a step to the next: by its label and kernels, and for any.
        let mut gaps = BTreeMap::<_, Vec<f64>>::new();
        for pair in rows.windows(2) {
            let gap_ns = pair[1].start_ns.saturating_sub(end_ns(pair[0])).max(0) as f64;
            for key in [Some((&pair[0].kind, pair[0].kernels)), None] {
                gaps.entry(key).or_default().push(gap_ns);
            }
        }
        let gaps = BTreeMap::from_iter(gaps.into_iter().map(|(key, gaps)| (key, median(gaps))));
        // A selection may hold nothing but the warm-up.
        let has_steady = rows.iter().any(|row| row.steady);
        let entry = |(index, row): (usize, &&StepRow)| {
            let next = rows.get(index + 1);
            let follows = |next: &&&StepRow| {
                next.step.saturating_sub(row.step) as f64 <= stride
                    && !is_interrupted(Span::between(row.start_ns, next.start_ns))
            };
            let follower = next.filter(follows);
            let gap_ns = gaps.get(&Some((&row.kind, row.kernels))).or(gaps.get(&None));
            let guess_ns = end_ns(row).saturating_add(gap_ns.map_or(0, |ns| *ns as i64));
            let guess_ns = next.map_or(guess_ns, |next| guess_ns.min(next.start_ns));
            let is_steady = row.steady || !has_steady;
            Entry {
                start_ns: row.start_ns,
                until_ns: follower.map_or(guess_ns, |next| next.start_ns),
                is_followed: follower.is_some(),
                duration_ns: row.duration_ns,
                kernels: row.kernels,
                label: row.kind.clone(),
                is_steady,
                may_be_left_out: !is_steady || index < warm_up_limit(rows.len()) || next.is_none(),
            }
        };
        let mut entries = Vec::from_iter(rows.iter().enumerate().map(entry));
        slowest(rows, &entries).into_iter().for_each(|index| entries[index].may_be_left_out = true);
        Self { entries, is_inferred: rows.first().is_some_and(|row| row.inferred) }
    }

    /// The step of something that the host began at `host_ns`, and that started on the GPU at
    /// `start_ns`. Marked steps are intervals of host time, and inferred steps are intervals of GPU
    /// time.
    pub fn place(&self, host_ns: i64, start_ns: i64) -> Place {
        let time_ns = if self.is_inferred { start_ns } else { host_ns };
        match self.entries.partition_point(|step| step.start_ns <= time_ns).checked_sub(1) {
            None => Place::Before,
            Some(index) if time_ns < self.entries[index].until_ns => Place::Step(index),
            Some(_) => Place::After,
        }
    }

    pub(super) fn block(&self, index: usize) -> u8 {
        (index * BLOCKS / self.entries.len()) as u8
    }

    /// The host time of each step, given the time of its first launch and the end of its GPU work.
    pub(super) fn host_times(
        &self,
        first_launches_ns: &[Option<i64>],
        gpu_ends_ns: &[i64],
    ) -> Vec<HostTime> {
        let start_ns = |index: usize| match self.is_inferred {
            true => first_launches_ns[index],
            false => Some(self.entries[index].start_ns),
        };
        let since = |from_ns: i64, to_ns: i64| to_ns.saturating_sub(from_ns).max(0) as f64;
        let to_next_ns = |index: usize| {
            let next = self.entries[index].is_followed.then_some(index + 1)?;
            Some(since(start_ns(index)?, start_ns(next)?))
        };
        let indices = 0..self.entries.len();
        let lead_in = |index| Some(since(start_ns(index)?, first_launches_ns[index]?));
        let lead_in_ns = median(indices.clone().filter_map(lead_in));
        let hides_ns =
            |index: usize| since(self.entries[index].until_ns, gpu_ends_ns[index]).min(lead_in_ns);
        let time = |index: usize| HostTime {
            to_next_ns: to_next_ns(index),
            hidden_ns: index.checked_sub(1).map_or(0.0, hides_ns) - hides_ns(index),
        };
        indices.map(time).collect()
    }

    /// The time of each step. `gpu_ends_ns` gives the end of each step's GPU work, and
    /// `earlier_end_ns` the end of the work before the first step.
    ///
    /// A step is over when its work is done and the host has begun the next. So the times add up to
    /// the length of the run, whether the host runs ahead of the GPU or the GPU waits for the host.
    pub(super) fn step_times(&self, earlier_end_ns: i64, gpu_ends_ns: &[i64]) -> Vec<f64> {
        let steps = || self.entries.iter().zip(gpu_ends_ns);
        // An inferred step without a next step ends with its work, so the usual gap between steps
        // is added.
        let gaps = steps().filter(|(step, _)| self.is_inferred && step.is_followed);
        let gap_ns = median(gaps.map(|(it, end)| it.until_ns.saturating_sub(*end) as f64));
        let mut last_end_ns = earlier_end_ns;
        let time = |(step, &gpu_end_ns): (&Entry, &i64)| {
            let start_ns = last_end_ns.max(step.start_ns);
            let end_ns = match step.is_followed || !self.is_inferred {
                true => gpu_end_ns.max(step.until_ns),
                false => gpu_end_ns.saturating_add(gap_ns.max(0.0) as i64),
            };
            last_end_ns = end_ns.max(start_ns);
            last_end_ns.saturating_sub(start_ns) as f64
        };
        steps().map(time).collect()
    }
}

/// How many of the first steps may be a warm-up.
pub(super) fn warm_up_limit(steps: usize) -> usize {
    (steps / 2).min(MAX_WARM_UP)
}

/// The steps that were slowest compared with others of the same label and number of kernels.
fn slowest(rows: &[&StepRow], entries: &[Entry]) -> Vec<usize> {
    let mut alike = BTreeMap::<_, Vec<usize>>::new();
    for (index, row) in
        rows.iter().enumerate().filter(|(index, _)| !entries[*index].may_be_left_out)
    {
        // Rounded, so that a few kernels more or less make no group of their own.
        alike.entry((&row.kind, row.kernels.saturating_add(1).ilog2())).or_default().push(index);
    }
    let times = |index: usize| {
        let Entry { start_ns, until_ns, .. } = entries[index];
        let host_ns = until_ns.saturating_sub(start_ns).max(rows[index].gpu_span_ns);
        [rows[index].gpu_busy_ns as f64, host_ns as f64]
    };
    let mut slowest = Vec::new();
    for which in [0, 1] {
        let mut ratios = Vec::new();
        for indices in alike.values() {
            let usual_ns = median(indices.iter().map(|index| times(*index)[which])).max(1.0);
            ratios.extend(indices.iter().map(|&index| (times(index)[which] / usual_ns, index)));
        }
        ratios.retain(|(ratio, _)| *ratio > 1.5);
        ratios.sort_by(|a, b| b.0.total_cmp(&a.0));
        slowest.extend(ratios.iter().take(MAX_OUTLIERS).map(|(_, index)| index));
    }
    slowest
}
