//! The rows of a view or a table, and the ways in which Python takes them.

use arrow_array::cast::AsArray;
use arrow_array::ffi::FFI_ArrowSchema;
use arrow_array::ffi_stream::FFI_ArrowArrayStream;
use arrow_array::types::{Float64Type, Int32Type, Int64Type};
use arrow_array::{Array, RecordBatch, RecordBatchIterator};
use arrow_schema::DataType;
use cupti_analysis::{Cell, Table, Unit, short_name};
use cupti_export_parquet::columns::Column;
use cuscope::render::{Lookalikes, printable};
use cuscope::tables::columns_of;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyList};

use crate::arrow::{self, Texts};
use crate::errors;

/// How much of a name or a source line a cell shows.
const NAME_CHARS: usize = 70;
/// How much of a cell's text its tooltip has.
const MAX_CHARS: usize = 1000;

/// A column for display: its heading, its description, whether it is numeric, and each cell's
/// shortened and full text.
type Shown = (String, String, bool, Vec<(String, String)>);

#[derive(Debug)]
#[pyclass(frozen, module = "cuscope._native")]
pub struct Rows {
    batch: RecordBatch,
    is_masked: Vec<bool>,
    /// The same rows with their units, for a view.
    view: Option<Table>,
    #[pyo3(get)]
    pub warnings: Vec<String>,
    #[pyo3(get)]
    pub notes: Vec<String>,
}

impl Rows {
    pub fn of_view(table: Table) -> anyhow::Result<Self> {
        let rows = Self::new(columns_of(&table), Texts::Plain)?;
        Ok(Self { view: Some(table), ..rows })
    }

    pub fn of_table(columns: Vec<Column>) -> anyhow::Result<Self> {
        Self::new(columns, Texts::Dictionary)
    }

    fn new(columns: Vec<Column>, texts: Texts) -> anyhow::Result<Self> {
        let is_masked = columns.iter().map(Column::is_masked_in_pandas).collect();
        let batch = arrow::batch(columns, texts)?;
        Ok(Self { batch, is_masked, view: None, warnings: Vec::new(), notes: Vec::new() })
    }

    #[must_use]
    pub fn with_remarks(self, warnings: &[String], notes: &[String]) -> Self {
        let [warnings, notes] =
            [warnings, notes].map(|all| all.iter().map(|it| printable(it)).collect());
        Self { warnings, notes, ..self }
    }
}

#[pymethods]
impl Rows {
    fn __len__(&self) -> usize {
        self.batch.num_rows()
    }

    fn names(&self) -> Vec<String> {
        self.batch.schema_ref().fields().iter().map(|field| field.name().clone()).collect()
    }

    /// One column's values, from the row `start` to before the row `stop`.
    fn values<'py>(
        &self,
        py: Python<'py>,
        column: usize,
        start: usize,
        stop: usize,
    ) -> PyResult<Bound<'py, PyList>> {
        let (array, rows) = (self.batch.column(column), start..stop.min(self.batch.num_rows()));
        let values = rows.map(|row| value(py, array, row));
        PyList::new(py, values.collect::<PyResult<Vec<_>>>()?)
    }

    /// Describes a column's memory, so that pandas can copy it without pyarrow. Returns:
    ///
    /// 1. The column's type.
    /// 2. Whether pandas needs a masked array for it.
    /// 3. The address of its values, or `None` if all are 0.
    /// 4. The address of its validity bits, or `None` if it has no nulls.
    ///
    /// The addresses are valid for as long as `self` lives.
    fn layout(&self, column: usize) -> (&'static str, bool, Option<usize>, Option<usize>) {
        let array = self.batch.column(column);
        let (type_, values) = match array.data_type() {
            DataType::Int64 => ("int", array.as_primitive::<Int64Type>().values().inner()),
            DataType::Float64 => ("float", array.as_primitive::<Float64Type>().values().inner()),
            DataType::Boolean => ("bool", array.as_boolean().values().inner()),
            DataType::Dictionary(..) => {
                ("category", array.as_dictionary::<Int32Type>().keys().values().inner())
            }
            _ => return ("text", false, None, None),
        };
        let has_values = array.null_count() < array.len()
            && values.chunks(4096).any(|it| it.iter().fold(0, |a, b| a | b) != 0);
        let address = |bytes: &[u8]| bytes.as_ptr().expose_provenance();
        let validity = array.nulls().map(|nulls| address(nulls.validity()));
        (type_, self.is_masked[column], has_values.then(|| address(values)), validity)
    }

    /// The texts of a column of categories.
    fn categories(&self, column: usize) -> Vec<Option<&str>> {
        self.batch
            .column(column)
            .as_dictionary::<Int32Type>()
            .values()
            .as_string::<i64>()
            .iter()
            .collect()
    }

    /// The first `count` rows, formatted for display. Columns with no values are left out.
    fn shown(&self, py: Python<'_>, count: usize) -> PyResult<Vec<Shown>> {
        if let Some(table) = &self.view {
            return Ok(shown_view(table, count));
        }
        let columns = self.names().into_iter().zip(self.batch.columns());
        let shown =
            columns.filter(|(_, array)| array.null_count() < array.len()).map(|(name, array)| {
                let cells = (0..count.min(array.len())).map(|row| {
                    let text = if array.is_null(row) {
                        String::new()
                    } else {
                        value(py, array, row)?.to_string()
                    };
                    Ok((cut(&text, NAME_CHARS), cut(&text, MAX_CHARS)))
                });
                Ok((
                    name,
                    String::new(),
                    array.data_type().is_numeric(),
                    cells.collect::<PyResult<_>>()?,
                ))
            });
        shown.collect()
    }

    fn arrow_schema<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        let schema = FFI_ArrowSchema::try_from(self.batch.schema_ref().as_ref());
        let schema = schema.map_err(|error| errors::Error::new_err(error.to_string()))?;
        PyCapsule::new_with_value(py, schema, c"arrow_schema")
    }

    fn arrow_stream<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        let batches = RecordBatchIterator::new([Ok(self.batch.clone())], self.batch.schema());
        PyCapsule::new_with_value(
            py,
            FFI_ArrowArrayStream::new(Box::new(batches)),
            c"arrow_array_stream",
        )
    }
}

fn value<'py>(py: Python<'py>, array: &dyn Array, row: usize) -> PyResult<Bound<'py, PyAny>> {
    match array.data_type() {
        _ if array.is_null(row) => Ok(py.None().into_bound(py)),
        DataType::Int64 => array.as_primitive::<Int64Type>().value(row).into_bound_py_any(py),
        DataType::Float64 => array.as_primitive::<Float64Type>().value(row).into_bound_py_any(py),
        DataType::Boolean => array.as_boolean().value(row).into_bound_py_any(py),
        DataType::Dictionary(..) => {
            let array = array.as_dictionary::<Int32Type>();
            value(py, array.values(), array.keys().value(row) as usize)
        }
        _ => array.as_string::<i64>().value(row).into_bound_py_any(py),
    }
}

fn shown_view(table: &Table, count: usize) -> Vec<Shown> {
    let has_values = |index: usize| table.rows.iter().any(|row| row[index] != Cell::Empty);
    let columns = table.columns.iter().enumerate().filter(|(index, _)| has_values(*index));
    let shown = columns.filter_map(|(index, column)| {
        let mut lookalikes = Lookalikes::default();
        let cells = table.rows.iter().take(count).map(|row| {
            let whole = table.display(row, index, true);
            let short = match column.unit {
                Unit::Symbol => {
                    let short = short_name(&whole, NAME_CHARS).to_string();
                    short.clone() + &lookalikes.number(short, &whole)
                }
                _ => table.display(row, index, false),
            };
            (cut(&short, MAX_CHARS), cut(&whole, MAX_CHARS))
        });
        let (about, is_numeric) = (column.description.into(), column.unit.is_numeric());
        Some((column.title?.into(), about, is_numeric, cells.collect()))
    });
    shown.collect()
}

fn cut(text: &str, most: usize) -> String {
    match text.char_indices().nth(most) {
        Some((end, _)) => printable(&text[..end]) + "…",
        None => printable(text),
    }
}
