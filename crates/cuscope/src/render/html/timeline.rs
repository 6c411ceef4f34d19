//! The overview of each GPU's activity, and the windows with their events, for `page/src/timeline.js`.

use std::collections::HashMap;

use cupti_analysis::detail::{Detail, Event, Lane, Place, Purpose, StackRef, Window};
use cupti_analysis::{GapRow, Overview, OverviewLane, Report, StepRow};
use serde_json::{Value, json};

use super::dictionary::Dictionary;
use super::packing::Parts;
use super::report::steady;

const MAX_LANES: usize = 256;
const MAX_STEPS: usize = 20_000;
/// The limit on gaps in the window around a gap, and on the untraced intervals in the overview.
const MAX_GAPS: usize = 500;
const MAX_GAPS_OF_A_STEP: usize = 4000;
const LABEL_CHARS: usize = 80;

pub(super) fn add_to(parts: &mut Parts, report: &Report, has_idle_time: bool) {
    let windows = report.detail.as_ref().map_or(&[][..], |it| &it.windows);
    parts.add("overview", 0, |_, _| overview(report, windows));
    let events = |it: &Window| it.lanes.iter().map(|lane| lane.events.len()).sum::<usize>();
    let most = windows.iter().map(events).max().unwrap_or(0).max(MAX_GAPS_OF_A_STEP);
    parts.add("timeline", most, |dictionary, most| {
        let windows = report.detail.as_deref().filter(|_| most > 0).map(|detail| {
            let mut writer = Writer { report, detail, dictionary, stacks: HashMap::new(), has_idle_time };
            Value::from_iter(windows.iter().map(|window| writer.window(window, most)))
        });
        json!({ "type": "timeline", "windows": windows.unwrap_or(json!([])), "hasIdleTime": has_idle_time })
    });
}

fn overview(report: &Report, windows: &[Window]) -> Value {
    let lanes = &report.overview.lanes;
    let finer = steady(report).map(|it| &it.overview);
    let finer = finer.filter(|it| {
        it.bucket_ns < report.overview.bucket_ns
            && it.lanes.iter().map(|it| &it.label).eq(lanes.iter().map(|it| &it.label))
    });
    let labels = lanes.iter().take(MAX_LANES);
    let untraced = report.gaps.iter().filter(|gap| gap.cause == "not_traced").take(MAX_GAPS);
    let step = |it: &StepRow| json!([it.step, it.offset_ns, it.duration_ns, it.steady]);
    json!({
        "labels": Value::from_iter(labels.map(|it| String::from_iter(it.label.chars().take(LABEL_CHARS)))),
        "all": lanes.len(),
        "layers": Value::from_iter(finer.into_iter().chain([&report.overview]).map(|it| layer(it, report))),
        "steady": report.steady_state.as_ref().filter(|it| it.start_up_ns + it.tail_ns > 0).map(|it| [it.offset_ns, it.span_ns]),
        "steps": Value::from_iter(main_steps(report, windows).take(MAX_STEPS).map(step)),
        "untraced": Value::from_iter(untraced.map(|gap| json!([gap.offset_ns, gap.duration_ns]))),
    })
}

/// The steps of the process whose typical steps the page shows.
fn main_steps<'a>(report: &'a Report, windows: &[Window]) -> impl Iterator<Item = &'a StepRow> {
    let typical = windows.iter().find_map(|window| match window.purpose {
        Purpose::TypicalStep(index) => report.steps.get(index),
        _ => None,
    });
    let process = typical.or(report.steps.first()).map(|row| row.process_id);
    report.steps.iter().filter(move |row| Some(row.process_id) == process)
}

/// For each lane, the percent of each bucket with compute alone, with compute and communication,
/// with communication alone, and with only copies and sets.
fn layer(overview: &Overview, report: &Report) -> Value {
    let percent = |ns: i64| {
        ((100.0 * ns as f64 / overview.bucket_ns as f64).round() as u8).max((ns > 0).into())
    };
    let lane = |it: &OverviewLane| {
        let alone =
            Vec::from_iter(it.compute_ns.iter().zip(&it.overlap_ns).map(|(all, both)| all - both));
        let series = [&alone, &it.overlap_ns, &it.communication_ns, &it.transfer_ns];
        Value::from_iter(series.map(|times| Value::from_iter(times.iter().copied().map(percent))))
    };
    json!({
        "startNs": overview.start_ns - report.origin_ns,
        "bucketNs": overview.bucket_ns,
        "lanes": Value::from_iter(overview.lanes.iter().take(MAX_LANES).map(lane)),
    })
}

struct Writer<'a, 'b> {
    report: &'a Report,
    detail: &'a Detail,
    dictionary: &'a mut Dictionary<'b>,
    stacks: HashMap<StackRef, Option<usize>>,
    has_idle_time: bool,
}

impl Writer<'_, '_> {
    fn window(&mut self, window: &Window, most: usize) -> Value {
        let (report, mut window) = (self.report, window.clone());
        window.coarsen(most);
        let purpose = match window.purpose {
            Purpose::TypicalStep(index) => report.steps.get(index).map(|row| {
                json!({ "type": "step", "step": row.step, "kind": self.dictionary.optional(&row.kind),
                        "ns": row.duration_ns, "rank": row.rank })
            }),
            Purpose::Gap(index) => report.gaps.get(index).map(|row| json!({ "type": "gap", "gap": self.gap(row) })),
            Purpose::LateCollective(index) => report.collectives.get(index).map(|row| {
                json!({ "type": "collective", "name": self.dictionary.text(&row.operation),
                        "rank": row.late_rank, "ns": row.late_ns })
            }),
            Purpose::End => Some(json!({ "type": "end" })),
            _ => None,
        };
        let times = window.offset_ns..window.offset_ns + window.duration_ns;
        let is_shown = |gap: &&GapRow| {
            gap.offset_ns < times.end
                && gap.offset_ns + gap.duration_ns > times.start
                && window.lanes.iter().any(|lane| lane.rank == gap.rank)
        };
        let room =
            if matches!(window.purpose, Purpose::Gap(_)) { MAX_GAPS } else { MAX_GAPS_OF_A_STEP };
        let mut shown = report
            .gaps
            .iter()
            .filter(|gap| self.has_idle_time && is_shown(gap))
            .collect::<Vec<_>>();
        let rest = shown.split_off(room.min(most).min(shown.len()));
        // The view itself has only the longest gaps of a long trace.
        let unlisted =
            report.gaps.last().filter(|_| self.has_idle_time && report.gaps.len() >= GapRow::MOST);
        let gap_resolution_ns = rest.first().copied().or(unlisted).map_or(0, |gap| gap.duration_ns);
        let gaps = Value::from_iter(shown.into_iter().map(|gap| self.gap(gap)));
        let lanes = window.lanes.iter().filter(|lane| !lane.events.is_empty());
        json!({
            "purpose": purpose.unwrap_or(json!({ "type": "middle" })),
            "at": window.offset_ns,
            "ns": window.duration_ns,
            "isSteady": window.is_steady,
            "gpuResolutionNs": window.gpu_resolution_ns,
            "hostResolutionNs": window.host_resolution_ns,
            "gapResolutionNs": gap_resolution_ns,
            "otherRanks": window.other_ranks,
            "lacksLanes": window.lacks_lanes,
            "gaps": gaps,
            "lanes": Value::from_iter(lanes.map(|lane| self.lane(lane))),
        })
    }

    fn gap(&mut self, it: &GapRow) -> Value {
        json!({
            "at": it.offset_ns,
            "ns": it.duration_ns,
            "rank": it.rank,
            "device": it.device,
            "cause": it.cause,
            "basis": it.basis,
            "line": self.dictionary.line_of_row((&it.file, it.line), (&it.function, &it.source)),
            "inside": self.dictionary.optional(&it.inside),
            "before": self.dictionary.symbol(&it.before),
            "after": self.dictionary.symbol(&it.after),
        })
    }

    /// Writes a lane's events as one array for each field, with each start relative to the previous
    /// one. That compresses well.
    fn lane(&mut self, lane: &Lane) -> Value {
        let (place, device, id) = match lane.place {
            Place::Stream(device, stream) => ("stream", Some(device), Some(stream.into())),
            Place::Ranges(thread) => ("ranges", None, Some(thread)),
            Place::Stacks(thread) => ("stacks", None, Some(thread)),
            other => ("calls", None, other.thread()),
        };
        let Self { dictionary, stacks, detail, .. } = self;
        let column =
            |cell: &mut dyn FnMut(&Event) -> Value| Value::from_iter(lane.events.iter().map(cell));
        let mut last_ns = 0;
        json!({
            "process": dictionary.text(&lane.process.as_str().into()),
            "rank": lane.rank,
            "place": place,
            "device": device,
            "id": id.map(|id| id.to_string()),
            "name": dictionary.optional(&lane.name),
            "kinds": column(&mut |it| it.kind.label().into()),
            "names": column(&mut |it| match device {
                Some(_) if !it.name.is_empty() => dictionary.symbol(&it.name).into(),
                _ => dictionary.text(&it.name).into(),
            }),
            "starts": column(&mut |it| (it.offset_ns - std::mem::replace(&mut last_ns, it.offset_ns)).into()),
            "lengths": column(&mut |it| it.duration_ns.into()),
            "delays": column(&mut |it| it.launch_offset_ns.map(|ns| it.offset_ns.saturating_sub(ns)).into()),
            "counts": column(&mut |it| it.count.into()),
            "sizes": column(&mut |it| dictionary.optional(&it.size).into()),
            "stacks": column(&mut |it| {
                let known = |stack| *stacks.entry(stack).or_insert_with(|| dictionary.stack(&detail.frames(stack)));
                it.stack.and_then(known).into()
            }),
        })
    }
}
