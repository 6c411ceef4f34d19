//! Call stacks and host samples from torch.profiler's `python_function` events.
//!
//! A file's events are not sorted, so Python events are first sorted along with its records. If
//! there are any, a second pass goes through the records in time order and tracks the functions
//! that are open on each thread.

mod autograd;
pub mod carried;
mod names;
mod owners;
mod thread;
mod tree;

pub use names::{is_function_name, without_address};

use std::collections::{BTreeMap, BTreeSet};

use cupti_records::{ProcessId, Range, Record, StackId, ThreadId};

use self::autograd::{Forwards, Node};
use self::names::Function;
use self::thread::{Call, Thread};
use self::tree::Tree;

/// The limit on threads per process. The functions of any further threads are left out.
const MAX_THREADS: usize = 1 << 16;

/// Follows the Python functions of one file.
#[derive(Default)]
pub struct Stacks {
    processes: BTreeMap<ProcessId, Process>,
    /// Whether 0 is a real thread id. Otherwise PyTorch uses it for all the threads that ran no
    /// operator, mixed together.
    has_thread_0: bool,
    /// Whether files have paths. Without them, no frame is taken for the user's.
    has_paths: bool,
    /// How many events were left out because their thread is not known.
    pub threadless: u64,
}

struct Process {
    tree: Tree,
    threads: BTreeMap<ThreadId, Thread>,
    forwards: Forwards,
    /// The threads that may be in a call of `backward`.
    callers: BTreeSet<ThreadId>,
    /// The earliest end of a function. Those that start before it were running when profiling began.
    first_end_ns: i64,
}

impl Stacks {
    pub fn new(has_thread_0: bool, has_paths: bool) -> Self {
        Self { has_thread_0, has_paths, ..Self::default() }
    }

    /// Processes the next record in time order and sets its stack. Returns false for a Python
    /// event's placeholder, which is to be dropped. Appends any host samples to `out`.
    pub fn take(&mut self, record: &mut Record, out: &mut Vec<Record>) -> bool {
        let id = record.process();
        let process = self.processes.entry(id).or_insert_with(|| Process::new(id));
        match record {
            Record::RangeOpened(event) => {
                let is_known = event.thread != ThreadId(0) || self.has_thread_0;
                self.threadless += u64::from(!(is_known && process.function(event, out)));
                return false;
            }
            Record::Range(operator) => process.operator(operator, out),
            Record::ApiCall(call) => {
                call.stack = process.stack_at(call.thread, call.span.start_ns(), out);
                process.tree.saw_call(call.stack);
            }
            Record::Allocation(it) => {
                let thread = carried::allocating_thread(it);
                it.origin.stack = thread.and_then(|id| process.stack_at(id, it.time_ns, out));
            }
            _ => {}
        }
        true
    }

    /// Appends the last samples, and the frames and stacks. Returns how often a stack was dropped
    /// because of the limits.
    pub fn finish(self, out: &mut Vec<Record>) -> u64 {
        let mut refused = 0;
        for Process { mut tree, threads, .. } in self.processes.into_values() {
            threads.into_values().for_each(|thread| thread.finish(&mut tree, out));
            refused += tree.refused;
            tree.finish(self.has_paths, out);
        }
        refused
    }
}

impl Process {
    fn new(id: ProcessId) -> Self {
        let (threads, forwards, callers) = Default::default();
        Self { tree: Tree::new(id), threads, forwards, callers, first_end_ns: i64::MAX }
    }

    /// Advances a thread to `time_ns`. A new thread is tracked from here on, unless there are too
    /// many.
    fn advance(
        &mut self,
        id: ThreadId,
        time_ns: i64,
        out: &mut Vec<Record>,
    ) -> Option<&mut Thread> {
        if self.threads.len() >= MAX_THREADS && !self.threads.contains_key(&id) {
            return None;
        }
        let thread = self.threads.entry(id).or_insert_with(|| Thread::new(id, time_ns));
        thread.advance(time_ns, &mut self.tree, out);
        Some(thread)
    }

    /// Enters the function of `event`. Returns false if its thread is not followed.
    fn function(&mut self, event: &Range, out: &mut Vec<Record>) -> bool {
        let was_running = event.span.start_ns() < self.first_end_ns;
        self.first_end_ns = self.first_end_ns.min(event.span.end_ns());
        let function = self.tree.function(&event.name);
        if function.runs_backward() {
            self.callers.insert(event.thread);
        }
        let (id, parent) = carried::function_ids(event);
        let call = Call { function, id, parent, end_ns: event.span.end_ns(), was_running };
        let thread = self.advance(event.thread, event.span.start_ns(), out);
        thread.map(|thread| thread.enter(call)).is_some()
    }

    fn operator(&mut self, operator: &Range, out: &mut Vec<Record>) {
        let (id, start_ns) = (operator.thread, operator.span.start_ns());
        match Node::of(operator) {
            Some(Node::Forward { sequence }) => {
                let stack = self.stack_at(id, start_ns, out);
                self.forwards.insert(sequence, id, stack);
            }
            Some(Node::Backward(link)) => {
                // The node's own operator is inside the engine's, and has the same numbers.
                if self
                    .advance(id, start_ns, out)
                    .is_none_or(|it| link.is_some() && it.node() == link)
                {
                    return;
                }
                let forward = link.and_then(|link| self.forwards.find(link));
                let base = forward.or_else(|| self.own_stack(id));
                let base = base.or_else(|| self.stack_of_caller(start_ns, out));
                if let Some(thread) = self.threads.get_mut(&id) {
                    thread.enter_backward(link, base, operator.span.end_ns());
                }
            }
            None => {}
        }
    }

    fn own_stack(&mut self, id: ThreadId) -> Option<StackId> {
        self.threads.get_mut(&id)?.stack(&mut self.tree)
    }

    fn stack_at(&mut self, id: ThreadId, time_ns: i64, out: &mut Vec<Record>) -> Option<StackId> {
        let thread = self.advance(id, time_ns, out)?;
        if !thread.is_between_backward_nodes() {
            return self.own_stack(id);
        }
        let caller = self.stack_of_caller(time_ns, out)?;
        self.tree.stack(Some(caller), &Function::Backward)
    }

    /// The stack of the thread that is in a call of `backward`, if just one is.
    fn stack_of_caller(&mut self, time_ns: i64, out: &mut Vec<Record>) -> Option<StackId> {
        let mut callers = std::mem::take(&mut self.callers);
        callers.retain(|id| {
            self.advance(*id, time_ns, out).is_some_and(|it| it.is_calling_backward())
        });
        self.callers = callers;
        self.own_stack(*self.callers.first().filter(|_| self.callers.len() == 1)?)
    }
}
