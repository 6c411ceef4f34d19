//! The stacks of all processes as one tree, in which equal stacks are one node.
//!
//! Each rank of a job has its own frame and stack ids for the same code. Merging equal stacks makes
//! the totals of a node, or of a source line, sums over all processes.

use std::iter;

use cupti_records::{CallStacks, Frame, FrameId, Name, Owner, Record, Stack, StackId};
use foldhash::fast::RandomState;
use foldhash::{HashMap, HashSet};
use indexmap::IndexMap;

use crate::ShortPaths;
use crate::groups::MAX_GROUPS;

/// The limit on nodes. Once it is reached, new stacks are treated as having no stack.
pub(crate) const MAX_NODES: usize = 1 << 19;
/// Frames further out than this are left off a stack.
const MAX_DEPTH: u32 = 4096;

/// Functions that only forward a call. [`is_wrapper`] also accepts special methods and nested
/// functions.
const WRAPPERS: &[&str] =
    &["_wrapped_call_impl", "_call_impl", "_fn", "decorate_context", "inner", "wrapped", "wrapper"];

/// One stack. The default is no stack, and the root of the tree.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Node(u32);

impl Node {
    /// A dense index, for tables by node. The empty stack has index 0.
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// One line of the user's code. The default is no line.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Line(u32);

/// The file, line number and function of a [`Line`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Location {
    pub file: Option<Name>,
    pub line: Option<u32>,
    pub function: Option<Name>,
}

impl Location {
    pub fn of(frame: &Frame) -> Self {
        let function = Some(frame.function.clone()).filter(|name| !name.is_empty());
        Self { file: frame.file.clone(), line: frame.line, function }
    }

    /// Such as `train.py:51`.
    pub fn brief(&self, paths: &ShortPaths) -> Option<String> {
        let file = self.file.as_ref().map(|file| paths.with_line(file, self.line));
        file.or_else(|| self.function.as_ref().map(Name::to_string))
    }
}

/// Two frames are equal if they have the same location, owner and binary and, for code with no line
/// number, the same address.
type FrameKey = (Location, Owner, Option<Name>, Option<u64>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct NodeKey {
    parent: Node,
    frame: usize,
    line: Line,
    backward: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Derived {
    depth: u32,
    /// The index of the frame that [`CallTree::inside`] returns, and whether that frame is not a
    /// wrapper.
    inside: Option<(usize, bool)>,
}

/// The merged tree. [`Stacks`] maps the trace's stack ids to its nodes.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct CallTree {
    frames: IndexMap<FrameKey, Frame, RandomState>,
    /// Each line of the user's code, with its source text.
    lines: IndexMap<Location, Option<Name>, RandomState>,
    nodes: IndexMap<NodeKey, Derived, RandomState>,
}

impl CallTree {
    #[inline]
    fn get(&self, node: Node) -> Option<(&NodeKey, &Derived)> {
        self.nodes.get_index((node.0 as usize).checked_sub(1)?)
    }

    /// The user's line in a stack.
    #[inline]
    pub fn line(&self, node: Node) -> Line {
        self.get(node).map(|(key, _)| key.line).unwrap_or_default()
    }

    pub fn is_backward(&self, node: Node) -> bool {
        self.get(node).is_some_and(|(key, _)| key.backward)
    }

    /// The library function that the user's line calls: the outermost one that is not a wrapper. If
    /// the stack is in a garbage collection, that is returned instead of the function that it
    /// interrupted.
    pub fn inside(&self, node: Node) -> Option<Name> {
        let (_, derived) = self.get(node).filter(|(key, _)| key.line != Line::default())?;
        Some(self.frames[derived.inside?.0].function.clone())
    }

    /// The frames of a stack from the innermost outwards, each with an index that equal ones share.
    pub fn frames(&self, node: Node) -> impl Iterator<Item = (usize, &Frame)> {
        let keys = iter::successors(self.get(node), |(key, _)| self.get(key.parent));
        keys.map(|(key, _)| (key.frame, &self.frames[key.frame]))
    }

    pub fn frames_from_outermost(&self, node: Node) -> Vec<&Frame> {
        let mut frames = Vec::from_iter(self.frames(node).map(|(_, frame)| frame));
        frames.reverse();
        frames
    }

    /// The frames of a stack from the innermost outwards, each with the node of its caller.
    pub fn calls(&self, node: Node) -> impl Iterator<Item = (Node, &Frame)> {
        let keys = iter::successors(self.get(node), |(key, _)| self.get(key.parent));
        keys.map(|(key, _)| (key.parent, &self.frames[key.frame]))
    }

    /// Every frame, in the order of its index.
    pub fn all_frames(&self) -> impl Iterator<Item = &Frame> {
        self.frames.values()
    }

    /// Whether every frame's line is just the first line of its function, as in traces from
    /// torch.profiler.
    pub fn has_only_first_lines(&self) -> bool {
        let mut frames = self.all_frames().filter(|it| it.function_line.is_some()).peekable();
        frames.peek().is_some()
            && frames.all(|it| it.line == it.function_line && it.source.is_none())
    }

    fn entry(&self, line: Line) -> Option<(&Location, &Option<Name>)> {
        self.lines.get_index((line.0 as usize).checked_sub(1)?)
    }

    pub fn location(&self, line: Line) -> Location {
        self.entry(line).map(|(location, _)| location.clone()).unwrap_or_default()
    }

    pub fn source(&self, line: Line) -> Option<Name> {
        self.entry(line)?.1.clone()
    }

    fn add(&mut self, parent: Node, stack: &Stack, stacks: &CallStacks) -> Node {
        let above = self.get(parent).map_or(Derived { depth: 0, inside: None }, |(_, it)| *it);
        let Some(frame) = stacks.frame(stack.frame) else { return parent };
        let (parent, depth) =
            if above.depth < MAX_DEPTH { (parent, above.depth + 1) } else { (Node::default(), 1) };
        let line = self.add_line(stack.user_frame, stacks);
        let address = frame.address.filter(|_| frame.line.is_none());
        let entry =
            self.frames.entry((Location::of(frame), frame.owner, frame.binary.clone(), address));
        let index = entry.index();
        entry.or_insert_with(|| frame.clone());

        let is_nameless = frame.function.is_empty() || frame.function == Frame::BACKWARD;
        let inside = match above.inside {
            _ if stack.user_frame == Some(stack.frame) => None,
            _ if frame.function == Frame::GARBAGE_COLLECTION => Some((index, true)),
            Some((_, true)) => above.inside,
            _ if is_nameless => above.inside,
            _ => Some((index, !is_wrapper(&frame.function))),
        };
        let key = NodeKey { parent, frame: index, line, backward: stack.backward };
        Node(self.nodes.insert_full(key, Derived { depth, inside }).0 as u32 + 1)
    }

    fn add_line(&mut self, frame: Option<FrameId>, stacks: &CallStacks) -> Line {
        let Some(frame) = frame.and_then(|id| stacks.frame(id)) else { return Line::default() };
        let entry = self.lines.entry(Location::of(frame));
        let line = Line(entry.index() as u32 + 1);
        let source = entry.or_default();
        *source = source.take().or_else(|| frame.source.clone());
        line
    }
}

/// Whether a library's function of this name only passes a call on, as `Module._call_impl` does.
pub fn is_wrapper(function: &str) -> bool {
    let name = function.rsplit('.').next().unwrap_or(function);
    name.starts_with("__")
        || name.starts_with('<')
        || function.contains("<locals>")
        || WRAPPERS.contains(&name)
}

/// Maps the trace's stack ids to the nodes of a [`CallTree`]. A stack is added to the tree when it
/// is first looked up.
#[derive(Debug, Default)]
pub(crate) struct Stacks {
    pub tree: CallTree,
    described: CallStacks,
    nodes: HashMap<StackId, Node>,
    files: HashSet<Name>,
    is_full: bool,
}

impl Stacks {
    /// Takes a frame, a stack or the end of a process.
    pub fn observe(&mut self, record: &Record) {
        self.described.observe(record);
        if let Record::Frame(frame) = record {
            self.files.extend(frame.file.clone().filter(|_| self.files.len() < MAX_GROUPS));
        }
    }

    /// The short forms of the paths of all frames in the trace, including frames that are not in
    /// the tree.
    pub fn paths(&self) -> ShortPaths {
        ShortPaths::new(self.files.iter().cloned())
    }

    /// Whether the trace has described no stack.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.described.is_empty()
    }

    /// Whether a memory limit was reached, so that some stacks are treated as having no stack.
    pub fn is_cut_short(&self) -> bool {
        self.is_full || self.described.forgotten() > 0
    }

    #[inline]
    pub fn node(&mut self, id: Option<StackId>) -> Node {
        let Some(id) = id else { return Node::default() };
        self.nodes.get(&id).copied().unwrap_or_else(|| self.add(id))
    }

    #[inline]
    pub fn line(&mut self, id: Option<StackId>) -> Line {
        let node = self.node(id);
        self.tree.line(node)
    }

    #[cold]
    fn add(&mut self, id: StackId) -> Node {
        if self.nodes.len() >= 2 * MAX_NODES {
            self.nodes.clear();
        }
        let described = &self.described;
        let outwards = iter::successors(described.stack(id), |it| described.stack(it.parent?));
        let is_new = |stack: &&Stack| !self.nodes.contains_key(&stack.id);
        let new: Vec<_> = outwards.take_while(is_new).take(MAX_DEPTH as usize).collect();
        let known = new.last().and_then(|outermost| self.nodes.get(&outermost.parent?));
        let mut node = known.copied().unwrap_or_default();
        for stack in new.into_iter().rev() {
            self.is_full |= self.tree.nodes.len() >= MAX_NODES;
            node = match self.is_full {
                true => Node::default(),
                false => self.tree.add(node, stack, described),
            };
            self.nodes.insert(stack.id, node);
        }
        node
    }
}
