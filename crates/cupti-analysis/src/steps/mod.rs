//! Divides the work of one process into steps. `docs/steps.md` has the rules for users.
//!
//! The steps come from the first of these that applies:
//!
//! 1. `--step-at`, if it is given (`step_at.rs`).
//! 2. Ranges whose names mark steps (`marked.rs`).
//! 3. A loop in the launches (`loops.rs`, which uses [`crate::cycle`]).
//!
//! `inferred.rs` buffers the launches for 1 and 3. Afterwards `kinds.rs` gives each step a kind,
//! and `steady.rs` decides which steps are steady. The comment on [`crate::cycle`] defines the
//! terms *symbol*, *product* and *pass*.

mod classifier;
mod inferred;
mod kinds;
mod launch;
mod loops;
mod marked;
mod sampled;
mod steady;
mod step_at;

use cupti_records::select::Phase;
use cupti_records::{Name, Process, Range, Span, ThreadId, Work};
use foldhash::HashMap;

pub(crate) use self::classifier::{LaunchClassifier, Nodes, is_forward};
use self::inferred::Inferred;
use self::launch::Progress;
pub(crate) use self::launch::{Content, Launch, Roles};
use self::marked::Marked;
pub(crate) use self::marked::surely_marks_a_step;
use self::sampled::Sample;
use crate::StepRow;
use crate::call_tree::CallTree;
use crate::graphs::LatestSamples;
use crate::units::Tally;
use crate::views::kernels::Kernels;
use crate::work_name::WorkName;

/// The steps kept for all processes together.
const MAX_STEPS: usize = 1 << 19;
/// How many launches are searched for a loop at a time: in one process, and in all processes
/// together.
const MAX_WINDOW: usize = 1 << 17;
const MAX_WINDOWS: usize = 1 << 21;

#[derive(Clone, Copy, Debug)]
struct Step {
    number: u64,
    span: Span,
    gpu: Option<Span>,
    /// When its range launched the first of its GPU work.
    launch_ns: Option<i64>,
    busy_ns: i64,
    kernels: u64,
    content: Content,
    /// Its phase, such as prefill or decode, if an inference engine's range names one.
    phase: Option<Phase>,
    /// The index of the loop that it was inferred from, and whether it is a separate pass between
    /// two iterations of that loop.
    cycle: u8,
    stands_apart: bool,
    is_cut_off: bool,
}

impl Step {
    fn new(number: u64, span: Span) -> Self {
        Self {
            number,
            span,
            gpu: None,
            launch_ns: None,
            busy_ns: 0,
            kernels: 0,
            content: Content::default(),
            phase: None,
            cycle: 0,
            stands_apart: false,
            is_cut_off: false,
        }
    }
}

/// What the analysis pass knows about one GPU operation.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Observed {
    pub name: WorkName,
    pub nodes: Nodes,
    /// What it adds to its GPU's busy time.
    pub busy_ns: i64,
    /// The id of the graph, if this is a run whose nodes are estimated from a sampled launch.
    pub sampled_graph: Option<u32>,
}

#[derive(Debug)]
pub(crate) struct Steps {
    samples: LatestSamples<Sample>,
    marked: Marked,
    inferred: Inferred,
    /// Whether `--step-at` is given.
    has_step_at: bool,
    /// The end of the last range that `--step-at` matched. A match inside that range begins no
    /// step.
    step_at_until_ns: i64,
    progress: Progress,
    /// The thread that launched the first product of matrices.
    first_thread: Option<ThreadId>,
    /// Whether a selection took work out from between other work.
    pub has_holes: bool,
    /// Whether all GPUs run the same program, each launched by a thread of its own. Their launches
    /// then mix in no fixed order, so only those of the first are searched for a loop.
    is_replicated: bool,
    first_device: Option<u32>,
    /// The stretches in which tracing was off, in order.
    tracing_off: Vec<Span>,
}

impl Steps {
    /// `processes` is the number of processes in the trace, which share the memory limits.
    pub fn new(processes: usize, is_replicated: bool, classifier: &LaunchClassifier) -> Self {
        let max_steps = (MAX_STEPS / processes.max(1)).max(128);
        let window = (MAX_WINDOWS / processes.max(1)).clamp(1024, MAX_WINDOW);
        let has_step_at = classifier.step_at.is_some();
        Self {
            samples: LatestSamples::default(),
            marked: Marked::new(max_steps),
            inferred: Inferred::new(window, max_steps, has_step_at),
            has_step_at,
            step_at_until_ns: i64::MIN,
            progress: Progress::default(),
            first_thread: None,
            has_holes: false,
            is_replicated,
            first_device: None,
            tracing_off: Vec::new(),
        }
    }

    /// Whether there were more steps than it keeps.
    pub fn is_cut_short(&self) -> bool {
        self.marked.is_cut_short || self.inferred.is_cut_short
    }

    fn infers(&self) -> bool {
        !self.marked.is_certain && !self.inferred.is_done()
    }

    /// Takes a range, which marks step `number` if there is one.
    #[inline]
    pub fn observe_range(
        &mut self,
        range: &Range,
        number: Option<u64>,
        classifier: &mut LaunchClassifier,
    ) {
        if !self.has_step_at {
            self.marked.observe_range(range, number);
        } else if range.span.end_ns() > self.step_at_until_ns
            && classifier.step_at_matches_range(&range.name)
        {
            self.step_at_until_ns = range.span.end_ns();
            self.inferred.mark_next_launch(range.span.start_ns(), Roles::STEP_AT_RANGE);
        }
        if range.name.starts_with("Optimizer.step#") {
            self.marked.observe_update(range.span);
            self.inferred.observe_update(range.span);
        }
    }

    pub fn observe_tracing_off(&mut self, span: Span) {
        if self.tracing_off.len() < MAX_STEPS {
            self.tracing_off.push(span);
        }
    }

    /// An inferred step lasts until the next begins, but no longer than tracing was on.
    fn end_at_tracing_off(&self, step: &mut Step) {
        let (start_ns, end_ns) = (step.span.start_ns(), step.span.end_ns());
        let next = self.tracing_off.partition_point(|off| off.end_ns() <= start_ns);
        let Some(off) = self.tracing_off.get(next).filter(|off| off.end_ns() <= end_ns) else {
            return;
        };
        // Any work after the untraced time belongs to another step, so this step is cut off.
        if let Some(gpu) = step.gpu.as_mut().filter(|gpu| gpu.end_ns() > off.end_ns()) {
            (*gpu, step.is_cut_off) = (Span::between(gpu.start_ns(), off.start_ns()), true);
        }
        let work_end_ns = step.gpu.map_or(start_ns, Span::end_ns).min(off.end_ns());
        step.span = Span::between(start_ns, off.start_ns().max(work_end_ns));
    }

    /// Takes note that the host began to wait for the GPU.
    pub fn observe_sync(&mut self, start_ns: i64) {
        if self.infers() {
            // Add 1 ns. A blocking copy is launched at this very time, and is not the launch after
            // the wait.
            self.inferred.mark_next_launch(start_ns.saturating_add(1), Roles::AFTER_SYNC);
        }
    }

    #[inline]
    pub fn observe_work(
        &mut self,
        work: &Work,
        Observed { name, nodes, busy_ns, sampled_graph }: Observed,
        classifier: &mut LaunchClassifier,
        (kernels, tree): (&Kernels, &CallTree),
    ) {
        let mut described = classifier.launch(work, name, nodes, (kernels, tree));
        if work.graph.is_some() && name != WorkName::Graph {
            self.observe_node(work, &described, name);
        }
        let sample = sampled_graph.and_then(|graph| self.samples.get(work.process, graph).copied());
        let kernels = sample.map_or(name.kernel().is_some().into(), |sample| sample.kernels);
        let launch = &mut described.0;
        sample.inspect(|sample| sample.describe(launch));
        launch.before = self.progress;
        if let Some(call) = work.origin.launch.filter(|_| launch.products > 0) {
            let is_first = *self.first_thread.get_or_insert(call.thread) == call.thread;
            launch.roles |= if is_first { Roles::FIRST_THREAD } else { Roles::OTHER_THREAD };
        }
        if let Some(sample) = &sample {
            let content = Content { roles: sample.content.roles | launch.roles, ..sample.content };
            self.marked.observe_work(work.span, &described, (kernels, Some(&content)), busy_ns);
        } else {
            self.marked.observe_work(work.span, &described, (kernels, None), busy_ns);
        }
        // Work outside the program, such as the copies of its input, has no range.
        let is_searched = !self.is_replicated
            || work.origin.range.is_some()
                && *self.first_device.get_or_insert(work.device) == work.device;
        if self.infers() && is_searched {
            // Only the correlation id shows which nodes belong to one graph launch.
            let is_whole = work.origin.correlation != 0 || name == WorkName::Graph;
            let graph = work.graph.filter(|_| is_whole).map(|node| node.graph);
            self.inferred.observe(work, described, graph, tree);
        }
        self.progress.end_ns = self.progress.end_ns.max(work.span.end_ns());
        self.progress.busy_ns.tally(busy_ns);
        self.progress.kernels += kernels;
    }

    /// Remembers a node of a graph, or a preview of one, to describe the runs of that graph that
    /// are timed whole.
    pub fn observe_node(&mut self, work: &Work, described: &(Launch, bool), name: WorkName) {
        if let Some((sample, is_new)) = self.samples.of_node(work) {
            if is_new {
                *sample = Sample::default();
            }
            sample.add(described, name.kernel().is_some());
        }
    }

    pub fn rows(&mut self, process: &Process, origin_ns: i64, tree: &CallTree) -> Vec<StepRow> {
        let mut steps = Vec::new();
        if !self.marked.are_the_steps(self.progress.kernels) {
            steps = self.inferred.finish(self.progress, tree);
            steps.iter_mut().for_each(|step| self.end_at_tracing_off(step));
        }
        // A filter that leaves one kernel makes each of its launches look like a step.
        let single = steps.iter().filter(|step| step.content.kernels <= 1).count();
        if self.has_holes && !self.has_step_at && single * 2 > steps.len() {
            steps.clear();
        }
        let inferred = !steps.is_empty();
        if !inferred {
            steps = self.marked.finish();
        }
        let kinds = kinds::label(&mut steps);
        let steady = steady::are_steady(&steps, &kinds, inferred);
        let has_kinds = kinds.iter().any(|kind| *kind != kinds[0]);
        let mut names: HashMap<_, Name> = HashMap::default();
        let row = |((step, kind), steady): ((&Step, &'static str), bool)| StepRow {
            joules: None,
            rank: process.rank,
            step: step.number,
            offset_ns: step.span.start_ns() - origin_ns,
            duration_ns: step.span.duration_ns(),
            gpu_busy_ns: step.busy_ns,
            gpu_span_ns: step.gpu.map_or(0, Span::duration_ns),
            kernels: step.kernels,
            inferred,
            start_ns: step.span.start_ns(),
            process_id: process.id.0,
            kind: has_kinds.then(|| names.entry(kind).or_insert_with(|| kind.into()).clone()),
            steady,
            gpu_start_ns: step.gpu.map(Span::start_ns),
            launch_ns: step.launch_ns,
        };
        steps.iter().zip(kinds.iter().copied()).zip(steady).map(row).collect()
    }
}
