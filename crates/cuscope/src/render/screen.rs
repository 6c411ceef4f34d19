//! The two reports that fit a screen: the default one, and the summary that ends a recording.

use std::io::{self, Write};

use cupti_analysis::units::{duration, percent};
use cupti_analysis::{Finding, FindingKind, Report, Row, SteadyState, Table, UnfinishedRow, View};

use super::text::{self, paragraph};
use super::{Style, gain, last_seen, place};

const FINDINGS: usize = 4;
const GPUS: usize = 8;
const KERNELS: usize = 10;
const FEW_ROWS: usize = 5;
const STEP_LEGEND: &str =
    "`step A → B` is the mean step time now, and the predicted time if only that finding is fixed.";
const NO_LINE_HINT: &str =
    "A finding names its line only if the trace has call stacks for it: see --view lines.";

pub(super) fn report(
    report: &Report,
    with_findings: bool,
    style: &Style,
    out: &mut dyn Write,
) -> io::Result<()> {
    paragraph("", &report.headline(), style, out)?;
    let is_hung = hang(report, style, out)?;
    if is_hung {
        writeln!(out)?;
    }
    warnings(report, style, out)?;
    notes(report, style, out)?;
    unfinished(report, style, out)?;
    let has_work = !report.utilization.is_empty();
    if is_hung && report.findings.len() > 1 {
        writeln!(out)?;
        list_briefly("Before the hang: ", &report.findings[1..], style, out)?;
    } else if with_findings && has_work && !is_hung {
        writeln!(out)?;
        findings(report, &Style { top: Some(FINDINGS), ..style.clone() }, out)?;
    }
    // Findings are off when the selection removes work from between other work. Idle time is then
    // meaningless too.
    lines(report, style.top.unwrap_or(FEW_ROWS), with_findings, style, out)?;
    utilization(report, style, out)?;
    let counters = [View::Efficiency, View::Counters, View::Stalls].map(|view| report.table(view));
    let is_crowded = report.findings.len() > 2
        || report.has_lines()
        || counters.iter().any(|it| !it.rows.is_empty());
    let rows = style.top.unwrap_or(if has_work && is_crowded { FEW_ROWS } else { KERNELS });
    kernels(report, rows, style, out)?;
    classes(report, style, out)?;
    counters.iter().try_for_each(|table| section(table, rows, style, out))?;
    writeln!(out)?;
    paragraph("", "For more, see --list-views, --view NAME or --format html.", style, out)
}

/// Writes the summary that ends a recording, for stderr: how busy the GPUs were, the top lines and
/// kernels, what was lost, and what never finished.
pub fn summary(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let style = &Style::of(io::stderr());
    paragraph("", &report.headline(), style, out)?;
    if report.steady_state.is_none() && !report.utilization.is_empty() {
        paragraph("", "That includes any start-up, which cuscope report leaves out.", style, out)?;
    }
    hang(report, style, out)?;
    if report.utilization.len() > 1 {
        utilization(report, style, out)?;
    }
    lines(report, FEW_ROWS, false, style, out)?;
    kernels(report, FEW_ROWS, style, out)?;
    unfinished(report, style, out)?;
    writeln!(out)?;
    if report.losses.is_empty() {
        writeln!(out, "Nothing was lost.")?;
    }
    warnings(report, style, out).and_then(|()| notes(report, style, out))
}

pub(super) fn warnings(report: &Report, style: &Style, out: &mut dyn Write) -> io::Result<()> {
    report.warnings().iter().try_for_each(|text| paragraph("Warning: ", text, style, out))
}

pub(super) fn notes(report: &Report, style: &Style, out: &mut dyn Write) -> io::Result<()> {
    report.notes.iter().try_for_each(|text| paragraph("Note: ", text, style, out))
}

pub(super) fn findings(report: &Report, style: &Style, out: &mut dyn Write) -> io::Result<()> {
    let findings = &report.findings;
    if findings.is_empty() {
        return paragraph(
            "",
            report.no_findings().as_deref().unwrap_or("No findings."),
            style,
            out,
        );
    }
    writeln!(out, "Findings, by GPU time at stake")?;
    let (shown, rest) = findings.split_at(findings.len().min(style.top.unwrap_or(usize::MAX)));
    for (it, number) in shown.iter().zip(1..) {
        finding(report, it, &format!("{number}. "), style, out)?;
    }
    if !rest.is_empty() {
        list_briefly("Also: ", rest, style, out)?;
    }
    if findings.iter().any(|it| gain(it).is_some()) {
        paragraph("", STEP_LEGEND, style, out)?;
    }
    if findings.iter().all(|it| it.file.is_none()) {
        paragraph("", NO_LINE_HINT, style, out)?;
    }
    Ok(())
}

/// Writes the hang, if there is one. Returns whether there is.
fn hang(report: &Report, style: &Style, out: &mut dyn Write) -> io::Result<bool> {
    let Some(hang) = report.findings.first().filter(|it| it.kind == FindingKind::Hang) else {
        return Ok(false);
    };
    writeln!(out)?;
    finding(report, hang, "1. ", style, out).map(|()| true)
}

fn finding(
    report: &Report,
    finding: &Finding,
    number: &str,
    style: &Style,
    out: &mut dyn Write,
) -> io::Result<()> {
    let place = place(report, &finding.file, finding.line, &finding.function);
    let headline = (finding.headline.as_str(), place.as_deref());
    text::heading(number, headline, &impact(finding), style, out)?;
    text::source(finding.source.as_deref(), style, out)?;
    paragraph("   ", &finding.evidence, style, out)?;
    paragraph("   Next: ", &finding.next_step, style, out)
}

fn list_briefly(
    lead: &str,
    findings: &[Finding],
    style: &Style,
    out: &mut dyn Write,
) -> io::Result<()> {
    let listed = findings.iter().map(|it| format!("{} ({})", it.kind.description(), impact(it)));
    let text = format!("{}. See --view findings.", Vec::from_iter(listed).join(", "));
    paragraph(lead, &text, style, out)
}

/// The text at the right of a finding: the predicted change of the step time or, without a
/// prediction, the GPU time at stake.
fn impact(finding: &Finding) -> String {
    match gain(finding) {
        // The sum of all ranks' waits would be taken for the length of the hang.
        None if finding.kind == FindingKind::Hang => String::new(),
        Some(gain) => format!("step {gain}"),
        None => format!("{}, {}", duration(finding.at_stake_ns as f64), percent(finding.share)),
    }
}

/// The steady state, unless it is the whole trace.
fn steady_part(report: &Report) -> Option<&SteadyState> {
    report.steady_state.as_ref().filter(|steady| !steady.is_whole_trace())
}

/// The table of `view`. If the steady state is not the whole trace, it has the steady state's
/// `rows` and this `title` instead.
fn steady_table<R: Row>(
    report: &Report,
    view: View,
    title: &'static str,
    rows: fn(&SteadyState) -> &[R],
) -> Table {
    let Some(steady) = steady_part(report) else { return report.table(view) };
    let mut table = Table::of(view.name(), title, rows(steady));
    table.paths = report.paths.clone();
    table
}

/// The kernels' time by class, in a line or two.
fn classes(report: &Report, style: &Style, out: &mut dyn Write) -> io::Result<()> {
    const MIN_SHARE: f64 = 0.01;
    let classes = report.steady_state.as_ref().map_or(&report.classes, |steady| &steady.classes);
    if classes.len() < 2 {
        return Ok(());
    }
    let notable = classes.iter().filter(|row| row.share >= MIN_SHARE);
    let shares = notable.map(|row| format!("{}\u{a0}{}", row.class.label(), percent(row.share)));
    paragraph("By class: ", &Vec::from_iter(shares).join(", "), style, out)
}

fn utilization(report: &Report, style: &Style, out: &mut dyn Write) -> io::Result<()> {
    let title = "Utilization in the steady state";
    let mut table = steady_table(report, View::Utilization, title, |it| &it.utilization);
    if report.utilization.iter().all(|row| row.communication_ns == 0) {
        hide(&mut table, &["communication_ns", "overlap_ns"]);
    }
    if let Some(column) = table.column("busy_share").filter(|_| table.rows.len() > GPUS) {
        table.title = match steady_part(report) {
            Some(_) => "Utilization in the steady state, least busy first",
            None => "Utilization, least busy first",
        };
        table.sort_by(column, false);
    }
    section(&table, GPUS, style, out)?;
    warm_up_note(report).iter().try_for_each(|note| paragraph("Note: ", note, style, out))
}

/// Explains why the utilization table shows a lower busy share than the headline: the table counts
/// the idle gaps of warm-up steps inside the steady state, and the headline does not.
fn warm_up_note(report: &Report) -> Option<String> {
    let steady = steady_part(report).filter(|steady| steady.warm_up_ns > 0)?;
    let (summed, subject) = match steady.utilization.len() {
        1 => ("", "the GPU is"),
        _ => (", summed over GPUs", "the GPUs are"),
    };
    Some(format!(
        "This table includes {} of idle gaps in later warm-up steps (the slow first steps of a new \
         kind){summed}. The first line of the report and the findings leave those gaps out. \
         Without them, {subject} busy {} of the time.",
        duration(steady.warm_up_ns as f64),
        percent(steady.busy_share),
    ))
}

fn kernels(report: &Report, top: usize, style: &Style, out: &mut dyn Write) -> io::Result<()> {
    let mut table =
        steady_table(report, View::Kernels, "Kernels in the steady state", |it| &it.kernels);
    hide(&mut table, &["min_ns", "median_ns", "p99_ns", "max_ns", "spread"]);
    section(&table, top, style, out)
}

fn lines(
    report: &Report,
    top: usize,
    with_idle: bool,
    style: &Style,
    out: &mut dyn Write,
) -> io::Result<()> {
    if !report.has_lines() {
        return Ok(());
    }
    let mut table = steady_table(report, View::Lines, "Lines in the steady state", |it| &it.lines);
    if with_idle && steady_part(report).is_none() && !report.lines_after_start_up.is_empty() {
        table.title = "Lines, without the idle time of start-up";
        table.rows = report.lines_after_start_up.iter().map(Row::cells).collect();
    }
    hide(&mut table, &["backward_gpu_ns", "launches", "inside"]);
    if let Some(column) = table.column("gpu_ns").filter(|_| !with_idle) {
        hide(&mut table, &["idle_ns"]);
        table.sort_by(column, true);
    }
    section(&table, top, style, out)
}

fn unfinished(report: &Report, style: &Style, out: &mut dyn Write) -> io::Result<()> {
    let (threads, work): (Vec<_>, Vec<_>) =
        report.unfinished.iter().cloned().partition(|row| row.kind == UnfinishedRow::THREAD);
    let mut table = Table::of(View::Unfinished.name(), View::Unfinished.title(), &work);
    table.paths = report.paths.clone();
    section(&table, FEW_ROWS, style, out)?;
    last_seen::write(report, &threads, style, out)
}

fn hide(table: &mut Table, keys: &[&str]) {
    let hidden = table.columns.iter_mut().filter(|column| keys.contains(&column.key));
    hidden.for_each(|column| column.title = None);
}

/// A table under its title, or nothing if it is empty.
fn section(table: &Table, top: usize, style: &Style, out: &mut dyn Write) -> io::Result<()> {
    if table.rows.is_empty() {
        return Ok(());
    }
    writeln!(out, "\n{}", table.title)?;
    text::table(table, &Style { top: Some(top), ..style.clone() }, out)
}
