//! Passes each kernel, copy, memset and graph run to the state of its GPU, and to the views that
//! count it.

use cupti_records::{
    Direction, GraphRun, Kernel, Loss, LossCause, Memcpy, Span, UnifiedMemory, Work,
};

use super::Pass;
use super::gap::GapContext;
use super::gpu_state::WorkTraits;
use super::impossible_times::ImpossibleTimes;
use super::savings::WorkKind;
use crate::blame::Blame;
use crate::call_tree::Node;
use crate::findings::{Category, SameWork};
use crate::ranks::{KernelLoad, Wait};
use crate::steps::{Nodes, Observed};
use crate::sweep::{Class, Underfill};
use crate::views::copies::{Route, Transfer};
use crate::work_name::WorkName;
use crate::{FindingKind, View};

/// A copy that is smaller and shorter than this is bound by latency, not by the bus.
const MIN_BULK_BYTES: u64 = 64 << 10;
const MIN_BULK_NS: i64 = 20_000;

impl Pass {
    pub(super) fn observe_copy(&mut self, copy: &Memcpy) {
        self.copies.observe_copy(copy);
        self.break_down_transfer(Transfer::Copy(Route::of(copy)), &copy.work);
        let process = self.process(copy.work.process);
        self.processes[process].waits.observe_copy(copy, &mut self.blocked);
        let leaves_gpu = matches!(
            copy.direction,
            Direction::HostToDevice | Direction::DeviceToHost | Direction::Peer
        );
        let is_bulk = copy.bytes >= MIN_BULK_BYTES || copy.work.span.duration_ns() >= MIN_BULK_NS;
        let class = match Route::of(copy).is_pageable() {
            true => Class::PageableCopy,
            false if leaves_gpu && is_bulk => Class::BulkCopy,
            false => Class::Transfer,
        };
        self.observe_work(&copy.work, class, WorkKind::Copy(copy), None);
    }

    pub(super) fn break_down_transfer(&mut self, transfer: Transfer, work: &Work) {
        if self.options.keeps_detail {
            let line = self.attribution.stacks.line(work.origin.blamed_stack());
            self.breakdowns.observe_transfer(transfer, line, work.span.duration_ns());
        }
    }

    pub(super) fn observe_paging(&mut self, event: &UnifiedMemory) {
        self.copies.observe_unified(event);
        let process = self.process(event.process);
        let Some((ordinal, last)) = self.processes[process].last_gpu else { return };
        let device = event.device.or(event.source_device).filter(|it| *it != ordinal);
        let gpu = device.and_then(|it| self.gpus.find(event.process, it)).unwrap_or(last);
        self.gpu_states[gpu].observe_paging(event, &mut self.attribution.stack_times);
    }

    /// Handles a graph run whose record names no GPU. It goes to the GPU of its stream or, failing
    /// that, to the GPU that its process used last. If neither is known, it is counted as lost.
    #[cold]
    pub(super) fn observe_run_from_host(&mut self, run: &GraphRun) {
        let Work { process, stream, span, .. } = run.work;
        let stream = self.catalog.stream(process, stream);
        let context = stream.and_then(|stream| self.catalog.context(process, stream.context));
        let device = context.map(|context| context.device).or_else(|| {
            let process = self.process(process);
            self.processes[process].last_gpu.map(|(ordinal, _)| ordinal)
        });
        if let Some(device) = device.filter(|device| *device != GraphRun::ON_HOST) {
            let mut run = run.clone();
            run.work.device = device;
            self.observe(&run.into());
        } else {
            let loss = Loss::new(process, span.start_ns(), LossCause::Undecodable, 1);
            self.losses.observe_loss(&loss.with_detail("runs of graphs that name no GPU"));
        }
    }

    /// How many multiprocessors `work` could use: those of its green context, or all of its GPU's.
    #[inline]
    fn multiprocessors(&self, work: &Work, gpu: usize) -> u32 {
        let own = || self.catalog.context(work.process, work.context)?.multiprocessors;
        self.has_green_contexts.then(own).flatten().unwrap_or(self.gpus.get(gpu).multiprocessors)
    }

    #[inline]
    pub(super) fn observe_kernel(&mut self, kernel: &Kernel) {
        let (name, class) = self.kernels.observe(kernel);
        if self.views.has(View::Delays) {
            self.kernels.observe_delay(name, kernel);
        }
        let (_, gpu) = self.locate(&kernel.work);
        let mut underfill = None;
        if self.views.has(View::Occupancy) {
            let multiprocessors = self.multiprocessors(&kernel.work, gpu);
            underfill = self.kernels.observe_shape(name, kernel, multiprocessors);
        }
        let node = self.observe_work(&kernel.work, class, WorkKind::Kernel(name), underfill);
        if self.kernels.count(name) == 1 {
            self.gpu_states[gpu].waste.observe_first_launch(kernel.work.span.start_ns());
        }
        if class == Class::Compute {
            self.throttling.observe_work(&kernel.work, || SameWork::of(kernel, name, node));
        }
        if class == Class::Communication {
            self.observe_collective(kernel, gpu, node);
        } else if let Some(load) = &mut self.gpu_states[gpu].load {
            load.observe(kernel, (name, node));
        }
    }

    #[inline(never)]
    fn observe_collective(&mut self, kernel: &Kernel, gpu: usize, node: Node) {
        if self.views.has(View::Hang) {
            self.hangs.observe_collective(kernel);
        }
        if self.views.has(View::Findings) {
            self.gpu_states[gpu]
                .load
                .get_or_insert_with(|| KernelLoad::new(self.described_processes));
        }
        if self.views.has(View::Stragglers) {
            self.collectives.observe_kernel(kernel, gpu, node, &self.catalog);
            self.move_waits_to_stragglers(kernel.work.span.start_ns());
        }
    }

    /// Handles any GPU work. Returns its stack if a view needs stacks, and the empty stack
    /// otherwise.
    #[inline]
    pub(super) fn observe_work(
        &mut self,
        work: &Work,
        class: Class,
        work_kind: WorkKind,
        underfill: Option<Underfill>,
    ) -> Node {
        self.facts.observe_work(work.span, class);
        let (name, (index, gpu)) = (work_kind.name(), self.locate(work));
        if self.described_processes > 1 {
            self.gpus.observe_work(gpu, work.span);
        }
        if self.views.has(View::Hang) {
            self.hangs.observe_work(work);
        }
        let (process, gpu_state) = (&mut self.processes[index], &mut self.gpu_states[gpu]);
        let attribution = &mut self.attribution;
        let sampled_graph = if let WorkKind::Graph(graph) = work_kind { graph } else { None };
        let is_graph_node =
            name != WorkName::Graph && process.calls.is_graph_node(work, name.kernel().is_some());
        let mut traits = WorkTraits {
            process: index,
            class,
            underfill,
            name,
            node: Node::default(),
            is_graph_node,
        };
        self.out_of_order += u64::from(gpu_state.has_passed(work.span.start_ns()));
        gpu_state.advance(work.span.start_ns(), &mut self.kernels, &mut attribution.stack_times);
        if self.views.has(View::Idle) {
            let has_stacks = !attribution.stacks.is_empty();
            if has_stacks {
                traits.node = attribution.stacks.node(work.origin.blamed_stack());
            }
            gpu_state.explain_gap(
                work,
                &traits,
                GapContext {
                    process,
                    attribution,
                    blocked: &mut self.blocked,
                    warm_ups: &self.options.warm_ups,
                },
            );
            process.waits.observe_work(work, name.kernel().is_some());
            let name = self.options.keeps_stacks.then_some(name);
            if sampled_graph.is_none() {
                attribution.by_stack.add_work(traits.node, name, work.span.duration_ns());
            }
            if has_stacks {
                gpu_state.remember_stack(work, &traits);
                let is_forward = !attribution.stacks.tree.is_backward(traits.node);
                if let Some(launch) = work.origin.launch.filter(|_| is_forward) {
                    process.samples.observe_launcher(launch.thread);
                }
            }
        } else {
            gpu_state.count_untraced_gap(work, process);
        }
        if process.is_imported && self.views.has_any(ImpossibleTimes::VIEWS) {
            self.impossible_times.observe(work, name.kernel());
        }
        let busy_ns = gpu_state.add(work, &traits);
        if self.views.has(View::Steps) {
            let (stacks, origin) = (&mut attribution.stacks, &work.origin);
            let own = if self.views.has(View::Idle) {
                traits.node
            } else {
                stacks.node(origin.blamed_stack())
            };
            let launch =
                if origin.replay_stack.is_some() { stacks.node(origin.replay_stack) } else { own };
            let observed = Observed { name, nodes: Nodes { launch, own }, busy_ns, sampled_graph };
            process.steps.observe_work(
                work,
                observed,
                &mut self.classifier,
                (&self.kernels, &stacks.tree),
            );
        }
        if self.views.has_any(&[View::Ranges, View::Operators, View::Shapes]) {
            self.ranges.observe_work(work);
        }
        if self.options.keeps_detail {
            let line = self.attribution.stacks.tree.line(traits.node);
            self.breakdowns.observe_work(work, name, line, &self.ranges);
        }
        if self.views.has(View::Findings) {
            self.find_savings(gpu, work, &traits, work_kind, busy_ns);
        }
        traits.node
    }

    /// A late rank has arrived at `now_ns`. Moves the time that the other ranks waited for it from
    /// exposed communication to the straggler finding.
    pub(super) fn move_waits_to_stragglers(&mut self, now_ns: i64) {
        let has_stacks = !self.attribution.stacks.is_empty();
        let stack_times = &mut self.attribution.stack_times;
        for Wait { arrival, waited_ns, is_transfer } in self.collectives.take_waits() {
            let gpu_state = &mut self.gpu_states[arrival.gpu];
            let wait = Span::between(arrival.span.start_ns(), arrival.span.start_ns() + waited_ns);
            gpu_state.advance(now_ns.min(wait.end_ns()), &mut self.kernels, stack_times);
            let moved_ns = gpu_state.exposure.take(wait, is_transfer);
            gpu_state.waste.move_to_straggler(moved_ns);
            if has_stacks {
                let (when, blame) = (gpu_state.when(), Blame::Stack(arrival.node));
                stack_times.add_time(
                    when,
                    Category::Wasted(FindingKind::ExposedCommunication),
                    blame,
                    -moved_ns,
                );
                stack_times.add_time(
                    when,
                    Category::Wasted(FindingKind::Straggler),
                    blame,
                    moved_ns,
                );
            }
        }
    }
}
