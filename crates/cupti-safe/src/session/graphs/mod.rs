//! Turns what CUPTI delivers of sampled graphs into one account of each launch: a run, or its nodes.

mod marked;
mod weights;

use std::time::Instant;

use cupti_records::{Loss, LossCause, ProcessId, Record, now_ns};

use self::marked::MarkedLaunches;
use self::weights::Weights;
use crate::GraphNodes;
use crate::hub::{GraphEvent, GraphSampler};

#[derive(Debug)]
pub(super) struct GraphRecords {
    process: ProcessId,
    sampler: Option<&'static GraphSampler>,
    share: GraphNodes,
    marked: MarkedLaunches,
    weights: Weights,
    has_said_nodes_only: bool,
}

impl GraphRecords {
    pub(super) fn new(process: ProcessId, sampler: Option<&'static GraphSampler>) -> Self {
        let (marked, weights, has_said_nodes_only) = Default::default();
        Self { process, sampler, share: GraphNodes::ALL, marked, weights, has_said_nodes_only }
    }

    /// Learns what has happened to the launches whose records have been taken. Adds any losses.
    pub(super) fn catch_up(&mut self, out: &mut Vec<Record>) {
        let Some(sampler) = self.sampler else { return };
        let (events, mut untimed) = (sampler.take_events(), 0);
        for event in events {
            match event {
                GraphEvent::Marking { correlation, graph } => self.marked.add(correlation, graph),
                GraphEvent::Submitted { correlation, time_ns } => {
                    self.marked.submitted(correlation, time_ns);
                }
                GraphEvent::Untimed => untimed += 1,
            }
        }
        let mut report = |cause, count, detail: &str| {
            out.push(Loss::new(self.process, now_ns(), cause, count).with_detail(detail).into());
        };
        if untimed > 0 {
            report(LossCause::Dropped, untimed, "runs of graphs that could not be timed");
        }
        self.share = sampler.share();
        if self.share != GraphNodes::ALL
            && sampler.has_given_up()
            && !std::mem::replace(&mut self.has_said_nodes_only, true)
        {
            let detail = "whole graphs: one thread made a graph while another launched one, so all \
                          nodes are traced";
            report(LossCause::Unavailable, 0, detail);
        }
    }

    /// Replaces each pair of markers with the run between them. Correlation ids are still CUPTI's.
    pub(super) fn join_markers(&mut self, records: &mut Vec<Record>) {
        self.marked.join(records);
    }

    /// Gives the nodes of sampled launches their weights, for which some are kept back.
    pub(super) fn weigh(&mut self, records: &mut Vec<Record>) {
        if self.share != GraphNodes::ALL || self.weights.is_in_use() {
            self.weights.weigh(records, self.share, Instant::now());
        }
    }

    /// The nodes that have been kept back for long enough, or `all` of them.
    pub(super) fn release(&mut self, all: bool) -> Vec<Record> {
        self.weights.release((!all).then(Instant::now))
    }
}
