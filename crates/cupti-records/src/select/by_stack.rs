//! Selects records by the frames in their call stacks, and reclassifies which frames are the
//! user's.

use std::ops::RangeInclusive;

use foldhash::{HashMap, HashSet};

use super::NameTest;
use crate::{Frame, FrameId, Owner, Record, StackId};

/// The most frames, and the most stacks, that each test remembers. Later ones do not pass.
const MAX_ENTRIES: usize = 1 << 21;

/// Some lines of any file whose path ends in `file`.
#[derive(Clone, Debug)]
pub(super) struct Lines {
    pub file: String,
    /// `None` is the whole file.
    pub lines: Option<RangeInclusive<u32>>,
}

impl Lines {
    pub fn contains_frame(&self, frame: &Frame) -> bool {
        self.has(frame.file.as_deref(), frame.line)
    }

    pub fn has(&self, file: Option<&str>, line: Option<u32>) -> bool {
        let wanted = self.file.trim_start_matches("./");
        let before = file.and_then(|file| file.strip_suffix(wanted));
        before.is_some_and(|it| it.is_empty() || it.ends_with('/') || wanted.starts_with('/'))
            && self.lines.as_ref().is_none_or(|lines| line.is_some_and(|it| lines.contains(&it)))
    }
}

/// The stacks that contain a frame that passed a test, each with its innermost such frame.
#[derive(Debug, Default)]
pub(super) struct MatchingStacks {
    frames: HashSet<FrameId>,
    stacks: HashMap<StackId, FrameId>,
}

impl MatchingStacks {
    /// Takes note of `record` if it is a frame that `passes`, or a stack that holds one.
    pub fn observe(&mut self, record: &Record, passes: impl FnOnce(&Frame) -> bool) {
        match record {
            Record::Frame(frame) if self.frames.len() < MAX_ENTRIES && passes(frame) => {
                self.frames.insert(frame.id);
            }
            Record::Stack(stack) if self.stacks.len() < MAX_ENTRIES => {
                let own = Some(stack.frame).filter(|frame| self.frames.contains(frame));
                let innermost = own.or_else(|| self.stacks.get(&stack.parent?).copied());
                self.stacks.extend(innermost.map(|frame| (stack.id, frame)));
            }
            _ => {}
        }
    }

    /// Whether no frame has passed.
    pub fn is_empty(&self) -> bool {
        self.frames.is_empty()
    }

    /// Whether `record` has a matching stack, or `None` if records of its kind are not selected by
    /// stack.
    pub fn admit(&self, record: &Record) -> Option<bool> {
        let stacks = match record {
            Record::ApiCall(call) => [call.stack, None],
            // These are about kernels, but have no link to a launch and so no stack.
            Record::CounterValue(_) | Record::StallSample(_) => [None, None],
            _ => record.origin().map(|origin| [origin.stack, origin.replay_stack])?,
        };
        Some(stacks.iter().flatten().any(|stack| self.stacks.contains_key(stack)))
    }

    /// Makes the frames whose file passes `test` the user's, and no others.
    pub fn reassign(&mut self, record: &mut Record, test: &mut NameTest) {
        if let Record::Frame(frame) = record {
            let path = frame.file.as_ref().or(frame.binary.as_ref());
            frame.owner = match frame.owner {
                _ if path.is_some_and(|path| test.passes(path)) => Owner::User,
                Owner::Generated => Owner::Generated,
                _ => Owner::Library,
            };
        }
        self.observe(record, |frame| frame.owner == Owner::User);
        if let Record::Stack(stack) = record {
            stack.user_frame = self.stacks.get(&stack.id).copied();
        }
    }
}
