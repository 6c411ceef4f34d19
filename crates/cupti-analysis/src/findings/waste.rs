//! Counts one GPU's wasted time by kind of finding. No nanosecond counts under two findings.
//!
//! Findings leave out start-up, but where start-up ends is known only at the end of the trace. So a
//! snapshot of the totals is taken at the end of each long gap. [`WasteCounter::start_up`] later
//! picks the snapshot at which start-up ended, and its totals are subtracted from the final ones.

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};

use cupti_records::Span;

use crate::FindingKind;
use crate::sweep::Times;
use crate::units::Tally;
use crate::views::ranges::Label;
use crate::views::steps::StepRow;

/// A gap of this length or more is too long to be the cost of launching a kernel.
pub(crate) const LONG_GAP_NS: i64 = 1_000_000;
/// On an idle GPU, queued work starts within microseconds. If it takes this long, something is
/// holding it back.
pub(crate) const HELD_BACK_NS: i64 = 100_000;
/// The most snapshots of one GPU. Start-up cannot end at any later long gap.
const MAX_SNAPSHOTS: usize = 1024;
/// The most snapshots of all processes together.
const MAX_ALL_SNAPSHOTS: usize = 1 << 18;

/// Nanoseconds for each kind of finding.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct TimeByFinding([i64; FindingKind::ALL.len()]);

impl Index<FindingKind> for TimeByFinding {
    type Output = i64;

    fn index(&self, kind: FindingKind) -> &i64 {
        &self.0[kind as usize]
    }
}

impl IndexMut<FindingKind> for TimeByFinding {
    fn index_mut(&mut self, kind: FindingKind) -> &mut i64 {
        &mut self.0[kind as usize]
    }
}

/// The running totals of one GPU.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Totals {
    pub wasted: TimeByFinding,
    /// The number of kernels, copies and memsets.
    pub work: u64,
    /// The number of kernels that ran for the first time.
    pub first_launches: u64,
    /// The number of gaps counted as launch-bound, and the time in them for which the next launch
    /// had not been made.
    pub short_gaps: u64,
    pub short_host_ns: i64,
    /// The time of the gaps in which tracing was off.
    pub untraced_ns: i64,
    /// The time of the long gaps in warm-up steps that lie within the steady state.
    pub warm_up_ns: i64,
    /// The idle time during graph launches, which are slow only because their nodes are traced.
    pub graph_tracing_ns: i64,
    /// How much of the work is graphs or their nodes, and the launch-bound time between nodes.
    pub graph_work: u64,
    pub graph_gaps_ns: i64,
}

/// The totals at the end of a long gap.
#[derive(Debug)]
pub(super) struct Snapshot {
    pub time_ns: i64,
    pub totals: Totals,
    pub times: Times,
    /// The range and the time that this gap added to `host_pauses`, if any.
    pub host_gap: Option<(Option<Label>, i64)>,
    /// Whether the gap ended with a kernel that had not run before.
    ends_with_first_launch: bool,
}

/// The number and the total time of the host gaps in each range.
pub(crate) type HostGapsByRange = BTreeMap<Option<Label>, (u64, i64)>;

#[derive(Debug)]
pub(crate) struct WasteCounter {
    pub totals: Totals,
    pub(super) host_gaps: HostGapsByRange,
    pub(super) snapshots: Vec<Snapshot>,
    max_snapshots: usize,
}

impl WasteCounter {
    /// `processes` is the number of processes in the trace, which share a memory limit.
    pub fn new(processes: usize) -> Self {
        let max_snapshots = MAX_SNAPSHOTS.min(MAX_ALL_SNAPSHOTS / processes.max(1));
        Self {
            totals: Totals::default(),
            host_gaps: HostGapsByRange::new(),
            snapshots: Vec::new(),
            max_snapshots,
        }
    }

    #[inline]
    pub fn add_time(&mut self, kind: FindingKind, duration_ns: i64) {
        self.totals.wasted[kind].tally(duration_ns);
    }

    /// The index of the current period, which is the number of snapshots taken so far.
    #[inline]
    pub fn period(&self) -> u32 {
        self.snapshots.len() as u32
    }

    /// Records a long gap that ended at `time_ns`. If part of it is a host gap, `host_gap` gives
    /// that part's range and duration.
    pub fn end_long_gap(
        &mut self,
        time_ns: i64,
        times: Times,
        host_gap: Option<(Option<Label>, i64)>,
    ) {
        if let Some((range, duration_ns)) = host_gap {
            self.add_time(FindingKind::HostPauses, duration_ns);
            let (count, total_ns) = self.host_gaps.entry(range).or_default();
            (*count, *total_ns) = (*count + 1, *total_ns + duration_ns);
        }
        if self.snapshots.len() < self.max_snapshots {
            self.snapshots.push(Snapshot {
                time_ns,
                totals: self.totals,
                times,
                host_gap,
                ends_with_first_launch: false,
            });
        }
    }

    /// Records that a kernel which has not run before starts at `start_ns`.
    pub fn observe_first_launch(&mut self, start_ns: i64) {
        self.totals.first_launches += 1;
        if let Some(snapshot) =
            self.snapshots.last_mut().filter(|snapshot| snapshot.time_ns == start_ns)
        {
            snapshot.ends_with_first_launch = true;
        }
    }

    /// Moves `waited_ns` from `exposed_communication` to `straggler`, because that time was spent
    /// waiting for another rank.
    pub fn move_to_straggler(&mut self, waited_ns: i64) {
        self.add_time(FindingKind::ExposedCommunication, -waited_ns);
        self.add_time(FindingKind::Straggler, waited_ns);
    }

    /// The number of snapshots that belong to start-up: loading, compiling, and steps that are not
    /// steady yet.
    ///
    /// Start-up ends at the last long gap that qualifies:
    ///
    /// - If there are steps, a gap qualifies if it ends before the first steady step (or the first
    ///   step, if none is steady), and at most half of all work has run.
    /// - Without steps, a gap qualifies if at most 5% of all work has run. It also qualifies if it
    ///   ends with a kernel's first launch, at most two thirds of all work has run, and at least
    ///   half of the remaining work repeats earlier kernels.
    ///
    /// A start-up that is shorter than a tenth of `span` is ignored.
    pub fn start_up(&self, span: Span, steps: &[StepRow]) -> usize {
        let all = &self.totals;
        let first = steps.iter().find(|step| step.steady).or(steps.first());
        let is_early = |snapshot: &Snapshot| match first {
            Some(first) => {
                snapshot.time_ns <= first.start_ns && snapshot.totals.work <= all.work / 2
            }
            // Libraries load and tune a kernel when it is first used.
            None => {
                let (work, first_launches) = (snapshot.totals.work, snapshot.totals.first_launches);
                let repeats_later = (all.first_launches - first_launches) * 2 <= all.work - work;
                let warms_up =
                    snapshot.ends_with_first_launch && repeats_later && work * 3 <= all.work * 2;
                warms_up || work <= all.work / 20
            }
        };
        let is_long = |last: &usize| {
            self.snapshots[*last].time_ns - span.start_ns() >= span.duration_ns() / 10
        };
        self.snapshots.iter().rposition(is_early).filter(is_long).map_or(0, |last| last + 1)
    }
}
