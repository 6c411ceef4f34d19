//! Works out which node of the post-grad graph each kernel call is for.
//!
//! Inductor numbers its buffers as it lowers the nodes. So calls of library operators, sorted by
//! their result's buffer, are in the graph's order, however they were scheduled. Those calls in
//! turn narrow down the nodes that each Triton call can be for. A call gets a source line only if
//! all its candidate nodes have the same one.

use std::ops::RangeInclusive;

use foldhash::HashMap;

use super::graph::{Graph, operator, words};
use super::wrapper::{Call, Callee, Definition, Wrapper};

/// Matrix products. One may be lowered to another, as a 1×1 convolution is to `mm`.
const PRODUCTS: [&str; 5] = ["mm", "addmm", "bmm", "baddbmm", "convolution"];

/// A call of a library operator.
struct Extern<'a> {
    call: &'a Call<'a>,
    operator: &'a str,
    buffer: u32,
    /// The graph's inputs among its arguments.
    inputs: Vec<&'a str>,
    /// Its node is one of these.
    nodes: RangeInclusive<usize>,
}

struct Matcher<'a, 'g> {
    graph: &'a Graph<'g>,
    wrapper: &'a Wrapper<'a>,
    /// In the order of their buffers.
    externs: Vec<Extern<'a>>,
    /// For each node, the input that it may be a view of.
    viewed: Vec<Option<&'a str>>,
    /// The nodes of each target.
    alike: HashMap<&'a str, Vec<usize>>,
}

/// The line of each call whose source is certain, with that source.
pub(super) fn sources<'g>(wrapper: &Wrapper<'_>, graph: &Graph<'g>) -> Vec<(u32, &'g str)> {
    let matcher = Matcher::new(wrapper, graph);
    let externs = matcher.externs.iter().filter_map(|it| {
        let candidates = it.nodes.clone().filter(|node| matcher.fits(it, *node));
        Some((it.call.line, graph.common_source(candidates)?))
    });
    let kernels = wrapper.calls.iter().filter_map(|call| {
        let Callee::Triton { definition, buffers } = &call.callee else { return None };
        Some((call.line, matcher.triton_source(call, definition, buffers)?))
    });
    externs.chain(kernels).collect()
}

impl<'a, 'g> Matcher<'a, 'g> {
    fn new(wrapper: &'a Wrapper<'a>, graph: &'a Graph<'g>) -> Self {
        let mut externs = Vec::from_iter(wrapper.calls.iter().filter_map(|call| {
            let Callee::Extern { operator, buffer } = call.callee else { return None };
            let inputs = words(call.arguments).filter(|it| graph.inputs.contains_key(it)).collect();
            Some(Extern { call, operator, buffer, inputs, nodes: 0..=0 })
        }));
        externs.sort_by_key(|it| it.buffer);
        let mut matcher = Self {
            graph,
            wrapper,
            externs: Vec::new(),
            viewed: Vec::new(),
            alike: HashMap::default(),
        };
        for (index, node) in graph.nodes.iter().enumerate() {
            // Treat every operator but a product as a possible view. A false view only adds
            // candidates.
            let first = words(node.arguments).next();
            let first = first.filter(|_| !PRODUCTS.contains(&operator(node.target)));
            matcher.viewed.push(first.and_then(|name| matcher.input_behind(name)));
            matcher.alike.entry(node.target).or_default().push(index);
        }
        matcher.externs = matcher.order(externs).unwrap_or_default();
        matcher
    }

    fn input_behind(&self, name: &'a str) -> Option<&'a str> {
        match self.graph.by_name.get(name) {
            Some(node) => *self.viewed.get(*node)?,
            None => Some(name),
        }
    }

    /// Whether a node has the operator and the inputs of a call.
    fn fits(&self, call: &Extern<'_>, node: usize) -> bool {
        let node = &self.graph.nodes[node];
        let operator = operator(node.target);
        let may_be_lowered = || {
            [operator, call.operator].iter().all(|it| PRODUCTS.contains(it))
                && words(call.call.comment.operators).any(|it| it == operator)
        };
        let is_used = |input| words(node.arguments).any(|it| self.input_behind(it) == Some(input));
        (operator == call.operator || may_be_lowered()) && call.inputs.iter().copied().all(is_used)
    }

    /// Gives each call its range of candidate nodes: the earliest and the latest that it can have
    /// while the other calls stay in order. A call that fits no node is left out. If the rest
    /// cannot be put in the graph's order, the result is `None`.
    fn order(&self, calls: Vec<Extern<'a>>) -> Option<Vec<Extern<'a>>> {
        let all = || 0..self.graph.nodes.len();
        let (mut ordered, mut next) = (Vec::new(), 0);
        for call in calls {
            if let Some(first) = all().skip(next).find(|node| self.fits(&call, *node)) {
                ordered.push(Extern { nodes: first..=first, ..call });
                next = first + 1;
            } else if all().any(|node| self.fits(&call, node)) {
                return None;
            }
        }
        let mut nodes = all();
        for call in ordered.iter_mut().rev() {
            call.nodes = *call.nodes.start()..=nodes.rfind(|node| self.fits(call, *node))?;
        }
        Some(ordered)
    }

    fn triton_source(
        &self,
        call: &Call<'_>,
        definition: &Definition<'_>,
        buffers: &[u32],
    ) -> Option<&'g str> {
        let graph = self.graph;
        let model = &graph.nodes[*graph.by_name.get(definition.last_node)?];
        if call.comment == definition.comment && !call.comment.sources.is_empty() {
            return model.source;
        }
        let window = self.window(call, buffers)?;
        // The comment names a backward node as the graph does. It names a forward node as Dynamo
        // did, and by chance the graph may have another node of that name.
        if self.wrapper.is_backward
            && let Some(node) =
                words(call.comment.sources).last().and_then(|it| graph.by_name.get(it))
            && window.contains(node)
            && graph.nodes[*node].target == model.target
        {
            return graph.nodes[*node].source;
        }
        // With other operators, the same code may end in another kind of node.
        (call.comment.operators == definition.comment.operators).then_some(())?;
        let alike = &self.alike[model.target];
        let from_start = &alike[alike.partition_point(|node| node < window.start())..];
        graph.common_source(from_start.iter().copied().take_while(|node| window.contains(node)))
    }

    /// Where a Triton call's last node can be: after what it reads, and not after the library call
    /// whose buffer is the next.
    fn window(&self, call: &Call<'_>, buffers: &[u32]) -> Option<RangeInclusive<usize>> {
        let results = buffers.iter().filter_map(|buffer| {
            let buffer = self.wrapper.tuples.get(buffer).unwrap_or(buffer);
            let index = self.externs.binary_search_by_key(buffer, |it| it.buffer).ok()?;
            Some(self.externs[index].nodes.start() + 1)
        });
        let inputs = words(call.arguments).filter_map(|word| *self.graph.inputs.get(word)?);
        let newest = buffers.iter().max()?;
        let next = self.externs.get(self.externs.partition_point(|it| it.buffer <= *newest));
        Some(
            results.chain(inputs).max().unwrap_or(0)
                ..=next.map_or(usize::MAX, |it| *it.nodes.end()),
        )
    }
}
