//! Accessors for a selection's criteria, and methods that remove some of them.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::Selection;
use crate::Span;

impl Selection {
    /// The offsets given to [`from`](Self::from) and [`until`](Self::until).
    pub fn times(&self) -> (Option<Duration>, Option<Duration>) {
        (self.from, self.until)
    }

    /// The length given to [`last`](Self::last), until [`in_trace`](Self::in_trace) converts it to
    /// an offset.
    pub fn last_length(&self) -> Option<Duration> {
        self.last
    }

    /// The span given to [`in_trace`](Self::in_trace).
    pub fn trace_span(&self) -> Option<Span> {
        self.trace
    }

    /// The numbers given to [`steps`](Self::steps).
    pub fn step_numbers(&self) -> Option<RangeInclusive<u64>> {
        self.steps.clone()
    }

    /// Whether it has a [`line`](Self::line) or a [`function`](Self::function).
    pub fn chooses_places(&self) -> bool {
        self.by_stack()
    }

    /// Whether it keeps only the kernels of some names.
    pub fn chooses_kernels(&self) -> bool {
        self.kernel.is_some()
    }

    /// Whether it filters out work from between the work that it keeps, which makes the GPU look
    /// idle.
    pub fn leaves_holes(&self) -> bool {
        self.range.is_some() || self.kernel.is_some() || self.by_stack()
    }

    /// Whether it may drop work that ran on a GPU at the same time as records that it keeps. This
    /// is true of every selection that has a criterion other than time.
    pub fn drops_concurrent_work(&self) -> bool {
        let by_owner = !self.ranks.is_empty() || !self.devices.is_empty();
        self.leaves_holes() || self.steps.is_some() || self.work_starts.is_some() || by_owner
    }

    /// The same selection without [`steps`](Self::steps).
    #[must_use]
    pub fn without_steps(self) -> Self {
        Self { steps: None, located: None, ..self }
    }

    /// The same selection without [`line`](Self::line) and [`function`](Self::function).
    #[must_use]
    pub fn without_places(self) -> Self {
        Self { lines: Vec::new(), function: None, ..self }
    }

    /// A selection of everything that the selected ranks did. It keeps
    /// [`user_code`](Self::user_code).
    #[must_use]
    pub fn whole_ranks(self) -> Self {
        let rest = Self { work_starts: None, last: None, ..self.without_steps().without_places() };
        Self { from: None, until: None, range: None, kernel: None, devices: Vec::new(), ..rest }
    }

    /// A selection of everything that any rank did. It keeps [`user_code`](Self::user_code).
    #[must_use]
    pub fn whole_job(self) -> Self {
        Self { ranks: Vec::new(), ..self.whole_ranks() }
    }
}
