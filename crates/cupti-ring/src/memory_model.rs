//! What stands in for `memory.rs` under loom, which then sees every access to a payload.

use std::cell::Cell;
use std::time::Duration;

use loom::cell::UnsafeCell;
pub(crate) use loom::sync::Arc;
pub(crate) use loom::sync::atomic::{AtomicBool, AtomicU16, AtomicU64};

use crate::Error;
use crate::layout::Shape;

#[derive(Debug)]
pub(crate) struct Memory {
    pub(crate) shape: Shape,
    pub(crate) finished: AtomicBool,
    released: AtomicU64,
    dropped: AtomicU64,
    slots: Vec<(AtomicU64, UnsafeCell<Vec<u8>>)>,
}

pub(crate) type Slots<'a> = &'a Memory;

// SAFETY: loom fails the model if two threads race on a cell.
unsafe impl Sync for Memory {}

impl Memory {
    pub(crate) fn new(shape: Shape) -> Result<Self, Error> {
        let slot = |_| (AtomicU64::new(0), UnsafeCell::new(vec![0; shape.slot_bytes]));
        Ok(Self {
            shape,
            finished: AtomicBool::new(false),
            released: AtomicU64::new(0),
            dropped: AtomicU64::new(0),
            slots: (0..shape.capacity()).map(slot).collect(),
        })
    }

    pub(crate) fn released(&self) -> &AtomicU64 {
        &self.released
    }

    pub(crate) fn dropped(&self) -> &AtomicU64 {
        &self.dropped
    }

    pub(crate) fn slots(&self) -> Slots<'_> {
        self
    }

    pub(crate) fn tag(&self, ticket: u32) -> &AtomicU64 {
        &self.slots[self.shape.slot(ticket)].0
    }

    pub(crate) unsafe fn read(&self, ticket: u32, length: usize) -> &[u8] {
        // SAFETY: loom has just checked that the last write happened before.
        self.slots[self.shape.slot(ticket)].1.with(|bytes| unsafe { &(&*bytes)[..length] })
    }

    pub(crate) unsafe fn write(&self, ticket: u32, payload: &[u8]) {
        self.slots[self.shape.slot(ticket)].1.with_mut(|bytes| {
            // SAFETY: loom has just checked that every other access happened before.
            unsafe { (&mut *bytes)[..payload.len()].copy_from_slice(payload) }
        });
    }

    pub(crate) fn prefetch(&self, _ticket: u32, _length: usize) {}

    pub(crate) fn prefetch_headers(&self, _first: u32, _count: u32) {}
}

/// When a thread yields, loom runs the other threads as far as they can go. So a thread's first
/// back-off does not yield, or it would never see a window that is still being refilled.
pub(crate) fn back_off(_waited: Duration) {
    loom::thread_local!(static HAS_BACKED_OFF: Cell<bool> = Cell::new(false));
    if HAS_BACKED_OFF.with(|has_backed_off| has_backed_off.replace(true)) {
        loom::thread::yield_now();
    }
}
