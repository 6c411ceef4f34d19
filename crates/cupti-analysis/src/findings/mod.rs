//! Works out the findings of a report: the ways in which a trace wastes GPU time, largest first.
//!
//! While the trace is read, each GPU's [`WasteCounter`] counts every wasted nanosecond under one
//! [`FindingKind`], and a [`StackTimeCounter`] counts the same time by call stack. At the end,
//! start-up is left out and the GPUs are added up in a [`WasteSummary`]. [`conclude`] then goes
//! through these stages:
//!
//! 1. [`causes`], [`straggler`] and [`throttling`] move time between findings, where the true cause
//!    shows only in the whole trace.
//! 2. [`assess`] keeps the findings that are large enough, and has [`gain`] predict the step time
//!    after each one is fixed.
//! 3. [`locate`] picks the user's line for each finding, and [`wording`] writes its text.

mod assess;
mod callers;
mod causes;
mod gain;
mod kernels;
mod kind;
mod locate;
mod paging;
mod stack_times;
mod straggler;
mod summary;
mod throttling;
mod waste;
mod wording;

use cupti_records::Name;

use self::assess::Assessment;
pub(crate) use self::gain::{Launched, Overhead, Program, Recent, Role, SlowCall, SlowReason};
pub(crate) use self::kernels::{ChainWork, Chains, Matmuls, Saving};
pub use self::kind::FindingKind;
pub(crate) use self::paging::Paging;
pub(crate) use self::stack_times::{Category, GpuPeriod, StackTimeCounter, StackTimes};
use self::straggler::Stragglers;
pub(crate) use self::summary::WasteSummary;
use self::throttling::Slowdown;
pub(crate) use self::throttling::{SameWork, Throttling};
pub(crate) use self::waste::{HELD_BACK_NS, LONG_GAP_NS, WasteCounter};
use crate::call_tree::{CallTree, Location};
use crate::groups::ranked;
use crate::ranks::{KernelLoad, LateRank};
use crate::table::row;
use crate::views::kernels::Kernels;
use crate::views::ranges::Ranges;
use crate::{BlockedRow, Report};

row! {
    /// Something that wastes a notable part of the GPUs' time. Its texts may quote the trace.
    pub struct Finding {
        /// The kind of finding.
        kind: FindingKind => Text "finding",
        /// The GPU time that it wastes, summed over GPUs. No other finding counts the same time.
        at_stake_ns: i64 => Nanoseconds "at stake",
        /// That time as a fraction of the GPUs' total spans, leaving out any start-up.
        share: f64 => Fraction "share",
        /// The finding in a few words.
        headline: String => Text "headline",
        /// What in the trace shows it.
        evidence: String => Text "evidence",
        /// What to try.
        next_step: String => Text "next step",
        /// The file of the user's line to look at.
        file: Option<Name> => Path "line",
        /// That line's number.
        line: Option<u32> => Id,
        /// The function that contains the line.
        function: Option<Name> => Detail "function",
        /// The line's source text.
        source: Option<Name> => Source "source",
        /// The rank that the finding is about: the late rank, or the rank that has most of the
        /// wasted time.
        rank: Option<u32> => Id,
        /// The CUDA function that blocks the host, for the findings that are about one.
        call: Option<Name> => Text,
        /// The range that contains most of the wasted time.
        range: Option<Name> => Text,
        /// The mean time of a steady step, without the cost of tracing.
        step_ns: Option<i64> => Nanoseconds "step",
        /// The predicted time of a step once this finding, and no other, is fixed.
        predicted_step_ns: Option<i64> => Nanoseconds "predicted",
        /// For a hang or a straggler, the operating system's id of the process that causes it.
        pid: Option<i64> => Id,
    }
}

/// What is known of one GPU.
pub(crate) struct Gpu<'a> {
    pub rank: Option<u32>,
    pub ordinal: u32,
    pub program: Program<'a>,
    pub matmuls: &'a Matmuls,
    /// The compute kernels that it has run since its first communication kernel.
    pub load: Option<&'a KernelLoad>,
    /// Whether other ranks use its card too.
    pub shares_card: bool,
    /// The fraction of its waiting for other ranks that was in sends and receives.
    pub transfer_share: f64,
}

/// Everything that the findings are worked out from.
pub(crate) struct Inputs<'a> {
    pub summary: WasteSummary,
    pub stack_times: StackTimes,
    pub report: &'a Report,
    pub ranges: &'a Ranges,
    pub kernels: &'a Kernels,
    /// The `blocked` view, without any start-up.
    pub blocked: &'a [BlockedRow],
    pub tree: &'a CallTree,
    /// Whether any host thread was sampled.
    pub has_samples: bool,
    pub gpus: Vec<Gpu<'a>>,
    /// What each GPU lost to throttling, by the GPU's index. Empty if the trace has no clock
    /// readings.
    pub slowdowns: Vec<Option<Slowdown>>,
    pub late_ranks: Vec<LateRank>,
    /// Whether the trace may lack some waits. A rank may then be late only because it waited for
    /// another rank.
    pub may_miss_waits: bool,
}

/// The findings that `inputs` supports.
pub(crate) fn conclude(mut inputs: Inputs) -> Vec<Finding> {
    causes::blame_host_work(&mut inputs.summary, &mut inputs.stack_times, inputs.tree);
    let stragglers = straggler::find(&mut inputs);
    throttling::count_lost_time(&mut inputs);
    let assessment = ranked(assess::assess(&mut inputs, &stragglers), |it| it.at_stake_ns);
    let mut findings =
        Vec::from_iter(assessment.iter().map(|it| describe(it, &stragglers, &inputs)));
    // The cost of tracing affects every finding, but only the first mentions it.
    if let Some(sentence) = assessment.first().and_then(wording::cost_of_tracing) {
        findings[0].evidence += &sentence;
    }
    findings
}

fn describe(assessment: &Assessment, stragglers: &Stragglers, inputs: &Inputs) -> Finding {
    let words = wording::of(assessment, stragglers, inputs);
    let id = words.line.unwrap_or_default();
    let Location { file, line, function } = inputs.tree.location(id);
    Finding {
        kind: assessment.kind,
        at_stake_ns: assessment.at_stake_ns,
        share: assessment.share,
        headline: words.headline,
        evidence: words.evidence,
        next_step: words.next_step,
        file,
        line,
        function,
        source: inputs.tree.source(id),
        rank: words.rank.or(assessment.rank.filter(|_| assessment.kind != FindingKind::Straggler)),
        pid: words.pid,
        call: words.call,
        range: words.range,
        step_ns: assessment.step_ns,
        predicted_step_ns: assessment.predicted_step_ns,
    }
}
