//! Copies, sets and migrations, by direction and kind of memory.

use std::collections::BTreeMap;

use cupti_records::{
    Direction, Memcpy, MemoryKind, Memset, Name, UnifiedMemory, UnifiedMemoryEvent,
};

use crate::groups::ranked;
use crate::table::row;
use crate::units::{Tally, rate};

row! {
    /// All the transfers of one direction between two kinds of memory.
    pub struct CopyRow {
        /// `copy`, `set`, or for unified memory `migration` or `fault`.
        operation: &'static str => Text "operation",
        /// Which way the data went, or which side faulted.
        direction: Option<&'static str> => Text "direction",
        /// The memory read.
        source: Option<&'static str> => Text "from",
        /// The memory written.
        destination: Option<&'static str> => Text "to",
        /// How many there were.
        count: u64 => Count "count",
        /// The data moved.
        total_bytes: u64 => Bytes "size",
        /// The sum of their durations on the GPU.
        total_ns: i64 => Nanoseconds "GPU time",
        /// The longest duration.
        max_ns: i64 => Nanoseconds "max",
        /// The data over the time.
        bytes_per_second: Option<f64> => BytesPerSecond "speed" Main,
        /// How long the calls behind them blocked the host.
        blocked_ns: Option<i64> => Nanoseconds "host blocked",
    }
}

/// A copy's direction, source and destination.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Route(Direction, MemoryKind, MemoryKind);

impl Route {
    pub fn of(copy: &Memcpy) -> Self {
        Self(copy.direction, copy.source, copy.destination)
    }

    pub fn is_pageable(self) -> bool {
        self.1 == MemoryKind::Pageable || self.2 == MemoryKind::Pageable
    }

    /// Such as `DtoH pageable`: the direction, and the memory on the host's side.
    pub fn label(self) -> String {
        match self.0 {
            Direction::HostToDevice => format!("{} {}", self.0, self.1),
            Direction::DeviceToHost => format!("{} {}", self.0, self.2),
            direction => direction.to_string(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Transfer {
    Copy(Route),
    Set(MemoryKind),
    Unified(UnifiedMemoryEvent),
}

impl Transfer {
    /// Its operation, direction, source and destination.
    fn parts(self) -> (&'static str, Option<&'static str>, Option<MemoryKind>, Option<MemoryKind>) {
        match self {
            Self::Copy(Route(way, from, to)) => ("copy", Some(way.label()), Some(from), Some(to)),
            Self::Set(memory) => ("set", None, None, Some(memory)),
            Self::Unified(UnifiedMemoryEvent::CpuFault) => ("fault", Some("host"), None, None),
            Self::Unified(UnifiedMemoryEvent::GpuFault) => ("fault", Some("device"), None, None),
            Self::Unified(event) => ("migration", Some(event.label()), None, None),
        }
    }

    /// Its operation, direction, source and destination as text, such as `copy HtoD pinned device`.
    pub fn name(self) -> Name {
        let (operation, direction, from, to) = self.parts();
        let words =
            [Some(operation), direction, from.map(MemoryKind::label), to.map(MemoryKind::label)];
        Vec::from_iter(words.into_iter().flatten()).join(" ").into()
    }
}

#[derive(Debug, Default)]
struct Totals {
    count: u64,
    bytes: u64,
    total_ns: i64,
    max_ns: i64,
}

#[derive(Debug, Default)]
pub(crate) struct Copies(BTreeMap<Transfer, Totals>);

impl Copies {
    pub fn observe_copy(&mut self, copy: &Memcpy) {
        self.add(Transfer::Copy(Route::of(copy)), 1, copy.bytes, copy.work.span.duration_ns());
    }

    pub fn observe_set(&mut self, set: &Memset) {
        self.add(Transfer::Set(set.memory), 1, set.bytes, set.work.span.duration_ns());
    }

    /// Counts `runs` estimated copies or memsets, for graph runs that were timed whole. `way` is
    /// the route of a copy or the memory of a memset.
    pub fn add_estimate(&mut self, way: Result<Route, MemoryKind>, bytes: u64, ns: i64, runs: u64) {
        let totals = self.0.entry(way.map_or_else(Transfer::Set, Transfer::Copy)).or_default();
        totals.count.tally(runs);
        totals.bytes.tally(bytes.saturating_mul(runs));
        totals.total_ns.tally(ns.saturating_mul(runs.try_into().unwrap_or(i64::MAX)));
        totals.max_ns = totals.max_ns.max(ns);
    }

    pub fn observe_unified(&mut self, it: &UnifiedMemory) {
        self.add(Transfer::Unified(it.event), it.faults.max(1), it.bytes, it.span.duration_ns());
    }

    fn add(&mut self, transfer: Transfer, count: u64, bytes: u64, duration_ns: i64) {
        let totals = self.0.entry(transfer).or_default();
        totals.count.tally(count);
        totals.bytes.tally(bytes);
        totals.total_ns.tally(duration_ns);
        totals.max_ns = totals.max_ns.max(duration_ns);
    }

    pub fn rows(&self, blocked_ns: impl Fn(Route) -> Option<i64>) -> Vec<CopyRow> {
        let rows = self.0.iter().map(|(transfer, totals)| {
            let (operation, direction, source, destination) = transfer.parts();
            CopyRow {
                operation,
                direction,
                source: source.map(MemoryKind::label),
                destination: destination.map(MemoryKind::label),
                count: totals.count,
                total_bytes: totals.bytes,
                total_ns: totals.total_ns,
                max_ns: totals.max_ns,
                bytes_per_second: rate(totals.bytes, totals.total_ns).filter(|_| totals.bytes > 0),
                blocked_ns: match transfer {
                    Transfer::Copy(route) => blocked_ns(*route),
                    _ => None,
                },
            }
        });
        ranked(rows, |row| row.total_ns.max(row.blocked_ns.unwrap_or(0)))
    }
}
