//! Pairs the lines of one function in the base run with those of the same function in the new run.
//!
//! Lines that are paired already cut the function into stretches, and the others are looked for
//! only in their own stretch. Here the first two `relu` are paired, and the third is new:
//!
//! ```text
//! 10 x = first(x)      10 x = first(x)
//! 11 x = relu(x)       11 x = relu(x)
//! 12 x = second(x)     12 x = second(x)
//!                      13 x = relu(x)
//! ```
//!
//! Lines of one stretch that are not identical are paired as follows:
//!
//! - `edit`: their texts share 60% of their words. Alternatively, two of these hold: they have the
//!   same position, they have a kernel in common, or they share 30% of their words.
//! - `kernels`, for lines without text: 60% of their kernels are the same. Outside the stretch, all
//!   have to be.
//! - `calls`, for lines with neither text nor kernels: 60% of the functions that they call are the
//!   same.
//! - `position`, for lines without text: they are in the same position, and the stretch kept its
//!   length.

use std::collections::{BTreeMap, BTreeSet};

use super::{Both, Line, MatchedBy, Matching, group, only_pair, pairs_in_order, unique_best};

/// Two texts in the same position look like one edited line if they share this percentage of their
/// words.
const ALIKE_IN_PLACE: usize = 30;
/// The percentage for lines that are only in the same stretch. It applies to words, kernels and
/// callees.
const ALIKE_NEARBY: usize = 60;
/// A stretch with more pairs of lines than this is not searched for lines that are alike.
const MAX_COMPARISONS: usize = 1 << 16;
/// Each round of pairing shortens the stretches, which may let the next round pair more lines.
const MAX_ROUNDS: usize = 16;

pub(super) struct FunctionPair<'a> {
    lines: Both<&'a [Line]>,
    /// The indices of its lines, from the top down.
    members: Both<Vec<usize>>,
    has_text: bool,
    /// Whether all lines that launch work kept their positions while their kernels changed, as with
    /// a different batch size. A kernel that appears on another line then does not mean that a line
    /// moved.
    has_only_new_kernels: bool,
}

/// The unpaired lines between two paired ones.
struct Stretch {
    unpaired: Both<Vec<usize>>,
    /// How far the paired line above the stretch has moved down or, if there is none, the start of
    /// the function.
    shift_above: Option<i64>,
    /// The same for the paired line below it.
    shift_below: Option<i64>,
}

impl<'a> FunctionPair<'a> {
    pub fn new(members: Both<Vec<usize>>, lines: Both<&'a [Line]>) -> Self {
        let own = |side: usize| members[side].iter().map(move |index| &lines[side][*index]);
        let launching = |side| own(side).filter(|line| !line.kernels.is_empty());
        let has_text = own(0).chain(own(1)).all(|line| line.source.is_some());
        let [places, new_places] = [0, 1].map(|side| {
            Vec::from_iter(launching(side).map(|line| line.offset().unwrap_or(line.number())))
        });
        let [kernels, new_kernels] = [0, 1].map(|side| {
            let mut kernels = Vec::from_iter(launching(side).map(|line| &line.kernels));
            kernels.sort();
            kernels
        });
        let has_only_new_kernels = places == new_places && kernels != new_kernels;
        Self { lines, members, has_text, has_only_new_kernels }
    }

    /// Pairs the lines that have the same text or, without text, the same kernels.
    pub fn match_unchanged(&self, matching: &mut Matching<'_>) {
        let how = if self.has_text { MatchedBy::Text } else { MatchedBy::Kernels };
        let unique = self.identical(&self.members);
        unique.iter().filter_map(only_pair).for_each(|pair| matching.pair(pair, how));
        self.in_rounds(matching, how, |stretch| {
            let identical = self.identical(&stretch.unpaired);
            let in_order = Vec::from_iter(identical.iter().flat_map(pairs_in_order));
            if !in_order.is_empty() {
                return in_order;
            }
            identical.iter().flat_map(|lines| self.at_the_same_distance(lines, stretch)).collect()
        });
    }

    /// Pairs the lines that took each other's place.
    pub fn match_edited(&self, matching: &mut Matching<'_>) {
        if self.has_text {
            self.in_rounds(matching, MatchedBy::Edit, |stretch| self.edited(stretch));
            return;
        }
        self.in_rounds(matching, MatchedBy::Position, |stretch| self.in_the_same_layout(stretch));
        if !self.has_only_new_kernels {
            self.in_rounds(matching, MatchedBy::Kernels, |stretch| {
                self.most_alike(stretch, |line| line.kernels.iter().map(|it| it.as_str()).collect())
            });
        }
        self.in_rounds(matching, MatchedBy::Position, |stretch| {
            let mut pairs = self.in_place(stretch);
            pairs.retain(|pair| {
                let [base, new] = self.both(*pair);
                let may_be_alike = base.callees.is_empty()
                    || new.callees.is_empty()
                    || !base.callees.is_disjoint(&new.callees);
                base.kernels.is_empty() && new.kernels.is_empty() && may_be_alike
            });
            pairs
        });
        self.in_rounds(matching, MatchedBy::Calls, |stretch| {
            self.most_alike(stretch, |line| {
                let callees = line.callees.iter().filter(|_| line.kernels.is_empty());
                callees.map(|it| it.as_str()).collect()
            })
        });
    }

    fn both(&self, pair: Both<usize>) -> Both<&'a Line> {
        [&self.lines[0][pair[0]], &self.lines[1][pair[1]]]
    }

    fn in_rounds(
        &self,
        matching: &mut Matching<'_>,
        how: MatchedBy,
        find: impl Fn(&Stretch) -> Vec<Both<usize>>,
    ) {
        for _ in 0..MAX_ROUNDS {
            let pairs = Vec::from_iter(self.stretches(matching).iter().flat_map(&find));
            if pairs.is_empty() {
                return;
            }
            pairs.into_iter().for_each(|pair| matching.pair(pair, how));
        }
    }

    fn stretches(&self, matching: &Matching<'_>) -> Vec<Stretch> {
        let places = BTreeMap::from_iter(self.members[1].iter().zip(0..));
        let paired = self.members[0].iter().enumerate().filter_map(|(place, index)| {
            Some([place, *places.get(&matching.partners[0][*index]?.0)?])
        });
        let [base, new] = self.both([self.members[0][0], self.members[1][0]]);
        let starts = base.function_line.zip(new.function_line);
        let mut shift_above = starts.map(|(base, new)| i64::from(new) - i64::from(base));
        let (mut from, mut stretches) = ([0, 0], Vec::new());
        for anchor in longest_in_order(paired.collect()).into_iter().map(Some).chain([None]) {
            let until = anchor.unwrap_or(self.members.each_ref().map(Vec::len));
            let unpaired = [0, 1].map(|side| {
                let members = self.members[side][from[side]..until[side]].iter().copied();
                Vec::from_iter(members.filter(|index| matching.is_unpaired(side, *index)))
            });
            let shift_below =
                anchor.map(|[base, new]| self.shift([self.members[0][base], self.members[1][new]]));
            if unpaired.iter().all(|lines| !lines.is_empty()) {
                stretches.push(Stretch { unpaired, shift_above, shift_below });
            }
            (from, shift_above) = (until.map(|place| place + 1), shift_below);
        }
        stretches
    }

    fn shift(&self, pair: Both<usize>) -> i64 {
        let [base, new] = self.both(pair);
        new.number() - base.number()
    }

    /// Groups `members` by their text or, without text, by their kernels.
    fn identical(&self, members: &Both<Vec<usize>>) -> Vec<Both<Vec<usize>>> {
        group(members, |side, index| match &self.lines[side][index] {
            line if self.has_text => Some((line.source.as_ref(), None, None)),
            line if line.kernels.is_empty() => None,
            line => {
                let place = line.offset().unwrap_or(line.number());
                Some((None, Some(&line.kernels), self.has_only_new_kernels.then_some(place)))
            }
        })
    }

    /// The pairs among `members` whose line has moved down by `shift`.
    fn shifted(&self, members: &Both<Vec<usize>>, shift: i64) -> Vec<Both<usize>> {
        let places = group(members, |side, index| {
            Some(self.lines[side][index].number() + if side == 0 { shift } else { 0 })
        });
        places.iter().filter_map(only_pair).collect()
    }

    /// The pairs that kept their distance to either end of the stretch, unless the two ends suggest
    /// different partners.
    fn at_the_same_distance(
        &self,
        members: &Both<Vec<usize>>,
        stretch: &Stretch,
    ) -> Vec<Both<usize>> {
        let shifts = [stretch.shift_above, stretch.shift_below].into_iter().flatten();
        let candidates = shifts.flat_map(|shift| self.shifted(members, shift));
        unique_best(&candidates.map(|pair| (pair, 1)).collect())
    }

    /// The pairs that kept their position, if the stretch kept its length.
    fn in_place(&self, stretch: &Stretch) -> Vec<Both<usize>> {
        match (stretch.shift_above, stretch.shift_below) {
            (Some(above), Some(below)) if above != below => Vec::new(),
            (above, below) => self.shifted(&stretch.unpaired, above.or(below).unwrap_or(0)),
        }
    }

    fn edited(&self, stretch: &Stretch) -> Vec<Both<usize>> {
        let in_place = BTreeSet::from_iter(self.in_place(stretch));
        // Two similar lines may both exist in both programs, while each run was seen to reach only
        // one. So in a stretch that kept its length, lines have to be in the same position.
        let has_kept_length =
            stretch.shift_below.is_some() && stretch.shift_below == stretch.shift_above;
        let mut alike = self.most_alike(stretch, words);
        alike.retain(|pair| {
            let [base, new] = self.both(*pair);
            let may_have_moved =
                !(has_kept_length || base.kernels.is_empty() || new.kernels.is_empty());
            base.source != new.source && (in_place.contains(pair) || may_have_moved)
        });
        if !alike.is_empty() {
            return alike;
        }
        let mut pairs = self.at_the_same_distance(&stretch.unpaired, stretch);
        pairs.retain(|pair| {
            let [base, new] = self.both(*pair);
            let signs = [
                in_place.contains(pair),
                base.shares_a_kernel(new),
                likeness(&words(base), &words(new)) >= ALIKE_IN_PLACE,
            ];
            base.source != new.source && signs.into_iter().filter(|sign| *sign).count() >= 2
        });
        pairs
    }

    /// The lines that are more like each other than like any other in the stretch.
    fn most_alike(
        &self,
        stretch: &Stretch,
        parts: fn(&'a Line) -> BTreeSet<&'a str>,
    ) -> Vec<Both<usize>> {
        if stretch.unpaired[0].len().saturating_mul(stretch.unpaired[1].len()) > MAX_COMPARISONS {
            return Vec::new();
        }
        let [base, new] = [0, 1].map(|side| {
            Vec::from_iter(
                stretch.unpaired[side].iter().map(|it| (*it, parts(&self.lines[side][*it]))),
            )
        });
        let scores = base
            .iter()
            .flat_map(|(base, a)| new.iter().map(|(new, b)| ([*base, *new], likeness(a, b))));
        unique_best(&scores.filter(|(_, score)| *score >= ALIKE_NEARBY).collect())
    }

    /// Pairs the lines of a stretch that launch work, if each has a counterpart in the same
    /// position. A line is left out if its kernels are launched by another of these lines in the
    /// other run, because it may have moved.
    fn in_the_same_layout(&self, stretch: &Stretch) -> Vec<Both<usize>> {
        let launches = |side: usize, index: &usize| !self.lines[side][*index].kernels.is_empty();
        let unpaired = [0, 1].map(|side| {
            Vec::from_iter(stretch.unpaired[side].iter().copied().filter(|it| launches(side, it)))
        });
        let [base, new] = [0, 1].map(|side| {
            BTreeSet::from_iter(
                unpaired[side].iter().map(|index| &self.lines[side][*index].kernels),
            )
        });
        let mut pairs = self.in_place(&Stretch { unpaired: unpaired.clone(), ..*stretch });
        let is_same_layout = unpaired.iter().all(|lines| lines.len() == pairs.len());
        pairs.retain(|pair| {
            let [a, b] = self.both(*pair);
            is_same_layout && !new.contains(&a.kernels) && !base.contains(&b.kernels)
        });
        pairs
    }
}

/// The names and numbers in a line's text, split at underscores. Words that any line may have are
/// left out.
fn words(line: &Line) -> BTreeSet<&str> {
    let words = line.source.as_deref().unwrap_or_default().split(|it: char| !it.is_alphanumeric());
    words.filter(|word| !["", "self", "torch"].contains(word)).collect()
}

/// How much two sets overlap, in percent (the Dice coefficient).
fn likeness(a: &BTreeSet<&str>, b: &BTreeSet<&str>) -> usize {
    200 * a.intersection(b).count() / (a.len() + b.len()).max(1)
}

/// The longest subsequence of `pairs` that is in order in the new run too. `pairs` is in order in
/// the base run.
fn longest_in_order(pairs: Vec<Both<usize>>) -> Vec<Both<usize>> {
    // `ends[n]` is the pair with the lowest new position that ends a subsequence of length `n + 1`.
    // `previous` links each pair to the one before it.
    let (mut ends, mut previous) = (Vec::<usize>::new(), Vec::new());
    for (index, pair) in pairs.iter().enumerate() {
        let length = ends.partition_point(|end| pairs[*end][1] < pair[1]);
        previous.push(length.checked_sub(1).map(|before| ends[before]));
        match ends.get_mut(length) {
            Some(end) => *end = index,
            None => ends.push(index),
        }
    }
    let backwards = std::iter::successors(ends.last().copied(), |index| previous[*index]);
    let mut run = Vec::from_iter(backwards.map(|index| pairs[index]));
    run.reverse();
    run
}
