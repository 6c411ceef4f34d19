//! How far apart two runs of the same program may be by chance.

/// With fewer blocks of steps than this, their spread says too little.
pub(super) const MIN_BLOCKS: usize = 3;
/// With this many, a spread four times as wide in the other run is no chance.
const WELL_KNOWN: usize = 6;

/// How sure a verdict is.
#[derive(Clone, Copy, Debug)]
pub(super) enum Confidence {
    /// 95%, for the totals.
    Usual,
    /// 99%, for a row among hundreds, some of which would otherwise stand out by chance.
    Strict,
}

impl Confidence {
    /// Student's t for a two-sided interval. Between the entries it errs on the wide side.
    pub fn factor(self, freedom: f64) -> f64 {
        const TABLE: [(f64, f64, f64); 12] = [
            (2.0, 4.303, 9.925),
            (3.0, 3.182, 5.841),
            (4.0, 2.776, 4.604),
            (5.0, 2.571, 4.032),
            (6.0, 2.447, 3.707),
            (8.0, 2.306, 3.355),
            (10.0, 2.228, 3.169),
            (15.0, 2.131, 2.947),
            (20.0, 2.086, 2.845),
            (30.0, 2.042, 2.750),
            (60.0, 2.000, 2.660),
            (f64::INFINITY, 1.960, 2.576),
        ];
        let &(_, usual, strict) = TABLE.iter().rfind(|row| row.0 <= freedom).unwrap_or(&TABLE[0]);
        match self {
            Self::Usual => usual,
            Self::Strict => strict,
        }
    }

    /// The margin of the difference between two means, by Welch's test.
    pub fn unpaired(self, base: &[f64], new: &[f64]) -> f64 {
        let [a, b] = [base, new].map(variance_of_mean);
        let spread = a * a / (base.len() - 1) as f64 + b * b / (new.len() - 1) as f64;
        let welch = self.factor((a + b).powi(2) / spread) * (a + b).sqrt();
        // The same program would vary as the base does. A far wider spread, as from a slow step that
        // keeps coming, is a change and must not pass for the noise that hides it.
        let like_base = a * base.len() as f64 / new.len() as f64;
        if base.len() >= WELL_KNOWN && b > 16.0 * like_base {
            return self.factor((base.len() - 1) as f64) * (a + like_base).sqrt();
        }
        welch
    }

    /// The same for two runs that go step for step. What both do alike, such as a long batch in the
    /// third step, is then no noise.
    pub fn paired(self, base: &[f64], new: &[f64]) -> f64 {
        let differences = Vec::from_iter(base.iter().zip(new).map(|(base, new)| new - base));
        self.factor((differences.len() - 1) as f64) * variance_of_mean(&differences).sqrt()
    }
}

fn variance_of_mean(values: &[f64]) -> f64 {
    let count = values.len() as f64;
    let mean = values.iter().sum::<f64>() / count;
    values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / (count - 1.0) / count
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn margins_are_the_textbooks() {
        let (base, new) = ([1.0, 2.0, 3.0, 4.0, 5.0], [3.0, 4.0, 5.0, 6.0, 7.0]);
        assert_eq!(Confidence::Usual.unpaired(&base, &new), 2.306);
        assert_eq!(Confidence::Usual.paired(&base, &new), 0.0);
        assert_eq!(Confidence::Strict.unpaired(&[1.0; 3], &[2.0; 3]), 0.0);
    }
}
