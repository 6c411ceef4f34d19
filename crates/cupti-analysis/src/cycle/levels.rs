//! Lists the loops that a sequence of launches holds, at every depth.

use std::cmp::Reverse;
use std::ops::Range;

use foldhash::{HashMap, HashSet};

use crate::steps::{Content, Launch, Roles};

const MIN_ITERATIONS: usize = 3;
/// An inner loop with at least this many iterations may run over samples or timesteps, so its count
/// may vary from step to step.
pub(super) const INNER_ITERATIONS: usize = 8;
/// Comparing an anchor's iterations is the costly part of the search. These limit how many anchors
/// are compared in all, and how many for loops of about the same length.
const MAX_COMPARED: usize = 96;
const MAX_OF_A_LENGTH: usize = 3;
/// How many iterations of an anchor are compared.
const SAMPLES: usize = 24;

/// A pattern of launch that may occur once in every iteration of a loop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Anchor {
    /// The first of consecutive launches with this symbol.
    Run(u32),
    /// Each launch of a symbol, for a loop of one kernel.
    Each(u32),
    /// The second symbol directly after the first. This helps when each symbol also occurs
    /// elsewhere.
    Pair(u32, u32),
    /// A symbol and a name: one particular kernel or graph, when others have the same symbol.
    Name(u32, u32),
    /// One product directly after another, identified by their kernel names.
    Names(u32, u32),
    /// The first launch after the host has waited for the GPU.
    Sync,
}

impl Anchor {
    /// Every anchor that `launch` matches, given that it follows the launch `last`.
    fn of(last: Option<&Launch>, launch: &Launch) -> impl Iterator<Item = Self> + use<> {
        let before = last.map(|last| last.symbol);
        let (symbol, begins_run) = (launch.symbol, before != Some(launch.symbol));
        let anchors = [
            begins_run.then_some(Self::Run(symbol)),
            Some(Self::Each(symbol)),
            before
                .filter(|_| begins_run && !launch.roles.contains(Roles::UNORDERED))
                .map(|before| Self::Pair(before, symbol)),
            (launch.products > 0 || launch.kernels > 1 || launch.roles.contains(Roles::GRAPH))
                .then_some(Self::Name(symbol, launch.name)),
            last.filter(|last| !begins_run && launch.products > 0 && last.name != launch.name)
                .map(|last| Self::Names(last.name, launch.name)),
            launch.roles.contains(Roles::AFTER_SYNC).then_some(Self::Sync),
        ];
        anchors.into_iter().flatten()
    }

    #[inline]
    pub fn is_at(self, launches: &[Launch], at: usize) -> bool {
        let (launch, before) = (&launches[at], || Some(launches[at.checked_sub(1)?].symbol));
        match self {
            Self::Run(symbol) => launch.symbol == symbol && before() != Some(symbol),
            Self::Each(symbol) => launch.symbol == symbol,
            Self::Pair(first, second) => launch.symbol == second && before() == Some(first),
            Self::Name(symbol, name) => (launch.symbol, launch.name) == (symbol, name),
            Self::Names(first, second) => {
                launch.name == second && at > 0 && launches[at - 1].name == first
            }
            Self::Sync => launch.roles.contains(Roles::AFTER_SYNC),
        }
    }
}

/// One loop. Its iterations are measured from one occurrence of the anchor to the next, so they may
/// begin anywhere in the loop's body.
#[derive(Clone, Debug)]
pub(super) struct Level {
    pub anchor: Anchor,
    /// The indices of the launches that match the anchor.
    pub at: Vec<u32>,
    /// The launches of a typical iteration, which has no occasional extra work.
    pub typical: Range<usize>,
    /// The number of its iterations that have about full length, minus the number that are too
    /// short.
    score: isize,
    /// Whether two thirds of its iterations are about as long as the typical one.
    pub is_regular: bool,
    /// The share of the work between its first and last anchor that its iterations explain. Extra
    /// work in an unusually long iteration does not count as explained.
    pub density: f64,
    /// The share of all kernels after the program's set-up that its iterations explain: by count,
    /// and by time.
    pub shares: [f64; 2],
}

impl Level {
    /// Returns `None` if the anchor does not behave like that of a loop. `sums` has the number of
    /// kernels before each launch, and their total time. `set_up` is the number of launches in the
    /// program's set-up.
    fn new(anchor: Anchor, at: Vec<u32>, sums: &[[f64; 2]], set_up: usize) -> Option<Self> {
        if at.len() < MIN_ITERATIONS {
            return None;
        }
        let mut iterations: Vec<_> =
            iterations(&at).map(|iteration| (iteration.len(), iteration.start)).collect();
        // Take a length a little below the median, so that a launch which occurs twice in a step
        // yields the shorter of its two distances.
        let place = (iterations.len() - 1) * 2 / 5;
        let length = iterations.select_nth_unstable(place).1.0;
        // Use the last iteration of that length, which is past the warm-up.
        let start = iterations.iter().filter(|it| it.0 == length).map(|it| it.1).max()?;
        let typical = start..start + length;

        let work =
            |range: Range<usize>| [0, 1].map(|it| sums[range.end][it] - sums[range.start][it]);
        let usual = work(typical.clone());
        let (mut covered, mut score, mut near) = ([0.0; 2], 0, 0);
        for &(own, start) in &iterations {
            let is_whole = own * 4 >= length * 3;
            score += if is_whole { 1 } else { -1 };
            near += usize::from(own.abs_diff(length) <= length / 10);
            let is_plain = own * 4 <= length * 5;
            for (unit, work) in work(start..start + own).into_iter().enumerate() {
                covered[unit] += if is_plain { work } else { work.min(usual[unit]) };
            }
        }
        let (inside, all) = (
            work(at[0] as usize..at[at.len() - 1] as usize),
            work(set_up.min(at[0] as usize)..sums.len() - 1),
        );
        let with_last = at.len() as f64 / iterations.len() as f64;
        let level = Self {
            anchor,
            typical,
            score,
            is_regular: near * 3 >= iterations.len() * 2,
            density: (covered[0] / inside[0].max(1.0)).max(covered[1] / inside[1].max(1.0)),
            shares: [0, 1].map(|unit| covered[unit] * with_last / all[unit].max(1.0)),
            at,
        };
        let is_notable = level.shares.iter().any(|share| *share >= 0.1);
        // When several threads launch, two launches may be adjacent by chance.
        let is_chance = matches!(anchor, Anchor::Pair(..) | Anchor::Names(..)) && !level.is_regular;
        (usual[0] > 0.0 && level.density >= 0.5 && is_notable && !is_chance).then_some(level)
    }

    pub fn len(&self) -> usize {
        self.typical.len()
    }

    /// An evenly spread sample of its iterations, each paired with the next.
    pub fn samples(&self) -> impl Iterator<Item = [Range<usize>; 2]> {
        let threes = self.at.windows(3);
        let stride = (threes.len() / SAMPLES) | 1;
        threes.step_by(stride).map(|at| [0, 1].map(|it| at[it] as usize..at[it + 1] as usize))
    }

    /// Whether three quarters of the sampled iterations contain 80% of the symbols of the typical
    /// iteration.
    fn repeats(&self, launches: &[Launch]) -> bool {
        let symbols = launches[self.typical.clone()].iter().map(|launch| (launch.symbol, 0));
        let mut last_seen: HashMap<u32, usize> = symbols.collect();
        let (mut alike, mut all) = (0, 0);
        let sampled = self.samples().enumerate();
        for iteration in
            sampled.flat_map(|(index, two)| two.into_iter().skip(usize::from(index > 0)))
        {
            all += 1;
            let mut found = 0;
            for launch in launches[iteration].iter().take(8 * self.len()) {
                if let Some(seen) = last_seen.get_mut(&launch.symbol) {
                    found += usize::from(std::mem::replace(seen, all) != all);
                }
            }
            alike += usize::from(found * 5 >= last_seen.len() * 4);
        }
        alike * 4 >= all * 3
    }

    /// A sort key for the anchors of one loop. The lowest is the best.
    pub fn rank(&self) -> impl Ord + use<> {
        // A sync is the least reliable anchor. If the GPU was already done, the call is fast, and
        // is missing when only slow calls are read.
        (self.anchor == Anchor::Sync, Reverse(self.score), self.at[0], self.anchor)
    }
}

fn iterations(at: &[u32]) -> impl Iterator<Item = Range<usize>> {
    at.windows(2).map(|pair| pair[0] as usize..pair[1] as usize)
}

#[derive(Debug)]
pub(super) struct Levels<'a> {
    pub launches: &'a [Launch],
    /// The loops whose iterations are alike, the shortest first.
    pub loops: Vec<Level>,
    /// The length and the score of every anchor that may be a loop's.
    anchors: HashMap<Anchor, (usize, isize)>,
}

impl<'a> Levels<'a> {
    pub fn of(launches: &'a [Launch]) -> Self {
        let mut positions: HashMap<Anchor, Vec<u32>> = HashMap::default();
        let (mut sums, mut before) = (vec![[0.0; 2]], None);
        for (at, launch) in launches.iter().enumerate() {
            for anchor in Anchor::of(before.replace(launch), launch) {
                positions.entry(anchor).or_default().push(at as u32);
            }
            let [kernels, time_ns] = sums[at];
            sums.push([kernels + f64::from(launch.kernels), time_ns + f64::from(launch.kernel_ns)]);
        }
        // Everything before the first product counts as set-up. Initializing a model's weights may
        // take more launches than a short run of the model.
        let set_up = launches.iter().position(|launch| launch.products > 0).unwrap_or(0);
        let levels =
            positions.into_iter().filter_map(|(anchor, at)| Level::new(anchor, at, &sums, set_up));
        let mut loops: Vec<_> = levels.collect();
        let anchors = loops.iter().map(|it| (it.anchor, (it.len(), it.score))).collect();

        loops.sort_by_key(Level::rank);
        let (mut seen, mut of_length) = (HashSet::default(), HashMap::default());
        loops.retain(|level| {
            let count = of_length.entry((level.len() as f64).log(1.1) as u32).or_insert(0);
            let is_new = *count < MAX_OF_A_LENGTH && seen.insert((level.len(), level.at.len()));
            *count += usize::from(is_new);
            is_new
        });
        loops.sort_by(|a, b| b.density.total_cmp(&a.density));
        loops.truncate(MAX_COMPARED);
        loops.retain(|level| level.repeats(launches));
        loops.sort_by_key(|level| (level.len(), level.rank()));
        Self { launches, loops, anchors }
    }

    pub fn iteration(&self, level: &Level) -> &'a [Launch] {
        &self.launches[level.typical.clone()]
    }

    pub fn content(&self, level: &Level) -> Content {
        Content::of(self.iteration(level))
    }

    /// The first launch of `body` that is as good an anchor as that of `level`, and its index in
    /// `body`. An early anchor is better, because the one-time work in the middle of a first step
    /// then comes after it.
    pub fn earliest_anchor(&self, level: &Level, body: &[Launch]) -> Option<(Anchor, usize)> {
        let is_as_good = |anchor: &Anchor| {
            self.anchors.get(anchor).is_some_and(|&(length, score)| {
                length.abs_diff(level.len()) <= level.len() / 10 && score >= level.score
            })
        };
        body.iter().enumerate().find_map(|(at, launch)| {
            let before = at.checked_sub(1).map(|before| &body[before]);
            Some((Anchor::of(before, launch).find(is_as_good)?, at))
        })
    }
}
