//! Decides from the ranges alone, without reading GPU work, whether they mark the trace's steps.

use std::ops::RangeInclusive;

use cupti_records::{ProcessId, Range};
use foldhash::HashMap;

use super::QueryError;
use crate::steps::surely_marks_a_step;

#[derive(Debug)]
pub(super) struct StepMarks {
    wanted: RangeInclusive<u64>,
    /// For each process, the end of its last step, and whether any range had a name that clearly
    /// marks a step.
    processes: HashMap<ProcessId, (i64, bool)>,
    numbers: Option<RangeInclusive<u64>>,
    has_wanted: bool,
}

impl StepMarks {
    pub fn new(wanted: RangeInclusive<u64>) -> Self {
        Self { wanted, processes: HashMap::default(), numbers: None, has_wanted: false }
    }

    /// Adds a range that marks `step`. A range inside the previous step is ignored.
    pub fn observe(&mut self, range: &Range, step: u64) {
        let (end_ns, is_certain) = self.processes.entry(range.process).or_default();
        if range.span.end_ns() > *end_ns {
            *end_ns = range.span.end_ns();
            *is_certain |= surely_marks_a_step(&range.name);
            let known = self.numbers.take().unwrap_or(step..=step);
            self.numbers = Some(step.min(*known.start())..=step.max(*known.end()));
            self.has_wanted |= self.wanted.contains(&step);
        }
    }

    /// Whether the ranges mark the steps, whatever GPU work the trace has. It is an error if they
    /// do and no wanted step exists.
    pub fn are_the_steps(self) -> Result<bool, QueryError> {
        let are_certain = self.processes.values().all(|(_, is_certain)| *is_certain);
        match self.numbers.filter(|_| are_certain) {
            Some(steps) if !self.has_wanted => {
                Err(QueryError::NoSuchStep { steps, inferred: false })
            }
            numbers => Ok(numbers.is_some()),
        }
    }
}
