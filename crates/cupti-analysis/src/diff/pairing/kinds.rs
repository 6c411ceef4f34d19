//! Pairs the kinds of step of two processes by what they run, and gives each kind one weight for
//! both runs.
//!
//! If both runs have a kind, a difference in how often it occurs is not a change. A kind that only
//! one run has is treated in one of three ways:
//!
//! - It is left out if the other run is so short that it may lack the kind by chance.
//! - It is a *variant* of a paired kind if it replaces steps of that kind, as a step with a
//!   checkpoint does.
//! - Otherwise it is extra work in addition to the other steps, as an evaluation is.

use super::{Group, Members, Resize, cheapest_first, log_apart, paces};
use crate::diff::profile::Worker;
use crate::diff::signature::{ALIKE, Signature};
use crate::diff::steps::Kind;
use crate::short_name;

/// If a run would be expected to have fewer steps of a kind than this, it may lack them by chance.
const EXPECTED_STEPS: f64 = 2.0;

/// Kinds of one process that differ only in the size of their input. The commonest is first.
type Cluster<'a> = Vec<&'a Kind>;

/// Returns the groups of steps to compare. `leave_out` is called with the side and the kind of all
/// steps that are in no group.
pub(super) fn pair<'a>(
    workers: [Option<&'a Worker>; 2],
    mut leave_out: impl FnMut(usize, &'a Kind),
) -> Vec<Group<'a>> {
    let kinds = workers.map(|it| it.map_or(&[][..], |it| &it.steps.kinds[..]));
    let all_steps = workers.map(|it| it.map_or(0.0, |it| it.steps.steady() as f64));
    let clusters = kinds.map(clusters);
    let paired = match_up(&clusters, all_steps);
    let core = |cluster: &Cluster<'a>| Members { core: cluster.clone(), variants: Vec::new() };
    let sides = paired.iter().map(|pair| [0, 1].map(|side| core(&clusters[side][pair[side]])));
    let (mut shared, mut extra) = (Vec::from_iter(sides), Vec::new());

    for side in 0..2 {
        let is_alone = |(at, _): &(usize, _)| paired.iter().all(|pair| pair[side] != *at);
        for (_, cluster) in clusters[side].iter().enumerate().filter(is_alone) {
            let share = steps(cluster) / all_steps[side];
            let is_rare = share * all_steps[1 - side] < EXPECTED_STEPS;
            let distance = |it: &Members| it.core[0].signature.distance(signature(cluster));
            let nearest = shared.iter_mut().map(|sides| &mut sides[side]);
            let nearest = nearest.min_by(|a, b| distance(a).total_cmp(&distance(b)));
            match nearest.map(|members| (relation(cluster, &members.core, share), members)) {
                Some((Relation::Same, members)) => members.core.extend(cluster),
                Some(_) if is_rare => cluster.iter().for_each(|kind| leave_out(side, kind)),
                Some((Relation::Variant, members)) => members.variants.extend(cluster),
                Some((Relation::Other, _)) | None => {
                    let mut sides = <[Members; 2]>::default();
                    sides[side] = core(cluster);
                    extra.push(sides);
                }
            }
        }
        // A slow step that both runs have at the same position is part of the program, so it is
        // compared.
        for outlier in kinds[side].iter().filter(|kind| kind.is_outlier) {
            let is_counterpart =
                |it: &&Kind| it.is_outlier && it.steps[0].index == outlier.steps[0].index;
            match kinds[1 - side].iter().find(is_counterpart) {
                Some(counterpart) if side == 0 => {
                    shared.push([outlier, counterpart].map(|it| core(&vec![it])))
                }
                Some(_) => {}
                None => leave_out(side, outlier),
            }
        }
    }
    merge_kind_that_became_the_usual_step(&mut shared);
    weigh(shared, extra)
}

fn steps(cluster: &[&Kind]) -> f64 {
    cluster.iter().map(|kind| kind.steps.len() as f64).sum()
}

fn signature<'a>(cluster: &[&'a Kind]) -> &'a Signature {
    &cluster[0].signature
}

/// The mean GPU time and step time.
fn mean_times(cluster: &[&Kind]) -> [f64; 2] {
    let totals = Vec::from_iter(cluster.iter().map(|kind| kind.totals()));
    let sums =
        totals.iter().fold([0.0; 2], |[gpu, time], it| [gpu + it.work.ns, time + it.step_ns]);
    sums.map(|ns| ns / steps(cluster))
}

fn clusters(kinds: &[Kind]) -> Vec<Cluster<'_>> {
    let mut kinds = Vec::from_iter(kinds.iter().filter(|kind| !kind.is_outlier));
    kinds.sort_by_key(|kind| std::cmp::Reverse(kind.steps.len()));
    let mut clusters = Vec::<Cluster>::new();
    for kind in kinds {
        let belongs = |cluster: &&mut Cluster| {
            let first = cluster[0];
            (&first.label, first.signature.graph) == (&kind.label, kind.signature.graph)
                && !(first.has_one_size() || kind.has_one_size())
                && first.signature.distance(&kind.signature) < ALIKE
        };
        match clusters.iter_mut().find(belongs) {
            Some(cluster) => cluster.push(kind),
            None => clusters.push(vec![kind]),
        }
    }
    clusters
}

/// Pairs the clusters of the two runs, mainly by the kernels that they run. The other terms of the
/// cost are small, and only choose between clusters that run the same.
fn match_up(clusters: &[Vec<Cluster>; 2], all_steps: [f64; 2]) -> Vec<[usize; 2]> {
    let times =
        clusters.each_ref().map(|all| Vec::from_iter(all.iter().map(|it| mean_times(it)[0])));
    let mut candidates = Vec::new();
    for (a, one) in clusters[0].iter().enumerate() {
        for (b, other) in clusters[1].iter().enumerate() {
            let (own, others) = (signature(one), signature(other));
            let shares = log_apart(steps(one) / all_steps[0], steps(other) / all_steps[1]);
            // For a graph that was traced as a whole, time is the only evidence.
            let time_weight = if own.graph.is_some() { 0.1 } else { 0.005 };
            let cost = own.distance(others)
                + 0.02 * own.log_size_over(others).abs().min(5.0)
                + 0.05 * f64::from(one[0].label != other[0].label)
                + 0.05 * f64::from(own.graph != others.graph)
                + 0.005 * shares
                + time_weight * log_apart(times[0][a], times[1][b]);
            // Kinds with few kernels in common are taken for one rewritten kind only if they occur
            // about equally often, or are the commonest of their runs.
            if own.distance(others) < 1.0 || shares < 1.1 || (a, b) == (0, 0) {
                candidates.push((cost, [a, b]));
            }
        }
    }
    cheapest_first(candidates, clusters.each_ref().map(Vec::len))
}

enum Relation {
    Same,
    Variant,
    Other,
}

/// How `cluster` relates to the most similar paired kind. `share` is the cluster's share of its
/// run's steps.
fn relation(cluster: &[&Kind], nearest: &[&Kind], share: f64) -> Relation {
    let (own, other) = (signature(cluster), signature(nearest));
    let ([gpu_ns, step_ns], [usual_gpu_ns, usual_step_ns]) =
        (mean_times(cluster), mean_times(nearest));
    let distance = own.distance(other);
    let takes_as_long =
        log_apart(gpu_ns, usual_gpu_ns).max(log_apart(step_ns, usual_step_ns)) < 0.1;
    let has_other_input = own.log_size_over(other) != 0.0 && !nearest[0].has_one_size();
    if (distance < 0.5 && takes_as_long) || (distance < 0.25 && has_other_input) {
        Relation::Same
    } else if own.log_size_over(other).abs() > 1.0 {
        Relation::Other
    } else if (other.is_within(own) && gpu_ns >= usual_gpu_ns * 0.9)
        || (own.is_within(other) && share >= 0.5)
    {
        // A few lighter steps are more likely an evaluation than ordinary steps that do less.
        Relation::Variant
    } else {
        Relation::Other
    }
}

/// Merges a kind of step into the plain kind, if it adds work to the plain step and has replaced
/// it.
///
/// Say that one run saves a checkpoint in a few steps, and the other in nearly all. That is a
/// change to the program, which a common mix would hide. So both kinds then count as often as each
/// run has them.
fn merge_kind_that_became_the_usual_step(shared: &mut Vec<[Members; 2]>) {
    let share = |at: usize, side: usize| {
        let all: usize = shared.iter().map(|sides| sides[side].steps()).sum();
        shared[at][side].steps() as f64 / all as f64
    };
    let adds_to = |at: usize, plain: usize| {
        let [more, less] = [at, plain].map(|at| &shared[at][0].core[0].signature);
        less.is_within(more) && more.distance(less) >= ALIKE && more.log_size_over(less).abs() < 0.1
    };
    let indices = 0..shared.len();
    let mut candidates =
        indices.clone().flat_map(|at| indices.clone().map(move |plain| (at, plain)));
    let found = candidates.find(|&(at, plain)| {
        let swaps = |side: usize| share(at, side) >= 0.8 && share(plain, 1 - side) >= 0.5;
        at != plain && (swaps(0) || swaps(1)) && adds_to(at, plain)
    });
    if let Some((at, plain)) = found {
        for (side, members) in shared[at].clone().into_iter().enumerate() {
            shared[plain][side].variants.extend(members.all());
        }
        shared.remove(at);
    }
}

/// Builds the groups. A group's weight is the mean of its shares of the steps in the two runs.
fn weigh<'a>(shared: Vec<[Members<'a>; 2]>, extra: Vec<[Members<'a>; 2]>) -> Vec<Group<'a>> {
    let has_several = shared.len() + extra.len() > 1;
    let basis = if shared.is_empty() { &extra } else { &shared };
    let all = [0, 1].map(|side| basis.iter().map(|it| it[side].steps()).sum::<usize>().max(1));
    let groups = shared.into_iter().chain(extra).map(|sides| {
        let shares = (0..2).map(|side| sides[side].steps() as f64 / all[side] as f64);
        let shares = shares.filter(|share| *share > 0.0);
        let weight = shares.clone().sum::<f64>() / shares.count() as f64;
        let resize = Resize::fit(&sides, has_several);
        Group { name: String::new(), weight, resize, paces: Default::default(), sides }
    });
    let mut groups = Vec::from_iter(groups);
    paces::choose(&mut groups);
    groups.sort_by(|a, b| b.is_in_both().cmp(&a.is_in_both()).then(b.weight.total_cmp(&a.weight)));
    for at in 0..groups.len() {
        let name = name(&groups[at], &groups[0]);
        let names = (1..).map(|n| if n == 1 { name.clone() } else { format!("{name} ({n})") });
        let mut unused = names.filter(|name| groups.iter().all(|group| group.name != *name));
        groups[at].name = unused.next().unwrap_or_default();
    }
    groups
}

fn name(group: &Group, commonest: &Group) -> String {
    let side = usize::from(!group.sides[1].core.is_empty());
    let kind = group.sides[side].core[0];
    let usual = commonest.sides[side].core.first().map_or(&kind.signature, |it| &it.signature);
    let label = group.sides.iter().rev().find_map(|it| it.core.first()?.label.as_ref());
    match (label, kind.signature.heaviest_beyond(usual)) {
        _ if kind.is_outlier => "slow".into(),
        (Some(label), _) => label.to_string(),
        (None, Some(kernel)) => format!("with {}", short_name(kernel, 40)),
        (None, None) if std::ptr::eq(group, commonest) => "usual".into(),
        (None, None) => match usual.heaviest_beyond(&kind.signature) {
            Some(kernel) => format!("without {}", short_name(kernel, 40)),
            None => "other".into(),
        },
    }
}
