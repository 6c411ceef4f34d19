//! Merges sorted files into one ordered stream. A file is opened only when the stream reaches its
//! first record.

use std::cmp::{Ordering, Reverse};
use std::path::PathBuf;
use std::sync::Arc;

use cupti_records::sorting::{self, SortedRun};
use cupti_records::{Needs, Record, Span};

use crate::Error;
use crate::file::{Extent, FileReader, Footer};
use crate::schema::{Table, order};

/// How many of the files that are being merged keep their file descriptor, so that they can be read
/// to the end even if they expire meanwhile. The others are reopened for each row group.
const MAX_DESCRIPTORS: usize = 16;

/// A file, and what its footer says of the row groups that are needed.
#[derive(Clone, Debug)]
pub(super) struct Run {
    pub table: Table,
    pub path: PathBuf,
    pub rows: u64,
    pub first_start_ns: i64,
    pub last_start_ns: i64,
    /// The extents of all its row groups, needed or not.
    extents: Arc<[Extent]>,
}

impl Run {
    /// The whole file, unless it has no rows.
    pub fn new(table: Table, footer: &Footer) -> Option<Self> {
        let (path, extents) = (footer.path.clone(), footer.extents.as_slice().into());
        Self { table, path, rows: 0, first_start_ns: 0, last_start_ns: 0, extents }
            .narrowed(&Needs::ALL)
    }

    /// `None` if the file has nothing in the time that is needed.
    pub fn narrowed(&self, needs: &Needs) -> Option<Self> {
        let table = self.table;
        let needs = if table.is_essential() { &Needs::ALL } else { needs };
        let extents = || self.extents.iter().filter(|extent| extent.is_needed(table, needs));
        Some(Self {
            table,
            rows: extents().map(|extent| extent.rows as u64).sum(),
            first_start_ns: extents().map(|extent| extent.first_start_ns).min()?,
            last_start_ns: extents().map(|extent| extent.last_start_ns).max()?,
            path: self.path.clone(),
            extents: self.extents.clone(),
        })
    }
}

#[derive(Debug)]
pub(super) struct Merge {
    needs: Needs,
    /// The files that are not open yet, the earliest last. Each has its index in the listing, which
    /// breaks ties.
    waiting: Vec<(usize, Run)>,
    cursors: sorting::Merge<Box<Cursor>>,
    /// How many rows of files have been read or passed over.
    pub rows_read: u64,
}

/// The next record of a file, or one that is in no file.
#[derive(Debug)]
#[allow(clippy::large_enum_variant, reason = "it is boxed as a whole")]
enum Cursor {
    Row { reader: FileReader, place: usize },
    Loose(Record),
}

impl Merge {
    /// A merge of `runs` and of a few more `records`.
    pub fn new(runs: Vec<Run>, records: Vec<Record>, needs: Needs) -> Self {
        let mut waiting = Vec::from_iter(runs.into_iter().enumerate());
        waiting.sort_by_key(|(_, run)| Reverse(run.first_start_ns));
        let mut cursors = sorting::Merge::new();
        for record in records {
            let start_ns = record.span().map_or(i64::MIN, Span::start_ns);
            cursors.push(start_ns, Box::new(Cursor::Loose(record)));
        }
        Self { needs, waiting, cursors, rows_read: 0 }
    }

    /// The next `count` records, or fewer at the end.
    pub fn take(&mut self, count: usize) -> Result<Vec<Record>, Error> {
        let mut records = Vec::with_capacity(count);
        while records.len() < count {
            let now_ns = self.cursors.next_start_ns().unwrap_or(i64::MAX);
            if let Some((place, run)) = self.waiting.pop_if(|(_, run)| run.first_start_ns <= now_ns)
            {
                self.open(place, &run)?;
                continue;
            }
            let Some(mut earliest) = self.cursors.earliest() else { break };
            let next_ns = match &mut **earliest.run() {
                Cursor::Row { reader, .. } => {
                    reader.read(&mut records)?;
                    reader.advance(&mut self.rows_read)?
                }
                Cursor::Loose(record) => {
                    records.push(record.clone());
                    None
                }
            };
            earliest.advance_to(next_ns);
        }
        Ok(records)
    }

    #[cold]
    fn open(&mut self, place: usize, run: &Run) -> Result<(), Error> {
        let mut reader = FileReader::new(run.table, Footer::open(&run.path)?, &self.needs)?;
        if let Some(start_ns) = reader.advance(&mut self.rows_read)? {
            if self.cursors.len() >= MAX_DESCRIPTORS {
                reader.close();
            }
            self.cursors.push(start_ns, Box::new(Cursor::Row { reader, place }));
        }
        Ok(())
    }
}

impl SortedRun for Cursor {
    #[cold]
    fn break_tie(&self, other: &Self) -> Ordering {
        let key = |cursor: &Self| match cursor {
            Self::Row { reader, place } => (order(&reader.peek()), *place),
            Self::Loose(record) => (order(record), usize::MAX),
        };
        key(self).cmp(&key(other))
    }
}
