//! Selects part of a trace by time, step, range, rank, device, kernel, line or function.
//!
//! ```
//! # use cupti_records::{MemorySource, select::Selection};
//! # let trace = MemorySource::new([]);
//! let backward = Selection::new().ranks([0]).steps(10..=12).range(|name| name == "backward");
//! let source = backward.apply(trace);
//! ```

mod by_range;
mod by_stack;
mod criteria;
mod event_span;
mod health;
mod located;
mod nothing;
mod selected;
mod steps;

use std::fmt;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

use self::by_stack::Lines;
pub use self::event_span::EventSpan;
use self::located::LocatedSteps;
pub use self::nothing::NothingSelected;
pub use self::selected::Selected;
pub use self::steps::{EngineStep, Phase, StepCounter};
use crate::{Name, ProcessId, Record, Source, Span};

/// Which records to keep. A record must meet every criterion that applies to its kind.
///
/// - Records are kept whole. The exception is a host sample that begins before a selected step or
///   range and reaches into it, which is cut to begin with the range.
/// - Descriptions, process ends, losses and unfinished work are selected by rank alone, so that a
///   part of a trace never looks more complete than it is.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    from: Option<Duration>,
    until: Option<Duration>,
    last: Option<Duration>,
    /// The [`EventSpan`] of the trace, once that is known.
    trace: Option<Span>,
    steps: Option<RangeInclusive<u64>>,
    located: Option<Arc<LocatedSteps>>,
    work_starts: Option<HashMap<ProcessId, Span>>,
    range: Option<NameTest>,
    kernel: Option<NameTest>,
    lines: Vec<Lines>,
    function: Option<NameTest>,
    user_code: Option<NameTest>,
    ranks: Vec<u32>,
    devices: Vec<u32>,
}

impl Selection {
    /// A selection that keeps every record.
    pub fn new() -> Self {
        Self::default()
    }

    /// Drops the records that end before `offset`, which counts from the trace's first event.
    #[must_use]
    pub fn from(self, offset: Duration) -> Self {
        Self { from: Some(offset), ..self }
    }

    /// Drops the records that start after `offset`, which counts from the trace's first event.
    #[must_use]
    pub fn until(self, offset: Duration) -> Self {
        Self { until: Some(offset), ..self }
    }

    /// Keeps the last `length` of the trace, counted back from the end of its [events](EventSpan).
    /// A shorter trace is kept whole.
    ///
    /// The source has to [know that end](Source::event_span), unless
    /// [`in_trace`](Self::in_trace) gives it.
    #[must_use]
    pub fn last(self, length: Duration) -> Self {
        Self { last: Some(length), ..self }.resolve_last()
    }

    /// Gives the span of the trace's events, which is then used instead of the span that a source
    /// reports. Several reads of a trace that is still being written then select the same time.
    ///
    /// A [`last`](Self::last) is converted to the equivalent [`from`](Self::from).
    #[must_use]
    pub fn in_trace(self, events: Span) -> Self {
        Self { trace: Some(events), ..self }.resolve_last()
    }

    fn resolve_last(self) -> Self {
        let Some((trace, last)) = self.trace.zip(self.last) else { return self };
        let from = Duration::from_nanos(trace.duration_ns() as u64).saturating_sub(last);
        Self { from: self.from.max(Some(from).filter(|it| !it.is_zero())), last: None, ..self }
    }

    /// Keeps these steps, as a [`StepCounter`] numbers them, and the GPU work that they launched.
    #[must_use]
    pub fn steps(self, steps: RangeInclusive<u64>) -> Self {
        Self { steps: Some(steps), located: None, ..self }
    }

    /// Keeps only the GPU work that starts within the span that is given for its process. The
    /// span's end is excluded, and records other than GPU work are not affected.
    ///
    /// This selects steps that no range marks, whose times differ from one rank to the next.
    #[must_use]
    pub fn work_starting_in(self, spans: impl IntoIterator<Item = (ProcessId, Span)>) -> Self {
        Self { work_starts: Some(spans.into_iter().collect()), ..self }
    }

    /// Keeps the ranges whose name passes `test`, everything inside them, and the GPU work that
    /// they launched.
    #[must_use]
    pub fn range(self, test: impl Fn(&str) -> bool + Send + Sync + 'static) -> Self {
        Self { range: Some(NameTest::new(test)), ..self }
    }

    /// Keeps only the kernels whose name passes `test`, and drops all other GPU work. Host records
    /// are not affected.
    #[must_use]
    pub fn kernel(self, test: impl Fn(&str) -> bool + Send + Sync + 'static) -> Self {
        Self { kernel: Some(NameTest::new(test)), ..self }
    }

    /// Keeps the GPU work and the API calls that have one of these `lines` in their call stack, at
    /// any depth. For a node of a graph, the stack that launched the graph counts too.
    ///
    /// `file` matches whole components at the end of a path. If `lines` is `None`, any line of the
    /// file matches.
    ///
    /// Each call adds to the lines that are kept.
    #[must_use]
    pub fn line(mut self, file: impl Into<String>, lines: Option<RangeInclusive<u32>>) -> Self {
        self.lines.push(Lines { file: file.into(), lines });
        self
    }

    /// Keeps the GPU work and the API calls that have a function whose name passes `test` in their
    /// call stack. For a node of a graph, the stack that launched the graph counts too.
    #[must_use]
    pub fn function(self, test: impl Fn(&str) -> bool + Send + Sync + 'static) -> Self {
        Self { function: Some(NameTest::new(test)), ..self }
    }

    /// Whether a source location meets the [`line`](Self::line) and [`function`](Self::function)
    /// criteria. Use it to filter the rows of a report that each name a location.
    pub fn has_place(&self, file: Option<&str>, line: Option<u32>, function: Option<&str>) -> bool {
        (self.lines.is_empty() || self.lines.iter().any(|lines| lines.has(file, line)))
            && self.function.as_ref().is_none_or(|it| function.is_some_and(&*it.test))
    }

    /// Redefines the user's own code as exactly the frames whose file path passes `test`. For a
    /// frame with no file, the path of its binary is tested. No record is dropped.
    #[must_use]
    pub fn user_code(self, test: impl Fn(&str) -> bool + Send + Sync + 'static) -> Self {
        Self { user_code: Some(NameTest::new(test)), ..self }
    }

    /// Keeps only these ranks, or all if there are none. A process with no rank counts as rank 0.
    #[must_use]
    pub fn ranks(self, ranks: impl IntoIterator<Item = u32>) -> Self {
        Self { ranks: ranks.into_iter().collect(), located: None, ..self }
    }

    /// Keeps only what happened on these device ordinals, or on all if there are none.
    #[must_use]
    pub fn devices(self, devices: impl IntoIterator<Item = u32>) -> Self {
        Self { devices: devices.into_iter().collect(), ..self }
    }

    /// Whether it keeps every record.
    pub fn is_everything(&self) -> bool {
        let by_place = !self.ranks.is_empty() || !self.devices.is_empty();
        !(self.by_time() || self.by_range() || self.by_stack() || self.kernel.is_some() || by_place)
    }

    /// The selected part of a linked source, in the same order.
    ///
    /// If nothing was selected, the source fails at its end with a [`NothingSelected`] that says
    /// why.
    pub fn apply<S: Source>(self, source: S) -> Selected<S> {
        Selected::new(source, self)
    }

    fn by_time(&self) -> bool {
        self.from.or(self.until).or(self.last).is_some() || self.work_starts.is_some()
    }

    /// The time that all selected records overlap, if the trace's first event is known.
    fn time_window(&self) -> Option<Span> {
        let origin_ns = self.trace.filter(|_| self.by_time())?.start_ns();
        let time = |offset: Duration| {
            origin_ns.saturating_add(offset.as_nanos().try_into().unwrap_or(i64::MAX))
        };
        let from_ns = self.from.filter(|from| !from.is_zero()).map_or(1, time);
        Some(Span::between(from_ns, self.until.map_or(i64::MAX, time)))
    }

    fn by_range(&self) -> bool {
        self.steps.is_some() || self.range.is_some()
    }

    fn by_stack(&self) -> bool {
        !self.lines.is_empty() || self.function.is_some()
    }

    fn has_rank(&self, rank: Option<u32>) -> bool {
        self.ranks.is_empty() || self.ranks.contains(&rank.unwrap_or(0))
    }

    fn has_time(&self, span: Span, origin_ns: i64) -> bool {
        let time = |offset: Duration| i128::from(origin_ns) + offset.as_nanos() as i128;
        self.from.is_none_or(|from| from.is_zero() || i128::from(span.end_ns()) >= time(from))
            && self.until.is_none_or(|until| i128::from(span.start_ns()) <= time(until))
    }

    fn has_start(&self, record: &Record) -> bool {
        let Some((spans, work)) = self.work_starts.as_ref().zip(record.work()) else { return true };
        let own = spans.get(&work.process);
        own.is_some_and(|own| (own.start_ns()..own.end_ns()).contains(&work.span.start_ns()))
    }

    fn has_device(&self, record: &Record) -> bool {
        let device = match record {
            Record::DeviceSpan(it) => Some(it.device),
            Record::Allocation(it) => Some(it.device),
            Record::UnifiedMemory(it) => it.device.or(it.source_device),
            Record::CounterSample(it) => Some(it.device),
            Record::HealthSample(it) => Some(it.device),
            Record::GpuError(it) => Some(it.device),
            Record::CounterValue(it) => Some(it.device),
            Record::StallSample(it) => Some(it.device),
            _ => record.work().map(|work| work.device),
        };
        self.devices.is_empty() || device.is_none_or(|device| self.devices.contains(&device))
    }

    fn has_kernel(&mut self, record: &Record) -> bool {
        self.kernel.as_mut().is_none_or(|test| match record {
            Record::Kernel(it) => test.passes(&it.name),
            Record::CounterValue(it) => test.passes(&it.name),
            Record::StallSample(it) => test.passes(&it.function),
            _ => record.work().is_none(),
        })
    }
}

/// A predicate on names that caches its results, because a kernel's name may be kilobytes long.
#[derive(Clone)]
struct NameTest {
    test: Arc<dyn Fn(&str) -> bool + Send + Sync>,
    verdicts: HashMap<Name, bool>,
}

impl NameTest {
    const MAX_CACHED: usize = 1 << 14;

    fn new(test: impl Fn(&str) -> bool + Send + Sync + 'static) -> Self {
        Self { test: Arc::new(test), verdicts: HashMap::default() }
    }

    fn passes(&mut self, name: &Name) -> bool {
        if let Some(&verdict) = self.verdicts.get(name) {
            return verdict;
        }
        if self.verdicts.len() >= Self::MAX_CACHED {
            self.verdicts.clear();
        }
        *self.verdicts.entry(name.clone()).or_insert((self.test)(name))
    }
}

impl fmt::Debug for NameTest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NameTest").finish_non_exhaustive()
    }
}
