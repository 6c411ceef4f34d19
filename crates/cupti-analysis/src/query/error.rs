//! Why a query has no answer.

use std::ops::RangeInclusive;

use cupti_records::select::NothingSelected;
use cupti_records::{LossCause, Name, StreamError};

/// Why a [`Query`](crate::Query) has no answer.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum QueryError {
    /// Parts of the query do not go together. [`check`](crate::Query::check) finds this with no trace.
    #[error(transparent)]
    Conflict(#[from] Conflict),
    /// The trace has steps, but none of those that were asked for.
    #[error(
        "no such step; the trace's {}steps run from {} to {}",
        if *inferred { "inferred " } else { "" }, steps.start(), steps.end()
    )]
    #[non_exhaustive]
    NoSuchStep {
        /// The numbers of the trace's first and last steps.
        steps: RangeInclusive<u64>,
        /// Whether the steps were inferred, and not marked by ranges.
        inferred: bool,
    },
    /// Steps were asked for, and the trace has none.
    #[error(
        "nothing is selected: no range marks a step, as one named `step 3` would, and no loop \
         shows; --step-at says where steps begin"
    )]
    NoSteps,
    /// The pattern that says where steps begin matches nothing.
    #[error("--step-at matches no range, kernel, function or line that launches GPU work")]
    NoStepAt,
    /// Inferred steps were selected. Finding them takes an extra read, but the trace can be read
    /// only once.
    #[error(
        "no range marks a step, and inferring steps takes a second read: save the trace to a file first"
    )]
    NeedsSecondRead,
    /// The last part of the trace was selected. Finding the end takes an extra read, but the trace
    /// can be read only once.
    #[error(
        "--last needs to know where the trace ends, which takes a second read: save the trace to \
         a file first"
    )]
    UnknownEnd,
    /// Another criterion of the selection keeps nothing.
    #[error(transparent)]
    NothingSelected(NothingSelected),
    /// The trace was cut off before its first event.
    #[error(transparent)]
    BrokenOff(BrokenOff),
    /// The trace could not be opened or read.
    #[error(transparent)]
    Read(StreamError),
}

impl From<StreamError> for QueryError {
    fn from(error: StreamError) -> Self {
        if let Some(broken_off) = error.downcast_ref::<BrokenOff>() {
            return Self::BrokenOff(broken_off.clone());
        }
        match error.downcast_ref::<NothingSelected>() {
            Some(NothingSelected { is_by_steps: true, marked_steps: Some(steps), .. }) => {
                Self::NoSuchStep { steps: steps.clone(), inferred: false }
            }
            // A trace that can be reopened has its steps looked up before the selection is applied,
            // so it never gets here.
            Some(NothingSelected { is_by_steps: true, .. }) => Self::NeedsSecondRead,
            Some(nothing) => Self::NothingSelected(nothing.clone()),
            None => Self::Read(error),
        }
    }
}

/// Parts of a [`Query`](crate::Query) that do not go together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Conflict {
    /// The selection ends before it begins.
    #[error("--from is later than --until")]
    ReversedTimes,
    /// The `efficiency` view is the only view, and the selection is by line or function.
    #[error(
        "Efficiency is worked out from every kernel, so --line and --function cannot choose its \
         rows. --kernel can."
    )]
    EfficiencyByPlace,
    /// The selection asks for the last zero seconds of the trace.
    #[error("--last must be longer than 0")]
    EmptyLast,
    /// The last part of the trace is asked for together with other times or with steps.
    #[error("--last counts back from the end, so it does not go with --from, --until or --step")]
    LastWithOtherTimes,
}

/// A trace that has no events, although its loss records say that some were recorded.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{trace} has nothing to show, and {}{}",
    if *cause == LossCause::MissingEnd { "its end is missing" } else { "files of it are missing" },
    detail.as_ref().map(|it| format!(" ({it})")).unwrap_or_default()
)]
#[non_exhaustive]
pub struct BrokenOff {
    /// The trace's [`name`](crate::Input::name).
    pub trace: String,
    /// [`LossCause::MissingEnd`] or [`LossCause::MissingFile`].
    pub cause: LossCause,
    /// The detail of the loss record.
    pub detail: Option<Name>,
}
