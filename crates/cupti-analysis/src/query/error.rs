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
        /// Its first step and its last.
        steps: RangeInclusive<u64>,
        /// Whether no range marks them.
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
    /// Steps were asked for that no range marks. Finding them takes a read of its own, and the trace
    /// can be read only once.
    #[error(
        "no range marks a step, and inferring steps takes a second read: save the trace to a file first"
    )]
    NeedsSecondRead,
    /// The last part of the trace was asked for. Finding its end takes a read of its own, and it can
    /// be read only once.
    #[error(
        "--last needs to know where the trace ends, which takes a second read: save the trace to \
         a file first"
    )]
    UnknownEnd,
    /// Another criterion of the selection keeps nothing.
    #[error(transparent)]
    NothingSelected(NothingSelected),
    /// The trace broke off before its first event.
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
            // Where a second read is possible, steps are looked up before any are selected.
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
    /// The `efficiency` view alone is asked of a line or a function.
    #[error(
        "Efficiency is worked out from every kernel, so --line and --function cannot choose its \
         rows. --kernel can."
    )]
    EfficiencyByPlace,
    /// The last part of the trace is to have no length.
    #[error("--last must be longer than 0")]
    EmptyLast,
    /// The last part of the trace is asked for together with other times or with steps.
    #[error("--last counts back from the end, so it does not go with --from, --until or --step")]
    LastWithOtherTimes,
}

/// A trace with no event, whose losses say that there were some.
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
    /// What that loss says.
    pub detail: Option<Name>,
}
