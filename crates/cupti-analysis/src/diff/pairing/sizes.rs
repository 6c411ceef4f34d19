//! Corrects for inputs whose size varies from step to step, as prompts do.
//!
//! The grid of a large kernel shows how large a step's input was. Within each run, time is fitted
//! as a power of that size. Each step's time is then scaled to one common size. For example, if
//! time is proportional to size, a step of 30 ms with twice the common size counts as 15 ms.

use super::Members;
use crate::diff::noise::Term;
use crate::diff::series::{Totals, median};
use crate::diff::signature::Family;
use crate::diff::steps::{Kind, Step};

/// Sizes whose logarithms have a standard deviation below this count as one size.
const MIN_SPREAD: f64 = 0.03;
/// The power and its error, where the steps do not determine it. Time may be constant, or grow with
/// the size or with its square.
const UNKNOWN_POWER: (f64, f64) = (1.0, 0.5);

/// The scaling of one group's steps to a common size. Arrays of two hold the value for GPU times,
/// then that for host times.
#[derive(Clone, Debug)]
pub(in crate::diff) struct Resize {
    size_family: Family,
    /// The mean logarithm of the base run's sizes, and how much higher the new run's is.
    log_size: f64,
    pub log_shift: f64,
    powers: [f64; 2],
    /// The relative variance that the error in the powers adds to the new run's times.
    pub errors: [Term; 2],
    /// The factors that keep the base run's mean unchanged.
    norms: [f64; 2],
    /// For each run, what its mean times were multiplied by.
    pub scales: [[f64; 2]; 2],
}

fn times(totals: &Totals) -> [f64; 2] {
    [totals.work.ns.max(1.0), totals.step_ns.max(1.0)]
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

/// Each value minus the mean of its own run.
fn centred(sides: &[Vec<f64>; 2]) -> Vec<f64> {
    let centred = |side: &Vec<f64>| {
        let mean = mean(side);
        Vec::from_iter(side.iter().map(|value| value - mean))
    };
    sides.iter().flat_map(centred).collect()
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// The size that three in four steps have, if there is one.
fn usual(sizes: &[f64]) -> Option<f64> {
    let middle = median(sizes.iter().copied());
    let alike = sizes.iter().filter(|size| (*size - middle).abs() < MIN_SPREAD).count();
    (alike * 4 >= sizes.len() * 3).then_some(middle)
}

/// Whether each run has a constant size and the two sizes differ. Occasional steps, such as an
/// epoch's last, are ignored.
fn has_other_usual_size(sizes: &[Vec<f64>; 2]) -> bool {
    usual(&sizes[0]).zip(usual(&sizes[1])).is_some_and(|(a, b)| (a - b).abs() >= MIN_SPREAD)
}

impl Resize {
    /// Fits the scaling. Returns `None` if each run has a constant size, because a different size
    /// is then a change to the program.
    ///
    /// A single step cannot show whether its size varies. It is scaled only if its kind
    /// `is_one_of_several`.
    pub(super) fn fit(sides: &[Members; 2], is_one_of_several: bool) -> Option<Self> {
        let is_single = is_one_of_several && sides.iter().all(|side| side.steps() == 1);
        let shift = |sizes: &[Vec<f64>; 2]| mean(&sizes[1]) - mean(&sizes[0]);
        let probes = &sides[0].core.first().filter(|_| !sides[1].core.is_empty())?.probes;
        let probes = probes.iter().filter_map(|&size_family| {
            let of = |side: &Members| {
                let sizes = side.core.iter().map(|kind| kind.log_sizes(size_family));
                Some(sizes.collect::<Option<Vec<_>>>()?.concat())
            };
            let sizes = [of(&sides[0])?, of(&sides[1])?];
            let xs = centred(&sizes);
            let spread = if is_single {
                shift(&sizes).abs()
            } else {
                (dot(&xs, &xs) / xs.len() as f64).sqrt()
            };
            let varies = spread >= MIN_SPREAD && (is_single || !has_other_usual_size(&sizes));
            varies.then_some((size_family, sizes))
        });
        // Use the kernel family with the median shift, because a rewritten kernel may have a
        // different grid for the same input.
        let mut probes = Vec::from_iter(probes);
        probes.sort_by(|a, b| shift(&a.1).total_cmp(&shift(&b.1)));
        let (size_family, sizes) = probes.get(probes.len() / 2)?;

        let (xs, log_shift) = (centred(sizes), shift(sizes));
        let steps = |side: usize| {
            sides[side]
                .core
                .iter()
                .flat_map(|kind| kind.steps.iter().map(move |step| (*kind, step)))
        };
        let fits = [0, 1].map(|which| {
            let logs = |side| steps(side).map(|(_, it)| times(&it.totals)[which].ln()).collect();
            power(&xs, &centred(&[logs(0), logs(1)]))
        });
        let mut resize = Self {
            size_family: *size_family,
            log_size: mean(&sizes[0]),
            log_shift,
            powers: fits.map(|(power, _)| power),
            errors: fits.map(|(_, error)| error.times(log_shift)),
            norms: [1.0; 2],
            scales: [[1.0; 2]; 2],
        };
        let scales = [0, 1].map(|side| {
            [0, 1].map(|which| {
                let (resized, raw) =
                    steps(side).fold((0.0, 0.0), |(resized, raw), (kind, step)| {
                        let ns = times(&step.totals)[which];
                        (resized + ns * resize.factor(kind, step, which), raw + ns)
                    });
                resized / raw
            })
        });
        resize.norms = scales[0].map(f64::recip);
        resize.scales[1] = [0, 1].map(|which| scales[1][which] / scales[0][which]);
        Some(resize)
    }

    /// What one step's GPU times (0) or host times (1) are multiplied by.
    pub fn factor(&self, kind: &Kind, step: &Step, which: usize) -> f64 {
        let size_family = kind.probes.iter().position(|it| *it == self.size_family);
        let size = size_family
            .map(|size_family| f64::from(step.sizes[size_family]))
            .filter(|size| *size > 0.0);
        size.map_or(1.0, |size| {
            (self.powers[which] * (self.log_size - size.ln())).exp() * self.norms[which]
        })
    }
}

/// The slope of `ys` over `xs` by least squares, and its error.
fn power(xs: &[f64], ys: &[f64]) -> (f64, Term) {
    let (guess, most_error) = UNKNOWN_POWER;
    let unknown = Term { variance: most_error * most_error, freedom: f64::INFINITY };
    // Each run's mean and the slope take one degree of freedom.
    let (squares, freedom) = (dot(xs, xs), xs.len() as f64 - 3.0);
    if freedom < 1.0 {
        return (guess, unknown);
    }
    let slope = dot(xs, ys) / squares;
    let rest: f64 = xs.iter().zip(ys).map(|(x, y)| (y - slope * x).powi(2)).sum();
    let fitted = Term { variance: rest / freedom / squares, freedom };
    if fitted.is_narrower_than(unknown) {
        (slope.clamp(0.0, 2.0), fitted)
    } else {
        (guess, unknown)
    }
}
