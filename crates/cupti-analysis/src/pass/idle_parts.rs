//! A pass that tells its caller of each part of each gap, for sums that no view has.

use cupti_records::{ProcessId, Source, Span, StreamError};

use super::{Pass, relay};
use crate::View;
use crate::blame::{Basis, Blame, Pools};
use crate::call_tree::CallTree;
use crate::reorder::Reordered;

/// The part of a gap that one stack, or one pool of stacks, is blamed for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct IdlePart {
    pub gap: Span,
    /// Who launched the work that ends the gap, and when.
    pub process: ProcessId,
    pub launch_ns: i64,
    pub blame: Blame,
    pub basis: Basis,
    pub idle_ns: i64,
}

/// Divides the gaps of a trace with stacks as the `lines` view does, but for those in which tracing
/// was off. It gives what is needed to turn a [`Blame`] into lines.
pub(crate) fn follow_idle_time(
    mut source: impl Source,
    mut each: impl FnMut(IdlePart) + Send,
) -> Result<(CallTree, Pools), StreamError> {
    let mut pass = Pass::new(&[View::Lines]);
    pass.attribution.idle_parts = Some(Vec::new());
    source.narrow(&pass.views.needs());
    relay::relay(Reordered::new(source), |records, _| {
        records.iter().for_each(|record| pass.observe(record));
        pass.attribution.idle_parts.iter_mut().flat_map(|it| it.drain(..)).for_each(&mut each);
    })?;
    Ok((pass.attribution.stacks.tree, pass.attribution.divider.pools))
}
