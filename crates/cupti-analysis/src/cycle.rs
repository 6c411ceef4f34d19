//! Finds the loop in a sequence of kernels that no range marks.
//!
//! A pair of kernels that follow one another once in every round is a landmark: it comes back at
//! even distances. Layers repeat within a step, so the longest such distance is the step's.

use foldhash::HashMap;

/// The names of two kernels, one straight after the other.
pub(crate) type Pair = (u32, u32);

const MIN_ROUNDS: usize = 3;
/// How many landmarks are checked against the whole sequence, which is the costly part.
const MAX_CHECKS: usize = 32;

/// A loop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Cycle {
    /// The last kernel of a round and the first of the next.
    pub boundary: Pair,
    /// Where the first round begins.
    pub first: usize,
}

struct Landmark {
    pair: Pair,
    /// The positions of its second kernel.
    at: Vec<usize>,
    period: usize,
}

/// The loop in `names`, if one covers half of them. `is_whole` says that the trace ends with them.
///
/// A round begins so that the first begins the trace, or else so that the last ends it, or else
/// where the `pause_before` a kernel is longest, as the host has just waited or loaded data.
pub(crate) fn find(
    names: &[u32],
    is_whole: bool,
    pause_before: impl Fn(usize) -> i64,
) -> Option<Cycle> {
    let mut positions: HashMap<Pair, Vec<usize>> = HashMap::default();
    for (index, pair) in names.windows(2).enumerate() {
        positions.entry((pair[0], pair[1])).or_default().push(index + 1);
    }
    let mut landmarks: Vec<_> = positions.into_iter().filter_map(Landmark::new).collect();
    landmarks.sort_by_key(|it| (std::cmp::Reverse((it.period, it.at.len())), it.at[0]));

    let covers =
        |it: &&Landmark| it.at.len() >= MIN_ROUNDS && it.at.len() * it.period * 2 >= names.len();
    let best = landmarks.iter().filter(covers).take(MAX_CHECKS).find(|it| it.repeats(names))?;
    // The pair that joins two rounds is missing before the first.
    let alike =
        |it: &&Landmark| is_near(it.period, best.period) && it.at.len() + 1 >= best.at.len();
    let boundary = landmarks.iter().filter(alike).max_by_key(|it| {
        let begins_the_trace = it.at[0] == it.period && names[0] == it.pair.1;
        let ends_the_trace = is_whole
            && it.at.last() == Some(&(names.len() - it.period))
            && names.last() == Some(&it.pair.0);
        (
            begins_the_trace,
            ends_the_trace,
            median(it.at.iter().map(|at| pause_before(*at)).collect()),
        )
    })?;
    let earlier = boundary.at[0].checked_sub(boundary.period);
    let first = earlier.filter(|at| names[*at] == boundary.pair.1).unwrap_or(boundary.at[0]);
    Some(Cycle { boundary: boundary.pair, first })
}

impl Landmark {
    fn new((pair, at): (Pair, Vec<usize>)) -> Option<Self> {
        let distances: Vec<_> = at.windows(2).map(|pair| pair[1] - pair[0]).collect();
        let period = median(distances.clone()).filter(|period| *period > 1)?;
        let even = distances.iter().filter(|distance| is_near(**distance, period)).count();
        (even * 3 >= distances.len() * 2).then_some(Self { pair, at, period })
    }

    /// Whether what follows it is mostly the same each time, and not just equally long.
    fn repeats(&self, names: &[u32]) -> bool {
        let rounds = self.at.windows(2);
        let same = rounds.flat_map(|at| names[at[0]..at[1]].iter().zip(&names[at[1]..]));
        let (same, all) =
            same.fold((0, 0), |(same, all), (a, b)| (same + usize::from(a == b), all + 1));
        same * 3 >= all * 2
    }
}

fn is_near(distance: usize, period: usize) -> bool {
    distance.abs_diff(period) <= period / 20
}

/// The lower median.
pub(crate) fn median<T: Ord + Copy>(mut values: Vec<T>) -> Option<T> {
    let middle = values.len().checked_sub(1)? / 2;
    Some(*values.select_nth_unstable(middle).1)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn token() -> Vec<u32> {
        [&[1][..], &[2, 3, 2, 4].repeat(40), &[5]].concat()
    }

    #[test]
    fn layers_are_not_taken_for_steps() {
        assert_eq!(
            find(&token().repeat(3), true, |_| 0),
            Some(Cycle { boundary: (5, 1), first: 0 })
        );
    }

    #[test]
    fn after_a_set_up_a_round_begins_at_the_longest_pause() {
        let names = [vec![9; 25], token().repeat(5)].concat();
        let pause = |at: usize| if names[at] == 1 { 50 } else { 2 };
        assert_eq!(find(&names, false, pause), Some(Cycle { boundary: (5, 1), first: 25 }));
    }

    #[test]
    fn the_end_of_the_trace_outweighs_a_pause() {
        let names = [vec![9; 25], token().repeat(5)].concat();
        let pause = |at: usize| if names[at] == 5 { 50 } else { 2 };
        assert_eq!(find(&names, true, pause), Some(Cycle { boundary: (5, 1), first: 25 }));
    }

    #[test]
    fn noise_and_a_single_kernel_have_no_loop() {
        let noise = std::iter::successors(Some(1_u32), |x| {
            Some(x.wrapping_mul(1_664_525).wrapping_add(1_013_904_223))
        });
        let noise: Vec<_> = noise.map(|x| x >> 26).take(10_000).collect();
        assert_eq!(find(&noise, true, |_| 0), None);
        assert_eq!(find(&[7; 1000], true, |_| 0), None);
        assert_eq!(find(&[], true, |_| 0), None);
    }
}
