//! The result of an analysis.

mod headline;
mod serialize;
mod steady_state;
pub(crate) mod step_times;

pub use self::steady_state::{SteadyState, StepKindRow};
pub(crate) use self::steady_state::{busiest, by_process};
use crate::efficiency::EfficiencyRow;
use crate::views::{ends, losses};
use crate::*;

/// The result of an analysis: the typed rows of every [`View`], most notable first. It is also
/// exported as [`TraceReport`].
///
/// `kernels`, `utilization` and `losses` are always filled in. Any other view may be empty unless
/// it was asked for. The views cover the whole trace, or everything that was selected. Only
/// `findings` leaves out the start-up.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Report {
    /// When the first event began, since the Unix epoch. Every `offset_ns` counts from here.
    pub origin_ns: i64,
    /// What wastes GPU time.
    pub findings: Vec<Finding>,
    /// Each kernel's time.
    pub kernels: Vec<KernelRow>,
    /// Each rank's use of each device, in order of rank.
    pub utilization: Vec<UtilizationRow>,
    /// Gaps by cause and range.
    pub idle: Vec<IdleRow>,
    /// Calls that blocked the host.
    pub blocked: Vec<BlockedRow>,
    /// Copies, sets and migrations.
    pub copies: Vec<CopyRow>,
    /// Calls into CUDA.
    pub calls: Vec<CallRow>,
    /// Each kernel's time from launch to start.
    pub delays: Vec<DelayRow>,
    /// Each kernel's shape.
    pub occupancy: Vec<OccupancyRow>,
    /// Memory in use, in order of time.
    pub memory: Vec<MemoryRow>,
    /// Ranges by name.
    pub ranges: Vec<RangeRow>,
    /// Operators by name.
    pub operators: Vec<RangeRow>,
    /// Operators by name and input shapes.
    pub shapes: Vec<RangeRow>,
    /// Steps, in order of rank and time.
    pub steps: Vec<StepRow>,
    /// Collectives.
    pub collectives: Vec<CollectiveRow>,
    /// How late each rank was.
    pub stragglers: Vec<StragglerRow>,
    /// How close each kernel runs to the limits of its GPU.
    pub efficiency: Vec<EfficiencyRow>,
    /// Counters measured by replay.
    pub counters: Vec<CounterRow>,
    /// Stalls by instruction.
    pub stalls: Vec<StallRow>,
    /// Missing records.
    pub losses: Vec<LossRow>,
    /// Work that never finished, in order of launch.
    pub unfinished: Vec<UnfinishedRow>,
    /// The user's source lines.
    pub lines: Vec<LineRow>,
    /// Like `lines`, but without the idle time of the start-up. It is empty unless the findings
    /// leave out a start-up.
    pub lines_after_start_up: Vec<LineRow>,
    /// The time of each function, including those of libraries.
    pub functions: Vec<FunctionRow>,
    /// The longest idle gaps.
    pub gaps: Vec<GapRow>,
    /// The time of each class of kernel.
    pub classes: Vec<ClassRow>,
    /// The ranks of a hung job.
    pub hang: Vec<HangRow>,
    /// The health of each physical GPU, in order of rank.
    pub health: Vec<HealthRow>,
    /// The errors that the driver reported, the earliest first. They are always filled in.
    pub gpu_errors: Vec<GpuErrorRow>,
    /// The time of every call stack. Only [`analyze_with_stacks`] fills it in.
    pub stacks: StackTotals,
    /// The short forms of the source files' paths.
    pub paths: ShortPaths,
    /// Every GPU's activity over time. It comes with [`View::ALL`].
    pub overview: Overview,
    /// The durations of the heaviest kernels. They come with [`View::ALL`].
    pub histograms: Vec<Histogram>,
    /// What a reader should know about how the figures came about, in sentences.
    pub notes: Vec<String>,
    /// What an empty list of [`findings`](Self::findings) means.
    pub findings_status: FindingsStatus,
    /// The kinds of finding that could not be checked for lack of records. For example, blocking
    /// syncs cannot be found in a trace without API calls.
    pub unchecked: Vec<FindingKind>,
    /// The part of the trace that the findings and the headline describe. A [`Query`] that asks for
    /// findings fills it in, unless that needs a second read of a trace that can be read only once.
    pub steady_state: Option<SteadyState>,
    /// The processes that crashed or were stopped, the earliest first. Helper processes that never
    /// used a GPU are left out.
    pub failed_ends: Vec<FailedEnd>,
    /// For a job that was killed or is still running, the time from its last GPU work to the end of
    /// the trace. It is `None` if that is under 2 s, or under a tenth of the span of the GPU work.
    pub stall_ns: Option<i64>,
    /// Breakdowns of rows, and time windows with their events. Only [`Query::with_detail`] fills it
    /// in.
    pub detail: Option<Box<detail::Detail>>,
}

/// Whether a [`Report`] looked for findings.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FindingsStatus {
    /// They were not asked for, or the trace has no GPU work.
    #[default]
    NotChecked,
    /// Findings were looked for. An empty list means that there are none.
    Checked,
    /// Findings are withheld. The selection removes work from between other work, and the removed
    /// work would be mistaken for idle time.
    Hidden,
}

impl Report {
    /// The note that the views of lines have if the trace has no stacks.
    pub const NO_STACKS: &str = "The trace has no call stacks, so nothing has a line. cuscope record \
        takes them from Python programs, and from others with --stacks native. torch.profiler needs \
        with_stack=True.";
    /// The note that a report has if its stacks have no calling lines, as those of torch.profiler.
    pub const FIRST_LINES: &str = "Each line stands for its whole function: the trace has only where \
        a function begins, or where it was when profiling began. cuscope record gives the calling lines.";

    /// Whether any GPU time or idle time in [`lines`](Self::lines) has a line.
    pub fn has_lines(&self) -> bool {
        self.lines.iter().any(|row| row.file.is_some() || row.function.is_some())
    }

    /// Sentences that say whether the program crashed, which errors its GPUs had, and what the
    /// trace lacks. Show them with any view.
    pub fn warnings(&self) -> Vec<String> {
        let crash = ends::in_words(&self.failed_ends, false);
        let errors = health::in_words(&self.gpu_errors);
        crash.into_iter().chain(errors).chain(losses::in_words(&self.losses)).collect()
    }

    /// The [`notes`](Self::notes) and then [`no_findings`](Self::no_findings), for a format in which
    /// findings are a bare list.
    pub fn all_notes(&self) -> Vec<String> {
        self.notes.iter().cloned().chain(self.no_findings()).collect()
    }
}
