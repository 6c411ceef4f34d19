//! The rows of a timeline and their groups: their ids, names and order. Each is made on first use.

use cupti_records::{Catalog, Name, ProcessId, ThreadId};
use foldhash::{HashMap, HashSet};

use super::counters;
use super::health::Gauge;
use super::subtracks::Subtracks;
use crate::canvas::{Canvas, Group, GroupId, Slice, Track, TrackKind, TrackLabel};

/// Synthetic pids and tids start here, above any that Linux assigns.
const SYNTHETIC_IDS: u32 = 1 << 22;
/// Past this many rows in a process, its further threads share a row, and so do its streams.
const MAX_ROWS: usize = 1 << 14;
const OTHER_THREADS: ThreadId = ThreadId(i64::MAX);
const OTHER_STREAMS: u32 = u32::MAX;

/// What a row shows. In a variant with two fields, the first is a device's ordinal.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum RowContent {
    Losses,
    Thread(ThreadId),
    Detached(ThreadId),
    Samples(ThreadId),
    Overhead,
    Projections(u32, u32),
    Stream(u32, u32),
    Multiprocessor(u32, u32),
    Synchronization(Option<u32>),
    UnifiedMemory(Option<u32>),
    Memory(Option<u32>),
    Metric(u32, Name),
    Health(u32, Gauge),
    Errors(u32),
}

impl RowContent {
    /// The device whose group the row is in, or `None` for the host's group.
    fn device(&self) -> Option<u32> {
        match *self {
            Self::Losses
            | Self::Thread(_)
            | Self::Detached(_)
            | Self::Samples(_)
            | Self::Overhead => None,
            Self::Projections(device, _)
            | Self::Stream(device, _)
            | Self::Multiprocessor(device, _)
            | Self::Health(device, _)
            | Self::Errors(device)
            | Self::Metric(device, _) => Some(device),
            Self::Synchronization(device) | Self::UnifiedMemory(device) | Self::Memory(device) => {
                device
            }
        }
    }

    /// The row that it shares with others of its kind once there are too many rows.
    fn shared(self) -> Self {
        match self {
            Self::Thread(_) => Self::Thread(OTHER_THREADS),
            Self::Detached(_) => Self::Detached(OTHER_THREADS),
            Self::Samples(_) => Self::Samples(OTHER_THREADS),
            Self::Stream(device, _) => Self::Stream(device, OTHER_STREAMS),
            other => other,
        }
    }

    /// The tid that torch.profiler would give it.
    fn natural_tid(&self) -> Option<i64> {
        match *self {
            Self::Thread(thread) => Some(thread.0),
            Self::Stream(_, stream) => Some(stream.into()),
            _ => None,
        }
    }

    fn order(&self) -> i32 {
        let section = |index: i32, id: i64| (index << 24) + 2 * id.clamp(0, (1 << 23) - 1) as i32;
        match *self {
            Self::Losses | Self::Errors(_) => 0,
            Self::Detached(thread) | Self::Samples(thread) => section(1, thread.0),
            Self::Thread(thread) => section(1, thread.0) + 1,
            Self::Projections(_, stream) => section(1, stream.into()),
            Self::Stream(_, stream) => section(1, stream.into()) + 1,
            Self::Multiprocessor(_, sm) => section(2, sm.into()),
            Self::Synchronization(_) | Self::Overhead => section(3, 0),
            Self::UnifiedMemory(_) => section(4, 0),
            Self::Memory(_) => section(5, 0),
            Self::Metric(..) => section(6, 0),
            Self::Health(_, Gauge::Throttled(_)) => section(8, 0),
            Self::Health(..) => section(7, 0),
        }
    }

    pub(super) fn name(&self, process: ProcessId, catalog: &Catalog) -> String {
        let titled = |kind: &str, id: i64, given: Option<&Name>| match given {
            // torch.profiler's names are already of this form.
            Some(name) if name.starts_with(&format!("{kind} {id}")) => name.trim_end().to_owned(),
            Some(name) => format!("{kind} {id} ({name})"),
            None => format!("{kind} {id}"),
        };
        let thread = |id: ThreadId| titled("thread", id.0, catalog.thread_name(process, id));
        let stream = |id: u32| {
            titled("stream", id.into(), catalog.stream(process, id).and_then(|it| it.name.as_ref()))
        };
        match self {
            Self::Losses => "missing from this trace".into(),
            Self::Thread(OTHER_THREADS) => "all other threads".into(),
            Self::Detached(OTHER_THREADS) => "all other threads' detached ranges".into(),
            Self::Samples(OTHER_THREADS) => "all other threads' samples".into(),
            Self::Stream(_, OTHER_STREAMS) => "all other streams".into(),
            Self::Thread(id) => thread(*id),
            Self::Detached(id) => thread(*id) + " detached ranges",
            Self::Samples(id) => thread(*id) + " samples",
            Self::Overhead => "tracing overhead".into(),
            Self::Projections(_, id) => stream(*id) + " ranges",
            Self::Stream(_, id) => stream(*id),
            Self::Multiprocessor(_, sm) => format!("SM {sm}"),
            Self::Synchronization(_) => "synchronization".into(),
            Self::UnifiedMemory(_) => "unified memory".into(),
            Self::Memory(Some(_)) => "memory in use".into(),
            Self::Memory(None) => "pinned memory in use".into(),
            Self::Health(_, gauge) => gauge.name(),
            Self::Errors(_) => "GPU errors".into(),
            Self::Metric(_, name) => {
                let label = catalog.metric(name).map_or(name, |metric| &metric.label);
                match counters::unit(catalog, name) {
                    "" => label.to_string(),
                    unit => format!("{label} ({unit})"),
                }
            }
        }
    }
}

/// A row: its own track, and the extra tracks that overlapping slices have needed.
pub(super) struct Row {
    pub(super) subtracks: Subtracks,
    pub(super) name: Name,
    process: ProcessId,
    content: RowContent,
    tracks: Vec<Track>,
}

/// Identifies a row until its process is [forgotten](Rows::forget).
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct RowId(usize);

struct ProcessRows {
    /// Processes are numbered as they appear.
    number: u64,
    rows: usize,
}

/// The canvas, with all that has been declared on it.
pub(super) struct Rows<C> {
    pub(super) canvas: C,
    pub(super) catalog: Catalog,
    rows: Vec<Row>,
    row_ids: HashMap<(ProcessId, RowContent), RowId>,
    groups: HashMap<(ProcessId, Option<u32>), GroupId>,
    /// Indices in `rows` that can be used again.
    free: Vec<RowId>,
    processes: HashMap<ProcessId, ProcessRows>,
    processes_seen: u64,
    /// The pids that are taken, under `None`, and the tids under their pid.
    taken: HashSet<(Option<u32>, u32)>,
    serial: u32,
}

impl<C: Canvas> Rows<C> {
    pub(super) fn new(canvas: C) -> Self {
        Self {
            canvas,
            catalog: Catalog::new(),
            rows: Vec::new(),
            row_ids: HashMap::default(),
            groups: HashMap::default(),
            free: Vec::new(),
            processes: HashMap::default(),
            processes_seen: 0,
            taken: HashSet::default(),
            serial: 0,
        }
    }

    #[inline]
    pub(super) fn draw(&mut self, slice: &Slice<'_>) {
        self.canvas.slice(slice, self.catalog.stacks());
    }

    pub(super) fn find(&self, process: ProcessId, content: RowContent) -> Option<RowId> {
        self.row_ids.get(&(process, content)).copied()
    }

    #[inline]
    pub(super) fn find_or_add(&mut self, process: ProcessId, content: RowContent) -> RowId {
        self.find(process, content.clone()).unwrap_or_else(|| self.add(process, content))
    }

    #[cold]
    fn add(&mut self, process: ProcessId, content: RowContent) -> RowId {
        let content = if self.is_full(process) { content.shared() } else { content };
        if let Some(id) = self.find(process, content.clone()) {
            return id;
        }
        self.process_rows(process).rows += 1;
        let id = self.free.pop().unwrap_or(RowId(self.rows.len()));
        self.row_ids.insert((process, content.clone()), id);
        let name = content.name(process, &self.catalog).into();
        let row = Row { subtracks: Subtracks::default(), name, process, content, tracks: vec![] };
        match self.rows.get_mut(id.0) {
            Some(free) => *free = row,
            None => self.rows.push(row),
        }
        id
    }

    /// Whether new threads and streams of `process` get no rows of their own.
    pub(super) fn is_full(&self, process: ProcessId) -> bool {
        self.processes.get(&process).is_some_and(|process_rows| process_rows.rows >= MAX_ROWS)
    }

    /// Frees the rows and groups of processes that have ended. What was drawn on them stays in the
    /// file.
    pub(super) fn forget(&mut self, ended: &HashSet<ProcessId>) {
        // The rows of sampled counters stay, because the sampler may outlive the process that they
        // are shown in.
        let is_over = |(id, content): &(_, RowContent)| {
            ended.contains(id) && !matches!(content, RowContent::Metric(..))
        };
        self.free.extend(self.row_ids.extract_if(|key, _| is_over(key)).map(|(_, id)| id));
        let groups = self.groups.extract_if(|(process, _), _| ended.contains(process));
        let pids = HashSet::from_iter(groups.map(|(_, group)| group.pid));
        self.taken.retain(|(within, _)| within.is_none_or(|pid| !pids.contains(&pid)));
        self.processes.retain(|process, _| !ended.contains(process));
    }

    pub(super) fn row(&mut self, id: RowId) -> &mut Row {
        &mut self.rows[id.0]
    }

    /// The track of a row's `subtrack`.
    #[inline]
    pub(super) fn track(&mut self, id: RowId, subtrack: usize) -> Track {
        while self.rows[id.0].tracks.len() <= subtrack {
            self.add_track(id);
        }
        self.rows[id.0].tracks[subtrack]
    }

    fn process_rows(&mut self, process: ProcessId) -> &mut ProcessRows {
        self.processes.entry(process).or_insert_with(|| {
            self.processes_seen += 1;
            ProcessRows { number: self.processes_seen - 1, rows: 0 }
        })
    }

    /// Renames a row after a new description, if the row exists.
    pub(super) fn rename(&mut self, process: ProcessId, content: RowContent) {
        let Some(id) = self.find(process, content) else { return };
        let row = &mut self.rows[id.0];
        row.name = row.content.name(process, &self.catalog).into();
        (0..row.tracks.len()).for_each(|subtrack| self.declare_track(id, subtrack));
    }

    /// Declares a group, again if need be, from the latest descriptions.
    pub(super) fn declare_group(&mut self, process_id: ProcessId, ordinal: Option<u32>) -> GroupId {
        let number = self.process_rows(process_id).number;
        let id = self.groups.get(&(process_id, ordinal)).copied().unwrap_or_else(|| {
            let pid = self.catalog.process(process_id).map(|process| process.pid);
            let natural = ordinal.map(i64::from).or(pid.filter(|pid| *pid > 0));
            let (serial, pid) = self.new_ids(None, natural);
            GroupId { serial, pid }
        });
        self.groups.insert((process_id, ordinal), id);

        let process = self.catalog.process(process_id);
        let device = ordinal.and_then(|ordinal| self.catalog.device(process_id, ordinal));
        let rank = process.and_then(|process| process.rank);
        let program = process.and_then(|process| process.name.as_deref()).unwrap_or("process");
        let owner = match (rank, process) {
            (Some(rank), _) => format!("rank {rank}"),
            (None, Some(process)) => format!("pid {}", process.pid),
            (None, None) => format!("process {number}"),
        };
        let host = process.map(|process| &process.host).filter(|host| !host.is_empty());
        let name = match (ordinal, device, host) {
            (Some(ordinal), Some(device), _) => format!("{owner}: GPU {ordinal} ({})", device.name),
            (Some(ordinal), None, _) => format!("{owner}: GPU {ordinal}"),
            (None, _, Some(host)) => format!("{owner}: CPU ({program} on {host})"),
            (None, _, None) => format!("{owner}: CPU ({program})"),
        };
        let position = rank.map_or(number, u64::from).min(1 << 20) as i32;
        let order = position * 256 + ordinal.map_or(0, |ordinal| ordinal.min(254) as i32 + 1);
        self.canvas.group(&Group { id, name: &name, order, process_id, process, ordinal, device });
        id
    }

    pub(super) fn has_group(&self, process: ProcessId, ordinal: Option<u32>) -> bool {
        self.groups.contains_key(&(process, ordinal))
    }

    #[cold]
    fn add_track(&mut self, id: RowId) {
        let row = &self.rows[id.0];
        let (process, device, subtrack) = (row.process, row.content.device(), row.tracks.len());
        // Perfetto takes thread 0 for the idle task.
        let natural = row.content.natural_tid().filter(|tid| subtrack == 0 && *tid > 0);
        let group = self.groups.get(&(process, device)).copied();
        let group = group.unwrap_or_else(|| self.declare_group(process, device));
        let (serial, tid) = self.new_ids(Some(group.pid), natural);
        self.rows[id.0].tracks.push(Track { group, serial, tid });
        self.declare_track(id, subtrack);
    }

    fn declare_track(&mut self, id: RowId, subtrack: usize) {
        let row = &self.rows[id.0];
        let kind = match &row.content {
            _ if subtrack > 0 => TrackKind::Overlap(subtrack),
            RowContent::Thread(id) => TrackKind::Thread(self.catalog.thread_name(row.process, *id)),
            RowContent::Memory(_) => TrackKind::Counter("bytes"),
            RowContent::Metric(_, name) => TrackKind::Counter(counters::unit(&self.catalog, name)),
            RowContent::Health(_, gauge) => TrackKind::Counter(gauge.unit()),
            _ => TrackKind::Slices,
        };
        let label = TrackLabel { name: &row.name, order: row.content.order(), kind };
        self.canvas.track(row.tracks[subtrack], &label);
    }

    /// A new serial number, and a new pid, or a tid if `within` is a pid. The id is the `natural`
    /// one if that is free, and otherwise synthetic.
    fn new_ids(&mut self, within: Option<u32>, natural: Option<i64>) -> (u32, u32) {
        self.serial += 1;
        let natural =
            natural.and_then(|id| u32::try_from(id).ok()).filter(|id| *id < SYNTHETIC_IDS);
        let natural = natural.filter(|id| self.taken.insert((within, *id)));
        (self.serial, natural.unwrap_or(SYNTHETIC_IDS + self.serial))
    }
}
