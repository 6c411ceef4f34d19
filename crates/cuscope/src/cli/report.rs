//! `cuscope report`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use cupti_analysis::{FindingsStatus, Query, Report, View};
use cuscope::render::{self, Style};
use cuscope::tables::Order;
use cuscope::trace::protect;
use cuscope::{Filters, Misuse};

use super::{output, progress};

/// How many rows a view shows as a table, unless `--top` is given.
const TABLE_ROWS: usize = 50;

/// Show where a trace's GPU time went, and what to do about it
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The trace: a cuscope trace folder, or any file or folder that `cuscope import` reads
    #[arg(required_unless_present = "list_views")]
    trace: Option<PathBuf>,

    /// Show one view, such as kernels, lines or steps, instead of the summary
    #[arg(long, value_name = "NAME", value_parser = views(), hide_possible_values = true)]
    view: Option<View>,

    /// List the views
    #[arg(long)]
    list_views: bool,

    /// The output format [default: from FILE's extension, or else table]
    #[arg(long, value_enum)]
    format: Option<Format>,

    /// Write to this file, not to stdout
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// Show only the first N rows; 0 means all [default: 50 in a table, all in JSON and CSV]
    #[arg(long, value_name = "N")]
    top: Option<usize>,

    /// Sort the rows by this column. By default, numbers are descending and text is ascending
    #[arg(long, value_name = "COLUMN[:asc|:desc]")]
    sort: Option<String>,

    /// Do not shorten kernel names and file paths in tables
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

pub(super) fn views() -> impl TypedValueParser<Value = View> {
    let names = PossibleValuesParser::new(View::ALL.iter().map(|view| view.name()));
    names.try_map(|name| View::from_name(&name).ok_or("no such view"))
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let Some(trace) = args.trace.as_deref().filter(|_| !args.list_views) else {
        let mut out = io::stdout().lock();
        View::ALL.iter().try_for_each(|view| writeln!(out, "{view:<13}{}", view.description()))?;
        return Ok(ExitCode::SUCCESS);
    };
    let plan = Plan::new(&args)?;
    let query = args.select.narrow(plan.query())?;
    let output = args.output.as_deref().filter(|path| *path != Path::new("-"));
    output.map(|output| protect(trace, output)).transpose()?;
    let report = query.run(progress::input(trace, "Reading"))?;

    let title = args.select.title(&output::name_of(trace));
    output::write(output, |out| plan.write(&report, &title, out))?;
    if plan.format != Format::Table || output.is_some() {
        render::caveats(&report, &plan.style, &mut io::stderr().lock())?;
    }
    // An empty list in JSON or CSV does not show what was checked, so print that on stderr.
    if plan.view.is_some() && plan.format != Format::Table && report.no_findings().is_some() {
        render::findings(&report, &plan.style, &mut io::stderr().lock())?;
    }
    Ok(ExitCode::SUCCESS)
}

/// What the flags ask for, checked before the trace is read.
struct Plan {
    format: Format,
    /// `None` is the default report.
    view: Option<View>,
    sort: Option<Order>,
    style: Style,
    /// Whether the filters can exclude gaps. If so, an empty view does not mean that the trace has
    /// none.
    filters_gaps: bool,
}

impl Plan {
    fn new(args: &Args) -> Result<Self, Misuse> {
        let format = output::format(args.format, args.output.as_deref())?.unwrap_or(Format::Table);
        if format == Format::Html && (args.view.is_some() || args.sort.is_some()) {
            return Err(Misuse::new(
                "the HTML page holds every view and sorts them itself: leave out --view and --sort",
            ));
        }
        let needs_view = format == Format::Csv || args.sort.is_some();
        let view = args.view.or(needs_view.then_some(View::Kernels));
        let sort = args
            .sort
            .as_deref()
            .zip(view)
            .map(|(text, view)| Order::parse(text, view))
            .transpose()?;

        let mut style =
            if args.output.is_some() { Style::default() } else { Style::for_terminal() };
        style.full_names = args.full_names;
        style.top = match args.top {
            Some(0) => Some(usize::MAX),
            None if view.is_some() && format == Format::Table => Some(TABLE_ROWS),
            top => top,
        };
        Ok(Self { format, view, sort, style, filters_gaps: args.select.query()?.leaves_holes() })
    }

    fn query(&self) -> Query {
        match (self.view, self.format) {
            (Some(view), _) => Query::new(&[view]),
            (None, Format::Html) => render::html::query(),
            (None, _) => Query::default(),
        }
    }

    fn write(&self, report: &Report, title: &str, out: &mut dyn Write) -> io::Result<()> {
        let style = &self.style;
        let has_findings = report.findings_status != FindingsStatus::Hidden;
        let Some(view) = self.view else {
            return match self.format {
                Format::Html => render::html::write(report, title, has_findings, out),
                Format::Json => render::report_json(report, style, out),
                Format::Table | Format::Csv => render::report(report, has_findings, style, out),
            };
        };
        let mut table = report.table(view);
        self.sort.inspect(|order| order.apply(&mut table));
        match self.format {
            Format::Json => render::table(&table, render::Format::Json, style, out),
            Format::Csv => render::table(&table, render::Format::Csv, style, out),
            Format::Table | Format::Html => {
                match view {
                    View::Findings if !has_findings => {}
                    View::Findings if self.sort.is_none() || table.rows.is_empty() => {
                        render::findings(report, style, out)?
                    }
                    View::Gaps | View::Idle if table.rows.is_empty() && self.filters_gaps => {
                        writeln!(out, "No gap is selected.")?;
                    }
                    _ if table.rows.is_empty() => writeln!(out, "{}", render::why_empty(view))?,
                    _ => render::table(&table, render::Format::Table, style, out)?,
                }
                render::caveats(report, style, out)
            }
        }
    }
}
