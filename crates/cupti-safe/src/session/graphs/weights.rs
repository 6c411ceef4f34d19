//! Gives the nodes of a sampled launch a weight: the number of launches that they represent.
//!
//! A sample represents itself and the whole runs of its graph up to the next sample:
//!
//! ```text
//! launch   sample  whole  whole  whole  sample  whole  sample
//! weight   4                            2              …
//! ```
//!
//! So a sample's records are held until the next sample arrives, but for no longer than
//! [`MAX_HOLD`]. Whole runs that arrive after a sample was released count towards the next sample.

use std::mem;
use std::time::{Duration, Instant};

use cupti_records::Record;
use foldhash::HashMap;

use crate::GraphNodes;

const MAX_HOLD: Duration = Duration::from_secs(1);
const MAX_HELD_RECORDS: usize = 1 << 16;
/// The most graphs with runs that are not yet counted in a weight. Beyond it, those counts are
/// cleared.
const MAX_GRAPHS: usize = 1 << 18;
/// At least this many of the newest samples keep their weights, for nodes that come late.
const MAX_RELEASED: usize = 1 << 14;

#[derive(Debug, Default)]
pub(super) struct Weights {
    /// For each graph, the number of whole runs that are not yet counted in a weight.
    runs: HashMap<u32, u64>,
    held: HashMap<u32, Sample>,
    held_records: usize,
    /// The weights of released samples by correlation id, in two generations, newer first.
    released: [HashMap<u64, f32>; 2],
}

#[derive(Debug)]
struct Sample {
    correlation: u64,
    since: Instant,
    nodes: Vec<Record>,
}

impl Weights {
    pub(super) fn is_in_use(&self) -> bool {
        !self.held.is_empty() || !self.runs.is_empty()
    }

    pub(super) fn weigh(&mut self, records: &mut Vec<Record>, share: GraphNodes, now: Instant) {
        for mut record in mem::replace(records, Vec::with_capacity(records.len())) {
            if let Record::GraphRun(run) = &mut record
                && share != GraphNodes::NONE
            {
                run.sampled_share = Some(share.fraction() as f32);
                if self.runs.len() >= MAX_GRAPHS {
                    self.runs.clear();
                }
                *self.runs.entry(run.graph).or_default() += 1;
            }
            let node = record.work().and_then(|it| Some((it.graph?.graph, it.origin.correlation)));
            let Some((graph, correlation)) = node else {
                records.push(record);
                continue;
            };
            if let Some(&weight) = self.released.iter().find_map(|it| it.get(&correlation)) {
                records.push(with_weight(record, weight));
                continue;
            }
            if self.held.get(&graph).is_some_and(|held| held.correlation != correlation) {
                self.release_graph(graph, records);
            }
            let new = || Sample { correlation, since: now, nodes: Vec::new() };
            self.held.entry(graph).or_insert_with(new).nodes.push(record);
            self.held_records += 1;
        }
        if self.held_records > MAX_HELD_RECORDS || share == GraphNodes::ALL {
            records.append(&mut self.release(None));
        }
    }

    /// The samples whose time is up at `now`, or with `None` all of them.
    pub(super) fn release(&mut self, now: Option<Instant>) -> Vec<Record> {
        let is_due = |sample: &Sample| now.is_none_or(|now| now - sample.since >= MAX_HOLD);
        let due = self.held.iter().filter(|(_, it)| is_due(it));
        let mut due = Vec::from_iter(due.map(|(graph, it)| (it.correlation, *graph)));
        due.sort_unstable();
        let mut records = Vec::new();
        due.into_iter().for_each(|(_, graph)| self.release_graph(graph, &mut records));
        records
    }

    fn release_graph(&mut self, graph: u32, out: &mut Vec<Record>) {
        let Some(sample) = self.held.remove(&graph) else { return };
        let weight = (1 + self.runs.remove(&graph).unwrap_or(0)) as f32;
        if self.released[0].len() >= MAX_RELEASED {
            self.released[1] = mem::take(&mut self.released[0]);
        }
        self.released[0].insert(sample.correlation, weight);
        self.held_records -= sample.nodes.len();
        out.extend(sample.nodes.into_iter().map(|node| with_weight(node, weight)));
    }
}

fn with_weight(mut record: Record, weight: f32) -> Record {
    if let Some(work) = record.work_mut() {
        work.weight = weight;
    }
    record
}

#[cfg(test)]
mod tests {
    use cupti_records::{GraphNode, GraphRun, Kernel, ProcessId, Span, Work};

    use super::*;

    /// One launch of graph 1 for each letter: a `w`hole run, or a digit for a node of that sample.
    fn launches(letters: &str) -> Vec<Record> {
        let record = |letter: char| {
            let mut work = Work::new(ProcessId(1), Span::between(1, 2));
            let Some(sample) = letter.to_digit(10) else { return GraphRun::new(work, 1).into() };
            (work.graph, work.origin.correlation) =
                (Some(GraphNode { graph: 1, node: 1 }), sample.into());
            Kernel::new(work, "node").into()
        };
        letters.chars().map(record).collect()
    }

    fn node_weights(records: &[Record]) -> Vec<f32> {
        let nodes = records.iter().filter_map(Record::work).filter(|it| it.graph.is_some());
        nodes.map(|it| it.weight).collect()
    }

    fn weigh(weights: &mut Weights, letters: &str, now: Instant) -> Vec<f32> {
        let mut records = launches(letters);
        weights.weigh(&mut records, GraphNodes::percent(2.0).unwrap(), now);
        node_weights(&records)
    }

    #[test]
    fn a_sample_stands_for_the_runs_up_to_the_next_and_its_late_nodes_do_too() {
        let (mut weights, now) = (Weights::default(), Instant::now());
        assert_eq!(weigh(&mut weights, "1122www3ww", now), [1.0, 1.0, 4.0, 4.0]);
        assert_eq!(weigh(&mut weights, "23w", now), [4.0]);
        assert_eq!(node_weights(&weights.release(None)), [4.0, 4.0]);
    }

    #[test]
    fn runs_after_a_sample_has_gone_count_for_the_next() {
        let (mut weights, now) = (Weights::default(), Instant::now());
        weigh(&mut weights, "1w", now);
        assert_eq!(weights.release(Some(now + MAX_HOLD / 2)), []);
        assert_eq!(node_weights(&weights.release(Some(now + MAX_HOLD))), [2.0]);
        assert_eq!(weigh(&mut weights, "www2w3", now), [5.0]);
    }
}
