//! An external sort: records are sorted into runs, runs are spilled to a temporary file when memory
//! is short, and all runs are merged at the end.

use std::cmp::Ordering;

use cupti_records::sorting::{self, SortedRun};
use cupti_records::{Record, Source, Span, StreamError};
use cupti_spool::{FrameReader, write_frames};

use crate::scratch::{Scratch, Section};
use crate::{Error, timing};

/// How many records of a spilled run are in memory while it is merged.
const FRAME_RECORDS: usize = 512;

/// Some records of one file, sorted on its provisional clock.
#[derive(Debug)]
pub struct Run {
    records: Vec<Option<Record>>,
    /// The indices of the records that are left, the earliest last. Records are large to move.
    order: Vec<u32>,
    spilled: Option<FrameReader<Section>>,
    /// The Unix time that the file's times count from.
    pub base_ns: i64,
    /// How many records it began with.
    pub length: u64,
}

impl Run {
    pub fn new(records: Vec<Record>) -> Self {
        let length = records.len() as u64;
        let mut run =
            Self { records: Vec::new(), order: Vec::new(), spilled: None, base_ns: 0, length };
        run.fill(records);
        run
    }

    fn fill(&mut self, records: Vec<Record>) {
        // If two operators have the same span, the first in the file is the outer one, so ties keep
        // the file's order.
        let mut keys = Vec::from_iter(records.iter().map(Record::order).zip(0..));
        keys.sort();
        self.order = keys.iter().rev().map(|(_, index)| *index).collect();
        self.records = records.into_iter().map(Some).collect();
        self.records.shrink_to_fit();
    }

    /// How many records it has room for in memory.
    pub fn in_memory(&self) -> usize {
        self.records.len()
    }

    /// Calls `keep` on the records that are in memory, in order, and drops those for which it
    /// returns false.
    pub fn retain(&mut self, mut keep: impl FnMut(&mut Record) -> bool) {
        self.order.reverse();
        self.order.retain(|index| self.records[*index as usize].take_if(|it| !keep(it)).is_none());
        self.order.reverse();
        self.length = self.order.len() as u64;
    }

    fn first(&self) -> Option<&Record> {
        self.records[*self.order.last()? as usize].as_ref()
    }

    #[inline]
    fn pop(&mut self) -> Option<Record> {
        self.records[self.order.pop()? as usize].take()
    }

    pub fn spill(&mut self, scratch: &mut Scratch) -> Result<(), Error> {
        if self.in_memory() == 0 {
            return Ok(());
        }
        let section = scratch.append(|file| {
            while !self.order.is_empty() {
                let frame = std::iter::from_fn(|| self.pop()).take(FRAME_RECORDS);
                write_frames(file, &Vec::from_iter(frame)).map_err(Error::Scratch)?;
            }
            Ok(())
        })?;
        self.spilled = Some(FrameReader::new(section));
        self.fill(Vec::new());
        Ok(())
    }

    /// Converts the times of its first record to the epoch and returns that record's start, or `None`
    /// if the run has ended. Records without usable times are moved to `timeless`.
    fn prepare_first(&mut self, timeless: &mut Vec<Record>) -> Result<Option<i64>, StreamError> {
        loop {
            let first = self.order.last().and_then(|index| self.records[*index as usize].as_mut());
            if let Some(record) = first {
                if timing::to_unix_time(record, self.base_ns) {
                    return Ok(Some(record.span().map_or(i64::MIN, Span::start_ns)));
                }
                timeless.extend(self.pop());
            } else if let Some(frames) = &mut self.spilled
                && let Some(batch) = frames.next_batch()?
            {
                self.fill(batch.records);
            } else {
                return Ok(None);
            }
        }
    }
}

/// Yields the records of all runs in order. Records without usable times come last, as
/// `Unfinished`.
#[derive(Debug)]
pub struct Merge {
    heads: sorting::Merge<Box<Head>>,
    timeless: Vec<Record>,
    end_ns: i64,
}

/// A run that has records left, and its index among the runs, which breaks ties.
#[derive(Debug)]
struct Head(Run, usize);

impl Merge {
    /// No record of `runs` ends after `end_ns`.
    pub fn new(runs: Vec<Run>, end_ns: i64) -> Result<Self, StreamError> {
        let mut merge = Self { heads: sorting::Merge::new(), timeless: Vec::new(), end_ns };
        for (place, mut run) in runs.into_iter().enumerate() {
            if let Some(start_ns) = run.prepare_first(&mut merge.timeless)? {
                merge.heads.push(start_ns, Box::new(Head(run, place)));
            }
        }
        Ok(merge)
    }

    /// The next `count` records, or fewer at the end.
    pub fn take(&mut self, count: usize) -> Result<Vec<Record>, StreamError> {
        let mut records = Vec::with_capacity(count);
        while records.len() < count {
            let Some(mut earliest) = self.heads.earliest() else {
                let after_all = self.end_ns.saturating_add(1);
                records.extend(self.timeless.drain(..).map(|it| timing::unfinished(it, after_all)));
                records.sort_by_key(Record::order);
                break;
            };
            let run = &mut earliest.run().0;
            records.extend(run.pop());
            let next_ns = run.prepare_first(&mut self.timeless)?;
            earliest.advance_to(next_ns);
        }
        Ok(records)
    }
}

impl SortedRun for Head {
    fn break_tie(&self, other: &Self) -> Ordering {
        let key = |head: &Self| (head.0.first().map(Record::order), head.1);
        key(self).cmp(&key(other))
    }
}
