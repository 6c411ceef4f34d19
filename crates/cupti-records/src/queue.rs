//! A bounded queue that a program's threads write to without getting in each other's way.

use std::cell::Cell;
use std::mem;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Mutex, MutexGuard, PoisonError};

const LANES: usize = 64;
/// Room is taken from the shared budget this much at a time, to keep its cache line quiet.
const GRANT: usize = 64;

/// Many writers, one reader. A writer never waits for room: what does not fit is counted.
///
/// Each thread writes to a lane of its own, or shares one past 64 threads. Nothing is tied to a
/// thread's life, so the queue still works from `atexit` handlers and thread destructors.
#[derive(Debug)]
pub struct ThreadQueue<T> {
    lanes: Box<[Padded<T>]>,
    room: AtomicUsize,
    refused: AtomicU64,
}

#[derive(Debug)]
#[repr(align(128))]
struct Padded<T>(Mutex<Lane<T>>);

#[derive(Debug)]
struct Lane<T> {
    items: Vec<T>,
    granted: usize,
}

impl<T> Padded<T> {
    #[inline]
    fn lock(&self) -> MutexGuard<'_, Lane<T>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<T> ThreadQueue<T> {
    /// A queue for about `capacity` items. It allocates as they come.
    pub fn new(capacity: usize) -> Self {
        let lane = |_| Padded(Mutex::new(Lane { items: Vec::new(), granted: 0 }));
        Self { lanes: (0..LANES).map(lane).collect(), room: capacity.into(), refused: 0.into() }
    }

    /// Adds the item that `make` returns, and says whether there was room.
    ///
    /// `make` runs inside the lane. So if it reads the clock, an item stamped before a
    /// [`drain`](Self::drain) began is sure to be in that drain, which is what a watermark needs.
    #[inline]
    pub fn push(&self, make: impl FnOnce() -> T) -> bool {
        let mut lane = self.lanes[thread_serial() % LANES].lock();
        while lane.items.len() >= lane.granted {
            if self.room.fetch_update(Relaxed, Relaxed, |room| room.checked_sub(GRANT)).is_err() {
                self.refused.fetch_add(1, Relaxed);
                return false;
            }
            lane.granted += GRANT;
        }
        lane.items.push(make());
        true
    }

    /// Adds an item that must not be lost. The caller bounds how many there can be.
    pub(crate) fn force(&self, make: impl FnOnce() -> T) {
        self.lanes[thread_serial() % LANES].lock().items.push(make());
    }

    /// Takes every item, each thread's in order, and returns how many were refused meanwhile.
    pub fn drain(&self, mut take: impl FnMut(T)) -> u64 {
        for lane in &self.lanes {
            // The next round's memory is allocated here, so that the writer need not grow it.
            let length = lane.lock().items.len();
            let fresh = Lane { items: Vec::with_capacity(length + length / 4), granted: 0 };
            let full = mem::replace(&mut *lane.lock(), fresh);
            self.room.fetch_add(full.granted, Relaxed);
            full.items.into_iter().for_each(&mut take);
        }
        self.refused.swap(0, Relaxed)
    }
}

/// Numbers threads from 1 as they first ask.
#[inline]
pub(crate) fn thread_serial() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(1);
    thread_local!(static SERIAL: Cell<usize> = const { Cell::new(0) });
    if SERIAL.get() == 0 {
        SERIAL.set(NEXT.fetch_add(1, Relaxed));
    }
    SERIAL.get()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn taken_plus_refused_is_pushed_and_each_thread_keeps_its_order() {
        let queue = ThreadQueue::new(1024);
        let (mut latest, mut seen) = ([-1; 8], 0);
        let mut drain = || {
            let refused = queue.drain(|(thread, serial): (usize, i32)| {
                assert!(mem::replace(&mut latest[thread], serial) < serial);
                seen += 1;
            });
            seen += refused;
        };
        std::thread::scope(|scope| {
            for thread in 0..8 {
                let queue = &queue;
                scope.spawn(move || {
                    (0..5000).for_each(|serial| _ = queue.push(|| (thread, serial)))
                });
            }
            (0..20).for_each(|_| drain());
        });
        drain();
        assert_eq!(seen, 40_000);
    }

    #[test]
    fn a_full_queue_refuses_until_it_is_drained() {
        let queue = ThreadQueue::new(128);
        assert_eq!((0..200).filter(|&item| queue.push(|| item)).count(), 128);
        assert_eq!(queue.drain(drop), 72);
        assert!(queue.push(|| 0));
    }
}
