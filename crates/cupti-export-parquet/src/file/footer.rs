//! Reads a file's footer: which program wrote the file, and which times its row groups cover.

use std::fs::File;
use std::hash::BuildHasher;
use std::io::{self, Read, Seek, SeekFrom};
use std::panic::catch_unwind;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use cupti_records::{Kind, Needs};
use parquet::file::FOOTER_SIZE;
use parquet::file::metadata::{
    ColumnChunkMetaData, FooterTail, ParquetMetaData, ParquetMetaDataReader, RowGroupMetaData,
};
use parquet::file::statistics::Statistics;

use super::{CREATOR, GROUP_ROWS, ID_KEY, VERSION_KEY};
use crate::layout::{self, FileId};
use crate::schema::Table;
use crate::{Error, FORMAT_VERSION};

/// A file and its metadata.
#[derive(Debug)]
pub struct Footer {
    pub path: PathBuf,
    file: Option<File>,
    length: u64,
    pub(super) metadata: ParquetMetaData,
    /// The format's version, or `None` if another program wrote the file.
    pub version: Option<u32>,
    /// A hash of the file's length and footer.
    pub fingerprint: u64,
    /// One for each row group of a file of ours.
    pub extents: Vec<Extent>,
}

/// The size of a row group, and bounds on the times in it.
#[derive(Clone, Copy, Debug)]
pub struct Extent {
    pub rows: usize,
    pub first_start_ns: i64,
    pub last_start_ns: i64,
    pub end_ns: i64,
    /// The earliest start or launch.
    first_launch_ns: i64,
}

impl Extent {
    /// Whether a row group of `table` may have rows in the time that a reader `needs`.
    pub fn is_needed(&self, table: Table, needs: &Needs) -> bool {
        let Some(window) = needs.window else { return true };
        let first_ns = if needs.launched_work { self.first_launch_ns } else { self.first_start_ns };
        let may_be_earlier = needs.earlier_ranges && table.kind == Kind::Range;
        first_ns <= window.end_ns() && (may_be_earlier || window.start_ns() <= self.end_ns)
    }
}

impl Footer {
    pub fn open(path: &Path) -> Result<Self, Error> {
        let (file, path) = open_renamed(path)?;
        let path = path.as_path();
        let length = file.metadata().map_err(Error::reading(path))?.len();
        let damaged = |reason: &str| Error::damaged(path, reason);
        let no_footer = || damaged("it does not end in a Parquet footer");
        let read_before = |end: u64, count: usize| {
            let start = end.checked_sub(count as u64).ok_or_else(no_footer)?;
            read_at(&file, start, count).map_err(Error::reading(path))
        };
        let tail = FooterTail::try_from(&read_before(length, FOOTER_SIZE)?[..]);
        let size = tail.map_err(|_| no_footer())?.metadata_length();
        let bytes = read_before(length - FOOTER_SIZE as u64, size)?;
        // The parser may panic on a damaged footer.
        let metadata = catch_unwind(|| ParquetMetaDataReader::decode_metadata(&bytes));
        let mut footer = Self {
            metadata: metadata.ok().and_then(Result::ok).ok_or_else(no_footer)?,
            fingerprint: foldhash::quality::FixedState::default().hash_one((length, &bytes)),
            path: path.into(),
            file: Some(file),
            length,
            version: None,
            extents: Vec::new(),
        };
        let groups = footer.metadata.row_groups().iter();
        let rows: i128 = groups.map(|group| i128::from(group.num_rows())).sum();
        if rows != footer.metadata.file_metadata().num_rows().into() {
            return Err(damaged("its row groups do not add up"));
        }
        if !footer.is_ours() {
            return Ok(footer);
        }

        match footer.annotation(VERSION_KEY).and_then(|version| version.parse().ok()) {
            Some(version @ ..=FORMAT_VERSION) => footer.version = Some(version),
            Some(version) => return Err(Error::Newer { path: path.into(), version }),
            None => return Err(damaged("it has no format version")),
        }
        let extents = footer.metadata.row_groups().iter().map(extent).collect::<Option<_>>();
        footer.extents =
            extents.ok_or_else(|| damaged("a row group has an impossible size or time"))?;
        Ok(footer)
    }

    fn is_ours(&self) -> bool {
        let file = self.metadata.file_metadata();
        // Damage can cut a footer short before the creator. Our schemas are named after their table.
        let has_our_schema = || Table::ALL.iter().any(|it| it.name() == file.schema_descr().name());
        file.created_by().map_or_else(has_our_schema, |creator| creator.starts_with(CREATOR))
    }

    /// The version of a file that has to be one of ours.
    pub(super) fn own_version(&self) -> Result<u32, Error> {
        self.version.ok_or_else(|| Error::damaged(&self.path, "another program wrote it"))
    }

    pub fn rows(&self) -> u64 {
        self.metadata.file_metadata().num_rows().try_into().unwrap_or(0)
    }

    /// The id that its writer gave it. Files of version 1 have none.
    pub fn id(&self) -> Option<FileId> {
        self.version.and(self.annotation(ID_KEY)).and_then(FileId::parse)
    }

    pub fn has_column(&self, name: &str) -> bool {
        self.metadata.file_metadata().schema_descr().columns().iter().any(|it| it.name() == name)
    }

    /// Whether a row has a `pid`, which its writer can only have from the process's description.
    pub fn names_a_process(&self) -> bool {
        self.metadata.row_groups().iter().any(|group| bounds(group, "pid").is_some())
    }

    pub(super) fn close(&mut self) {
        self.file = None;
    }

    /// The pages of `chunk`, taken from the file in one read.
    pub(super) fn read_chunk(&self, chunk: &ColumnChunkMetaData) -> Result<Bytes, Error> {
        let start = chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset());
        let place = u64::try_from(start).ok().zip(u64::try_from(chunk.compressed_size()).ok());
        let Some((start, count)) = place.filter(|(start, count)| start + count <= self.length)
        else {
            return Err(Error::damaged(&self.path, "a column lies outside the file"));
        };
        let bytes = match &self.file {
            Some(file) => read_at(file, start, count as usize),
            None => read_at(&open_renamed(&self.path)?.0, start, count as usize),
        };
        Ok(bytes.map_err(Error::reading(&self.path))?.into())
    }

    /// The value of one of the footer's keys.
    pub fn annotation(&self, key: &str) -> Option<&str> {
        let entries = self.metadata.file_metadata().key_value_metadata()?;
        entries.iter().find(|entry| entry.key == key)?.value.as_deref()
    }
}

/// Opens `path`, or the file that it has become if it was committed but still staged.
fn open_renamed(path: &Path) -> Result<(File, PathBuf), Error> {
    let open = |path: &Path| Ok((File::open(path).map_err(Error::reading(path))?, path.into()));
    open(path).or_else(|error: Error| match layout::final_name(path) {
        Some(path) if error.is_not_found() => open(&path),
        _ => Err(error),
    })
}

/// Reads `count` bytes at `start`. `parquet`'s own reader would duplicate the file descriptor for
/// each read.
fn read_at(mut file: &File, start: u64, count: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; count];
    file.seek(SeekFrom::Start(start))?;
    file.read_exact(&mut bytes).map(|()| bytes)
}

/// The least and the greatest value of an integer column.
fn bounds(group: &RowGroupMetaData, name: &str) -> Option<(i64, i64)> {
    let column = group.columns().iter().find(|it| it.column_descr().name() == name)?;
    let Statistics::Int64(statistics) = column.statistics()? else { return None };
    Some((*statistics.min_opt()?, *statistics.max_opt()?))
}

fn extent(group: &RowGroupMetaData) -> Option<Extent> {
    let rows = usize::try_from(group.num_rows()).ok().filter(|rows| *rows <= GROUP_ROWS)?;
    // Descriptions have no durations, and come before all else.
    let times = bounds(group, "start_ns").zip(bounds(group, "duration_ns"));
    let ((first_start_ns, last_start_ns), (_, longest)) =
        times.unwrap_or(((i64::MIN, i64::MIN), (0, 0)));
    let end_ns = if times.is_some() { last_start_ns.saturating_add(longest) } else { i64::MAX };
    let first_launch_ns =
        bounds(group, "launch_ns").map_or(i64::MAX, |it| it.0).min(first_start_ns);
    let extent = Extent { rows, first_start_ns, last_start_ns, end_ns, first_launch_ns };
    (first_start_ns <= last_start_ns).then_some(extent)
}
