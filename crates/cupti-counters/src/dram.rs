//! Sampled DRAM bytes under CUPTI 12.6 and 12.8, which offer DRAM traffic only as a share of its peak.
//!
//! The bus moves data on both edges of the memory clock, so a sample's bytes are
//! `share of the peak × memory cycles × 2 × the bus's bytes`. The cycles are sampled too, because the
//! memory clock changes with the card's power state.

use crate::{Chip, Error, Gpu, Purpose};

/// The memory clock's cycles in a sample.
pub(crate) const CYCLES: &str = "dram__cycles_elapsed.avg";

/// The percentage from which `metric` can be computed, if `chip` has that and lacks the metric.
pub(crate) fn source(chip: &Chip, metric: &str) -> Option<&'static str> {
    let percentage = match metric {
        "dram__bytes_read.sum" => "dram__read_throughput.avg.pct_of_peak_sustained_elapsed",
        "dram__bytes_write.sum" => "dram__write_throughput.avg.pct_of_peak_sustained_elapsed",
        _ => return None,
    };
    let is_needed = chip.purpose() == Purpose::Sampling && !chip.has(metric);
    (is_needed && chip.has(percentage) && chip.has(CYCLES)).then_some(percentage)
}

/// A GPU's memory bus.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Bus {
    bytes_per_cycle: f64,
}

impl Bus {
    pub fn of(gpu: &Gpu) -> Result<Self, Error> {
        match gpu.memory_bus_bits()? {
            0 => Err(Error::Profiler("the driver gives no width for the memory bus".into())),
            bits => Ok(Self { bytes_per_cycle: 2.0 * f64::from(bits) / 8.0 }),
        }
    }

    pub fn bytes(self, percent_of_peak: f64, cycles: f64) -> f64 {
        (percent_of_peak / 100.0 * cycles * self.bytes_per_cycle).round()
    }
}
