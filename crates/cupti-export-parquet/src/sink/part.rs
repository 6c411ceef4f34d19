//! The records between two commits, sorted into staged files in bounded memory.
//!
//! Each table of each process has a lane of its own, as its records come nearly in order and its
//! ids count up. A lane holds its newest records back, so that most stragglers still find their
//! place in its file. Those that do not go to a further file.

use cupti_records::{ProcessId, Record, Span};
use foldhash::HashMap;

use super::retention::Contents;
use crate::Error;
use crate::file::{Encoder, FileWriter, GROUP_ROWS, Written};
use crate::layout::Layout;
use crate::schema::Table;

/// How many records a lane holds back when it writes a row group.
const HELD_BACK: usize = GROUP_ROWS / 4;
/// The most records in all the lanes together.
const MOST_BUFFERED: usize = 4 * GROUP_ROWS;
const MOST_OPEN_FILES: usize = 128;
/// Lanes with fewer records than this share one file per table, as small files compress badly.
const WORTH_A_FILE: usize = 2048;
/// What a record is taken to need on disk before it has been encoded.
const BYTES_PER_RECORD: u64 = 5;

pub(super) struct Part {
    files: Files,
    lanes: HashMap<(Table, ProcessId), Lane>,
    buffered: usize,
}

#[derive(Default)]
struct Lane {
    pending: Vec<Record>,
    /// Records that belong before the end of `file`.
    late: Vec<Record>,
    file: Option<FileWriter>,
    last_written_ns: Option<i64>,
    count: u64,
    end_ns: i64,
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
        Self { files, lanes: HashMap::default(), buffered: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.lanes.is_empty()
    }

    /// About how large its files would be if it ended now.
    pub fn bytes(&self) -> u64 {
        let open = self.lanes.values().filter_map(|lane| lane.file.as_ref()).map(FileWriter::bytes);
        let written = self.files.written.iter().map(|file| file.bytes);
        open.chain(written).sum::<u64>() + self.buffered as u64 * BYTES_PER_RECORD
    }

    #[inline]
    pub fn push(
        &mut self,
        table: Table,
        span: Span,
        record: &Record,
        encoder: &mut Encoder,
    ) -> Result<(), Error> {
        let key = (table, record.process());
        let lane = self.lanes.entry(key).or_default();
        lane.count += 1;
        if lane.count == WORTH_A_FILE as u64 {
            // Memory that is never touched costs nothing, and growing by steps costs page faults.
            lane.pending.reserve_exact(GROUP_ROWS + HELD_BACK);
        }
        lane.end_ns = lane.end_ns.max(span.end_ns());
        let is_late = Some(span.start_ns()) <= lane.last_written_ns;
        if is_late { &mut lane.late } else { &mut lane.pending }.push(record.clone());
        self.buffered += 1;
        if lane.pending.len() >= GROUP_ROWS + HELD_BACK || lane.late.len() >= GROUP_ROWS {
            self.relieve(key, encoder)?;
        } else if self.buffered > MOST_BUFFERED {
            let fullest = self.lanes.iter().max_by_key(|(_, lane)| lane.buffered());
            let key = fullest.map_or(key, |(key, _)| *key);
            self.relieve(key, encoder)?;
            self.lanes.entry(key).or_default().pending.shrink_to_fit();
        }
        Ok(())
    }

    /// Writes out most of what a lane holds.
    #[cold]
    fn relieve(&mut self, key: (Table, ProcessId), encoder: &mut Encoder) -> Result<(), Error> {
        let may_open = self.files.begun - self.files.written.len() < MOST_OPEN_FILES;
        let (table, lane) = (key.0, self.lanes.entry(key).or_default());
        self.buffered -= lane.buffered();
        if lane.late.len() >= lane.pending.len() {
            self.files.write_whole(table, std::mem::take(&mut lane.late), encoder)?;
        } else if lane.file.is_none() && !may_open {
            self.files.write_whole(table, std::mem::take(&mut lane.pending), encoder)?;
        } else {
            sort(&mut lane.pending);
            let rows = lane.pending.len() - lane.pending.len() / (GROUP_ROWS / HELD_BACK + 1);
            let file = match &mut lane.file {
                Some(file) => file,
                None => lane.file.insert(self.files.begin(table)?),
            };
            file.write(&mut lane.pending[..rows], encoder)?;
            lane.last_written_ns = lane.pending[rows - 1].span().map(Span::start_ns);
            lane.pending.drain(..rows);
        }
        self.buffered += lane.buffered();
        Ok(())
    }

    /// Completes every file, still under its staged name.
    pub fn finish(mut self, encoder: &mut Encoder) -> Result<(Vec<Written>, Contents), Error> {
        let mut contents = Contents { number: self.files.part, ..Contents::default() };
        let mut lanes = Vec::from_iter(self.lanes);
        lanes.sort_by_key(|(key, _)| *key);
        for lanes in lanes.chunk_by_mut(|(a, _), (b, _)| a.0 == b.0) {
            let (table, mut rest) = (lanes[0].0.0, Vec::new());
            for ((_, process), lane) in lanes {
                if !table.is_essential() {
                    *contents.records.entry(process.0).or_default() += lane.count;
                    contents.end_ns = contents.end_ns.max(lane.end_ns);
                }
                let mut pending = std::mem::take(&mut lane.pending);
                rest.append(&mut lane.late);
                if let Some(file) = lane.file.take() {
                    self.files.complete(file, pending, encoder)?;
                } else if pending.len() >= WORTH_A_FILE {
                    self.files.write_whole(table, pending, encoder)?;
                } else {
                    rest.append(&mut pending);
                }
            }
            if !rest.is_empty() {
                self.files.write_whole(table, rest, encoder)?;
            }
        }
        let expiring = self.files.written.iter().filter(|file| !file.table.is_essential());
        contents.bytes = expiring.map(|file| file.bytes).sum();
        Ok((self.files.written, contents))
    }
}

impl Lane {
    fn buffered(&self) -> usize {
        self.pending.len() + self.late.len()
    }
}

impl Files {
    fn begin(&mut self, table: Table) -> Result<FileWriter, Error> {
        self.begun += 1;
        let stem = Layout::part_stem(&self.writer, self.part, self.begun);
        FileWriter::create(table, self.layout.staged(table, &stem))
    }

    fn complete(
        &mut self,
        mut file: FileWriter,
        mut records: Vec<Record>,
        encoder: &mut Encoder,
    ) -> Result<(), Error> {
        sort(&mut records);
        file.write(&mut records, encoder)?;
        self.written.push(file.finish()?);
        Ok(())
    }

    fn write_whole(
        &mut self,
        table: Table,
        records: Vec<Record>,
        encoder: &mut Encoder,
    ) -> Result<(), Error> {
        let file = self.begin(table)?;
        self.complete(file, records, encoder)
    }
}

fn sort(records: &mut [Record]) {
    if !records.is_sorted_by_key(crate::schema::order) {
        records.sort_by_cached_key(crate::schema::order);
    }
}
