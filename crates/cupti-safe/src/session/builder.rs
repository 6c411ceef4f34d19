//! The settings of a session, and starting it.

use std::ops::RangeInclusive;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use cupti_records::{FanOut, Feed, Process, Sink};
use cupti_stacks::Stacks;
use cupti_sys::{CUpti_ActivityKind, CUptiResult};

use super::Session;
use super::pauses::Pauses;
use super::record_queue::RecordQueue;
use super::stacks::StackRecords;
use super::worker::Worker;
use crate::activity::Selection;
use crate::hub::{BufferSettings, Consumer, Hub, Interests, Listener, Resource, Subscription};
use crate::{Activity, Error, GraphNodes, os, this_process};

/// Sets up a [`Session`].
#[derive(Debug)]
#[must_use = "nothing is traced until `start`"]
pub struct SessionBuilder {
    selection: Selection,
    graph_nodes: Option<GraphNodes>,
    buffers: BufferSettings,
    flush_interval: Duration,
    max_waiting_records: usize,
    sink_timeout: Option<Duration>,
    sinks: FanOut,
    feed: Option<Feed>,
    process: Option<Process>,
    holder: String,
    link: bool,
    paused: bool,
    stacks: Stacks,
    source_text: bool,
    #[cfg(feature = "capture")]
    capture: Option<std::path::PathBuf>,
}

impl SessionBuilder {
    /// What [`buffer_bytes`](Self::buffer_bytes) takes.
    pub const BUFFER_BYTES: RangeInclusive<usize> = 4 << 10..=1 << 30;
    /// What [`flush_interval`](Self::flush_interval) takes.
    pub const FLUSH_INTERVALS: RangeInclusive<Duration> =
        Duration::from_millis(1)..=Duration::from_secs(86_400);

    pub(super) fn new() -> Self {
        Self {
            selection: Selection { activities: Activity::DEFAULT.into(), devices: None },
            graph_nodes: None,
            buffers: BufferSettings { bytes: 8 << 20, max_records: 0 },
            flush_interval: Duration::from_millis(250),
            max_waiting_records: 1 << 19,
            sink_timeout: None,
            sinks: FanOut::new(),
            feed: None,
            process: None,
            holder: "a cupti-safe session".into(),
            link: true,
            paused: false,
            stacks: Stacks::None,
            source_text: true,
            #[cfg(feature = "capture")]
            capture: None,
        }
    }

    /// Adds a sink. One that fails gets no more records, and [`Session::finish`] says why.
    pub fn sink(mut self, sink: impl Sink + 'static) -> Self {
        self.sinks.push(sink);
        self
    }

    /// Records exactly these, in place of [`Activity::DEFAULT`].
    pub fn activities(mut self, activities: impl IntoIterator<Item = Activity>) -> Self {
        self.selection.activities = activities.into_iter().collect();
        self
    }

    /// Records this as well.
    pub fn enable(mut self, activity: Activity) -> Self {
        self.selection.activities.push(activity);
        self
    }

    /// Leaves this out.
    pub fn disable(mut self, activity: Activity) -> Self {
        self.selection.activities.retain(|enabled| *enabled != activity);
        self
    }

    /// Traces the nodes of only this share of each graph's launches, which costs far less. Every
    /// other launch gets one record with its start and end. By default the nodes of every launch
    /// are traced. A node's [`weight`](cupti_records::Work::weight) says how many launches it
    /// represents.
    ///
    /// Setting any share, even [`GraphNodes::ALL`], lets [`Session::set_graph_nodes`] change it
    /// later, and makes graphs cheaper during a pause. Starting [paused](Self::paused) has the same
    /// effect with CUPTI 13.
    ///
    /// The session must start before CUDA is initialized, because CUPTI crashes when it traces a
    /// graph whole that was instantiated earlier. A session that starts later traces all nodes, and
    /// reports that in a [`Loss`](cupti_records::Loss).
    pub fn graph_nodes(mut self, share: GraphNodes) -> Self {
        self.graph_nodes = Some(share);
        self
    }

    /// Keeps only what happens on the devices with these ordinals. Calls have no device, and stay.
    pub fn devices(mut self, ordinals: impl IntoIterator<Item = u32>) -> Self {
        self.selection.devices.get_or_insert_default().ordinals = ordinals.into_iter().collect();
        self
    }

    /// As [`Self::devices`], by UUID. With both, a device that either names is kept.
    pub fn device_uuids(mut self, uuids: impl IntoIterator<Item = crate::UuidPrefix>) -> Self {
        self.selection.devices.get_or_insert_default().uuids = uuids.into_iter().collect();
        self
    }

    /// Records where in the program each call was made, and so the line behind all GPU work.
    ///
    /// Native frames get their names, and frames their text, only with the `names` feature.
    pub fn stacks(mut self, stacks: Stacks) -> Self {
        self.stacks = stacks;
        self
    }

    /// With `false`, the text of the lines that stacks point at is left out.
    pub fn source_text(mut self, source_text: bool) -> Self {
        self.source_text = source_text;
        self
    }

    /// Sets the size of CUPTI's buffers: 8 MiB by default, from 4 KiB to 1 GiB. From CUPTI 13.0 each
    /// thread has one, but only the pages that hold records take memory.
    pub fn buffer_bytes(mut self, bytes: usize) -> Self {
        self.buffers.bytes = bytes;
        self
    }

    /// Limits the records in a buffer, and so how many one unfinished kernel can hold back. A limit
    /// of a few hundred slows graphs severalfold. The default, 0, is as many as fit.
    pub fn records_per_buffer(mut self, records: usize) -> Self {
        self.buffers.max_records = records;
        self
    }

    /// Sets how often finished work goes to the sinks: every 250 ms by default, at least 1 ms.
    pub fn flush_interval(mut self, interval: Duration) -> Self {
        self.flush_interval = interval;
        self
    }

    /// Limits the records that wait for a slow sink, at about 200 bytes each: 524,288 by default.
    /// The rest are counted as lost.
    pub fn max_waiting_records(mut self, records: usize) -> Self {
        self.max_waiting_records = records;
        self
    }

    /// Limits how long flushing and finishing wait for the sinks. By default there is no limit.
    pub fn sink_timeout(mut self, sink_timeout: Duration) -> Self {
        self.sink_timeout = Some(sink_timeout);
        self
    }

    /// The same as [`sink_timeout`](Self::sink_timeout).
    pub fn patience(self, patience: Duration) -> Self {
        self.sink_timeout(patience)
    }

    /// Takes ranges from a feed that exists already, and that feed's process id.
    pub fn feed(mut self, feed: Feed) -> Self {
        self.feed = Some(feed);
        self
    }

    /// Describes the process, in place of [`this_process`].
    pub fn process(mut self, process: Process) -> Self {
        self.process = Some(process);
        self
    }

    /// Sets the name that another tracer sees when it finds CUPTI in use by this session.
    pub fn holder(mut self, name: impl Into<String>) -> Self {
        self.holder = name.into();
        self
    }

    /// With `false`, the sinks get unlinked records, to be linked by a
    /// [`Linker`](cupti_records::Linker) in another process. The stream then has no `ProcessEnd`,
    /// because that other process can observe how this one really ends.
    pub fn link(mut self, link: bool) -> Self {
        self.link = link;
        self
    }

    /// With `true`, nothing is recorded until [`Session::resume`].
    pub fn paused(mut self, paused: bool) -> Self {
        self.paused = paused;
        self
    }

    /// Also saves CUPTI's raw output to a new file, which [`CaptureReplay`](crate::CaptureReplay)
    /// can decode.
    #[cfg(feature = "capture")]
    pub fn capture(mut self, path: impl Into<std::path::PathBuf>) -> Self {
        self.capture = Some(path.into());
        self
    }

    /// Starts tracing, before or after CUDA has started.
    pub fn start(self) -> Result<Session, Error> {
        let invalid = |setting, allowed| Err(Error::InvalidSetting { setting, allowed });
        if !Self::BUFFER_BYTES.contains(&self.buffers.bytes) {
            return invalid("buffer_bytes", "from 4 KiB to 1 GiB");
        }
        if !Self::FLUSH_INTERVALS.contains(&self.flush_interval) {
            return invalid("flush_interval", "from a millisecond to a day");
        }
        let hub = Hub::get()?;
        // CUPTI starts a thread of its own as well.
        os::with_signals_blocked(|| self.start_on(hub))
    }

    fn start_on(self, hub: &'static Hub) -> Result<Session, Error> {
        let mut process = self.process.unwrap_or_else(this_process);
        let feed = self.feed.unwrap_or_else(|| Feed::new(process.id));
        process.id = feed.process();
        process.cupti_version = Some(hub.cupti().api_version());
        process.source_text = self.source_text && self.stacks != Stacks::None;

        let (commands, command_receiver) = mpsc::channel();
        let selection = self.selection;
        let record_queue = RecordQueue::new(
            hub,
            process.id,
            selection.clone(),
            self.max_waiting_records,
            commands.clone(),
        );
        let record_queue = Arc::new(record_queue);
        #[cfg(feature = "capture")]
        if self.capture.is_some() {
            record_queue.keep_raw();
        }
        hub.begin_tracing(
            &self.holder,
            selection.plan(self.graph_nodes),
            self.paused,
            self.buffers,
            record_queue.clone(),
        )?;
        record_queue.read_clock();

        let run = || {
            feed.set_paused(self.paused);
            let stacks = StackRecords::start(self.stacks, &feed)?;
            let walker = stacks.walker.as_ref().map(Arc::downgrade);
            if walker.is_some() {
                hub.watch_nodes()?;
            }
            let worker =
                Worker::new(hub, record_queue.clone(), feed.clone(), stacks, self.sinks, self.link);
            #[cfg(feature = "capture")]
            let worker = worker.capturing(self.capture.as_deref(), &process)?;
            hub.set_paused(self.paused)?;
            let wants_unified_memory = selection.has(Activity::UnifiedMemory);
            let deferred =
                wants_unified_memory.then(|| trace_unified_memory(hub, &self.holder, record_queue));
            let deferred = deferred.transpose()?.flatten();
            let thread = thread::Builder::new().name("cupti-session".into());
            thread
                .spawn(move || worker.run(process, self.flush_interval, &command_receiver))
                .map_err(Error::Thread)?;
            Ok((deferred, walker.unwrap_or_default()))
        };
        let (deferred, walker) = run().inspect_err(|_: &Error| hub.end_tracing())?;
        let (sink_timeout, pauses) = (self.sink_timeout, Pauses::new(self.paused));
        Ok(Session { hub, feed, commands, sink_timeout, deferred, pauses, walker, finished: false })
    }
}

/// Unified memory can be traced only once the driver is ready, so this may leave a listener to do it.
fn trace_unified_memory(
    hub: &'static Hub,
    holder: &str,
    record_queue: Arc<RecordQueue>,
) -> Result<Option<Subscription>, Error> {
    const KIND: CUpti_ActivityKind = CUpti_ActivityKind::CUPTI_ACTIVITY_KIND_UNIFIED_MEMORY_COUNTER;

    struct WhenReady(&'static Hub, Arc<RecordQueue>);

    impl Listener for WhenReady {
        fn resource(&self, event: &Resource<'_>) {
            if matches!(event, Resource::DriverReady)
                && let Err(error) = self.0.extend_plan(KIND)
            {
                self.1.unavailable(&format!("unified memory: {error}"));
            }
        }
    }

    match hub.extend_plan(KIND) {
        Err(Error::Cupti(error))
            if error.status() == Some(CUptiResult::CUPTI_ERROR_NOT_INITIALIZED) =>
        {
            hub.listen(
                holder,
                Interests::default().with_resources(),
                Arc::new(WhenReady(hub, record_queue)),
            )
            .map(Some)
        }
        outcome => outcome.map(|()| None),
    }
}
