//! Counters sampled at fixed intervals from a live run, from inside it or from another process.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

use cupti_records::{Batch, Ending, ProcessEnd, ProcessId, Record, Sink, StreamError, now_ns};
use cupti_safe::profiler::PmSampler;

use crate::series::Series;
use crate::{Chip, Error, Gpu, MetricSet, Purpose, unavailable};

/// Samples whole GPUs, whichever processes are using them, on the clock of activity records.
///
/// It needs no CUDA context and replays nothing. Its records belong to a process of their own.
///
/// ```no_run
/// # fn run_the_job() {}
/// use std::sync::atomic::{AtomicBool, Ordering};
///
/// use cupti_counters::cupti_records::MemorySink;
///
/// let sampler = cupti_counters::Sampler::builder().start()?;
/// // Any sink will do. This one keeps records in memory.
/// let samples = MemorySink::new();
/// let stop = AtomicBool::new(false);
/// std::thread::scope(|scope| {
///     let sampling = scope.spawn(|| sampler.run(samples.clone(), &stop));
///     run_the_job();
///     stop.store(true, Ordering::Relaxed);
///     sampling.join().expect("the sampler does not panic")
/// })?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Sampler {
    process: ProcessId,
    descriptions: Vec<Record>,
    devices: Vec<Sampled>,
}

/// The options of a [`Sampler`].
#[derive(Clone, Debug)]
#[must_use]
pub struct SamplerBuilder {
    interval: Duration,
    devices: Vec<u32>,
    metrics: Vec<String>,
}

impl SamplerBuilder {
    /// The time between samples, within [`Sampler::INTERVALS`].
    pub fn interval(mut self, interval: Duration) -> Self {
        self.interval = interval;
        self
    }

    /// The GPUs to sample, by ordinal. With none, all that are visible are sampled.
    pub fn devices(mut self, ordinals: impl IntoIterator<Item = u32>) -> Self {
        self.devices = ordinals.into_iter().collect();
        self
    }

    /// Metrics that fit one pass, as for [`MetricSet::new`], instead of the `sampled` preset.
    pub fn metrics(mut self, names: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.metrics = names.into_iter().map(|name| name.as_ref().into()).collect();
        self
    }

    /// Starts sampling. If only some of the GPUs refuse, the stream says so and the rest go on. It
    /// also names each member of a preset that is left out.
    pub fn start(mut self) -> Result<Sampler, Error> {
        if !Sampler::INTERVALS.contains(&self.interval) {
            let (interval, allowed) = (self.interval, Sampler::INTERVALS);
            return Err(Error::Profiler(format!(
                "the interval {interval:?} is not in {allowed:?}"
            )));
        }
        if self.devices.is_empty() {
            self.devices.extend(0..Gpu::count()?.max(1));
        }
        let mut process = cupti_safe::this_process();
        // This command line may contain the traced program's. Only that program's own record
        // decides whether its command line is stored.
        process.command = None;
        let mut sampler = Sampler {
            process: process.id,
            descriptions: vec![process.into()],
            devices: Vec::new(),
        };
        let refusals: Vec<_> = (self.devices.iter())
            .filter_map(|&device| Some((device, self.add(&mut sampler, device).err()?)))
            .collect();
        for (device, error) in refusals {
            if sampler.devices.is_empty() {
                return Err(error);
            }
            let why = format!("{}: GPU {device} is not sampled: {error}", error.machine_name());
            sampler.descriptions.push(unavailable(sampler.process, why).into());
        }
        Ok(sampler)
    }

    fn add(&self, sampler: &mut Sampler, device: u32) -> Result<(), Error> {
        let gpu = Gpu::open(device)?;
        let chip = Chip::of(&gpu, Purpose::Sampling)?;
        let set = match self.metrics.as_slice() {
            [] => MetricSet::for_sampling(&chip)?,
            names => MetricSet::new(&chip, names)?,
        };
        let (process, description) = (sampler.process, gpu.describe(sampler.process)?);
        let series = Series::new(process, &gpu, set, self.interval)?;
        let hardware = PmSampler::start(&gpu, series.set.schedule()?, self.interval)?;
        let metrics = series.set.metrics().iter().map(|metric| metric.record(process).into());
        sampler.descriptions.push(description.into());
        sampler.descriptions.extend(metrics.chain(series.omissions()));
        sampler.devices.push(Sampled { hardware, gpu, series });
        Ok(())
    }
}

impl Sampler {
    /// The interval unless another is set.
    pub const DEFAULT_INTERVAL: Duration = Duration::from_micros(100);
    /// The intervals that can be set.
    pub const INTERVALS: std::ops::RangeInclusive<Duration> =
        Duration::from_micros(10)..=Duration::from_secs(1);

    /// A builder with the default settings.
    pub fn builder() -> SamplerBuilder {
        let interval = Self::DEFAULT_INTERVAL;
        SamplerBuilder { interval, devices: Vec::new(), metrics: Vec::new() }
    }

    /// Writes samples to `sink` until `stop` is set, and finishes the sink.
    ///
    /// Call it soon after starting, since only 16,384 samples can wait. Each GPU gets a thread. Samples
    /// that were missed, and a GPU that stops answering, are `Loss` records: only the sink can fail.
    pub fn run(self, mut sink: impl Sink, stop: &AtomicBool) -> Result<(), StreamError> {
        let Self { process, descriptions, devices } = self;
        let copied = thread::scope(|scope| {
            let (sender, batches) = mpsc::sync_channel(devices.len());
            for device in devices {
                let (thread, sender) =
                    (thread::Builder::new().name("cupti-sampler".into()), sender.clone());
                thread.spawn_scoped(scope, move || device.run(&sender, stop))?;
            }
            drop(sender);
            sink.write(&Batch::new(descriptions))?;
            for records in batches {
                sink.write(&Batch::new(records).with_watermark(now_ns()))?;
            }
            sink.write(&Batch::new(vec![
                ProcessEnd::new(process, now_ns(), Ending::Stopped).into(),
            ]))
        });
        copied.and(sink.finish())
    }
}

#[derive(Debug)]
struct Sampled {
    hardware: PmSampler,
    gpu: Gpu,
    series: Series,
}

impl Sampled {
    /// Sends records until `stop` is set, the GPU fails or nobody takes them.
    fn run(self, sender: &SyncSender<Vec<Record>>, stop: &AtomicBool) {
        const PERIOD: Duration = Duration::from_millis(40);
        let (process, device, mut next) = (self.series.process, self.series.device, Some(self));
        while let Some(sampled) = next {
            let (began, mut records) = (Instant::now(), Vec::new());
            next =
                sampled.read(stop.load(Ordering::Relaxed), &mut records).unwrap_or_else(|error| {
                    let name = error.machine_name();
                    let why = format!("{name}: sampling of GPU {device} broke off: {error}");
                    records.push(unavailable(process, why).into());
                    None
                });
            if sender.send(records).is_err() || next.is_none() {
                return;
            }
            thread::sleep(PERIOD.saturating_sub(began.elapsed()));
        }
    }

    /// Takes the samples that are waiting, and returns what to read next.
    fn read(mut self, is_last: bool, records: &mut Vec<Record>) -> Result<Option<Self>, Error> {
        if is_last {
            self.hardware.stop()?;
        }
        let (time_ns, began, mut samples) = (now_ns(), Instant::now(), 0);
        let is_whole = self.hardware.decode(|sample| {
            samples += 1;
            self.series.add(sample, records);
        })?;
        match (is_last, is_whole) {
            (false, true) => return Ok(Some(self)),
            (false, false) => return self.restart(began.elapsed() / samples.max(1)).map(Some),
            (true, false) => self.series.report_missed_samples(time_ns, records),
            (true, true) => {}
        }
        records.extend(self.series.empty_metrics());
        Ok(None)
    }

    /// After its buffer has overflowed, the hardware gives no more samples until it is set up anew.
    /// If a sample takes too long to decode, that would happen again, so the interval grows.
    fn restart(self, time_per_sample: Duration) -> Result<Self, Error> {
        let Self { hardware, gpu, mut series } = self;
        drop(hardware);
        if time_per_sample > series.interval / 2 {
            series.interval = (2 * series.interval).min(*Sampler::INTERVALS.end());
        }
        series.is_first = true;
        let hardware = PmSampler::start(&gpu, series.set.schedule()?, series.interval)?;
        Ok(Self { hardware, gpu, series })
    }
}
