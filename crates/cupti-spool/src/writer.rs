//! Appends frames, and accounts for the records that find no room.

use std::fs::{self, File};
use std::io::{self, Write};
use std::mem;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use cupti_records::{
    Batch, Loss, LossCause, ProcessId, RangeId, Record, Sink, StreamError, now_ns,
};
use foldhash::HashSet;

use crate::codec::Encoder;
use crate::files::{self, RESERVE_BYTES, RESERVE_OFFSET, WriterFolder};
use crate::frame;

const SEGMENT_BYTES: u64 = 16 << 20;
/// How many records that later ones depend on are held while nothing can be written.
const BACKLOG_RECORDS: usize = 512;
/// A program that never closes its ranges must not make us grow for ever.
const OPEN_RANGES: usize = 4096;

/// Shows readers that a writer is alive, until the last clone and the writer are dropped.
///
/// It is a file lock, which a forked child shares until it closes the descriptor.
#[derive(Clone, Debug)]
pub struct Presence(Arc<File>);

impl Presence {
    /// Says that the writer has obeyed this [`Control::generation`](crate::Control::generation).
    pub fn acknowledge(&self, generation: u64) -> io::Result<()> {
        self.0.write_all_at(&generation.to_le_bytes(), files::GENERATION_OFFSET)
    }
}

impl AsFd for Presence {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// The sink that writes one process's records to a [`Spool`](crate::Spool).
///
/// Each batch is with the operating system when `write` returns. Writing never fails: what cannot
/// be written becomes a [`Loss`].
#[derive(Debug)]
pub struct SpoolWriter {
    process: ProcessId,
    presence: Presence,
    segments: Segments,
    encoder: Encoder,
    /// How many records are in whole frames.
    written: u64,
    /// The ranges that a reader takes to be open, and whose ends it must therefore get.
    open_ranges: HashSet<RangeId>,
    /// Losses and kept records, which go out before anything newer.
    backlog: Vec<Record>,
}

impl SpoolWriter {
    pub(crate) fn create(
        folder: WriterFolder,
        process: ProcessId,
        limit_bytes: u64,
    ) -> io::Result<Self> {
        // The folder gets its name last, or a reader could find it unlocked and think us dead.
        let draft = WriterFolder(folder.0.with_extension("new"));
        files::create_private_folder(&draft.0)?;
        let prepare = || {
            let mut file = files::open_private(&draft.presence())?;
            file.lock()?;
            file.write_all(&vec![0; RESERVE_OFFSET as usize + RESERVE_BYTES])?;
            file.write_all_at(&limit_bytes.to_le_bytes(), files::LIMIT_OFFSET)?;
            fs::rename(&draft.0, &folder.0).map(|()| file)
        };
        let file = prepare().inspect_err(|_| _ = fs::remove_dir_all(&draft.0))?;
        Ok(Self {
            process,
            presence: Presence(Arc::new(file)),
            segments: Segments { folder, limit_bytes, number: 0, open: None },
            encoder: Encoder::default(),
            written: 0,
            open_ranges: HashSet::default(),
            backlog: Vec::new(),
        })
    }

    /// The process whose records it writes.
    pub fn process(&self) -> ProcessId {
        self.process
    }

    /// A handle that outlasts the writer's move into a session.
    pub fn presence(&self) -> Presence {
        self.presence.clone()
    }

    /// Writes frames from the front of `records`, which is left with those that were not written.
    fn append(&mut self, records: &mut &[Record], watermark_ns: Option<i64>) -> io::Result<()> {
        loop {
            let count = frame::encode(&mut self.encoder, self.written, records, watermark_ns);
            let (framed, rest) = records.split_at(count);
            if self.encoder.bytes.len() > frame::MAX_BYTES {
                self.lose(count as u64, &frame::too_large());
            } else {
                self.segments.append(&self.encoder.bytes)?;
                self.written += count as u64;
                framed.iter().for_each(|record| self.follow_ranges(record));
            }
            *records = rest;
            if rest.is_empty() {
                return Ok(());
            }
        }
    }

    fn follow_ranges(&mut self, written: &Record) {
        match written {
            Record::RangeOpened(range) if self.open_ranges.len() < OPEN_RANGES => {
                self.open_ranges.insert(range.id);
            }
            Record::RangeEnd(end) => _ = self.open_ranges.remove(&end.id),
            _ => {}
        }
    }

    fn append_backlog(&mut self) -> io::Result<()> {
        if self.backlog.is_empty() {
            return Ok(());
        }
        let backlog = mem::take(&mut self.backlog);
        let mut rest = &backlog[..];
        let outcome = self.append(&mut rest, None);
        self.backlog.extend_from_slice(rest);
        outcome
    }

    /// Keeps the records that the rest of the trace depends on, and counts the others.
    fn set_aside(&mut self, records: &[Record], why: &io::Error) {
        let mut lost = 0;
        for record in records {
            let has_room = self.backlog.len() < BACKLOG_RECORDS;
            match record {
                Record::Loss(loss) => self.merge(loss.clone()),
                Record::ProcessEnd(_) => self.backlog.push(record.clone()),
                // The range's opening was counted already.
                Record::RangeEnd(end) if !self.open_ranges.contains(&end.id) => {}
                Record::RangeEnd(_) => self.backlog.push(record.clone()),
                Record::Unfinished(_) if has_room => self.backlog.push(record.clone()),
                _ if has_room && record.span().is_none() => self.backlog.push(record.clone()),
                _ => lost += 1,
            }
        }
        if lost > 0 {
            self.lose(lost, why);
        }
    }

    fn lose(&mut self, count: u64, why: &io::Error) {
        let at_limit = why.get_ref().is_some_and(|inner| inner.is::<LimitReached>());
        let cause = if at_limit { LossCause::Overflow } else { LossCause::Unwritten };
        self.merge(Loss::new(self.process, now_ns(), cause, count).with_detail(why.to_string()));
    }

    fn merge(&mut self, loss: Loss) {
        let earlier = self.backlog.iter_mut().find_map(|record| match record {
            Record::Loss(earlier) if earlier.cause == loss.cause => Some(earlier),
            _ => None,
        });
        match earlier {
            Some(earlier) => earlier.count = earlier.count.saturating_add(loss.count),
            None => self.backlog.insert(0, loss.into()),
        }
    }

    /// Puts the backlog where a reader looks once we are gone, in case room never comes.
    fn save_backlog(&mut self) {
        let essentials = |record: &Record| match record {
            Record::Process(_) => 0,
            Record::Loss(_) => 1,
            Record::ProcessEnd(_) => 3,
            _ => 2,
        };
        self.backlog.sort_by_key(essentials);
        frame::encode(&mut self.encoder, self.written, &self.backlog, None);
        if self.encoder.bytes.len() > RESERVE_BYTES {
            let (others, mut brief): (Vec<_>, Vec<_>) =
                self.backlog.iter().cloned().partition(|record| essentials(record) == 2);
            let loss = Loss::new(self.process, now_ns(), LossCause::Unwritten, others.len() as u64);
            brief.insert(brief.partition_point(|record| essentials(record) == 0), loss.into());
            frame::encode(&mut self.encoder, self.written, &brief, None);
        }
        // If even this fails, the reader reports that the end is missing.
        _ = self.presence.0.write_all_at(&self.encoder.bytes, RESERVE_OFFSET);
    }
}

impl Sink for SpoolWriter {
    fn write(&mut self, batch: &Batch) -> Result<(), StreamError> {
        let mut rest = &batch.records[..];
        let outcome =
            self.append_backlog().and_then(|()| self.append(&mut rest, batch.watermark_ns));
        if let Err(why) = outcome {
            self.set_aside(rest, &why);
        }
        if !self.backlog.is_empty() {
            self.save_backlog();
        }
        Ok(())
    }
}

#[derive(Debug)]
struct LimitReached(u64);

impl std::fmt::Display for LimitReached {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the spool reached its limit of {} bytes before it was collected", self.0)
    }
}

impl std::error::Error for LimitReached {}

/// The numbered files that frames go to. Bytes once written are never changed.
#[derive(Debug)]
struct Segments {
    folder: WriterFolder,
    limit_bytes: u64,
    number: u64,
    /// The newest segment and its length, while it takes more.
    open: Option<(File, u64)>,
}

impl Segments {
    fn append(&mut self, frame: &[u8]) -> io::Result<()> {
        let full = SEGMENT_BYTES.min(self.limit_bytes / 8);
        let (mut file, length) = match self.open.take() {
            Some((file, length)) if length < full => (file, length),
            _ => (self.start_next()?, 0),
        };
        let outcome = file.write_all(frame);
        match outcome {
            Ok(()) => self.open = Some((file, length + frame.len() as u64)),
            Err(_) if file.metadata()?.len() == length => self.open = Some((file, length)),
            // A torn frame stays the last of its segment.
            Err(_) => {}
        }
        outcome
    }

    fn start_next(&mut self) -> io::Result<File> {
        let size = |number| fs::metadata(self.folder.segment(number)).map_or(0, |file| file.len());
        // The newest does not count: a reader can release it only once another follows.
        let waiting: u64 = self.folder.segments()?.into_iter().rev().skip(1).map(size).sum();
        if waiting >= self.limit_bytes {
            return Err(io::Error::other(LimitReached(self.limit_bytes)));
        }
        let file = files::open_private(&self.folder.segment(self.number + 1))?;
        self.number += 1;
        Ok(file)
    }
}
