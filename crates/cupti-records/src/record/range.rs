//! Ranges: named intervals of a program's time, such as NVTX annotations and framework operators.

use crate::label::labelled;
use crate::{Attributes, Name, ProcessId, RangeId, Span, ThreadId, TraceContext};

labelled! {
    /// How a range came about, which decides how it nests.
    pub enum RangeKind {
        /// Pushed and popped by the program on one thread.
        Nested = "nested",
        /// Started and ended by the program, on any thread. These may overlap one another.
        Detached = "detached",
        /// An operator of a framework, such as `aten::mm`. It nests on one thread.
        Operator = "operator",
        /// An instant. It has no length and encloses nothing.
        Mark = "mark",
    }
}

/// A link to the range that something belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RangeRef {
    /// The range.
    pub id: RangeId,
    /// True if the range was open on another thread. That is the case for work in PyTorch's
    /// backward pass, which runs on a thread of its own.
    pub inferred: bool,
}

/// A named interval of time on a host thread.
///
/// A live source sends it as [`Record::RangeOpened`](crate::Record::RangeOpened) with an empty
/// span, and later a [`RangeEnd`]. The linker turns the two into one
/// [`Record::Range`](crate::Record::Range), which is all that a stored trace holds.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Range {
    /// The process that opened it.
    pub process: ProcessId,
    /// Its id.
    pub id: RangeId,
    /// From opening to closing. A range that never closed lasts until the last time at which its
    /// process is known to have been running.
    pub span: Span,
    /// The thread that opened it.
    pub thread: ThreadId,
    /// Its name.
    pub name: Name,
    /// How it nests.
    pub kind: RangeKind,
    /// False if the trace ended while it was open.
    pub closed: bool,
    /// The range around it, once linked.
    pub parent: Option<RangeRef>,
    /// The NVTX domain, unless that is the default one.
    pub domain: Option<Name>,
    /// The NVTX category's name, or else its number.
    pub category: Option<Name>,
    /// An operator's input shapes, such as `[[16, 512], []]`.
    pub shapes: Option<Name>,
    /// What the user attached to this range itself.
    pub attributes: Attributes,
    /// The span of a distributed trace that is the parent of this range and of everything inside
    /// it.
    pub trace: Option<TraceContext>,
}

impl Range {
    /// The attribute that lists the types of an operator's arguments, as in `[float, Scalar]`. Work
    /// inside the range does not inherit it.
    pub const INPUT_TYPES: &str = "input_types";
    /// The attribute that lists the values of an operator's arguments other than tensors, as in
    /// `[, [2, 2], True]`. Work inside the range does not inherit it.
    pub const INPUT_VALUES: &str = "input_values";

    /// A closed, nested range.
    pub fn new(
        process: ProcessId,
        id: RangeId,
        span: Span,
        thread: ThreadId,
        name: impl Into<Name>,
    ) -> Self {
        Self {
            process,
            id,
            span,
            thread,
            name: name.into(),
            kind: RangeKind::Nested,
            closed: true,
            parent: None,
            domain: None,
            category: None,
            shapes: None,
            attributes: Attributes::new(),
            trace: None,
        }
    }
}

/// The closing of a range, on its way to the linker. Sinks see the whole [`Range`] instead.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct RangeEnd {
    /// The process that opened the range.
    pub process: ProcessId,
    /// The range.
    pub id: RangeId,
    /// When it closed.
    pub time_ns: i64,
    /// What was attached to the range as it closed. The work inside it does not inherit these.
    pub attributes: Attributes,
}

impl RangeEnd {
    /// The end of range `id`.
    pub fn new(process: ProcessId, id: RangeId, time_ns: i64) -> Self {
        Self { process, id, time_ns, attributes: Attributes::new() }
    }
}
