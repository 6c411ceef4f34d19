//! The change in one kernel, range, line or total, and whether it stands out from the noise.

use cupti_records::Name;

use super::estimate::Estimate;
use super::matching::MatchedBy;
use crate::Cell;
use crate::table::row;

/// Clocks and temperature change a whole run by about this much, which the variation within the run
/// does not show. A smaller difference is not reported.
const DRIFT: f64 = 0.01;

/// What a row measures.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Subject {
    /// A total of the run, such as GPU time or step time.
    Total,
    /// The GPU time of a kernel.
    Kernel,
    /// The GPU time of the copies in one direction, or of the memsets.
    Transfer,
    /// The time of the GPU work launched in a range.
    Range,
    /// The time of the GPU work launched in an operator.
    Operator,
    /// The time for which a range was open on the host.
    Host,
    /// The time of the GPU work launched by a line of the user's code.
    Line,
    /// The time in which a GPU idled because the host was at a line.
    LineIdle,
    /// The GPU time of one kind of step.
    Kind,
    /// The step time of one kind of step.
    KindTime,
    /// The GPU time in a step of one process.
    Process,
    /// GPU time that is left out of the per-step rows. There is one row for each reason.
    LeftOut,
}

/// How a row's time changed.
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
    /// It communicates and takes more time, which may all be a longer wait for other ranks.
    Longer,
    /// It communicates and takes less time, which may all be a shorter wait.
    Shorter,
    /// The two runs were traced in different ways that affect this time, so it cannot be compared.
    Incomparable,
}

impl Verdict {
    /// The word for it in tables.
    pub const fn label(self) -> &'static str {
        match self {
            Self::Slower => "slower",
            Self::Faster => "faster",
            Self::Appeared => "appeared",
            Self::Vanished => "vanished",
            Self::Same => "same",
            Self::Longer => "longer",
            Self::Shorter => "shorter",
            Self::Incomparable => "incomparable",
        }
    }
}

impl crate::table::Typed for Verdict {}

impl From<Verdict> for Cell {
    fn from(verdict: Verdict) -> Self {
        verdict.label().into()
    }
}

impl crate::table::Typed for Subject {}

impl From<Subject> for Cell {
    fn from(subject: Subject) -> Self {
        Self::from(match subject {
            Subject::Total => "total",
            Subject::Kernel => "kernel",
            Subject::Transfer => "transfer",
            Subject::Range => "range",
            Subject::Operator => "operator",
            Subject::Host => "host",
            Subject::Line => "line",
            Subject::LineIdle => "line_idle",
            Subject::Kind => "kind",
            Subject::KindTime => "kind_time",
            Subject::Process => "process",
            Subject::LeftOut => "left_out",
        })
    }
}

row! {
    /// One kernel, range, line or total in both runs.
    pub struct ChangeRow {
        /// What the row measures: `total`, `kernel`, `transfer`, `range`, `operator`, `host`,
        /// `line`, `line_idle`, `kind`, `kind_time`, `process` or `left_out`.
        subject: Subject => Text,
        /// Its name.
        name: Name => Symbol "name",
        /// `slower`, `faster`, `appeared`, `vanished` or `same`, and for communication `longer` or
        /// `shorter`.
        verdict: Verdict => Text "verdict",
        /// Its time in the base run.
        base_ns: f64 => Nanoseconds "base",
        /// Its time in the new run.
        new_ns: f64 => Nanoseconds "new",
        /// The new time minus the base time.
        delta_ns: f64 => Nanoseconds "delta",
        /// The difference as a fraction of the base time.
        change: Option<f64> => Change "change",
        /// The largest difference that chance would explain.
        noise_ns: f64 => Nanoseconds,
        /// The noise as a fraction of the base time.
        noise: Option<f64> => Fraction "noise",
        /// How many durations the base time is the sum of. These are ranges for `host`, gaps for
        /// `line_idle`, steps for kinds and processes, and otherwise launches.
        base_count: f64 => Number "base n",
        /// The same for the new time.
        new_count: f64 => Number "new n",
        /// Whether times and counts are per step and process, and not for the whole run.
        per_step: bool => Text,
        /// A line's source file in the new run or, if the line is gone, in the base run.
        file: Option<Name> => Text,
        /// The line's number in that file.
        line: Option<u32> => Id,
        /// The function that contains the line.
        function: Option<Name> => Text,
        /// The line's source text.
        source: Option<Name> => Text,
        /// How the line was matched between the runs: by `text`, `edit`, `kernels`, `calls` or
        /// `position`. A line that only one run has is not matched.
        matched_by: Option<MatchedBy> => Text,
        /// The line's file in the base run.
        base_file: Option<Name> => Text,
        /// The line's number in the base run.
        base_line: Option<u32> => Id,
        /// The line's function in the base run.
        base_function: Option<Name> => Text,
        /// The line's source text in the base run.
        base_source: Option<Name> => Text,
    }
}

impl ChangeRow {
    /// Whether either run has it.
    pub(super) fn has_any(&self) -> bool {
        self.base_count + self.new_count > 0.0
    }
}

pub(super) fn change(
    subject: Subject,
    name: &str,
    estimate: Estimate,
    per_step: bool,
) -> ChangeRow {
    let Estimate { sums: [base, new], noise_ns } = estimate;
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
        name: name.into(),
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
        file: None,
        line: None,
        function: None,
        source: None,
        matched_by: None,
        base_file: None,
        base_line: None,
        base_function: None,
        base_source: None,
    }
}
