//! A bounded queue that a program's threads write to without getting in each other's way.

use std::cell::Cell;
use std::mem;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Mutex, MutexGuard, PoisonError};

const LANES: usize = 64;
/// Room is taken from the shared budget this much at a time, to keep its cache line quiet.
const GRANT: usize = 64;
/// A lane may keep this much room beyond its needs.
const KEPT_ITEMS: usize = 1024;

/// Many writers, one reader. A writer never waits for room: what does not fit is counted.
///
/// Each thread writes to a lane of its own, or shares one past 64 threads. Nothing is tied to a
/// thread's life, so the queue still works from `atexit` handlers and thread destructors.
#[derive(Debug)]
pub struct ThreadQueue<T> {
    lanes: Box<[Padded<T>]>,
    /// Each lane's other vector. Swapping the two spares a writer the page faults of new memory.
    spares: Mutex<Vec<Vec<T>>>,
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
        Self {
            lanes: (0..LANES).map(lane).collect(),
            spares: Mutex::new((0..LANES).map(|_| Vec::new()).collect()),
            room: capacity.into(),
            refused: 0.into(),
        }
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
        let mut spares = self.spares.lock().unwrap_or_else(PoisonError::into_inner);
        for (lane, spare) in self.lanes.iter().zip(spares.iter_mut()) {
            let fresh = Lane { items: mem::take(spare), granted: 0 };
            let Lane { mut items, granted } = mem::replace(&mut *lane.lock(), fresh);
            self.room.fetch_add(granted, Relaxed);
            // Memory that a burst took is given back by halves.
            let keep = (2 * items.len()).max(items.capacity() / 2);
            items.drain(..).for_each(&mut take);
            if items.capacity() > keep + KEPT_ITEMS {
                items.shrink_to(keep);
            }
            *spare = items;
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
