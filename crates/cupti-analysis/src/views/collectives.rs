//! Collectives matched across ranks: how fast they ran, and who kept the others waiting.

use cupti_records::Name;

use crate::groups::ranked;
use crate::table::row;

row! {
    /// One collective, on all the ranks of the trace that took part.
    pub struct CollectiveRow {
        /// The operation.
        operation: Name => Text "operation",
        /// The process group, where the trace names it.
        group: Option<Name> => Text "group",
        /// Its place among the collectives of its kind of kernel and group, from 0.
        index: u64 => Id "#",
        /// When the first rank began it, since the trace's first event.
        offset_ns: i64 => Offset "at",
        /// How many ranks it was matched on.
        ranks: u64 => Count "ranks",
        /// The larger of a rank's input and output.
        size_bytes: Option<u64> => Bytes "size",
        /// Its duration on the rank that took least, and so waited least.
        duration_ns: i64 => Nanoseconds "duration",
        /// Its duration on the rank that took longest.
        max_ns: i64 => Nanoseconds,
        /// The size over the duration.
        bytes_per_second: Option<f64> => BytesPerSecond "speed",
        /// That speed scaled to what each link carries, as NCCL's own tests do.
        bus_bytes_per_second: Option<f64> => BytesPerSecond "bus speed",
        /// The rank that began it last.
        late_rank: Option<u32> => Id "late rank",
        /// How long after the first rank that was.
        late_ns: Option<i64> => Nanoseconds "late by",
        /// Its number in its group, which is the same on every rank, where the trace has one.
        sequence: Option<u64> => Id,
        /// The operating system's id of the process that began it last.
        late_pid: Option<i64> => Id,
    }
}

row! {
    /// How late one rank was for collectives, and how long it waited for other ranks.
    pub struct StragglerRow {
        /// The rank. Processes with none are numbered in order of host and pid.
        rank: u32 => Id "rank",
        /// Its collectives that were matched with another rank's.
        collectives: u64 => Count "collectives",
        /// How many of them it began last.
        times_last: u64 => Count "times last",
        /// How long after the first rank it began those, in all.
        late_ns: i64 => Nanoseconds "late by",
        /// The most that it was late.
        max_late_ns: i64 => Nanoseconds "at most",
        /// How long its collectives ran before the last rank began.
        waited_ns: i64 => Nanoseconds "waited",
        /// The part of `late_ns` that others waited for, and that it had not itself spent waiting.
        own_late_ns: i64 => Nanoseconds "own delay",
        /// The operating system's id of its process.
        pid: Option<i64> => Id "pid",
        /// The ordinal of its device.
        device: Option<u32> => Id,
    }
}

const MAX_ROWS: usize = 100_000;

/// The rows of collectives. If there are too many, those with the latest ranks are kept.
#[derive(Debug, Default)]
pub(crate) struct CollectiveRows {
    rows: Vec<CollectiveRow>,
    /// Whether rows were dropped to bound memory.
    pub is_cut_short: bool,
}

impl CollectiveRows {
    /// Takes a row whose offset is the time since the epoch.
    pub fn add(&mut self, row: CollectiveRow) {
        self.rows.push(row);
        if self.rows.len() > MAX_ROWS {
            self.rows = self.take(0);
            self.rows.truncate(MAX_ROWS / 2);
            self.is_cut_short = true;
        }
    }

    pub fn take(&mut self, origin_ns: i64) -> Vec<CollectiveRow> {
        self.rows.iter_mut().for_each(|row| row.offset_ns -= origin_ns);
        ranked(std::mem::take(&mut self.rows), |row| (row.late_ns, row.max_ns))
    }
}
