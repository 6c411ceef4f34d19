//! Buffers a process's launches, one window at a time, and divides them into steps whose times are
//! those of the GPU work.

use std::collections::VecDeque;

use cupti_records::{Span, Work};

use super::Step;
use super::classifier::make_graph;
use super::launch::{Content, Launch, Progress, Roles};
use super::loops::{Loops, StepLaunches};
use super::step_at::StepAt;
use crate::call_tree::CallTree;

/// Once the step is known, a window is this small, so that it stays in the processor's cache.
const SHORT_WINDOW: usize = 1 << 13;
/// How many graphs can run concurrently and still have their nodes merged into one launch each.
const RUNNING_GRAPHS: usize = 8;
/// A step begins at the earliest GPU start among its first this many launches, which may be on
/// different streams.
const FIRST_LAUNCHES: usize = 4;

#[derive(Debug)]
enum Divider {
    Loops(Loops),
    StepAt(StepAt),
}

#[derive(Debug)]
pub(super) struct Inferred {
    divider: Divider,
    launches: Vec<Launch>,
    /// The limit on buffered launches, and the number at which the buffer is next divided into
    /// steps.
    max_window: usize,
    window: usize,
    /// Whether `launches` begin with a step that was carried over from the previous window.
    continues: bool,
    /// The correlation id of the last launch, and those of the last graphs with their indices.
    last_correlation: u64,
    graphs: VecDeque<(u64, usize)>,
    /// When the last traced call was made, and the stream of the last launch.
    last_call_ns: Option<i64>,
    last_stream: u32,
    /// A memset that came after the last launch: its stream, its start, and the progress before it.
    /// The next launch on that stream takes over these times.
    helper: Option<(u32, i64, Progress)>,
    /// Host events, such as a sync, each with the role that it gives to the next launch.
    pending_roles: Vec<(i64, Roles)>,
    /// When the host was in an optimizer's range.
    updates: Vec<Span>,
    steps: Vec<Step>,
    max_steps: usize,
    pub is_cut_short: bool,
}

impl Inferred {
    pub fn new(window: usize, max_steps: usize, has_step_at: bool) -> Self {
        Self {
            divider: match has_step_at {
                true => Divider::StepAt(StepAt::default()),
                false => Divider::Loops(Loops::new(window)),
            },
            launches: Vec::new(),
            max_window: window,
            window,
            continues: false,
            last_correlation: 0,
            graphs: VecDeque::new(),
            last_call_ns: None,
            last_stream: 0,
            helper: None,
            pending_roles: Vec::new(),
            updates: Vec::new(),
            steps: Vec::new(),
            max_steps,
            is_cut_short: false,
        }
    }

    /// Whether later launches can no longer change its steps.
    #[inline]
    pub fn is_done(&self) -> bool {
        self.is_cut_short && !matches!(&self.divider, Divider::Loops(it) if it.may_only_set_up())
    }

    /// Gives `role` to the first launch that the host makes from `time_ns` on.
    pub fn mark_next_launch(&mut self, time_ns: i64, role: Roles) {
        // Bound the memory by dropping entries from the middle. Between two launches, one wait is
        // as good as many.
        if self.pending_roles.len() >= 2 * self.max_window {
            self.pending_roles.drain(self.max_window..self.max_window * 3 / 2);
        }
        self.pending_roles.push((time_ns, role));
    }

    pub fn observe_update(&mut self, span: Span) {
        if self.updates.len() < self.max_window {
            self.updates.push(span);
        }
    }

    /// Takes the launch of `work`, which is a node or a run of `graph` if there is one.
    #[inline]
    pub fn observe(
        &mut self,
        work: &Work,
        (mut launch, is_helper): (Launch, bool),
        graph: Option<u32>,
        tree: &CallTree,
    ) {
        let correlation = work.origin.correlation;
        if let Some(index) = self.graph_of(correlation) {
            return self.launches[index].absorb(&launch);
        }
        if is_helper && graph.is_none() {
            // Helper work is not a launch of its own. A memset belongs to the kernel after it, and
            // any other helper to the kernel before it.
            if launch.kernels == 0 && self.helper.is_none() {
                self.helper = Some((work.stream, launch.start_ns, launch.before));
            }
            return;
        }
        if self.launches.len() >= self.window {
            self.divide(None, tree);
        }
        if let Some((_, start_ns, before)) = self.helper.take().filter(|it| it.0 == work.stream) {
            (launch.start_ns, launch.before) = (start_ns, before);
        }
        if graph.is_some() {
            make_graph(&mut launch, graph);
            self.remember_graph(correlation, self.launches.len());
        }
        self.set_launch_time(work, &mut launch);
        self.last_correlation = correlation;
        self.launches.push(launch);
    }

    /// Sets the launch time by which `launch` is sorted. Work whose launch call is not in the trace
    /// stays after the work that started before it.
    #[inline]
    fn set_launch_time(&mut self, work: &Work, launch: &mut Launch) {
        let changes_stream = std::mem::replace(&mut self.last_stream, work.stream) != work.stream;
        if work.origin.launch.is_none() {
            launch.launch_ns = self.last_call_ns.unwrap_or(launch.launch_ns);
            launch.roles.set(Roles::UNORDERED, changes_stream);
        } else if self.last_call_ns.replace(launch.launch_ns).is_none() {
            for earlier in &mut self.launches {
                earlier.launch_ns = earlier.launch_ns.min(launch.launch_ns);
            }
        }
    }

    /// The index of an earlier launch with this correlation id. A launch that produces several
    /// operations is a graph launch, and is marked as one.
    #[inline]
    fn graph_of(&mut self, correlation: u64) -> Option<usize> {
        if correlation == 0 {
            return None;
        }
        let known = self.graphs.iter().rfind(|graph| graph.0 == correlation).map(|graph| graph.1);
        if known.is_some() || correlation != self.last_correlation {
            return known;
        }
        let index = self.launches.len().checked_sub(1)?;
        make_graph(&mut self.launches[index], None);
        self.remember_graph(correlation, index);
        Some(index)
    }

    fn remember_graph(&mut self, correlation: u64, index: usize) {
        if self.graphs.len() == RUNNING_GRAPHS {
            self.graphs.pop_front();
        }
        self.graphs.push_back((correlation, index));
    }

    /// Returns all the steps. `end` is the process's progress at the end of the trace.
    pub fn finish(&mut self, end: Progress, tree: &CallTree) -> Vec<Step> {
        self.divide(Some(end), tree);
        let mut steps = std::mem::take(&mut self.steps);
        steps.iter_mut().zip(0..).for_each(|(step, number)| step.number = number);
        steps
    }

    /// Turns the buffered launches into steps. Unless this is the `end` of the trace, the last
    /// launches stay in the buffer.
    #[cold]
    fn divide(&mut self, end: Option<Progress>, tree: &CallTree) {
        self.put_in_order();
        let mut launches = std::mem::take(&mut self.launches);
        let mut pieces = match &mut self.divider {
            Divider::Loops(loops) => {
                let was_set_up = loops.may_only_set_up();
                let pieces = loops.divide(&launches, (self.continues, end.is_some()), tree);
                if was_set_up && loops.longest_pass().is_some() {
                    (self.steps, self.is_cut_short) = Default::default();
                }
                pieces
            }
            Divider::StepAt(step_at) => step_at.divide(&launches, self.continues),
        };
        let mut kept = launches.len();
        if end.is_none() {
            // Keep the last two steps. The last is incomplete, and work of the one before it may
            // still arrive from another stream.
            let last = pieces.iter().rev().take(2).map(|piece| piece.launches.start);
            let start =
                last.filter(|start| launches.len() - start <= self.max_window * 3 / 4).min();
            let done = pieces.last().map_or(0, |last| last.launches.end);
            kept = start.unwrap_or(done.max(launches.len().saturating_sub(self.max_window / 2)));
            kept = kept.min(launches.len().saturating_sub(1));
            self.continues = start.is_some();
            pieces.retain(|piece| piece.launches.start < kept);
        }
        self.add_steps(&launches, &pieces, end);
        launches.drain(..kept);
        let longest = match &self.divider {
            Divider::Loops(loops) => loops.longest_pass().filter(|_| !pieces.is_empty()),
            Divider::StepAt(_) => None,
        };
        let short = longest.map(|length| launches.len() + SHORT_WINDOW.max(16 * length));
        self.window = short.map_or(self.max_window, |short| short.min(self.max_window));
        self.launches = launches;
        (self.last_correlation, self.graphs) = Default::default();
    }

    /// Sorts the launches into the host's order, which repeats exactly, unlike the order in which
    /// streams run. Then applies the pending roles.
    fn put_in_order(&mut self) {
        if !self.launches.is_sorted_by_key(|launch| launch.launch_ns) {
            self.launches.sort_by_key(|launch| launch.launch_ns);
        }
        let launches = &mut self.launches[..];
        let next =
            |launches: &[Launch], time_ns| launches.partition_point(|it| it.launch_ns < time_ns);
        self.pending_roles.retain(|&(time_ns, role)| {
            let at = next(launches, time_ns);
            launches.get_mut(at).map(|launch| launch.roles |= role).is_none()
        });
        self.updates.retain(|span| {
            let inside = next(launches, span.start_ns())..next(launches, span.end_ns());
            let goes_on = inside.end == launches.len();
            launches[inside].iter_mut().for_each(|launch| launch.roles |= Roles::OPTIMIZER);
            goes_on
        });
    }

    /// Adds a step for each of `pieces`. A step lasts until the next begins, and has the work that
    /// starts in that time.
    fn add_steps(&mut self, launches: &[Launch], pieces: &[StepLaunches], end: Option<Progress>) {
        let (mut passed, mut latest_ns) = (0, i64::MIN);
        // A copy on another stream may run while earlier steps still do. It does not begin its step.
        let mut boundary = |at: usize| {
            let before = launches[passed.min(at)..at].iter().map(|launch| launch.start_ns);
            (passed, latest_ns) = (at, before.fold(latest_ns, i64::max));
            let later =
                launches[at..].iter().take(SHORT_WINDOW).filter(|it| it.start_ns > latest_ns);
            later
                .take(FIRST_LAUNCHES)
                .min_by_key(|it| it.start_ns)
                .map(|it| (it.start_ns, it.before))
        };
        for (index, piece) in pieces.iter().enumerate() {
            let Some((start_ns, before)) = boundary(piece.launches.start) else { break };
            let is_followed = end.is_none() || index + 1 < pieces.len();
            let next = boundary(piece.launches.end);
            let Some(after) = next.map(|next| next.1).or(end) else { break };
            let end_ns = next.filter(|_| is_followed).map_or(after.end_ns, |next| next.0);
            // If one stream runs far behind another, a whole iteration may run during an earlier
            // one. It then gets no step.
            if end_ns <= start_ns || self.steps.last().is_some_and(|it| it.span.end_ns() > start_ns)
            {
                continue;
            }
            if self.steps.len() == self.max_steps {
                self.is_cut_short = true;
                break;
            }
            self.steps.push(Step {
                gpu: Span::new(start_ns, after.end_ns),
                busy_ns: (after.busy_ns - before.busy_ns).max(0),
                kernels: after.kernels.saturating_sub(before.kernels),
                content: Content::of(&launches[piece.launches.clone()]),
                cycle: piece.cycle as u8,
                stands_apart: piece.stands_apart,
                ..Step::new(0, Span::between(start_ns, end_ns))
            });
        }
    }
}
