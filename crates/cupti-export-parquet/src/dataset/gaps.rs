//! Compares the files that a dataset has with those that its writers made.

use std::collections::{BTreeMap, BTreeSet};

use cupti_records::LossCause;

use super::inventory::{Inventory, Item};
use super::version_1;
use crate::Error;
use crate::manifest::{Counts, Manifest};
use crate::schema::Table;

/// Something that a dataset lacks, or may lack.
#[derive(Debug)]
pub(super) struct Gap {
    /// Whose files they are, if that is known.
    pub writer: Option<String>,
    table: Option<Table>,
    pub cause: LossCause,
    /// 0 if it is not known.
    pub rows: u64,
    pub detail: String,
}

impl Gap {
    pub fn new(cause: LossCause, detail: String) -> Self {
        Self { writer: None, table: None, cause, rows: 0, detail }
    }

    pub fn missing(detail: String) -> Self {
        Self::new(LossCause::MissingFile, detail)
    }
}

/// The gaps in a dataset whose tables came with the versions that `since` gives.
pub(super) fn find(inventory: &Inventory, since: fn(Table) -> u32) -> Result<Vec<Gap>, Error> {
    let mut writers = BTreeMap::<&str, Vec<&Item>>::new();
    writers.extend(inventory.states.keys().map(|writer| (writer.as_str(), Vec::new())));
    for item in &inventory.items {
        item.id.iter().for_each(|id| writers.entry(&id.writer).or_default().push(item));
    }
    let foreign = inventory.items.iter().filter(|item| item.version.is_none());
    // The rows of a file that is gone may be in one of these.
    let rewritten = BTreeSet::from_iter(foreign.map(|item| item.table));
    let names_are_intact = rewritten.is_empty() && !inventory.items.iter().any(is_renamed);

    let mut gaps = Vec::new();
    for (writer, items) in writers {
        let state = inventory.states.get(writer);
        let mut found = Vec::new();
        if let Some(manifest) = state.and_then(|state| state.manifest.as_ref()) {
            found.extend(by_manifest(writer, manifest, &items));
        } else if state.is_none() && items.iter().any(|item| item.version >= Some(2)) {
            // With a checkpoint of version 1, those are the stand-ins of a writer that resumed it.
            let detail = format!("losses/{writer}.parquet, which counts its writer's files");
            found.push(Gap { table: Some(Table::LOSSES), ..Gap::missing(detail) });
        }
        if names_are_intact {
            found.extend(version_1::gaps(writer, state, &items)?);
        }
        found.retain(|gap| gap.table.is_none_or(|table| !rewritten.contains(&table)));
        gaps.extend(found.into_iter().map(|gap| Gap { writer: Some(writer.into()), ..gap }));
    }

    for table in empty_tables(inventory, since) {
        if gaps.iter().all(|gap| gap.table != Some(table) || gap.rows == 0) {
            gaps.push(Gap::missing(format!("the dataset has no file in {}/", table.name())));
        }
    }
    for table in rewritten {
        let name = table.name();
        let has_own = |it: &Item| it.table == table && it.version.is_some() && it.rows > 0;
        let repeats = inventory.items.iter().any(has_own);
        let repeats = if repeats { ", whose rows may repeat those of cuscope's" } else { "" };
        let detail = format!("another program wrote files in {name}/{repeats}");
        gaps.push(Gap::new(LossCause::Unverified, detail));
    }
    for folder in &inventory.subfolders {
        let detail = format!("the subfolder {} is not read", folder.display());
        gaps.push(Gap::new(LossCause::Unverified, detail));
    }
    let unreadable = inventory.unreadable.iter().map(Error::to_string);
    gaps.extend(unreadable.map(|detail| Gap::new(LossCause::Undecodable, detail)));
    Ok(gaps)
}

/// Whether it is a file of version 1 that has lost its name, and so may be any that seems missing.
fn is_renamed(item: &Item) -> bool {
    let is_named = item.id.as_ref().is_some_and(|id| id.place.is_some() || item.table.describes());
    item.version == Some(1) && item.rows > 0 && !is_named
}

/// The tables that have no file, though a writer that finishes leaves one in each that it knows.
fn empty_tables(inventory: &Inventory, since: fn(Table) -> u32) -> Vec<Table> {
    // A folder with only other programs' files has the tables that its owner chose.
    let version = inventory.items.iter().filter_map(|item| item.version).max();
    let version = version.filter(|_| inventory.unfinished.is_empty());
    let filled = BTreeSet::from_iter(inventory.items.iter().map(|item| item.table));
    let is_missing = |table: &Table| Some(since(*table)) <= version && !filled.contains(table);
    Table::ALL.iter().copied().filter(is_missing).collect()
}

fn by_manifest(writer: &str, manifest: &Manifest, items: &[&Item]) -> Vec<Gap> {
    let (mut found, mut current) = (Counts::default(), BTreeMap::new());
    for item in items {
        let Some(id) = &item.id else { continue };
        match id.lasting_place() {
            Some((part, _)) if part < manifest.first_part => {}
            Some(_) => found.add(item.table, item.rows),
            None => _ = current.insert(item.table, (id.place.map(|(part, _)| part), item.rows)),
        }
    }
    let mut gaps = Vec::new();
    for &table in Table::ALL {
        let mut add = |rows, detail| {
            gaps.push(Gap { table: Some(table), rows, ..Gap::missing(detail) });
        };
        let (name, listed, found) = (table.name(), manifest.tables.get(table), found.get(table));
        if found.files < listed.files {
            let (missing, all) = (listed.files - found.files, listed.files);
            let detail = format!("{missing} of {all} in {name}/ from the writer {writer}");
            add(listed.rows.saturating_sub(found.rows), detail);
        }
        let (part, rows) = current.get(&table).copied().unwrap_or_default();
        if let Some(listed) = manifest.current(table).filter(|listed| part < Some(listed.part)) {
            let which = if part.is_some() { "the latest " } else { "" };
            add(listed.rows.saturating_sub(rows), format!("{which}{name}/{writer}.parquet"));
        }
    }
    gaps
}
