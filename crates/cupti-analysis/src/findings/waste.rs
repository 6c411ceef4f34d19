//! The book of wasted time. Each nanosecond of each GPU is entered under one finding at most.

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};

use cupti_records::Span;

use crate::FindingKind;
use crate::sweep::Times;
use crate::units::Tally;
use crate::views::ranges::Label;
use crate::views::steps::StepRow;

/// A gap this long is no longer the cost of a launch.
pub(crate) const LONG_GAP_NS: i64 = 1_000_000;
/// Queued work starts within microseconds on an idle GPU. After this long, something holds it back.
pub(crate) const HELD_BACK_NS: i64 = 100_000;
/// Start-up ends at one of the first so many pauses.
const MAX_MARKS: usize = 1024;
/// The marks that all processes share.
const MAX_ALL_MARKS: usize = 1 << 18;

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
    /// Kernels, copies and sets.
    pub work: u64,
    /// Kernels that ran for the first time.
    pub first_uses: u64,
    /// The gaps entered as launch-bound, and their time in which the host was late.
    pub short_gaps: u64,
    pub short_host_ns: i64,
    /// The gaps in which tracing was off.
    pub untraced_ns: i64,
    /// The pauses of warm-up steps within the steady state.
    pub warm_up_ns: i64,
    /// The idle time in launches of graphs, which tracing their nodes makes slow.
    pub graph_tracing_ns: i64,
    /// The work that is nodes of graphs, and the launch-bound time between them.
    pub graph_work: u64,
    pub graph_gaps_ns: i64,
}

/// The totals at the end of a pause, and what that pause added to the host's.
#[derive(Debug)]
pub(super) struct Mark {
    pub time_ns: i64,
    pub totals: Totals,
    pub times: Times,
    pub pause: Option<(Option<Label>, i64)>,
    /// Whether the pause ended with a kernel that had not run before.
    is_first_use: bool,
}

/// How many pauses the host made in each range, and for how long.
pub(crate) type Pauses = BTreeMap<Option<Label>, (u64, i64)>;

#[derive(Debug)]
pub(crate) struct WasteCounter {
    pub totals: Totals,
    pub(super) pauses: Pauses,
    pub(super) marks: Vec<Mark>,
    max_marks: usize,
}

impl WasteCounter {
    /// That of a GPU in a trace of so many `processes`.
    pub fn new(processes: usize) -> Self {
        let max_marks = MAX_MARKS.min(MAX_ALL_MARKS / processes.max(1));
        Self { totals: Totals::default(), pauses: Pauses::new(), marks: Vec::new(), max_marks }
    }

    #[inline]
    pub fn add_time(&mut self, kind: FindingKind, duration_ns: i64) {
        self.totals.wasted[kind].tally(duration_ns);
    }

    /// How many of the pauses so far start-up may end at.
    #[inline]
    pub fn period(&self) -> u32 {
        self.marks.len() as u32
    }

    /// Takes note of a long gap that ended at `time_ns`, and of the host's part in it.
    pub fn end_long_gap(
        &mut self,
        time_ns: i64,
        times: Times,
        pause: Option<(Option<Label>, i64)>,
    ) {
        if let Some((range, duration_ns)) = pause {
            self.add_time(FindingKind::HostPauses, duration_ns);
            let (count, total_ns) = self.pauses.entry(range).or_default();
            (*count, *total_ns) = (*count + 1, *total_ns + duration_ns);
        }
        if self.marks.len() < self.max_marks {
            self.marks.push(Mark {
                time_ns,
                totals: self.totals,
                times,
                pause,
                is_first_use: false,
            });
        }
    }

    /// Takes note of a kernel that runs for the first time, from `start_ns`.
    pub fn observe_first_launch(&mut self, start_ns: i64) {
        self.totals.first_uses += 1;
        if let Some(mark) = self.marks.last_mut().filter(|mark| mark.time_ns == start_ns) {
            mark.is_first_use = true;
        }
    }

    /// Moves `waited_ns` of the exposed communication to the waits for other ranks.
    pub fn move_to_straggler(&mut self, waited_ns: i64) {
        self.add_time(FindingKind::ExposedCommunication, -waited_ns);
        self.add_time(FindingKind::Straggler, waited_ns);
    }

    /// How many marks belong to the start-up: loading, compiling and the steps that are not steady yet. It
    /// counts only if it takes a tenth of the span.
    pub fn start_up(&self, span: Span, steps: &[StepRow]) -> usize {
        let all = &self.totals;
        let first = steps.iter().find(|step| step.steady).or(steps.first());
        let is_early = |mark: &Mark| match first {
            Some(first) => mark.time_ns <= first.start_ns && mark.totals.work <= all.work / 2,
            // Libraries load and tune a kernel when it is first used.
            None => {
                let (work, first_uses) = (mark.totals.work, mark.totals.first_uses);
                let repeats_later = (all.first_uses - first_uses) * 2 <= all.work - work;
                let warms_up = mark.is_first_use && repeats_later && work * 3 <= all.work * 2;
                warms_up || work <= all.work / 20
            }
        };
        let is_long =
            |last: &usize| self.marks[*last].time_ns - span.start_ns() >= span.duration_ns() / 10;
        self.marks.iter().rposition(is_early).filter(is_long).map_or(0, |last| last + 1)
    }
}
