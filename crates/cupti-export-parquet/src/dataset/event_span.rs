//! Finds when a dataset's events begin and end, from its footers and its last row groups.

use cupti_records::select::EventSpan;
use cupti_records::{Kinds, Name, Needs, Span};

use super::plan::ReadPlan;
use crate::Error;
use crate::file::{FileReader, Footer};

/// `None` if the dataset has no event, or if some events are in files whose footers do not give
/// their times.
pub(super) fn find(plan: &ReadPlan) -> Result<Option<Span>, Error> {
    if plan.foreign.iter().any(|(table, _)| table.blank(Name::default).is_event()) {
        return Ok(None);
    }
    let mut events = EventSpan::default();
    plan.records.iter().for_each(|record| events.observe(record));
    let runs = || plan.runs.iter().filter(|run| run.table.blank(Name::default).is_event());
    for run in runs() {
        if run.first_start_ns == i64::MIN {
            return Ok(None);
        }
        events.include(Span::between(run.first_start_ns, run.last_start_ns));
    }
    // A footer has the first and the last start of a row group, but only a bound on its last end.
    for run in runs() {
        let mut needs = Needs::only(Kinds::ALL);
        needs.window =
            events.get().map(|it| Span::between(it.end_ns().saturating_add(1), i64::MAX));
        if run.narrowed(&needs).is_none() {
            continue;
        }
        let mut reader = FileReader::new(run.table, Footer::open(&run.path)?, &needs)?;
        let mut row = Vec::new();
        while reader.advance(&mut 0)?.is_some() {
            reader.read(&mut row)?;
            row.drain(..).for_each(|record| events.observe(&record));
        }
    }
    Ok(events.get())
}
