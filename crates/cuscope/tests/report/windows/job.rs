//! A seeded synthetic job, in a dataset of many commits. It has every kind of record that can lie
//! outside a time window and still affect the report on that window.

use std::sync::Arc;

use cupti_export_parquet::ParquetSink;
use cupti_records::*;
use fastrand::Rng;
use tempfile::TempDir;

pub const STEPS: u64 = 200;
pub const STEP_NS: i64 = 1_000_000_000;
const MS: i64 = 1_000_000;
const THREAD: ThreadId = ThreadId(42);
const STACKS: u64 = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Marks {
    Numbered,
    /// An inference engine's, which are counted from the first.
    Engine,
    Bare,
    None,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum End {
    Exits,
    StillRuns,
    /// The last rank stops launching, and the others wait in a collective.
    Hangs,
    /// The same, but the last rank goes on with work of its own for minutes.
    LeavesOthersWaiting,
}

#[derive(Clone, Copy, Debug)]
pub struct Job {
    pub seed: u64,
    pub ranks: u32,
    /// How far the clock of each rank's host is ahead of the one before.
    pub skew_ns: i64,
    pub marks: Marks,
    pub end: End,
    pub has_counters: bool,
    pub steps_per_commit: u64,
}

impl Job {
    pub fn write(self) -> TempDir {
        let folder = tempfile::tempdir().unwrap();
        let mut sink = ParquetSink::builder(folder.path()).resumable("job").create().unwrap();
        let mut random = Rng::with_seed(self.seed);
        let mut ranks = Vec::from_iter((0..self.ranks).map(|rank| Rank::new(self, rank)));
        let mut held = Vec::new();
        let steps = if self.end == End::LeavesOthersWaiting { STEPS + 120 } else { STEPS };
        for step in 0..steps {
            let start_ns = crate::START_NS + step as i64 * STEP_NS;
            // The GPU is at times several steps behind.
            let lag_ns = if random.u32(..20) == 0 { random.i64(0..3 * STEP_NS) } else { 0 };
            let running = if step < STEPS { 0 } else { ranks.len() - 1 };
            for rank in &mut ranks[running..] {
                rank.step(step, start_ns, lag_ns, &mut random);
            }
            if step < STEPS && self.ranks > 1 {
                let end_ns = ranks.iter().map(|rank| rank.gpu_ns).max().unwrap() + 20 * MS;
                ranks.iter_mut().for_each(|rank| rank.all_reduce(step, Some(end_ns)));
            }
            for rank in &mut ranks {
                held.extend(rank.take());
            }
            // Some records come too late for their commit.
            let due = held.extract_if(.., |it| it.span().is_none() || random.u32(..50) > 0);
            sink.write(&Batch::new(due.collect())).unwrap();
            if (step + 1).is_multiple_of(self.steps_per_commit) {
                sink.commit(&[]).unwrap();
            }
        }
        for rank in &mut ranks {
            rank.end(crate::START_NS + (steps as i64 + 100) * STEP_NS);
            held.extend(rank.take());
        }
        sink.write(&Batch::new(held)).unwrap();
        match self.end {
            End::StillRuns => sink.commit(&[]).unwrap(),
            _ => sink.finish().unwrap(),
        }
        folder
    }
}

/// One process. Its times are on a true clock until its records are taken.
struct Rank {
    job: Job,
    rank: u32,
    id: ProcessId,
    host_ns: i64,
    gpu_ns: i64,
    serial: u64,
    records: Vec<Record>,
}

impl Rank {
    fn new(job: Job, rank: u32) -> Self {
        let id = ProcessId(i64::from(rank + 1) << 40);
        let mut process = Process::new(id, format!("node{rank}"), THREAD.0, crate::START_NS);
        (process.rank, process.world_size) = (Some(rank), Some(job.ranks));
        let mut records = vec![process.into(), Device::new(id, 0, "NVIDIA H100").into()];
        for serial in 1..=STACKS {
            let mut frame = Frame::new(id, FrameId::new(id, serial), Language::Python, "train");
            (frame.file, frame.line) = (Some("train.py".into()), Some(serial as u32));
            frame.owner = Owner::User;
            let mut stack = Stack::new(id, StackId::new(id, serial), frame.id, None);
            stack.user_frame = Some(frame.id);
            records.extend([frame.into(), stack.into()]);
        }
        if job.ranks > 1 {
            let mut communicator = Communicator::new(id, "world");
            (communicator.size, communicator.rank) = (Some(job.ranks), Some(rank));
            records.push(communicator.into());
        }
        if job.has_counters {
            let mut metric = Metric::new(id, "dram_read");
            metric.hardware_name = "dram__bytes_read.sum".into();
            records.push(metric.into());
        }
        let mut rank = Self { job, rank, id, host_ns: 0, gpu_ns: 0, serial: 0, records };
        let opened = Span::between(crate::START_NS - 5 * MS, crate::START_NS - 5 * MS);
        let mut main = rank.range("main", opened, None);
        main.kind = RangeKind::Detached;
        rank.records.push(Record::RangeOpened(main));
        rank
    }

    fn take(&mut self) -> Vec<Record> {
        self.records.iter_mut().for_each(|it| it.shift(self.job.skew_ns * i64::from(self.rank)));
        std::mem::take(&mut self.records)
    }

    fn range(&mut self, name: &str, span: Span, parent: Option<RangeRef>) -> Range {
        self.serial += 1;
        let mut range = Range::new(self.id, RangeId::new(self.id, self.serial), span, THREAD, name);
        range.parent = parent;
        range
    }

    fn add_range(&mut self, name: &str, span: Span, parent: Option<RangeRef>) -> Option<RangeRef> {
        let range = self.range(name, span, parent);
        let id = range.id;
        self.records.push(range.into());
        Some(RangeRef { id, inferred: false })
    }

    fn step(&mut self, step: u64, start_ns: i64, lag_ns: i64, random: &mut Rng) {
        let span = Span::between(start_ns, start_ns + 900 * MS);
        let range = match self.job.marks {
            Marks::Numbered => self.add_range(&format!("step {step}"), span, None),
            Marks::Engine => self.add_range("execute_context_0(0)_generation_8(8)", span, None),
            Marks::Bare => self.add_range("step", span, None),
            Marks::None => None,
        };
        self.host_ns = start_ns + MS;
        self.gpu_ns = self.gpu_ns.max(start_ns + lag_ns);
        for (phase, line) in [("forward", 1), ("backward", 2), ("update", 3)] {
            let span = Span::between(self.host_ns, self.host_ns + 250 * MS);
            let range = self.add_range(phase, span, range);
            for index in 0..3 {
                self.host_ns += random.i64(MS..60 * MS);
                let work = self.launch(range, line, random.i64(MS..40 * MS));
                self.records.push(Kernel::new(work, format!("{phase}_{index}")).into());
            }
            self.host_ns = span.end_ns() + MS;
        }
        if random.u32(..40) == 0 {
            // It outlasts its step, and so does its kernel on another stream.
            let span = Span::between(self.host_ns, self.host_ns + random.i64(1..25) * STEP_NS);
            let (save, gpu_ns) = (self.add_range("save", span, range), self.gpu_ns);
            let mut work = self.launch(save, 4, random.i64(1..25) * STEP_NS);
            work.stream = 9;
            self.records.push(Kernel::new(work, "compress").into());
            self.gpu_ns = gpu_ns;
        }
        if random.u32(..60) == 0 {
            self.records.push(Loss::new(self.id, self.host_ns, LossCause::Dropped, 3).into());
        }
        let (span, uuid) = (Span::between(start_ns, start_ns + STEP_NS), DeviceUuid([1; 16]));
        self.records.push(HealthSample::new(self.id, span, 0, uuid).into());
        for quarter in 0..4 {
            let span = Span::with_duration(start_ns + (quarter * 250 - 3) * MS, 250 * MS).unwrap();
            let stack = StackId::new(self.id, random.u64(1..=STACKS));
            self.records.push(HostSample::new(self.id, span, THREAD, stack).into());
            if self.job.has_counters {
                let bytes = random.f64() * 1e9;
                self.records
                    .push(CounterSample::new(self.id, span, 0, "dram_read".into(), bytes).into());
            }
        }
    }

    fn launch(&mut self, range: Option<RangeRef>, line: u64, duration_ns: i64) -> Work {
        self.serial += 1;
        let (span, stack) =
            (Span::between(self.host_ns, self.host_ns + 5_000), Some(StackId::new(self.id, line)));
        let mut call = ApiCall::new(self.id, span, THREAD, "cuLaunchKernel", CallKind::Launch);
        (call.correlation, call.range, call.stack) = (self.serial, range, stack);
        self.records.push(call.into());
        self.host_ns = span.end_ns();
        let start_ns = self.gpu_ns.max(self.host_ns) + 1_000;
        self.gpu_ns = start_ns + duration_ns;
        let mut work = Work::new(self.id, Span::between(start_ns, self.gpu_ns));
        (work.origin.correlation, work.origin.range, work.origin.stack) =
            (self.serial, range, stack);
        work.origin.launch = Some(Launch { time_ns: span.start_ns(), thread: THREAD });
        work
    }

    /// With no `end_ns`, its kernel never finishes.
    fn all_reduce(&mut self, sequence: u64, end_ns: Option<i64>) {
        let mut call = CollectiveCall::new(self.id, self.host_ns, "allreduce", 1 << 20);
        let mut work = self.launch(None, 3, 0);
        (call.group, call.sequence) = (Some("world".into()), Some(sequence));
        (call.group_size, call.group_rank) = (Some(self.job.ranks), Some(self.rank));
        (call.batch, call.origin) = (self.serial, work.origin.clone());
        let mut it = Collective::new("allreduce");
        (it.group, it.group_size, it.group_rank) =
            (call.group.clone(), call.group_size, call.group_rank);
        (it.sequence, it.bytes, it.batch) = (call.sequence, Some(call.bytes), Some(call.batch));
        self.records.push(call.into());
        if let Some(end_ns) = end_ns {
            (work.span, self.gpu_ns) = (Span::between(work.span.start_ns(), end_ns), end_ns);
            let mut kernel = Kernel::new(work, "ncclDevKernel_AllReduce_Sum_f32_RING_LL");
            kernel.collective = Some(Arc::new(it));
            self.records.push(kernel.into());
        }
    }

    fn end(&mut self, time_ns: i64) {
        let hangs = matches!(self.job.end, End::Hangs | End::LeavesOthersWaiting);
        if hangs && self.rank + 1 < self.job.ranks {
            self.all_reduce(STEPS, None);
        }
        let last = Span::between(time_ns - STEP_NS, time_ns);
        self.records.push(HostSample::new(self.id, last, THREAD, StackId::new(self.id, 4)).into());
        self.records.push(HealthSample::new(self.id, last, 0, DeviceUuid([1; 16])).into());
        if self.job.end != End::StillRuns {
            let ending = if hangs { Ending::Unknown } else { Ending::Exited };
            let mut end = ProcessEnd::new(self.id, time_ns, ending);
            end.code = (!hangs).then_some(0);
            self.records.push(end.into());
        }
    }
}
