//! The result of one read of a trace, and how it becomes the report that the caller sees.

use cupti_records::{Name, Span};

use super::work_curve::WorkCurve;
use crate::findings::WasteSummary;
use crate::hang::Hang;
use crate::sweep::Class;
use crate::units::{duration, percent, ratio};
use crate::views::ends;
use crate::{Cell, FindingsStatus, Report, Unit, View};

const SELECTION_HIDES_FINDINGS: &str =
    "Work that is not selected counts as idle time, so there are no findings.";
const SHOW_IDLE_TIME: [View; 7] = [
    View::Findings,
    View::Utilization,
    View::Idle,
    View::Blocked,
    View::Lines,
    View::Functions,
    View::Gaps,
];
/// Above this share of busy time, a slower host makes little difference.
const GPU_BOUND: f64 = 0.9;
/// A killed job is said to have stopped making progress only if it ran no GPU work for this long,
/// and for a tenth of its span. Any program may take this long to exit.
const MIN_NO_PROGRESS_NS: i64 = 2_000_000_000;

/// Facts that a read finds out and that no view shows. The steady state and the notes are derived
/// from them.
#[derive(Debug, Default)]
pub(crate) struct TraceFacts {
    /// All GPU work over time, and the compute work alone.
    pub work: WorkCurve,
    pub compute: WorkCurve,
    /// The end of the start-up that the findings leave out, and the note that says so.
    pub start_up_end_ns: Option<i64>,
    pub start_up_note: Option<String>,
    /// Notes on what is estimated from sampled graph launches, and what is missing for lack of
    /// samples.
    pub notes_on_estimates: Vec<String>,
    /// Notes on timestamps that cannot be true.
    pub notes_on_times: Vec<String>,
    /// The GPUs' time in which tracing was off.
    pub untraced_ns: i64,
    /// The GPUs' long gaps within [`Options::warm_ups`](super::Options::warm_ups).
    pub warm_up_ns: i64,
    /// The GPUs' busy time divided by their span, over the time that the findings cover.
    pub busy_share: f64,
    /// The last end of a process of the job that failed or vanished.
    pub unclean_end_ns: Option<i64>,
    /// If the trace has operators, what recorded them, as far as that is known.
    pub tracer_of_operators: Option<Option<Name>>,
}

impl TraceFacts {
    #[inline]
    pub(super) fn observe_work(&mut self, span: Span, class: Class) {
        self.work.observe(span);
        if class == Class::Compute {
            self.compute.observe(span);
        }
    }

    pub(super) fn take_from(&mut self, summary: &WasteSummary, origin_ns: i64) {
        (self.start_up_end_ns, self.untraced_ns) = (summary.start_up_end_ns, summary.untraced_ns);
        self.warm_up_ns = summary.warm_up_ns;
        self.busy_share = ratio(summary.busy_ns, summary.span_ns);
        self.start_up_note = summary.start_up_end_ns.map(|end_ns| {
            format!(
                "Findings leave out {} of start-up, which ends at {}. After that, the GPU is \
                 busy {} of the time.",
                duration(summary.start_up_ns as f64),
                Cell::from(end_ns - origin_ns).display(Unit::Offset),
                percent(self.busy_share),
            )
        });
    }

    /// A note that recording operators slows the host, if the trace has operators and the GPU waits
    /// for the host.
    fn overhead_note(&self) -> Option<String> {
        let tracer = self.tracer_of_operators.as_ref().filter(|_| self.busy_share < GPU_BOUND)?;
        let (cause, remedy) = match tracer.as_deref() {
            tracer if crate::tracer::is_ours(tracer) => ("--torch", "Record without it"),
            tracer => (tracer.unwrap_or("The profiler"), "Record with cuscope record"),
        };
        Some(format!(
            "{cause} slows the host at every operator, so idle time and step times are inflated. \
             {remedy} for more accurate times."
        ))
    }

    fn no_progress_ns(&self, report: &Report) -> Option<i64> {
        let span = report.gpu_span()?;
        let last_seen_ns = report.unfinished.iter().filter_map(|row| row.last_seen_ns).max();
        let no_progress_ns = self.unclean_end_ns.max(last_seen_ns)?.saturating_sub(span.end_ns());
        (no_progress_ns >= MIN_NO_PROGRESS_NS.max(span.duration_ns() / 10))
            .then_some(no_progress_ns)
    }
}

#[derive(Debug, Default)]
pub(crate) struct Outcome {
    /// The findings in it are wrong if `has_holes` is set.
    pub report: Report,
    pub facts: TraceFacts,
    pub hang: Option<Hang>,
    /// Whether a hang was looked for: it was asked for, the job communicates, and the read reached
    /// the end of the trace.
    pub may_hang: bool,
    pub notes_on_efficiency: Vec<String>,
    /// Whether the selection removed work from between other work. The removed work then looks like
    /// idle time.
    pub has_holes: bool,
}

impl Outcome {
    /// The report for a caller who asked for `views`.
    pub fn into_report(self, views: &[View]) -> Report {
        let Self { mut report, facts, .. } = self;
        let has_findings = views.contains(&View::Findings);
        if has_findings && !report.utilization.is_empty() {
            report.findings_status = FindingsStatus::Checked;
            let overhead = facts.overhead_note();
            report.notes.splice(..0, facts.start_up_note.clone().into_iter().chain(overhead));
        }
        self.hang.into_iter().for_each(|hang| hang.add_to(&mut report, has_findings));
        if self.has_holes {
            hide_idle_time(&mut report, views);
        } else {
            report.stall_ns = facts.no_progress_ns(&report);
        }
        report
            .notes
            .splice(..0, ends::in_words(&report.failed_ends, true).filter(|_| has_findings));
        report.notes.splice(..0, facts.notes_on_times);
        report.notes.extend(facts.notes_on_estimates);
        report.notes.extend(self.notes_on_efficiency);
        report
    }
}

fn hide_idle_time(report: &mut Report, views: &[View]) {
    report.findings_status = FindingsStatus::Hidden;
    if !views.iter().any(|view| SHOW_IDLE_TIME.contains(view)) {
        return;
    }
    (report.findings, report.lines_after_start_up) = Default::default();
    report.lines.retain(|row| row.launches > 0);
    report.functions.retain(|row| row.launches > 0);
    // The notes of these three views are about their rows, and still hold.
    let are_all_true = matches!(views, [View::Lines | View::Functions | View::Gaps]);
    report.notes.retain(|note| are_all_true || note == Report::FIRST_LINES);
    report.notes.push(SELECTION_HIDES_FINDINGS.into());
}
