//! The time window of the steady state, to which the second read of a trace is limited.

use cupti_records::{Record, Span, Work};

use super::Pass;
use crate::graphs::{as_preview, is_preview};
use crate::sweep::Class;

/// Times since the Unix epoch. Records that overlap the window are kept whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Window {
    /// Where the window begins for GPU work. `None` is the beginning of the trace.
    pub from_ns: Option<i64>,
    /// Where the window begins for host events. The host may launch the first work much earlier
    /// than it runs.
    pub host_from_ns: i64,
    /// Where the window ends. `None` is the end of the trace.
    pub until_ns: Option<i64>,
}

impl Window {
    /// The time that a source has to read.
    pub fn span(&self) -> Option<Span> {
        Span::new(self.from_ns.map_or(1, |_| self.host_from_ns), self.until_ns.unwrap_or(i64::MAX))
    }

    /// Whether `span` overlaps the window. A span that only touches a boundary from outside does
    /// not, unless its length is zero.
    #[inline]
    pub fn overlaps(&self, span: Span, is_on_gpu: bool) -> bool {
        let from_ns = self.from_ns.map(|ns| if is_on_gpu { ns } else { self.host_from_ns });
        from_ns.is_none_or(|from_ns| span.end_ns() > from_ns || span.start_ns() >= from_ns)
            && self.until_ns.is_none_or(|it| span.start_ns() < it || span.end_ns() <= it)
    }
}

impl Pass {
    #[inline]
    pub(super) fn observe_in(&mut self, window: &Window, record: &Record) {
        if record.work().is_some_and(is_preview) {
            return self.observe(record);
        }
        let is_on_gpu = record.work().is_some();
        let is_always_kept =
            matches!(record, Record::ProcessEnd(_) | Record::Loss(_) | Record::Unfinished(_));
        match record.span().filter(|span| !is_always_kept && !window.overlaps(*span, is_on_gpu)) {
            None => self.observe(record),
            Some(span) if is_on_gpu => {
                self.dropped_until_ns = self.dropped_until_ns.max(span.end_ns());
                // A sampled graph launch from before the window still describes that graph's runs
                // inside the window.
                let is_early = window.from_ns.is_some_and(|from_ns| span.start_ns() < from_ns);
                is_early.then(|| as_preview(record)).flatten().inspect(|it| self.observe(it));
            }
            Some(_) => {}
        }
    }

    /// Makes the span of a new GPU begin where the step of its `first` work begins. A marked step
    /// often begins by waiting for data, and that idle time belongs to the step, not to the
    /// start-up.
    pub(super) fn begin_with_step(&mut self, gpu: usize, first: &Work) {
        if self.options.window.is_none_or(|(window, _)| window.from_ns.is_none()) {
            return;
        }
        let work_ns = first.span.start_ns();
        let steps = self.options.steps.as_deref().unwrap_or_default();
        let firsts = self.first_steady_steps.get_or_insert_with(|| {
            let steady = steps.iter().enumerate().rev().filter(|(_, row)| row.steady);
            steady.map(|(index, row)| (row.process_id, index)).collect()
        });
        let step = firsts.get(&first.process.0).map(|index| &steps[*index]);
        let step = step.filter(|step| step.gpu_start_ns == Some(work_ns));
        let idle_from_ns = step.map(|step| step.start_ns.max(self.dropped_until_ns));
        if let Some(from_ns) = idle_from_ns.filter(|from_ns| *from_ns < work_ns) {
            let sweep = &mut self.gpu_states[gpu].sweep;
            sweep.advance(from_ns, drop);
            sweep.add(Span::between(from_ns, from_ns), Class::Transfer, None);
        }
    }
}
