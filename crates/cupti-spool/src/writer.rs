//! Appends frames, and counts the records that cannot be written.
//!
//! While the spool is at its limit or the disk is full, most records are dropped and counted in a
//! loss record. Those that later records depend on, such as descriptions and the ends of open
//! ranges, wait in a *backlog*. The backlog is written first once there is room. Meanwhile a copy
//! is kept in the space that the presence file reserved, in case the process dies first.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::{fs, io, mem};

use cupti_records::{
    Batch, Loss, LossCause, ProcessId, RangeId, Record, Sink, StreamError, now_ns,
};
use foldhash::HashSet;

use crate::checked_file::CheckedFile;
use crate::codec::Encoder;
use crate::files::{self, RESERVE_BYTES, RESERVE_OFFSET, StreamFiles};
use crate::frame;
use crate::segments::{LimitReached, Segments};
use crate::waiting_stacks::WaitingStacks;

/// How many records that later ones depend on are held while nothing can be written.
const BACKLOG_RECORDS: usize = 512;
/// The limit on tracked open ranges, which bounds memory if a program never closes its ranges.
const OPEN_RANGES: usize = 4096;

/// Shows readers that a writer is alive, until the last clone and the writer are dropped.
///
/// It is a file lock, which a forked child shares until it closes the descriptor.
#[derive(Clone, Debug)]
pub struct Presence(Arc<CheckedFile>);

impl Presence {
    /// Says that the writer has applied this [`Control::generation`](crate::Control::generation).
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
    /// Why the presence file has no room for a last frame yet.
    no_room: Option<io::Error>,
    segments: Segments,
    encoder: Encoder,
    /// How many records are in whole frames.
    written: u64,
    /// The ranges that a reader takes to be open, and whose ends it must therefore get.
    open_ranges: HashSet<RangeId>,
    /// Losses and kept records, which go out before anything newer.
    backlog: Vec<Record>,
    call_stacks: WaitingStacks,
}

// Only the `io::Error` would take these away, and it is never changed in place.
impl std::panic::UnwindSafe for SpoolWriter {}
impl std::panic::RefUnwindSafe for SpoolWriter {}

impl SpoolWriter {
    pub(crate) fn create(files: StreamFiles, limit_bytes: u64) -> io::Result<Self> {
        // Lock the file before it gets its name. A reader that found it unlocked would take us for dead.
        let (draft, path) = (files.presence_draft(), files.presence());
        let file = files::open_private(&draft)?;
        let named = file.lock().and_then(|()| fs::rename(&draft, &path));
        named.inspect_err(|_| _ = fs::remove_file(&draft))?;
        let mut writer = Self {
            process: files.process,
            presence: Presence(Arc::new(CheckedFile::new(file, path)?)),
            no_room: None,
            segments: Segments::new(files, limit_bytes),
            encoder: Encoder::default(),
            written: 0,
            open_ranges: HashSet::default(),
            backlog: Vec::new(),
            call_stacks: WaitingStacks::default(),
        };
        writer.no_room = writer.reserve_room().err();
        Ok(writer)
    }

    fn reserve_room(&self) -> io::Result<()> {
        // The folder is made again with the first segment, if this fails.
        _ = files::create_private_folder(&self.segments.files.folder());
        let presence = &self.presence.0;
        presence.write_all_at(&self.segments.limit_bytes.to_le_bytes(), files::LIMIT_OFFSET)?;
        presence.write_all_at(&vec![0; RESERVE_BYTES], RESERVE_OFFSET)
    }

    /// The I/O error, if the writer was created on a full disk and has found no room since.
    pub fn lack_of_room(&self) -> Option<&io::Error> {
        self.no_room.as_ref()
    }

    /// The process whose records it writes.
    pub fn process(&self) -> ProcessId {
        self.process
    }

    /// A handle that stays usable after the writer has been moved into a session.
    pub fn presence(&self) -> Presence {
        self.presence.clone()
    }

    /// Writes frames from the front of `records`, which is left with those that were not written.
    fn append(&mut self, records: &mut &[Record], watermark_ns: Option<i64>) -> io::Result<()> {
        loop {
            let count = frame::encode(&mut self.encoder, self.written, records, watermark_ns);
            let (framed, rest) = records.split_at(count);
            if self.encoder.bytes.len() > frame::MAX_BYTES {
                self.count_lost(count as u64, &frame::too_large());
            } else {
                self.segments.append(&self.encoder.bytes)?;
                self.written += count as u64;
                framed.iter().for_each(|record| self.track_open_ranges(record));
            }
            *records = rest;
            if rest.is_empty() {
                return Ok(());
            }
        }
    }

    fn track_open_ranges(&mut self, written: &Record) {
        match written {
            Record::RangeOpened(range) if self.open_ranges.len() < OPEN_RANGES => {
                self.open_ranges.insert(range.id);
            }
            Record::RangeEnd(end) => _ = self.open_ranges.remove(&end.id),
            _ => {}
        }
    }

    /// Writes all that has waited for room.
    fn write_waiting(&mut self) -> io::Result<()> {
        if !self.call_stacks.is_empty() {
            // Frames and stacks must come after the record of their process, and before the process's
            // end and any record that refers to them.
            let must_follow =
                |it: &Record| matches!(it, Record::Unfinished(_) | Record::ProcessEnd(_));
            self.append_backlog(self.backlog.iter().take_while(|it| !must_follow(it)).count())?;
        }
        while !self.call_stacks.is_empty() {
            let next = self.call_stacks.next();
            let mut rest = &next[..];
            let outcome = self.append(&mut rest, None);
            self.call_stacks.remove(next.len() - rest.len());
            outcome?;
        }
        self.append_backlog(self.backlog.len())
    }

    /// Writes the first `count` records of the backlog.
    fn append_backlog(&mut self, count: usize) -> io::Result<()> {
        if count == 0 {
            return Ok(());
        }
        let backlog = mem::take(&mut self.backlog);
        let mut rest = &backlog[..count];
        let outcome = self.append(&mut rest, None);
        self.backlog.extend_from_slice(&backlog[count - rest.len()..]);
        outcome
    }

    /// Keeps the records that the rest of the trace depends on, and counts the others.
    fn keep_or_count(&mut self, records: &[Record], why: &io::Error) {
        let mut lost = 0;
        for record in records {
            let has_room = self.backlog.len() < BACKLOG_RECORDS;
            match record {
                Record::Loss(loss) => self.merge(loss.clone()),
                Record::ProcessEnd(_) => self.backlog.push(record.clone()),
                // The range's opening was counted already.
                Record::RangeEnd(end) if !self.open_ranges.contains(&end.id) => {}
                Record::RangeEnd(_) => self.backlog.push(record.clone()),
                Record::Frame(_) | Record::Stack(_) => {
                    lost += u64::from(!self.call_stacks.keep(record))
                }
                Record::Unfinished(_) if has_room => self.backlog.push(record.clone()),
                _ if has_room && record.span().is_none() => self.backlog.push(record.clone()),
                _ => lost += 1,
            }
        }
        if lost > 0 {
            self.count_lost(lost, why);
        }
    }

    fn count_lost(&mut self, count: u64, why: &io::Error) {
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

    /// Copies the backlog to the presence file, where a reader finds it if we die before there is room.
    fn save_backlog(&mut self) {
        let save_order = |record: &Record| match record {
            Record::Process(_) => 0,
            Record::Loss(_) => 1,
            Record::ProcessEnd(_) => 3,
            _ => 2,
        };
        self.backlog.sort_by_key(save_order);
        let mut encode = |mut saved: Vec<Record>| {
            let left_out = (self.backlog.len() - saved.len() + self.call_stacks.len()) as u64;
            if left_out > 0 {
                let loss = Loss::new(self.process, now_ns(), LossCause::Unwritten, left_out);
                saved.insert(saved.partition_point(|record| save_order(record) == 0), loss.into());
            }
            frame::encode(&mut self.encoder, self.written, &saved, None);
            self.encoder.bytes.len()
        };
        if encode(self.backlog.clone()) > RESERVE_BYTES {
            encode(self.backlog.iter().filter(|record| save_order(record) != 2).cloned().collect());
        }
        // If even this fails, the reader reports that the end is missing, or names the process.
        if self.presence.0.write_all_at(&self.encoder.bytes, RESERVE_OFFSET).is_err()
            && let Some(Record::Process(process)) = self.backlog.first()
        {
            _ = self.segments.files.set_label(process.pid, process.name.as_deref().unwrap_or(""));
        }
    }
}

impl Sink for SpoolWriter {
    fn write(&mut self, batch: &Batch) -> Result<(), StreamError> {
        let mut rest = &batch.records[..];
        let outcome =
            self.write_waiting().and_then(|()| self.append(&mut rest, batch.watermark_ns));
        if let Err(why) = outcome {
            self.keep_or_count(rest, &why);
        }
        if !self.backlog.is_empty() || !self.call_stacks.is_empty() {
            self.save_backlog();
        } else if self.no_room.is_some() {
            self.no_room = self.reserve_room().err();
        }
        Ok(())
    }
}
