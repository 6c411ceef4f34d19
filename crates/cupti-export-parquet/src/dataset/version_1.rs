//! Finds missing files among those of format version 1, which has no manifest to compare them with.
//!
//! Three things show that files are missing:
//!
//! - Each commit numbers its files from 1 across all tables.
//! - Commits are numbered too. A commit with no files may just have been empty, so it counts as
//!   missing only if the correlation ids, which CUPTI assigns consecutively, jump across it.
//! - A recording has a `ProcessEnd` for each process, so a process without one has lost the last
//!   commit.

use std::collections::{BTreeMap, BTreeSet};

use cupti_records::{Kind, LossCause, Needs, Overhead, ProcessId, Record};

use super::inventory::FileInfo;
use super::missing::Missing;
use crate::Error;
use crate::checkpoint::State;
use crate::file::{FileReader, Footer};
use crate::schema::Table;

pub(super) fn find_missing(
    writer: &str,
    state: Option<&State>,
    items: &[&FileInfo],
) -> Result<Vec<Missing>, Error> {
    let old = || items.iter().copied().filter(|item| item.version == Some(1));
    if old().next().is_none() {
        return Ok(Vec::new());
    }
    let mut commits = BTreeMap::<u64, BTreeMap<usize, &FileInfo>>::new();
    let mut first_with_data = u64::MAX;
    for (item, id) in old().filter_map(|item| Some((item, item.id.as_ref()?))) {
        let Some((part, number)) = id.lasting_place() else { continue };
        commits.entry(part).or_default().insert(number, item);
        first_with_data = first_with_data.min(if item.table.expires() { part } else { u64::MAX });
    }
    let is_expiry = |it: &Record| matches!(it, Record::Loss(it) if it.cause == LossCause::Expired);
    let first_kept = match state {
        Some(state) => state.retention.first_part,
        None if first_with_data > 0 && any(items, Kind::Loss, is_expiry)? => first_with_data,
        None => 0,
    };

    let mut paused = None;
    let mut was_paused = || match paused {
        Some(known) => Ok(known),
        None => has_a_pause(items).inspect(|found| paused = Some(*found)),
    };
    let (mut missing, mut next, mut earlier) = (Vec::new(), first_kept, Vec::new());
    for (&part, files) in commits.range(first_kept..) {
        let files_here = Vec::from_iter(files.values().copied());
        if part > next && !was_paused()? {
            let name = format!("commit {next} of the writer {writer}");
            match ids_jump(&earlier, &files_here, first_kept == 0)? {
                Some(true) => missing.push(Missing::files(name)),
                None if state.is_none() && !earlier.is_empty() => {
                    missing.push(Missing::new(
                        LossCause::Unverified,
                        name + " was empty or is missing",
                    ));
                }
                _ => {}
            }
        }
        next = part.saturating_add(1);
        earlier.push(files_here);
        if let count @ 1.. = files.keys().last().map_or(0, |last| last - files.len()) {
            missing
                .push(Missing::files(format!("{count} of commit {part} of the writer {writer}")));
        }
    }
    let has_processes = items.iter().any(|item| item.table == Table::PROCESSES);
    if !has_processes && old().any(|item| item.names_a_process && !item.table.describes()) {
        missing.push(Missing::files(format!("processes/{writer}.parquet")));
    }
    if missing.is_empty() && state.is_none() && lacks_an_end(items)? {
        missing.push(Missing::files(format!("the last commit of the writer {writer}")));
    }
    Ok(missing)
}

/// Whether recording was ever paused, in which case CUPTI may have assigned ids that no record has.
fn has_a_pause(items: &[&FileInfo]) -> Result<bool, Error> {
    let is_pause =
        |it: &Record| matches!(it, Record::Overhead(it) if it.name == Overhead::TRACING_OFF);
    any(items, Kind::Overhead, is_pause)
}

/// Whether a process that cuscope recorded has no end.
fn lacks_an_end(items: &[&FileInfo]) -> Result<bool, Error> {
    let mut open = BTreeSet::new();
    visit(items, Kind::Process, |record| {
        // One that was imported from a timeline has lost the version of its CUPTI.
        if let Record::Process(process) = record
            && process.tracer.as_ref().is_some_and(|it| it.starts_with("cuscope "))
            && process.cupti_version.is_some()
        {
            open.insert(process.id);
        }
    })?;
    if !open.is_empty() {
        visit(items, Kind::ProcessEnd, |end| _ = open.remove(&end.process()))?;
    }
    Ok(!open.is_empty())
}

/// The correlation ids of one process in one commit.
#[derive(Clone, Copy, Debug)]
struct Ids {
    first: u64,
    last: u64,
    count: u64,
}

impl Ids {
    /// The ids of the API calls, or of the kernels if the commit has no calls.
    fn of(files: &[&FileInfo]) -> Result<BTreeMap<ProcessId, Self>, Error> {
        let has_calls = files.iter().any(|file| file.table.kind == Kind::ApiCall);
        let mut all = BTreeMap::new();
        visit(files, if has_calls { Kind::ApiCall } else { Kind::Kernel }, |record| {
            let id = match record {
                Record::ApiCall(call) => call.correlation,
                other => other.origin().map_or(0, |origin| origin.correlation),
            };
            if id > 0 {
                let ids =
                    all.entry(record.process()).or_insert(Self { first: id, last: id, count: 0 });
                *ids =
                    Self { first: ids.first.min(id), last: ids.last.max(id), count: ids.count + 1 };
            }
        })?;
        Ok(all)
    }

    /// How many ids went to calls that were not traced.
    fn skipped(self) -> u64 {
        (self.last - self.first).saturating_sub(self.count - 1)
    }
}

/// Whether a process skips more ids between the `earlier` commits and `later` than it does within
/// them. `None` if `later` has GPU work with no ids.
fn ids_jump(
    earlier: &[Vec<&FileInfo>],
    later: &[&FileInfo],
    has_start: bool,
) -> Result<Option<bool>, Error> {
    let mut unmatched = Ids::of(later)?;
    if unmatched.is_empty() && later.iter().any(|file| file.table.kind == Kind::Kernel) {
        return Ok(None);
    }
    unmatched.retain(|_, ids| ids.first > 1);
    for files in earlier.iter().rev() {
        if unmatched.is_empty() {
            break;
        }
        for (process, before) in Ids::of(files)? {
            let Some(after) = unmatched.remove(&process) else { continue };
            let natural = before.skipped().saturating_add(after.skipped());
            if (after.first - 1).saturating_sub(before.last) > natural {
                return Ok(Some(true));
            }
        }
    }
    Ok(Some(has_start && unmatched.values().any(|ids| ids.first - 1 > ids.skipped())))
}

fn any(items: &[&FileInfo], kind: Kind, test: impl Fn(&Record) -> bool) -> Result<bool, Error> {
    let mut found = false;
    visit(items, kind, |record| found |= test(record)).map(|()| found)
}

/// Reads the records of `kind` in these files, one at a time.
fn visit(items: &[&FileInfo], kind: Kind, mut each: impl FnMut(&Record)) -> Result<(), Error> {
    let mut records = Vec::new();
    for item in items.iter().filter(|item| item.table.kind == kind && item.rows > 0) {
        let mut reader = FileReader::new(item.table, Footer::open(&item.path)?, &Needs::ALL)?;
        while reader.advance(&mut 0)?.is_some() {
            reader.read(&mut records)?;
            records.drain(..).for_each(|record| each(&record));
        }
    }
    Ok(())
}
