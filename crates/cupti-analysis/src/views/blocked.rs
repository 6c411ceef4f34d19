//! The time that host threads spend waiting in CUDA, by call, copy, range and line.

use cupti_records::{Memcpy, Name, Span};

use crate::FindingKind;
use crate::call_tree::{CallTree, Line, Location};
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
        ..line "The file of the user's line that made them."
    }
}

/// The key by which blocking calls are grouped into rows.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Blocker {
    pub call: Name,
    pub kind: FindingKind,
    pub route: Option<Route>,
    pub place: Place,
    pub line: Line,
}

/// The limit on journal entries. If a start-up has more, only the first are subtracted again.
const MAX_JOURNAL: usize = 1 << 16;

#[derive(Clone, Copy, Debug, Default)]
struct Totals {
    count: u64,
    blocked_ns: i64,
    max_ns: i64,
    gpu_ns: i64,
    bytes: u64,
    idle_ns: i64,
}

#[derive(Debug, Default)]
pub(crate) struct Blocked {
    groups: Groups<Blocker, Totals>,
    /// The first additions to the rows, each with its time and row index. The end of the start-up
    /// is known only after the pass, and its part is then subtracted.
    journal: Vec<(i64, usize, Totals)>,
}

impl Blocked {
    /// Counts a call with any copy that it made, and gives the index of its row.
    pub fn observe(&mut self, blocker: &Blocker, span: Span, copy: Option<&Memcpy>) -> usize {
        let nowhere =
            || Blocker { place: Place::default(), line: Line::default(), ..blocker.clone() };
        let row = self.groups.index_of(blocker, nowhere);
        let (gpu_ns, bytes) = copy.map_or((0, 0), |it| (it.work.span.duration_ns(), it.bytes));
        let blocked_ns = span.duration_ns();
        let call = Totals { count: 1, blocked_ns, max_ns: blocked_ns, gpu_ns, bytes, idle_ns: 0 };
        self.add(span.start_ns(), row, call);
        row
    }

    /// Adds idle time that ended at `time_ns` to a row. Returns the finding that the row counts
    /// towards.
    pub fn add_idle(&mut self, time_ns: i64, row: usize, idle_ns: i64) -> FindingKind {
        self.add(time_ns, row, Totals { idle_ns, ..Totals::default() });
        self.groups.key(row).kind
    }

    fn add(&mut self, time_ns: i64, row: usize, more: Totals) {
        let totals = &mut self.groups[row];
        totals.count += more.count;
        totals.blocked_ns.tally(more.blocked_ns);
        totals.max_ns = totals.max_ns.max(more.max_ns);
        totals.gpu_ns.tally(more.gpu_ns);
        totals.bytes.tally(more.bytes);
        totals.idle_ns.tally(more.idle_ns);
        if self.journal.len() < MAX_JOURNAL {
            self.journal.push((time_ns, row, more));
        }
    }

    /// Subtracts everything up to `time_ns` from the counts and times.
    pub fn forget_until(&mut self, time_ns: i64) {
        for (_, row, early) in self.journal.drain(..).filter(|entry| entry.0 <= time_ns) {
            let totals = &mut self.groups[row];
            totals.count -= early.count;
            totals.blocked_ns.tally(-early.blocked_ns);
            totals.gpu_ns.tally(-early.gpu_ns);
            totals.idle_ns.tally(-early.idle_ns);
        }
    }

    /// How long copies on `route` blocked the host, if any did.
    pub fn by_route(&self, route: Route) -> Option<i64> {
        let rows = self.groups.iter().filter(|(blocker, _)| blocker.route == Some(route));
        Some(total(rows.map(|(_, totals)| totals.blocked_ns))).filter(|sum| *sum > 0)
    }

    pub fn rows(&self, ranges: &Ranges, tree: &CallTree) -> Vec<BlockedRow> {
        let rows = self.groups.iter().map(|(blocker, totals)| {
            let Location { file, line, function } = tree.location(blocker.line);
            BlockedRow {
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
                file,
                line,
                function,
                source: tree.source(blocker.line),
            }
        });
        ranked(rows, |row| row.blocked_ns)
    }
}
