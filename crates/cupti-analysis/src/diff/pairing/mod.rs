//! Pairs the matching processes and kinds of step of two runs, and gives each pair one weight for
//! both runs.
//!
//! A *main* process does a large part of the GPU work. Any other is a *helper*. In an array of two,
//! the base run comes first and the new run second. That index is called the `side`.

mod kinds;
mod paces;
mod processes;
mod sizes;

use std::collections::BTreeSet;

pub(super) use self::sizes::Resize;
use super::profile::{Profile, Worker};
use super::steps::{Kind, LeftOut, LeftOutTotals, Pace};

/// A process is a main process if it has this share of the GPU time of the busiest process.
const MAIN_SHARE: f64 = 0.5;
/// The share that is enough for a process with a rank.
const RANK_SHARE: f64 = 0.1;

/// One run's steps in a [`Group`].
#[derive(Clone, Debug, Default)]
pub(super) struct Members<'a> {
    /// The kinds that the other run has too. In a group that only this run has, all its kinds.
    pub core: Vec<&'a Kind>,
    /// The kinds that only this run has, and that replace some core steps, such as a step with a
    /// checkpoint.
    pub variants: Vec<&'a Kind>,
}

impl<'a> Members<'a> {
    pub fn all(&self) -> impl Iterator<Item = &'a Kind> + Clone {
        self.core.iter().chain(&self.variants).copied()
    }

    pub fn steps(&self) -> usize {
        self.all().map(|kind| kind.steps.len()).sum()
    }
}

/// Steps that are compared with each other.
#[derive(Debug)]
pub(super) struct Group<'a> {
    pub name: String,
    /// Its share of the steps that both runs have. The weight of a group that only one run has is
    /// added on top of those shares.
    pub weight: f64,
    pub sides: [Members<'a>; 2],
    pub resize: Option<Resize>,
    /// Which time is used as the step time in each run.
    pub paces: [Pace; 2],
}

impl Group<'_> {
    pub fn is_in_both(&self) -> bool {
        self.sides.iter().all(|side| !side.core.is_empty())
    }
}

/// Processes that are compared with each other, or one that only one run has.
#[derive(Debug)]
pub(super) struct Pair<'a> {
    pub workers: [Option<&'a Worker>; 2],
    /// How many steps it runs per step of a main process.
    pub weight: f64,
    /// Whether both runs have the process, and it is not a helper.
    pub is_main: bool,
    pub groups: Vec<Group<'a>>,
}

#[derive(Debug, Default)]
pub(super) struct Pairing<'a> {
    pub pairs: Vec<Pair<'a>>,
    /// The totals of the work that is in no group.
    pub left_out: [LeftOutTotals; 2],
    /// How many steps are left out for being rare.
    pub rare_steps: [usize; 2],
    /// The main processes of each run.
    pub mains: [Vec<&'a Worker>; 2],
    /// The ranks of each run that the other's trace lacks.
    pub unmatched_ranks: [BTreeSet<u32>; 2],
}

impl<'a> Pairing<'a> {
    pub fn new(runs: [&'a Profile; 2]) -> Self {
        let workers = runs.map(|run| &run.workers[..]);
        let shares = workers.map(processes::shares);
        let unmatched_ranks = processes::unmatched_ranks(workers);
        let is_unmatched = |side: usize, it: &Worker| {
            it.process.rank.is_some_and(|rank| unmatched_ranks[side].contains(&rank))
        };
        let mut indices = processes::pair(workers, &shares, is_unmatched);
        let of = |side: usize, pair: &[Option<usize>; 2]| pair[side].map(|at| &workers[side][at]);
        indices.retain(|pair| {
            (0..2).filter_map(|side| of(side, pair)).all(|it| it.steps.steady() > 0)
        });
        let is_main = |pair: &[Option<usize>; 2]| {
            let is_heavy = |side: usize, at: usize| {
                let has_rank = workers[side][at].process.rank.is_some();
                shares[side][at] >= if has_rank { RANK_SHARE } else { MAIN_SHARE }
            };
            matches!(*pair, [Some(base), Some(new)] if is_heavy(0, base) || is_heavy(1, new))
        };
        // If the other run has more ranks, one process is in several pairs.
        let uses =
            |side: usize, at: usize| indices.iter().filter(|it| it[side] == Some(at)).count();

        let mut pairing = Self::default();
        for (side, at, worker) in (0..2)
            .flat_map(|side| workers[side].iter().enumerate().map(move |(at, it)| (side, at, it)))
        {
            if indices.iter().any(|pair| pair[side] == Some(at) && is_main(pair)) {
                pairing.mains[side].push(worker);
            }
            let left_out = &mut pairing.left_out[side];
            match uses(side, at) {
                0 if is_unmatched(side, worker) => {
                    left_out[LeftOut::UnmatchedRank as usize].add(&worker.steps.totals);
                }
                0 => left_out[LeftOut::NoSteps as usize].add(&worker.steps.totals),
                _ => left_out
                    .iter_mut()
                    .zip(&worker.steps.left_out)
                    .for_each(|(all, own)| all.add(own)),
            }
        }
        let main_steps = [0, 1].map(|side| pairing.main_steps(side).max(1) as f64);
        let mut dropped = [Vec::<&Kind>::new(), Vec::new()];
        for pair in &indices {
            let rates = (0..2).filter_map(|side| {
                let steps = of(side, pair)?.steps.steady() as f64;
                Some(steps / uses(side, pair[side]?) as f64 / main_steps[side])
            });
            let workers = [0, 1].map(|side| of(side, pair));
            let groups = kinds::pair(workers, |side, kind| {
                if !dropped[side].iter().any(|known| std::ptr::eq(*known, kind)) {
                    dropped[side].push(kind);
                }
            });
            let weight = rates.clone().sum::<f64>() / rates.count() as f64;
            pairing.pairs.push(Pair { workers, weight, is_main: is_main(pair), groups });
        }
        for (side, kind) in (0..2).flat_map(|side| dropped[side].iter().map(move |it| (side, it))) {
            let why = if kind.is_outlier { LeftOut::Outlier } else { LeftOut::Rare };
            pairing.left_out[side][why as usize].add(&kind.totals());
            pairing.rare_steps[side] += if kind.is_outlier { 0 } else { kind.steps.len() };
        }
        Self { unmatched_ranks, ..pairing }
    }

    /// The steady steps of all the main processes of one run.
    pub fn main_steps(&self, side: usize) -> usize {
        self.mains[side].iter().map(|worker| worker.steps.steady()).sum()
    }

    pub fn groups(&self) -> impl Iterator<Item = (&Pair<'a>, &Group<'a>)> {
        self.pairs.iter().flat_map(|pair| pair.groups.iter().map(move |group| (pair, group)))
    }
}

/// Greedy matching: takes the `candidates` in order of cost, and uses each index of each side at
/// most once.
fn cheapest_first(mut candidates: Vec<(f64, [usize; 2])>, lengths: [usize; 2]) -> Vec<[usize; 2]> {
    candidates.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut is_taken = lengths.map(|length| vec![false; length]);
    let mut take = |&[base, new]: &[usize; 2]| {
        let is_free = !is_taken[0][base] && !is_taken[1][new];
        if is_free {
            (is_taken[0][base], is_taken[1][new]) = (true, true);
        }
        is_free
    };
    candidates.into_iter().map(|(_, pair)| pair).filter(|pair| take(pair)).collect()
}

/// The absolute logarithm of the ratio of two positive amounts.
fn log_apart(a: f64, b: f64) -> f64 {
    (a.max(1e-9) / b.max(1e-9)).ln().abs()
}
