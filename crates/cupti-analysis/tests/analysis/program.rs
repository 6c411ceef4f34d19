//! Simulates a CUDA program whose host runs ahead of its streams, and keeps its linked records.

use std::collections::HashMap;

use cupti_analysis::{Report, View, analyze};
use cupti_records::*;

use crate::script::Script;

pub const US: i64 = 1_000;
pub const MS: i64 = 1_000_000;
pub const START_NS: i64 = 1_700_000_000_000_000_000;
/// How long a call takes that does not block.
pub const CALL_NS: i64 = 5 * US;
/// The gap before any work on a stream.
pub const LATENCY_NS: i64 = US;

pub struct Program {
    pub id: ProcessId,
    pub now_ns: i64,
    pub thread: i64,
    pub stream: u32,
    pub records: Vec<Record>,
    pub script: Script,
    stream_ends: HashMap<u32, i64>,
    range: Option<RangeRef>,
    serial: u64,
}

impl Program {
    pub fn new() -> Self {
        Self::of(ProcessId(1 << 40), None)
    }

    pub fn rank(rank: u32) -> Self {
        Self::of(ProcessId(i64::from(rank + 2) << 40), Some(rank))
    }

    pub fn of(id: ProcessId, rank: Option<u32>) -> Self {
        let mut process = Process::new(id, "node", 100, START_NS);
        process.rank = rank;
        let mut device = Device::new(id, 0, "H100");
        device.limits.multiprocessors = 132;
        let (records, stream_ends) = (vec![process.into(), device.into()], HashMap::new());
        Self {
            id,
            now_ns: START_NS,
            thread: 1,
            stream: 7,
            records,
            script: Script::default(),
            stream_ends,
            range: None,
            serial: 0,
        }
    }

    pub fn sleep(&mut self, duration_ns: i64) {
        self.now_ns += duration_ns;
    }

    pub fn repeat(mut self, times: usize, mut body: impl FnMut(&mut Self)) -> Self {
        (0..times).for_each(|_| body(&mut self));
        self
    }

    pub fn call(&mut self, name: &str, duration_ns: i64) -> Origin {
        self.serial += 1;
        let (span, thread) =
            (Span::between(self.now_ns, self.now_ns + duration_ns), ThreadId(self.thread));
        let mut call = ApiCall::new(self.id, span, thread, name, CallKind::of(name));
        (call.correlation, call.range) = (self.serial, self.range);
        call.stack = self.script.current;
        self.records.push(call.into());
        self.now_ns = span.end_ns();
        let mut origin = Origin::default();
        (origin.correlation, origin.range) = (self.serial, self.range);
        origin.stack = self.script.current;
        origin.launch = Some(Launch { time_ns: span.start_ns(), thread });
        origin
    }

    /// Queues work behind what its stream has, to start after `ready_ns`.
    pub fn enqueue(&mut self, origin: Origin, ready_ns: i64, duration_ns: i64) -> Work {
        let end_ns = self.stream_ends.entry(self.stream).or_default();
        let start_ns = ready_ns.max(*end_ns) + LATENCY_NS;
        *end_ns = start_ns + duration_ns;
        let mut work = Work::new(self.id, Span::between(start_ns, *end_ns));
        (work.stream, work.origin) = (self.stream, origin);
        work
    }

    pub fn launch(&mut self, name: &str, duration_ns: i64) -> &mut Kernel {
        let origin = self.call("cudaLaunchKernel", CALL_NS);
        let mut kernel = Kernel::new(self.enqueue(origin, self.now_ns, duration_ns), name);
        (kernel.grid, kernel.block) = ([1024, 1, 1], [256, 1, 1]);
        self.records.push(kernel.into());
        let Some(Record::Kernel(kernel)) = self.records.last_mut() else { unreachable!() };
        kernel
    }

    /// How long the GPU still needs for the work that is queued.
    pub fn backlog_ns(&self) -> i64 {
        self.stream_ends.values().map(|end_ns| end_ns - self.now_ns).fold(0, i64::max)
    }

    pub fn sync(&mut self) {
        self.call("cudaDeviceSynchronize", self.backlog_ns() + CALL_NS);
    }

    /// Reads 4 KB in 2 µs. The call blocks if the memory is pageable, whatever its name says.
    pub fn read_back(&mut self, memory: MemoryKind) {
        let wait_ns = if memory == MemoryKind::Pageable { self.backlog_ns() } else { 0 };
        let start_ns = self.now_ns;
        let origin = self.call("cudaMemcpyAsync", wait_ns + CALL_NS);
        let work = self.enqueue(origin, start_ns, 2 * US);
        let mut copy = Memcpy::new(work, Direction::DeviceToHost, 4000);
        (copy.source, copy.destination) = (MemoryKind::Device, memory);
        self.records.push(copy.into());
    }

    pub fn range(&mut self, name: &str, body: impl FnOnce(&mut Self)) -> &mut Range {
        self.serial += 1;
        let (id, start_ns) = (RangeId::new(self.id, self.serial), self.now_ns);
        let parent = self.range.replace(RangeRef { id, inferred: false });
        self.sleep(10);
        body(self);
        self.sleep(10);
        let span = Span::between(start_ns, self.now_ns);
        let mut range = Range::new(self.id, id, span, ThreadId(self.thread), name);
        (range.parent, self.range) = (parent, parent);
        self.records.push(range.into());
        self.sleep(10);
        let Some(Record::Range(range)) = self.records.last_mut() else { unreachable!() };
        range
    }

    pub fn operator(&mut self, name: &str, shapes: &str, body: impl FnOnce(&mut Self)) {
        let range = self.range(name, body);
        (range.kind, range.shapes) = (RangeKind::Operator, Some(shapes.into()));
    }

    pub fn report(self) -> Report {
        report([self])
    }
}

pub fn report(programs: impl IntoIterator<Item = Program>) -> Report {
    let records = programs.into_iter().flat_map(|program| program.records);
    analyze(MemorySource::new(records), View::ALL).unwrap()
}
