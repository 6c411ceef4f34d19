//! The steps that ranges mark.

use cupti_records::select::{EngineStep, Phase};
use cupti_records::{Range, Span};

use super::Step;
use super::launch::{Content, Launch, Roles};
use crate::units::Tally;

/// Whether the `name` of a range that may mark a step certainly does so: it ends in a number, or is
/// an inference engine's.
pub(crate) fn surely_marks_a_step(name: &str) -> bool {
    name.ends_with(|it: char| it.is_ascii_digit()) || EngineStep::of(name).is_some()
}

#[derive(Debug)]
pub(super) struct Marked {
    steps: Vec<Step>,
    /// Whether some range's name certainly marks a step. A bare `step` does not, because it may be
    /// just the optimizer's.
    pub is_certain: bool,
    /// Whether the ranges come from an inference engine. Those close as soon as their work is
    /// launched.
    are_from_engine: bool,
    max_steps: usize,
    pub is_cut_short: bool,
}

impl Marked {
    pub fn new(max_steps: usize) -> Self {
        Self {
            steps: Vec::new(),
            is_certain: false,
            are_from_engine: false,
            max_steps,
            is_cut_short: false,
        }
    }

    /// Takes a range, which marks step `number` if there is one.
    #[inline]
    pub fn observe_range(&mut self, range: &Range, number: Option<u64>) {
        let annotation = EngineStep::of(&range.name);
        let is_inside =
            self.steps.last().is_some_and(|last| range.span.end_ns() <= last.span.end_ns());
        if let Some(number) = number.filter(|_| !is_inside) {
            self.are_from_engine |= annotation.is_some();
            self.is_certain |= surely_marks_a_step(&range.name);
            if self.steps.len() < self.max_steps {
                self.steps
                    .push(Step { is_cut_off: !range.closed, ..Step::new(number, range.span) });
            } else {
                self.is_cut_short = true;
            }
        }
        if let Some(phase) = annotation.and_then(|it| it.phase)
            && let Some(step) = self.at(range.span.start_ns())
        {
            step.phase =
                Some(if step.phase.is_some_and(|it| it != phase) { Phase::Mixed } else { phase });
        }
    }

    pub fn observe_update(&mut self, span: Span) {
        if let Some(step) = self.at(span.start_ns()) {
            step.content.roles |= Roles::OPTIMIZER;
        }
    }

    /// Adds work that ran for `span` and added `busy_ns` to its GPU's busy time. For a graph run
    /// that was timed whole, `kernels` and `sampled` come from the graph's latest sample.
    #[inline]
    pub fn observe_work(
        &mut self,
        span: Span,
        (launch, is_helper): &(Launch, bool),
        (kernels, sampled): (u64, Option<&Content>),
        busy_ns: i64,
    ) {
        let Some(step) = self.at(launch.launch_ns) else { return };
        let gpu = step.gpu.unwrap_or(span);
        step.gpu = Span::new(gpu.start_ns(), gpu.end_ns().max(span.end_ns()));
        step.launch_ns.get_or_insert(launch.launch_ns);
        step.busy_ns.tally(busy_ns);
        step.kernels += kernels;
        if let Some(content) = sampled {
            step.content.merge(content);
        } else if !is_helper {
            step.content.add(launch);
        }
    }

    /// Whether the ranges should be used as the steps of a process that ran this many `kernels`. If
    /// their names are ambiguous, they have to hold half of the kernels.
    pub fn are_the_steps(&self, kernels: u64) -> bool {
        let inside: u64 = self.steps.iter().map(|step| step.kernels).sum();
        self.is_certain || self.is_cut_short || !self.steps.is_empty() && inside * 2 >= kernels
    }

    pub fn finish(&mut self) -> Vec<Step> {
        let mut steps = std::mem::take(&mut self.steps);
        if self.are_from_engine {
            let mut next_ns = i64::MAX;
            for step in steps.iter_mut().rev() {
                let done_ns = step.gpu.map_or(i64::MIN, Span::end_ns).min(next_ns);
                next_ns = step.span.start_ns();
                step.span = Span::between(next_ns, step.span.end_ns().max(done_ns));
            }
        }
        steps
    }

    #[inline]
    fn at(&mut self, time_ns: i64) -> Option<&mut Step> {
        let has_begun = |step: &Step| step.span.start_ns() <= time_ns;
        let steps = &mut self.steps[..];
        let begun =
            if has_begun(steps.last()?) { steps.len() } else { steps.partition_point(has_begun) };
        steps[..begun].last_mut().filter(|step| time_ns <= step.span.end_ns())
    }
}
