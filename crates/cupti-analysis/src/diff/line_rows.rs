//! The change in each line's GPU time and idle time.

use super::line_times::{LineTimes, Times};
use super::matching::{Line, MatchedBy, Matching};
use super::rows::{Side, change};
use super::series::Series;
use super::steady::Steady;
use super::{ChangeRow, Profile, Subject, Verdict};
use crate::ShortPaths;

const NO_LINE: &str = "(no line)";

/// The rows of all lines, from the largest difference down. It adds what is to be said to `notes`.
pub(super) fn rows(runs: [&Profile; 2], by_step: bool, notes: &mut Vec<String>) -> Vec<ChangeRow> {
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
    let (absent, mut rows) = (Times::default(), Vec::new());
    let mut add = |lines: [Option<&Line>; 2], times: [&Times; 2], how| {
        let gpu = gpu_row(times.map(|it| &it.gpu), runs.map(|run| &run.steady), by_step);
        let idle = idle_row(times.map(|it| &it.idle), runs.map(|run| &run.idle_steady), by_step);
        let changes = [Some(gpu), idle.filter(|_| has_idle_time)].into_iter().flatten();
        let changes = changes.filter(|row| row.base_count + row.new_count > 0.0);
        rows.extend(changes.map(|row| placed(row, lines, how, &paths)));
    };
    for (indices, how) in Matching::new(times.map(|it| &it.lines[..])).into_pairs() {
        let lines = [0, 1].map(|side| indices[side].map(|index| &times[side].lines[index]));
        add(
            lines,
            [0, 1].map(|side| indices[side].map_or(&absent, |at| &times[side].times[at])),
            how,
        );
    }
    add([None, None], times.map(|it| &it.without_line), None);
    rows.sort_by(|a, b| b.delta_ns.abs().total_cmp(&a.delta_ns.abs()));
    rows
}

fn note_on_text(times: [&LineTimes; 2]) -> Option<String> {
    let lacking = match times.map(|it| it.lines.iter().any(|line| line.source.is_some())) {
        [true, true] => return None,
        [false, true] => "the base run has no",
        [true, false] => "the new run has no",
        [false, false] => "neither run has",
    };
    Some(format!("Lines are matched by their place and kernels, because {lacking} source text."))
}

fn row(subject: Subject, series: [&Series; 2], steady: [&Steady; 2], by_step: bool) -> ChangeRow {
    let per_step = by_step && series.iter().any(|it| it.per_step.count > 0.0);
    let sides = [0, 1].map(|side| Side { series: series[side], steady: steady[side] });
    change(subject, &NO_LINE.into(), sides, per_step)
}

fn gpu_row(series: [&Series; 2], steady: [&Steady; 2], by_step: bool) -> ChangeRow {
    row(Subject::Line, series, steady, by_step)
}

/// Where steps are compared, the idle time of start-up has no row.
fn idle_row(series: [&Series; 2], steady: [&Steady; 2], by_step: bool) -> Option<ChangeRow> {
    let mut row = row(Subject::LineIdle, series, steady, by_step);
    // Any line may be caught by a stray sample in one run and not in the other.
    if row.delta_ns.abs() <= row.noise_ns {
        row.verdict = Verdict::Same;
    }
    (row.per_step == by_step).then_some(row)
}

/// Gives a row the place of its line in each run.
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
