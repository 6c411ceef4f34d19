//! One measured figure on one line, beside its target.

use std::fmt;
use std::time::Duration;

const MIB: f64 = (1 << 20) as f64;

/// A result of a benchmark.
#[derive(Clone, Debug)]
#[must_use = "a figure is there to be printed"]
pub struct Figure {
    name: String,
    value: f64,
    unit: String,
    target: Option<(Bound, f64)>,
}

#[derive(Clone, Copy, Debug)]
enum Bound {
    AtLeast,
    AtMost,
}

impl Figure {
    /// `value`, in `unit`.
    pub fn new(name: impl Into<String>, value: f64, unit: impl Into<String>) -> Self {
        Self { name: name.into(), value, unit: unit.into(), target: None }
    }

    /// `count` of `things` in `time`, per second.
    pub fn rate(name: impl Into<String>, count: u64, things: &str, time: Duration) -> Self {
        Self::new(name, count as f64 / time.as_secs_f64(), format!("{things}/s"))
    }

    /// A size in MiB. Its target is in MiB too.
    pub fn mebibytes(name: impl Into<String>, bytes: u64) -> Self {
        Self::new(name, bytes as f64 / MIB, "MiB")
    }

    /// Sets a target that the figure should reach.
    pub fn at_least(self, target: f64) -> Self {
        Self { target: Some((Bound::AtLeast, target)), ..self }
    }

    /// Sets a target that the figure should stay under.
    pub fn at_most(self, target: f64) -> Self {
        Self { target: Some((Bound::AtMost, target)), ..self }
    }

    /// Prints its line.
    pub fn print(self) {
        println!("{self}");
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:<52} {:>9} ", self.name, scaled(self.value))?;
        let (sign, target, met) = match self.target {
            None => return f.write_str(&self.unit),
            Some((Bound::AtLeast, target)) => ('≥', target, self.value >= target),
            Some((Bound::AtMost, target)) => ('≤', target, self.value <= target),
        };
        let verdict = if met { "met" } else { "MISSED" };
        write!(f, "{:<12} target {sign} {}: {verdict}", self.unit, scaled(target))
    }
}

fn scaled(value: f64) -> String {
    let steps = [(1e9, 1e9, "G"), (1e6, 1e6, "M"), (1e4, 1e3, "k")];
    let step = steps.into_iter().find(|(from, ..)| value >= *from);
    let (_, divisor, prefix) = step.unwrap_or((0.0, 1.0, ""));
    format!("{:.2}{prefix}", value / divisor)
}
