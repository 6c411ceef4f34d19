//! What is worth mending in a trace, ranked by the GPU time at stake.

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
mod weigh;
mod wording;

use cupti_records::Name;

pub(crate) use self::gain::{Launched, Overhead, Program, Recent, Role, SlowCall, SlowReason};
pub(crate) use self::kernels::{ChainWork, Chains, Matmuls, Saving};
pub use self::kind::FindingKind;
pub(crate) use self::paging::Paging;
pub(crate) use self::stack_times::{Category, GpuPeriod, StackTimeCounter, StackTimes};
use self::straggler::Culprits;
pub(crate) use self::summary::WasteSummary;
use self::throttling::Slowdown;
pub(crate) use self::throttling::{SameWork, Throttling};
pub(crate) use self::waste::{HELD_BACK_NS, LONG_GAP_NS, WasteCounter};
use self::weigh::Weighed;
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
        /// What it is.
        kind: FindingKind => Text "finding",
        /// The GPU time that it wastes, summed over GPUs. No other finding counts the same time.
        at_stake_ns: i64 => Nanoseconds "at stake",
        /// That time's part of the GPUs' spans, without any start-up.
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
        /// The function that it is in.
        function: Option<Name> => Detail "function",
        /// Its text.
        source: Option<Name> => Source "source",
        /// The rank that it is about: the late one, or the one with most of its time.
        rank: Option<u32> => Id,
        /// The CUDA function that blocks the host, for the findings that are about one.
        call: Option<Name> => Text,
        /// The range that holds most of its time.
        range: Option<Name> => Text,
        /// The mean time of a steady step, without the cost of tracing.
        step_ns: Option<i64> => Nanoseconds "step",
        /// What a step should take once this finding, and no other, is mended.
        predicted_step_ns: Option<i64> => Nanoseconds "predicted",
        /// For a hang or a straggler, the operating system's id of the guilty process.
        pid: Option<i64> => Id,
    }
}

/// What is known of one GPU.
pub(crate) struct Gpu<'a> {
    pub rank: Option<u32>,
    pub ordinal: u32,
    pub program: Program<'a>,
    pub matmuls: &'a Matmuls,
    /// What it has computed since it first communicated.
    pub load: Option<&'a KernelLoad>,
    /// Whether other ranks use its card too.
    pub shares_card: bool,
    /// How much of its waiting was in sends and receives.
    pub transfer_share: f64,
}

/// What findings are drawn from.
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
    /// By the index of a GPU, or empty if the trace has no clocks.
    pub slowdowns: Vec<Option<Slowdown>>,
    pub late_ranks: Vec<LateRank>,
    /// Whether a late rank may be passing on a wait that the trace does not show.
    pub may_miss_waits: bool,
}

/// The findings that `inputs` supports.
pub(crate) fn conclude(mut inputs: Inputs) -> Vec<Finding> {
    causes::blame_host_work(&mut inputs.summary, &mut inputs.stack_times, inputs.tree);
    let culprits = straggler::find(&mut inputs);
    throttling::book(&mut inputs);
    let weighed = ranked(weigh::weigh(&mut inputs, &culprits), |it| it.at_stake_ns);
    let mut findings = Vec::from_iter(weighed.iter().map(|it| describe(it, &culprits, &inputs)));
    // The first finding says it for all of them.
    if let Some(sentence) = weighed.first().and_then(wording::cost_of_tracing) {
        findings[0].evidence += &sentence;
    }
    findings
}

fn describe(weighed: &Weighed, culprits: &Culprits, inputs: &Inputs) -> Finding {
    let words = wording::of(weighed, culprits, inputs);
    let id = words.line.unwrap_or_default();
    let Location { file, line, function } = inputs.tree.location(id);
    Finding {
        kind: weighed.kind,
        at_stake_ns: weighed.at_stake_ns,
        share: weighed.share,
        headline: words.headline,
        evidence: words.evidence,
        next_step: words.next_step,
        file,
        line,
        function,
        source: inputs.tree.source(id),
        rank: words.rank.or(weighed.rank.filter(|_| weighed.kind != FindingKind::Straggler)),
        pid: words.pid,
        call: words.call,
        range: words.range,
        step_ns: weighed.step_ns,
        predicted_step_ns: weighed.predicted_step_ns,
    }
}
