//! The columns that many tables share.

use cupti_records::{Launch, Origin, ProcessId, RangeRef, Span};

use super::{Cell, Visitor};

/// Visits `record.field` for each field, as a column of the same name.
macro_rules! fields {
    ($visitor:ident, $record:expr => $($field:ident),+) => {
        $($visitor.field(stringify!($field), &mut $record.$field);)+
    };
}

pub(super) use fields;

#[inline(always)]
pub fn process(v: &mut impl Visitor, process: &mut ProcessId) {
    v.field("process_id", process);
    v.identity(*process);
}

#[inline(always)]
pub fn span(v: &mut impl Visitor, span: &mut Span) {
    let (mut start_ns, mut duration_ns) = (span.start_ns(), span.duration_ns());
    v.field("start_ns", &mut start_ns);
    v.field("duration_ns", &mut duration_ns);
    match Span::with_duration(start_ns, duration_ns) {
        Some(stored) => *span = stored,
        None => v.reject(),
    }
}

pub fn instant(v: &mut impl Visitor, time_ns: &mut i64) {
    v.field("start_ns", time_ns);
    v.derived("duration_ns", || 0i64);
}

/// Two columns that are null together.
#[inline(always)]
pub fn pair<A: Cell, B: Cell>(
    v: &mut impl Visitor,
    names: [&'static str; 2],
    values: Option<(A, B)>,
) -> Option<(A, B)> {
    let (mut first, mut second) = values.unzip();
    v.field(names[0], &mut first);
    v.field(names[1], &mut second);
    first.zip(second)
}

/// An id of 0 is stored as null, so that a join does not match all the rows that have none.
#[inline(always)]
pub fn correlation(v: &mut impl Visitor, correlation: &mut u64) {
    let mut id = Some(*correlation).filter(|id| *id != 0);
    v.field("correlation_id", &mut id);
    *correlation = id.unwrap_or(0);
}

#[inline(always)]
pub fn link(v: &mut impl Visitor, names: [&'static str; 2], link: &mut Option<RangeRef>) {
    let (mut id, mut inferred) = link.map(|link| (link.id, link.inferred)).unzip();
    v.field(names[0], &mut id);
    v.field(names[1], &mut inferred);
    // A query that rewrites a table may keep the id and drop the `inferred` column.
    *link = id.map(|id| RangeRef { id, inferred: inferred.unwrap_or(false) });
}

#[inline(always)]
pub fn enclosing_range(v: &mut impl Visitor, range: &mut Option<RangeRef>) {
    link(v, ["range_id", "range_inferred"], range);
}

#[inline(always)]
pub fn origin(v: &mut impl Visitor, origin: &mut Origin) {
    if v.needs().origins {
        correlation(v, &mut origin.correlation);
        let launch = origin.launch.map(|launch| (launch.time_ns, launch.thread));
        origin.launch = pair(v, ["launch_ns", "thread"], launch)
            .map(|(time_ns, thread)| Launch { time_ns, thread });
        enclosing_range(v, &mut origin.range);
        if v.has_version(2) {
            v.field("stack_id", &mut origin.stack);
            v.field("replay_stack_id", &mut origin.replay_stack);
        }
    }
    if v.needs().details {
        v.attributes(&mut origin.attributes);
    }
}
