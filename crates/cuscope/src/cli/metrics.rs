//! `cuscope metrics`.

use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};
use cupti_analysis::{Cell, Column, Row, Table, Unit};
use cupti_counters::{Chip, Error, Gpu, Metric, MetricSet, Preset, Purpose};
use cupti_sys::{Driver, Search};
use cuscope::render::{self, Style};
use regex::{Regex, RegexBuilder};

use super::output::say;

/// Look up hardware metrics, and count the replay passes that a set of them needs
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  cuscope metrics 'hit rate'
  cuscope metrics --chip GH100 --suffixes '^dram__bytes_read$'
  cuscope metrics --chip GH100 --passes default,dram__bytes_read.sum")]
pub struct Args {
    /// A regular expression to search for in names, descriptions and units, ignoring case. A space
    /// also matches an underscore in a name
    #[arg(value_parser = pattern, conflicts_with_all = ["passes", "presets", "chips"])]
    pattern: Option<Regex>,

    /// The chip to look at, such as GH100. This works on a machine with no GPU [default: the chip
    /// of GPU 0]
    #[arg(long, value_name = "NAME")]
    chip: Option<String>,

    /// List each metric with every suffix that it can be collected with, such as .sum
    #[arg(long, requires = "pattern")]
    suffixes: bool,

    /// Show the metrics that can be sampled, instead of those that kernel replay can measure
    #[arg(long)]
    sampled: bool,

    /// Show these metrics or presets, and how many passes they take together
    #[arg(
        long,
        visible_alias = "metrics",
        value_name = "LIST",
        value_delimiter = ',',
        group = "list"
    )]
    passes: Vec<String>,

    /// List the presets
    #[arg(long, group = "list")]
    presets: bool,

    /// List the chips that CUPTI knows
    #[arg(long, group = "list")]
    chips: bool,

    /// The output format
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Format {
    #[default]
    Table,
    Json,
    Csv,
}

impl Format {
    pub(super) fn print(self, table: &Table, style: &Style) -> io::Result<()> {
        let format = match self {
            Self::Table => render::Format::Table,
            Self::Json => render::Format::Json,
            Self::Csv => render::Format::Csv,
        };
        let mut out = BufWriter::new(io::stdout().lock());
        render::table(table, format, style, &mut out).and_then(|()| out.flush())
    }
}

fn pattern(text: &str) -> Result<Regex, regex::Error> {
    RegexBuilder::new(text).case_insensitive(true).build()
}

/// A metric, a preset or a chip.
#[derive(Default)]
struct Entry {
    name: String,
    unit: Option<String>,
    description: Option<String>,
    hardware_name: Option<String>,
    passes: Option<u32>,
}

impl Row for Entry {
    const COLUMNS: &[Column] = &[
        Column::new("name", Some("name"), Unit::Text, "What `--metrics` or `--chip` calls it."),
        Column::new("unit", Some("unit"), Unit::Text, "The unit of its values."),
        Column::new("description", Some("description"), Unit::Text, "What it counts."),
        Column::new("hardware_name", None, Unit::Text, "NVIDIA's name, for a member of a set."),
        Column::new("passes", None, Unit::Count, "The passes that the whole set takes."),
    ];

    fn cells(&self) -> Vec<Cell> {
        let texts =
            [&self.unit, &self.description, &self.hardware_name].map(|it| it.clone().into());
        [self.name.as_str().into()].into_iter().chain(texts).chain([self.passes.into()]).collect()
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    let entries = entries(&args)?;
    let mut style = Style::for_terminal();
    style.full_names = true;
    if entries.is_empty() && args.format == Format::Table {
        say("no metric matches");
        return Ok(ExitCode::SUCCESS);
    }
    args.format.print(&Table::of("metrics", "Metrics", &entries), &style)?;
    if let (Format::Table, Some(Entry { passes: Some(passes), .. })) =
        (args.format, entries.first())
    {
        let passes = cupti_analysis::units::counted((*passes).into(), "pass", "passes");
        writeln!(io::stdout(), "\n{passes}")?;
    }
    Ok(ExitCode::SUCCESS)
}

fn entries(args: &Args) -> Result<Vec<Entry>> {
    if args.presets {
        let entry = |preset: &Preset| Entry {
            name: preset.name.into(),
            description: Some(preset.description.into()),
            ..Entry::default()
        };
        return Ok(Preset::ALL.iter().map(entry).collect());
    }
    // A machine with no CUDA toolkit may have CUPTI in a Python package. Once that copy is loaded,
    // later searches find it.
    _ = Search::for_program("python3").load(Driver::load().ok());
    if args.chips {
        return Ok(Chip::names()?
            .into_iter()
            .map(|name| Entry { name, ..Entry::default() })
            .collect());
    }
    let purpose = if args.sampled { Purpose::Sampling } else { Purpose::Replay };
    let chip = match &args.chip {
        Some(name) => Chip::named(name, purpose)?,
        None => Chip::of(&Gpu::open(0).context("name a chip, as in `--chip GH100`")?, purpose)?,
    };
    if args.passes.is_empty() { search(&chip, args) } else { members(&chip, &args.passes) }
}

fn search(chip: &Chip, args: &Args) -> Result<Vec<Entry>> {
    let entry = |metric: cupti_counters::MetricInfo| Entry {
        name: metric.name,
        unit: Some(metric.unit),
        description: Some(metric.description),
        ..Entry::default()
    };
    let is_wanted = |text: &str| args.pattern.as_ref().is_none_or(|pattern| pattern.is_match(text));
    let is_wanted_name = |name: &str| is_wanted(name) || is_wanted(&words_of(name));
    let mut entries = Vec::new();
    for name in Preset::short_names().filter(|name| is_wanted_name(name)) {
        match MetricSet::new(chip, [name]) {
            Ok(set) => entries.push(member(chip, &set.metrics()[0], None)?),
            Err(Error::Metric { .. }) => {}
            Err(error) => return Err(error.into()),
        }
    }
    for name in chip.metrics()? {
        let metric = chip.describe(&name)?;
        if !(is_wanted_name(&name) || is_wanted(&metric.description) || is_wanted(&metric.unit)) {
            continue;
        }
        if !args.suffixes {
            entries.push(entry(metric));
            continue;
        }
        for suffix in chip.suffixes(&metric)? {
            entries.push(entry(chip.describe(&format!("{name}{suffix}"))?));
        }
    }
    // The chip lists base names only, so look up a full name with a suffix directly.
    let pasted = args.pattern.as_ref().filter(|_| entries.is_empty()).map(Regex::as_str);
    entries.extend(
        pasted
            .filter(|name| chip.has(name))
            .map(|name| chip.describe(name))
            .transpose()?
            .map(entry),
    );
    Ok(entries)
}

/// A name with spaces for its underscores, so that `hit rate` finds `lts__t_sector_hit_rate`.
fn words_of(name: &str) -> String {
    name.replace("__", " ").replace('_', " ")
}

fn members(chip: &Chip, names: &[String]) -> Result<Vec<Entry>> {
    let set = resolve(chip, names)?;
    if chip.purpose() == Purpose::Sampling && set.passes() > 1 {
        say("sampling allows one pass, so these metrics cannot be sampled together");
    }
    set.metrics().iter().map(|metric| member(chip, metric, Some(set.passes()))).collect()
}

/// Makes the set, and says which members of its presets are missing from it.
pub(super) fn resolve(chip: &Chip, names: &[String]) -> Result<MetricSet, Error> {
    let set = MetricSet::new(chip, names)?;
    if !set.left_out().is_empty() {
        let verb = if chip.purpose() == Purpose::Sampling { "sample" } else { "measure" };
        say(format_args!(
            "leaving out {}, which {} cannot {verb}",
            set.left_out().join(", "),
            chip.name()
        ));
    }
    Ok(set)
}

fn member(chip: &Chip, metric: &Metric, passes: Option<u32>) -> Result<Entry> {
    let description = match &metric.computed_from {
        Some(source) => format!("computed from {source}"),
        None => chip.describe(&metric.hardware_name)?.description,
    };
    Ok(Entry {
        name: metric.name.to_string(),
        unit: Some(metric.unit.to_string()),
        description: Some(description),
        hardware_name: Some(metric.hardware_name.to_string()),
        passes,
    })
}
