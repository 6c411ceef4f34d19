//! The choices that are made once for a ring.

use std::time::Duration;

use crate::Error;
use crate::layout::Shape;

/// What a sender does when no slot is free. Neither choice overwrites a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum WhenFull {
    /// Wait for a free slot. If the consumer frees none for this long, or is gone, messages are
    /// dropped and counted without further waiting, until it frees a slot again.
    Wait(Duration),
    /// Drop the message and count it.
    Drop,
}

/// Describes a ring, and makes it as a producer and a consumer.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Config {
    capacity: usize,
    slot_bytes: usize,
    when_full: WhenFull,
}

impl Default for Config {
    fn default() -> Self {
        let when_full = WhenFull::Wait(Duration::from_secs(1));
        Self { capacity: 1 << 14, slot_bytes: 256, when_full }
    }
}

impl Config {
    /// 16,384 slots of 256 bytes, and a wait of one second when they are full.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the number of slots: a power of two, up to 2²⁴.
    pub fn capacity(self, capacity: usize) -> Self {
        Self { capacity, ..self }
    }

    /// Sets the size of a slot, all of which is payload: a power of two from 16 to 32,768.
    pub fn slot_bytes(self, slot_bytes: usize) -> Self {
        Self { slot_bytes, ..self }
    }

    /// Sets what a sender does when no slot is free.
    pub fn when_full(self, when_full: WhenFull) -> Self {
        Self { when_full, ..self }
    }

    pub(crate) fn shape(&self) -> Result<Shape, Error> {
        Shape::new(self.capacity, self.slot_bytes)
    }

    /// `WhenFull::Drop` is a timeout of zero.
    pub(crate) fn timeout(&self) -> Duration {
        match self.when_full {
            WhenFull::Wait(timeout) => timeout,
            WhenFull::Drop => Duration::ZERO,
        }
    }
}
