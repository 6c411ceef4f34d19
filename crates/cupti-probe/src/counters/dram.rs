//! Checks against known copies the counters from which DRAM bytes are computed under CUPTI 12.6 and
//! 12.8.

use std::sync::atomic::AtomicBool;

use anyhow::Result;
use cudarc::driver::sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE as CLOCK_KHZ;
use cupti_counters::Sampler;
use cupti_records::{Collector, Record};
use cupti_safe::hub::Hub;

use super::work::{COPY_BYTES, Work};
use crate::check::Check;
use crate::gpu::Gpu;

const COPIES: usize = 20;
const CYCLES: &str = "dram__cycles_elapsed.avg";
const BYTES_AND_SHARES: [[&str; 2]; 2] = [
    ["dram__bytes_read.sum", "dram__read_throughput.avg.pct_of_peak_sustained_elapsed"],
    ["dram__bytes_write.sum", "dram__write_throughput.avg.pct_of_peak_sustained_elapsed"],
];

pub fn shares(gpu: &Gpu, work: &mut Work, check: &mut Check) -> Result<()> {
    let (cupti, device) = (Hub::get()?.cupti(), cupti_counters::Gpu::current()?);
    let (bus_bits, clock_khz) = (device.memory_bus_bits()?, gpu.context.attribute(CLOCK_KHZ)?);
    check.note("CUPTI", format!("{} at {}", cupti.version(), cupti.path().display()));
    check.note("memory", format!("{}: {bus_bits} bits at {clock_khz} kHz", device.chip_name()));

    let names = BYTES_AND_SHARES.as_flattened().iter().chain([&CYCLES]);
    let sampler = Sampler::builder().devices([device.ordinal()]).metrics(names).start()?;
    (0..COPIES).try_for_each(|_| work.copy())?;
    work.wait()?;
    let sink = Collector::new();
    sampler.run(sink.clone(), &AtomicBool::new(true))?;
    let records = sink.take();
    // Each sample's value and nanoseconds.
    let series = |metric: &str| {
        Vec::from_iter(records.iter().filter_map(|record| match record {
            Record::CounterSample(it) if it.metric == metric => {
                Some((it.value, it.span.duration_ns() as f64))
            }
            _ => None,
        }))
    };

    let (cycles, truth) = (series(CYCLES), (COPIES * COPY_BYTES) as f64);
    let middle =
        |series: &[(f64, f64)]| format!("{:?} of {}", series.get(series.len() / 2), series.len());
    check.note("middle sample's cycles and ns", middle(&cycles));
    for [bytes, share] in BYTES_AND_SHARES {
        let shares = series(share);
        let busy_ns: f64 = shares.iter().map(|(percent, ns)| percent / 100.0 * ns).sum();
        let busy_cycles: f64 =
            shares.iter().zip(&cycles).map(|(share, cycles)| share.0 / 100.0 * cycles.0).sum();
        check.note(format_args!("{bytes}: middle sample's percent and ns"), middle(&shares));
        let implied = format!("{:.1} a cycle, {:.1} a ns", truth / busy_cycles, truth / busy_ns);
        check.note(format_args!("{bytes}: the peak that the truth implies"), implied);
        check.near(bytes, truth, series(bytes).iter().map(|(value, _)| value).sum(), 0.03);
    }
    Ok(())
}
