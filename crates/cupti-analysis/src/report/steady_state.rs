//! The part of a trace that findings and the headline describe.

use foldhash::HashSet;
use serde::Serialize;

use super::step_times::{StepTime, step_times};
use crate::cycle::median;
use crate::pass::TraceFacts;
use crate::table::row;
use crate::units::{ratio, total};
use crate::views::classes::class_rows;
use crate::{ClassRow, KernelRow, LineRow, Report, StepRow, UtilizationRow};
use cupti_records::{Name, Span};

/// A step's time is given as the length of its range, unless the time from step to step is longer
/// by more than 1/`RANGE_PARTS`.
const RANGE_PARTS: i64 = 10;

/// The steady state of a trace: what is left without the start-up, and without a tail that has
/// little GPU work. If both are short, it is the whole trace.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct SteadyState {
    /// When it begins, since the trace's first event.
    pub offset_ns: i64,
    /// The time from its beginning to the end of its last GPU work.
    pub span_ns: i64,
    /// The GPUs' busy time divided by their spans, without `untraced_ns` and `warm_up_ns`.
    pub busy_share: f64,
    /// The time in which tracing was off, summed over GPUs.
    pub untraced_ns: i64,
    /// The length of the start-up: from the trace's first GPU work to the beginning of the steady
    /// state.
    pub start_up_ns: i64,
    /// The length of the tail: from the end of the steady state to the end of the trace's last GPU
    /// work.
    pub tail_ns: i64,
    /// The GPUs' busy time in the start-up and the tail.
    pub left_out_busy_ns: i64,
    /// The long idle gaps of warm-up steps inside the steady state, such as the first evaluation,
    /// summed over GPUs. `busy_share` and the findings leave them out. The rows of `utilization`
    /// count them as idle time.
    pub warm_up_ns: i64,
    /// Each kind of step, in order of first appearance.
    pub steps: Vec<StepKindRow>,
    /// Each rank's use of each device.
    pub utilization: Vec<UtilizationRow>,
    /// The time of each class of kernel.
    pub classes: Vec<ClassRow>,
    /// Each kernel's time.
    pub kernels: Vec<KernelRow>,
    /// The user's source lines, if that view was asked for.
    pub lines: Vec<LineRow>,
}

impl SteadyState {
    /// Builds the steady state from `part`, the report on its window. `whole` is the report on the
    /// whole trace. Returns `None` if the window has no GPU work.
    pub(crate) fn of(part: &Report, facts: &TraceFacts, whole: &Report) -> Option<Self> {
        let TraceFacts { untraced_ns, warm_up_ns, .. } = *facts;
        let (span, all) = (part.gpu_span()?, whole.gpu_span()?);
        Some(Self {
            offset_ns: span.start_ns() - whole.origin_ns,
            span_ns: span.duration_ns(),
            busy_share: part.busy_share(total([untraced_ns, warm_up_ns])),
            untraced_ns,
            warm_up_ns,
            start_up_ns: (span.start_ns() - all.start_ns()).max(0),
            // A trace that is still being recorded grows between two reads.
            tail_ns: (all.end_ns() - span.end_ns()).max(0),
            left_out_busy_ns: (whole.busy_ns() - part.busy_ns()).max(0),
            steps: step_kinds(&part.steps, untraced_ns),
            utilization: part.utilization.clone(),
            classes: class_rows(&part.kernels),
            kernels: part.kernels.clone(),
            lines: if whole.lines.is_empty() { Vec::new() } else { part.lines.clone() },
        })
    }

    /// Whether nothing is left out.
    pub fn is_whole_trace(&self) -> bool {
        self.start_up_ns == 0 && self.tail_ns == 0 && self.warm_up_ns == 0
    }
}

impl Report {
    /// From the first start of GPU work to the last end.
    pub(crate) fn gpu_span(&self) -> Option<Span> {
        let start_ns = self.utilization.iter().map(|row| row.start_ns).min()?;
        let end_ns = self.utilization.iter().map(|row| row.start_ns + row.span_ns).max()?;
        Some(Span::between(start_ns, end_ns))
    }

    pub(crate) fn busy_ns(&self) -> i64 {
        total(self.utilization.iter().map(|row| row.busy_ns))
    }

    /// One row for each physical GPU, even if several ranks share it.
    pub(crate) fn cards(&self) -> impl Iterator<Item = &UtilizationRow> {
        let mut seen = HashSet::default();
        self.utilization
            .iter()
            .filter(move |row| row.uuid.as_ref().is_none_or(|it| seen.insert(it)))
    }

    pub(crate) fn busy_share(&self, untraced_ns: i64) -> f64 {
        let span_ns = total(self.utilization.iter().map(|row| row.span_ns));
        let busy_ns = |row: &UtilizationRow| match row.card_busy_share {
            Some(share) => (share * row.span_ns as f64) as i64,
            None => row.busy_ns,
        };
        ratio(total(self.utilization.iter().map(busy_ns)), span_ns - untraced_ns).min(1.0)
    }
}

row! {
    /// The steps of one kind, in the process whose steps have the most GPU work.
    pub struct StepKindRow {
        /// What sets them apart, if there are several kinds.
        kind: Option<Name> => Text "kind",
        /// How many there are.
        count: u64 => Count "steps",
        /// The median duration of the steady ones or, if none is steady, of all. It is the time from
        /// step to step where that is notably longer than their ranges.
        median_ns: i64 => Nanoseconds "median",
        /// Whether they were inferred, and not marked by ranges.
        inferred: bool => Text "inferred",
        /// The median length of their ranges, if `median_ns` is not that.
        range_ns: Option<i64> => Nanoseconds "range",
    }
}

/// The steps of each process, with their GPU time.
pub(crate) fn by_process(steps: &[StepRow]) -> impl DoubleEndedIterator<Item = (&[StepRow], i64)> {
    let processes = steps.chunk_by(|a, b| a.process_id == b.process_id);
    processes.map(|steps| (steps, total(steps.iter().map(|row| row.gpu_busy_ns))))
}

/// The steps of the process with the most GPU time. A median over a trainer and its helper process
/// would describe neither.
pub(crate) fn busiest(steps: &[StepRow]) -> &[StepRow] {
    let busiest = by_process(steps).rev().max_by_key(|(steps, busy_ns)| (*busy_ns, steps.len()));
    busiest.map_or(steps, |(steps, _)| steps)
}

/// A row for each kind of step. `untraced_ns` is how long tracing was off during `steps`.
pub(crate) fn step_kinds(steps: &[StepRow], untraced_ns: i64) -> Vec<StepKindRow> {
    let steps = busiest(steps);
    let mut kinds = indexmap::IndexMap::<_, Vec<(&StepRow, StepTime)>>::new();
    for (row, time) in steps.iter().zip(step_times(steps, untraced_ns)) {
        kinds.entry(&row.kind).or_default().push((row, time));
    }
    let rows = kinds.into_iter().map(|(kind, steps)| {
        let has_steady = steps.iter().any(|(row, _)| row.steady);
        let usual = steps.iter().filter(|(row, _)| row.steady == has_steady);
        let own_ns = median(usual.clone().map(|(row, _)| row.duration_ns).collect()).unwrap_or(0);
        let has_whole = usual.clone().any(|(_, time)| time.is_whole);
        let times = usual.filter(|(_, time)| time.is_whole == has_whole).map(|(_, time)| time.ns);
        let inferred = steps.iter().all(|(row, _)| row.inferred);
        let step_ns = median(times.collect())
            .filter(|ns| !inferred && ns.saturating_sub(own_ns) > own_ns / RANGE_PARTS);
        StepKindRow {
            kind: kind.clone(),
            count: steps.len() as u64,
            median_ns: step_ns.unwrap_or(own_ns),
            inferred,
            range_ns: step_ns.map(|_| own_ns),
        }
    });
    rows.collect()
}
