//! Estimates the offsets between the clocks of a job's machines, from the end times of their
//! collectives.
//!
//! The ranks of a collective begin it at different times, but end it together. So the difference
//! between its end times on two machines is the difference between their clocks, to within some
//! microseconds. `votes.rs` estimates that difference for one pair of clocks, `graph.rs` combines
//! the pairs, and `aligned.rs` applies the result to a source.

mod aligned;
mod graph;
mod votes;

use std::sync::Arc;

use cupti_records::StreamError;
use cupti_records::{Kernel, Kind, Kinds, Name, Needs, Process, ProcessId, Record, Source, Span};
use foldhash::HashMap;

pub(crate) use self::aligned::Aligned;
use self::graph::{Edge, Sets};
use self::votes::{Difference, Estimate};
use crate::KernelClass;
use crate::groups::{Groups, MAX_GROUPS, others};
use crate::ranks::nccl::Pattern;
use crate::ranks::{Key, Keys};
use crate::units::{counted, duration};

/// How many collectives of each group and clock are looked at, and the most of all groups.
const MAX_SAMPLES: usize = 128;
const MAX_KEPT: usize = 1 << 20;
/// The trace is read until all clocks are connected by pairs that each share this many collectives.
const ENOUGH_SAMPLES: usize = 48;
/// Under a selection by time, at most this many kernels and calls are read for each process.
const WINDOW_RECORDS: usize = 1 << 18;
const CUT_SHORT: &str = "The hosts share too few collectives at the start of the trace to show \
    their clocks. A window is not corrected by later ones.";
/// A send that is smaller and shorter than this may have ended in a buffer, before its receive began.
const BUFFERED_BYTES: u64 = 8 << 20;
const BUFFERED_NS: i64 = 100_000;

/// What to add to the times of each process.
#[derive(Clone, Debug, Default)]
pub(crate) struct Offsets {
    by_process: Arc<HashMap<ProcessId, i64>>,
    /// The note for the report, if any offset is not 0 or the estimate was cut short.
    pub note: Option<String>,
}

impl Offsets {
    /// Reads as much of `source` as is needed. For a trace of one machine, that is only the
    /// descriptions at its start. If `is_for_window` is set, it reads no more than the start of the
    /// trace.
    pub fn estimate(mut source: impl Source, is_for_window: bool) -> Result<Self, StreamError> {
        source.narrow(&Needs::only(Kinds::of(&[Kind::Kernel, Kind::CollectiveCall])));
        let (mut estimator, mut records, mut has_communicators) =
            (OffsetEstimator::default(), 0, false);
        while let Some(batch) = source.next_batch()? {
            for record in &batch.records {
                estimator.observe(record);
                has_communicators |= matches!(record, Record::Communicator(_));
                records += usize::from(record.is_event());
            }
            let has_all_processes = source.is_ordered() && batch.watermark_ns.is_some();
            if has_all_processes && estimator.connected.count() <= 1 {
                break;
            }
            if has_all_processes
                && is_for_window
                && records > WINDOW_RECORDS * estimator.by_process.len()
            {
                let offsets = estimator.finish();
                let note = offsets.note.or(has_communicators.then(|| CUT_SHORT.into()));
                return Ok(Self { note, ..offsets });
            }
        }
        Ok(estimator.finish())
    }

    /// The least and the greatest offset, with 0 for the processes that have none.
    pub fn bounds_ns(&self) -> (i64, i64) {
        let all = || self.by_process.values().copied();
        (all().fold(0, i64::min), all().fold(0, i64::max))
    }
}

/// One machine's clock. If the trace does not name the machine, each rank and pid counts as a clock
/// of its own.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Clock {
    Host(Name),
    Process(Option<u32>, i64),
}

/// A process, and the spans of its collectives that have no key to match them across ranks.
type Unkeyed = (ProcessId, Vec<Span>);

#[derive(Debug, Default)]
struct OffsetEstimator {
    /// Each clock, with the lowest rank that uses it.
    clocks: Groups<Clock, Option<u32>>,
    by_process: HashMap<ProcessId, usize>,
    communicates: Groups<Name, Option<bool>>,
    keys: Keys,
    /// The clock and the span of the first kernel of each key, and how many keys each series has had.
    firsts: HashMap<Key, (usize, Span)>,
    counts: HashMap<Key, usize>,
    /// The differences of end times, by pair of clocks and by whether they come from sends and
    /// receives.
    differences: HashMap<(usize, usize, bool), Vec<Difference>>,
    unkeyed: HashMap<(usize, Option<usize>), HashMap<usize, Unkeyed>>,
    kept: usize,
    connected: Sets,
}

impl OffsetEstimator {
    fn observe(&mut self, record: &Record) {
        match record {
            Record::Process(process) if self.by_process.len() < MAX_GROUPS => {
                self.describe(process)
            }
            Record::Kernel(kernel) if self.connected.count() > 1 => {
                let is_named =
                    self.communicates.group(&kernel.name, others).get_or_insert_with(|| {
                        KernelClass::of(&kernel.name) == KernelClass::Communication
                    });
                if *is_named || kernel.collective.is_some() {
                    self.observe_kernel(kernel);
                }
            }
            _ => self.keys.observe(record),
        }
    }

    fn describe(&mut self, process: &Process) {
        let clock = match process.host.is_empty() {
            true => Clock::Process(process.rank, process.pid),
            false => Clock::Host(process.host.clone()),
        };
        let index = self.clocks.index_of(&clock, || Clock::Host(others()));
        self.clocks[index] = self.clocks[index].into_iter().chain(process.rank).min();
        self.by_process.insert(process.id, index);
        self.connected.include(index);
    }

    fn observe_kernel(&mut self, kernel: &Kernel) {
        let (process, span) = (kernel.work.process, kernel.work.span);
        let Some(&clock) = self.by_process.get(&process) else { return };
        for part in self.keys.of(kernel) {
            match (part.key, part.pattern) {
                (Some(key), Pattern::AllWait | Pattern::Transfer) => {
                    self.observe_keyed(key, clock, span, part.bytes);
                }
                (None, Pattern::AllWait) if self.kept < MAX_KEPT => {
                    let series = self.unkeyed.entry((part.function, part.series)).or_default();
                    let (chosen_process, spans) =
                        series.entry(clock).or_insert((process, Vec::new()));
                    if *chosen_process == process && spans.len() < MAX_SAMPLES {
                        spans.push(span);
                        self.kept += 1;
                    }
                }
                _ => {}
            }
        }
    }

    fn observe_keyed(&mut self, key: Key, clock: usize, span: Span, bytes: Option<u64>) {
        let Some(&(first_clock, first)) = self.firsts.get(&key) else {
            if self.kept < MAX_KEPT {
                let count = self.counts.entry(Key { sequence: 0, ..key }).or_default();
                if *count < MAX_SAMPLES {
                    (*count, self.kept) = (*count + 1, self.kept + 1);
                    self.firsts.insert(key, (clock, span));
                }
            }
            return;
        };
        let is_transfer = key.ends.is_some();
        let may_be_buffered = is_transfer
            && bytes < Some(BUFFERED_BYTES)
            && first.duration_ns().max(span.duration_ns()) < BUFFERED_NS;
        if clock == first_clock || may_be_buffered {
            return;
        }
        let (low, high) = (clock.min(first_clock), clock.max(first_clock));
        let spans = if low == clock { (span, first) } else { (first, span) };
        let differences = self.differences.entry((low, high, is_transfer)).or_default();
        if differences.len() < MAX_SAMPLES {
            differences.push(Difference::of(spans.0, spans.1));
        }
        if differences.len() == ENOUGH_SAMPLES {
            self.connected.join(low, high);
        }
    }

    fn edges(&mut self) -> Vec<Edge> {
        let mut estimates = Vec::new();
        for (&(low, high, is_transfer), differences) in &mut self.differences {
            estimates.push((low, high, is_transfer, Estimate::of_pairs(differences)));
        }
        for series in self.unkeyed.values() {
            let Some((&low, (_, first))) = series.iter().min_by_key(|(clock, _)| **clock) else {
                continue;
            };
            for (&high, (_, spans)) in series.iter().filter(|(clock, _)| **clock != low) {
                estimates.push((low, high, false, Estimate::of_unpaired(first, spans)));
            }
        }
        let is_host = |clock| matches!(self.clocks.key(clock), Clock::Host(_));
        let edges = estimates.into_iter().filter_map(|(low, high, is_weak, estimate)| {
            let estimate = estimate?;
            let ahead_ns = estimate.beyond_noise_ns(is_host(low) && is_host(high));
            Some(Edge { low, high, ahead_ns, is_weak, votes: estimate.votes })
        });
        edges.collect()
    }

    fn finish(mut self) -> Offsets {
        // The clock of the lowest rank stays as it is.
        let mut order = Vec::from_iter(0..self.clocks.iter().count());
        order.sort_by_key(|clock| self.clocks[*clock].unwrap_or(u32::MAX));
        let ahead = graph::solve(&order, self.edges());
        let moved = || ahead.iter().enumerate().filter(|(_, ahead_ns)| **ahead_ns != 0);
        let Some((clock, ahead_ns)) = moved().max_by_key(|(_, ns)| ns.unsigned_abs()) else {
            return Offsets::default();
        };
        let name = match self.clocks.key(clock) {
            Clock::Host(host) => format!("host {host}"),
            Clock::Process(Some(rank), _) => format!("rank {rank}"),
            Clock::Process(None, pid) => format!("pid {pid}"),
        };
        let way = if *ahead_ns > 0 { "ahead" } else { "behind" };
        let length = duration(ahead_ns.unsigned_abs() as f64);
        let note = match moved().count() as u64 {
            1 => format!("The clock of {name} runs {length} {way}"),
            clocks => format!(
                "{} differ from the first rank's, most of all that of {name}, which runs {length} {way}",
                counted(clocks, "clock", "clocks")
            ),
        };
        let offsets =
            self.by_process.iter().map(|(id, clock)| (*id, ahead[*clock].saturating_neg()));
        Offsets {
            by_process: Arc::new(offsets.filter(|(_, offset_ns)| *offset_ns != 0).collect()),
            note: Some(note + ", as the ends of collectives show. Times are corrected for that."),
        }
    }
}
