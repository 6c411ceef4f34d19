//! Predicts how much time fixing a finding saves in the untraced program.
//!
//! Some fixes only remove idle time, and save exactly the wasted time. Others let the host run
//! ahead or make kernels shorter, and help only until the host or the GPU becomes the bottleneck. A
//! [replay](replay) of the trace finds that point.

mod fix;
mod overhead;
mod read_loops;
mod recent;
mod replay;

pub(super) use self::fix::{Fix, Scope};
pub(crate) use self::overhead::Overhead;
pub(crate) use self::recent::{Launched, Recent, Role, SlowCall, SlowReason};
use self::replay::Replay;
use crate::StepRow;
use crate::report::step_times::are_followed;
use crate::units::total;

/// What is known of the program that feeds one GPU.
pub(crate) struct Program<'a> {
    pub works: &'a Recent<Launched>,
    pub calls: &'a Recent<SlowCall>,
    /// Whether one process launches nearly all of the work, with its launches traced.
    pub has_one_host: bool,
    pub overhead: Overhead,
    pub steps: &'a [StepRow],
    /// How long tracing was off during those steps.
    pub tracing_off_ns: i64,
}

/// Makes predictions for one GPU. All shares are fractions of its span after start-up.
pub(super) struct Model {
    replay: Option<Replay>,
    overhead: Overhead,
    /// Converts time in the replay to a share. The replay may cover only the end of the span.
    share_per_ns: f64,
    recorded_ns: f64,
    untraced_ns: f64,
}

impl Model {
    /// Builds the model of a GPU whose start-up ended at `from_ns`, and which was then busy for
    /// `busy_ns` out of `span_ns`.
    pub fn new(program: &Program, from_ns: i64, busy_ns: i64, span_ns: i64) -> Self {
        let oldest_call = program.calls.first_after_dropped();
        let known_from_ns = oldest_call.map_or(i64::MIN, |call| call.span.end_ns());
        let is_early = |work: &&Launched| work.end_ns <= from_ns || work.queued_ns < known_from_ns;
        let works = Vec::from_iter(program.works.iter().skip_while(is_early).copied());
        let replay = (program.has_one_host && works.len() > 1)
            .then(|| Replay::new(&works, program.calls.iter().copied().collect()))
            .filter(|replay| replay.busy_ns > 0.0);
        let overhead = program.overhead;
        let (share_per_ns, recorded_ns, untraced_ns) =
            replay.as_ref().map_or_else(Default::default, |it| {
                let share_per_ns = busy_ns as f64 / it.busy_ns / span_ns.max(1) as f64;
                (share_per_ns, it.duration_ns(None, None), it.duration_ns(None, Some(overhead)))
            });
        Self { replay, overhead, share_per_ns, recorded_ns, untraced_ns }
    }

    /// The share of the recorded time that the program would take untraced.
    pub fn untraced_share(&self) -> f64 {
        (1.0 - (self.recorded_ns - self.untraced_ns) * self.share_per_ns).clamp(0.01, 1.0)
    }

    /// The share that the untraced program saves with `fix`.
    pub fn gain(&self, fix: &Fix) -> Option<f64> {
        let fixed_ns = self.replay.as_ref()?.duration_ns(Some(fix), Some(self.overhead));
        Some(((self.untraced_ns - fixed_ns) * self.share_per_ns).max(0.0))
    }

    /// The share that the program saves with `fix` while it is still traced.
    pub fn traced_gain(&self, fix: &Fix) -> Option<f64> {
        let fixed_ns = self.replay.as_ref()?.duration_ns(Some(fix), None);
        Some(((self.recorded_ns - fixed_ns) * self.share_per_ns).max(0.0))
    }
}

/// The number of steady steps, and the mean time from the start of one to the start of the next.
///
/// The length of a step's range will not do: there may be time between the ranges, and a step's GPU
/// work may run long after its range has closed. So each sequence of steady steps is measured as a
/// whole, on the host and on the GPU, and the longer of the two times is used.
pub(super) fn mean_step_time(
    &Program { steps, tracing_off_ns, .. }: &Program,
) -> Option<(u64, f64)> {
    let (mut count, mut total_ns) = (0, 0.0);
    let mut followed = are_followed(steps, tracing_off_ns).into_iter();
    let windows = steps.split_inclusive(|_| tracing_off_ns > 0 && followed.next() == Some(false));
    let runs = windows.flat_map(|window| window.chunk_by(|a, b| a.steady == b.steady));
    for run in runs.filter(|run| run[0].steady) {
        let on_host = length_ns(run.iter().map(|it| (it.start_ns, it.duration_ns)));
        let on_gpu =
            length_ns(run.iter().filter_map(|it| Some((it.gpu_start_ns?, it.gpu_span_ns))));
        (count, total_ns) = (count + run.len() as u64, total_ns + on_host.max(on_gpu) as f64);
    }
    (total_ns > 0.0).then(|| (count, total_ns / count as f64))
}

/// The mean busy time of a steady step on one GPU. A step's row includes all GPUs of its process,
/// so the sum is capped at this GPU's total busy time, `all_ns`.
pub(super) fn busy_ns(steps: &[StepRow], all_ns: i64) -> i64 {
    let steady = steps.iter().filter(|row| row.steady);
    total(steady.clone().map(|row| row.gpu_busy_ns)).min(all_ns) / steady.count().max(1) as i64
}

/// The time from the first start to the last end of `spans`, each given as a start and a length.
fn length_ns(spans: impl Iterator<Item = (i64, i64)>) -> i64 {
    let bounds = spans.map(|(start_ns, length_ns)| (start_ns, start_ns.saturating_add(length_ns)));
    bounds.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).map_or(0, |it| it.1.saturating_sub(it.0))
}
