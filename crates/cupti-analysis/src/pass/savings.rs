//! Keeps each piece of work for the replay, with what a better kernel or copy would save of it.

use cupti_records::{Direction, Memcpy, Work};

use super::Pass;
use super::lane::Traits;
use crate::FindingKind;
use crate::findings::{ChainWork, Launched, Role, Saving};
use crate::host::is_read;
use crate::sweep::Class;
use crate::work_name::WorkName;

/// What a piece of work is.
#[derive(Clone, Copy, Debug)]
pub(super) enum Subject<'a> {
    /// The index of a kernel's name.
    Kernel(usize),
    Copy(&'a Memcpy),
    Set,
    /// A whole run, with the id of its graph if a sample stands for it.
    Graph(Option<u32>),
}

impl Subject<'_> {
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
    /// Takes work that has added `busy_ns` to the busy time of `gpu`.
    #[inline]
    pub(super) fn find_savings(
        &mut self,
        gpu: usize,
        work: &Work,
        traits: &Traits,
        subject: Subject,
        busy_ns: i64,
    ) {
        let (lane, node) = (&mut self.lanes[gpu], traits.node);
        // The ledger has these from the stretches in which such work runs alone.
        let (fixed_by, saving_ns) = match (subject, traits.class, traits.underfill) {
            (_, Class::BulkCopy, _) => (Some(FindingKind::TransferBound), busy_ns),
            (Subject::Copy(copy), Class::PageableCopy, _) => {
                let speed = pinned_bytes_per_ns(self.gpus.get(gpu).compute_capability);
                (Some(FindingKind::PageableCopies), (busy_ns - (copy.bytes / speed) as i64).max(0))
            }
            (.., Some(it)) => {
                (Some(FindingKind::LowOccupancy), (busy_ns as f64 * it.unused()) as i64)
            }
            _ => (None, 0),
        };
        let role = match subject {
            _ if traits.is_graph_node => Role::GraphNode,
            Subject::Copy(copy) if is_read(copy) => Role::Read,
            _ => Role::Plain,
        };
        let queued_ns = self.processes[traits.process].calls.queued_ns(work, traits.is_graph_node);
        let (queued_ns, end_ns) = (queued_ns.unwrap_or(work.span.start_ns()), work.span.end_ns());
        let launched = Launched { queued_ns, end_ns, busy_ns, saving_ns, fixed_by, role, node };
        let serial = lane.recent.push(launched);

        let (kernels, tree) = (&self.kernels, &self.attribution.stacks.tree);
        let duration_ns = busy_ns - saving_ns;
        let link = ChainWork { serial, name: traits.name, node, stream: work.stream, duration_ns };
        let index = match subject {
            Subject::Kernel(index) if traits.class == Class::Compute => Some(index),
            Subject::Copy(copy) if copy.direction == Direction::DeviceToDevice => None,
            _ => return,
        };
        lane.save(&mut self.attribution.stack_times, |lane, savings| {
            let kernel = index.map(|index| (kernels.name(index), kernels.traits(index)));
            lane.chains.observe(link, kernel, tree, savings);
            if let Some(index) = index.filter(|_| kernel.is_some_and(|it| it.1.math.is_some())) {
                let saving_ns = lane.matmuls.observe(index, duration_ns, kernels);
                let (kind, is_attention) = (FindingKind::SlowMatmul, false);
                let saving = Saving { kind, serial, node, saving_ns, is_attention };
                savings.extend((saving_ns > 0).then_some(saving));
            }
        });
    }
}
