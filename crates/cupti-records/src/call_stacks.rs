//! The frames and stacks seen so far, to look up what a [`StackId`] stands for.

use std::iter;

use foldhash::{HashMap, HashSet};

use crate::{Frame, FrameId, ProcessId, Record, Stack, StackId};

/// The limit on frames and stacks together.
const MAX_ENTRIES: usize = 1 << 21;
/// Bounds the walk of a stack, because in a damaged trace a stack can be its own caller.
const MAX_DEPTH: usize = 4096;

/// Remembers frames and stacks.
///
/// It holds up to 2,097,152 of them in all. When it is full, it drops those of processes that have
/// ended. If that frees no room, new ones are dropped and [counted](Self::forgotten).
#[derive(Clone, Debug, Default)]
pub struct CallStacks {
    frames: HashMap<FrameId, Frame>,
    stacks: HashMap<StackId, Stack>,
    /// The processes that have frames here and have not ended.
    running: HashSet<ProcessId>,
    has_ended_process: bool,
    forgotten: u64,
}

impl CallStacks {
    /// An empty table.
    pub fn new() -> Self {
        Self::default()
    }

    /// Stores `record` if it is a frame or a stack, and notes the end of a process. Other records
    /// are ignored.
    #[inline]
    pub fn observe(&mut self, record: &Record) {
        match record {
            Record::Frame(frame) if self.has_room() => {
                self.running.insert(frame.process);
                self.frames.insert(frame.id, frame.clone());
            }
            Record::Stack(stack) if self.has_room() => _ = self.stacks.insert(stack.id, *stack),
            Record::Frame(_) | Record::Stack(_) => self.forgotten += 1,
            Record::ProcessEnd(end) => self.has_ended_process |= self.running.remove(&end.process),
            _ => {}
        }
    }

    fn has_room(&mut self) -> bool {
        let is_full = |it: &Self| it.frames.len() + it.stacks.len() >= MAX_ENTRIES;
        if is_full(self) && std::mem::take(&mut self.has_ended_process) {
            self.frames.retain(|_, frame| self.running.contains(&frame.process));
            self.stacks.retain(|_, stack| self.running.contains(&stack.process));
        }
        !is_full(self)
    }

    /// Whether it has no stack.
    pub fn is_empty(&self) -> bool {
        self.stacks.is_empty()
    }

    /// How many frames and stacks were dropped because the table was full.
    pub fn forgotten(&self) -> u64 {
        self.forgotten
    }

    /// The frame with this id.
    #[inline]
    pub fn frame(&self, id: FrameId) -> Option<&Frame> {
        self.frames.get(&id)
    }

    /// The stack with this id.
    #[inline]
    pub fn stack(&self, id: StackId) -> Option<&Stack> {
        self.stacks.get(&id)
    }

    /// The frames of a stack, from the innermost to the outermost.
    pub fn frames(&self, id: StackId) -> impl Iterator<Item = &Frame> {
        let stacks = iter::successors(self.stack(id), |stack| self.stack(stack.parent?));
        stacks.take(MAX_DEPTH).filter_map(|stack| self.frame(stack.frame))
    }

    /// The innermost frame of a stack that is the user's own code.
    #[inline]
    pub fn user_frame(&self, id: StackId) -> Option<&Frame> {
        self.frame(self.stack(id)?.user_frame?)
    }
}
