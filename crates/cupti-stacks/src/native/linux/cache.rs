//! Caches the unwind rule of each return address, in a table of fixed size that all threads share.
//!
//! No thread ever waits. Each slot has a sequence lock: a reader that finds a write in progress
//! gets a miss, and a writer that finds one stores nothing.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicUsize, fence};

use super::rule::{Rule, Value};

const BUCKET_BITS: u32 = 12;
const SLOTS_PER_BUCKET: usize = 4;

/// 512 KiB of zeros, which take no memory until they are written.
static BUCKETS: [[Slot; SLOTS_PER_BUCKET]; 1 << BUCKET_BITS] =
    [const { [const { Slot::empty() }; SLOTS_PER_BUCKET] }; 1 << BUCKET_BITS];

/// What is known of one return address.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Entry {
    pub rule: Rule,
    /// Whether it is in the code of an executable or a library.
    pub is_in_file: bool,
    /// Whether that is CUPTI or the driver.
    pub is_driver: bool,
    /// The loader's count of loads and unloads at which this entry is valid, or `None` if its
    /// library cannot be unloaded.
    pub valid_at: Option<u32>,
}

impl Entry {
    fn to_words(self) -> [u32; 5] {
        let Self { rule, is_in_file, is_driver, valid_at } = self;
        let flags = [rule.is_signal, is_in_file, is_driver, valid_at.is_some()].map(u8::from);
        [rule.pc.0, rule.sp.0, rule.fp.0, valid_at.unwrap_or(0), u32::from_ne_bytes(flags)]
    }

    #[inline]
    fn from_words([pc, sp, fp, valid_at, flags]: [u32; 5]) -> Self {
        let [is_signal, is_in_file, is_driver, expires] = flags.to_ne_bytes().map(|it| it != 0);
        let rule = Rule { pc: Value(pc), sp: Value(sp), fp: Value(fp), is_signal };
        Self { rule, is_in_file, is_driver, valid_at: expires.then_some(valid_at) }
    }
}

#[repr(align(32))]
struct Slot {
    address: AtomicUsize,
    /// Odd while the slot is being written.
    version: AtomicU32,
    words: [AtomicU32; 5],
}

impl Slot {
    const fn empty() -> Self {
        Self {
            address: AtomicUsize::new(0),
            version: AtomicU32::new(0),
            words: [const { AtomicU32::new(0) }; 5],
        }
    }
}

#[inline]
fn bucket(address: usize) -> &'static [Slot; SLOTS_PER_BUCKET] {
    &BUCKETS[address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - BUCKET_BITS)]
}

#[inline]
pub(super) fn get(address: usize) -> Option<Entry> {
    bucket(address).iter().find_map(|slot| {
        let version = slot.version.load(Acquire);
        if slot.address.load(Relaxed) != address {
            return None;
        }
        let words = slot.words.each_ref().map(|word| word.load(Relaxed));
        fence(Acquire);
        let is_whole = version % 2 == 0 && slot.version.load(Relaxed) == version;
        is_whole.then(|| Entry::from_words(words))
    })
}

pub(super) fn put(address: usize, entry: Entry) {
    /// Which slot of a full bucket is replaced next.
    static TURN: AtomicUsize = AtomicUsize::new(0);

    let bucket = bucket(address);
    let slot = bucket.iter().find(|slot| [address, 0].contains(&slot.address.load(Relaxed)));
    let slot = slot.unwrap_or_else(|| &bucket[TURN.fetch_add(1, Relaxed) % SLOTS_PER_BUCKET]);
    let version = slot.version.fetch_or(1, Acquire);
    if version % 2 == 1 {
        return;
    }
    fence(Release);
    slot.address.store(address, Relaxed);
    for (word, value) in slot.words.iter().zip(entry.to_words()) {
        word.store(value, Relaxed);
    }
    slot.version.store(version.wrapping_add(2), Release);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_that_overfill_a_bucket_never_read_a_mix_of_two_entries() {
        // No code is mapped this high, so other tests' walks do not ask for these.
        let high = (1 << 60..).filter(|it| std::ptr::eq(bucket(*it), &BUCKETS[0]));
        let addresses = Vec::from_iter(high.take(2 * SLOTS_PER_BUCKET));
        let entry = |address: usize| {
            let value = Value(address as u32);
            let rule = Rule { pc: value, sp: value, fp: value, is_signal: false };
            Entry { rule, is_in_file: true, is_driver: false, valid_at: Some(value.0) }
        };
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    for &address in addresses.iter().cycle().take(50_000) {
                        match get(address) {
                            Some(found) => assert_eq!(found, entry(address)),
                            None => put(address, entry(address)),
                        }
                    }
                });
            }
        });
        assert!(addresses.iter().any(|address| get(*address).is_some()));
    }
}
