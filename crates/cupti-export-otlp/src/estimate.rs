//! Estimates the error of a kernel's total time when only a sample of a graph's launches is traced
//! node by node.
//!
//! A sample of weight `w` adds a variance of `w·(w − 1)·s²`, where `s²` is the variance of the
//! kernel's time in one launch. `s²` is estimated as half the squared difference between this
//! sample and the same graph's previous one.

use cupti_records::Work;
use foldhash::HashMap;

/// The most graphs that are tracked for one kernel. Beyond that, every graph's previous sample is
/// forgotten.
const MAX_GRAPHS: usize = 1024;
/// The relative standard deviation that is assumed for a graph's first sample.
const ASSUMED_SPREAD: f64 = 0.1;

#[derive(Default)]
pub struct SamplingError {
    latest: HashMap<u32, Sample>,
    /// The summed variance of all samples before those in `latest`.
    variance: f64,
}

/// The time of one kernel in one launch of a graph.
struct Sample {
    correlation: u64,
    weight: f64,
    ns: f64,
    before_ns: Option<f64>,
}

impl Sample {
    fn variance(&self) -> f64 {
        let assumed = (self.ns * ASSUMED_SPREAD).powi(2);
        let of_launch = self.before_ns.map_or(assumed, |before| (self.ns - before).powi(2) / 2.0);
        self.weight * (self.weight - 1.0) * of_launch
    }
}

impl SamplingError {
    pub fn add(&mut self, work: &Work) {
        let Some(node) = work.graph.filter(|_| work.weight > 1.0) else { return };
        let (correlation, weight) = (work.origin.correlation, work.weight.into());
        if self.latest.len() >= MAX_GRAPHS && !self.latest.contains_key(&node.graph) {
            self.variance += self.latest.drain().map(|(_, it)| it.variance()).sum::<f64>();
        }
        let new = |before_ns| Sample { correlation, weight, ns: 0.0, before_ns };
        let sample = self.latest.entry(node.graph).or_insert_with(|| new(None));
        if sample.correlation != correlation {
            self.variance += sample.variance();
            *sample = new(Some(sample.ns));
        }
        sample.ns += work.span.duration_ns() as f64;
    }

    /// Half the width of the 95% interval, or `None` if the total is exact.
    pub fn ns(&self) -> Option<f64> {
        let variance = self.variance + self.latest.values().map(Sample::variance).sum::<f64>();
        (!self.latest.is_empty()).then(|| 1.96 * variance.sqrt())
    }
}
