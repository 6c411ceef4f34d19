//! Attributes the kernels that XLA runs for autotuning to the Python line that caused the
//! compilation.
//!
//! XLA launches them from its own threads, which have no Python frames. The thread that asked for
//! the compilation is waiting meanwhile, so its sampled stack is used instead.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use crate::tree::{StackRef, Tree};

static COMPILING: AtomicU32 = AtomicU32::new(0);

/// Looks for a compiling thread among the stacks from the latest round of samples.
pub(crate) fn observe(stacks: impl Iterator<Item = StackRef>) {
    let tree = Tree::lock();
    let mut compiling = stacks.filter(|stack| {
        tree.places_of(Some(*stack)).next().is_some_and(|place| {
            place.function.starts_with("backend_compile")
                && place.file.as_ref().is_some_and(|file| file.ends_with("/jax/_src/compiler.py"))
        })
    });
    let only = compiling.next().filter(|_| compiling.next().is_none());
    COMPILING.store(only.map_or(0, StackRef::number), Relaxed);
}

/// The stack of the thread that is waiting for XLA's compiler, if exactly one is.
#[inline]
pub(crate) fn compiling() -> Option<StackRef> {
    StackRef::from_number(COMPILING.load(Relaxed))
}
