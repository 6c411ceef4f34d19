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

/// The typed rows of every [`View`], most notable first.
///
/// `kernels`, `utilization` and `losses` are always filled in. Another view may be empty unless it
/// was asked for. Views are of the whole trace, or of all that was selected, but `findings` leave out
/// a start-up.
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
    /// The same lines with only the idle time that findings count, if they leave out a start-up.
    pub lines_after_start_up: Vec<LineRow>,
    /// Functions, libraries' too.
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
    /// The kinds of finding that the trace lacks the records for, such as syncs with no calls.
    pub unchecked: Vec<FindingKind>,
    /// What findings and the headline describe. A [`Query`] fills it in with its findings, unless
    /// that takes a second read of a trace that allows only one.
    pub steady_state: Option<SteadyState>,
    /// The processes that crashed or were stopped, the earliest first. Helpers that never used a GPU
    /// are left out.
    pub failed_ends: Vec<FailedEnd>,
    /// How long a job that was killed or still runs went on after its last GPU work, if long.
    pub stall_ns: Option<i64>,
    /// What lies behind the figures. Only [`Query::with_detail`] fills it in.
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
    /// It has all that there are.
    Checked,
    /// The selection takes work out from between other work. That counts as idle time, so findings
    /// would be false.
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

    /// Whether the program crashed, which errors its GPUs had and what the trace lacks, in sentences.
    /// Whoever shows a view should show these with it.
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
