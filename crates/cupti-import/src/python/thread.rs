//! The functions and backward nodes that are open on one thread, and samples of them.

use cupti_records::{HostSample, Name, Record, Span, StackId, ThreadId};

use super::autograd::Link;
use super::names::{Code, Function};
use super::tree::Tree;
use crate::timing;

/// A thread is sampled at each multiple of this on the file's clock.
const PERIOD_NS: i64 = 1_000_000;
/// Deeper calls are left out. Python's own limit is 1,000 unless a program raises it.
const MAX_DEPTH: usize = 4000;

/// One Python event.
pub struct Call {
    pub function: Function,
    pub id: i64,
    pub parent: Option<i64>,
    pub end_ns: i64,
    /// Whether it was running before profiling began.
    pub was_running: bool,
}

pub struct Thread {
    id: ThreadId,
    /// The outermost first. No entry ends after the entry that encloses it.
    open: Vec<Open>,
    first_ns: i64,
    now_ns: i64,
    /// The latest sample, which the next may lengthen.
    sample: Option<HostSample>,
    has_run_backward: bool,
}

struct Open {
    function: Function,
    id: i64,
    end_ns: i64,
    /// Its stack, cached on first use. `Some(None)` means that it has none.
    stack: Option<Option<StackId>>,
    /// For a backward node: its link to the forward operator, and the stack to use as its caller's.
    node: Option<(Option<Link>, Option<StackId>)>,
    /// The class of a module that has been called, and has not reached its `forward` yet.
    class: Option<Name>,
}

impl Thread {
    pub fn new(id: ThreadId, now_ns: i64) -> Self {
        Self {
            id,
            open: Vec::new(),
            first_ns: now_ns,
            now_ns,
            sample: None,
            has_run_backward: false,
        }
    }

    /// Closes what has ended by `time_ns`, and takes the samples until then.
    pub fn advance(&mut self, time_ns: i64, tree: &mut Tree, out: &mut Vec<Record>) {
        while let Some(end_ns) = self.open.last().map(|it| it.end_ns).filter(|it| *it <= time_ns) {
            self.sample_until(end_ns, tree, out);
            self.open.pop();
        }
        self.sample_until(time_ns, tree, out);
    }

    pub fn finish(mut self, tree: &mut Tree, out: &mut Vec<Record>) {
        self.advance(i64::MAX, tree, out);
        out.extend(self.sample.map(Record::from));
    }

    /// Opens a function that starts now.
    pub fn enter(&mut self, Call { mut function, id, parent, end_ns, was_running }: Call) {
        // Rounded times can make a function start before the one before it has ended.
        let is_over =
            |it: &mut Open| it.node.is_none() && it.end_ns < end_ns && Some(it.id) != parent;
        while self.open.pop_if(is_over).is_some() {}

        let mut class = self.open.last().and_then(|it| it.class.clone());
        match &mut function {
            Function::Module(called) => class = Some(called.clone()),
            Function::Python(Code { name, is_first_line, .. }) => {
                *is_first_line &= !was_running;
                if let Some(class) = class.take_if(|_| *name == "forward") {
                    *name = format!("{class}.forward").into();
                }
            }
            // A `forward` inside it is that of a custom autograd function.
            Function::BuiltIn(_) => class = None,
            Function::Other | Function::Backward => {}
        }
        self.push(Open { function, id, end_ns, stack: None, node: None, class });
    }

    /// Opens a backward node that starts now, as if it were called from `base`.
    pub fn enter_backward(&mut self, link: Option<Link>, base: Option<StackId>, end_ns: i64) {
        self.has_run_backward = true;
        let (function, node) = (Function::Backward, Some((link, base)));
        self.push(Open { function, id: -1, end_ns, stack: None, node, class: None });
    }

    fn push(&mut self, mut open: Open) {
        open.end_ns = self.open.last().map_or(open.end_ns, |outer| outer.end_ns.min(open.end_ns));
        if self.open.len() < MAX_DEPTH {
            self.open.push(open);
        }
    }

    /// The backward node that it is directly in.
    pub fn node(&self) -> Option<Link> {
        self.open.last()?.node?.0
    }

    /// Whether it is one of autograd's own threads, with nothing open.
    pub fn is_between_backward_nodes(&self) -> bool {
        self.has_run_backward && self.open.is_empty()
    }

    /// Whether it has called `backward`, and not from within another backward pass.
    pub fn is_calling_backward(&self) -> bool {
        self.open.iter().take_while(|it| it.node.is_none()).any(|it| it.function.runs_backward())
    }

    /// The thread's current stack. Built-in functions are left out, as they are in a recording.
    pub fn stack(&mut self, tree: &mut Tree) -> Option<StackId> {
        let needs_no_caller = |it: &Open| it.stack.is_some() || it.node.is_some();
        let from = self.open.iter().rposition(needs_no_caller).unwrap_or(0);
        let mut stack = None;
        for open in &mut self.open[from..] {
            let caller = open.node.map_or(stack, |(_, base)| base);
            stack = *open.stack.get_or_insert_with(|| match open.function {
                Function::Python(_) | Function::Backward => tree.stack(caller, &open.function),
                _ => caller,
            });
        }
        stack
    }

    /// Samples the thread from now until just before `end_ns`. Its stack does not change in that
    /// time.
    fn sample_until(&mut self, end_ns: i64, tree: &mut Tree, out: &mut Vec<Record>) {
        let (before, last) = (sample_before(self.now_ns), sample_before(end_ns));
        self.now_ns = self.now_ns.max(end_ns);
        if last <= before || self.open.iter().all(|it| it.node.is_some()) {
            return;
        }
        let stack = self.stack(tree);
        // A sample keeps an innermost built-in function. Imported frames have no source text, so
        // nothing else shows that a thread slept or collected garbage.
        let stack = match self.open.last().map(|it| &it.function) {
            Some(innermost @ Function::BuiltIn(_)) => tree.stack(stack, innermost),
            _ => stack,
        };
        let Some(stack) = stack else { return };
        let span = Span::between(self.first_ns.max(before), last);
        let mut new = HostSample::new(tree.process, span, self.id, stack);
        new.count = ((last - before) / PERIOD_NS).try_into().unwrap_or(u32::MAX);
        match &mut self.sample {
            Some(old) if old.stack == stack && old.span.end_ns() == span.start_ns() => {
                old.span = Span::between(old.span.start_ns(), span.end_ns());
                old.count = old.count.saturating_add(new.count);
            }
            old => out.extend(old.replace(new).map(Record::from)),
        }
    }
}

/// The time of the last sample before `time_ns`.
fn sample_before(time_ns: i64) -> i64 {
    time_ns - 1 - timing::in_file(time_ns - 1).rem_euclid(PERIOD_NS)
}
