//! Looks for a hang in the whole job when a query selects only a part of it.
//!
//! Diagnosing a hang needs the whole trace, for example to know how long each collective usually
//! takes. Ruling a hang out needs only the end of the trace. So for a selection by time:
//!
//! 1. Read from a little before the selected time to the end.
//! 2. If that shows a hang, read the whole trace to diagnose it.
//! 3. If it shows none, and every rank launched and finished work in it, there is no hang.
//! 4. Otherwise a rank may be waiting in an earlier call, so start again from further back.

use std::time::Duration;

use cupti_records::{Batch, Excerpt, Needs, ProcessId, Record, Source, StreamError};
use foldhash::HashSet;

use super::{Input, Part, Query, QueryError};
use crate::hang::Hang;
use crate::{View, pass};

/// How long before the selected time the first read begins. Each further read goes back `GROWTH`
/// times as far.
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

/// Whether the end of the trace rules out a hang. If not, the whole trace has to be read.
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

/// Wraps an ordered source, and tracks the ranks that may still be waiting in a call from before
/// `from_ns`.
struct IdleRanks<S> {
    source: S,
    from_ns: i64,
    /// The processes that belong to a communicator, were alive at `from_ns`, and finished no work
    /// launched after it.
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
