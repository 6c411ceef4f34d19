//! Decides how each record is drawn and on which track, whatever the file format.
//!
//! - A *group* is a process's host side, or one of its GPUs.
//! - A *row* in a group shows one thing, such as a thread, a stream or a counter.
//! - A row has one *track*, and gets extra ones for slices that overlap (see `subtracks`).

mod counters;
mod flows;
mod health;
mod projection;
mod recent;
mod rows;
mod samples;
mod subtracks;
mod titles;

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};

use cupti_records::{
    Api, ApiCall, DeviceSpan, Ending, Kind, Kinds, Loss, LossCause, Name, ProcessId, Range,
    RangeKind, Record, Span, ThreadId, Work,
};
use foldhash::HashSet;

use self::counters::Counters;
use self::flows::Flows;
use self::health::HealthTracks;
use self::projection::{Annotations, Projections};
use self::rows::{RowContent, Rows};
use self::samples::Samples;
use self::titles::Titles;
use crate::canvas::{Canvas, Category, Flow, Slice, Track};

/// The rows of an ended process are kept for late records, until this many others have ended.
const ENDED_KEPT: usize = 1024;
/// How many GPU health records are held until the first event arrives.
const EARLY_HEALTH: usize = 4096;

/// A [`Layout`] in any format.
pub(crate) trait Drawing: Send {
    /// Writes the head of the file, unless that has been done.
    fn start(&mut self, first_ns: i64);
    /// Draws a record. Any order gives a valid file, and order of start gives the fewest tracks.
    fn draw(&mut self, record: &Record);
    fn finish(&mut self);
    fn buffer(&mut self) -> &mut Vec<u8>;
}

pub(crate) struct Layout<C> {
    rows: Rows<C>,
    /// When the first event began, once the head of the file is written.
    first_ns: Option<i64>,
    titles: Titles,
    flows: Flows,
    annotations: Annotations,
    /// By process, device and stream.
    streams: BTreeMap<(ProcessId, u32, u32), Option<Projections>>,
    counters: Counters,
    health: HealthTracks,
    /// The latest records of health from before the first event.
    early_health: VecDeque<Record>,
    samples: Samples,
    /// The oldest first.
    ended: VecDeque<ProcessId>,
    /// The process and the start of the last record that was drawn.
    last: Option<(ProcessId, i64)>,
}

impl<C: Canvas + Send> Drawing for Layout<C> {
    fn start(&mut self, first_ns: i64) {
        if self.first_ns.is_some() {
            return;
        }
        self.first_ns = Some(first_ns);
        self.rows.canvas.start(&self.rows.catalog, first_ns);
        let mut processes =
            Vec::from_iter(self.rows.catalog.processes().map(|it| (it.rank, it.id)));
        processes.sort();
        for (_, process) in processes {
            self.rows.declare_group(process, None);
        }
        self.samples.release(first_ns, &mut self.rows);
        std::mem::take(&mut self.early_health).iter().for_each(|it| self.draw_health(it));
    }

    fn draw(&mut self, record: &Record) {
        let Some(span) = record.span() else { return self.describe(record) };
        if let Record::HostSample(sample) = *record {
            return match self.first_ns {
                Some(first_ns) => self.samples.add(sample, first_ns, &mut self.rows),
                None => self.samples.hold(sample),
            };
        }
        if Kinds::HEALTH.contains(record.kind()) {
            return self.draw_health(record);
        }
        self.start(span.start_ns());
        self.last = Some((record.process(), span.start_ns()));
        match record {
            Record::Kernel(it) => self.work(record, &it.work, Category::Kernel, &it.name),
            Record::Memcpy(it) => self.unnamed_work(record, &it.work, Category::Memcpy),
            Record::Memset(it) => self.unnamed_work(record, &it.work, Category::Memset),
            Record::GraphRun(it) => self.unnamed_work(record, &it.work, Category::Kernel),
            Record::ApiCall(call) => self.call(record, call),
            Record::RangeOpened(range) => self.open_range(range),
            Record::Range(range) => self.range(record, range),
            Record::DeviceSpan(it) => self.device_span(record, it),
            Record::Synchronization(it) => {
                let context = self.rows.catalog.context(it.process, it.context);
                let content = RowContent::Synchronization(context.map(|context| context.device));
                self.unnamed(record, span, content, Category::Sync);
            }
            Record::UnifiedMemory(it) => {
                let content = RowContent::UnifiedMemory(it.device.or(it.source_device));
                self.unnamed(record, span, content, Category::UnifiedMemory);
            }
            Record::Overhead(it) => {
                let track = self.free_track(it.process, RowContent::Overhead, span);
                let slice = plain(record, span, track, Category::Overhead, &it.name);
                self.rows.draw(&Slice { thread: it.thread, ..slice });
            }
            Record::Allocation(allocation) => self.counters.allocation(allocation, &mut self.rows),
            Record::CounterSample(sample) => self.counters.sample(sample, &mut self.rows),
            Record::Loss(_) => self.notice(record, span, Category::Loss),
            Record::Unfinished(_) => self.notice(record, span, Category::Unfinished),
            Record::ProcessEnd(end) => {
                if end.ending == Ending::Signalled {
                    self.notice(record, span, Category::ProcessEnd);
                }
                self.samples.end(|process| process == end.process, &mut self.rows);
                self.rows.catalog.observe(record);
                self.end(end.process);
            }
            _ => {}
        }
    }

    fn finish(&mut self) {
        let health_ns = self.early_health.front().and_then(Record::span).map(Span::start_ns);
        self.start(self.samples.earliest_held_ns().or(health_ns).unwrap_or(0));
        self.samples.end(|_| true, &mut self.rows);
        for &kind in Kind::ALL {
            if let (count @ 1.., Some((process, time_ns))) =
                (self.rows.catalog.forgotten(kind), self.last)
            {
                let loss = Loss::new(process, time_ns, LossCause::Forgotten, count);
                self.draw(&loss.with_detail(kind.label()).into());
            }
        }
        for projections in self.streams.values_mut().flatten() {
            projections.close_from(0, &mut self.rows.canvas);
        }
        self.health.end(None, &mut self.rows);
        self.counters.finish(&mut self.rows);
        self.rows.canvas.finish();
    }

    fn buffer(&mut self) -> &mut Vec<u8> {
        self.rows.canvas.buffer()
    }
}

fn plain<'a>(
    record: &'a Record,
    span: Span,
    track: Track,
    category: Category,
    name: &'a Name,
) -> Slice<'a> {
    Slice { track, category, name, span, is_instant: false, flow: Flow::None, thread: None, record }
}

/// A host record's thread, or `None` if its track's id already is that thread.
fn unless_implied(thread: ThreadId, track: Track) -> Option<ThreadId> {
    (thread.0 != i64::from(track.tid)).then_some(thread)
}

impl<C: Canvas> Layout<C> {
    pub(crate) fn new(canvas: C) -> Self {
        Self {
            rows: Rows::new(canvas),
            first_ns: None,
            titles: Titles::default(),
            flows: Flows::default(),
            annotations: Annotations::default(),
            streams: BTreeMap::new(),
            counters: Counters::default(),
            health: HealthTracks::default(),
            early_health: VecDeque::new(),
            samples: Samples::default(),
            ended: VecDeque::new(),
            last: None,
        }
    }

    fn describe(&mut self, record: &Record) {
        self.rows.catalog.observe(record);
        match record {
            Record::Process(process) if self.first_ns.is_some() => {
                self.rows.declare_group(process.id, None);
            }
            Record::Device(it) if self.rows.has_group(it.process, Some(it.ordinal)) => {
                self.rows.declare_group(it.process, Some(it.ordinal));
            }
            Record::Thread(thread) => {
                self.rows.rename(thread.process, RowContent::Thread(thread.id));
                self.rows.rename(thread.process, RowContent::Samples(thread.id));
            }
            Record::Stream(it) => {
                if let Some(context) = self.rows.catalog.context(it.process, it.context) {
                    self.rows.rename(it.process, RowContent::Stream(context.device, it.id));
                }
            }
            _ => {}
        }
    }

    /// Health records do not begin a timeline, so they are held until the first event.
    fn draw_health(&mut self, record: &Record) {
        match (record, self.first_ns) {
            (_, None) => {
                if self.early_health.len() == EARLY_HEALTH {
                    self.early_health.pop_front();
                }
                self.early_health.push_back(record.clone());
            }
            (Record::HealthSample(it), Some(first_ns)) => {
                self.health.add(it, first_ns, &mut self.rows)
            }
            (Record::GpuError(it), Some(first_ns)) => {
                let span = Span::between(it.time_ns.max(first_ns), 0);
                let track = self.own_track(it.process, RowContent::Errors(it.device));
                let name = self.titles.of(record);
                let slice = plain(record, span, track, Category::Health, &name);
                self.rows.draw(&Slice { is_instant: true, ..slice });
            }
            _ => {}
        }
    }

    fn end(&mut self, process: ProcessId) {
        self.ended.push_back(process);
        if self.ended.len() < 2 * ENDED_KEPT {
            return;
        }
        let ended = HashSet::from_iter(self.ended.drain(..ENDED_KEPT));
        let streams = self.streams.extract_if(.., |(process, ..), _| ended.contains(process));
        for mut projections in streams.filter_map(|(_, projections)| projections) {
            projections.close_from(0, &mut self.rows.canvas);
        }
        self.samples.end(|process| ended.contains(&process), &mut self.rows);
        self.health.end(Some(&ended), &mut self.rows);
        self.counters.forget(&ended);
        self.rows.forget(&ended);
    }

    /// A track of the row for `content` on which nothing else is drawn during `span`.
    fn free_track(&mut self, process: ProcessId, content: RowContent, span: Span) -> Track {
        let row = self.rows.find_or_add(process, content);
        let subtrack = self.rows.row(row).subtracks.place_alone(span);
        self.rows.track(row, subtrack)
    }

    fn own_track(&mut self, process: ProcessId, content: RowContent) -> Track {
        let row = self.rows.find_or_add(process, content);
        self.rows.track(row, 0)
    }

    fn work(&mut self, record: &Record, work: &Work, category: Category, name: &Name) {
        let Work { process, device, stream, span, .. } = *work;
        let annotation = self.annotations.around(work.origin.range);
        let projections = match self.streams.entry((process, device, stream)) {
            Entry::Occupied(known) => known.into_mut(),
            // Streams that share a row get no copy of the ranges around their work.
            Entry::Vacant(_) if self.rows.is_full(process) => &mut None,
            Entry::Vacant(slot) => slot.insert(None),
        };
        if projections.is_none() && annotation.is_some() && !self.rows.is_full(process) {
            let row = self.rows.find_or_add(process, RowContent::Projections(device, stream));
            *projections = Some(Projections::new(self.rows.track(row, 0)));
        }
        if let Some(projections) = projections {
            projections.cover(annotation, span, &mut self.rows.canvas);
        }
        let track = self.free_track(process, RowContent::Stream(device, stream), span);
        let flow = self.flows.end(work);
        self.rows.draw(&Slice { flow, ..plain(record, span, track, category, name) });
    }

    fn unnamed_work(&mut self, record: &Record, work: &Work, category: Category) {
        let name = self.titles.of(record);
        self.work(record, work, category, &name);
    }

    fn unnamed(&mut self, record: &Record, span: Span, content: RowContent, category: Category) {
        let (track, name) =
            (self.free_track(record.process(), content, span), self.titles.of(record));
        self.rows.draw(&plain(record, span, track, category, &name));
    }

    fn notice(&mut self, record: &Record, span: Span, category: Category) {
        let (track, name) =
            (self.own_track(record.process(), RowContent::Losses), self.titles.of(record));
        let slice = plain(record, span, track, category, &name);
        self.rows.draw(&Slice { is_instant: true, ..slice });
    }

    fn call(&mut self, record: &Record, call: &ApiCall) {
        let row = self.rows.find_or_add(call.process, RowContent::Thread(call.thread));
        let subtrack = self.rows.row(row).subtracks.place_nested(call.span);
        let track = self.rows.track(row, subtrack);
        let category = if call.api == Api::Runtime { Category::Runtime } else { Category::Driver };
        self.rows.draw(&Slice {
            flow: self.flows.start(call, track),
            thread: unless_implied(call.thread, track),
            ..plain(record, call.span, track, category, &call.name)
        });
    }

    fn open_range(&mut self, range: &Range) {
        self.annotations.observe(range);
        if matches!(range.kind, RangeKind::Nested | RangeKind::Operator) {
            let row = self.rows.find_or_add(range.process, RowContent::Thread(range.thread));
            self.rows.row(row).subtracks.reserve(range.id, range.span.start_ns());
        }
    }

    fn range(&mut self, record: &Record, range: &Range) {
        self.annotations.observe(range);
        let Range { process, thread, span, kind, .. } = *range;
        let track = match kind {
            RangeKind::Mark => self.own_track(process, RowContent::Thread(thread)),
            RangeKind::Detached => self.free_track(process, RowContent::Detached(thread), span),
            _ => {
                let row = self.rows.find_or_add(process, RowContent::Thread(thread));
                let subtrack = self.rows.row(row).subtracks.place_range(range.id, span);
                self.rows.track(row, subtrack)
            }
        };
        let category =
            if kind == RangeKind::Operator { Category::Operator } else { Category::Annotation };
        self.rows.draw(&Slice {
            is_instant: kind == RangeKind::Mark,
            thread: unless_implied(thread, track),
            ..plain(record, span, track, category, &range.name)
        });
    }

    /// The spans of one block go inside their kernel, and the others under it, by multiprocessor.
    fn device_span(&mut self, record: &Record, it: &DeviceSpan) {
        let DeviceSpan { process, device, span, .. } = *it;
        let (first, last) = it.stream.map_or((0, u32::MAX), |stream| (stream, stream));
        let mut streams = self.streams.range((process, device, first)..=(process, device, last));
        let kernel_row = streams.find_map(|(&(.., stream), _)| {
            let row = self.rows.find(process, RowContent::Stream(device, stream))?;
            self.rows.row(row).subtracks.place_in_kernel(span, it.block).then_some(row)
        });
        let track = match kernel_row {
            Some(row) => self.rows.track(row, 0),
            None => self.free_track(process, RowContent::Multiprocessor(device, it.sm), span),
        };
        self.rows.draw(&plain(record, span, track, Category::DeviceSpan, &it.label));
    }
}
