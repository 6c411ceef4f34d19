//! Least squares by normal equations, whose size does not depend on the number of samples.

use super::block::Term;

/// A ridge term, which keeps the equations solvable if some columns always occur together. Those
/// columns get an enormous variance.
const RIDGE: f64 = 1e-11;
/// The noise of a counter is assumed to be at least this share of its typical value.
const NOISE_FLOOR: f64 = 1e-3;

/// The sums for `N` quantities that were measured over the same samples.
#[derive(Debug)]
pub(super) struct NormalEquations<const N: usize> {
    /// The lower triangle of XᵀX, by rows.
    gram: Vec<Vec<f64>>,
    /// Xᵀy.
    moments: [Vec<f64>; N],
    /// yᵀy.
    squares: [f64; N],
    rows: usize,
}

/// The rates that fit best, and what is needed to say how sure they are.
#[derive(Debug)]
pub(super) struct Solution<const N: usize> {
    /// For each quantity, its amount per nanosecond in each column.
    pub rates: [Vec<f64>; N],
    /// For each quantity, the variance of a sample around the fit.
    pub noise: [f64; N],
    /// L, where LLᵀ = XᵀX.
    factor: Vec<Vec<f64>>,
}

impl<const N: usize> Default for NormalEquations<N> {
    fn default() -> Self {
        Self { gram: Vec::new(), moments: [const { Vec::new() }; N], squares: [0.0; N], rows: 0 }
    }
}

impl<const N: usize> NormalEquations<N> {
    /// Adds one equation for each row that `terms` mention.
    pub fn add(&mut self, mut terms: Vec<Term>, amounts: impl Fn(usize) -> Option<[f64; N]>) {
        terms.sort_unstable_by_key(|term| (term.row, term.column));
        terms.dedup_by(|next, kept| {
            let is_same = (next.row, next.column) == (kept.row, kept.column);
            kept.ns += if is_same { next.ns } else { 0.0 };
            is_same
        });
        for equation in terms.chunk_by(|a, b| a.row == b.row) {
            let Some(amounts) = amounts(equation[0].row) else { continue };
            self.widen(equation[equation.len() - 1].column + 1);
            for (index, term) in equation.iter().enumerate() {
                for earlier in &equation[..=index] {
                    self.gram[term.column][earlier.column] += term.ns * earlier.ns;
                }
                (0..N).for_each(|it| self.moments[it][term.column] += term.ns * amounts[it]);
            }
            (0..N).for_each(|it| self.squares[it] += amounts[it] * amounts[it]);
            self.rows += 1;
        }
    }

    /// Adds all the equations of `other`.
    pub fn merge(&mut self, other: Self) {
        self.widen(other.gram.len());
        let ours = self.moments.iter_mut().chain(&mut self.gram);
        for (ours, theirs) in ours.zip(other.moments.iter().chain(&other.gram)) {
            ours.iter_mut().zip(theirs).for_each(|(ours, theirs)| *ours += theirs);
        }
        (0..N).for_each(|it| self.squares[it] += other.squares[it]);
        self.rows += other.rows;
    }

    fn widen(&mut self, columns: usize) {
        for column in self.gram.len()..columns {
            self.gram.push(vec![0.0; column + 1]);
            self.moments.iter_mut().for_each(|moments| moments.push(0.0));
        }
    }

    /// Solves for `columns` rates. One that no equation mentions comes out as 0.
    pub fn solve(mut self, columns: usize) -> Solution<N> {
        self.widen(columns);
        let used = self.gram.iter().filter(|row| row.last() > Some(&0.0)).count();
        let freedom = self.rows.saturating_sub(used) as f64;
        let factor = cholesky(self.gram);
        let projections = self.moments.map(|moments| forward(&factor, moments));
        let noise = std::array::from_fn(|it| {
            let left = self.squares[it] - dot(&projections[it], &projections[it]);
            let floor = NOISE_FLOOR.powi(2) * self.squares[it] / self.rows as f64;
            if freedom > 0.0 { (left / freedom).max(floor) } else { f64::INFINITY }
        });
        Solution { rates: projections.map(|it| backward(&factor, it)), noise, factor }
    }
}

impl<const N: usize> Solution<N> {
    /// The variance of a weighted sum of rates, for samples of variance 1: wᵀ(XᵀX)⁻¹w.
    pub fn leverage(&self, weights: &[(usize, f64)]) -> f64 {
        let mut dense = vec![0.0; self.factor.len()];
        weights.iter().for_each(|&(column, weight)| dense[column] = weight);
        let solved = forward(&self.factor, dense);
        dot(&solved, &solved)
    }
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn cholesky(gram: Vec<Vec<f64>>) -> Vec<Vec<f64>> {
    let mut factor = Vec::with_capacity(gram.len());
    for mut row in gram {
        let diagonal = row.pop().unwrap_or(0.0);
        let mut row = forward(&factor, row);
        let least = (diagonal * RIDGE).max(1e-30);
        row.push(((diagonal - dot(&row, &row)).max(0.0) + least).sqrt());
        factor.push(row);
    }
    factor
}

/// Solves Lx = b in place.
fn forward(factor: &[Vec<f64>], mut values: Vec<f64>) -> Vec<f64> {
    let first = values.iter().take_while(|&&value| value == 0.0).count();
    for (index, row) in factor.iter().enumerate().skip(first) {
        values[index] = (values[index] - dot(&row[first..index], &values[first..])) / row[index];
    }
    values
}

/// Solves Lᵀx = b in place.
fn backward(factor: &[Vec<f64>], mut values: Vec<f64>) -> Vec<f64> {
    for (index, row) in factor.iter().enumerate().rev() {
        let solved = values[index] / row[index];
        values[index] = solved;
        values.iter_mut().zip(&row[..index]).for_each(|(value, entry)| *value -= entry * solved);
    }
    values
}
