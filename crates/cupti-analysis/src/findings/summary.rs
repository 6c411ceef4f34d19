//! Adds up the wasted time of all GPUs, leaving out each GPU's start-up.

use cupti_records::Span;

use super::FindingKind;
use super::waste::{HostGapsByRange, TimeByFinding, WasteCounter};
use crate::sweep::Times;
use crate::units::{Tally, ratio};

/// One GPU's totals after its start-up.
#[derive(Debug, Default)]
pub(crate) struct GpuSummary {
    pub wasted: TimeByFinding,
    /// When its start-up ended.
    pub from_ns: i64,
    pub span_ns: i64,
    pub busy_ns: i64,
    pub compute_ns: i64,
    pub communicates: bool,
    /// The time first counted as `held_back`. It stays here even if it is later removed from
    /// `wasted`.
    pub held_back_ns: i64,
}

impl GpuSummary {
    /// Whether there is enough compute to overlap at least half of the copies or collectives that
    /// `kind` counts.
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
    pub host_gaps: HostGapsByRange,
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
    /// Adds a GPU that was in use during `span`. Its first `start_up` snapshots are start-up, and
    /// are left out.
    pub fn add(&mut self, waste: &WasteCounter, span: Span, times: Times, start_up: usize) {
        let start_up = &waste.snapshots[..start_up];
        let (end, start) = (waste.totals, start_up.last().map(|it| it.totals).unwrap_or_default());
        let from_ns = start_up.last().map(|snapshot| snapshot.time_ns);
        self.start_up_end_ns = self.start_up_end_ns.max(from_ns);
        let from_ns = from_ns.unwrap_or(span.start_ns());
        self.start_up_ns = self.start_up_ns.max(from_ns - span.start_ns());
        self.untraced_ns.tally(end.untraced_ns);
        let early = start_up.last().map(|snapshot| snapshot.times).unwrap_or_default();
        let warm_up_ns = end.warm_up_ns - start.warm_up_ns;
        self.warm_up_ns.tally(warm_up_ns);
        let mut gpu = GpuSummary {
            wasted: TimeByFinding::default(),
            from_ns,
            span_ns: span.end_ns() - from_ns - (end.untraced_ns - start.untraced_ns) - warm_up_ns,
            busy_ns: times.busy_ns - early.busy_ns,
            compute_ns: times.compute_ns - early.compute_ns,
            communicates: times.communication_ns > early.communication_ns,
            held_back_ns: end.wasted[FindingKind::HeldBack] - start.wasted[FindingKind::HeldBack],
        };
        for kind in FindingKind::ALL {
            gpu.wasted[kind] = end.wasted[kind] - start.wasted[kind];
            self.wasted[kind].tally(gpu.wasted[kind]);
        }
        self.span_ns.tally(gpu.span_ns);
        self.busy_ns.tally(gpu.busy_ns);
        self.short_gaps_ns.tally(gpu.wasted[FindingKind::LaunchBound]);
        self.gpus.push(gpu);
        self.graph_tracing_ns.tally(end.graph_tracing_ns - start.graph_tracing_ns);
        self.graph_work += end.graph_work - start.graph_work;
        self.graph_gaps_ns.tally(end.graph_gaps_ns - start.graph_gaps_ns);
        self.communication_ns.tally(times.communication_ns - early.communication_ns);
        self.work += end.work - start.work;
        self.short_gaps += end.short_gaps - start.short_gaps;
        self.short_host_ns.tally(end.short_host_ns - start.short_host_ns);

        let mut host_gaps = waste.host_gaps.clone();
        for (range, duration_ns) in start_up.iter().filter_map(|snapshot| snapshot.host_gap) {
            host_gaps.entry(range).and_modify(|it| *it = (it.0 - 1, it.1 - duration_ns));
        }
        for (range, (count, duration_ns)) in host_gaps {
            let total = self.host_gaps.entry(range).or_default();
            total.0 += count;
            total.1.tally(duration_ns);
        }
    }

    /// Moves all time from `straggler` to `exposed_communication`. This is for jobs in which no
    /// rank can be shown to cause the waits.
    pub fn count_straggler_waits_as_communication(&mut self) {
        for gpu in 0..self.gpus.len() {
            self.move_time(
                gpu,
                FindingKind::Straggler,
                FindingKind::ExposedCommunication,
                i64::MAX,
            );
        }
    }

    /// Removes up to `time_ns` from a finding on one GPU. Returns the time removed.
    pub fn remove_time(&mut self, gpu: usize, kind: FindingKind, time_ns: i64) -> i64 {
        let time_ns = time_ns.min(self.gpus[gpu].wasted[kind]);
        self.gpus[gpu].wasted[kind].tally(-time_ns);
        self.wasted[kind].tally(-time_ns);
        time_ns
    }

    /// Moves up to `time_ns` of one GPU's time from one finding to another.
    pub fn move_time(&mut self, gpu: usize, from: FindingKind, to: FindingKind, time_ns: i64) {
        let time_ns = self.remove_time(gpu, from, time_ns);
        self.gpus[gpu].wasted[to].tally(time_ns);
        self.wasted[to].tally(time_ns);
    }

    /// An upper bound on the share of its time that the job gains if `kind` is fixed on `gpu`.
    ///
    /// GPUs that communicate advance together, so the job gains only what every other GPU can gain
    /// too: its own share of `kind` plus its share of waiting. If `gpu` loses 30% to syncs, and
    /// another GPU loses 5% to syncs and waits for 10%, the bound is 15%.
    pub fn max_job_gain(&self, gpu: usize, kind: FindingKind) -> f64 {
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

    /// The index of the GPU that wastes most time under `kind`, if any wastes some.
    pub fn worst_gpu(&self, kind: FindingKind) -> Option<usize> {
        let wasted = self.gpus.iter().map(|gpu| gpu.wasted[kind]).zip(0..);
        wasted.max().filter(|(wasted_ns, _)| *wasted_ns > 0).map(|(_, gpu)| gpu)
    }
}
