//! The time that host threads spend waiting in CUDA, by call, copy and range.

use cupti_records::Name;

use crate::FindingKind;
use crate::groups::{Groups, ranked};
use crate::table::row;
use crate::units::{Tally, total};
use crate::views::copies::Route;
use crate::views::ranges::{Place, Ranges};

row! {
    /// The blocking calls of one function, for one kind of copy, in one place.
    pub struct BlockedRow {
        /// The function.
        call: Name => Text "call",
        /// The direction and host memory of the copy that it waited for.
        copy: Option<String> => Text "copy",
        /// How many calls there were.
        count: u64 => Count "count",
        /// How long they blocked their threads.
        blocked_ns: i64 => Nanoseconds "blocked",
        /// GPU idle time that the host could have filled, had it run ahead instead of waiting.
        idle_ns: i64 => Nanoseconds "idle after",
        /// How long their copies took on the GPU.
        gpu_ns: Option<i64> => Nanoseconds "copy time",
        /// The longest call.
        max_ns: i64 => Nanoseconds "max",
        /// The data that their copies moved.
        total_bytes: Option<u64> => Bytes,
        /// The finding that this idle time counts towards.
        finding: &'static str => Text,
        /// The innermost range around them that is no operator.
        range: Option<Name> => Text "range",
        /// The outermost operator around them.
        operator: Option<Name> => Text "operator",
    }
}

/// What makes calls alike.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Blocker {
    pub call: Name,
    pub kind: FindingKind,
    pub route: Option<Route>,
    pub place: Place,
}

#[derive(Debug, Default)]
struct Totals {
    count: u64,
    blocked_ns: i64,
    max_ns: i64,
    gpu_ns: i64,
    bytes: u64,
    idle_ns: i64,
}

#[derive(Debug, Default)]
pub(crate) struct Blocked(Groups<Blocker, Totals>);

impl Blocked {
    /// Counts a call, and gives the index of its row.
    pub fn observe(&mut self, blocker: &Blocker, duration_ns: i64) -> usize {
        let row =
            self.0.index_of(blocker, || Blocker { place: Place::default(), ..blocker.clone() });
        let totals = &mut self.0[row];
        totals.count += 1;
        totals.blocked_ns.tally(duration_ns);
        totals.max_ns = totals.max_ns.max(duration_ns);
        row
    }

    pub fn add_copy(&mut self, row: usize, duration_ns: i64, bytes: u64) {
        self.0[row].gpu_ns.tally(duration_ns);
        self.0[row].bytes.tally(bytes);
    }

    /// Blames a row for idle time, and says which finding that supports.
    pub fn add_idle(&mut self, row: usize, idle_ns: i64) -> FindingKind {
        self.0[row].idle_ns.tally(idle_ns);
        self.0.key(row).kind
    }

    /// How long copies on `route` blocked the host, if any did.
    pub fn by_route(&self, route: Route) -> Option<i64> {
        let rows = self.0.iter().filter(|(blocker, _)| blocker.route == Some(route));
        Some(total(rows.map(|(_, totals)| totals.blocked_ns))).filter(|sum| *sum > 0)
    }

    pub fn rows(&self, ranges: &Ranges) -> Vec<BlockedRow> {
        let rows = self.0.iter().map(|(blocker, totals)| BlockedRow {
            call: blocker.call.clone(),
            copy: blocker.route.map(Route::label),
            count: totals.count,
            blocked_ns: totals.blocked_ns,
            max_ns: totals.max_ns,
            gpu_ns: blocker.route.map(|_| totals.gpu_ns),
            total_bytes: blocker.route.map(|_| totals.bytes),
            idle_ns: totals.idle_ns,
            finding: blocker.kind.label(),
            range: ranges.name(blocker.place.range),
            operator: ranges.name(blocker.place.operator),
        });
        ranked(rows, |row| row.blocked_ns)
    }
}
