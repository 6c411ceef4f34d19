//! Checks PC sampling against a kernel that is known to stall on one load.

use anyhow::{Context, Result, bail};
use cupti_counters::StallSampler;
use cupti_records::{Feed, ProcessId, Record, StallSample};

use super::work::{SOURCE, Work};
use crate::check::Check;
use crate::gpu::Gpu;

pub fn chase(gpu: &Gpu, work: &mut Work, check: &mut Check) -> Result<()> {
    let feed = Feed::new(ProcessId::random());
    let sampler = StallSampler::start(feed.clone())?;
    work.reload(gpu)?;
    (0..3).try_for_each(|_| work.chase())?;
    work.wait()?;
    drop(sampler);

    let mut samples = Vec::new();
    for record in feed.drain().records {
        match record {
            Record::StallSample(sample) if sample.function.contains("chase") => {
                samples.push(sample)
            }
            Record::Loss(loss) => bail!("{loss:?}"),
            _ => {}
        }
    }
    let top = samples.iter().max_by_key(|sample| sample.samples).context("nothing was sampled")?;
    let load = SOURCE.lines().position(|line| line.ends_with("// the chasing load"));
    check.equal("top reason", "long_scoreboard", &top.reason);
    check.equal("its line", load.map(|index| index as u32 + 1), top.line);
    check.equal(
        "its file",
        Some(true),
        top.file.as_ref().map(|file| file.ends_with("counters.cu")),
    );

    let count = |keep: &dyn Fn(&StallSample) -> bool| {
        samples.iter().filter(|sample| keep(sample)).map(|sample| sample.samples).sum::<u64>()
            as f64
    };
    let there = count(&|sample| sample.line == top.line && sample.reason == top.reason);
    check.at_least("share of samples there", 0.9, there / count(&|_| true));
    check.note("samples", count(&|_| true));
    Ok(())
}
