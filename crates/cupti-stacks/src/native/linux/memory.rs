//! Reads words of the calling thread's stack, at addresses that may be wrong.
//!
//! The thread's own stack is read directly. Anything else, such as a fiber's stack or a signal
//! handler's, is copied by the kernel, which reports a bad address instead of faulting.

use std::cell::Cell;
use std::mem::MaybeUninit;
use std::ptr;

const WORD: usize = size_of::<usize>();
/// How much the kernel copies at once. It divides the size of a page.
const BLOCK: usize = 512;

/// The addresses of a thread's stack that are known to be mapped.
#[derive(Clone, Copy, Default)]
struct Bounds {
    low: usize,
    high: usize,
    /// The main thread's stack is mapped as it grows, so `low` can move down.
    grows: bool,
}

thread_local! {
    // It has no destructor, so it is still there while the thread's destructors run.
    static BOUNDS: Cell<Option<Bounds>> = const { Cell::new(None) };
}

/// Whether the calling thread's stack is known to have less than `bytes` left below `sp`.
pub(super) fn has_less_room(sp: usize, bytes: usize) -> bool {
    BOUNDS.get().is_some_and(|it| !it.grows && (it.low..it.low + bytes).contains(&sp))
}

/// The memory of one walk.
pub(super) struct StackMemory {
    bounds: Bounds,
    /// The block that the kernel last copied, and its address.
    copy: Option<(usize, [usize; BLOCK / WORD])>,
}

impl StackMemory {
    /// For a walk that starts from the stack pointer `sp`.
    #[inline]
    pub fn new(sp: usize) -> Self {
        let mut bounds = BOUNDS.get().unwrap_or_else(Bounds::of_this_thread);
        if bounds.grows && sp < bounds.low {
            bounds.grow_to(sp);
        }
        BOUNDS.set(Some(bounds));
        if (bounds.low..bounds.high).contains(&sp) {
            // No caller's frame is below it, and a program may have put guard pages there.
            bounds.low = sp;
        }
        Self { bounds, copy: None }
    }

    #[inline]
    pub fn read(&mut self, address: usize) -> Option<usize> {
        if !address.is_multiple_of(WORD) {
            return None;
        }
        if address < self.bounds.low || address.checked_add(WORD)? > self.bounds.high {
            return self.read_elsewhere(address);
        }
        // SAFETY: the word is aligned and within this thread's stack, which stays mapped while the
        // thread runs. The read is volatile because the word is no Rust object of ours.
        Some(unsafe { ptr::with_exposed_provenance::<usize>(address).read_volatile() })
    }

    #[cold]
    fn read_elsewhere(&mut self, address: usize) -> Option<usize> {
        let start = address - address % BLOCK;
        if self.copy.as_ref().is_none_or(|(copied, _)| *copied != start) {
            self.copy = copy_block(start).map(|block| (start, block));
        }
        self.copy.as_ref().map(|(_, block)| block[address % BLOCK / WORD])
    }
}

fn copy_block(start: usize) -> Option<[usize; BLOCK / WORD]> {
    let mut block = [0; BLOCK / WORD];
    let to = libc::iovec { iov_base: block.as_mut_ptr().cast(), iov_len: BLOCK };
    let from = libc::iovec { iov_base: ptr::without_provenance_mut(start), iov_len: BLOCK };
    // SAFETY: `to` describes `block`, and the kernel checks `from`. The thread's id is used because
    // the process's stops working when the main thread has ended.
    let copied = unsafe { libc::process_vm_readv(libc::gettid(), &to, 1, &from, 1, 0) };
    (copied == BLOCK as isize).then_some(block)
}

impl Bounds {
    #[cold]
    fn of_this_thread() -> Self {
        // SAFETY: neither has any requirement.
        if unsafe { libc::gettid() == libc::getpid() } {
            // Here `pthread_getattr_np` would read /proc, and report more than is mapped. The kernel
            // puts these random bytes on the stack, above the first frame.
            // SAFETY: it has no requirement.
            let top = unsafe { libc::getauxval(libc::AT_RANDOM) } as usize;
            return Self { low: top, high: top, grows: true };
        }
        let mut attributes = MaybeUninit::uninit();
        let (mut low, mut size) = (ptr::null_mut(), 0);
        // SAFETY: the attributes are used and destroyed only if the first call has initialised them.
        unsafe {
            if libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr()) != 0 {
                return Self::default();
            }
            libc::pthread_attr_getstack(attributes.as_ptr(), &mut low, &mut size);
            libc::pthread_attr_destroy(attributes.as_mut_ptr());
        }
        Self { low: low.addr(), high: low.addr() + size, grows: false }
    }

    /// Extends the bounds down to `sp` if everything in between is mapped. If `sp` is on a fiber's
    /// stack, that fails, because the kernel keeps a gap below the main stack.
    #[cold]
    fn grow_to(&mut self, sp: usize) {
        // SAFETY: it has no requirement.
        let low = sp - sp % unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        // SAFETY: with `MS_ASYNC`, Linux only checks that the range is mapped.
        if unsafe { libc::msync(ptr::without_provenance_mut(low), self.low - low, libc::MS_ASYNC) }
            == 0
        {
            self.low = low;
        }
    }
}
