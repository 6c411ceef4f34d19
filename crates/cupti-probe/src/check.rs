//! Named checks that pass or fail independently, and print expected and actual values.

use std::fmt::{self, Debug, Display};
use std::io::{self, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Instant;

use anyhow::{Result, ensure};
use serde::Serialize;

/// Runs checks, and prints each verdict as it comes, or all of them as JSON at the end.
#[derive(Debug)]
pub struct Checks {
    only: Vec<String>,
    json: bool,
    verdicts: Vec<Verdict>,
}

/// The comparisons of one check. A failed comparison does not stop the rest.
#[derive(Debug, Default, Serialize)]
#[serde(transparent)]
pub struct Check(Vec<Finding>);

#[derive(Debug, Serialize)]
struct Finding {
    what: String,
    /// `None` for a measurement that is only reported.
    expected: Option<String>,
    found: String,
    passed: bool,
}

#[derive(Debug, Serialize)]
struct Verdict {
    name: String,
    passed: bool,
    duration_ns: u128,
    findings: Check,
    error: Option<String>,
}

impl Checks {
    /// Will run the checks whose names contain one of `only`, or all if that is empty.
    pub fn new(only: Vec<String>, json: bool) -> Self {
        Self { only, json, verdicts: Vec::new() }
    }

    /// Runs one check. It fails on a failed comparison, an error or a panic, or if it reports nothing.
    pub fn run(&mut self, name: &str, body: impl FnOnce(&mut Check) -> Result<()>) {
        if !self.only.is_empty() && !self.only.iter().any(|part| name.contains(part)) {
            return;
        }
        let (mut findings, start) = (Check::default(), Instant::now());
        let error = match catch_unwind(AssertUnwindSafe(|| body(&mut findings))) {
            Ok(Ok(())) => findings.0.is_empty().then(|| "the check found nothing".into()),
            Ok(Err(error)) => Some(format!("{error:#}")),
            Err(_) => Some("the check panicked".into()),
        };
        let passed = error.is_none() && findings.0.iter().all(|finding| finding.passed);
        let duration_ns = start.elapsed().as_nanos();
        let verdict = Verdict { name: name.into(), passed, duration_ns, findings, error };
        if !self.json {
            // A closed pipe is reported once, by `finish`.
            _ = write!(io::stdout(), "{verdict}");
        }
        self.verdicts.push(verdict);
    }

    /// Prints the summary, and fails unless at least one check ran and all passed.
    pub fn finish(self) -> Result<()> {
        let passed = self.verdicts.iter().filter(|verdict| verdict.passed).count();
        let end = if self.json {
            serde_json::to_string_pretty(&self.verdicts)?
        } else {
            format!("{passed} of {} checks passed", self.verdicts.len())
        };
        writeln!(io::stdout(), "{end}")?;
        self.outcome()
    }

    fn outcome(&self) -> Result<()> {
        ensure!(!self.verdicts.is_empty(), "no check's name contains {:?}", self.only);
        let failed = self.verdicts.iter().filter(|verdict| !verdict.passed);
        let failed: Vec<_> = failed.map(|verdict| verdict.name.as_str()).collect();
        ensure!(failed.is_empty(), "failed: {}", failed.join(", "));
        Ok(())
    }
}

impl Check {
    /// `found` must equal `expected`.
    pub fn equal<T: PartialEq + Debug>(&mut self, what: impl Display, expected: T, found: T) {
        self.holds(what, format!("{expected:?}"), format!("{found:?}"), expected == found);
    }

    /// `found` must be within `fraction` of `expected`: 0.01 is 1%.
    pub fn near(&mut self, what: impl Display, expected: f64, found: f64, fraction: f64) {
        self.within(what, expected, found, expected.abs() * fraction);
    }

    /// `found` must be no further than `margin` from `expected`.
    pub fn within(&mut self, what: impl Display, expected: f64, found: f64, margin: f64) {
        let passed = (found - expected).abs() <= margin;
        self.holds(what, format!("{} ± {}", round(expected), round(margin)), round(found), passed);
    }

    /// `found` must not be under `least`.
    pub fn at_least<T: PartialOrd + Debug>(&mut self, what: impl Display, least: T, found: T) {
        self.holds(what, format!("at least {least:?}"), format!("{found:?}"), found >= least);
    }

    /// `found` must not be over `most`.
    pub fn at_most<T: PartialOrd + Debug>(&mut self, what: impl Display, most: T, found: T) {
        self.holds(what, format!("at most {most:?}"), format!("{found:?}"), found <= most);
    }

    /// Any other comparison.
    pub fn holds(
        &mut self,
        what: impl Display,
        expected: impl Display,
        found: impl Display,
        passed: bool,
    ) {
        let (what, found) = (what.to_string(), found.to_string());
        self.0.push(Finding { what, expected: Some(expected.to_string()), found, passed });
    }

    /// Reports a measurement that has no expected value, and so cannot fail.
    pub fn note(&mut self, what: impl Display, found: impl Display) {
        let (what, found) = (what.to_string(), found.to_string());
        self.0.push(Finding { what, expected: None, found, passed: true });
    }
}

fn round(value: f64) -> f64 {
    (value * 1e3).round() / 1e3
}

impl Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let word = if self.passed { "pass" } else { "FAIL" };
        writeln!(f, "{word} {} ({} ms)", self.name, self.duration_ns / 1_000_000)?;
        for Finding { what, expected, found, passed } in &self.findings.0 {
            let mark = if *passed { ' ' } else { '✗' };
            match expected {
                Some(expected) => {
                    writeln!(f, "   {mark} {what}: expected {expected}, found {found}")
                }
                None => writeln!(f, "     {what}: {found}"),
            }?;
        }
        self.error.iter().try_for_each(|error| writeln!(f, "   ✗ {error}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passing(check: &mut Check) -> Result<()> {
        check.near("bytes", 100.0, 100.9, 0.01);
        Ok(())
    }

    #[test]
    fn each_check_fails_alone() {
        let mut checks = Checks::new(Vec::new(), true);
        checks.run("unequal", |check| {
            check.equal("kernels", 3, 2);
            passing(check)
        });
        checks.run("nan", |check| {
            check.within("time", 1.0, f64::NAN, 1.0);
            Ok(())
        });
        checks.run("error", |_| anyhow::bail!("no luck"));
        checks.run("panic", |_| panic!("no luck"));
        checks.run("empty", |_| Ok(()));
        checks.run("good", passing);
        let first = checks.verdicts[0].to_string();
        assert!(first.contains("✗ kernels: expected 3, found 2"), "{first}");
        let error = checks.outcome().unwrap_err();
        assert_eq!(error.to_string(), "failed: unequal, nan, error, panic, empty");
    }

    #[test]
    fn a_filter_that_matches_nothing_is_no_success() {
        let mut checks = Checks::new(vec!["graphs".into()], true);
        checks.run("copies", passing);
        assert!(checks.outcome().unwrap_err().to_string().contains("graphs"));
    }
}
