//! The page of a report: which sections it has, and in what order.

use std::fmt::{self, Formatter};
use std::io::{self, Write};

use cupti_analysis::{FindingsStatus, Report, View};

use super::document::{self, Section};
use super::flame::{self, Tree};
use super::labels::Labels;
use super::packing::Parts;
use super::tables::{Breakdowns, PageTable};
use super::words::Prose;
use super::{charts, source, summary, timeline};

pub(super) const STEADY: &str = "Steady state";

/// What is false once work is taken out from between other work.
const VIEWS_OF_IDLE_TIME: &[View] = &[View::Utilization, View::Idle, View::Gaps];
const COLUMNS_OF_IDLE_TIME: &[&str] = &["idle_ns", "unused_ns", "finding"];

/// What the choice beside the steady state is called.
pub(super) fn whole_scope(has_steady_state: bool) -> &'static str {
    if has_steady_state { "With start-up" } else { "All" }
}

pub(super) fn write(
    report: &Report,
    title: &str,
    with_findings: bool,
    out: &mut dyn Write,
) -> io::Result<()> {
    let has_idle_time = report.findings_status != FindingsStatus::Hidden;
    let (views, tables): (Vec<_>, Vec<_>) = tables(report, has_idle_time).unzip();
    let (prose, trees) = (Prose(&views), Tree::all(report, has_idle_time));
    let mut labels = Labels::new(report.kernels.iter().map(|row| &row.name));
    let (has_source, has_timeline) = (source::has_any(report), !report.overview.lanes.is_empty());

    let mut sections = Vec::new();
    let findings = fmt::from_fn(|f| summary::findings(report, prose, f)).to_string();
    if with_findings && !findings.is_empty() {
        sections.push(Section { id: "findings".into(), title: "Findings", body: findings });
    }
    sections.extend(has_source.then(|| Section::live("source", "Source")));
    sections.extend((!trees.is_empty()).then(|| Section::live("flame", "Flame graph")));
    sections.extend(has_timeline.then(|| Section::live("timeline", "Timeline")));
    for (&view, table) in views.iter().zip(&tables) {
        let mut body = about(report, view, prose);
        if view == View::Efficiency {
            body += &charts::efficiency(&report.efficiency, &mut labels);
        }
        body += &table.plain(&mut labels);
        sections.push(Section { id: table.id.clone(), title: view.title(), body });
        if view == View::Kernels && !report.histograms.is_empty() {
            let body = charts::histograms(&report.histograms, &mut labels);
            sections.push(Section { id: "durations".into(), title: "Kernel durations", body });
        }
    }

    let breakdowns = report.detail.iter().flat_map(|detail| &detail.breakdowns);
    let breakdowns =
        Breakdowns::from_iter(breakdowns.map(|it| ((it.view, &*it.histogram.name), it)));
    let add = |parts: &mut Parts| {
        parts.add("targets", 0, |dictionary, _| summary::targets(report, dictionary));
        // The first part that has a kernel's name pays for it.
        let (kernels, others): (Vec<_>, Vec<_>) = tables.iter().partition(|it| it.id == "kernels");
        kernels.iter().chain(&others).for_each(|table| table.add_to(parts, &breakdowns));
        if has_source {
            source::add_to(parts, report, has_idle_time);
        }
        if !trees.is_empty() {
            flame::add_to(parts, &trees);
        }
        if has_timeline {
            timeline::add_to(parts, report, has_idle_time);
        }
    };
    let top = fmt::from_fn(|f| top(report, prose, has_idle_time, f)).to_string();
    document::write((title, &top, &sections), (&mut labels, &report.paths), add, out)
}

fn top(report: &Report, prose: Prose, has_idle_time: bool, f: &mut Formatter<'_>) -> fmt::Result {
    writeln!(f, "<p class=lead>{}</p>", prose.of(&report.headline()))?;
    prose.caveats("warning", &report.warnings(), f)?;
    prose.caveats("note", &report.notes, f)?;
    if has_idle_time {
        summary::tiles(report, f)
    } else {
        writeln!(f, "<p class=note>For that reason this page shows no idle time.</p>")
    }
}

/// The views that have rows, with those first that say most.
fn tables(report: &Report, has_idle_time: bool) -> impl Iterator<Item = (View, PageTable)> {
    const FIRST: &[View] = &[View::Hang, View::Unfinished, View::Kernels];
    const OF_LINES: &[View] = &[View::Lines, View::Functions, View::Gaps];
    let mut views = View::ALL.to_vec();
    views.retain(|view| *view != View::Findings);
    views.retain(|view| has_idle_time || !VIEWS_OF_IDLE_TIME.contains(view));
    let first = FIRST.iter().chain(OF_LINES.iter().filter(|_| report.has_lines()));
    views.sort_by_key(|view| first.clone().position(|it| it == view).unwrap_or(usize::MAX));
    let hidden = if has_idle_time { &[] } else { COLUMNS_OF_IDLE_TIME };
    views.into_iter().filter_map(move |view| {
        let table = report.table(view);
        (!table.rows.is_empty()).then(|| (view, PageTable::new(view.name(), table, hidden)))
    })
}

fn about(report: &Report, view: View, prose: Prose) -> String {
    let is_wider = report.steady_state.as_ref().is_some_and(|steady| !steady.is_whole_trace());
    let scope = if is_wider { " It includes what the headline leaves out." } else { "" };
    let mut html = format!("<p class=about>{}.{scope}</p>\n", view.description());
    if view == View::Lines && report.functions.iter().all(|row| row.owner.is_none()) {
        html += &format!("<p class=about>{}</p>\n", prose.of(Report::NO_STACKS));
    }
    html
}
