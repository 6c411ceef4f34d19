//! The checkpoint: the one file that says which of an unfinished writer's files are committed.
//!
//! A commit adds files to several tables, but a rename is atomic for one file only. So a commit has
//! three steps:
//!
//! 1. Write and sync the new files under names that readers ignore.
//! 2. Rename the new checkpoint over the old one. The commit takes effect at this moment.
//! 3. Give the new files their final names, and remove the files that they replace.
//!
//! A writer that resumes after a crash repeats step 3 for the checkpoint that it finds, and deletes
//! whatever was staged after it.
//!
//! The checkpoint has the format of the `ranges` table. Its rows are the ranges that are still open,
//! and its footer holds a [`State`] as JSON.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use cupti_records::{Frame, Loss, LossCause, Needs, ProcessId, Record, Span, Stack, now_ns};
use serde::{Deserialize, Serialize};

use crate::Error;
use crate::file::{Encoder, FileReader, FileWriter, Footer};
use crate::layout::{self, Entry, FileId, Layout};
use crate::manifest::Manifest;
use crate::schema::{self, Table};
use crate::sink::{Retention, StackFiles};

const STATE_KEY: &str = "cuscope.checkpoint";

/// How far a writer that did not finish had got at its last commit.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Checkpoint {
    pub(crate) writer: String,
    pub(crate) state: State,
    /// Each is a [`Record::Range`] that is not closed.
    pub(crate) open_ranges: Vec<Record>,
    pub(crate) descriptions: Vec<Record>,
    /// The frames and stacks of the processes that have not ended, sorted by id.
    pub(crate) frames: Vec<Frame>,
    pub(crate) stacks: Vec<Stack>,
    /// Each is a [`Record::Unfinished`] for a launch whose GPU work had not arrived yet.
    pub(crate) pending_launches: Vec<Record>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct State {
    /// Parts with lower numbers are committed.
    pub next_part: u64,
    /// Whether whoever resumes the writer can replay what it had not committed.
    pub resumable: bool,
    pub bookmark: Vec<u8>,
    /// The latest time in the stream. A reader shows a range that is still open as ending here.
    pub latest_ns: i64,
    pub retention: Retention,
    /// A writer of version 1 has none.
    #[serde(default)]
    pub manifest: Option<Manifest>,
    /// The processes that have ended and are still among the current descriptions.
    #[serde(default)]
    pub ended: Vec<i64>,
    /// What to tell a reader as long as the writer has not finished.
    #[serde(default)]
    pub notice: Option<String>,
    #[serde(default)]
    pub stack_files: StackFiles,
    /// The part whose file of pending launches belongs to this commit, if any were pending. They
    /// have a file of their own because they can be many, and readers of the dataset need none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub launches_part: Option<u64>,
}

impl State {
    /// Whether the writer's file in `table` with this part and number is committed, and has not
    /// expired.
    pub fn keeps(&self, table: Table, place @ (part, _): (u64, usize)) -> bool {
        let has_expired = table.expires() && self.retention.has_expired(part);
        part < self.next_part && (!has_expired || self.stack_files.contains(place))
    }
}

impl Checkpoint {
    /// The writer's name.
    pub(crate) fn writer(&self) -> &str {
        &self.writer
    }

    /// What the writer gave to its last [`commit`](crate::ParquetSink::commit), if it made one.
    pub fn bookmark(&self) -> &[u8] {
        &self.state.bookmark
    }

    /// The state that [`Linker::resume`](cupti_records::Linker::resume) needs to continue the stream:
    ///
    /// 1. the writer's current descriptions;
    /// 2. the frames, and then the stacks, of the processes that have not ended, by id;
    /// 3. a [`Record::RangeOpened`] for each range that was open;
    /// 4. the pending launches, if the commit was
    ///    [given any](crate::ParquetSink::commit_with_launches).
    pub fn records(&self) -> Vec<Record> {
        let mut records = self.descriptions.clone();
        records.extend(self.frames.iter().cloned().map(Record::from));
        records.extend(self.stacks.iter().copied().map(Record::from));
        records.extend(self.opened_ranges());
        records.extend(self.pending_launches.iter().cloned());
        records
    }

    pub(crate) fn opened_ranges(&self) -> impl Iterator<Item = Record> {
        self.open_ranges.iter().cloned().filter_map(|record| {
            let Record::Range(mut range) = record else { return None };
            let start_ns = range.span.start_ns();
            (range.span, range.closed) = (Span::between(start_ns, start_ns), true);
            Some(Record::RangeOpened(range))
        })
    }

    /// Whether `entry`, a file of this writer, is committed and has not expired.
    pub(crate) fn includes(&self, entry: &Entry) -> bool {
        match entry.id().and_then(|id| id.place) {
            Some((part, FileId::CURRENT)) => part + 1 == self.state.next_part,
            Some(place) => self.state.keeps(entry.table, place),
            None => !entry.staged,
        }
    }

    /// The losses that count what has expired so far.
    pub(crate) fn expired(&self) -> impl Iterator<Item = Record> {
        let retention = &self.state.retention;
        retention.expired.iter().map(|(process, count)| {
            Loss::new(ProcessId(*process), retention.expired_ns, LossCause::Expired, *count).into()
        })
    }

    /// The loss record that tells a reader that the writer never finished.
    pub(crate) fn missing_end(&self) -> Record {
        let process = self.descriptions.first().map_or(ProcessId(0), Record::process);
        let time_ns = if self.state.latest_ns > 0 { self.state.latest_ns } else { now_ns() };
        let detail = self.state.notice.as_deref().unwrap_or("its writer has not finished");
        Loss::new(process, time_ns, LossCause::MissingEnd, 0).with_detail(detail).into()
    }

    /// The checkpoint of `writer` without its descriptions, unless it has none.
    pub(crate) fn load(layout: &Layout, writer: &str) -> Result<Option<Self>, Error> {
        let Some(footer) = open_if_there(&layout.checkpoint(writer))? else { return Ok(None) };
        let state = footer.annotation(STATE_KEY).and_then(|json| serde_json::from_str(json).ok());
        let state = state.ok_or_else(|| Error::damaged(&footer.path, "it is no checkpoint"))?;
        let open_ranges = FileReader::read_all(Table::RANGES, footer)?;
        Ok(Some(Self { writer: writer.into(), state, open_ranges, ..Self::default() }))
    }

    /// The writer's current descriptions in `table`.
    pub(crate) fn current(&self, layout: &Layout, table: Table) -> Result<Vec<Record>, Error> {
        let footer = open_own(&layout.whole(table, &self.writer))?;
        footer.map_or(Ok(Vec::new()), |footer| FileReader::read_all(table, footer))
    }

    /// Loads the frames and stacks of the processes that have not ended. A missing file is skipped
    /// here; readers report it, because the manifest still lists it.
    pub(crate) fn load_call_stacks(&mut self, layout: &Layout) -> Result<(), Error> {
        let (files, mut row) = (&self.state.stack_files, Vec::new());
        for table in Table::CALL_STACKS {
            let id = |(part, number)| FileId::in_part(&self.writer, part, number);
            for id in files.of_running(table).map(id).chain([FileId::alone(&self.writer)]) {
                let path = layout.whole(table, &id.to_string());
                let Some(footer) = open_own(&path)? else { continue };
                let mut reader = FileReader::new(table, footer, &Needs::ALL)?;
                while reader.advance(&mut 0)?.is_some() {
                    reader.read(&mut row)?;
                    match row.pop().filter(|it| files.running.contains(&it.process().0)) {
                        Some(Record::Frame(frame)) => self.frames.push(frame),
                        Some(Record::Stack(stack)) => self.stacks.push(stack),
                        _ => {}
                    }
                }
            }
        }
        self.frames.sort_by_key(|frame| frame.id);
        self.stacks.sort_by_key(|stack| stack.id);
        Ok(())
    }

    /// Loads the pending launches. Returns false if the commit had some and their file is missing or
    /// damaged, as after an interrupted copy. That must not keep the rest of the spool from being collected.
    pub(crate) fn load_pending_launches(&mut self, layout: &Layout) -> Result<bool, Error> {
        let Some(part) = self.state.launches_part else { return Ok(true) };
        let footer = Footer::open(&layout.pending_launches(&self.writer, part));
        match footer.and_then(|footer| FileReader::read_all(Table::UNFINISHED, footer)) {
            Ok(launches) => self.pending_launches = launches,
            Err(Error::Damaged { .. }) => return Ok(false),
            Err(error) if error.is_not_found() => return Ok(false),
            Err(error) => return Err(error),
        }
        Ok(true)
    }

    /// Writes the pending launches to the file of the newest part, and leaves none in memory.
    fn stage_pending_launches(
        &mut self,
        layout: &Layout,
        encoder: &mut Encoder,
    ) -> Result<(), Error> {
        let mut launches = std::mem::take(&mut self.pending_launches);
        self.state.launches_part =
            self.state.next_part.checked_sub(1).filter(|_| !launches.is_empty());
        let Some(part) = self.state.launches_part else { return Ok(()) };
        launches.sort_by_key(schema::order);
        let mut file =
            FileWriter::create(Table::UNFINISHED, layout.pending_launches(&self.writer, part))?;
        file.write(&mut launches, encoder)?;
        file.finish()?;
        layout::sync_folder(&layout.writers());
        Ok(())
    }

    /// Removes the launches of the commit before this one, and those of a later commit that failed.
    /// There can be no others, because this runs after every commit and whenever a writer resumes.
    pub(crate) fn remove_stale_launches(&self, layout: &Layout) -> Result<(), Error> {
        let parts = self.state.next_part.saturating_sub(2)..=self.state.next_part;
        for part in parts.filter(|part| Some(*part) != self.state.launches_part) {
            let path = layout.pending_launches(&self.writer, part);
            match fs::remove_file(&path) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                removed => removed.map_err(Error::writing(&path))?,
            }
        }
        Ok(())
    }

    /// Replaces the writer's checkpoint with this one.
    pub(crate) fn store(&mut self, layout: &Layout, encoder: &mut Encoder) -> Result<(), Error> {
        self.stage_pending_launches(layout, encoder)?;
        let path = layout.checkpoint(&self.writer);
        let mut file = FileWriter::create(Table::RANGES, path.with_extension("next"))?;
        file.write(&mut self.open_ranges, encoder)?;
        file.annotate(STATE_KEY, serde_json::to_string(&self.state).expect("it is plain data"));
        layout::rename(&file.finish()?.path, &path)?;
        layout::sync_folder(&layout.writers());
        Ok(())
    }
}

/// The file at `path`, unless there is none or another program wrote it.
fn open_own(path: &Path) -> Result<Option<Footer>, Error> {
    Ok(open_if_there(path)?.filter(|footer| footer.version.is_some()))
}

fn open_if_there(path: &Path) -> Result<Option<Footer>, Error> {
    match Footer::open(path) {
        Err(error) if error.is_not_found() => Ok(None),
        footer => footer.map(Some),
    }
}
