//! Tables in memory, stored by column. [`RecordColumns`] builds one of a dataset's tables from any
//! stream, and [`ColumnsWriter`] writes any columns as a Parquet file.
//!
//! ```
//! use cupti_export_parquet::columns::{ColumnsWriter, RecordColumns};
//!
//! # let mut records = cupti_records::specimens::stored(1, 100);
//! let mut kernels = RecordColumns::new("kernels").unwrap();
//! kernels.append(&mut records);
//! let columns = kernels.take();
//! let mut file = ColumnsWriter::new(Vec::new(), "kernels", &columns)?;
//! file.write(&columns)?;
//! assert!(file.finish()?.starts_with(b"PAR1"));
//! # Ok::<(), std::io::Error>(())
//! ```

mod records;
mod writer;

use cupti_records::Name;

pub use self::records::RecordColumns;
pub use self::writer::ColumnsWriter;
use crate::encoding::dictionary::Dictionary;
use crate::file::pandas;
pub use crate::schema::Type;
use crate::schema::{Column as Declaration, Put};

/// One column's values.
///
/// Many columns are null or 0 throughout, and those take no memory.
#[derive(Clone, Debug)]
pub struct Column {
    declaration: Declaration,
    rows: usize,
    /// The values, without any trailing zeros.
    bits: Vec<i64>,
    /// A bit for each row that has a value, without the trailing nulls.
    present: Vec<u64>,
    nulls: usize,
    texts: Dictionary<Name>,
    is_skipped: bool,
}

/// What a [`Column`] holds, laid out as Arrow does.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Values {
    /// For each row an integer, a boolean as 0 or 1, the bits of a float, or an index into
    /// [`texts`](Self::texts). A null has 0.
    pub bits: Vec<i64>,
    /// A bit for each row, from the lowest, that is set if the row has a value. It is `None` if all do.
    pub present: Option<Vec<u64>>,
    /// The distinct texts.
    pub texts: Vec<Name>,
}

impl Column {
    /// A column with no rows yet. Unless it is `nullable`, it must be given no null.
    pub fn new(name: &'static str, type_: Type, nullable: bool) -> Self {
        let declaration = Declaration { name, type_, nullable, derived: false };
        let (rows, bits, present, nulls, texts, is_skipped) = Default::default();
        Self { declaration, rows, bits, present, nulls, texts, is_skipped }
    }

    /// Its name.
    pub fn name(&self) -> &'static str {
        self.declaration.name
    }

    /// Its type.
    pub fn type_(&self) -> Type {
        self.declaration.type_
    }

    /// Whether it may have nulls.
    pub fn is_nullable(&self) -> bool {
        self.declaration.nullable
    }

    /// Whether pandas needs one of its nullable types for this column, to keep the values exact.
    pub fn is_masked_in_pandas(&self) -> bool {
        pandas::is_masked(self.declaration)
    }

    /// How many rows it has.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// Appends a null.
    pub fn push_null(&mut self) {
        self.null();
    }

    /// Appends a value to a column of integers.
    pub fn push_int(&mut self, value: i64) {
        self.bits(value);
    }

    /// Appends a value to a column of floats.
    pub fn push_float(&mut self, value: f64) {
        self.bits(value.to_bits() as i64);
    }

    /// Appends a value to a column of text.
    pub fn push_text(&mut self, value: &Name) {
        self.text(value);
    }

    /// Its values.
    pub fn into_values(self) -> Values {
        let present = (self.nulls > 0).then(|| padded(self.present, self.rows.div_ceil(64)));
        Values { bits: padded(self.bits, self.rows), present, texts: self.texts.entries }
    }

    /// The bits of a row, unless it is null.
    fn get(&self, row: usize) -> Option<i64> {
        let is_present = self.present.get(row / 64).is_some_and(|word| word >> (row % 64) & 1 == 1);
        (is_present || !self.is_nullable()).then(|| self.bits.get(row).copied().unwrap_or(0))
    }

    /// Takes the column, and leaves an empty one of the same name and type.
    fn take(&mut self) -> Self {
        let empty = Self::new(self.name(), self.type_(), self.is_nullable());
        std::mem::replace(self, empty)
    }
}

/// `values` with zeros up to `length`. Memory that has only zeros is not touched.
fn padded<T: Clone + Default>(mut values: Vec<T>, length: usize) -> Vec<T> {
    if values.is_empty() {
        return vec![T::default(); length];
    }
    values.resize(length, T::default());
    values
}

impl Put for Column {
    #[inline(always)]
    fn bits(&mut self, bits: i64) {
        let row = self.rows;
        self.rows += 1;
        if self.is_skipped {
            return;
        }
        if bits != 0 {
            if self.bits.len() < row {
                self.bits.resize(row, 0);
            }
            self.bits.push(bits);
        }
        if self.declaration.nullable {
            if self.present.len() <= row / 64 {
                self.present.resize(row / 64 + 1, 0);
            }
            self.present[row / 64] |= 1 << (row % 64);
        }
    }

    #[inline(always)]
    fn text(&mut self, text: &Name) {
        let index = if self.is_skipped { 0 } else { self.texts.index(text) };
        self.bits(index.into());
    }

    #[inline(always)]
    fn label(&mut self, variant: usize, label: &'static str) {
        let index = self.texts.label(variant, label);
        self.bits(index.into());
    }

    #[inline(always)]
    fn null(&mut self) {
        self.rows += 1;
        self.nulls += 1;
    }
}

/// The entry for an Arrow schema's metadata that makes pandas keep these columns' integers exact.
pub fn pandas_metadata(columns: &[Column]) -> (&'static str, String) {
    (pandas::KEY, pandas::metadata(columns.iter().map(|column| column.declaration)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(Config {
            rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default()
        })]

        #[test]
        fn any_runs_of_nulls_and_zeros_come_back(
            runs in prop::collection::vec((prop::option::of(-1i64..2), 1usize..150), 0..6)
        ) {
            let given = runs.iter().flat_map(|&(value, count)| std::iter::repeat_n(value, count));
            let (given, mut column) = (Vec::from_iter(given), Column::new("x", Type::Int, true));
            for value in &given {
                match value {
                    Some(value) => column.push_int(*value),
                    None => column.push_null(),
                }
            }
            prop_assert_eq!(&Vec::from_iter((0..column.rows()).map(|row| column.get(row))), &given);
            let Values { bits, present, .. } = column.into_values();
            let has = |row: usize| present.as_ref().is_none_or(|it| it[row / 64] >> (row % 64) & 1 == 1);
            let found = bits.iter().enumerate().map(|(row, bits)| has(row).then_some(*bits));
            prop_assert_eq!(Vec::from_iter(found), given);
        }
    }
}
