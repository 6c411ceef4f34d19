//! Holds each range until its GPU work has arrived, and sums that work up.
//!
//! A range closes on the host long before its kernels run, and no record marks its last kernel. So
//! a closed range is held until it has had no new work for some time:
//! - 2 s ([`LINGER_NS`]), if work has arrived for every launch that was made in it;
//! - 60 s ([`LAUNCH_TIMEOUT_NS`]), if some launch has no work yet.
//!
//! Once 100,000 ranges ([`CAPACITY`]) are held, the oldest are released early.

use std::cmp::Reverse;

use cupti_records::{ApiCall, CallKind, Origin, ProcessId, Range, RangeId, Record, Span};
use cupti_records::{TraceContext, Work};
use foldhash::HashMap;

use crate::spans::SpanContext;

/// This covers the later nodes of a graph, and work whose launch was not traced.
const LINGER_NS: i64 = 2_000_000_000;
/// How long to wait for the work of a launch. A launch that was captured into a graph never has
/// any.
const LAUNCH_TIMEOUT_NS: i64 = 60_000_000_000;
const SWEEP_NS: i64 = LINGER_NS / 4;
/// The most ranges held between batches.
const CAPACITY: usize = 100_000;

/// The GPU work of a range and of those inside it.
#[derive(Default)]
pub struct Totals {
    pub kernels: u64,
    pub kernel_ns: i64,
    pub copied_bytes: u64,
    pub work: u64,
    pub work_ns: i64,
    pub unfinished: u64,
    /// From the first start to the last end on the GPU.
    pub extent: Option<Span>,
    /// The device of the first work.
    pub device: Option<u32>,
}

impl Totals {
    fn of(record: &Record, work: &Work) -> Self {
        let (work_ns, extent, device) =
            (work.span.duration_ns(), Some(work.span), Some(work.device));
        let any = Self { work: 1, work_ns, extent, device, ..Self::default() };
        match record {
            Record::Kernel(_) => Self { kernels: 1, kernel_ns: work_ns, ..any },
            Record::Memcpy(copy) => Self { copied_bytes: copy.bytes, ..any },
            _ => any,
        }
    }

    fn add(&mut self, other: &Self) {
        self.kernels += other.kernels;
        self.kernel_ns = self.kernel_ns.saturating_add(other.kernel_ns);
        self.copied_bytes = self.copied_bytes.saturating_add(other.copied_bytes);
        self.work += other.work;
        self.work_ns = self.work_ns.saturating_add(other.work_ns);
        self.unfinished += other.unfinished;
        self.device = self.device.or(other.device);
        self.extent = match (self.extent, other.extent) {
            (Some(a), Some(b)) => {
                Span::new(a.start_ns().min(b.start_ns()), a.end_ns().max(b.end_ns()))
            }
            (a, b) => a.or(b),
        };
    }
}

/// Counts launches. A graph's nodes, like a runtime call and its driver call, share one id.
#[derive(Default)]
struct Launches {
    count: u64,
    latest: u64,
}

impl Launches {
    fn note(&mut self, correlation: u64) {
        self.count += u64::from(correlation != self.latest);
        self.latest = correlation;
    }
}

pub struct PendingRange {
    pub range: Range,
    pub place: SpanContext,
    pub totals: Totals,
    /// A span that names this range as its parent has been sent.
    pub has_child_span: bool,
    serial: u64,
    is_open: bool,
    /// The enclosing range, which is held until this one has been released.
    outer: Option<RangeId>,
    inner: u32,
    launched: Launches,
    arrived: Launches,
    quiet_since_ns: i64,
}

impl PendingRange {
    fn is_waiting(&self) -> bool {
        self.launched.count > self.arrived.count
    }

    /// How long it has been closed with no new work. In an ordered stream that may be negative.
    fn quiet_ns(&self, clock_ns: i64) -> i64 {
        if self.is_open { -1 } else { clock_ns.saturating_sub(self.quiet_since_ns) }
    }

    fn note_arrival(&mut self, origin: &Origin, time_ns: i64) {
        self.arrived.note(origin.correlation);
        self.quiet_since_ns = self.quiet_since_ns.max(time_ns);
    }
}

/// A callback that gets a range whose totals are final, and returns whether it became a span.
pub trait Emit: FnMut(&PendingRange) -> bool {}
impl<F: FnMut(&PendingRange) -> bool> Emit for F {}

#[derive(Default)]
pub struct Ranges {
    held: HashMap<RangeId, Box<PendingRange>>,
    serial: u64,
    swept_ns: i64,
    /// Too many ranges are open for another to be taken.
    is_full: bool,
}

impl Ranges {
    /// Adds a range that has opened, or a whole one. Returns false if there is no room for it.
    pub fn note(
        &mut self,
        range: &Range,
        is_open: bool,
        root: Option<TraceContext>,
        clock_ns: i64,
    ) -> bool {
        // The records of one process may lag behind the clock that the others have set.
        let quiet_since_ns = range.span.end_ns().max(clock_ns);
        if let Some(held) = self.held.get_mut(&range.id) {
            (held.range, held.is_open) = (range.clone(), is_open);
            held.quiet_since_ns = held.quiet_since_ns.max(quiet_since_ns);
            return true;
        }
        if self.is_full {
            return false;
        }
        let outer = range.parent.and_then(|parent| self.held.get_mut(&parent.id)).map(|outer| {
            outer.inner += 1;
            (outer.range.id, outer.place)
        });
        let identity = (range.process, range.id, range.span.start_ns());
        let place = match (range.trace, outer) {
            (None, Some((_, outer))) => outer.child(identity),
            (trace, _) => SpanContext::under(trace.or(root), identity),
        };
        self.serial += 1;
        let held = PendingRange {
            range: range.clone(),
            place,
            totals: Totals::default(),
            has_child_span: false,
            serial: self.serial,
            is_open,
            outer: outer.map(|(id, _)| id),
            inner: 0,
            launched: Launches::default(),
            arrived: Launches::default(),
            quiet_since_ns,
        };
        self.held.insert(range.id, Box::new(held));
        true
    }

    pub fn note_call(&mut self, call: &ApiCall) {
        use CallKind::{Copy, GraphLaunch, Launch, Set};
        if matches!(call.kind, Launch | GraphLaunch | Copy | Set)
            && call.result == 0
            && let Some(held) = call.range.and_then(|range| self.held.get_mut(&range.id))
        {
            held.launched.note(call.correlation);
        }
    }

    /// Counts `work` in its range, and returns that range if it is held.
    pub fn note_work(
        &mut self,
        record: &Record,
        work: &Work,
        clock_ns: i64,
    ) -> Option<&mut PendingRange> {
        let held = self.held.get_mut(&work.origin.range?.id)?;
        held.totals.add(&Totals::of(record, work));
        held.note_arrival(&work.origin, clock_ns.max(work.span.end_ns()));
        Some(held)
    }

    pub fn note_unfinished(&mut self, origin: &Origin, time_ns: i64) {
        if let Some(held) = origin.range.and_then(|range| self.held.get_mut(&range.id)) {
            held.totals.unfinished += 1;
            held.note_arrival(origin, time_ns);
        }
    }

    /// Releases the ranges whose work has all arrived, and further ranges if too many are held.
    pub fn sweep(&mut self, clock_ns: i64, mut emit: impl Emit) {
        let is_over_capacity = self.held.len() >= CAPACITY;
        if !is_over_capacity && clock_ns.saturating_sub(self.swept_ns) < SWEEP_NS {
            return;
        }
        self.swept_ns = clock_ns;
        let wait_ns =
            |held: &PendingRange| if held.is_waiting() { LAUNCH_TIMEOUT_NS } else { LINGER_NS };
        self.release(|held| held.quiet_ns(clock_ns) >= wait_ns(held), &mut emit);
        if is_over_capacity {
            // Release the older half. Ranges that still wait for work are released only if that is
            // not enough.
            for keeps_waiting in [true, false] {
                let may_go = |held: &PendingRange| {
                    held.quiet_ns(clock_ns) >= 0 && !(keeps_waiting && held.is_waiting())
                };
                let candidates = self.held.values().filter(|held| may_go(held));
                let mut ages = Vec::from_iter(candidates.map(|held| held.quiet_since_ns));
                if self.held.len() > CAPACITY * 3 / 4 && !ages.is_empty() {
                    let nth = (self.held.len() - CAPACITY / 2).min(ages.len() - 1);
                    let cut_ns = *ages.select_nth_unstable(nth).1;
                    self.release(|held| may_go(held) && held.quiet_since_ns <= cut_ns, &mut emit);
                }
            }
        }
        self.is_full = self.held.len() >= CAPACITY;
    }

    /// Releases every range of `process`, or of all processes. Open ranges end at `time_ns`.
    pub fn end(&mut self, process: Option<ProcessId>, time_ns: i64, emit: impl Emit) {
        let is_over =
            |held: &PendingRange| process.is_none_or(|process| held.range.process == process);
        for held in self.held.values_mut().filter(|held| held.is_open && is_over(held)) {
            held.range.span = Span::between(held.range.span.start_ns(), time_ns);
            held.range.closed = false;
        }
        self.release(is_over, emit);
    }

    /// Goes from the newest to the oldest, so that inner ranges add their totals to outer ones first.
    fn release(&mut self, is_due: impl Fn(&PendingRange) -> bool, mut emit: impl Emit) {
        let due = self.held.values().filter(|held| is_due(held));
        let mut due = Vec::from_iter(due.map(|held| (Reverse(held.serial), held.range.id)));
        due.sort_unstable();
        for (_, id) in due {
            if self.held[&id].inner == 0
                && let Some(held) = self.held.remove(&id)
            {
                let became_span = emit(&held);
                if let Some(outer) = held.outer.and_then(|outer| self.held.get_mut(&outer)) {
                    outer.inner -= 1;
                    outer.totals.add(&held.totals);
                    outer.has_child_span |= became_span && held.range.trace.is_none();
                }
            }
        }
    }
}
