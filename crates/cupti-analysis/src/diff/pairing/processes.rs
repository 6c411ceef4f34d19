//! Pairs the processes of two runs by their ranks, their programs and the kernels that they run.

use std::collections::BTreeSet;

use super::{MAIN_SHARE, RANK_SHARE, cheapest_first, log_apart};
use crate::diff::profile::Worker;

/// If there are more possible pairs than this, a rank that both runs have is paired only with the
/// same rank.
const MAX_TRIES: usize = 1 << 12;
const MAX_APART: usize = 64;

/// Each process's GPU time as a share of the busiest process's. Waits for other ranks do not count.
pub(super) fn shares(workers: &[Worker]) -> Vec<f64> {
    let most_ns = workers.iter().map(work_ns).fold(0.0, f64::max);
    workers.iter().map(|it| if most_ns > 0.0 { work_ns(it) / most_ns } else { 1.0 }).collect()
}

fn work_ns(worker: &Worker) -> f64 {
    worker.steps.totals.work.ns
}

/// 0 if they run the same kernels, and 2 if they have none in common.
fn distance(a: &Worker, b: &Worker) -> f64 {
    let [a, b] = [a, b].map(|it| &it.steps.signature);
    2.0 - a.share_in(b) - b.share_in(a)
}

/// For each run, the ranks that the other job had too but that are missing from the other trace. If
/// the runs have no rank in common, the user is comparing ranks, and the sets are empty.
pub(super) fn unmatched_ranks(workers: [&[Worker]; 2]) -> [BTreeSet<u32>; 2] {
    let ranks = workers.map(|all| BTreeSet::from_iter(all.iter().filter_map(|it| it.process.rank)));
    let [base, new] = workers.map(|all| all.iter().filter_map(|it| it.process.world_size).max());
    if base.is_none() || base != new || ranks[0].is_disjoint(&ranks[1]) {
        return Default::default();
    }
    [&ranks[0] - &ranks[1], &ranks[1] - &ranks[0]]
}

/// The indices of the processes in each pair. A process without a partner of its own is treated
/// like this:
///
/// - An additional rank or worker shares the partner of the process that it most resembles.
/// - Any other process is alone in its pair.
/// - A process for which `is_left_out(side, process)` holds is in no pair.
pub(super) fn pair(
    workers: [&[Worker]; 2],
    shares: &[Vec<f64>; 2],
    is_left_out: impl Fn(usize, &Worker) -> bool,
) -> Vec<[Option<usize>; 2]> {
    let [base, new] = workers;
    let kept = |side: usize| {
        workers[side].iter().enumerate().filter(|it| !is_left_out(side, it.1)).collect()
    };
    let kept: [Vec<_>; 2] = [0, 1].map(kept);
    let mut candidates = Vec::new();
    for &(a, one) in &kept[0] {
        let has_own_rank = base.len() * new.len() > MAX_TRIES
            && new.iter().any(|it| it.process.rank == one.process.rank);
        for &(b, other) in &kept[1] {
            let is_same_rank = one.process.rank == other.process.rank;
            // With very many processes that have no rank, only those at similar positions in the
            // start order are tried.
            let is_far = (a * new.len() / base.len()).abs_diff(b) > MAX_APART
                && shares[0][a].min(shares[1][b]) < 1.0;
            if has_own_rank && (!is_same_rank || (one.process.rank.is_none() && is_far)) {
                continue;
            }
            let (distance, shares) = (distance(one, other), [shares[0][a], shares[1][b]]);
            // Main processes are paired even if all their kernels were replaced.
            if distance < 1.0 || shares.iter().all(|share| *share >= MAIN_SHARE) {
                let differences = [!is_same_rank, one.process.name != other.process.name];
                let differences = differences.into_iter().filter(|it| *it).count() as f64;
                let cost = distance + 0.5 * (differences + log_apart(shares[0], shares[1]));
                candidates.push((cost, [a, b]));
            }
        }
    }
    let mut paired = cheapest_first(candidates, workers.map(<[_]>::len));
    paired.sort_unstable();

    let mut pairs = Vec::from_iter(paired.iter().map(|pair| pair.map(Some)));
    for side in 0..2 {
        let is_alone = |(at, _): &(usize, _)| paired.iter().all(|pair| pair[side] != *at);
        for (at, worker) in kept[side].iter().copied().filter(is_alone) {
            let sibling = |pair: &[usize; 2]| &workers[side][pair[side]];
            let is_further_rank = shares[side][at] >= RANK_SHARE
                && worker.process.rank.is_some()
                && paired.iter().all(|pair| sibling(pair).process.rank != worker.process.rank);
            let siblings = paired.iter().filter(|pair| match is_further_rank {
                true => shares[side][pair[side]] >= RANK_SHARE,
                false => does_the_same(worker, sibling(pair)),
            });
            let siblings = siblings.map(|pair| (distance(worker, sibling(pair)), pair));
            let nearest = siblings.min_by(|a, b| a.0.total_cmp(&b.0));
            let mut pair = nearest.map_or([None; 2], |(_, pair)| pair.map(Some));
            pair[side] = Some(at);
            pairs.push(pair);
        }
    }
    pairs
}

fn does_the_same(a: &Worker, b: &Worker) -> bool {
    let per_step = |it: &Worker| work_ns(it) / it.steps.found.max(1) as f64;
    a.process.name == b.process.name
        && distance(a, b) < 0.4
        && log_apart(per_step(a), per_step(b)) < std::f64::consts::LN_2
}
