//! GPU time and idle time by call stack, as a flame graph shows them.

use std::collections::BTreeMap;

use cupti_records::{Frame, Name};
use foldhash::HashMap;

use crate::blame::{Blame, Pools};
use crate::call_tree::{CallTree, MAX_NODES, Node};
use crate::detail::SourceLine;
use crate::groups::others;
use crate::units::Tally;
use crate::views::kernels::Kernels;
use crate::work_name::WorkName;

/// The totals of every stack, summed over processes. They add up to all GPU time and all idle time.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct StackTotals {
    /// For each stack, a row for each name of work that it launched, and one for its idle time.
    pub rows: Vec<StackTotal>,
    tree: CallTree,
}

/// All work with the same name and the same launching stack, or that stack's idle time.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct StackTotal {
    /// A kernel's name, `memcpy HtoD` and the like, `memset` or `(whole graphs)`. Idle time has none.
    pub name: Option<Name>,
    /// The sum of the work's durations.
    pub gpu_ns: i64,
    /// How many times it ran.
    pub launches: u64,
    /// The time in which a GPU idled because the host was in this stack.
    pub idle_ns: i64,
    /// Whether the stack is that of a backward pass.
    pub backward: bool,
    node: Node,
}

impl StackTotals {
    /// The frames of a row's stack, the outermost first. It is empty for time that had no stack.
    ///
    /// Frames that differ only in their process and id are merged into one, so a frame's id
    /// identifies it within one report.
    pub fn frames(&self, row: &StackTotal) -> Vec<&Frame> {
        self.tree.frames_from_outermost(row.node)
    }

    /// The line of the user's code in a row's stack. The `lines` view attributes the row's time to
    /// this line.
    pub fn line(&self, row: &StackTotal) -> Option<SourceLine> {
        SourceLine::of(self.tree.line(row.node), &self.tree)
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Totals {
    pub gpu_ns: i64,
    pub backward_gpu_ns: i64,
    pub launches: u64,
    pub idle_ns: i64,
}

impl Totals {
    pub fn add(&mut self, more: &Self) {
        self.gpu_ns.tally(more.gpu_ns);
        self.backward_gpu_ns.tally(more.backward_gpu_ns);
        self.launches.tally(more.launches);
        self.idle_ns.tally(more.idle_ns);
    }

    pub fn time_ns(&self) -> i64 {
        self.gpu_ns.saturating_add(self.idle_ns)
    }
}

/// The running totals.
#[derive(Clone, Debug, Default)]
pub(crate) struct ByStack {
    /// The GPU time and the number of launches, by stack and work name. The name is `None` unless
    /// totals by name were asked for.
    work: HashMap<(Node, Option<WorkName>), (i64, u64)>,
    idle: HashMap<Blame, i64>,
    /// The totals of work with neither a stack nor a name. In a trace without stacks that is all
    /// work, so it bypasses the map.
    unknown: (i64, u64),
}

impl ByStack {
    #[inline]
    pub fn add_work(&mut self, node: Node, name: Option<WorkName>, duration_ns: i64) {
        self.add_runs(node, name, duration_ns, 1);
    }

    /// Adds work that ran `runs` times, for this long each.
    #[inline]
    pub fn add_runs(&mut self, node: Node, name: Option<WorkName>, duration_ns: i64, runs: u64) {
        let is_unknown = node == Node::default() && name.is_none();
        let (gpu_ns, launches) =
            if is_unknown { &mut self.unknown } else { self.totals(node, name) };
        gpu_ns.tally(duration_ns.saturating_mul(runs.try_into().unwrap_or(i64::MAX)));
        launches.tally(runs);
    }

    #[inline(never)]
    fn totals(&mut self, node: Node, name: Option<WorkName>) -> &mut (i64, u64) {
        let has_room = self.work.len() < MAX_NODES || self.work.contains_key(&(node, name));
        self.work.entry((node, name.filter(|_| has_room))).or_default()
    }

    pub fn add_idle(&mut self, blame: Blame, idle_ns: i64) {
        self.idle.entry(blame).or_default().tally(idle_ns);
    }

    fn work(&self) -> impl Iterator<Item = ((Node, Option<WorkName>), (i64, u64))> {
        let unknown = (Default::default(), self.unknown);
        let all = self.work.iter().map(|(key, totals)| (*key, *totals)).chain([unknown]);
        all.filter(|(_, (_, launches))| *launches > 0)
    }

    /// The totals of each stack that has any.
    pub fn by_node(&self, tree: &CallTree, pools: &Pools) -> BTreeMap<Node, Totals> {
        let mut nodes: BTreeMap<Node, Totals> = BTreeMap::new();
        for ((node, _), (gpu_ns, launches)) in self.work() {
            let backward_gpu_ns = if tree.is_backward(node) { gpu_ns } else { 0 };
            let totals = Totals { gpu_ns, backward_gpu_ns, launches, idle_ns: 0 };
            nodes.entry(node).or_default().add(&totals);
        }
        for (&blame, &idle_ns) in self.idle.iter().filter(|(_, idle_ns)| **idle_ns > 0) {
            pools.divide(blame, idle_ns, |node, ns| {
                nodes.entry(node).or_default().idle_ns.tally(ns)
            });
        }
        nodes
    }

    pub fn into_totals(self, tree: CallTree, pools: &Pools, kernels: &Kernels) -> StackTotals {
        let row = |node, name, gpu_ns, launches, idle_ns| StackTotal {
            name,
            gpu_ns,
            launches,
            idle_ns,
            backward: tree.is_backward(node),
            node,
        };
        let work = self.work().map(|((node, name), (gpu_ns, launches))| {
            row(node, Some(name.map_or_else(others, |it| it.text(kernels))), gpu_ns, launches, 0)
        });
        let idle = self.by_node(&tree, pools).into_iter().filter(|(_, it)| it.idle_ns > 0);
        let mut rows =
            Vec::from_iter(work.chain(idle.map(|(at, it)| row(at, None, 0, 0, it.idle_ns))));
        rows.sort_by(|a, b| (a.node, &a.name).cmp(&(b.node, &b.name)));
        StackTotals { rows, tree }
    }
}
