//! The offsets of the fields that a stack walk reads, for each version of CPython on 64-bit Linux.
//!
//! The numbers are byte offsets in structs that CPython does not promise to keep. Tests compare
//! them with each version's real interpreter, and a process checks them before it relies on them.

/// The offsets for one version of CPython, with or without the GIL.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Layout {
    /// The minor version: 12 for Python 3.12.
    pub minor: u32,
    /// The size of `PyObject`, with which every object starts. Its last word is the object's type.
    pub header: usize,

    /// In a thread's state: its `pthread_t`.
    pub thread_handle: usize,
    /// In a thread's state: its innermost frame, or in 3.11 and 3.12 a struct that has that frame.
    pub thread_frame: usize,
    /// In that struct: the frame.
    pub inner_frame: Option<usize>,

    pub frame_caller: usize,
    pub frame_code: usize,
    pub frame_globals: usize,
    /// An index into the bytecode, or from 3.11 a pointer into it.
    pub frame_position: usize,
    /// From 3.11: the field `owner`, which says what holds the frame's memory.
    pub frame_owner: Option<usize>,
    /// Free-threaded from 3.14: which of the code's copies of its bytecode the frame runs, and
    /// where the code lists them.
    pub bytecode_copies: Option<(usize, usize)>,

    pub code_file: usize,
    /// The qualified name from 3.11, and the plain one before.
    pub code_name: usize,
    pub code_first_line: usize,
    pub code_line_table: usize,
    /// From 3.11: the bytecode, and the index of the first instruction after the frame's set-up.
    pub code_bytecode: Option<(usize, usize)>,
    /// From 3.12: a number that no other code object gets.
    pub code_version: Option<usize>,

    pub collector: CollectorLayout,
}

/// Where the garbage collector and the GIL are.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CollectorLayout {
    pub state: Offset,
    /// In that state: the flag `collecting`.
    pub flag: usize,
    pub gil: Option<Offset>,
    /// Free-threaded, in a thread's state: whether it runs.
    pub thread_status: Option<usize>,
}

/// How to find a part of an interpreter.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Offset {
    InInterpreter(usize),
    /// In `_PyRuntime`.
    InRuntime(usize),
    /// The interpreter has a pointer to it here.
    PointedTo(usize),
    /// From 3.13, `_PyRuntime` begins with a table of offsets for debuggers. This is the position
    /// of the entry that holds the offset.
    Listed(usize),
}

/// In a thread's state: the next one.
pub(crate) const THREAD_NEXT: usize = 8;
/// Before 3.11, in an interpreter's state: its first thread.
pub(crate) const INTERPRETER_THREADS: usize = 8;
/// Values of a frame's `owner`. A frame with 3 or more only marks an entry from C, and runs no
/// code.
pub(crate) const OWNED_BY_GENERATOR: u8 = 1;
pub(crate) const FIRST_ENTRY_OWNER: u8 = 3;

const V9: Layout = Layout {
    minor: 9,
    header: 16,
    thread_handle: 176,
    thread_frame: 24,
    inner_frame: None,
    frame_caller: 24,
    frame_code: 32,
    frame_globals: 48,
    frame_position: 104,
    frame_owner: None,
    bytecode_copies: None,
    code_file: 104,
    code_name: 112,
    code_first_line: 40,
    code_line_table: 120,
    code_bytecode: None,
    code_version: None,
    collector: CollectorLayout {
        state: Offset::InInterpreter(616),
        flag: 200,
        gil: Some(Offset::InRuntime(352)),
        thread_status: None,
    },
};
const V10: Layout = Layout { minor: 10, frame_position: 96, ..V9 };
const V11: Layout = Layout {
    minor: 11,
    thread_handle: 152,
    thread_frame: 56,
    inner_frame: Some(8),
    frame_caller: 48,
    frame_globals: 8,
    frame_position: 56,
    frame_owner: Some(69),
    code_file: 112,
    code_name: 128,
    code_first_line: 72,
    code_line_table: 136,
    code_bytecode: Some((184, 168)),
    collector: CollectorLayout {
        state: Offset::InInterpreter(648),
        gil: Some(Offset::InRuntime(360)),
        ..V10.collector
    },
    ..V10
};
const V12: Layout = Layout {
    minor: 12,
    thread_handle: 136,
    inner_frame: Some(0),
    frame_caller: 8,
    frame_code: 0,
    frame_globals: 24,
    frame_owner: Some(70),
    code_first_line: 68,
    code_bytecode: Some((192, 176)),
    code_version: Some(92),
    collector: CollectorLayout {
        state: Offset::InInterpreter(112),
        gil: Some(Offset::PointedTo(384)),
        ..V11.collector
    },
    ..V11
};
const V13: Layout = Layout {
    minor: 13,
    thread_handle: 152,
    thread_frame: 72,
    inner_frame: None,
    code_bytecode: Some((200, 184)),
    collector: CollectorLayout {
        state: Offset::Listed(80),
        gil: Some(Offset::PointedTo(16)),
        ..V12.collector
    },
    ..V12
};
const V14: Layout = Layout {
    minor: 14,
    frame_owner: Some(74),
    code_bytecode: Some((208, 192)),
    collector: CollectorLayout { state: Offset::Listed(88), flag: 192, ..V13.collector },
    ..V13
};
const V15: Layout = Layout {
    minor: 15,
    thread_handle: 176,
    collector: CollectorLayout { flag: 112, ..V14.collector },
    ..V14
};
const V13_FREE: Layout = Layout {
    header: 32,
    code_file: 128,
    code_name: 144,
    code_first_line: 84,
    code_line_table: 152,
    code_bytecode: Some((216, 200)),
    code_version: Some(108),
    collector: CollectorLayout { gil: None, thread_status: Some(40), ..V13.collector },
    ..V13
};
const V14_FREE: Layout = Layout {
    minor: 14,
    frame_owner: Some(78),
    bytecode_copies: Some((72, 224)),
    code_bytecode: Some((232, 208)),
    collector: CollectorLayout { gil: None, thread_status: Some(44), ..V14.collector },
    ..V13_FREE
};

impl Layout {
    /// The layout of the interpreter whose `sys.version` is `version`, if that is a known release.
    pub(crate) fn of(version: &str) -> Option<&'static Self> {
        let number = version.split_whitespace().next()?;
        let (minor, patch) = number.strip_prefix("3.")?.split_once('.')?;
        // Structs still change in the alphas and betas before a version's first release.
        if patch.contains(['a', 'b']) || size_of::<usize>() != 8 {
            return None;
        }
        Some(match (minor, version.contains("free-threading")) {
            ("9", false) => &V9,
            ("10", false) => &V10,
            ("11", false) => &V11,
            ("12", false) => &V12,
            ("13", false) => &V13,
            ("14", false) => &V14,
            ("15", false) => &V15,
            ("13", true) => &V13_FREE,
            ("14", true) => &V14_FREE,
            _ => return None,
        })
    }

    /// In a string: the bits that say how it is stored, shifted so that the character size is lowest.
    pub(crate) fn string_flags(&self, state: i32) -> i32 {
        state >> if self.bytecode_copies.is_some() { 8 } else { 2 }
    }

    /// Where the characters of a string begin.
    pub(crate) fn string_start(&self, is_ascii: bool) -> usize {
        self.header
            + match (self.minor >= 12, is_ascii) {
                (true, true) => 24,
                (true, false) => 40,
                (false, true) => 32,
                (false, false) => 56,
            }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_known_releases_have_a_layout() {
        let shape = |version| Layout::of(version).map(|it| (it.minor, it.header));
        assert_eq!(shape("3.12.3 (main, Jun 18 2025) [GCC 13.3.0]"), Some((12, 16)));
        assert_eq!(shape("3.14.0rc3 free-threading build (main)"), Some((14, 32)));
        for unknown in ["3.8.10 (default)", "3.16.0 (main)", "3.14.0a4 (main)", "2.7.18", "3.1", ""]
        {
            assert_eq!(shape(unknown), None, "{unknown}");
        }
    }
}
