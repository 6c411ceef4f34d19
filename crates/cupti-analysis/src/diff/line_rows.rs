//! The change in each line's GPU time and idle time.

use super::comparison::Comparison;
use super::line_times::Lines;
use super::matching::{Line, MatchedBy, Matching};
use super::series::Item;
use super::{ChangeRow, Subject, Verdict};
use crate::ShortPaths;

const NO_LINE: &str = "(no line)";

/// The rows of all lines, the largest difference first. Any caveats are added to `notes`.
pub(super) fn rows(comparison: &Comparison, notes: &mut Vec<String>) -> Vec<ChangeRow> {
    let runs = comparison.runs;
    let times = match runs.map(|run| run.lines.as_ref()) {
        [Some(base), Some(new)] if !(base.lines.is_empty() && new.lines.is_empty()) => [base, new],
        [Some(_), Some(_)] | [None, None] => return Vec::new(),
        [base, _] => {
            let side = if base.is_none() { "base" } else { "new" };
            notes.push(format!("No lines are compared, because the {side} run has no stacks."));
            return Vec::new();
        }
    };
    notes.extend(note_on_text(times));
    let has_idle_time = !runs.iter().any(|run| run.ignores_idle_time);
    if !has_idle_time {
        notes.push(
            "Lines have no idle time here: work that is not selected would count as idle.".into(),
        );
    }

    let paths =
        times.map(|it| ShortPaths::new(it.lines.iter().filter_map(|line| line.file.clone())));
    let mut rows = Vec::new();
    // `indices` has a line's index in each run. The outer `None` means that the run lacks the line,
    // and the inner one stands for work that has no line.
    let mut add = |indices: [Option<Option<usize>>; 2], how| {
        let lines = [0, 1].map(|side| Some(&times[side].lines[indices[side]??]));
        let gpu = comparison.item(Subject::Line, NO_LINE, indices.map(|it| it.map(Item::Line)));
        let idle =
            has_idle_time.then(|| idle_row(comparison, indices.map(|it| it.map(Item::Idle))));
        let changes = [Some(gpu), idle.flatten()].into_iter().flatten().filter(ChangeRow::has_any);
        rows.extend(changes.map(|row| placed(row, lines, how, &paths)));
    };
    for (indices, how) in Matching::new(times.map(|it| &it.lines[..])).into_pairs() {
        add(indices.map(|index| index.map(Some)), how);
    }
    add([Some(None); 2], None);
    rows.sort_by(|a, b| b.delta_ns.abs().total_cmp(&a.delta_ns.abs()));
    rows
}

fn note_on_text(times: [&Lines; 2]) -> Option<String> {
    let lacking = match times.map(|it| it.lines.iter().any(|line| line.source.is_some())) {
        [true, true] => return None,
        [false, true] => "the base run has no",
        [true, false] => "the new run has no",
        [false, false] => "neither run has",
    };
    Some(format!("Lines are matched by their place and kernels, because {lacking} source text."))
}

/// Where steps are compared, the idle time of start-up has no row.
fn idle_row(comparison: &Comparison, items: [Option<Item>; 2]) -> Option<ChangeRow> {
    let mut row = comparison.item(Subject::LineIdle, NO_LINE, items);
    // By chance, a stray sample may hit a line in one run only. That must not read as "appeared".
    if row.delta_ns.abs() <= row.noise_ns {
        row.verdict = Verdict::Same;
    }
    (row.per_step == comparison.is_per_step()).then_some(row)
}

/// Fills in a row's file, line and function for each run.
fn placed(
    row: ChangeRow,
    [base, new]: [Option<&Line>; 2],
    matched_by: Option<MatchedBy>,
    paths: &[ShortPaths; 2],
) -> ChangeRow {
    let Some(line) = new.or(base) else { return row };
    let function = |line: &Line| Some(line.function.clone()).filter(|name| !name.is_empty());
    let paths = &paths[usize::from(new.is_some())];
    let name = line.file.as_ref().map(|file| paths.with_line(file, line.line).into());
    ChangeRow {
        name: name.unwrap_or_else(|| line.function.clone()),
        file: line.file.clone(),
        line: line.line,
        function: function(line),
        source: line.source.clone(),
        matched_by,
        base_file: base.and_then(|it| it.file.clone()),
        base_line: base.and_then(|it| it.line),
        base_function: base.and_then(function),
        base_source: base.and_then(|it| it.source.clone()),
        ..row
    }
}
