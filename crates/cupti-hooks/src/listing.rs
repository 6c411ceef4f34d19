//! Lists the loaded ELF objects, and makes sure that no `fork` happens during a listing.
//!
//! The loader holds a lock while it lists them, and some versions of glibc leave that lock held in
//! a forked child, whose next `dlopen` then never returns. So a `fork` waits for our listings.

use std::ffi::{c_int, c_void};
use std::ops::ControlFlow;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

use libc::dl_phdr_info;

/// The longest that a `fork` waits for a listing, or a listing for a `fork`. Without a limit they
/// could deadlock, if one needs a lock that the other holds.
const TIMEOUT: Duration = Duration::from_secs(1);

static LISTINGS: AtomicUsize = AtomicUsize::new(0);
static FORKS: AtomicUsize = AtomicUsize::new(0);

type Visitor<'a> = &'a mut dyn FnMut(&dl_phdr_info) -> ControlFlow<()>;

/// Calls `dl_iterate_phdr`: visits the executable and the libraries in the order in which they were
/// loaded, until the visitor breaks off or panics.
///
/// None is unmapped meanwhile, but one that another thread is loading may not be relocated yet.
pub fn for_each_loaded(mut visitor: Visitor<'_>) {
    unsafe extern "C" fn visit(info: *mut dl_phdr_info, _: usize, visitor: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid description, and the pointer that it was given below.
        let (info, visitor) = unsafe { (&*info, &mut *visitor.cast::<Visitor<'_>>()) };
        let outcome = catch_unwind(AssertUnwindSafe(|| visitor(info)));
        (!matches!(outcome, Ok(ControlFlow::Continue(())))).into()
    }

    watch_forks();
    LISTINGS.fetch_add(1, SeqCst);
    let mut may_wait = true;
    while may_wait && FORKS.load(SeqCst) > 0 {
        LISTINGS.fetch_sub(1, SeqCst);
        may_wait = wait_for_zero(&FORKS);
        LISTINGS.fetch_add(1, SeqCst);
    }
    // SAFETY: `visit` takes the pointer for what it is, and is not called after this returns.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut visitor).cast()) };
    LISTINGS.fetch_sub(1, SeqCst);
}

fn watch_forks() {
    extern "C" fn before() {
        FORKS.fetch_add(1, SeqCst);
        wait_for_zero(&LISTINGS);
    }
    extern "C" fn in_parent() {
        FORKS.fetch_sub(1, SeqCst);
    }
    extern "C" fn in_child() {
        FORKS.store(0, SeqCst);
        LISTINGS.store(0, SeqCst);
    }
    static IS_WATCHING: AtomicBool = AtomicBool::new(false);

    if !IS_WATCHING.load(SeqCst) && !IS_WATCHING.swap(true, SeqCst) {
        // SAFETY: the handlers only use atomics and the clock, as is allowed around a `fork`.
        unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
    }
}

/// Returns false on timeout.
fn wait_for_zero(count: &AtomicUsize) -> bool {
    let deadline = Instant::now() + TIMEOUT;
    while count.load(SeqCst) > 0 {
        if Instant::now() > deadline {
            return false;
        }
        std::thread::sleep(Duration::from_micros(20));
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_child_that_is_forked_while_threads_list_can_list_too() {
        let is_over = AtomicBool::new(false);
        let list = || for_each_loaded(&mut |_| ControlFlow::Continue(()));
        list();
        let failure = std::thread::scope(|scope| {
            for _ in 0..2 {
                scope.spawn(|| {
                    while !is_over.load(SeqCst) {
                        list()
                    }
                });
            }
            // SAFETY: the child only lists and exits, and an alarm ends it if it hangs.
            let fork = |_| unsafe {
                let (child, mut status) = (libc::fork(), -1);
                if child == 0 {
                    libc::alarm(10);
                    list();
                    libc::_exit(0);
                }
                libc::waitpid(child, &mut status, 0);
                status
            };
            let failure = (0..100).map(fork).find(|status| *status != 0);
            is_over.store(true, SeqCst);
            failure
        });
        assert_eq!(failure, None);
    }
}
