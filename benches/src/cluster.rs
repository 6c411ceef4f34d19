//! A seeded trace of a job with tensor, pipeline and data parallelism, on machines whose clocks differ.

use std::collections::HashMap;
use std::sync::Arc;

use cupti_records::{
    ApiCall, Batch, CallKind, Collective, CollectiveCall, Communicator, Device, DeviceUuid, Kernel,
    Launch, Name, Origin, Process, ProcessId, Record, Source, Span, StreamError, ThreadId, Work,
};
use fastrand::Rng;

const START_NS: i64 = 1_760_000_000_000_000_000;
/// The ranks of a tensor group, which is one machine, and the stages of a pipeline.
const TENSOR: usize = 8;
const STAGES: usize = 8;
const MICROBATCHES: usize = 4;
const MAX_SKEW_NS: i64 = 20_000_000;
const HOST_GAP_NS: i64 = 2_000_000;
const BYTES: u64 = 32 << 20;

/// A linked, ordered [`Source`] of about 100 records for each rank and step.
///
/// Four microbatches go forward and backward through 8 stages. Each stage computes, all-reduces in
/// its tensor group and sends to the next. The data groups then all-reduce, and a host gap follows.
/// Kernels vary by 2%, and those of the [`straggler`](Self::straggler) take twice as long. Each
/// host's clock is off by up to 20 ms.
#[derive(Debug)]
pub struct Cluster {
    ranks: Vec<Rank>,
    steps_left: u32,
    random: Rng,
    /// The calls so far in each group, or from one of its ranks to another.
    counts: HashMap<(Name, Option<(usize, usize)>), u64>,
    /// Records that are held back for ordering, because records with earlier times may still come.
    held: Vec<Record>,
}

#[derive(Debug)]
struct Rank {
    id: ProcessId,
    skew_ns: i64,
    /// When its GPU is next free, before the machine's clock offset is added.
    now_ns: i64,
    launches: u64,
}

/// The ranks of a communicator.
struct Group {
    name: Name,
    ranks: Vec<usize>,
}

impl Group {
    fn tensor(rank: usize) -> Self {
        Self::new("tensor", rank / TENSOR * TENSOR, 1, TENSOR)
    }

    fn pipeline(rank: usize) -> Self {
        Self::new("pipeline", rank - rank / TENSOR % STAGES * TENSOR, TENSOR, STAGES)
    }

    fn data(rank: usize, ranks: usize) -> Self {
        Self::new("data", rank % (TENSOR * STAGES), TENSOR * STAGES, ranks / (TENSOR * STAGES))
    }

    fn new(kind: &str, first: usize, stride: usize, size: usize) -> Self {
        let ranks = (first..).step_by(stride).take(size).collect();
        Self { name: format!("{kind}-{first}").into(), ranks }
    }
}

impl Cluster {
    /// A job of `steps` steps on `ranks` ranks, which are a multiple of 64.
    pub fn new(ranks: usize, steps: u32) -> Self {
        let mut random = Rng::with_seed(1);
        let skews = Vec::from_iter((0..ranks / TENSOR).map(|_| random.i64(0..MAX_SKEW_NS)));
        let rank = |index: usize| Rank {
            id: ProcessId((index as i64 + 1) << 40),
            skew_ns: skews[index / TENSOR],
            now_ns: START_NS,
            launches: 0,
        };
        let (ranks, counts, held) = ((0..ranks).map(rank).collect(), HashMap::new(), Vec::new());
        let mut cluster = Self { ranks, steps_left: steps, random, counts, held };
        (0..cluster.ranks.len()).for_each(|rank| cluster.describe(rank));
        cluster
    }

    /// The slow rank of a job with this many `ranks`.
    pub fn straggler(ranks: usize) -> usize {
        ranks * 2 / 3
    }

    fn describe(&mut self, rank: usize) {
        let (id, ranks) = (self.ranks[rank].id, self.ranks.len());
        let mut process =
            Process::new(id, format!("node{}", rank / TENSOR), rank as i64 + 9, START_NS);
        (process.rank, process.world_size) = (Some(rank as u32), Some(ranks as u32));
        let mut device = Device::new(id, 0, "NVIDIA H100");
        device.uuid = Some(DeviceUuid((rank as u128).to_be_bytes()));
        self.held.extend([process.into(), device.into()]);
        for group in [Group::tensor(rank), Group::pipeline(rank), Group::data(rank, ranks)] {
            let mut it = Communicator::new(id, group.name);
            it.size = Some(group.ranks.len() as u32);
            it.rank = group.ranks.iter().position(|it| *it == rank).map(|it| it as u32);
            self.held.push(it.into());
        }
    }

    /// A kernel that starts as soon as the rank's GPU is free.
    fn launch(&mut self, rank: usize, name: &str, end_ns: i64) -> Kernel {
        let (it, thread) = (&mut self.ranks[rank], ThreadId(1));
        let (start_ns, mut origin) = (it.now_ns + it.skew_ns, Origin::default());
        (it.launches, it.now_ns) = (it.launches + 1, end_ns + 2_000);
        let span = Span::between(start_ns - 50_000, start_ns - 45_000);
        let mut call = ApiCall::new(it.id, span, thread, "cuLaunchKernelEx", CallKind::Launch);
        (call.correlation, origin.correlation) = (it.launches, it.launches);
        origin.launch = Some(Launch { time_ns: span.start_ns(), thread });
        let mut work = Work::new(it.id, Span::between(start_ns, end_ns + it.skew_ns));
        (work.stream, work.origin) = (7, origin);
        self.held.push(call.into());
        Kernel::new(work, name)
    }

    fn compute(&mut self, rank: usize, name: &str, usual_ns: i64) {
        let factor = if rank == Self::straggler(self.ranks.len()) { 2 } else { 1 };
        let duration_ns = factor * (usual_ns + self.random.i64(0..usual_ns / 50));
        let mut kernel = self.launch(rank, name, self.ranks[rank].now_ns + duration_ns);
        (kernel.grid, kernel.block) = ([2048, 1, 1], [256, 1, 1]);
        self.held.push(kernel.into());
    }

    /// An all-reduce of `group`, or a transfer between two of its ranks.
    fn communicate(&mut self, group: &Group, ends: Option<(usize, usize)>, duration_ns: i64) {
        let (name, parts) = match ends {
            Some((from, to)) => (
                "ncclDevKernel_SendRecv",
                vec![
                    (from, CollectiveCall::SEND, Some(to)),
                    (to, CollectiveCall::RECEIVE, Some(from)),
                ],
            ),
            None => (
                "ncclDevKernel_AllReduce_Sum_bf16_RING_LL",
                (0..group.ranks.len()).map(|place| (place, "allreduce", None)).collect(),
            ),
        };
        let count = self.counts.entry((group.name.clone(), ends)).or_default();
        let sequence = Some(std::mem::replace(count, *count + 1));
        let last_ns = parts.iter().map(|it| self.ranks[group.ranks[it.0]].now_ns).max();
        for (place, operation, peer) in parts {
            let end_ns = last_ns.unwrap_or(0) + duration_ns + self.random.i64(0..10_000);
            let mut kernel = self.launch(group.ranks[place], name, end_ns);
            let Work { process, span, ref origin, .. } = kernel.work;
            let mut call = CollectiveCall::new(process, span.start_ns() - 60_000, operation, BYTES);
            (call.group, call.sequence) = (Some(group.name.clone()), sequence);
            (call.group_size, call.group_rank) =
                (Some(group.ranks.len() as u32), Some(place as u32));
            (call.peer, call.batch) = (peer.map(|it| it as u32), origin.correlation);
            call.origin = origin.clone();
            let mut it = Collective::new(operation);
            (it.group, it.group_size, it.group_rank) =
                (call.group.clone(), call.group_size, call.group_rank);
            (it.sequence, it.peer, it.bytes, it.batch) =
                (sequence, call.peer, Some(BYTES), Some(call.batch));
            kernel.collective = Some(Arc::new(it));
            self.held.extend([call.into(), kernel.into()]);
        }
    }

    /// One microbatch, in one direction, through the hosts whose ranks begin at `first`.
    fn pass(&mut self, first: usize, is_forward: bool) {
        for turn in 0..STAGES {
            let stage = if is_forward { turn } else { STAGES - 1 - turn };
            let tensor = Group::tensor(first + stage * TENSOR);
            for &rank in &tensor.ranks {
                self.compute(rank, "attention", 3_000_000);
                self.compute(rank, "feed_forward", 5_000_000);
            }
            self.communicate(&tensor, None, 300_000);
            for &rank in tensor.ranks.iter().filter(|_| turn + 1 < STAGES) {
                let next = if is_forward { stage + 1 } else { stage - 1 };
                self.communicate(&Group::pipeline(rank), Some((stage, next)), 700_000);
            }
        }
    }

    fn step(&mut self) {
        let ranks = self.ranks.len();
        for first in (0..ranks).step_by(TENSOR * STAGES) {
            (0..2 * MICROBATCHES).for_each(|index| self.pass(first, index < MICROBATCHES));
        }
        for first in 0..TENSOR * STAGES {
            self.communicate(&Group::data(first, ranks), None, 4_000_000);
        }
        for rank in 0..ranks {
            self.compute(rank, "optimizer", 1_000_000);
            self.ranks[rank].now_ns += HOST_GAP_NS;
        }
    }
}

impl Source for Cluster {
    fn next_batch(&mut self) -> Result<Option<Batch>, StreamError> {
        let Some(steps_left) = self.steps_left.checked_sub(1) else { return Ok(None) };
        self.steps_left = steps_left;
        self.step();
        self.held.sort_by_cached_key(Record::order);
        let next_ns =
            self.ranks.iter().map(|it| it.now_ns - 60_000).min().filter(|_| steps_left > 0);
        let is_due = |it: &Record| it.span().zip(next_ns).is_none_or(|(it, ns)| it.start_ns() < ns);
        let later = self.held.split_off(self.held.partition_point(is_due));
        Ok(Some(Batch::ordered(std::mem::replace(&mut self.held, later))))
    }

    fn is_ordered(&self) -> bool {
        true
    }
}
