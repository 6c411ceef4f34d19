//! The sink, and the commit that makes its files part of the dataset together.

mod builder;
mod call_stacks;
mod descriptions;
mod part;
mod placeholders;
mod retention;
mod stack_files;

pub use builder::Builder;
pub use retention::Keep;
pub(crate) use retention::Retention;
pub(crate) use stack_files::StackFiles;

use std::collections::BTreeSet;
use std::fmt;
use std::fs::File;
use std::path::PathBuf;
use std::time::Instant;

use cupti_records::{
    Batch, Kinds, Loss, LossCause, ProcessId, Range, RangeId, Record, Sink, Span, StreamError,
    now_ns,
};
use foldhash::HashMap;

use self::call_stacks::{CallStacks, Output};
use self::descriptions::Descriptions;
use self::part::Part;
use crate::file::Encoder;
use crate::layout::{self, FileId};
use crate::manifest::{self, Manifest};
use crate::schema::{self, Table};
use crate::{Checkpoint, Error};

/// Writes records, in any order, to a dataset.
///
/// Records become visible at a commit, in all tables at once. The sink commits by size and by
/// time, and when it is flushed, finished or dropped. Each commit makes new files, and small files
/// compress badly, so flush seldom. After an error it refuses all further calls, and the dataset
/// stays as it was at the last commit.
pub struct ParquetSink {
    settings: Builder,
    /// What the next commit will record.
    checkpoint: Checkpoint,
    resumed: Option<Checkpoint>,
    encoder: Encoder,
    part: Part,
    descriptions: Descriptions,
    call_stacks: CallStacks,
    open_ranges: HashMap<RangeId, Range>,
    ranges_opened: bool,
    committed_at: Instant,
    stopped: bool,
    /// Held while a restartable writer runs, so that a second writer of the same name is refused.
    lock: Option<File>,
}

impl ParquetSink {
    /// A sink with the default settings, in a folder that holds no other dataset.
    pub fn create(folder: impl Into<PathBuf>) -> Result<Self, Error> {
        Self::builder(folder).create()
    }

    /// Sets up a sink that writes to `folder`.
    pub fn builder(folder: impl Into<PathBuf>) -> Builder {
        Builder::new(folder.into())
    }

    fn start(
        settings: Builder,
        writer: String,
        mut resumed: Option<Checkpoint>,
        lock: Option<File>,
    ) -> Result<Self, Error> {
        let mut state = resumed.as_ref().map(|it| it.state.clone()).unwrap_or_default();
        state.resumable = settings.resumable.is_some();
        state.retention.keep = settings.keep;
        state.notice = settings.restartable.as_ref().map(|(_, notice)| notice.clone());
        state.manifest.get_or_insert_with(|| Manifest::starting_at(state.next_part));
        let mut sink = Self {
            part: Part::new(settings.layout.clone(), writer.clone(), state.next_part),
            checkpoint: Checkpoint { writer, state, ..Checkpoint::default() },
            call_stacks: CallStacks::new(settings.keep.is_some()),
            settings,
            resumed: None,
            encoder: Encoder::default(),
            descriptions: Descriptions::default(),
            open_ranges: HashMap::default(),
            ranges_opened: false,
            committed_at: Instant::now(),
            stopped: false,
            lock,
        };
        sink.stop_on_failure(|sink| match &mut resumed {
            Some(resumed) => sink.resume(resumed),
            None => sink.checkpoint.store(&sink.settings.layout, &mut sink.encoder),
        })?;
        sink.resumed = resumed;
        Ok(sink)
    }

    /// Completes the commit that `resumed` records, loads the rest of its state from the files that
    /// belong to it, and continues from that state.
    fn resume(&mut self, resumed: &mut Checkpoint) -> Result<(), Error> {
        self.publish()?;
        for &table in Table::ALL.iter().filter(|table| table.describes()) {
            let mut current = resumed.current(&self.settings.layout, table)?;
            let found = current.len() as u64;
            if table.is_call_stacks() {
                self.call_stacks.restore(table, &current);
            } else {
                resumed.descriptions.append(&mut current);
            }
            let manifest = self.checkpoint.state.manifest.as_mut();
            // Record a missing file now: the next commit replaces it, and nobody could tell afterwards.
            if let Some(listed) = manifest.and_then(|it| it.take_current_if_more(table, found)) {
                let loss =
                    Loss::new(ProcessId(0), now_ns(), LossCause::MissingFile, listed - found);
                self.add(&loss.with_detail(format!("a file of {}/", table.name())).into())?;
            }
        }
        resumed.descriptions.iter().try_for_each(|record| self.add(record))?;
        resumed.opened_ranges().try_for_each(|record| self.add(&record))?;
        self.descriptions.ended.extend(resumed.state.ended.iter().copied().map(ProcessId));
        if !resumed.load_pending_launches(&self.settings.layout)? {
            let loss = Loss::new(ProcessId(0), now_ns(), LossCause::MissingFile, 0);
            self.add(&loss.with_detail("the pending launches in .writers/").into())?;
        }
        resumed.load_call_stacks(&self.settings.layout)
    }

    /// Where the writer of the same [name](Builder::resumable) had got to, if there was one.
    pub fn resumed(&self) -> Option<&Checkpoint> {
        self.resumed.as_ref()
    }

    /// Like [`Sink::write`], and faster, since it copies no record.
    pub fn write_owned(&mut self, batch: Batch) -> Result<(), Error> {
        self.write_all(batch.records.into_iter(), batch.watermark_ns)
    }

    fn write_all(
        &mut self,
        mut records: impl Iterator<Item = Record>,
        watermark_ns: Option<i64>,
    ) -> Result<(), Error> {
        self.stop_on_failure(|sink| {
            records.try_for_each(|record| sink.add_owned(record))?;
            sink.advance_time(watermark_ns);
            if sink.commits_automatically() && sink.is_due() { sink.commit_part() } else { Ok(()) }
        })
    }

    /// Whether it is time to commit, by size or by age.
    pub fn is_due(&self) -> bool {
        let old = self.committed_at.elapsed() >= self.settings.roll_interval;
        self.has_uncommitted() && (old || self.part.bytes() >= self.settings.roll_bytes)
    }

    /// Makes all that was written durable and visible, and stores `bookmark` in the same step.
    ///
    /// The bookmark is for the caller: any bytes that say how far it has read its own input. After a
    /// crash, [`resumed`](Self::resumed) returns it.
    pub fn commit(&mut self, bookmark: &[u8]) -> Result<(), Error> {
        self.commit_with_launches(bookmark, [])
    }

    /// Like [`commit`](Self::commit), and also stores, in the same step, the launches whose GPU work
    /// has not arrived yet. They come from [`Linker::awaited`](cupti_records::Linker::awaited), and
    /// records of any other kind are ignored.
    ///
    /// They do not become rows of the dataset. [`Checkpoint::records`] returns them after a crash, so
    /// that a kernel which was launched before the commit and ends after it keeps its call and range.
    pub fn commit_with_launches(
        &mut self,
        bookmark: &[u8],
        launches: impl IntoIterator<Item = Record>,
    ) -> Result<(), Error> {
        let launches = launches.into_iter().filter(|it| matches!(it, Record::Unfinished(_)));
        self.checkpoint.pending_launches = launches.collect();
        self.checkpoint.state.bookmark = bookmark.into();
        self.stop_on_failure(Self::commit_part)
    }

    fn has_uncommitted(&self) -> bool {
        let described = self.descriptions.changed() || self.call_stacks.changed();
        !self.part.is_empty() || described || self.ranges_opened
    }

    fn commits_automatically(&self) -> bool {
        self.settings.resumable.is_none()
    }

    /// Runs `step` unless the sink has stopped, and stops the sink if it fails or panics.
    fn stop_on_failure(
        &mut self,
        step: impl FnOnce(&mut Self) -> Result<(), Error>,
    ) -> Result<(), Error> {
        if std::mem::replace(&mut self.stopped, true) {
            return Err(Error::Stopped(self.settings.layout.root.clone()));
        }
        step(self)?;
        self.stopped = false;
        Ok(())
    }

    #[inline]
    fn add(&mut self, record: &Record) -> Result<(), Error> {
        self.add_owned(record.clone())
    }

    #[inline]
    fn add_owned(&mut self, record: Record) -> Result<(), Error> {
        let span = record.span();
        // Health samples are taken outside the traced process, so they do not show that it is alive.
        self.advance_time(
            span.filter(|_| !Kinds::HEALTH.contains(record.kind())).map(Span::end_ns),
        );
        let files = &mut self.checkpoint.state.stack_files;
        match &record {
            Record::RangeOpened(range) => {
                self.open_ranges.insert(range.id, range.clone());
                self.ranges_opened = true;
            }
            Record::Range(range) => _ = self.open_ranges.remove(&range.id),
            Record::ProcessEnd(end) => {
                files.running.remove(&end.process.0);
                self.descriptions.end(end.process, &mut self.part, &mut self.encoder)?;
            }
            Record::Unfinished(work)
                if work.origin.stack.or(work.origin.replay_stack).is_some() =>
            {
                files.unfinished.insert(work.process.0);
            }
            _ => {}
        }
        match (Table::of(record.kind()), span) {
            (Some(table), Some(span)) => self.part.push(table, span, record, &mut self.encoder)?,
            (Some(table), None) if table.is_call_stacks() => {
                let out = Output { part: &mut self.part, files, encoder: &mut self.encoder };
                self.call_stacks.insert(table, &record, out)?;
            }
            (Some(table), None) => {
                self.descriptions.insert(table, &record, &mut self.part, &mut self.encoder)?;
            }
            (None, _) => {}
        }
        Ok(())
    }

    #[inline]
    fn advance_time(&mut self, time_ns: Option<i64>) {
        let latest_ns = &mut self.checkpoint.state.latest_ns;
        *latest_ns = time_ns.unwrap_or(0).max(*latest_ns);
    }

    fn unclosed_ranges(&self) -> Vec<Record> {
        let unclosed = self.open_ranges.values().cloned().map(|mut range| {
            (range.span, range.closed) =
                (Span::between(range.span.start_ns(), self.checkpoint.state.latest_ns), false);
            Record::Range(range)
        });
        let mut ranges = Vec::from_iter(unclosed);
        ranges.sort_by_key(schema::order);
        ranges
    }

    fn commit_part(&mut self) -> Result<(), Error> {
        self.checkpoint.open_ranges = self.unclosed_ranges();
        let (layout, Checkpoint { writer, state, .. }) =
            (&self.settings.layout, &mut self.checkpoint);
        let (part, encoder) = (state.next_part, &mut self.encoder);
        let id = FileId::in_part(writer, part, FileId::CURRENT);
        let mut current = self.descriptions.stage(layout, &id, encoder)?;
        let out = Output { part: &mut self.part, files: &mut state.stack_files, encoder };
        current.extend(self.call_stacks.stage(layout, &id, out)?);
        state.next_part += 1;
        let next = Part::new(layout.clone(), writer.clone(), state.next_part);
        let (files, contents) =
            std::mem::replace(&mut self.part, next).finish(state.latest_ns, encoder)?;
        self.descriptions.release_processes(encoder);
        let tables: BTreeSet<_> = files.iter().chain(&current).map(|file| file.table).collect();
        tables.iter().for_each(|table| layout::sync_folder(&layout.table(*table)));

        let manifest = state.manifest.get_or_insert_default();
        files.iter().for_each(|file| manifest.tables.add(file.table, file.rows));
        current.iter().for_each(|file| manifest.set_current(file.table, part, file.rows));
        state.retention.add(contents).iter().for_each(|gone| manifest.tables.subtract(gone));
        manifest.tables.subtract(&state.stack_files.release(&mut state.retention));
        state.ended = self.descriptions.ended.iter().map(|process| process.0).collect();
        self.checkpoint.store(layout, &mut self.encoder)?;
        (self.committed_at, self.ranges_opened) = (Instant::now(), false);
        self.publish()
    }

    /// Makes the folder agree with the checkpoint:
    ///
    /// - staged files that the checkpoint includes get their final names;
    /// - the writer's files that it does not include are removed;
    /// - a table with no file gets an empty one, because a query fails if its glob matches nothing.
    fn publish(&mut self) -> Result<(), Error> {
        let (layout, writer) = (&self.settings.layout, self.checkpoint.writer());
        self.checkpoint.remove_stale_launches(layout)?;
        let (mut filled, mut renamed) = (BTreeSet::new(), BTreeSet::new());
        for entry in layout.entries()? {
            let (path, ours) = (layout.path(&entry), entry.writer() == writer);
            if ours && !self.checkpoint.includes(&entry) {
                layout::remove(&path)?;
            } else if let Some(name) = layout::final_name(&path).filter(|_| ours) {
                layout::rename(&path, &name)?;
                renamed.insert(entry.table);
            } else if !entry.staged {
                filled.insert(entry.table);
            }
        }
        renamed.iter().for_each(|table| layout::sync_folder(&layout.table(*table)));
        let empty = Table::ALL.iter().filter(|it| !filled.contains(it) && !renamed.contains(it));
        placeholders::write_all(layout, empty.copied(), writer)
    }

    /// Commits the open ranges and the count of expired records as ordinary rows, and then removes
    /// the checkpoint, which held them until now.
    fn close(&mut self) -> Result<(), Error> {
        self.unclosed_ranges().iter().try_for_each(|range| self.add(range))?;
        // This commit may make more records expire, so their count goes into a second commit.
        if self.has_uncommitted() || self.checkpoint.state.next_part == 0 {
            self.commit_part()?;
        }
        let expired: Vec<_> = self.checkpoint.expired().collect();
        if !expired.is_empty() {
            self.checkpoint.state.retention.expired.clear();
            expired.iter().try_for_each(|loss| self.add(loss))?;
            self.commit_part()?;
        }
        let (layout, writer) = (&self.settings.layout, self.checkpoint.writer());
        manifest::store(layout, writer, &self.checkpoint.state)?;
        layout::remove(&layout.checkpoint(writer))?;
        self.checkpoint.state.launches_part = None;
        self.checkpoint.remove_stale_launches(layout)?;
        let writer = self.checkpoint.writer();
        self.lock.take().map_or(Ok(()), |_held| layout::remove(&layout.lock(writer)))
    }
}

impl Sink for ParquetSink {
    fn write(&mut self, batch: &Batch) -> Result<(), StreamError> {
        Ok(self.write_all(batch.records.iter().cloned(), batch.watermark_ns)?)
    }

    fn flush(&mut self) -> Result<(), StreamError> {
        let wanted = self.commits_automatically() && self.has_uncommitted();
        Ok(self.stop_on_failure(|sink| if wanted { sink.commit_part() } else { Ok(()) })?)
    }

    fn finish(&mut self) -> Result<(), StreamError> {
        let closed = self.stop_on_failure(Self::close);
        self.stopped = true;
        Ok(closed?)
    }
}

impl Drop for ParquetSink {
    fn drop(&mut self) {
        // `drop` cannot return an error. A caller that needs to see it calls `finish` itself.
        if self.commits_automatically() && self.settings.restartable.is_none() {
            _ = self.finish();
        }
    }
}

impl fmt::Debug for ParquetSink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ParquetSink").field("settings", &self.settings).finish_non_exhaustive()
    }
}
