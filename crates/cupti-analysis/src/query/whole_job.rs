//! Looks for a hang in the whole job when a query selects only a part of it.
//!
//! A verdict rests on all of the trace, such as on how long each collective usually takes. That no
//! rank is left waiting shows at its end already. So a window reads the end first, from a time after
//! which every rank still launched and finished work, and the rest only if a hang shows there.

use std::time::Duration;

use cupti_records::{Batch, Excerpt, Needs, ProcessId, Record, Source, StreamError};
use foldhash::HashSet;

use super::{Input, Part, Query, QueryError};
use crate::hang::Hang;
use crate::{View, pass};

/// How long before the window the first read begins. Each further one goes back `GROWTH` times as far.
const FIRST_MARGIN: Duration = Duration::from_secs(10);
const GROWTH: u32 = 8;

pub(super) fn hang(
    query: &Query,
    part: &Part,
    trace: &mut impl Input,
) -> Result<Option<Hang>, QueryError> {
    if ends_without_hang(query, part, trace)? {
        return Ok(None);
    }
    let whole = Part { selection: part.selection.clone().whole_job(), ..part.clone() };
    Ok(pass::read(whole.open(trace)?, query.options(&[View::Hang]))?.hang)
}

/// False if it takes all of the trace to tell.
fn ends_without_hang(
    query: &Query,
    part: &Part,
    trace: &mut impl Input,
) -> Result<bool, QueryError> {
    let window = part.selection.times().0.zip(part.selection.trace_span());
    let Some((from, extent)) = window.filter(|_| part.can_skip) else { return Ok(false) };
    let mut margin = FIRST_MARGIN;
    while margin < from {
        let from = from - margin;
        let end = Part { selection: part.selection.clone().whole_job().from(from), ..part.clone() };
        let from_ns = extent.start_ns().saturating_add_unsigned(from.as_nanos() as u64);
        let mut source = IdleRanks { source: end.open(trace)?, from_ns, idle: HashSet::default() };
        if pass::read(&mut source, query.options(&[View::Hang]))?.hang.is_some() {
            return Ok(false);
        } else if source.idle.is_empty() {
            return Ok(true);
        }
        margin = margin.saturating_mul(GROWTH);
    }
    Ok(false)
}

/// An ordered source, and the ranks that may wait in a call from before `from_ns`.
struct IdleRanks<S> {
    source: S,
    from_ns: i64,
    /// The members of communicators that had not ended by then, and finished no later launch.
    idle: HashSet<ProcessId>,
}

impl<S: Source> Source for IdleRanks<S> {
    fn next_batch(&mut self) -> Result<Option<Batch>, StreamError> {
        let batch = self.source.next_batch()?;
        for record in batch.iter().flat_map(|batch| &batch.records) {
            match (record, record.work()) {
                (Record::Communicator(it), _) if it.size != Some(1) => {
                    self.idle.insert(it.process);
                }
                (Record::ProcessEnd(end), _) if end.time_ns < self.from_ns => {
                    self.idle.remove(&end.process);
                }
                (_, Some(work)) if !self.idle.is_empty() => {
                    let launch_ns =
                        work.origin.launch.map_or(work.span.start_ns(), |it| it.time_ns);
                    if launch_ns >= self.from_ns {
                        self.idle.remove(&work.process);
                    }
                }
                _ => {}
            }
        }
        Ok(batch)
    }

    fn is_ordered(&self) -> bool {
        self.source.is_ordered()
    }

    fn narrow(&mut self, needs: &Needs) {
        self.source.narrow(needs);
    }

    fn excerpt(&self) -> Option<Excerpt> {
        self.source.excerpt()
    }
}
