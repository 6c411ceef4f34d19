//! Gives slots back to the senders in order, whatever the order in which consumers finish them.
//!
//! Each slot has a mark, which is used if a run of tickets starts there. Two threads swap it: the
//! one that has read the run puts in its length, and the one that has released everything before
//! the run puts in `OLDEST`. Whichever comes second sees the other's value, and releases the run.
//!
//! With runs at tickets 0, 10 and 30, of which the second is finished first:
//!
//! | step | mark 0 | mark 10 | mark 30 | `released` |
//! | --- | --- | --- | --- | --- |
//! | all three are being read | `OLDEST` | | | 0 |
//! | B finishes 10..30 | `OLDEST` | 20 | | 0 |
//! | A finishes 0..10, and finds `OLDEST` | | 20 | | 10 |
//! | A finds B's length | | | `OLDEST` | 30 |
//!
//! So one thread at a time stores `released`, and none waits for another.

use std::fmt;
use std::sync::atomic::Ordering::{AcqRel, Relaxed, Release};

use crate::layout::Shape;
use crate::memory::{AtomicU16, Memory};

const UNMARKED: u16 = 0;
/// Everything before this ticket is released. No run is as long.
const OLDEST: u16 = u16::MAX;
const _: () = assert!(super::MAX_BATCH_MESSAGES < OLDEST as usize);

pub(super) struct Releases {
    marks: Box<[AtomicU16]>,
}

impl Releases {
    /// For a ring that is released up to `next`.
    pub(super) fn new(shape: Shape, next: u32) -> Self {
        let mark = |slot| AtomicU16::new(if slot == shape.slot(next) { OLDEST } else { UNMARKED });
        Self { marks: (0..shape.capacity() as usize).map(mark).collect() }
    }

    /// Releases a claimed run now, or leaves that to the thread that releases the run before it.
    pub(super) fn release(&self, memory: &Memory, mut first: u32, len: u32) {
        let mark = |ticket| &self.marks[memory.shape.slot(ticket)];
        let mut len = len as u16;
        if mark(first).swap(len, AcqRel) != OLDEST {
            return;
        }
        while len != UNMARKED {
            // The next lap cannot reach this mark before the store below.
            mark(first).store(UNMARKED, Relaxed);
            first = first.wrapping_add(len.into());
            memory.released().store(first.into(), Release);
            len = mark(first).swap(OLDEST, AcqRel);
        }
    }
}

impl fmt::Debug for Releases {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Releases").finish_non_exhaustive()
    }
}
