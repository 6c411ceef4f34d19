//! Applies a selection to a stream, and says which criterion left nothing.

use std::mem;
use std::ops::RangeInclusive;
use std::time::Duration;

use foldhash::{HashMap, HashSet};

use super::by_range::{EarlySamples, SelectedRanges};
use super::by_stack::MatchingStacks;
use super::health::EarlyHealth;
use super::{EventSpan, NothingSelected, Selection, StepCounter};
use crate::{
    Batch, Excerpt, HostSample, Kind, Kinds, Needs, ProcessId, Range, RangeId, Record, Source,
    Span, StreamError,
};

/// The source that [`Selection::apply`] makes.
#[derive(Debug)]
pub struct Selected<S> {
    source: S,
    selection: Selection,
    seen: StreamState,
    /// The last criterion that any record has passed. If nothing is selected, the next criterion is
    /// the one that excluded every record.
    passed: Stage,
    /// What the reader has said that it needs.
    needs: Option<Needs>,
    has_begun: bool,
    /// Whether the source may skip what lies outside the selected time.
    skips: bool,
}

/// The criteria, in the order in which they are applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    None,
    Rank,
    Time,
    Step,
    Range,
    Device,
    Kernel,
    Line,
    Function,
}

#[derive(Debug, Default)]
struct StreamState {
    ranks: HashMap<ProcessId, Option<u32>>,
    /// The start of the trace's first event.
    origin_ns: Option<i64>,
    events: EventSpan,
    /// Whether the first range of steps that were located is still to come.
    awaits_steps: bool,
    step_counter: StepCounter,
    steps: Option<RangeInclusive<u64>>,
    /// The ranges of a live stream that have opened and not yet closed.
    open: HashSet<RangeId>,
    in_step: SelectedRanges,
    in_range: SelectedRanges,
    /// The processes that have begun a selected step, and have more of them to come.
    between_steps: HashSet<ProcessId>,
    early_samples: EarlySamples,
    early_health: EarlyHealth,
    has_stacks: bool,
    has_sampled_runs: bool,
    at_line: MatchingStacks,
    in_function: MatchingStacks,
    user_code: MatchingStacks,
}

impl<S> Selected<S> {
    pub(super) fn new(source: S, selection: Selection) -> Self {
        let (seen, passed) = (StreamState::default(), Stage::None);
        Self { source, selection, seen, passed, needs: None, has_begun: false, skips: true }
    }

    /// Stops the source from skipping records outside the selected time, so that
    /// [`next_batch_with`](Self::next_batch_with) can show them.
    #[must_use]
    pub fn reading_all_times(self) -> Self {
        Self { skips: false, ..self }
    }

    fn keeps(&mut self, record: &Record) -> bool {
        let (selection, seen) = (&mut self.selection, &mut self.seen);
        if let Record::Process(process) = record {
            seen.ranks.insert(process.id, process.rank);
        }
        seen.observe_stacks(record, selection);
        let rank = seen.ranks.get(&record.process()).copied().flatten();
        // A counter sampler is a process with no rank, and its readings apply to every rank on that
        // GPU.
        let is_sample = matches!(record, Record::CounterSample(_)) || record.span().is_none();
        let has_rank = selection.has_rank(rank) || (rank.is_none() && is_sample);
        let always = Kinds::of(&[Kind::ProcessEnd, Kind::Loss, Kind::Unfinished]);
        let Some(span) = record.span().filter(|_| !always.contains(record.kind())) else {
            // A loss with no rank, such as a missing file or an untraced process, may affect any
            // rank.
            return has_rank || (rank.is_none() && record.kind() == Kind::Loss);
        };
        if let Record::HostSample(sample) = record {
            return has_rank && seen.admits_sample(sample, selection);
        }
        if Kinds::HEALTH.contains(record.kind()) {
            return has_rank
                && selection.has_device(record)
                && seen.admits_health(record, selection);
        }
        seen.events.observe(record);
        let origin_ns = *seen.origin_ns.get_or_insert(span.start_ns());
        if !has_rank {
            return false;
        }
        seen.observe_ranges(record, selection);

        let at_line = (!selection.lines.is_empty()).then(|| seen.at_line.admit(record));
        let in_function = selection.function.as_ref().map(|_| seen.in_function.admit(record));
        let has_time = selection.has_time(span, origin_ns);
        // A pause in recording is kept even outside the selected steps and ranges. Without its
        // record, the paused time would look like idle time.
        if matches!(record, Record::Overhead(it) if it.name == crate::Overhead::TRACING_OFF) {
            return has_time && selection.has_start(record);
        }
        // The source may skip work outside the selected time. For results to be the same either
        // way, such work must not extend the range that launched it.
        let counts = has_time || matches!(record, Record::Range(_) | Record::RangeOpened(_));
        let verdicts = [
            (Stage::Time, has_time && selection.has_start(record)),
            (Stage::Step, selection.steps.is_none() || seen.in_step.admits(record, span)),
            (
                Stage::Range,
                selection.range.is_none() || counts && seen.in_range.admits(record, span),
            ),
            (Stage::Device, selection.has_device(record)),
            (Stage::Kernel, selection.has_kernel(record)),
            (Stage::Line, at_line.flatten().unwrap_or(true)),
            (Stage::Function, in_function.flatten().unwrap_or(true)),
        ];
        let passed = verdicts.iter().take_while(|(_, passes)| *passes).last();
        let passed = passed.map_or(Stage::Rank, |(stage, _)| *stage);
        // The last four criteria do not apply to every host record. Passing a criterion that does
        // not apply must not count as a match when an empty selection is explained.
        let on_gpu = record.work().is_some()
            || matches!(record, Record::CounterValue(_) | Record::StallSample(_));
        let limit = match (selection.devices.is_empty(), selection.kernel.is_none()) {
            (false, _) if !on_gpu => Stage::Range,
            (_, false) if !on_gpu => Stage::Device,
            _ if at_line == Some(None) => Stage::Kernel,
            _ if in_function == Some(None) => Stage::Line,
            _ => Stage::Function,
        };
        self.passed = self.passed.max(passed.min(limit));
        // A sampled graph run is kept whichever kernels are selected. Only the sampled launches
        // show which kernels it holds, and weighting those needs a count of the runs.
        let is_sampled = matches!(record, Record::GraphRun(run) if run.sampled_share.is_some());
        self.seen.has_sampled_runs |= is_sampled && passed >= Stage::Device;
        passed == Stage::Function || is_sampled && passed >= Stage::Device
    }

    /// Whether the steps were found, and none of their records is in the selected time.
    fn has_steps_at_other_times(&self) -> bool {
        self.passed <= Stage::Time && !self.seen.in_step.is_empty()
    }

    fn why_empty(&self) -> Option<String> {
        let extent = self.selection.trace.or(self.seen.events.get())?;
        // The source may have skipped every event of the ranks.
        let has_rank = self.selection.ranks.is_empty()
            || self.seen.ranks.values().any(|rank| self.selection.has_rank(*rank));
        let may_be_skipped = has_rank && self.selection.by_time();
        Some(match self.passed.max(if may_be_skipped { Stage::Rank } else { Stage::None }) {
            _ if self.has_steps_at_other_times() => "those steps lie outside that time".to_owned(),
            Stage::None => {
                let ranks = self.seen.ranks.values().map(|rank| rank.unwrap_or(0));
                let (low, high) = (ranks.clone().min()?, ranks.max()?);
                format!("no such rank; the trace's ranks run from {low} to {high}")
            }
            Stage::Rank => {
                let length = Duration::from_nanos(extent.duration_ns() as u64);
                format!("nothing happens at that time; the trace lasts {length:.3?}")
            }
            Stage::Time => match &self.seen.steps {
                Some(steps) => {
                    format!(
                        "no such step; the trace's steps run from {} to {}",
                        steps.start(),
                        steps.end()
                    )
                }
                None => "no range marks a step, as one named `step 3` would".to_owned(),
            },
            Stage::Step => "no range matches that name".to_owned(),
            Stage::Range => "no work ran on that device".to_owned(),
            Stage::Device | Stage::Kernel | Stage::Line if self.seen.has_sampled_runs => {
                "nothing that was traced matches, and the kernels inside graphs were only sampled; \
                 a longer selection has more samples"
                    .to_owned()
            }
            Stage::Device => "no kernel matches that name".to_owned(),
            Stage::Kernel | Stage::Line if !self.seen.has_stacks => {
                "the trace has no call stacks".to_owned()
            }
            Stage::Kernel if self.seen.at_line.is_empty() => "no stack holds that line".to_owned(),
            Stage::Kernel => {
                "no GPU work or call comes from that line; the idle and gaps views have its idle \
                 time"
                    .to_owned()
            }
            Stage::Line => "no GPU work or call comes from a function of that name".to_owned(),
            Stage::Function => return None,
        })
    }
}

impl StreamState {
    #[inline]
    fn observe_stacks(&mut self, record: &Record, selection: &mut Selection) {
        if !matches!(record, Record::Frame(_) | Record::Stack(_)) {
            return;
        }
        self.has_stacks = true;
        self.at_line
            .observe(record, |frame| selection.lines.iter().any(|it| it.contains_frame(frame)));
        if let Some(test) = &mut selection.function {
            self.in_function.observe(record, |frame| test.passes(&frame.function));
        }
    }

    /// Host samples are selected by time alone. They are not events, so they neither begin a trace
    /// nor show that something was selected.
    fn admits_sample(&mut self, sample: &HostSample, selection: &Selection) -> bool {
        let span = sample.span;
        // Before the first event, the earliest that the trace can begin is the sample's start.
        let origin_ns = self.origin_ns.unwrap_or(span.start_ns());
        // A loop's data loader often runs between the ranges of its steps.
        let is_between = self.between_steps.contains(&sample.process);
        let is_in_ranges =
            (selection.steps.is_none() || is_between || self.in_step.lasts_until(span))
                && (selection.range.is_none() || self.in_range.lasts_until(span));
        let has_time = selection.has_time(span, origin_ns);
        if has_time && !is_in_ranges {
            self.early_samples.hold(*sample);
        }
        has_time && is_in_ranges
    }

    /// Health samples are selected by time, as host samples are. A GPU error is kept whatever its
    /// time.
    fn admits_health(&mut self, record: &Record, selection: &Selection) -> bool {
        let Record::HealthSample(sample) = record else { return true };
        let span = sample.span;
        let is_between = self.between_steps.contains(&sample.process);
        let is_in_ranges =
            (selection.steps.is_none() || is_between || self.in_step.lasts_until(span))
                && (selection.range.is_none() || self.in_range.lasts_until(span));
        let has_time = selection.has_time(span, self.origin_ns.unwrap_or(span.start_ns()));
        if has_time && !is_in_ranges {
            self.early_health.hold(sample);
        }
        has_time && is_in_ranges
    }

    /// Notes whether a range is selected, itself or by lying in one that is.
    fn observe_ranges(&mut self, record: &Record, selection: &mut Selection) {
        let range = match record {
            Record::RangeOpened(range) if self.open.insert(range.id) => range,
            Record::Range(range) if !self.open.remove(&range.id) => range,
            _ => return,
        };
        if let Some(wanted) = &selection.steps {
            let step = self.step_of(range, selection);
            if let Some(step) = step {
                let known = self.steps.take().unwrap_or(step..=step);
                self.steps = Some(step.min(*known.start())..=step.max(*known.end()));
                if (*wanted.start()..*wanted.end()).contains(&step) {
                    self.between_steps.insert(range.process);
                } else {
                    self.between_steps.remove(&range.process);
                }
            }
            self.in_step.consider(range, step.is_some_and(|step| wanted.contains(&step)));
        }
        if let Some(test) = &mut selection.range {
            self.in_range.consider(range, test.passes(&range.name));
        }
    }

    /// Located steps are counted only within their window, where the source yields every range.
    fn step_of(&mut self, range: &Range, selection: &Selection) -> Option<u64> {
        match selection.located.as_deref() {
            Some(located) if self.awaits_steps => (range.id == located.first.0).then(|| {
                (self.step_counter, self.awaits_steps) = (located.counter.clone(), false);
                located.first.1
            }),
            Some(located) if range.span.start_ns() > located.window.end_ns() => None,
            _ => self.step_counter.observe(range),
        }
    }
}

impl<S: Source> Selected<S> {
    /// Converts the selection's offsets to times in the trace, and tells the source what to read.
    #[cold]
    fn begin(&mut self) -> Result<(), StreamError> {
        if self.selection.by_time()
            && self.selection.trace.is_none()
            && let Some(events) = self.source.event_span()?
        {
            self.selection = mem::take(&mut self.selection).in_trace(events);
        }
        let selection = &self.selection;
        self.seen.origin_ns = selection.trace.map(Span::start_ns);
        self.seen.awaits_steps = selection.located.is_some();
        let window = match &selection.located {
            Some(located) => selection.trace.map(|_| located.window),
            // Steps are counted from the first, and their work may run at any later time.
            None if selection.steps.is_some() => None,
            None => selection.time_window(),
        };
        let window = window.filter(|_| self.skips);
        let Some(mut needs) = self.needs.take().or(window.map(|_| Needs::ALL)) else {
            return Ok(());
        };
        if selection.by_range() {
            needs.origins = true;
            needs.kinds = needs.kinds.union(Kinds::of(&[Kind::Range, Kind::RangeOpened]));
        }
        if selection.kernel.is_some() || !selection.devices.is_empty() {
            needs.kinds = needs.kinds.union(Kinds::GPU_WORK);
        }
        needs.origins |= selection.by_stack();
        // The first event, from which times count, must be the same for every reader.
        if selection.by_time() {
            needs.kinds = Kinds::ALL;
        }
        if selection.by_time() || selection.by_range() {
            // Work in the window may come from a range that closed long before it.
            (needs.window, needs.earlier_ranges) = (window, selection.range.is_some());
        }
        self.source.narrow(&needs);
        Ok(())
    }

    /// Like [`next_batch`](Source::next_batch), and shows `each` every record that was read, with
    /// whether it is selected.
    pub fn next_batch_with(
        &mut self,
        mut each: impl FnMut(&Record, bool),
    ) -> Result<Option<Batch>, StreamError> {
        if !mem::replace(&mut self.has_begun, true) {
            self.begin()?;
        }
        let mut batch = self.source.next_batch()?;
        let mut records = batch.iter().flat_map(|batch| &batch.records);
        if self.selection.last.is_some() && records.any(Record::is_event) {
            return Err(StreamError::new(
                "the last part of this trace cannot be selected in one read: its end is not known",
            ));
        }
        if let Some(test) = &mut self.selection.user_code {
            let records = batch.iter_mut().flat_map(|batch| &mut batch.records);
            for record in records {
                self.seen.has_stacks |= matches!(record, Record::Stack(_));
                self.seen.user_code.reassign(record, test);
            }
            if batch.is_none() && self.seen.has_stacks && self.seen.user_code.is_empty() {
                return Err(StreamError::new(
                    "no file in the trace's stacks matches the user's code",
                ));
            }
        }
        if self.selection.is_everything() {
            batch.iter().flat_map(|batch| &batch.records).for_each(|record| each(record, true));
            return Ok(batch);
        }
        match &mut batch {
            Some(batch) if self.selection.by_range() => {
                for record in mem::take(&mut batch.records) {
                    let is_selected = self.keeps(&record);
                    each(&record, is_selected);
                    if is_selected {
                        let samples = self.seen.early_samples.release(&record);
                        self.seen.early_health.release(&record, &mut batch.records);
                        batch.records.push(record);
                        batch.records.extend(samples);
                    }
                }
            }
            Some(batch) => batch.records.retain(|record| {
                let is_selected = self.keeps(record);
                each(record, is_selected);
                is_selected
            }),
            None => {
                if let Some(reason) = self.why_empty() {
                    return Err(StreamError::new(NothingSelected {
                        reason,
                        is_by_steps: self.passed == Stage::Time && !self.has_steps_at_other_times(),
                        marked_steps: self.seen.steps.clone(),
                    }));
                }
            }
        }
        Ok(batch)
    }
}

impl<S: Source> Source for Selected<S> {
    fn next_batch(&mut self) -> Result<Option<Batch>, StreamError> {
        self.next_batch_with(|_, _| {})
    }

    fn is_ordered(&self) -> bool {
        self.source.is_ordered()
    }

    fn narrow(&mut self, needs: &Needs) {
        self.needs = Some(needs.clone());
    }

    fn progress(&self) -> Option<f64> {
        self.source.progress()
    }

    fn excerpt(&self) -> Option<Excerpt> {
        let (selection, outer) = (&self.selection, self.source.excerpt());
        if selection.is_everything() {
            return outer;
        }
        // The source may be a part of a trace itself.
        let was = |property: fn(Excerpt) -> bool| outer.is_some_and(property);
        Some(Excerpt {
            origin_ns: outer.map_or(self.seen.origin_ns?, |it| it.origin_ns),
            starts_late: selection.from.is_some_and(|from| !from.is_zero())
                || was(|it| it.starts_late),
            ends_early: selection.until.is_some()
                || selection.by_range()
                || was(|it| it.ends_early),
            has_holes: selection.leaves_holes() || was(|it| it.has_holes),
            lacks_concurrent_work: selection.drops_concurrent_work()
                || was(|it| it.lacks_concurrent_work),
        })
    }
}
