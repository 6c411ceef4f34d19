//! The page of a comparison of two runs.

use std::fmt::{self, Formatter};
use std::io::{self, Write};

use cupti_analysis::ShortPaths;
use cupti_analysis::detail::SourceLine;
use cupti_analysis::diff::{ChangeRow, Diff, Outcome, Ruling, StackChange, Subject, Verdict};
use cupti_analysis::units::duration;
use cupti_analysis::{Cell, Unit};
use cupti_records::Name;
use serde_json::{Value, json};

use super::dictionary::{Dictionary, FrameEntry, kind_of};
use super::document::{self, Section};
use super::flame::{MAX_FRAMES, heaviest};
use super::labels::Labels;
use super::packing::Parts;
use super::tables::{Breakdowns, PageTable};
use super::words::{Prose, text};
use crate::render::diff::tables;

pub(super) fn write(
    diff: &Diff,
    title: &str,
    ruling: Option<&Ruling>,
    out: &mut dyn Write,
) -> io::Result<()> {
    let kernels = diff.rows.iter().filter(|row| row.subject == Subject::Kernel);
    let mut labels = Labels::new(kernels.map(|row| &row.name));
    let lines = diff.stacks.iter().flat_map(|it| it.lines.iter().flatten());
    let paths = ShortPaths::new(lines.filter_map(|line| line.file.clone()));

    let has_flame = diff.stacks.len() > 1;
    let mut sections = Vec::from_iter(has_flame.then(|| Section::live("flame", "Flame graph")));
    let mut named = diff.clone();
    named.rows.iter_mut().for_each(|row| row.name = name_of_line(row));
    let mut tables = Vec::from_iter(tables(&named, |_| true));
    // Put the tables of lines first. The totals are already at the top of the page, and lines are
    // what a reader can change.
    tables.sort_by_key(|table| !table.title.ends_with("by line"));
    let tables = Vec::from_iter(tables.into_iter().map(|table| {
        let words = table.title.split(|it: char| !it.is_alphabetic()).filter(|it| !it.is_empty());
        let (id, title) = (Vec::from_iter(words).join("-").to_lowercase(), table.title);
        let table = PageTable::new(&id, table, &["subject", "per_step"]);
        sections.push(Section { id, title, body: table.plain(&mut labels) });
        table
    }));
    let add = |parts: &mut Parts| {
        tables.iter().for_each(|table| table.add_to(parts, &Breakdowns::new()));
        if has_flame {
            let most = diff.stacks.len().min(MAX_FRAMES);
            parts.add("flame", most, |dictionary, most| flame(&diff.stacks, most, dictionary));
        }
    };
    let top = fmt::from_fn(|f| top(diff, ruling, f)).to_string();
    document::write((title, &top, &sections), (&mut labels, &paths), add, out)
}

fn top(diff: &Diff, ruling: Option<&Ruling>, f: &mut Formatter<'_>) -> fmt::Result {
    let prose = Prose(&[]);
    for sentence in [diff.headline()].into_iter().chain(diff.step_headline()) {
        writeln!(f, "<p class=lead>{}</p>", prose.of(&sentence))?;
    }
    if let Some(Ruling { outcome, reasons, warnings, .. }) = ruling {
        let (class, verdict) = match outcome {
            Outcome::Passed => ("healthy", "Passed"),
            Outcome::Regressed => ("warning", "Regression"),
            _ => ("warning", "The gate cannot pass this run"),
        };
        let reasons = Vec::from_iter(reasons.iter().map(|it| it.text.as_str())).join("; ");
        writeln!(f, "<p class={class}><b>{verdict}:</b> {}.</p>", prose.of(&reasons))?;
        prose.caveats("warning", warnings, f)?;
    }
    prose.caveats("note", &diff.notes, f)?;
    writeln!(f, "<div class=tiles>")?;
    let gpu_time = if diff.gpu_time.per_step { "GPU time per step" } else { "GPU time" };
    tile(gpu_time, &diff.gpu_time, f)?;
    diff.step_time.iter().try_for_each(|row| tile("Step time", row, f))?;
    writeln!(f, "</div>")?;
    changed_lines(diff, f)
}

/// The lines whose GPU time or idle time changed most, beyond the noise.
fn changed_lines(diff: &Diff, f: &mut Formatter<'_>) -> fmt::Result {
    const MOST: usize = 3;
    let has_changed = |row: &&ChangeRow| {
        matches!(row.subject, Subject::Line | Subject::LineIdle)
            && !matches!(row.verdict, Verdict::Same | Verdict::Incomparable)
            && row.per_step == diff.gpu_time.per_step
            && row.file.is_some()
    };
    let rows = Vec::from_iter(diff.rows.iter().filter(has_changed).take(MOST));
    if rows.is_empty() {
        return Ok(());
    }
    writeln!(f, "<h4>The lines that changed most</h4>\n<ol class=changes>")?;
    for row in rows {
        let (class, sign) = (row.verdict.label(), if row.delta_ns > 0.0 { "+" } else { "" });
        let time = if row.subject == Subject::Line { "GPU time" } else { "idle time" };
        let each = if row.per_step { " a step" } else { "" };
        let source = text(row.source.as_deref().unwrap_or_default());
        writeln!(
            f,
            "<li><b data-verdict={class}>{sign}{}</b> of {time}{each} at {} <code>{source}</code>",
            duration(row.delta_ns),
            text(&name_of_line(row)),
        )?;
    }
    writeln!(f, "</ol>")
}

/// The name to show for a row. A line that exists only in the base run says so, because a different
/// line of the new run may have its number.
fn name_of_line(row: &ChangeRow) -> Name {
    let is_gone = row.base_file.is_some() && row.matched_by.is_none();
    if is_gone { format!("{} of the base run", row.name).into() } else { row.name.clone() }
}

fn tile(label: &str, row: &ChangeRow, f: &mut Formatter<'_>) -> fmt::Result {
    let verdict = match row.verdict {
        Verdict::Same => "No clear change".into(),
        Verdict::Incomparable => "Not comparable".into(),
        verdict if row.change.is_none() => verdict.label().into(),
        _ => Cell::from(row.change).display(Unit::Change),
    };
    let (class, base, new) = (row.verdict.label(), duration(row.base_ns), duration(row.new_ns));
    writeln!(f, "<div class={class}><span>{label}</span><b>{verdict}</b> {base} → {new}</div>")
}

/// The data of the differential flame graph. The first of `stacks` is the root, which is written as
/// the total and not as a node.
fn flame(stacks: &[StackChange], most: usize, dictionary: &mut Dictionary) -> Value {
    let times = |it: &ChangeRow| {
        json!([
            it.base_ns,
            it.new_ns,
            it.noise_ns.round(),
            it.verdict.label(),
            it.base_count,
            it.new_count
        ])
    };
    let (root, stacks) = (&stacks[0].change, &stacks[1..]);
    let mut weights = Vec::<f64>::new();
    for StackChange { parent, change, .. } in stacks {
        // Rounding must not make a frame heavier than its caller.
        let callers = parent.and_then(|it| weights.get(it.checked_sub(1)?)).copied();
        let share = (change.base_ns + change.new_ns) / (root.base_ns + root.new_ns);
        weights.push(share.min(callers.unwrap_or(1.0)));
    }
    let places = heaviest(&weights, most);
    let kept = stacks.iter().zip(&places).filter(|(_, place)| place.is_some());
    let nodes = kept.map(|(StackChange { parent, change, lines, is_matched, .. }, _)| {
        let frame = match change.subject {
            Subject::Line => {
                let kind = kind_of(&change.name, lines.iter().any(|it| !it.is_empty()));
                FrameEntry { kind, name: dictionary.text(&change.name), line: None, file: None }
            }
            _ => FrameEntry {
                kind: "work",
                name: dictionary.symbol(&change.name),
                line: None,
                file: None,
            },
        };
        // Both runs may have a line of one number, with different texts.
        let mut line = |it: &SourceLine| {
            json!([
                it.file.as_ref().map(|file| dictionary.path(file)),
                it.line,
                dictionary.optional(&it.source)
            ])
        };
        let lines = lines.each_ref().map(|side| Value::from_iter(side.iter().map(&mut line)));
        let parent = parent.and_then(|it| places[it.checked_sub(1)?]);
        json!([parent, dictionary.entry(frame), times(change), lines, is_matched])
    });
    let nodes = Value::from_iter(nodes);
    json!({ "type": "differential", "all": times(root), "perStep": root.per_step, "nodes": nodes, "isCut": most < weights.len() })
}
