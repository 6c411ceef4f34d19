//! One column of another program's file, converted to the type that the table gives it.

use cupti_records::{Interner, Name};
use parquet::basic::{ConvertedType, LogicalType, TimeUnit};
use parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use parquet::data_type::DataType;
use parquet::errors::{ParquetError, Result};
use parquet::schema::types::ColumnDescriptor;

use crate::schema::Type;

/// A float has whole numbers exactly up to this.
const EXACT_FLOATS: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Value {
    Null,
    /// The bits to pass to [`Cell::get`](crate::schema::Cell::get).
    Bits(i64),
    /// Such as a fraction where a whole number belongs.
    Impossible,
    /// Such as text where a number belongs.
    WrongType,
}

pub(super) struct ForeignColumn {
    /// Its place in the file.
    pub index: usize,
    wanted: Type,
    is_nullable: bool,
    is_unsigned: bool,
    /// The factor that a stored integer is multiplied by. It is `None` for a decimal type with a
    /// fraction.
    factor: Option<i64>,
    /// The values of the rows that were last read, and the texts that they refer to.
    pub values: Vec<Value>,
    pub texts: Vec<Name>,
    /// Whether whole numbers came as floats that are too large to be exact.
    pub is_rounded: bool,
}

impl ForeignColumn {
    pub fn new(index: usize, stored: &ColumnDescriptor, wanted: Type) -> Self {
        let factor = match (stored.logical_type_ref(), stored.converted_type()) {
            (Some(LogicalType::Timestamp(time)), _) if time.unit == TimeUnit::NANOS => Some(1),
            (_, ConvertedType::TIMESTAMP_MICROS) => Some(1_000),
            (_, ConvertedType::TIMESTAMP_MILLIS) => Some(1_000_000),
            (Some(LogicalType::Timestamp(time)), _) => {
                Some(if time.unit == TimeUnit::MICROS { 1_000 } else { 1_000_000 })
            }
            _ => (stored.type_scale() <= 0).then_some(1),
        };
        Self {
            index,
            wanted,
            is_nullable: stored.max_def_level() > 0,
            is_unsigned: stored.converted_type() == ConvertedType::UINT_32,
            factor,
            values: Vec::new(),
            texts: Vec::new(),
            is_rounded: false,
        }
    }

    /// Replaces its values with the next `rows` of `reader`.
    pub fn read(
        &mut self,
        reader: &mut ColumnReader,
        rows: usize,
        names: &mut Interner,
    ) -> Result<()> {
        self.texts.clear();
        match reader {
            ColumnReader::BoolColumnReader(it) => {
                self.fill(it, rows, |this, value| this.integer(value.into()))
            }
            ColumnReader::Int32ColumnReader(it) => self.fill(it, rows, |this, value| {
                this.integer(if this.is_unsigned {
                    value.cast_unsigned().into()
                } else {
                    value.into()
                })
            }),
            ColumnReader::Int64ColumnReader(it) => {
                self.fill(it, rows, |this, value| this.integer(value))
            }
            ColumnReader::FloatColumnReader(it) => {
                self.fill(it, rows, |this, value| this.float(value.into()))
            }
            ColumnReader::DoubleColumnReader(it) => self.fill(it, rows, Self::float),
            ColumnReader::ByteArrayColumnReader(it) => {
                self.fill(it, rows, |this, value| this.text(names.intern(value.data())))
            }
            ColumnReader::Int96ColumnReader(it) => {
                self.fill(it, rows, |this, value| this.integer(value.to_nanos()))
            }
            ColumnReader::FixedLenByteArrayColumnReader(it) => {
                self.fill(it, rows, |_, _| Value::WrongType)
            }
        }
    }

    fn fill<T: DataType>(
        &mut self,
        reader: &mut ColumnReaderImpl<T>,
        rows: usize,
        mut convert: impl FnMut(&mut Self, T::T) -> Value,
    ) -> Result<()> {
        let (mut levels, mut stored) = (Vec::new(), Vec::new());
        let wanted_levels = self.is_nullable.then_some(&mut levels);
        if reader.read_records(rows, wanted_levels, None, &mut stored)?.0 != rows {
            return Err(ParquetError::EOF("a column has too few rows".into()));
        }
        let mut stored = stored.into_iter();
        self.values.clear();
        for row in 0..rows {
            let value = if levels.get(row) == Some(&0) { None } else { stored.next() };
            let value = value.map_or(Value::Null, |value| convert(self, value));
            self.values.push(value);
        }
        Ok(())
    }

    fn integer(&self, value: i64) -> Value {
        let Some(factor) = self.factor else { return Value::WrongType };
        match self.wanted {
            Type::Int | Type::Bool => {
                value.checked_mul(factor).map_or(Value::Impossible, Value::Bits)
            }
            Type::Float => Value::Bits((value as f64).to_bits() as i64),
            Type::Text => Value::WrongType,
        }
    }

    /// pandas makes floats of the integers of a column with nulls, and NaNs of the nulls.
    fn float(&mut self, value: f64) -> Value {
        match self.wanted {
            Type::Float => Value::Bits(value.to_bits() as i64),
            _ if value.is_nan() => Value::Null,
            Type::Text => Value::WrongType,
            _ if value.fract() != 0.0 || value.abs() > i64::MAX as f64 => Value::Impossible,
            _ => {
                self.is_rounded |= value.abs() > EXACT_FLOATS;
                Value::Bits(value as i64)
            }
        }
    }

    fn text(&mut self, text: Name) -> Value {
        if self.wanted != Type::Text {
            return Value::WrongType;
        }
        self.texts.push(text);
        Value::Bits(self.texts.len() as i64 - 1)
    }
}
