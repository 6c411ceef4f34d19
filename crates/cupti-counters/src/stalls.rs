//! Where the warps of this process's kernels wait, by instruction and line.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ffi::CString;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use cupti_records::{Feed, Interner, Loss, LossCause, Name, StallSample, now_ns};
use cupti_safe::hub::Subscription;
use cupti_safe::profiler::{Context, Cubin, Launch, LaunchObserver, PcSample, PcSampler, observe};

use crate::{Error, lock, unavailable};

/// How long samples are summed before they become records.
const REPORT_INTERVAL: Duration = Duration::from_secs(2);
/// How many instructions and reasons are summed before they become records, however soon.
const MAX_SITES: usize = 16_384;
/// The most memory for copies of modules. The functions of later ones get no source lines.
const MAX_MODULE_BYTES: usize = 256 << 20;

/// Samples the program counters of every kernel that this process launches, until it is dropped.
///
/// The results go to a [`Feed`] as `StallSample` records, and a failure as a `Loss`. Kernels run one
/// at a time meanwhile. Source lines are known for modules that were compiled with `-lineinfo` and
/// loaded after the start.
#[derive(Debug)]
pub struct StallSampler {
    observer: Arc<StallObserver>,
    _observing: Subscription,
}

impl StallSampler {
    /// Starts watching launches. It needs no context yet.
    pub fn start(feed: Feed) -> Result<Self, Error> {
        let observer =
            Arc::new(StallObserver { feed, state: Mutex::default(), modules: Mutex::default() });
        Ok(Self { _observing: observe(observer.clone())?, observer })
    }

    /// Puts the samples so far in the feed, as happens every two seconds while kernels are launched.
    ///
    /// It does nothing rather than wait for a thread that is busy with them.
    pub fn flush(&self) {
        if let Ok(mut state) = self.observer.state.try_lock() {
            state
                .contexts
                .values_mut()
                .for_each(|sampled| self.observer.report(&mut sampled.counts));
        }
    }
}

impl Drop for StallSampler {
    fn drop(&mut self) {
        self.observer.exiting();
    }
}

#[derive(Debug)]
struct StallObserver {
    feed: Feed,
    state: Mutex<State>,
    /// By checksum. It has its own lock, because a launch may load a module.
    modules: Mutex<HashMap<u64, Cubin>>,
}

#[derive(Debug, Default)]
struct State {
    contexts: HashMap<Context, Sampled>,
    ended: bool,
}

#[derive(Debug)]
struct Sampled {
    sampler: PcSampler,
    counts: SampleCounts,
}

/// The samples of one context since they were last reported.
#[derive(Debug)]
struct SampleCounts {
    device: u32,
    since: Instant,
    /// By module and symbol, and then by offset and reason.
    functions: HashMap<u64, HashMap<CString, Sites>>,
    sites: usize,
    dropped: u64,
    reasons: Interner,
}

type Sites = HashMap<(u64, Name), u64>;

impl SampleCounts {
    fn add(&mut self, sample: PcSample<'_>) {
        // CUPTI reports some samples twice: again under a `_not_issued` reason if the warp did not
        // issue, and again in two totals whose names lack this prefix. Both kinds are skipped.
        let reason = sample.reason.strip_prefix("smsp__pcsamp_warps_issue_stalled_");
        let Some(reason) = reason.filter(|reason| !reason.ends_with("_not_issued")) else { return };
        let functions = self.functions.entry(sample.module).or_default();
        let sites = match functions.get_mut(sample.function) {
            Some(sites) => sites,
            None => functions.entry(sample.function.into()).or_default(),
        };
        let site = sites.entry((sample.offset, self.reasons.intern(reason)));
        self.sites += usize::from(matches!(site, Entry::Vacant(_)));
        *site.or_default() += u64::from(sample.samples);
    }
}

impl StallObserver {
    fn sample_current_context() -> Result<Sampled, Error> {
        let counts = SampleCounts {
            device: Context::current_device()?,
            since: Instant::now(),
            functions: HashMap::new(),
            sites: 0,
            dropped: 0,
            reasons: Interner::new(),
        };
        Ok(Sampled { sampler: PcSampler::start()?, counts })
    }

    fn report(&self, counts: &mut SampleCounts) {
        let (process, time_ns, modules) = (self.feed.process(), now_ns(), lock(&self.modules));
        for (module, functions) in counts.functions.drain() {
            for (symbol, sites) in functions {
                let (function, mut lines) = (Name::from_bytes(symbol.to_bytes()), HashMap::new());
                for ((offset, reason), samples) in sites {
                    let mut record = StallSample::new(
                        process,
                        time_ns,
                        function.clone(),
                        offset,
                        reason,
                        samples,
                    );
                    let look_up = || modules.get(&module)?.line(&symbol, offset);
                    if let Some(source) = lines.entry(offset).or_insert_with(look_up) {
                        record.file = Some(counts.reasons.intern(&source.file));
                        record.line = Some(source.line);
                    }
                    record.device = counts.device;
                    self.feed.submit(record);
                }
            }
        }
        if counts.dropped > 0 {
            let loss = Loss::new(process, time_ns, LossCause::Dropped, counts.dropped);
            self.feed.submit(loss.with_detail("PC samples"));
        }
        (counts.since, counts.sites, counts.dropped) = (Instant::now(), 0, 0);
    }

    fn finish(&self, Sampled { sampler, mut counts }: Sampled) {
        match sampler.finish(|sample| counts.add(sample)) {
            Ok(dropped) => counts.dropped += dropped,
            Err(error) => self.feed.submit(unavailable(self.feed.process(), error.detail())),
        }
        self.report(&mut counts);
    }

    fn stop_with_error(&self, state: &mut State, error: Error) {
        self.feed.submit(unavailable(self.feed.process(), error.detail()));
        state.ended = true;
        state.contexts.drain().for_each(|(_, mut sampled)| self.report(&mut sampled.counts));
    }
}

impl LaunchObserver for StallObserver {
    fn before(&self, launch: &Launch<'_>) {
        let state = &mut *lock(&self.state);
        if state.ended || state.contexts.contains_key(&launch.context()) || launch.is_captured() {
            return;
        }
        match Self::sample_current_context() {
            Ok(sampled) => _ = state.contexts.insert(launch.context(), sampled),
            Err(error) => self.stop_with_error(state, error),
        }
    }

    fn after(&self, launch: &Launch<'_>) {
        let state = &mut *lock(&self.state);
        let sampled = state.contexts.get_mut(&launch.context()).filter(|_| !launch.is_captured());
        let Some(Sampled { sampler, counts }) = sampled else { return };
        match sampler.drain(|sample| counts.add(sample)) {
            Ok(dropped) => counts.dropped += dropped,
            Err(error) => return self.stop_with_error(state, error),
        }
        if counts.since.elapsed() >= REPORT_INTERVAL || counts.sites >= MAX_SITES {
            self.report(counts);
        }
    }

    fn wants_modules(&self) -> bool {
        lock(&self.modules).values().map(Cubin::size_bytes).sum::<usize>() < MAX_MODULE_BYTES
    }

    fn module_loaded(&self, module: Cubin) {
        lock(&self.modules).insert(module.checksum(), module);
    }

    fn context_ending(&self, context: Context) {
        if let Some(sampled) = lock(&self.state).contexts.remove(&context) {
            self.finish(sampled);
        }
    }

    fn exiting(&self) {
        let mut state = lock(&self.state);
        state.ended = true;
        state.contexts.drain().for_each(|(_, sampled)| self.finish(sampled));
    }
}
