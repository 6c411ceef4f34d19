//! The tables of changed source lines, with each line's location in the new run and in the base
//! run.

use cupti_analysis::diff::{ChangeRow, MatchedBy};
use cupti_analysis::{Cell, Column, Row, Table, Unit};

struct LineChange<'a>(&'a ChangeRow);

impl Row for LineChange<'_> {
    const COLUMNS: &'static [Column] = &[
        Column::new("verdict", Some("verdict"), Unit::Text, "What happened to its time."),
        Column::new("base_ns", Some("base"), Unit::Nanoseconds, "Its time in the base run."),
        Column::new("new_ns", Some("new"), Unit::Nanoseconds, "Its time in the new run."),
        Column::new("delta_ns", Some("delta"), Unit::Nanoseconds, "The difference."),
        Column::new("change", Some("change"), Unit::Change, "That over the base time."),
        Column::new("noise", Some("noise"), Unit::Fraction, "The change that chance explains."),
        Column::new("name", Some("line"), Unit::Text, "Where the line is."),
        Column::new("was", Some("was"), Unit::Text, "Where it was, and how that is known."),
        Column::new("source", Some("source"), Unit::Source, "Its text, or else its function."),
    ];

    fn cells(&self) -> Vec<Cell> {
        let row = self.0;
        vec![
            row.verdict.into(),
            row.base_ns.into(),
            row.new_ns.into(),
            row.delta_ns.into(),
            row.change.into(),
            row.noise.into(),
            row.name.clone().into(),
            history(row).into(),
            row.source
                .clone()
                .or_else(|| Some(format!("in {}", row.function.as_ref()?).into()))
                .into(),
        ]
    }
}

pub fn table(title: &'static str, rows: &[ChangeRow]) -> Table {
    Table::of("diff", title, &Vec::from_iter(rows.iter().map(LineChange)))
}

/// Where the line was in the base run and how it was matched, such as `48`, `old.py:48, edited` or
/// `48, by position`. It is `None` for a line that did not move or change.
fn history(row: &ChangeRow) -> Option<String> {
    let how = row.matched_by?;
    let [base_file, file] =
        [&row.base_file, &row.file].map(|path| path.as_deref()?.rsplit('/').next());
    let line = row.base_line.map(|line| line.to_string()).unwrap_or_default();
    let has_moved = (base_file, row.base_line) != (file, row.line);
    let place = match base_file.filter(|_| base_file != file) {
        Some(base_file) => format!("{base_file}:{line}"),
        None => line,
    };
    match how {
        MatchedBy::Edit => Some(format!("{place}, edited")),
        MatchedBy::Text => has_moved.then_some(place),
        MatchedBy::Kernels if !has_moved => None,
        _ => Some(format!("{place}, by {}", how.label())),
    }
}
