//! What a graph's latest sample ran, so that a step with a whole run of it looks like one with nodes.

use super::launch::{Content, Launch, Roles};

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Sample {
    /// The sum of its nodes, as one launch of an inferred step.
    pub nodes: Launch,
    /// The same for a marked step.
    pub content: Content,
    pub kernels: u64,
}

impl Sample {
    #[inline]
    pub fn add(&mut self, (node, is_helper): &(Launch, bool), is_kernel: bool) {
        // The later runs are not the first use of anything.
        let node = Launch { roles: node.roles - Roles::FIRST_USE, ..*node };
        self.nodes.absorb(&node);
        if !is_helper {
            self.content.add(&node);
        }
        self.kernels += u64::from(is_kernel);
    }

    /// Gives the launch of a whole run the kernels of this sample.
    pub fn describe(&self, run: &mut Launch) {
        (run.kernels, run.kernel_ns) = (0, 0.0);
        run.absorb(&self.nodes);
    }
}
