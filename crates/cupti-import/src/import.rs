//! The source: reads each file through, then merges and links their records.

use std::collections::VecDeque;
use std::fmt;
use std::hash::BuildHasher;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use cupti_records::{
    Batch, Linked, Loss, LossCause, Process, ProcessId, Record, Source, StreamError,
};
use foldhash::{HashMap, HashSet};

use crate::harvest::{Harvest, MOST_IN_MEMORY, Sheaf};
use crate::inputs::{self, Content, Input};
use crate::runs::{Merge, Run, Scratch};
use crate::{Error, Note, Remark, chrome, collectives, python, timing};

const BATCH_RECORDS: usize = 1024;
/// The share of the time that goes to reading the files.
const READING_SHARE: f64 = 0.7;

/// One format's way through one file.
pub(crate) trait Reader: Send {
    /// Reads a few thousand events. Returns false once the file is done.
    fn step(&mut self, harvest: &mut Harvest) -> Result<bool, Error>;

    /// How much is done, from 0 to 1, if the bytes taken from the file do not tell.
    fn progress(&self) -> Option<f64> {
        None
    }
}

/// Other tools' traces as one ordered, linked source.
///
/// Events are in no order, so every file is read through before the first record comes. Until
/// then the batches are empty, which lets the caller show progress.
pub struct Import(Linked<Sorted>);

impl Import {
    /// Imports these files, and the traces that lie directly in these folders.
    pub fn open(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Self, Error> {
        let mut sorted = Sorted::default();
        for path in paths {
            sorted.waiting.extend(inputs::list(path.as_ref())?);
        }
        sorted.bytes = sorted.waiting.iter().map(|input| input.bytes).sum();
        sorted.barren = sorted.waiting.iter().filter_map(|input| input.folder.clone()).collect();
        Ok(Self(Linked::new(sorted)))
    }

    /// What there is to say about the files read so far.
    pub fn notes(&self) -> &[Note] {
        &self.0.get_ref().notes
    }
}

impl Source for Import {
    fn next_batch(&mut self) -> Result<Option<Batch>, StreamError> {
        let mut batch = self.0.next_batch()?;
        batch.iter_mut().flat_map(|batch| &mut batch.records).for_each(collectives::inherit);
        Ok(batch)
    }

    fn is_ordered(&self) -> bool {
        true
    }

    fn progress(&self) -> Option<f64> {
        self.0.progress()
    }
}

impl fmt::Debug for Import {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Import").field("notes", &self.notes()).finish_non_exhaustive()
    }
}

#[derive(Default)]
struct Sorted {
    waiting: VecDeque<Input>,
    current: Option<(Input, Box<dyn Reader>, Harvest)>,
    /// The folders in which no trace has been found yet.
    barren: HashSet<PathBuf>,
    /// The traces in folders that end before their first event.
    stumps: Vec<Input>,
    fingerprints: HashMap<u64, PathBuf>,
    notes: Vec<Note>,
    descriptions: Vec<Record>,
    runs: Vec<Run>,
    scratch: Scratch,
    end_ns: i64,
    merge: Option<Merge>,
    bytes: u64,
    bytes_done: u64,
    /// Of the current file.
    bytes_taken: Arc<AtomicU64>,
    records: u64,
    records_done: u64,
}

impl Sorted {
    /// Takes a step through the current or the next file. Returns false once all are done.
    fn read(&mut self) -> Result<bool, StreamError> {
        let (input, stepped) = match self.current.take() {
            Some((input, mut reader, mut harvest)) => {
                let stepped =
                    reader.step(&mut harvest).map(|more| (more.then_some(reader), harvest));
                (input, stepped)
            }
            None => {
                let Some(input) = self.waiting.pop_front() else { return Ok(false) };
                let opened = self.open(&input).map(|(reader, harvest)| (Some(reader), harvest));
                (input, opened)
            }
        };
        let bytes = input.bytes;
        match stepped {
            Ok((Some(reader), mut harvest)) => {
                self.make_room(&mut harvest)?;
                self.current = Some((input, reader, harvest));
                return Ok(true);
            }
            Ok((None, mut harvest)) => {
                harvest.make_stacks(&mut self.scratch)?;
                self.keep(&input, harvest.finish(input.rank_in_name()));
            }
            Err(Error::NotATrace { reason, is_cut_off, .. }) if input.folder.is_some() => {
                self.notes.push(Note { path: input.path.clone(), remark: Remark::Skipped(reason) });
                if is_cut_off && input.is_named_like_a_trace() {
                    self.stumps.push(input);
                }
            }
            Err(error) => return Err(error.into()),
        }
        self.bytes_done += bytes;
        Ok(true)
    }

    fn open(&mut self, input: &Input) -> Result<(Box<dyn Reader>, Harvest), Error> {
        self.bytes_taken.store(0, Relaxed);
        let (content, hash) = input.open(&self.bytes_taken)?;
        let place = self.fingerprints.len() as u64;
        let harvest = Harvest::new(hash ^ place.reverse_bits());
        let reader: Box<dyn Reader> = match content {
            Content::Text(text) => Box::new(chrome::Reader::new(&input.path, text, &harvest)),
            #[cfg(feature = "nsys")]
            Content::Database => Box::new(crate::nsys::Reader::open(&input.path)?),
            #[cfg(not(feature = "nsys"))]
            Content::Database => {
                let reason = "it is a database, and this build lacks the feature `nsys`";
                return Err(Error::not_a_trace(&input.path, reason));
            }
        };
        Ok((reader, harvest))
    }

    fn make_room(&mut self, harvest: &mut Harvest) -> Result<(), Error> {
        if harvest.in_memory() + self.runs.iter().map(Run::in_memory).sum::<usize>()
            > MOST_IN_MEMORY
        {
            self.runs.iter_mut().try_for_each(|run| run.spill(&mut self.scratch))?;
        }
        if harvest.in_memory() > MOST_IN_MEMORY {
            harvest.spill(&mut self.scratch)?;
        }
        Ok(())
    }

    fn keep(&mut self, input: &Input, mut sheaf: Sheaf) {
        let note = |remark| Note { path: input.path.clone(), remark };
        input.folder.iter().for_each(|folder| _ = self.barren.remove(folder));
        if let Some(first) = self.fingerprints.get(&sheaf.fingerprint) {
            return self.notes.push(note(Remark::Duplicate(first.clone())));
        }
        self.fingerprints.insert(sheaf.fingerprint, input.path.clone());
        self.notes.extend(sheaf.remarks.into_iter().map(note));
        self.descriptions.append(&mut sheaf.descriptions);
        self.runs.append(&mut sheaf.runs);
        self.records += sheaf.count;
        self.end_ns = self.end_ns.max(sheaf.end_ns);
    }

    /// Gives each stump a process whose end is missing, when the other traces end.
    fn add_stumps(&mut self) {
        for input in std::mem::take(&mut self.stumps) {
            let name = input.path.file_name().unwrap_or_default().to_string_lossy();
            let hash = foldhash::quality::FixedState::default().hash_one((&name, self.end_ns));
            let mut process = Process::new(ProcessId::from_bits(hash), "", 0, self.end_ns);
            process.rank = input.rank_in_name();
            let time_ns = timing::provisional(self.end_ns).unwrap_or(i64::MAX);
            let loss = Loss::new(process.id, time_ns, LossCause::MissingEnd, 0);
            self.runs
                .push(Run::new(vec![loss.with_detail(format!("{name} has no events")).into()]));
            self.descriptions.push(process.into());
        }
    }
}

impl Source for Sorted {
    fn next_batch(&mut self) -> Result<Option<Batch>, StreamError> {
        if let Some(merge) = &mut self.merge {
            let mut records = merge.take(BATCH_RECORDS)?;
            records.iter_mut().for_each(python::carried::remove);
            self.records_done += records.len() as u64;
            return Ok((!records.is_empty()).then(|| Batch::ordered(records)));
        }
        if self.read()? {
            return Ok(Some(Batch::default()));
        }
        if let Some(folder) = self.barren.iter().min() {
            return Err(inputs::no_traces(folder, &self.notes).into());
        }
        self.add_stumps();
        self.merge = Some(Merge::new(std::mem::take(&mut self.runs), self.end_ns)?);
        self.descriptions.sort_by_key(Record::order);
        Ok(Some(Batch::new(std::mem::take(&mut self.descriptions))))
    }

    fn is_ordered(&self) -> bool {
        true
    }

    fn progress(&self) -> Option<f64> {
        let current = self.current.as_ref().map_or(0.0, |(input, reader, _)| {
            let taken = self.bytes_taken.load(Relaxed).min(input.bytes);
            reader.progress().map_or(taken as f64, |share| share * input.bytes as f64)
        });
        let read = (self.bytes_done as f64 + current) / self.bytes.max(1) as f64;
        let merged = self.records_done as f64 / self.records.max(1) as f64;
        Some(READING_SHARE * read + (1.0 - READING_SHARE) * merged)
    }
}

#[cfg(test)]
mod tests {
    use cupti_records::{Collector, pump};

    use super::*;

    #[test]
    fn files_too_long_for_memory_are_merged_in_order() {
        const EVENTS: i64 = 10_000;
        let folder = tempfile::tempdir().unwrap();
        for rank in 0..2 {
            let event = |n| {
                format!(
                    r#"{{"ph":"X","cat":"kernel","name":"k","ts":{},"dur":1}}"#,
                    n * 7919 % EVENTS
                )
            };
            let events = Vec::from_iter((0..EVENTS).map(event)).join(",");
            let text =
                format!(r#"{{"traceEvents":[{events}],"baseTimeNanoseconds":{}}}"#, 5000 + rank);
            std::fs::write(folder.path().join(format!("rank{rank}.json")), text).unwrap();
        }
        let (mut import, records) = (Import::open([folder.path()]).unwrap(), Collector::new());
        pump(&mut import, records.clone()).unwrap();
        assert!(format!("{:?}", import.0.get_ref().scratch).contains("Some"));
        let starts = records.take().into_iter().filter_map(|it| Some(it.span()?.start_ns()));
        assert!(starts.eq((0..2 * EVENTS).map(|n| 5000 + n / 2 * 1000 + n % 2)));
        assert_eq!(import.progress(), Some(1.0));
    }
}
