//! Simulates a job of several ranks, whose collectives end only after the last rank has begun them.

use std::collections::HashMap;
use std::sync::Arc;

use cupti_analysis::{Finding, FindingKind, Query, Report, View};
use cupti_records::*;

use crate::program::{LATENCY_NS, MS, Program, US};

pub const WORLD: &str = "world";
pub const ALL_REDUCE: &str = "ncclDevKernel_AllReduce_Sum_f32_RING_LL";
/// How long a collective takes once all its ranks are in it.
pub const EXCHANGE_NS: i64 = 200 * US;
pub const BYTES: u64 = 4000;
pub const REDUCE_LINE: &str = "train.py:20 main > lib/c10d.py:9 all_reduce";

/// A rank, a group, and for a transfer the peer and whether it sends.
type Series = (u32, &'static str, Option<(u32, bool)>);

pub struct Job {
    pub ranks: Vec<Program>,
    groups: HashMap<&'static str, Vec<u32>>,
    counts: HashMap<Series, u64>,
}

impl Job {
    /// Ranks on one host, with a card each.
    pub fn new(size: u32) -> Self {
        let ranks = (0..size).map(Program::rank).collect();
        let mut job = Self { ranks, groups: HashMap::new(), counts: HashMap::new() };
        job.each(|rank, it| {
            it.records.iter_mut().for_each(|record| match record {
                Record::Process(it) => {
                    (it.pid, it.world_size) = (100 + i64::from(rank), Some(size))
                }
                Record::Device(device) => device.uuid = Some(DeviceUuid([rank as u8; 16])),
                _ => {}
            });
            it.at("train.py:1 main");
        });
        job.group(WORLD, 0..size);
        job
    }

    pub fn rank(&mut self, rank: u32) -> &mut Program {
        &mut self.ranks[rank as usize]
    }

    pub fn each(&mut self, mut body: impl FnMut(u32, &mut Program)) {
        self.ranks.iter_mut().zip(0..).for_each(|(it, rank)| body(rank, it));
    }

    /// Changes every record that has been made so far.
    pub fn edit(&mut self, mut change: impl FnMut(u32, &mut Record)) -> &mut Self {
        self.each(|rank, it| it.records.iter_mut().for_each(|record| change(rank, record)));
        self
    }

    pub fn group(&mut self, name: &'static str, ranks: impl IntoIterator<Item = u32>) {
        let ranks = Vec::from_iter(ranks);
        for (&rank, place) in ranks.iter().zip(0..) {
            let mut it = Communicator::new(self.rank(rank).id, name);
            (it.size, it.rank) = (Some(ranks.len() as u32), Some(place));
            self.rank(rank).records.push(it.into());
        }
        self.groups.insert(name, ranks);
    }

    /// Records a call, which has no kernel yet. A `peer` is a rank of the whole job.
    pub fn issue(
        &mut self,
        rank: u32,
        group: &'static str,
        (operation, bytes): (&str, u64),
        peer: Option<u32>,
    ) -> CollectiveCall {
        let series = (rank, group, peer.map(|peer| (peer, operation == CollectiveCall::SEND)));
        let sequence = *self.counts.entry(series).and_modify(|count| *count += 1).or_default();
        let (members, program) = (&self.groups[group], &mut self.ranks[rank as usize]);
        let mut call = CollectiveCall::new(program.id, program.now_ns, operation, bytes);
        (call.group, call.group_size) = (Some(group.into()), Some(members.len() as u32));
        call.group_rank = members.iter().position(|it| *it == rank).map(|it| it as u32);
        call.origin = program.call("cuLaunchKernelEx", 5 * US);
        (call.sequence, call.peer, call.batch) = (Some(sequence), peer, call.origin.correlation);
        program.records.push(call.clone().into());
        call
    }

    /// Runs the kernels of one collective's calls.
    pub fn finish(&mut self, name: &str, calls: Vec<(u32, CollectiveCall)>) {
        let start_ns = |it: &Program| it.now_ns + it.backlog_ns() + LATENCY_NS;
        let last_ns = calls.iter().map(|(rank, _)| start_ns(&self.ranks[*rank as usize])).max();
        for (rank, call) in calls {
            let program = self.rank(rank);
            let duration_ns = last_ns.unwrap() + EXCHANGE_NS - start_ns(program);
            let work = program.enqueue(call.origin, program.now_ns, duration_ns);
            let (mut kernel, mut it) = (Kernel::new(work, name), Collective::new(call.operation));
            (it.group, it.group_size, it.group_rank) =
                (call.group, call.group_size, call.group_rank);
            (it.sequence, it.peer) = (call.sequence, call.peer);
            (it.bytes, it.batch) = (Some(call.bytes), Some(call.batch));
            (kernel.grid, kernel.block) = ([8, 1, 1], [256, 1, 1]);
            kernel.collective = Some(Arc::new(it));
            program.records.push(kernel.into());
        }
    }

    pub fn issue_all_reduce(&mut self, rank: u32, group: &'static str) -> CollectiveCall {
        self.rank(rank).at(REDUCE_LINE);
        self.issue(rank, group, ("allreduce", BYTES), None)
    }

    pub fn all_reduce(&mut self, group: &'static str) {
        let ranks = self.groups[group].clone().into_iter();
        let calls = ranks.map(|rank| (rank, self.issue_all_reduce(rank, group))).collect();
        self.finish(ALL_REDUCE, calls);
    }

    pub fn transfer(&mut self, from: u32, to: u32) {
        let ends = [(from, CollectiveCall::SEND, to), (to, CollectiveCall::RECEIVE, from)];
        let calls =
            ends.map(|(own, name, peer)| (own, self.issue(own, WORLD, (name, BYTES), Some(peer))));
        self.finish("ncclDevKernel_SendRecv", calls.into());
    }

    pub fn sync(&mut self) {
        self.each(|_, it| it.at("train.py:30 main > lib/tensor.py:5 item").sync());
    }

    /// Steps of about 10 ms of compute and an all-reduce. Each rank runs `before` at their start.
    pub fn train(mut self, steps: i64, mut before: impl FnMut(u32, &mut Program)) -> Self {
        for step in 0..steps {
            self.each(|rank, it| {
                before(rank, it);
                it.at("train.py:10 main").launch("forward", 10 * MS + step * step * 37 % 900 * US);
            });
            self.all_reduce(WORLD);
            self.sync();
        }
        self
    }

    /// Lets time pass on every rank that is still running.
    pub fn wait(&mut self, duration_ns: i64) {
        self.each(|_, it| it.sleep(if has_ended(it) { 0 } else { duration_ns }));
    }

    pub fn end(&mut self, rank: u32, ending: Ending, code: Option<i32>) {
        let program = self.rank(rank);
        if !has_ended(program) {
            let mut end = ProcessEnd::new(program.id, program.now_ns, ending);
            end.code = code;
            program.records.push(end.into());
        }
    }

    pub fn end_all(&mut self, ending: Ending, code: Option<i32>) {
        (0..self.ranks.len() as u32).for_each(|rank| self.end(rank, ending, code));
    }

    /// Removes NCCL's calls and keeps only the names of their kernels, as in another tool's trace.
    pub fn forget_calls(&mut self) -> &mut Self {
        let is_call =
            |it: &Record| matches!(it, Record::CollectiveCall(_) | Record::Communicator(_));
        self.each(|_, it| it.records.retain(|record| !is_call(record)));
        self.edit(|_, record| {
            if let Record::Kernel(kernel) = record {
                kernel.collective = None;
            }
        })
    }

    pub fn records(&mut self) -> Vec<Record> {
        self.ranks.drain(..).zip(0..).flat_map(|(it, seed)| it.sampled(seed).records).collect()
    }

    pub fn report(&mut self) -> Report {
        run(Query::new(View::ALL), self.records())
    }
}

fn has_ended(program: &Program) -> bool {
    matches!(program.records.last(), Some(Record::ProcessEnd(_)))
}

pub fn run(query: Query, records: Vec<Record>) -> Report {
    query.run(|| Ok(MemorySource::new(records.clone()))).unwrap()
}

/// The finding about a hang or a straggler.
pub fn verdict(report: &Report) -> Option<&Finding> {
    report.findings.iter().find(|it| matches!(it.kind, FindingKind::Hang | FindingKind::Straggler))
}

/// Asserts what the first finding says, and that its evidence has all the `phrases`.
#[track_caller]
pub fn assert_verdict(report: &Report, headline: &str, line: u32, phrases: &[&str]) {
    let finding = verdict(report).unwrap_or_else(|| panic!("{:#?}", report.findings));
    assert_eq!((finding.headline.as_str(), finding.line), (headline, Some(line)), "{finding:#?}");
    assert_eq!(finding, &report.findings[0]);
    for phrase in phrases {
        assert!(finding.evidence.contains(phrase), "no {phrase:?} in {:?}", finding.evidence);
    }
}
