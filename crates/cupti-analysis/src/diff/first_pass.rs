//! The first pass over a run, which finds its steps, its processes and the durations of its
//! collectives.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, PoisonError};

use cupti_records::{DeviceUuid, Kernel, Name, Overhead, Process, ProcessEnd, ProcessId};
use cupti_records::{RangeKind, Record, Source, StreamError, Watched};

use crate::graphs::is_preview;
use crate::groups::{Groups, MAX_GROUPS, NameIndexCache, others};
use crate::pass::{self, Options};
use crate::{KernelClass, Report};

/// How many collectives have their shortest duration kept.
const MAX_COLLECTIVES: usize = 1 << 22;

#[derive(Debug, Default)]
pub(super) struct FirstPass {
    pub processes: BTreeMap<ProcessId, Process>,
    pub ends: BTreeMap<ProcessId, ProcessEnd>,
    /// When tracing was switched off in a process.
    pub interruptions: BTreeSet<(ProcessId, i64)>,
    pub has_operators: bool,
    pub has_stacks: bool,
    pub collectives: Collectives,
}

impl FirstPass {
    /// Reads `source` to make a report, and collects the other facts on the way.
    pub fn read(source: impl Source, options: Options) -> Result<(Self, Report), StreamError> {
        let first_pass = Arc::new(Mutex::new(Self::default()));
        let shared = Arc::clone(&first_pass);
        let source = Watched::new(source, move |batch, _| {
            let mut first_pass = shared.lock().unwrap_or_else(PoisonError::into_inner);
            batch.iter().flat_map(|it| &it.records).for_each(|record| first_pass.observe(record));
            Ok(())
        });
        let report = pass::read(source, options)?.report;
        let mut first_pass = first_pass.lock().unwrap_or_else(PoisonError::into_inner);
        Ok((std::mem::take(&mut first_pass), report))
    }

    fn observe(&mut self, record: &Record) {
        match record {
            Record::Kernel(kernel) => self.collectives.observe(kernel),
            Record::Range(range) => self.has_operators |= range.kind == RangeKind::Operator,
            Record::Stack(_) => self.has_stacks = true,
            Record::Device(it) if self.collectives.cards.len() < MAX_GROUPS => {
                self.collectives.cards.extend(it.uuid.map(|uuid| ((it.process, it.ordinal), uuid)));
            }
            Record::Process(it) if self.processes.len() < MAX_GROUPS => {
                self.processes.insert(it.id, it.clone());
            }
            Record::ProcessEnd(end) if self.ends.len() < MAX_GROUPS => {
                self.ends.insert(end.process, end.clone());
            }
            Record::Overhead(off)
                if off.name == Overhead::TRACING_OFF && self.interruptions.len() < MAX_GROUPS =>
            {
                self.interruptions.insert((off.process, off.span.start_ns()));
            }
            _ => {}
        }
    }
}

/// Separates the data exchange in a communication kernel from the wait for other ranks. The last
/// rank to arrive does not wait, so the exchange is the shortest of all ranks' nth launches of the
/// kernel.
#[derive(Debug, Default)]
pub(super) struct Collectives {
    /// By name, for the kernels that communicate.
    kernels: Groups<Name, Option<Option<Launches>>>,
    name_cache: NameIndexCache,
    kept: usize,
    gpus: BTreeSet<(ProcessId, u32)>,
    cards: BTreeMap<(ProcessId, u32), DeviceUuid>,
    pub shares_cards: bool,
}

#[derive(Debug, Default)]
struct Launches {
    shortest_ns: Vec<f32>,
    /// The number of launches on each device of each process: in the first pass, and so far in the
    /// second.
    counts: BTreeMap<(ProcessId, u32), [usize; 2]>,
}

impl Collectives {
    /// The number of GPUs that communicate.
    pub fn ranks(&self) -> usize {
        self.gpus.len()
    }

    fn index_of(&mut self, kernel: &Kernel) -> usize {
        let name = &kernel.name;
        let index = self.name_cache.index_of(name, || self.kernels.index_of(name, others));
        self.kernels[index].get_or_insert_with(|| {
            let communicates =
                kernel.collective.is_some() || KernelClass::of(name) == KernelClass::Communication;
            communicates.then(Launches::default)
        });
        index
    }

    fn observe(&mut self, kernel: &Kernel) {
        let index = self.index_of(kernel);
        let Some(Some(launches)) = &mut self.kernels[index] else { return };
        let gpu = (kernel.work.process, kernel.work.device);
        if !self.gpus.contains(&gpu) {
            let card = self.cards.get(&gpu);
            self.shares_cards |=
                card.is_some() && self.gpus.iter().any(|it| self.cards.get(it) == card);
            self.gpus.insert(gpu);
        }
        let [count, _] = launches.counts.entry(gpu).or_default();
        let ns = kernel.work.span.duration_ns() as f32;
        if let Some(shortest_ns) = launches.shortest_ns.get_mut(*count) {
            *shortest_ns = shortest_ns.min(ns);
        } else if self.kept < MAX_COLLECTIVES {
            launches.shortest_ns.push(ns);
            self.kept += 1;
        }
        *count += 1;
    }

    /// For the second pass: the time that `kernel` spent exchanging data, or `None` if it does not
    /// communicate. The time is 0 if no other rank can be compared.
    pub fn exchange_ns(&mut self, kernel: &Kernel) -> Option<f64> {
        let index = self.index_of(kernel);
        let launches = self.kernels[index].as_mut()?.as_mut()?;
        let has_partner = launches.counts.len() > 1 && !self.shares_cards;
        let [_, count] =
            launches.counts.entry((kernel.work.process, kernel.work.device)).or_default();
        let shortest_ns = match launches.shortest_ns.len() {
            // Beyond the durations that were kept, the earlier ones are reused.
            kept if kept > 0 && has_partner => launches.shortest_ns[*count % kept],
            _ => 0.0,
        };
        *count += usize::from(!is_preview(&kernel.work));
        Some(f64::from(shortest_ns).min(kernel.work.span.duration_ns() as f64))
    }
}
