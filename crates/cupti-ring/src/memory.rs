//! The host memory that a ring's two ends share: a control page, the headers, then the slots.

use std::marker::PhantomData;
pub(crate) use std::sync::Arc;
pub(crate) use std::sync::atomic::{AtomicBool, AtomicU16, AtomicU64};
use std::time::Duration;
use std::{hint, slice, thread};

use memmap2::{MmapMut, MmapRaw};

use crate::Error;
use crate::layout::{SMALL_BYTES, Shape};

const PAGE_BYTES: usize = 4096;
const HUGE_PAGE_BYTES: usize = 2 << 20;
const HEADER_BYTES: usize = 16;
const LINE_BYTES: usize = 64;
/// Where `Control` of `ring.cuh` has its fields.
const RELEASED_AT: usize = 0;
const DROPPED_AT: usize = 128;

/// Zeroed pages. They are ours and not the driver's, so they outlive a context that has failed.
#[derive(Debug)]
pub(crate) struct Pages(MmapRaw);

impl Pages {
    pub(crate) fn new(bytes: usize) -> Result<Self, Error> {
        let unit = if bytes > HUGE_PAGE_BYTES / 2 { HUGE_PAGE_BYTES } else { PAGE_BYTES };
        let map = MmapMut::map_anon(bytes.next_multiple_of(unit)).map_err(Error::Allocation)?;
        // Huge pages only save time, so a refusal is no error.
        #[cfg(target_os = "linux")]
        let _ = map.advise(memmap2::Advice::HugePage);
        Ok(Self(map.into()))
    }

    #[inline]
    pub(crate) fn start(&self) -> *mut u8 {
        self.0.as_mut_ptr()
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    /// The aligned word that holds byte `offset`.
    ///
    /// # Safety
    ///
    /// The host must use that word through this function only.
    #[inline]
    pub(crate) unsafe fn word(&self, offset: usize) -> &AtomicU64 {
        assert!(offset < self.len());
        // SAFETY: the word is aligned and inside whole pages, and the caller keeps it atomic.
        unsafe { AtomicU64::from_ptr(self.start().add(offset & !7).cast()) }
    }
}

/// One ring's memory, freed when both ends are gone.
#[derive(Debug)]
pub(crate) struct Memory {
    pub(crate) shape: Shape,
    /// Set once nothing can write to the ring any more.
    pub(crate) finished: AtomicBool,
    pub(crate) pages: Pages,
    pub(crate) slots_at: usize,
}

impl Memory {
    pub(crate) const HEADERS_AT: usize = PAGE_BYTES;

    pub(crate) fn new(shape: Shape) -> Result<Self, Error> {
        let capacity = shape.capacity() as usize;
        let slots_at = (Self::HEADERS_AT + capacity * HEADER_BYTES).next_multiple_of(PAGE_BYTES);
        let pages = Pages::new(slots_at + capacity * shape.slot_bytes)?;
        Ok(Self { shape, finished: AtomicBool::new(false), pages, slots_at })
    }

    /// The first ticket that is still unread, and the flag `CLOSED`.
    #[inline]
    pub(crate) fn released(&self) -> &AtomicU64 {
        // SAFETY: no payload lies in the control page.
        unsafe { self.pages.word(RELEASED_AT) }
    }

    pub(crate) fn dropped(&self) -> &AtomicU64 {
        // SAFETY: no payload lies in the control page.
        unsafe { self.pages.word(DROPPED_AT) }
    }

    #[inline]
    pub(crate) fn slots(&self) -> Slots<'_> {
        let [headers, payloads] =
            [Self::HEADERS_AT, self.slots_at].map(|at| self.pages.start().wrapping_add(at));
        Slots { shape: self.shape, headers, payloads, memory: PhantomData }
    }
}

/// Pointers to a ring's headers and payloads. It is `Copy` so that a loop keeps them in registers,
/// instead of reloading them from [`Memory`] after every atomic operation.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Slots<'a> {
    pub(crate) shape: Shape,
    headers: *mut u8,
    payloads: *mut u8,
    memory: PhantomData<&'a Memory>,
}

// SAFETY: it stands for a `&Memory`, which any thread may hold.
unsafe impl Send for Slots<'_> {}
// SAFETY: likewise.
unsafe impl Sync for Slots<'_> {}

impl<'a> Slots<'a> {
    #[inline]
    pub(crate) fn tag(self, ticket: u32) -> &'a AtomicU64 {
        // SAFETY: every slot has an aligned header, whose first half is only ever used as a tag.
        unsafe { AtomicU64::from_ptr(self.header(ticket).cast()) }
    }

    #[inline]
    fn header(self, ticket: u32) -> *mut u8 {
        self.headers.wrapping_add(self.shape.slot(ticket) * HEADER_BYTES)
    }

    /// Where a payload of `length` bytes lies, cut to the slot whatever `length` is.
    #[inline]
    fn place(self, ticket: u32, length: usize) -> (*mut u8, usize) {
        if length <= SMALL_BYTES {
            return (self.header(ticket).wrapping_add(HEADER_BYTES - SMALL_BYTES), length);
        }
        let slot_bytes = self.shape.slot_bytes;
        (self.payloads.wrapping_add(self.shape.slot(ticket) * slot_bytes), length.min(slot_bytes))
    }

    /// # Safety
    ///
    /// `ticket` must be published, and not be released while the result lives.
    #[inline]
    pub(crate) unsafe fn read(self, ticket: u32, length: usize) -> &'a [u8] {
        let (start, length) = self.place(ticket, length);
        // SAFETY: the place is inside the pages, and no sender writes an unreleased slot.
        unsafe { slice::from_raw_parts(start, length) }
    }

    /// # Safety
    ///
    /// The caller must hold `ticket`, and not have published it.
    pub(crate) unsafe fn write(self, ticket: u32, payload: &[u8]) {
        let (start, length) = self.place(ticket, payload.len());
        // SAFETY: the place is inside the pages, and the ticket makes it the caller's alone.
        unsafe { start.copy_from_nonoverlapping(payload.as_ptr(), length) }
    }

    /// Starts to fetch the first 256 bytes of a payload: what a GPU writes is in none of this
    /// core's caches.
    #[inline]
    pub(crate) fn prefetch(self, ticket: u32, length: usize) {
        let (start, length) = self.place(ticket, length);
        for offset in [0, 64, 128, 192] {
            if offset < length {
                prefetch_line(start.wrapping_add(offset));
            }
        }
    }

    /// Starts to fetch the headers of `count` tickets.
    #[inline]
    pub(crate) fn prefetch_headers(self, first: u32, count: u32) {
        for ahead in (0..count).step_by(LINE_BYTES / HEADER_BYTES) {
            prefetch_line(self.header(first.wrapping_add(ahead)));
        }
    }
}

#[inline]
fn prefetch_line(_address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has SSE, and a prefetch cannot fault.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(_address.cast());
    }
}

/// Backs off in a thread that has been waiting for `waited`. A GPU cannot wake a thread, so this
/// spins while a message is likely to come soon, and then sleeps for a quarter of the wait so far.
#[inline]
pub(crate) fn back_off(waited: Duration) {
    if waited < Duration::from_micros(100) {
        hint::spin_loop();
    } else {
        thread::sleep((waited / 4).min(Duration::from_millis(1)));
    }
}
