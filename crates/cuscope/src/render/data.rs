//! Tables for programs and spreadsheets: every column, whole names, base units.

use std::io::{self, Write};

use cupti_analysis::{Cell, Report, Table, View};
use cupti_import::text::is_active;
use serde::Serialize;

use super::{Style, printable};

pub(super) fn top<'a>(table: &'a Table, style: &Style) -> &'a [Vec<Cell>] {
    &table.rows[..table.rows.len().min(style.top.unwrap_or(usize::MAX))]
}

/// An array with a row on each line, so that `grep` and `diff` work on it too.
pub(super) fn json(table: &Table, style: &Style, out: &mut dyn Write) -> io::Result<()> {
    let rows = top(table, style);
    write!(out, "[")?;
    for (index, row) in rows.iter().enumerate() {
        write!(out, "{}\n  {{", if index == 0 { "" } else { "," })?;
        for (index, (column, cell)) in table.columns.iter().zip(row).enumerate() {
            write!(out, "{}\"{}\": ", if index == 0 { "" } else { ", " }, column.key)?;
            value(cell, out)?;
        }
        write!(out, "}}")?;
    }
    write!(out, "{}]", if rows.is_empty() { "" } else { "\n" })
}

/// Writes `value` as JSON. JSON requires only the ASCII control characters to be escaped, but
/// terminals act on other characters too, so those are escaped as well.
fn value(value: &impl Serialize, out: &mut dyn Write) -> io::Result<()> {
    for piece in serde_json::to_string(value)?.split_inclusive(is_active) {
        match piece.chars().next_back().filter(|last| is_active(*last)) {
            Some(last) => {
                write!(out, "{}\\u{:04x}", piece.trim_end_matches(last), u32::from(last))?
            }
            None => out.write_all(piece.as_bytes())?,
        }
    }
    Ok(())
}

pub(super) fn report(report: &Report, style: &Style, out: &mut dyn Write) -> io::Result<()> {
    write!(out, "{{\n\"summary\": ")?;
    value(&report.headline(), out)?;
    for (key, sentences) in [("warnings", &report.warnings()), ("notes", &report.all_notes())] {
        write!(out, ",\n\"{key}\": ")?;
        value(sentences, out)?;
    }
    for &view in View::DEFAULT {
        write!(out, ",\n\"{view}\": ")?;
        let top = style.top.filter(|_| view == View::Kernels);
        json(&report.table(view), &Style { top, ..style.clone() }, out)?;
    }
    write!(out, ",\n\"steady_state\": ")?;
    let mut steady = report.steady_state.clone();
    steady.iter_mut().for_each(|it| it.kernels.truncate(style.top.unwrap_or(usize::MAX)));
    value(&steady, out)?;
    write!(out, ",\n\"failed_ends\": ")?;
    value(&report.failed_ends, out)?;
    write!(out, ",\n\"findings_status\": ")?;
    value(&report.findings_status, out)?;
    writeln!(out, "\n}}")
}

pub(super) fn csv(table: &Table, style: &Style, out: &mut dyn Write) -> io::Result<()> {
    // Unwrap the `csv` crate's error. The caller needs the `io::ErrorKind` to tell a closed pipe
    // from a failure.
    let unwrapped = |error: csv::Error| match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    };
    let mut writer = csv::Writer::from_writer(out);
    writer.write_record(table.columns.iter().map(|column| column.key)).map_err(unwrapped)?;
    for row in top(table, style) {
        writer.write_record(row.iter().map(|cell| field(cell, style))).map_err(unwrapped)?;
    }
    writer.flush()
}

fn field(cell: &Cell, style: &Style) -> String {
    match cell {
        Cell::Int(value) => value.to_string(),
        Cell::Float(value) => value.to_string(),
        Cell::Text(text) if style.is_terminal => escape_formula(&printable(text)),
        Cell::Text(text) => escape_formula(text),
        _ => String::new(),
    }
}

/// A spreadsheet runs text that looks like a formula, unless an apostrophe comes first.
fn escape_formula(text: &str) -> String {
    let signs = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];
    let start = text.trim_start_matches(|it: char| it.is_whitespace() || it.is_control());
    let is_formula = start.starts_with(signs) || text.starts_with(['\t', '\r', '\n']);
    if is_formula { format!("'{text}") } else { text.into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn formulas_become_text_and_numbers_stay_numbers() {
        for text in ["=1+1", "+1", "-1", "@SUM(A1)", "  =1", "\0=1", "\tx", "＝1"] {
            assert_eq!(field(&text.into(), &Style::default()), format!("'{text}"));
        }
        assert_eq!(field(&"a=b".into(), &Style::default()), "a=b");
        assert_eq!(field(&Cell::Int(-1), &Style::default()), "-1");
    }

    #[test]
    fn json_is_safe_to_print_and_reads_back() {
        let (text, mut out) = ("\x1b\u{9b}\u{9b}é\u{202e}\"", Vec::new());
        value(&text, &mut out).unwrap();
        assert!(!str::from_utf8(&out).unwrap().contains(is_active));
        assert_eq!(serde_json::from_slice::<String>(&out).unwrap(), text);
    }
}
