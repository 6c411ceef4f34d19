//! A summary of a graph's latest sampled launch. With it, a step in which the graph was timed whole
//! looks the same as a step in which its nodes were traced.

use super::launch::{Content, Launch, Roles};

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Sample {
    /// The sum of its nodes, as one launch of an inferred step.
    pub nodes: Launch,
    /// The sum of its nodes, as the content of a marked step.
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
