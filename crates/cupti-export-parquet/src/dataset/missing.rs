//! Finds missing files, by comparing the files that a dataset has with those that its writers
//! committed.

use std::collections::{BTreeMap, BTreeSet};

use cupti_records::LossCause;

use super::inventory::{FileInfo, Inventory};
use super::version_1;
use crate::Error;
use crate::manifest::{Counts, Manifest};
use crate::schema::Table;

/// Something that a dataset lacks, or may lack.
#[derive(Debug)]
pub(super) struct Missing {
    /// The writer of the files, if that is known.
    pub writer: Option<String>,
    table: Option<Table>,
    pub cause: LossCause,
    /// How many rows are missing, or 0 if that is not known.
    pub rows: u64,
    pub detail: String,
}

impl Missing {
    pub fn new(cause: LossCause, detail: String) -> Self {
        Self { writer: None, table: None, cause, rows: 0, detail }
    }

    pub fn files(detail: String) -> Self {
        Self::new(LossCause::MissingFile, detail)
    }
}

/// What is missing from a dataset. `since` gives the format version that introduced each table.
pub(super) fn find(inventory: &Inventory, since: fn(Table) -> u32) -> Result<Vec<Missing>, Error> {
    let mut writers = BTreeMap::<&str, Vec<&FileInfo>>::new();
    writers.extend(inventory.states.keys().map(|writer| (writer.as_str(), Vec::new())));
    for item in &inventory.items {
        item.id.iter().for_each(|id| writers.entry(&id.writer).or_default().push(item));
    }
    let foreign = inventory.items.iter().filter(|item| item.version.is_none());
    // The tables that another program has written to. The rows of a missing file may have moved to
    // that program's files.
    let rewritten = BTreeSet::from_iter(foreign.map(|item| item.table));
    let names_are_intact = rewritten.is_empty() && !inventory.items.iter().any(is_renamed);

    let mut missing = Vec::new();
    for (writer, items) in writers {
        let state = inventory.states.get(writer);
        let mut found = Vec::new();
        if let Some(manifest) = state.and_then(|state| state.manifest.as_ref()) {
            found.extend(by_manifest(writer, manifest, &items));
        } else if state.is_none() && items.iter().any(|item| item.version >= Some(2)) {
            // If there is a state but no manifest, the checkpoint is of version 1, and newer files
            // are only the placeholders of a writer that resumed it.
            let detail = format!("losses/{writer}.parquet, which counts its writer's files");
            found.push(Missing { table: Some(Table::LOSSES), ..Missing::files(detail) });
        }
        if names_are_intact {
            found.extend(version_1::find_missing(writer, state, &items)?);
        }
        found.retain(|it| it.table.is_none_or(|table| !rewritten.contains(&table)));
        missing.extend(found.into_iter().map(|it| Missing { writer: Some(writer.into()), ..it }));
    }

    for table in empty_tables(inventory, since) {
        if missing.iter().all(|it| it.table != Some(table) || it.rows == 0) {
            missing.push(Missing::files(format!("the dataset has no file in {}/", table.name())));
        }
    }
    for table in rewritten {
        let name = table.name();
        let has_own = |it: &FileInfo| it.table == table && it.version.is_some() && it.rows > 0;
        let repeats = inventory.items.iter().any(has_own);
        let repeats = if repeats { ", whose rows may repeat those of cuscope's" } else { "" };
        let detail = format!("another program wrote files in {name}/{repeats}");
        missing.push(Missing::new(LossCause::Unverified, detail));
    }
    for folder in &inventory.subfolders {
        let detail = format!("the subfolder {} is not read", folder.display());
        missing.push(Missing::new(LossCause::Unverified, detail));
    }
    let unreadable = inventory.unreadable.iter().map(Error::to_string);
    missing.extend(unreadable.map(|detail| Missing::new(LossCause::Undecodable, detail)));
    Ok(missing)
}

/// Whether it is a renamed file of version 1. Those have no id in the footer, so it could be any
/// file that seems to be missing.
fn is_renamed(item: &FileInfo) -> bool {
    let is_named = item.id.as_ref().is_some_and(|id| id.place.is_some() || item.table.describes());
    item.version == Some(1) && item.rows > 0 && !is_named
}

/// The tables that have no file but should have one. A writer leaves at least a placeholder in
/// every table that its version knows.
fn empty_tables(inventory: &Inventory, since: fn(Table) -> u32) -> Vec<Table> {
    // If all the files are from other programs, no table is expected.
    let version = inventory.items.iter().filter_map(|item| item.version).max();
    let version = version.filter(|_| inventory.unfinished.is_empty());
    let filled = BTreeSet::from_iter(inventory.items.iter().map(|item| item.table));
    let is_missing = |table: &Table| Some(since(*table)) <= version && !filled.contains(table);
    Table::ALL.iter().copied().filter(is_missing).collect()
}

fn by_manifest(writer: &str, manifest: &Manifest, items: &[&FileInfo]) -> Vec<Missing> {
    let (mut found, mut current) = (Counts::default(), BTreeMap::new());
    for item in items {
        let Some(id) = &item.id else { continue };
        match id.lasting_place() {
            Some((part, _)) if part < manifest.first_part => {}
            Some(_) => found.add(item.table, item.rows),
            None => _ = current.insert(item.table, (id.place.map(|(part, _)| part), item.rows)),
        }
    }
    let mut missing = Vec::new();
    for &table in Table::ALL {
        let mut add = |rows, detail| {
            missing.push(Missing { table: Some(table), rows, ..Missing::files(detail) });
        };
        let (name, listed, found) = (table.name(), manifest.tables.get(table), found.get(table));
        if found.files < listed.files {
            let (absent, all) = (listed.files - found.files, listed.files);
            let detail = format!("{absent} of {all} in {name}/ from the writer {writer}");
            add(listed.rows.saturating_sub(found.rows), detail);
        }
        let (part, rows) = current.get(&table).copied().unwrap_or_default();
        if let Some(listed) = manifest.current(table).filter(|listed| part < Some(listed.part)) {
            let which = if part.is_some() { "the latest " } else { "" };
            add(listed.rows.saturating_sub(rows), format!("{which}{name}/{writer}.parquet"));
        }
    }
    missing
}
