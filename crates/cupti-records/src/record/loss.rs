//! Records that account for what is missing from a trace.
//!
//! Every record that a program produced is either in the trace or counted here. Where the number is
//! unknown, as when the end of a trace is missing, a loss with a count of 0 says so.

use crate::label::labelled;
use crate::{Kind, Name, Origin, ProcessId};

labelled! {
    /// Why records are missing.
    pub enum LossCause {
        /// CUPTI or the hardware had no room for them.
        Dropped = "dropped",
        /// They arrived faster than they could be passed on, and a bounded queue was full.
        Overflow = "overflow",
        /// Their bytes could not be decoded.
        Undecodable = "undecodable",
        /// They could not be written, as on a full disk.
        Unwritten = "unwritten",
        /// The trace ends abruptly, and an unknown number of records is missing after that point.
        /// The count is 0.
        MissingEnd = "missing_end",
        /// An imported trace has events for which there is no record type.
        Unmodelled = "unmodelled",
        /// The user asked to keep only the newest data.
        Expired = "expired",
        /// Tracing or sampling could not start, so nothing was produced. The count is 0.
        Unavailable = "unavailable",
        /// Files of a dataset are missing, as after an interrupted copy. A count of 0 means that
        /// the number of records is unknown.
        MissingFile = "missing_file",
        /// It is not possible to check whether records are missing, as when another program has
        /// rewritten a table. The count is 0.
        Unverified = "unverified",
        /// A report or an export left out descriptions to bound its memory.
        Forgotten = "forgotten",
        /// GPU work may have run that the tracer could not see, for example in a process that was
        /// not traced at all. The count is 0.
        Untraced = "untraced",
    }
}

/// A count of records that are not in the trace.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Loss {
    /// The process whose records they were.
    pub process: ProcessId,
    /// When the loss was noticed.
    pub time_ns: i64,
    /// Why they are missing.
    pub cause: LossCause,
    /// How many records are missing.
    pub count: u64,
    /// What they were or what went wrong, in words.
    pub detail: Option<Name>,
}

impl Loss {
    /// A loss of `count` records.
    pub fn new(process: ProcessId, time_ns: i64, cause: LossCause, count: u64) -> Self {
        Self { process, time_ns, cause, count, detail: None }
    }

    /// Sets the [`detail`](Self::detail).
    #[must_use]
    pub fn with_detail(mut self, detail: impl Into<Name>) -> Self {
        self.detail = Some(detail.into());
        self
    }
}

/// Something that began and has no usable times: a kernel that hung, or was still queued at exit.
///
/// It counts as one lost record, and no [`Loss`] repeats it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Unfinished {
    /// The process that began it.
    pub process: ProcessId,
    /// When it was found unfinished.
    pub time_ns: i64,
    /// The kind of record that it would have been.
    pub kind: Kind,
    /// Its name, if it has one. A kernel's is demangled once linked.
    pub name: Option<Name>,
    /// The ordinal of the device, for GPU work.
    pub device: Option<u32>,
    /// CUPTI's id of the stream, for GPU work.
    pub stream: Option<u32>,
    /// The call and the range that it came from.
    pub origin: Origin,
}

impl Unfinished {
    /// An unfinished record of `kind`, with nothing else known.
    pub fn new(process: ProcessId, time_ns: i64, kind: Kind) -> Self {
        let origin = Origin::default();
        Self { process, time_ns, kind, name: None, device: None, stream: None, origin }
    }
}
