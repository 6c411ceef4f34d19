//! Decides how each launch of a graph is traced.
//!
//! CUPTI leaves its timing code in a graph whose nodes it has traced, which slows every later run by
//! about 0.3 µs a kernel. Only a launch with no kernel records and no `GRAPH_TRACE` takes it out. So
//! a graph's launches go round like this, and [`Marker`]s time the one that CUPTI does not:
//!
//! ```text
//! whole … whole │ nodes │ marker, untraced, marker │ whole … whole │ nodes │ …
//! ```
//!
//! A pause traces graphs whole too and drops the records, which costs less than tracing nothing.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use cupti_records::now_ns;
use cupti_sys::{CUcontext, CUgraphExec, CUstream, Cupti, Driver, Error};
use foldhash::HashMap;

use super::gate::{Gate, LONG_WAIT, Mode, SHORT_WAIT};
use super::marker::Marker;
use super::schedule::Schedule;
use crate::{GraphNodes, os};

/// The most graphs. Any more have the nodes of every launch traced.
const MAX_GRAPHS: usize = 1 << 18;
/// Taking the timing code out costs about as much as this many runs with it.
const MIN_RUNS_TO_RESTORE: u64 = 4;
/// While every node is traced, whole graphs only make a later pause cheaper. They are given up once
/// the program's threads have waited for each other at the gate for this long in all.
const MAX_WAITING_WHILE_EXACT: Duration = Duration::from_millis(100);

/// What the session does just now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::hub) enum Phase {
    Running,
    Paused,
    /// A counter pass is under way, which wants CUPTI to do nothing to a graph.
    Suspended,
}

/// What the session's thread must know to make sense of the records.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Event {
    /// This launch of `graph` comes between two markers, which have its correlation id.
    Marking { correlation: u32, graph: u32 },
    /// The driver has taken that launch, and the second marker is next.
    Submitted { correlation: u32, time_ns: i64 },
    /// The second marker could not be launched, so that launch has no record.
    Untimed,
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
    pub(super) gate: Gate,
    state: Mutex<State>,
}

#[derive(Debug)]
struct State {
    phase: Phase,
    share: GraphNodes,
    /// By the address of the handle.
    graphs: HashMap<usize, Graph>,
    events: Vec<Event>,
    waited_while_exact: Duration,
}

#[derive(Debug)]
struct Graph {
    schedule: Schedule,
    has_timing_code: bool,
    marker: Option<Marker>,
    /// How many launches go by before the next try to take the timing code out.
    rest: u64,
}

enum Choice {
    Whole,
    Nodes,
    /// Untraced, between markers.
    Restore(Option<Marker>),
}

impl Sampler {
    /// A paused one. No graph may exist yet, and kernel records must be off.
    pub(super) fn new(
        cupti: &'static Cupti,
        driver: &'static Driver,
        share: GraphNodes,
    ) -> Result<Self, Error> {
        let (graphs, events, waited_while_exact) = Default::default();
        let state = State { phase: Phase::Paused, share, graphs, events, waited_while_exact };
        Ok(Self { cupti, driver, gate: Gate::open(cupti)?, state: state.into() })
    }

    pub(in crate::hub) fn steer(&self, phase: Phase, share: GraphNodes) {
        let mut state = os::lock(&self.state);
        if (state.phase, state.share) != (phase, share) {
            (state.phase, state.share) = (phase, share);
            self.gate.forget_kernel_launches();
        }
    }

    /// The share that was asked for.
    pub(crate) fn share(&self) -> GraphNodes {
        os::lock(&self.state).share
    }

    /// Whether all nodes are traced, whatever the share.
    pub(crate) fn has_given_up(&self) -> bool {
        self.gate.has_given_up()
    }

    /// Turns kernel records on or off.
    pub(in crate::hub) fn want_kernels(&self, on: bool) -> Result<(), Error> {
        self.gate.want_kernels(on)
    }

    pub(crate) fn take_events(&self) -> Vec<Event> {
        std::mem::take(&mut os::lock(&self.state).events)
    }

    /// Prepares CUPTI for a launch. Gives the marker that must follow it, and whether a record of
    /// its whole run is to be kept.
    ///
    /// # Safety
    ///
    /// This thread is entering that call, and will call [`Self::after_launch`].
    pub(super) unsafe fn before_launch(&self, launch: Launch) -> (Option<Marker>, bool) {
        let mut state = os::lock(&self.state);
        let (is_running, is_exact) = (state.phase == Phase::Running, state.is_exact());
        let choice = state.choose(launch.graph.addr());
        drop(state);
        let mut marker = None;
        let mode = match choice {
            Choice::Nodes if is_exact => self.while_exact(|| self.gate.enter(false, LONG_WAIT)),
            Choice::Nodes => self.gate.enter(false, SHORT_WAIT),
            Choice::Restore(known) if self.gate.try_alone() => {
                // SAFETY: as this function requires, and the gate traces graphs whole.
                marker = unsafe { self.mark_start(launch, known) };
                marker.map_or(Mode::Whole, |_| self.gate.stop_tracing())
            }
            Choice::Whole | Choice::Restore(_) => self.gate.enter(true, SHORT_WAIT),
        };
        self.note(launch.graph, mode);
        (marker.filter(|_| mode != Mode::Whole), is_running)
    }

    /// # Safety
    ///
    /// This thread is leaving that call, and `marker` is from [`Self::before_launch`].
    pub(super) unsafe fn after_launch(&self, launch: Launch, marker: Option<Marker>, is_ok: bool) {
        if let Some(marker) = marker {
            let (mode, is_whole) = self.gate.trace_again();
            self.note(launch.graph, mode);
            if is_ok {
                let correlation = launch.correlation;
                self.tell(Event::Submitted { correlation, time_ns: now_ns() });
                // SAFETY: the driver has just accepted that stream and the program's graph.
                if !(is_whole && unsafe { marker.run(self.driver, launch.stream) }) {
                    self.tell(Event::Untimed);
                }
            }
        }
        self.gate.leave();
    }

    /// Runs the graph's marker, which is made if it is not `known`.
    ///
    /// # Safety
    ///
    /// This thread is entering `launch`, with graphs traced whole.
    unsafe fn mark_start(&self, launch: Launch, known: Option<Marker>) -> Option<Marker> {
        let Launch { graph: handle, stream, context, correlation } = launch;
        let mut graph = 0;
        // SAFETY: the program is passing these handles to the driver, and `graph` is a live integer.
        unsafe {
            self.cupti.cuptiGetGraphExecId(handle, &mut graph).ok()?;
            Marker::can_run(self.driver, context, stream).then_some(())?;
        }
        let marker = known.or_else(|| Marker::new(self.driver, context))?;
        os::lock(&self.state).graphs.get_mut(&handle.addr())?.marker = Some(marker);
        self.tell(Event::Marking { correlation, graph });
        // SAFETY: the marker can run on that stream, and the program is launching its graph.
        (marker.is_of(context) && unsafe { marker.run(self.driver, stream) }).then_some(marker)
    }

    fn note(&self, graph: CUgraphExec, mode: Mode) {
        if mode != Mode::Whole
            && let Some(graph) = os::lock(&self.state).graphs.get_mut(&graph.addr())
        {
            graph.has_timing_code = mode == Mode::Nodes;
        }
    }

    fn tell(&self, event: Event) {
        os::lock(&self.state).events.push(event);
    }

    /// It must be followed by [`Self::after_instantiation`].
    pub(super) fn before_instantiation(&self) {
        let is_exact = os::lock(&self.state).is_exact();
        match is_exact {
            true => self.while_exact(|| self.gate.enter_to_instantiate(10 * SHORT_WAIT)),
            false => self.gate.enter_to_instantiate(LONG_WAIT),
        }
    }

    pub(super) fn after_instantiation(&self, made: Option<CUgraphExec>) {
        // A graph that had this address ended with its context, and its marker too.
        made.map(|graph| os::lock(&self.state).graphs.remove(&graph.addr()));
        self.gate.leave();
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

    fn while_exact<T>(&self, enter: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        let (entered, waited) = (enter(), start.elapsed());
        // Less is the time to work the switch, and no wait for another thread.
        if waited > SHORT_WAIT / 4 {
            let mut state = os::lock(&self.state);
            state.waited_while_exact += waited;
            if state.waited_while_exact > MAX_WAITING_WHILE_EXACT {
                self.gate.give_up();
            }
        }
        entered
    }
}

impl State {
    fn is_exact(&self) -> bool {
        self.phase == Phase::Running && self.share == GraphNodes::ALL
    }

    fn choose(&mut self, address: usize) -> Choice {
        if self.graphs.len() >= MAX_GRAPHS && !self.graphs.contains_key(&address) {
            return if self.share == GraphNodes::NONE { Choice::Whole } else { Choice::Nodes };
        }
        let new =
            || Graph { schedule: Schedule::new(), has_timing_code: false, marker: None, rest: 0 };
        let graph = self.graphs.entry(address).or_insert_with(new);
        let until_sample = match self.phase {
            Phase::Running => graph.schedule.count_launch(self.share),
            Phase::Paused => u64::MAX,
            Phase::Suspended if self.share == GraphNodes::NONE => return Choice::Whole,
            Phase::Suspended => return Choice::Nodes,
        };
        graph.rest = graph.rest.saturating_sub(1);
        if until_sample == 0 {
            return Choice::Nodes;
        }
        if !graph.has_timing_code || graph.rest > 0 || until_sample <= MIN_RUNS_TO_RESTORE {
            return Choice::Whole;
        }
        // A try that fails has made the program wait, so the next does not follow at once.
        graph.rest = 2 * MIN_RUNS_TO_RESTORE;
        // In a pause kernel records are off already, and nothing needs timing.
        if self.phase == Phase::Paused { Choice::Nodes } else { Choice::Restore(graph.marker) }
    }
}
