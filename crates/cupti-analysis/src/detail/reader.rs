//! Reads the events of the chosen windows.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use cupti_records::{CallKind, Catalog, Kernel, Kind, Kinds, Name, Needs, Origin, Owner};
use cupti_records::{ProcessId, RangeKind, Record, Source, Span, StreamError, ThreadId, Work};
use foldhash::HashMap;

use super::choice::{Choice, choose, steady_gaps, window_of};
use super::{Detail, Event, EventKind, Lane, Place, Purpose, StackRef, Window};
use crate::call_tree::{CallTree, Stacks};
use crate::groups::Groups;
use crate::reorder::Reordered;
use crate::units::{bytes, total};
use crate::{Input, KernelClass, Part, Report};

const MAX_LANES: usize = 1024;
/// The most threads and streams that are kept for each process.
const MAX_THREADS: usize = 8;
const MAX_STREAMS: usize = 32;
/// With fewer kernels than this, one read of all windows is faster than a read for each.
const MANY_KERNELS: u64 = 1_000_000;

/// Chooses the windows of `report`, and reads them into `detail`.
pub(crate) fn add_windows(
    detail: &mut Detail,
    report: &Report,
    part: &Part,
    trace: &mut impl Input,
) -> Result<(), StreamError> {
    let mut reader = Reader { origin_ns: report.origin_ns, ..Reader::default() };
    let mut open = Vec::from_iter(choose(report).into_iter().map(OpenWindow::new));
    let is_long = total(report.kernels.iter().map(|row| row.count)) >= MANY_KERNELS;
    let skips = is_long && trace.open()?.event_span()?.is_some();
    for mut near in clusters(&mut open, skips) {
        reader.read(part.open(trace)?, &mut near)?;
    }
    if let Some(steady) = &mut detail.steady {
        // Use the gaps of the whole report. The steady state's own first gap may begin at a step's
        // start, and then lacks the work before it.
        steady.gaps = steady_gaps(report);
    }
    detail.windows = open.into_iter().map(|it| it.finish(&reader)).collect();
    detail.tree = reader.stacks.tree;
    detail.windows_of_findings =
        report.findings.iter().map(|finding| window_of(finding, report, detail)).collect();
    Ok(())
}

/// Groups the windows by read. If the source can skip to a time, windows that are far apart get
/// separate reads.
fn clusters(windows: &mut [OpenWindow], skips: bool) -> Vec<Vec<&mut OpenWindow>> {
    const FAR_PARTS: i64 = 8;
    let mut windows = Vec::from_iter(windows);
    windows.sort_by_key(|it| it.choice.offsets.start);
    let far_ns = windows.last().map_or(0, |it| it.choice.offsets.start / FAR_PARTS);
    let (mut clusters, mut end_ns) = (Vec::<Vec<_>>::new(), 0);
    for window in windows {
        let offsets = window.choice.offsets.clone();
        match clusters.last_mut().filter(|_| !skips || offsets.start - end_ns < far_ns) {
            Some(cluster) => cluster.push(window),
            None => clusters.push(vec![window]),
        }
        end_ns = offsets.end.max(end_ns);
    }
    clusters
}

#[derive(Default)]
struct Reader {
    origin_ns: i64,
    catalog: Catalog,
    stacks: Stacks,
    classes: Groups<Name, Option<KernelClass>>,
}

impl Reader {
    fn read(
        &mut self,
        mut source: impl Source,
        open: &mut [&mut OpenWindow],
    ) -> Result<(), StreamError> {
        let at = |offset_ns: Option<i64>| self.origin_ns.saturating_add(offset_ns.unwrap_or(0));
        let offsets = open.iter().map(|it| &it.choice.offsets);
        let (from_ns, until_ns) =
            (at(offsets.clone().map(|it| it.start).min()), at(offsets.map(|it| it.end).max()));
        let host = Kinds::of(&[Kind::ApiCall, Kind::Range, Kind::HostSample]);
        let mut needs = Needs::ALL;
        (needs.kinds, needs.window) = (Kinds::GPU_WORK.union(host), Span::new(from_ns, until_ns));
        source.narrow(&needs);
        let mut source = Reordered::new(source);
        while let Some(batch) = source.next_batch()? {
            batch.records.iter().for_each(|record| self.observe(record, open));
        }
        Ok(())
    }

    fn observe(&mut self, record: &Record, open: &mut [&mut OpenWindow]) {
        let Some(span) = record.span() else {
            return match record {
                Record::Frame(_) | Record::Stack(_) => self.stacks.observe(record),
                _ => self.catalog.observe(record),
            };
        };
        let (start_ns, end_ns) = (span.start_ns() - self.origin_ns, span.end_ns() - self.origin_ns);
        for window in open {
            let Choice { purpose, ref offsets, ref ranks, .. } = window.choice;
            let is_inside = match record {
                Record::Unfinished(_) => purpose == Purpose::End,
                _ => start_ns < offsets.end && end_ns >= offsets.start,
            };
            let rank = || self.catalog.process(record.process()).and_then(|it| it.rank);
            if is_inside
                && ranks.contains(&rank())
                && let Some((place, event)) = self.event(record, span, offsets.end)
            {
                window.add(record.process(), place, event);
            }
        }
    }

    fn event(&mut self, record: &Record, span: Span, last_ns: i64) -> Option<(Place, Event)> {
        let stream = |work: &Work| Place::Stream(work.device, work.stream);
        let size = |count: u64| Some(bytes(count as f64).into());
        let (place, kind, name, size) = match record {
            Record::Kernel(it) => (stream(&it.work), self.kind_of(it), it.name.clone(), shape(it)),
            Record::Memcpy(it) => {
                let name = format!("memcpy {}", it.direction).into();
                let size = format!("{}, {} to {}", size(it.bytes)?, it.source, it.destination);
                (stream(&it.work), EventKind::Transfer, name, Some(size.into()))
            }
            Record::Memset(it) => {
                (stream(&it.work), EventKind::Transfer, "memset".into(), size(it.bytes))
            }
            Record::GraphRun(it) => {
                (stream(&it.work), EventKind::Compute, "(whole graphs)".into(), None)
            }
            Record::Unfinished(it) => {
                let name = it.name.clone().unwrap_or_else(|| it.kind.label().into());
                (
                    Place::Stream(it.device?, it.stream.unwrap_or(0)),
                    EventKind::Unfinished,
                    name,
                    None,
                )
            }
            Record::Range(it) if it.kind != RangeKind::Mark => {
                let is_operator = it.kind == RangeKind::Operator;
                let kind = if is_operator { EventKind::Operator } else { EventKind::Range };
                (Place::Ranges(it.thread.0), kind, it.name.clone(), it.shapes.clone())
            }
            Record::ApiCall(it) => {
                let kind =
                    if it.kind == CallKind::Sync { EventKind::Wait } else { EventKind::Call };
                (Place::Calls(it.thread.0), kind, it.name.clone(), None)
            }
            Record::HostSample(it) => {
                (Place::Stacks(it.thread.0), EventKind::Samples, Name::default(), None)
            }
            _ => return None,
        };
        let (stack, count) = match record {
            Record::HostSample(sample) => (Some(sample.stack), sample.count.into()),
            Record::ApiCall(call) => (call.stack, 1),
            _ => (record.origin().and_then(Origin::blamed_stack), 1),
        };
        let launch = record.origin().and_then(|origin| origin.launch);
        let launch_offset_ns = launch.map(|it| it.time_ns.saturating_sub(self.origin_ns));
        let (mut offset_ns, mut duration_ns) =
            (span.start_ns() - self.origin_ns, span.duration_ns());
        if kind == EventKind::Unfinished {
            offset_ns = launch_offset_ns.unwrap_or(offset_ns).min(last_ns);
            duration_ns = last_ns.saturating_sub(offset_ns);
        }
        let stack = stack.map(|id| StackRef(self.stacks.node(Some(id))));
        Some((
            place,
            Event {
                kind,
                name,
                offset_ns,
                duration_ns,
                launch_offset_ns,
                stack,
                count,
                size,
                longest_ns: duration_ns,
            },
        ))
    }

    fn kind_of(&mut self, kernel: &Kernel) -> EventKind {
        let of_name = || KernelClass::of(&kernel.name);
        let class = match self.classes.is_full() {
            true => of_name(),
            false => *self.classes.group(&kernel.name, Name::default).get_or_insert_with(of_name),
        };
        let communicates = kernel.collective.is_some() || class == KernelClass::Communication;
        if communicates { EventKind::Communication } else { EventKind::Compute }
    }
}

fn shape(kernel: &Kernel) -> Option<Name> {
    let [grid, block] = [kernel.grid, kernel.block].map(|[x, y, z]| format!("{x}×{y}×{z}"));
    (kernel.blocks() > 0).then(|| format!("grid {grid}, block {block}").into())
}

/// A window that is being read.
struct OpenWindow {
    choice: Choice,
    window: Window,
    indices: HashMap<(ProcessId, Place), usize>,
    /// How many events were added since the window was last coarsened.
    added: usize,
}

impl OpenWindow {
    fn new(choice: Choice) -> Self {
        let window = Window {
            purpose: choice.purpose,
            offset_ns: choice.offsets.start,
            duration_ns: choice.offsets.end - choice.offsets.start,
            is_steady: choice.is_steady,
            lanes: Vec::new(),
            gpu_resolution_ns: 0,
            host_resolution_ns: 0,
            other_ranks: choice.other_ranks,
            lacks_lanes: false,
        };
        Self { choice, window, indices: HashMap::default(), added: 0 }
    }

    fn add(&mut self, process: ProcessId, place: Place, event: Event) {
        let lanes = &mut self.window.lanes;
        if lanes.len() >= MAX_LANES && !self.indices.contains_key(&(process, place)) {
            return self.window.lacks_lanes = true;
        }
        let index = *self.indices.entry((process, place)).or_insert_with(|| {
            lanes.push(Lane {
                process: String::new(),
                rank: None,
                place,
                name: None,
                events: vec![],
            });
            lanes.len() - 1
        });
        match lanes[index].events.last_mut().filter(|last| last.kind == EventKind::Unfinished) {
            // Everything queued behind the first unfinished operation is unfinished too, so show
            // one event with a count.
            Some(last) if event.kind == EventKind::Unfinished => {
                let count = last.count + 1;
                if event.offset_ns < last.offset_ns {
                    *last = event;
                }
                last.count = count;
            }
            _ => lanes[index].events.push(event),
        }
        self.added += 1;
        if self.added >= self.choice.most_events {
            self.added = 0;
            self.window.coarsen(self.choice.most_events);
        }
    }

    /// Names the lanes and keeps the busiest. Processes are in the order of the chosen ranks.
    fn finish(mut self, Reader { catalog, stacks, .. }: &Reader) -> Window {
        self.window.coarsen(self.choice.most_events);
        let mut all = Vec::from_iter(self.window.lanes.drain(..).map(Some));
        let mut processes = BTreeMap::<_, Vec<Lane>>::new();
        for ((id, place), index) in self.indices {
            let Some(mut lane) = all[index].take().filter(|it| !it.events.is_empty()) else {
                continue;
            };
            let process = catalog.process(id);
            lane.rank = process.and_then(|it| it.rank);
            lane.process = process.map(crate::diff::title).unwrap_or_default();
            lane.name = match place {
                Place::Stream(_, stream) => {
                    catalog.stream(id, stream).and_then(|it| it.name.clone())
                }
                _ => place.thread().and_then(|it| catalog.thread_name(id, ThreadId(it)).cloned()),
            };
            lane.events.sort_by_key(|event| (event.offset_ns, Reverse(event.duration_ns)));
            let order = self.choice.ranks.iter().position(|rank| *rank == lane.rank);
            processes.entry((order, process.map(|it| it.pid), id)).or_default().push(lane);
        }
        for mut lanes in processes.into_values() {
            self.window.lacks_lanes |= keep_busiest(&mut lanes, &stacks.tree);
            self.window.lanes.extend(lanes);
        }
        self.window
    }
}

/// Sorts one process's lanes and drops those beyond the limits. Returns whether an active lane was
/// dropped. Threads that only wait in a library are always dropped, and do not count as active.
fn keep_busiest(lanes: &mut Vec<Lane>, tree: &CallTree) -> bool {
    let has_user_code = |event: &Event| {
        let mut frames = event.stack.into_iter().flat_map(|stack| tree.frames(stack.0));
        frames.any(|(_, frame)| frame.owner == Owner::User)
    };
    // Each stream counts by itself, and the lanes of a thread together.
    let owner = |lane: &Lane| lane.place.thread().map_or(lane.place, Place::Calls);
    let mut weights = BTreeMap::<Place, (bool, usize)>::new();
    for lane in lanes.iter() {
        let (runs_users_code, events) = weights.entry(owner(lane)).or_default();
        match lane.place {
            Place::Stacks(_) => *runs_users_code = lane.events.iter().any(has_user_code),
            _ => *events += lane.events.len(),
        }
    }
    weights.retain(|_, weight| *weight != Default::default());
    let mut owners = crate::groups::ranked(weights.keys().copied(), |it| weights[it]);
    let mut room = [MAX_STREAMS, MAX_THREADS];
    owners.retain(|place| {
        let room = &mut room[usize::from(place.thread().is_some())];
        std::mem::replace(room, room.saturating_sub(1)) > 0
    });
    let position = |lane: &Lane| owners.iter().position(|it| *it == owner(lane));
    lanes.retain(|lane| position(lane).is_some());
    lanes.sort_by_key(|lane| (lane.place.thread().map(|_| position(lane)), lane.place));
    owners.len() < weights.len()
}
