//! Decides where a trace's steady state lies, and writes the note on what it leaves out.
//!
//! The steady state runs from the first steady step to the last. In a trace without steps, it is
//! everything after the start-up, which is recognized by its long gaps.

use std::collections::HashSet;

use cupti_records::{LossCause, Span};

use crate::pass::{Outcome, Window};
use crate::report::by_process;
use crate::units::{duration, ratio, total};
use crate::views::losses::UNFINISHED;
use crate::{Cell, Report, SteadyState, StepRow, Unit};

/// If at most this share of the span lies outside the steady state, the whole trace is used as the
/// steady state, which saves a second read.
const NOTABLE_SHARE: f64 = 0.03;
/// The time after the last steady step is left out only if it holds at most this share of all GPU
/// work.
const MAX_TAIL_WORK: f64 = 0.05;
/// If the GPUs compute for this share of the time before the first steady step, that time is real
/// work and not start-up. An example is a prefill before a loop of decode steps.
const WORKING_SHARE: f64 = 0.8;
/// A process is ignored as a helper if its steps have less than this share of the GPU time of the
/// busiest process.
const HELPER_SHARE: f64 = 0.1;
const MAX_WARM_UPS: usize = 256;

/// The window of the steady state, given the `first` read of the trace. Returns `None` if the whole
/// trace should be used.
pub(super) fn window(first: &Outcome, looks_for_start_up: bool) -> Option<Window> {
    let (report, span) = (&first.report, first.report.gpu_span()?);
    let mut window = of_steps(report).or_else(|| after_start_up(first))?;
    let before_ns = window.host_from_ns - span.start_ns();
    window.from_ns.take_if(|from_ns| {
        let length_ns = *from_ns - span.start_ns();
        let computing = ratio(first.facts.compute.before_ns(*from_ns), length_ns);
        let is_work = computing >= WORKING_SHARE * report.utilization.len() as f64;
        !looks_for_start_up || before_ns <= 0 || is_work
    });
    window.until_ns.take_if(|until_ns| {
        let has_much_work = 1.0 - first.facts.work.share_before(*until_ns) > MAX_TAIL_WORK;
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

/// The time that the steady steps of one process cover.
#[derive(Clone, Copy)]
struct SteadySteps {
    host_start_ns: i64,
    start_ns: i64,
    end_ns: i64,
}

impl SteadySteps {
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
    let runs = Vec::from_iter(main.filter_map(|(steps, _)| SteadySteps::of(steps)));

    // Ranks that run at the same time are steady once the last of them is. If processes run one
    // after another, begin with the earliest, so that it is not taken for the start-up of the
    // others.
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

/// The window after the start-up, for a trace without steps. The start-up is recognized by the
/// GPUs' long gaps.
fn after_start_up(first: &Outcome) -> Option<Window> {
    let from_ns = first.facts.start_up_end_ns?;
    // `from_ns` is the latest end of any GPU's start-up. A GPU that was first used late must not
    // hide the work of the others.
    let applies_to_all_gpus =
        first.report.utilization.len() == 1 || first.facts.work.share_before(from_ns) <= 0.5;
    applies_to_all_gpus.then_some(Window {
        from_ns: Some(from_ns),
        host_from_ns: from_ns,
        until_ns: None,
    })
}

/// The steps that have work in `window`.
pub(super) fn steps_in(window: &Window, steps: &[StepRow]) -> Vec<StepRow> {
    let is_inside = |row: &&StepRow| {
        let start_ns = row.gpu_start_ns.unwrap_or(row.start_ns);
        Span::with_duration(start_ns, row.gpu_span_ns).is_some_and(|it| window.overlaps(it, true))
    };
    steps.iter().filter(is_inside).cloned().collect()
}

/// The warm-up steps that come after the first steady step, such as the first evaluation after
/// training. A step counts only if later steps of its kind are steady, so that a cost which such
/// steps always have still shows in the findings.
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
    let exception = if steady.warm_up_ns > 0 { ", except for those gaps" } else { "" };
    Some(format!(
        "Findings describe the steady state. They leave out {what}. That time holds {work} of GPU \
         work. Tables that are labelled steady state leave it out too{exception}."
    ))
}

/// The note for a trace that has a steady state of its own, and cannot be read again.
pub(super) const READ_ONCE: &str = "The trace can be read only once, so the headline and the tables \
    are not limited to its steady state. Save it to a file for that.";
