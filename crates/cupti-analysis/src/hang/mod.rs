//! Finds a collective that never finished, and the rank that caused it.
//!
//! After SIGKILL, a trace has no record of the kernel that hung, because CUPTI delivers a kernel's
//! record only once the kernel has ended. But the trace does have every NCCL call that each rank
//! issued, and samples of where each thread was.
//!
//! While the trace is read, [`issued`] keeps each call until all ranks have finished it, and
//! [`Rank`] keeps the latest activity of each process. At the end, [`waits`] collects the
//! collectives that are still unfinished, [`diagnosis`] decides whether they are a hang and why,
//! and [`wording`] writes the finding.
//!
//! For example, all four ranks have finished all-reduce #23. Ranks 0, 1 and 3 have issued #24, and
//! their GPUs have finished nothing in the 10 s since. Rank 2 never issued #24, and its main thread
//! was sampled in `next(loader)` for those 10 s. The finding is "rank 2 never arrived at allreduce
//! #24", and it names that line.

mod diagnosis;
mod issued;
mod order;
mod positions;
mod rank;
mod waits;
mod wording;

use cupti_records::{CallKind, Catalog, Kernel, ProcessId, Record, Span, Work};
use foldhash::fast::RandomState;
use indexmap::IndexMap;

use self::issued::IssuedCalls;
use self::rank::Rank;
use crate::call_tree::Stacks;
use crate::groups::MAX_GROUPS;
use crate::name_test::NameTest;
use crate::{Finding, FindingKind, FindingsStatus, HangRow, KernelClass, Report};

/// What a report says of a hang.
#[derive(Clone, Debug)]
pub(crate) struct Hang {
    finding: Finding,
    rows: Vec<HangRow>,
}

impl Hang {
    /// Fills in the `hang` view and, if the report `has_findings`, puts the hang before the others.
    pub fn add_to(self, report: &mut Report, has_findings: bool) {
        report.hang = self.rows;
        if has_findings {
            // A kernel that hung until it was aborted would also be reported as a long collective
            // that nothing overlaps.
            report.findings.retain(|it| it.kind != FindingKind::ExposedCommunication);
            report.findings.insert(0, self.finding);
            report.findings_status = FindingsStatus::Checked;
        }
    }
}

/// Looks for a hang. Each process's records must arrive in order, but the records of different
/// processes may be interleaved in any way.
#[derive(Debug, Default)]
pub(crate) struct HangDetector {
    ranks: IndexMap<ProcessId, Rank, RandomState>,
    last_rank: usize,
    issued: IssuedCalls,
    /// Matches the names of further kernels that the user has declared to be communication.
    pub communication: Option<NameTest>,
    /// If the job is still being recorded, the time that the recording has reached.
    pub live_until_ns: Option<i64>,
}

impl HangDetector {
    /// Declares that every rank's communicator record arrives before the first call on that
    /// communicator.
    pub fn expect_descriptions_first(&mut self) {
        self.issued.has_all_ranks = true;
    }

    #[inline]
    fn rank(&mut self, process: ProcessId) -> Option<&mut Rank> {
        if self.ranks.get_index(self.last_rank).is_none_or(|(last, _)| *last != process) {
            if self.ranks.len() >= MAX_GROUPS && !self.ranks.contains_key(&process) {
                return None;
            }
            let entry = self.ranks.entry(process);
            self.last_rank = entry.index();
            entry.or_default();
        }
        Some(&mut self.ranks[self.last_rank])
    }

    /// Takes any GPU work.
    #[inline]
    pub fn observe_work(&mut self, work: &Work) {
        self.observe_progress(work.process, work.span);
        self.rank(work.process).into_iter().for_each(|rank| rank.observe_work(work.span));
    }

    /// If GPU work starts, or a synchronization returns, after a forced flush, then the collectives
    /// which that flush found unfinished have ended.
    #[inline]
    fn observe_progress(&mut self, process: ProcessId, span: Span) {
        let Some(flush) = self.rank(process).and_then(|rank| rank.take_flush_before(span)) else {
            return;
        };
        for (correlation, span) in flush.collectives {
            self.issued.finish(process, None, correlation, span);
        }
    }

    /// Takes a communication kernel, which has to be passed to [`observe_work`](Self::observe_work)
    /// as well.
    pub fn observe_collective(&mut self, kernel: &Kernel) {
        let Work { process, span, ref origin, .. } = kernel.work;
        let batch = kernel.collective.as_ref().and_then(|it| it.batch);
        self.issued.finish(process, batch, origin.correlation, span);
        if let Some(rank) = self.rank(process) {
            rank.finish_collective(origin.correlation);
        }
    }

    /// Takes any record but a kernel, a copy or a set.
    #[inline]
    pub fn observe(&mut self, record: &Record, stacks: &mut Stacks) {
        match record {
            Record::ApiCall(call) if call.kind == CallKind::Sync => {
                let end_ns = call.span.end_ns();
                self.observe_progress(call.process, Span::between(end_ns, end_ns));
                self.rank(call.process).into_iter().for_each(|it| it.observe_sync(end_ns));
            }
            Record::ApiCall(_) | Record::Kernel(_) | Record::Memcpy(_) | Record::Memset(_) => {}
            Record::Range(range) if range.closed => {}
            _ => self.observe_rare(record, stacks),
        }
    }

    #[inline(never)]
    fn observe_rare(&mut self, record: &Record, stacks: &mut Stacks) {
        let process = record.process();
        let mut is_collective = false;
        match record {
            Record::Communicator(it) => return self.issued.communicators.observe(it),
            Record::CollectiveCall(call) => {
                let node = stacks.node(call.origin.blamed_stack());
                is_collective = self.issued.observe(call, node, stacks.tree.line(node));
            }
            Record::GraphRun(run) => {
                let correlation = run.work.origin.correlation;
                self.issued.finish(process, None, correlation, run.work.span);
                self.rank(process).into_iter().for_each(|it| it.finish_graph(correlation));
            }
            Record::Unfinished(work) => {
                is_collective = work.name.as_ref().is_some_and(|name| {
                    KernelClass::of(name) == KernelClass::Communication
                        || self.communication.as_ref().is_some_and(|test| test.passes(name))
                });
            }
            Record::Frame(_) | Record::Stack(_) => return,
            _ => {}
        }
        if let Some(rank) = self.rank(process) {
            rank.observe(record, is_collective, stacks);
        }
    }

    /// Whether any process belongs to a communicator, or has communicated.
    pub fn has_ranks(&self) -> bool {
        let is_rank = |rank: &Rank| rank.communicates || rank.set_up.is_some();
        !self.issued.communicators.is_empty() || self.ranks.values().any(is_rank)
    }

    /// The hang, if there is one. `span_ns` is the total time for which the GPUs were in use before
    /// it.
    pub fn conclude(&self, catalog: &Catalog, stacks: &Stacks, span_ns: i64) -> Option<Hang> {
        let (diagnosis, tree) = (diagnosis::of(self, catalog, &stacks.tree)?, &stacks.tree);
        let paths = &stacks.paths();
        Some(wording::HangWriter { hangs: self, catalog, tree, paths }.write(&diagnosis, span_ns))
    }

    /// The latest time at which `rank` is known to have been running.
    fn last_seen_ns(&self, rank: &Rank) -> i64 {
        let live_until_ns = self.live_until_ns.filter(|_| rank.end.is_none());
        rank.last_seen_ns.max(rank.last_work_ns).max(live_until_ns.unwrap_or(0))
    }
}
