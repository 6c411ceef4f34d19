//! A made-up card, whose samples follow from what its kernels are said to do.

use cupti_records::{
    CounterSample, Device, DeviceUuid, Kernel, Metric, Name, ProcessId, Record, Span, Work,
};

pub const TRACED: ProcessId = ProcessId(1);
pub const SAMPLER: ProcessId = ProcessId(2);
pub const MIB: f64 = (1 << 20) as f64;
pub const EPOCH_NS: i64 = 1_800_000_000_000_000_000;
pub const METRICS: [&str; 5] = [
    "dram__bytes_read.sum",
    "dram__bytes_write.sum",
    "sm__cycles_active.avg.pct_of_peak_sustained_elapsed",
    "sm__pipe_tensor_cycles_active_realtime.avg.pct_of_peak_sustained_elapsed",
    "sm__inst_executed_realtime.avg.pct_of_peak_sustained_elapsed",
];

/// A kernel and the truth about it.
#[derive(Clone, Copy)]
pub struct Truth {
    pub name: &'static str,
    pub blocks: u32,
    pub duration_ns: i64,
    pub read_mib: f64,
    pub written_mib: f64,
    /// SM, tensor and issue activity, in percent.
    pub activity: [f64; 3],
}

/// A kernel that fills the card and only reads.
pub fn reader(name: &'static str, micros: i64, read_mib: f64) -> Truth {
    let (duration_ns, activity) = (micros * 1000, [100.0, 0.0, 10.0]);
    Truth { name, blocks: 4096, duration_ns, read_mib, written_mib: 0.0, activity }
}

pub struct Simulation {
    pub interval_ns: i64,
    /// How far the kernels' clock is ahead at the start, and how much it gains each millisecond.
    pub offset_ns: i64,
    pub drift_ns_per_ms: i64,
    /// How long a kernel takes to get going.
    pub ramp_ns: i64,
    /// Each launch's start, and whether the trace has it.
    launches: Vec<(i64, Truth, bool)>,
    now_ns: i64,
}

impl Simulation {
    pub fn new() -> Self {
        let (launches, now_ns) = (Vec::new(), 1_000_000);
        Self { interval_ns: 50_000, offset_ns: 0, drift_ns_per_ms: 0, ramp_ns: 0, launches, now_ns }
    }

    /// Runs `kernels` in a loop, with gaps of 1 to 2 µs.
    pub fn run(&mut self, rounds: usize, kernels: &[Truth]) -> &mut Self {
        for &kernel in kernels.iter().cycle().take(rounds * kernels.len()) {
            self.launches.push((self.now_ns, kernel, true));
            self.now_ns += kernel.duration_ns + 1000 + noise(self.launches.len(), 1000.0) as i64;
        }
        self
    }

    /// Runs a kernel of another process.
    pub fn run_untraced(&mut self, kernel: Truth) -> &mut Self {
        self.launches.push((self.now_ns, kernel, false));
        self.idle(kernel.duration_ns)
    }

    pub fn idle(&mut self, duration_ns: i64) -> &mut Self {
        self.now_ns += duration_ns;
        self
    }

    pub fn records(&self) -> Vec<Record> {
        let mut records = descriptions();
        let mut sums = vec![[0.0; 5]; (self.now_ns / self.interval_ns + 2) as usize];
        for &(start_ns, truth, is_traced) in &self.launches {
            let (from, until) = (start_ns + self.ramp_ns, start_ns + truth.duration_ns);
            for index in from / self.interval_ns..=until / self.interval_ns {
                let overlap =
                    until.min((index + 1) * self.interval_ns) - from.max(index * self.interval_ns);
                let [sm, tensor, issue] = truth
                    .activity
                    .map(|it| it * truth.duration_ns as f64 / self.interval_ns as f64);
                let amounts = [truth.read_mib * MIB, truth.written_mib * MIB, sm, tensor, issue];
                for (sum, amount) in sums[index as usize].iter_mut().zip(amounts) {
                    *sum += amount * overlap as f64 / (until - from) as f64;
                }
            }
            let stamp_ns =
                EPOCH_NS + start_ns + self.offset_ns + start_ns * self.drift_ns_per_ms / 1_000_000;
            let span = Span::between(stamp_ns, stamp_ns + truth.duration_ns);
            records.extend(is_traced.then(|| kernel(truth.name, truth.blocks, span)));
        }
        let metrics = METRICS.map(Name::from);
        for (index, values) in sums.into_iter().enumerate() {
            let start_ns = EPOCH_NS + index as i64 * self.interval_ns;
            let span = Span::between(start_ns, start_ns + self.interval_ns);
            for (metric, value) in metrics.iter().zip(values) {
                let value = value * (0.99 + noise(index, 0.02));
                records.push(CounterSample::new(SAMPLER, span, 3, metric.clone(), value).into());
            }
        }
        records
    }
}

pub fn kernel(name: &str, blocks: u32, span: Span) -> Record {
    let mut kernel = Kernel::new(Work::new(TRACED, span), name);
    (kernel.grid, kernel.block) = ([blocks, 1, 1], [256, 1, 1]);
    kernel.into()
}

/// An H100 that the traced process knows as 0 and the sampler as 3, and the sampler's metrics.
pub fn descriptions() -> Vec<Record> {
    let devices = [(TRACED, 0), (SAMPLER, 3)].map(|(process, ordinal)| {
        let mut device = Device::new(process, ordinal, "H100");
        device.uuid = Some(DeviceUuid([7; 16]));
        device.limits.multiprocessors = 132;
        device.limits.memory_bytes_per_second = 3_352_320_000_000;
        device.into()
    });
    devices.into_iter().chain(METRICS.map(|name| Metric::new(SAMPLER, name).into())).collect()
}

/// A number from 0 to `most` that looks random and depends only on `seed`.
fn noise(seed: usize, most: f64) -> f64 {
    ((seed as f64 * 12.9898).sin() * 43_758.545_3).abs().fract() * most
}
