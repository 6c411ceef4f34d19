//! The tables, and the columns that each kind of record becomes.
//!
//! A table's columns are declared once, as a function that walks the fields of a record. The same
//! walk is run with one [`Visitor`] to list the columns, another to write a row and a third to read
//! it, so the three cannot disagree.
//!
//! To add to the format, raise [`FORMAT_VERSION`] unless it is unreleased, and then:
//!
//! - for a table, add a line to `tables!` that starts with that version;
//! - for a column, visit it inside `if v.has_version(…)`. An older file leaves the field as it is in
//!   the table's blank record, which is thus the default.

mod attributes;
mod cell;
mod collectives;
mod common;
mod descriptions;
mod gpu;
mod health;
mod host;
mod readings;
mod stacks;

pub(crate) use attributes::AttributesJson;
pub use cell::Type;
pub(crate) use cell::{Cell, Put};

use cupti_records::*;

use crate::FORMAT_VERSION;

/// Goes through the fields of one record, in the order of its table's columns.
pub(crate) trait Visitor {
    /// Whether it fills the record in. Walks skip costly reassembly if it does not.
    const READS: bool = false;

    /// Which groups of columns it wants to see.
    fn needs(&self) -> &Needs {
        &Needs::ALL
    }

    /// Whether the file has the columns that came with this version of the format.
    fn has_version(&self, version: u32) -> bool {
        version <= FORMAT_VERSION
    }

    /// A column that stores `value`.
    fn field<T: Cell>(&mut self, name: &'static str, value: &mut T);

    /// A column for the convenience of queries, which is not read back.
    fn derived<T: Cell>(&mut self, name: &'static str, value: impl FnOnce() -> T);

    /// The derived columns `host`, `rank` and `pid`.
    fn identity(&mut self, process: ProcessId);

    /// The column `attributes`.
    fn attributes(&mut self, attributes: &mut Attributes);

    /// Passes over this many columns if the first of them is null, and says whether it did.
    fn skips_if_null(&mut self, _columns: usize) -> bool {
        false
    }

    /// Marks the row as invalid: the columns just visited hold values that no record can have.
    fn reject(&mut self) {}
}

/// One subfolder of a dataset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Table {
    pub kind: Kind,
}

macro_rules! tables {
    ($text:ident; $($since:literal, $name:literal: $kind:ident = $blank:expr => $walk:path,)+) => {
        impl Table {
            pub const ALL: &[Self] = &[$(Self { kind: Kind::$kind }),+];

            /// The table that stores records of `kind`, if they are stored.
            #[inline]
            pub fn of(kind: Kind) -> Option<Self> {
                matches!(kind, $(Kind::$kind)|+).then_some(Self { kind })
            }

            pub fn name(self) -> &'static str {
                match self.kind {
                    $(Kind::$kind => $name,)+
                    kind => unreachable!("{kind} has no table"),
                }
            }

            /// The format version that introduced the table. Older writers leave no file in it.
            pub fn since(self) -> u32 {
                match self.kind {
                    $(Kind::$kind => $since,)+
                    kind => unreachable!("{kind} has no table"),
                }
            }

            /// A record for a reading visitor to fill in, with any text taken from the closure.
            #[inline(always)]
            pub fn blank(self, $text: impl Fn() -> Name) -> Record {
                match self.kind {
                    $(Kind::$kind => $blank.into(),)+
                    kind => unreachable!("{kind} has no table"),
                }
            }

            /// Like [`blank`](Self::blank), but made in its place at the end of `records`.
            #[inline(always)]
            pub fn push_blank(self, records: &mut Vec<Record>, $text: impl Fn() -> Name) {
                match self.kind {
                    $(Kind::$kind => records.extend(std::iter::once_with(|| Record::from($blank))),)+
                    kind => unreachable!("{kind} has no table"),
                }
            }
        }

        /// Calls `visitor` for each column of `record`'s table.
        #[inline(always)]
        pub(crate) fn walk(record: &mut Record, visitor: &mut impl Visitor) {
            match record {
                $(Record::$kind(record) => $walk(record, visitor),)+
                record => unreachable!("{} has no table", record.kind()),
            }
        }
    };
}

const NO_PROCESS: ProcessId = ProcessId(0);
const THREAD: ThreadId = ThreadId(0);
const FRAME: FrameId = FrameId::new(NO_PROCESS, 1);
const STACK: StackId = StackId::new(NO_PROCESS, 1);
const GPU: DeviceUuid = DeviceUuid([0; 16]);
const NO_SPAN: Span = Span::new(1, 1).unwrap();

fn work() -> Work {
    Work::new(NO_PROCESS, NO_SPAN)
}

tables! {
    name;
    1, "processes": Process = Process::new(NO_PROCESS, name(), 0, 0) => descriptions::process,
    1, "threads": Thread = Thread::new(NO_PROCESS, THREAD, name()) => descriptions::thread,
    1, "devices": Device = Device::new(NO_PROCESS, 0, name()) => descriptions::device,
    1, "contexts": Context = Context::new(NO_PROCESS, 0, 0) => descriptions::context,
    1, "streams": Stream = Stream::new(NO_PROCESS, 0, 0) => descriptions::stream,
    1, "metrics": Metric = Metric::new(NO_PROCESS, name()) => descriptions::metric,
    1, "kernels": Kernel = Kernel::new(work(), name()) => gpu::kernel,
    1, "memcpys": Memcpy = Memcpy::new(work(), Direction::Unknown, 0) => gpu::memcpy,
    1, "memsets": Memset = Memset::new(work(), 0) => gpu::memset,
    1, "graph_runs": GraphRun = GraphRun::new(work(), 0) => gpu::graph_run,
    1, "device_spans": DeviceSpan = DeviceSpan::new(NO_PROCESS, NO_SPAN, name()) => gpu::device_span,
    1, "allocations": Allocation =
        Allocation::new(NO_PROCESS, 0, MemoryOperation::Free, 0) => gpu::allocation,
    1, "unified_memory": UnifiedMemory =
        UnifiedMemory::new(NO_PROCESS, NO_SPAN, UnifiedMemoryEvent::Other) => gpu::unified_memory,
    1, "api_calls": ApiCall =
        ApiCall::new(NO_PROCESS, NO_SPAN, THREAD, name(), CallKind::Other) => host::api_call,
    1, "synchronizations": Synchronization =
        Synchronization::new(NO_PROCESS, NO_SPAN, SyncKind::Unknown) => host::synchronization,
    1, "ranges": Range = Range::new(NO_PROCESS, RangeId(0), NO_SPAN, THREAD, name()) => host::range,
    1, "overheads": Overhead = Overhead::new(NO_PROCESS, NO_SPAN, name()) => host::overhead,
    1, "other_activities": Other = OtherActivity::new(NO_PROCESS, 0, 0, &[]) => host::other,
    1, "counter_samples": CounterSample =
        CounterSample::new(NO_PROCESS, NO_SPAN, 0, name(), 0.0) => readings::counter_sample,
    1, "counter_values": CounterValue =
        CounterValue::new(NO_PROCESS, 0, name(), name(), 0.0) => readings::counter_value,
    1, "stall_samples": StallSample =
        StallSample::new(NO_PROCESS, 0, name(), 0, name(), 0) => readings::stall_sample,
    1, "process_ends": ProcessEnd = ProcessEnd::new(NO_PROCESS, 0, Ending::Unknown) => host::process_end,
    1, "unfinished": Unfinished = Unfinished::new(NO_PROCESS, 0, Kind::Kernel) => host::unfinished,
    1, "losses": Loss = Loss::new(NO_PROCESS, 0, LossCause::Dropped, 0) => host::loss,
    2, "frames": Frame = Frame::new(NO_PROCESS, FRAME, Language::Python, name()) => stacks::frame,
    2, "stacks": Stack = Stack::new(NO_PROCESS, STACK, FRAME, None) => stacks::stack,
    2, "host_samples": HostSample =
        HostSample::new(NO_PROCESS, NO_SPAN, THREAD, STACK) => stacks::host_sample,
    3, "communicators": Communicator =
        Communicator::new(NO_PROCESS, name()) => collectives::communicator,
    3, "collective_calls": CollectiveCall =
        CollectiveCall::new(NO_PROCESS, 0, name(), 0) => collectives::call,
    4, "health_samples": HealthSample = HealthSample::new(NO_PROCESS, NO_SPAN, 0, GPU) => health::sample,
    4, "gpu_errors": GpuError = GpuError::new(NO_PROCESS, 0, 0, GPU, None) => health::error,
}

impl Table {
    pub const KERNELS: Self = Self { kind: Kind::Kernel };
    pub const RANGES: Self = Self { kind: Kind::Range };
    pub const PROCESSES: Self = Self { kind: Kind::Process };
    pub const LOSSES: Self = Self { kind: Kind::Loss };
    pub const UNFINISHED: Self = Self { kind: Kind::Unfinished };
    pub const CALL_STACKS: [Self; 2] = [Self { kind: Kind::Frame }, Self { kind: Kind::Stack }];

    /// Whether its rows are frames or stacks. Unlike other descriptions, there are many of those,
    /// and each is sent only once.
    #[inline]
    pub fn is_call_stacks(self) -> bool {
        Self::CALL_STACKS.contains(&self)
    }

    /// Whether its rows describe things, and have no place in time.
    pub fn describes(self) -> bool {
        self.blank(Name::default).span().is_none()
    }

    /// Whether a trace would mislead without it. It is read whole, whatever the window.
    pub fn is_essential(self) -> bool {
        let kinds = [Kind::ProcessEnd, Kind::Unfinished, Kind::Loss, Kind::GpuError];
        self.describes() || kinds.contains(&self.kind)
    }

    /// Whether a reader with these `needs` has to read it.
    pub fn is_needed(self, needs: &Needs) -> bool {
        if self.is_call_stacks() {
            let kinds = [Kind::Frame, Kind::Stack, Kind::HostSample];
            return needs.origins || kinds.into_iter().any(|kind| needs.kinds.contains(kind));
        }
        self.is_essential() || needs.kinds.contains(self.kind)
    }

    /// Whether a flight recorder removes its files.
    pub fn expires(self) -> bool {
        self.describes() || !self.is_essential()
    }

    /// The columns that a visitor with these `needs` goes through in a file of this `version`.
    pub fn columns(self, needs: &Needs, version: u32) -> Vec<Column> {
        let mut lister = Lister { needs, version, columns: Vec::new() };
        walk(&mut self.blank(Name::default), &mut lister);
        lister.columns
    }
}

/// The order of rows in a file. It is the stream's order, and ranges with the same span are sorted
/// by id so that the outer one comes first. A live stream delivers the inner one first, because it
/// closes first.
#[inline]
pub(crate) fn order(record: &Record) -> impl Ord + use<> {
    (record.order(), if let Record::Range(range) = record { range.id.0 } else { 0 })
}

/// A column's declaration.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Column {
    pub name: &'static str,
    pub type_: Type,
    pub nullable: bool,
    pub derived: bool,
}

struct Lister<'a> {
    needs: &'a Needs,
    version: u32,
    columns: Vec<Column>,
}

impl Lister<'_> {
    fn add<T: Cell>(&mut self, name: &'static str, derived: bool) {
        self.columns.push(Column { name, type_: T::TYPE, nullable: T::NULL.is_some(), derived });
    }
}

impl Visitor for Lister<'_> {
    fn needs(&self) -> &Needs {
        self.needs
    }

    fn has_version(&self, version: u32) -> bool {
        version <= self.version
    }

    fn field<T: Cell>(&mut self, name: &'static str, _: &mut T) {
        self.add::<T>(name, false);
    }

    fn derived<T: Cell>(&mut self, name: &'static str, _: impl FnOnce() -> T) {
        self.add::<T>(name, true);
    }

    fn identity(&mut self, _: ProcessId) {
        self.add::<Option<Name>>("host", true);
        self.add::<Option<u32>>("rank", true);
        self.add::<Option<i64>>("pid", true);
    }

    fn attributes(&mut self, _: &mut Attributes) {
        self.add::<Option<Name>>("attributes", false);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_range_openings_and_ends_have_no_table() {
        let without: Vec<_> = Kind::ALL.iter().filter(|kind| Table::of(**kind).is_none()).collect();
        assert_eq!(without, [&Kind::RangeOpened, &Kind::RangeEnd]);
    }
}
