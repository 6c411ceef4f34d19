//! Post-processes the records of sampled graphs, so that each launch appears exactly once: either
//! as one `GraphRun` or as its nodes.

mod marked;
mod weights;

use std::time::Instant;

use cupti_records::{Loss, LossCause, ProcessId, Record, now_ns};

use self::marked::MarkedLaunches;
use self::weights::Weights;
use crate::GraphNodes;
use crate::hub::GraphSampler;

#[derive(Debug)]
pub(super) struct GraphRecords {
    process: ProcessId,
    sampler: Option<&'static GraphSampler>,
    share: GraphNodes,
    marked: MarkedLaunches,
    weights: Weights,
    has_reported_fallback: bool,
}

impl GraphRecords {
    pub(super) fn new(process: ProcessId, sampler: Option<&'static GraphSampler>) -> Self {
        let (marked, weights, has_reported_fallback) = Default::default();
        Self { process, sampler, share: GraphNodes::ALL, marked, weights, has_reported_fallback }
    }

    /// Takes the sampler's events, which explain the records that were just dequeued. Adds any
    /// losses to `out`.
    pub(super) fn take_sampler_events(&mut self, out: &mut Vec<Record>) {
        let Some(sampler) = self.sampler else { return };
        sampler
            .take_events()
            .into_iter()
            .for_each(|(launch, it)| self.marked.add_event(launch, it));
        self.share = sampler.share();
        if let Some(detail) = sampler.fallback_message()
            && !std::mem::replace(&mut self.has_reported_fallback, true)
        {
            let loss = Loss::new(self.process, now_ns(), LossCause::Unavailable, 0);
            out.push(loss.with_detail(detail).into());
        }
    }

    /// Replaces each pair of markers with the run between them. Correlation ids are still CUPTI's.
    pub(super) fn join_markers(&mut self, records: &mut Vec<Record>) {
        self.marked.join(records);
    }

    /// Sets the weights of sampled nodes. Nodes whose weight is not yet known are held until
    /// [`Self::release`] or the graph's next sample.
    pub(super) fn weigh(&mut self, records: &mut Vec<Record>) {
        if self.share != GraphNodes::ALL || self.weights.is_in_use() {
            self.weights.weigh(records, self.share, Instant::now());
        }
    }

    /// The nodes that have been kept back for long enough, or `all` of them, and any losses.
    pub(super) fn release(&mut self, all: bool) -> Vec<Record> {
        let mut records = self.weights.release((!all).then(Instant::now));
        for (count, what) in self.marked.take_losses().into_iter().filter(|(count, _)| *count > 0) {
            let loss = Loss::new(self.process, now_ns(), LossCause::Dropped, count);
            records.push(loss.with_detail(what).into());
        }
        records
    }
}
