//! Computes the time from one step to the next. This can differ from the length of the range that
//! marks the step: the host may run ahead of the GPU, or load its data outside the range.

use crate::StepRow;

/// How long one step took.
#[derive(Clone, Copy, Debug)]
pub(super) struct StepTime {
    pub ns: i64,
    /// Whether the next step directly follows it in the trace. If not, the time between the two is
    /// unknown.
    pub is_whole: bool,
}

/// The time of each of one process's `steps`. Tracing was off for `untraced_ns` among them.
///
/// A step is over when its work is done and the host has begun the next.
pub(super) fn step_times(steps: &[StepRow], untraced_ns: i64) -> Vec<StepTime> {
    let followed = are_followed(steps, untraced_ns);
    let mut last_end_ns = None;
    let time = |(index, (row, is_whole)): (usize, (&StepRow, bool))| {
        let host_end_ns = if is_whole { steps[index + 1].start_ns } else { range_end_ns(row) };
        let gpu_end_ns = row.gpu_start_ns.map(|ns| ns.saturating_add(row.gpu_span_ns));
        let end_ns = host_end_ns.max(gpu_end_ns.max(last_end_ns).unwrap_or(host_end_ns));
        // With no step before it, its work may have waited behind work that is not in the trace.
        let alone_ns = host_end_ns.saturating_sub(row.start_ns).max(row.gpu_span_ns);
        let ns = last_end_ns.map_or(alone_ns, |last_ns| end_ns.saturating_sub(last_ns));
        last_end_ns = is_whole.then_some(end_ns);
        StepTime { ns, is_whole }
    };
    steps.iter().zip(followed).enumerate().map(time).collect()
}

pub(super) fn range_end_ns(row: &StepRow) -> i64 {
    row.start_ns.saturating_add(row.duration_ns)
}

/// For each step, whether the next step directly follows it. Between two windows of a profiler it
/// does not: step numbers are skipped, or tracing is off.
pub(crate) fn are_followed(steps: &[StepRow], mut untraced_ns: i64) -> Vec<bool> {
    let is_next = |pair: &[StepRow]| pair[0].step.checked_add(1) == Some(pair[1].step);
    let mut followed = Vec::from_iter(steps.windows(2).map(is_next).chain([false]));
    if untraced_ns > 0 {
        // The untraced time is taken to lie in the longest gaps.
        let gaps = steps.windows(2).map(|it| it[1].start_ns.saturating_sub(range_end_ns(&it[0])));
        let mut gaps = Vec::from_iter(gaps.zip(0..));
        gaps.sort_unstable_by(|a, b| b.cmp(a));
        for (gap_ns, index) in gaps {
            if gap_ns > 0 && gap_ns / 2 <= untraced_ns {
                (followed[index], untraced_ns) = (false, untraced_ns - gap_ns);
            }
        }
    }
    followed
}
