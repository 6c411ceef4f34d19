//! The generic form of a view: columns with units, and rows of plain cells.

use std::cmp::Ordering;

use cupti_records::Name;
use serde::ser::{Serialize, SerializeMap, Serializer};

use crate::{ShortPaths, units};

/// What the cells of a column hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Unit {
    /// Words.
    Text,
    /// A kernel's name, which [`short_name`](crate::short_name) can shorten.
    Symbol,
    /// A number that names something, such as a rank or a moment.
    Id,
    /// How many.
    Count,
    /// A quantity with no unit of its own.
    Number,
    /// A length of time.
    Nanoseconds,
    /// A time since the trace began, in nanoseconds. It is shown to the microsecond, because
    /// neighbouring rows differ only in the last digits.
    Offset,
    /// A size.
    Bytes,
    /// A bandwidth.
    BytesPerSecond,
    /// A part of a whole, where 1 is all of it.
    Fraction,
    /// A relative change, where 0.05 is 5% more.
    Change,
    /// A file's path, which [`Table::paths`] can shorten. If the next column has the key `line`,
    /// that is a line number in this file.
    Path,
    /// The text of a source line.
    Source,
    /// Text that a narrow table may leave out.
    Detail,
    /// A rate of arithmetic.
    FlopsPerSecond,
}

impl Unit {
    /// Whether the cells are numbers.
    pub const fn is_numeric(self) -> bool {
        !matches!(self, Self::Text | Self::Symbol | Self::Path | Self::Source | Self::Detail)
    }
}

/// What all the cells of a column are stored as, in a format that has types.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CellType {
    /// [`Cell::Int`], or a [`Cell::Float`] for a count past 2⁶³.
    Int,
    /// [`Cell::Float`], or in a column of your own any number.
    Float,
    /// [`Cell::Text`].
    Text,
}

/// A type that a field of a row can have, with the type of its cells.
pub(crate) trait Typed {
    const TYPE: CellType = CellType::Text;
}

/// How important a column is. A table that is too wide drops the columns of the lowest priority
/// first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Priority {
    /// Words that explain a row.
    Prose,
    /// A figure that adds detail to another.
    Minor,
    /// Any other figure, or words that tell rows apart.
    Normal,
    /// A figure that the table is read for.
    Main,
}

impl Priority {
    /// The default priority of a column with this unit.
    pub(crate) const fn of(unit: Unit) -> Self {
        if matches!(unit, Unit::Detail | Unit::Source) { Self::Prose } else { Self::Normal }
    }
}

/// One column of a [`Table`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Column {
    /// Its name in JSON and CSV, ending in its unit.
    pub key: &'static str,
    /// Its heading for people, or `None` for a column that only JSON and CSV have.
    pub title: Option<&'static str>,
    /// What its cells hold.
    pub unit: Unit,
    /// What it means.
    pub description: &'static str,
    /// Decides how soon it is dropped from a table that is too wide.
    pub priority: Priority,
    /// The type of its cells that are not empty, whatever the trace.
    pub cell_type: CellType,
}

impl Column {
    /// A column, for a [`Row`] of your own.
    pub const fn new(
        key: &'static str,
        title: Option<&'static str>,
        unit: Unit,
        description: &'static str,
    ) -> Self {
        let cell_type = match unit {
            Unit::Id => CellType::Int,
            _ if unit.is_numeric() => CellType::Float,
            _ => CellType::Text,
        };
        Self { key, title, unit, description, priority: Priority::of(unit), cell_type }
    }
}

/// One value, in the base unit of its column.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Cell {
    /// Not known, or not applicable.
    Empty,
    /// A whole number.
    Int(i64),
    /// A finite real number.
    Float(f64),
    /// Text, which may be anything that a traced program chose.
    Text(Name),
}

impl Cell {
    /// The value of a numeric cell.
    pub fn number(&self) -> Option<f64> {
        match *self {
            Self::Int(value) => Some(value as f64),
            Self::Float(value) => Some(value),
            Self::Empty | Self::Text(_) => None,
        }
    }

    /// The cell for people: rounded, with its unit. Text is neither shortened nor escaped.
    pub fn display(&self, unit: Unit) -> String {
        let value = match (self, unit) {
            (Self::Empty, _) => return String::new(),
            (Self::Text(text), _) => return text.to_string(),
            (Self::Int(id), Unit::Id) => return id.to_string(),
            (Self::Int(value), _) => *value as f64,
            (Self::Float(value), _) => *value,
        };
        match unit {
            Unit::Nanoseconds => units::duration(value),
            Unit::Offset => format!("{:.6}s", value / 1e9),
            Unit::Bytes => units::bytes(value),
            Unit::BytesPerSecond => units::bandwidth(value),
            Unit::FlopsPerSecond => units::flops(value),
            Unit::Fraction => units::percent(value),
            Unit::Change if value > 0.0 => format!("+{}", units::percent(value)),
            Unit::Change => units::percent(value),
            _ => units::number(value),
        }
    }

    fn compare(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Int(a), Self::Int(b)) => a.cmp(b),
            (Self::Text(a), Self::Text(b)) => a.cmp(b),
            _ => self.number().unwrap_or(f64::MAX).total_cmp(&other.number().unwrap_or(f64::MAX)),
        }
    }
}

macro_rules! cell_from {
    ($($source:ty: $type:ident => $convert:expr;)+) => {$(
        impl Typed for $source {
            const TYPE: CellType = CellType::$type;
        }

        impl From<$source> for Cell {
            fn from(value: $source) -> Self {
                $convert(value)
            }
        }
    )+};
}

cell_from! {
    i64: Int => Self::Int;
    u32: Int => |value: u32| Self::Int(value.into());
    u64: Int => |value: u64| value.try_into().map_or(Self::Float(value as f64), Self::Int);
    f64: Float => |value: f64| if value.is_finite() { Self::Float(value) } else { Self::Empty };
    bool: Text => |value| Self::from(if value { "yes" } else { "no" });
    Name: Text => Self::Text;
    String: Text => |text: String| Self::Text(text.into());
    &str: Text => |text: &str| Self::Text(text.into());
}

impl<T: Typed> Typed for Option<T> {
    const TYPE: CellType = T::TYPE;
}

impl<T: Into<Cell>> From<Option<T>> for Cell {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Empty, Into::into)
    }
}

impl Serialize for Cell {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Empty => serializer.serialize_none(),
            Self::Int(value) => serializer.serialize_i64(*value),
            Self::Float(value) => serializer.serialize_f64(*value),
            Self::Text(text) => serializer.serialize_str(text),
        }
    }
}

/// A typed row that can be laid out in a [`Table`].
pub trait Row {
    /// A column for each field.
    const COLUMNS: &'static [Column];

    /// A cell for each column.
    fn cells(&self) -> Vec<Cell>;
}

/// Declares a row struct and its columns from one list, so that the two cannot drift apart.
///
/// A column's unit may be followed by its title, and that by its [`Priority`].
/// A last entry `..line "…"` stands for the columns that name a source line, and describes the file.
macro_rules! row {
    (
        $(#[$meta:meta])*
        pub struct $name:ident {
            $($(#[doc = $doc:literal])+ $field:ident: $type:ty => $unit:ident
                $($title:literal $($priority:ident)?)?,)+
            ..line $file_doc:literal
        }
    ) => {
        $crate::table::row! {
            $(#[$meta])*
            pub struct $name {
                $($(#[doc = $doc])+ $field: $type => $unit $($title $($priority)?)?,)+
                #[doc = $file_doc]
                file: Option<cupti_records::Name> => Path "line",
                /// That line's number.
                line: Option<u32> => Id,
                /// The function that it is in.
                function: Option<cupti_records::Name> => Detail "function",
                /// Its text.
                source: Option<cupti_records::Name> => Source "source",
            }
        }
    };
    (
        $(#[$meta:meta])*
        pub struct $name:ident {
            $($(#[doc = $doc:literal])+ $field:ident: $type:ty => $unit:ident
                $($title:literal $($priority:ident)?)?,)+
        }
    ) => {
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq)]
        #[non_exhaustive]
        pub struct $name { $($(#[doc = $doc])+ pub $field: $type,)+ }

        impl $crate::Row for $name {
            const COLUMNS: &'static [$crate::Column] = &[$($crate::Column {
                key: stringify!($field),
                title: $crate::table::row!(@title $($title)?),
                unit: $crate::Unit::$unit,
                description: concat!($($doc),+).trim_ascii(),
                priority: $crate::table::row!(@priority $unit $($($priority)?)?),
                cell_type: <$type as $crate::table::Typed>::TYPE,
            },)+];

            fn cells(&self) -> Vec<$crate::Cell> {
                vec![$(Clone::clone(&self.$field).into(),)+]
            }
        }

        /// A map from its columns' keys to its cells, as in JSON output.
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                let cells = $crate::Row::cells(self);
                $crate::table::Keyed(<Self as $crate::Row>::COLUMNS, &cells).serialize(serializer)
            }
        }
    };
    (@priority $unit:ident) => { $crate::Priority::of($crate::Unit::$unit) };
    (@priority $unit:ident $priority:ident) => { $crate::Priority::$priority };
    (@title) => { None };
    (@title $title:literal) => { Some($title) };
}

pub(crate) use row;

/// Rows of any type, for code that prints, sorts or compares them.
///
/// It serializes as a list of maps from column keys to cells.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Table {
    /// Its name for programs.
    pub name: &'static str,
    /// Its heading for people.
    pub title: &'static str,
    /// Its columns.
    pub columns: Vec<Column>,
    /// Its rows, each with a cell for every column.
    pub rows: Vec<Vec<Cell>>,
    /// The short forms of the paths in it.
    pub paths: ShortPaths,
}

impl Table {
    /// The table of `rows`.
    pub fn of<R: Row>(name: &'static str, title: &'static str, rows: &[R]) -> Self {
        let rows = Vec::from_iter(rows.iter().map(R::cells));
        let cells = rows.iter().flat_map(|row| R::COLUMNS.iter().zip(row));
        let paths = ShortPaths::new(cells.filter_map(|(column, cell)| match cell {
            Cell::Text(path) if column.unit == Unit::Path => Some(path.clone()),
            _ => None,
        }));
        Self { name, title, columns: R::COLUMNS.into(), rows, paths }
    }

    /// One of a row's cells for people, as [`Cell::display`] gives it. A path comes with its line,
    /// as in `train.py:51`, and is short unless it is wanted `whole`.
    ///
    /// # Panics
    ///
    /// If the table or the row has no such column.
    pub fn display(&self, row: &[Cell], column: usize, whole: bool) -> String {
        let (Cell::Text(path), Unit::Path) = (&row[column], self.columns[column].unit) else {
            return row[column].display(self.columns[column].unit);
        };
        let path = if whole { path } else { self.paths.of(path) };
        match (self.columns.get(column + 1), row.get(column + 1)) {
            (Some(Column { key: "line", .. }), Some(Cell::Int(line))) => format!("{path}:{line}"),
            _ => path.into(),
        }
    }

    /// The index of the column with this key or, failing that, this title.
    pub fn column(&self, name: &str) -> Option<usize> {
        let by_title = || self.columns.iter().position(|column| column.title == Some(name));
        self.columns.iter().position(|column| column.key == name).or_else(by_title)
    }

    /// Sorts by a column, with empty cells last. Equal rows keep their order.
    ///
    /// # Panics
    ///
    /// If the rows have no such column.
    pub fn sort_by(&mut self, column: usize, descending: bool) {
        self.rows.sort_by(|a, b| {
            let (a, b) = (&a[column], &b[column]);
            let order = if descending { b.compare(a) } else { a.compare(b) };
            matches!(a, Cell::Empty).cmp(&matches!(b, Cell::Empty)).then(order)
        });
    }
}

impl Serialize for Table {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.rows.iter().map(|cells| Keyed(&self.columns, cells)))
    }
}

pub(crate) struct Keyed<'a>(pub &'a [Column], pub &'a [Cell]);

impl Serialize for Keyed<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(Some(self.0.len()))?;
        for (column, cell) in self.0.iter().zip(self.1) {
            map.serialize_entry(column.key, cell)?;
        }
        map.end()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    row! {
        /// A row for these tests.
        pub struct Sample {
            /// How long,
            /// if known.
            total_ns: Option<i64> => Nanoseconds "total",
        }
    }

    #[test]
    fn empty_cells_sort_last_either_way() {
        let rows = [None, Some(1), Some(2)].map(|total_ns| Sample { total_ns });
        let mut table = Table::of("samples", "Samples", &rows);
        table.sort_by(table.column("total").unwrap(), true);
        assert_eq!(table.rows, [[Cell::Int(2)], [Cell::Int(1)], [Cell::Empty]]);
        table.sort_by(table.column("total_ns").unwrap(), false);
        assert_eq!(table.rows, [[Cell::Int(1)], [Cell::Int(2)], [Cell::Empty]]);
    }

    #[test]
    fn a_field_documents_its_column() {
        assert_eq!(Sample::COLUMNS[0].description, "How long, if known.");
    }

    #[test]
    fn a_column_has_the_type_of_its_field() {
        let steps = crate::Report::default().table(crate::View::Steps);
        let type_of = |key| steps.columns[steps.column(key).unwrap()].cell_type;
        assert_eq!(type_of("duration_ns"), CellType::Int);
        assert_eq!(type_of("steady"), CellType::Text);
        assert_eq!(Column::new("mean_ns", None, Unit::Nanoseconds, "").cell_type, CellType::Float);
    }

    #[test]
    fn no_cell_holds_what_json_cannot() {
        assert_eq!(Cell::from(f64::NAN), Cell::Empty);
        assert_eq!(Cell::from(u64::MAX), Cell::Float(u64::MAX as f64));
    }
}
