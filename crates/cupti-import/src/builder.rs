//! Collects the records that a reader makes from one file, whatever its format.
//!
//! A reader pushes records into a [`TraceBuilder`] in the file's order, on the provisional clock
//! (see [`timing`]). Whenever too many are in memory, they are sorted and spilled to a temporary
//! file as a [`Run`]. At the end of the file, [`TraceBuilder::finish`] works out the file's time
//! base and returns a [`FileTrace`], whose runs are then merged with those of the other files.

use std::collections::BTreeMap;
use std::hash::BuildHasher;

use cupti_records::*;
use foldhash::HashMap;

use crate::repeats::WorkSample;
use crate::runs::{Merge, Run};
use crate::scratch::Scratch;
use crate::tally::{self, Tally};
use crate::windows::Extent;
use crate::{Error, Remark, python, timing};

/// The limit on records in memory, at about 200 bytes each. One step of a reader may overshoot it.
pub const MAX_IN_MEMORY: usize = if cfg!(test) { 100 } else { 1 << 18 };
const LONG_RUN: usize = 4096;
/// If all of a file's times are below this (1973), they do not count from the Unix epoch.
const EPOCH_TIMES_NS: i64 = 100_000_000_000_000_000;
/// If work at time 0 is real, the next event follows within this time, or within the trace's length
/// if that is longer.
const FIRST_GAP_NS: i64 = 1_000_000_000;

/// The records read so far from one file, and everything else that its reader has found out.
pub struct TraceBuilder {
    /// Distinguishes this file's ids from those of other files. It is the same each time the file
    /// is read.
    seed: u64,
    pub names: Interner,
    /// A start of 0 is filled in from the events.
    pub processes: BTreeMap<ProcessId, Process>,
    /// Descriptions other than processes.
    pub descriptions: Vec<Record>,
    /// The Unix time that the file's times count from, if the file states it.
    pub base_ns: Option<i64>,
    pub unmodelled: Tally,
    pub redundant: Tally,
    pub remarks: Vec<Remark>,
    /// Whether some of the records are placeholders for Python events. See [`python::carried`].
    pub has_python: bool,
    /// Whether 0 may be the id of a thread with calls or operators.
    pub has_thread_0: bool,
    /// Whether the file has unmodelled events that look like GPU work.
    pub has_unread_gpu_events: bool,
    /// Whether the file has several processes, as one that merges ranks does.
    pub is_merged: bool,
    /// Whether the file is a timeline of cuscope's.
    pub is_ours: bool,
    /// The device to assign each process's allocations to, if the file numbers it differently for
    /// allocations than for GPU work. That happens on ROCm.
    pub memory_devices: Vec<(ProcessId, u32)>,
    /// The losses to report, other than a missing end and unmodelled events.
    pub losses: Vec<(LossCause, u64, String)>,
    work: WorkSample,
    extents: BTreeMap<ProcessId, Extent>,
    pending: Vec<Record>,
    /// GPU work that starts at time 0. Only the rest of the file shows whether that is a real time
    /// or a missing one.
    at_zero: Vec<Record>,
    runs: Vec<Run>,
    count: u64,
    /// The sum of the records' hashes, which does not depend on their order in the file.
    digest: u64,
    functions: HashMap<Name, (Name, CallKind)>,
    /// These three are times as the file gives them.
    earliest_ns: i64,
    earliest_positive_ns: i64,
    latest_ns: i64,
}

/// A file that has been read to its end.
pub struct FileTrace {
    pub descriptions: Vec<Record>,
    pub runs: Vec<Run>,
    pub remarks: Vec<Remark>,
    pub end_ns: i64,
    pub is_merged: bool,
    pub is_ours: bool,
    pub work: WorkSample,
    /// When each process was active, in Unix time.
    pub extents: BTreeMap<ProcessId, Extent>,
    /// Equal for two copies of a trace, however they are saved.
    pub fingerprint: u64,
}

impl FileTrace {
    pub fn processes(&self) -> impl Iterator<Item = &Process> {
        self.descriptions
            .iter()
            .filter_map(|it| if let Record::Process(it) = it { Some(it) } else { None })
    }
}

impl TraceBuilder {
    pub fn new(seed: u64) -> Self {
        Self {
            seed,
            names: Interner::new(),
            processes: BTreeMap::new(),
            descriptions: Vec::new(),
            base_ns: None,
            unmodelled: Tally::default(),
            redundant: Tally::default(),
            remarks: Vec::new(),
            has_python: false,
            has_thread_0: false,
            has_unread_gpu_events: false,
            is_merged: false,
            is_ours: false,
            memory_devices: Vec::new(),
            losses: Vec::new(),
            work: WorkSample::default(),
            extents: BTreeMap::new(),
            pending: Vec::new(),
            at_zero: Vec::new(),
            runs: Vec::new(),
            count: 0,
            digest: 0,
            functions: HashMap::default(),
            earliest_ns: i64::MAX,
            earliest_positive_ns: i64::MAX,
            latest_ns: i64::MIN,
        }
    }

    /// The id of the process that the file identifies by `key`.
    pub fn process_id(&self, key: i64) -> ProcessId {
        ProcessId::from_bits(foldhash::quality::FixedState::default().hash_one((self.seed, key)))
    }

    /// The id for the range that is pushed next.
    pub fn range_id(&self, process: ProcessId) -> RangeId {
        // Two exports of one recording have the same processes, so the file goes into the id.
        RangeId::new(process, (self.seed >> 4) + self.count)
    }

    /// An id for a range that is pushed later, or together with others.
    pub fn reserve_range_id(&mut self, process: ProcessId) -> RangeId {
        let id = self.range_id(process);
        self.count += 1;
        id
    }

    /// A call of `function`, whose name may end in a version such as `_v7000`.
    pub fn call(
        &mut self,
        process: ProcessId,
        span: Span,
        thread: ThreadId,
        function: Name,
    ) -> ApiCall {
        if self.functions.len() > 1 << 16 {
            self.functions.clear();
        }
        let (name, kind) = self.functions.entry(function).or_insert_with_key(|function| {
            let is_version = |it: &str| !it.is_empty() && it.bytes().all(|it| it.is_ascii_digit());
            let versioned = function.rsplit_once("_v").filter(|(_, rest)| is_version(rest));
            (
                versioned.map_or_else(|| function.clone(), |(stem, _)| stem.into()),
                CallKind::of(function),
            )
        });
        ApiCall::new(process, span, thread, &*name, *kind)
    }

    /// Adds a timed record, whose times are on the provisional clock.
    #[inline]
    pub fn push(&mut self, record: Record) {
        if let Some(span) = record.span() {
            let start_ns = timing::in_file(span.start_ns());
            self.earliest_ns = self.earliest_ns.min(start_ns);
            if start_ns > 0 {
                self.earliest_positive_ns = self.earliest_positive_ns.min(start_ns);
            }
            self.latest_ns = self.latest_ns.max(timing::in_file(span.end_ns()));
            self.digest = self.digest.wrapping_add(digest(&record, span));
            self.extents.entry(record.process()).or_default().observe(&record, span);
            self.work.observe(&record);
        }
        self.count += 1;
        if self.pending.len() == LONG_RUN {
            // Memory that is never touched costs nothing, and growing by steps costs page faults.
            self.pending.reserve_exact(MAX_IN_MEMORY);
        }
        self.pending.push(record);
    }

    /// Adds `record` if it `has_ended`, and otherwise an `Unfinished` record at `start_ns` in its
    /// place.
    #[inline]
    pub fn push_if_ended(&mut self, record: Record, start_ns: i64, has_ended: bool) {
        self.push(if has_ended { record } else { timing::unfinished(record, start_ns) });
    }

    /// Adds GPU work that has no usable times. It becomes an `Unfinished` record at the end of the
    /// trace.
    pub fn push_timeless(&mut self, record: Record) {
        self.work.count += 1;
        self.pending.push(timing::unfinished(record, timing::BEFORE_ALL_NS));
    }

    /// Adds GPU work whose start in the file is 0.
    #[cold]
    pub fn push_at_zero(&mut self, record: Record) {
        self.at_zero.push(record);
    }

    /// Decides whether the work at time 0 really started then. Its start counts as missing if the
    /// file has a time base and every other event comes much later.
    fn resolve_work_at_zero(&mut self) {
        let length_ns = self.latest_ns.saturating_sub(self.earliest_ns);
        let is_far = self.count > 0 && self.earliest_ns > length_ns.max(FIRST_GAP_NS);
        let push = if is_far && self.base_ns > Some(0) { Self::push_timeless } else { Self::push };
        std::mem::take(&mut self.at_zero).into_iter().for_each(|record| push(self, record));
    }

    /// The reason to refuse a file whose GPU events are all of kinds that are not read. Importing
    /// it would wrongly show an idle GPU.
    pub fn why_no_gpu_work(&self) -> Option<String> {
        let has_work = self.work.count > 0 || !self.at_zero.is_empty();
        let kinds = self.unmodelled.counts().filter(|_| self.has_unread_gpu_events && !has_work)?;
        Some(format!(
            "its GPU events are of kinds that are not read ({}); profile with torch.profiler, \
             Nsight Systems or JAX's profiler, or run the program under `cuscope record`",
            tally::list(&kinds)
        ))
    }

    /// The latest end so far, on the provisional clock.
    #[cfg(feature = "nsys")]
    pub fn latest_ns(&self) -> i64 {
        timing::provisional(self.latest_ns).unwrap_or(0)
    }

    pub fn in_memory(&self) -> usize {
        self.pending.len()
    }

    pub fn spill(&mut self, scratch: &mut Scratch) -> Result<(), Error> {
        self.runs.push_mut(Run::new(std::mem::take(&mut self.pending))).spill(scratch)
    }

    /// Replaces the Python events with frames, stacks and host samples, and gives calls their stacks.
    pub fn make_stacks(&mut self, scratch: &mut Scratch) -> Result<(), StreamError> {
        if !self.has_python {
            return Ok(());
        }
        // XLA gives source files without their folders, so the user's code cannot be told from
        // libraries.
        let has_paths = !self.processes.values().any(is_from_xla);
        let mut stacks = python::Stacks::new(self.has_thread_0, has_paths);
        let mut last = Run::new(std::mem::take(&mut self.pending));
        if self.runs.is_empty() {
            // Update the records in place, because moving them would double the time that this
            // takes.
            last.retain(|record| stacks.take(record, &mut self.pending));
            self.runs.push(last);
        } else {
            let mut runs = std::mem::take(&mut self.runs);
            runs.push(last);
            runs.iter_mut().for_each(|run| run.base_ns = timing::PROVISIONAL_BASE_NS);
            let mut merge = Merge::new(runs, 0)?;
            while let Some(records) = Some(merge.take(LONG_RUN)?).filter(|it| !it.is_empty()) {
                for mut record in records {
                    if stacks.take(&mut record, &mut self.pending) {
                        self.pending.push(record);
                    }
                }
                if self.in_memory() > MAX_IN_MEMORY {
                    self.spill(scratch)?;
                }
            }
        }
        self.remarks.push(Remark::FunctionLines);
        if stacks.threadless > 0 {
            self.remarks.push(Remark::UnknownThreads(stacks.threadless));
        }
        self.unmodelled.add(b"call stacks past the limit", stacks.finish(&mut self.pending));
        Ok(())
    }

    /// Works out the file's time base, and adds the losses. `rank` and `host` come from the file's
    /// name.
    pub fn finish(mut self, rank: Option<u32>, host: Option<&str>) -> FileTrace {
        self.resolve_work_at_zero();
        let (empty, fingerprint) = (self.count == 0, self.fingerprint());
        if empty {
            // A file with no events has no times, but its losses need one that is not 1970.
            self.latest_ns = if self.base_ns > Some(0) { 0 } else { now_ns() };
            (self.earliest_ns, self.earliest_positive_ns) = (self.latest_ns, self.latest_ns);
        }
        let starts_at_zero = self.latest_ns < EPOCH_TIMES_NS && self.earliest_ns <= 0;
        let own_base = || if starts_at_zero { 1_000_000_000 - self.earliest_ns } else { 0 };
        let base_ns = self.base_ns.filter(|base_ns| *base_ns > 0).unwrap_or_else(own_base);
        let end_ns = base_ns.saturating_add(self.latest_ns).max(1);
        self.work.base_ns = self.base_ns;
        let starts =
            [self.earliest_ns, self.earliest_positive_ns].map(|it| base_ns.saturating_add(it));
        let start_ns = starts.into_iter().find(|it| *it > 0).unwrap_or(end_ns).min(end_ns);

        let cut_off = self.remarks.contains(&Remark::CutOff);
        if empty && !cut_off {
            self.remarks.push(Remark::Empty);
        }
        self.push_losses(cut_off);
        self.runs.push(Run::new(self.pending));
        self.runs.iter_mut().for_each(|run| run.base_ns = base_ns);
        for mut process in self.processes.into_values() {
            process.rank = process.rank.or(rank);
            if let Some(host) = host.filter(|_| is_from_xla(&process)) {
                process.host = host.into();
            }
            process.start_ns = if process.start_ns > 0 { process.start_ns } else { start_ns };
            self.descriptions.push(process.into());
        }
        self.remarks.extend(self.unmodelled.counts().map(Remark::Unmodelled));
        self.remarks.extend(self.redundant.counts().map(Remark::Redundant));
        let Self { descriptions, runs, remarks, is_merged, is_ours, work, mut extents, .. } = self;
        extents.retain(|_, it| {
            it.convert_to_unix_time(|time_ns| {
                base_ns.saturating_add(timing::in_file(time_ns)).max(start_ns)
            })
        });
        FileTrace {
            descriptions,
            runs,
            remarks,
            end_ns,
            is_merged,
            is_ours,
            work,
            extents,
            fingerprint,
        }
    }

    fn push_losses(&mut self, cut_off: bool) {
        let time_ns = timing::provisional(self.latest_ns).unwrap_or(i64::MAX);
        let processes = Vec::from_iter(self.processes.keys().copied());
        for &process in processes.iter().filter(|_| cut_off) {
            let loss = Loss::new(process, time_ns, LossCause::MissingEnd, 0);
            self.push(loss.with_detail("the imported file is cut off").into());
        }
        let process = processes.first().copied().unwrap_or(self.process_id(0));
        let unmodelled = self.unmodelled.counts().into_iter().flatten();
        let unmodelled = unmodelled.map(|(kind, count)| (LossCause::Unmodelled, count, kind));
        for (cause, count, detail) in std::mem::take(&mut self.losses).into_iter().chain(unmodelled)
        {
            self.push(Loss::new(process, time_ns, cause, count).with_detail(detail).into());
        }
    }

    fn fingerprint(&self) -> u64 {
        let mut processes =
            Vec::from_iter(self.processes.values().map(|it| (&it.host, it.pid, it.rank)));
        processes.sort();
        let contents = (self.base_ns, self.count, self.digest);
        foldhash::quality::FixedState::default().hash_one((processes, contents))
    }
}

fn is_from_xla(process: &Process) -> bool {
    process.tracer.as_deref() == Some(Process::XLA_PROFILER)
}

/// A hash of when `record` happened and, for GPU work, of what it was and where it ran.
#[inline]
fn digest(record: &Record, span: Span) -> u64 {
    let (hasher, when) = (foldhash::fast::FixedState::default(), (span.start_ns(), span.end_ns()));
    match record {
        Record::Kernel(it) => hasher.hash_one((when, it.work.device, it.work.stream, &it.name)),
        Record::Memcpy(it) => hasher.hash_one((when, it.work.device, it.work.stream, it.bytes)),
        _ => hasher.hash_one(when),
    }
}
