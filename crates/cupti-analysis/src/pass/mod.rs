//! The single pass over a trace, which hands each record to the views that were asked for.
//!
//! Records arrive in order of start time. [`Pass`] keeps three kinds of state:
//!
//! - a [`ProcessState`] for each process: its recent calls, open ranges, stack samples and steps
//! - a [`GpuState`] for each GPU: which work is running, and the time wasted so far for each
//!   finding
//! - the running totals of each view, from `crate::views`
//!
//! For each kernel, copy or memset, `work.rs` advances its GPU to the work's start. If the GPU was
//! idle until then, `gap.rs` finds the cause, and `attribution.rs` finds the source lines. After
//! the last record, `finish.rs` turns the totals into a report.

mod attribution;
mod costs;
mod exposure;
mod finish;
mod gap;
mod gpu_state;
mod idle_parts;
mod impossible_times;
mod notes;
mod options;
mod outcome;
mod pipeline;
mod sampled;
mod savings;
mod window;
mod work;
mod work_curve;

use cupti_records::select::StepCounter;
use cupti_records::{
    ApiCall, CallKind, Catalog, GraphRun, HealthSample, HostSample, MemoryKind, Overhead,
    ProcessId, Range, RangeKind, Record, Source, Span, StreamError, SyncKind, Work,
};
use foldhash::HashMap;

use self::attribution::Attribution;
use self::gpu_state::GpuState;
pub(crate) use self::idle_parts::{IdlePart, follow_idle_time};
use self::impossible_times::ImpossibleTimes;
pub(crate) use self::options::Options;
pub(crate) use self::outcome::{Outcome, TraceFacts};
use self::savings::WorkKind;
pub(crate) use self::window::Window;
use crate::detail::Breakdowns;
use crate::efficiency::Estimator;
use crate::findings::{Matmuls, Throttling};
use crate::graphs::{Estimates, WithPreviews, is_preview};
use crate::hang::HangDetector;
use crate::health::Health;
use crate::host::{OpenRanges, SLOW_CALL_NS, Samples, SlowCalls, Waits};
use crate::ranks::Collectives;
use crate::rates::Peaks;
use crate::reorder::Reordered;
use crate::steps::{LaunchClassifier, Steps};
use crate::sweep::Class;
use crate::view::Views;
use crate::views::blocked::Blocked;
use crate::views::calls::Calls;
use crate::views::charts::Buckets;
use crate::views::copies::{Copies, Transfer};
use crate::views::counters::Counters;
use crate::views::ends::Ends;
use crate::views::kernels::Kernels;
use crate::views::last_seen::LastSeen;
use crate::views::losses::Losses;
use crate::views::memory::Memory;
use crate::views::ranges::Ranges;
use crate::views::utilization::Gpus;
use crate::{Report, View};

/// Reads a [linked](cupti_records::Linked) `source` once, and computes `views`. Memory use does not
/// grow with the length of the trace.
///
/// A source that is not [ordered](Source::is_ordered) is sorted while it is read. The order is
/// exact unless a record arrives more than 131,072 records late, and the report's notes say if that
/// happened.
///
/// The report covers all of `source`. A [`Query`](crate::Query) can read a trace more than once, so
/// it can also select inferred steps and describe the steady state.
pub fn analyze(source: impl Source, views: &[View]) -> Result<Report, StreamError> {
    Ok(read(source, Options::new(views))?.into_report(views))
}

/// Like [`analyze`], and also fills in [`Report::stacks`] and the `lines` view.
pub fn analyze_with_stacks(source: impl Source, views: &[View]) -> Result<Report, StreamError> {
    Ok(read(source, Options { keeps_stacks: true, ..Options::new(views) })?.into_report(views))
}

pub(crate) fn read(mut source: impl Source, options: Options) -> Result<Outcome, StreamError> {
    let lines = options.keeps_stacks.then_some(View::Lines);
    let views = Vec::from_iter(options.views.iter().copied().chain(lines));
    let mut pass = Pass { options, ..Pass::new(&views) };
    pass.classifier.step_at = pass.options.step_at.clone();
    let (mut has_holes, mut lacks_work) = (false, false);
    let (window, origin_ns) = pass.options.window.unzip();
    if window.is_some() {
        pass.views = pass.views.without(View::Hang);
    }
    let mut needs = pass.views.needs();
    needs.window = window.and_then(|window| window.span());
    source.narrow(&needs);
    pass.origin_ns = origin_ns;
    pass.starts_late = window.is_some_and(|window| window.from_ns.is_some());
    pass.ends_early = window.is_some_and(|window| window.until_ns.is_some());
    pass.hangs.expect_descriptions_first();
    pass.hangs.communication = pass.options.communication.clone();
    let live_until_ns = pipeline::read_in_parallel(
        WithPreviews::new(Reordered::new(source)),
        |records, excerpt| {
            if let Some(excerpt) = excerpt {
                pass.origin_ns = origin_ns.or(Some(excerpt.origin_ns));
                pass.starts_late |= excerpt.starts_late;
                pass.ends_early |= excerpt.ends_early;
                (has_holes, lacks_work) = (excerpt.has_holes, excerpt.lacks_concurrent_work);
            }
            match &window {
                Some(window) => records.iter().for_each(|record| pass.observe_in(window, record)),
                None => records.iter().for_each(|record| pass.observe(record)),
            }
        },
    )?;
    pass.hangs.live_until_ns = live_until_ns;
    if has_holes {
        pass.processes.iter_mut().for_each(|process| process.steps.has_holes = true);
    }
    let estimator = std::mem::take(&mut pass.efficiency);
    let (efficiency, notes_on_efficiency) =
        if lacks_work { estimator.finish_without_rows() } else { estimator.finish(&pass.catalog) };
    let failed_ends = pass.failed_ends();
    let may_hang = pass.views.has(View::Hang) && !pass.ends_early && !has_holes;
    let may_hang = may_hang && pass.hangs.has_ranks();
    let hang = may_hang.then(|| pass.hang()).flatten();
    let (report, facts) = pass.finish();
    let report = Report { efficiency, failed_ends, ..report };
    Ok(Outcome { report, facts, hang, may_hang, notes_on_efficiency, has_holes })
}

/// The state of the pass for one traced process.
#[derive(Debug)]
struct ProcessState {
    id: ProcessId,
    calls: SlowCalls,
    waits: Waits,
    open_ranges: OpenRanges,
    samples: Samples,
    steps: Steps,
    /// When tracing was last switched back on.
    untraced_until_ns: i64,
    /// Whether another tool traced it.
    is_imported: bool,
    /// The device ordinal of the GPU that it used last, and that GPU's index in the pass.
    last_gpu: Option<(u32, usize)>,
}

#[derive(Debug, Default)]
struct Pass {
    options: Options,
    views: Views,
    catalog: Catalog,
    /// The start of the first event.
    origin_ns: Option<i64>,
    /// Whether a selection or the steady-state window cuts off the beginning of the trace.
    starts_late: bool,
    /// Whether a selection or the window may cut off the end of the trace.
    ends_early: bool,
    /// The latest end of any GPU work that was skipped because it lies outside the window.
    dropped_until_ns: i64,
    first_work_ns: Option<i64>,
    /// For each process, the index in `options.steps` of its first steady step.
    first_steady_steps: Option<HashMap<i64, usize>>,
    processes: Vec<ProcessState>,
    process_indices: HashMap<ProcessId, usize>,
    last_process: usize,
    described_processes: usize,
    has_green_contexts: bool,
    has_managed_memory: bool,
    gpus: Gpus,
    gpu_states: Vec<GpuState>,
    /// The peak FLOP/s and memory bandwidth, by the index of the GPU.
    peaks: HashMap<usize, Peaks>,
    step_counter: StepCounter,
    classifier: LaunchClassifier,
    /// How many GPU operations arrived after one that started later.
    out_of_order: u64,
    facts: TraceFacts,

    attribution: Attribution,
    blocked: Blocked,
    breakdowns: Breakdowns,
    calls: Calls,
    collectives: Collectives,
    copies: Copies,
    counters: Counters,
    efficiency: Estimator,
    ends: Ends,
    estimates: Estimates,
    hangs: HangDetector,
    health: Health,
    impossible_times: ImpossibleTimes,
    kernels: Kernels,
    last_seen: LastSeen,
    losses: Losses,
    memory: Memory,
    ranges: Ranges,
    throttling: Throttling,
}

impl Pass {
    fn new(views: &[View]) -> Self {
        let mut pass = Self { views: Views::with_sources(views), ..Self::default() };
        pass.attribution.views = pass.views;
        pass
    }

    #[inline]
    fn observe(&mut self, record: &Record) {
        let node = record.work().filter(|work| work.graph.is_some());
        if let Some(work) = node.filter(|work| is_preview(work)) {
            return self.observe_node(record, work);
        }
        if self.origin_ns.is_none() && record.is_event() {
            self.origin_ns = record.span().map(|span| span.start_ns());
        }
        match record {
            Record::Kernel(kernel) => self.observe_kernel(kernel),
            Record::ApiCall(call) => self.observe_call(call),
            Record::Range(range) => self.observe_range(range),
            Record::Memcpy(copy) => self.observe_copy(copy),
            Record::Memset(set) => {
                self.copies.observe_set(set);
                self.break_down_transfer(Transfer::Set(set.memory), &set.work);
                self.observe_work(&set.work, Class::Transfer, WorkKind::Set, None);
            }
            Record::GraphRun(run) if run.work.device == GraphRun::ON_HOST => {
                return self.observe_run_from_host(run);
            }
            Record::GraphRun(run) => {
                if !self.observe_run(run) {
                    return;
                }
            }
            Record::Synchronization(it) if it.kind != SyncKind::StreamWait => {
                self.observe_sync(it.process, it.span);
            }
            Record::UnifiedMemory(event) => self.observe_paging(event),
            Record::Allocation(it) => {
                self.has_managed_memory |= it.memory == MemoryKind::Managed;
                if self.views.has(View::Memory) {
                    let line = self.attribution.stacks.line(it.origin.stack);
                    self.memory.observe(it, it.time_ns.max(1) - self.origin_ns(), line)
                }
            }
            Record::Overhead(off) if off.name == Overhead::TRACING_OFF => {
                let process = self.process(off.process);
                self.processes[process].untraced_until_ns = off.span.end_ns();
                self.processes[process].steps.observe_tracing_off(off.span);
            }
            Record::HealthSample(sample) => return self.observe_health(sample),
            Record::GpuError(error) => return self.health.errors.observe(error),
            Record::CounterValue(value) => self.counters.observe_value(value),
            Record::StallSample(sample) => self.counters.observe_stall(sample),
            Record::Loss(loss) => self.losses.observe_loss(loss),
            Record::Unfinished(work) => {
                let mut work = work.clone();
                work.device.take_if(|device| *device == GraphRun::ON_HOST);
                let line = self.attribution.stacks.line(work.origin.blamed_stack());
                self.losses.observe_unfinished(&work, self.ranges.path(work.origin.range), line);
            }
            Record::Frame(_) | Record::Stack(_) => self.attribution.stacks.observe(record),
            Record::HostSample(sample) => self.observe_sample(sample),
            Record::ProcessEnd(end) => {
                self.attribution.stacks.observe(record);
                self.last_seen.observe_end(end);
                self.ends.observe(end);
            }
            Record::Process(process) => {
                self.described_processes += usize::from(self.catalog.process(process.id).is_none());
                self.collectives.observe(record);
                self.catalog.observe(record);
            }
            Record::Communicator(_) | Record::CollectiveCall(_) => {
                if self.views.has(View::Stragglers) {
                    self.collectives.observe(record);
                }
            }
            Record::Context(context) => {
                self.has_green_contexts |= context.multiprocessors.is_some();
                self.catalog.observe(record);
            }
            _ => self.catalog.observe(record),
        }
        if let Some(work) = node {
            self.observe_node(record, work);
        }
        if self.views.has(View::Hang) {
            self.hangs.observe(record, &mut self.attribution.stacks);
        }
        if self.views.has_any(Ranges::VIEWS) {
            self.observe_cost(record);
        }
        if self.views.has(View::Efficiency) {
            self.efficiency.observe(record, &self.catalog);
        }
    }

    fn origin_ns(&self) -> i64 {
        self.origin_ns.unwrap_or(0)
    }

    #[inline]
    fn process(&mut self, id: ProcessId) -> usize {
        if self.processes.get(self.last_process).is_none_or(|last| last.id != id) {
            self.last_process = *self.process_indices.entry(id).or_insert_with(|| {
                let imported = self.catalog.process(id).filter(|it| {
                    it.tracer.is_some() && !crate::tracer::is_ours(it.tracer.as_deref())
                });
                let is_xla = crate::tracer::is_xla(imported.and_then(|it| it.tracer.as_deref()));
                self.processes.push(ProcessState {
                    id,
                    calls: SlowCalls::new(),
                    waits: Waits::new(self.described_processes),
                    open_ranges: OpenRanges::default(),
                    samples: Samples::default(),
                    steps: Steps::new(self.described_processes, is_xla, &self.classifier),
                    // Each window of a profiler may be imported as a process of its own, on the
                    // same GPU. The time before such a process starts was not traced.
                    untraced_until_ns: imported.map_or(i64::MIN, |it| it.start_ns),
                    is_imported: imported.is_some(),
                    last_gpu: None,
                });
                self.processes.len() - 1
            });
        }
        self.last_process
    }

    /// The indices of the process and the GPU of `work`.
    #[inline]
    fn locate(&mut self, work: &Work) -> (usize, usize) {
        match self.processes.get(self.last_process).map(|last| (last.id, last.last_gpu)) {
            Some((id, Some((ordinal, gpu)))) if (id, ordinal) == (work.process, work.device) => {
                (self.last_process, gpu)
            }
            _ => self.look_up(work),
        }
    }

    #[inline(never)]
    fn look_up(&mut self, work: &Work) -> (usize, usize) {
        let process = self.process(work.process);
        let gpu = self.gpus.index_of(&self.catalog, work.process, work.device);
        if gpu == self.gpu_states.len() {
            let start_ns = *self.first_work_ns.get_or_insert(work.span.start_ns());
            let has_overview = self.views.are_all() || self.options.keeps_detail;
            let buckets = has_overview.then(|| Buckets::new(start_ns, gpu));
            let matmuls = Matmuls::new(self.gpus.get(gpu).compute_capability);
            self.gpu_states.push(GpuState::new(gpu, buckets, matmuls, self.described_processes));
            self.begin_with_step(gpu, work);
        }
        self.processes[process].last_gpu = Some((work.device, gpu));
        (process, gpu)
    }

    #[inline]
    fn observe_call(&mut self, call: &ApiCall) {
        // Shorter calls are read only for some views. Ignore them here, so that the inferred steps
        // do not depend on which views were asked for.
        if call.kind == CallKind::Sync && call.span.duration_ns() >= SLOW_CALL_NS {
            self.observe_sync(call.process, call.span);
        }
        if self.views.has(View::Calls) {
            self.calls.observe(call);
            if self.options.keeps_detail {
                let line = self.attribution.stacks.line(call.stack);
                self.breakdowns.observe_call(&call.name, line, call.span.duration_ns());
            }
        }
        if self.views.has(View::Idle) {
            let process = self.process(call.process);
            let process = &mut self.processes[process];
            process.calls.observe(call);
            process.waits.observe_call(
                call,
                &self.ranges,
                &mut self.attribution.stacks,
                &mut self.blocked,
            );
        }
    }

    fn observe_sync(&mut self, process: ProcessId, span: Span) {
        if self.views.has(View::Steps) {
            let process = self.process(process);
            self.processes[process].steps.observe_sync(span.start_ns());
        }
    }

    fn observe_sample(&mut self, sample: &HostSample) {
        self.last_seen.observe_sample(sample);
        if self.views.has(View::Idle) {
            let node = self.attribution.stacks.node(Some(sample.stack));
            let process = self.process(sample.process);
            self.processes[process].samples.observe(sample, node);
        }
    }

    fn observe_health(&mut self, sample: &HealthSample) {
        if self.views.has_any(&[View::Health, View::Steps]) {
            self.health.observe(sample);
        }
        if self.views.has(View::Findings) {
            self.throttling.observe_sample(sample, self.described_processes);
        }
    }

    fn observe_range(&mut self, range: &Range) {
        if range.kind == RangeKind::Operator && self.facts.tracer_of_operators.is_none() {
            let tracer = self.catalog.process(range.process).and_then(|it| it.tracer.clone());
            self.facts.tracer_of_operators = Some(tracer);
        }
        let step = self.step_counter.observe(range);
        let label = self.ranges.observe(range, step.is_some(), self.views);
        if self.options.keeps_detail && range.kind != RangeKind::Mark {
            self.breakdowns.observe_range(label, range.span.duration_ns());
        }
        let process = self.process(range.process);
        let process = &mut self.processes[process];
        process.open_ranges.observe(range, label);
        process.steps.observe_range(range, step, &mut self.classifier);
    }
}
