//! Views and a dataset's tables as typed columns, for Parquet and Arrow.

use cupti_analysis::{
    Cell, CellType, Input, Query, QueryError, RangePathRow, RangePaths, Report, Row, Table, View,
    analyze,
};
use cupti_export_parquet::columns::{Column, RecordColumns, Type};
use cupti_records::{Kind, Kinds, MemorySource, Needs, Record, Source};

use crate::{Filters, Misuse};

/// The only table that is computed when it is read, rather than stored.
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
    /// Parses a column's key or title, optionally followed by `:asc` or `:desc`. By default,
    /// numbers are descending and text is ascending.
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

    /// Sorts `table`, which must be of the view that was given to [`parse`](Self::parse).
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
pub struct TableReader {
    rows: Rows,
    /// The names of the columns that are wanted, in their order.
    kept: Vec<&'static str>,
}

#[derive(Debug)]
enum Rows {
    Stored(RecordColumns),
    Paths { paths: Box<RangePaths>, columns: Vec<Column> },
}

impl Rows {
    fn take(&mut self) -> Vec<Column> {
        match self {
            Self::Stored(columns) => columns.take(),
            Self::Paths { columns, .. } => {
                std::mem::replace(columns, declare(RangePathRow::COLUMNS))
            }
        }
    }
}

impl TableReader {
    /// The names of the tables.
    pub fn names() -> impl Iterator<Item = &'static str> {
        RecordColumns::tables().chain([RANGE_PATHS])
    }

    /// A reader of all the columns of the table `name`.
    pub fn new(name: &str) -> Result<Self, Misuse> {
        let mut rows = match RecordColumns::new(name) {
            Some(columns) => Rows::Stored(columns),
            None if name == RANGE_PATHS => {
                Rows::Paths { paths: Box::default(), columns: declare(RangePathRow::COLUMNS) }
            }
            None => {
                let names = Vec::from_iter(Self::names()).join(", ");
                let view = View::from_name(name).map_or("", |_| ", though there is a view");
                let message = format!("there is no table `{name}`{view}; the tables are {names}");
                return Err(Misuse::new(message));
            }
        };
        Ok(Self { kept: rows.take().iter().map(Column::name).collect(), rows })
    }

    /// Reads only these columns, in this order.
    pub fn keep(mut self, names: &[impl AsRef<str>]) -> Result<Self, Misuse> {
        let known = std::mem::take(&mut self.kept);
        for name in names.iter().map(AsRef::as_ref) {
            self.kept.push(known.iter().find(|it| **it == name).ok_or_else(|| {
                let known = known.join(", ");
                Misuse::new(format!("the table has no column `{name}`; it has {known}"))
            })?);
        }
        match &mut self.rows {
            _ if names.is_empty() => return Err(Misuse::new("name at least one column")),
            Rows::Stored(columns) => columns.retain(|name| self.kept.contains(&name)),
            Rows::Paths { .. } => {}
        }
        Ok(self)
    }

    /// Reads the part of `trace` that `filters` select, and returns the warnings and notes about
    /// it. It calls `each` after every batch, which may [`take`](Self::take) the rows so far.
    ///
    /// The filters do not apply to `range_paths`, because selected work may belong to a range that
    /// is not itself selected.
    pub fn read(
        &mut self,
        filters: &Filters,
        trace: &mut impl Input,
        mut each: impl FnMut(&mut Self) -> anyhow::Result<()>,
    ) -> anyhow::Result<Remarks> {
        let (query, needs) = match &self.rows {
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
        match &mut self.rows {
            Rows::Stored(columns) => columns.append(records),
            Rows::Paths { paths, columns } => {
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
        let place = |column: &Column| self.kept.iter().position(|name| *name == column.name());
        let mut columns = self.rows.take();
        columns.retain(|column| place(column).is_some());
        columns.sort_by_cached_key(place);
        columns
    }
}

/// The warnings and notes that go with a table.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Remarks {
    /// What the trace lacks, and whether its program crashed, as a report says it.
    pub warnings: Vec<String>,
    /// Notes such as which time the table covers, or that a machine's clock was corrected.
    pub notes: Vec<String>,
}
