//! Views and a dataset's tables as typed columns, for Parquet and Arrow.

use cupti_analysis::{
    Cell, CellType, Input, Query, QueryError, RangePathRow, RangePaths, Report, Row, Table, View,
    analyze,
};
use cupti_export_parquet::columns::{Column, RecordColumns, Type};
use cupti_records::{Kind, Kinds, MemorySource, Needs, Record, Source};

use crate::{Filters, Misuse};

/// The one table that is worked out, and not stored.
const RANGE_PATHS: &str = "range_paths";
/// What a report's warnings are made from. Every source yields these, whatever it is asked for.
const CAVEATS: Kinds =
    Kinds::of(&[Kind::Process, Kind::ProcessEnd, Kind::Loss, Kind::Unfinished, Kind::GpuError]);

/// The order of a view's rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Order {
    column: usize,
    descending: bool,
}

impl Order {
    /// Reads a column's key or title, which `:asc` or `:desc` may follow. Without those, numbers
    /// fall and text rises.
    pub fn parse(text: &str, view: View) -> Result<Self, Misuse> {
        let table = Report::default().table(view);
        let (name, descending) = match text.rsplit_once(':') {
            Some((name, "asc")) => (name, Some(false)),
            Some((name, "desc")) => (name, Some(true)),
            _ => (text, None),
        };
        let column = table.column(name).ok_or_else(|| {
            let keys = Vec::from_iter(table.columns.iter().map(|column| column.key)).join(", ");
            Misuse::new(format!("the {view} view has no column `{name}`; it has {keys}"))
        })?;
        Ok(Self {
            column,
            descending: descending.unwrap_or(table.columns[column].unit.is_numeric()),
        })
    }

    /// Sorts a table of that view.
    pub fn apply(self, table: &mut Table) {
        table.sort_by(self.column, self.descending);
    }
}

/// The columns of a view, with the keys and the values that its JSON has.
pub fn columns_of(table: &Table) -> Vec<Column> {
    let mut columns = declare(&table.columns);
    table.rows.iter().for_each(|row| append(&mut columns, row));
    columns
}

fn declare(columns: &[cupti_analysis::Column]) -> Vec<Column> {
    let declare = |column: &cupti_analysis::Column| {
        let type_ = match column.cell_type {
            CellType::Int => Type::Int,
            CellType::Float => Type::Float,
            _ => Type::Text,
        };
        Column::new(column.key, type_, true)
    };
    columns.iter().map(declare).collect()
}

fn append(columns: &mut [Column], row: &[Cell]) {
    for (column, cell) in columns.iter_mut().zip(row) {
        match (column.type_(), cell, cell.number()) {
            (Type::Text, Cell::Text(text), _) => column.push_text(text),
            (Type::Int, Cell::Int(value), _) => column.push_int(*value),
            (Type::Int, _, Some(number)) => column.push_int(number as i64),
            (Type::Float, _, Some(number)) => column.push_float(number),
            _ => column.push_null(),
        }
    }
}

/// Reads one table of any trace: a dataset's, or `range_paths`.
#[derive(Debug)]
pub struct TableReader(Rows);

#[derive(Debug)]
enum Rows {
    Stored(RecordColumns),
    Paths { paths: Box<RangePaths>, kept: Vec<usize>, columns: Vec<Column> },
}

impl TableReader {
    /// The names of the tables.
    pub fn names() -> impl Iterator<Item = &'static str> {
        RecordColumns::tables().chain([RANGE_PATHS])
    }

    /// A reader of all the columns of the table `name`.
    pub fn new(name: &str) -> Result<Self, Misuse> {
        if name == RANGE_PATHS {
            let (paths, columns) = (Box::default(), declare(RangePathRow::COLUMNS));
            return Ok(Self(Rows::Paths { paths, kept: (0..columns.len()).collect(), columns }));
        }
        RecordColumns::new(name).map(|it| Self(Rows::Stored(it))).ok_or_else(|| {
            let names = Vec::from_iter(Self::names()).join(", ");
            let view =
                if View::from_name(name).is_some() { ", though there is a view" } else { "" };
            Misuse::new(format!("there is no table `{name}`{view}; the tables are {names}"))
        })
    }

    /// Reads only these columns, in this order.
    pub fn keep(mut self, names: &[impl AsRef<str>]) -> Result<Self, Misuse> {
        let known = Vec::from_iter(self.take().iter().map(Column::name));
        let mut places = Vec::new();
        for name in names.iter().map(AsRef::as_ref) {
            let place = known.iter().position(|it| *it == name).ok_or_else(|| {
                Misuse::new(format!(
                    "the table has no column `{name}`; it has {}",
                    known.join(", ")
                ))
            })?;
            places.extend((!places.contains(&place)).then_some(place));
        }
        match &mut self.0 {
            _ if places.is_empty() => return Err(Misuse::new("name at least one column")),
            Rows::Stored(columns) => columns.keep(&places),
            Rows::Paths { kept, .. } => *kept = places.iter().map(|place| kept[*place]).collect(),
        }
        Ok(self)
    }

    /// Reads the part of `trace` that `filters` choose, and calls `each` after every batch, which
    /// may [`take`](Self::take) the rows. It gives the sentences that go with them.
    ///
    /// `range_paths` is always whole, since the range of chosen work need not be chosen too.
    pub fn read(
        &mut self,
        filters: &Filters,
        trace: &mut impl Input,
        mut each: impl FnMut(&mut Self) -> anyhow::Result<()>,
    ) -> anyhow::Result<Remarks> {
        let (query, needs) = match &self.0 {
            Rows::Stored(columns) => (filters.query()?, columns.needs()),
            Rows::Paths { .. } => {
                (Query::new(&[]).with_raw_clocks(), Needs::only(Kinds::of(&[Kind::Range])))
            }
        };
        let part = query.part_for_records(trace)?;
        let (mut source, mut caveats) = (part.open(trace).map_err(QueryError::from)?, Vec::new());
        source.narrow(&needs);
        while let Some(mut batch) = source.next_batch().map_err(QueryError::from)? {
            caveats.extend(batch.records.iter().filter(|it| CAVEATS.contains(it.kind())).cloned());
            self.append(&mut batch.records);
            each(self)?;
        }
        let report = analyze(MemorySource::new(caveats), &[View::Losses, View::Unfinished])?;
        Ok(Remarks { warnings: report.warnings(), notes: part.notes().map(String::from).collect() })
    }

    fn append(&mut self, records: &mut [Record]) {
        match &mut self.0 {
            Rows::Stored(columns) => columns.append(records),
            Rows::Paths { paths, columns, .. } => {
                for record in records {
                    if let Record::Range(range) = record {
                        append(columns, &paths.observe(range).cells());
                    }
                }
            }
        }
    }

    /// Takes the rows so far.
    pub fn take(&mut self) -> Vec<Column> {
        match &mut self.0 {
            Rows::Stored(columns) => columns.take(),
            Rows::Paths { kept, columns, .. } => {
                let mut all = Vec::from_iter(columns.drain(..).map(Some));
                *columns = declare(RangePathRow::COLUMNS);
                kept.iter().filter_map(|index| all[*index].take()).collect()
            }
        }
    }
}

/// What the reader of a table should know.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Remarks {
    /// What the trace lacks, and whether its program crashed, as a report says it.
    pub warnings: Vec<String>,
    /// Which time it covers, or that a host's clock is corrected.
    pub notes: Vec<String>,
}
