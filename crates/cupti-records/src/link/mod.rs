//! Linking: the one stage that ties GPU work to the call and the range that it came from.
//!
//! Records arrive in no particular order, because each thread and each CUPTI buffer is delivered
//! separately. A batch's *watermark* promises that no range or call that starts before that time is
//! still to come. Linking has two steps:
//!
//! 1. The *sweep* replays ranges and calls in time order, up to the watermark, keeping a stack of open
//!    ranges for each thread. That gives each call the innermost range around it.
//! 2. GPU work looks up its call by correlation id, and copies the call's time, stack and range.
//!
//! ```text
//! thread 1:  [ range "step"   [ cuLaunchKernel, correlation 7 ]   ]
//! GPU:                                                 [ kernel, correlation 7 ]
//! ```
//!
//! This kernel belongs to "step" although it ends after the range does, because it was launched inside.
//!
//! Records leave in the order in which they came, so one that has to wait holds back those after it.

mod calls;
mod names;
mod owners;
mod ranges;

use std::collections::VecDeque;

use foldhash::HashMap;

use self::calls::Calls;
use self::names::Demangler;
pub use self::names::demangle;
use self::owners::Owners;
use self::ranges::OpenRanges;
use crate::{Batch, Device, Kind, Kinds, Needs, Occupancy, ProcessId, Record, Source, StreamError};

/// How long after its end GPU work waits for a call that has not returned.
const CALL_TIMEOUT_NS: i64 = 1_000_000_000;
/// The most records that wait. Beyond that, the oldest are sent on, linked as far as is possible yet.
const MAX_HELD: usize = 1 << 18;

/// Turns a source's raw records into what sinks expect.
///
/// - Each [`Origin`](crate::Origin) gets its launch, its stack, its range and that range's
///   attributes; calls get their range, and ranges their parent.
/// - A call with no range on its own thread gets the range that is open on another thread of the
///   process, if exactly one thread has one. That link is marked as inferred.
/// - [`RangeEnd`](crate::RangeEnd)s become whole ranges, as do those left open at the end.
/// - Kernels get their demangled name and their occupancy.
/// - Frames get their [`Owner`](crate::Owner), and stacks the frame that is the user's.
/// - A `traceparent` in a range's text becomes its [`trace`](crate::Range::trace).
///
/// A linker has a single watermark, so processes that are read independently need a linker each. Work
/// whose call is never found stays unlinked, and a [`Summary`](crate::Summary) counts it.
#[derive(Debug, Default)]
pub struct Linker {
    held: VecDeque<Held>,
    /// How many records have left `held`. A record's *position* is this plus its index in `held`,
    /// and so does not change as earlier records leave.
    released: usize,
    unswept: Vec<Event>,
    /// The watermark of each batch still held, with the position of that batch's end.
    watermarks: VecDeque<(usize, i64)>,
    watermark_ns: i64,
    processes: HashMap<ProcessId, ProcessState>,
    demangler: Demangler,
}

#[derive(Debug)]
struct Held {
    record: Record,
    awaits_sweep: bool,
}

/// A range or a call, in the order of the sweep.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Event {
    time_ns: i64,
    /// Orders events that start at the same time: a longer range before a shorter one, then calls.
    tie: i64,
    position: usize,
}

#[derive(Debug, Default)]
struct ProcessState {
    ranges: OpenRanges,
    calls: Calls,
    owners: Owners,
    devices: Vec<Device>,
    latest_ns: i64,
}

impl Linker {
    /// A linker that has seen nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// A linker that continues a stream which another linker began, for example after a crash.
    ///
    /// `state` holds records that were already sent on, so none of them is returned again:
    ///
    /// - the descriptions of the processes and their devices, and their frames and stacks;
    /// - a [`Record::RangeOpened`] for each range that was still open;
    /// - the launches that the other linker still [awaited](Self::awaited).
    pub fn resume(state: Vec<Record>) -> Self {
        let (launches, others): (Vec<_>, Vec<_>) =
            state.into_iter().partition(|it| it.kind() == Kind::Unfinished);
        let mut linker = Self::new();
        linker.link(Batch::new(others));
        linker.drain();
        linker.expect(launches);
        linker
    }

    /// Takes a batch, and returns the records that are now linked, of this batch or earlier ones.
    pub fn link(&mut self, batch: Batch) -> Batch {
        let mut out = Batch::new(batch.records);
        // Leading records that need not wait are linked in place, without passing through `held`:
        // moving a record costs about as much as linking it.
        let may_pass = self.held.is_empty();
        let passed = out.records.iter_mut().position(|it| !(may_pass && self.links_at_once(it)));
        let waiting = match passed {
            None => Vec::new(),
            Some(0) => std::mem::take(&mut out.records),
            Some(passed) => out.records.split_off(passed),
        };
        out.records.reserve(waiting.len());
        for record in waiting {
            if let Record::ProcessEnd(end) = &record {
                self.release_all(&mut out);
                if let Some(state) = self.processes.remove(&end.process) {
                    state.ranges.flush_unclosed(end.time_ns, &mut out.records);
                }
            }
            self.hold(record);
        }
        if let Some(watermark_ns) = batch.watermark_ns {
            self.watermarks.push_back((self.released + self.held.len(), watermark_ns));
            if watermark_ns < self.watermark_ns {
                // The clock was set back. Held records would otherwise wait until it has caught up.
                self.release_all(&mut out);
            }
            self.watermark_ns = watermark_ns;
        }
        self.sweep(self.watermark_ns, &mut out);
        self.release(MAX_HELD, &mut out);
        out
    }

    /// Returns all that is held, without waiting for calls that may yet come.
    pub fn drain(&mut self) -> Batch {
        let mut out = Batch::default();
        self.release_all(&mut out);
        out
    }

    /// Returns all that is held, and then the ranges that never closed.
    pub fn finish(&mut self) -> Batch {
        let mut out = self.drain();
        for (_, state) in self.processes.drain() {
            state.ranges.flush_unclosed(state.latest_ns, &mut out.records);
        }
        out
    }

    /// The pending launches: those whose GPU work may not have arrived yet. Each is a
    /// [`Record::Unfinished`] with only its origin. Save them to [resume](Self::resume) the stream.
    pub fn awaited(&self) -> impl Iterator<Item = Record> {
        let processes = self.processes.iter();
        processes.flat_map(|(process, state)| state.calls.awaited(*process)).map(Record::from)
    }

    /// Links work to the launches that another linker [awaited](Self::awaited).
    pub fn expect(&mut self, awaited: impl IntoIterator<Item = Record>) {
        for record in awaited {
            if let Record::Unfinished(work) = record {
                self.processes.entry(work.process).or_default().calls.expect(work);
            }
        }
    }

    /// Links `record` if it is GPU work whose call is known.
    #[inline]
    fn links_at_once(&mut self, record: &mut Record) -> bool {
        record.work().is_some() && {
            self.prepare(record);
            self.processes.get_mut(&record.process()).is_some_and(|it| it.calls.fill_origin(record))
        }
    }

    /// The part of linking that needs neither ranges nor calls: names, owners and occupancy. It may
    /// run twice for GPU work.
    #[inline]
    fn prepare(&mut self, record: &mut Record) {
        self.demangler.rename(record);
        let span = record.span();
        if record.kind() != Kind::ProcessEnd {
            let state = self.processes.entry(record.process()).or_default();
            state.latest_ns = state.latest_ns.max(span.map_or(0, |span| span.end_ns()));
            match record {
                Record::Device(device) => {
                    state.devices.retain(|known| known.ordinal != device.ordinal);
                    state.devices.push(device.clone());
                }
                Record::Frame(frame) => state.owners.observe_frame(frame),
                Record::Stack(stack) => state.owners.observe_stack(stack),
                Record::Kernel(kernel) if kernel.occupancy.is_none() => {
                    let device = state.devices.iter().find(|it| it.ordinal == kernel.work.device);
                    kernel.occupancy = device.and_then(|device| Occupancy::of(kernel, device));
                }
                _ => {}
            }
        }
    }

    fn hold(&mut self, mut record: Record) {
        self.prepare(&mut record);
        let tie = match &record {
            Record::Range(range) => Some(-range.span.end_ns()),
            Record::RangeOpened(_) | Record::RangeEnd(_) | Record::ApiCall(_) => Some(0),
            _ => None,
        };
        if let (Some(span), Some(tie)) = (record.span(), tie) {
            let position = self.released + self.held.len();
            self.unswept.push(Event { time_ns: span.start_ns(), tie, position });
        }
        self.held.push_back(Held { record, awaits_sweep: tie.is_some() });
    }

    /// Replays, in time order, the ranges and calls that began before `until_ns`.
    fn sweep(&mut self, until_ns: i64, out: &mut Batch) {
        // Each thread's events are in order already, which a stable sort makes use of.
        self.unswept.sort();
        let due = self.unswept.partition_point(|event| event.time_ns < until_ns);
        for event in self.unswept.drain(..due) {
            let held = &mut self.held[event.position - self.released];
            held.awaits_sweep = false;
            let state = self.processes.entry(held.record.process()).or_default();
            match &mut held.record {
                Record::ApiCall(call) => {
                    let scope = state.ranges.around(call.thread, call.span);
                    call.range = scope.as_ref().map(|scope| scope.range);
                    state.calls.remember(call, scope);
                }
                Record::Range(range) => state.ranges.add_complete(range, &mut out.records),
                Record::RangeOpened(range) => state.ranges.open(range, &mut out.records),
                Record::RangeEnd(end) => {
                    if let Some(range) = state.ranges.close(end) {
                        held.record = range.into();
                    }
                }
                _ => {}
            }
        }
    }

    fn release_all(&mut self, out: &mut Batch) {
        self.sweep(i64::MAX, out);
        self.release(0, out);
    }

    /// Moves records to `out` until one has to wait and no more than `most_held` are left.
    fn release(&mut self, most_held: usize, out: &mut Batch) {
        loop {
            let may_wait = self.held.len() <= most_held;
            let Some(held) = self.held.front_mut() else { break };
            if held.awaits_sweep {
                if may_wait {
                    break;
                }
                self.sweep(i64::MAX, out);
                continue;
            }
            let state = self.processes.get_mut(&held.record.process());
            let settled = state.is_none_or(|state| state.calls.fill_origin(&mut held.record));
            let end_ns = || held.record.span().map_or(0, |span| span.end_ns());
            if !settled && may_wait && self.watermark_ns < end_ns().saturating_add(CALL_TIMEOUT_NS)
            {
                break;
            }
            let record = self.held.pop_front().map(|held| held.record);
            out.records.extend(record.filter(|record| record.kind() != Kind::RangeEnd));
            self.released += 1;
        }
        while let Some((_, watermark_ns)) =
            self.watermarks.pop_front_if(|(end, _)| *end <= self.released)
        {
            out.watermark_ns = Some(watermark_ns);
        }
    }
}

/// A source of raw records, read through a [`Linker`].
#[derive(Debug)]
pub struct Linked<S> {
    source: S,
    linker: Option<Linker>,
}

impl<S: Source> Linked<S> {
    /// Links what `source` yields.
    pub fn new(source: S) -> Self {
        Self { source, linker: Some(Linker::new()) }
    }

    /// The source inside.
    pub fn get_ref(&self) -> &S {
        &self.source
    }
}

impl<S: Source> Source for Linked<S> {
    fn next_batch(&mut self) -> Result<Option<Batch>, StreamError> {
        let Some(linker) = &mut self.linker else { return Ok(None) };
        Ok(match self.source.next_batch()? {
            Some(batch) => Some(linker.link(batch)),
            None => self.linker.take().map(|mut linker| linker.finish()),
        })
    }

    fn is_ordered(&self) -> bool {
        self.source.is_ordered()
    }

    fn narrow(&mut self, needs: &Needs) {
        // Work inside a window may have been launched before it, so the window is not passed on.
        let linking = Kinds::of(&[Kind::ApiCall, Kind::Range, Kind::RangeOpened, Kind::RangeEnd]);
        self.source.narrow(&Needs { kinds: needs.kinds.union(linking), ..Needs::ALL });
    }

    fn progress(&self) -> Option<f64> {
        self.source.progress()
    }
}
