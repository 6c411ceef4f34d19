//! Which GPUs a trace has, and how busy each was.

use cupti_records::{Catalog, DeviceUuid, Name, ProcessId, Span};
use foldhash::{HashMap, HashSet};
use indexmap::IndexMap;

use crate::sweep::Sweep;
use crate::table::row;
use crate::units::{counted, ratio};

row! {
    /// How one rank used one device.
    pub struct UtilizationRow {
        /// The rank, in a distributed job.
        rank: Option<u32> => Id "rank",
        /// The device's ordinal.
        device: u32 => Id "device",
        /// From the first start of GPU work to the last end.
        span_ns: i64 => Nanoseconds "span",
        /// The time in which at least one kernel, copy or memset ran.
        busy_ns: i64 => Nanoseconds "busy",
        /// The rest of the span, without the time in which tracing was off.
        idle_ns: i64 => Nanoseconds "idle",
        /// Busy time divided by the sum of busy and idle time.
        busy_share: f64 => Fraction "busy %" Main,
        /// The time in which at least one compute kernel ran.
        compute_ns: i64 => Nanoseconds "compute",
        /// The time in which at least one communication kernel ran.
        communication_ns: i64 => Nanoseconds "comm.",
        /// Communication with compute beside it.
        overlap_ns: i64 => Nanoseconds "overlap",
        /// Communication with no compute beside it.
        exposed_communication_ns: i64 => Nanoseconds,
        /// Copies and sets with no kernel beside them.
        transfer_only_ns: i64 => Nanoseconds,
        /// When the span begins, since the Unix epoch.
        start_ns: i64 => Id,
        /// The machine.
        host: Option<Name> => Text,
        /// The device's product name.
        gpu: Option<Name> => Text "GPU" Prose,
        /// The device's UUID.
        uuid: Option<String> => Text,
        /// If several ranks share the physical GPU, its busy share with the work of all of them
        /// together.
        card_busy_share: Option<f64> => Fraction,
        /// The gaps in which tracing was off, as between a profiler's windows, if there are any.
        untraced_ns: Option<i64> => Nanoseconds "not traced",
    }
}

/// One device as one rank uses it. Processes that share both are counted together.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Gpu {
    pub rank: Option<u32>,
    host: Option<Name>,
    pub ordinal: u32,
    uuid: Option<DeviceUuid>,
    /// Set only if the device has no UUID. Each process is then assumed to have its own physical
    /// GPU.
    pid: Option<i64>,
    name: Option<Name>,
    /// 0 if not known.
    pub multiprocessors: u32,
    /// Zeros if not known.
    pub compute_capability: (u32, u32),
}

impl Gpu {
    fn of(catalog: &Catalog, process: ProcessId, ordinal: u32) -> Self {
        let (device, process) = (catalog.device(process, ordinal), catalog.process(process));
        Self {
            rank: process.and_then(|it| it.rank),
            host: process.map(|it| it.host.clone()).filter(|host| !host.is_empty()),
            ordinal,
            uuid: device.and_then(|it| it.uuid),
            pid: process.map(|it| it.pid).filter(|_| device.is_none_or(|it| it.uuid.is_none())),
            name: device.map(|it| it.name.clone()),
            multiprocessors: device.map_or(0, |it| it.limits.multiprocessors),
            compute_capability: device.map_or((0, 0), |it| it.compute_capability),
        }
    }

    fn identity(&self) -> Identity {
        (self.rank, self.host.clone(), self.uuid.ok_or((self.ordinal, self.pid)))
    }

    pub fn label(&self) -> String {
        match self.rank {
            Some(rank) => format!("rank {rank}, device {}", self.ordinal),
            None => format!("device {}", self.ordinal),
        }
    }

    /// Its row, from a sweep that has passed all of its work.
    pub fn row(&self, sweep: &Sweep, untraced_ns: i64) -> Option<UtilizationRow> {
        let (span, times) = (sweep.span()?, sweep.times());
        let span_ns = span.duration_ns();
        Some(UtilizationRow {
            rank: self.rank,
            device: self.ordinal,
            span_ns,
            busy_ns: times.busy_ns,
            idle_ns: span_ns - untraced_ns - times.busy_ns,
            busy_share: ratio(times.busy_ns, span_ns - untraced_ns),
            compute_ns: times.compute_ns,
            communication_ns: times.communication_ns,
            overlap_ns: times.communication_ns - times.exposed_ns,
            exposed_communication_ns: times.exposed_ns,
            transfer_only_ns: times.busy_ns - times.compute_ns - times.exposed_ns,
            start_ns: span.start_ns(),
            host: self.host.clone(),
            gpu: self.name.clone(),
            uuid: self.uuid.map(|uuid| uuid.to_string()),
            card_busy_share: None,
            untraced_ns: Some(untraced_ns).filter(|ns| *ns > 0),
        })
    }
}

/// Gives each GPU of a trace an index, in the order in which their first work appears.
#[derive(Debug, Default)]
pub(crate) struct Gpus {
    gpus: Vec<Gpu>,
    indices: HashMap<(ProcessId, u32), usize>,
    by_identity: HashMap<Identity, usize>,
    /// For each GPU with a UUID, the index of its card.
    card_indices: Vec<Option<usize>>,
    cards: IndexMap<DeviceUuid, Card>,
}

/// A rank, a host, and a UUID or else an ordinal and a pid.
type Identity = (Option<u32>, Option<Name>, Result<DeviceUuid, (u32, Option<i64>)>);

/// One physical device, with the work of all its ranks.
#[derive(Debug, Default)]
struct Card {
    ranks: usize,
    span: Option<Span>,
    busy_ns: i64,
}

impl Gpus {
    /// The index of the GPU that `process` calls `ordinal`. A new one gets the next index.
    #[inline]
    pub fn index_of(&mut self, catalog: &Catalog, process: ProcessId, ordinal: u32) -> usize {
        *self.indices.entry((process, ordinal)).or_insert_with(|| {
            let gpu = Gpu::of(catalog, process, ordinal);
            *self.by_identity.entry(gpu.identity()).or_insert_with(|| {
                let card = gpu.uuid.map(|uuid| self.cards.entry(uuid));
                self.card_indices.push(card.map(|card| {
                    let index = card.index();
                    card.or_default().ranks += 1;
                    index
                }));
                self.gpus.push(gpu);
                self.gpus.len() - 1
            })
        })
    }

    /// Updates a process's GPUs after a second record has described the process, for example with
    /// its rank.
    pub fn describe_again(&mut self, catalog: &Catalog, process: ProcessId) {
        let own = self.indices.iter().filter(|((id, _), _)| *id == process);
        for (&(_, ordinal), &index) in own {
            let gpu = Gpu::of(catalog, process, ordinal);
            self.by_identity.remove(&self.gpus[index].identity());
            self.by_identity.entry(gpu.identity()).or_insert(index);
            self.gpus[index] = gpu;
        }
    }

    /// Adds work to its card's busy time. Work comes in order of start.
    #[inline]
    pub fn observe_work(&mut self, index: usize, span: Span) {
        if let Some(card) = self.card_indices[index].map(|card| &mut self.cards[card]) {
            let known = card.span.unwrap_or(Span::between(span.start_ns(), span.start_ns()));
            card.busy_ns += (span.end_ns() - span.start_ns().max(known.end_ns())).max(0);
            card.span = Span::new(known.start_ns(), known.end_ns().max(span.end_ns()));
        }
    }

    /// Whether other ranks use the card of this GPU too.
    pub fn shares_card(&self, index: usize) -> bool {
        self.card_indices[index].is_some_and(|card| self.cards[card].ranks > 1)
    }

    /// The row of `gpu`, with the figures of its card.
    pub fn row(&self, gpu: &Gpu, sweep: &Sweep, untraced_ns: i64) -> Option<UtilizationRow> {
        let card = gpu.uuid.and_then(|uuid| self.cards.get(&uuid)).filter(|card| card.ranks > 1);
        let share = card.and_then(|card| Some(ratio(card.busy_ns, card.span?.duration_ns())));
        Some(UtilizationRow { card_busy_share: share, ..gpu.row(sweep, untraced_ns)? })
    }

    /// Notes on what was assumed about physical GPUs, and on how sharing one affects the figures.
    pub fn notes(&self) -> impl Iterator<Item = String> {
        let mut seen = HashSet::default();
        let mut unnamed = self.gpus.iter().filter(|gpu| gpu.uuid.is_none());
        let twin = unnamed.find(|gpu| !seen.insert((gpu.rank, &gpu.host, gpu.ordinal)));
        let assumed = twin.map(|gpu| {
            format!(
                "Several processes use a device {}, and the trace does not say whether that is one \
                 card. Each is assumed to have its own.",
                gpu.ordinal
            )
        });
        let shared = self.cards.values().map(|card| card.ranks).max().filter(|ranks| *ranks > 1);
        let shared = shared.map(|ranks| {
            format!(
                "{} take turns on one card. That makes their collectives slow. The time that a rank \
                 waits for its turn counts towards no finding. The card is busy whenever any of them is, \
                 so the headline's share can be higher than each rank's.",
                counted(ranks as u64, "rank", "ranks")
            )
        });
        assumed.into_iter().chain(shared)
    }

    /// Each process and ordinal that has had work.
    pub fn users(&self) -> impl Iterator<Item = (ProcessId, u32)> {
        self.indices.keys().copied()
    }

    /// The index of a GPU that has had work.
    pub fn find(&self, process: ProcessId, ordinal: u32) -> Option<usize> {
        self.indices.get(&(process, ordinal)).copied()
    }

    #[inline]
    pub fn get(&self, index: usize) -> &Gpu {
        &self.gpus[index]
    }

    /// Pairs each GPU with the value at its index, in order of rank, host and ordinal.
    pub fn in_order<T>(&self, values: impl IntoIterator<Item = T>) -> Vec<(&Gpu, T)> {
        let mut pairs: Vec<_> = self.gpus.iter().zip(values).collect();
        pairs.sort_by_key(|(gpu, _)| *gpu);
        pairs
    }
}
