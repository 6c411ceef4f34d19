//! Chooses records by the frames of their stacks, and says anew which frames are the user's.

use std::ops::RangeInclusive;

use foldhash::{HashMap, HashSet};

use super::NameTest;
use crate::{Frame, FrameId, Owner, Record, StackId};

/// The most frames, and the most stacks, that each test remembers. Later ones do not pass.
const MOST: usize = 1 << 21;

/// Lines of the files whose paths end alike.
#[derive(Clone, Debug)]
pub(super) struct Lines {
    pub file: String,
    /// `None` is the whole file.
    pub lines: Option<RangeInclusive<u32>>,
}

impl Lines {
    pub fn hold(&self, frame: &Frame) -> bool {
        self.has(frame.file.as_deref(), frame.line)
    }

    pub fn has(&self, file: Option<&str>, line: Option<u32>) -> bool {
        let wanted = self.file.trim_start_matches("./");
        let before = file.and_then(|file| file.strip_suffix(wanted));
        before.is_some_and(|it| it.is_empty() || it.ends_with('/') || wanted.starts_with('/'))
            && self.lines.as_ref().is_none_or(|lines| line.is_some_and(|it| lines.contains(&it)))
    }
}

/// The stacks that hold a frame which passed some test, each with the innermost such frame.
#[derive(Debug, Default)]
pub(super) struct Holders {
    frames: HashSet<FrameId>,
    stacks: HashMap<StackId, FrameId>,
}

impl Holders {
    /// Takes note of `record` if it is a frame that `passes`, or a stack that holds one.
    pub fn observe(&mut self, record: &Record, passes: impl FnOnce(&Frame) -> bool) {
        match record {
            Record::Frame(frame) if self.frames.len() < MOST && passes(frame) => {
                self.frames.insert(frame.id);
            }
            Record::Stack(stack) if self.stacks.len() < MOST => {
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

    /// Whether `record` comes from such a stack, or `None` for a kind that is not chosen by stack.
    pub fn admit(&self, record: &Record) -> Option<bool> {
        let stacks = match record {
            Record::ApiCall(call) => [call.stack, None],
            // These describe kernels, and cannot tell which.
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
