//! Follows a thread's frames, and reads the code that they run.

use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use cupti_records::{Language, Name};
use foldhash::HashMap;

use super::layout::{FIRST_ENTRY_OWNER, OWNED_BY_GENERATOR};
use super::line_table::line_at;
use super::objects::Objects;
use crate::cache::Key;
use crate::memory::Memory;
use crate::tree::Place;

/// If a stack is deeper than this, its innermost frames are kept.
const MAX_DEPTH: usize = 512;
const MAX_PATH: usize = 4096;
const MAX_NAME: usize = 512;
/// A code object with no version is identified by a hash. This is how many bytes of each name's
/// end, and of the line table, go into it.
const HASHED_BYTES: usize = 256;
/// The copies of code are dropped when they come to this many bytes.
const MAX_CODE_BYTES: usize = 16 << 20;

/// A frame as the interpreter has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RawFrame {
    pub address: usize,
    pub code: usize,
    pub position: usize,
}

/// What was copied from a code object.
#[derive(Debug)]
struct Code {
    file: Name,
    name: Name,
    first_line: i32,
    line_table: Vec<u8>,
}

/// The copies of code objects.
#[derive(Default)]
struct Codes {
    /// By the address and the identity of each.
    by_identity: HashMap<(usize, usize), Arc<Code>>,
    bytes: usize,
}

static CODES: LazyLock<Mutex<Codes>> = LazyLock::new(Mutex::default);

impl<M: Memory> Objects<'_, M> {
    /// Gives `visit` the frames of the thread whose state is at `thread`, from the innermost on.
    #[inline]
    pub(super) fn walk(
        &mut self,
        thread: usize,
        mut visit: impl FnMut(&mut Self, RawFrame) -> Option<()>,
    ) -> Option<()> {
        let layout = self.layout;
        let mut address = self.memory.word(thread, layout.thread_frame)?;
        if let Some(offset) = layout.inner_frame.filter(|_| address != 0) {
            address = self.memory.word(address, offset)?;
        }
        for _ in 0..MAX_DEPTH {
            if address == 0 {
                break;
            }
            let owner = layout.frame_owner.map_or(Some(0), |at| self.memory.byte(address, at))?;
            if owner < FIRST_ENTRY_OWNER {
                // From 3.14 the lowest bits say how the reference is counted.
                let code = self.memory.word(address, layout.frame_code)? & !3;
                let position = match layout.code_bytecode {
                    Some(_) => self.memory.word(address, layout.frame_position)?,
                    None => self.memory.int(address, layout.frame_position)?.max(0) as usize,
                };
                visit(self, RawFrame { address, code, position })?;
            }
            address = self.memory.word(address, layout.frame_caller)?;
        }
        Some(())
    }

    /// The frames of a thread, from the outermost on.
    pub(crate) fn frames(&mut self, thread: usize) -> Option<Vec<RawFrame>> {
        let mut frames = Vec::new();
        self.walk(thread, |_, frame| {
            frames.push(frame);
            Some(())
        })?;
        frames.reverse();
        Some(frames)
    }

    /// Adds the identity of `frame`'s code, and its position in that code, to the hash `key`.
    #[inline]
    pub(super) fn key(&mut self, key: Key, frame: RawFrame) -> Option<Key> {
        Some(key.with(self.identity(frame.code)?.wrapping_add(frame.position)))
    }

    /// A number that distinguishes this code object from earlier ones that had the same address.
    #[inline]
    fn identity(&mut self, code: usize) -> Option<usize> {
        // For a thread's own frames, the type is checked only once, when the code is copied.
        // Checking it on every launch would touch one more cache line.
        if M::MAY_BE_STALE {
            self.check(code, self.types.code)?;
        }
        match self.layout.code_version.map_or(Some(0), |at| self.memory.int(code, at))? {
            0 => self.with_content(Key::new().with(code), code).map(Key::word),
            version => Some((version as usize).wrapping_mul(0x9e37_79b9_7f4a_7c15)),
        }
    }

    #[inline(never)]
    fn with_content(&mut self, mut key: Key, code: usize) -> Option<Key> {
        let layout = self.layout;
        key = key.with(self.memory.int(code, layout.code_first_line)? as usize);
        for offset in [layout.code_file, layout.code_name] {
            let string = self.memory.word(code, offset)?;
            // A subclass of `str` may stand here.
            if let Some(text) = self.characters(string) {
                let length = text.count * text.bytes_each;
                let skipped = length.saturating_sub(HASHED_BYTES);
                key = self.with_bytes(key, text.address + skipped, length - skipped)?;
            }
        }
        let table = self.memory.word(code, layout.code_line_table)?;
        let (address, length) = self.bytes(table)?;
        self.with_bytes(key.with(length), address, length.min(HASHED_BYTES))
    }

    fn with_bytes(&mut self, mut key: Key, address: usize, length: usize) -> Option<Key> {
        let whole = length - length % 8;
        for offset in (0..whole).step_by(8) {
            key = key.with(self.memory.word(address, offset)?);
        }
        let mut rest = [0; 8];
        self.memory.read(address + whole, &mut rest[..length % 8])?;
        Some(key.with(usize::from_ne_bytes(rest)))
    }

    /// The place that `frame` is at. The inner `None` is for a frame that is still being set up,
    /// which Python does not show either.
    pub(crate) fn place(&mut self, frame: RawFrame) -> Option<Option<Place>> {
        let code = self.code(frame.code)?;
        let Some(offset) = self.offset(frame)? else { return Some(None) };
        let mut place = Place::new(Language::Python, code.name.clone());
        place.file = Some(code.file.clone());
        place.line = line_at(self.layout.minor, &code.line_table, code.first_line, offset);
        place.function_line = code.first_line.try_into().ok();
        Some(Some(place))
    }

    /// How many bytes into its code's bytecode a frame is, once it has been set up.
    fn offset(&mut self, frame: RawFrame) -> Option<Option<usize>> {
        let layout = self.layout;
        let Some((bytecode, first_index)) = layout.code_bytecode else {
            return Some(Some(frame.position * if layout.minor >= 10 { 2 } else { 1 }));
        };
        let mut start = frame.code + bytecode;
        if let Some((index, copies)) = layout.bytecode_copies {
            let index = usize::try_from(self.memory.int(frame.address, index)?).ok()?;
            if index > 0 {
                let copies = self.memory.word(frame.code, copies)?;
                start = self.memory.word(copies, 8 + 8 * index)?;
            }
        }
        let offset = frame.position.wrapping_sub(start) as isize;
        let length = self.memory.word(frame.code, layout.header)?;
        // A frame that has not begun points to just before its first instruction.
        (offset >= -2 && offset / 2 <= length as isize).then_some(())?;
        let is_set_up = offset / 2 >= self.memory.int(frame.code, first_index)? as isize
            || self.memory.byte(frame.address, layout.frame_owner?)? == OWNED_BY_GENERATOR;
        Some(is_set_up.then_some(offset.max(0) as usize))
    }

    fn code(&mut self, address: usize) -> Option<Arc<Code>> {
        let codes = || CODES.lock().unwrap_or_else(PoisonError::into_inner);
        self.check(address, self.types.code)?;
        let (identity, layout) = (self.identity(address)?, self.layout);
        if let Some(code) = codes().by_identity.get(&(address, identity)) {
            return Some(code.clone());
        }
        let [file, name, table] = [layout.code_file, layout.code_name, layout.code_line_table]
            .map(|offset| self.memory.word(address, offset));
        let (table, length) = self.bytes(table?)?;
        let code = Arc::new(Code {
            file: absolute(self.string(file?, MAX_PATH).unwrap_or_else(|| "<unknown>".into())),
            name: self.string(name?, MAX_NAME).unwrap_or_default(),
            first_line: self.memory.int(address, layout.code_first_line)?,
            line_table: self.memory.bytes(table, length)?,
        });
        // Another thread's code may have been freed while it was read.
        self.memory.forget();
        (self.identity(address)? == identity).then_some(())?;

        let mut codes = codes();
        if codes.bytes > MAX_CODE_BYTES {
            *codes = Codes::default();
        }
        codes.bytes += size_of::<Code>() + code.file.len() + code.name.len() + length;
        codes.by_identity.insert((address, identity), code.clone());
        Some(code)
    }
}

/// Makes the path absolute, because the recorder that reads the file may have another working
/// directory.
fn absolute(file: Name) -> Name {
    if file.starts_with(['/', '<']) || !file.ends_with(".py") {
        return file;
    }
    std::path::absolute(&*file)
        .map_or(file, |path| Name::from_bytes(path.as_os_str().as_encoded_bytes()))
}
