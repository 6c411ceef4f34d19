//! Passes graph runs and graph nodes to [`Estimates`], which scales the sampled nodes up to all
//! runs.

use cupti_records::{GraphNode, GraphRun, Record, Span, Work};

use super::Pass;
use super::savings::WorkKind;
use crate::View;
use crate::findings::SameWork;
use crate::graphs::{Estimates, SampledNode, Totals, is_preview};
use crate::steps::Nodes;
use crate::sweep::Class;

impl Pass {
    /// Handles a graph run that was timed as a whole. Returns false if none of its nodes is
    /// selected.
    pub(super) fn observe_run(&mut self, run: &GraphRun) -> bool {
        let mut work = run.work.clone();
        work.graph = Some(GraphNode { graph: run.graph, node: 0 });
        if self.options.selects_nodes && run.sampled_share.is_some() {
            let Some(selected_ns) = self.estimates.sample_ns(run) else { return false };
            let (start_ns, duration_ns) = (work.span.start_ns(), work.span.duration_ns());
            work.span = Span::between(start_ns, start_ns + selected_ns.min(duration_ns));
        }
        let graph = self.estimates.observe_run(run).then_some(run.graph);
        self.observe_work(&work, Class::Compute, WorkKind::Graph(graph), None);
        self.throttling.observe_work(&run.work, || SameWork::Graph(run.graph));
        true
    }

    /// Handles a node of a graph, or a preview of one (see `graphs/previews.rs`).
    #[inline(never)]
    pub(super) fn observe_node(&mut self, record: &Record, work: &Work) {
        let stacks = &mut self.attribution.stacks;
        let own = stacks.node(work.origin.blamed_stack());
        let Some(piece) = SampledNode::of(record, own, &mut self.kernels) else { return };
        if is_preview(work) && self.views.has(View::Steps) {
            let nodes = Nodes { launch: stacks.node(work.origin.launch_stack()), own };
            let process = self.process(work.process);
            let context = (&self.kernels, &self.attribution.stacks.tree);
            let described = self.classifier.launch(work, piece.name(), nodes, context);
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
