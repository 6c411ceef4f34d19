//! Collectives matched across ranks: how fast they ran, and who kept the others waiting.
//!
//! Every rank of a group issues the same collectives in the same order, so a rank's nth of one
//! kind of kernel and group is paired with the nth of the others.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use cupti_records::{Collective, Kernel, Name, Span};
use foldhash::HashMap;

use crate::call_tree::Node;
use crate::groups::{Groups, others, ranked};
use crate::nccl;
use crate::table::row;
use crate::units::{Tally, rate};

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
    }
}

row! {
    /// How one rank kept time with the others.
    pub struct StragglerRow {
        /// The rank.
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
    }
}

const MAX_ROWS: usize = 100_000;
/// How far one rank may be ahead, in collectives, before the others are given up on.
const MAX_OPEN: usize = 4096;

/// One rank's part in a collective.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Arrival {
    pub gpu: usize,
    pub rank: Option<u32>,
    pub span: Span,
    /// How much communication its GPU had run with no compute beside it, when it began.
    pub exposed_ns: i64,
    /// The stack that launched it.
    pub node: Node,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Key {
    /// The operation that the kernel is named for. PyTorch's name for it is not on every kernel.
    function: Name,
    group: Option<Name>,
    members: Option<Name>,
    /// The GPU, for what cannot be matched with anything.
    alone: Option<usize>,
}

#[derive(Debug, Default)]
struct Open {
    operation: Name,
    /// What PyTorch calls it on the first rank that says, and whether another rank differs.
    stated: Option<Name>,
    is_mixed: bool,
    bytes: Option<u64>,
    arrivals: Vec<Arrival>,
}

#[derive(Debug, Default)]
struct Series {
    /// How many ranks of the trace take part.
    expected: usize,
    group_size: Option<u32>,
    /// How many each rank has begun.
    counts: HashMap<Option<u32>, u64>,
    closed: u64,
    open: VecDeque<Open>,
}

#[derive(Debug, Default)]
pub(crate) struct Collectives {
    ranks: BTreeSet<u32>,
    /// By the index of a kernel's name.
    functions: HashMap<usize, Name>,
    series: Groups<Key, Series>,
    rows: Vec<CollectiveRow>,
    stragglers: BTreeMap<u32, StragglerRow>,
    /// Arrivals that waited, and for how long. The owner drains these.
    pub waits: Vec<(Arrival, i64)>,
    /// Collectives that were matched on several ranks.
    pub matched: u64,
    /// Those of them that ended on one rank before they began on another.
    pub disjoint: u64,
    /// Whether rows were dropped to bound memory.
    pub is_cut_short: bool,
    has_mixed: bool,
}

impl Collectives {
    pub fn observe_rank(&mut self, rank: u32) {
        self.ranks.insert(rank);
    }

    /// Takes a communication kernel, with the index of its name. In a trace that `starts_late`, the
    /// ranks need not begin with the same collective.
    pub fn observe(
        &mut self,
        kernel: &Kernel,
        name: usize,
        arrival: Arrival,
        origin_ns: i64,
        starts_late: bool,
    ) {
        let details = kernel.collective.as_deref();
        let function = self.functions.entry(name).or_insert_with(|| nccl::operation(&kernel.name));
        let operation = details.map_or(&*function, |it| &it.operation).clone();
        let is_alone = arrival.rank.is_none() || nccl::is_one_sided(&operation);
        let key = Key {
            alone: is_alone.then_some(arrival.gpu),
            function: function.clone(),
            group: details.and_then(|it| it.group.clone()),
            members: details.and_then(|it| it.group_ranks.clone()),
        };
        let overflow =
            || Key { function: others(), group: None, members: None, alone: Some(arrival.gpu) };
        let index = self.series.index_of(&key, overflow);
        if self.series[index].expected == 0 {
            let is_alone = self.series.key(index).alone.is_some();
            self.series[index].expected = if is_alone { 1 } else { self.expected(details) };
            self.series[index].group_size = details.and_then(|it| it.group_size);
        }

        let series = &mut self.series[index];
        let missed = || {
            let is_over = |open: &&Open| {
                open.arrivals.iter().all(|it| it.span.end_ns() < arrival.span.start_ns())
            };
            series.closed + series.open.iter().take_while(is_over).count() as u64
        };
        let count = series
            .counts
            .entry(arrival.rank)
            .or_insert_with(|| if starts_late { missed() } else { 0 });
        let position = count.checked_sub(series.closed);
        *count += 1;
        // The others have been given up on, or the group is larger than the trace said.
        let Some(position) = position.map(|position| position as usize) else { return };
        if position == series.open.len() {
            series.open.push_back(Open { operation: operation.clone(), ..Open::default() });
        }
        let open = &mut series.open[position];
        open.bytes = open.bytes.max(details.and_then(nccl::bytes));
        open.arrivals.push(arrival);
        if details.is_some() {
            open.is_mixed |= *open.stated.get_or_insert_with(|| operation.clone()) != operation;
        }
        let is_whole = open.arrivals.len() >= series.expected;
        // No rank will join those before a whole one.
        let due = if is_whole { position + 1 } else { usize::from(series.open.len() > MAX_OPEN) };
        (0..due).for_each(|_| self.close(index, origin_ns));
    }

    fn expected(&self, details: Option<&Collective>) -> usize {
        let listed = details.and_then(nccl::members);
        let present =
            |members: Vec<u32>| members.iter().filter(|it| self.ranks.contains(it)).count();
        listed.map_or(self.ranks.len(), present).max(1)
    }

    fn close(&mut self, index: usize, origin_ns: i64) {
        let series = &mut self.series[index];
        let Some(Open { operation, bytes, arrivals, is_mixed, .. }) = series.open.pop_front()
        else {
            return;
        };
        let (number, group_size) = (series.closed, series.group_size);
        series.closed += 1;
        let (first, last) = (arrivals[0], arrivals[arrivals.len() - 1]);
        self.has_mixed |= is_mixed;
        let late_ns =
            (arrivals.len() > 1 && !is_mixed).then(|| last.span.start_ns() - first.span.start_ns());
        if let Some(late_ns) = late_ns {
            self.blame(&arrivals, late_ns.max(0));
        }
        let durations = arrivals.iter().map(|arrival| arrival.span.duration_ns());
        let duration_ns = durations.clone().min().unwrap_or(0);
        let (key, speed) = (self.series.key(index), bytes.and_then(|it| rate(it, duration_ns)));
        let factor = group_size.and_then(|size| nccl::bus_factor(&operation, size));
        self.rows.push(CollectiveRow {
            operation,
            group: key.group.clone(),
            index: number,
            offset_ns: first.span.start_ns() - origin_ns,
            ranks: arrivals.len() as u64,
            size_bytes: bytes,
            duration_ns,
            max_ns: durations.max().unwrap_or(0),
            bytes_per_second: speed,
            bus_bytes_per_second: speed.zip(factor).map(|(speed, factor)| speed * factor),
            late_rank: last.rank.filter(|_| late_ns > Some(0)),
            late_ns,
        });
        if self.rows.len() > MAX_ROWS {
            self.rows = self.take_rows();
            self.rows.truncate(MAX_ROWS / 2);
            self.is_cut_short = true;
        }
    }

    /// Arrivals are in order of start, so the last is the late one.
    fn blame(&mut self, arrivals: &[Arrival], late_ns: i64) {
        let last = arrivals[arrivals.len() - 1];
        self.matched += 1;
        self.disjoint +=
            u64::from(arrivals.iter().any(|it| it.span.end_ns() < last.span.start_ns()));
        for arrival in arrivals {
            let Some(rank) = arrival.rank else { continue };
            let row = self.stragglers.entry(rank).or_insert(StragglerRow {
                rank,
                collectives: 0,
                times_last: 0,
                late_ns: 0,
                max_late_ns: 0,
                waited_ns: 0,
            });
            row.collectives += 1;
            let waited_ns =
                last.span.start_ns().min(arrival.span.end_ns()) - arrival.span.start_ns();
            if waited_ns > 0 {
                row.waited_ns.tally(waited_ns);
                self.waits.push((*arrival, waited_ns));
            } else if arrival.rank == last.rank && late_ns > 0 {
                row.times_last += 1;
                row.late_ns.tally(late_ns);
                row.max_late_ns = row.max_late_ns.max(late_ns);
            }
        }
    }

    /// Closes what some rank never joined.
    pub fn finish(&mut self, origin_ns: i64) {
        for index in 0..self.series.iter().count() {
            while !self.series[index].open.is_empty() {
                self.close(index, origin_ns);
            }
        }
    }

    /// Whether the ranks ran different collectives, or different numbers of one.
    pub fn is_uneven(&self) -> bool {
        self.has_mixed
            || self.series.iter().any(|(_, it)| it.counts.values().any(|count| *count != it.closed))
    }

    pub fn take_rows(&mut self) -> Vec<CollectiveRow> {
        ranked(std::mem::take(&mut self.rows), |row| (row.late_ns, row.max_ns))
    }

    pub fn straggler_rows(&self) -> Vec<StragglerRow> {
        ranked(self.stragglers.values().cloned(), |row| row.late_ns)
    }
}
