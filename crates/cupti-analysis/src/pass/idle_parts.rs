//! A pass that calls back with the parts of every idle gap, so that `diff` can sum them by step.

use cupti_records::{ProcessId, Record, Source, Span, StreamError};

use super::{Pass, pipeline};
use crate::View;
use crate::blame::{Basis, Blame, Pools};
use crate::call_tree::CallTree;
use crate::graphs::WithPreviews;
use crate::reorder::Reordered;

/// The part of a gap that one stack, or one pool of stacks, is blamed for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct IdlePart {
    pub gap: Span,
    /// The process that launched the work which ends the gap, and the time of that launch.
    pub process: ProcessId,
    pub launch_ns: i64,
    pub blame: Blame,
    pub basis: Basis,
    pub idle_ns: i64,
}

/// Divides the gaps of a trace among stacks as the `lines` view does, skipping gaps in which
/// tracing was off. `each` is called for every record, with the parts of the gap that the record
/// ends. Returns the tree and the pools that turn a [`Blame`] into source lines.
pub(crate) fn follow_idle_time(
    mut source: impl Source,
    mut each: impl FnMut(&Record, &[IdlePart]) + Send,
) -> Result<(CallTree, Pools), StreamError> {
    let mut pass = Pass::new(&[View::Lines]);
    pass.attribution.idle_parts = Some(Vec::new());
    let mut needs = pass.views.needs();
    needs.shapes = true;
    source.narrow(&needs);
    pipeline::read_in_parallel(WithPreviews::new(Reordered::new(source)), |records, _| {
        for record in records {
            pass.observe(record);
            let parts = pass.attribution.idle_parts.get_or_insert_default();
            each(record, parts);
            parts.clear();
        }
    })?;
    Ok((pass.attribution.stacks.tree, pass.attribution.divider.pools))
}
