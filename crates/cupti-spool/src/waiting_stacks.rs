//! The call-stack frames and stacks that could not be written yet, because the spool or disk is full.
//!
//! A process sends each of them only once, and any later record may refer to it. There can be far
//! more of them than the writer's backlog holds, so they are kept separately, in a form that is
//! smaller than records.

use std::collections::VecDeque;

use cupti_records::{Frame, Record, Stack};

/// As many as a traced process makes at most.
const MAX_FRAMES: usize = 1 << 17;
const MAX_STACKS: usize = 1 << 18;
/// How many are encoded for one attempt to write. That work is wasted while there is still no room.
const RECORDS_PER_ATTEMPT: usize = 512;

#[derive(Debug, Default)]
pub(crate) struct WaitingStacks {
    frames: VecDeque<Frame>,
    stacks: VecDeque<Stack>,
}

impl WaitingStacks {
    /// Keeps `record` if it is a frame or a stack and there is room, and says whether it did.
    pub fn keep(&mut self, record: &Record) -> bool {
        match record {
            Record::Frame(frame) if self.frames.len() < MAX_FRAMES => {
                self.frames.push_back(frame.clone());
            }
            Record::Stack(stack) if self.stacks.len() < MAX_STACKS => self.stacks.push_back(*stack),
            _ => return false,
        }
        true
    }

    pub fn len(&self) -> usize {
        self.frames.len() + self.stacks.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The next ones to write. All frames go first, as stacks refer to them.
    pub fn next(&self) -> Vec<Record> {
        let frames = self.frames.iter().cloned().map(Record::from);
        frames
            .chain(self.stacks.iter().copied().map(Record::from))
            .take(RECORDS_PER_ATTEMPT)
            .collect()
    }

    /// Removes the first `count` of the [next](Self::next) ones.
    pub fn remove(&mut self, count: usize) {
        let frames = count.min(self.frames.len());
        self.frames.drain(..frames);
        self.stacks.drain(..count - frames);
        if self.is_empty() {
            *self = Self::default();
        }
    }
}
