//! Stores every distinct stack of this process once, as a tree of frames.
//!
//! A stack is a node: its innermost frame, plus the node of its caller. So `main → train → forward`
//! and `main → train → backward` take four nodes together.

use std::num::NonZeroU32;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use cupti_records::{Frame, Language, Name, Owner};
use foldhash::HashMap;

/// The most nodes. Each prefix of a stack is a node too.
pub(crate) const MAX_STACKS: usize = 1 << 18;
/// How many of those nodes may be added for samples.
const MAX_SAMPLED_STACKS: usize = 100_000;
const MAX_FRAMES: usize = 1 << 17;
/// The most bytes of the frames' texts, counting each frame's in full.
const MAX_TEXT_BYTES: usize = 64 << 20;

const _: () = assert!(MAX_STACKS < 1 << crate::cache::NUMBER_BITS);

/// A stack of this process. It stays valid for as long as the process lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StackRef(NonZeroU32);

impl StackRef {
    /// The stack as a number above 0, for storing in an atomic or a C struct.
    #[inline]
    pub fn number(self) -> u32 {
        self.0.get()
    }

    /// The stack with this [`number`](Self::number), or `None` for 0.
    #[inline]
    pub fn from_number(number: u32) -> Option<Self> {
        NonZeroU32::new(number).map(Self)
    }

    pub(crate) fn index(self) -> usize {
        self.0.get() as usize - 1
    }
}

/// A frame, without the ids that a trace gives it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Place {
    pub language: Language,
    pub function: Name,
    pub file: Option<Name>,
    pub line: Option<u32>,
    pub function_line: Option<u32>,
    pub source: Option<Name>,
    pub owner: Owner,
    pub code: Option<(Name, u64)>,
}

impl Place {
    pub(crate) fn new(language: Language, function: Name) -> Self {
        let (file, line, function_line, source, code) = Default::default();
        Self { language, function, file, line, function_line, source, owner: Owner::Unknown, code }
    }

    /// The marker frame between a forward operator's stack and the frames of its backward pass.
    pub(crate) fn backward() -> Self {
        Self::marker(Frame::BACKWARD)
    }

    /// The marker frame at the end of the stack of a thread that is blocked by garbage collection.
    pub(crate) fn garbage_collection() -> Self {
        Self::marker(Frame::GARBAGE_COLLECTION)
    }

    fn marker(function: &str) -> Self {
        Self { owner: Owner::Library, ..Self::new(Language::Python, function.into()) }
    }

    pub(crate) fn is_backward(&self) -> bool {
        self.file.is_none() && self.function == Frame::BACKWARD
    }
}

/// What a stack is wanted for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// A call into CUDA. If the tree is full, the call gets no stack.
    Call,
    /// A sample. Samples keep finding new stacks, so they may fill only part of the tree. After
    /// that, a sample gets the longest prefix of its stack that is already stored.
    Sample,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Node {
    pub parent: Option<StackRef>,
    pub frame: u32,
}

#[derive(Debug, Default)]
pub(crate) struct Tree {
    pub places: Vec<Place>,
    pub nodes: Vec<Node>,
    frames: HashMap<Place, u32>,
    stacks: HashMap<Node, StackRef>,
    text_bytes: usize,
    sampled_stacks: usize,
    /// Whether a stack has been refused because the tree was full.
    pub has_overflowed: bool,
}

impl Tree {
    pub(crate) fn lock() -> MutexGuard<'static, Self> {
        static TREE: LazyLock<Mutex<Tree>> = LazyLock::new(Mutex::default);
        TREE.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Adds the frames `places`, outermost first, on top of the stack `base`, and returns the
    /// result.
    pub(crate) fn add(
        &mut self,
        base: Option<StackRef>,
        places: impl IntoIterator<Item = Place>,
        purpose: Purpose,
    ) -> Option<StackRef> {
        let mut stack = base;
        for place in places {
            let Some(child) = self.child(stack, place, purpose) else {
                self.has_overflowed = true;
                return stack.filter(|_| purpose == Purpose::Sample);
            };
            stack = Some(child);
        }
        stack
    }

    /// The places of a stack, from the innermost on.
    pub(crate) fn places_of(&self, stack: Option<StackRef>) -> impl Iterator<Item = &Place> {
        let node = |stack: Option<StackRef>| self.nodes.get(stack?.index());
        std::iter::successors(node(stack), move |it| node(it.parent))
            .map(|node| &self.places[node.frame as usize])
    }

    fn child(
        &mut self,
        parent: Option<StackRef>,
        place: Place,
        purpose: Purpose,
    ) -> Option<StackRef> {
        let has_room = self.nodes.len() < MAX_STACKS
            && self.places.len() < MAX_FRAMES
            && self.text_bytes < MAX_TEXT_BYTES
            && (purpose == Purpose::Call || self.sampled_stacks < MAX_SAMPLED_STACKS);
        let frame = match self.frames.get(&place) {
            Some(frame) => *frame,
            None if has_room => {
                self.text_bytes += place.function.len() + place.file.as_deref().map_or(0, str::len);
                self.frames.insert(place.clone(), self.places.len() as u32);
                self.places.push(place);
                self.places.len() as u32 - 1
            }
            None => return None,
        };
        let node = Node { parent, frame };
        if has_room && !self.stacks.contains_key(&node) {
            self.nodes.push(node);
            self.sampled_stacks += usize::from(purpose == Purpose::Sample);
            self.stacks.insert(node, StackRef::from_number(self.nodes.len() as u32)?);
        }
        self.stacks.get(&node).copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(line: usize) -> Place {
        Place { line: Some(line as u32), ..Place::new(Language::Python, "f".into()) }
    }

    #[test]
    fn samples_cannot_fill_the_tree_and_known_stacks_are_still_found_when_it_is_full() {
        let mut tree = Tree::default();
        let mut add = |outer, inner, purpose| tree.add(None, [line(outer), line(inner)], purpose);
        let first = add(0, 0, Purpose::Call);
        let pairs = || (0..600).flat_map(|outer| (0..600).map(move |inner| (outer, inner)));
        pairs().for_each(|(outer, inner)| _ = add(outer, inner, Purpose::Sample));
        assert_eq!(add(0, 700, Purpose::Sample), StackRef::from_number(1));
        assert_eq!(
            add(0, 700, Purpose::Call),
            StackRef::from_number(MAX_SAMPLED_STACKS as u32 + 3)
        );
        pairs().for_each(|(outer, inner)| _ = add(outer, inner, Purpose::Call));
        assert_eq!((add(0, 701, Purpose::Call), add(0, 0, Purpose::Call)), (None, first));
        assert!(tree.has_overflowed && tree.nodes.len() == MAX_STACKS);
    }
}
