//! Works out which threads are blocked by Python's garbage collector.
//!
//! CPython sets a flag during a collection, but does not record which thread runs it. That need not
//! be the thread that holds the GIL, because finalizers run with the flag set and may release the
//! GIL. So a thread counts as the collector only if one of these holds:
//!
//! - No other thread has had the GIL since before the collection began.
//! - The thread held the GIL, and its frames did not change, through the first two rounds of
//!   sampling that saw the collection.
//! - Python is free-threaded, and all other threads are stopped.
//!
//! The collector, and each thread that waits for the GIL while the collector holds it, is blocked.

use super::Interpreter;
use super::layout::{CollectorLayout, Offset};
use crate::memory::{Guarded, Memory};

/// Offsets in the GIL's struct.
const GIL_HOLDER: usize = 8;
const GIL_IS_LOCKED: usize = 16;
const GIL_SWITCHES: usize = 24;
const GIL_CONDITION: usize = 32;
/// The flag is preceded by three structs of this size, one for each generation. Each starts with
/// its number of collections.
const GENERATION_BYTES: usize = 24;
/// From 3.15 the flag is preceded instead by a pointer to the statistics of the latest collections.
/// These are the offset and the number of each generation's entries there.
const HISTORIES: [(usize, usize); 3] = [(0, 11), (712, 3), (912, 3)];
const STATISTICS_BYTES: usize = 64;
/// The offset, in one such entry, of the number of collections so far.
const COLLECTIONS: usize = 16;
/// Values of a thread's status in free-threaded Python.
const ATTACHED: i32 = 1;
const SUSPENDED: i32 = 2;
/// In glibc's `struct pthread`, the distance from the thread id to the innermost cleanup handler.
const CLEANUP_AFTER_ID: usize = 40;

/// Where one interpreter keeps the flag and the GIL.
#[derive(Clone, Copy, Debug)]
struct Addresses {
    interpreter: usize,
    flag: usize,
    gil: Option<usize>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Gil {
    /// The state of the thread that had it last.
    holder: usize,
    is_locked: bool,
    /// How often it has gone to another thread.
    switches: usize,
}

/// The interpreter at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Snapshot {
    /// The number of the collection that is running.
    collection: Option<usize>,
    gil: Gil,
}

/// What is known about which thread runs the collection. A thread is identified by the address of
/// its `PyThreadState`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Collector {
    #[default]
    Unknown,
    /// It held the GIL when the collection was first seen.
    Suspected(usize),
    /// It is the collector unless its frames have moved since then.
    UnlessMoved(usize),
    Known(usize),
}

impl Collector {
    /// The next state, given the snapshots of the previous round (`before`) and of this one
    /// (`now`).
    fn next(self, before: Option<Snapshot>, now: Snapshot) -> Self {
        let is_same = before.is_some_and(|it| it.collection == now.collection);
        let has_switched = before.is_none_or(|it| it.gil.switches != now.gil.switches);
        match self {
            _ if now.collection.is_none() => Self::Unknown,
            _ if !is_same && !has_switched => Self::Known(now.gil.holder),
            _ if !is_same && now.gil.is_locked => Self::Suspected(now.gil.holder),
            Self::Known(_) if is_same => self,
            Self::Suspected(it) if !has_switched && now.gil.is_locked => Self::UnlessMoved(it),
            _ => Self::Unknown,
        }
    }
}

/// Follows the main interpreter's collections from one round of samples to the next.
#[derive(Debug, Default)]
pub(crate) struct Collections {
    addresses: Option<Addresses>,
    last: Option<Snapshot>,
    collector: Collector,
}

impl Collections {
    /// Starts a round in which Python has these `threads`.
    pub(crate) fn begin(&mut self, python: &Interpreter, memory: &mut Guarded, threads: &[usize]) {
        let interpreter = python.main_state();
        if self.addresses.is_none_or(|it| it.interpreter != interpreter) {
            *self = Self { addresses: locate(python, memory, interpreter), ..Self::default() };
        }
        let before = self.last.take();
        self.last = self.addresses.and_then(|it| it.snapshot(python, memory));
        let is_same = before.map(|it| it.collection) == self.last.map(|it| it.collection);
        self.collector = match (self.last, python.layout.collector.thread_status) {
            (None | Some(Snapshot { collection: None, .. }), _) => Collector::Unknown,
            (Some(now), None) => self.collector.next(before, now),
            (_, Some(_)) if is_same && self.collector != Collector::Unknown => self.collector,
            (_, Some(status)) => {
                only_running(memory, threads, status).map_or(Collector::Unknown, Collector::Known)
            }
        };
    }

    /// Whether the collection blocks `thread`, whose frames have just been read.
    pub(crate) fn blocks_thread(
        &mut self,
        python: &Interpreter,
        memory: &mut Guarded,
        thread: usize,
        has_moved: bool,
    ) -> bool {
        if self.collector == Collector::UnlessMoved(thread) && !has_moved {
            self.collector = Collector::Known(thread);
        }
        let (Collector::Known(collector), Some(addresses)) = (self.collector, self.addresses)
        else {
            return false;
        };
        let waits = |memory: &mut _| waits_for(python, memory, thread, addresses.gil?);
        if thread != collector && waits(memory) != Some(true) {
            return false;
        }
        // The frames belong to the collection only if it is still running after they were read.
        addresses.snapshot(python, memory).is_some_and(|now| {
            self.last.is_some_and(|last| last.collection == now.collection)
                && (thread == collector || now.gil.is_locked && now.gil.holder == collector)
        })
    }
}

fn locate(python: &Interpreter, memory: &mut Guarded, interpreter: usize) -> Option<Addresses> {
    let CollectorLayout { state, flag, gil, .. } = python.layout.collector;
    let runtime = python.runtime.filter(|_| interpreter != 0)?;
    let mut address = |offset| match offset {
        Offset::InInterpreter(offset) => Some(interpreter + offset),
        Offset::InRuntime(offset) => Some(runtime + offset),
        Offset::PointedTo(offset) => memory.word(interpreter, offset).filter(|it| *it != 0),
        Offset::Listed(offset) => {
            memory.array(runtime).filter(|cookie| cookie == b"xdebugpy")?;
            interpreter.checked_add(memory.word(runtime, offset)?)
        }
    };
    let gil = match gil {
        Some(gil) => Some(address(gil)?),
        None => None,
    };
    Some(Addresses { interpreter, flag: address(state)?.checked_add(flag)?, gil })
}

impl Addresses {
    /// `None` if the memory there is not what it should be, or changed while it was read.
    fn snapshot(self, python: &Interpreter, memory: &mut Guarded) -> Option<Snapshot> {
        // The GIL is read before the flag and, during a collection, after it as well.
        memory.load(self.gil.into_iter().chain([self.flag]));
        let gil = self.read_gil(memory)?;
        match memory.int(self.flag, 0)? {
            0 => return Some(Snapshot { collection: None, gil }),
            1 => {}
            _ => return None,
        }
        let number = self.count_collections(python, memory)?;
        // The list `gc.garbage` follows the flag, and from 3.15 a frame as well.
        let garbage = memory.word(self.flag, if python.layout.minor >= 15 { 16 } else { 8 })?;
        python.objects(memory).check(garbage, python.types.list)?;
        memory.forget();
        (self.read_gil(memory)?.switches == gil.switches)
            .then_some(Snapshot { collection: Some(number), gil })
    }

    /// A number that grows with every collection.
    fn count_collections(self, python: &Interpreter, memory: &mut Guarded) -> Option<usize> {
        let places = if python.layout.minor >= 15 {
            let all = memory.word(self.flag.wrapping_sub(8), 0)?;
            let history =
                |(start, length)| (0..length).map(move |it| start + it * STATISTICS_BYTES);
            let offsets = HISTORIES.into_iter().flat_map(history);
            Vec::from_iter(offsets.map(|offset| all.wrapping_add(offset + COLLECTIONS)))
        } else {
            Vec::from_iter((1..=3).map(|index| self.flag.wrapping_sub(index * GENERATION_BYTES)))
        };
        places.into_iter().try_fold(0, |sum: usize, at| Some(sum.wrapping_add(memory.word(at, 0)?)))
    }

    fn read_gil(self, memory: &mut Guarded) -> Option<Gil> {
        let Some(gil) = self.gil else { return Some(Gil::default()) };
        Some(Gil {
            holder: memory.word(gil, GIL_HOLDER)?,
            is_locked: memory.int(gil, GIL_IS_LOCKED).filter(|it| matches!(it, 0 | 1))? == 1,
            switches: memory.word(gil, GIL_SWITCHES)?,
        })
    }
}

/// The thread that runs while all the others are stopped.
fn only_running(memory: &mut Guarded, threads: &[usize], status: usize) -> Option<usize> {
    let statuses = threads.iter().map(|thread| (*thread, memory.int(*thread, status)));
    let mut running = statuses.filter(|(_, status)| *status != Some(SUSPENDED));
    match (running.next(), running.next()) {
        (Some((thread, Some(ATTACHED))), None) => Some(thread),
        _ => None,
    }
}

/// Whether `thread` is waiting for the GIL at `gil`. Python does not record that, but glibc does: a
/// thread in `pthread_cond_timedwait` has a cleanup handler, whose argument points to the condition
/// variable. With another libc these reads do not lead to that address, and no thread counts as
/// waiting.
fn waits_for(
    python: &Interpreter,
    memory: &mut Guarded,
    thread: usize,
    gil: usize,
) -> Option<bool> {
    let handle = memory.word(thread, python.layout.thread_handle)?;
    let cleanup = super::id_offset(memory)? + CLEANUP_AFTER_ID;
    let handler = memory.word(handle, cleanup).filter(|handler| *handler != 0)?;
    let argument = memory.word(handler, 8)?;
    Some(memory.word(argument, 8)? == gil.wrapping_add(GIL_CONDITION))
}

#[cfg(test)]
mod tests {
    use super::Collector::*;
    use super::*;

    /// What is known after rounds that each saw a collection, a holder and a count of switches.
    fn after(rounds: &[(Option<usize>, usize, usize)]) -> Collector {
        let mut before = None;
        rounds.iter().fold(Unknown, |known, &(collection, holder, switches)| {
            let now = Snapshot { collection, gil: Gil { holder, is_locked: true, switches } };
            known.next(before.replace(now), now)
        })
    }

    #[test]
    fn the_thread_that_kept_the_gil_stays_the_collector_when_a_finalizer_gives_it_away() {
        assert_eq!(after(&[(None, 1, 0), (Some(7), 1, 0), (Some(7), 2, 1)]), Known(1));
        assert_eq!(after(&[(None, 1, 0), (Some(7), 1, 0), (None, 1, 0)]), Unknown);
    }

    #[test]
    fn a_thread_that_just_got_the_gil_is_the_collector_only_if_it_still_holds_it_next_round() {
        let start = [(None, 1, 0), (Some(7), 2, 1)];
        assert_eq!(after(&start), Suspected(2));
        let then = |rest: &[_]| after(&[&start, rest].concat());
        assert_eq!(then(&[(Some(7), 2, 1)]), UnlessMoved(2));
        assert_eq!(then(&[(Some(7), 2, 1), (Some(7), 2, 1)]), Unknown);
        assert_eq!(then(&[(Some(7), 2, 3)]), Unknown);
    }

    #[test]
    fn the_next_collection_may_be_another_threads() {
        assert_eq!(after(&[(None, 1, 0), (Some(7), 1, 0), (Some(8), 2, 1)]), Suspected(2));
    }
}
