//! Finds when the selected steps ran, so that a later read can skip the rest of the trace.

use std::ops::RangeInclusive;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::by_range::SelectedRanges;
use super::{Selection, StepCounter};
use crate::{Kind, Kinds, Needs, ProcessId, Range, RangeId, Record, Source, Span, StreamError};

/// When the selected steps ran, and the state that a reader needs to begin counting steps there.
#[derive(Debug)]
pub(super) struct LocatedSteps {
    /// Every record that the steps select overlaps it.
    pub window: Span,
    /// The id of the first range that marks a selected step, and that step's number.
    pub first: (RangeId, u64),
    /// The counter once it has seen that range.
    pub counter: StepCounter,
}

impl Selection {
    /// Finds when the selected [`steps`](Self::steps) ran, and returns a selection that lets a
    /// source skip the rest of the trace.
    ///
    /// `open` must return the ordered trace, and is called up to twice: to read all the ranges, and
    /// then to read the records that the steps launched. `each` is called with every range of the
    /// selected ranks that marks a step, and with that step's number.
    pub fn locate_steps<S: Source>(
        self,
        mut open: impl FnMut() -> Result<S, StreamError>,
        each: impl FnMut(&Range, u64),
    ) -> Result<Self, StreamError> {
        let Some(wanted) = &self.steps else { return Ok(self) };
        let Some(mut located) = self.find_ranges(wanted, open()?, each)? else { return Ok(self) };
        if located.window.end_ns() < i64::MAX {
            located.window = with_launched_work(located.window, open()?)?;
        }
        Ok(Self { located: Some(Arc::new(located)), ..self })
    }

    fn find_ranges(
        &self,
        wanted: &RangeInclusive<u64>,
        mut source: impl Source,
        mut each: impl FnMut(&Range, u64),
    ) -> Result<Option<LocatedSteps>, StreamError> {
        source.narrow(&Needs::only(Kinds::of(&[Kind::Range])));
        let mut ranks = HashMap::<ProcessId, Option<u32>>::default();
        let (mut counter, mut members) = (StepCounter::default(), SelectedRanges::default());
        // The host samples of these processes are selected until their next step begins.
        let mut between_steps = HashSet::default();
        let (mut first, mut end_ns) = (None, 0);
        while let Some(batch) = source.next_batch()? {
            for record in &batch.records {
                if let Record::Process(process) = record {
                    ranks.insert(process.id, process.rank);
                }
                let Record::Range(range) = record else { continue };
                if !self.has_rank(ranks.get(&range.process).copied().flatten()) {
                    continue;
                }
                let step = counter.observe(range);
                if let Some(step) = step {
                    each(range, step);
                    if (*wanted.start()..*wanted.end()).contains(&step) {
                        between_steps.insert(range.process);
                    } else if between_steps.remove(&range.process) {
                        end_ns = end_ns.max(range.span.start_ns());
                    }
                }
                let step = step.filter(|step| wanted.contains(step));
                if let Some(step) = step.filter(|_| first.is_none()) {
                    first = Some((range.span.start_ns(), (range.id, step), counter.clone()));
                }
                if members.consider(range, step.is_some()) {
                    end_ns = end_ns.max(range.span.end_ns());
                }
            }
        }
        let end_ns = if between_steps.is_empty() { end_ns } else { i64::MAX };
        Ok(first.map(|(start_ns, first, counter)| LocatedSteps {
            window: Span::between(start_ns, end_ns),
            first,
            counter,
        }))
    }
}

/// Extends `window` to the end of the calls that began in it, and of all the work that they
/// launched.
fn with_launched_work(window: Span, mut source: impl Source) -> Result<Span, StreamError> {
    let needs = Needs::only(Kinds::ALL);
    source.narrow(&Needs { window: Some(window), origins: true, launched_work: true, ..needs });
    let mut end_ns = window.end_ns();
    while let Some(batch) = source.next_batch()? {
        for record in batch.records.iter().filter(|record| record.is_event()) {
            let Some(span) = record.span() else { continue };
            let began_ns = match (record, record.origin()) {
                (Record::ApiCall(_), _) => span.start_ns(),
                (_, Some(origin)) => origin.launch.map_or(span.start_ns(), |it| it.time_ns),
                (_, None) => continue,
            };
            if began_ns <= window.end_ns() {
                end_ns = end_ns.max(span.end_ns());
            }
        }
    }
    Ok(Span::between(window.start_ns(), end_ns))
}
