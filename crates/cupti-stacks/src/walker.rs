//! Turns stack capture on and off for the process, and captures the calling thread's stack.

use std::fmt;
use std::str::FromStr;
use std::sync::Once;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8};

use cupti_records::{Language, Name};

use crate::cache::Key;
use crate::python::Interpreter;
use crate::tree::{Place, Purpose, StackRef, Tree};
use crate::{Error, native, torch};

/// Of a deeper native stack, the innermost frames are kept.
const MAX_NATIVE_DEPTH: usize = 128;

/// Which call stacks to record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Stacks {
    /// No stacks.
    #[default]
    None,
    /// Python stacks, with samples of every Python thread. A program without Python gets none.
    Python,
    /// Stacks of compiled code, such as C++ or Rust.
    Native,
}

impl Stacks {
    const NAMED: [(&str, Self); 3] =
        [("none", Self::None), ("python", Self::Python), ("native", Self::Native)];
}

/// Writes its name as a command line spells it.
impl fmt::Display for Stacks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(Self::NAMED[*self as usize].0)
    }
}

/// Reads what `Display` writes.
impl FromStr for Stacks {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let named = Self::NAMED.iter().find(|(name, _)| *name == text);
        named.map(|(_, stacks)| *stacks).ok_or_else(|| Error::UnknownKind(text.into()))
    }
}

/// The [`Stacks`] that [`capture`] takes.
static ACTIVE: AtomicU8 = AtomicU8::new(Stacks::None as u8);
static FORKED: AtomicBool = AtomicBool::new(false);

/// Whether this is a forked child. It captures no stacks, because it may have inherited a held
/// lock.
pub(crate) fn is_forked() -> bool {
    FORKED.load(Relaxed)
}

pub(crate) fn is_taking_python() -> bool {
    ACTIVE.load(Relaxed) == Stacks::Python as u8
}

/// Enables [`capture`] until it is dropped. A process should have only one at a time.
#[derive(Debug)]
pub struct Walker(Stacks);

impl Walker {
    /// Starts capturing `stacks`. Returns `None` if there is nothing to capture, as when Python
    /// stacks are requested in a program without Python.
    pub fn start(stacks: Stacks) -> Result<Option<Self>, Error> {
        extern "C" fn in_child() {
            FORKED.store(true, Relaxed);
            ACTIVE.store(Stacks::None as u8, Relaxed);
        }
        static WATCH_FORKS: Once = Once::new();

        match stacks {
            _ if is_forked() => return Ok(None),
            Stacks::None => return Ok(None),
            Stacks::Python if Interpreter::find()?.is_none() => return Ok(None),
            Stacks::Python => torch::autograd::attach(),
            Stacks::Native => {}
        }
        // SAFETY: the handler only stores to atomics, which is allowed between `fork` and `exec`.
        WATCH_FORKS.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(in_child)) });
        let walker = Self(stacks);
        walker.set_active(true);
        Ok(Some(walker))
    }

    /// The kind of stacks that it captures.
    pub fn stacks(&self) -> Stacks {
        self.0
    }

    /// Stops or resumes the taking of stacks and samples, to measure what they cost.
    pub fn set_active(&self, active: bool) {
        ACTIVE.store(if active && !is_forked() { self.0 } else { Stacks::None } as u8, Relaxed);
    }
}

impl Drop for Walker {
    fn drop(&mut self) {
        self.set_active(false);
    }
}

/// The stack of the calling thread, if a [`Walker`] is active.
///
/// It needs no GIL. For a stack that was seen before, it takes no lock and allocates nothing.
#[inline]
pub fn capture() -> Option<StackRef> {
    match ACTIVE.load(Relaxed) {
        active if active == Stacks::Python as u8 => Interpreter::get()?.own_stack(),
        active if active == Stacks::Native as u8 => native_stack(),
        _ => None,
    }
}

#[inline(never)]
fn native_stack() -> Option<StackRef> {
    let mut addresses = [0; MAX_NATIVE_DEPTH];
    let depth = native::walk(&mut addresses);
    let addresses = &addresses[..depth];
    let key = Key::new().with(Stacks::Native as usize).with(native::generation() as usize);
    let key = addresses.iter().fold(key, |key, address| key.with(*address));
    key.load().unwrap_or_else(|| {
        let place = |address: &usize| Place {
            code: native::locate(*address),
            source: native::build_id(*address),
            ..Place::new(Language::Native, Name::default())
        };
        let own = &addresses[native::profiler_frames(addresses)..];
        let places = Vec::from_iter(own.iter().rev().map(place));
        let stack = Tree::lock().add(None, places, Purpose::Call);
        key.store(stack);
        stack
    })
}
