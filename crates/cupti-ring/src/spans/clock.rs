//! Maps the GPU's clock onto the trace's, from readings of both.
//!
//! Each `flush` takes one reading of the GPU's clock and the trace's clock at the same instant, by
//! exchanging flags with a kernel of one thread. A time on the GPU's clock is converted by linear
//! interpolation between the two readings around it. If the GPU is full or has trapped, no new
//! reading can be taken, and the time is extrapolated from the earlier readings.

use std::collections::VecDeque;

/// Readings closer than this say little about the clocks' rates.
const MIN_BASELINE_NS: u64 = 100_000_000;
const MAX_READINGS: usize = 4096;

/// The two clocks at one instant.
#[derive(Clone, Copy, Debug)]
pub(super) struct Reading {
    pub(super) gpu_ns: u64,
    pub(super) trace_ns: i64,
}

/// The clocks drift apart by microseconds a second, so one offset would not do.
#[derive(Debug)]
pub(super) struct Clock {
    /// Never empty, and ascending.
    readings: VecDeque<Reading>,
}

impl Clock {
    pub(super) fn new(first: Reading) -> Self {
        Self { readings: [first].into() }
    }

    pub(super) fn add(&mut self, reading: Reading) {
        self.readings.retain(|earlier| earlier.gpu_ns < reading.gpu_ns);
        if self.readings.len() == MAX_READINGS {
            self.readings.pop_front();
        }
        self.readings.push_back(reading);
    }

    /// Interpolates between the two readings around `gpu_ns`. Outside all readings, it extrapolates
    /// at their mean rate.
    pub(super) fn trace_ns(&self, gpu_ns: u64) -> Option<i64> {
        let (readings, count) = (&self.readings, self.readings.len());
        let after = readings.partition_point(|reading| reading.gpu_ns <= gpu_ns);
        let inside = 0 < after && after < count;
        let (from, to) = if inside { (after - 1, after) } else { (0, count - 1) };
        let baseline_ns = readings[to].gpu_ns - readings[from].gpu_ns;

        let anchor = readings[after.saturating_sub(1)];
        let mut elapsed_ns = i128::from(gpu_ns) - i128::from(anchor.gpu_ns);
        if inside || baseline_ns >= MIN_BASELINE_NS {
            let gained_ns = i128::from(readings[to].trace_ns - readings[from].trace_ns);
            elapsed_ns = elapsed_ns.checked_mul(gained_ns)? / i128::from(baseline_ns);
        }
        (i128::from(anchor.trace_ns) + elapsed_ns).try_into().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const EPOCH: i64 = 1_800_000_000_000_000_000;

    fn clock(readings: &[(u64, i64)]) -> Clock {
        let mut all = readings.iter().map(|&(gpu_ns, ns)| Reading { gpu_ns, trace_ns: EPOCH + ns });
        let mut clock = Clock::new(all.next().unwrap());
        all.for_each(|reading| clock.add(reading));
        clock
    }

    #[test]
    fn drift_is_followed_between_readings_and_past_them() {
        let clock =
            clock(&[(0, 0), (1_000_000_000, 1_000_010_000), (2_000_000_000, 2_000_040_000)]);
        assert_eq!(clock.trace_ns(500_000_000), Some(EPOCH + 500_005_000));
        assert_eq!(clock.trace_ns(1_500_000_000), Some(EPOCH + 1_500_025_000));
        assert_eq!(clock.trace_ns(3_000_000_000), Some(EPOCH + 3_000_060_000));
    }

    #[test]
    fn the_noise_of_close_readings_is_not_taken_for_drift() {
        let clock = clock(&[(5_000, 0), (55_000, 50_300)]);
        assert_eq!(clock.trace_ns(1_000_055_000), Some(EPOCH + 1_000_050_300));
        assert_eq!(clock.trace_ns(0), Some(EPOCH - 5_000));
        assert_eq!(clock.trace_ns(u64::MAX), None);
    }

    #[test]
    fn a_gpu_clock_that_was_set_back_starts_afresh() {
        assert_eq!(clock(&[(900, 0), (100, 50)]).trace_ns(110), Some(EPOCH + 60));
    }
}
