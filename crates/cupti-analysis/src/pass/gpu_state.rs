//! Follows one GPU through time, and adds the time that running work wastes to the matching
//! finding. Idle time is handled in `gap.rs`.

use cupti_records::{Span, UnifiedMemory, Work};

use super::exposure::Exposure;
use crate::FindingKind;
use crate::blame::Blame;
use crate::call_tree::Node;
use crate::findings::{
    Category, Chains, GpuPeriod, Launched, Matmuls, Paging, Recent, Saving, StackTimeCounter,
    WasteCounter,
};
use crate::ranks::KernelLoad;
use crate::sweep::{Class, Sweep, Underfill};
use crate::views::charts::Buckets;
use crate::views::kernels::Kernels;
use crate::work_name::WorkName;

/// The most running operations whose stacks are remembered in [`GpuState::running_stacks`].
const MAX_RUNNING_STACKS: usize = 64;

/// What the pass knows about one kernel, copy, memset or graph run.
#[derive(Clone, Copy, Debug)]
pub(super) struct WorkTraits {
    /// The index of its process.
    pub process: usize,
    pub class: Class,
    pub underfill: Option<Underfill>,
    pub name: WorkName,
    pub node: Node,
    pub is_graph_node: bool,
}

#[derive(Debug)]
pub(super) struct GpuState {
    pub sweep: Sweep,
    pub waste: WasteCounter,
    pub buckets: Option<Buckets>,
    /// The process index and the stream of the work that ends last.
    pub last: (usize, u32),
    /// The name and the stack of the work that ends last.
    pub last_work: (WorkName, Node),
    /// The index of this GPU in the pass.
    pub gpu: usize,
    /// The end time, the finding and the stack of each running operation whose own time may be
    /// wasted.
    running_stacks: Vec<(i64, FindingKind, Node)>,
    pub recent: Recent<Launched>,
    /// How many operations had no traced launch, or came from another process than the operation
    /// before.
    pub foreign_work: u64,
    /// Whether the launch of any work was traced.
    pub has_launches: bool,
    pub chains: Chains,
    pub matmuls: Matmuls,
    pub paging: Paging,
    pub exposure: Exposure,
    /// `None` until this GPU runs its first communication kernel.
    pub load: Option<KernelLoad>,
    savings: Vec<Saving>,
}

impl GpuState {
    pub fn new(gpu: usize, buckets: Option<Buckets>, matmuls: Matmuls, processes: usize) -> Self {
        Self {
            sweep: Sweep::default(),
            waste: WasteCounter::new(processes),
            buckets,
            last: (0, 0),
            last_work: (WorkName::Set, Node::default()),
            gpu,
            running_stacks: Vec::new(),
            recent: Recent::new(processes),
            foreign_work: 0,
            has_launches: false,
            chains: Chains::default(),
            matmuls,
            paging: Paging::default(),
            exposure: Exposure::default(),
            load: None,
            savings: Vec::new(),
        }
    }

    #[inline]
    pub fn when(&self) -> GpuPeriod {
        (self.gpu as u32, self.waste.period())
    }

    #[inline]
    pub fn has_passed(&self, time_ns: i64) -> bool {
        time_ns < self.sweep.now_ns()
    }

    #[inline]
    pub fn advance(
        &mut self,
        time_ns: i64,
        kernels: &mut Kernels,
        stack_times: &mut StackTimeCounter,
    ) {
        self.sweep.advance(time_ns, |stretch| {
            if let Some(buckets) = &mut self.buckets {
                buckets.add(stretch);
            }
            let duration_ns = stretch.end_ns - stretch.start_ns;
            let (kind, wasted_ns) = match (stretch.class, stretch.underfill) {
                (Class::Communication, _) => {
                    self.exposure.add(stretch.start_ns, stretch.end_ns);
                    (FindingKind::ExposedCommunication, duration_ns)
                }
                (Class::PageableCopy, _) => (FindingKind::PageableCopies, duration_ns),
                (Class::BulkCopy, _) => (FindingKind::TransferBound, duration_ns),
                (_, Some(it)) => {
                    (FindingKind::LowOccupancy, kernels.add_unused_time(it, duration_ns))
                }
                (_, None) => return,
            };
            self.waste.add_time(kind, wasted_ns);
            let runs = |it: &&(i64, FindingKind, Node)| it.0 >= stretch.end_ns && it.1 == kind;
            if let Some(&(.., node)) = self.running_stacks.iter().find(runs) {
                let when = (self.gpu as u32, self.waste.period());
                stack_times.add_time(when, Category::Wasted(kind), Blame::Stack(node), wasted_ns);
            }
        });
    }

    /// Adds work, and returns how much it adds to the GPU's busy time.
    #[inline]
    pub fn add(&mut self, work: &Work, traits: &WorkTraits) -> i64 {
        let end_ns = self.sweep.span().map_or(0, Span::end_ns);
        self.has_launches |= work.origin.launch.is_some();
        self.foreign_work +=
            u64::from(work.origin.launch.is_none() || self.last.0 != traits.process);
        self.waste.totals.graph_work +=
            u64::from(traits.is_graph_node || traits.name == WorkName::Graph);
        if work.span.end_ns() >= end_ns {
            self.last = (traits.process, work.stream);
            self.last_work = (traits.name, traits.node);
        }
        self.sweep.add(work.span, traits.class, traits.underfill);
        self.waste.totals.work += 1;
        (work.span.end_ns() - work.span.start_ns().max(end_ns)).max(0)
    }

    /// Remembers the stack of `work` if its own run time may count towards a finding, so that the
    /// finding can name a source line.
    pub fn remember_stack(&mut self, work: &Work, traits: &WorkTraits) {
        let kind = match (traits.class, traits.underfill) {
            (Class::Communication, _) => FindingKind::ExposedCommunication,
            (Class::PageableCopy, _) => FindingKind::PageableCopies,
            (Class::BulkCopy, _) => FindingKind::TransferBound,
            (_, Some(_)) => FindingKind::LowOccupancy,
            (_, None) => return,
        };
        self.running_stacks.retain(|(end_ns, ..)| *end_ns > work.span.start_ns());
        if self.running_stacks.len() < MAX_RUNNING_STACKS {
            self.running_stacks.push((work.span.end_ns(), kind, traits.node));
        }
    }

    /// Calls `find` to list the time that better kernels would save, and adds each saving to its
    /// finding.
    #[inline]
    pub fn save(
        &mut self,
        stack_times: &mut StackTimeCounter,
        find: impl FnOnce(&mut Self, &mut Vec<Saving>),
    ) {
        let mut savings = std::mem::take(&mut self.savings);
        find(self, &mut savings);
        for Saving { kind, serial, node, saving_ns, is_attention } in savings.drain(..) {
            if let Some(work) = self.recent.get_mut(serial) {
                (work.fixed_by, work.saving_ns) = (Some(kind), saving_ns);
            }
            self.waste.add_time(kind, saving_ns);
            stack_times.add_time(
                self.when(),
                Category::Wasted(kind),
                Blame::Stack(node),
                saving_ns,
            );
            if is_attention {
                stack_times.add_time(
                    self.when(),
                    Category::Attention,
                    Blame::Stack(node),
                    saving_ns,
                );
            }
        }
        self.savings = savings;
    }

    /// Counts a page fault or a migration of unified memory. If work is running, the time is
    /// attributed to the stack of that work.
    pub fn observe_paging(&mut self, event: &UnifiedMemory, stack_times: &mut StackTimeCounter) {
        let busy_until_ns = self.sweep.span().map_or(i64::MAX, Span::end_ns);
        let paging_ns = self.paging.observe(event, busy_until_ns);
        self.waste.add_time(FindingKind::PageFaults, paging_ns);
        let node =
            if event.span.start_ns() < busy_until_ns { self.last_work.1 } else { Node::default() };
        stack_times.add_time(
            self.when(),
            Category::Wasted(FindingKind::PageFaults),
            Blame::Stack(node),
            paging_ns,
        );
    }
}
