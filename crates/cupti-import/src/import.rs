//! [`Import`], which reads each file to its end and then merges and links the records of all files.

use std::fmt;
use std::hash::BuildHasher;
use std::path::{Path, PathBuf};

use cupti_records::{
    Batch, Kind, Linked, Loss, LossCause, Process, ProcessId, Record, Source, StreamError,
};
use foldhash::HashMap;

use crate::builder::{FileTrace, MAX_IN_MEMORY, TraceBuilder};
use crate::inputs::{FileCache, Format, Input, Outcome, Queue};
use crate::runs::{Merge, Run};
use crate::scratch::Scratch;
use crate::windows::Windows;
use crate::{Error, Note, Remark, chrome, collectives, python, repeats, timing};

const BATCH_RECORDS: usize = 1024;
/// The share of the time that goes to reading the files.
const READING_SHARE: f64 = 0.7;

/// Reads one file of one format, a step at a time.
pub(crate) trait Reader: Send {
    /// Reads about a thousand events. Returns false once the file is done.
    fn step(&mut self, builder: &mut TraceBuilder) -> Result<bool, Error>;

    /// The fraction that is done, from 0 to 1, for a format in which the number of bytes read does
    /// not show that.
    fn progress(&self) -> Option<f64> {
        None
    }
}

/// Other tools' traces as one ordered, linked source.
///
/// The events in these files are not sorted, so every file is read to its end before the first
/// record is yielded. Until then the batches are empty, which lets the caller show progress.
pub struct Import(Linked<SortedFiles>);

impl Import {
    /// Imports these files, and the traces in these archives or directly in these folders. The path
    /// [`-`](crate::STANDARD_INPUT) is standard input.
    ///
    /// A report of Nsight Systems is exported by running `nsys`, if that is on the `PATH`.
    pub fn open(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Self, Error> {
        Self::open_cached(paths, &FileCache::default())
    }

    /// Like [`open`](Self::open), for paths that are imported more than once.
    pub fn open_cached(
        paths: impl IntoIterator<Item = impl AsRef<Path>>,
        cache: &FileCache,
    ) -> Result<Self, Error> {
        let mut sorted = SortedFiles { queue: Queue::new(cache), ..SortedFiles::default() };
        for path in paths {
            sorted.queue.add(path.as_ref(), &mut sorted.notes)?;
        }
        Ok(Self(Linked::new(sorted)))
    }

    /// The warnings and information about the files that have been read so far.
    pub fn notes(&self) -> &[Note] {
        &self.0.get_ref().notes
    }
}

impl Source for Import {
    fn next_batch(&mut self) -> Result<Option<Batch>, StreamError> {
        let mut batch = self.0.next_batch()?;
        if let Some(Batch { records, .. }) = &mut batch {
            records.iter_mut().for_each(collectives::inherit);
            self.0.get_ref().windows.apply(records);
        }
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

/// A trace that has been read.
pub(crate) struct File {
    pub path: PathBuf,
    pub trace: FileTrace,
}

/// A file that is being read.
type Reading = (Box<dyn Reader>, TraceBuilder);

#[derive(Default)]
struct SortedFiles {
    queue: Queue,
    current: Option<(Input, Reading)>,
    files: Vec<File>,
    /// The traces in folders that are truncated before their first event.
    truncated_files: Vec<Input>,
    /// The files with each fingerprint. A file that states no rank comes with the rank in its name.
    fingerprints: HashMap<u64, Vec<(PathBuf, Option<u32>)>>,
    notes: Vec<Note>,
    windows: Windows,
    /// See [`TraceBuilder::memory_devices`].
    memory_devices: HashMap<ProcessId, u32>,
    scratch: Scratch,
    merge: Option<Merge>,
    records: u64,
    records_done: u64,
}

impl SortedFiles {
    /// Reads one step of the current file, or opens the next file. Returns false once all files are
    /// done.
    fn read(&mut self) -> Result<bool, StreamError> {
        let (input, stepped) = match self.current.take() {
            Some((input, (mut reader, mut builder))) => match reader.step(&mut builder) {
                Ok(false) => {
                    let outcome = self.add_file(&input, builder)?;
                    self.queue.done(&input, outcome);
                    return Ok(true);
                }
                stepped => (input, stepped.map(|_| Some((reader, builder)))),
            },
            None => {
                let Some(input) = self.queue.pop() else { return Ok(false) };
                let opened = self.open(&input);
                (input, opened)
            }
        };
        match stepped {
            Ok(Some(mut reading)) => {
                self.make_room(&mut reading.1)?;
                self.current = Some((input, reading));
                return Ok(true);
            }
            Ok(None) => {}
            Err(error) => self.skip(&input, error)?,
        }
        self.queue.done(&input, Outcome::NoTrace);
        Ok(true)
    }

    /// Turns `error` into a note if it only says that a file in a folder is not a trace. Any other
    /// error is returned.
    fn skip(&mut self, input: &Input, error: Error) -> Result<(), Error> {
        match error {
            Error::NotATrace { reason, is_cut_off, .. } if input.folder.is_some() => {
                self.notes.push(Note { path: input.path.clone(), remark: Remark::Skipped(reason) });
                if is_cut_off && input.is_named_like_a_trace() {
                    self.truncated_files.push(input.clone());
                }
                Ok(())
            }
            error => Err(error),
        }
    }

    fn open(&mut self, input: &Input) -> Result<Option<Reading>, Error> {
        let Some(content) = self.queue.open(input, &mut self.notes)? else { return Ok(None) };
        let place = self.files.len() as u64;
        let builder = TraceBuilder::new(content.hash ^ place.reverse_bits());
        let reader: Box<dyn Reader> = match content.format {
            #[cfg(feature = "nsys")]
            Format::Database => Box::new(crate::nsys::Reader::open(&input.path, content)?),
            #[cfg(not(feature = "nsys"))]
            Format::Database => {
                let reason = "it is a database, and this build lacks the feature `nsys`";
                return Err(Error::not_a_trace(&input.path, reason));
            }
            _ => Box::new(chrome::Reader::new(&input.path, content.bytes, &builder)?),
        };
        Ok(Some((reader, builder)))
    }

    fn make_room(&mut self, builder: &mut TraceBuilder) -> Result<(), Error> {
        let runs = self.files.iter().flat_map(|file| &file.trace.runs);
        if builder.in_memory() + runs.map(Run::in_memory).sum::<usize>() > MAX_IN_MEMORY {
            let mut runs = self.files.iter_mut().flat_map(|file| &mut file.trace.runs);
            runs.try_for_each(|run| run.spill(&mut self.scratch))?;
        }
        if builder.in_memory() > MAX_IN_MEMORY {
            builder.spill(&mut self.scratch)?;
        }
        Ok(())
    }

    /// Adds a file that has been read to its end, unless it duplicates an earlier one.
    fn add_file(
        &mut self,
        input: &Input,
        mut builder: TraceBuilder,
    ) -> Result<Outcome, StreamError> {
        if let Some(reason) = builder.why_no_gpu_work() {
            self.skip(input, Error::other_format(&input.path, reason))?;
            return Ok(Outcome::NoTrace);
        }
        builder.make_stacks(&mut self.scratch)?;
        let memory_devices = std::mem::take(&mut builder.memory_devices);
        let is_unranked = builder.processes.values().any(|it| it.rank.is_none());
        let rank = input.rank_in_name().filter(|_| is_unranked);
        let (path, trace) = (input.path.clone(), builder.finish(rank, input.host_in_name()));
        let is_empty = trace.remarks.contains(&Remark::Empty);
        let alike = self.fingerprints.entry(trace.fingerprint).or_default();
        match alike.iter().find(|(_, other)| other.zip(rank).is_none_or(|(a, b)| a == b)) {
            Some((first, _)) => {
                self.notes.push(Note { path, remark: Remark::Duplicate(first.clone()) })
            }
            None => {
                alike.push((path.clone(), rank));
                let note = |remark: &Remark| Note { path: path.clone(), remark: remark.clone() };
                self.notes.extend(trace.remarks.iter().map(note));
                self.memory_devices.extend(memory_devices);
                self.files.push(File { path, trace });
            }
        }
        Ok(if is_empty { Outcome::Empty } else { Outcome::Trace })
    }

    /// Leaves out the files that repeat others, and removes their earlier notes.
    fn drop_repeats(&mut self) {
        let mut remarks = repeats::find(&self.files).into_iter();
        self.files.retain(|file| {
            let Some(remark) = remarks.next().flatten() else { return true };
            self.notes
                .retain(|it| it.path != file.path || !file.trace.remarks.contains(&it.remark));
            self.notes.push(Note { path: file.path.clone(), remark });
            false
        });
    }

    /// Starts to merge the files, and returns their descriptions.
    fn start_merge(&mut self) -> Result<Vec<Record>, StreamError> {
        self.queue.finish(&mut self.notes)?;
        self.drop_repeats();
        let mut others = self.windows.join(&self.files, &mut self.notes);
        let (mut descriptions, mut runs, mut end_ns) = (Vec::new(), Vec::new(), 0);
        for File { mut trace, .. } in std::mem::take(&mut self.files) {
            descriptions.append(&mut trace.descriptions);
            runs.append(&mut trace.runs);
            end_ns = end_ns.max(trace.end_ns);
        }
        let first = descriptions.iter().find(|it| it.kind() == Kind::Process).map(Record::process);
        if self.notes.iter().any(|note| note.remark == Remark::ArchiveCutOff) {
            let loss = first.map(|it| Loss::new(it, end_ns, LossCause::MissingEnd, 0));
            others.extend(loss.map(|it| it.with_detail("the imported archive is cut off").into()));
        }
        // Each file that is truncated before its first event becomes a process with a `MissingEnd`
        // loss, at the time when the other traces end.
        for input in std::mem::take(&mut self.truncated_files) {
            let name = input.path.file_name().unwrap_or_default().to_string_lossy();
            let hash = foldhash::quality::FixedState::default().hash_one((&name, end_ns));
            let mut process = Process::new(ProcessId::from_bits(hash), "", 0, end_ns);
            process.rank = input.rank_in_name();
            let loss = Loss::new(process.id, end_ns, LossCause::MissingEnd, 0);
            others.push(loss.with_detail(format!("{name} has no events")).into());
            descriptions.push(process.into());
        }
        runs.push_mut(Run::new(others)).base_ns = timing::PROVISIONAL_BASE_NS;
        self.records = runs.iter().map(|run| run.length).sum();
        self.merge = Some(Merge::new(runs, end_ns)?);
        descriptions.sort_by_key(Record::order);
        Ok(descriptions)
    }
}

impl Source for SortedFiles {
    fn next_batch(&mut self) -> Result<Option<Batch>, StreamError> {
        if let Some(merge) = &mut self.merge {
            let mut records = merge.take(BATCH_RECORDS)?;
            for record in &mut records {
                python::carried::remove(record);
                if let Record::Allocation(it) = record {
                    it.device = self.memory_devices.get(&it.process).copied().unwrap_or(it.device);
                }
            }
            self.records_done += records.len() as u64;
            return Ok((!records.is_empty()).then(|| Batch::ordered(records)));
        }
        Ok(Some(if self.read()? { Batch::default() } else { Batch::new(self.start_merge()?) }))
    }

    fn is_ordered(&self) -> bool {
        true
    }

    fn progress(&self) -> Option<f64> {
        let current = self.current.as_ref().map(|(input, (reader, _))| (input, reader.progress()));
        let merged = self.records_done as f64 / self.records.max(1) as f64;
        Some(READING_SHARE * self.queue.progress(current) + (1.0 - READING_SHARE) * merged)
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

    #[test]
    fn calls_get_their_stacks_in_a_file_too_long_for_memory() {
        let event = |category, name, n| {
            format!(
                r#"{{"ph":"X","cat":"{category}","name":"{name}","tid":1,"ts":{},"dur":5}}"#,
                10 * n + 1
            )
        };
        let calls = (0..5000).map(|n| event("cuda_runtime", "cudaFree", n));
        let functions = (0..5000).map(|n| event("python_function", "a.py(1): f", n));
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, format!("[{}]", Vec::from_iter(functions.chain(calls)).join(",")))
            .unwrap();
        let records = Collector::new();
        pump(Import::open([&file]).unwrap(), records.clone()).unwrap();
        let has_stack = |it: &&Record| matches!(it, Record::ApiCall(call) if call.stack.is_some());
        assert_eq!(records.take().iter().filter(has_stack).count(), 5000);
    }
}
