//! Which rows and events show a finding.

use std::ops::Range;

use crate::findings::{HELD_BACK_NS, LONG_GAP_NS};
use crate::views::idle::Cause;
use crate::{FindingKind, GapRow, KernelClass};

/// The kind of row or event that a finding is based on. Not every row or event of that kind has to
/// count towards the finding.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Evidence {
    /// Gaps.
    Gaps {
        /// Their lengths.
        durations_ns: Range<i64>,
        /// Their causes, as the `gaps` view words them.
        causes: Vec<&'static str>,
    },
    /// Kernels of these classes.
    Kernels(&'static [KernelClass]),
    /// Kernels that leave much of the GPU unused.
    Underfilling,
    /// Copies and migrations.
    Copies,
    /// Calls that block the host. The `blocked` view says which finding each counts towards.
    Calls,
    /// The behaviour of one rank or GPU, compared with the others.
    Rank,
}

impl Evidence {
    /// The evidence for findings of this `kind`.
    pub fn of(kind: FindingKind) -> Self {
        use Cause::{AfterLaunch, BetweenLaunches, Host, OtherStream, Unknown};
        use KernelClass::{Communication, Convolution, Copy, Elementwise, Matmul, Norm, Reduction};
        let gaps = |durations_ns, causes: &[Cause]| Self::Gaps {
            durations_ns,
            causes: causes.iter().map(|cause| cause.label()).collect(),
        };
        match kind {
            FindingKind::LaunchBound => {
                gaps(0..LONG_GAP_NS, &[Host, Unknown, OtherStream, BetweenLaunches, AfterLaunch])
            }
            FindingKind::HostPauses => gaps(LONG_GAP_NS..i64::MAX, &[Host, Unknown]),
            FindingKind::HeldBack => {
                gaps(HELD_BACK_NS..i64::MAX, &[OtherStream, BetweenLaunches, AfterLaunch])
            }
            FindingKind::SlowMatmul => Self::Kernels(&[Matmul, Convolution]),
            FindingKind::Unfused => Self::Kernels(&[Elementwise, Reduction, Norm, Copy]),
            FindingKind::ExposedCommunication => Self::Kernels(&[Communication]),
            FindingKind::LowOccupancy => Self::Underfilling,
            FindingKind::TransferBound | FindingKind::PageFaults => Self::Copies,
            FindingKind::BlockingSyncs | FindingKind::PageableCopies | FindingKind::Allocations => {
                Self::Calls
            }
            FindingKind::Straggler | FindingKind::Hang | FindingKind::Throttled => Self::Rank,
        }
    }

    /// Whether this evidence consists of long gaps, and `gap` is one of them.
    pub(super) fn has_long_gap(&self, gap: &GapRow) -> bool {
        let Self::Gaps { durations_ns, causes } = self else { return false };
        durations_ns.start > 0
            && durations_ns.contains(&gap.duration_ns)
            && causes.contains(&gap.cause)
    }
}
