//! What one read of a trace is asked to do.

use cupti_records::Span;

use super::Window;
use crate::name_test::NameTest;
use crate::{StepRow, View};

#[derive(Clone, Debug, Default)]
pub(crate) struct Options {
    pub views: Vec<View>,
    /// Whether to keep the totals of each stack and work name. This also turns on the `lines` view.
    pub keeps_stacks: bool,
    /// Whether to keep the breakdowns of rows and the timeline overview.
    pub keeps_detail: bool,
    /// The pattern of `--step-at`: the names at which a step begins.
    pub step_at: Option<NameTest>,
    /// The kernel names that the user wants counted as communication.
    pub communication: Option<NameTest>,
    /// Steps from an earlier read, to use instead of those that this read would find.
    pub steps: Option<Vec<StepRow>>,
    /// If set, only this window is read. It comes with the start of the whole trace's first event,
    /// from which offsets count.
    pub window: Option<(Window, i64)>,
    /// Whether the selection keeps only some nodes of a graph, so that only part of each graph run
    /// counts.
    pub selects_nodes: bool,
    /// The warm-up steps inside the window. Their long gaps count towards no finding.
    pub warm_ups: Vec<Span>,
}

impl Options {
    pub fn new(views: &[View]) -> Self {
        Self { views: views.into(), ..Self::default() }
    }
}
