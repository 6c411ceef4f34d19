//! The statistics of noise: how much two runs of the same program may differ by chance.

use super::series::median;

/// With fewer blocks of steps than this, their variance is not a usable estimate.
pub(super) const MIN_BLOCKS: usize = 3;
/// With this many blocks, their variance is used without help from other kinds of step.
pub(super) const ENOUGH_BLOCKS: usize = 6;

/// The variance of an estimate, and the degrees of freedom of that variance.
#[derive(Clone, Copy, Debug)]
pub(super) struct Term {
    pub variance: f64,
    pub freedom: f64,
}

impl Term {
    pub const NONE: Self = Self::known(0.0);

    pub const fn known(variance: f64) -> Self {
        Self { variance, freedom: f64::INFINITY }
    }

    /// The variance of the mean time per step. Each block is a number of steps and their total
    /// time. At least two blocks are needed.
    pub fn of_mean(blocks: &[(f64, f64)]) -> Self {
        let (steps, ns) = blocks.iter().fold((0.0, 0.0), |sum, it| (sum.0 + it.0, sum.1 + it.1));
        let squares: f64 = blocks.iter().map(|it| (it.1 - it.0 * ns / steps).powi(2) / it.0).sum();
        let freedom = blocks.len() as f64 - 1.0;
        Self { variance: squares / freedom / steps, freedom }
    }

    /// The variance of the mean of `times`, if some are far longer than the rest and come at
    /// regular intervals, as steps with a checkpoint do. Such steps are not random. The only chance
    /// is whether the run ends before or after one of them.
    pub fn of_periodic(times: &[f64]) -> Option<Self> {
        let usual_ns = median(times.iter().copied());
        let is_slow = |ns: f64| ns > 1.5 * usual_ns;
        let slow = Vec::from_iter((0..times.len()).filter(|at| is_slow(times[*at])));
        let period = slow.get(1)? - slow[0];
        let is_even =
            slow.windows(2).all(|pair| (pair[1] - pair[0]).abs_diff(period) <= period / 10);
        if !is_even || period < 2 || (slow.len() + 1) * period < times.len() {
            return None;
        }
        let count = times.len() as f64;
        let [(slow_ns, of_slow), (other_ns, of_others)] = [true, false].map(|wanted| {
            let own = Vec::from_iter(
                times.iter().filter(|ns| is_slow(**ns) == wanted).map(|ns| (1.0, *ns)),
            );
            let own_count = own.len() as f64;
            let term = if own.len() > 1 { Self::of_mean(&own) } else { Self::NONE };
            (own.iter().map(|it| it.1).sum::<f64>() / own_count, term.times(own_count / count))
        });
        Some(
            of_slow.plus(of_others).plus(Self::known(((slow_ns - other_ns) / count).powi(2) / 4.0)),
        )
    }

    /// The variance of the estimate multiplied by `factor`.
    pub fn times(self, factor: f64) -> Self {
        Self { variance: self.variance * factor * factor, ..self }
    }

    /// The variance of the sum or the difference of two estimates, as in Welch's test.
    pub fn plus(self, other: Self) -> Self {
        let variance = self.variance + other.variance;
        let spread: f64 = [self, other].iter().map(|it| it.variance.powi(2) / it.freedom).sum();
        let freedom = if spread > 0.0 { variance * variance / spread } else { f64::INFINITY };
        Self { variance, freedom }
    }

    pub fn is_narrower_than(self, other: Self) -> bool {
        Confidence::Usual.margin(self) < Confidence::Usual.margin(other)
    }
}

/// The confidence level of a verdict.
#[derive(Clone, Copy, Debug)]
pub(super) enum Confidence {
    /// 95%, for the totals.
    Usual,
    /// 99%, for a row among hundreds, some of which would otherwise stand out by chance.
    Strict,
}

impl Confidence {
    /// Half the width of a two-sided interval.
    pub fn margin(self, term: Term) -> f64 {
        self.factor(term.freedom) * term.variance.sqrt()
    }

    /// Student's t. Between the entries it errs on the wide side.
    fn factor(self, freedom: f64) -> f64 {
        const TABLE: [(f64, [f64; 2]); 13] = [
            (1.0, [12.706, 63.657]),
            (2.0, [4.303, 9.925]),
            (3.0, [3.182, 5.841]),
            (4.0, [2.776, 4.604]),
            (5.0, [2.571, 4.032]),
            (6.0, [2.447, 3.707]),
            (8.0, [2.306, 3.355]),
            (10.0, [2.228, 3.169]),
            (15.0, [2.131, 2.947]),
            (20.0, [2.086, 2.845]),
            (30.0, [2.042, 2.750]),
            (60.0, [2.000, 2.660]),
            (f64::INFINITY, [1.960, 2.576]),
        ];
        let at = TABLE.iter().rposition(|row| row.0 <= freedom).unwrap_or(0).min(TABLE.len() - 2);
        let [(low, wide), (high, narrow)] =
            [at, at + 1].map(|at| (TABLE[at].0, TABLE[at].1[self as usize]));
        let part = (low.recip() - freedom.max(1.0).recip()) / (low.recip() - high.recip());
        wide + (narrow - wide) * part
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn margins_match_the_tables_of_students_t() {
        let of = |values: [f64; 5]| Term::of_mean(&values.map(|value| (1.0, value)));
        let both = of([1.0, 2.0, 3.0, 4.0, 5.0]).plus(of([3.0, 4.0, 5.0, 6.0, 7.0]));
        assert_eq!(Confidence::Usual.margin(both), 2.306);
        assert_eq!(Confidence::Strict.margin(of([1.0; 5]).plus(of([2.0; 5]))), 0.0);
        assert!((Confidence::Usual.margin(Term::known(1.0)) - 1.96).abs() < 1e-12);
        let seven = Confidence::Usual.margin(Term { variance: 1.0, freedom: 7.0 });
        assert!((2.365..2.37).contains(&seven), "{seven}");
    }
}
