//! Divides a GPU's time into periods of one second, and adds up the periods that have the same
//! clock and the same cause of throttling.

use std::collections::BTreeMap;

use cupti_records::{HealthSample, Kernel, Span, ThrottleReason};
use foldhash::HashMap;

use crate::call_tree::Node;

/// Under a power cap the clock swings from one reading to the next. A period of this length
/// averages that out.
const PERIOD_NS: i64 = 1_000_000_000;
/// Periods whose clocks differ by less than this factor are added up.
const CLOCK_STEP: f64 = 1.025;
/// A cause counts for a period if this share of its readings report it. A single reading may only
/// have caught the clock changing.
const SLOWED_SHARE: f64 = 1.0 / 3.0;
/// Some cards report a power cap while they idle. The cap counts only if the card draws this share
/// of its limit.
const CAPPED_POWER: f64 = 0.8;
const MAX_GROUPS: usize = 128;
/// How many kinds of work are tracked for all processes together, and the least and the most for
/// one process.
const ALL_KINDS: usize = 1 << 17;
const MIN_KINDS: usize = 64;
const MAX_KINDS: usize = 4096;

/// What launches have in common if they do the same work, as far as a trace shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum SameWork {
    /// The index of the kernel's name, its stack, its number of blocks, and the threads per block.
    Kernel(usize, Node, u64, u64),
    Graph(u32),
}

impl SameWork {
    pub fn of(kernel: &Kernel, name: usize, node: Node) -> Self {
        Self::Kernel(name, node, kernel.blocks(), kernel.threads_per_block())
    }
}

/// Why a clock was lowered. The more specific causes come first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Cause {
    PowerBrake,
    Thermal,
    HardwareSlowdown,
    PowerCap,
}

impl Cause {
    const ALL: [Self; 4] =
        [Self::PowerBrake, Self::Thermal, Self::HardwareSlowdown, Self::PowerCap];

    fn holds_in(self, sample: &HealthSample) -> bool {
        let has = |reason| sample.throttle_reasons.is_some_and(|it| it.contains(reason));
        let power = sample.watts.zip(sample.limit_watts);
        match self {
            Self::PowerBrake => has(ThrottleReason::PowerBrake),
            Self::Thermal => has(ThrottleReason::Thermal) || has(ThrottleReason::HardwareThermal),
            Self::HardwareSlowdown => has(ThrottleReason::HardwareSlowdown),
            Self::PowerCap => {
                has(ThrottleReason::PowerCap)
                    && power.is_none_or(|(watts, limit)| watts >= limit * CAPPED_POWER)
            }
        }
    }
}

/// The runs of one kind of work.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Runs {
    pub count: f64,
    pub time_ns: f64,
    /// The part of that time in which no earlier work was running.
    pub compute_ns: f64,
}

/// One period, or the sum of several.
#[derive(Clone, Debug, Default)]
pub(super) struct Totals {
    pub wall_ns: f64,
    pub compute_ns: f64,
    /// The number of readings in which the GPU was not idle, and the sum of their clocks.
    readings: f64,
    clock_sum: f64,
    /// How many of them have each cause.
    causes: [f64; Cause::ALL.len()],
    pub max_clock_mhz: Option<u32>,
    pub peak_celsius: Option<i32>,
    /// The runs of each kind of work, by its index in `Periods::kinds`.
    pub runs: Vec<Runs>,
}

impl Totals {
    pub fn clock_mhz(&self) -> f64 {
        self.clock_sum / self.readings
    }

    pub fn share_of(&self, cause: Cause) -> f64 {
        self.causes[cause as usize] / self.readings
    }

    pub fn add(&mut self, other: &Self) {
        self.wall_ns += other.wall_ns;
        self.compute_ns += other.compute_ns;
        self.readings += other.readings;
        self.clock_sum += other.clock_sum;
        self.causes.iter_mut().zip(other.causes).for_each(|(own, more)| *own += more);
        self.max_clock_mhz = self.max_clock_mhz.max(other.max_clock_mhz);
        self.peak_celsius = self.peak_celsius.max(other.peak_celsius);
        self.runs.resize(self.runs.len().max(other.runs.len()), Runs::default());
        for (own, more) in self.runs.iter_mut().zip(&other.runs) {
            own.count += more.count;
            own.time_ns += more.time_ns;
            own.compute_ns += more.compute_ns;
        }
    }
}

/// Periods with equal states are added up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct State {
    pub cause: Option<Cause>,
    /// Whether the power cap was in force, alone or beside another cause.
    pub is_capped: bool,
    pub limit_watts: Option<u32>,
    clock_step: i32,
}

pub(super) type Groups = BTreeMap<State, Totals>;

#[derive(Debug, Default)]
pub(super) struct Periods {
    groups: Groups,
    open: Totals,
    /// The power limit in the open period, and where its last sample ends.
    limit_watts: Option<u32>,
    until_ns: i64,
    busy_until_ns: i64,
    kinds: HashMap<SameWork, usize>,
    most_kinds: usize,
}

impl Periods {
    pub fn new(processes: usize) -> Self {
        let most_kinds = (ALL_KINDS / processes.max(1)).clamp(MIN_KINDS, MAX_KINDS);
        Self { most_kinds, ..Self::default() }
    }

    pub fn observe_sample(&mut self, sample: &HealthSample) {
        let (span, limit_watts) = (sample.span, sample.limit_watts.map(|it| it.round() as u32));
        if span.duration_ns() == 0 {
            return;
        }
        let is_continuous = span.start_ns() == self.until_ns && limit_watts == self.limit_watts;
        // Readings do not come exactly on time, and five of 200 ms should make a period.
        if !is_continuous || self.open.wall_ns >= 0.95 * PERIOD_NS as f64 {
            self.close();
        }
        (self.limit_watts, self.until_ns) = (limit_watts, span.end_ns());
        let open = &mut self.open;
        open.wall_ns += span.duration_ns() as f64;
        open.max_clock_mhz = open.max_clock_mhz.max(sample.max_sm_clock_mhz);
        open.peak_celsius = open.peak_celsius.max(sample.celsius);
        let is_working =
            sample.throttle_reasons.is_some_and(|it| !it.contains(ThrottleReason::Idle));
        if let Some(clock_mhz) = sample.sm_clock_mhz.filter(|mhz| is_working && *mhz > 0) {
            open.readings += 1.0;
            open.clock_sum += f64::from(clock_mhz);
            for cause in Cause::ALL.into_iter().filter(|cause| cause.holds_in(sample)) {
                open.causes[cause as usize] += 1.0;
            }
        }
    }

    pub fn observe_work(&mut self, span: Span, identity: SameWork) {
        let compute_ns = (span.end_ns() - span.start_ns().max(self.busy_until_ns)).max(0) as f64;
        self.busy_until_ns = self.busy_until_ns.max(span.end_ns());
        if span.start_ns() >= self.until_ns {
            return;
        }
        self.open.compute_ns += compute_ns;
        let next = self.kinds.len();
        let kind = match self.kinds.get(&identity) {
            // Work that outlasts a period did not run at that period's clock.
            _ if span.duration_ns() > PERIOD_NS => return,
            Some(kind) => *kind,
            None if next < self.most_kinds => *self.kinds.entry(identity).or_insert(next),
            None => return,
        };
        if self.open.runs.len() <= kind {
            self.open.runs.resize(kind + 1, Runs::default());
        }
        let runs = &mut self.open.runs[kind];
        runs.count += 1.0;
        runs.time_ns += span.duration_ns() as f64;
        runs.compute_ns += compute_ns;
    }

    fn close(&mut self) {
        let period = std::mem::take(&mut self.open);
        if period.readings == 0.0 || period.compute_ns == 0.0 {
            return;
        }
        let holds = |cause: &Cause| period.share_of(*cause) >= SLOWED_SHARE;
        let state = State {
            cause: Cause::ALL.into_iter().find(holds),
            is_capped: holds(&Cause::PowerCap),
            limit_watts: self.limit_watts,
            clock_step: period.clock_mhz().log(CLOCK_STEP) as i32,
        };
        if self.groups.len() < MAX_GROUPS || self.groups.contains_key(&state) {
            self.groups.entry(state).or_default().add(&period);
        }
    }

    pub fn finish(mut self) -> Groups {
        self.close();
        self.groups
    }
}
