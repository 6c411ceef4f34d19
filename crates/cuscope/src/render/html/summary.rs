//! What a report's page says first: how the GPUs' time divides, and the findings.

use std::fmt::{self, Formatter};

use cupti_analysis::detail::Evidence;
use cupti_analysis::units::{duration, percent};
use cupti_analysis::{Finding, FindingKind, Report, UtilizationRow, View};
use serde_json::{Value, json};

use super::dictionary::Dictionary;
use super::words::{Prose, text};
use crate::render::{gain, place};

/// How the GPUs' time divides in the steady state, in the colours of the timeline.
pub(super) fn tiles(report: &Report, f: &mut Formatter<'_>) -> fmt::Result {
    let gpus = report.steady_state.as_ref().map_or(&report.utilization, |it| &it.utilization);
    let sum =
        |part: fn(&UtilizationRow) -> i64| gpus.iter().map(|row| part(row) as f64).sum::<f64>();
    // The headline leaves this idle time out too.
    let left_out_ns = report.steady_state.as_ref().map_or(0.0, |it| it.warm_up_ns as f64);
    let span_ns = sum(|row| row.busy_ns + row.idle_ns) - left_out_ns;
    if span_ns <= 0.0 {
        return Ok(());
    }
    let overlap_ns = sum(|row| row.overlap_ns);
    writeln!(f, "<div class=tiles>")?;
    for (class, label, ns) in [
        (
            "compute",
            if overlap_ns > 0.0 { "Compute alone" } else { "Compute" },
            sum(|row| row.compute_ns) - overlap_ns,
        ),
        ("overlap", "Compute with communication", overlap_ns),
        ("communication", "Communication alone", sum(|row| row.exposed_communication_ns)),
        ("transfer", "Copies and sets alone", sum(|row| row.transfer_only_ns)),
        ("idle", "Idle", sum(|row| row.idle_ns) - left_out_ns),
    ] {
        let (share, time) = (percent(ns / span_ns), duration(ns));
        if ns > 0.0 {
            writeln!(f, "<div class={class}><span>{label}</span><b>{share}</b> {time}</div>")?;
        }
    }
    writeln!(f, "</div>")?;
    let is_steady = report.steady_state.as_ref().is_some_and(|it| !it.is_whole_trace());
    let shares_cards = gpus.iter().any(|row| row.card_busy_share.is_some());
    let scope = [
        Some(match is_steady {
            true => "These figures cover the steady state.",
            false => "These figures cover the time from the first GPU work to the last.",
        }),
        (gpus.len() > 1).then_some("Times are summed over ranks and GPUs."),
        shares_cards.then_some(
            "A rank counts as idle here while another rank uses its GPU. The headline counts that \
             time as busy.",
        ),
    ];
    writeln!(f, "<p class=scope>{}</p>", Vec::from_iter(scope.into_iter().flatten()).join(" "))
}

pub(super) fn findings(report: &Report, prose: Prose, f: &mut Formatter<'_>) -> fmt::Result {
    if let Some(sentence) = report.no_findings() {
        return writeln!(f, "<p class=healthy>{}</p>", prose.of(&sentence));
    }
    report.findings.iter().enumerate().try_for_each(|(index, finding)| {
        let place = place(report, &finding.file, finding.line, &finding.function);
        let link = |id: &str, words: &str| {
            format!(r##"<a href="#{id}" data-finding={index}>{words}</a>"##)
        };
        let links = [
            place.as_ref().map(|_| link("source", "Show the line")),
            view_of(finding, prose)
                .map(|it| link(it.name(), &format!("Show its rows in {}", it.title()))),
            (!report.overview.lanes.is_empty())
                .then(|| link("timeline", "Show it on the timeline")),
        ];
        let place = place.map(|place| format!("<p>At <b>{}</b></p>", text(&place)));
        let source =
            finding.source.as_ref().map(|it| format!("<pre><code>{}</code></pre>", text(it)));
        let (time, share) = (duration(finding.at_stake_ns as f64), percent(finding.share));
        let impact = match gain(finding) {
            Some(gain) => {
                format!("Step time if this is fixed<b>{gain}</b>{time} at stake, {share}")
            }
            None if finding.kind == FindingKind::Hang => "<b>Hung</b>".into(),
            None => format!("<b>{time}</b>{share} of GPU time"),
        };
        writeln!(
            f,
            "<article><div class=stake>{impact}</div>\
             <div><h3>{}</h3>{}<p>{}</p><p class=next>{}</p><p class=links>{}</p></div></article>",
            text(&finding.headline),
            String::from_iter(place.into_iter().chain(source)),
            prose.of(&finding.evidence),
            prose.of(&finding.next_step),
            Vec::from_iter(links.into_iter().flatten()).join(" "),
        )
    })
}

fn view_of(finding: &Finding, Prose(views): Prose) -> Option<View> {
    finding.kind.views().iter().copied().find(|view| views.contains(view))
}

/// The data that the links of each finding need: its line, its rows and its timeline window.
pub(super) fn data(report: &Report, dictionary: &mut Dictionary) -> Value {
    let target = |(index, it): (usize, &Finding)| {
        let evidence = match Evidence::of(it.kind) {
            Evidence::Gaps { durations_ns, causes } => {
                json!({ "type": "gaps", "fromNs": durations_ns.start, "toNs": durations_ns.end, "causes": causes })
            }
            Evidence::Kernels(classes) => {
                json!({ "type": "kernels", "classes": Value::from_iter(classes.iter().map(|it| it.label())) })
            }
            Evidence::Underfilling => json!({ "type": "underfilling" }),
            Evidence::Copies => json!({ "type": "copies" }),
            Evidence::Calls => json!({ "type": "calls" }),
            _ => json!({ "type": "rank" }),
        };
        json!({
            "kind": it.kind.label(),
            "headline": dictionary.text(&it.headline.as_str().into()),
            "atStakeNs": it.at_stake_ns,
            "evidence": evidence,
            "line": dictionary.line_of_row((&it.file, it.line), (&it.function, &it.source)),
            "call": dictionary.optional(&it.call),
            "rank": it.rank,
            "window": report.detail.as_ref().and_then(|it| *it.windows_of_findings.get(index)?),
        })
    };
    json!({ "findings": Value::from_iter(report.findings.iter().enumerate().map(target)) })
}
