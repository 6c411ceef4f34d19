//! A producer for host threads. It follows `ring.cuh` step by step, so the protocol can be tested
//! and model-checked with no GPU.

use std::mem;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

use crate::layout::{CLOSED, Tag};
use crate::memory::{Arc, AtomicU64, Memory, back_off};
use crate::window::{Refusal, Window};
use crate::{Config, Consumer, Error, Message};

impl Config {
    /// Makes a ring that host threads write.
    pub fn cpu(&self) -> Result<(CpuProducer, Consumer), Error> {
        let (memory, consumer) = Consumer::new(self.shape()?)?;
        let state = State {
            window: AtomicU64::new(Window::first(memory.shape.capacity()).0),
            full_since_ns: AtomicU64::new(NOT_FULL),
            epoch: Instant::now(),
            timeout: self.timeout(),
            memory,
        };
        Ok((CpuProducer(Arc::new(state)), consumer))
    }
}

/// Sends messages from host threads. The ring is finished when its last clone is dropped.
#[derive(Clone, Debug)]
pub struct CpuProducer(Arc<State>);

impl CpuProducer {
    /// Sends one message. On any error it is counted as dropped.
    pub fn send(&self, message: Message<'_>) -> Result<(), Error> {
        self.send_all(&[message])
    }

    /// Sends messages in order, reserving their slots together as a warp does.
    ///
    /// If one is too long, none is sent. Whatever is not sent is counted as dropped.
    pub fn send_all(&self, mut messages: &[Message<'_>]) -> Result<(), Error> {
        let result = self.0.deliver(&mut messages);
        result.inspect_err(|_| self.0.count_dropped(messages.len()))
    }

    /// Takes a slot now, to fill later. Later messages wait behind it, so hold it briefly.
    pub fn reserve(&self) -> Result<Reservation<'_>, Error> {
        let grant = self.0.claim(1);
        if let (0, Some(refusal)) = (grant.count, grant.refusal) {
            self.0.count_dropped(1);
            return Err(refusal.into());
        }
        self.0.store_tag(grant.first, Tag::RESERVED);
        Ok(Reservation { state: &self.0, ticket: grant.first })
    }
}

/// A slot taken ahead of time. If it is dropped unused, the consumer skips it and counts it.
#[derive(Debug)]
pub struct Reservation<'a> {
    state: &'a State,
    ticket: u32,
}

impl Reservation<'_> {
    /// Publishes `message` in the slot, or gives the slot up if the payload is too long.
    pub fn send(self, message: Message<'_>) -> Result<(), Error> {
        self.state.check_length(&message).inspect_err(|_| self.state.count_dropped(1))?;
        // SAFETY: the ticket is this reservation's, which is used up here.
        unsafe { self.state.publish(self.ticket, &message) };
        mem::forget(self);
        Ok(())
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        self.state.store_tag(self.ticket, Tag::CANCELLED);
    }
}

const NOT_FULL: u64 = u64::MAX;
/// The most tickets in one claim. It is what a full block asks for, and small enough that all
/// threads together cannot overflow the window's count.
const MAX_TICKETS: usize = 1024;

#[derive(Debug)]
struct State {
    memory: Arc<Memory>,
    window: AtomicU64,
    /// When the ring became full, measured from `epoch`. Only the sender that is refilling the
    /// window accesses it.
    full_since_ns: AtomicU64,
    epoch: Instant,
    timeout: Duration,
}

/// `count` tickets from `first`. If those are too few, `refusal` says not to ask again.
struct Grant {
    first: u32,
    count: u32,
    refusal: Option<Refusal>,
}

impl State {
    /// Leaves in `messages` those that were not sent.
    fn deliver(&self, messages: &mut &[Message<'_>]) -> Result<(), Error> {
        messages.iter().try_for_each(|message| self.check_length(message))?;
        while !messages.is_empty() {
            let grant = self.claim(messages.len().min(MAX_TICKETS) as u32);
            let (granted, rest) = messages.split_at(grant.count as usize);
            for (offset, message) in (0..).zip(granted) {
                // SAFETY: the grant holds each of these tickets, and each is used once.
                unsafe { self.publish(grant.first.wrapping_add(offset), message) };
            }
            *messages = rest;
            if let Some(refusal) = grant.refusal.filter(|_| !rest.is_empty()) {
                return Err(refusal.into());
            }
        }
        Ok(())
    }

    fn take(&self, count: u32) -> Window {
        Window(self.window.fetch_sub(u64::from(count) * Window::TICKET, Acquire))
    }

    /// Gets up to `wanted` consecutive tickets whose slots are free: at least one, or a refusal.
    fn claim(&self, wanted: u32) -> Grant {
        let mut window = self.take(wanted);
        let (initial_generation, mut since) = (window.generation(), None);
        loop {
            if let Some(free) = window.free() {
                let first = window.end().wrapping_sub(free);
                if free >= wanted {
                    return Grant { first, count: wanted, refusal: None };
                }
                let (taken, refusal) = self.refill(window, wanted - free);
                if free + taken > 0 || refusal.is_some() {
                    return Grant { first, count: free + taken, refusal };
                }
            }
            loop {
                back_off(since.get_or_insert_with(Instant::now).elapsed());
                window = Window(self.window.load(Relaxed));
                // A refusal from before this call may be about a ring that has long been emptied.
                let (fresh, spent) =
                    (window.generation() != initial_generation, window.free() < Some(1));
                if fresh && spent && window.refusal().is_some() {
                    return Grant { first: 0, count: 0, refusal: window.refusal() };
                }
                if window.free().is_some() {
                    break;
                }
            }
            window = self.take(wanted);
        }
    }

    /// Reads the consumer's position and replaces the exhausted window `spent`, keeping up to
    /// `wanted` of the new tickets for the caller. Only the sender that took `spent` below zero
    /// calls this, and it never waits.
    fn refill(&self, spent: Window, wanted: u32) -> (u32, Option<Refusal>) {
        let released = self.memory.released().load(Acquire);
        let end = (released as u32).wrapping_add(self.memory.shape.capacity());
        let (room, refusal) = match end.wrapping_sub(spent.end()) {
            _ if released & CLOSED != 0 => (0, Some(Refusal::Closed)),
            room => (room, (self.time_full(room) >= self.timeout).then_some(Refusal::Full)),
        };
        let taken = wanted.min(room);
        self.window.swap(spent.next(room, room - taken, refusal).0, Release);
        (taken, refusal)
    }

    /// How long the ring has been full, given that this refill found `room` free slots.
    fn time_full(&self, room: u32) -> Duration {
        if room > 0 {
            self.full_since_ns.store(NOT_FULL, Relaxed);
            return Duration::ZERO;
        }
        let now_ns = self.epoch.elapsed().as_nanos() as u64;
        Duration::from_nanos(now_ns.saturating_sub(self.full_since_ns.fetch_min(now_ns, Relaxed)))
    }

    /// # Safety
    ///
    /// The caller must hold `ticket`, and gives it up.
    unsafe fn publish(&self, ticket: u32, message: &Message<'_>) {
        // SAFETY: the caller holds the ticket, and the tag is stored only afterwards.
        unsafe { self.memory.slots().write(ticket, message.payload) };
        self.store_tag(ticket, message.tag());
    }

    fn store_tag(&self, ticket: u32, tag: Tag) {
        self.memory.slots().tag(ticket).store(tag.for_ticket(self.memory.shape, ticket).0, Release);
    }

    fn check_length(&self, message: &Message<'_>) -> Result<(), Error> {
        self.memory.shape.check_length(message.payload.len())
    }

    fn count_dropped(&self, count: usize) {
        self.memory.dropped().fetch_add(count as u64, Relaxed);
    }
}

impl Drop for State {
    fn drop(&mut self) {
        self.memory.finished.store(true, Release);
    }
}
