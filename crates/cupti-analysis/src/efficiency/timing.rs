//! Aligns counter samples with kernels. The two were timed by different processes, whose readings
//! of the clock differ and drift.
//!
//! An error of 1 µs moves 5% of a 20 µs kernel's bytes to its neighbour. So for each block of 100
//! ms, several timings are tried, with clock offsets of up to 500 µs. Rates are fitted to that
//! block alone under each, and the timing with the smallest residual is used.

use super::block::{Block, Quantity, Term};

/// The furthest that the clocks are taken to be apart.
pub(super) const MAX_OFFSET_NS: i64 = 500_000;
const MAX_RAMP_NS: i64 = 5_000;
const FINEST_STEP_NS: i64 = 250;
/// The most samples that a search uses, and the fewest non-zero samples that it needs.
const ROWS: usize = 1024;
const MIN_ROWS: usize = 32;

/// Where a kernel's activity lies among the samples.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Timing {
    /// How far the kernels' clock is ahead of the samples'.
    pub offset_ns: i64,
    /// How long after its start a kernel begins to show in the counters.
    pub ramp_ns: i64,
}

/// A timing, and the share of the samples' sum of squares that it leaves unexplained.
type Trial = (Timing, f64);

impl Timing {
    /// The timing that best explains `quantity` in `block`. `self` is the best timing so far, and
    /// is kept unless another is clearly better. Returns `None` if the block has too little
    /// activity.
    pub fn refined(
        self,
        block: Block<'_>,
        quantity: Quantity,
        is_wide_search: bool,
    ) -> Option<Self> {
        let (samples, pieces) = block.middle(ROWS, MAX_OFFSET_NS);
        let block = Block { samples, pieces: &pieces };
        let amounts: Vec<_> = samples.iter().map(|it| it.get(quantity).unwrap_or(0.0)).collect();
        let columns = pieces.iter().map(|piece| piece.column + 1).max()?;
        if amounts.iter().filter(|&&amount| amount > 0.0).count() < MIN_ROWS {
            return None;
        }
        let try_out = |timing| (timing, unexplained(&block.terms(timing), &amounts, columns));
        // A timing must beat this margin to count as better. With few samples, chance alone
        // improves a fit by more.
        let margin = 1.0 - 8.0 / samples.len() as f64;

        let stride_ns = (samples[0].span.duration_ns() / 2).clamp(8 * FINEST_STEP_NS, 32_000);
        let first_step_ns = if is_wide_search { stride_ns } else { 4 * FINEST_STEP_NS };
        let near = descend(try_out(self), first_step_ns, margin, try_out);
        if !is_wide_search {
            return Some(near.0);
        }
        // In a loop, a timing that is off by one whole iteration fits equally well. So a distant
        // timing has to be much better.
        let far = (-16..=16).filter_map(|strides| self.moved(strides * stride_ns, 0)).map(try_out);
        let far = descend(best_of(far)?, stride_ns / 2, margin, try_out);
        Some(if far.1 < near.1 / 2.0 { far.0 } else { near.0 })
    }

    fn moved(self, offset_ns: i64, ramp_ns: i64) -> Option<Self> {
        let moved = Self { offset_ns: self.offset_ns + offset_ns, ramp_ns: self.ramp_ns + ramp_ns };
        let is_plausible =
            moved.offset_ns.abs() <= MAX_OFFSET_NS && (0..=MAX_RAMP_NS).contains(&moved.ramp_ns);
        is_plausible.then_some(moved)
    }
}

fn best_of(trials: impl Iterator<Item = Trial>) -> Option<Trial> {
    trials.min_by(|a, b| a.1.total_cmp(&b.1))
}

/// Moves to a better neighbouring timing while there is one, and halves the step when there is
/// none.
fn descend(
    mut best: Trial,
    mut step_ns: i64,
    margin: f64,
    try_out: impl Fn(Timing) -> Trial,
) -> Trial {
    while step_ns >= FINEST_STEP_NS {
        // A change of ramp comes with half as much offset, which leaves a kernel's middle in place.
        let moves = [(1, 0), (-1, 0), (1, 2), (-1, -2)].into_iter();
        let timings =
            moves.filter_map(|(offset, ramp)| best.0.moved(offset * step_ns, ramp * step_ns));
        match best_of(timings.map(&try_out)) {
            Some(next) if next.1 < best.1 * margin => best = next,
            _ => step_ns /= 2,
        }
    }
    best
}

/// The share of the amounts' sum of squares that the best rates leave unexplained.
///
/// This uses a few rounds of conjugate gradients, whose cost is proportional to the number of
/// terms. An exact solution would cost the cube of the number of columns at every step of the
/// search.
fn unexplained(terms: &[Term], amounts: &[f64], columns: usize) -> f64 {
    const ROUNDS: usize = 12;
    /// Differences below this are rounding.
    const FLOOR: f64 = 1e-7;
    let squares = |values: &[f64]| values.iter().map(|value| value * value).sum::<f64>();

    let mut weights = vec![f64::MIN_POSITIVE; columns];
    terms.iter().for_each(|term| weights[term.column] += term.ns * term.ns);
    let (mut residuals, mut direction) = (amounts.to_vec(), vec![0.0; columns]);
    let mut last_slope = f64::INFINITY;
    for _ in 0..ROUNDS {
        let mut gradient = vec![0.0; columns];
        terms.iter().for_each(|term| gradient[term.column] += term.ns * residuals[term.row]);
        let slope: f64 = gradient.iter().zip(&weights).map(|(it, weight)| it * it / weight).sum();
        for ((direction, gradient), weight) in direction.iter_mut().zip(gradient).zip(&weights) {
            *direction = gradient / weight + slope / last_slope * *direction;
        }
        let mut change = vec![0.0; amounts.len()];
        terms.iter().for_each(|term| change[term.row] += term.ns * direction[term.column]);
        let length = slope / squares(&change);
        if !length.is_normal() || slope * length < 1e-4 * squares(&residuals) {
            break;
        }
        residuals
            .iter_mut()
            .zip(change)
            .for_each(|(residual, change)| *residual -= length * change);
        last_slope = slope;
    }
    squares(&residuals) / squares(amounts) + FLOOR
}
