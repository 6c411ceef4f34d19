//! Tables and findings as text, JSON, CSV and HTML.
//!
//! Names come from traced programs and may hold anything. Each format keeps them as inert text.

mod data;
pub mod diff;
pub mod html;
mod last_seen;
mod screen;
mod text;

use std::io::{self, IsTerminal, Write};

use cupti_analysis::units::duration;
use cupti_analysis::{Finding, Report, Table, View};
pub use cupti_import::text::printable;
use cupti_records::Name;

pub use self::screen::summary;
pub use self::text::Lookalikes;

/// How a table is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// Aligned columns with rounded values, for people.
    Table,
    /// One array with an object for each row, in base units.
    Json,
    /// A header and a line for each row, in base units.
    Csv,
}

/// How much is written, and for which reader.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Style {
    /// The width, in characters, that a [`Format::Table`] has to fit.
    pub width: usize,
    /// The most rows to write, or `None` for all.
    pub top: Option<usize>,
    /// Whether a [`Format::Table`] keeps every name whole, however wide that makes it.
    pub full_names: bool,
    /// Whether a terminal shows the output, so that CSV has to escape control characters too.
    pub is_terminal: bool,
}

/// Every row, for a file or a pipe.
impl Default for Style {
    fn default() -> Self {
        Self { width: 140, top: None, full_names: false, is_terminal: false }
    }
}

impl Style {
    /// The style for stdout: as wide as its terminal if it has one, or as `COLUMNS` says.
    pub fn for_terminal() -> Self {
        Self::of(io::stdout())
    }

    fn of(stream: impl IsTerminal + std::os::fd::AsFd) -> Self {
        let asked = std::env::var("COLUMNS").ok().and_then(|columns| columns.parse().ok());
        let measured = terminal_size::terminal_size_of(&stream).map(|(width, _)| width.0.into());
        let width = asked.filter(|width| *width > 0).or(measured).unwrap_or(Self::default().width);
        Self { width, is_terminal: stream.is_terminal(), ..Self::default() }
    }
}

/// A source location, such as `train.py:51 in log_norms`, if any part of it is known.
fn place(
    report: &Report,
    file: &Option<Name>,
    line: Option<u32>,
    function: &Option<Name>,
) -> Option<String> {
    const MAX_FUNCTION_CHARS: usize = 80;
    let file = file.as_ref().map(|file| report.paths.with_line(file, line));
    let function = function.as_ref().map(|name| text::cut(name, MAX_FUNCTION_CHARS));
    file.into_iter().chain(function).reduce(|file, function| format!("{file} in {function}"))
}

/// Such as `37.3 → 29.2 ms`, if the finding predicts the time of a step.
fn gain(finding: &Finding) -> Option<String> {
    let [now, then] = [finding.step_ns?, finding.predicted_step_ns?].map(|ns| duration(ns as f64));
    let unit = then.trim_start_matches(|it| it != ' ');
    Some(format!("{} → {then}", now.strip_suffix(unit).unwrap_or(&now)))
}

/// What to say in place of a view that has no rows.
pub fn why_empty(view: View) -> &'static str {
    match view {
        View::Idle | View::Gaps => "The trace has no gaps between GPU work.",
        View::Blocked => "No traced call blocked the host.",
        View::Memory => "The trace has no allocations.",
        View::Ranges => {
            "The trace has no ranges. NVTX and torch.profiler.record_function make them."
        }
        View::Operators | View::Shapes => {
            "The trace has none. Record with --torch, or with torch.profiler's record_shapes=True."
        }
        View::Steps => "No range marks a step, and no sequence of kernels repeats.",
        View::Stragglers => "No collective was matched on two ranks.",
        View::Hang => "No hang was found.",
        View::Efficiency => "The trace has no sampled counters. Record with --sample.",
        View::Counters => "The trace has no replayed counters. `cuscope counters` measures them.",
        View::Stalls => "The trace has no stall samples. Record with --pc-sampling.",
        View::Losses => "Nothing was lost.",
        View::Unfinished => "All work finished.",
        _ => "The trace has nothing for this view.",
    }
}

/// Writes one table.
pub fn table(table: &Table, format: Format, style: &Style, out: &mut dyn Write) -> io::Result<()> {
    match format {
        Format::Table => text::table(table, style, out),
        Format::Json => data::json(table, style, out).and_then(|()| writeln!(out)),
        Format::Csv => data::csv(table, style, out),
    }
}

/// Writes the default report, which fits one screen: warnings and notes, the findings, each GPU's
/// utilization, and the top lines and kernels. Its tables cover the steady state. If `findings` is
/// false, the findings and the idle time of lines are left out.
pub fn report(
    report: &Report,
    findings: bool,
    style: &Style,
    out: &mut dyn Write,
) -> io::Result<()> {
    screen::report(report, findings, style, out)
}

/// Writes the default report as one JSON object, with an array for each of its views and an object
/// for the steady state.
pub fn report_json(report: &Report, style: &Style, out: &mut dyn Write) -> io::Result<()> {
    data::report(report, style, out)
}

/// Writes a report's findings as paragraphs.
pub fn findings(report: &Report, style: &Style, out: &mut dyn Write) -> io::Result<()> {
    screen::findings(report, style, out)
}

/// Writes what the trace lacks, and the notes on how the report came about.
pub fn caveats(report: &Report, style: &Style, out: &mut dyn Write) -> io::Result<()> {
    screen::warnings(report, style, out).and_then(|()| screen::notes(report, style, out))
}
