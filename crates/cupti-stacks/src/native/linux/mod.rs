//! Unwinds the native stack. It needs no frame pointers: `.eh_frame` says where each caller's
//! registers are.
//!
//! Decoding that rule takes microseconds, so it is done once for each return address and cached.

mod cache;
mod maps;
mod memory;
mod modules;
mod registers;
mod rule;
#[cfg(test)]
mod tests;

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use self::cache::Entry;
pub(crate) use self::maps::{build_id, locate};
use self::memory::StackMemory;
use self::registers::Registers;
use self::rule::Rule;

/// An upper bound on the stack that decoding a rule uses. A thread with less left stops its walk at
/// the first address that is not cached.
const RULE_STACK_BYTES: usize = if cfg!(debug_assertions) { 40 << 10 } else { 14 << 10 };

/// How many libraries had been unloaded when a walk last asked the loader.
static UNLOADS: AtomicU64 = AtomicU64::new(0);

/// Fills `addresses` with the calling thread's return addresses, innermost first, and says how many
/// there are. The walk ends early at code that has no unwind data, or that is in no loaded file.
#[inline(never)]
pub(crate) fn walk(addresses: &mut [usize]) -> usize {
    let mut registers = Registers::here();
    let mut memory = StackMemory::new(registers.sp);
    let mut entries = Entries::default();
    let mut rule = entries.get(registers.pc).rule;
    for (count, address) in addresses.iter_mut().enumerate() {
        let Some(caller) = rule.caller(registers, &mut memory) else { return count };
        let entry = entries.get(caller.pc);
        if !entry.is_in_file {
            return count;
        }
        (*address, registers, rule) = (caller.pc, caller, entry.rule);
    }
    addresses.len()
}

/// Changes when an address may have come to mean other code, because a library was unloaded.
///
/// Ask after a [`walk`]: the answer holds for the addresses of that walk.
pub(crate) fn generation() -> u64 {
    UNLOADS.load(Relaxed)
}

/// How many of a walk's innermost addresses are in the profiler, CUPTI and the driver.
///
/// The profiler may be linked into the user's executable, so its frames are recognised by position:
/// they are the ones that CUPTI called. With neither CUPTI nor the driver on the stack, the result
/// is 0.
pub(crate) fn profiler_frames(addresses: &[usize]) -> usize {
    let mut entries = Entries::default();
    let mut in_driver = addresses.iter().map(|address| entries.get(*address).is_driver);
    let Some(first) = in_driver.position(|it| it) else { return 0 };
    first + 1 + in_driver.take_while(|it| *it).count()
}

/// Looks up the addresses of one walk.
///
/// Asking the loader whether libraries came or went takes its lock. So it is asked at most once,
/// and not at all if every frame is in a file that cannot be unloaded.
#[derive(Default)]
struct Entries {
    loader_changes: Option<u32>,
}

impl Entries {
    #[inline]
    fn get(&mut self, return_address: usize) -> Entry {
        match cache::get(return_address) {
            Some(entry) if entry.valid_at.is_none_or(|it| it == self.loader_changes()) => entry,
            _ => self.decode(return_address),
        }
    }

    fn loader_changes(&mut self) -> u32 {
        *self.loader_changes.get_or_insert_with(|| {
            let (loads, unloads) = modules::loads_and_unloads();
            if unloads > UNLOADS.load(Relaxed) {
                UNLOADS.fetch_max(unloads, Relaxed);
            }
            loads.wrapping_add(unloads) as u32
        })
    }

    #[cold]
    fn decode(&mut self, return_address: usize) -> Entry {
        let valid_at = Some(self.loader_changes());
        let outside = Entry { rule: Rule::END, is_in_file: false, is_driver: false, valid_at };
        if memory::has_less_room(Registers::here().sp, RULE_STACK_BYTES) {
            return outside;
        }
        // A call may be its function's last instruction, and return to the next function's first.
        let call = return_address.wrapping_sub(1);
        let entry = modules::with_module_at(call, |module| Entry {
            rule: Rule::at(call, module).unwrap_or(Rule::END),
            is_in_file: true,
            is_driver: module.is_driver(),
            valid_at: valid_at.filter(|_| module.may_be_unloaded()),
        });
        let entry = entry.unwrap_or(outside);
        cache::put(return_address, entry);
        entry
    }
}
