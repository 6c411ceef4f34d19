//! CPU time and peak memory, which other work on the machine disturbs less than the wall clock.

use std::time::Duration;

use cupti_records::{Sink, Source, StreamError};

/// The CPU time that all threads of this process have used, in the kernel too.
#[allow(unsafe_code, reason = "the standard library has no CPU clock")]
pub fn cpu_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call writes one `timespec`, and `time` is one that outlives it.
    let status = unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
    assert_eq!(status, 0, "the system has no CPU clock");
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// The most memory that this process has had resident.
pub fn peak_memory_bytes() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").expect("/proc is mounted");
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    peak.and_then(|kib| kib.trim().parse::<u64>().ok()).expect("Linux reports VmHWM") << 10
}

/// Runs `work`, and gives its result with the CPU time that it took.
pub fn measure<T>(work: impl FnOnce() -> T) -> (T, Duration) {
    let before = cpu_time();
    let result = work();
    (result, cpu_time() - before)
}

/// How many records something handled, and at what cost.
#[derive(Clone, Copy, Debug, Default)]
pub struct Run {
    /// The records.
    pub records: u64,
    /// The CPU time.
    pub cpu: Duration,
}

/// Moves `source` into `sink` and finishes it. Only the sink's time counts.
pub fn measure_sink(mut source: impl Source, mut sink: impl Sink) -> Result<Run, StreamError> {
    let mut run = Run::default();
    while let Some(batch) = source.next_batch()? {
        let (written, cpu) = measure(|| sink.write(&batch));
        written?;
        run = Run { records: run.records + batch.records.len() as u64, cpu: run.cpu + cpu };
    }
    let (finished, cpu) = measure(|| sink.finish());
    finished.map(|()| Run { cpu: run.cpu + cpu, ..run })
}

/// Reads `source` to its end.
pub fn measure_source(mut source: impl Source) -> Result<Run, StreamError> {
    let (before, mut records) = (cpu_time(), 0);
    while let Some(batch) = source.next_batch()? {
        records += std::hint::black_box(batch).records.len() as u64;
    }
    Ok(Run { records, cpu: cpu_time() - before })
}
