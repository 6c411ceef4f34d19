//! The change in one kernel, range or total, and whether it stands out from the noise.

use cupti_records::Name;

use super::noise::{Confidence, MIN_BLOCKS};
use super::profile::Series;
use super::steady::Steady;
use crate::Cell;
use crate::table::row;

/// Clocks and temperature move a whole run by about this much, which no spread within it shows.
const DRIFT: f64 = 0.01;

/// Whose time a row holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Subject {
    /// The whole run's.
    Total,
    /// A kernel's.
    Kernel,
    /// That of the copies in one direction, or of the sets.
    Transfer,
    /// That of the GPU work launched in a range.
    Range,
    /// That of the GPU work launched in an operator.
    Operator,
    /// The time for which a range was open on the host.
    Host,
}

/// What happened to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// It takes more time, beyond the noise.
    Slower,
    /// It takes less time, beyond the noise.
    Faster,
    /// Only the new run has it.
    Appeared,
    /// Only the base run has it.
    Vanished,
    /// Any difference is within the noise.
    Same,
}

impl Verdict {
    /// Its word in tables.
    pub const fn label(self) -> &'static str {
        match self {
            Self::Slower => "slower",
            Self::Faster => "faster",
            Self::Appeared => "appeared",
            Self::Vanished => "vanished",
            Self::Same => "same",
        }
    }
}

impl From<Verdict> for Cell {
    fn from(verdict: Verdict) -> Self {
        verdict.label().into()
    }
}

impl From<Subject> for Cell {
    fn from(subject: Subject) -> Self {
        Self::from(match subject {
            Subject::Total => "total",
            Subject::Kernel => "kernel",
            Subject::Transfer => "transfer",
            Subject::Range => "range",
            Subject::Operator => "operator",
            Subject::Host => "host",
        })
    }
}

row! {
    /// One kernel, range or total in both runs.
    pub struct ChangeRow {
        /// Whose time it is: `total`, `kernel`, `transfer`, `range`, `operator` or `host`.
        subject: Subject => Text,
        /// Its name.
        name: Name => Symbol "name",
        /// `slower`, `faster`, `appeared`, `vanished` or `same`.
        verdict: Verdict => Text "verdict",
        /// Its time in the base run.
        base_ns: f64 => Nanoseconds "base",
        /// Its time in the new run.
        new_ns: f64 => Nanoseconds "new",
        /// The new time less the base time.
        delta_ns: f64 => Nanoseconds "delta",
        /// That over the base time.
        change: Option<f64> => Change "change",
        /// How large a difference chance explains.
        noise_ns: f64 => Nanoseconds,
        /// That over the base time.
        noise: Option<f64> => Fraction "noise",
        /// How many durations the base time adds up: launches, or for `host` ranges.
        base_count: f64 => Number "base n",
        /// The same for the new time.
        new_count: f64 => Number "new n",
        /// Whether times and counts are per step and process, and not for the whole run.
        per_step: bool => Text,
    }
}

#[derive(Clone, Copy)]
pub(super) struct Side<'a> {
    pub series: &'a Series,
    pub steady: &'a Steady,
}

pub(super) fn change(subject: Subject, name: &Name, sides: [Side; 2], per_step: bool) -> ChangeRow {
    let [base, new] =
        sides.map(|it| if per_step { it.series.per_step.rounded() } else { it.series.whole });
    let confidence = if subject == Subject::Total { Confidence::Usual } else { Confidence::Strict };
    let noise_ns = if per_step && sides.iter().all(|it| it.steady.blocks >= MIN_BLOCKS) {
        between_steps(sides, confidence)
    } else {
        confidence.factor(f64::INFINITY) * (base.variance + new.variance).sqrt()
    };
    let delta_ns = new.ns - base.ns;
    let verdict = match delta_ns.abs() - noise_ns > base.ns * DRIFT {
        _ if base.count == 0.0 && new.count > 0.0 => Verdict::Appeared,
        _ if new.count == 0.0 && base.count > 0.0 => Verdict::Vanished,
        true if delta_ns > 0.0 => Verdict::Slower,
        true => Verdict::Faster,
        false => Verdict::Same,
    };
    let relative = |ns: f64| (base.ns > 0.0).then(|| ns / base.ns);
    ChangeRow {
        subject,
        name: name.clone(),
        verdict,
        base_ns: base.ns,
        new_ns: new.ns,
        delta_ns,
        change: relative(delta_ns),
        noise_ns,
        noise: relative(noise_ns),
        base_count: base.count,
        new_count: new.count,
        per_step,
    }
}

fn between_steps(sides: [Side; 2], confidence: Confidence) -> f64 {
    let [base, new] = sides.map(|Side { series, steady }| {
        Vec::from_iter(
            series.blocks.iter().copied().chain(std::iter::repeat(0.0)).take(steady.blocks),
        )
    });
    let unpaired = confidence.unpaired(&base, &new);
    let [a, b] = sides.map(|it| (it.steady.kept, it.steady.blocks));
    if a == b { unpaired.min(confidence.paired(&base, &new)) } else { unpaired }
}
