//! Works out how much time a better kernel or copy would save for each operation, and keeps recent
//! operations for the simulation that predicts the step time after a fix.

use cupti_records::{Direction, Memcpy, Work};

use super::Pass;
use super::gpu_state::WorkTraits;
use crate::FindingKind;
use crate::findings::{ChainWork, Launched, Role, Saving};
use crate::host::is_read;
use crate::sweep::Class;
use crate::work_name::WorkName;

/// The kind of a GPU operation.
#[derive(Clone, Copy, Debug)]
pub(super) enum WorkKind<'a> {
    /// The index of a kernel's name.
    Kernel(usize),
    Copy(&'a Memcpy),
    Set,
    /// A graph run that was timed as a whole. It has the graph's id if a sampled launch describes
    /// its nodes.
    Graph(Option<u32>),
}

impl WorkKind<'_> {
    #[inline]
    pub fn name(self) -> WorkName {
        match self {
            Self::Kernel(index) => WorkName::Kernel(index as u32),
            Self::Copy(copy) => WorkName::Copy(copy.direction),
            Self::Set => WorkName::Set,
            Self::Graph(_) => WorkName::Graph,
        }
    }
}

/// The speed of a copy from pinned memory: over PCIe 5 from compute capability 9.0, else PCIe 4.
fn pinned_bytes_per_ns((major, _): (u32, u32)) -> u64 {
    if major >= 9 { 50 } else { 24 }
}

impl Pass {
    /// Looks for savings in `work`, which has added `busy_ns` to the busy time of `gpu`.
    #[inline]
    pub(super) fn find_savings(
        &mut self,
        gpu: usize,
        work: &Work,
        traits: &WorkTraits,
        work_kind: WorkKind,
        busy_ns: i64,
    ) {
        let (gpu_state, node) = (&mut self.gpu_states[gpu], traits.node);
        // `GpuState::advance` adds these three kinds to their findings, for the time in which such
        // work runs alone. Here they are only noted for the simulation.
        let (fixed_by, saving_ns) = match (work_kind, traits.class, traits.underfill) {
            (_, Class::BulkCopy, _) => (Some(FindingKind::TransferBound), busy_ns),
            (WorkKind::Copy(copy), Class::PageableCopy, _) => {
                let speed = pinned_bytes_per_ns(self.gpus.get(gpu).compute_capability);
                (Some(FindingKind::PageableCopies), (busy_ns - (copy.bytes / speed) as i64).max(0))
            }
            (.., Some(it)) => {
                (Some(FindingKind::LowOccupancy), (busy_ns as f64 * it.unused()) as i64)
            }
            _ => (None, 0),
        };
        let role = match work_kind {
            _ if traits.is_graph_node => Role::GraphNode,
            WorkKind::Copy(copy) if is_read(copy) => Role::Read,
            _ => Role::Plain,
        };
        let queued_ns = self.processes[traits.process].calls.queued_ns(work, traits.is_graph_node);
        let (queued_ns, end_ns) = (queued_ns.unwrap_or(work.span.start_ns()), work.span.end_ns());
        let launched = Launched { queued_ns, end_ns, busy_ns, saving_ns, fixed_by, role, node };
        let serial = gpu_state.recent.push(launched);

        let (kernels, tree) = (&self.kernels, &self.attribution.stacks.tree);
        let duration_ns = busy_ns - saving_ns;
        let link = ChainWork { serial, name: traits.name, node, stream: work.stream, duration_ns };
        let index = match work_kind {
            WorkKind::Kernel(index) if traits.class == Class::Compute => Some(index),
            WorkKind::Copy(copy) if copy.direction == Direction::DeviceToDevice => None,
            _ => return,
        };
        gpu_state.save(&mut self.attribution.stack_times, |gpu_state, savings| {
            let kernel = index.map(|index| (kernels.name(index), kernels.traits(index)));
            gpu_state.chains.observe(link, kernel, tree, savings);
            if let Some(index) = index.filter(|_| kernel.is_some_and(|it| it.1.math.is_some())) {
                let saving_ns = gpu_state.matmuls.observe(index, duration_ns, kernels);
                let (kind, is_attention) = (FindingKind::SlowMatmul, false);
                let saving = Saving { kind, serial, node, saving_ns, is_attention };
                savings.extend((saving_ns > 0).then_some(saving));
            }
        });
    }
}
