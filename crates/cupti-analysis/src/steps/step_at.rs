//! Divides launches into steps where `--step-at` says that they begin.

use std::ops::Range;

use foldhash::HashMap;

use super::launch::{Launch, Roles};
use super::loops::StepLaunches;
use crate::call_tree::Node;

/// The things that the pattern can match, in order of preference. Only the first kind that matches
/// is used, because a name such as `forward` matches some ranges, many functions and a few kernels.
const SOURCES: [Roles; 3] = [Roles::STEP_AT_RANGE, Roles::STEP_AT_STACK, Roles::STEP_AT_KERNEL];
/// A run is a series of consecutive matching launches. If there are fewer runs than this, each is
/// assumed to hold many calls.
const MIN_RUNS: usize = 3;

#[derive(Debug, Default)]
pub(super) struct StepAt {
    /// The sources that have matched so far.
    matched: Roles,
    /// The last symbol of one call and the first symbol of the next, for a program that launches
    /// nothing between calls.
    call_boundary: Option<(u32, u32)>,
    has_sought_boundary: bool,
}

impl StepAt {
    /// The steps in `launches`. `continues` says that these begin with a step.
    pub fn divide(&mut self, launches: &[Launch], continues: bool) -> Vec<StepLaunches> {
        launches.iter().for_each(|launch| self.matched |= launch.roles);
        let Some(source) = SOURCES.into_iter().find(|it| self.matched.contains(*it)) else {
            return Vec::new();
        };
        let runs = runs(launches, source);
        if !std::mem::replace(&mut self.has_sought_boundary, true) && runs.len() < MIN_RUNS {
            self.call_boundary = call_boundary(launches, source);
        }
        let mut starts = Vec::from_iter((continues && !launches.is_empty()).then_some(0));
        for run in runs {
            let (first, last) = (&launches[run.start], &launches[run.end - 1]);
            // If the match is a layer, one run holds consecutive calls. Each call ends with the
            // same symbol as the run does.
            let is_layer =
                source == Roles::STEP_AT_STACK && first.roles.contains(Roles::STEP_AT_LAYER);
            let call_boundary =
                if is_layer { Some((last.symbol, first.symbol)) } else { self.call_boundary };
            let is_call_boundary =
                |at: &usize| call_boundary == Some((launches[at - 1].symbol, launches[*at].symbol));
            starts.push(run.start);
            starts.extend(run.skip(1).filter(is_call_boundary));
        }
        starts.dedup();
        let ends = starts.iter().skip(1).copied().chain([launches.len()]);
        let piece = |(start, end): (&usize, usize)| StepLaunches {
            launches: *start..end,
            cycle: 0,
            stands_apart: false,
        };
        starts.iter().zip(ends).map(piece).collect()
    }
}

/// The runs of launches that match, each from one place in the program.
fn runs(launches: &[Launch], source: Roles) -> Vec<Range<usize>> {
    let (mut runs, mut is_open): (Vec<Range<usize>>, bool) = Default::default();
    for (at, launch) in launches.iter().enumerate() {
        if !launch.roles.contains(source) {
            // Work with no stack says nothing of where the host was.
            is_open &= source == Roles::STEP_AT_STACK && launch.node == Node::default();
            continue;
        }
        match runs.last_mut() {
            Some(run) if is_open && launches[run.start].caller == launch.caller => run.end = at + 1,
            _ => runs.push(at..at + 1),
        }
        is_open = source != Roles::STEP_AT_RANGE;
    }
    runs
}

/// Finds the pair of symbols at which one call ends and the next begins, when calls follow each
/// other directly. The second symbol is the first launch of a call. If that launch also begins each
/// layer, the launch before it tells the two cases apart: the end of a call is rarer than the end
/// of a layer.
fn call_boundary(launches: &[Launch], source: Roles) -> Option<(u32, u32)> {
    let mut pairs: HashMap<(u32, u32), usize> = HashMap::default();
    for pair in launches.windows(2).filter(|pair| pair.iter().all(|it| it.roles.contains(source))) {
        *pairs.entry((pair[1].symbol, pair[0].symbol)).or_default() += 1;
    }
    let mut rarest: HashMap<u32, (usize, u32)> = HashMap::default();
    for ((symbol, before), count) in pairs.into_iter().filter(|(_, count)| *count > 1) {
        let least = rarest.entry(symbol).or_insert((count, before));
        *least = (count, before).min(*least);
    }
    let mut matching = launches.iter().filter(|launch| launch.roles.contains(source));
    matching.find_map(|launch| Some((rarest.get(&launch.symbol)?.1, launch.symbol)))
}
