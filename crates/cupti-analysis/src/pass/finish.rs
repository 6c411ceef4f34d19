//! Turns the totals of a pass into a report.

use cupti_records::{Kinds, Process, ProcessId, Span};

use super::Pass;
use super::attribution::Attribution;
use super::gpu_state::GpuState;
use super::outcome::TraceFacts;
use crate::blame::Blame;
use crate::call_tree::Node;
use crate::detail::{Breakdown, Detail};
use crate::findings::{self, Category, Inputs, Overhead, Program, WasteSummary};
use crate::hang::Hang;
use crate::units::{ratio, total};
use crate::views::classes::class_rows;
use crate::views::lines::{function_rows, line_rows};
use crate::{FailedEnd, Overview, Report, StepRow, View};

impl Pass {
    pub(super) fn finish(mut self) -> (Report, TraceFacts) {
        let (views, origin_ns) = (self.views, self.origin_ns());
        for gpu_state in &mut self.gpu_states {
            gpu_state.advance(i64::MAX, &mut self.kernels, &mut self.attribution.stack_times);
            let tree = &self.attribution.stacks.tree;
            gpu_state.save(&mut self.attribution.stack_times, |gpu_state, savings| {
                gpu_state.chains.end(None, tree, savings)
            });
        }
        self.processes.iter_mut().for_each(|process| process.waits.finish(&mut self.blocked));
        self.collectives.finish();
        let (estimates, mut totals) = self.estimates();
        estimates.settle_all(&mut totals);
        self.move_waits_to_stragglers(i64::MAX);

        let mut steps = self.steps();
        self.health.add_joules(&mut steps, &self.gpus);
        let start_ups = self.start_ups(&steps);
        let summary = self.summary(&start_ups);
        let mut report = self.tables();
        self.estimates.add_errors(&mut report, &self.kernels);
        self.add_stack_views(&mut report);
        report.collectives = self.collectives.take_rows(origin_ns);
        report.steps = steps.concat();
        report.steps.sort_by_key(|row| row.rank);
        self.facts.take_from(&summary, origin_ns);
        self.facts.notes_on_estimates = self.notes_on_estimates();
        self.facts.notes_on_times = self.impossible_times.notes(&self.kernels);
        report.notes = self.notes(&report, &summary);
        report.notes.extend(self.notes_on_stacks(&report));
        if views.has(View::Findings) {
            self.blocked.forget_until(summary.start_up_end_ns.unwrap_or(i64::MIN));
            let Attribution { by_stack, divider, stack_times, stacks, .. } = &self.attribution;
            let (tree, stack_times) = (&stacks.tree, stack_times.close(&start_ups, &divider.pools));
            if report.has_lines() && summary.start_up_end_ns.is_some() {
                let mut by_node = by_stack.by_node(tree, &divider.pools);
                by_node.values_mut().for_each(|totals| totals.idle_ns = 0);
                for (node, idle_ns) in stack_times.of(Category::Idle) {
                    by_node.entry(node).or_default().idle_ns = idle_ns;
                }
                by_node.retain(|_, totals| totals.time_ns() > 0);
                report.lines_after_start_up = line_rows(&by_node, tree, &self.estimates);
            }
            let slowdowns =
                std::mem::take(&mut self.throttling).finish(&self.gpus, self.gpu_states.len());
            report.unchecked = self.unchecked(&report, slowdowns.is_some());
            let late_ranks =
                self.collectives.late_ranks(summary.start_up_end_ns.unwrap_or(i64::MIN));
            report.findings = findings::conclude(Inputs {
                late_ranks,
                slowdowns: slowdowns.unwrap_or_default(),
                may_miss_waits: self.collectives.may_miss_waits(),
                summary,
                stack_times,
                report: &report,
                ranges: &self.ranges,
                kernels: &self.kernels,
                blocked: &self.blocked.rows(&self.ranges, tree),
                tree,
                has_samples: self.processes.iter().any(|process| !process.samples.is_empty()),
                gpus: self
                    .gpu_states
                    .iter()
                    .map(|gpu_state| self.describe(gpu_state, &steps))
                    .collect(),
            });
        }
        report.detail = self.options.keeps_detail.then(|| self.detail());
        if self.options.keeps_stacks {
            let Attribution { by_stack, stacks, divider, .. } = self.attribution;
            report.stacks = by_stack.into_totals(stacks.tree, &divider.pools, &self.kernels);
        }
        if let Some(detail) = &mut report.detail {
            detail.breakdowns.extend(Breakdown::of_kernels(&self.kernels, &report.stacks));
        }
        let gpu_states = self.gpus.in_order(self.gpu_states).into_iter();
        report.overview = Overview::of(
            gpu_states.filter_map(|(gpu, it)| Some((gpu.label(), it.buckets?))).collect(),
        );
        (report, self.facts)
    }

    fn detail(&self) -> Box<Detail> {
        let (mut detail, tree) = (Box::<Detail>::default(), &self.attribution.stacks.tree);
        detail.breakdowns = self.breakdowns.rows(self.calls.histograms(), &self.ranges, tree);
        detail.by_range = self.breakdowns.by_range(&self.ranges, &self.kernels);
        detail
    }

    fn describe<'a>(
        &'a self,
        gpu_state: &'a GpuState,
        steps: &'a [Vec<StepRow>],
    ) -> findings::Gpu<'a> {
        let traced = &self.processes[gpu_state.last.0];
        let tracer = self.catalog.process(traced.id).and_then(|it| it.tracer.as_deref());
        let program = Program {
            works: &gpu_state.recent,
            calls: &traced.waits.recent,
            has_one_host: gpu_state.foreign_work <= 1 + gpu_state.waste.totals.work / 10,
            overhead: Overhead::of(tracer, self.facts.tracer_of_operators.is_some()),
            steps: &steps[gpu_state.last.0],
            tracing_off_ns: gpu_state.waste.totals.untraced_ns,
        };
        findings::Gpu {
            rank: self.gpus.get(gpu_state.gpu).rank,
            ordinal: self.gpus.get(gpu_state.gpu).ordinal,
            program,
            matmuls: &gpu_state.matmuls,
            load: gpu_state.load.as_ref(),
            shares_card: self.gpus.shares_card(gpu_state.gpu),
            transfer_share: ratio(gpu_state.exposure.transfers_ns, gpu_state.exposure.taken_ns),
        }
    }

    pub(super) fn hang(&self) -> Option<Hang> {
        let spans = self.gpu_states.iter().filter_map(|gpu_state| gpu_state.sweep.span());
        let span_ns = total(spans.map(Span::duration_ns));
        self.hangs.conclude(&self.catalog, &self.attribution.stacks, span_ns)
    }

    pub(super) fn failed_ends(&mut self) -> Vec<FailedEnd> {
        let users = self.processes.iter().filter(|it| it.last_gpu.is_some()).map(|it| it.id);
        self.ends.drop_helpers(&users.collect(), &self.catalog);
        self.facts.unclean_end_ns = self.ends.last_ns().filter(|_| !self.ends_early);
        self.ends.rows(&self.catalog)
    }

    /// The steps of each process.
    fn steps(&mut self) -> Vec<Vec<StepRow>> {
        if let Some(given) = self.options.steps.take() {
            let mut steps = vec![Vec::new(); self.processes.len()];
            for row in given {
                if let Some(&index) = self.process_indices.get(&ProcessId(row.process_id)) {
                    steps[index].push(row);
                }
            }
            return steps;
        }
        let (origin_ns, wanted) = (self.origin_ns(), self.views.has(View::Steps));
        let steps = self.processes.iter_mut().map(|traced| {
            let unknown = Process::new(traced.id, "", 0, 0);
            let process = self.catalog.process(traced.id).unwrap_or(&unknown);
            if wanted {
                traced.steps.rows(process, origin_ns, &self.attribution.stacks.tree)
            } else {
                Vec::new()
            }
        });
        steps.collect()
    }

    /// For each GPU, how many of its first long gaps belong to its start-up.
    fn start_ups(&self, steps: &[Vec<StepRow>]) -> Vec<usize> {
        let start_up = |gpu_state: &GpuState| {
            let span = gpu_state.sweep.span().filter(|_| !self.starts_late);
            span.map_or(0, |span| gpu_state.waste.start_up(span, &steps[gpu_state.last.0]))
        };
        self.gpu_states.iter().map(start_up).collect()
    }

    fn summary(&self, start_ups: &[usize]) -> WasteSummary {
        let mut summary = WasteSummary::default();
        for (gpu_state, &start_up) in self.gpu_states.iter().zip(start_ups) {
            // A GPU's state is created for its first work, so it has a span. Page migration may
            // continue after its last work.
            let span = gpu_state.sweep.span().unwrap_or(Span::between(1, 1));
            let span = Span::between(
                span.start_ns(),
                span.end_ns().saturating_add(gpu_state.paging.idle_ns),
            );
            summary.add(&gpu_state.waste, span, gpu_state.sweep.times(), start_up);
        }
        summary.has_paired_collectives = self.collectives.has_pairs();
        summary
    }

    fn tables(&self) -> Report {
        let gpu_states = self.gpus.in_order(&self.gpu_states);
        let Attribution { idle, stacks, divider, .. } = &self.attribution;
        let tree = &stacks.tree;
        let kernels = self.kernels.rows();
        // Views that read only some kinds of record may not have seen the first event.
        let first_event_ns = self.origin_ns.filter(|_| self.views.needs().kinds == Kinds::ALL);
        Report {
            origin_ns: self.origin_ns(),
            classes: class_rows(&kernels),
            kernels,
            utilization: gpu_states
                .iter()
                .filter_map(|(gpu, gpu_state)| {
                    self.gpus.row(gpu, &gpu_state.sweep, gpu_state.waste.totals.untraced_ns)
                })
                .collect(),
            idle: idle.rows(&self.ranges, tree, &divider.pools),
            blocked: self.blocked.rows(&self.ranges, tree),
            copies: self.copies.rows(|route| self.blocked.by_route(route)),
            calls: self.calls.rows(),
            delays: self.kernels.delay_rows(),
            occupancy: self.kernels.occupancy_rows(),
            memory: self.memory.rows(&self.catalog, tree),
            ranges: self.if_asked(View::Ranges, || self.ranges.rows(false)),
            operators: self.if_asked(View::Operators, || self.ranges.rows(true)),
            shapes: self.ranges.shape_rows(),
            stragglers: self.collectives.straggler_rows(),
            counters: self.counters.value_rows(&self.catalog),
            stalls: self.counters.stall_rows(),
            losses: self.losses.loss_rows(&self.catalog),
            unfinished: self.losses.unfinished_rows(&self.catalog, tree),
            health: self.if_asked(View::Health, || self.health.rows(&self.catalog, &self.gpus)),
            gpu_errors: self.health.errors.rows(&self.catalog, first_event_ns),
            histograms: if self.views.are_all() { self.kernels.histograms() } else { Vec::new() },
            ..Report::default()
        }
    }

    /// Adds the views that are computed from call stacks.
    fn add_stack_views(&mut self, report: &mut Report) {
        if self.views.has(View::Unfinished) && !self.ends_early {
            let threads = self.last_seen.rows(&self.catalog, &mut self.attribution.stacks);
            report.unfinished.extend(threads);
        }
        let Attribution { by_stack, divider, gaps, idle, stacks, .. } = &mut self.attribution;
        by_stack.add_idle(Blame::Stack(Node::default()), idle.without_stack_ns());
        let (tree, pools) = (&stacks.tree, &divider.pools);
        let by_node = by_stack.by_node(tree, pools);
        if self.views.has(View::Lines) {
            report.lines = line_rows(&by_node, tree, &self.estimates);
        }
        if self.views.has(View::Functions) {
            report.functions = function_rows(&by_node, tree);
        }
        report.gaps = gaps.rows(report.origin_ns, (&self.gpus, &self.kernels), (tree, pools));
        report.paths = stacks.paths();
    }

    fn if_asked<R>(&self, view: View, rows: impl FnOnce() -> Vec<R>) -> Vec<R> {
        if self.views.has(view) { rows() } else { Vec::new() }
    }
}
