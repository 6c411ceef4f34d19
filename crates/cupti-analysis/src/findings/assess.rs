//! Decides which findings are large enough to report, and predicts what fixing each would gain.
//!
//! A finding is reported if all of these hold:
//!
//! - It wastes at least its kind's threshold share of the GPUs' time.
//! - It wastes at least [`MIN_WASTED_NS`].
//! - Its fix is predicted to gain at least [`MIN_GAIN`] of the untraced program's time.
//!
//! For example, slow matmuls may take 20% of the time in a program whose GPU mostly waits for the
//! host. Faster kernels would only make the GPU wait longer, so that finding is not reported.

use std::collections::BTreeMap;

use foldhash::HashSet;

use super::causes::BLOCKING;
use super::gain::{self, Fix, Launched, Model, Scope, SlowReason};
use super::stack_times::{Category, by_line};
use super::straggler::Stragglers;
use super::{FindingKind, Gpu, Inputs, WasteSummary, callers};
use crate::blame::Weights;
use crate::call_tree::Node;
use crate::units::{ratio, total};

use FindingKind::*;

/// Less wasted time than this is not reported, however short the trace.
const MIN_WASTED_NS: i64 = 100_000;
/// A finding is not reported if its fix gains less than this share of the untraced program's time.
const MIN_GAIN: f64 = 0.03;
/// A program has "many syncs" if it has this number in each step.
const MANY_SYNCS: usize = 16;
/// It also has many if it has [`MANY_SYNCS`] in all, and at most this number of launches per sync.
const FEW_LAUNCHES: usize = 16;
/// How many functions one `unfused` finding names.
const MAX_FUNCTIONS: usize = 3;
/// A finding names a rank if that rank has this share of the finding's time.
const OWN_RANK_SHARE: f64 = 2.0 / 3.0;

/// A finding's figures.
pub(super) struct Assessment {
    pub kind: FindingKind,
    pub at_stake_ns: i64,
    pub share: f64,
    /// The index of the GPU that wastes most time. The prediction is made for that GPU.
    pub gpu: usize,
    pub rank: Option<u32>,
    /// How many steady steps that GPU's process has.
    pub steps: Option<u64>,
    /// Whether the predicted gain requires the waits on other lines to be removed too.
    pub needs_other_waits_removed: bool,
    /// The mean steady step as it was recorded.
    pub traced_step_ns: Option<i64>,
    pub step_ns: Option<i64>,
    pub predicted_step_ns: Option<i64>,
}

/// The models of the GPUs, each made when it is first needed.
#[derive(Default)]
struct Models(BTreeMap<usize, Model>);

impl Models {
    fn of(&mut self, gpu: usize, gpus: &[Gpu], summary: &WasteSummary) -> &Model {
        let it = &summary.gpus[gpu];
        let make = || Model::new(&gpus[gpu].program, it.from_ns, it.busy_ns, it.span_ns);
        self.0.entry(gpu).or_insert_with(make)
    }
}

pub(super) fn assess(inputs: &mut Inputs, stragglers: &Stragglers) -> Vec<Assessment> {
    let mut models = Models::default();
    keep_worst_functions(inputs);
    BLOCKING.into_iter().for_each(|kind| move_short_gaps_to(kind, inputs, &mut models));
    discount_tracing(inputs, &mut models);
    put_many_syncs_first(inputs);
    FindingKind::ALL
        .into_iter()
        .filter_map(|kind| assess_kind(kind, inputs, stragglers, &mut models))
        .collect()
}

/// Limits `unfused` to the function with most wasted time, and any with at least half as much. One
/// fix fuses only the kernels of one function, so the others would overstate the gain.
fn keep_worst_functions(inputs: &mut Inputs) {
    let tree = inputs.tree;
    let stacks = inputs.stack_times.of(Category::Wasted(Unfused));
    let functions = stacks.iter().map(|&(node, time_ns)| (callers::function(node, tree), time_ns));
    let mut worst = Weights::from_iter(functions).ranked();
    let Some(&(_, most_ns)) = worst.first() else { return };
    worst.truncate(MAX_FUNCTIONS);
    worst.retain(|(_, time_ns)| *time_ns >= most_ns / 2);
    let is_kept = |node: &Node| {
        let function = callers::function(*node, tree);
        worst.iter().any(|(it, _)| *it == function)
    };
    let kept = HashSet::from_iter(stacks.iter().map(|(node, _)| *node).filter(is_kept));
    let moved = inputs.stack_times.move_to(Category::OtherChains, |category, node| {
        category == Category::Wasted(Unfused) && !kept.contains(&node)
    });
    for (gpu, _, time_ns) in moved {
        inputs.summary.remove_time(gpu, Unfused, time_ns);
    }
}

/// Moves to `kind` the short gaps that would disappear without its blocking calls.
///
/// A short wait costs more than its own duration: it empties the launch queue, so the GPU then has
/// to wait for each following launch. Say that syncs are blamed for 4% of the time, but a replay
/// without them is 12% faster. The other 8% then move from `launch_bound` to `blocking_syncs`.
fn move_short_gaps_to(kind: FindingKind, inputs: &mut Inputs, models: &mut Models) {
    let Some(worst) = inputs.summary.worst_gpu(kind) else { return };
    let it = &inputs.summary.gpus[worst];
    let (share, short_share) = (it.share(kind), it.share(LaunchBound));
    if short_share < MIN_GAIN {
        return;
    }
    let model = models.of(worst, &inputs.gpus, &inputs.summary);
    let Some(gain) = model.traced_gain(&choose_fix(kind, inputs, model)) else { return };
    if gain < kind.threshold() {
        return;
    }
    // Only the worst GPU is replayed. The same factor is assumed for the others.
    let factor = (gain / share - 1.0).max(0.0);
    for gpu in 0..inputs.gpus.len() {
        let wasted = inputs.summary.gpus[gpu].wasted;
        let moved_ns = ((wasted[kind] as f64 * factor) as i64).min(wasted[LaunchBound]);
        inputs.summary.move_time(gpu, LaunchBound, kind, moved_ns);
    }
}

/// Reduces `launch_bound` to the share that it would have in the untraced program, because our
/// tracer lengthens every short gap.
fn discount_tracing(inputs: &mut Inputs, models: &mut Models) {
    let worst = inputs
        .summary
        .worst_gpu(LaunchBound)
        .filter(|it| inputs.gpus[*it].program.overhead.is_ours);
    let Some(worst) = worst else { return };
    let own = &inputs.summary.gpus[worst];
    let share = own.share(LaunchBound);
    if share < LaunchBound.threshold() {
        return;
    }
    let untraced = models.of(worst, &inputs.gpus, &inputs.summary).untraced_share();
    // The time that tracing adds to graph launches has already been left out of all findings.
    let added =
        (1.0 - untraced - ratio(inputs.summary.graph_tracing_ns, inputs.summary.span_ns)).max(0.0);
    let kept = ((share - added) / (1.0 - added) / share).clamp(0.0, 1.0);
    for gpu in 0..inputs.gpus.len() {
        let wasted_ns = inputs.summary.gpus[gpu].wasted[LaunchBound];
        inputs.summary.remove_time(gpu, LaunchBound, (wasted_ns as f64 * (1.0 - kept)) as i64);
    }
}

/// Ranks `blocking_syncs` above `launch_bound` in a program with many syncs.
///
/// The usual fix for slow launches is a CUDA graph, and a graph cannot be captured across a sync.
/// So the syncs have to be fixed first. This applies if both of these hold:
///
/// - There are 16 syncs or more in each step, or there are that many in all and one for every 16
///   launches.
/// - The syncs waste at least a third as much time as the launches.
///
/// Just enough time is then moved to put the syncs first: 10 ms of syncs and 24 ms of launches
/// become a little over and a little under 17 ms.
fn put_many_syncs_first(inputs: &mut Inputs) {
    let Some(worst) = inputs.summary.worst_gpu(BlockingSyncs) else { return };
    let (program, own) = (&inputs.gpus[worst].program, &inputs.summary.gpus[worst]);
    let syncs =
        program.calls.iter().filter(|call| call.reason == SlowReason::Blocks(BlockingSyncs));
    let times =
        Vec::from_iter(syncs.map(|call| call.span.start_ns()).filter(|ns| *ns >= own.from_ns));
    let Some((first_ns, last_ns)) = times.iter().min().zip(times.iter().max()) else { return };
    let step_ns = gain::mean_step_time(program).map_or(0.0, |(_, step_ns)| step_ns);
    let each_step =
        times.len() as f64 * (step_ns / last_ns.saturating_sub(*first_ns).max(1) as f64).min(1.0);
    let is_between = |work: &&Launched| (*first_ns..*last_ns).contains(&work.queued_ns);
    let launches = program.works.iter().filter(is_between).count();
    let are_many = each_step >= MANY_SYNCS as f64
        || (times.len() >= MANY_SYNCS && launches <= times.len() * FEW_LAUNCHES);
    if !are_many || own.share(BlockingSyncs) < own.share(LaunchBound) / 3.0 {
        return;
    }
    for gpu in 0..inputs.gpus.len() {
        let wasted = inputs.summary.gpus[gpu].wasted;
        let lead_ns = wasted[LaunchBound].saturating_sub(wasted[BlockingSyncs]);
        if lead_ns >= 0 {
            inputs.summary.move_time(gpu, LaunchBound, BlockingSyncs, lead_ns / 2 + 1);
        }
    }
}

/// Chooses the smallest fix for `kind` that achieves most of the possible gain.
///
/// For syncs and pageable copies:
///
/// - If one line has more than half of the time, the fix covers that line and any other line that
///   has more than a quarter. Otherwise it covers all calls of the kind.
/// - Removing one wait may only move it to the next line that blocks. So if removing every sync and
///   pageable copy gains over 1.5 times as much, the fix is to remove them all.
fn choose_fix<'a>(kind: FindingKind, inputs: &Inputs<'a>, model: &Model) -> Fix<'a> {
    let stacks = inputs.stack_times.of(Category::Wasted(kind));
    let fix = |scope| Fix { kind, scope };
    match kind {
        Unfused => fix(Scope::Stacks(stacks.into_iter().map(|(node, _)| node).collect())),
        BlockingSyncs | PageableCopies => {
            let all_ns = total(stacks.iter().map(|(_, time_ns)| *time_ns));
            let lines = by_line(&stacks, inputs.tree);
            let has_main = lines.first().is_some_and(|it| it.1 > all_ns / 2);
            let notable = lines.into_iter().filter(|it| it.1 > all_ns / 4).map(|it| it.0).collect();
            let own = fix(if has_main { Scope::Lines(notable, inputs.tree) } else { Scope::Kind });
            let Some(gain) = model.traced_gain(&own) else { return own };
            let (summary, every) = (&inputs.summary, fix(Scope::EveryWait));
            let share =
                |kind| summary.worst_gpu(kind).map_or(0.0, |it| summary.gpus[it].share(kind));
            // The time that the other kind of wait wastes by itself is not this finding's gain.
            let other = if kind == BlockingSyncs { PageableCopies } else { BlockingSyncs };
            let joint = model.traced_gain(&every).unwrap_or(0.0) - share(other);
            if joint > 1.5 * gain { every } else { own }
        }
        _ => fix(Scope::Kind),
    }
}

fn assess_kind(
    kind: FindingKind,
    inputs: &Inputs,
    stragglers: &Stragglers,
    models: &mut Models,
) -> Option<Assessment> {
    let summary = &inputs.summary;
    let mut at_stake_ns = summary.wasted[kind];
    // One slow GPU delays a whole job, so the threshold for throttling has already been applied to
    // each GPU's own time.
    let threshold = if kind == Throttled { 0.0 } else { kind.threshold() };
    let is_notable = |ns| ratio(ns, summary.span_ns) >= threshold && ns >= MIN_WASTED_NS;
    let gpu = summary.worst_gpu(kind).filter(|_| is_notable(at_stake_ns))?;
    let (own, model) = (&summary.gpus[gpu], models.of(gpu, &inputs.gpus, summary));
    let (share, untraced) = (own.share(kind), model.untraced_share());
    let fix = choose_fix(kind, inputs, model);
    let replayed = || model.gain(&fix);
    // Overlapping hides at most as much time as there is compute. With little compute the advice is
    // to transfer less, and that limit does not apply.
    let hidden = if own.can_overlap(kind) { ratio(own.compute_ns, own.span_ns) } else { 1.0 };
    let gain = match kind {
        LaunchBound if summary.graph_gaps_ns > at_stake_ns / 2 => None,
        LaunchBound | BlockingSyncs | PageableCopies | Allocations => replayed(),
        SlowMatmul | Unfused | LowOccupancy => replayed().map(|it| it.min(share)),
        TransferBound => Some(replayed().unwrap_or(share).min(share).min(hidden)),
        ExposedCommunication => Some(share.min(hidden)),
        Straggler => stragglers.most_gain_ns().map(|it| ratio(it, own.span_ns).min(share)),
        HostPauses | HeldBack | PageFaults | Hang | Throttled => None,
    };
    let gain = gain.unwrap_or(share).min(untraced).min(summary.max_job_gain(gpu, kind));
    if matches!(kind, SlowMatmul | Unfused | TransferBound) {
        // Faster work gains nothing while the GPU waits for the host, so only the part that the
        // replay gains is counted.
        at_stake_ns = (at_stake_ns as f64 * (gain / untraced / share).min(1.0)).round() as i64;
    }
    if !is_notable(at_stake_ns) || gain / untraced < MIN_GAIN {
        return None;
    }
    let mean_step_time = gain::mean_step_time(&inputs.gpus[gpu].program);
    let step = |share: f64| mean_step_time.map(|(_, step_ns)| (step_ns * share).round() as i64);
    // The idle time may lie outside the steps. Removing it cannot make a step shorter than its GPU
    // work.
    let is_idle_time = matches!(kind, HostPauses | HeldBack);
    let floor_ns =
        if is_idle_time { gain::busy_ns(inputs.gpus[gpu].program.steps, own.busy_ns) } else { 0 };
    let rank = inputs.gpus[gpu].rank;
    let of_rank = inputs.gpus.iter().zip(&summary.gpus).filter(|(it, _)| it.rank == rank);
    let rank_ns = total(of_rank.map(|(_, it)| it.wasted[kind]));
    Some(Assessment {
        kind,
        at_stake_ns,
        share: ratio(at_stake_ns, summary.span_ns),
        gpu,
        rank: rank.filter(|_| ratio(rank_ns, summary.wasted[kind]) >= OWN_RANK_SHARE),
        steps: mean_step_time.map(|(count, _)| count),
        needs_other_waits_removed: fix.needs_other_waits_removed(),
        traced_step_ns: step(1.0),
        step_ns: step(untraced),
        predicted_step_ns: step(untraced - gain).max(step(untraced).map(|it| it.min(floor_ns))),
    })
}
