//! Opens a file, checks that it is one of ours, and says what its row groups cover.

use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};

use cupti_records::Span;
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader, RowGroupMetaData};
use parquet::file::statistics::Statistics;

use super::{GROUP_ROWS, VERSION_KEY};
use crate::{Error, FORMAT_VERSION};

/// An open file and its metadata.
#[derive(Debug)]
pub struct Footer {
    pub path: PathBuf,
    pub(super) file: File,
    pub(super) metadata: ParquetMetaData,
    /// One for each row group.
    pub extents: Vec<Extent>,
}

/// The size of a row group, and bounds on the times in it.
#[derive(Clone, Copy, Debug)]
pub struct Extent {
    pub rows: usize,
    pub first_start_ns: i64,
    pub last_start_ns: i64,
    pub end_ns: i64,
}

impl Extent {
    pub fn overlaps(&self, window: Option<Span>) -> bool {
        window.is_none_or(|it| self.first_start_ns <= it.end_ns() && it.start_ns() <= self.end_ns)
    }
}

impl Footer {
    pub fn open(path: &Path) -> Result<Self, Error> {
        let file = File::open(path).map_err(Error::reading(path))?;
        let damaged = |reason: &str| Error::damaged(path, reason);
        // The parser is not promised to survive every damaged footer.
        let parse = AssertUnwindSafe(|| ParquetMetaDataReader::new().parse_and_finish(&file));
        let metadata = catch_unwind(parse).ok().and_then(Result::ok);
        let metadata = metadata.ok_or_else(|| damaged("it does not end in a Parquet footer"))?;
        let mut footer = Self { path: path.into(), file, metadata, extents: Vec::new() };

        match footer.annotation(VERSION_KEY).and_then(|version| version.parse().ok()) {
            Some(..=FORMAT_VERSION) => {}
            Some(version) => return Err(Error::Newer { path: path.into(), version }),
            None => {
                return Err(damaged("it has no format version, as if another program wrote it"));
            }
        }
        let extents = footer.metadata.row_groups().iter().map(extent).collect::<Option<_>>();
        footer.extents =
            extents.ok_or_else(|| damaged("a row group has an impossible size or time"))?;
        let rows: usize = footer.extents.iter().map(|extent| extent.rows).sum();
        if rows as i64 != footer.metadata.file_metadata().num_rows() {
            return Err(damaged("its row groups do not add up"));
        }
        Ok(footer)
    }

    /// The value of one of the footer's keys.
    pub fn annotation(&self, key: &str) -> Option<&str> {
        let entries = self.metadata.file_metadata().key_value_metadata()?;
        entries.iter().find(|entry| entry.key == key)?.value.as_deref()
    }
}

fn extent(group: &RowGroupMetaData) -> Option<Extent> {
    let bounds = |name: &str| {
        let column = group.columns().iter().find(|it| it.column_descr().name() == name)?;
        let Statistics::Int64(statistics) = column.statistics()? else { return None };
        Some((*statistics.min_opt()?, *statistics.max_opt()?))
    };
    let rows = usize::try_from(group.num_rows()).ok().filter(|rows| *rows <= GROUP_ROWS)?;
    // Descriptions have no durations, and come before all else.
    let times = bounds("start_ns").zip(bounds("duration_ns"));
    let ((first_start_ns, last_start_ns), (_, longest)) =
        times.unwrap_or(((i64::MIN, i64::MIN), (0, 0)));
    let end_ns = if times.is_some() { last_start_ns.saturating_add(longest) } else { i64::MAX };
    let extent = Extent { rows, first_start_ns, last_start_ns, end_ns };
    (first_start_ns <= last_start_ns).then_some(extent)
}
