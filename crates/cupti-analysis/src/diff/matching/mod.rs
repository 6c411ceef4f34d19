//! Matches each line of the new run with the same line of the base run, although an edit may have
//! moved or changed it.
//!
//! The strongest evidence is used first, and a tie is left unmatched:
//!
//! 1. [`functions`] are paired by file and name, or else by the lines that they share.
//! 2. [`within`] each pair, lines are paired by their text or, without text, by the kernels that
//!    they launch.
//! 3. If a text remains exactly once in each run, that line has moved to another function.
//! 4. The lines that still remain between two paired lines may have been edited in place.

mod functions;
mod within;

use std::collections::{BTreeMap, BTreeSet};

use cupti_records::{Frame, Name};

use self::within::FunctionPair;
use crate::Cell;

/// What is known of one line in one run.
#[derive(Clone, Debug)]
pub(super) struct Line {
    pub file: Option<Name>,
    pub line: Option<u32>,
    pub function: Name,
    pub function_line: Option<u32>,
    pub source: Option<Name>,
    /// The names of the kernels and copies that it launches.
    pub kernels: BTreeSet<Name>,
    /// The functions that it was seen to call.
    pub callees: BTreeSet<Name>,
}

impl Line {
    pub fn of(frame: &Frame) -> Self {
        let Frame { file, line, function, function_line, source, .. } = frame.clone();
        let (kernels, callees) = Default::default();
        Self { file, line, function, function_line, source, kernels, callees }
    }

    fn number(&self) -> i64 {
        self.line.or(self.function_line).map_or(0, i64::from)
    }

    /// How far below the start of its function it is.
    fn offset(&self) -> Option<i64> {
        self.function_line.map(|first| self.number() - i64::from(first))
    }

    fn shares_a_kernel(&self, other: &Self) -> bool {
        !self.kernels.is_disjoint(&other.kernels)
    }
}

/// Why a line of the base run and a line of the new run are treated as the same line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MatchedBy {
    /// They have the same text.
    Text,
    /// Their texts differ, but one took the other's place and resembles it.
    Edit,
    /// Their text is not known, and they launch the same kernels from the same function.
    Kernels,
    /// Their text is not known and they launch nothing, but they call the same functions.
    Calls,
    /// Their text is not known, and they have the same place in the same function.
    Position,
}

impl MatchedBy {
    /// The word for it in tables.
    pub const fn label(self) -> &'static str {
        match self {
            Self::Text => "text",
            Self::Edit => "edit",
            Self::Kernels => "kernels",
            Self::Calls => "calls",
            Self::Position => "position",
        }
    }
}

impl crate::table::Typed for MatchedBy {}

impl From<MatchedBy> for Cell {
    fn from(how: MatchedBy) -> Self {
        how.label().into()
    }
}

/// A value for the base run, and one for the new run.
type Both<T> = [T; 2];

/// The lines of both runs, and for each the index of its partner in the other.
pub(super) struct Matching<'a> {
    lines: Both<&'a [Line]>,
    partners: Both<Vec<Option<(usize, MatchedBy)>>>,
}

impl<'a> Matching<'a> {
    pub fn new(lines: Both<&'a [Line]>) -> Self {
        let mut matching = Self { lines, partners: lines.map(|it| vec![None; it.len()]) };
        let pairs = functions::pairs(lines).into_iter();
        let pairs = Vec::from_iter(pairs.map(|members| FunctionPair::new(members, lines)));
        pairs.iter().for_each(|pair| pair.match_unchanged(&mut matching));
        matching.match_moved();
        pairs.iter().for_each(|pair| pair.match_edited(&mut matching));
        matching
    }

    /// Yields every line once: its index in each run that has it and, if both do, how it was
    /// matched.
    pub fn into_pairs(self) -> impl Iterator<Item = (Both<Option<usize>>, Option<MatchedBy>)> {
        let [base, new] = self.partners;
        let gone = base.into_iter().enumerate().filter(|(_, partner)| partner.is_none());
        let kept = new.into_iter().enumerate().map(|(index, partner)| {
            let (base, how) = partner.unzip();
            ([base, Some(index)], how)
        });
        kept.chain(gone.map(|(index, _)| ([Some(index), None], None)))
    }

    fn is_unpaired(&self, side: usize, index: usize) -> bool {
        self.partners[side][index].is_none()
    }

    fn pair(&mut self, [base, new]: Both<usize>, how: MatchedBy) {
        (self.partners[0][base], self.partners[1][new]) = (Some((new, how)), Some((base, how)));
    }

    /// Pairs the lines that moved to another function. A short text such as `return f(x)` could be
    /// anywhere, so the kernels that they launch must agree too.
    fn match_moved(&mut self) {
        let lines = self.lines;
        let unpaired = [0, 1].map(|side| {
            Vec::from_iter((0..lines[side].len()).filter(|index| self.is_unpaired(side, *index)))
        });
        let alike = group(&unpaired, |side, index| lines[side][index].source.as_ref());
        for [base, new] in alike.iter().filter_map(only_pair) {
            let (a, b) = (&lines[0][base], &lines[1][new]);
            let is_without_work = a.kernels.is_empty() && b.kernels.is_empty();
            if a.shares_a_kernel(b) || is_without_work {
                self.pair([base, new], MatchedBy::Text);
            }
        }
    }
}

/// Groups the `members` of both runs by key, keeping their order. Members without a key are left
/// out.
fn group<K: Ord>(
    members: &Both<Vec<usize>>,
    key: impl Fn(usize, usize) -> Option<K>,
) -> Vec<Both<Vec<usize>>> {
    let mut groups = BTreeMap::<K, Both<Vec<usize>>>::new();
    for (side, members) in members.iter().enumerate() {
        for &member in members {
            if let Some(key) = key(side, member) {
                groups.entry(key).or_default()[side].push(member);
            }
        }
    }
    groups.into_values().collect()
}

/// The pair in a group that has exactly one member from each run.
fn only_pair([base, new]: &Both<Vec<usize>>) -> Option<Both<usize>> {
    (base.len() == 1 && new.len() == 1).then(|| [base[0], new[0]])
}

/// Pairs a group's members in order, if both runs have equally many.
fn pairs_in_order([base, new]: &Both<Vec<usize>>) -> impl Iterator<Item = Both<usize>> {
    let count = if base.len() == new.len() { base.len() } else { 0 };
    (0..count).map(|nth| [base[nth], new[nth]])
}

/// The candidate pairs that score strictly higher than every other candidate involving either
/// member.
fn unique_best(candidates: &BTreeMap<Both<usize>, usize>) -> Vec<Both<usize>> {
    // By side and member: the best score, and how many candidates have it.
    let mut best = BTreeMap::<(usize, usize), (usize, usize)>::new();
    for (pair, &score) in candidates {
        for (side, &member) in pair.iter().enumerate() {
            let (top, ties) = best.entry((side, member)).or_default();
            if score > *top {
                (*top, *ties) = (score, 0);
            }
            *ties += usize::from(score == *top);
        }
    }
    let wins =
        |pair: &Both<usize>, score| (0..2).all(|side| best[&(side, pair[side])] == (score, 1));
    candidates.iter().filter(|(pair, score)| wins(pair, **score)).map(|(pair, _)| *pair).collect()
}
