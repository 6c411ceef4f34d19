//! The latest sample of a graph, as the work that each of its whole runs is compared by.

use cupti_records::ProcessId;
use indexmap::IndexMap;

use super::series::{GPU_SPREAD, Sum};

/// One piece of GPU work, or all the like nodes of a graph.
#[derive(Clone, Copy, Debug)]
pub(super) struct Piece {
    pub key: Key,
    pub own: Sum,
    /// For a kernel that communicates, its time without the wait for other ranks.
    pub exchange_ns: Option<f64>,
}

impl Piece {
    /// What its line, its stack and the ranges around it get, which leaves out the wait for other ranks.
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
    /// Those of one launch.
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

    /// Which of two runs traced graphs whole, if the other traced every node of its own.
    pub fn only_whole(runs: [Self; 2]) -> Option<usize> {
        (0..2).find(|&side| {
            runs[side].has_runs() && runs[1 - side].has_nodes && !runs[1 - side].has_runs()
        })
    }

    /// Which of two runs lacks the kernels of graphs, if the other shows all of its own.
    pub fn only_hidden(runs: [Self; 2]) -> Option<usize> {
        let shows = |run: Self| run.has_nodes && !run.hides_kernels;
        (0..2).find(|&side| runs[side].hides_kernels && shows(runs[1 - side]))
    }
}

type Pieces = IndexMap<Key, Piece, foldhash::fast::RandomState>;

#[derive(Debug, Default)]
pub(super) struct Sample {
    pieces: Pieces,
    before: Pieces,
    is_preview: bool,
    runs: f64,
}

impl Sample {
    pub fn begin(&mut self, is_preview: bool) {
        // A preview is the next sample itself, and so says nothing of how samples differ.
        if !std::mem::replace(&mut self.is_preview, is_preview) {
            std::mem::swap(&mut self.pieces, &mut self.before);
        }
        // What a preview follows may have been cut off.
        if is_preview {
            self.before.clear();
        }
        self.pieces.clear();
        self.runs = 0.0;
    }

    pub fn add(&mut self, node: Piece) {
        let nothing = Piece { own: Sum::default(), exchange_ns: None, ..node };
        let piece = self.pieces.entry(node.key).or_insert(nothing);
        piece.own.add(node.own);
        piece.exchange_ns = node.exchange_ns.map(|ns| ns + piece.exchange_ns.unwrap_or(0.0));
    }

    /// The work of one more run. All runs of one sample are off by the same amount, which the spread
    /// between steps does not show: `r` of them have `r²` times its variance.
    pub fn next_run(&mut self) -> Vec<Piece> {
        self.runs += 1.0;
        let with_variance = |piece: &Piece| {
            let (ns, before) = (piece.own.ns, self.before.get(&piece.key));
            let variance =
                before.map_or((ns * GPU_SPREAD).powi(2), |it| (ns - it.own.ns).powi(2) / 2.0);
            let sampling_variance = (2.0 * self.runs - 1.0) * variance;
            Piece { own: Sum { sampling_variance, ..piece.own }, ..*piece }
        };
        self.pieces.values().map(with_variance).collect()
    }
}
