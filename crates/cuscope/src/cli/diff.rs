//! `cuscope diff`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, bail, ensure};
use clap::builder::ArgPredicate;
use cupti_analysis::diff::{Diff, Limits, Outcome, Profile, Ruling, compare};
use cuscope::Filters;
use cuscope::render::{self, Style, printable};
use cuscope::trace::protect;

use super::output::{self, say};

const REGRESSION: u8 = 3;

/// Show what got slower or faster between two runs, or between two ranks
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The baseline: a cuscope trace folder, or any file or folder that `cuscope import` reads
    base: PathBuf,

    /// The run to compare with the baseline [default with --ranks: BASE]
    #[arg(required_unless_present = "ranks")]
    new: Option<PathBuf>,

    /// Compare rank A of BASE with rank B of NEW
    #[arg(long, value_name = "A,B", value_parser = ranks, conflicts_with = "rank")]
    ranks: Option<(u32, u32)>,

    /// Exit with status 3 if GPU time grew by more than this, beyond the noise
    #[arg(long, value_name = "PERCENT", value_parser = fraction, allow_negative_numbers = true)]
    max_regression: Option<f64>,

    /// Exit with status 3 if step time grew by more than this, beyond the noise
    #[arg(long, value_name = "PERCENT", value_parser = fraction, allow_negative_numbers = true)]
    max_step_regression: Option<f64>,

    /// Compare the totals of the whole runs, instead of comparing per step
    #[arg(long, conflicts_with = "max_step_regression")]
    whole: bool,

    /// The output format. A table shows only the rows that changed, and the other formats hold all
    /// rows. With -o, FILE's extension gives the default
    #[arg(long, value_enum, default_value = "table")]
    #[arg(default_value_if("output", ArgPredicate::IsPresent, None))]
    format: Option<Format>,

    /// Write to this file, not to stdout
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// Show the rows that did not change as well
    #[arg(long)]
    all: bool,

    /// Show only the first N rows; 0 means all [default: 10 in each table, all in JSON and CSV]
    #[arg(long, value_name = "N")]
    top: Option<usize>,

    /// Do not shorten kernel names in tables
    #[arg(long)]
    full_names: bool,

    #[command(flatten)]
    select: Filters,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Table,
    Json,
    Csv,
    Html,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let format = output::format(args.format, args.output.as_deref())?.unwrap_or(Format::Table);
    let path = args.output.as_deref().filter(|path| *path != Path::new("-"));
    let [base, new] = args.traces();
    path.map(|path| protect(base, path).and_then(|()| protect(new, path))).transpose()?;
    let (base_rank, new_rank) = args.ranks.unzip();
    let diff = compare(&args.read(base, base_rank, format)?, &args.read(new, new_rank, format)?);

    let ruling = args.has_limits().then(|| diff.judge(args.limits()));
    let written = output::write(path, |out| args.write(&diff, ruling.as_ref(), format, out));
    // Check for a regression before checking the write, so that `cuscope diff … | head` still exits
    // with status 3.
    if ruling.as_ref().map(report_ruling).transpose()? == Some(false) {
        if let Some(error) = written.err().filter(|_| path.is_some()) {
            say(format!("{error:#}"));
        }
        return Ok(ExitCode::from(REGRESSION));
    }
    written.map(|()| ExitCode::SUCCESS)
}

/// Prints the result of the regression check, and returns whether the run passed. If the runs
/// cannot show either, that is an error.
fn report_ruling(ruling: &Ruling) -> anyhow::Result<bool> {
    ruling.warnings.iter().for_each(|text| say(format!("warning: {}", printable(text))));
    let reasons = Vec::from_iter(ruling.reasons.iter().map(|it| it.text.as_str())).join("; ");
    let reasons = printable(&reasons);
    match ruling.outcome {
        Outcome::Passed => say(format!("passed: {reasons}")),
        Outcome::Regressed => say(format!("regression: {reasons}")),
        _ => bail!("the gate cannot pass this run: {reasons}"),
    }
    Ok(ruling.outcome == Outcome::Passed)
}

impl Args {
    fn limits(&self) -> Limits {
        Limits::new(self.max_regression, self.max_step_regression)
    }

    fn has_limits(&self) -> bool {
        self.limits() != Limits::default()
    }

    fn read(&self, trace: &Path, rank: Option<u32>, format: Format) -> anyhow::Result<Profile> {
        let is_pipe = trace.exists() && !trace.is_file() && !trace.is_dir();
        ensure!(!is_pipe, "diff reads {} twice: save it to a file first", trace.display());
        let query = rank.map_or(self.select.clone(), |rank| self.select.of_rank(rank)).query()?;
        let query = if format == Format::Html { query.with_stacks() } else { query };
        let profile = Profile::of(&query, super::progress::input(trace, "Reading"));
        let profile = profile.with_context(|| format!("in {}", trace.display()))?;
        Ok(if self.whole { profile.ignoring_steps() } else { profile })
    }

    fn traces(&self) -> [&Path; 2] {
        [&self.base, self.new.as_ref().unwrap_or(&self.base)]
    }

    fn title(&self) -> String {
        let mut names = self.traces().map(output::name_of);
        if names[0] == names[1] && self.new.is_some() {
            names = self.traces().map(|path| path.display().to_string());
        }
        self.select.title(&render::diff::title(names, self.ranks))
    }

    fn write(
        &self,
        diff: &Diff,
        ruling: Option<&Ruling>,
        format: Format,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let mut style =
            if self.output.is_some() { Style::default() } else { Style::for_terminal() };
        style.full_names = self.full_names;
        let usual = (format == Format::Table).then_some(render::diff::TABLE_ROWS);
        style.top = self.top.or(usual).filter(|&top| top > 0);
        let format = match format {
            Format::Html => return render::html::write_diff(diff, &self.title(), ruling, out),
            Format::Json => render::Format::Json,
            Format::Csv => render::Format::Csv,
            Format::Table => return render::diff::write(diff, self.all, &style, out),
        };
        render::table(&render::diff::table(diff), format, &style, out)?;
        render::diff::notes(diff, &mut io::stderr())
    }
}

fn ranks(text: &str) -> Result<(u32, u32), &'static str> {
    let parsed =
        text.split_once(',').and_then(|(a, b)| a.trim().parse().ok().zip(b.trim().parse().ok()));
    parsed.ok_or("write two ranks, like 0,3")
}

fn fraction(text: &str) -> Result<f64, &'static str> {
    let percent = text.trim_end_matches('%').trim().parse::<f64>().ok();
    let percent = percent.filter(|percent| percent.is_finite() && *percent >= 0.0);
    percent.map(|percent| percent / 100.0).ok_or("write a percentage of 0 or more, like 5 or 2.5")
}
