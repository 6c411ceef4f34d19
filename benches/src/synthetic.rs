//! A seeded trace of a data-parallel training job, of any length, made one step at a time.

use std::sync::Arc;

use cupti_records::{
    ApiCall, Batch, CallKind, Collective, Device, Direction, Kernel, Launch, Limiter, Memcpy,
    MemoryKind, Memset, Name, Occupancy, Process, ProcessId, Range, RangeId, RangeKind, RangeRef,
    Record, Source, Span, StreamError, SyncKind, Synchronization, ThreadId, Work,
};
use fastrand::Rng;

const START_NS: i64 = 1_760_000_000_000_000_000;
const COMPUTE_STREAM: u32 = 7;
const COMMUNICATION_STREAM: u32 = 20;
const DISTINCT_KERNELS: usize = 96;
/// The phases of a step, with the operators that each runs. An operator launches four kernels.
const PHASES: [(&str, usize); 3] = [("forward", 40), ("backward", 72), ("optimizer", 12)];

/// A linked, ordered [`Source`]: steps of about 500 kernels and 1,150 records on each rank.
///
/// A step copies its input, runs three phases of operators, all-reduces on a second stream and
/// synchronizes. Kernels have long template names and last from 2 µs to 1 ms. The trace ends with
/// the step in which it reaches the length asked for.
#[derive(Debug)]
pub struct Synthetic {
    length: u64,
    counts: fn(&Record) -> bool,
    counted: u64,
    step: u64,
    now_ns: i64,
    ranks: Vec<Rank>,
    program: Program,
}

impl Synthetic {
    /// A trace of at least `records` records.
    pub fn records(records: u64) -> Self {
        Self::new(records, |_| true)
    }

    /// A trace of at least `kernels` kernels.
    pub fn kernels(kernels: u64) -> Self {
        Self::new(kernels, |record| matches!(record, Record::Kernel(_)))
    }

    /// Spreads the same length over `ranks` processes.
    #[must_use]
    pub fn ranks(self, ranks: u32) -> Self {
        Self { ranks: (0..ranks.max(1)).map(Rank::new).collect(), ..self }
    }

    fn new(length: u64, counts: fn(&Record) -> bool) -> Self {
        let (ranks, program) = (vec![Rank::new(0)], Program::new());
        Self { length, counts, counted: 0, step: 0, now_ns: START_NS, ranks, program }
    }
}

impl Source for Synthetic {
    fn next_batch(&mut self) -> Result<Option<Batch>, StreamError> {
        if self.counted >= self.length {
            return Ok(None);
        }
        let (world_size, start_ns) = (self.ranks.len() as u32, self.now_ns);
        let mut records = Vec::with_capacity(1200 * self.ranks.len());
        for rank in &mut self.ranks {
            if self.step == 0 {
                rank.describe(world_size);
            }
            rank.run_step(&self.program, self.step, start_ns);
            self.now_ns = self.now_ns.max(rank.host_ns + 20_000);
            records.append(&mut rank.records);
        }
        records.sort_by_cached_key(Record::order);
        self.step += 1;
        self.counted += records.iter().filter(|record| (self.counts)(record)).count() as u64;
        Ok(Some(Batch::ordered(records)))
    }

    fn is_ordered(&self) -> bool {
        true
    }

    fn progress(&self) -> Option<f64> {
        Some((self.counted as f64 / self.length.max(1) as f64).min(1.0))
    }
}

/// What every step of every rank runs.
#[derive(Debug)]
struct Program {
    /// Each kernel. The length of its span is its usual duration.
    kernels: Vec<Kernel>,
    operators: Vec<Name>,
    launch: Name,
}

impl Program {
    fn new() -> Self {
        let mut random = Rng::with_seed(1);
        let kernel = |index: usize| {
            let duration_ns = 2_000.0 * 500_f64.powf(random.f64().powi(3));
            let work = Work::new(ProcessId(0), Span::between(1, duration_ns as i64));
            let name = match index % 3 {
                0 => format!("sm90_xmma_gemm_bf16bf16_bf16f32_f32_tn_n_tilesize128x{index}x64"),
                _ => format!(
                    "void at::native::vectorized_elementwise_kernel<4, at::native::Functor{index}\
                     <float>, std::array<char*, 3ul> >(int, at::native::Functor{index}<float>, \
                     std::array<char*, 3ul>)"
                ),
            };
            let mut kernel = Kernel::new(work, name);
            kernel.grid = [random.u32(1..4096), 1, 1];
            kernel.block = [128 << random.u32(..3), 1, 1];
            kernel.registers = random.u16(16..128);
            kernel.dynamic_shared_bytes = random.u32(..3) * 16_384;
            kernel.occupancy = Some(Occupancy::new(0.75, 6, Limiter::Registers));
            kernel
        };
        let operators = ["addmm", "layer_norm", "gelu", "mul", "add_", "softmax", "bmm"];
        Self {
            kernels: (0..DISTINCT_KERNELS).map(kernel).collect(),
            operators: operators.map(|name| format!("aten::{name}").into()).into(),
            launch: "cuLaunchKernel".into(),
        }
    }
}

/// One process, with the clocks of its thread and its compute stream.
#[derive(Debug)]
struct Rank {
    rank: u32,
    process: ProcessId,
    thread: ThreadId,
    random: Rng,
    host_ns: i64,
    gpu_ns: i64,
    calls: u64,
    ranges: u64,
    range: Option<RangeRef>,
    records: Vec<Record>,
}

impl Rank {
    fn new(rank: u32) -> Self {
        let mut random = Rng::with_seed(rank.into());
        Self {
            rank,
            process: ProcessId::from_bits(random.u64(..)),
            thread: ThreadId(4000 + i64::from(rank)),
            random,
            host_ns: 0,
            gpu_ns: 0,
            calls: 0,
            ranges: 0,
            range: None,
            records: Vec::new(),
        }
    }

    fn describe(&mut self, world_size: u32) {
        let host = format!("node-{}", self.rank / 8);
        let mut process = Process::new(self.process, host, self.thread.0, START_NS);
        (process.rank, process.world_size) = (Some(self.rank), Some(world_size));
        process.name = Some("python3".into());
        let mut device = Device::new(self.process, 0, "NVIDIA H100 80GB HBM3");
        (device.compute_capability, device.limits.multiprocessors) = ((9, 0), 132);
        self.records.extend([process.into(), device.into()]);
    }

    fn run_step(&mut self, program: &Program, step: u64, start_ns: i64) {
        self.host_ns = start_ns;
        self.within(format!("ProfilerStep#{step}").into(), RangeKind::Nested, |rank| {
            rank.load_input();
            let mut kernels = program.kernels.iter().cycle();
            for (phase, operators) in PHASES {
                rank.within(phase.into(), RangeKind::Nested, |rank| {
                    for operator in program.operators.iter().cycle().take(operators) {
                        rank.within(operator.clone(), RangeKind::Operator, |rank| {
                            kernels.by_ref().take(4).for_each(|it| rank.launch(program, it));
                        });
                    }
                });
            }
            rank.all_reduce(program);
            let wait_ns = (rank.gpu_ns - rank.host_ns).max(0) + 3_000;
            let call = rank.call(&"cuCtxSynchronize".into(), CallKind::Sync, wait_ns);
            let mut sync = Synchronization::new(rank.process, call.span, SyncKind::Device);
            (sync.context, sync.origin) = (call.context, call.origin);
            rank.records.push(sync.into());
        });
    }

    fn within(&mut self, name: Name, kind: RangeKind, body: impl FnOnce(&mut Self)) {
        self.ranges += 1;
        let (id, start_ns) = (RangeId::new(self.process, self.ranges), self.host_ns);
        let parent = self.range.replace(RangeRef { id, inferred: false });
        self.host_ns += self.random.i64(500..4_000);
        body(self);
        self.host_ns += self.random.i64(200..1_000);
        let span = Span::between(start_ns, self.host_ns);
        let mut range = Range::new(self.process, id, span, self.thread, name);
        (range.kind, range.parent, self.range) = (kind, parent, parent);
        self.records.push(range.into());
    }

    /// Records an API call, and returns the GPU work that it causes. That work still has the call's
    /// span.
    fn call(&mut self, name: &Name, kind: CallKind, duration_ns: i64) -> Work {
        let span = Span::between(self.host_ns, self.host_ns + duration_ns);
        self.host_ns = span.end_ns() + self.random.i64(300..3_000);
        self.calls += 1;
        let mut call = ApiCall::new(self.process, span, self.thread, name, kind);
        (call.correlation, call.range) = (self.calls, self.range);
        self.records.push(call.into());
        let mut work = Work::new(self.process, span);
        (work.context, work.stream) = (1, COMPUTE_STREAM);
        (work.origin.correlation, work.origin.range) = (self.calls, self.range);
        work.origin.launch = Some(Launch { time_ns: span.start_ns(), thread: self.thread });
        work
    }

    fn enqueue(&mut self, name: &Name, kind: CallKind, usual_ns: i64) -> Work {
        let call_ns = self.random.i64(2_500..6_000);
        let mut work = self.call(name, kind, call_ns);
        let start_ns = work.span.end_ns().max(self.gpu_ns) + self.random.i64(900..1_600);
        self.gpu_ns = start_ns + usual_ns + self.random.i64(0..=usual_ns / 16);
        work.span = Span::between(start_ns, self.gpu_ns);
        work
    }

    fn launch(&mut self, program: &Program, usual: &Kernel) {
        let mut kernel = usual.clone();
        kernel.work = self.enqueue(&program.launch, CallKind::Launch, usual.work.span.end_ns());
        self.records.push(kernel.into());
    }

    fn load_input(&mut self) {
        let work = self.enqueue(&"cuMemcpyHtoDAsync".into(), CallKind::Copy, 170_000);
        let mut copy = Memcpy::new(work, Direction::HostToDevice, 8 << 20);
        (copy.source, copy.destination) = (MemoryKind::Pinned, MemoryKind::Device);
        let work = self.enqueue(&"cuMemsetD8Async".into(), CallKind::Set, 2_000);
        let mut set = Memset::new(work, 1 << 20);
        set.memory = MemoryKind::Device;
        self.records.extend([copy.into(), set.into()]);
    }

    fn all_reduce(&mut self, program: &Program) {
        let mut work = self.enqueue(&program.launch, CallKind::Launch, 900_000);
        work.stream = COMMUNICATION_STREAM;
        let mut kernel = Kernel::new(work, "ncclDevKernel_AllReduce_Sum_f32_RING_LL");
        (kernel.grid, kernel.block) = ([24, 1, 1], [512, 1, 1]);
        let mut collective = Collective::new("allreduce");
        (collective.input_elements, collective.output_elements) = (Some(1 << 24), Some(1 << 24));
        (collective.group, collective.data_type) = (Some("0".into()), Some("Float".into()));
        kernel.collective = Some(Arc::new(collective));
        self.records.push(kernel.into());
    }
}

#[cfg(test)]
mod tests {
    use cupti_records::{Collector, pump};

    use super::*;

    #[test]
    fn the_synthetic_trace_is_ordered_linked_and_deterministic() {
        let read = || {
            let records = Collector::new();
            pump(Synthetic::kernels(3_000).ranks(2), records.clone()).unwrap();
            records.take()
        };
        let records = read();
        assert!(records.is_sorted_by_key(Record::order));
        let work: Vec<_> = records.iter().filter_map(Record::work).collect();
        assert!(work.len() >= 3_000);
        assert!(work.iter().all(|it| it.origin.launch.is_some() && it.origin.range.is_some()));
        assert_eq!(records, read());
    }
}
