//! Reads the footer of each file in a dataset, and decides which files are part of the trace.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use cupti_records::Needs;
use foldhash::HashMap;

use super::footers::{FooterCache, Stamp};
use super::merge::Run;
use super::snapshot::Snapshot;
use crate::checkpoint::State;
use crate::file::Footer;
use crate::layout::{FileId, Layout};
use crate::schema::Table;
use crate::{Error, manifest};

/// A summary of a file's footer.
#[derive(Clone, Debug)]
pub(super) struct FileInfo {
    pub table: Table,
    pub path: PathBuf,
    /// `None` if another program wrote it.
    pub version: Option<u32>,
    /// From the footer, or in version 1 from the name.
    pub id: Option<FileId>,
    pub rows: u64,
    pub names_a_process: bool,
    /// The file as an input to the merge, if cuscope wrote it and it has rows.
    pub run: Option<Run>,
    fingerprint: u64,
}

#[derive(Debug, Default)]
pub(super) struct Inventory {
    /// The files, without copies and without those that are uncommitted, expired or replaced.
    pub items: Vec<FileInfo>,
    /// The latest state of each writer that has left one.
    pub states: BTreeMap<String, State>,
    /// The writers whose state is that of a checkpoint.
    pub unfinished: Vec<String>,
    /// The errors of damaged files in tables that this read does not need.
    pub unreadable: Vec<Error>,
    pub subfolders: Vec<PathBuf>,
}

impl Inventory {
    pub fn take(
        layout: &Layout,
        snapshot: &Snapshot,
        footers: &FooterCache,
        needs: &Needs,
    ) -> Result<Self, Error> {
        let mut inventory = Self::default();
        for entry in &snapshot.entries {
            let path = layout.path(entry);
            let stamp = Stamp::of(&path);
            if let Some(item) = stamp.and_then(|stamp| footers.get(&path, stamp)) {
                inventory.items.push(item);
                continue;
            }
            match Footer::open(&path) {
                Ok(footer) => {
                    let item = inventory.add(entry.table, &footer, entry.id())?;
                    stamp.into_iter().for_each(|stamp| footers.insert(stamp, item));
                }
                // The file has expired since it was listed. A dangling symbolic link is still an
                // error.
                Err(error) if error.is_not_found() && path.read_link().is_err() => {}
                Err(error @ Error::Damaged { .. }) if !entry.table.is_needed(needs) => {
                    inventory.unreadable.push(error);
                }
                Err(error) => return Err(error),
            }
        }
        for &table in Table::ALL {
            for path in layout.others(table)? {
                inventory.add_other(table, path)?;
            }
        }
        for (writer, checkpoint) in &snapshot.checkpoints {
            // A mirror that never deletes files still has the checkpoint of a writer that has since
            // finished.
            let last = inventory.states.get(writer);
            if last.is_none_or(|last| last.next_part < checkpoint.state.next_part) {
                inventory.states.insert(writer.clone(), checkpoint.state.clone());
                inventory.unfinished.push(writer.clone());
            }
        }
        inventory.drop_outdated();
        inventory.drop_copies()?;
        Ok(inventory)
    }

    /// Whether a file of current frames or stacks comes from a commit that began after the listing.
    /// Some of its rows may then have moved to a file that the listing lacks.
    pub fn has_commit_after_listing(&self) -> bool {
        let items = self.items.iter().filter(|item| item.table.is_call_stacks());
        items.filter_map(|item| item.id.as_ref()).any(|id| {
            let known = id.place.zip(self.states.get(&id.writer));
            known.is_some_and(|((part, _), state)| part >= state.next_part)
        })
    }

    fn add(
        &mut self,
        table: Table,
        footer: &Footer,
        named: Option<FileId>,
    ) -> Result<&FileInfo, Error> {
        let id = footer.version.and(footer.id().or(named));
        if let Some((id, state)) = id.as_ref().zip(manifest::load(footer)?)
            && self.states.get(&id.writer).is_none_or(|known| known.next_part < state.next_part)
        {
            self.states.insert(id.writer.clone(), state);
        }
        self.items.push(FileInfo {
            table,
            path: footer.path.clone(),
            version: footer.version,
            id,
            rows: footer.rows(),
            names_a_process: footer.names_a_process(),
            run: Run::new(table, footer),
            fingerprint: footer.fingerprint,
        });
        Ok(&self.items[self.items.len() - 1])
    }

    /// Adds a file that is not named `.parquet` if it is a Parquet file anyway, and notes a
    /// subfolder.
    fn add_other(&mut self, table: Table, path: PathBuf) -> Result<(), Error> {
        if path.is_dir() {
            self.subfolders.push(path);
        } else if path.is_file() {
            match Footer::open(&path) {
                Ok(footer) => _ = self.add(table, &footer, None)?,
                Err(Error::Damaged { .. }) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Drops the files of parts that are uncommitted or have expired, and replaced descriptions.
    fn drop_outdated(&mut self) {
        let replaceable = |item: &FileInfo| {
            let id = item.id.as_ref().filter(|id| id.lasting_place().is_none())?;
            Some(((item.table, id.writer.clone()), id.place))
        };
        let mut newest = HashMap::default();
        for (key, place) in self.items.iter().filter_map(replaceable) {
            let known = newest.entry(key).or_insert(place);
            *known = place.max(*known);
        }
        self.items.retain(|item| {
            let Some(id) = &item.id else { return true };
            match id.lasting_place() {
                Some(place) => {
                    self.states.get(&id.writer).is_none_or(|state| state.keeps(item.table, place))
                }
                None => replaceable(item).is_some_and(|(key, place)| newest[&key] == place),
            }
        });
    }

    /// Keeps one of each set of equal files, and leaves the rest in the order of their writing.
    fn drop_copies(&mut self) -> Result<(), Error> {
        // Of equal files, keep the one whose name is most like the name that its writer gave it.
        self.items.sort_by_cached_key(|item| {
            let stem = item.path.file_stem().and_then(|stem| stem.to_str());
            let id = item.id.as_ref().filter(|id| stem == Some(&id.final_stem()));
            (id.is_none(), id.is_none_or(|id| id.place.is_none()), item.path.as_os_str().len())
        });
        let mut kept = Vec::<FileInfo>::new();
        let mut firsts = HashMap::<_, usize>::default();
        for item in std::mem::take(&mut self.items) {
            let first = *firsts.entry((item.table, item.fingerprint)).or_insert(kept.len());
            // From version 2 on, a footer holds the file's id and so is unlike any other.
            let is_copy = match kept.get(first) {
                Some(first) if item.rows > 0 => {
                    item.version >= Some(2) || have_same_bytes(&first.path, &item.path)?
                }
                _ => false,
            };
            if !is_copy {
                kept.push(item);
            }
        }
        // Of two descriptions of one thing, the later must be read last.
        kept.sort_by_cached_key(|item| {
            let place = item.id.as_ref().map(|id| (id.writer.clone(), id.lasting_place()));
            (item.table, place.map(|(writer, place)| (writer, place.is_none(), place)))
        });
        self.items = kept;
        Ok(())
    }
}

fn have_same_bytes(first: &Path, second: &Path) -> Result<bool, Error> {
    let open = |path| File::open(path).map(BufReader::new).map_err(Error::reading(path));
    let (mut this, mut that) = (open(first)?, open(second)?);
    loop {
        let these = this.fill_buf().map_err(Error::reading(first))?;
        let those = that.fill_buf().map_err(Error::reading(second))?;
        let count = these.len().min(those.len());
        if count == 0 || these[..count] != those[..count] {
            return Ok(these.is_empty() && those.is_empty());
        }
        this.consume(count);
        that.consume(count);
    }
}
