//! Fits sampled counters to all the work of a trace, even when only some of the work is selected.
//!
//! A counter sample includes the memory traffic of every kernel that ran during it. A fit that saw
//! only the selected kernels would credit them with the traffic of the others. Under a selection by
//! time, the fit sees all the work in that time.

use std::time::Duration;

use cupti_records::select::Selected;
use cupti_records::{Batch, Catalog, Excerpt, Kind, Kinds, Needs, Record, Source, StreamError};

use super::{Input, Part};
use crate::View;
use crate::efficiency::{EfficiencyRow, Estimator};
use crate::view::Views;

/// A source that yields the selected records, but passes every record to the fit.
#[derive(Debug)]
pub(super) struct Fitting<S> {
    source: Selected<S>,
    catalog: Catalog,
    estimator: Estimator,
    /// The offsets that the fit is limited to, and the start of the trace's first event.
    times: (Option<Duration>, Option<Duration>),
    origin_ns: Option<i64>,
}

impl<S: Source> Fitting<S> {
    /// `source` is `part` of `trace`.
    pub fn new(
        mut source: Selected<S>,
        part: &Part,
        trace: &mut impl Input,
    ) -> Result<Self, StreamError> {
        let mut times = part.selection.times();
        // A few steps hold too few samples for a fit, so use the whole trace.
        if part.selects_steps {
            times = (None, None);
            if !part.can_skip || has_samples(trace.open()?)? {
                source = source.reading_all_times();
            }
        }
        let origin_ns = part.selection.trace_span().map(|span| span.start_ns());
        Ok(Self {
            source,
            catalog: Catalog::new(),
            estimator: Estimator::default(),
            times,
            origin_ns,
        })
    }

    /// The rows of the selected launches, and the fit's notes.
    pub fn finish(self) -> (Vec<EfficiencyRow>, Vec<String>) {
        self.estimator.finish(&self.catalog)
    }
}

fn has_samples(mut source: impl Source) -> Result<bool, StreamError> {
    source.narrow(&Needs::only(Kinds::of(&[Kind::CounterSample])));
    while let Some(batch) = source.next_batch()? {
        if batch.records.iter().any(|record| matches!(record, Record::CounterSample(_))) {
            return Ok(true);
        }
    }
    Ok(false)
}

impl<S: Source> Source for Fitting<S> {
    fn next_batch(&mut self) -> Result<Option<Batch>, StreamError> {
        let described = Kinds::of(&[Kind::Device, Kind::Context]);
        self.source.next_batch_with(|record, is_selected| {
            if described.contains(record.kind()) {
                self.catalog.observe(record);
            }
            if let Some(span) = record.span().filter(|_| record.is_event()) {
                let origin_ns = *self.origin_ns.get_or_insert(span.start_ns());
                let offset = |time_ns: i64| super::part::offset(time_ns - origin_ns);
                let (from, until) = self.times;
                if from.is_some_and(|from| offset(span.end_ns()) < from)
                    || until.is_some_and(|until| offset(span.start_ns()) > until)
                {
                    return;
                }
            }
            self.estimator.observe_with(record, is_selected, &self.catalog);
        })
    }

    fn is_ordered(&self) -> bool {
        self.source.is_ordered()
    }

    fn narrow(&mut self, needs: &Needs) {
        let mut needs = needs.clone();
        needs.kinds = needs.kinds.union(Views::with_sources(&[View::Efficiency]).needs().kinds);
        needs.shapes = true;
        self.source.narrow(&needs);
    }

    fn excerpt(&self) -> Option<Excerpt> {
        self.source.excerpt()
    }
}
