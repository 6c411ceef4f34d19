//! The pool of buffers that CUPTI fills with activity records, and the two callbacks through which
//! CUPTI requests and returns them.

use std::ptr::{self, NonNull};
use std::slice;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use cupti_sys::{CUcontext, CUpti_Activity, CUpti_ActivityAttribute, CUptiResult, Cupti};

use super::graphs;
use crate::activity::Delivery;
use crate::os;

/// Idle buffers are kept until their touched pages add up to this size. A reused buffer causes no
/// page faults on the program's threads.
const MAX_IDLE_BYTES: usize = 24 << 20;
/// A limit on the count too. Many barely touched buffers fit under the size limit, and reusing
/// those saves almost nothing.
const MAX_IDLE_BUFFERS: usize = 64;

/// CUPTI counts as behind once it holds both this many buffers and this many bytes, which is more
/// than one buffer for each busy thread.
const BACKLOG: (usize, usize) = (192, 256 << 20);

static HAS_BACKLOG: AtomicBool = AtomicBool::new(false);

/// Whether CUPTI was far behind with its records when it last asked for a buffer.
pub(super) fn has_backlog() -> bool {
    HAS_BACKLOG.load(Relaxed)
}

/// Receives the activity records.
pub(crate) trait Consumer: Send + Sync {
    /// Takes the content of one buffer, on CUPTI's thread or on the one that flushes.
    fn consume(&self, delivery: Delivery<'_>);

    /// Called when a failure in CUPTI has stopped tracing.
    fn fail(&self, reason: &str);

    /// Called when something that was requested cannot be traced.
    fn unavailable(&self, reason: &str);
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct BufferSettings {
    pub bytes: usize,
    /// 0 is as many as fit.
    pub max_records: usize,
}

/// Zeroed memory from `mmap`, whose pages cost nothing until CUPTI writes to them. That is what
/// makes a large buffer for each of many threads affordable.
struct Buffer {
    start: NonNull<u8>,
    bytes: usize,
    touched: usize,
}

// SAFETY: a `Buffer` is the only owner of its mapping.
unsafe impl Send for Buffer {}

impl Buffer {
    fn map(bytes: usize) -> Option<Self> {
        let (access, flags) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: a new anonymous mapping overlaps nothing, and the advice changes no content.
        unsafe {
            let start = libc::mmap(ptr::null_mut(), bytes, access, flags, -1, 0);
            if start == libc::MAP_FAILED {
                return None;
            }
            // One record must not cost a huge page.
            libc::madvise(start, bytes, libc::MADV_NOHUGEPAGE);
            Some(Self { start: NonNull::new(start.cast())?, bytes, touched: 0 })
        }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `map` made, and CUPTI does not hold it.
        unsafe { libc::munmap(self.start.as_ptr().cast(), self.bytes) };
    }
}

struct Pool {
    settings: BufferSettings,
    idle: Vec<Buffer>,
    /// CUPTI holds these. They stay mapped even after their session has ended.
    held_by_cupti: Vec<Buffer>,
    consumer: Option<(&'static Cupti, Arc<dyn Consumer>)>,
}

static POOL: Mutex<Pool> = Mutex::new(Pool {
    settings: BufferSettings { bytes: 1 << 20, max_records: 0 },
    idle: Vec::new(),
    held_by_cupti: Vec::new(),
    consumer: None,
});

/// Sends CUPTI's records to `consumer` from now on.
pub(super) fn attach(
    cupti: &'static Cupti,
    settings: BufferSettings,
    consumer: Arc<dyn Consumer>,
) -> Result<(), cupti_sys::Error> {
    let mut pool = os::lock(&POOL);
    (pool.settings, pool.consumer) = (settings, Some((cupti, consumer)));
    drop(pool);
    HAS_BACKLOG.store(false, Relaxed);
    set_zeroed(cupti, true)?;
    // SAFETY: both functions keep CUPTI's contract for buffer callbacks, and are never unloaded.
    unsafe { cupti.cuptiActivityRegisterCallbacks(Some(on_request), Some(on_complete)) }
}

/// Discards whatever CUPTI delivers from now on.
pub(super) fn detach(cupti: &Cupti) {
    // The next profiler's buffers may not be zeroed.
    let _ = set_zeroed(cupti, false);
    let mut pool = os::lock(&POOL);
    pool.consumer = None;
    pool.idle.clear();
}

pub(super) fn report_failure(reason: &str) {
    if !os::is_forked()
        && let Some((_, consumer)) = consumer()
    {
        consumer.fail(reason);
    }
}

fn consumer() -> Option<(&'static Cupti, Arc<dyn Consumer>)> {
    os::lock(&POOL).consumer.clone()
}

/// Unless told that buffers come zeroed, CUPTI zeroes each one whole, on the program's thread.
fn set_zeroed(cupti: &Cupti, zeroed: bool) -> Result<(), cupti_sys::Error> {
    let attribute = CUpti_ActivityAttribute::CUPTI_ACTIVITY_ATTR_ZEROED_OUT_ACTIVITY_BUFFER;
    let mut value = u8::from(zeroed);
    // SAFETY: this attribute is one byte, and both pointers are live.
    unsafe { cupti.cuptiActivitySetAttribute(attribute, &mut 1, (&raw mut value).cast()) }
}

/// # Safety
///
/// The three pointers may be written.
unsafe extern "C" fn on_request(start: *mut *mut u8, bytes: *mut usize, max_records: *mut usize) {
    let mut answer = (ptr::null_mut(), 0, 0);
    // There is no limit on buffers, because a refusal crashes CUPTI before 12.9. Each one comes back
    // and is emptied however slow the sinks are, so their number is bounded by the work in flight.
    os::run_callback(|| {
        let mut pool = os::lock(&POOL);
        let settings = pool.settings;
        if let Some(buffer) = pool.idle.pop().or_else(|| Buffer::map(settings.bytes)) {
            answer = (buffer.start.as_ptr(), buffer.bytes, settings.max_records);
            pool.held_by_cupti.push(buffer);
        }
        let held_by_cupti = pool.held_by_cupti.len();
        HAS_BACKLOG.store(
            held_by_cupti >= BACKLOG.0 && held_by_cupti * settings.bytes >= BACKLOG.1,
            Relaxed,
        );
    });
    // SAFETY: as this function requires.
    unsafe { (*start, *bytes, *max_records) = answer };
}

/// # Safety
///
/// CUPTI has written `valid` bytes of records at `start`, and is done with them.
unsafe extern "C" fn on_complete(
    context: CUcontext,
    stream: u32,
    start: *mut u8,
    _: usize,
    valid: usize,
) {
    os::run_callback(|| {
        let mut pool = os::lock(&POOL);
        // A profiler that ran before us may have left one of its own buffers with CUPTI.
        let Some(index) = pool.held_by_cupti.iter().position(|it| it.start.as_ptr() == start)
        else {
            return;
        };
        let (mut buffer, consumer) = (pool.held_by_cupti.swap_remove(index), pool.consumer.clone());
        drop(pool);
        let Some((cupti, consumer)) = consumer else { return };

        let valid = valid.min(buffer.bytes);
        let mut dropped = 0;
        // SAFETY: the arguments are CUPTI's own, and `dropped` is a live integer.
        let _ = unsafe { cupti.cuptiActivityGetNumDroppedRecords(context, stream, &mut dropped) };
        // SAFETY: as this function requires.
        let (mut records, damaged) = unsafe { split(cupti, start, valid) };
        records.retain(|record| !graphs::was_launched_in_pause(record));
        // SAFETY: these are CUPTI's records, and this is its completion callback.
        consumer.consume(unsafe { Delivery::new(&records, dropped as u64, damaged) });

        // SAFETY: the buffer is ours again, and the slices of it are not used any more.
        unsafe { start.write_bytes(0, valid) };
        buffer.touched = buffer.touched.max(valid);
        recycle(buffer);
    });
}

/// Cuts a buffer into records, and says whether it ended in something unreadable. Only CUPTI knows
/// how long a record of each kind is.
///
/// # Safety
///
/// CUPTI has written `valid` bytes of records at `start`, which nothing changes during `'a`.
unsafe fn split<'a>(cupti: &Cupti, start: *mut u8, valid: usize) -> (Vec<&'a [u8]>, bool) {
    let mut offsets = Vec::new();
    let mut record: *mut CUpti_Activity = ptr::null_mut();
    let damaged = loop {
        if valid == 0 {
            break false;
        }
        // SAFETY: `record` is null or the previous answer for this buffer.
        if let Err(error) = unsafe { cupti.cuptiActivityGetNextRecord(start, valid, &mut record) } {
            break error.status() != Some(CUptiResult::CUPTI_ERROR_MAX_LIMIT_REACHED);
        }
        let offset = record.addr().wrapping_sub(start.addr());
        if offset >= valid || offsets.last().is_some_and(|last| offset <= *last) {
            break true;
        }
        offsets.push(offset);
    };
    // SAFETY: as this function requires.
    let bytes = unsafe { slice::from_raw_parts(start, valid) };
    let ends = offsets.iter().skip(1).copied().chain([valid]);
    (offsets.iter().zip(ends).map(|(&from, to)| &bytes[from..to]).collect(), damaged)
}

fn recycle(buffer: Buffer) {
    let mut pool = os::lock(&POOL);
    let idle_bytes = pool.idle.iter().map(|idle| idle.touched).sum::<usize>() + buffer.touched;
    let is_wanted = pool.consumer.is_some() && buffer.bytes == pool.settings.bytes;
    if is_wanted && idle_bytes <= MAX_IDLE_BYTES && pool.idle.len() < MAX_IDLE_BUFFERS {
        pool.idle.push(buffer);
    }
}
