//! Decides which findings are worth reporting, and what mending each would gain.

use std::collections::BTreeMap;

use foldhash::HashSet;

use super::causes::BLOCKING;
use super::gain::{self, Fix, Launched, Model, Scope, SlowReason};
use super::stack_times::{Category, by_line};
use super::straggler::Culprits;
use super::{FindingKind, Gpu, Inputs, WasteSummary, callers};
use crate::blame::Weights;
use crate::call_tree::Node;
use crate::units::{ratio, total};

use FindingKind::*;

/// Less than this is not worth mending, however short the trace.
const MIN_STAKE_NS: i64 = 100_000;
/// A fix that gains less of the untraced program's time is not advised.
const MIN_GAIN: f64 = 0.03;
/// Syncs are many from this number in a step.
const MANY_SYNCS: usize = 16;
/// They are also many if there is one for every so many launches.
const FEW_LAUNCHES: usize = 16;
/// How many functions one `unfused` finding names.
const MAX_FUNCTIONS: usize = 3;
/// A rank that has this much of a finding's time is the finding's rank.
const OWN_RANK_SHARE: f64 = 2.0 / 3.0;

/// A finding's figures.
pub(super) struct Weighed {
    pub kind: FindingKind,
    pub at_stake_ns: i64,
    pub share: f64,
    /// The index of the GPU with most at stake, which the prediction is made for.
    pub gpu: usize,
    pub rank: Option<u32>,
    /// How many steady steps that GPU's process has.
    pub steps: Option<u64>,
    /// Whether the gain needs the waits of other lines to go too.
    pub takes_other_waits: bool,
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

pub(super) fn weigh(inputs: &mut Inputs, culprits: &Culprits) -> Vec<Weighed> {
    let mut models = Models::default();
    keep_worst_functions(inputs);
    BLOCKING.into_iter().for_each(|kind| claim_short_gaps(kind, inputs, &mut models));
    discount_tracing(inputs, &mut models);
    put_many_syncs_first(inputs);
    FindingKind::ALL
        .into_iter()
        .filter_map(|kind| weigh_kind(kind, inputs, culprits, &mut models))
        .collect()
}

/// One fix fuses the chains of one function. So the finding is about the function that has most, and
/// any that have at least half as much.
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
        inputs.summary.release(gpu, Unfused, time_ns);
    }
}

/// A short wait costs more than its own length: it empties the queue, so that the GPU then waits for
/// every launch. The short gaps that would close without the calls of `kind` are theirs.
fn claim_short_gaps(kind: FindingKind, inputs: &mut Inputs, models: &mut Models) {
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
    // Other GPUs are taken to lose as much for each nanosecond that they wait.
    let factor = (gain / share - 1.0).max(0.0);
    for gpu in 0..inputs.gpus.len() {
        let wasted = inputs.summary.gpus[gpu].wasted;
        let claimed_ns = ((wasted[kind] as f64 * factor) as i64).min(wasted[LaunchBound]);
        inputs.summary.transfer(gpu, LaunchBound, kind, claimed_ns);
    }
}

/// Our tracer lengthens every short gap. So `launch_bound` gets the share that it would have of the
/// untraced program's time.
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
    // What tracing adds to graph launches is in no finding already.
    let added =
        (1.0 - untraced - ratio(inputs.summary.graph_tracing_ns, inputs.summary.span_ns)).max(0.0);
    let kept = ((share - added) / (1.0 - added) / share).clamp(0.0, 1.0);
    for gpu in 0..inputs.gpus.len() {
        let stake_ns = inputs.summary.gpus[gpu].wasted[LaunchBound];
        inputs.summary.release(gpu, LaunchBound, (stake_ns as f64 * (1.0 - kept)) as i64);
    }
}

/// No graph can be captured across a sync. So many syncs that hold up the GPU have to be mended
/// before the launches, and they take as much of the short gaps as puts them first.
fn put_many_syncs_first(inputs: &mut Inputs) {
    let Some(worst) = inputs.summary.worst_gpu(BlockingSyncs) else { return };
    let (program, own) = (&inputs.gpus[worst].program, &inputs.summary.gpus[worst]);
    let syncs =
        program.calls.iter().filter(|call| call.reason == SlowReason::Blocks(BlockingSyncs));
    let times =
        Vec::from_iter(syncs.map(|call| call.span.start_ns()).filter(|ns| *ns >= own.from_ns));
    let Some((first_ns, last_ns)) = times.iter().min().zip(times.iter().max()) else { return };
    let step_ns = gain::pace(program).map_or(0.0, |(_, step_ns)| step_ns);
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
            inputs.summary.transfer(gpu, LaunchBound, BlockingSyncs, lead_ns / 2 + 1);
        }
    }
}

/// The smallest fix for `kind` that gains most of what there is to gain.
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
            // What the other kind of wait costs by itself is not this finding's to gain.
            let other = if kind == BlockingSyncs { PageableCopies } else { BlockingSyncs };
            let joint = model.traced_gain(&every).unwrap_or(0.0) - share(other);
            if joint > 1.5 * gain { every } else { own }
        }
        _ => fix(Scope::Kind),
    }
}

fn weigh_kind(
    kind: FindingKind,
    inputs: &Inputs,
    culprits: &Culprits,
    models: &mut Models,
) -> Option<Weighed> {
    let summary = &inputs.summary;
    let mut at_stake_ns = summary.wasted[kind];
    // One slow GPU holds up a whole job, so throttling was held to that GPU's own time.
    let threshold = if kind == Throttled { 0.0 } else { kind.threshold() };
    let is_notable = |ns| ratio(ns, summary.span_ns) >= threshold && ns >= MIN_STAKE_NS;
    let gpu = summary.worst_gpu(kind).filter(|_| is_notable(at_stake_ns))?;
    let (own, model) = (&summary.gpus[gpu], models.of(gpu, &inputs.gpus, summary));
    let (share, untraced) = (own.share(kind), model.untraced_share());
    let fix = choose_fix(kind, inputs, model);
    let replayed = || model.gain(&fix);
    // An overlap hides no more than there is compute. With little of that, the fix is to move less.
    let hidden = if own.can_overlap(kind) { ratio(own.compute_ns, own.span_ns) } else { 1.0 };
    let gain = match kind {
        LaunchBound if summary.graph_gaps_ns > at_stake_ns / 2 => None,
        LaunchBound | BlockingSyncs | PageableCopies | Allocations => replayed(),
        SlowMatmul | Unfused | LowOccupancy => replayed().map(|it| it.min(share)),
        TransferBound => Some(replayed().unwrap_or(share).min(share).min(hidden)),
        ExposedCommunication => Some(share.min(hidden)),
        Straggler => culprits.most_gain_ns().map(|it| ratio(it, own.span_ns).min(share)),
        HostPauses | HeldBack | PageFaults | Hang | Throttled => None,
    };
    let gain = gain.unwrap_or(share).min(untraced).min(summary.slack(gpu, kind));
    if matches!(kind, SlowMatmul | Unfused | TransferBound) {
        // Shorter work gains nothing while the GPU waits for the host.
        at_stake_ns = (at_stake_ns as f64 * (gain / untraced / share).min(1.0)).round() as i64;
    }
    if !is_notable(at_stake_ns) || gain / untraced < MIN_GAIN {
        return None;
    }
    let pace = gain::pace(&inputs.gpus[gpu].program);
    let step = |share: f64| pace.map(|(_, step_ns)| (step_ns * share).round() as i64);
    // Idle time may lie outside the steps, and removing it leaves their work.
    let is_idle_time = matches!(kind, HostPauses | HeldBack);
    let floor_ns =
        if is_idle_time { gain::busy_ns(inputs.gpus[gpu].program.steps, own.busy_ns) } else { 0 };
    let rank = inputs.gpus[gpu].rank;
    let of_rank = inputs.gpus.iter().zip(&summary.gpus).filter(|(it, _)| it.rank == rank);
    let rank_ns = total(of_rank.map(|(_, it)| it.wasted[kind]));
    Some(Weighed {
        kind,
        at_stake_ns,
        share: ratio(at_stake_ns, summary.span_ns),
        gpu,
        rank: rank.filter(|_| ratio(rank_ns, summary.wasted[kind]) >= OWN_RANK_SHARE),
        steps: pace.map(|(count, _)| count),
        takes_other_waits: fix.takes_other_waits(),
        traced_step_ns: step(1.0),
        step_ns: step(untraced),
        predicted_step_ns: step(untraced - gain).max(step(untraced).map(|it| it.min(floor_ns))),
    })
}
