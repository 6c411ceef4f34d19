//! Exact counters for the kernels of unmodified code, by intercepting its launches.

use std::collections::{HashMap, HashSet};
use std::ffi::{CStr, CString};
use std::fmt;
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use cupti_records::{Feed, Loss, LossCause, Name, ThreadId, now_ns};
use cupti_safe::hub::Subscription;
use cupti_safe::profiler::{Context, Launch, LaunchObserver, RangeProfiler, Ranges, observe};

use crate::{Chip, Error, Gpu, Measurement, MetricSet, Purpose, kernel_name, lock, unavailable};

type Filter = Box<dyn Fn(&str) -> bool + Send + Sync>;

/// Replays chosen kernels as this process launches them, until it is dropped.
///
/// The results go to a [`Feed`] as `CounterValue` records. A failure goes there as a `Loss` and ends
/// the measuring, while the program carries on. Kernels inside a CUDA graph are not measured.
///
/// Until the measuring ends, the process makes one launch call at a time, chosen or not and on whichever
/// GPU. A launch that blocks on work which another thread has yet to launch, as can happen when one
/// process drives several GPUs, therefore never returns.
#[derive(Debug)]
pub struct LaunchReplay {
    _observing: Subscription,
}

/// The options of a [`LaunchReplay`].
#[must_use]
pub struct LaunchReplayBuilder {
    metrics: Vec<String>,
    filter: Filter,
    skip: u64,
    count: u64,
}

impl LaunchReplay {
    /// A builder for a replay of every kernel with `metrics`, which are named as for
    /// [`MetricSet::new`].
    pub fn builder(metrics: impl IntoIterator<Item: AsRef<str>>) -> LaunchReplayBuilder {
        let metrics = metrics.into_iter().map(|name| name.as_ref().into()).collect();
        LaunchReplayBuilder { metrics, filter: Box::new(|_| true), skip: 0, count: u64::MAX }
    }
}

impl LaunchReplayBuilder {
    /// Measures only the kernels whose demangled names pass `filter`.
    pub fn kernels(mut self, filter: impl Fn(&str) -> bool + Send + Sync + 'static) -> Self {
        self.filter = Box::new(filter);
        self
    }

    /// Skips this many matching launches before it starts to measure.
    pub fn skip(mut self, launches: u64) -> Self {
        self.skip = launches;
        self
    }

    /// Stops after measuring this many.
    pub fn count(mut self, launches: u64) -> Self {
        self.count = launches;
        self
    }

    /// Starts watching launches. It needs no context yet.
    pub fn start(self, feed: Feed) -> Result<LaunchReplay, Error> {
        let state = Mutex::default();
        let replayer = Replayer { options: self, feed, state, launch_ended: Condvar::new() };
        Ok(LaunchReplay { _observing: observe(Arc::new(replayer))? })
    }
}

impl fmt::Debug for LaunchReplayBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LaunchReplayBuilder")
            .field("metrics", &self.metrics)
            .finish_non_exhaustive()
    }
}

struct Replayer {
    options: LaunchReplayBuilder,
    feed: Feed,
    state: Mutex<State>,
    launch_ended: Condvar,
}

#[derive(Default)]
struct State {
    /// The thread that is inside a launch call. The profiler measures every kernel of its context,
    /// so launch calls are serialized. Otherwise another thread's kernel would be measured too.
    launching_thread: Option<ThreadId>,
    /// The kernel that the current launch call is measuring.
    measuring: Option<Name>,
    target: Option<ContextProfiler>,
    /// Each symbol's name, if it passes the filter.
    chosen: HashMap<CString, Option<Name>>,
    /// The GPUs on which a profiler has been set up.
    devices: HashSet<u32>,
    matched: u64,
    measured: u64,
    saw_graph: bool,
    ended: bool,
}

/// The profiler of the context that was measured last. It is kept, as it is slow to set up.
struct ContextProfiler {
    profiler: RangeProfiler,
    context: Context,
    device: u32,
    set: MetricSet,
}

impl Replayer {
    fn choose(&self, state: &mut State, symbol: &CStr) -> Option<Name> {
        if !state.chosen.contains_key(symbol) {
            let name = kernel_name(symbol);
            state.chosen.insert(symbol.into(), (self.options.filter)(&name).then_some(name));
        }
        state.chosen[symbol].clone()
    }

    fn begin(&self, state: &mut State, context: Context) -> Result<(), Error> {
        let mut target = match state.target.take().filter(|target| target.context == context) {
            Some(target) => target,
            None => self.set_up_profiler(context, |device| state.devices.insert(device))?,
        };
        target.profiler.start()?;
        state.target = Some(target);
        Ok(())
    }

    fn set_up_profiler(
        &self,
        context: Context,
        device_is_new: impl FnOnce(u32) -> bool,
    ) -> Result<ContextProfiler, Error> {
        let gpu = Gpu::current()?;
        let chip = Chip::of(&gpu, Purpose::Replay)?;
        let set = MetricSet::new(&chip, &self.options.metrics)?;
        let profiler = RangeProfiler::enable(set.schedule()?, Ranges::Kernels, 1)?;
        for metric in set.metrics() {
            self.feed.submit(metric.record(self.feed.process()));
        }
        if let Some(omissions) = set.omissions().filter(|_| device_is_new(gpu.ordinal())) {
            let why = format!("kernels are measured without {omissions}");
            self.feed.submit(unavailable(self.feed.process(), why));
        }
        Ok(ContextProfiler { profiler, context, device: gpu.ordinal(), set })
    }

    fn end(&self, state: &mut State, name: Name) -> Result<(), Error> {
        let Some(target) = &mut state.target else { return Ok(()) };
        target.profiler.stop()?;
        let Some(range) = target.profiler.decode()?.pop() else {
            // The driver refused the launch, as it does some of an autotuner's.
            let loss = Loss::new(self.feed.process(), now_ns(), LossCause::Dropped, 1);
            self.feed.submit(loss.with_detail(format!("a launch of {name} yielded no counters")));
            return Ok(());
        };
        let measurement = Measurement::new(name, target.device, &target.set, range.values);
        for record in measurement.records(self.feed.process(), state.measured) {
            self.feed.submit(record);
        }
        state.measured += 1;
        if state.measured >= self.options.count {
            state.stop();
        }
        Ok(())
    }

    fn stop_with_error(&self, state: &mut State, error: Error) {
        self.feed.submit(unavailable(self.feed.process(), error.detail()));
        state.stop();
    }
}

impl State {
    fn stop(&mut self) {
        (self.ended, self.target) = (true, None);
    }
}

impl LaunchObserver for Replayer {
    fn before(&self, launch: &Launch<'_>) {
        let me = self.feed.thread();
        let another_is_launching =
            |state: &mut State| state.launching_thread.is_some_and(|thread| thread != me);
        let waited = self.launch_ended.wait_while(lock(&self.state), another_is_launching);
        let state = &mut *waited.unwrap_or_else(PoisonError::into_inner);
        if state.ended || self.options.count == 0 {
            return;
        }
        state.launching_thread = Some(me);
        let Some(symbol) = launch.symbol() else {
            if !std::mem::replace(&mut state.saw_graph, true) {
                let why = "kernels inside CUDA graphs cannot be replayed, and were not measured";
                self.feed.submit(unavailable(self.feed.process(), why));
            }
            return;
        };
        let Some(name) = self.choose(state, symbol).filter(|_| !launch.is_captured()) else {
            return;
        };
        state.matched += 1;
        if state.matched > self.options.skip {
            match self.begin(state, launch.context()) {
                Ok(()) => state.measuring = Some(name),
                Err(error) => self.stop_with_error(state, error),
            }
        }
    }

    fn after(&self, _: &Launch<'_>) {
        let state = &mut *lock(&self.state);
        if state.launching_thread.take_if(|thread| *thread == self.feed.thread()).is_none() {
            return;
        }
        self.launch_ended.notify_all();
        if let Some(name) = state.measuring.take()
            && let Err(error) = self.end(state, name)
        {
            self.stop_with_error(state, error);
        }
    }

    fn context_ending(&self, context: Context) {
        lock(&self.state).target.take_if(|target| target.context == context);
    }

    fn exiting(&self) {
        // The results are already submitted, and the driver frees the counters when the process
        // ends. Disabling the profiler here could race with CUPTI's teardown or with another
        // thread's replay.
        let mut state = lock(&self.state);
        std::mem::forget(state.target.take());
        state.stop();
    }
}
