//! Which launches of a graph have their nodes traced.
//!
//! The distance between samples is pseudo-random, so that it cannot fall in step with a loop in the
//! program. It depends only on the launch's number, so all ranks of a job sample the same steps.
//! Ranks wait for each other, so if each sampled different steps, each would slow all the others.

use crate::GraphNodes;

/// The mean distance to the next sample after a graph's second launch. Later the mean is the number
/// of launches so far, until it reaches 1 / share. So 10 launches have about 3 samples, and 200
/// have about 8.
const FIRST_MEAN_DISTANCE: f64 = 8.0;

#[derive(Debug)]
pub(super) struct Schedule {
    share: GraphNodes,
    launches: u64,
    next_sample: u64,
}

impl Schedule {
    pub(super) fn new() -> Self {
        Self { share: GraphNodes::ALL, launches: 0, next_sample: 0 }
    }

    /// Counts a launch, and returns how many launches remain until the next sample. 0 means that
    /// this launch is the sample.
    pub(super) fn count_launch(&mut self, share: GraphNodes) -> u64 {
        let number = self.launches;
        self.launches += 1;
        if std::mem::replace(&mut self.share, share) != share {
            self.next_sample = number;
        }
        if share == GraphNodes::NONE {
            return u64::MAX;
        }
        let wait = self.next_sample - number;
        if wait == 0 {
            self.next_sample += distance_after(number, share);
        }
        wait
    }
}

/// The distance from the sample at launch `number` to the next: from 0.5 to 1.5 times the mean, and
/// at least 1. After the first launch it is 1, so that this launch's cold kernels are not taken as
/// representative of other launches.
fn distance_after(number: u64, share: GraphNodes) -> u64 {
    let widest = if number == 0 { 1.0 } else { FIRST_MEAN_DISTANCE.max(number as f64) };
    let mean = widest.min(1.0 / share.fraction());
    let spread = (mean / 2.0).min(mean - 1.0);
    let bits = mix(number);
    let [place, rounding] = [bits >> 32, bits].map(|it| f64::from(it as u32) / 2f64.powi(32));
    (mean + spread * (2.0 * place - 1.0) + rounding) as u64
}

/// SplitMix64's output for this step.
fn mix(number: u64) -> u64 {
    let bits = (number + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}

#[cfg(test)]
mod tests {
    use super::*;

    fn samples(percent: f64, launches: u64) -> Vec<u64> {
        let (mut schedule, share) = (Schedule::new(), GraphNodes::percent(percent).unwrap());
        (0..launches).filter(|_| schedule.count_launch(share) == 0).collect()
    }

    #[test]
    fn a_long_run_gets_its_share() {
        for percent in [0.5, 2.0, 30.0, 75.0, 100.0] {
            let share = samples(percent, 500_000).len() as f64 / 5000.0;
            assert!((share / percent - 1.0).abs() < 0.03, "{share} for {percent}");
        }
        assert!(samples(0.0, 1000).is_empty());
    }

    #[test]
    fn a_rare_graph_is_sampled_more_often() {
        assert_eq!(samples(0.01, 2), [0, 1]);
        assert!((3..=5).contains(&samples(0.01, 15).len()));
        assert!((7..=10).contains(&samples(2.0, 200).len()));
    }

    /// Each sample stands for the launches up to the next.
    #[test]
    fn every_phase_of_any_loop_gets_the_same_weight() {
        let samples = samples(2.0, 5_000_000);
        for period in [2, 3, 10, 25, 49, 50, 51, 64, 100] {
            let mut weights = vec![0.0; period];
            for pair in samples.windows(2) {
                weights[pair[0] as usize % period] += (pair[1] - pair[0]) as f64;
            }
            let even = 5e6 / period as f64;
            assert!(weights.iter().all(|it| (it / even - 1.0).abs() < 0.15), "{period}");
        }
    }

    #[test]
    fn a_new_share_begins_with_a_sample() {
        let (mut schedule, rare) = (Schedule::new(), GraphNodes::percent(0.01).unwrap());
        (0..1000).for_each(|_| _ = schedule.count_launch(GraphNodes::NONE));
        assert_eq!(schedule.count_launch(rare), 0);
        assert!(schedule.count_launch(rare) > 100);
        assert_eq!([(); 3].map(|()| schedule.count_launch(GraphNodes::ALL)), [0; 3]);
    }
}
