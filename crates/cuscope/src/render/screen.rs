//! The two reports that fit a screen: the default one, and the summary that ends a recording.

use std::io::{self, Write};

use cupti_analysis::units::{duration, percent};
use cupti_analysis::{Finding, Report, Row, Table, UnfinishedRow, View};

use super::text::{self, paragraph};
use super::{Style, last_seen, place};

const FINDINGS: usize = 4;
const GPUS: usize = 8;
const KERNELS: usize = 10;
const FEW_ROWS: usize = 5;

pub(super) fn report(
    report: &Report,
    with_findings: bool,
    style: &Style,
    out: &mut dyn Write,
) -> io::Result<()> {
    paragraph("", &report.headline(), style, out)?;
    warnings(report, style, out)?;
    notes(report, style, out)?;
    unfinished(report, style, out)?;
    let has_work = !report.utilization.is_empty();
    if with_findings && has_work {
        writeln!(out)?;
        findings(report, &Style { top: Some(FINDINGS), ..style.clone() }, out)?;
    }
    // With no findings, work is missing from between other work, and idle time means nothing.
    lines(report, style.top.unwrap_or(FEW_ROWS), with_findings, style, out)?;
    utilization(report, style, out)?;
    let counters = [View::Efficiency, View::Counters, View::Stalls].map(|view| report.table(view));
    let is_crowded = report.findings.len() > 2
        || report.has_lines()
        || counters.iter().any(|it| !it.rows.is_empty());
    let rows = style.top.unwrap_or(if has_work && is_crowded { FEW_ROWS } else { KERNELS });
    kernels(report, rows, style, out)?;
    counters.iter().try_for_each(|table| section(table, rows, style, out))?;
    writeln!(out)?;
    paragraph("", "For more, see --list-views, --view NAME or --format html.", style, out)
}

/// Writes the summary that ends a recording, for stderr: how busy the GPUs were, the top lines and
/// kernels, what was lost, and what never finished.
pub fn summary(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let style = &Style::of(io::stderr());
    paragraph("", &report.headline(), style, out)?;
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
    warnings(report, style, out)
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
        return writeln!(out, "No findings: nothing wastes a notable part of the GPU's time.");
    }
    writeln!(out, "Findings, by GPU time at stake")?;
    let stake =
        |it: &Finding| format!("{}, {}", duration(it.at_stake_ns as f64), percent(it.share));
    let (shown, rest) = findings.split_at(findings.len().min(style.top.unwrap_or(usize::MAX)));
    for (finding, number) in shown.iter().zip(1..) {
        let headline = format!("{} ({})", finding.headline, stake(finding));
        paragraph(&format!("{number}. "), &headline, style, out)?;
        if let Some(place) = place(report, &finding.file, finding.line, &finding.function) {
            paragraph("   At ", &place, style, out)?;
            text::source(finding.source.as_deref(), style, out)?;
        }
        paragraph("   ", &finding.evidence, style, out)?;
        paragraph("   Next: ", &finding.next_step, style, out)?;
    }
    if !rest.is_empty() {
        let rest: Vec<_> =
            rest.iter().map(|it| format!("{} ({})", it.kind.label(), stake(it))).collect();
        paragraph("Also: ", &format!("{}. See --view findings.", rest.join(", ")), style, out)?;
    }
    Ok(())
}

fn utilization(report: &Report, style: &Style, out: &mut dyn Write) -> io::Result<()> {
    let mut table = report.table(View::Utilization);
    if report.utilization.iter().all(|row| row.communication_ns == 0) {
        hide(&mut table, &["communication_ns", "overlap_ns"]);
    }
    if let Some(column) = table.column("busy_share").filter(|_| table.rows.len() > GPUS) {
        table.title = "Utilization, least busy first";
        table.sort_by(column, false);
    }
    section(&table, GPUS, style, out)
}

fn kernels(report: &Report, top: usize, style: &Style, out: &mut dyn Write) -> io::Result<()> {
    let mut table = report.table(View::Kernels);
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
    let mut table = report.table(View::Lines);
    if with_idle && !report.lines_after_start_up.is_empty() {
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
