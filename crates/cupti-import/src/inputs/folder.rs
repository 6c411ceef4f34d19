//! Chooses the files of a folder or an archive that are read.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use foldhash::{HashMap, HashSet};

use super::Input;
use crate::{Error, Note, Remark};

/// The files directly in `folder` that are not hidden, or else those that JAX has put below it.
pub fn list(folder: &Path) -> Result<Vec<Input>, Error> {
    let mut inputs = files_in(folder, folder)?;
    if !inputs.iter().any(Input::is_named_like_a_trace) {
        let places = [folder.join("plugins/profile"), folder.join("profile"), folder.into()];
        for runs in places.iter().filter(|it| it.ends_with("plugins/profile") && it.is_dir()) {
            inputs.retain(|input| !input.name().starts_with("events.out.tfevents"));
            for (run, _) in entries(runs)?.iter().filter(|(_, it)| it.is_dir()) {
                inputs.extend(files_in(run, folder)?);
            }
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
    let runs = Vec::from_iter(inputs.iter().filter_map(|it| xla_run(&it.path).map(PathBuf::from)));
    let newest = HashMap::from_iter(runs.iter().map(|run| (run.parent(), &**run)));
    let is_older = |run: &Path| newest[&run.parent()] != run;
    let mut older = Vec::from_iter(runs.iter().filter(|run| is_older(run)));
    older.dedup();
    let remark = Remark::Skipped("a newer run lies beside it; name this one to read it".into());
    notes.extend(older.into_iter().map(|run| Note { path: run.clone(), remark: remark.clone() }));
    inputs.retain(|it| !xla_run(&it.path).is_some_and(is_older));

    let paths = HashSet::from_iter(inputs.iter().map(|it| it.path.clone()));
    let of_jax = inputs.iter().filter(|it| it.name().ends_with(".trace.json.gz"));
    let of_jax = HashSet::from_iter(of_jax.map(|it| it.path.with_file_name("")));
    inputs.retain(|input| {
        let name = input.path.file_name().and_then(OsStr::to_str).unwrap_or_default();
        let has_twin = |ending: &str, twin: &str| {
            let stem = name.strip_suffix(ending);
            stem.is_some_and(|it| paths.contains(&input.path.with_file_name(it.to_owned() + twin)))
        };
        !(has_twin(".xplane.pb", ".trace.json.gz")
            || has_twin(".nsys-rep", ".sqlite")
            || name == "perfetto_trace.json.gz" && of_jax.contains(&input.path.with_file_name("")))
    });
}

/// The refusal of a folder or archive in which every file was skipped with one of `notes`.
pub fn no_traces(folder: &Path, notes: &[Note]) -> Error {
    let reason = match folder.is_dir() {
        true => "the folder is no dataset, and no JSON trace or SQLite export lies directly in it",
        false => "the archive holds no JSON trace or SQLite export",
    };
    let mut skipped = Vec::from_iter(notes.iter().filter(|note| note.path.starts_with(folder)));
    // What says how to go on comes first.
    skipped.sort_by_key(|it| !matches!(&it.remark, Remark::Skipped(why) if why.contains("; ")));
    let text = skipped.iter().take(3).fold(reason.to_owned(), |text, it| format!("{text}\n  {it}"));
    Error::not_a_trace(folder, text)
}
