//! The variables that put the tracer into a command and its children.

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::process::Command;

use cupti_inject::Settings;

use super::RecordError;
use super::unpack::{Lifetime, library, python_path};

const INJECTION: [&str; 2] = Settings::LIBRARY_VARIABLES;

/// The environment variables that trace a job without a recorder. `None` means that a variable must
/// be unset.
///
/// With `torch` they include `PYTHONPATH`, which extends that of this process.
pub fn environment(
    settings: &Settings,
    torch: bool,
) -> Result<Vec<(&'static str, Option<OsString>)>, RecordError> {
    variables(settings, torch, Lifetime::Lasting, |name| env::var_os(name))
}

/// Sets the variables on `command`. Returns a note for each other injected tool that ours replaces.
pub(super) fn apply(
    command: &mut Command,
    settings: &Settings,
    torch: bool,
) -> Result<Vec<String>, RecordError> {
    let inherited = |name: &str| match command.get_envs().find(|(set, _)| *set == name) {
        Some((_, value)) => value.map(OsStr::to_owned),
        None => env::var_os(name),
    };
    let variables = variables(settings, torch, Lifetime::ThisProcess, inherited)?;
    let displaced = variables.iter().filter_map(|(name, ours)| {
        let theirs = inherited(name).filter(|it| !it.is_empty() && Some(it) != ours.as_ref())?;
        INJECTION.contains(name).then(|| {
            format!(
                "{name} was {theirs:?}; a process takes one such tool, so that one was left out"
            )
        })
    });
    let notes = displaced.collect();
    // Counters that the caller has asked for on `command` itself stay. Inherited ones do not.
    for name in Settings::COUNTER_VARIABLES {
        if command.get_envs().all(|(set, _)| set != *name) {
            command.env_remove(name);
        }
    }
    for (name, value) in variables {
        match value {
            Some(value) => _ = command.env(name, value),
            None => _ = command.env_remove(name),
        }
    }
    Ok(notes)
}

/// The library that [`apply`] has told `command` to load.
pub(super) fn library_of(command: &Command) -> PathBuf {
    let variable = command.get_envs().find(|(name, _)| *name == INJECTION[0]);
    variable.and_then(|(_, path)| path).unwrap_or_default().into()
}

fn variables(
    settings: &Settings,
    torch: bool,
    lifetime: Lifetime,
    inherited: impl Fn(&str) -> Option<OsString>,
) -> Result<Vec<(&'static str, Option<OsString>)>, RecordError> {
    let library = library(lifetime)?;
    let mut variables = INJECTION.map(|name| (name, Some(library.clone().into()))).to_vec();
    variables.extend(settings.variables());
    if torch {
        let hook = python_path("sitecustomize.py", include_bytes!("sitecustomize.py"), lifetime)?;
        let mut path = OsString::from(hook);
        if let Some(theirs) = inherited("PYTHONPATH").filter(|path| !path.is_empty()) {
            path.extend([":".into(), theirs]);
        }
        variables.push(("PYTHONPATH", Some(path)));
    }
    Ok(variables)
}
