//! `cuscope.range`, and where its ranges go.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread::{self, ThreadId};

use cupti_inject::Injected;
use cupti_records::{Attributes, Feed, Name, RangeId, Value};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyString};

/// The library of `cuscope record`, if this process runs under that.
static INJECTED: OnceLock<Injected> = OnceLock::new();
/// That of `cuscope.record()`. It is locked only with the GIL, and so never during Python's `fork`.
static FEED: Mutex<Option<Feed>> = Mutex::new(None);
static HAS_FEED: AtomicBool = AtomicBool::new(false);
/// How many forks have led to this process.
static FORKS: AtomicU64 = AtomicU64::new(0);

pub fn find_injected() {
    if let Some(injected) = Injected::find() {
        _ = INJECTED.set(injected);
    }
}

pub fn injected() -> Option<&'static Injected> {
    INJECTED.get()
}

pub fn send_to(feed: Option<Feed>) {
    HAS_FEED.store(feed.is_some(), Relaxed);
    *lock(&FEED) = feed;
}

/// For a forked child, which lacks the threads that may hold the feed's locks.
#[pyfunction]
pub fn forget_recording() {
    HAS_FEED.store(false, Relaxed);
    FORKS.fetch_add(1, Relaxed);
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Name a stretch of the program, as a context manager or as a decorator.
///
/// The GPU work that is launched inside belongs to the range, and inherits its
/// attributes. A range named "step" marks the steps of a loop. While nobody
/// records, it does nothing.
///
///     with cuscope.range("step", batch=32):
///         step()
///
///     @cuscope.range("forward")  # or @cuscope.range, for the function's name
///     def forward(x): ...
#[pyfunction]
#[pyo3(signature = (name = None, /, **attributes))]
pub fn range<'py>(
    py: Python<'py>,
    name: Option<Bound<'py, PyAny>>,
    attributes: Option<Py<PyDict>>,
) -> PyResult<Bound<'py, PyAny>> {
    let made = |name| Bound::new(py, Range { name, attributes, open: Mutex::default() });
    match name.map(Bound::cast_into::<PyString>).transpose().map_err(|error| error.into_inner()) {
        Ok(name) => Ok(made(name.map(Bound::unbind))?.into_any()),
        Err(function) if function.is_callable() => made(None)?.call1((function,)),
        Err(other) => Err(PyTypeError::new_err(format!(
            "a range's name is a str, not {}",
            other.get_type().name()?
        ))),
    }
}

/// What `cuscope.range` gives. It can be entered again, inside itself, and by several threads.
#[derive(Debug)]
#[pyclass(frozen, module = "cuscope")]
pub struct Range {
    /// With none, it takes that of the function which it decorates.
    name: Option<Py<PyString>>,
    attributes: Option<Py<PyDict>>,
    open: Mutex<Vec<(ThreadId, Open)>>,
}

#[derive(Debug)]
enum Open {
    Unrecorded,
    /// With the number of [`FORKS`] at that time.
    Fed(Feed, RangeId, u64),
    Injected(&'static Injected, u64),
}

#[pymethods]
impl Range {
    fn __enter__(&self, py: Python<'_>) -> PyResult<()> {
        let name =
            self.name.as_ref().ok_or_else(|| PyTypeError::new_err("a range needs a name"))?;
        let open = match injected() {
            None if !HAS_FEED.load(Relaxed) => Open::Unrecorded,
            injected => self.open(name.bind(py), injected),
        };
        lock(&self.open).push((thread::current().id(), open));
        Ok(())
    }

    fn __exit__(
        &self,
        _type: &Bound<'_, PyAny>,
        _value: &Bound<'_, PyAny>,
        _traceback: &Bound<'_, PyAny>,
    ) {
        let (thread, mut open) = (thread::current().id(), lock(&self.open));
        // A generator may be resumed on another thread.
        let index = open.iter().rposition(|(own, _)| *own == thread).or(open.len().checked_sub(1));
        match index.map(|index| open.remove(index).1) {
            Some(Open::Fed(feed, id, forks)) if forks == FORKS.load(Relaxed) => feed.close(id),
            Some(Open::Injected(injected, token)) => injected.close_range(token),
            _ => {}
        }
    }

    fn __call__<'py>(&self, function: Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        let decorate = function.py().import("cuscope._decorator")?.getattr("decorate")?;
        decorate.call1((function, &self.name, &self.attributes))
    }
}

impl Range {
    #[cold]
    fn open(&self, name: &Bound<'_, PyString>, injected: Option<&'static Injected>) -> Open {
        // Making text of a value runs the program's code, which may change the dictionary.
        let entries =
            self.attributes.as_ref().map(|all| Vec::from_iter(all.bind(name.py()).iter()));
        let entries =
            entries.iter().flatten().map(|(key, it)| (text(key).unwrap_or_default(), value(it)));
        let (name, attributes) = (name.to_string_lossy(), Attributes::from_iter(entries));
        match (injected, &*lock(&FEED)) {
            (Some(injected), _) => {
                Open::Injected(injected, injected.open_range(&name, &attributes))
            }
            (None, Some(feed)) => {
                let id = feed.build_range(&*name).attributes(&attributes).open();
                Open::Fed(feed.clone(), id, FORKS.load(Relaxed))
            }
            (None, None) => Open::Unrecorded,
        }
    }
}

/// It never fails, since a program must not run differently because it is recorded.
fn value(value: &Bound<'_, PyAny>) -> Value {
    let is_numpys = || value.get_type().module().is_ok_and(|it| it == "numpy");
    if let Ok(value) = value.cast::<PyBool>() {
        value.is_true().into()
    } else if let Some(number) = value.cast::<PyInt>().ok().and_then(|it| it.extract::<i64>().ok())
    {
        number.into()
    } else if let Ok(number) = value.cast::<PyFloat>() {
        number.value().into()
    } else if let Some(plain) = is_numpys().then(|| value.call_method0("item").ok()).flatten()
        && !plain.get_type().is(value.get_type())
    {
        self::value(&plain)
    } else {
        // Printing a tensor would copy it from the GPU.
        let is_array = value.get_type().hasattr("__dlpack__").unwrap_or(true);
        let type_name = || Some(format!("<{}>", value.get_type().name().ok()?).into());
        (!is_array).then(|| text(value)).flatten().or_else(type_name).unwrap_or_default().into()
    }
}

fn text(value: &Bound<'_, PyAny>) -> Option<Name> {
    Some((*value.str().ok()?.to_string_lossy()).into())
}
