//! Gathers one column of a row group, and turns it into pages.

use bytes::Bytes;
use cupti_records::Name;
use parquet::basic::{Compression, Encoding};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::Result;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::statistics::Statistics;
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;
use zstd::bulk::Compressor;

use crate::encoding::dictionary::Dictionary;
use crate::encoding::{bits, delta, hybrid};
use crate::schema::{Column, Put, Type};

/// The values of one column. Most columns hold one value throughout, and those are only counted.
#[derive(Debug, Default)]
pub struct ColumnWriter {
    /// The values (for text, their indices in `texts`), except for a trailing run of `repeats`
    /// copies of `last`.
    values: Vec<i64>,
    last: i64,
    repeats: usize,
    /// Which rows have a value, up to the last change from null to not null.
    present: Vec<bool>,
    /// How many of the entries in `present` are true.
    marked: usize,
    trailing_nulls: usize,
    texts: Dictionary<Name>,
}

impl Put for ColumnWriter {
    #[inline(always)]
    fn bits(&mut self, bits: i64) {
        if self.trailing_nulls > 0 {
            self.mark_nulls();
        }
        if !self.values.is_empty() {
            self.values.push(bits);
        } else if bits == self.last {
            self.repeats += 1;
        } else {
            self.first_change(bits);
        }
    }

    #[inline(always)]
    fn text(&mut self, text: &Name) {
        let index = self.texts.index(text);
        self.bits(index.into());
    }

    #[inline(always)]
    fn label(&mut self, variant: usize, label: &'static str) {
        let index = self.texts.label(variant, label);
        self.bits(index.into());
    }

    #[inline(always)]
    fn null(&mut self) {
        self.trailing_nulls += 1;
    }
}

impl ColumnWriter {
    /// How many rows are not null.
    fn count(&self) -> usize {
        self.values.len() + self.repeats
    }

    #[cold]
    fn first_change(&mut self, bits: i64) {
        if self.repeats == 0 {
            (self.last, self.repeats) = (bits, 1);
        } else {
            self.values.resize(std::mem::take(&mut self.repeats), self.last);
            self.values.push(bits);
        }
    }

    fn mark_nulls(&mut self) {
        self.present.extend(std::iter::repeat_n(true, self.count() - self.marked));
        self.present.extend(std::iter::repeat_n(false, std::mem::take(&mut self.trailing_nulls)));
        self.marked = self.count();
    }

    /// Turns the `rows` rows gathered into a column chunk, and starts afresh.
    pub fn finish(
        &mut self,
        rows: usize,
        column: Column,
        descriptor: ColumnDescPtr,
        compressor: &mut Compressor<'_>,
    ) -> Result<(Bytes, ColumnCloseResult)> {
        let mut data = if column.nullable { self.levels(rows) } else { Vec::new() };
        let (encoding, dictionary) = self.encode(column.type_, &mut data);

        let mut chunk = TrackedWrite::new(Vec::new());
        let mut write = |plain: &[u8], page: &dyn Fn(Bytes) -> Page| {
            let page = CompressedPage::new(page(compressor.compress(plain)?.into()), plain.len());
            SerializedPageWriter::new(&mut chunk).write_page(page)
        };
        let mut encodings = vec![Encoding::RLE, encoding];
        let mut plain_bytes = 0;
        if let Some((plain, entries)) = &dictionary {
            let (num_values, encoding) = (*entries as u32, Encoding::PLAIN);
            let page = |buf| Page::DictionaryPage { buf, num_values, encoding, is_sorted: false };
            plain_bytes = write(plain, &page)?.uncompressed_size;
            encodings.push(encoding);
        }
        let page = write(&data, &|buf| Page::DataPage {
            buf,
            num_values: rows as u32,
            encoding,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        })?;
        let chunk = Bytes::from(chunk.into_inner()?);

        let mut metadata = ColumnChunkMetaData::builder(descriptor)
            .set_encodings(encodings)
            .set_compression(Compression::ZSTD(Default::default()))
            .set_num_values(rows as i64)
            .set_total_compressed_size(chunk.len() as i64)
            .set_total_uncompressed_size((plain_bytes + page.uncompressed_size) as i64)
            .set_dictionary_page_offset(dictionary.map(|_| 0))
            .set_data_page_offset(page.offset as i64);
        if column.type_ == Type::Int {
            metadata = metadata.set_statistics(self.statistics(rows));
        }
        let closed = ColumnCloseResult {
            bytes_written: chunk.len() as u64,
            rows_written: rows as u64,
            metadata: metadata.build()?,
            bloom_filter: None,
            column_index: None,
            offset_index: None,
        };
        self.values.clear();
        *self = Self { values: std::mem::take(&mut self.values), ..Self::default() };
        Ok((chunk, closed))
    }

    /// Parquet's definition levels, which say which rows have a value, preceded by their length in
    /// bytes.
    fn levels(&mut self, rows: usize) -> Vec<u8> {
        let mut levels = Vec::new();
        if self.count() == 0 || self.count() == rows {
            hybrid::run((self.count() > 0).into(), rows, 1, &mut levels);
        } else {
            self.mark_nulls();
            hybrid::encode(&self.present, 1, &mut levels);
        }
        [&(levels.len() as u32).to_le_bytes(), levels.as_slice()].concat()
    }

    /// Appends the values to `data`. Gives their encoding, and the dictionary with its length.
    fn encode(&mut self, type_: Type, data: &mut Vec<u8>) -> (Encoding, Option<(Vec<u8>, usize)>) {
        let mut dictionary = Vec::new();
        if type_ == Type::Bool || self.count() == 0 {
            let repeated = std::iter::repeat_n(&self.last, self.repeats);
            bits::pack(self.values.iter().chain(repeated).map(|bit| *bit as u64), 1, data);
            return (Encoding::PLAIN, None);
        }
        let entries = if type_ == Type::Text {
            for text in &self.texts.entries {
                dictionary.extend((text.len() as u32).to_le_bytes());
                dictionary.extend(text.as_bytes());
            }
            self.put_indices(&self.values, self.texts.entries.len(), data)
        } else if let Some((numbers, indices)) = self.few_distinct() {
            dictionary.extend(numbers.iter().flat_map(|number| number.to_le_bytes()));
            self.put_indices(&indices, numbers.len(), data)
        } else if type_ == Type::Int {
            delta::encode(&self.values, data);
            return (Encoding::DELTA_BINARY_PACKED, None);
        } else {
            data.extend(self.values.iter().flat_map(|bits| bits.to_le_bytes()));
            return (Encoding::PLAIN, None);
        };
        (Encoding::RLE_DICTIONARY, Some((dictionary, entries)))
    }

    /// The distinct numbers and each value's index among them, if a dictionary would pay.
    fn few_distinct(&self) -> Option<(Vec<i64>, Vec<u32>)> {
        if self.values.is_empty() {
            return Some((vec![self.last], Vec::new()));
        }
        let most = self.values.len() / 8 + 4;
        let mut numbers = Dictionary::default();
        let mut indices = Vec::with_capacity(self.values.len());
        for values in self.values.chunks(256) {
            indices.extend(values.iter().map(|value| numbers.index(value)));
            if numbers.entries.len() > most {
                return None;
            }
        }
        Some((numbers.entries, indices))
    }

    fn put_indices<T>(&self, indices: &[T], entries: usize, data: &mut Vec<u8>) -> usize
    where
        T: Copy + PartialEq + Into<i64>,
    {
        // With byte-aligned indices, the compressor can find the repeats that the program's loop
        // causes.
        let width = (usize::BITS - (entries - 1).leading_zeros()).max(8);
        data.push(width as u8);
        if indices.is_empty() {
            hybrid::run(0, self.repeats, width, data);
        } else {
            hybrid::encode(indices, width, data);
        }
        entries
    }

    fn statistics(&self, rows: usize) -> Statistics {
        let first = self.values.first().copied().or((self.repeats > 0).then_some(self.last));
        let widen = |(least, most): (i64, i64), value: &i64| (least.min(*value), most.max(*value));
        let (least, most) = first.map(|it| self.values.iter().fold((it, it), widen)).unzip();
        Statistics::int64(least, most, None, Some((rows - self.count()) as u64), false)
    }
}
