//! A report or a comparison as one HTML page under 5 MiB, which needs no network.
//!
//! The headline, the caveats, the findings and each table's first rows are plain HTML. All else is
//! compressed data, which the scripts in `page/` show.

mod charts;
mod comparison;
mod dictionary;
mod document;
mod flame;
mod labels;
mod packing;
mod report;
mod row_choice;
mod source;
mod summary;
mod tables;
mod timeline;
mod words;

use std::io::{self, Write};

use cupti_analysis::diff::{Diff, Ruling};
use cupti_analysis::{Query, Report, View};

/// The query whose report fills the whole page.
pub fn query() -> Query {
    Query::new(View::ALL).with_detail()
}

/// Writes the page for the report of a [`query`]. A report from any other query gets the sections
/// that it has the data for. If `findings` is false, the findings are left out.
///
/// The `title` of a part of a trace should [say which part](crate::Filters::title).
pub fn write(report: &Report, title: &str, findings: bool, out: &mut dyn Write) -> io::Result<()> {
    report::write(report, title, findings, out)
}

/// Writes the page for a comparison, with the `ruling` of any gate. It has a flame graph if `diff`
/// has [stacks](Diff::stacks).
pub fn write_diff(
    diff: &Diff,
    title: &str,
    ruling: Option<&Ruling>,
    out: &mut dyn Write,
) -> io::Result<()> {
    comparison::write(diff, title, ruling, out)
}
