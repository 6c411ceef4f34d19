//! What one read of a trace is asked to do.

use cupti_records::Span;

use super::Window;
use crate::name_test::NameTest;
use crate::{StepRow, View};

#[derive(Clone, Debug, Default)]
pub(crate) struct Options {
    pub views: Vec<View>,
    /// Whether the totals of each stack and name are asked for, and the `lines` view with them.
    pub keeps_stacks: bool,
    /// Whether the breakdowns of rows and the overview are asked for.
    pub keeps_detail: bool,
    /// The names at which the user says that a step begins.
    pub step_at: Option<NameTest>,
    /// The names of the kernels that the user says communicate.
    pub communication: Option<NameTest>,
    /// The steps that apply, from an earlier read. They stand in for those that this one finds.
    pub steps: Option<Vec<StepRow>>,
    /// The steady state, if only that is to be read, and when the whole trace's first event began.
    pub window: Option<(Window, i64)>,
    /// Whether the selection keeps only some nodes of a graph, so that only a part of its run counts.
    pub selects_nodes: bool,
    /// The warm-up steps within it. Their pauses count towards no finding.
    pub warm_ups: Vec<Span>,
}

impl Options {
    pub fn new(views: &[View]) -> Self {
        Self { views: views.into(), ..Self::default() }
    }
}
