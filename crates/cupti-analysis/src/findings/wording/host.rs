//! The texts of the findings about idle time that no blocking call explains.

use cupti_records::Name;

use super::{FindingText, describe_line, quoted, time};
use crate::blame::Weights;
use crate::findings::callers::{self, Activity};
use crate::findings::{Category, FindingKind, Inputs, locate};
use crate::units::{self, counted, percent, ratio, total};

/// A program counts as using graphs already if this share of its work comes from them.
const GRAPH_SHARE: f64 = 0.1;

pub(super) fn launch_bound(inputs: &Inputs) -> FindingText {
    let summary = &inputs.summary;
    let idle_ns = summary.wasted[FindingKind::LaunchBound];
    let gaps_ns = summary.short_gaps_ns;
    let mut text = format!(
        "The GPU is idle {} of the time. Its work lasts {} on average, with {} of {} between.",
        percent(1.0 - ratio(summary.busy_ns, summary.span_ns)),
        units::duration(summary.busy_ns as f64 / summary.work.max(1) as f64),
        counted(summary.short_gaps, "gap", "gaps"),
        units::duration(gaps_ns as f64 / summary.short_gaps.max(1) as f64),
    );
    if summary.short_host_ns > 0 {
        let late = percent(ratio(summary.short_host_ns, gaps_ns));
        text += &format!(" For {late} of that time the next launch had not been made.");
    }
    let replayed = summary.graph_work as f64 / summary.work.max(1) as f64;
    if replayed >= GRAPH_SHARE {
        text += &format!(" {} of the work is replayed from graphs already.", percent(replayed));
    }
    let stacks = inputs.stack_times.of(Category::Wasted(FindingKind::LaunchBound));
    let updates = stacks.iter().filter(|(node, _)| callers::is_optimizer(*node, inputs.tree));
    let next_step = if total(updates.map(|it| it.1)) > total(stacks.iter().map(|it| it.1)) / 2 {
        "Update all parameters in a few launches: give the optimizer fused=True."
    } else if replayed < GRAPH_SHARE && summary.wasted[FindingKind::BlockingSyncs] >= idle_ns {
        "Fix the syncs first, since a CUDA graph cannot hold one. Then use graphs, fuse kernels \
         (torch.compile) or raise the batch size."
    } else if replayed < GRAPH_SHARE {
        "Launch less often: use CUDA graphs, fuse kernels (torch.compile) or raise the batch size. \
         --view idle shows where."
    } else if summary.graph_gaps_ns > idle_ns / 2 {
        "Run fewer, longer kernels: fuse them (torch.compile) or raise the batch size."
    } else {
        "Do less on the host between the replays, or raise the batch size. --view idle shows where."
    };
    let words =
        FindingText::new("Launch-bound: the GPU idles between short kernels", text, next_step);
    FindingText {
        range: idle_range(inputs),
        ..words.at(&locate::enclosing(FindingKind::LaunchBound, inputs), inputs)
    }
}

/// The range that holds more than half of all idle time.
fn idle_range(inputs: &Inputs) -> Option<Name> {
    let rows = inputs.report.idle.iter().map(|row| (row.range.clone(), row.idle_ns));
    let ranges = Weights::from_iter(rows);
    let all_ns = ranges.total();
    ranges.heaviest().filter(|(_, idle_ns)| *idle_ns > all_ns / 2)?.0
}

pub(super) fn host_gaps(inputs: &Inputs) -> FindingText {
    let place = locate::enclosing(FindingKind::HostPauses, inputs);
    let has_lines = place.main.is_some() || !place.heaviest.is_empty();
    let host_gaps = &inputs.summary.host_gaps;
    let longest = host_gaps.iter().max_by_key(|(_, (_, gap_ns))| *gap_ns);
    let range =
        longest.and_then(|(range, (_, gap_ns))| Some((inputs.ranges.name(*range)?, *gap_ns)));
    let activity = main_activity(inputs).or_else(|| {
        let wasted_ns = inputs.summary.wasted[FindingKind::HostPauses];
        let (name, gap_ns) = range.as_ref().filter(|it| it.1 > wasted_ns / 2)?;
        Some((Activity::of_range(name)?, *gap_ns))
    });

    let mut text = match activity {
        Some((activity, idle_ns)) => {
            format!("The GPU idles for {} while {}", time(idle_ns), describe_activity(activity))
        }
        None => {
            let count = total(host_gaps.values().map(|(count, _)| *count));
            format!("{} of 1 ms or more", counted(count, "gap", "gaps"))
        }
    };
    text += &match &range {
        Some((name, gap_ns)) => format!(", above all in {} ({}).", quoted(name), time(*gap_ns)),
        None if has_lines => ".".into(),
        None => {
            ", mostly outside any range. An NVTX range around host work gives it a name.".into()
        }
    };
    let next_step = match activity {
        Some((activity, _)) => advice_for(activity),
        None if has_lines => {
            "Do that work less often or faster, or overlap it with the GPU's in another thread or \
             process. --view gaps lists the gaps."
        }
        None => {
            "Profile the host there, and overlap that work (loading data, say) with the GPU's. \
             --view idle shows where."
        }
    };
    let words = FindingText::new("Host gaps: the GPU is given nothing to do", text, next_step);
    let mut words = FindingText { range: range.map(|(name, _)| name), ..words.at(&place, inputs) };
    if activity.is_none() && inputs.has_samples {
        let frame = locate::library_line(FindingKind::HostPauses, inputs);
        words.evidence.extend(frame.and_then(|it| {
            let place = inputs.report.paths.with_line(it.file.as_ref()?, it.line);
            Some(format!(
                " Beneath that, the host is mostly in {} ({place}).",
                quoted(&it.function)
            ))
        }));
    }
    if has_lines && !inputs.has_samples {
        words.evidence += " With no samples of the host, a gap has the line of the launch that ends \
                           it: the cause is in the code before that.";
    }
    if let Some((Activity::LoadingWithoutWorkers, _)) = activity {
        let reader = locate::data_loader_caller(inputs)
            .filter(|line_share| Some(line_share.line) != words.line);
        words.evidence.extend(
            reader.map(|it| format!(" The loader is read at {}.", describe_line(&it, inputs))),
        );
    }
    words
}

/// The activity that takes more than half of the host gaps' time, if there is one, and its time.
fn main_activity(inputs: &Inputs) -> Option<(Activity, i64)> {
    let stacks = inputs.stack_times.of(Category::Wasted(FindingKind::HostPauses));
    let activities =
        Weights::from_iter(stacks.iter().map(|&(node, ns)| (Activity::of(node, inputs.tree), ns)));
    let all_ns = activities.total();
    let (activity, idle_ns) = activities.heaviest().filter(|it| it.1 > all_ns / 2)?;
    // A gap during a checkpoint is counted twice by stack: for the blocking call before it, and for
    // what the host ran next. So the time is scaled to the finding's total.
    let counted = ratio(inputs.summary.wasted[FindingKind::HostPauses], all_ns).min(1.0);
    Some((activity?, (idle_ns as f64 * counted) as i64))
}

fn describe_activity(activity: Activity) -> &'static str {
    match activity {
        Activity::LoadingWithoutWorkers => "a data loader with no workers makes the next batch",
        Activity::WaitingForWorkers => "the host waits for its data loader's workers",
        Activity::StartingWorkers => "a data loader starts and stops its workers",
        Activity::CollectingOnRequest => "gc.collect() runs Python's garbage collection",
        Activity::CollectingAutomatically => "Python's garbage collection runs",
        Activity::Saving => "a checkpoint is copied and written",
        Activity::Compiling => "code is compiled",
        Activity::Sleeping => "the host sleeps",
    }
}

fn advice_for(activity: Activity) -> &'static str {
    match activity {
        Activity::LoadingWithoutWorkers => {
            "Give the DataLoader workers (num_workers), enough to make batches as fast as the GPU \
             takes them."
        }
        Activity::WaitingForWorkers => {
            "The workers cannot keep up: raise num_workers if there are cores to spare, or make each \
             sample cheaper."
        }
        Activity::StartingWorkers => "Keep the workers between epochs: persistent_workers=True.",
        Activity::CollectingOnRequest => {
            "Do not collect garbage in the loop, or do it far less often."
        }
        Activity::CollectingAutomatically => {
            "Call gc.freeze() after setting up, or raise gc.set_threshold(). The line is only where \
             the garbage collection struck."
        }
        Activity::Saving => {
            "Save less often, or in the background (torch.distributed.checkpoint.async_save)."
        }
        Activity::Compiling => {
            "At start-up that is paid once: record more steps, or leave it out with --from. If it \
             recurs, keep shapes the same by padding. TORCH_LOGS=recompiles and JAX_LOG_COMPILES=1 \
             say what changed."
        }
        Activity::Sleeping => "Do not sleep in the loop, or wait in another thread.",
    }
}

pub(super) fn held_back(inputs: &Inputs) -> FindingText {
    FindingText::new(
        "Held back: the GPU idles though work is queued",
        "Work that had been launched waited for 100 µs or more on a GPU that ran nothing of this \
         trace. The host was not late."
            .into(),
        "Look for work that the trace lacks (another process on the card), a wait on another GPU, \
         or a host callback. --view idle shows where.",
    )
    .at(&locate::innermost(FindingKind::HeldBack, inputs), inputs)
}
