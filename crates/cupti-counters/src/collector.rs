//! Exact counters for work that the caller can repeat.

use std::ffi::CString;
use std::sync::{Arc, Mutex};

use cupti_safe::hub::Subscription;
use cupti_safe::profiler::{Context, Launch, LaunchObserver, RangeProfiler, Ranges, observe};

use crate::{Chip, Error, Gpu, Measurement, MetricSet, Purpose, kernel_name, lock};

/// Measures a named range of work on the context that was current when it was built.
///
/// A GPU has too few counters to read every metric at once, so the work runs once for each pass, and
/// must do the same each time. Either give it to [`measure`](Self::measure), or drive the passes:
///
/// ```no_run
/// # fn launch_kernels() {}
/// # let mut collector = cupti_counters::ReplayCollector::new("step", ["default"])?;
/// loop {
///     collector.begin()?;
///     launch_kernels();
///     if collector.end()? {
///         break;
///     }
/// }
/// let ranges = collector.decode()?;
/// # Ok::<(), cupti_counters::Error>(())
/// ```
///
/// It holds the GPU's counters, and suspends kernel tracing, only from the first `begin` until
/// `decode`. Several collectors can exist, but only one can measure at a time: `begin` returns
/// [`Error::Profiler`] while another holds the counters. After an error, the next `begin` starts a
/// new measurement.
#[derive(Debug)]
pub struct Collector {
    run: Option<Run>,
    options: CollectorBuilder,
    set: MetricSet,
    context: Context,
    gpu: Gpu,
}

/// The options of a [`ReplayCollector`](crate::ReplayCollector).
#[derive(Clone, Debug)]
#[must_use]
pub struct CollectorBuilder {
    name: String,
    metrics: Vec<String>,
    ranges: Ranges,
    max_ranges: u32,
}

/// A measurement in progress.
#[derive(Debug)]
struct Run {
    profiler: RangeProfiler,
    passes: u32,
    complete: bool,
    kernels: Arc<KernelNames>,
    _observing: Option<Subscription>,
}

/// CUPTI only numbers the kernels that it replays, so their names are noted as they launch.
#[derive(Debug)]
struct KernelNames {
    context: Context,
    symbols: Mutex<Vec<CString>>,
}

impl LaunchObserver for KernelNames {
    fn after(&self, launch: &Launch<'_>) {
        if launch.context() == self.context {
            lock(&self.symbols).extend(launch.symbol().map(CString::from));
        }
    }
}

impl CollectorBuilder {
    /// The metrics, as for [`MetricSet::new`], instead of the default set.
    pub fn metrics(mut self, names: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.metrics = names.into_iter().map(|name| name.as_ref().into()).collect();
        self
    }

    /// Allows [`ReplayCollector::range`](crate::ReplayCollector::range) to nest this deep. Each level takes its own passes.
    pub fn nested(mut self, depth: u16) -> Self {
        self.ranges = Ranges::Pushed { levels: depth.saturating_add(1) };
        self
    }

    /// Measures each kernel by itself. CUPTI then replays the kernels, so the work runs once, and
    /// the gaps between launches stay out of the percentages.
    pub fn per_kernel(mut self) -> Self {
        self.ranges = Ranges::Kernels;
        self
    }

    /// The most ranges or kernels in one measurement; 64 unless set. More is an error.
    pub fn max_ranges(mut self, count: u32) -> Self {
        self.max_ranges = count.max(1);
        self
    }

    /// Checks the name and the metrics against the GPU of the calling thread's context.
    pub fn build(self) -> Result<Collector, Error> {
        RangeProfiler::check_name(&self.name)?;
        let (context, gpu) = (Context::current()?, Gpu::current()?);
        let set = MetricSet::new(&Chip::of(&gpu, Purpose::Replay)?, &self.metrics)?;
        Ok(Collector { run: None, options: self, set, context, gpu })
    }
}

impl Collector {
    /// A collector of `metrics`, as for [`MetricSet::new`], over the range `name`.
    pub fn new(name: &str, metrics: impl IntoIterator<Item: AsRef<str>>) -> Result<Self, Error> {
        Self::builder(name).metrics(metrics).build()
    }

    /// A builder for a collector over the range `name`, with the default metrics.
    pub fn builder(name: &str) -> CollectorBuilder {
        let (metrics, ranges) = (vec!["default".into()], Ranges::Pushed { levels: 1 });
        CollectorBuilder { name: name.into(), metrics, ranges, max_ranges: 64 }
    }

    /// What it collects.
    pub fn metrics(&self) -> &MetricSet {
        &self.set
    }

    /// Runs `work` once for each pass, and returns a measurement for each range or kernel.
    pub fn measure<E: From<Error>>(
        &mut self,
        mut work: impl FnMut(&mut Self) -> Result<(), E>,
    ) -> Result<Vec<Measurement>, E> {
        self.run = None;
        loop {
            self.begin()?;
            work(self).inspect_err(|_| self.run = None)?;
            if self.end()? {
                return Ok(self.decode()?);
            }
        }
    }

    /// Begins a pass.
    pub fn begin(&mut self) -> Result<(), Error> {
        let mut run =
            self.run.take().filter(|run| !run.complete).map_or_else(|| self.start(), Ok)?;
        run.profiler.start()?;
        if self.options.ranges != Ranges::Kernels {
            run.profiler.push(&self.options.name)?;
        }
        self.run = Some(run);
        Ok(())
    }

    fn start(&self) -> Result<Run, Error> {
        let CollectorBuilder { ranges, max_ranges, .. } = self.options;
        // A later context may have the same address, and be on another GPU.
        if Context::current()? != self.context || Context::current_device()? != self.gpu.ordinal() {
            return Err(Error::Profiler("the collector's CUDA context is not current".into()));
        }
        let kernels = Arc::new(KernelNames { context: self.context, symbols: Mutex::default() });
        // If another tool holds CUPTI's callbacks, the kernels keep their numbers.
        let observing =
            (ranges == Ranges::Kernels).then(|| observe(kernels.clone()).ok()).flatten();
        let profiler = RangeProfiler::enable(self.set.schedule()?, ranges, max_ranges)?;
        Ok(Run { profiler, passes: 0, complete: false, kernels, _observing: observing })
    }

    /// Runs `work` as a range within the pass. See [`ReplayCollectorBuilder::nested`](crate::ReplayCollectorBuilder::nested).
    pub fn range<T, E: From<Error>>(
        &mut self,
        name: &str,
        work: impl FnOnce(&mut Self) -> Result<T, E>,
    ) -> Result<T, E> {
        self.step(|run| run.profiler.push(name))?;
        let result = work(self);
        let popped = self.step(|run| run.profiler.pop());
        result.and_then(|value| Ok(popped.map(|()| value)?))
    }

    /// Ends the pass, and returns whether all passes are complete.
    pub fn end(&mut self) -> Result<bool, Error> {
        /// No real schedule comes near it, so a profiler that gets here will never finish.
        const MAX_PASSES: u32 = 4096;
        self.step(|run| {
            run.complete = run.profiler.stop()?;
            run.passes += 1;
            if run.passes >= MAX_PASSES {
                return Err(Error::Collection(format!("{MAX_PASSES} passes were not enough")));
            }
            Ok(run.complete)
        })
    }

    /// Returns the results and releases the counters. Call it once [`end`](Self::end) has returned
    /// `true`.
    pub fn decode(&mut self) -> Result<Vec<Measurement>, Error> {
        let Some(mut run) = self.run.take().filter(|run| run.complete) else {
            return Err(Error::Collection("not all passes are in".into()));
        };
        let ranges = run.profiler.decode()?;
        if ranges.is_empty() {
            return Err(Error::Collection("no work was measured".into()));
        }
        let symbols = lock(&run.kernels.symbols);
        let named = symbols.len() == ranges.len();
        let measurements = ranges.into_iter().enumerate().map(|(index, range)| {
            let name = match self.options.ranges {
                Ranges::Kernels if named => kernel_name(&symbols[index]),
                Ranges::Kernels => format!("{}/{}", self.options.name, range.path).into(),
                _ => range.path.into(),
            };
            let mut measurement =
                Measurement::new(name, self.gpu.ordinal(), &self.set, range.values);
            measurement.passes = measurement.passes.max(run.passes);
            measurement
        });
        Ok(measurements.collect())
    }

    /// Takes one step of the measurement in progress, and abandons it on failure.
    fn step<T>(&mut self, step: impl FnOnce(&mut Run) -> Result<T, Error>) -> Result<T, Error> {
        let run = self.run.as_mut().ok_or_else(|| Error::Collection("no pass has begun".into()))?;
        step(run).inspect_err(|_| self.run = None)
    }
}
