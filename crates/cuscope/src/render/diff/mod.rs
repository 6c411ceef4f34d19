//! The comparison of two runs, for people.

mod lines;

use std::io::{self, Write};

use cupti_analysis::diff::{ChangeRow, Diff, Subject, Verdict};
use cupti_analysis::units::counted;
use cupti_analysis::{Table, Unit};

use super::{Style, printable, text};

/// How many rows each table shows, unless its reader asks for more.
pub const TABLE_ROWS: usize = 10;

/// Writes the verdicts, the notes and a table for each subject. The rows that did not change are
/// left out, unless `all` are wanted.
pub fn write(diff: &Diff, all: bool, style: &Style, out: &mut dyn Write) -> io::Result<()> {
    use Subject::{Kind, KindTime, LeftOut, Total};
    writeln!(out, "{}", diff.headline())?;
    diff.step_headline().iter().try_for_each(|line| writeln!(out, "{line}"))?;
    notes(diff, out)?;

    let is_shown = |row: &ChangeRow| {
        all || matches!(row.subject, Total | Kind | KindTime | LeftOut)
            || row.verdict != Verdict::Same
    };
    for table in tables(diff, is_shown) {
        writeln!(out, "\n{}", table.title)?;
        text::table(&table, style, out)?;
    }
    match diff.rows.iter().filter(|row| !is_shown(row)).count() as u64 {
        0 => Ok(()),
        same => {
            writeln!(out, "\n{} within the noise (--all).", counted(same, "row is", "rows are"))
        }
    }
}

/// A table for each subject that has rows which are `wanted`.
pub(super) fn tables(
    diff: &Diff,
    wanted: impl Fn(&ChangeRow) -> bool,
) -> impl Iterator<Item = Table> {
    use Subject::{Host, Kernel, Kind, KindTime, LeftOut, Line, LineIdle};
    use Subject::{Operator, Process, Range, Total, Transfer};
    let has_steps = diff.gpu_time.per_step;
    let sections: [(_, &'static [Subject], _); 13] = [
        ("Totals per step", &[Total], true),
        ("GPU time by kind of step", &[Kind], true),
        ("Step time by kind of step", &[KindTime], true),
        ("GPU time per step by process", &[Process], true),
        ("GPU time by line", &[Line], has_steps),
        ("Idle time by line", &[LineIdle], has_steps),
        ("Kernels and copies", &[Kernel, Transfer], has_steps),
        ("GPU time in ranges", &[Range], has_steps),
        ("GPU time in operators", &[Operator], has_steps),
        ("Host time in ranges", &[Host], has_steps),
        ("GPU time left out of the steps, in all", &[LeftOut], false),
        (
            "Only outside the steps, in all",
            if has_steps { &[Kernel, Transfer] } else { &[] },
            false,
        ),
        ("Lines only outside the steps, in all", if has_steps { &[Line] } else { &[] }, false),
    ];
    sections.into_iter().filter_map(move |(title, subjects, per_step)| {
        let belongs =
            |row: &&ChangeRow| row.per_step == per_step && subjects.contains(&row.subject);
        let rows = Vec::from_iter(diff.rows.iter().filter(|it| belongs(it) && wanted(it)).cloned());
        let mut table = match subjects {
            [Line | LineIdle] => lines::table(title, &rows),
            _ => Table::of("diff", title, &rows),
        };
        if !subjects.contains(&Kernel) {
            // Only a kernel's name can be shortened as C++.
            let symbols = table.columns.iter_mut().filter(|it| it.unit == Unit::Symbol);
            symbols.for_each(|column| column.unit = Unit::Text);
        }
        (!rows.is_empty()).then_some(table)
    })
}

/// Writes how the runs were compared, and what their traces lack.
pub fn notes(diff: &Diff, out: &mut dyn Write) -> io::Result<()> {
    diff.notes.iter().try_for_each(|note| writeln!(out, "{}", printable(note)))
}

/// Every row, as JSON and CSV have them.
pub fn table(diff: &Diff) -> Table {
    Table::of("diff", "Changes", &diff.rows)
}

/// The title of the page that compares two runs with these names or, with `ranks`, one rank of
/// each.
pub fn title([base, new]: [String; 2], ranks: Option<(u32, u32)>) -> String {
    match ranks {
        Some((a, b)) if base == new => format!("{base}: rank {a} → rank {b}"),
        Some((a, b)) => format!("{base}, rank {a} → {new}, rank {b}"),
        None => format!("{base} → {new}"),
    }
}
