//! Baselines with no ring: the speed of the link between GPU and host, and of host threads reading
//! memory.

use std::hint::black_box;
use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::kernels::{BenchKernels, grid};
use super::rates::Rates;
use crate::check::Check;
use crate::gpu::Gpu;

/// Larger than a CPU's caches, and large enough that the time to start threads is negligible.
const BYTES: usize = 512 << 20;

/// Reports the link's speeds, and the speed of reading host memory with each count in `threads`.
pub fn run(gpu: &Gpu, check: &mut Check, threads: &[usize]) -> Result<()> {
    let kernels = BenchKernels::load(&gpu.compiler, &gpu.context)?;
    let stream = gpu.context.new_stream()?;
    let device = stream.alloc_zeros::<u64>(BYTES / 8)?;
    // SAFETY: the first copy fills it before anything reads it.
    let mut host = unsafe { gpu.context.alloc_pinned_with_flags::<u64>(BYTES / 8, 0) }?;
    let address = host.as_mut_ptr()? as u64;

    let time = |queue: &mut dyn FnMut() -> Result<()>| {
        let start = Instant::now();
        queue()?;
        stream.synchronize()?;
        Ok(start.elapsed())
    };
    let mut fill = || {
        // SAFETY: pinned memory has one address on both sides, and this is its length.
        Ok(unsafe { kernels.fill(&stream, grid(264, 256), address, BYTES as u64 / 16) }?)
    };
    let mut note = |what: &str, pass: &mut dyn FnMut() -> Result<Duration>| {
        check.note(what, Rates::measure(BYTES as u64, pass)?.in_gigabytes(1));
        anyhow::Ok(())
    };
    note("bare copy engine", &mut || time(&mut || Ok(stream.memcpy_dtoh(&device, &mut host)?)))?;
    note("bare kernel stores", &mut || time(&mut fill))?;
    for &threads in threads {
        note(&format!("bare read of those stores, threads: {threads}"), &mut || {
            time(&mut fill)?;
            Ok(time_read(host.as_slice()?, threads))
        })?;
    }
    Ok(())
}

/// How long `threads` take to read a part of `words` each, from the first start to the last end.
fn time_read(words: &[u64], threads: usize) -> Duration {
    let parts = words.chunks(words.len().div_ceil(threads));
    let ready = Barrier::new(parts.len());
    let read = |part: &[u64]| {
        ready.wait();
        let start = Instant::now();
        black_box(black_box(part).iter().fold(0, |all, word| all ^ word));
        (start, Instant::now())
    };
    let whole = thread::scope(|scope| {
        let readers = Vec::from_iter(parts.map(|part| scope.spawn(move || read(part))));
        let times = readers.into_iter().map(|reader| reader.join().expect("a read cannot panic"));
        times.reduce(|all, one| (all.0.min(one.0), all.1.max(one.1)))
    });
    whole.map_or(Duration::ZERO, |(start, end)| end - start)
}
