//! How a trace's GPU work is spread over time, in a few kilobytes.

use cupti_records::Span;

use crate::units::{Tally, ratio};

const MAX_POINTS: usize = 1024;

/// The cumulative duration of GPU work as a function of time. A point is stored whenever the sum
/// has grown by `spacing_ns`. The spacing grows with the sum, which bounds memory and keeps any
/// share accurate to 0.4%.
#[derive(Debug, Default)]
pub(crate) struct WorkCurve {
    /// The start time of an operation, and the sum of the durations before it.
    points: Vec<(i64, i64)>,
    sum_ns: i64,
    /// The sum at which the next point is due, and how far apart points are.
    due_ns: i64,
    spacing_ns: i64,
}

impl WorkCurve {
    /// Takes work in order of start.
    #[inline]
    pub fn observe(&mut self, work: Span) {
        if self.sum_ns.saturating_add(work.duration_ns()) > self.due_ns {
            self.add_point(work.start_ns());
        }
        self.sum_ns.tally(work.duration_ns());
    }

    #[cold]
    fn add_point(&mut self, time_ns: i64) {
        if self.points.len() >= MAX_POINTS {
            self.spacing_ns = self.sum_ns / (MAX_POINTS as i64 / 2) + 1;
            let spacing_ns = self.spacing_ns;
            // Keep the last point in each interval of the sum, so that long work keeps its own
            // point.
            self.points.reverse();
            self.points.dedup_by_key(|(_, sum_ns)| *sum_ns / spacing_ns);
            self.points.reverse();
        }
        self.points.push((time_ns, self.sum_ns));
        self.due_ns = self.sum_ns.saturating_add(self.spacing_ns);
    }

    /// The sum of the work that starts before `time_ns`.
    pub fn before_ns(&self, time_ns: i64) -> i64 {
        let next = self.points.iter().find(|(start_ns, _)| *start_ns >= time_ns);
        next.map_or(self.sum_ns, |(_, sum_ns)| *sum_ns)
    }

    /// The share of all work that starts before `time_ns`.
    pub fn share_before(&self, time_ns: i64) -> f64 {
        ratio(self.before_ns(time_ns), self.sum_ns)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_are_near_the_exact_ones_whatever_the_durations() {
        for seed in 0..20 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut curve, mut sums) = (WorkCurve::default(), vec![0]);
            for start_ns in 1..=20_000 {
                let is_long = random.u32(..2000) == 0;
                let duration_ns = random.i64(1..if is_long { 10_000_000 } else { 1000 });
                curve.observe(Span::between(start_ns, start_ns + duration_ns));
                sums.push(sums[sums.len() - 1] + duration_ns);
            }
            assert!(curve.points.len() <= MAX_POINTS);
            for before in (0..=20_000).step_by(37) {
                let exact = ratio(sums[before], sums[20_000]);
                let error = curve.share_before(before as i64 + 1) - exact;
                assert!(error.abs() < 0.004, "seed {seed}, after {before}: {error}");
            }
        }
    }
}
