//! The queue through which a program's own threads add ranges and other records to a live stream.

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use crate::{
    Attributes, Batch, Loss, LossCause, Name, ProcessId, Range, RangeEnd, RangeId, RangeKind,
    Record, Span, ThreadId, ThreadQueue, TraceContext, Value, now_ns,
};

/// A bounded queue of one process's records, which a tracing session drains.
///
/// Clones share the queue. Writing never blocks and does no I/O: past 262,144 waiting records, the
/// rest are counted as a [`Loss`].
///
/// ```
/// # use cupti_records::{Feed, ProcessId};
/// let feed = Feed::new(ProcessId::random());
/// {
///     let _step = feed.build_range("step").attribute("elements", 1 << 20).enter();
///     // Kernels launched here belong to `step`, and inherit `elements`.
/// }
/// assert_eq!(feed.drain().records.len(), 2);
/// ```
#[derive(Clone, Debug)]
pub struct Feed(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    process: ProcessId,
    queue: ThreadQueue<Record>,
    next_serial: AtomicU64,
    paused: AtomicBool,
}

impl Feed {
    const CAPACITY: usize = 1 << 18;

    /// An empty feed for `process`.
    pub fn new(process: ProcessId) -> Self {
        let queue = ThreadQueue::new(Self::CAPACITY);
        Self(Arc::new(Shared { process, queue, next_serial: 1.into(), paused: false.into() }))
    }

    /// The process that its records belong to.
    pub fn process(&self) -> ProcessId {
        self.0.process
    }

    /// [`ThreadId::current`], without a system call each time.
    #[inline]
    pub fn thread(&self) -> ThreadId {
        // A forked child has a new thread id, and a feed of its own.
        thread_local!(static KNOWN: Cell<Option<(ProcessId, ThreadId)>> = const { Cell::new(None) });
        match KNOWN.get() {
            Some((process, thread)) if process == self.process() => thread,
            _ => {
                let thread = ThreadId::current();
                KNOWN.set(Some((self.process(), thread)));
                thread
            }
        }
    }

    /// Adds a record to the stream.
    pub fn submit(&self, record: impl Into<Record>) {
        let record = record.into();
        self.0.queue.push(|| record);
    }

    /// Opens a range on this thread, until the guard is dropped.
    pub fn range(&self, name: impl Into<Name>) -> RangeGuard {
        self.build_range(name).enter()
    }

    /// Starts to describe a range.
    pub fn build_range(&self, name: impl Into<Name>) -> RangeBuilder<'_> {
        let unopened = Span::between(0, 0);
        let range = Range::new(self.process(), self.no_range(), unopened, self.thread(), name);
        RangeBuilder { feed: self, range }
    }

    /// Closes a range that [`RangeBuilder::open`] opened. Any thread may do so, once.
    pub fn close(&self, id: RangeId) {
        self.close_with(id, Attributes::new());
    }

    /// Like [`close`](Self::close), and attaches values that were not known when the range opened.
    pub fn close_with(&self, id: RangeId, attributes: Attributes) {
        if id != self.no_range() {
            let process = self.process();
            // The end is queued even if the queue is full, because losing it would put all later
            // work inside this range. Memory stays bounded, as there is at most one end for each
            // opening.
            self.0.queue.force(|| RangeEnd { process, id, time_ns: now_ns(), attributes }.into());
        }
    }

    /// Whether it is [paused](Self::set_paused).
    pub fn is_paused(&self) -> bool {
        self.0.paused.load(Relaxed)
    }

    /// While paused, no range opens. Those already open still close.
    pub fn set_paused(&self, paused: bool) {
        self.0.paused.store(paused, Relaxed);
    }

    /// Removes all the queued records, and returns them with the current time as the watermark.
    pub fn drain(&self) -> Batch {
        let watermark_ns = now_ns();
        let mut records = Vec::new();
        let refused = self.0.queue.drain(|record| records.push(record));
        if refused > 0 {
            let loss = Loss::new(self.process(), watermark_ns, LossCause::Overflow, refused);
            records.push(loss.with_detail("ranges and submitted records").into());
        }
        Batch::new(records).with_watermark(watermark_ns)
    }

    /// The id that is returned for a range that was not recorded. Closing it does nothing.
    fn no_range(&self) -> RangeId {
        RangeId::new(self.process(), 0)
    }
}

/// A range that is about to open.
#[derive(Debug)]
#[must_use = "nothing is recorded until `enter` or `open`"]
pub struct RangeBuilder<'a> {
    feed: &'a Feed,
    range: Range,
}

impl RangeBuilder<'_> {
    /// Sets how it nests. A [`RangeKind::Mark`] is complete as soon as it opens.
    pub fn kind(mut self, kind: RangeKind) -> Self {
        self.range.kind = kind;
        self
    }

    /// Sets its domain: the library or subsystem that it belongs to.
    pub fn domain(mut self, domain: impl Into<Name>) -> Self {
        self.range.domain = Some(domain.into());
        self
    }

    /// Sets its category.
    pub fn category(mut self, category: impl Into<Name>) -> Self {
        self.range.category = Some(category.into());
        self
    }

    /// Sets an operator's input shapes.
    pub fn shapes(mut self, shapes: impl Into<Name>) -> Self {
        self.range.shapes = Some(shapes.into());
        self
    }

    /// Attaches a value, which the GPU work inside the range inherits.
    pub fn attribute(mut self, key: impl Into<Name>, value: impl Into<Value>) -> Self {
        self.range.attributes.insert(key, value);
        self
    }

    /// Attaches several values. They replace any earlier values of the same keys.
    pub fn attributes(mut self, attributes: &Attributes) -> Self {
        self.range.attributes = attributes.over(&self.range.attributes);
        self
    }

    /// Places it under a span of a distributed trace.
    pub fn trace(mut self, parent: TraceContext) -> Self {
        self.range.trace = Some(parent);
        self
    }

    /// Opens the range, and returns a guard that closes it when dropped.
    pub fn enter(self) -> RangeGuard {
        RangeGuard { feed: self.feed.clone(), id: self.open(), on_one_thread: PhantomData }
    }

    /// Opens the range, and returns the id to pass to [`Feed::close`].
    pub fn open(self) -> RangeId {
        let Self { feed, mut range } = self;
        if feed.0.paused.load(Relaxed) {
            return feed.no_range();
        }
        let id = RangeId::new(feed.process(), feed.0.next_serial.fetch_add(1, Relaxed));
        let is_mark = range.kind == RangeKind::Mark;
        let queued = feed.0.queue.push(|| {
            let now_ns = now_ns();
            (range.id, range.span, range.closed) = (id, Span::between(now_ns, now_ns), is_mark);
            if is_mark { Record::Range(range) } else { Record::RangeOpened(range) }
        });
        if queued && !is_mark { id } else { feed.no_range() }
    }
}

/// Closes its range when dropped. It is not `Send`, because the range encloses the work of the
/// thread that opened it.
#[derive(Debug)]
#[must_use = "the range closes when the guard is dropped"]
pub struct RangeGuard {
    feed: Feed,
    id: RangeId,
    on_one_thread: PhantomData<*const ()>,
}

impl RangeGuard {
    /// The id that the range's records carry.
    pub fn id(&self) -> RangeId {
        self.id
    }
}

impl Drop for RangeGuard {
    fn drop(&mut self) {
        self.feed.close(self.id);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Kind, Sink, Summary};

    fn drained(feed: &Feed) -> Summary {
        let mut summary = Summary::new();
        summary.write(&feed.drain()).unwrap();
        summary
    }

    #[test]
    fn a_full_feed_counts_what_it_refuses_and_still_closes_what_it_opened() {
        let (feed, name) = (Feed::new(ProcessId(7)), Name::new("step"));
        let outer = feed.range("outer");
        (0..Feed::CAPACITY).for_each(|_| drop(feed.range(&name)));
        drop(outer);
        let summary = drained(&feed);
        assert_eq!(summary.count(Kind::RangeOpened), summary.count(Kind::RangeEnd));
        assert_eq!(summary.count(Kind::RangeOpened) + summary.lost(), Feed::CAPACITY as u64 + 1);
    }

    #[test]
    fn a_paused_feed_opens_nothing_and_loses_nothing() {
        let feed = Feed::new(ProcessId(7));
        let before = feed.range("before");
        feed.set_paused(true);
        drop((feed.range("during"), before));
        let summary = drained(&feed);
        assert_eq!((summary.count(Kind::RangeOpened), summary.count(Kind::RangeEnd)), (1, 1));
        assert!(summary.is_complete());
    }
}
