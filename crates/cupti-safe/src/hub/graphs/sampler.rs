//! Puts CUPTI in the right mode around each graph launch. The graph's [`Chooser`] picks the mode,
//! and the [`ModeLock`] decides whether it is safe to switch.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use cupti_records::now_ns;
use cupti_sys::{CUcontext, CUgraphExec, CUpti_ActivityKind, CUstream, Cupti, Driver, Error};
use foldhash::HashMap;

use super::choice::{Choice, Chooser, Phase, TimingCode};
use super::marker::Marker;
use super::mode_lock::{LONG_WAIT, ModeLock, SHORT_WAIT};
use super::switches::{Mode, Switches};
use crate::hub::buffers;
use crate::{GraphNodes, os};

/// The most graphs that are tracked. Any further graph has the nodes of every launch traced.
const MAX_GRAPHS: usize = 1 << 18;
/// The share of launches that is sampled, at most, once CUPTI has fallen far behind.
const PERCENT_WHEN_BEHIND: f64 = 2.0;
/// When every node is traced, the only benefit of whole-graph mode is a cheaper pause later. It is
/// disabled once the program's threads have spent this long in total waiting for the mode lock.
const MAX_WAITING_WHILE_EXACT: Duration = Duration::from_millis(100);

/// A fact about one launch that the session's thread needs to interpret the launch's records. It is
/// queued with the launch's correlation id before CUPTI can deliver those records.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Event {
    /// The launch is of the graph with this id, and runs between two markers. The markers' records
    /// have the launch's correlation id.
    Marking(u32),
    /// The first marker could not run, so this is an ordinary launch after all.
    NotMarked,
    /// The driver accepted the launch at this time. The second marker comes next.
    Submitted(i64),
    /// The second marker could not run, so the launch gets no record.
    Untimed,
    /// The launch was made during a pause, so its nodes' records must be dropped.
    Unwanted,
    /// A later launch is about to overwrite the timestamps of this launch's nodes.
    Overwritten,
}

/// The arguments of a `cuGraphLaunch`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Launch {
    pub graph: CUgraphExec,
    pub stream: CUstream,
    pub context: CUcontext,
    pub correlation: u32,
}

#[derive(Debug)]
pub(crate) struct Sampler {
    cupti: &'static Cupti,
    driver: &'static Driver,
    pub(super) mode_lock: ModeLock,
    state: Mutex<State>,
}

#[derive(Debug)]
struct State {
    phase: Phase,
    /// The share that was asked for, and the one in use.
    asked: GraphNodes,
    share: GraphNodes,
    /// By the address of the handle.
    graphs: HashMap<usize, Graph>,
    events: Vec<(u32, Event)>,
    waited_while_exact: Duration,
    /// How many launches that began outside a pause are under way.
    traced_launches: u32,
}

#[derive(Debug)]
struct Graph {
    chooser: Chooser,
    /// The address of the context that it was instantiated in. Its marker must not outlive that.
    context: Option<usize>,
    marker: Option<Marker>,
}

impl Graph {
    fn new(context: Option<usize>) -> Self {
        Self { chooser: Chooser::new(), context, marker: None }
    }

    /// Whether its last launch was a sample.
    fn follows_sample(&self) -> bool {
        matches!(self.chooser.timing_code, TimingCode::InSample(_))
    }
}

/// What a launch's exit needs to know of its entry.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct LaunchInProgress {
    /// The marker that must follow it.
    marker: Option<Marker>,
    /// Whether it began outside a pause.
    pub is_running: bool,
}

/// The result of entering the mode lock for one launch.
struct Entry {
    mode: Mode,
    /// The marker that ran before it.
    marker: Option<Marker>,
    keeps_nodes: bool,
}

impl Entry {
    fn plain(mode: Mode) -> Self {
        Self { mode, marker: None, keeps_nodes: true }
    }
}

impl Sampler {
    /// Creates a sampler that starts out paused.
    pub(super) fn new(cupti: &'static Cupti, driver: &'static Driver, switches: Switches) -> Self {
        let (graphs, events, waited_while_exact, traced_launches) = Default::default();
        let (phase, share) = (Phase::Paused, GraphNodes::ALL);
        let state = State {
            phase,
            asked: share,
            share,
            graphs,
            events,
            waited_while_exact,
            traced_launches,
        }
        .into();
        Self { cupti, driver, mode_lock: ModeLock::new(switches), state }
    }

    pub(in crate::hub) fn set_phase_and_share(&self, phase: Phase, share: GraphNodes) {
        let mut state = os::lock(&self.state);
        let begins_pause = (state.phase, phase) == (Phase::Running, Phase::Paused);
        state.phase = phase;
        if std::mem::replace(&mut state.asked, share) != share {
            state.share = share;
        }
        drop(state);
        // Kernel records go off next, and a launch that was chosen to be traced still needs them.
        let deadline = Instant::now() + LONG_WAIT;
        while begins_pause && os::lock(&self.state).traced_launches > 0 && Instant::now() < deadline
        {
            std::thread::sleep(Duration::from_micros(50));
        }
    }

    /// See [`ModeLock::track_kernel_launches`].
    pub(in crate::hub) fn track_kernel_launches(&self, expected: bool) {
        self.mode_lock.track_kernel_launches(expected);
    }

    /// The share in use.
    pub(crate) fn share(&self) -> GraphNodes {
        os::lock(&self.state).share
    }

    /// If the requested share cannot be honored, a message that says why and what is traced
    /// instead.
    pub(crate) fn fallback_message(&self) -> Option<String> {
        let State { asked, share, .. } = *os::lock(&self.state);
        let behind = || format!("every node of graphs: CUPTI fell behind, so {share} are sampled");
        self.mode_lock.fallback_message(asked).or_else(|| (asked != share).then(behind))
    }

    /// Turns the session's records of kernels, copies or sets on or off.
    pub(in crate::hub) fn set_kind_enabled(
        &self,
        kind: CUpti_ActivityKind,
        on: bool,
    ) -> Result<(), Error> {
        self.mode_lock.set_kind_enabled(kind, on)
    }

    pub(crate) fn take_events(&self) -> Vec<(u32, Event)> {
        std::mem::take(&mut os::lock(&self.state).events)
    }

    /// Ends mode switching, and frees the table of graphs.
    pub(super) fn close(&self) {
        self.mode_lock.close();
        os::lock(&self.state).graphs = HashMap::default();
    }

    /// Prepares CUPTI for a launch.
    ///
    /// # Safety
    ///
    /// This thread is entering that call, and will call [`Self::after_launch`].
    pub(super) unsafe fn before_launch(&self, launch: Launch) -> LaunchInProgress {
        // CUPTI gets slower the more it is behind, and would fill the program's memory.
        let is_behind = buffers::has_backlog() && self.mode_lock.may_trace_whole();
        let mut state = os::lock(&self.state);
        if let Some(fewer) = GraphNodes::percent(PERCENT_WHEN_BEHIND).filter(|_| is_behind) {
            state.share = state.share.min(fewer);
        }
        let (is_running, is_exact) = (state.phase == Phase::Running, state.is_exact());
        let is_paused = state.phase == Phase::Paused;
        let (choice, follows_sample) = state.choose(launch.graph.addr());
        state.traced_launches += u32::from(is_running);
        drop(state);
        let timeout = if follows_sample { LONG_WAIT } else { SHORT_WAIT };
        let enter = |whole| Entry::plain(self.mode_lock.enter(whole, timeout));
        // SAFETY: as this function requires.
        let marked = |mode| unsafe { self.enter_marked(launch, mode) };
        let mut entry = match choice {
            Choice::NotWhole if is_exact => {
                Entry::plain(self.time_lock_wait(|| self.mode_lock.enter(false, 4 * LONG_WAIT)))
            }
            Choice::NotWhole => enter(false),
            Choice::Whole => enter(true),
            Choice::Redirect if is_running => marked(Mode::Nodes).unwrap_or_else(|| enter(false)),
            Choice::Redirect => self.redirect_in_pause().unwrap_or_else(|| enter(false)),
            Choice::Restore if !self.mode_lock.can_change_records() => enter(true),
            Choice::Restore => marked(Mode::Untraced).unwrap_or_else(|| enter(true)),
        };
        let mut state = os::lock(&self.state);
        // Another thread may have launched this graph as a sample since the choice was made.
        let is_unprepared = is_paused && !follows_sample && entry.mode != Mode::Nodes;
        if is_unprepared && state.follows_sample(launch.graph.addr()) {
            drop(state);
            self.mode_lock.leave();
            entry = self.redirect_in_pause().unwrap_or_else(|| enter(false));
            state = os::lock(&self.state);
        }
        // CUPTI goes on tracing nodes for a moment after it is told to stop.
        if !is_running && entry.mode != Mode::Whole {
            state.events.push((launch.correlation, Event::Unwanted));
        }
        self.update_timing_code(&mut state, launch, entry.mode, entry.keeps_nodes && is_running);
        LaunchInProgress { marker: entry.marker.filter(|_| entry.mode != Mode::Whole), is_running }
    }

    /// # Safety
    ///
    /// This thread is leaving that call, and `in_progress` is from [`Self::before_launch`].
    pub(super) unsafe fn after_launch(
        &self,
        launch: Launch,
        in_progress: LaunchInProgress,
        is_ok: bool,
    ) {
        if let Some(marker) = in_progress.marker {
            // Another thread's launch may have turned kernel records on again meanwhile.
            let (at_end, now) = self.mode_lock.change_to(Mode::Whole);
            self.update_timing_code(&mut os::lock(&self.state), launch, at_end, false);
            if is_ok {
                self.push_event(launch.correlation, Event::Submitted(now_ns()));
                // SAFETY: the driver has just accepted that stream and the program's graph.
                if !(now == Mode::Whole && unsafe { marker.run(self.driver, launch.stream) }) {
                    self.push_event(launch.correlation, Event::Untimed);
                }
            }
        }
        self.mode_lock.leave();
        os::lock(&self.state).traced_launches -= u32::from(in_progress.is_running);
    }

    /// Enters the mode lock exclusively, runs the first marker and changes to `mode`. If it returns
    /// `None`, the lock is not held.
    ///
    /// # Safety
    ///
    /// This thread is entering `launch`.
    unsafe fn enter_marked(&self, launch: Launch, mode: Mode) -> Option<Entry> {
        if !self.mode_lock.may_trace_whole() || !self.mode_lock.try_enter_exclusive(SHORT_WAIT) {
            return None;
        }
        let is_ready = self.mode_lock.change_to(Mode::Whole).1 == Mode::Whole
            && (mode != Mode::Untraced || self.mode_lock.block_kernel_launches());
        // SAFETY: as this function requires, and graphs are traced whole.
        let marker = is_ready.then(|| unsafe { self.mark_start(launch) }).flatten();
        if marker.is_none() {
            self.mode_lock.leave();
        }
        marker.map(|_| Entry { mode: self.mode_lock.change_to(mode).1, marker, keeps_nodes: false })
    }

    fn redirect_in_pause(&self) -> Option<Entry> {
        (self.mode_lock.can_change_records() && self.mode_lock.try_enter_exclusive(LONG_WAIT)).then(
            || Entry {
                mode: self.mode_lock.change_to(Mode::Nodes).1,
                marker: None,
                keeps_nodes: false,
            },
        )
    }

    /// Runs the graph's marker, which is made the first time.
    ///
    /// # Safety
    ///
    /// This thread is entering `launch`, with graphs traced whole.
    unsafe fn mark_start(&self, launch: Launch) -> Option<Marker> {
        let Launch { graph: handle, stream, context, correlation } = launch;
        let mut graph = 0;
        // SAFETY: the program is passing these handles to the driver, and `graph` is a live integer.
        unsafe {
            self.cupti.cuptiGetGraphExecId(handle, &mut graph).ok()?;
            Marker::can_run(self.driver, context, stream).then_some(())?;
        }
        let is_in_this_context = |it: &&Graph| it.context.is_none_or(|own| own == context.addr());
        let known =
            os::lock(&self.state).graphs.get(&handle.addr()).filter(is_in_this_context)?.marker;
        let marker = known.or_else(|| Marker::new(self.driver))?;
        os::lock(&self.state).graphs.get_mut(&handle.addr())?.marker = Some(marker);
        self.push_event(correlation, Event::Marking(graph));
        // SAFETY: the marker can run on that stream, and the program is launching its graph.
        let has_run = unsafe { marker.run(self.driver, stream) };
        if !has_run {
            self.push_event(correlation, Event::NotMarked);
        }
        has_run.then_some(marker)
    }

    /// Records the effect of a launch in `mode` on its graph's timing code.
    fn update_timing_code(&self, state: &mut State, launch: Launch, mode: Mode, keeps_nodes: bool) {
        // CUPTI 12 takes all its timing code out of a graph that it has never traced whole.
        let is_cleared =
            || !self.mode_lock.can_change_records() && !self.mode_lock.may_trace_whole();
        // A session flushes its finished samples before it closes the mode lock, so a frozen lock
        // means that nothing is left to overwrite.
        let overwrites = || {
            (mode == Mode::Whole || mode == Mode::Untraced && !is_cleared())
                && !self.mode_lock.is_frozen()
        };
        let State { graphs, events, .. } = state;
        let Some(graph) = graphs.get_mut(&launch.graph.addr()) else { return };
        let timing_code = &mut graph.chooser.timing_code;
        if let TimingCode::InSample(sample) = *timing_code
            && overwrites()
        {
            events.push((sample, Event::Overwritten));
        }
        *timing_code = match mode {
            Mode::Nodes if keeps_nodes => TimingCode::InSample(launch.correlation),
            Mode::Untraced => TimingCode::Harmless,
            Mode::Whole if *timing_code == TimingCode::Harmless => TimingCode::Harmless,
            Mode::Whole | Mode::Nodes => TimingCode::Redirected,
        };
    }

    fn push_event(&self, correlation: u32, event: Event) {
        os::lock(&self.state).events.push((correlation, event));
    }

    /// It must be followed by [`Self::after_instantiation`].
    pub(super) fn before_instantiation(&self) {
        let is_exact = os::lock(&self.state).is_exact();
        match is_exact {
            true => self.time_lock_wait(|| self.mode_lock.enter_to_instantiate(10 * SHORT_WAIT)),
            false => self.mode_lock.enter_to_instantiate(4 * LONG_WAIT),
        }
    }

    pub(super) fn after_instantiation(&self, made: Option<CUgraphExec>, context: CUcontext) {
        // If an earlier graph had this address, it was destroyed with its context, as was its
        // marker.
        if let Some(address) = made.map(|graph| graph.addr()) {
            let graphs = &mut os::lock(&self.state).graphs;
            if graphs.remove(&address).is_some() || graphs.len() < MAX_GRAPHS {
                graphs.insert(address, Graph::new(Some(context.addr())));
            }
        }
        self.mode_lock.leave();
    }

    /// # Safety
    ///
    /// This thread is entering the call that destroys `graph`.
    pub(super) unsafe fn before_destruction(&self, graph: CUgraphExec) {
        let known = os::lock(&self.state).graphs.remove(&graph.addr());
        if let Some(marker) = known.and_then(|graph| graph.marker) {
            // SAFETY: as this function requires, and the marker has just been forgotten.
            unsafe { marker.destroy(self.driver) };
        }
    }

    fn time_lock_wait<T>(&self, enter: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        let (entered, waited) = (enter(), start.elapsed());
        // A shorter time is only the cost of changing the mode, and not a wait for another thread.
        if waited > SHORT_WAIT / 4 {
            let mut state = os::lock(&self.state);
            state.waited_while_exact += waited;
            if state.waited_while_exact > MAX_WAITING_WHILE_EXACT {
                self.mode_lock.disable_whole_graphs();
            }
        }
        entered
    }
}

impl State {
    fn is_exact(&self) -> bool {
        self.phase == Phase::Running && self.share == GraphNodes::ALL
    }

    fn follows_sample(&self, address: usize) -> bool {
        self.graphs.get(&address).is_some_and(Graph::follows_sample)
    }

    /// Also says whether the graph's last launch was a sample.
    fn choose(&mut self, address: usize) -> (Choice, bool) {
        if self.graphs.len() >= MAX_GRAPHS && !self.graphs.contains_key(&address) {
            let is_whole = self.share == GraphNodes::NONE;
            return (if is_whole { Choice::Whole } else { Choice::NotWhole }, !is_whole);
        }
        let graph = self.graphs.entry(address).or_insert_with(|| Graph::new(None));
        let follows_sample = graph.follows_sample();
        (graph.chooser.choose(self.phase, self.share), follows_sample)
    }
}
