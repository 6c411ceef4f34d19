//! The latest activity of one process: its GPU work, where its threads were, what a forced flush
//! found unfinished, and how it ended.

use std::collections::VecDeque;

use cupti_records::{
    CollectiveCall, Ending, Kind, LossCause, Name, Overhead, ProcessEnd, Record, Span, Unfinished,
};

use super::positions::ThreadPositions;
use super::waits::MIN_WAIT_NS;
use crate::call_tree::{Node, Stacks};
use crate::ranks::nccl;
use crate::views::ends::is_clean;

/// The most unfinished collectives that are kept of one process.
const MAX_UNFINISHED: usize = 1024;

/// Something that a process began and did not finish.
#[derive(Clone, Debug)]
pub(super) struct UnfinishedOp {
    pub name: Name,
    pub bytes: Option<u64>,
    pub node: Node,
    pub time_ns: i64,
    correlation: u64,
}

/// The work that a forced flush found unfinished.
#[derive(Debug, Default)]
pub(super) struct Flush {
    pub time_ns: i64,
    /// The earliest unfinished collective, and the earliest unfinished kernel that is not a
    /// collective.
    pub collective: Option<UnfinishedOp>,
    pub kernel: Option<UnfinishedOp>,
    /// The correlation id of each collective, and how long it had waited by then.
    pub collectives: Vec<(u64, Span)>,
}

#[derive(Debug, Default)]
pub(super) struct Rank {
    pub last_work_ns: i64,
    /// When a synchronization last returned.
    pub last_sync_ns: i64,
    pub last_seen_ns: i64,
    /// Up to this time, some of its calls may be missing from the trace.
    pub unrecorded_until_ns: i64,
    pub communicates: bool,
    /// Whether its calls to NCCL are recorded.
    pub has_calls: bool,
    /// The calls without a sequence number whose kernels were launched and have not finished.
    unnumbered: VecDeque<UnfinishedOp>,
    pub flush: Option<Box<Flush>>,
    /// A collective that a flush found in a long wait, after which a synchronization returned but
    /// no more GPU work ran. That is what happens when a communicator is aborted.
    aborted_collective: Option<Box<UnfinishedOp>>,
    /// The NCCL call that creates a communicator, if it never returned.
    pub set_up: Option<UnfinishedOp>,
    pub positions: ThreadPositions,
    pub end: Option<ProcessEnd>,
}

impl Rank {
    /// For a collective call, `is_collective` says whether it has a sequence number. For unfinished
    /// work, it says whether the kernel is a communication kernel.
    pub fn observe(&mut self, record: &Record, is_collective: bool, stacks: &mut Stacks) {
        match record {
            Record::HostSample(sample) => {
                let node = stacks.node(Some(sample.stack));
                self.positions.observe(sample, node, &stacks.tree);
            }
            Record::CollectiveCall(call) => self.observe_call(call, is_collective, stacks),
            Record::Unfinished(work) => self.observe_unfinished(work, is_collective, stacks),
            Record::Range(range) => {
                if nccl::is_set_up(range) {
                    let (name, time_ns) = (range.name.clone(), range.span.start_ns());
                    let (bytes, node, correlation) = Default::default();
                    self.set_up = Some(UnfinishedOp { name, bytes, node, time_ns, correlation });
                }
                // An unclosed range is given the end of the whole trace, so it does not show when
                // this process was last seen.
                return;
            }
            Record::Overhead(it) if it.name == Overhead::TRACING_OFF => {
                self.unrecorded_until_ns = self.unrecorded_until_ns.max(it.span.end_ns());
            }
            Record::Loss(loss) => {
                use LossCause::{MissingFile, Overflow, Undecodable, Unwritten};
                if matches!(loss.cause, MissingFile | Overflow | Undecodable | Unwritten) {
                    self.unrecorded_until_ns = self.unrecorded_until_ns.max(loss.time_ns);
                }
                return;
            }
            Record::ProcessEnd(end) => self.end = Some(end.clone()),
            _ => return,
        }
        self.last_seen_ns = self.last_seen_ns.max(record.span().map_or(0, Span::end_ns));
    }

    fn observe_call(&mut self, call: &CollectiveCall, is_numbered: bool, stacks: &mut Stacks) {
        (self.has_calls, self.set_up) = (true, None);
        self.communicates |= call.group_size != Some(1);
        call.origin.launch.inspect(|launch| self.positions.observe_caller(launch.thread));
        if is_numbered || call.bytes == 0 || call.group_size == Some(1) {
            return;
        }
        if call.group.is_some() {
            self.unrecorded_until_ns = self.unrecorded_until_ns.max(call.time_ns);
        }
        let (time_ns, correlation) = (call.time_ns, call.origin.correlation);
        if correlation != 0 && self.unnumbered.len() < MAX_UNFINISHED {
            let (name, node) = (call.operation.clone(), stacks.node(call.origin.blamed_stack()));
            let bytes = Some(call.bytes);
            self.unnumbered.push_back(UnfinishedOp { name, bytes, node, time_ns, correlation });
        }
    }

    fn observe_unfinished(&mut self, work: &Unfinished, is_collective: bool, stacks: &mut Stacks) {
        let Some(launch) = work.origin.launch else { return };
        let (time_ns, correlation) = (launch.time_ns, work.origin.correlation);
        let flush = self.flush.get_or_insert_default();
        flush.time_ns = flush.time_ns.max(work.time_ns);
        if (is_collective || work.kind == Kind::GraphRun)
            && flush.collectives.len() < MAX_UNFINISHED
        {
            let since_ns = time_ns.max(self.last_work_ns);
            flush.collectives.push((correlation, Span::between(since_ns, work.time_ns)));
        }
        let Some(name) = work.name.as_ref().filter(|_| work.kind == Kind::Kernel) else { return };
        let first = if is_collective { &mut flush.collective } else { &mut flush.kernel };
        if first.as_ref().is_none_or(|first| time_ns < first.time_ns) {
            let name = if is_collective { nccl::operation(name) } else { name.clone() };
            let node = stacks.node(work.origin.blamed_stack());
            *first = Some(UnfinishedOp { name, bytes: None, node, time_ns, correlation });
        }
        self.communicates |= is_collective;
    }

    #[inline]
    pub fn observe_work(&mut self, span: Span) {
        (self.last_work_ns, self.aborted_collective) = (self.last_work_ns.max(span.end_ns()), None);
    }

    /// Whether the process ended without recording how, as after SIGKILL.
    pub fn ended_without_record(&self) -> bool {
        self.end.as_ref().is_some_and(|end| end.ending == Ending::Unknown)
    }

    pub fn observe_sync(&mut self, end_ns: i64) {
        self.last_sync_ns = self.last_sync_ns.max(end_ns);
    }

    #[inline]
    pub fn take_flush_before(&mut self, span: Span) -> Option<Box<Flush>> {
        let flush = self.flush.take_if(|flush| flush.time_ns < span.start_ns())?;
        self.unnumbered.retain(|call| call.time_ns > flush.time_ns);
        let is_long =
            |it: &UnfinishedOp| flush.time_ns - it.time_ns.max(self.last_work_ns) >= MIN_WAIT_NS;
        self.aborted_collective = flush.collective.clone().filter(is_long).map(Box::new);
        Some(flush)
    }

    pub fn finish_collective(&mut self, correlation: u64) {
        (self.communicates, self.set_up) = (true, None);
        self.finish_graph(correlation);
    }

    pub fn finish_graph(&mut self, correlation: u64) {
        while self.unnumbered.pop_front_if(|call| call.correlation <= correlation).is_some() {}
    }

    /// The first collective without a sequence number that the process is known not to have
    /// finished.
    pub fn unnumbered(&self) -> Option<&UnfinishedOp> {
        let has_failed = self.end.as_ref().is_some_and(|end| !is_clean(end));
        (self.unnumbered.front())
            .or_else(|| self.flush.as_ref()?.collective.as_ref())
            .or_else(|| self.aborted_collective.as_deref().filter(|_| has_failed))
    }

    /// The kernel that the GPU was running at a forced flush, if it is not a collective and no
    /// unfinished collective was launched before it.
    pub fn stuck_kernel(&self) -> Option<&UnfinishedOp> {
        let Flush { collective, kernel, .. } = self.flush.as_deref()?;
        // The comparison is strict because all nodes of a graph have the same launch time, which
        // does not show their order.
        kernel
            .as_ref()
            .filter(|it| collective.as_ref().is_none_or(|other| it.time_ns < other.time_ns))
    }
}
