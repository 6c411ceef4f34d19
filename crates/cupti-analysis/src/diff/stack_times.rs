//! Finds the stack that each piece of GPU work belongs to, for a differential flame graph.

use cupti_records::{Record, Work};

use super::sampled::{Sample, WorkTotal};
use crate::call_tree::{CallTree, Node, Stacks};
use crate::graphs::{LatestSamples, is_preview};
use crate::groups::Groups;

/// What each [`Item::Leaf`](super::series::Item::Leaf) of a run is.
#[derive(Debug, Default)]
pub(super) struct Leaves {
    pub tree: CallTree,
    /// A stack, and the index of the name of the work that it launched.
    pub leaves: Vec<(Node, usize)>,
}

/// Gathers [`Leaves`] from records.
#[derive(Debug, Default)]
pub(super) struct LeafReader {
    stacks: Stacks,
    leaves: Groups<(Node, usize), ()>,
    /// The same graph samples as the reader keeps, but also split by stack. They are kept
    /// separately because splitting the reader's samples would change their noise.
    samples: LatestSamples<Sample>,
}

impl LeafReader {
    /// Takes a frame, a stack or the end of a process.
    pub fn observe(&mut self, record: &Record) {
        self.stacks.observe(record);
    }

    /// Returns `piece` with the index of its name replaced by the index of its leaf.
    pub fn leaf_of(&mut self, work: &Work, mut piece: WorkTotal) -> WorkTotal {
        let (node, name) = (self.stacks.node(work.origin.stack), piece.key.index);
        piece.key.index = self.leaves.index_of(&(node, name), || (Node::default(), name));
        if let Some((sample, is_new)) = self.samples.of_node(work) {
            if is_new {
                sample.begin(is_preview(work));
            }
            sample.add(piece);
        }
        piece
    }

    /// The leaves that a whole `run` of a sampled graph stands for.
    pub fn leaves_of_run(&mut self, run: &Work, graph: u32) -> Vec<WorkTotal> {
        self.samples.get(run.process, graph).map(Sample::next_run).unwrap_or_default()
    }

    pub fn finish(self) -> Leaves {
        let leaves = self.leaves.iter().map(|(leaf, ())| *leaf).collect();
        Leaves { tree: self.stacks.tree, leaves }
    }
}
