//! GPU time and idle time by the user's line, and by function.

use std::collections::BTreeMap;

use cupti_records::{Frame, Name};
use foldhash::HashMap;

use crate::blame::Weights;
use crate::call_tree::{CallTree, Line, Location, Node};
use crate::graphs::Estimates;
use crate::groups::ranked;
use crate::stack_totals::Totals;
use crate::table::row;
use crate::units::{ratio, total};

row! {
    /// One line of the user's code. The row with no file and no function holds all time that has no
    /// such line.
    pub struct LineRow {
        /// The sum of the durations of the kernels, copies and sets that it launched.
        gpu_ns: i64 => Nanoseconds "GPU time",
        /// Half the width of the 95% interval of that time, if it is estimated from samples of
        /// graphs.
        error_ns: Option<i64> => Nanoseconds "±",
        /// That time's part of all lines' time.
        share: f64 => Fraction "share",
        /// The time in which a GPU idled because the host was here.
        idle_ns: i64 => Nanoseconds "idle",
        /// The part of the GPU time that is the backward pass of its operators.
        backward_gpu_ns: i64 => Nanoseconds "backward",
        /// How many kernels, copies and sets it launched.
        launches: u64 => Count "launches",
        /// The source file.
        file: Option<Name> => Path "line",
        /// The line in that file.
        line: Option<u32> => Id,
        /// The function that it is in.
        function: Option<Name> => Detail "function",
        /// The library function beneath it that holds most of its GPU and idle time.
        inside: Option<Name> => Detail "inside",
        /// Its text.
        source: Option<Name> => Source "source",
    }
}

row! {
    /// One function, in the user's code or in a library. The row with no name and no file holds all
    /// time that has no stack.
    pub struct FunctionRow {
        /// The GPU time of the work launched in it, or in whatever it calls. Recursion counts once.
        total_gpu_ns: i64 => Nanoseconds "total GPU",
        /// The GPU time of the work for which it is the innermost function.
        own_gpu_ns: i64 => Nanoseconds "own GPU",
        /// The time in which a GPU idled because the host was in it, or in whatever it calls.
        idle_ns: i64 => Nanoseconds "idle",
        /// The part of the total that is the backward pass of its operators.
        backward_gpu_ns: i64 => Nanoseconds "backward",
        /// How many kernels, copies and sets the total is of.
        launches: u64 => Count "launches",
        /// Its qualified name.
        function: Option<Name> => Text "function",
        /// Its source file.
        file: Option<Name> => Path "file",
        /// The line on which it begins.
        function_line: Option<u32> => Id,
        /// The executable or shared library that holds it, for native code.
        binary: Option<Name> => Path "binary",
        /// Whose code it is: `user`, `library` or `generated`.
        owner: Option<&'static str> => Detail "owner",
    }
}

/// The library function called from a line that has more than half of the total time of `nodes`, if
/// there is one.
pub(crate) fn mostly_inside(
    nodes: impl IntoIterator<Item = (Node, i64)>,
    tree: &CallTree,
) -> Option<Name> {
    let weights = Weights::from_iter(nodes.into_iter().map(|(node, ns)| (tree.inside(node), ns)));
    let all_ns = weights.total();
    weights.heaviest().filter(|(_, time_ns)| *time_ns > all_ns / 2)?.0
}

pub(crate) fn line_rows(
    by_node: &BTreeMap<Node, Totals>,
    tree: &CallTree,
    estimates: &Estimates,
) -> Vec<LineRow> {
    let all_ns = total(by_node.values().map(|totals| totals.gpu_ns));
    let mut lines: BTreeMap<Line, (Totals, Vec<(Node, i64)>)> = BTreeMap::new();
    for (&node, totals) in by_node {
        let (sum, nodes) = lines.entry(tree.line(node)).or_default();
        sum.add(totals);
        nodes.push((node, totals.time_ns()));
    }
    let rows = lines.into_iter().map(|(id, (totals, nodes))| {
        let Location { file, line, function } = tree.location(id);
        LineRow {
            gpu_ns: totals.gpu_ns,
            error_ns: estimates.line_error_ns(id),
            share: ratio(totals.gpu_ns, all_ns),
            idle_ns: totals.idle_ns,
            backward_gpu_ns: totals.backward_gpu_ns,
            launches: totals.launches,
            file,
            line,
            function,
            inside: mostly_inside(nodes, tree),
            source: tree.source(id),
        }
    });
    ranked(rows, |row| row.gpu_ns.saturating_add(row.idle_ns))
}

#[derive(Debug, Default)]
struct Function<'a> {
    frame: Option<&'a Frame>,
    totals: Totals,
    own_gpu_ns: i64,
    /// The stack that was last added, so that a recursive function counts each stack once.
    counted: Option<Node>,
}

/// Returns the functions, and for each frame the index of its function. Function 0 holds the time
/// that has no stack.
fn functions(tree: &CallTree) -> (Vec<Function<'_>>, Vec<usize>) {
    let name = |it: &Frame| (it.function.clone(), it.file.clone(), it.binary.clone());
    // Before Python 3.11 a method's name lacks its class, so only its first line tells it apart.
    // A frame that lacks that line goes with the first function of its name.
    let mut first_lines = HashMap::default();
    for frame in tree.all_frames().filter(|frame| frame.function_line.is_some()) {
        first_lines.entry(name(frame)).or_insert(frame.function_line);
    }
    let (mut functions, mut indices) = (vec![Function::default()], HashMap::default());
    let of_frames = tree.all_frames().map(|frame| {
        let first_line = frame.function_line.or_else(|| *first_lines.get(&name(frame))?);
        let index = *indices.entry((name(frame), first_line)).or_insert(functions.len());
        functions.resize_with(functions.len().max(index + 1), Function::default);
        if functions[index].frame.is_none_or(|known| known.function_line.is_none()) {
            functions[index].frame = Some(frame);
        }
        index
    });
    let of_frames = of_frames.collect();
    (functions, of_frames)
}

pub(crate) fn function_rows(by_node: &BTreeMap<Node, Totals>, tree: &CallTree) -> Vec<FunctionRow> {
    let (mut functions, of_frames) = functions(tree);
    for (&node, totals) in by_node {
        let frames = tree.frames(node).filter(|(_, frame)| frame.function != Frame::BACKWARD);
        let mut indices = frames.map(|(frame, _)| of_frames[frame]);
        let innermost = indices.next().unwrap_or(0);
        let own_gpu_ns = &mut functions[innermost].own_gpu_ns;
        *own_gpu_ns = own_gpu_ns.saturating_add(totals.gpu_ns);
        for index in indices.chain([innermost]) {
            if functions[index].counted.replace(node) != Some(node) {
                functions[index].totals.add(totals);
            }
        }
    }
    let rows = functions.iter().filter(|it| it.counted.is_some()).map(|it| FunctionRow {
        total_gpu_ns: it.totals.gpu_ns,
        own_gpu_ns: it.own_gpu_ns,
        idle_ns: it.totals.idle_ns,
        backward_gpu_ns: it.totals.backward_gpu_ns,
        launches: it.totals.launches,
        function: it.frame.and_then(|frame| Location::of(frame).function),
        file: it.frame.and_then(|frame| frame.file.clone()),
        function_line: it.frame.and_then(|frame| frame.function_line),
        binary: it.frame.and_then(|frame| frame.binary.clone()),
        owner: it.frame.map(|frame| frame.owner.label()),
    });
    ranked(rows, |row| (row.total_gpu_ns, row.idle_ns))
}
