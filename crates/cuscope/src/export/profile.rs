//! GPU time and idle time by call stack, for pprof or as folded stacks.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, ensure};
use cupti_analysis::units::duration;
use cupti_analysis::{Input, Report};
use cupti_export_pprof::{Measure, Profile, Totals};
use flate2::Compression;
use flate2::write::GzEncoder;

use super::{Export, Say, Target, is_folder};
use crate::render::printable;
use crate::{Filters, Misuse};

/// What a profile measures.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
#[non_exhaustive]
pub enum Weight {
    /// The durations of kernels, copies and sets
    #[default]
    Gpu,
    /// The time for which a GPU ran nothing
    Idle,
    /// How many kernels, copies and sets ran
    Launches,
}

/// Parses `gpu`, `idle` or `launches`.
impl std::str::FromStr for Weight {
    type Err = Misuse;

    fn from_str(name: &str) -> Result<Self, Misuse> {
        clap::ValueEnum::from_str(name, false)
            .map_err(|_| Misuse::new(format!("the weight is gpu, idle or launches, not {name:?}")))
    }
}

pub(super) fn write(
    export: &Export,
    weight: Weight,
    filters: &Filters,
    trace: impl Input,
    say: Say<'_>,
) -> anyhow::Result<String> {
    let (output, query) = (export.output.as_deref(), filters.query()?.with_stacks());
    let has_idle_time = !query.leaves_holes();
    ensure!(
        !output.is_some_and(is_folder),
        Misuse::new("a profile is one file: name it with -o, and choose ranks with --rank")
    );
    ensure!(
        weight != Weight::Idle || has_idle_time,
        Misuse::new(
            "--weight idle would count the work that is not selected; select by time or step"
        )
    );

    let name = trace.name();
    let report = query.run(trace)?;
    let rows = &report.stacks.rows;
    ensure!(
        rows.iter().any(|row| row.launches > 0),
        "there is no GPU work to make a profile of in {name}"
    );
    let profile = profile_of(&report, has_idle_time);
    match output {
        Some(path) => File::create(path)
            .and_then(|file| encode(&profile, export, weight, file))
            .with_context(|| format!("cannot write {}", path.display()))?,
        None => encode(&profile, export, weight, io::stdout().lock())?,
    }

    report.warnings().iter().chain(&report.notes).for_each(|note| say(&printable(note)));
    if !has_idle_time && matches!(export.target, Target::Pprof(_)) {
        say("idle time is left out, because work that is not selected would count as idle");
    }
    Ok(format!("GPU time: {}", duration(rows.iter().map(|row| row.gpu_ns as f64).sum())))
}

fn profile_of(report: &Report, has_idle_time: bool) -> Profile {
    let mut profile = Profile::new();
    let start_ns = report.utilization.iter().map(|row| row.start_ns).min().unwrap_or(0);
    let end_ns = report.utilization.iter().map(|row| row.start_ns + row.span_ns).max().unwrap_or(0);
    profile.set_time(start_ns, end_ns - start_ns);
    for row in report.stacks.rows.iter().filter(|row| has_idle_time || row.launches > 0) {
        let mut totals = Totals::default();
        (totals.gpu_ns, totals.idle_ns) = (row.gpu_ns, row.idle_ns);
        totals.launches = row.launches.try_into().unwrap_or(i64::MAX);
        profile.add(report.stacks.frames(row), row.name.as_ref(), totals);
    }
    profile
}

fn encode(profile: &Profile, export: &Export, weight: Weight, out: impl Write) -> io::Result<()> {
    let measure = match weight {
        Weight::Gpu => Measure::GpuTime,
        Weight::Idle => Measure::IdleTime,
        Weight::Launches => Measure::Launches,
    };
    let extension = export.output.as_deref().and_then(Path::extension);
    if matches!(export.target, Target::Pprof(_)) {
        profile.write_pprof(measure, out)
    } else if export.gzip || extension.is_some_and(|it| it.eq_ignore_ascii_case("gz")) {
        let mut gzip = GzEncoder::new(out, Compression::default());
        profile.write_folded(measure, &mut gzip)?;
        gzip.finish()?.flush()
    } else {
        profile.write_folded(measure, out)
    }
}
