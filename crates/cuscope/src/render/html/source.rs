//! The user's lines with their times, for `page/src/source.js`.

use std::collections::BTreeSet;

use cupti_analysis::{LineRow, Report, StackTotals};
use cupti_records::Owner;
use indexmap::IndexMap;
use serde_json::{Value, json};

use super::dictionary::Dictionary;
use super::packing::Parts;
use super::report::steady;

const MAX_LINES: usize = 10_000;
const CALLERS_A_LINE: usize = 64;

/// A line's own GPU time and idle time, followed by both including all the code that it calls.
type Times = [i64; 4];

pub(super) fn has_any(report: &Report) -> bool {
    report.has_lines()
        || report.findings.iter().any(|it| it.file.is_some() || it.function.is_some())
}

pub(super) fn add_to(parts: &mut Parts, report: &Report, has_idle_time: bool) {
    let scopes = steady(report).map(|it| ("steady", it)).into_iter().chain([("whole", report)]);
    parts.add("source", report.lines.len().clamp(1, MAX_LINES), |dictionary, most| {
        let scope = |(name, Report { lines: rows, stacks, .. }): (&str, &Report)| {
            let unplaced = rows.iter().find(|row| row.file.is_none() && row.function.is_none());
            let mut lines = own_times(&rows[..most.min(rows.len())], dictionary);
            add_callers(&mut lines, stacks, most, dictionary);
            json!({
                "name": name,
                "lines": Value::from_iter(lines.iter().map(|(line, times)| json!([line, times]))),
                "leftOut": rows.len().saturating_sub(most),
                "unplaced": unplaced.map(|row| [row.gpu_ns, row.idle_ns]),
            })
        };
        let scopes = Value::from_iter(scopes.map(scope));
        json!({ "type": "source", "scopes": scopes, "hasIdleTime": has_idle_time })
    });
}

fn own_times(rows: &[LineRow], dictionary: &mut Dictionary) -> IndexMap<usize, Times> {
    let mut lines = IndexMap::<usize, Times>::new();
    for row in rows {
        if let Some(line) =
            dictionary.line_of_row((&row.file, row.line), (&row.function, &row.source))
        {
            add(&mut lines.entry(line).or_default()[..2], [row.gpu_ns, row.idle_ns]);
        }
    }
    lines
}

/// Fills in each line's times including the code that it calls, and adds the lines that have no
/// time of their own.
fn add_callers(
    lines: &mut IndexMap<usize, Times>,
    stacks: &StackTotals,
    most: usize,
    dictionary: &mut Dictionary,
) {
    let room = lines.len() + most * CALLERS_A_LINE;
    for row in stacks.rows.iter().filter(|_| most > 0) {
        let frames = stacks.frames(row).into_iter().filter(|frame| frame.owner == Owner::User);
        let own = BTreeSet::from_iter(frames.filter_map(|frame| {
            let known = dictionary.known_line(frame).filter(|line| lines.contains_key(line));
            known.or_else(|| {
                let line = (lines.len() < room).then(|| dictionary.line_of_frame(frame))?;
                lines.insert(line, Times::default());
                Some(line)
            })
        }));
        own.iter().for_each(|line| add(&mut lines[line][2..], [row.gpu_ns, row.idle_ns]));
    }
}

fn add(times: &mut [i64], more: [i64; 2]) {
    times.iter_mut().zip(more).for_each(|(ns, more)| *ns = ns.saturating_add(more));
}
