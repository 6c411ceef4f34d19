//! Call stacks: frames, the stacks that are made of them, and samples of host threads' stacks.
//!
//! A process's stacks form a tree. `main` → `train` → `step` is three [`Stack`]s, each with one
//! [`Frame`] and a link to its caller's stack, and `main` → `train` → `log` adds a fourth.
//!
//! Frames and stacks are descriptions. Each is sent once, before the first record that refers to it.
//! A stack's id is higher than its caller's, so sorting keeps that order.

use crate::label::labelled;
use crate::{FrameId, Name, ProcessId, Span, StackId, ThreadId};

labelled! {
    /// What kind of code a frame runs.
    pub enum Language {
        /// Python.
        Python = "python",
        /// Machine code, as from C++ or Rust.
        Native = "native",
    }
}

labelled! {
    /// Whether a frame is in the user's code, in a library or in generated code.
    pub enum Owner {
        /// Not decided yet. The [`Linker`](crate::Linker) decides from the frame's file.
        Unknown = "unknown",
        /// The user's own code.
        User = "user",
        /// The standard library or an installed package.
        Library = "library",
        /// Code that a program such as Inductor generated.
        Generated = "generated",
    }
}

/// One place in a program: a function, and a line of it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Frame {
    /// The process that runs it.
    pub process: ProcessId,
    /// Its id.
    pub id: FrameId,
    /// What kind of code it is.
    pub language: Language,
    /// The function's qualified name, such as `LlamaAttention.forward`. Empty if it is not known.
    pub function: Name,
    /// The path of the source file.
    pub file: Option<Name>,
    /// The line in that file, from 1.
    pub line: Option<u32>,
    /// The line on which the function begins.
    pub function_line: Option<u32>,
    /// The text of the line, without the space around it.
    pub source: Option<Name>,
    /// Whose code it is.
    pub owner: Owner,
    /// The path of the executable or shared library that holds native code.
    pub binary: Option<Name>,
    /// An address within the call instruction, in the address space of that binary's symbol table.
    pub address: Option<u64>,
}

impl Frame {
    /// The function name of the synthetic frame that separates a forward operator's stack from the
    /// frames of its backward pass.
    pub const BACKWARD: &str = "(backward)";

    /// The function name of a synthetic innermost frame, which marks a thread that runs Python's
    /// garbage collector or waits for another thread that does. Only host samples have it.
    pub const GARBAGE_COLLECTION: &str = "(garbage collection)";

    /// Whether Inductor generated `file`. Inductor's file names are `c` and a hash in base 32,
    /// wherever its cache folder is.
    pub fn is_inductors(file: &str) -> bool {
        let name = file.rsplit('/').next().and_then(|name| name.strip_prefix('c'));
        let hash = name.and_then(|name| name.split('.').next());
        let is_base_32 =
            |letter: u8| letter.is_ascii_lowercase() || (b'2'..=b'7').contains(&letter);
        hash.is_some_and(|hash| hash.len() == 51 && hash.bytes().all(is_base_32))
    }

    /// A frame of which only the function is known.
    pub fn new(
        process: ProcessId,
        id: FrameId,
        language: Language,
        function: impl Into<Name>,
    ) -> Self {
        Self {
            process,
            id,
            language,
            function: function.into(),
            file: None,
            line: None,
            function_line: None,
            source: None,
            owner: Owner::Unknown,
            binary: None,
            address: None,
        }
    }
}

/// A call stack: its innermost frame, and the stack of that frame's caller.
///
/// The stack of a backward pass is that of the forward operator, then a [`Frame::BACKWARD`] frame,
/// and then any Python that the pass itself runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stack {
    /// The process that had it.
    pub process: ProcessId,
    /// Its id.
    pub id: StackId,
    /// The innermost frame.
    pub frame: FrameId,
    /// The stack without that frame.
    pub parent: Option<StackId>,
    /// The innermost frame of the [user's own](Owner::User) code, once linked.
    pub user_frame: Option<FrameId>,
    /// Whether it belongs to a backward pass. The linker sets this on all the stacks that are
    /// called from such a stack too.
    pub backward: bool,
}

impl Stack {
    /// The stack of `frame`, called from `parent`.
    pub fn new(process: ProcessId, id: StackId, frame: FrameId, parent: Option<StackId>) -> Self {
        Self { process, id, frame, parent, user_frame: None, backward: false }
    }
}

/// Consecutive samples of a host thread that all found it in the same call stack.
///
/// Each sample represents the time since the previous one, so a thread's spans are contiguous. The
/// last sample was taken at the span's end, and the others are spread about evenly before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct HostSample {
    /// The process.
    pub process: ProcessId,
    /// The time that the samples stand for.
    pub span: Span,
    /// The thread.
    pub thread: ThreadId,
    /// The call stack that the thread was in, whether running or waiting.
    pub stack: StackId,
    /// How many samples there were.
    pub count: u32,
}

impl HostSample {
    /// One sample, which found `thread` in `stack` at the end of `span`.
    pub fn new(process: ProcessId, span: Span, thread: ThreadId, stack: StackId) -> Self {
        Self { process, span, thread, stack, count: 1 }
    }
}
