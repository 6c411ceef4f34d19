use cupti_records::{GraphNode, Kernel, Span, Work};

use super::*;
use crate::hub::nccl::{Membership, Operation};

const PROCESS: ProcessId = ProcessId(1);

fn joined(hash: Option<u64>, rank: u32, size: u32) -> Event {
    let (rank, size) = (Some(rank), Some(size));
    Event::Joined(Membership { communicator: hash, rank, size, device: Some(0), split: None })
}

fn called(round: Round, hash: u64, name: &str, bytes: u64, peer: Option<u32>) -> Event {
    let operation = Operation {
        name: name.into(),
        communicator: Some(hash),
        bytes,
        peer,
        ..Operation::default()
    };
    Event::Called(Called {
        operation,
        round,
        thread: 1,
        time_ns: i64::MAX,
        stack: 0,
        paused: false,
    })
}

fn launched(round: Option<Round>, is_transfer: bool, correlation: u32) -> Event {
    Event::Kernel { round, is_transfer: Some(is_transfer), place: Place::Launch { correlation } }
}

struct Job(Collectives);

impl Job {
    fn new() -> Self {
        Self(Collectives::new(Process::new(PROCESS, "host", 1, 1)))
    }

    fn process_events(
        &mut self,
        events: Vec<Event>,
        refused: u64,
        last: bool,
    ) -> Vec<CollectiveCall> {
        let mut out = Vec::new();
        self.0.process_events(
            Events { events, refused },
            last,
            &mut |_, _| Some(StackId::new(PROCESS, 1)),
            &mut out,
        );
        let calls = out.into_iter().filter_map(|record| match record {
            Record::CollectiveCall(call) => Some(call),
            _ => None,
        });
        calls.collect()
    }

    /// The sequence number and the correlation id of each call.
    fn numbers(&mut self, events: Vec<Event>) -> Vec<(Option<u64>, u64)> {
        let calls = self.process_events(events, 0, true);
        calls.iter().map(|call| (call.sequence, call.origin.correlation)).collect()
    }

    fn kernel(&mut self, correlation: u64, node: Option<u64>) -> Option<Collective> {
        let mut work = Work::new(PROCESS, Span::between(1, 2));
        work.origin.correlation = correlation;
        work.graph = node.map(|node| GraphNode { graph: 1, node });
        let mut records = [Kernel::new(work, "nccl").into()];
        self.0.stamp_kernels(&mut records);
        let [Record::Kernel(kernel)] = records else { unreachable!() };
        kernel.collective.as_deref().cloned()
    }
}

#[test]
fn a_group_over_two_communicators_links_only_the_kernels_that_can_be_told_apart() {
    let mut job = Job::new();
    let numbers = job.numbers(vec![
        called(0, 7, "allreduce", 8, None),
        called(0, 8, "allreduce", 16, None),
        called(0, 9, "send", 32, Some(1)),
        launched(Some(0), false, 1),
        launched(Some(0), true, 2),
        launched(Some(0), false, 3),
    ]);
    assert_eq!(numbers, [(Some(0), 2), (Some(0), 0), (Some(0), 0)]);
    let bytes = [1, 2, 3].map(|correlation| job.kernel(correlation, None).and_then(|it| it.bytes));
    assert_eq!(bytes, [None, Some(32), None]);
}

#[test]
fn a_communicator_that_does_not_block_gets_its_rank_and_its_kernels() {
    let mut job = Job::new();
    let events =
        vec![joined(None, 2, 4), called(0, 7, "allreduce", 8, None), launched(None, false, 5)];
    let calls = job.process_events(events, 0, false);
    assert_eq!((calls[0].group_rank, calls[0].group_size), (Some(2), Some(4)));
    assert_eq!(job.kernel(5, None).unwrap().sequence, Some(0));
}

#[test]
fn only_a_kernel_that_nccls_own_thread_launches_gets_the_stack_of_its_call() {
    for (round, stack) in [(None, Some(StackId::new(PROCESS, 1))), (Some(0), None)] {
        let mut job = Job::new();
        job.process_events(
            vec![called(0, 7, "allreduce", 8, None), launched(round, false, 5)],
            0,
            false,
        );
        let mut work = Work::new(PROCESS, Span::between(1, 2));
        work.origin.correlation = 5;
        let mut records = [Kernel::new(work, "nccl").into()];
        job.0.stamp_kernels(&mut records);
        assert_eq!(records[0].work().unwrap().origin.stack, stack);
    }
}

#[test]
fn a_call_that_blocks_is_recorded_once_and_its_late_kernel_still_gets_it() {
    let (mut job, mut event) = (Job::new(), called(0, 7, "allreduce", 8, None));
    if let Event::Called(called) = &mut event {
        called.time_ns = 1;
    }
    let calls = job.process_events(vec![event], 0, false);
    assert_eq!((calls.len(), calls[0].origin.correlation), (1, 0));
    assert_eq!(job.numbers(vec![launched(Some(0), false, 5)]), []);
    assert_eq!(job.kernel(5, None).unwrap().batch, Some(calls[0].batch));
}

#[test]
fn calls_in_a_pause_are_counted_and_empty_ones_are_not() {
    let mut paused = called(0, 7, "allreduce", 8, None);
    if let Event::Called(called) = &mut paused {
        called.paused = true;
    }
    let events =
        vec![paused, called(1, 7, "allreduce", 0, None), called(2, 7, "allreduce", 8, None)];
    assert_eq!(Job::new().numbers(events), [(None, 0), (Some(1), 0)]);
}

#[test]
fn no_call_is_numbered_once_some_were_lost() {
    let mut job = Job::new();
    job.process_events(vec![called(0, 7, "allreduce", 8, None)], 1, true);
    assert_eq!(job.numbers(vec![called(1, 7, "allreduce", 8, None)]), [(None, 0)]);
}

#[test]
fn ranks_that_share_a_process_are_not_numbered() {
    let mut second = joined(Some(7), 1, 2);
    if let Event::Joined(membership) = &mut second {
        membership.device = Some(1);
    }
    let events = vec![joined(Some(7), 0, 2), second, called(0, 7, "allreduce", 8, None)];
    let calls = Job::new().process_events(events, 0, true);
    assert_eq!(
        (calls[0].sequence, calls[0].group_rank, calls[0].group_size),
        (None, None, Some(2))
    );
}

#[test]
fn a_graph_whose_handle_is_used_again_replays_no_old_collective() {
    let mut job = Job::new();
    let replay = |correlation| Event::Replayed { graph: 4, correlation, time_ns: 1, paused: false };
    let numbers = job.numbers(vec![
        called(0, 7, "allreduce", 8, None),
        Event::Kernel { round: Some(0), is_transfer: None, place: Place::Node(10) },
        Event::Instantiating { thread: 1 },
        Event::Cloned { thread: 1, node: 20, original: 10 },
        Event::Instantiated { thread: 1, graph: 4 },
        replay(1),
        Event::Instantiating { thread: 1 },
        Event::Instantiated { thread: 1, graph: 4 },
        replay(2),
    ]);
    assert_eq!(numbers, [(Some(0), 1)]);
    assert_eq!([1, 2].map(|id| job.kernel(id, Some(20)).is_some()), [true, false]);
}
