//! The entry point that every front end uses: a [`Query`] turns a trace, a selection and a list of
//! views into a report.

mod broken_off;
mod communication;
mod coverage;
mod error;
mod extent;
mod fit;
mod input;
mod part;
mod steady;
mod step_marks;
mod whole_job;

use cupti_records::select::Selection;
use cupti_records::{Name, Source};

pub use self::error::{BrokenOff, Conflict, QueryError};
use self::fit::Fitting;
pub use self::input::{Input, ReadOnce};
pub use self::part::Part;
pub(crate) use self::steady::warm_ups;
use crate::detail::{self, Detail};
use crate::name_test::NameTest;
use crate::pass::{self, Options, Outcome};
use crate::view::Views;
use crate::{Report, SteadyState, View};

/// Which views to compute, and for which part of a trace.
///
/// The [crate's page](crate) has an example.
#[derive(Clone, Debug)]
pub struct Query {
    views: Vec<View>,
    selection: Selection,
    name: Option<NameTest>,
    step_at: Option<NameTest>,
    communication: Option<NameTest>,
    corrects_clocks: bool,
    pub(crate) keeps_stacks: bool,
    keeps_detail: bool,
}

/// A query for the views of the default report, over the whole trace.
impl Default for Query {
    fn default() -> Self {
        Self::new(&[View::DEFAULT, &[View::Efficiency, View::Counters, View::Stalls]].concat())
    }
}

impl Query {
    /// A query for these views of the whole trace.
    pub fn new(views: &[View]) -> Self {
        let (views, selection) = (views.into(), Selection::new());
        let (name, step_at, communication) = Default::default();
        Self {
            views,
            selection,
            name,
            step_at,
            communication,
            corrects_clocks: true,
            keeps_stacks: false,
            keeps_detail: false,
        }
    }

    /// Limits the query to a part of the trace. Step numbers are those of the `steps` view, whether
    /// the steps are marked or inferred.
    ///
    /// If `gaps` or `idle` is the only view, a selection by line or function filters the rows of
    /// that view and removes no GPU work.
    #[must_use]
    pub fn select(self, selection: Selection) -> Self {
        Self { selection, ..self }
    }

    /// Filters by name. If `calls`, `ranges`, `operators` or `shapes` is the only view, it keeps
    /// the rows whose name passes `test`. Otherwise it selects kernels, and replaces
    /// [`Selection::kernel`].
    #[must_use]
    pub fn name(self, test: impl Fn(&str) -> bool + Send + Sync + 'static) -> Self {
        Self { name: Some(NameTest::new(test)), ..self }
    }

    /// Begins a step at each range whose name passes `test`, instead of finding the steps
    /// automatically. If no range passes, it tries the function names and the `file:line` of call
    /// stacks, and then the names of kernels.
    #[must_use]
    pub fn step_at(self, test: impl Fn(&str) -> bool + Send + Sync + 'static) -> Self {
        Self { step_at: Some(NameTest::new(test)), ..self }
    }

    /// Counts the kernels whose name passes `test` as communication, in addition to those that are
    /// known to communicate.
    #[must_use]
    pub fn communication(self, test: impl Fn(&str) -> bool + Send + Sync + 'static) -> Self {
        Self { communication: Some(NameTest::new(test)), ..self }
    }

    /// Turns off clock correction: each machine's timestamps stay as they are, even if the ends of
    /// collectives show that its clock is off.
    #[must_use]
    pub fn with_raw_clocks(self) -> Self {
        Self { corrects_clocks: false, ..self }
    }

    /// Also fills in [`Report::stacks`] and the `lines` view.
    #[must_use]
    pub fn with_stacks(self) -> Self {
        Self { keeps_stacks: true, ..self }
    }

    /// Also fills in [`Report::detail`] and the [stacks](Self::with_stacks). This takes one more
    /// read, of the time windows that are chosen from the `steps`, `gaps` and `findings` views.
    #[must_use]
    pub fn with_detail(self) -> Self {
        Self { keeps_detail: true, ..self.with_stacks() }
    }

    /// Checks for options that conflict whatever the trace is. [`run`](Self::run) does this too.
    pub fn check(&self) -> Result<(), Conflict> {
        let (last, has_steps) =
            (self.selection.last_length(), self.selection.step_numbers().is_some());
        match self.selection.times() {
            _ if last.is_some_and(|last| last.is_zero()) => Err(Conflict::EmptyLast),
            (from, until) if last.is_some() && (from.or(until).is_some() || has_steps) => {
                Err(Conflict::LastWithOtherTimes)
            }
            (Some(from), Some(until)) if from > until => Err(Conflict::ReversedTimes),
            _ if self.views == [View::Efficiency] && self.selection.chooses_places() => {
                Err(Conflict::EfficiencyByPlace)
            }
            _ => Ok(()),
        }
    }

    /// Whether the selection removes work from between other work, as a filter by kernel name does.
    /// Idle time is then meaningless, because the removed work looks like idle time.
    pub fn leaves_holes(&self) -> bool {
        self.selection_of_records().leaves_holes()
    }

    /// Finds the part of `trace` that the query selects, with its [steps](Part::steps). A selection
    /// by steps reads the whole trace once.
    pub fn part(&self, trace: &mut impl Input) -> Result<Part, QueryError> {
        self.find_part(trace, true)
    }

    /// Like [`part`](Self::part), for a caller that needs only the records and not the steps. If
    /// the names of ranges clearly mark the steps, it reads only the ranges to locate them.
    pub fn part_for_records(&self, trace: &mut impl Input) -> Result<Part, QueryError> {
        self.find_part(trace, false)
    }

    fn find_part(&self, trace: &mut impl Input, needs_steps: bool) -> Result<Part, QueryError> {
        self.check()?;
        let mut part = Part::find(self, self.selection_of_records(), trace, needs_steps)?;
        // These two views have something to show even if the trace has no events.
        part.needs_events &= !matches!(self.views[..], [View::Losses | View::Unfinished]);
        Ok(part)
    }

    /// Computes the report on `trace`. Memory use does not grow with the length of the trace.
    ///
    /// It first reads enough of the trace's start to compare the machines' clocks, and then reads
    /// the trace once. It makes one more read in each of these cases:
    ///
    /// - Steps are selected.
    /// - Findings are asked for, and more than 3% of the trace lies outside its [steady
    ///   state](Report::steady_state).
    /// - A hang is looked for, and only a part of a distributed job is selected.
    ///
    /// Under a selection by time, these reads skip the rest of a trace that [knows its
    /// times](Source::event_span).
    pub fn run(&self, mut trace: impl Input) -> Result<Report, QueryError> {
        let shows_steps = Views::with_sources(&self.views).has(View::Steps);
        let part = self.find_part(&mut trace, shows_steps)?;
        let mut outcome = self.read(&part, &mut trace)?;
        part.relabel(&mut outcome.report.steps);
        let has_read_steps = part.steps.is_none() && shows_steps;
        if self.step_at.is_some() && has_read_steps && outcome.report.steps.is_empty() {
            return Err(QueryError::NoStepAt);
        }
        if self.views.contains(&View::Findings) && !outcome.has_holes {
            self.add_steady_state(&mut outcome, &part, &mut trace)?;
        }
        self.find_hang_in_whole_job(&mut outcome, &part, &mut trace)?;
        let mut report = outcome.into_report(&self.views);
        report.notes.extend(part.notes().map(String::from));
        self.filter_rows(&mut report);
        if let Some(mut detail) = report.detail.take_if(|_| trace.can_reopen()) {
            detail::add_windows(&mut detail, &report, &part, &mut trace)?;
            report.detail = Some(detail);
        }
        if part.selection.chooses_kernels() {
            let rows = [&mut report.ranges, &mut report.operators, &mut report.shapes];
            rows.into_iter().flatten().for_each(crate::RangeRow::forget_rates);
        }
        Ok(report)
    }

    pub(crate) fn options(&self, views: &[View]) -> Options {
        let (step_at, communication) = (self.step_at.clone(), self.communication.clone());
        let selects_nodes = self.selection.chooses_kernels() || self.selection.chooses_places();
        Options { step_at, communication, selects_nodes, ..Options::new(views) }
    }

    /// Reads all of `part` for the views that were asked for.
    fn read(&self, part: &Part, trace: &mut impl Input) -> Result<Outcome, QueryError> {
        let mut options = self.options(&self.views);
        (options.keeps_stacks, options.keeps_detail) = (self.keeps_stacks, self.keeps_detail);
        // Reuse the steps inferred from the whole trace, because the part may be too short to show
        // the loop.
        options.steps = part.steps.clone().filter(|steps| steps.iter().all(|row| row.inferred));
        let source = part.open_selected(trace)?;
        let fits_all_work = self.views.contains(&View::Efficiency)
            && part.selection.drops_concurrent_work()
            && !part.selection.chooses_places()
            && source.is_ordered();
        if !fits_all_work {
            return Ok(pass::read(source, options)?);
        }
        options.views.retain(|view| *view != View::Efficiency);
        let mut source = Fitting::new(source, part, trace)?;
        let mut outcome = pass::read(&mut source, options)?;
        (outcome.report.efficiency, outcome.notes_on_efficiency) = source.finish();
        Ok(outcome)
    }

    /// Adds the steady state to the result of the `first` read. If that takes a second read, the
    /// findings of the second read replace those of the first.
    fn add_steady_state(
        &self,
        first: &mut Outcome,
        part: &Part,
        trace: &mut impl Input,
    ) -> Result<(), QueryError> {
        let window = steady::window(first, !part.starts_late);
        let Outcome { report, facts, .. } = first;
        match window {
            None => report.steady_state = SteadyState::of(report, facts, report),
            Some(_) if !trace.can_reopen() => report.notes.push(steady::READ_ONCE.into()),
            Some(window) => {
                let mut options = self.options(&[View::Findings, View::Lines]);
                options.views.extend(Detail::STEADY_VIEWS.iter().filter(|_| self.keeps_detail));
                options.steps = Some(steady::steps_in(&window, &report.steps));
                options.window = Some((window, report.origin_ns));
                options.warm_ups = steady::warm_ups(&report.steps);
                (options.keeps_stacks, options.keeps_detail) =
                    (self.keeps_detail, self.keeps_detail);
                let mut second = pass::read(part.open(trace)?, options)?;
                second.report.steps.retain(|row| row.steady);
                let steady = SteadyState::of(&second.report, &second.facts, report);
                let Some(steady) = steady else { return Ok(()) };
                facts.start_up_note = steady::left_out(&steady).or(second.facts.start_up_note);
                facts.busy_share = steady.busy_share;
                report.findings = std::mem::take(&mut second.report.findings);
                report.steady_state = Some(steady);
                if let Some(detail) = &mut report.detail {
                    detail.steady = Some(second.report);
                }
            }
        }
        Ok(())
    }

    /// Replaces the hang found in a part with the hang of the whole job, because the part may lack
    /// the rank that caused it.
    fn find_hang_in_whole_job(
        &self,
        outcome: &mut Outcome,
        part: &Part,
        trace: &mut impl Input,
    ) -> Result<(), QueryError> {
        let is_part = part.selection.drops_concurrent_work() || part.selection.times().0.is_some();
        if is_part && outcome.may_hang {
            outcome.hang = match trace.can_reopen() {
                true => whole_job::hang(self, part, trace)?,
                false => None,
            };
        }
        Ok(())
    }

    fn filters_rows_by_name(&self) -> bool {
        matches!(self.views[..], [View::Calls | View::Ranges | View::Operators | View::Shapes])
    }

    /// Whether a selection by line or function filters rows instead of records. These views need
    /// all GPU work to find the real gaps.
    fn filters_rows_by_line(&self) -> bool {
        matches!(self.views[..], [View::Gaps | View::Idle])
    }

    /// The selection to apply to records. It lacks the criteria that filter rows afterwards.
    fn selection_of_records(&self) -> Selection {
        let mut selection = self.selection.clone();
        if let Some(name) = self.name.clone().filter(|_| !self.filters_rows_by_name()) {
            selection = selection.kernel(move |kernel| name.passes(kernel));
        }
        if self.filters_rows_by_line() { selection.without_places() } else { selection }
    }

    fn filter_rows(&self, report: &mut Report) {
        if let Some(name) = self.name.as_ref().filter(|_| self.filters_rows_by_name()) {
            report.calls.retain(|row| name.passes(&row.name));
            for rows in [&mut report.ranges, &mut report.operators, &mut report.shapes] {
                rows.retain(|row| name.passes(&row.name));
            }
        }
        if self.filters_rows_by_line() {
            let has = |file: &Option<Name>, line, function: &Option<Name>| {
                self.selection.has_place(file.as_deref(), line, function.as_deref())
            };
            report.gaps.retain(|row| has(&row.file, row.line, &row.function));
            report.idle.retain(|row| has(&row.file, row.line, &row.function));
        }
    }
}
