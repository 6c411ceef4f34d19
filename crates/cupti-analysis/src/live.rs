//! The views that can be computed while a program runs, from records that arrive in any order.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use cupti_records::{Batch, Catalog, Record, Sink, Span, StreamError};

use crate::Report;
use crate::blame::Pools;
use crate::call_tree::Stacks;
use crate::graphs::{Estimates, IdleInLaunches, SampledNode, Totals, note_on_cost};
use crate::hang::HangDetector;
use crate::health::Errors;
use crate::range_tree::{Node, RangeTree};
use crate::stack_totals::ByStack;
use crate::sweep::{Class, Sweep};
use crate::units::total;
use crate::views::copies::Copies;
use crate::views::kernels::Kernels;
use crate::views::last_seen::LastSeen;
use crate::views::lines::line_rows;
use crate::views::losses::Losses;
use crate::views::utilization::Gpus;

/// How many operations of each GPU are buffered to sort them by start. Busy time is exact unless a
/// record arrives after more than half this many records that started later.
const MAX_WAITING: usize = 1 << 17;

/// A [`Sink`] that keeps the `kernels`, `utilization`, `losses`, `unfinished` and `lines` views of
/// a live stream, in bounded memory. Clones share their state, so give one clone to the recorder
/// and call [`report`](Self::report) on another.
///
/// Its `lines` view has no idle time, because attributing idle time needs an ordered stream. The
/// only finding that it reports is a hang.
#[derive(Clone, Debug, Default)]
pub struct LiveSummary(Arc<Mutex<State>>);

#[derive(Debug, Default)]
struct State {
    catalog: Catalog,
    kernels: Kernels,
    losses: Losses,
    stacks: Stacks,
    by_stack: ByStack,
    last_seen: LastSeen,
    hangs: HangDetector,
    gpu_errors: Errors,
    ranges: RangeTree<()>,
    gpus: Gpus,
    gpu_states: Vec<GpuState>,
    estimates: Estimates,
    graph_launches: IdleInLaunches,
    graph_nodes: u64,
}

#[derive(Clone, Debug, Default)]
struct GpuState {
    /// The work that is not yet sorted. A graph node also has the part of its launch call that
    /// tracing added.
    waiting: Vec<(Span, Class, Option<Span>)>,
    sweep: Sweep,
    idle_in_launches_ns: i64,
}

impl GpuState {
    /// Sorts the buffered work, and passes the `count` earliest operations to the sweep.
    fn sweep_earliest(&mut self, count: usize) {
        // The stable sort is the one that is fast on runs that are already in order.
        self.waiting.sort_by_key(|(span, ..)| span.start_ns());
        for (span, class, added) in self.waiting.drain(..count) {
            if let Some((added, before)) = added.zip(self.sweep.span()) {
                let from_ns = added.start_ns().max(before.end_ns());
                self.idle_in_launches_ns += (added.end_ns().min(span.start_ns()) - from_ns).max(0);
            }
            self.sweep.advance(span.start_ns(), drop);
            self.sweep.add(span, class, None);
        }
    }

    fn finished(mut self) -> Self {
        self.sweep_earliest(self.waiting.len());
        self.sweep.advance(i64::MAX, drop);
        self
    }
}

impl State {
    fn observe(&mut self, record: &Record) {
        let mut class = Class::Transfer;
        match record {
            Record::Kernel(kernel) => {
                (_, class) = self.kernels.observe(kernel);
                if class == Class::Communication {
                    self.hangs.observe_collective(kernel);
                }
            }
            Record::Process(process) => {
                let is_known = self.catalog.process(process.id).is_some();
                self.catalog.observe(record);
                if is_known {
                    self.gpus.describe_again(&self.catalog, process.id);
                }
            }
            Record::GraphRun(_) => class = Class::Compute,
            Record::ApiCall(call) => self.graph_launches.observe_call(call),
            Record::RangeOpened(range) => self.ranges.insert(range, i64::MAX, |_| ()),
            Record::Range(range) => {
                if !self.ranges.close(range.id, range.span.end_ns()) {
                    self.ranges.insert(range, range.span.end_ns(), |_| ());
                }
            }
            Record::HealthSample(_) => return,
            Record::GpuError(error) => return self.gpu_errors.observe(error),
            Record::Loss(loss) => self.losses.observe_loss(loss),
            Record::Unfinished(work) => {
                let range = self.ranges.get(work.origin.range).map(Node::path);
                let line = self.stacks.line(work.origin.blamed_stack());
                self.losses.observe_unfinished(work, range, line);
            }
            Record::Frame(_) | Record::Stack(_) => self.stacks.observe(record),
            Record::HostSample(sample) => self.last_seen.observe_sample(sample),
            Record::ProcessEnd(end) => {
                self.stacks.observe(record);
                self.last_seen.observe_end(end);
            }
            // No view uses these records, so they would only take memory.
            Record::Thread(_) | Record::Stream(_) | Record::Context(_) => {}
            _ => self.catalog.observe(record),
        }
        self.hangs.observe(record, &mut self.stacks);
        let Some(work) = record.work() else { return };
        self.hangs.observe_work(work);
        let node = self.stacks.node(work.origin.blamed_stack());
        // Graph runs and their sampled launches arrive in any order, so use each sample's weight as
        // the number of runs that it represents.
        self.estimates.uses_weights = true;
        if !matches!(record, Record::GraphRun(run) if self.estimates.observe_run(run)) {
            self.by_stack.add_work(node, None, work.span.duration_ns());
        }
        if let Some(piece) =
            work.graph.and_then(|_| SampledNode::of(record, node, &mut self.kernels))
        {
            self.graph_nodes += 1;
            let Self { estimates, kernels, by_stack, stacks, .. } = self;
            let (copies, tree) = (&mut Copies::default(), &stacks.tree);
            let mut totals = Totals { kernels, copies, by_stack, keeps_names: false, tree };
            estimates.observe_node(work, piece, &mut totals);
        }
        let index = self.gpus.index_of(&self.catalog, work.process, work.device);
        if index == self.gpu_states.len() {
            self.gpu_states.push(GpuState::default());
        }
        let gpu_state = &mut self.gpu_states[index];
        gpu_state.waiting.push((work.span, class, self.graph_launches.added_to_launch(work)));
        if gpu_state.waiting.len() == MAX_WAITING {
            gpu_state.sweep_earliest(MAX_WAITING / 2);
        }
    }
}

impl LiveSummary {
    /// An empty summary.
    pub fn new() -> Self {
        Self::default()
    }

    /// The report on the records so far. The views that it does not keep are empty.
    pub fn report(&self) -> Report {
        let state = &mut *self.lock();
        let threads = state.last_seen.rows(&state.catalog, &mut state.stacks);
        let tree = &state.stacks.tree;
        let gpu_states =
            state.gpus.in_order(state.gpu_states.iter().cloned().map(GpuState::finished));
        // More nodes of the latest sampled launches may still arrive, so add those launches to
        // clones of the totals.
        let (mut kernels, mut by_stack) = (state.kernels.clone(), state.by_stack.clone());
        let (mut estimates, copies) = (state.estimates.clone(), &mut Copies::default());
        let (kernels, by_stack) = (&mut kernels, &mut by_stack);
        estimates.settle_all(&mut Totals { kernels, copies, by_stack, keeps_names: false, tree });
        let mut report = Report {
            kernels: kernels.rows(),
            utilization: gpu_states
                .iter()
                .filter_map(|(gpu, gpu_state)| gpu.row(&gpu_state.sweep, 0))
                .collect(),
            losses: state.losses.loss_rows(&state.catalog),
            unfinished: [state.losses.unfinished_rows(&state.catalog, tree), threads].concat(),
            lines: line_rows(&by_stack.by_node(tree, &Pools::default()), tree, &estimates),
            notes: estimates.notes(true),
            gpu_errors: state.gpu_errors.rows(&state.catalog, None),
            paths: state.stacks.paths(),
            ..Report::default()
        };
        let span_ns = total(report.utilization.iter().map(|row| row.span_ns));
        estimates.add_errors(&mut report, kernels);
        if !estimates.has_sampled_graphs() {
            let idle_ns =
                total(gpu_states.iter().map(|(_, gpu_state)| gpu_state.idle_in_launches_ns));
            report.notes.extend(note_on_cost(idle_ns, state.graph_nodes, span_ns));
        }
        if let Some(hang) = state.hangs.conclude(&state.catalog, &state.stacks, span_ns) {
            hang.add_to(&mut report, true);
        }
        report
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Sink for LiveSummary {
    fn write(&mut self, batch: &Batch) -> Result<(), StreamError> {
        let mut state = self.lock();
        batch.records.iter().for_each(|record| state.observe(record));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use cupti_records::{Process, ProcessId, Thread, ThreadId};

    use super::*;

    #[test]
    fn threads_are_not_held_and_processes_past_the_bound_are_counted() {
        let mut summary = LiveSummary::new();
        let thread = |id| Thread::new(ProcessId(1), ThreadId(id), "worker").into();
        summary.write(&Batch::new((0..70_000).map(thread).collect())).unwrap();
        assert_eq!(summary.lock().catalog.thread_name(ProcessId(1), ThreadId(0)), None);
        assert_eq!(summary.report().losses, []);

        let process = |id| Process::new(ProcessId(id), "host", id, 1).into();
        summary.write(&Batch::new((0..70_000).map(process).collect())).unwrap();
        let warning = "32,768 descriptions left out to bound memory (process).";
        assert_eq!(summary.report().warnings(), [warning]);
    }
}
