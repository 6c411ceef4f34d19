//! Gives a line to the kernels that XLA tries out while it compiles.
//!
//! Threads of XLA's own launch them, and have no Python frames. The thread that asked for the
//! compilation waits meanwhile, so its sampled stack stands for theirs.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use crate::tree::{StackRef, Tree};

static COMPILING: AtomicU32 = AtomicU32::new(0);

/// Takes the stacks that the latest round of samples found.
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

/// The stack of the one thread that waits for XLA's compiler.
#[inline]
pub(crate) fn compiling() -> Option<StackRef> {
    StackRef::from_number(COMPILING.load(Relaxed))
}
