//! Sends the ranges of `cuscope.range` to the active recording, if there is one.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use cupti_inject::Injected;
use cupti_records::{Attributes, Feed, Name, RangeId, Value};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyString};

/// The library of `cuscope record`, if this process runs under that.
static INJECTED: OnceLock<Injected> = OnceLock::new();
/// The feed of `cuscope.record()`. It is locked only while the GIL is held, so Python never forks
/// with it locked.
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

/// Stops using the feed in a forked child. Its locks may be held by threads that the child lacks.
#[pyfunction]
pub fn forget_recording() {
    HAS_FEED.store(false, Relaxed);
    FORKS.fetch_add(1, Relaxed);
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Opens a range on this thread. Returns `None` if no recording is active.
#[pyfunction]
#[pyo3(signature = (name, attributes, /))]
pub fn open_range(name: &Bound<'_, PyString>, attributes: &Bound<'_, PyDict>) -> Option<OpenRange> {
    if injected().is_none() && !HAS_FEED.load(Relaxed) {
        return None;
    }
    // Making text of a value runs the program's code, which may change the dictionary.
    let entries = Vec::from_iter(attributes.iter());
    let entries = entries.iter().map(|(key, it)| (text(key).unwrap_or_default(), value(it)));
    let (name, attributes) = (name.to_string_lossy(), Attributes::from_iter(entries));
    if let Some(injected) = injected() {
        return Some(OpenRange(Open::Injected(injected, injected.open_range(&name, &attributes))));
    }
    let feed = lock(&FEED).clone()?;
    let id = feed.build_range(&*name).attributes(&attributes).open();
    Some(OpenRange(Open::InProcess(feed, id, FORKS.load(Relaxed))))
}

#[derive(Debug)]
#[pyclass(frozen, module = "cuscope._native")]
pub struct OpenRange(Open);

#[derive(Debug)]
enum Open {
    /// Also holds the value of [`FORKS`] when the range was opened.
    InProcess(Feed, RangeId, u64),
    Injected(&'static Injected, u64),
}

#[pymethods]
impl OpenRange {
    fn close(&self) {
        match &self.0 {
            Open::InProcess(feed, id, forks) if *forks == FORKS.load(Relaxed) => feed.close(*id),
            Open::InProcess(..) => {}
            Open::Injected(injected, token) => injected.close_range(*token),
        }
    }
}

/// Converts an attribute's value. This never raises, because a program must not behave differently
/// when it is recorded.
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
