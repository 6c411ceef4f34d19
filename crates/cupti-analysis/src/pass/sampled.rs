//! Hands the nodes of graphs to the estimates, for the runs that they stand for.

use cupti_records::{Record, Work};

use super::Pass;
use crate::View;
use crate::graphs::{Estimates, Piece, Totals, is_preview};
use crate::steps::Nodes;

impl Pass {
    /// Takes a node of a graph, or a preview of one.
    #[inline(never)]
    pub(super) fn observe_node(&mut self, record: &Record, work: &Work) {
        let stacks = &mut self.attribution.stacks;
        let own = stacks.node(work.origin.blamed_stack());
        let Some(piece) = Piece::of(record, own, &mut self.kernels) else { return };
        if is_preview(work) && self.views.has(View::Steps) {
            let nodes = Nodes { launch: stacks.node(work.origin.launch_stack()), own };
            let process = self.process(work.process);
            let context = (&self.kernels, &self.attribution.stacks.tree);
            let described = self.meanings.launch(work, piece.name(), nodes, context);
            self.processes[process].steps.observe_node(work, &described, piece.name());
        }
        let (estimates, mut totals) = self.estimates();
        estimates.observe_node(work, piece, &mut totals);
    }

    pub(super) fn estimates(&mut self) -> (&mut Estimates, Totals<'_>) {
        let totals = Totals {
            kernels: &mut self.kernels,
            copies: &mut self.copies,
            by_stack: &mut self.attribution.by_stack,
            keeps_names: self.options.keeps_stacks,
            tree: &self.attribution.stacks.tree,
        };
        (&mut self.estimates, totals)
    }
}
