//! Decodes one column of a row group, a few rows at a time.

use std::sync::Arc;

use bytes::Bytes;
use cupti_records::Name;
use parquet::basic::{Compression, Encoding};
use parquet::column::page::{Page, PageReader};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::serialized_reader::SerializedPageReader;

use crate::encoding::{bits, delta, hybrid};
use crate::schema::{Cell, Column, Type};

/// How many rows are decoded together: few enough for all the columns to stay in the cache.
pub const STRIDE: usize = 256;

/// One column's pages, and its values in the current stride.
#[derive(Debug)]
pub struct ColumnReader {
    present: [bool; STRIDE],
    values: [i64; STRIDE],
    texts: Vec<Name>,
    /// The value that fills all of `values`, if they are all equal. A constant column is then
    /// filled only once.
    filled: Option<i64>,
    levels: Option<hybrid::Decoder>,
    decoder: Decoder,
}

#[derive(Debug)]
enum Decoder {
    Plain {
        data: Bytes,
        bit: usize,
        width: u32,
    },
    Delta(delta::Decoder),
    /// Dictionary indices, and the numbers that they refer to. For text, the index itself is the
    /// value.
    Dictionary(hybrid::Decoder, Vec<i64>),
}

impl ColumnReader {
    /// Reads and checks the pages of `chunk`, which are `bytes` and have `rows` rows.
    pub fn open(
        bytes: Bytes,
        chunk: &ColumnChunkMetaData,
        column: Column,
        rows: usize,
    ) -> Option<Self> {
        let mut pages = pages(bytes, chunk, rows)?;
        let mut page = pages.get_next_page().ok()??;
        let (mut texts, mut numbers) = (Vec::new(), Vec::new());
        if let Page::DictionaryPage { buf, .. } = &page {
            if column.type_ == Type::Text {
                texts = plain_texts(buf)?;
                numbers.extend(0..texts.len() as i64);
            } else {
                numbers.extend(buf.as_chunks().0.iter().map(|bytes| i64::from_le_bytes(*bytes)));
            }
            page = pages.get_next_page().ok()??;
        }
        let Page::DataPage { buf: mut data, encoding, num_values, .. } = page else { return None };
        let mut levels = None;
        if column.nullable {
            let end = 4 + u32::from_le_bytes(*data.first_chunk()?) as usize;
            levels = Some(hybrid::Decoder::new(data.slice_ref(data.get(4..end)?), 1)?);
            data = data.slice(end..);
        }
        let decoder = match (encoding, column.type_) {
            (Encoding::RLE_DICTIONARY, _) => {
                let width = *data.first()?;
                Decoder::Dictionary(hybrid::Decoder::new(data.slice(1..), width.into())?, numbers)
            }
            (Encoding::DELTA_BINARY_PACKED, Type::Int) => {
                Decoder::Delta(delta::Decoder::new(data)?)
            }
            (Encoding::PLAIN, Type::Bool) => Decoder::Plain { data, bit: 0, width: 1 },
            // Text is plain only where every row is null.
            (Encoding::PLAIN, _) => Decoder::Plain { data, bit: 0, width: 64 },
            _ => return None,
        };
        let (present, values) = ([true; STRIDE], [0; STRIDE]);
        let reader = Self { present, values, texts, filled: None, levels, decoder };
        (num_values as usize == rows).then_some(reader)
    }

    /// Decodes the next `rows` rows, at most a stride.
    pub fn advance(&mut self, rows: usize) -> Option<()> {
        let Some(levels) = &mut self.levels else { return self.decode(rows) };
        if let Some(level) = levels.repeated(rows) {
            self.present.fill(level != 0);
            return if level == 0 { Some(()) } else { self.decode(rows) };
        }
        let mut read = [0; STRIDE];
        levels.read(&mut read[..rows])?;
        self.present = read.map(|level| level != 0);
        let mut count = self.present.iter().filter(|present| **present).count();
        self.decode(count)?;
        for row in (0..rows).rev().filter(|row| self.present[*row]) {
            count -= 1;
            self.values[row] = self.values[count];
        }
        Some(())
    }

    fn decode(&mut self, count: usize) -> Option<()> {
        let filled = self.filled.take();
        let out = &mut self.values[..count];
        match &mut self.decoder {
            Decoder::Plain { data, bit, width } => {
                bits::unpack(data, *bit, *width, out)?;
                *bit += count * *width as usize;
            }
            Decoder::Delta(decoder) => decoder.read(out)?,
            Decoder::Dictionary(indices, numbers) => {
                if count > 0
                    && let Some(index) = indices.repeated(count)
                {
                    let value = *self.filled.insert(*numbers.get(index as usize)?);
                    if filled != self.filled {
                        self.values.fill(value);
                    }
                } else {
                    indices.read(out)?;
                    for value in out {
                        *value = *numbers.get(*value as usize)?;
                    }
                }
            }
        }
        Some(())
    }

    #[inline(always)]
    pub fn is_null(&self, row: usize) -> bool {
        !self.present[row % STRIDE]
    }

    /// The value in a row of the stride, unless it is one that no `T` can have.
    #[inline(always)]
    pub fn get<T: Cell>(&self, row: usize) -> Option<T> {
        if T::NULL.is_some() && self.is_null(row) {
            return T::NULL;
        }
        T::get(self.values[row % STRIDE], &self.texts)
    }

    /// Like [`get`](Self::get), into `value`.
    #[inline(always)]
    pub fn load<T: Cell>(&self, row: usize, value: &mut T) -> Option<()> {
        if !value.is_already(self.values[row % STRIDE], &self.texts) {
            *value = self.get(row)?;
        }
        Some(())
    }
}

fn pages(
    bytes: Bytes,
    chunk: &ColumnChunkMetaData,
    rows: usize,
) -> Option<SerializedPageReader<Bytes>> {
    // Only compressed pages have a checksum.
    if !matches!(chunk.compression(), Compression::ZSTD(_)) {
        return None;
    }
    let chunk = chunk.clone().into_builder().set_dictionary_page_offset(None);
    let chunk = chunk.set_data_page_offset(0).build().ok()?;
    SerializedPageReader::new(Arc::new(bytes), &chunk, rows, None).ok()
}

fn plain_texts(mut data: &[u8]) -> Option<Vec<Name>> {
    let mut texts = Vec::new();
    while let Some((length, rest)) = data.split_first_chunk() {
        let (text, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        texts.push(Name::from_bytes(text));
        data = rest;
    }
    Some(texts)
}
