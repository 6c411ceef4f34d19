//! The ledgers of all GPUs together, without their start-ups.

use cupti_records::Span;

use super::FindingKind;
use super::waste::{Pauses, TimeByFinding, WasteCounter};
use crate::sweep::Times;
use crate::units::{Tally, ratio};

/// One GPU's part.
#[derive(Debug, Default)]
pub(crate) struct GpuSummary {
    pub wasted: TimeByFinding,
    /// When its start-up ended.
    pub from_ns: i64,
    pub span_ns: i64,
    pub busy_ns: i64,
    pub compute_ns: i64,
    pub communicates: bool,
    /// The time that was booked as held back, whatever becomes of that finding.
    pub held_back_ns: i64,
}

impl GpuSummary {
    /// Whether there is compute enough to hide at least half of the copies or collectives of `kind`.
    pub fn can_overlap(&self, kind: FindingKind) -> bool {
        self.compute_ns >= self.wasted[kind] / 2
    }

    pub fn share(&self, kind: FindingKind) -> f64 {
        ratio(self.wasted[kind], self.span_ns)
    }
}

#[derive(Debug, Default)]
pub(crate) struct WasteSummary {
    /// In order of the GPUs' indices.
    pub gpus: Vec<GpuSummary>,
    pub wasted: TimeByFinding,
    pub has_paired_collectives: bool,
    pub span_ns: i64,
    pub busy_ns: i64,
    pub communication_ns: i64,
    pub work: u64,
    pub short_gaps: u64,
    pub short_gaps_ns: i64,
    pub short_host_ns: i64,
    pub pauses: Pauses,
    pub untraced_ns: i64,
    pub warm_up_ns: i64,
    pub graph_tracing_ns: i64,
    pub graph_work: u64,
    pub graph_gaps_ns: i64,
    /// When the last start-up ended, if any was left out.
    pub start_up_end_ns: Option<i64>,
    /// The longest start-up.
    pub start_up_ns: i64,
}

impl WasteSummary {
    /// Adds a GPU that was used over `span`, and whose first `start_up` marks are left out.
    pub fn add(&mut self, waste: &WasteCounter, span: Span, times: Times, start_up: usize) {
        let start_up = &waste.marks[..start_up];
        let (now, then) = (waste.totals, start_up.last().map(|it| it.totals).unwrap_or_default());
        let from_ns = start_up.last().map(|mark| mark.time_ns);
        self.start_up_end_ns = self.start_up_end_ns.max(from_ns);
        let from_ns = from_ns.unwrap_or(span.start_ns());
        self.start_up_ns = self.start_up_ns.max(from_ns - span.start_ns());
        self.untraced_ns.tally(now.untraced_ns);
        let early = start_up.last().map(|mark| mark.times).unwrap_or_default();
        let warm_up_ns = now.warm_up_ns - then.warm_up_ns;
        self.warm_up_ns.tally(warm_up_ns);
        let mut gpu = GpuSummary {
            wasted: TimeByFinding::default(),
            from_ns,
            span_ns: span.end_ns() - from_ns - (now.untraced_ns - then.untraced_ns) - warm_up_ns,
            busy_ns: times.busy_ns - early.busy_ns,
            compute_ns: times.compute_ns - early.compute_ns,
            communicates: times.communication_ns > early.communication_ns,
            held_back_ns: now.wasted[FindingKind::HeldBack] - then.wasted[FindingKind::HeldBack],
        };
        for kind in FindingKind::ALL {
            gpu.wasted[kind] = now.wasted[kind] - then.wasted[kind];
            self.wasted[kind].tally(gpu.wasted[kind]);
        }
        self.span_ns.tally(gpu.span_ns);
        self.busy_ns.tally(gpu.busy_ns);
        self.short_gaps_ns.tally(gpu.wasted[FindingKind::LaunchBound]);
        self.gpus.push(gpu);
        self.graph_tracing_ns.tally(now.graph_tracing_ns - then.graph_tracing_ns);
        self.graph_work += now.graph_work - then.graph_work;
        self.graph_gaps_ns.tally(now.graph_gaps_ns - then.graph_gaps_ns);
        self.communication_ns.tally(times.communication_ns - early.communication_ns);
        self.work += now.work - then.work;
        self.short_gaps += now.short_gaps - then.short_gaps;
        self.short_host_ns.tally(now.short_host_ns - then.short_host_ns);

        let mut pauses = waste.pauses.clone();
        for (range, duration_ns) in start_up.iter().filter_map(|mark| mark.pause) {
            pauses.entry(range).and_modify(|it| *it = (it.0 - 1, it.1 - duration_ns));
        }
        for (range, (count, duration_ns)) in pauses {
            let total = self.pauses.entry(range).or_default();
            total.0 += count;
            total.1.tally(duration_ns);
        }
    }

    /// Takes back the blame on late ranks, where no rank can be shown to cause the waits.
    pub fn excuse_stragglers(&mut self) {
        for gpu in 0..self.gpus.len() {
            self.transfer(gpu, FindingKind::Straggler, FindingKind::ExposedCommunication, i64::MAX);
        }
    }

    /// Takes up to `time_ns` out of a finding's time on one GPU, and says how much that was.
    pub fn release(&mut self, gpu: usize, kind: FindingKind, time_ns: i64) -> i64 {
        let time_ns = time_ns.min(self.gpus[gpu].wasted[kind]);
        self.gpus[gpu].wasted[kind].tally(-time_ns);
        self.wasted[kind].tally(-time_ns);
        time_ns
    }

    /// Moves up to `time_ns` of one GPU's time from one finding to another.
    pub fn transfer(&mut self, gpu: usize, from: FindingKind, to: FindingKind, time_ns: i64) {
        let time_ns = self.release(gpu, from, time_ns);
        self.gpus[gpu].wasted[to].tally(time_ns);
        self.wasted[to].tally(time_ns);
    }

    /// The most that a job can gain on `gpu` from mending `kind`, as a share. GPUs that communicate
    /// keep in step, so each other one has to have as much of that, or of waiting for this one.
    pub fn slack(&self, gpu: usize, kind: FindingKind) -> f64 {
        use FindingKind::{ExposedCommunication, Straggler};
        if !self.gpus[gpu].communicates || matches!(kind, Straggler | ExposedCommunication) {
            return 1.0;
        }
        // Where collectives could not be paired, the waits are within the exposed communication.
        let waits = if self.has_paired_collectives { Straggler } else { ExposedCommunication };
        let others =
            self.gpus.iter().enumerate().filter(|(index, it)| *index != gpu && it.communicates);
        others.map(|(_, it)| it.share(kind) + it.share(waits)).fold(1.0, f64::min)
    }

    /// The index of the GPU that has most at stake in `kind`, if any has something.
    pub fn worst_gpu(&self, kind: FindingKind) -> Option<usize> {
        let wasted = self.gpus.iter().map(|gpu| gpu.wasted[kind]).zip(0..);
        wasted.max().filter(|(stake_ns, _)| *stake_ns > 0).map(|(_, gpu)| gpu)
    }
}
