//! Sorts the records between two commits into staged files, in bounded memory.
//!
//! Each table of each process has its own [`TableBuffer`], because those records arrive nearly in
//! order and their ids count up, which compresses well. When a buffer writes a row group, it holds
//! back its newest records, so that most late records can still be sorted into the same file. A
//! record that starts before the end of what is already written goes to a separate file.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use cupti_records::sorting::{Order, ReorderBuffer};
use cupti_records::{Kind, ProcessId, Record, Span};
use foldhash::HashMap;

use super::retention::Contents;
use crate::Error;
use crate::file::{Encoder, FileWriter, GROUP_ROWS, Written};
use crate::layout::{FileId, Layout};
use crate::schema::Table;

/// How many records a buffer holds back when it writes a row group.
const HELD_BACK: usize = GROUP_ROWS / 4;
/// The most records in all the buffers together.
const MAX_BUFFERED: usize = 4 * GROUP_ROWS;
/// Past this many buffers, further processes share one for each table. Otherwise row groups would
/// get small.
const MAX_BUFFERS: usize = 64;
/// Buffers with fewer records than this share one file per table, because small files compress
/// badly.
const MIN_FILE_ROWS: usize = 2048;
/// An estimate of a record's size on disk, for records that are not encoded yet.
const BYTES_PER_RECORD: u64 = 5;

pub(super) struct Part {
    files: Files,
    buffers: Vec<TableBuffer>,
    routes: HashMap<(Table, ProcessId), Route>,
    buffered: usize,
    /// The files for descriptions that are no longer current, and their row counts by process id.
    described: BTreeMap<Table, FileWriter>,
    described_rows: BTreeMap<i64, u64>,
}

/// Which buffer takes one process's records of one table, with their count and their latest start
/// and end.
struct Route {
    buffer: usize,
    count: u64,
    start_ns: i64,
    end_ns: i64,
}

struct TableBuffer {
    table: Table,
    pending: ReorderBuffer<Record, RowOrder>,
    /// Records that start too early to be appended to `file`.
    late: Vec<Record>,
    file: Option<FileWriter>,
    last_written_ns: Option<i64>,
}

/// The order of the rows in a file.
struct RowOrder;

impl Order<Record> for RowOrder {
    #[inline]
    fn key(record: &Record) -> impl Ord + use<> {
        crate::schema::order(record)
    }
}

/// Names and keeps the part's files.
struct Files {
    layout: Layout,
    writer: String,
    part: u64,
    begun: usize,
    written: Vec<Written>,
}

impl Part {
    pub fn new(layout: Layout, writer: String, part: u64) -> Self {
        let files = Files { layout, writer, part, begun: 0, written: Vec::new() };
        let (buffers, routes, described, described_rows) = Default::default();
        Self { files, buffers, routes, buffered: 0, described, described_rows }
    }

    pub fn is_empty(&self) -> bool {
        self.buffers.is_empty() && self.described.is_empty() && self.files.written.is_empty()
    }

    /// About how large its files would be if it ended now.
    pub fn bytes(&self) -> u64 {
        let open = self.buffers.iter().filter_map(|buffer| buffer.file.as_ref());
        let open = open.chain(self.described.values()).map(FileWriter::bytes);
        let written = self.files.written.iter().map(|file| file.bytes);
        open.chain(written).sum::<u64>() + self.buffered as u64 * BYTES_PER_RECORD
    }

    #[inline]
    pub fn push(
        &mut self,
        table: Table,
        span: Span,
        record: Record,
        encoder: &mut Encoder,
    ) -> Result<(), Error> {
        let buffers = &mut self.buffers;
        let route = self.routes.entry((table, record.process()));
        let route = route.or_insert_with(|| Route {
            buffer: buffer_for(table, buffers),
            count: 0,
            start_ns: 0,
            end_ns: 0,
        });
        (route.count, route.end_ns) = (route.count + 1, route.end_ns.max(span.end_ns()));
        route.start_ns = route.start_ns.max(span.start_ns());
        let buffer = &mut buffers[route.buffer];
        if buffer.pending.len() == MIN_FILE_ROWS {
            // Memory that is never touched costs nothing, and growing by steps costs page faults.
            buffer.pending.reserve_exact(GROUP_ROWS + HELD_BACK - MIN_FILE_ROWS);
        }
        if Some(span.start_ns()) <= buffer.last_written_ns {
            buffer.late.push(record);
        } else {
            buffer.pending.push(record);
        }
        self.buffered += 1;
        if buffer.pending.len() >= GROUP_ROWS + HELD_BACK || buffer.late.len() >= GROUP_ROWS {
            self.buffered -= buffer.write_some(&mut self.files, encoder)?;
        } else if self.buffered > MAX_BUFFERED
            && let Some(fullest) =
                buffers.iter_mut().max_by_key(|it| it.pending.len() + it.late.len())
        {
            self.buffered -= fullest.write_some(&mut self.files, encoder)?;
            fullest.pending.shrink_to_fit();
            fullest.late.shrink_to_fit();
        }
        Ok(())
    }

    /// Writes descriptions to a file of this part, which is never replaced.
    pub fn describe(
        &mut self,
        table: Table,
        records: &mut [Record],
        encoder: &mut Encoder,
    ) -> Result<(), Error> {
        for record in &*records {
            *self.described_rows.entry(record.process().0).or_default() += 1;
        }
        let file = match self.described.entry(table) {
            Entry::Occupied(file) => file.into_mut(),
            Entry::Vacant(place) => place.insert(self.files.begin(table)?),
        };
        file.write(records, encoder)
    }

    /// Writes a whole file, and returns the part's number and the file's number in it.
    pub fn write_file(
        &mut self,
        table: Table,
        records: Vec<Record>,
        encoder: &mut Encoder,
    ) -> Result<(u64, usize), Error> {
        self.files.write_whole(table, records, encoder)?;
        Ok((self.files.part, self.files.begun))
    }

    /// Completes every file, still under its staged name. The stream has got to `latest_ns`.
    pub fn finish(
        mut self,
        latest_ns: i64,
        encoder: &mut Encoder,
    ) -> Result<(Vec<Written>, Contents), Error> {
        let mut contents = Contents { number: self.files.part, ..Contents::default() };
        let routes = || self.routes.iter().filter(|((table, _), _)| !table.is_essential());
        let is_sample = |table: &Table| matches!(table.kind, Kind::HostSample | Kind::HealthSample);
        contents.only_samples =
            routes().all(|((table, _), _)| is_sample(table)) && self.described.is_empty();
        for ((table, process), route) in routes() {
            *contents.records.entry(process.0).or_default() += route.count;
            if contents.only_samples || !is_sample(table) {
                contents.start_ns = contents.start_ns.max(route.start_ns);
            }
            contents.end_ns = contents.end_ns.max(route.end_ns);
        }
        if !self.described.is_empty() {
            // Descriptions have no times, and must outlast the records that came before them.
            contents.end_ns = contents.end_ns.max(latest_ns);
            if contents.start_ns == 0 {
                contents.start_ns = latest_ns;
            }
        }
        for (process, count) in self.described_rows {
            *contents.records.entry(process).or_default() += count;
        }
        for file in self.described.into_values() {
            self.files.written.push(file.finish()?);
        }
        self.buffers.sort_by_key(|buffer| buffer.table);
        for buffers in self.buffers.chunk_by_mut(|a, b| a.table == b.table) {
            let (table, mut rest) = (buffers[0].table, Vec::new());
            for buffer in buffers {
                let mut pending = std::mem::take(&mut buffer.pending).into_unsorted();
                rest.append(&mut buffer.late);
                if let Some(file) = buffer.file.take() {
                    self.files.complete(file, &mut pending, encoder)?;
                } else if pending.len() >= MIN_FILE_ROWS {
                    self.files.write_whole(table, pending, encoder)?;
                } else {
                    rest.append(&mut pending);
                }
            }
            if !rest.is_empty() {
                self.files.write_whole(table, rest, encoder)?;
            }
        }
        let expires_with_it =
            |file: &&Written| file.table.expires() && !file.table.is_call_stacks();
        for file in self.files.written.iter().filter(expires_with_it) {
            contents.bytes += file.bytes;
            contents.tables.add(file.table, file.rows);
        }
        Ok((self.files.written, contents))
    }
}

/// The index of the buffer for a process that is new to `table`.
#[cold]
fn buffer_for(table: Table, buffers: &mut Vec<TableBuffer>) -> usize {
    let shared = buffers.iter().rposition(|buffer| buffer.table == table);
    shared.filter(|_| buffers.len() >= MAX_BUFFERS).unwrap_or_else(|| {
        let (pending, late) = Default::default();
        buffers.push(TableBuffer { table, pending, late, file: None, last_written_ns: None });
        buffers.len() - 1
    })
}

impl TableBuffer {
    /// Writes out the late records or most of the pending ones, whichever are more, and returns how
    /// many it wrote.
    #[cold]
    fn write_some(&mut self, files: &mut Files, encoder: &mut Encoder) -> Result<usize, Error> {
        let late = self.late.len();
        if late >= self.pending.len() {
            let file = files.begin(self.table)?;
            files.complete(file, &mut self.late, encoder)?;
            // Keep the capacity, because growing it again would cost page faults.
            self.late.clear();
            return Ok(late);
        }
        let rows = self.pending.len() - self.pending.len() / (GROUP_ROWS / HELD_BACK + 1);
        let file = match &mut self.file {
            Some(file) => file,
            None => self.file.insert(files.begin(self.table)?),
        };
        let write = |records: &mut [Record]| {
            file.write(records, encoder)?;
            self.last_written_ns = records[rows - 1].span().map(Span::start_ns);
            Ok(rows)
        };
        self.pending.release_in_place(|_| rows, write)
    }
}

impl Files {
    fn begin(&mut self, table: Table) -> Result<FileWriter, Error> {
        self.begun += 1;
        FileWriter::stage(
            &self.layout,
            table,
            &FileId::in_part(&self.writer, self.part, self.begun),
        )
    }

    fn complete(
        &mut self,
        mut file: FileWriter,
        records: &mut [Record],
        encoder: &mut Encoder,
    ) -> Result<(), Error> {
        sort(records);
        file.write(records, encoder)?;
        self.written.push(file.finish()?);
        Ok(())
    }

    fn write_whole(
        &mut self,
        table: Table,
        mut records: Vec<Record>,
        encoder: &mut Encoder,
    ) -> Result<(), Error> {
        let file = self.begin(table)?;
        self.complete(file, &mut records, encoder)
    }
}

fn sort(records: &mut [Record]) {
    if !records.is_sorted_by_key(crate::schema::order) {
        records.sort_by_cached_key(crate::schema::order);
    }
}
