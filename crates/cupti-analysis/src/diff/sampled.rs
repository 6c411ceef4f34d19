//! Keeps the latest sample of a graph: a run in which every node was traced. Its nodes stand in for
//! the runs that were traced as a whole.

use cupti_records::ProcessId;
use indexmap::IndexMap;

use super::series::{GPU_SPREAD, Sum};

/// One piece of GPU work, or all nodes of a graph that have the same [`Key`].
#[derive(Clone, Copy, Debug)]
pub(super) struct WorkTotal {
    pub key: Key,
    pub own: Sum,
    /// For a kernel that communicates, its time without the wait for other ranks.
    pub exchange_ns: Option<f64>,
}

impl WorkTotal {
    /// The time that counts for its line, its stack and its ranges. Waiting for other ranks is left
    /// out.
    pub fn counted(&self) -> Sum {
        self.exchange_ns.map_or(self.own, |ns| Sum {
            count: self.own.count,
            ..Sum::one(ns, (ns * GPU_SPREAD).powi(2))
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Key {
    pub process: ProcessId,
    /// The index of its name.
    pub index: usize,
    pub line: Option<usize>,
    pub is_kernel: bool,
    /// The number of threads in one launch.
    pub threads: u64,
}

/// How a run's graphs were traced.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Graphs {
    pub has_nodes: bool,
    /// Whether samples stand for some whole runs.
    pub is_estimated: bool,
    /// Whether some whole runs have no sample.
    pub hides_kernels: bool,
}

impl Graphs {
    fn has_runs(self) -> bool {
        self.is_estimated || self.hides_kernels
    }

    /// The side that traced graphs as a whole, if the other side traced every node.
    pub fn only_whole(runs: [Self; 2]) -> Option<usize> {
        (0..2).find(|&side| {
            runs[side].has_runs() && runs[1 - side].has_nodes && !runs[1 - side].has_runs()
        })
    }

    /// The side that lacks the kernels of some graphs, if the other side has them all.
    pub fn only_hidden(runs: [Self; 2]) -> Option<usize> {
        let shows = |run: Self| run.has_nodes && !run.hides_kernels;
        (0..2).find(|&side| runs[side].hides_kernels && shows(runs[1 - side]))
    }
}

type WorkTotals = IndexMap<Key, WorkTotal, foldhash::fast::RandomState>;

#[derive(Debug, Default)]
pub(super) struct Sample {
    pieces: WorkTotals,
    before: WorkTotals,
    is_preview: bool,
    runs: f64,
}

impl Sample {
    pub fn begin(&mut self, is_preview: bool) {
        // A preview is an early copy of the next sample, so the two say nothing about how samples
        // differ.
        if !std::mem::replace(&mut self.is_preview, is_preview) {
            std::mem::swap(&mut self.pieces, &mut self.before);
        }
        // The sample before a preview may be incomplete.
        if is_preview {
            self.before.clear();
        }
        self.pieces.clear();
        self.runs = 0.0;
    }

    pub fn add(&mut self, node: WorkTotal) {
        let nothing = WorkTotal { own: Sum::default(), exchange_ns: None, ..node };
        let piece = self.pieces.entry(node.key).or_insert(nothing);
        piece.own.add(node.own);
        piece.exchange_ns = node.exchange_ns.map(|ns| ns + piece.exchange_ns.unwrap_or(0.0));
    }

    /// The work of one more run of the graph.
    ///
    /// All runs that use one sample have the same error, which the spread between steps does not
    /// show. So `r` runs have `r²` times the sample's variance, and the `r`th run adds `2r − 1`
    /// times that variance.
    pub fn next_run(&mut self) -> Vec<WorkTotal> {
        self.runs += 1.0;
        let with_variance = |piece: &WorkTotal| {
            let (ns, before) = (piece.own.ns, self.before.get(&piece.key));
            let variance =
                before.map_or((ns * GPU_SPREAD).powi(2), |it| (ns - it.own.ns).powi(2) / 2.0);
            let sampling_variance = (2.0 * self.runs - 1.0) * variance;
            WorkTotal { own: Sum { sampling_variance, ..piece.own }, ..*piece }
        };
        self.pieces.values().map(with_variance).collect()
    }
}
