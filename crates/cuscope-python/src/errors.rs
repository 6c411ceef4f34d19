//! Turns failures into the package's exceptions.

use cupti_analysis::QueryError;
use cupti_records::with_causes;
use cuscope::recording::RecordError as Failure;
use cuscope::render::printable;
use cuscope::{Filters, Misuse};
use pyo3::{PyErr, import_exception};

import_exception!(cuscope._errors, BusyError);
import_exception!(cuscope._errors, Error);
import_exception!(cuscope._errors, ReadError);
import_exception!(cuscope._errors, RecordError);
import_exception!(cuscope._errors, SelectionError);
import_exception!(cuscope._errors, UsageError);
import_exception!(cuscope._errors, WriteError);

/// How torch.profiler comes to hold CUPTI, and what to do about it.
const PROFILER_ADVICE: &str = "torch.profiler keeps CUPTI after it has stopped, unless Python was \
    started with TEARDOWN_CUPTI=1: restart Python or the notebook's kernel";

/// The Python exception for `error`. If the error is not from an argument, a query or a recording,
/// `other` makes the exception.
pub fn exception(error: anyhow::Error, other: fn(String) -> PyErr) -> PyErr {
    let message = format!("{error:#}");
    match (error.downcast_ref(), error.downcast_ref()) {
        _ if error.is::<Misuse>() => usage(&message),
        (Some(QueryError::Conflict(_)), _) => usage(&message),
        (Some(QueryError::Read(_) | QueryError::BrokenOff(_)), _) => {
            ReadError::new_err(shown(&message))
        }
        (Some(_), _) => SelectionError::new_err(shown(&with_keywords(&message))),
        (_, Some(failure)) => recording(failure),
        _ => other(shown(&message.replace("choose another -o", "choose another path"))),
    }
}

pub fn usage(message: &str) -> PyErr {
    UsageError::new_err(shown(&with_keywords(message)))
}

pub fn recording(failure: &Failure) -> PyErr {
    let message = shown(&with_causes(failure));
    match failure {
        Failure::Session(cupti_safe::Error::Busy { holder, .. })
            if holder.contains("torch.profiler") =>
        {
            BusyError::new_err(format!("{message}. {PROFILER_ADVICE}"))
        }
        Failure::Session(cupti_safe::Error::Busy { .. }) => BusyError::new_err(message),
        _ => RecordError::new_err(with_keywords(&message)),
    }
}

/// Escapes control characters: a message may quote text from a trace, and is printed on a terminal.
fn shown(message: &str) -> String {
    Vec::from_iter(message.lines().map(printable)).join("\n")
}

/// Rewrites a message of the command line for Python, with keywords instead of flags.
fn with_keywords(message: &str) -> String {
    let others = ["weight", "gzip", "shared"];
    let mut names = Vec::from_iter(Filters::NAMES.iter().chain(&others));
    // `--step` is the start of `--step-at`.
    names.sort_by_key(|name| std::cmp::Reverse(name.len()));
    let message = names.into_iter().fold(message.to_owned(), |message, name| {
        message.replace(&format!("--{}", name.replace('_', "-")), &format!("`{name}`"))
    });
    message.replace("`from`", "`from_`").replace(" name it with -o, and", "")
}
