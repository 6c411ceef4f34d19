//! An open trace: the native side of the Python class `Trace`.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::bail;
use cupti_analysis::{Input, Query, QueryError, View};
use cupti_export_otlp::{OtlpSink, Protocol};
use cupti_export_parquet::ParquetSink;
use cupti_records::{Sink, Source as _};
use cuscope::export::{self, Export, Target, Weight};
use cuscope::render::{self, printable};
use cuscope::tables::{Order, TableReader};
use cuscope::trace::{TracePath, protect};
use cuscope::{Filters, Misuse};
use pyo3::prelude::*;

use crate::errors::{self, ReadError, WriteError};
use crate::job::{Job, WatchedInput};
use crate::report::{Report, has_findings};
use crate::rows::Rows;

/// Filters' names, each with a value as the command line writes it.
pub type Pairs = Vec<(String, String)>;

pub fn filters(pairs: &Pairs) -> Result<Filters, Misuse> {
    let mut filters = Filters::default();
    pairs.iter().try_for_each(|(name, value)| filters.set(name, value))?;
    Ok(filters)
}

#[pyfunction]
pub fn check_filters(pairs: Pairs) -> PyResult<()> {
    let query = filters(&pairs).and_then(|filters| filters.query());
    query.map(drop).map_err(|misuse| errors::usage(&misuse.to_string()))
}

#[derive(Debug)]
#[pyclass(frozen, module = "cuscope._native")]
pub struct Source {
    path: PathBuf,
    pub trace: TracePath,
    warnings: Warnings,
}

/// Warnings that have not yet been passed to Python's `warnings` module.
#[derive(Clone, Debug, Default)]
struct Warnings(Arc<Mutex<Vec<String>>>);

impl Warnings {
    fn add(&self, warning: &str) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).push(printable(warning));
    }
}

/// The keywords of `Trace.send`.
#[derive(Debug, FromPyObject)]
#[pyo3(from_item_all)]
pub struct Collector {
    endpoint: Option<String>,
    protocol: Option<String>,
    service: Option<String>,
    threshold: Option<Duration>,
    wait: Option<Duration>,
    trace_all: bool,
    gzip: bool,
}

impl Source {
    fn read<T: Send + 'static>(
        &self,
        progress: &Bound<'_, PyAny>,
        work: impl FnOnce(WatchedInput) -> anyhow::Result<T> + Send + 'static,
    ) -> PyResult<T> {
        let trace = self.trace.clone();
        Job::run(progress, ReadError::new_err, |job| work(job.input(trace)))
    }

    fn write(
        &self,
        progress: &Bound<'_, PyAny>,
        work: impl FnOnce(WatchedInput, Warnings) -> anyhow::Result<()> + Send + 'static,
    ) -> PyResult<()> {
        let (trace, warnings) = (self.trace.clone(), self.warnings.clone());
        Job::run(progress, WriteError::new_err, |job| work(job.input(trace), warnings))
    }
}

#[pymethods]
impl Source {
    #[new]
    fn new(path: PathBuf) -> Self {
        let warnings = Warnings::default();
        let own = warnings.clone();
        let trace = TracePath::new(&path).on_warning(move |warning| own.add(warning));
        Self { path, trace, warnings }
    }

    fn take_warnings(&self) -> Vec<String> {
        std::mem::take(&mut self.warnings.0.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// Reads as far as it takes to know that this is a trace.
    fn check(&self, progress: &Bound<'_, PyAny>) -> PyResult<()> {
        // An import's first batches are empty, and the first of all comes before it opens a file.
        const BATCHES: usize = 3;
        self.read(progress, |mut trace| {
            let mut source = trace.open()?;
            for _ in 0..BATCHES {
                if source.next_batch()?.is_none_or(|batch| !batch.records.is_empty()) {
                    break;
                }
            }
            Ok(())
        })
    }

    fn view(
        &self,
        name: &str,
        pairs: Pairs,
        order: (Option<String>, Option<usize>),
        progress: &Bound<'_, PyAny>,
    ) -> PyResult<Rows> {
        let (view, (sort, top)) = (view_named(name), order);
        self.read(progress, move |trace| {
            let view = view?;
            let order = sort.map(|text| Order::parse(&text, view)).transpose()?;
            let report = filters(&pairs)?.narrow(Query::new(&[view]))?.run(trace)?;
            let mut table = report.table(view);
            order.inspect(|order| order.apply(&mut table));
            table.rows.truncate(top.filter(|top| *top > 0).unwrap_or(usize::MAX));
            let mut notes = report.all_notes();
            if table.rows.is_empty() && notes.is_empty() && pairs.is_empty() {
                notes.push(render::why_empty(view).into());
            }
            Ok(Rows::of_view(table)?.with_remarks(&report.warnings(), &notes))
        })
    }

    fn table(
        &self,
        name: String,
        pairs: Pairs,
        columns: Option<Vec<String>>,
        progress: &Bound<'_, PyAny>,
    ) -> PyResult<Rows> {
        self.read(progress, move |mut trace| {
            let mut reader =
                columns.iter().try_fold(TableReader::new(&name)?, |it, names| it.keep(names))?;
            let remarks = reader.read(&filters(&pairs)?, &mut trace, |_| Ok(()))?;
            Ok(Rows::of_table(reader.take())?.with_remarks(&remarks.warnings, &remarks.notes))
        })
    }

    fn report(&self, pairs: Pairs, progress: &Bound<'_, PyAny>) -> PyResult<Report> {
        self.read(progress, move |trace| {
            Ok(Report(filters(&pairs)?.narrow(Query::default())?.run(trace)?))
        })
    }

    fn page(&self, title: String, pairs: Pairs, progress: &Bound<'_, PyAny>) -> PyResult<String> {
        self.read(progress, move |trace| {
            let (filters, mut page) = (filters(&pairs)?, Vec::new());
            let report = filters.narrow(render::html::query())?.run(trace)?;
            render::html::write(&report, &filters.title(&title), has_findings(&report), &mut page)?;
            Ok(String::from_utf8(page)?)
        })
    }

    /// Refuses an output that would change the trace.
    fn protect(&self, output: PathBuf) -> PyResult<()> {
        protect(&self.path, &output).map_err(|error| errors::exception(error, WriteError::new_err))
    }

    /// `target` is the format, with a profile's weight or the name of a view or table. `file` is
    /// the path, with whether to compress.
    fn export(
        &self,
        target: (String, String),
        file: (PathBuf, bool),
        pairs: Pairs,
        progress: &Bound<'_, PyAny>,
    ) -> PyResult<()> {
        let ((target, detail), (output, gzip)) = (target, file);
        self.write(progress, move |trace, warnings| {
            let target = match target.as_str() {
                "chrome" => Target::Chrome,
                "perfetto" => Target::Perfetto,
                "pprof" => Target::Pprof(detail.parse::<Weight>()?),
                "folded" => Target::Folded(detail.parse::<Weight>()?),
                "view" => Target::View(view_named(&detail)?),
                _ => Target::Table(detail),
            };
            let export = Export::new(target, Some(output)).gzip(gzip);
            export.run(&filters(&pairs)?, trace, |note| warnings.add(note)).map(drop)
        })
    }

    fn send(&self, to: Collector, pairs: Pairs, progress: &Bound<'_, PyAny>) -> PyResult<()> {
        self.write(progress, move |trace, warnings| {
            let mut builder = OtlpSink::builder().offline(true).trace_all(to.trace_all);
            builder = to.endpoint.into_iter().fold(builder, |it, url| it.endpoint(url));
            builder = to.service.into_iter().fold(builder, |it, name| it.service_name(&name));
            builder = to.threshold.into_iter().fold(builder, |it, time| it.threshold(time));
            builder = to.wait.into_iter().fold(builder, |it, time| it.wait(time));
            builder = match to.protocol.as_deref() {
                None => builder,
                Some("grpc") => builder.protocol(Protocol::Grpc),
                Some("http" | "http/protobuf") => builder.protocol(Protocol::HttpProtobuf),
                Some(other) => bail!(Misuse::new(format!(
                    "the protocol is grpc or http/protobuf, not {other:?}"
                ))),
            };
            let sink = if to.gzip { builder.gzip(true) } else { builder }.build()?;
            sink.warnings().iter().for_each(|warning| warnings.add(warning));
            export::send(sink, OtlpSink::KINDS, &filters(&pairs)?, trace, |note| warnings.add(note))
        })
    }

    /// Writes the whole trace as a dataset.
    fn save(&self, folder: PathBuf, progress: &Bound<'_, PyAny>) -> PyResult<()> {
        self.write(progress, move |mut trace, _| {
            let mut source = trace.open().map_err(QueryError::Read)?;
            let sink = ParquetSink::builder(folder).restartable("saved", "saving did not finish");
            let mut sink = sink.create()?;
            while let Some(batch) = source.next_batch().map_err(QueryError::Read)? {
                sink.write_owned(batch)?;
            }
            Ok(sink.finish()?)
        })
    }
}

fn view_named(name: &str) -> Result<View, Misuse> {
    View::from_name(name).ok_or_else(|| {
        let names = Vec::from_iter(View::ALL.iter().map(|view| view.name())).join(", ");
        let table = if TableReader::new(name).is_ok() { ", though there is a table" } else { "" };
        Misuse::new(format!("there is no view `{name}`{table}; the views are {names}"))
    })
}
