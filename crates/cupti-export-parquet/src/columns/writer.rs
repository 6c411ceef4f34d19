//! Writes columns as a Parquet file that is no part of a dataset.

use std::fmt;
use std::io::{self, Write};

use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use zstd::bulk::Compressor;

use super::{Column, Declaration, Type};
use crate::error::IntoIo;
use crate::file::{ColumnWriter, GROUP_ROWS, begin, write_group};
use crate::schema::Put;

/// This differs from the creator of a dataset's files, so that a file that is moved into a dataset
/// is read as another program's.
const CREATOR: &str = "cuscope-export version ";

/// One Parquet file, written in memory that does not grow with it.
pub struct ColumnsWriter<W: Write> {
    file: SerializedFileWriter<W>,
    declarations: Vec<Declaration>,
    /// The next row group, and its length.
    group: Vec<ColumnWriter>,
    rows: usize,
    compressor: Option<Compressor<'static>>,
}

impl<W: Write + Send> ColumnsWriter<W> {
    /// Begins the table `name`, with columns of the names and types of `like`.
    pub fn new(out: W, name: &str, like: &[Column]) -> io::Result<Self> {
        let declarations = Vec::from_iter(like.iter().map(|column| column.declaration));
        let file = begin(out, name, &declarations, CREATOR, WriterProperties::builder());
        let group = like.iter().map(|_| ColumnWriter::default()).collect();
        Ok(Self {
            file: file.map_err(IntoIo::into_io)?,
            declarations,
            group,
            rows: 0,
            compressor: None,
        })
    }

    /// Appends the rows of `columns`, which are like the first and all of one length.
    pub fn write(&mut self, columns: &[Column]) -> io::Result<()> {
        let (mut first, end) = (0, columns.first().map_or(0, Column::rows));
        while first < end {
            let rows = first..end.min(first + GROUP_ROWS - self.rows);
            for (column, out) in columns.iter().zip(&mut self.group) {
                rows.clone().for_each(|row| match column.get(row) {
                    Some(index) if column.type_() == Type::Text => {
                        out.text(&column.texts.entries[index as usize])
                    }
                    Some(bits) => out.bits(bits),
                    None => out.null(),
                });
            }
            (first, self.rows) = (rows.end, self.rows + rows.len());
            if self.rows == GROUP_ROWS {
                self.end_group().map_err(IntoIo::into_io)?;
            }
        }
        Ok(())
    }

    /// Writes the footer.
    pub fn finish(mut self) -> io::Result<W> {
        let ended = if self.rows > 0 { self.end_group() } else { Ok(()) };
        ended.and_then(|()| self.file.into_inner()).map_err(IntoIo::into_io)
    }

    fn end_group(&mut self) -> Result<(), ParquetError> {
        let values = (self.group.as_mut_slice(), std::mem::take(&mut self.rows));
        write_group(&mut self.file, &self.declarations, values, &mut self.compressor)
    }
}

impl<W: Write> fmt::Debug for ColumnsWriter<W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ColumnsWriter").field("columns", &self.declarations).finish_non_exhaustive()
    }
}
