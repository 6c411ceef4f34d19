//! A table as its first rows in plain HTML, and as the data that `page/src/table.js` sorts and filters.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::fmt::{self, Formatter};

use cupti_analysis::detail::{Breakdown, LineTime};
use cupti_analysis::units::count;
use cupti_analysis::{Cell, Column, Histogram, Table, Unit, View};
use cupti_records::Name;
use serde_json::{Value, json};

use super::dictionary::Dictionary;
use super::labels::Labels;
use super::packing::Parts;
use super::row_choice::RowChoice;
use super::words::text_within;

const MAX_ROWS: usize = 50_000;
const MAX_GAPS: usize = 20_000;
const PLAIN_ROWS: usize = 10;
const PLAIN_CHARS: usize = 120;
/// The most source lines that an expanded row lists.
const MAX_LINES: usize = 50;

pub(super) type Breakdowns<'a> = HashMap<(View, &'a str), &'a Breakdown>;

pub(super) struct PageTable {
    pub id: String,
    table: Table,
    /// The columns that have values and mean something to a reader, with the rows' names first.
    columns: Vec<usize>,
    choice: OnceCell<RowChoice>,
}

impl PageTable {
    /// It leaves out the columns whose keys are `hidden`.
    pub fn new(id: &str, table: Table, hidden: &[&str]) -> Self {
        let has_values = |at: usize| table.rows.iter().any(|row| row[at] != Cell::Empty);
        let is_for_programs = |it: &Column| {
            it.unit == Unit::Id && (it.key.ends_with("_ns") || it.key == "process_id")
        };
        let columns = table.columns.iter().enumerate();
        let columns = columns.filter(|(at, it)| !is_for_programs(it) && has_values(*at));
        let columns = columns.filter(|(_, it)| !hidden.contains(&it.key));
        let mut columns = Vec::from_iter(columns.map(|(at, _)| at));
        let name = name_key(table.name);
        columns.sort_by_key(|at| table.columns[*at].key != name);
        Self { id: id.into(), table, columns, choice: OnceCell::new() }
    }

    /// The first rows, for a reader whose browser runs no scripts.
    pub fn plain(&self, labels: &mut Labels) -> String {
        let Self { table, .. } = self;
        let titled = || self.columns.iter().filter_map(|at| Some((*at, table.columns[*at].title?)));
        let class =
            |at: usize| if table.columns[at].unit.is_numeric() { "" } else { " class=text" };
        let mut html = String::from("<div class=live><div class=\"table plain\"><table>\n<tr>");
        html.extend(titled().map(|(at, title)| format!("<th{}>{title}", class(at))));
        for row in table.rows.iter().take(PLAIN_ROWS) {
            html += "\n<tr>";
            for (at, _) in titled() {
                let shown = match (&row[at], table.columns[at].unit) {
                    (Cell::Text(name), Unit::Symbol) => labels.of(name).into(),
                    _ => table.display(row, at, false),
                };
                html += &format!("<td{}>{}", class(at), text_within(&shown, PLAIN_CHARS));
            }
        }
        let rest = |f: &mut Formatter<'_>| match table.rows.len() {
            ..=PLAIN_ROWS => Ok(()),
            all => write!(
                f,
                "<p class=about>With scripts, the page shows more of its {} rows.</p>",
                count(all as u64)
            ),
        };
        html + &format!("\n</table></div>{}</div>\n", fmt::from_fn(rest))
    }

    pub fn add_to(&self, parts: &mut Parts, breakdowns: &Breakdowns) {
        let all = self.table.rows.len();
        let most = if self.table.name == View::Gaps.name() { MAX_GAPS } else { MAX_ROWS };
        parts.add(&self.id, all.min(most), |dictionary, most| {
            let (rows, exact) = match most < all {
                true => self.choice.get_or_init(|| RowChoice::new(&self.table)).within(most),
                false => ((0..all).collect(), all),
            };
            let rows = Vec::from_iter(rows.into_iter().map(|row| &self.table.rows[row][..]));
            let columns = self.columns.iter().map(|at| self.column(*at, &rows, dictionary));
            let columns = Value::from_iter(columns);
            json!({
                "type": "table",
                "columns": columns,
                "lines": Value::from_iter(rows.iter().map(|row| self.line(row, dictionary))),
                "breakdowns": Value::from_iter(rows.iter().map(|row| self.breakdown(row, breakdowns, dictionary))),
                "all": all,
                "exact": exact,
            })
        });
    }

    fn column(&self, at: usize, rows: &[&[Cell]], dictionary: &mut Dictionary) -> Value {
        let Column { key, title, unit, description, .. } = self.table.columns[at];
        let cells = rows.iter().map(|row| match (&row[at], unit) {
            (Cell::Text(name), Unit::Symbol) => dictionary.symbol(name).into(),
            (Cell::Text(path), Unit::Path) => dictionary.path(path).into(),
            (Cell::Text(text), _) => dictionary.text(text).into(),
            // Digits beyond these are never shown, and do not compress.
            (Cell::Float(value), _) => format!("{value:.6e}").parse::<f64>().ok().into(),
            (cell, _) => json!(cell),
        });
        json!({
            "key": key,
            "title": title,
            "unit": format!("{unit:?}"),
            "about": description.replace('`', ""),
            "cells": Value::from_iter(cells),
        })
    }

    fn cell<'a>(&self, row: &'a [Cell], key: &str) -> Option<&'a Cell> {
        Some(&row[self.table.columns.iter().position(|column| column.key == key)?])
    }

    fn text(&self, row: &[Cell], key: &str) -> Option<Name> {
        if let Some(Cell::Text(text)) = self.cell(row, key) { Some(text.clone()) } else { None }
    }

    /// The user's line, in a table that has one for each row.
    fn line(&self, row: &[Cell], dictionary: &mut Dictionary) -> Option<usize> {
        let number = self.cell(row, "line")?.number().map(|number| number as u32);
        self.cell(row, "function")?;
        let [file, function, source] = ["file", "function", "source"].map(|it| self.text(row, it));
        dictionary.line_of_row((&file, number), (&function, &source))
    }

    /// A row's histogram and source lines. Other tables that name kernels use the breakdowns of the
    /// `kernels` table.
    fn breakdown(
        &self,
        row: &[Cell],
        all: &Breakdowns,
        dictionary: &mut Dictionary,
    ) -> Option<Value> {
        let view = View::from_name(self.table.name)?;
        let keys: &[_] = match view {
            View::Copies => &["operation", "direction", "source", "destination"],
            _ => &["name"],
        };
        let words = Vec::from_iter(keys.iter().filter_map(|key| self.text(row, key)));
        let name = Vec::from_iter(words.iter().map(Name::as_str)).join(" ");
        let Breakdown { histogram, lines, .. } = all.get(&(view, &name))?;
        let line = |it: &LineTime| json!([dictionary.line(&it.line), it.time_ns, it.count]);
        let kept = Value::from_iter(lines.iter().take(MAX_LINES).map(line));
        Some(json!([
            edges(histogram),
            Value::from_iter(histogram.bins.iter().map(|it| it.count)),
            kept,
            lines.len()
        ]))
    }
}

/// The key of the column that says what a row of this table is.
fn name_key(table: &str) -> &'static str {
    match View::from_name(table) {
        Some(View::Lines | View::Idle) => "file",
        Some(View::Functions) => "function",
        Some(View::Hang) => "ranks",
        Some(View::Gaps) => "duration_ns",
        Some(View::Steps) => "step",
        _ => "name",
    }
}

/// The edges of the bins. If they are evenly spaced on a log scale, only the outer two are written,
/// and the script computes the others. Thousands of histograms would otherwise fill the page.
fn edges(Histogram { bins, .. }: &Histogram) -> Vec<i64> {
    let edges =
        Vec::from_iter(bins.iter().map(|it| it.from_ns).chain(bins.last().map(|it| it.to_ns)));
    let [first, .., last] = edges[..] else { return edges };
    let expected =
        |at| first as f64 * (last as f64 / first as f64).powf(at as f64 / bins.len() as f64);
    let follow = edges.iter().enumerate().all(|(at, ns)| (expected(at) - *ns as f64).abs() <= 1.0);
    if follow { vec![first, last] } else { edges }
}
