//! How fast one thread receives and verifies, beside what the link and that thread can do alone.

use std::hint::black_box;
use std::time::Instant;

use anyhow::{Result, ensure};
use cupti_ring::Verifier;

use super::kernels::{BenchKernels, grid};
use super::{PATIENCE, open, patient};
use crate::check::Check;
use crate::gpu::Gpu;

const LINK_BYTES: usize = 128 << 20;
const REPEATS: usize = 3;

pub fn run(gpu: &Gpu, check: &mut Check, capacities: &[usize]) -> Result<()> {
    bare_limits(gpu, check)?;
    for &capacity in capacities {
        for (length, count) in [(256, 4_000_000), (32, 10_000_000), (8, 20_000_000)] {
            let verified = median(|| rate(gpu, capacity, count, length, true))?;
            let unread = median(|| rate(gpu, capacity, count, length, false))?;
            let show = |rate: f64| {
                format!("{:.1}M messages/s, {:.1} GB/s", rate / 1e6, rate * length as f64 / 1e9)
            };
            let (what, found) = (format!("{capacity} slots, {length} bytes"), show(verified));
            match length {
                256 => check.holds(&what, "at least 10 GB/s", found, verified * 256.0 >= 10e9),
                8 => check.holds(&what, "at least 100M messages/s", found, verified >= 100e6),
                _ => check.note(&what, found),
            }
            check.note(format!("{what}, payloads left unread"), show(unread));
        }
    }
    Ok(())
}

fn median(mut measure: impl FnMut() -> Result<f64>) -> Result<f64> {
    let mut values = (0..REPEATS).map(|_| measure()).collect::<Result<Vec<_>>>()?;
    values.sort_by(f64::total_cmp);
    Ok(values[REPEATS / 2])
}

/// Messages a second, from the launch until the last is read. Without `verify` only the headers
/// are read, which shows what the senders could deliver.
fn rate(gpu: &Gpu, capacity: usize, count: u64, length: usize, verify: bool) -> Result<f64> {
    let (producer, mut consumer) = open(gpu, patient(capacity))?;
    let (mut verifier, mut left, start) = (Verifier::new(), count, Instant::now());
    producer.self_test(count, length)?;
    while left > 0 {
        let batch = consumer.wait(PATIENCE)?;
        if verify {
            verifier.check(&batch);
        }
        left -= batch.len() as u64;
    }
    let seconds = start.elapsed().as_secs_f64();
    ensure!(!verify || verifier.good() == count, "{} messages were bad", verifier.bad());
    Ok(count as f64 / seconds)
}

fn bare_limits(gpu: &Gpu, check: &mut Check) -> Result<()> {
    let kernels = BenchKernels::load(&gpu.compiler, &gpu.context)?;
    let stream = gpu.context.new_stream()?;
    let device = stream.alloc_zeros::<u64>(LINK_BYTES / 8)?;
    // SAFETY: the first copy fills it before anything reads it.
    let mut host = unsafe { gpu.context.alloc_pinned_with_flags::<u64>(LINK_BYTES / 8, 0) }?;
    let address = host.as_mut_ptr()? as u64;

    let mut note = |what, pass: &mut dyn FnMut() -> Result<()>| {
        let seconds = median(|| {
            let start = Instant::now();
            pass()?;
            stream.synchronize()?;
            Ok(start.elapsed().as_secs_f64())
        })?;
        check.note(what, format!("{:.1} GB/s", LINK_BYTES as f64 / seconds / 1e9));
        anyhow::Ok(())
    };
    note("bare copy engine", &mut || Ok(stream.memcpy_dtoh(&device, &mut host)?))?;
    note("bare kernel stores", &mut || {
        // SAFETY: pinned memory has one address on both sides, and this is its length.
        Ok(unsafe { kernels.fill(&stream, grid(264, 256), address, LINK_BYTES as u64 / 16) }?)
    })?;
    note("one thread reading that memory", &mut || {
        black_box(host.as_slice()?.iter().fold(0, |all, word| all ^ word));
        Ok(())
    })
}
