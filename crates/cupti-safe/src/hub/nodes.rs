//! Remembers the call stack that created each graph node. The stack of a graph launch does not show
//! which line a kernel came from.
//!
//! During stream capture, a node is created inside the captured call. Instantiating a graph clones
//! its nodes, and a kernel's record has the id of the clone.

use std::collections::VecDeque;
use std::sync::{LazyLock, Mutex, MutexGuard};

use cupti_stacks::StackRef;
use cupti_sys::{
    CUgraphNode, CUpti_CallbackIdResource as Event, CUpti_GraphData, CUpti_ResourceData, Cupti,
};
use foldhash::HashMap;

use super::nccl;
use crate::os;

/// The most nodes that are tracked. The work of any further node gets the stack of the graph
/// launch.
const MAX_NODES: usize = 1 << 21;
/// A destroyed node's work may not have been delivered yet, so this many are still kept.
const MAX_DESTROYED: usize = 1 << 17;

pub(super) const EVENTS: [Event; 3] = [
    Event::CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED,
    Event::CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED,
    Event::CUPTI_CBID_RESOURCE_GRAPHNODE_DESTROY_STARTING,
];

/// The stacks by CUPTI's ids of the nodes.
#[derive(Debug, Default)]
pub(crate) struct NodeStacks {
    stacks: HashMap<u64, StackRef>,
    destroyed: VecDeque<u64>,
}

impl NodeStacks {
    pub(crate) fn lock() -> MutexGuard<'static, Self> {
        static NODES: LazyLock<Mutex<NodeStacks>> = LazyLock::new(Mutex::default);
        os::lock(&NODES)
    }

    #[inline]
    pub(crate) fn get(&self, node: u64) -> Option<StackRef> {
        self.stacks.get(&node).copied()
    }

    /// A clone is reported as created too, and keeps the stack that it got from its original.
    fn create(&mut self, node: u64, stack: StackRef) {
        if self.stacks.len() < MAX_NODES {
            self.stacks.entry(node).or_insert(stack);
        }
    }

    fn copy(&mut self, node: u64, original: u64) {
        self.stacks.remove(&node);
        if let Some(stack) = self.get(original) {
            self.create(node, stack);
        }
    }

    fn destroy(&mut self, node: u64) {
        self.destroyed.extend(self.stacks.contains_key(&node).then_some(node));
        if self.destroyed.len() > MAX_DESTROYED
            && let Some(oldest) = self.destroyed.pop_front()
        {
            self.stacks.remove(&oldest);
        }
    }
}

/// # Safety
///
/// `data` is what CUPTI passed for `event`, which is one of [`EVENTS`].
pub(super) unsafe fn on_event(
    cupti: &Cupti,
    event: Event,
    data: &CUpti_ResourceData,
) -> Option<()> {
    let graph = data.resourceDescriptor.cast::<CUpti_GraphData>();
    // SAFETY: a graph event's descriptor is null or this struct, which older versions end sooner.
    let (node, original) =
        (!graph.is_null()).then(|| unsafe { ((*graph).node, (*graph).originalNode) })?;
    let id_of = |node: CUgraphNode| {
        let mut id = 0;
        // SAFETY: the node lives for the length of the callback, and `id` is a live integer.
        (!node.is_null() && unsafe { cupti.cuptiGetGraphNodeId(node, &mut id) }.is_ok())
            .then_some(id)
    };
    let node = id_of(node)?;
    match event {
        Event::CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED => {
            nccl::on_node(node);
            let stack = cupti_stacks::capture()?;
            NodeStacks::lock().create(node, stack);
        }
        Event::CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED => {
            let original = id_of(original)?;
            nccl::on_clone(node, original);
            NodeStacks::lock().copy(node, original);
        }
        _ => NodeStacks::lock().destroy(node),
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_live_node_outlasts_any_number_of_short_lived_ones() {
        let (mut nodes, stack) = (NodeStacks::default(), StackRef::from_number(7).unwrap());
        let last = 2 * MAX_DESTROYED as u64;
        nodes.create(0, stack);
        for node in 1..=last {
            nodes.copy(node, 0);
            nodes.destroy(node);
        }
        assert_eq!([0, 1, last].map(|node| nodes.get(node)), [Some(stack), None, Some(stack)]);
        assert_eq!(nodes.stacks.len(), MAX_DESTROYED + 1);
    }
}
