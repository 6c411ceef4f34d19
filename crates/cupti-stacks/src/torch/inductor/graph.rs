//! Reads the post-grad graph as `GraphModule.print_readable` prints it:
//!
//! ```text
//! # File: /app/model.py:7 in forward, code: x = x @ w
//! mm: "f32[8, 8][8, 1]cuda:0" = torch.ops.aten.mm.default(x, w);  x = w = None
//! ```

use foldhash::HashMap;

/// An operator in the graph. Graph inputs are not nodes.
pub(super) struct Node<'a> {
    /// Such as `torch.ops.aten.mm.default`.
    pub target: &'a str,
    pub arguments: &'a str,
    /// What follows `File: ` in the comment above it.
    pub source: Option<&'a str>,
}

/// The nodes in the order in which Inductor lowers them.
#[derive(Default)]
pub(super) struct Graph<'a> {
    pub nodes: Vec<Node<'a>>,
    pub by_name: HashMap<&'a str, usize>,
    /// Each input, with the first node that uses it.
    pub inputs: HashMap<&'a str, Option<usize>>,
}

impl<'a> Graph<'a> {
    pub(super) fn parse(text: &'a str) -> Self {
        let (mut graph, mut source) = (Self::default(), None);
        // Subgraphs follow the `return`, and use the same names again.
        for line in text.lines().map(str::trim).take_while(|line| !line.starts_with("return ")) {
            if line.starts_with('#') {
                source = line.split_once(" File: ").map(|(_, source)| source);
            } else if let Some(inputs) = line.strip_prefix("def forward(self") {
                let outside_quotes = inputs.split('"').step_by(2);
                graph.inputs.extend(outside_quotes.flat_map(words).map(|input| (input, None)));
            } else if let Some((result, call)) = line.split_once(" = ") {
                let name = result.split(':').next().unwrap_or_default();
                let call = call.split(";  ").next().unwrap_or_default();
                let (target, arguments) = call.split_once('(').unwrap_or(("", call));
                let index = graph.nodes.len();
                for word in words(arguments) {
                    if let Some(first_user) = graph.inputs.get_mut(word) {
                        first_user.get_or_insert(index);
                    }
                }
                graph.by_name.insert(name, index);
                graph.nodes.push(Node { target, arguments, source });
            }
        }
        graph
    }

    /// The source of `nodes`, if they all have the same one.
    pub(super) fn common_source(&self, mut nodes: impl Iterator<Item = usize>) -> Option<&'a str> {
        let source = self.nodes[nodes.next()?].source?;
        nodes.all(|node| self.nodes[node].source == Some(source)).then_some(source)
    }
}

/// The `mm` of `torch.ops.aten.mm.default`.
pub(super) fn operator(target: &str) -> &str {
    target.rsplit('.').nth(1).unwrap_or_default()
}

/// The names and numbers in `text`.
pub(super) fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter: char| !letter.is_alphanumeric() && letter != '_')
        .filter(|it| !it.is_empty())
}
