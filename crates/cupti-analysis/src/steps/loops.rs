//! Divides launches into steps: the iterations of the program's loops, and the work between those
//! iterations.

use std::cmp::Reverse;
use std::ops::Range;

use foldhash::HashMap;

use super::launch::{Content, Launch, Roles};
use crate::call_tree::CallTree;
use crate::cycle::{self, Cycle, Iteration};

/// The limit on loops in one process. It may have several, such as one that trains and one that
/// evaluates.
const MAX_LOOPS: usize = 8;
/// Searching launches for a new loop costs about this many times as much as following a known loop
/// through them.
const SEARCH_COST: usize = 64;
/// A pass between two iterations is a step of its own, unless it has more than this many times the
/// kernels of an iteration.
const MAX_PASS: u32 = 4;
const MAX_EXTRAS: usize = 64;

/// The launches of one step.
#[derive(Clone, Debug)]
pub(super) struct StepLaunches {
    pub launches: Range<usize>,
    /// The index of its loop.
    pub cycle: usize,
    /// Whether it is a pass between that loop's iterations.
    pub stands_apart: bool,
}

#[derive(Debug)]
pub(super) struct Loops {
    cycles: Vec<Cycle>,
    /// How many more launches may be searched, times [`SEARCH_COST`].
    budget: usize,
    max_budget: usize,
    /// The extra work that has followed iterations so far: its length, by its first symbol. It
    /// shows how much of the work after the last iteration belongs to the last step.
    extras: HashMap<u32, usize>,
}

impl Loops {
    /// The initial budget allows searches through six times `window` launches. After that it
    /// refills slowly, so searches are rare.
    pub fn new(window: usize) -> Self {
        let budget = 6 * window * SEARCH_COST;
        Self { cycles: Vec::new(), budget, max_budget: budget, extras: HashMap::default() }
    }

    /// The number of launches in an iteration of the longest loop that is known to be a whole pass,
    /// if there is one.
    pub fn longest_pass(&self) -> Option<usize> {
        self.cycles.iter().filter(|it| it.is_pass).map(|it| it.content.launches as usize).max()
    }

    /// Whether all loops so far may be just set-up, so that a later loop could replace them.
    pub fn may_only_set_up(&self) -> bool {
        self.cycles.iter().all(Cycle::may_set_up)
    }

    /// The steps in `launches`. `continues` says that these begin with a step.
    pub fn divide(
        &mut self,
        launches: &[Launch],
        (mut continues, is_last): (bool, bool),
        tree: &CallTree,
    ) -> Vec<StepLaunches> {
        self.budget = (self.budget + launches.len()).min(self.max_budget);
        let mut iterations = Vec::new();
        // Match the longest loops first. One of their iterations may contain what looks like an
        // iteration of a shorter loop.
        let mut cycles = Vec::from_iter(self.cycles.iter().enumerate());
        cycles.sort_by_key(|(_, it)| Reverse((it.is_pass, it.content.launches)));
        cycles
            .into_iter()
            .for_each(|(index, it)| add_iterations(&mut iterations, index, it, launches));
        while let Some(cycle) = self.search(launches, &iterations, is_last, tree) {
            if cycle.is_pass && self.may_only_set_up() {
                (self.cycles, self.extras, iterations, continues) = Default::default();
            }
            let known = iterations.len();
            add_iterations(&mut iterations, self.cycles.len(), &cycle, launches);
            if iterations.len() == known {
                break;
            }
            self.cycles.push(cycle);
        }
        self.join(launches, &iterations, continues)
    }

    /// Searches for another loop among the launches that belong to no iteration yet.
    fn search(
        &mut self,
        launches: &[Launch],
        iterations: &[(usize, Iteration)],
        is_last: bool,
        tree: &CallTree,
    ) -> Option<Cycle> {
        let gaps = Vec::from_iter(gaps(iterations, launches.len()));
        let count: usize = gaps.iter().map(Range::len).sum();
        let longest = &launches[gaps.iter().max_by_key(|gap| gap.len())?.clone()];
        let main = self.cycles.first();
        if self.cycles.len() == MAX_LOOPS
            || main.is_some_and(|main| Content::of(longest).kernels < main.content.kernels)
        {
            return None;
        }
        // Half of the budget is kept for a new phase, which leaves most of a window unexplained.
        let kept = if count * 2 > launches.len() { 0 } else { self.max_budget / 2 };
        self.budget = self.budget.checked_sub(count * SEARCH_COST).filter(|left| *left >= kept)?;
        let Some(main) = main else { return cycle::find(launches, is_last, tree) };

        // Search the launches before the first iteration separately, or the set-up would outweigh
        // the rest.
        let (before, between) =
            gaps.split_at(usize::from(gaps[0].start == 0 && !iterations.is_empty()));
        let in_set_up = |found: &Cycle| {
            main.is_pass && found.may_set_up()
                || !found.is_pass && found.content.has(Roles::INITIALIZER)
        };
        another_phase(main, launches, between, is_last, tree).or_else(|| {
            another_phase(main, launches, before, true, tree).filter(|it| !in_set_up(it))
        })
    }

    /// Turns iterations into steps. Work between two iterations joins one of them, or becomes a
    /// step of its own.
    fn join(
        &mut self,
        launches: &[Launch],
        iterations: &[(usize, Iteration)],
        continues: bool,
    ) -> Vec<StepLaunches> {
        let mut pieces: Vec<StepLaunches> = Vec::with_capacity(iterations.len());
        for (index, iteration) in iterations {
            let (cycle, own) = (&self.cycles[*index], iteration.launches.clone());
            let mut piece =
                StepLaunches { launches: own.clone(), cycle: *index, stands_apart: false };
            let mut gap = pieces.last().map_or(0, |last| last.launches.end)..own.start;
            let is_set_up = pieces.is_empty() && !continues;
            if is_set_up {
                gap.start = last_pass(&launches[gap.clone()], cycle);
            }
            if gap.is_empty() {
                pieces.push(piece);
                continue;
            }
            let between = Content::of(&launches[gap.clone()]);
            let is_pass = holds_a_pass(&between, &cycle.content);
            let lacks_its_pass = |iteration: Range<usize>| {
                Content::of(&launches[iteration]).products + between.products / 2
                    < cycle.content.products
            };
            // If an inner loop runs longer than usual, an iteration is matched without its pass
            // through the model. The pass then belongs to that iteration.
            let ends_last = is_pass
                && iteration.starts_like_body
                && pieces.last().is_some_and(|last| {
                    last.cycle == *index
                        && !last.stands_apart
                        && lacks_its_pass(last.launches.clone())
                });
            // A pass before the loop is a prefill only if its shapes differ from the loop's.
            // Otherwise it is just a warm-up.
            let is_prefill = cycle.content.has(Roles::SAMPLER)
                && !cycle.content.trains()
                && between.has(Roles::ATTENTION | Roles::NORM)
                && between.product_names != cycle.content.product_names;
            if is_pass && !ends_last && lacks_its_pass(own) {
                piece.launches.start = gap.start;
            } else if is_pass && !ends_last && (!is_set_up || is_prefill) {
                pieces.push(StepLaunches { launches: gap, cycle: *index, stands_apart: true });
            } else if let Some(last) =
                pieces.last_mut().filter(|_| iteration.starts_like_body || between.trains())
            {
                last.launches.end = gap.end;
                if self.extras.len() < MAX_EXTRAS {
                    self.extras.insert(launches[gap.start].symbol, gap.len());
                }
            } else if !is_set_up {
                piece.launches.start = gap.start;
            }
            pieces.push(piece);
        }
        if let Some(last) = pieces.last_mut() {
            let rest = &launches[last.launches.end..];
            let usual = rest.first().and_then(|launch| self.extras.get(&launch.symbol)).copied();
            let before_a_pass = rest.iter().take_while(|launch| launch.products == 0);
            let updates =
                before_a_pass.enumerate().filter(|it| it.1.roles.contains(Roles::OPTIMIZER));
            let update = updates.last().map(|(at, _)| at + 1);
            last.launches.end += usual.max(update).unwrap_or(0).min(rest.len());
        }
        pieces
    }
}

/// A loop in the `gaps` of `launches` that the program runs besides `main`.
fn another_phase(
    main: &Cycle,
    launches: &[Launch],
    gaps: &[Range<usize>],
    is_last: bool,
    tree: &CallTree,
) -> Option<Cycle> {
    let rest = Vec::from_iter(gaps.iter().flat_map(|gap| &launches[gap.clone()]).copied());
    let found = cycle::find(&rest, is_last, tree)?;
    // A loop over parameters or over layers is far smaller than a step.
    let is_large = found.content.products * 5 >= main.content.products;
    // The gaps are searched as one sequence, so work that follows each step once also looks like a
    // loop. Require consecutive iterations within one gap.
    let in_a_row = |gap: &Range<usize>| found.iterations(&launches[gap.clone()]).len();
    let is_a_phase = |gap: &Range<usize>| {
        let is_long = gap.len() * 5 >= launches.len() || found.content.products > 0;
        match found.is_pass {
            true => in_a_row(gap) >= 2,
            false => is_long && !found.content.trains() && in_a_row(gap) >= 3,
        }
    };
    (is_large && gaps.iter().any(is_a_phase)).then_some(found)
}

/// Adds the iterations of `cycle` that lie between those which are known.
fn add_iterations(
    iterations: &mut Vec<(usize, Iteration)>,
    index: usize,
    cycle: &Cycle,
    launches: &[Launch],
) {
    for gap in Vec::from_iter(gaps(iterations, launches.len())) {
        iterations.extend(cycle.iterations(&launches[gap.clone()]).into_iter().map(|iteration| {
            let launches = gap.start + iteration.launches.start..gap.start + iteration.launches.end;
            (index, Iteration { launches, ..iteration })
        }));
    }
    iterations.sort_by_key(|(_, iteration)| iteration.launches.start);
}

/// The stretches of `count` launches that are in none of `iterations`.
fn gaps(iterations: &[(usize, Iteration)], count: usize) -> impl Iterator<Item = Range<usize>> {
    let ends =
        [0].into_iter().chain(iterations.iter().map(|(_, iteration)| iteration.launches.end));
    let starts = iterations.iter().map(|(_, iteration)| iteration.launches.start).chain([count]);
    ends.zip(starts).map(|(end, start)| end..start).filter(|gap| !gap.is_empty())
}

/// Whether work between two iterations is a pass of the model, as a prefill between decode steps
/// is.
fn holds_a_pass(between: &Content, iteration: &Content) -> bool {
    // If the forward pass of a training step was matched as an iteration, the rest of that step is
    // not a pass.
    let is_whole =
        iteration.trains() && between.has(Roles::LOSS | Roles::BACKWARD) || !between.trains();
    let products = if iteration.trains() { iteration.products / 4 } else { iteration.products / 2 };
    iteration.products > 0
        && between.products >= products.max(1)
        && between.kernels <= MAX_PASS * iteration.kernels
        && is_whole
}

/// If the program's `set_up` ends with a pass through the model, the index at which that pass
/// begins.
fn last_pass(set_up: &[Launch], cycle: &Cycle) -> usize {
    let first = set_up.iter().position(|launch| launch.products > 0).unwrap_or(set_up.len());
    set_up[..first].iter().rposition(|launch| !cycle.has(launch)).map_or(0, |before| before + 1)
}
