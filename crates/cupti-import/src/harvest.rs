//! What one file yields, whatever its format.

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

/// The most records in memory, at about 200 bytes each, give or take one step of a reader.
pub const MOST_IN_MEMORY: usize = if cfg!(test) { 100 } else { 1 << 18 };
const LONG_RUN: usize = 4096;
/// Times of a file that all lie before 1973 count from something else than the epoch.
const EPOCH_TIMES_NS: i64 = 100_000_000_000_000_000;
/// A trace that counts from its own beginning has its next event within this, or its own length.
const FIRST_GAP_NS: i64 = 1_000_000_000;

/// The records of a file, and all else that its reader learns.
pub struct Harvest {
    /// Tells this file from the others, and is the same each time it is read.
    seed: u64,
    pub names: Interner,
    /// A start of 0 is filled in from the events.
    pub processes: BTreeMap<ProcessId, Process>,
    /// Descriptions other than processes.
    pub descriptions: Vec<Record>,
    /// What the file's times count from, if it says.
    pub base_ns: Option<i64>,
    pub unmodelled: Tally,
    pub redundant: Tally,
    pub remarks: Vec<Remark>,
    /// Whether some of its records stand for Python events.
    pub has_python: bool,
    /// Whether 0 may be the id of a thread with calls or operators.
    pub has_thread_0: bool,
    /// Whether the file has unmodelled events that look like GPU work.
    pub has_unread_gpu_events: bool,
    /// Whether the file has several processes, as one that merges ranks does.
    pub is_merged: bool,
    /// Whether the file is a timeline of cuscope's.
    pub is_ours: bool,
    /// The device of each process's allocations, where they give another number than its work does.
    pub memory_devices: Vec<(ProcessId, u32)>,
    /// What the file lacks, other than its end or unmodelled events.
    pub losses: Vec<(LossCause, u64, String)>,
    work: WorkSample,
    extents: BTreeMap<ProcessId, Extent>,
    pending: Vec<Record>,
    /// GPU work that starts at 0, which only the rest of the file can show to be true or false.
    at_zero: Vec<Record>,
    runs: Vec<Run>,
    count: u64,
    /// The sum of a hash of each record, which their order in the file does not change.
    digest: u64,
    functions: HashMap<Name, (Name, CallKind)>,
    /// On the file's own clock.
    earliest_ns: i64,
    earliest_positive_ns: i64,
    latest_ns: i64,
}

/// A file that has been read to its end.
pub struct Sheaf {
    pub descriptions: Vec<Record>,
    pub runs: Vec<Run>,
    pub remarks: Vec<Remark>,
    pub end_ns: i64,
    pub is_merged: bool,
    pub is_ours: bool,
    pub work: WorkSample,
    /// When each process was at work, from the epoch.
    pub extents: BTreeMap<ProcessId, Extent>,
    /// Equal for two copies of a trace, however they are saved.
    pub fingerprint: u64,
}

impl Sheaf {
    pub fn processes(&self) -> impl Iterator<Item = &Process> {
        self.descriptions
            .iter()
            .filter_map(|it| if let Record::Process(it) = it { Some(it) } else { None })
    }
}

impl Harvest {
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

    /// The id of the process that the file knows by `key`.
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

    /// Takes a record that has a time, on the provisional clock.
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
            self.pending.reserve_exact(MOST_IN_MEMORY);
        }
        self.pending.push(record);
    }

    /// Takes `record` if it `has_ended`, and else what stands for it as unfinished at its start.
    #[inline]
    pub fn push_if_ended(&mut self, record: Record, start_ns: i64, has_ended: bool) {
        self.push(if has_ended { record } else { timing::unfinished(record, start_ns) });
    }

    /// Takes GPU work whose times say nothing. It counts as unfinished at the end of the trace.
    pub fn push_timeless(&mut self, record: Record) {
        self.work.count += 1;
        self.pending.push(timing::unfinished(record, timing::BEFORE_ALL_NS));
    }

    /// Takes GPU work that the file says to start at 0.
    #[cold]
    pub fn push_at_zero(&mut self, record: Record) {
        self.at_zero.push(record);
    }

    /// Work at 0 has lost its start if the file has a base, and all else comes long after that.
    fn settle_work_at_zero(&mut self) {
        let length_ns = self.latest_ns.saturating_sub(self.earliest_ns);
        let is_far = self.count > 0 && self.earliest_ns > length_ns.max(FIRST_GAP_NS);
        let push = if is_far && self.base_ns > Some(0) { Self::push_timeless } else { Self::push };
        std::mem::take(&mut self.at_zero).into_iter().for_each(|record| push(self, record));
    }

    /// Why the file has to be refused, if it would seem to have no GPU work although it has.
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
        // XLA gives a file's name without its folder, which does not tell whose code it is.
        let has_paths = !self.processes.values().any(is_xlas);
        let mut stacks = python::Stacks::new(self.has_thread_0, has_paths);
        let mut last = Run::new(std::mem::take(&mut self.pending));
        if self.runs.is_empty() {
            // Moving the records would take as long as the rest.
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
                if self.in_memory() > MOST_IN_MEMORY {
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

    /// Settles the file's clock, and adds the losses. `rank` and `host` are from the file's name.
    pub fn finish(mut self, rank: Option<u32>, host: Option<&str>) -> Sheaf {
        self.settle_work_at_zero();
        let (empty, fingerprint) = (self.count == 0, self.fingerprint());
        if empty {
            // With no event to go by, a loss needs some time other than 1970.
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
            if let Some(host) = host.filter(|_| is_xlas(&process)) {
                process.host = host.into();
            }
            process.start_ns = if process.start_ns > 0 { process.start_ns } else { start_ns };
            self.descriptions.push(process.into());
        }
        self.remarks.extend(self.unmodelled.counts().map(Remark::Unmodelled));
        self.remarks.extend(self.redundant.counts().map(Remark::Redundant));
        let Self { descriptions, runs, remarks, is_merged, is_ours, work, mut extents, .. } = self;
        extents.retain(|_, it| {
            it.settle(|time_ns| base_ns.saturating_add(timing::in_file(time_ns)).max(start_ns))
        });
        Sheaf {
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
        let mut who = Vec::from_iter(self.processes.values().map(|it| (&it.host, it.pid, it.rank)));
        who.sort();
        let what = (self.base_ns, self.count, self.digest);
        foldhash::quality::FixedState::default().hash_one((who, what))
    }
}

fn is_xlas(process: &Process) -> bool {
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
