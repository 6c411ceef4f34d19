//! Reads the kernel calls in a file that Inductor generated, and its comments on them.

use foldhash::HashMap;

use super::graph::{operator, words};

/// A comment such as `Source Nodes: [x, y], Original ATen: [aten.relu, aten.sin]`.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Comment<'a> {
    pub sources: &'a str,
    pub operators: &'a str,
}

/// A Triton kernel. Its comments describe the first call, and later calls may be for other lines.
#[derive(Clone, Copy, Default)]
pub(super) struct Definition<'a> {
    pub comment: Comment<'a>,
    /// The last node of its "Graph fragment", whose line Inductor's own map would give.
    pub last_node: &'a str,
    /// How many of its first arguments it both reads and writes.
    in_place: usize,
}

pub(super) enum Callee<'a> {
    /// An operator that Inductor leaves to a library, and the number of its result's buffer.
    Extern { operator: &'a str, buffer: u32 },
    /// A generated kernel, and the numbers of the buffers that it is given or overwrites.
    Triton { definition: Definition<'a>, buffers: Vec<u32> },
}

pub(super) struct Call<'a> {
    pub line: u32,
    pub callee: Callee<'a>,
    pub comment: Comment<'a>,
    pub arguments: &'a str,
}

#[derive(Default)]
pub(super) struct Wrapper<'a> {
    pub is_backward: bool,
    pub calls: Vec<Call<'a>>,
    /// The lines that run a whole partition.
    pub partition_calls: Vec<u32>,
    /// Maps an element's buffer to its tuple's: `buf8 = buf7[0]` maps 8 to 7.
    pub tuples: HashMap<u32, u32>,
}

impl<'a> Wrapper<'a> {
    pub(super) fn parse(text: &'a str) -> Self {
        let is_backward = text.lines().next().is_some_and(|line| line.contains("_backward'"));
        let mut wrapper = Self { is_backward, ..Self::default() };
        let mut definitions = HashMap::<&str, Definition<'_>>::default();
        let mut reused = HashMap::default();
        // What the comments since the last definition or call have said.
        let mut next = Definition::default();
        let (mut defined, mut is_in_graph) = ("", false);
        for (line, text) in (1..).zip(text.lines().map(str::trim)) {
            let (result, value) = text.split_once(" = ").unwrap_or(("", text));
            if text.starts_with('#') {
                next.read_comment(text);
            } else if value.starts_with("async_compile.") {
                defined = result;
                definitions.insert(defined, std::mem::take(&mut next));
            } else if let Some(function) = text.strip_prefix("def ") {
                // Other functions are subgraphs, which number their own buffers.
                is_in_graph = function.starts_with("partition_") || function.starts_with("call(");
                if let Some(definition) = definitions.get_mut(defined).filter(|it| it.in_place == 0)
                    && function.starts_with("triton_")
                {
                    definition.in_place = function.matches("in_out_ptr").count();
                }
            } else if !is_in_graph {
                continue;
            } else if value.starts_with("self.partitions[") {
                wrapper.partition_calls.push(line);
            } else if let Some((new, old)) = buffer(result).zip(words(value).find_map(buffer))
                && (value.ends_with("# reuse") || value.ends_with(']'))
            {
                if value.ends_with(']') { &mut wrapper.tuples } else { &mut reused }
                    .insert(new, old);
            } else if let Some((function, arguments)) = value.split_once('(')
                && let Some(callee) = callee(result, function, arguments, &definitions, &reused)
            {
                let comment = std::mem::take(&mut next).comment;
                wrapper.calls.push(Call { line, callee, comment, arguments });
            }
        }
        wrapper
    }
}

impl<'a> Definition<'a> {
    fn read_comment(&mut self, text: &'a str) {
        if let Some((_, lists)) = text.split_once(" Source Nodes: [") {
            let (sources, operators) = lists.split_once("], Original ATen: ").unwrap_or_default();
            *self = Self { comment: Comment { sources, operators }, ..Self::default() };
        } else if text.contains(" = call_function[") {
            self.last_node = words(text).next().unwrap_or_default();
        }
    }
}

fn callee<'a>(
    result: &str,
    function: &'a str,
    arguments: &str,
    definitions: &HashMap<&str, Definition<'a>>,
    reused: &HashMap<u32, u32>,
) -> Option<Callee<'a>> {
    if let Some(kernel) = function.strip_suffix(".run") {
        let definition = *definitions.get(kernel)?;
        let in_place = words(arguments).take(definition.in_place).filter_map(buffer);
        let overwritten = in_place.filter_map(|buffer| reused.get(&buffer).copied());
        let buffers = words(arguments).filter_map(buffer).chain(overwritten).collect();
        return Some(Callee::Triton { definition, buffers });
    }
    let operator = match function.strip_prefix("extern_kernels.") {
        Some(name) => name.trim_start_matches("bias_"),
        None => operator(function.strip_prefix("torch.ops.")?),
    };
    let out = || buffer(words(arguments.rsplit_once("out=")?.1).next()?);
    Some(Callee::Extern { operator, buffer: buffer(result).or_else(out)? })
}

fn buffer(name: &str) -> Option<u32> {
    name.strip_prefix("buf")?.parse().ok()
}
