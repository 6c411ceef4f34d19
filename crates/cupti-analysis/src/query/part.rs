//! Turns the times and the steps that a query selects into a selection that a stream can apply.

use std::ops::RangeInclusive;
use std::time::Duration;

use cupti_records::select::{Selected, Selection};
use cupti_records::{ProcessId, Source, Span, StreamError};
use foldhash::HashMap;

use super::broken_off::checked;
use super::communication::WithCommunication;
use super::step_marks::StepMarks;
use super::{Input, Query, QueryError, coverage, extent};
use crate::clocks::{Aligned, Offsets};
use crate::name_test::NameTest;
use crate::{StepRow, View, pass};

/// The part of one trace that a [`Query`] selects. [`open`](Self::open) returns its records.
#[derive(Clone, Debug)]
pub struct Part {
    pub(super) selection: Selection,
    pub(super) steps: Option<Vec<StepRow>>,
    pub(super) selects_steps: bool,
    /// Whether the query's own times leave out the trace's beginning.
    pub(super) starts_late: bool,
    /// The note that says which time is covered.
    pub(super) coverage: Option<String>,
    /// Whether the source can read a time window without reading the rest of the trace.
    pub(super) can_skip: bool,
    /// Whether a trace that broke off before its first event is an error.
    pub(super) needs_events: bool,
    pub(super) offsets: Offsets,
    pub(super) communication: Option<NameTest>,
}

impl Part {
    /// Resolves `selection` in `trace`. `needs_steps` says whether the caller needs the rows of the
    /// selected steps.
    pub(super) fn find(
        query: &Query,
        selection: Selection,
        trace: &mut impl Input,
        needs_steps: bool,
    ) -> Result<Self, QueryError> {
        let mut part = Self::place(query, selection, trace)?;
        let wanted = part.selection.step_numbers();
        if !trace.can_reopen() && wanted.is_some() && query.step_at.is_some() {
            return Err(QueryError::NeedsSecondRead);
        }
        if !trace.can_reopen() || wanted.is_none() && query.step_at.is_none() {
            return Ok(part);
        }
        if let Some(wanted) = wanted.filter(|_| part.can_skip && query.step_at.is_none()) {
            let mut marks = StepMarks::new(wanted);
            let open = || Ok(Aligned::new(trace.open()?, part.offsets.clone()));
            part.selection =
                part.selection.locate_steps(open, |range, step| marks.observe(range, step))?;
            if marks.are_the_steps()? && !needs_steps {
                return Ok(part);
            }
        }
        part.with_steps(query, trace)
    }

    /// Estimates the machines' clock offsets and, if the selection is relative to them, finds the
    /// start and the end of the trace.
    fn place(query: &Query, asked: Selection, trace: &mut impl Input) -> Result<Self, QueryError> {
        let ((from, until), last) = (asked.times(), asked.last_length());
        if last.is_some() && !trace.can_reopen() {
            return Err(QueryError::UnknownEnd);
        }
        let selects_steps = asked.step_numbers().is_some();
        let is_window = from.or(until).or(last).is_some() || selects_steps;
        let surveys_clocks = query.corrects_clocks && !trace.has_one_clock();
        let (mut raw, mut offsets) = (None, Offsets::default());
        if trace.can_reopen() && (is_window || surveys_clocks) {
            let mut source = trace.open()?;
            if is_window {
                raw = source.event_span()?;
            }
            if surveys_clocks {
                offsets = Offsets::estimate(source, raw.is_some())?;
            }
        }
        let events = match raw {
            Some(raw) => extent::corrected(raw, &offsets, trace)?,
            None if last.is_some() => extent::read(None, &offsets, trace)?,
            None => None,
        };
        let selection = events.into_iter().fold(asked.clone(), Selection::in_trace);
        Ok(Self {
            coverage: coverage::note(&asked, &selection),
            starts_late: selection.times().0.is_some_and(|from| !from.is_zero()),
            selection,
            steps: None,
            selects_steps,
            can_skip: raw.is_some(),
            needs_events: events.is_none(),
            offsets,
            communication: query.communication.clone(),
        })
    }

    /// Reads all of `trace` for its steps, and keeps those that are selected.
    fn with_steps(self, query: &Query, trace: &mut impl Input) -> Result<Self, QueryError> {
        let (wanted, mut part) = (self.selection.step_numbers(), self);
        let whole = Self { selection: part.selection.clone().whole_ranks(), ..part.clone() };
        let mut steps = pass::read(whole.open(trace)?, query.options(&[View::Steps]))?.report.steps;

        let inferred = steps.iter().all(|row| row.inferred);
        steps.retain(|row| row.inferred == inferred);
        let numbers = steps.iter().map(|row| row.step);
        let none = if query.step_at.is_some() { QueryError::NoStepAt } else { QueryError::NoSteps };
        let (first, last) = numbers.clone().min().zip(numbers.max()).ok_or(none)?;
        if let Some(wanted) = wanted {
            steps.retain(|row| wanted.contains(&row.step));
            let times =
                times(&steps).ok_or(QueryError::NoSuchStep { steps: first..=last, inferred })?;
            if inferred {
                let selection = part.selection.without_steps().work_starting_in(spans(&steps));
                part.selection = within(selection, times);
            }
        }
        let (from, until) = part.selection.times();
        steps.retain(|row| {
            from.is_none_or(|from| offset(row.offset_ns.saturating_add(row.duration_ns)) >= from)
                && until.is_none_or(|until| offset(row.offset_ns) <= until)
        });
        part.steps = Some(steps);
        Ok(part)
    }

    /// The query's selection. Any inferred steps in it are replaced by the times that they cover.
    pub fn selection(&self) -> &Selection {
        &self.selection
    }

    /// The selected steps, with the numbers, kinds and steadiness that they have in the whole
    /// trace.
    ///
    /// It is `None` if the query neither selects steps nor says where they begin, or if the trace
    /// can be read only once. It may also be `None` for a part from [`Query::part_for_records`].
    pub fn steps(&self) -> Option<&[StepRow]> {
        self.steps.as_deref()
    }

    /// Notes to show with the records, such as which time they cover, or that a machine's clock was
    /// corrected.
    pub fn notes(&self) -> impl Iterator<Item = &str> {
        self.coverage.iter().chain(&self.offsets.note).map(String::as_str)
    }

    /// Opens the part as a source. The source fails at its end if nothing was selected, or if the
    /// trace was cut off before its first event. Its errors convert to [`QueryError`].
    pub fn open<I: Input>(&self, trace: &mut I) -> Result<impl Source + use<I>, StreamError> {
        self.open_selected(trace)
    }

    /// Gives the steps `found` in the part the numbers and kinds that they have in the whole trace.
    pub(super) fn relabel(&self, found: &mut [StepRow]) {
        let key = |row: &StepRow| (row.process_id, row.start_ns);
        let known = HashMap::from_iter(self.steps.iter().flatten().map(|row| (key(row), row)));
        for row in found {
            if let Some(known) = known.get(&key(row)) {
                (row.step, row.kind, row.steady) = (known.step, known.kind.clone(), known.steady);
            }
        }
    }

    pub(super) fn open_selected<I: Input>(
        &self,
        trace: &mut I,
    ) -> Result<Selected<impl Source + use<I>>, StreamError> {
        let source = checked(trace.open()?, self.needs_events.then(|| trace.name()));
        let source = Aligned::new(source, self.offsets.clone());
        Ok(self.selection.clone().apply(WithCommunication::new(source, self.communication.clone())))
    }
}

pub(super) fn offset(ns: i64) -> Duration {
    Duration::from_nanos(ns.max(0) as u64)
}

/// The offsets that `steps` lie between, if there are any.
fn times(steps: &[StepRow]) -> Option<RangeInclusive<Duration>> {
    let from_ns = steps.iter().map(|row| row.offset_ns).min()?;
    let until_ns = steps.iter().map(|row| row.offset_ns.saturating_add(row.duration_ns)).max()?;
    // A selection also keeps events that only touch its ends. Those belong to the neighbouring
    // steps, so shrink the range by 1 ns.
    Some(offset(from_ns.saturating_add(1))..=offset(until_ns - 1))
}

/// The time that each process's `steps` take.
fn spans(steps: &[StepRow]) -> impl Iterator<Item = (ProcessId, Span)> {
    steps.chunk_by(|a, b| a.process_id == b.process_id).map(|own| {
        let (first, last) = (&own[0], &own[own.len() - 1]);
        let end_ns = last.start_ns.saturating_add(last.duration_ns);
        (ProcessId(first.process_id), Span::between(first.start_ns, end_ns))
    })
}

/// The intersection of `selection` and `times`.
fn within(selection: Selection, times: RangeInclusive<Duration>) -> Selection {
    let (from, until) = selection.times();
    let until = until.map_or(*times.end(), |given| given.min(*times.end()));
    let from = from.unwrap_or_default().max(*times.start()).min(until);
    selection.from(from).until(until)
}
