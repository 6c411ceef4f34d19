//! The kinds of finding, with their names and thresholds.

use crate::{Cell, View};

/// Declares [`FindingKind`] from one list: variant, label, threshold and description.
macro_rules! kinds {
    ($($(#[$doc:meta])* $variant:ident $label:literal $threshold:literal $description:literal,)+) => {
        /// A way in which a GPU's time goes to waste.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum FindingKind { $($(#[$doc])* $variant,)+ }

        impl FindingKind {
            pub(crate) const ALL: [Self; [$($label),+].len()] = [$(Self::$variant),+];

            /// The kind's name in JSON and CSV.
            pub const fn label(self) -> &'static str {
                match self { $(Self::$variant => $label,)+ }
            }

            /// What is looked for, in a few words that fit in a list.
            pub const fn description(self) -> &'static str {
                match self { $(Self::$variant => $description,)+ }
            }

            /// The share of the GPUs' time at which the finding is reported. The threshold is
            /// higher for kinds that every program has a little of.
            pub(super) const fn threshold(self) -> f64 {
                match self { $(Self::$variant => $threshold,)+ }
            }
        }
    };
}

kinds! {
    /// The GPU idles in many short gaps, because kernels are short and launches are not.
    LaunchBound "launch_bound" 0.15 "launch-bound code",
    /// Host gaps: the GPU idles for 1 ms or more at a time while the host does other work.
    HostPauses "host_pauses" 0.05 "host gaps",
    /// The GPU idles because the host waited for it instead of launching ahead.
    BlockingSyncs "blocking_syncs" 0.05 "blocking syncs",
    /// Copies of pageable memory block the host and hold up the GPU.
    PageableCopies "pageable_copies" 0.05 "pageable copies",
    /// Allocating and freeing blocks the host, and the GPU idles.
    Allocations "allocations" 0.05 "allocations",
    /// Kernels that leave much of the GPU unused run with no other work beside them.
    LowOccupancy "low_occupancy" 0.10 "low occupancy",
    /// Communication runs with no compute beside it.
    ExposedCommunication "exposed_communication" 0.05 "exposed communication",
    /// Ranks wait in collectives for one that arrives late.
    Straggler "straggler" 0.05 "stragglers",
    /// The GPU idles in long gaps though work is queued.
    HeldBack "held_back" 0.05 "queued work held back",
    /// Matrix products miss the tensor cores, or their shapes force a slow kernel.
    SlowMatmul "slow_matmul" 0.05 "FP32 or misaligned matmuls",
    /// Chains of memory-bound kernels run where one kernel would do.
    Unfused "unfused" 0.10 "unfused kernels",
    /// Copies run with no kernel beside them.
    TransferBound "transfer_bound" 0.10 "copies that nothing overlaps",
    /// Kernels wait for pages of unified memory.
    PageFaults "page_faults" 0.05 "page faults",
    /// Ranks wait in a collective that cannot finish.
    Hang "hang" 0.0 "hangs",
    /// Kernels run slower because the GPU has lowered its clock, for heat or for power.
    Throttled "throttled" 0.05 "throttling",
}

impl FindingKind {
    /// Every kind that a report looks for.
    pub const fn all() -> &'static [Self] {
        &Self::ALL
    }

    /// The views whose rows show this kind of finding, the most useful first.
    pub const fn views(self) -> &'static [View] {
        match self {
            Self::LaunchBound => &[View::Idle],
            Self::HostPauses | Self::HeldBack => &[View::Gaps, View::Idle],
            Self::BlockingSyncs | Self::Allocations => &[View::Blocked],
            Self::PageableCopies => &[View::Blocked, View::Copies],
            Self::LowOccupancy => &[View::Occupancy],
            Self::ExposedCommunication => &[View::Collectives, View::Utilization],
            Self::Straggler => &[View::Stragglers],
            Self::SlowMatmul | Self::Unfused => &[View::Kernels],
            Self::TransferBound | Self::PageFaults => &[View::Copies],
            Self::Hang => &[View::Hang],
            Self::Throttled => &[View::Health],
        }
    }
}

impl crate::table::Typed for FindingKind {}

impl From<FindingKind> for Cell {
    fn from(kind: FindingKind) -> Self {
        kind.label().into()
    }
}
