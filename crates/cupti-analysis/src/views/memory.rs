//! Memory in use over time, from allocations and frees.

use std::collections::BTreeMap;

use cupti_records::{Allocation, Catalog, MemoryKind, MemoryOperation, ProcessId};
use foldhash::HashMap;

use crate::blame::Weights;
use crate::call_tree::{CallTree, Line, Location};
use crate::table::row;
use crate::units::Tally;

row! {
    /// One process's use of one kind of memory, over one stretch of time.
    pub struct MemoryRow {
        /// The rank, in a distributed job.
        rank: Option<u32> => Id "rank",
        /// The operating system's process id.
        pid: Option<i64> => Id "pid",
        /// The device's ordinal.
        device: u32 => Id "device",
        /// The kind of memory.
        memory: &'static str => Text "memory",
        /// The last change in the stretch, since the trace's first event.
        offset_ns: i64 => Offset "at",
        /// What was allocated after that change.
        in_use_bytes: u64 => Bytes "in use",
        /// The most that was allocated during the stretch.
        peak_bytes: u64 => Bytes "peak",
        /// The most that a caching allocator held during the stretch, if it says.
        reserved_bytes: Option<u64> => Bytes "reserved",
        /// Allocations during the stretch.
        allocations: u64 => Count "allocations",
        /// Frees during the stretch.
        frees: u64 => Count "frees",
        ..line "The file of the user's line that allocated most or, if none did, freed most."
    }
}

const MAX_POINTS: usize = 48;
/// How many lines a stretch tells apart.
const MAX_LINES: usize = 64;
/// Past this many live blocks, frees are trusted without looking for their allocation.
const MAX_BLOCKS: usize = 1 << 20;

#[derive(Debug)]
struct Point {
    offset_ns: i64,
    in_use: u64,
    peak: u64,
    reserved: Option<u64>,
    allocations: u64,
    frees: u64,
    /// The bytes that each line allocated (`true`) and freed.
    lines: Vec<((bool, Line), i64)>,
}

/// Memory use over time, in a bounded number of points. Points within the same 2^`shift` ns are
/// merged, and `shift` grows with the trace.
#[derive(Debug, Default)]
struct Series {
    shift: u32,
    points: Vec<Point>,
}

impl Series {
    fn push(&mut self, point: Point) {
        match self.points.last_mut() {
            Some(last) if point.offset_ns >> self.shift <= last.offset_ns >> self.shift => {
                let lines = Weights::from_iter(last.lines.drain(..).chain(point.lines)).ranked();
                *last = Point {
                    lines: lines.into_iter().take(MAX_LINES).collect(),
                    peak: last.peak.max(point.peak),
                    reserved: last.reserved.max(point.reserved),
                    allocations: last.allocations + point.allocations,
                    frees: last.frees + point.frees,
                    ..point
                };
            }
            _ => self.points.push(point),
        }
        if self.points.len() > MAX_POINTS {
            self.shift += 1;
            std::mem::take(&mut self.points).into_iter().for_each(|point| self.push(point));
        }
    }
}

type Pool = (ProcessId, u32, MemoryKind);

#[derive(Debug, Default)]
pub(crate) struct Memory {
    series: BTreeMap<Pool, Series>,
    /// The live allocations by address. Freeing a block that was allocated before the trace began
    /// must not lower the memory in use.
    blocks: HashMap<(ProcessId, u64), (Pool, u64)>,
    has_untracked_blocks: bool,
}

impl Memory {
    pub fn observe(&mut self, it: &Allocation, offset_ns: i64, line: Line) {
        let (mut pool, mut bytes) = ((it.process, it.device, it.memory), it.bytes);
        let allocates = it.operation == MemoryOperation::Allocate;
        if allocates && it.address != 0 && self.blocks.len() < MAX_BLOCKS {
            self.blocks.insert((it.process, it.address), (pool, bytes));
        } else if allocates {
            self.has_untracked_blocks = true;
        } else if let Some(block) = self.blocks.remove(&(it.process, it.address)) {
            (pool, bytes) = block;
        } else if !self.has_untracked_blocks {
            bytes = 0;
        }
        let series = self.series.entry(pool).or_default();
        let mut in_use = series.points.last().map_or(0, |last| last.in_use);
        if allocates {
            in_use.tally(bytes);
        } else {
            in_use = in_use.saturating_sub(bytes);
        }
        let mut peak = in_use;
        if let Some(total) = it.total_allocated_bytes {
            // If the trace begins with a free, the memory in use before it was higher, and no
            // earlier event shows that peak.
            let before = if allocates || !series.points.is_empty() { 0 } else { it.bytes };
            (in_use, peak, bytes) = (total, total.saturating_add(before), it.bytes);
        }
        let reserved = it.total_reserved_bytes;
        let (allocations, frees) = (allocates.into(), (!allocates).into());
        let lines = vec![((allocates, line), bytes.max(1).try_into().unwrap_or(i64::MAX))];
        series.push(Point { offset_ns, in_use, peak, reserved, allocations, frees, lines });
    }

    pub fn rows(&self, catalog: &Catalog, tree: &CallTree) -> Vec<MemoryRow> {
        let rows = self.series.iter().flat_map(|(&(process, device, memory), series)| {
            series.points.iter().map(move |point| {
                let heaviest = point
                    .lines
                    .iter()
                    .find(|((allocates, _), _)| *allocates == (point.allocations > 0));
                let id = heaviest.map(|((_, line), _)| *line).unwrap_or_default();
                let Location { file, line, function } = tree.location(id);
                MemoryRow {
                    rank: catalog.process(process).and_then(|it| it.rank),
                    pid: catalog.process(process).map(|it| it.pid),
                    device,
                    memory: memory.label(),
                    offset_ns: point.offset_ns,
                    in_use_bytes: point.in_use,
                    peak_bytes: point.peak,
                    reserved_bytes: point.reserved,
                    allocations: point.allocations,
                    frees: point.frees,
                    file,
                    line,
                    function,
                    source: tree.source(id),
                }
            })
        });
        let mut rows = Vec::from_iter(rows);
        rows.sort_by_key(|row| (row.rank, row.pid, row.memory, row.device));
        rows
    }
}
