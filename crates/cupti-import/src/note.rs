//! Warnings and information about the files of an import.

use std::fmt;
use std::path::PathBuf;

use crate::error::shown;
use crate::tally::list;
use crate::text::printable;

/// A remark on one file.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Note {
    /// The file.
    pub path: PathBuf,
    /// The warning or information.
    pub remark: Remark,
}

/// What a [`Note`] says.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Remark {
    /// The file is in a folder or archive but is not a trace, for this reason.
    Skipped(String),
    /// The file holds the same trace as this other one, and was left out.
    Duplicate(PathBuf),
    /// The file is truncated. Its complete events were read, and a loss says that its end is
    /// missing.
    CutOff,
    /// The file is a trace, but has no kernels, calls or ranges.
    Empty,
    /// The file has host events of several processes, which were read as those of one.
    SeveralProcesses,
    /// The file has events for which there is no record type: these kinds, with their counts. Each
    /// kind also has a loss record.
    Unmodelled(Vec<(String, u64)>),
    /// The file has events that only repeat others or lay out a viewer, such as flow arrows.
    Redundant(Vec<(String, u64)>),
    /// The file has Python stacks, whose line numbers are those of the functions and not of the
    /// calls in them.
    FunctionLines,
    /// This many Python events were left out, because the file does not say which thread they ran
    /// on.
    UnknownThreads(u64),
    /// Some events, or members of the header, were not valid JSON and were repaired.
    #[non_exhaustive]
    Mended {
        /// How many.
        count: u64,
        /// The line of the first, from 1.
        line: u64,
    },
    /// Some events were not valid JSON and could not be repaired. A loss counts them too.
    #[non_exhaustive]
    Unreadable {
        /// How many.
        count: u64,
        /// The line of the first, from 1.
        line: u64,
    },
    /// The file was left out, because all of its GPU work is also in this other file, which is at
    /// least as complete.
    PartOf(PathBuf),
    /// The file was left out, because it is only a merge of this many of the other files.
    MergedFrom(usize),
    /// The file is a later profiler window of the process in this one, and was joined to it.
    LaterWindow(PathBuf),
    /// The file has the same host name, pid and rank as this other file and covers the same time,
    /// but has other events. Both were read.
    Overlaps(PathBuf),
    /// The archive is truncated, and may have had more files. A loss says so too.
    ArchiveCutOff,
    /// The SQLite export is older than the Nsight Systems report beside it, but was read instead of
    /// the report.
    OlderThanReport,
    /// The archive or folder has traces in this many folders, which were read as one job.
    SeveralFolders(usize),
    /// The profiler reached its limit on events, and kept only the first ones. A loss says so too.
    EventLimit,
    /// The tool that made the file has put this warning or error into it.
    Diagnostic(String),
}

impl Note {
    /// Whether the trace may lack something that the user expects in it.
    pub fn is_warning(&self) -> bool {
        !matches!(
            self.remark,
            Remark::Redundant(_)
                | Remark::FunctionLines
                | Remark::UnknownThreads(_)
                | Remark::LaterWindow(_)
        )
    }
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: ", shown(&self.path))?;
        match &self.remark {
            Remark::Skipped(reason) => write!(f, "skipped, as {reason}"),
            Remark::Duplicate(other) => write!(f, "skipped, as it repeats {}", shown(other)),
            Remark::CutOff => f.write_str("the file is cut off; its whole events were read"),
            Remark::Empty => f.write_str("it has no kernels, calls or ranges"),
            Remark::SeveralProcesses => f.write_str(
                "it mixes several processes, which were read as one; import a file for each instead",
            ),
            Remark::Unmodelled(kinds) => write!(f, "events not modelled: {}", list(kinds)),
            Remark::Redundant(kinds) => write!(f, "events that only repeat others: {}", list(kinds)),
            Remark::FunctionLines => f.write_str(
                "its Python stacks have no calling lines: a line is the first of its function, or \
                 where that function was when profiling began",
            ),
            Remark::UnknownThreads(count) => {
                write!(f, "{count} Python events were left out, as their thread is not named")
            }
            Remark::Mended { count: 1, line } => {
                write!(f, "line {line} is not valid JSON, and was mended")
            }
            Remark::Mended { count, line } => {
                write!(f, "{count} events are not valid JSON, and were mended; the first is at line {line}")
            }
            Remark::Unreadable { count: 1, line } => {
                write!(f, "the event at line {line} is not valid JSON, and was skipped")
            }
            Remark::Unreadable { count, line } => {
                write!(f, "{count} events are not valid JSON, and were skipped; the first is at line {line}")
            }
            Remark::PartOf(other) => write!(f, "skipped, as its work is also in {}", shown(other)),
            Remark::MergedFrom(1) => f.write_str("skipped, as it was made from another of the files"),
            Remark::MergedFrom(count) => write!(f, "skipped, as it merges {count} of the other files"),
            Remark::LaterWindow(first) => {
                write!(f, "read as a later window of the process in {}", shown(first))
            }
            Remark::Overlaps(other) => write!(
                f,
                "it has the host, pid and rank of {} at the same time, but other events; both count",
                shown(other)
            ),
            Remark::OlderThanReport => f.write_str(
                "it is older than the .nsys-rep beside it; name that one to export it again",
            ),
            Remark::ArchiveCutOff => f.write_str("the archive is cut off, and may lack files"),
            Remark::SeveralFolders(count) => {
                write!(f, "its traces lie in {count} folders, and were read as one job")
            }
            Remark::EventLimit => f.write_str(
                "the profiler kept only its first million events; for more, set \
                 TF_PROFILER_TRACE_VIEWER_MAX_EVENTS when you profile",
            ),
            Remark::Diagnostic(text) => write!(f, "its profiler says: {}", printable(text)),
        }
    }
}
