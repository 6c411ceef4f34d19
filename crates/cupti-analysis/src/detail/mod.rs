//! The data behind a report's figures: breakdowns of rows, and a few time windows with their
//! events. The HTML page uses it to show details without the trace.
//!
//! [`Query::with_detail`](crate::Query::with_detail) asks for it.

mod breakdown;
mod choice;
mod evidence;
mod reader;
mod window;

use cupti_records::{Frame, Name};

pub(crate) use self::breakdown::Breakdowns;
pub use self::breakdown::{Breakdown, LineTime, RangeTotal};
pub use self::evidence::Evidence;
pub(crate) use self::reader::add_windows;
pub use self::window::{Event, EventKind, Lane, Place, Purpose, StackRef, Window};
pub use crate::call_tree::is_wrapper;
use crate::call_tree::{CallTree, Line, Location};
use crate::{Report, View};

/// The parts of a report that are too large for a table.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Detail {
    /// What the rows of kernels, delays, calls, copies, ranges and operators are made of.
    pub breakdowns: Vec<Breakdown>,
    /// All GPU time, by the ranges that it was launched in.
    pub by_range: Vec<RangeTotal>,
    /// A separate report on the [steady state](crate::SteadyState), unless that is the whole trace.
    /// It has the [`STEADY_VIEWS`](Self::STEADY_VIEWS), stacks, an overview, and a detail with no
    /// windows.
    pub steady: Option<Report>,
    /// Stretches of time with their events. A trace that can be read only once has none.
    pub windows: Vec<Window>,
    /// For each of the report's findings, the index of the window that shows it best.
    pub windows_of_findings: Vec<Option<usize>>,
    tree: CallTree,
}

impl Detail {
    /// The views of the [steady state](Self::steady).
    pub const STEADY_VIEWS: &[View] = &[
        View::Kernels,
        View::Classes,
        View::Occupancy,
        View::Copies,
        View::Lines,
        View::Functions,
        View::Gaps,
        View::Idle,
        View::Blocked,
    ];

    /// The frames of an event's stack, the outermost first.
    pub fn frames(&self, stack: StackRef) -> Vec<&Frame> {
        self.tree.frames_from_outermost(stack.0)
    }

    /// The user's line in an event's stack.
    pub fn line(&self, stack: StackRef) -> Option<SourceLine> {
        SourceLine::of(self.tree.line(stack.0), &self.tree)
    }
}

/// A line of the user's code.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct SourceLine {
    /// Its file.
    pub file: Option<Name>,
    /// Its number.
    pub line: Option<u32>,
    /// The function that it is in.
    pub function: Option<Name>,
    /// Its text.
    pub source: Option<Name>,
}

impl SourceLine {
    pub(crate) fn of(id: Line, tree: &CallTree) -> Option<Self> {
        let Location { file, line, function } = tree.location(id);
        (id != Line::default()).then(|| Self { file, line, function, source: tree.source(id) })
    }
}
