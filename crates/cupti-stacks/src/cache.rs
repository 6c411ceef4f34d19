//! A lock-free cache from the hash of a stack's raw frames to its [`StackRef`].
//!
//! This is the fast path of every kernel launch. The table is set-associative, with four entries a
//! set.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};

use crate::tree::StackRef;

/// An entry holds a stack's number in this many low bits, and the hash's other bits above them.
pub(crate) const NUMBER_BITS: u32 = 20;
const NUMBER_MASK: u64 = (1 << NUMBER_BITS) - 1;
const WAYS: usize = 4;
const SETS: usize = 1 << 15;

/// When a set is full, one entry is evicted, and its stack has to be resolved again on its next
/// use.
static ENTRIES: [[AtomicU64; WAYS]; SETS] = [const { [const { AtomicU64::new(0) }; WAYS] }; SETS];

/// One less than the number of sets in use. Few are used at first, because touching a cold page
/// costs the program's thread more than a whole stack walk. Growing the table empties it.
static SET_MASK: AtomicUsize = AtomicUsize::new(255);
/// How many entries have been evicted since the table last grew.
static REPLACED: AtomicUsize = AtomicUsize::new(0);
const MOST_REPLACED: usize = 32;

/// A hash of the words that identify a stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Key(u64);

impl Key {
    #[inline]
    pub(crate) const fn new() -> Self {
        Self(0x243f_6a88_85a3_08d3)
    }

    #[inline]
    #[must_use]
    pub(crate) fn with(self, word: usize) -> Self {
        let product = u128::from(self.0 ^ word as u64) * 0x9e37_79b9_7f4a_7c15;
        Self(product as u64 ^ (product >> 64) as u64)
    }

    #[inline]
    pub(crate) fn word(self) -> usize {
        self.0 as usize
    }

    #[inline]
    fn set(self) -> &'static [AtomicU64; WAYS] {
        &ENTRIES[self.0 as usize & SET_MASK.load(Relaxed) & (SETS - 1)]
    }

    /// What [`Self::store`] was last given for this key.
    #[inline]
    pub(crate) fn load(self) -> Option<Option<StackRef>> {
        let mut entries = self.set().iter().map(|entry| entry.load(Acquire));
        let entry = entries.find(|entry| (entry ^ self.0) & !NUMBER_MASK == 0)?;
        Some(StackRef::from_number((entry & NUMBER_MASK) as u32))
    }

    pub(crate) fn store(self, stack: Option<StackRef>) {
        let is_full = self.set().iter().all(|entry| entry.load(Acquire) != 0);
        if is_full
            && REPLACED.fetch_add(1, Relaxed) == MOST_REPLACED
            && SET_MASK.load(Relaxed) < SETS - 1
        {
            ENTRIES[..=SET_MASK.load(Relaxed)]
                .as_flattened()
                .iter()
                .for_each(|it| it.store(0, Relaxed));
            SET_MASK.store((4 * SET_MASK.load(Relaxed) + 3).min(SETS - 1), Relaxed);
            REPLACED.store(0, Relaxed);
        }
        let free = self.set().iter().position(|entry| entry.load(Acquire) == 0);
        let way = free.unwrap_or((self.0 >> NUMBER_BITS) as usize % WAYS);
        let number = stack.map_or(0, StackRef::number);
        self.set()[way].store(self.0 & !NUMBER_MASK | u64::from(number), Release);
    }
}
