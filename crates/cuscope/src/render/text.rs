//! Tables and paragraphs for a terminal.

use std::collections::HashMap;
use std::io::{self, Write};
use std::sync::LazyLock;

use cupti_analysis::units::counted;
use cupti_analysis::{Cell, Priority, Table, Unit, short_name};
use regex::Regex;
use textwrap::core::display_width;

use super::{Style, printable};

const GUTTER: &str = "  ";
/// A table drops columns before it cuts names shorter than this.
const MIN_NAME_WIDTH: usize = 34;
const MIN_TEXT_WIDTH: usize = 22;
const MIN_COLUMNS: usize = 4;
const MIN_NUMBERS: usize = 2;
const MAX_PROSE_WIDTH: usize = 100;

/// Writes `text` wrapped after `prefix`, and indented as far on further lines.
pub(super) fn paragraph(
    prefix: &str,
    text: &str,
    style: &Style,
    out: &mut dyn Write,
) -> io::Result<()> {
    writeln!(out, "{}", wrap(prefix, text, prose_width(style)))
}

/// Like [`paragraph`], with `aside` right-aligned on the first line. `place` is appended to `text`
/// if both fit on one line, and otherwise gets a line of its own.
pub(super) fn heading(
    prefix: &str,
    (text, place): (&str, Option<&str>),
    aside: &str,
    style: &Style,
    out: &mut dyn Write,
) -> io::Result<()> {
    let room = prose_width(style).saturating_sub(display_width(aside) + GUTTER.len());
    let joined = place.map(|place| wrap(prefix, &format!("{text}, at {place}"), room));
    let joined = joined.filter(|line| !line.contains('\n'));
    let place = place.filter(|_| joined.is_none());
    let text = joined.unwrap_or_else(|| wrap(prefix, text, room.max(MIN_TEXT_WIDTH)));
    let (first, rest) = text.split_at(text.find('\n').unwrap_or(text.len()));
    let padding = " ".repeat(room.saturating_sub(display_width(first)));
    writeln!(out, "{first}{padding}{GUTTER}{aside}{rest}")?;
    place.iter().try_for_each(|place| paragraph("   At ", place, style, out))
}

fn prose_width(style: &Style) -> usize {
    style.width.clamp(40, MAX_PROSE_WIDTH)
}

fn wrap(prefix: &str, text: &str, width: usize) -> String {
    let indent = " ".repeat(display_width(prefix));
    let options = textwrap::Options::new(width)
        .initial_indent(prefix)
        .subsequent_indent(&indent)
        .word_splitter(textwrap::WordSplitter::NoHyphenation);
    // Keep a number together with its unit or `steps`, and a flag or `busy` together with the next
    // word.
    static NO_BREAKS: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"([0-9]) ([nµm]?s|steps?)\b|(--[a-z]+|\bbusy) ").expect("the pattern is valid")
    });
    let text = NO_BREAKS.replace_all(&printable(text), "$1$3\u{a0}$2").into_owned();
    textwrap::fill(&text, options).replace('\u{a0}', " ")
}

/// Writes a source line, if there is one, indented under its place. It is cut rather than wrapped.
pub(super) fn source(text: Option<&str>, style: &Style, out: &mut dyn Write) -> io::Result<()> {
    const INDENT: &str = "       ";
    let width = if style.full_names { usize::MAX } else { style.width.max(40) - INDENT.len() };
    text.iter().try_for_each(|text| writeln!(out, "{INDENT}{}", cut_end(&printable(text), width)))
}

/// One column, as it is going to be shown.
struct ShownColumn {
    title: &'static str,
    unit: Unit,
    priority: Priority,
    texts: Vec<String>,
    width: usize,
}

impl ShownColumn {
    fn min_width(&self) -> usize {
        match self.unit {
            Unit::Symbol => self.width.min(MIN_NAME_WIDTH),
            Unit::Path => self.width.min(MIN_NAME_WIDTH),
            Unit::Text | Unit::Detail | Unit::Source => self.width.min(MIN_TEXT_WIDTH),
            _ => self.width,
        }
    }

    /// Cuts the texts to the width. Those that differed and now look alike are numbered.
    fn shorten(&mut self) {
        if self.unit == Unit::Source {
            // Source text needs no number, because its file and line identify it.
            return self.texts.iter_mut().for_each(|text| *text = cut_end(text, self.width));
        }
        let mut lookalikes = Lookalikes::default();
        for text in &mut self.texts {
            let fit = |width| match self.unit {
                Unit::Symbol => cut(&short_name(text, width), width),
                _ => cut(text, width),
            };
            let number = lookalikes.number(fit(self.width), text);
            *text = fit(self.width.saturating_sub(number.len())) + &number;
        }
    }
}

/// Numbers the texts of a column that differ, but look alike once they are shortened.
#[derive(Debug, Default)]
pub struct Lookalikes(HashMap<String, HashMap<String, usize>>);

impl Lookalikes {
    /// The suffix for `short`, which is the short form of `whole`: nothing for the first text with
    /// that short form, then ` #2` and so on.
    pub fn number(&mut self, short: String, whole: &str) -> String {
        let alike = self.0.entry(short).or_default();
        let next = alike.len();
        match *alike.entry(whole.into()).or_insert(next) {
            0 => String::new(),
            index => format!(" #{}", index + 1),
        }
    }
}

/// Cuts the middle out of `text` to fit `width` terminal columns. Some characters take two columns.
pub(super) fn cut(text: &str, width: usize) -> String {
    if display_width(text) <= width {
        return text.into();
    }
    let head = text.chars().take_while(within(width.saturating_sub(1) - width / 3));
    let tail: Vec<_> = text.chars().rev().take_while(within(width / 3)).collect();
    head.chain(['…']).chain(tail.into_iter().rev()).collect()
}

/// Like [`cut`], but cuts off the end.
fn cut_end(text: &str, width: usize) -> String {
    if display_width(text) <= width {
        return text.into();
    }
    text.chars().take_while(within(width.saturating_sub(1))).chain(['…']).collect()
}

/// A predicate that accepts characters until they fill `room` columns.
fn within(room: usize) -> impl FnMut(&char) -> bool {
    let mut used = 0;
    move |character| {
        used += display_width(character.encode_utf8(&mut [0; 4]));
        used <= room
    }
}

pub(super) fn table(table: &Table, style: &Style, out: &mut dyn Write) -> io::Result<()> {
    let rows = super::data::top(table, style);
    let mut columns = columns(table, rows, style);
    let mut dropped = Vec::new();
    if !style.full_names {
        dropped = fit(&mut columns, style.width);
        columns
            .iter_mut()
            .filter(|column| !column.unit.is_numeric())
            .for_each(ShownColumn::shorten);
    }
    for row in [None].into_iter().chain((0..rows.len()).map(Some)) {
        let mut line = String::new();
        for column in &columns {
            let text = row.map_or(column.title, |row| &column.texts[row]);
            let padding = " ".repeat(column.width.saturating_sub(display_width(text)));
            let parts = if column.unit.is_numeric() { [&padding, text] } else { [text, &padding] };
            line.extend(parts.into_iter().chain([GUTTER]));
        }
        writeln!(out, "{}", line.trim_end())?;
    }
    let hidden = (table.rows.len() - rows.len()) as u64;
    let noun = if dropped.len() == 1 { "column" } else { "columns" };
    let left_out = [
        (hidden > 0).then(|| counted(hidden, "more row", "more rows")),
        (!dropped.is_empty()).then(|| format!("no room for the {noun} {}", dropped.join(", "))),
    ];
    match Vec::from_iter(left_out.into_iter().flatten()) {
        left_out if left_out.is_empty() => Ok(()),
        left_out => paragraph("… ", &left_out.join("; "), style, out),
    }
}

/// The columns that have a title and something in them, with kernels' names and source last.
fn columns(table: &Table, rows: &[Vec<Cell>], style: &Style) -> Vec<ShownColumn> {
    let shown = table.columns.iter().enumerate().filter_map(|(index, column)| {
        let (title, unit) = (column.title?, column.unit);
        if !rows.is_empty() && rows.iter().all(|row| row[index] == Cell::Empty) {
            return None;
        }
        let texts: Vec<_> = rows
            .iter()
            .map(|row| printable(&table.display(row, index, style.full_names)))
            .collect();
        let width = |text: &String| match unit {
            // Leave room for a suffix such as ` #2`.
            Unit::Symbol if !style.full_names => display_width(&short_name(text, usize::MAX)) + 4,
            _ => display_width(text),
        };
        let width = texts.iter().map(width).fold(title.len(), usize::max);
        Some(ShownColumn { title, unit, priority: column.priority, texts, width })
    });
    let mut shown = Vec::from_iter(shown);
    shown.sort_by_key(|column| (column.unit == Unit::Source, column.unit == Unit::Symbol));
    shown
}

/// The column to drop next: the last of those with the lowest priority. Source text is dropped
/// after other prose.
fn least_needed(columns: &[ShownColumn]) -> Option<usize> {
    let numbers = columns.iter().filter(|column| column.unit.is_numeric()).count();
    // Keep at least `MIN_NUMBERS` numeric columns. After that, drop text instead.
    let can_go = |column: &ShownColumn| match column.priority {
        Priority::Prose => true,
        _ if numbers > MIN_NUMBERS => column.unit.is_numeric(),
        _ => column.unit == Unit::Text,
    };
    let candidates = columns.iter().enumerate().rev().filter(|(_, column)| can_go(column));
    candidates.min_by_key(|(_, it)| (it.priority, it.unit == Unit::Source)).map(|(index, _)| index)
}

/// Makes the table fit `width`. It drops columns until the rest fit at their least widths, and then
/// narrows the widest text columns. Returns the titles of the dropped columns.
fn fit(columns: &mut Vec<ShownColumn>, width: usize) -> Vec<&'static str> {
    let mut dropped = Vec::new();
    let total = |columns: &[ShownColumn], width_of: fn(&ShownColumn) -> usize| -> usize {
        columns.iter().map(|column| width_of(column) + GUTTER.len()).sum()
    };
    let room = width.saturating_add(GUTTER.len());
    while total(columns, ShownColumn::min_width) > room && columns.len() > MIN_COLUMNS {
        let Some(last) = least_needed(columns) else { break };
        dropped.insert(0, columns.remove(last).title);
    }
    columns
        .iter_mut()
        .for_each(|column| column.width = column.width.min(room).max(column.min_width()));
    while total(columns, |column| column.width) > room {
        let wide = columns.iter_mut().filter(|column| column.width > column.min_width());
        let Some(widest) = wide.max_by_key(|column| column.width) else { break };
        widest.width -= 1;
    }
    dropped
}

#[cfg(test)]
mod tests {
    use cupti_analysis::{Report, View};

    use super::*;

    #[test]
    fn wide_characters_take_two_columns() {
        assert_eq!(cut("行列の積", 7), "行列…積");
    }

    #[test]
    fn a_narrow_table_gives_up_prose_first_and_its_main_figures_last() {
        let titles = |width| {
            let mut table = Report::default().table(View::Efficiency);
            let cell =
                |unit: Unit| if unit.is_numeric() { 1.0.into() } else { "x".repeat(40).into() };
            table.rows.push(table.columns.iter().map(|column| cell(column.unit)).collect());
            let mut columns = columns(&table, &table.rows, &Style::default());
            fit(&mut columns, width);
            Vec::from_iter(columns.iter().map(|column| column.title))
        };
        for width in 40..200 {
            let titles = titles(width);
            assert!(titles.contains(&"of peak"), "{width}: {titles:?}");
            let figures = titles.iter().filter(|title| ["issue", "±"].contains(title)).count();
            assert!(figures == 3 || !titles.contains(&"note"), "{width}: {titles:?}");
        }
    }

    #[test]
    fn names_that_shorten_alike_stay_apart() {
        let texts = ["a::fill(int)", "b::fill(int)", "a::fill(int)"].map(String::from).into();
        let mut column = ShownColumn {
            title: "",
            unit: Unit::Symbol,
            priority: Priority::Normal,
            texts,
            width: 20,
        };
        column.shorten();
        assert_eq!(column.texts, ["fill", "fill #2", "fill"]);
    }
}
