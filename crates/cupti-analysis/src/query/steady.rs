//! Decides where a trace's steady state lies, and says what that leaves out.

use std::collections::HashSet;

use cupti_records::{LossCause, Span};

use crate::pass::{Outcome, Window};
use crate::report::by_process;
use crate::units::{duration, ratio, total};
use crate::views::losses::UNFINISHED;
use crate::{Cell, Report, SteadyState, StepRow, Unit};

/// If no more of the span than this lies outside the steady state, the whole trace stands for it.
const NOTABLE_SHARE: f64 = 0.03;
/// What follows the last steady step is left out only if it has no more of all GPU work than this.
const MAX_TAIL_WORK: f64 = 0.05;
/// Time in which the GPUs compute for this share is the job's own work, and no start-up. A prefill
/// before a loop of decoding steps is an example.
const WORKING_SHARE: f64 = 0.8;
/// A process whose steps have less GPU time than this part of the busiest one's is a helper.
const HELPER_SHARE: f64 = 0.1;
const MAX_WARM_UPS: usize = 256;

/// The steady state of the trace that `first` is the first read of, unless little lies outside it.
pub(super) fn window(first: &Outcome, looks_for_start_up: bool) -> Option<Window> {
    let (report, span) = (&first.report, first.report.gpu_span()?);
    let mut window = of_steps(report).or_else(|| after_start_up(first))?;
    let before_ns = window.host_from_ns - span.start_ns();
    window.from_ns.take_if(|from_ns| {
        let length_ns = *from_ns - span.start_ns();
        let computing = ratio(first.outline.compute.before_ns(*from_ns), length_ns);
        let is_work = computing >= WORKING_SHARE * report.utilization.len() as f64;
        !looks_for_start_up || before_ns <= 0 || is_work
    });
    window.until_ns.take_if(|until_ns| {
        let has_much_work = 1.0 - first.outline.work.share_before(*until_ns) > MAX_TAIL_WORK;
        *until_ns >= span.end_ns() || has_much_work || ends_badly(report)
    });
    let before_ns = window.from_ns.map_or(0, |_| before_ns);
    let after_ns = window.until_ns.map_or(0, |until_ns| span.end_ns() - until_ns);
    let warm_up_ns = warm_ups(&report.steps).iter().map(|it| it.duration_ns()).max().unwrap_or(0);
    let outside = ratio(total([before_ns, after_ns, warm_up_ns]), span.duration_ns());
    (outside > NOTABLE_SHARE).then_some(window)
}

/// Whether the end of the trace may hold a hang or the cause of a crash, and so has to be kept.
fn ends_badly(report: &Report) -> bool {
    let causes = [UNFINISHED, LossCause::MissingEnd.label()];
    !report.failed_ends.is_empty() || report.losses.iter().any(|row| causes.contains(&row.cause))
}

/// The steady steps of one process.
#[derive(Clone, Copy)]
struct Run {
    host_start_ns: i64,
    start_ns: i64,
    end_ns: i64,
}

impl Run {
    fn of(steps: &[StepRow]) -> Option<Self> {
        let steady = steps.iter().filter(|row| row.steady);
        let on_gpu = steady.clone().filter_map(|row| Some((row.gpu_start_ns?, row.gpu_span_ns)));
        Some(Self {
            host_start_ns: steady.map(|row| row.start_ns).min()?,
            start_ns: on_gpu.clone().map(|(start_ns, _)| start_ns).min()?,
            end_ns: on_gpu.map(|(start_ns, span_ns)| start_ns.saturating_add(span_ns)).max()?,
        })
    }
}

/// From the first steady step to the last, if the trace is mostly steps.
fn of_steps(report: &Report) -> Option<Window> {
    let processes = Vec::from_iter(by_process(&report.steps));
    let kernels = total(report.kernels.iter().map(|row| row.count));
    let holds_most = total(report.steps.iter().map(|row| row.kernels)) > kernels / 2
        || total(processes.iter().map(|(_, busy_ns)| *busy_ns)) > report.busy_ns() / 2;
    let most_ns = processes.iter().map(|(_, busy_ns)| *busy_ns).max().filter(|_| holds_most)?;
    let main = processes.iter().filter(|(_, busy_ns)| ratio(*busy_ns, most_ns) >= HELPER_SHARE);
    let runs = Vec::from_iter(main.filter_map(|(steps, _)| Run::of(steps)));

    // Ranks that run side by side are steady once the last is. Processes that take turns are not
    // each other's start-up.
    let starts = runs.iter().map(|run| run.start_ns);
    let (earliest_ns, latest_ns) = starts.clone().min().zip(starts.max())?;
    let are_side_by_side = runs.iter().all(|run| latest_ns <= run.start_ns.midpoint(run.end_ns));
    let from_ns = if are_side_by_side { latest_ns } else { earliest_ns };
    Some(Window {
        from_ns: Some(from_ns),
        host_from_ns: runs.iter().map(|run| run.host_start_ns).fold(from_ns, i64::min),
        until_ns: runs.iter().map(|run| run.end_ns).max(),
    })
}

/// All that follows the start-up which the GPUs' pauses show.
fn after_start_up(first: &Outcome) -> Option<Window> {
    let from_ns = first.outline.start_up_end_ns?;
    // That is the latest of any GPU, and one that was first used late must not hide the others.
    let is_everyones =
        first.report.utilization.len() == 1 || first.outline.work.share_before(from_ns) <= 0.5;
    is_everyones.then_some(Window { from_ns: Some(from_ns), host_from_ns: from_ns, until_ns: None })
}

/// The steps that have work in `window`.
pub(super) fn steps_in(window: &Window, steps: &[StepRow]) -> Vec<StepRow> {
    let is_inside = |row: &&StepRow| {
        let start_ns = row.gpu_start_ns.unwrap_or(row.start_ns);
        Span::with_duration(start_ns, row.gpu_span_ns).is_some_and(|it| window.overlaps(it, true))
    };
    steps.iter().filter(is_inside).cloned().collect()
}

/// The warm-up steps that lie between steady ones, as the first evaluation after training does. One
/// counts only if later steps of its kind are steady, so that what it always costs is still seen.
pub(crate) fn warm_ups(steps: &[StepRow]) -> Vec<Span> {
    let mut spans = Vec::new();
    for (steps, _) in by_process(steps) {
        let first_steady = steps.iter().position(|row| row.steady).unwrap_or(steps.len());
        let mut later_kinds = HashSet::new();
        for row in steps[first_steady..].iter().rev() {
            if row.steady {
                later_kinds.insert(&row.kind);
            } else if later_kinds.contains(&row.kind) && spans.len() < MAX_WARM_UPS {
                let gpu_end_ns = row.gpu_start_ns.map(|it| it.saturating_add(row.gpu_span_ns));
                let end_ns =
                    row.start_ns.saturating_add(row.duration_ns).max(gpu_end_ns.unwrap_or(0));
                spans.extend(Span::new(row.start_ns, end_ns));
            }
        }
    }
    spans
}

/// The note on what `steady` leaves out.
pub(super) fn left_out(steady: &SteadyState) -> Option<String> {
    let at = |offset_ns: i64| Cell::from(offset_ns).display(Unit::Offset);
    let start_up = (steady.start_up_ns > 0).then(|| {
        let length = duration(steady.start_up_ns as f64);
        format!("{length} of start-up (until {})", at(steady.offset_ns))
    });
    let tail = (steady.tail_ns > 0).then(|| {
        let length = duration(steady.tail_ns as f64);
        format!("the last {length} (from {})", at(steady.offset_ns + steady.span_ns))
    });
    let warm_up = (steady.warm_up_ns > 0).then(|| {
        format!("{} of idle gaps in later warm-up steps", duration(steady.warm_up_ns as f64))
    });
    let what =
        start_up.into_iter().chain(warm_up).chain(tail).reduce(|a, b| format!("{a} and {b}"))?;
    let work = duration(steady.left_out_busy_ns as f64);
    Some(format!(
        "Findings describe the steady state. They leave out {what}. That time holds {work} of GPU \
         work. Tables include it unless they are labelled steady state."
    ))
}

/// The note for a trace that has a steady state of its own, and cannot be read again.
pub(super) const READ_ONCE: &str = "The trace can be read only once, so the headline and the tables \
    are not limited to its steady state. Save it to a file for that.";
