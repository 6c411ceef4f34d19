//! Turns NCCL's calls into records, and links each NCCL kernel to the calls that it carried out.
//!
//! This runs on the session's thread, on the [events](Event) of the program's threads:
//!
//! 1. A call gets its sequence number at once, because the order of calls is what matches them
//!    across ranks. It is added to the [`Batch`] for its communicator and [`Round`].
//! 2. When NCCL launches the round's kernel, the batch's calls are recorded with that launch's
//!    correlation id. Later, when CUPTI delivers the kernel's record, it gets their description.
//! 3. If the kernel was captured as a graph node instead, nothing ran, so the sequence numbers are
//!    returned. The batch is numbered and recorded again at each launch of the graph.
//!
//! If no kernel is launched within 400 ms, the calls are recorded without one, because NCCL may be
//! waiting for a rank that never arrives.

mod batch;
mod communicators;
mod rank;
mod recent;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use cupti_records::{
    Collective, CollectiveCall, Launch, Loss, LossCause, Process, ProcessId, Record, StackId,
    ThreadId, now_ns,
};
use foldhash::HashMap;

use self::batch::Batch;
use self::communicators::Communicators;
use self::recent::Recent;
use crate::hub::nccl::{Called, Event, Events, Place, Round};

/// How long calls wait for their kernel before they are recorded.
const KERNEL_TIMEOUT_NS: i64 = 400_000_000;
const MAX_WAITING_BATCHES: usize = 1024;
/// A group that is never ended is split at this many calls.
const MAX_CALLS: usize = 1 << 16;
const MAX_LAUNCHES: usize = 1 << 17;
const MAX_NODES: usize = 1 << 17;
const MAX_GRAPHS: usize = 1 << 14;

/// The batches of a graph's nodes, by CUPTI's ids of those. Several nodes may stand for one batch.
type Graph = Vec<(u64, Arc<Batch>)>;

/// What to add to a kernel's record: its collective, and the stack of the NCCL call if the launch
/// has no useful stack of its own, as on NCCL's threads.
type Expected = (Arc<Collective>, Option<StackId>);

#[derive(Debug)]
struct Waiting {
    batch: Batch,
    round: Round,
    thread: u32,
    /// How many of its calls are already recorded, or were made in a pause and will not be.
    recorded: usize,
    /// False once a kernel was seen that could belong to this batch or to another.
    is_linkable: bool,
}

#[derive(Debug)]
pub(crate) struct Collectives {
    process: ProcessId,
    communicators: Communicators,
    batches: u64,
    /// The batches that have no kernel yet, the oldest first.
    waiting: Vec<Waiting>,
    /// The kernels that CUPTI has yet to deliver, by correlation id and node.
    launched: Recent<(u32, Option<u64>), Expected, MAX_LAUNCHES>,
    nodes: Recent<u64, Arc<Batch>, MAX_NODES>,
    /// The batch that became a node last.
    captured: Option<(Round, Arc<Batch>)>,
    /// The graph that each thread is instantiating.
    instantiating: HashMap<u32, Graph>,
    graphs: Recent<usize, Arc<Graph>, MAX_GRAPHS>,
}

impl Collectives {
    pub fn new(process: Process) -> Self {
        let (batches, waiting, launched, nodes, captured, instantiating, graphs) =
            Default::default();
        Self {
            process: process.id,
            communicators: Communicators::new(process),
            batches,
            waiting,
            launched,
            nodes,
            captured,
            instantiating,
            graphs,
        }
    }

    /// Adds to `out` the records that `events` lead to. With `last`, it also adds every call that
    /// is still waiting for a kernel. `stack_id` turns a stack's number into its id, and adds the
    /// records that describe the stack if it is new.
    pub fn process_events(
        &mut self,
        Events { events, refused }: Events,
        last: bool,
        stack_id: &mut impl FnMut(u32, &mut Vec<Record>) -> Option<StackId>,
        out: &mut Vec<Record>,
    ) {
        for event in events {
            match event {
                Event::Joined(membership) => self.communicators.join(membership, out),
                Event::Called(called) => {
                    let stack = stack_id(called.stack, out);
                    self.call(called, stack, out);
                }
                Event::Kernel { round, is_transfer, place } => {
                    match self.take_batch(round, is_transfer, place) {
                        Some(waiting) => self.place(waiting, place, round.is_none(), out),
                        None if is_transfer.is_none() => self.share_capture(round, place),
                        None => {}
                    }
                }
                Event::Instantiating { thread } => {
                    _ = self.instantiating.insert(thread, Vec::new())
                }
                Event::Cloned { thread, node, original } => self.clone_node(thread, node, original),
                Event::Instantiated { thread, graph } => self.instantiate(thread, graph),
                Event::Replayed { graph, correlation, time_ns, paused } => {
                    self.replay(graph, correlation, time_ns, paused, out);
                }
            }
        }
        let now_ns = now_ns();
        for waiting in &mut self.waiting {
            if last || waiting.batch.calls[0].time_ns < now_ns - KERNEL_TIMEOUT_NS {
                waiting.record(None, out);
            }
        }
        if refused > 0 {
            self.communicators.stop_counting();
            self.waiting.iter_mut().for_each(|waiting| waiting.is_linkable = false);
            let loss = Loss::new(self.process, now_ns, LossCause::Overflow, refused);
            out.push(loss.with_detail("NCCL's calls, so later ones are not numbered").into());
        }
    }

    /// Gives NCCL's kernels their collectives. Their correlation ids must still be CUPTI's.
    pub fn stamp_kernels(&mut self, records: &mut [Record]) {
        if self.launched.is_empty() {
            return;
        }
        for record in records {
            if let Record::Kernel(kernel) = record {
                let node = kernel.work.graph.map(|it| it.node);
                let origin = &mut kernel.work.origin;
                let (collective, stack) =
                    self.launched.remove((origin.correlation as u32, node)).unzip();
                (kernel.collective, origin.stack) = (collective, stack.flatten().or(origin.stack));
            }
        }
    }

    fn call(&mut self, called: Called, stack: Option<StackId>, out: &mut Vec<Record>) {
        let Called { operation, round, thread, time_ns, paused, .. } = called;
        // The thread has started a new round, so its earlier rounds will get no kernel.
        let mut excess = self.waiting.len().saturating_sub(MAX_WAITING_BATCHES);
        self.waiting.retain_mut(|it| {
            let is_over = std::mem::take(&mut excess) > 0
                || (it.thread == thread && it.round != round)
                || it.batch.calls.len() >= MAX_CALLS;
            if is_over {
                it.record(None, out);
            }
            !is_over
        });

        let communicator = operation.communicator;
        let mut call = CollectiveCall::new(self.process, time_ns, operation.name, operation.bytes);
        (call.peer, call.root, call.reduction) =
            (operation.peer, operation.root, operation.reduction);
        call.origin.stack = stack;
        communicator.inspect(|hash| self.communicators.number(*hash, &mut call, out));

        let is_its = |it: &Waiting| (it.round, it.batch.communicator) == (round, communicator);
        let index = self.waiting.iter().rposition(is_its).unwrap_or_else(|| {
            let batch = Batch { communicator, calls: Vec::new() };
            self.waiting.push(Waiting { batch, round, thread, recorded: 0, is_linkable: true });
            self.waiting.len() - 1
        });
        let waiting = &mut self.waiting[index];
        call.batch = waiting.batch.calls.first().map_or(self.batches, |first| first.batch);
        self.batches += u64::from(waiting.batch.calls.is_empty());
        waiting.batch.calls.push(call);
        if paused {
            waiting.recorded = waiting.batch.calls.len();
        }
    }

    /// Removes and returns the batch that a kernel belongs to, if there is exactly one candidate.
    /// There can be several: a group may span communicators, and the order in which NCCL launches
    /// their kernels depends on its version.
    fn take_batch(
        &mut self,
        round: Option<Round>,
        is_transfer: Option<bool>,
        place: Place,
    ) -> Option<Waiting> {
        let fits = |it: &Waiting| {
            round.is_none_or(|round| it.round == round)
                && !it.batch.is_local()
                && is_transfer.is_none_or(|is_transfer| it.batch.is_transfer() == is_transfer)
        };
        let candidates =
            Vec::from_iter((0..self.waiting.len()).filter(|it| fits(&self.waiting[*it])));
        match candidates[..] {
            [only] if self.waiting[only].is_linkable => Some(self.waiting.remove(only)),
            _ => {
                for index in candidates {
                    let waiting = &mut self.waiting[index];
                    waiting.is_linkable = false;
                    // This rank cannot count the graph's launches and other ranks may, so the
                    // sequence numbers would diverge.
                    if let (Place::Node(_), Some(hash)) = (place, waiting.batch.communicator) {
                        self.communicators.stop_counting_on(hash);
                    }
                }
                None
            }
        }
    }

    fn place(
        &mut self,
        mut waiting: Waiting,
        place: Place,
        is_on_other_thread: bool,
        out: &mut Vec<Record>,
    ) {
        match place {
            Place::Launch { correlation } => {
                waiting.record(Some(correlation), out);
                let stack = waiting.batch.calls[0].origin.stack.filter(|_| is_on_other_thread);
                self.expect_kernel(correlation, None, &waiting.batch, stack);
            }
            Place::Node(node) => {
                let Batch { communicator, calls } = &waiting.batch;
                if let Some(hash) = *communicator {
                    calls.iter().for_each(|call| self.communicators.uncount(hash, call));
                }
                let (_, batch) = self.captured.insert((waiting.round, Arc::new(waiting.batch)));
                self.nodes.insert(node, batch.clone());
            }
        }
    }

    /// Maps another node of a captured round to the same batch. Only the kernel's node will have a
    /// record.
    fn share_capture(&mut self, round: Option<Round>, place: Place) {
        if let (Some((captured, batch)), Place::Node(node)) = (&self.captured, place)
            && round == Some(*captured)
        {
            self.nodes.insert(node, batch.clone());
        }
    }

    fn expect_kernel(
        &mut self,
        correlation: u32,
        node: Option<u64>,
        batch: &Batch,
        stack: Option<StackId>,
    ) {
        if let Some(collective) = batch.describe() {
            self.launched.insert((correlation, node), (Arc::new(collective), stack));
        }
    }

    fn clone_node(&mut self, thread: u32, node: u64, original: u64) {
        let Some(batch) = self.nodes.get(original).cloned() else { return };
        if let Some(graph) = self.instantiating.get_mut(&thread).filter(|it| it.len() < MAX_NODES) {
            graph.push((node, batch.clone()));
        }
        self.nodes.insert(node, batch);
    }

    fn instantiate(&mut self, thread: u32, handle: usize) {
        // The driver uses a destroyed graph's handle again.
        self.graphs.remove(handle);
        if let Some(mut graph) = self.instantiating.remove(&thread).filter(|it| !it.is_empty()) {
            // NCCL makes a communicator's nodes run in the order of their capture.
            graph.sort_by_key(|(_, batch)| batch.calls[0].batch);
            self.graphs.insert(handle, Arc::new(graph));
        }
    }

    fn replay(
        &mut self,
        handle: usize,
        id: u32,
        time_ns: i64,
        paused: bool,
        out: &mut Vec<Record>,
    ) {
        let Some(graph) = self.graphs.get(handle).cloned() else { return };
        for nodes in graph.chunk_by(|a, b| Arc::ptr_eq(&a.1, &b.1)) {
            let mut batch = Batch::clone(&nodes[0].1);
            for call in &mut batch.calls {
                (call.time_ns, call.batch, call.origin.correlation) =
                    (time_ns, self.batches, id.into());
                batch.communicator.inspect(|hash| self.communicators.number(*hash, call, out));
            }
            self.batches += 1;
            if !paused {
                let stack = batch.calls[0].origin.stack;
                nodes
                    .iter()
                    .for_each(|(node, _)| self.expect_kernel(id, Some(*node), &batch, stack));
                out.extend(batch.calls.into_iter().map(Record::from));
            }
        }
    }
}

impl Waiting {
    /// Adds to `out` the calls that have no record yet, with the launch of their kernel if known.
    fn record(&mut self, correlation: Option<u32>, out: &mut Vec<Record>) {
        for mut call in self.batch.calls[self.recorded..].iter().cloned() {
            let thread = ThreadId(self.thread.into());
            match correlation {
                Some(correlation) => call.origin.correlation = correlation.into(),
                None => call.origin.launch = Some(Launch { time_ns: call.time_ns, thread }),
            }
            out.push(call.into());
        }
        self.recorded = self.batch.calls.len();
    }
}
