//! Chooses the files of a folder or an archive that are read.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use foldhash::{HashMap, HashSet};

use super::Input;
use crate::{Error, Note, Remark};

/// JAX names a run after its start time. Machines that start profiling together get names within
/// this many seconds.
const ONE_RUN_SECONDS: u64 = 60;
/// Copying two files can leave their modification times this far apart.
const COPY_TIME_TOLERANCE: Duration = Duration::from_secs(60);

/// The files directly in `folder` that are not hidden, and those that JAX has put below it.
pub fn list(folder: &Path) -> Result<Vec<Input>, Error> {
    let mut inputs = files_in(folder, folder)?;
    let places = [folder.join("plugins/profile"), folder.join("profile"), folder.into()];
    for runs in places.iter().filter(|it| it.ends_with("plugins/profile") && it.is_dir()) {
        inputs.retain(|input| !input.name().starts_with("events.out.tfevents"));
        for (run, _) in entries(runs)?.iter().filter(|(_, it)| it.is_dir()) {
            inputs.extend(files_in(run, folder)?);
        }
    }
    Ok(inputs)
}

fn files_in(folder: &Path, named: &Path) -> Result<Vec<Input>, Error> {
    let files = entries(folder)?.into_iter().filter(|(_, it)| it.is_file());
    Ok(files.map(|(path, it)| Input::file(path, it.len(), Some(named))).collect())
}

fn entries(folder: &Path) -> Result<Vec<(PathBuf, fs::Metadata)>, Error> {
    let mut entries = Vec::new();
    for entry in fs::read_dir(folder).map_err(Error::reading(folder))? {
        let entry = entry.map_err(Error::reading(folder))?;
        let metadata = fs::metadata(entry.path()).ok().filter(|_| !is_hidden(&entry.file_name()));
        entries.extend(metadata.map(|it| (entry.path(), it)));
    }
    Ok(entries)
}

pub fn is_hidden(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(b".") || name == "__MACOSX"
}

/// The folder of `path`, if that is one run of XLA's profiler. Runs are named by their time.
pub fn xla_run(path: &Path) -> Option<&Path> {
    path.parent().filter(|run| run.parent().is_some_and(|it| it.ends_with("plugins/profile")))
}

/// Sorts `inputs`, and leaves out JAX's earlier runs and what a tool writes in two formats.
pub fn choose(inputs: &mut Vec<Input>, notes: &mut Vec<Note>) {
    inputs.sort_by(|a, b| a.path.cmp(&b.path));
    drop_older_runs(inputs, notes);

    let sizes = HashMap::from_iter(inputs.iter().map(|it| (it.path.clone(), it.bytes)));
    let of_jax = inputs.iter().filter(|it| it.name().ends_with(".trace.json.gz"));
    let of_jax = HashSet::from_iter(of_jax.map(|it| it.path.with_file_name("")));
    inputs.retain(|input| {
        let name = input.path.file_name().and_then(OsStr::to_str).unwrap_or_default();
        let twin = |ending: &str, other: &str| {
            let path = input.path.with_file_name(name.strip_suffix(ending)?.to_owned() + other);
            sizes.get(&path).is_some_and(|bytes| *bytes > 0).then_some(path)
        };
        if let Some(export) = twin(".nsys-rep", ".sqlite") {
            let modified = |path: &Path| fs::metadata(path).and_then(|it| it.modified()).ok();
            if modified(&export)
                .zip(modified(&input.path))
                .is_some_and(|(a, b)| a + COPY_TIME_TOLERANCE < b)
            {
                notes.push(Note { path: export, remark: Remark::OlderThanReport });
            }
            return false;
        }
        !(twin(".xplane.pb", ".trace.json.gz").is_some()
            || input.bytes == 0 && twin(".sqlite", ".nsys-rep").is_some()
            || name == "perfetto_trace.json.gz" && of_jax.contains(&input.path.with_file_name("")))
    });
}

/// Keeps the newest of JAX's runs, and the runs just before it that come from other machines.
fn drop_older_runs(inputs: &mut Vec<Input>, notes: &mut Vec<Note>) {
    let mut runs = BTreeMap::<PathBuf, Vec<OsString>>::new();
    for input in inputs.iter() {
        let name = input.path.file_name().filter(|_| input.name() != "perfetto_trace.json.gz");
        if let Some(run) = xla_run(&input.path) {
            runs.entry(run.into()).or_default().extend(name.map(Into::into));
        }
    }
    // For each folder of runs: its newest run, and the file names in the runs that are kept.
    let (mut kept, mut older) = (HashMap::default(), HashSet::default());
    for (run, names) in runs.iter().rev() {
        let (newest, seen) = kept.entry(run.parent()).or_insert((run, HashSet::default()));
        let apart = seconds_in_name(newest).zip(seconds_in_name(run)).map(|(a, b)| a.abs_diff(b));
        let is_with_it = apart.is_some_and(|seconds| seconds <= ONE_RUN_SECONDS);
        if *newest == run || is_with_it && !names.iter().any(|name| seen.contains(name)) {
            seen.extend(names);
        } else {
            let remark =
                Remark::Skipped("a newer run lies beside it; name this one to read it".into());
            notes.push(Note { path: run.clone(), remark });
            older.insert(&**run);
        }
    }
    inputs.retain(|it| !xla_run(&it.path).is_some_and(|run| older.contains(run)));
}

/// A count of seconds for a name such as `2026_01_31_23_59_58`, exact within a month.
fn seconds_in_name(run: &Path) -> Option<u64> {
    let mut numbers = run.file_name()?.to_str()?.split('_').map(|it| it.parse::<u16>().ok());
    let add = |total: u64, base: u64| Some(total * base + u64::from(numbers.next()??));
    [1, 12, 31, 24, 60, 60].into_iter().try_fold(0, add)
}

/// The error for a folder or archive in which every file was skipped. It quotes up to three of
/// `notes`.
pub fn no_traces(folder: &Path, notes: &[Note]) -> Error {
    let reason = match folder.is_dir() {
        true => "the folder is no dataset, and no JSON trace or SQLite export lies directly in it",
        false => "the archive holds no JSON trace or SQLite export",
    };
    let reason = match first_dataset_in(folder) {
        Some(name) => format!("{reason}; its subfolder {name:?} is a recording"),
        None => reason.to_owned(),
    };
    let mut skipped = Vec::from_iter(notes.iter().filter(|note| note.path.starts_with(folder)));
    // Notes with advice, which follows a semicolon, come first.
    skipped.sort_by_key(|it| !matches!(&it.remark, Remark::Skipped(why) if why.contains("; ")));
    let text = skipped.iter().take(3).fold(reason, |text, it| format!("{text}\n  {it}"));
    Error::not_a_trace(folder, text)
}

/// The name of the first subfolder that looks like a cuscope dataset, which the user may have meant.
fn first_dataset_in(folder: &Path) -> Option<OsString> {
    let is_dataset =
        |path: PathBuf| ["kernels", "processes"].iter().all(|it| path.join(it).is_dir());
    let entries = fs::read_dir(folder).ok()?.flatten();
    entries.filter(|entry| is_dataset(entry.path())).map(|entry| entry.file_name()).min()
}
