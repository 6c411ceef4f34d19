//! Columns as an Arrow batch, which takes over their memory.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::types::Int32Type;
use arrow_array::{
    ArrayRef, BooleanArray, DictionaryArray, Float64Array, Int32Array, Int64Array,
    LargeStringArray, RecordBatch,
};
use arrow_buffer::{BooleanBuffer, Buffer, NullBuffer};
use arrow_schema::{ArrowError, Field, Schema};
use cupti_export_parquet::columns::{Column, Type, Values, pandas_metadata};
use cupti_records::Name;

/// How text is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Texts {
    /// In each row.
    Plain,
    /// Once, since a kernel's name may have kilobytes and be in millions of rows.
    Dictionary,
}

pub fn batch(columns: Vec<Column>, texts: Texts) -> Result<RecordBatch, ArrowError> {
    let (key, value) = pandas_metadata(&columns);
    let (mut fields, mut arrays) = (Vec::new(), Vec::new());
    for column in columns {
        let (name, is_nullable) = (column.name(), column.is_nullable());
        let array = array(column, texts)?;
        fields.push(Field::new(name, array.data_type().clone(), is_nullable));
        arrays.push(array);
    }
    let schema = Schema::new(fields).with_metadata(HashMap::from([(key.to_owned(), value)]));
    RecordBatch::try_new(Arc::new(schema), arrays)
}

fn array(column: Column, layout: Texts) -> Result<ArrayRef, ArrowError> {
    let (type_, rows) = (column.type_(), column.rows());
    let Values { bits, present, texts, .. } = column.into_values();
    let nulls =
        present.map(|words| NullBuffer::new(BooleanBuffer::new(Buffer::from_vec(words), 0, rows)));
    Ok(match type_ {
        Type::Int => Arc::new(Int64Array::new(bits.into(), nulls)),
        Type::Float => Arc::new(Float64Array::new(Buffer::from_vec(bits).into(), nulls)),
        Type::Bool => Arc::new(BooleanArray::new(
            BooleanBuffer::collect_bool(rows, |row| bits[row] != 0),
            nulls,
        )),
        Type::Text if layout == Texts::Dictionary => Arc::new(dictionary(&bits, nulls, &texts)?),
        Type::Text => {
            let has = |row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
            let text = |row| has(row).then(|| texts[bits[row] as usize].as_str());
            Arc::new(LargeStringArray::from_iter((0..rows).map(text)))
        }
    })
}

/// The dictionary is sorted, because pandas sorts a categorical column by its codes.
fn dictionary(
    indices: &[i64],
    nulls: Option<NullBuffer>,
    texts: &[Name],
) -> Result<DictionaryArray<Int32Type>, ArrowError> {
    let mut order = Vec::from_iter(0..texts.len());
    order.sort_unstable_by_key(|index| &texts[*index]);
    let mut places = vec![0; texts.len()];
    order.iter().zip(0..).for_each(|(index, place)| places[*index] = place);
    let keys = match texts.len() {
        0 | 1 => vec![0; indices.len()],
        _ => indices.iter().map(|index| places[*index as usize]).collect(),
    };
    let texts =
        LargeStringArray::from_iter_values(order.iter().map(|index| texts[*index].as_str()));
    DictionaryArray::try_new(Int32Array::new(keys.into(), nulls), Arc::new(texts))
}
