//! Spreads the slices of a row over several tracks, because viewers drop a slice that partly
//! overlaps another on its track.
//!
//! Subtrack 0 is the row's own track, where slices may nest. A slice that does not fit there goes
//! to an extra subtrack, which holds one slice at a time. Slices are drawn correctly in any order.
//! In order of start, they also take the fewest subtracks.
//!
//! ```text
//! subtrack 0  [ kernel A       ]   [ D ]
//! subtrack 1     [ B ]   [ kernel C ]
//! ```

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use cupti_records::{RangeId, Span};

/// Perfetto keeps a slice's depth in a byte.
const MAX_DEPTH: usize = 200;
/// This many extra subtracks are searched in order, which keeps a timeline compact. Any more are
/// kept in a heap.
const SEARCHED: usize = 16;

#[derive(Default)]
pub(super) struct Subtracks {
    /// The slices of subtrack 0 that may still be running at `now_ns`, outermost first.
    stack: Vec<Running>,
    /// Nothing that starts before this can go on subtrack 0 any more.
    now_ns: i64,
    /// The block whose spans are drawn inside the running kernel.
    block: Option<u64>,
    /// When each of the first extra subtracks becomes free.
    extra: Vec<i64>,
    /// When each of the further subtracks becomes free, with its number.
    overflow: BinaryHeap<Reverse<(i64, usize)>>,
}

struct Running {
    span: Span,
    /// The open range that has reserved this slot until its end is known.
    reserved_by: Option<RangeId>,
}

impl Subtracks {
    /// The subtrack for a slice that may lie inside others, as calls and ranges do.
    pub(super) fn place_nested(&mut self, span: Span) -> usize {
        if self.fits(span) { self.push(span, None) } else { self.extra_subtrack(span) }
    }

    /// The subtrack for a slice that must not appear nested in another, such as a kernel.
    pub(super) fn place_alone(&mut self, span: Span) -> usize {
        if !(self.fits(span) && self.stack.is_empty()) {
            return self.extra_subtrack(span);
        }
        self.block = None;
        self.push(span, None)
    }

    /// Puts a block's span inside the kernel on subtrack 0, if it fits and no other block is there.
    pub(super) fn place_in_kernel(&mut self, span: Span, block: u64) -> bool {
        let fits =
            self.fits(span) && !self.stack.is_empty() && *self.block.get_or_insert(block) == block;
        if fits {
            self.push(span, None);
        }
        fits
    }

    /// Reserves a slot on subtrack 0 for a range that has opened, if it fits there.
    pub(super) fn reserve(&mut self, range: RangeId, start_ns: i64) {
        let span = Span::between(start_ns, i64::MAX);
        if self.fits(span) {
            self.push(span, Some(range));
        }
    }

    /// The subtrack for a whole range. That is its reserved slot, unless a slice that was drawn
    /// meanwhile crosses its end.
    pub(super) fn place_range(&mut self, range: RangeId, span: Span) -> usize {
        let Some(at) = self.stack.iter().position(|it| it.reserved_by == Some(range)) else {
            return self.place_nested(span);
        };
        let encloses = |inner: &Running| inner.span.end_ns() <= span.end_ns();
        if self.stack[at].span.start_ns() == span.start_ns()
            && self.now_ns < span.end_ns()
            && self.stack[at + 1..].iter().all(encloses)
        {
            self.stack[at] = Running { span, reserved_by: None };
            return 0;
        }
        self.stack.remove(at);
        self.extra_subtrack(span)
    }

    fn fits(&mut self, span: Span) -> bool {
        if span.start_ns() < self.now_ns {
            return false;
        }
        self.now_ns = span.start_ns();
        while self.stack.pop_if(|it| it.span.end_ns() <= span.start_ns()).is_some() {}
        let fits_in = |outer: &Running| {
            // A reserved range is written last, so in a tie it would seem to be the inner one.
            let ties = outer.reserved_by.is_some() && outer.span.start_ns() == span.start_ns();
            span.end_ns() <= outer.span.end_ns() && !ties
        };
        self.stack.len() < MAX_DEPTH && self.stack.last().is_none_or(fits_in)
    }

    fn push(&mut self, span: Span, reserved_by: Option<RangeId>) -> usize {
        self.stack.push(Running { span, reserved_by });
        0
    }

    fn extra_subtrack(&mut self, span: Span) -> usize {
        if let Some(free) = self.extra.iter().position(|end_ns| *end_ns <= span.start_ns()) {
            self.extra[free] = span.end_ns();
            return free + 1;
        }
        if self.extra.len() < SEARCHED {
            self.extra.push(span.end_ns());
            return self.extra.len();
        }
        let subtrack = match self.overflow.peek() {
            Some(&Reverse((end_ns, subtrack))) if end_ns <= span.start_ns() => {
                self.overflow.pop();
                subtrack
            }
            _ => SEARCHED + self.overflow.len() + 1,
        };
        self.overflow.push(Reverse((span.end_ns(), subtrack)));
        subtrack
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn span(start_ns: i64, end_ns: i64) -> Span {
        Span::between(start_ns, end_ns)
    }

    #[test]
    fn overlapping_kernels_take_the_fewest_subtracks() {
        let mut subtracks = Subtracks::default();
        let kernels = [span(1, 9), span(2, 4), span(3, 12), span(4, 6), span(9, 10)];
        assert_eq!(kernels.map(|kernel| subtracks.place_alone(kernel)), [0, 1, 2, 1, 0]);
    }

    #[test]
    fn subtracks_are_reused_among_many_overlapping_slices() {
        let mut subtracks = Subtracks::default();
        let most = (1..1000).map(|start| subtracks.place_alone(span(start, start + 100))).max();
        assert_eq!(most, Some(99));
    }

    #[test]
    fn one_block_is_drawn_inside_each_kernel() {
        let mut subtracks = Subtracks::default();
        subtracks.place_alone(span(10, 20));
        assert!(subtracks.place_in_kernel(span(11, 15), 3));
        assert!(!subtracks.place_in_kernel(span(12, 14), 4));
        assert!(!subtracks.place_in_kernel(span(16, 21), 3));
        assert_eq!(subtracks.place_alone(span(20, 30)), 0);
        assert!(subtracks.place_in_kernel(span(22, 24), 4));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        /// Each action is a start, a length, and how many actions pass before the end is known.
        #[test]
        fn no_two_slices_of_a_subtrack_cross(
            mut actions in prop::collection::vec((1..60_i64, 0..30_i64, 0..4_usize), 0..60),
            sorted: bool,
        ) {
            if sorted {
                actions.sort();
            }
            let (mut subtracks, mut placed) = (Subtracks::default(), Vec::new());
            for turn in 0..actions.len() + 4 {
                for (index, &(start, length, delay)) in actions.iter().enumerate() {
                    let (id, span) = (RangeId(index as i64), span(start, start + length));
                    if turn == index + delay {
                        placed.push((subtracks.place_range(id, span), start, span.end_ns()));
                    } else if turn == index {
                        subtracks.reserve(id, start);
                    }
                }
            }
            for (subtrack, start, end) in &placed {
                let crosses = |(other, from, to): &_| {
                    other == subtrack && start < from && from < end && end < to
                };
                prop_assert!(!placed.iter().any(crosses));
            }
        }
    }
}
