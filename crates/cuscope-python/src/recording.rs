//! Recording this process.

use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use cupti_records::Span;
use cupti_safe::{Activity, GpuWait, Session, Stacks};
use cuscope::recording::{InProcess, Snippet};
use pyo3::prelude::*;

use crate::errors::{self, RecordError};
use crate::job::{Job, POLL_INTERVAL};
use crate::ranges;

/// The name that CUPTI reports to another profiler that tries to subscribe while we do.
const HOLDER: &str = "cuscope.record()";

/// The keywords of `cuscope.record`.
#[derive(Debug, FromPyObject)]
#[pyo3(from_item_all)]
pub struct Options {
    stacks: String,
    source: bool,
    shared: bool,
    health: bool,
    enable: Vec<String>,
    disable: Vec<String>,
}

#[derive(Debug)]
#[pyclass(frozen, module = "cuscope._native")]
pub struct Recording {
    running: Mutex<Option<InProcess>>,
    pid: u32,
}

#[pymethods]
impl Recording {
    /// Each snippet has a path, the name that replaces it, and its lines.
    #[new]
    fn start(
        py: Python<'_>,
        folder: PathBuf,
        options: Options,
        snippets: Vec<(String, String, Vec<String>)>,
    ) -> PyResult<Self> {
        let stacks =
            options.stacks.parse::<Stacks>().map_err(|it| errors::usage(&it.to_string()))?;
        let mut session =
            Session::builder().holder(HOLDER).stacks(stacks).source_text(options.source);
        let activity =
            |name: &String| name.parse::<Activity>().map_err(|it| errors::usage(&it.to_string()));
        for name in &options.enable {
            session = session.enable(activity(name)?);
        }
        for name in &options.disable {
            session = session.disable(activity(name)?);
        }
        let mut builder = InProcess::builder(session).shared(options.shared).health(options.health);
        for (path, name, lines) in snippets {
            builder = builder
                .snippet(path, Snippet::new(name, if options.source { lines } else { Vec::new() }));
        }
        let running = py.detach(|| builder.start(&folder)).map_err(|it| errors::recording(&it))?;
        ranges::send_to(Some(running.feed().clone()));
        Ok(Self { running: Some(running).into(), pid: std::process::id() })
    }

    fn finish(&self, py: Python<'_>) -> PyResult<()> {
        let Some(running) = self.take() else { return Ok(()) };
        py.detach(|| running.finish()).map(drop).map_err(|it| errors::recording(&it))
    }
}

impl Recording {
    /// Takes the running recording. A forked child gets `None`, and leaks it: the recording belongs
    /// to the parent, and its threads do not exist in the child.
    fn take(&self) -> Option<InProcess> {
        let running = self.running.lock().unwrap_or_else(PoisonError::into_inner).take()?;
        if self.pid != std::process::id() {
            std::mem::forget(running);
            return None;
        }
        ranges::send_to(None);
        Some(running)
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        _ = self.take().map(InProcess::finish);
    }
}

/// Waits up to `seconds` for the GPUs to finish their work, and returns whether they did.
#[pyfunction]
pub fn wait_for_gpus(py: Python<'_>, seconds: f64) -> PyResult<bool> {
    let (began, wait) = (Instant::now(), Mutex::new(py.detach(GpuWait::start)));
    let limit = Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX);
    while let Some(left) = limit.checked_sub(began.elapsed()) {
        if py.detach(|| wait.lock().is_ok_and(|wait| wait.is_over(left.min(POLL_INTERVAL)))) {
            return Ok(true);
        }
        py.check_signals()?;
    }
    Ok(false)
}

/// The folder of the `cuscope record` that this process runs under, if there is one.
#[pyfunction]
pub fn outer_trace() -> Option<PathBuf> {
    Some(ranges::injected()?.settings().output.clone())
}

/// The time on the clock of records.
#[pyfunction]
pub fn now_ns() -> i64 {
    cupti_records::now_ns()
}

/// Copies this process's records between two times from the [`outer_trace`] into `folder`.
#[pyfunction]
pub fn copy_part(
    times_ns: (i64, i64),
    folder: PathBuf,
    shared: bool,
    progress: &Bound<'_, PyAny>,
) -> PyResult<()> {
    let injected = ranges::injected().ok_or_else(|| RecordError::new_err("nobody is recording"))?;
    let part = (injected.process(), Span::between(times_ns.0, times_ns.1));
    Job::run(progress, RecordError::new_err, move |job| {
        let trace = &injected.settings().output;
        Ok(cuscope::recording::copy_part(trace, part, (&folder, shared), |source| {
            job.watch(source)
        })?)
    })
}
