//! What is worth mending in a trace, ranked by the GPU time at stake.

mod ledger;
mod locate;
mod places;
mod wording;

pub(crate) use self::ledger::{Account, Ledger, PAUSE_NS};
pub(crate) use self::places::{PlaceBook, Places, Topic, When};
use crate::call_tree::{CallTree, Location};
use crate::groups::ranked;
use crate::table::row;
use crate::units::ratio;
use crate::views::ranges::Ranges;
use crate::{BlockedRow, Cell, Report};

/// A way in which a GPU's time goes to waste.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FindingKind {
    /// The GPU idles in many short gaps, because kernels are short and launches are not.
    LaunchBound,
    /// The GPU idles in long gaps while the host does something else.
    HostPauses,
    /// The GPU idles because the host waited for it instead of launching ahead.
    BlockingSyncs,
    /// Copies of pageable memory block the host and hold up the GPU.
    PageableCopies,
    /// Allocating and freeing blocks the host, and the GPU idles.
    Allocations,
    /// Kernels that leave much of the GPU unused have it to themselves.
    LowOccupancy,
    /// Communication runs with no compute beside it.
    ExposedCommunication,
    /// Ranks wait in collectives for one that arrives late.
    Straggler,
    /// The GPU idles in long gaps though work is queued.
    HeldBack,
}

impl FindingKind {
    const ALL: [Self; 9] = [
        Self::LaunchBound,
        Self::HostPauses,
        Self::BlockingSyncs,
        Self::PageableCopies,
        Self::Allocations,
        Self::LowOccupancy,
        Self::ExposedCommunication,
        Self::Straggler,
        Self::HeldBack,
    ];

    /// Its name in JSON and CSV.
    pub const fn label(self) -> &'static str {
        match self {
            Self::LaunchBound => "launch_bound",
            Self::HostPauses => "host_pauses",
            Self::BlockingSyncs => "blocking_syncs",
            Self::PageableCopies => "pageable_copies",
            Self::Allocations => "allocations",
            Self::LowOccupancy => "low_occupancy",
            Self::ExposedCommunication => "exposed_communication",
            Self::Straggler => "straggler",
            Self::HeldBack => "held_back",
        }
    }

    /// The share of the GPUs' time from which it is reported. Every program has some gaps between
    /// launches and some small kernels, so those two need more.
    const fn threshold(self) -> f64 {
        match self {
            Self::LaunchBound => 0.15,
            Self::LowOccupancy => 0.10,
            _ => 0.05,
        }
    }
}

impl From<FindingKind> for Cell {
    fn from(kind: FindingKind) -> Self {
        kind.label().into()
    }
}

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
        ..line "The file of the user's line that holds more than half of its time."
    }
}

/// Less than this is not worth anybody's afternoon, however short the trace.
const MIN_STAKE_NS: i64 = 100_000;

/// What findings are drawn from.
pub(crate) struct Case<'a> {
    pub account: &'a Account,
    pub report: &'a Report,
    pub ranges: &'a Ranges,
    /// The `blocked` view, without any start-up.
    pub blocked: &'a [BlockedRow],
    pub places: &'a Places,
    pub tree: &'a CallTree,
    /// Whether any host thread was sampled.
    pub has_samples: bool,
    /// The rank of each GPU.
    pub ranks: &'a [Option<u32>],
}

/// The findings that `case` supports.
pub(crate) fn conclude(case: &Case) -> Vec<Finding> {
    let account = case.account;
    let findings = FindingKind::ALL.into_iter().filter_map(|kind| {
        let at_stake_ns = account.stakes[kind];
        let share = ratio(at_stake_ns, account.span_ns);
        (share >= kind.threshold() && at_stake_ns >= MIN_STAKE_NS).then(|| {
            let mut whereabouts = locate::locate(kind, case);
            let (headline, evidence, next_step) = wording::of(kind, &mut whereabouts, case);
            let id = whereabouts.main.map(|spot| spot.line).unwrap_or_default();
            let (Location { file, line, function }, source) =
                (case.tree.location(id), case.tree.source(id));
            Finding {
                kind,
                at_stake_ns,
                share,
                headline,
                evidence,
                next_step: next_step.into(),
                file,
                line,
                function,
                source,
            }
        })
    });
    ranked(findings, |finding| finding.at_stake_ns)
}
