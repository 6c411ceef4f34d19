//! A bounded queue that many threads can write to with little contention.

use std::cell::Cell;
use std::mem;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Mutex, MutexGuard, PoisonError};

const SHARDS: usize = 64;
/// A shard reserves this many slots of the shared capacity at a time, so that writers seldom touch
/// the shared counter's cache line.
const RESERVATION: usize = 64;
/// How much unused capacity a shard's vector may keep before it is shrunk.
const KEPT_ITEMS: usize = 1024;

/// A queue for many writers and one reader. A writer never waits for room: an item that does not
/// fit is dropped and counted.
///
/// The queue has 64 shards. Each thread writes to its own, and threads share shards only if there
/// are more than 64. No state depends on a thread's lifetime, so the queue still works from
/// `atexit` handlers and thread destructors.
#[derive(Debug)]
pub struct ThreadQueue<T> {
    shards: Box<[Padded<T>]>,
    /// A second vector for each shard. A drain swaps the two, so that writers reuse memory and
    /// avoid the page faults of a new allocation.
    spares: Mutex<Vec<Vec<T>>>,
    room: AtomicUsize,
    refused: AtomicU64,
}

#[derive(Debug)]
#[repr(align(128))]
struct Padded<T>(Mutex<Shard<T>>);

#[derive(Debug)]
struct Shard<T> {
    items: Vec<T>,
    reserved: usize,
}

impl<T> Padded<T> {
    #[inline]
    fn lock(&self) -> MutexGuard<'_, Shard<T>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<T> ThreadQueue<T> {
    /// A queue for about `capacity` items. It allocates as they come.
    pub fn new(capacity: usize) -> Self {
        let shard = |_| Padded(Mutex::new(Shard { items: Vec::new(), reserved: 0 }));
        Self {
            shards: (0..SHARDS).map(shard).collect(),
            spares: Mutex::new((0..SHARDS).map(|_| Vec::new()).collect()),
            room: capacity.into(),
            refused: 0.into(),
        }
    }

    /// Adds the item that `make` returns, and says whether there was room.
    ///
    /// `make` runs while the shard is locked. If it reads the clock, an item whose time is before
    /// the start of a [`drain`](Self::drain) is therefore sure to be in that drain. A watermark
    /// relies on this.
    #[inline]
    pub fn push(&self, make: impl FnOnce() -> T) -> bool {
        let mut shard = self.shards[thread_serial() % SHARDS].lock();
        while shard.items.len() >= shard.reserved {
            if self
                .room
                .fetch_update(Relaxed, Relaxed, |room| room.checked_sub(RESERVATION))
                .is_err()
            {
                self.refused.fetch_add(1, Relaxed);
                return false;
            }
            shard.reserved += RESERVATION;
        }
        shard.items.push(make());
        true
    }

    /// Adds an item that must not be lost. The caller bounds how many there can be.
    pub(crate) fn force(&self, make: impl FnOnce() -> T) {
        self.shards[thread_serial() % SHARDS].lock().items.push(make());
    }

    /// Takes every item, each thread's in order, and returns how many were refused meanwhile.
    pub fn drain(&self, mut take: impl FnMut(T)) -> u64 {
        let mut spares = self.spares.lock().unwrap_or_else(PoisonError::into_inner);
        for (shard, spare) in self.shards.iter().zip(spares.iter_mut()) {
            let fresh = Shard { items: mem::take(spare), reserved: 0 };
            let Shard { mut items, reserved } = mem::replace(&mut *shard.lock(), fresh);
            self.room.fetch_add(reserved, Relaxed);
            // After a burst, each drain halves the excess capacity.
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

/// The calling thread's serial number. Threads are numbered from 1, in the order of their first
/// call.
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
