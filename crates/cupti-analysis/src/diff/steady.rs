//! Picks the steps that stand for a run: not its warm-up, a cut-off end or a rare stall.

use std::collections::BTreeMap;

use cupti_records::{ProcessId, Span};

use crate::cycle::median;
use crate::units::{ratio, total};
use crate::{Report, StepRow};

/// Steps are averaged in at most this many consecutive blocks, and noise is how the blocks differ.
/// That bounds memory, and slow drift does not pass for precision in a long run.
const MAX_BLOCKS: usize = 32;

/// Where one step's time goes, and its weight there.
#[derive(Clone, Copy, Debug)]
pub(super) struct Slot {
    pub block: usize,
    /// Its part of the mean over all steps, and of the mean over its block.
    pub weight: f64,
    pub weight_in_block: f64,
}

/// The steady steps of every process. Each process has the same weight.
#[derive(Debug, Default)]
pub(super) struct Steady {
    steps: BTreeMap<ProcessId, Vec<(StepRow, Slot)>>,
    pub blocks: usize,
    /// The most steps in a process: all of them, and the steady ones.
    pub found: usize,
    pub kept: usize,
    pub is_inferred: bool,
    /// The part of the GPUs' busy time that is in any step.
    pub busy_share: f64,
}

impl Steady {
    pub fn new(report: &Report) -> Self {
        Self::of(report, steady)
    }

    /// The steps for idle time. A gap counts in the step whose work ends it, and the gap before the
    /// first step is start-up, so that step is left out unless it is the only one.
    pub fn after_the_first(report: &Report) -> Self {
        Self::of(report, |steps| {
            let mut kept = steady(steps);
            kept.drain(..usize::from(kept.len() > 1));
            kept
        })
    }

    fn of(report: &Report, choose: fn(&[StepRow]) -> Vec<&StepRow>) -> Self {
        let Report { steps: rows, utilization, .. } = report;
        let processes = rows.chunk_by(|a, b| a.process_id == b.process_id);
        let processes = processes.filter(|steps| steps.iter().any(|step| step.gpu_busy_ns > 0));
        let kept = Vec::from_iter(processes.clone().map(choose).filter(|steps| !steps.is_empty()));
        let blocks = kept.iter().map(Vec::len).min().unwrap_or(0).min(MAX_BLOCKS);
        let slots = |steps: &Vec<&StepRow>| {
            let block_of = |index: usize| index * blocks / steps.len();
            let mut sizes = vec![0; blocks];
            (0..steps.len()).for_each(|index| sizes[block_of(index)] += 1);
            let slot = |block: usize| Slot {
                block,
                weight: 1.0 / (steps.len() * kept.len()) as f64,
                weight_in_block: 1.0 / (sizes[block] * kept.len()) as f64,
            };
            let slotted =
                steps.iter().enumerate().map(|(at, &it)| (it.clone(), slot(block_of(at))));
            (ProcessId(steps[0].process_id), slotted.collect())
        };
        Self {
            steps: kept.iter().map(slots).collect(),
            blocks,
            found: processes.map(<[_]>::len).max().unwrap_or(0),
            kept: kept.iter().map(Vec::len).max().unwrap_or(0),
            is_inferred: kept.iter().any(|steps| steps[0].inferred),
            busy_share: ratio(
                total(rows.iter().map(|row| row.gpu_busy_ns)),
                total(utilization.iter().map(|row| row.busy_ns)),
            ),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &(StepRow, Slot)> {
        self.steps.values().flatten()
    }

    /// The slot of something that the host began at `host_ns`, and that started at `start_ns`.
    /// Marked steps are stretches of the host's time, and inferred ones of the GPU's.
    pub fn slot(&self, process: ProcessId, host_ns: i64, start_ns: i64) -> Option<Slot> {
        let steps = self.steps.get(&process)?;
        let time_ns = if steps[0].0.inferred { start_ns } else { host_ns };
        let begun = steps.partition_point(|(step, _)| step.start_ns <= time_ns);
        let (step, slot) = steps[..begun].last()?;
        (time_ns - step.start_ns < step.duration_ns).then_some(*slot)
    }

    /// The slot of a gap that is ended by work that the host began at `host_ns`.
    pub fn slot_of_gap(&self, process: ProcessId, host_ns: i64, gap: Span) -> Option<Slot> {
        let is_start_up =
            self.found == 1 && gap.start_ns() < self.steps.get(&process)?[0].0.start_ns;
        self.slot(process, host_ns, gap.end_ns()).filter(|_| !is_start_up)
    }
}

fn steady(steps: &[StepRow]) -> Vec<&StepRow> {
    let usual = |of: fn(&StepRow) -> i64| median(steps.iter().map(of).collect()).unwrap_or(0);
    let (busy_ns, kernels) = (usual(|it| it.gpu_busy_ns), usual(|it| it.kernels as i64));
    let is_unusual = |step: &&StepRow| {
        step.gpu_busy_ns.abs_diff(busy_ns) > busy_ns.unsigned_abs() / 4
            || step.kernels.abs_diff(kernels as u64) > kernels as u64 / 10
    };
    let mut kept = Vec::from_iter(steps);
    if steps.len() < 3 || busy_ns == 0 {
        return kept;
    }
    kept.pop_if(|last| is_unusual(&&**last));
    let warm_up = steps.iter().take(steps.len() / 3).take_while(is_unusual).count();
    kept.drain(..warm_up);
    // Slow steps that keep coming, as with gradient accumulation, are part of the program.
    let is_stall = |step: &&StepRow| step.gpu_busy_ns / 2 > busy_ns;
    if kept.len() >= 5 && kept.iter().copied().filter(is_stall).count() <= kept.len().div_ceil(100)
    {
        kept.retain(|step| !is_stall(step));
    }
    kept
}
