//! A report as one HTML page that needs no network. Only its timeline and sorting need a script.
//!
//! Every part has a limit, so that the page stays under 5 MiB whatever the trace.

mod charts;
mod tables;
mod timeline;

use std::fmt::{self, Formatter};
use std::io::{self, Write};

use cupti_analysis::units::{count, duration, percent};
use cupti_analysis::{Report, View};

use super::{gain, place, printable};

const MAX_TEXT_CHARS: usize = 1000;
const MAX_CAVEATS: usize = 20;
/// The page may load nothing, so not even a flaw in it could send a trace's names anywhere.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'";

/// Writes the page for a report with all its views. With no `findings`, it keeps quiet about those.
pub fn write(report: &Report, title: &str, findings: bool, out: &mut dyn Write) -> io::Result<()> {
    write!(out, "{}", fmt::from_fn(|f| page(report, title, findings, f)))
}

fn page(report: &Report, title: &str, with_findings: bool, f: &mut Formatter<'_>) -> fmt::Result {
    let title = text(title);
    writeln!(
        f,
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{POLICY}">
<title>{title} · cuscope</title>
<style>{}</style>"#,
        include_str!("page.css")
    )?;

    let mut sections = Vec::new();
    let mut add = |id, title, body: &dyn Fn(&mut Formatter<'_>) -> fmt::Result| {
        let body = fmt::from_fn(body).to_string();
        sections.extend((!body.is_empty()).then_some((id, title, body)));
    };
    if with_findings {
        add("findings", "Findings", &|f| findings(report, f));
    }
    add("timeline", "Timeline", &|f| timeline::write(report, f));
    let mut views =
        Vec::from_iter(View::ALL.iter().copied().filter(|view| *view != View::Findings));
    if report.has_lines() {
        views.sort_by_key(|view| ![View::Lines, View::Functions, View::Gaps].contains(view));
    }
    for view in views {
        add(view.name(), view.title(), &|f| tables::write(report, view, f));
        if view == View::Kernels {
            add("durations", "Kernel durations", &|f| charts::histograms(report, f));
        }
    }

    writeln!(f, "<nav><b>cuscope</b>")?;
    for (id, title, _) in &sections {
        writeln!(f, r##"<a href="#{id}">{title}</a>"##)?;
    }
    writeln!(
        f,
        "</nav>\n<main>\n<h1>{title}</h1>\n<p class=lead>{}</p>",
        text(&report.headline())
    )?;
    caveats("warning", &report.warnings(), f)?;
    caveats("note", &report.notes, f)?;
    tiles(report, f)?;
    for (id, title, body) in &sections {
        writeln!(f, "<section id={id}>\n<h2>{title}</h2>\n{body}</section>")?;
    }
    let scripts = [include_str!("tables.js"), include_str!("timeline.js")].concat();
    writeln!(f, "</main>\n<script type=module>\n{scripts}</script>\n</html>")
}

/// How the GPUs' time divides in the steady state, in the colours of the timeline.
fn tiles(report: &Report, f: &mut Formatter<'_>) -> fmt::Result {
    let gpus = report.steady_state.as_ref().map_or(&report.utilization, |it| &it.utilization);
    let sum = |part: fn(&cupti_analysis::UtilizationRow) -> i64| {
        gpus.iter().map(|row| part(row) as f64).sum::<f64>()
    };
    // The headline leaves this idle time out too.
    let left_out_ns = report.steady_state.as_ref().map_or(0.0, |it| it.warm_up_ns as f64);
    let span_ns = sum(|row| row.busy_ns + row.idle_ns) - left_out_ns;
    if span_ns <= 0.0 {
        return Ok(());
    }
    writeln!(f, "<div class=tiles>")?;
    for (class, label, ns) in [
        ("compute", "Compute", sum(|row| row.compute_ns)),
        ("communication", "Communication alone", sum(|row| row.exposed_communication_ns)),
        ("transfer", "Copies and sets alone", sum(|row| row.transfer_only_ns)),
        ("idle", "Idle", sum(|row| row.idle_ns) - left_out_ns),
    ] {
        let (share, time) = (percent(ns / span_ns), duration(ns));
        if ns > 0.0 {
            writeln!(f, "<div class={class}><span>{label}</span><b>{share}</b> {time}</div>")?;
        }
    }
    writeln!(f, "</div>")
}

fn findings(report: &Report, f: &mut Formatter<'_>) -> fmt::Result {
    if let Some(sentence) = report.no_findings() {
        return writeln!(f, "<p class=healthy>{}</p>", prose(&sentence));
    }
    report.findings.iter().try_for_each(|finding| {
        let place = place(report, &finding.file, finding.line, &finding.function);
        let place = place.map(|place| format!("<p>At <b>{}</b></p>", text(&place)));
        let source =
            finding.source.as_ref().map(|it| format!("<pre><code>{}</code></pre>", text(it)));
        let (time, share) = (duration(finding.at_stake_ns as f64), percent(finding.share));
        let worth = match gain(finding) {
            Some(gain) => format!("Step<b>{gain}</b>{time} at stake, {share}"),
            None => format!("<b>{time}</b>{share} of GPU time"),
        };
        writeln!(
            f,
            "<article><div class=stake>{worth}</div>\
             <div><h3>{}</h3>{}<p>{}</p><p class=next>{}</p></div></article>",
            text(&finding.headline),
            String::from_iter(place.into_iter().chain(source)),
            prose(&finding.evidence),
            prose(&finding.next_step),
        )
    })
}

/// Text that was worded for a terminal: its backquotes become code, and its views links.
fn prose(raw: &str) -> String {
    let mut html = text(raw);
    for view in View::ALL {
        let flag = format!("--view {view}");
        html = html.replace(&flag, &format!(r##"<a href="#{view}">{flag}</a>"##));
    }
    let parts: Vec<_> = html.split('`').collect();
    let pair = |pair: &[&str]| match pair {
        [plain, quoted] => format!("{plain}<code>{quoted}</code>"),
        rest => rest.concat(),
    };
    parts.chunks(2).map(pair).collect()
}

fn caveats(class: &str, sentences: &[String], f: &mut Formatter<'_>) -> fmt::Result {
    let (shown, rest) = sentences.split_at(sentences.len().min(MAX_CAVEATS));
    shown.iter().try_for_each(|sentence| writeln!(f, "<p class={class}>{}</p>", text(sentence)))?;
    if !rest.is_empty() {
        writeln!(f, "<p class={class}>And {} more.</p>", count(rest.len() as u64))?;
    }
    Ok(())
}

/// Any text, fit for an element or a quoted attribute: visible, inert and of bounded length.
fn text(raw: &str) -> String {
    let end = raw.char_indices().nth(MAX_TEXT_CHARS).map_or(raw.len(), |(at, _)| at);
    let entities = [('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;"), ('"', "&quot;")];
    let escape = |text: String, (special, entity)| text.replace(special, entity);
    entities.into_iter().fold(printable(&raw[..end]), escape)
        + if end < raw.len() { "…" } else { "" }
}
