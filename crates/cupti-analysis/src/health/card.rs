//! The totals of one physical GPU.

use cupti_records::{Catalog, DeviceUuid, HealthSample, Name, Span, ThrottleReason};

use super::energy::Energy;
use super::{Errors, User};
use crate::table::row;
use crate::units::Tally;

row! {
    /// The health of one physical GPU, whoever used it. What it does not report is left empty.
    pub struct HealthRow {
        /// The lowest rank that uses it.
        rank: Option<u32> => Id "rank",
        /// Its ordinal there.
        device: u32 => Id "device",
        /// The time that the readings cover.
        sampled_ns: i64 => Nanoseconds "sampled" Minor,
        /// The mean clock of the multiprocessors while the GPU was not idle.
        sm_clock_mhz: Option<f64> => Number "SM MHz" Main,
        /// The lowest of those readings.
        min_sm_clock_mhz: Option<f64> => Number "lowest",
        /// The highest that this clock can be.
        max_sm_clock_mhz: Option<f64> => Number "of" Minor,
        /// The mean clock of the memory while the GPU was not idle.
        memory_clock_mhz: Option<f64> => Number,
        /// The time at the power cap, which is normal under a heavy load.
        power_cap_ns: Option<i64> => Nanoseconds "power cap" Main,
        /// The time in which the driver or the hardware lowered the clocks for heat.
        thermal_ns: Option<i64> => Nanoseconds "thermal" Main,
        /// The time in which the hardware cut the clocks, for heat, a power brake or another cause.
        hardware_slowdown_ns: Option<i64> => Nanoseconds "slowdown" Main,
        /// The part of that which the power supply asked for.
        power_brake_ns: Option<i64> => Nanoseconds,
        /// The time in which a setting of the clocks held them down.
        clock_setting_ns: Option<i64> => Nanoseconds,
        /// The mean power.
        watts: Option<f64> => Number "watts" Main,
        /// The highest reading of the power.
        peak_watts: Option<f64> => Number,
        /// The lowest power cap in force.
        limit_watts: Option<f64> => Number "cap" Minor,
        /// The energy that the whole GPU used, for all processes.
        joules: Option<f64> => Number "joules",
        /// The chip's highest temperature.
        peak_celsius: Option<f64> => Number "peak °C" Main,
        /// The most device memory in use, by all processes.
        peak_memory_bytes: Option<u64> => Bytes "peak memory" Minor,
        /// How many errors the driver reported.
        errors: u64 => Count "errors" Main,
        /// Their Xids, and `lost` if the GPU could no longer be reached.
        xids: Option<String> => Text "Xids",
        /// The machine.
        host: Option<Name> => Text,
        /// The device's product name.
        gpu: Option<Name> => Text "GPU" Prose,
        /// The physical GPU's UUID.
        uuid: String => Text,
    }
}

/// The readings of one quantity.
#[derive(Debug, Default)]
struct Readings {
    weight: f64,
    weighted_sum: f64,
    least: Option<f64>,
    most: Option<f64>,
}

impl Readings {
    fn add(&mut self, value: Option<impl Into<f64>>, length_ns: i64) {
        let Some(value) = value.map(Into::into).filter(|it: &f64| it.is_finite()) else { return };
        // The first reading covers no time. A weight of 1 ns makes it matter only if it is the only
        // reading.
        let weight = length_ns.max(1) as f64;
        (self.weight, self.weighted_sum) =
            (self.weight + weight, self.weighted_sum + value * weight);
        self.least = Some(self.least.map_or(value, |it| it.min(value)));
        self.most = Some(self.most.map_or(value, |it| it.max(value)));
    }

    fn mean(&self) -> Option<f64> {
        self.most.map(|_| self.weighted_sum / self.weight)
    }
}

/// The throttle reasons that count towards each of the five throttled times of a [`HealthRow`].
const TIMED: [&[ThrottleReason]; 5] = {
    use ThrottleReason::*;
    [
        &[PowerCap],
        &[Thermal, HardwareThermal],
        &[HardwareSlowdown, HardwareThermal, PowerBrake],
        &[PowerBrake],
        &[ClockSetting],
    ]
};

#[derive(Debug)]
pub(super) struct Card {
    pub first_user: User,
    pub energy: Energy,
    /// The end of the readings so far.
    until_ns: i64,
    totals: Totals,
}

#[derive(Debug, Default)]
struct Totals {
    sampled_ns: i64,
    sm_clock: Readings,
    max_sm_clock: Readings,
    memory_clock: Readings,
    throttled_ns: Option<[i64; TIMED.len()]>,
    watts: Readings,
    limit_watts: Readings,
    joules: Option<f64>,
    /// The time whose energy is known.
    metered_ns: i64,
    celsius: Readings,
    peak_memory_bytes: Option<u64>,
}

impl Card {
    pub fn new(first_user: User) -> Self {
        Self { first_user, energy: Energy::default(), until_ns: 0, totals: Totals::default() }
    }

    /// Counts the part of `sample` after the readings so far. Samples overlap, because each process
    /// on the GPU has a copy, and each recorder takes its own readings.
    pub fn observe(&mut self, sample: &HealthSample, cards: usize) {
        if sample.span.end_ns() <= self.until_ns {
            return;
        }
        let new = Span::between(sample.span.start_ns().max(self.until_ns), sample.span.end_ns());
        let (it, length_ns) = (&mut self.totals, new.duration_ns());
        self.until_ns = new.end_ns();
        it.sampled_ns.tally(length_ns);
        if let Some(reasons) = sample.throttle_reasons {
            for (total_ns, timed) in it.throttled_ns.get_or_insert_default().iter_mut().zip(TIMED) {
                if timed.iter().any(|reason| reasons.contains(*reason)) {
                    total_ns.tally(length_ns);
                }
            }
        }
        if !sample.throttle_reasons.is_some_and(|it| it.contains(ThrottleReason::Idle)) {
            it.sm_clock.add(sample.sm_clock_mhz, length_ns);
            it.memory_clock.add(sample.memory_clock_mhz, length_ns);
        }
        it.max_sm_clock.add(sample.max_sm_clock_mhz, length_ns);
        it.watts.add(sample.watts, length_ns);
        it.limit_watts.add(sample.limit_watts, length_ns);
        it.celsius.add(sample.celsius, length_ns);
        it.peak_memory_bytes = it.peak_memory_bytes.max(sample.memory_used_bytes);
        if let Some(joules) = sample.joules.filter(|it| it.is_finite() && length_ns > 0) {
            let joules = joules * (length_ns as f64 / sample.span.duration_ns() as f64);
            *it.joules.get_or_insert_default() += joules;
            it.metered_ns.tally(length_ns);
            self.energy.add(new, joules, cards);
        }
    }

    pub fn row(
        &self,
        uuid: DeviceUuid,
        user: User,
        catalog: &Catalog,
        errors: &Errors,
    ) -> HealthRow {
        let (it, process) = (&self.totals, catalog.process(user.0));
        let [power_cap_ns, thermal_ns, hardware_slowdown_ns, power_brake_ns, clock_setting_ns] =
            std::array::from_fn(|index| it.throttled_ns.map(|times| times[index]));
        let (errors, xids) = errors.of(uuid);
        HealthRow {
            rank: process.and_then(|it| it.rank),
            device: user.1,
            sampled_ns: it.sampled_ns,
            sm_clock_mhz: it.sm_clock.mean().map(f64::round),
            min_sm_clock_mhz: it.sm_clock.least,
            max_sm_clock_mhz: it.max_sm_clock.most,
            memory_clock_mhz: it.memory_clock.mean().map(f64::round),
            power_cap_ns,
            thermal_ns,
            hardware_slowdown_ns,
            power_brake_ns,
            clock_setting_ns,
            // Prefer the energy counter. Power readings lag by up to a second.
            watts: it.joules.map(|joules| joules * 1e9 / it.metered_ns as f64).or(it.watts.mean()),
            peak_watts: it.watts.most,
            limit_watts: it.limit_watts.least,
            joules: it.joules,
            peak_celsius: it.celsius.most,
            peak_memory_bytes: it.peak_memory_bytes,
            errors,
            xids,
            host: process.map(|it| it.host.clone()).filter(|host| !host.is_empty()),
            gpu: catalog.device(user.0, user.1).map(|it| it.name.clone()),
            uuid: uuid.to_string(),
        }
    }
}
