//! The page of a report: which sections it has, and in what order.

use std::fmt::{self, Formatter};
use std::io::{self, Write};

use cupti_analysis::detail::Detail;
use cupti_analysis::{FindingsStatus, Report, View};

use super::document::{self, Section};
use super::flame::{self, Tree};
use super::labels::Labels;
use super::packing::Parts;
use super::tables::{Breakdowns, PageTable};
use super::words::Prose;
use super::{charts, source, summary, timeline};

/// The views and columns that are wrong if the selection removes work from between other work.
const VIEWS_OF_IDLE_TIME: &[View] = &[View::Utilization, View::Idle, View::Gaps];
const COLUMNS_OF_IDLE_TIME: &[&str] = &["idle_ns", "unused_ns", "finding"];

/// The report of the steady state, if the page has that beside the whole trace.
pub(super) fn steady(report: &Report) -> Option<&Report> {
    report.detail.as_ref()?.steady.as_ref()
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

    let steady_tables = Vec::from_iter(steady(report).into_iter().flat_map(|steady| {
        let views = views.iter().filter(|view| Detail::STEADY_VIEWS.contains(view));
        let tables = views.map(|view| (format!("{view}-steady"), steady.table(*view)));
        let tables = tables.filter(|(_, table)| !table.rows.is_empty());
        tables.map(|(id, table)| PageTable::new(&id, table, &[]))
    }));
    let [breakdowns, steady_breakdowns] = [Some(report), steady(report)].map(|report| {
        let all = report.into_iter().flat_map(|it| &it.detail).flat_map(|it| &it.breakdowns);
        Breakdowns::from_iter(all.map(|it| ((it.view, &*it.histogram.name), it)))
    });
    let add = |parts: &mut Parts| {
        parts.add("summary", 0, |dictionary, _| summary::data(report, dictionary));
        // A kernel's name counts towards the size of the first part that uses it, so add the
        // `kernels` table first.
        let (kernels, others): (Vec<_>, Vec<_>) = tables.iter().partition(|it| it.id == "kernels");
        kernels.iter().chain(&others).for_each(|table| table.add_to(parts, &breakdowns));
        steady_tables.iter().for_each(|table| table.add_to(parts, &steady_breakdowns));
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
    if !has_idle_time {
        return writeln!(
            f,
            "<p class=note>The page leaves out all idle time, because work that is not selected \
             would count as idle.</p>"
        );
    }
    // For a hung job, the hang comes first, and not the utilization before it.
    if report.hang.is_empty() { summary::tiles(report, f) } else { Ok(()) }
}

/// The views that have rows, the most informative first.
fn tables(report: &Report, has_idle_time: bool) -> impl Iterator<Item = (View, PageTable)> {
    const FIRST: &[View] = &[View::Hang, View::Unfinished, View::Kernels];
    const OF_LINES: &[View] = &[View::Lines, View::Functions, View::Gaps];
    let mut views = View::ALL.to_vec();
    views.retain(|view| *view != View::Findings);
    views.retain(|view| has_idle_time || !VIEWS_OF_IDLE_TIME.contains(view));
    views.retain(|view| *view != View::Functions || has_stacks(report));
    let first = FIRST.iter().chain(OF_LINES.iter().filter(|_| report.has_lines()));
    views.sort_by_key(|view| first.clone().position(|it| it == view).unwrap_or(usize::MAX));
    let hidden = if has_idle_time { &[] } else { COLUMNS_OF_IDLE_TIME };
    views.into_iter().filter_map(move |view| {
        let mut table = report.table(view);
        if let Some(column) =
            table.column("gpu_ns").filter(|_| view == View::Lines && !has_idle_time)
        {
            table.sort_by(column, true);
        }
        (!table.rows.is_empty()).then(|| (view, PageTable::new(view.name(), table, hidden)))
    })
}

pub(super) fn has_stacks(report: &Report) -> bool {
    report.functions.iter().any(|row| row.owner.is_some())
}

fn about(report: &Report, view: View, prose: Prose) -> String {
    let is_wider = report.steady_state.as_ref().is_some_and(|steady| !steady.is_whole_trace());
    let is_wider = is_wider && ![View::Hang, View::Unfinished, View::Losses].contains(&view);
    // The scripts remove this sentence from a table that can be switched to the steady state.
    let scope =
        " <span class=wider>It includes what the headline leaves out, such as start-up.</span>";
    let mut description = view.description().to_owned();
    if report.findings_status == FindingsStatus::Hidden {
        description = description.replace(" and idle time", "");
    }
    let mut html =
        format!("<p class=about>{description}.{}</p>\n", if is_wider { scope } else { "" });
    if view == View::Lines && !has_stacks(report) {
        html += &format!("<p class=about>{}</p>\n", prose.of(Report::NO_STACKS));
    }
    html
}
