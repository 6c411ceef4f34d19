//! Caches the footers of a dataset's files from one read to the next.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use foldhash::HashMap;

use super::inventory::FileInfo;

/// A cache of the footers of committed files, for the [`Dataset`](crate::Dataset)s that
/// [share](crate::Dataset::with_footers) it. Clones share the same cache.
///
/// A day's recording has thousands of files, and a query opens it several times.
#[derive(Clone, Debug, Default)]
pub struct FooterCache(Arc<Mutex<HashMap<PathBuf, (Stamp, FileInfo)>>>);

/// A file's length and modification time, which distinguish it from an earlier file of the same
/// name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Stamp(u64, SystemTime);

impl Stamp {
    pub fn of(path: &Path) -> Option<Self> {
        let metadata = path.metadata().ok()?;
        Some(Self(metadata.len(), metadata.modified().ok()?))
    }
}

impl FooterCache {
    pub(super) fn get(&self, path: &Path, stamp: Stamp) -> Option<FileInfo> {
        self.items().get(path).filter(|(known, _)| *known == stamp).map(|(_, item)| item.clone())
    }

    /// Caches `item`, unless it is a file that its writer may replace.
    pub(super) fn insert(&self, stamp: Stamp, item: &FileInfo) {
        if item.id.as_ref().is_some_and(|id| id.lasting_place().is_some()) {
            self.items().insert(item.path.clone(), (stamp, item.clone()));
        }
    }

    fn items(&self) -> MutexGuard<'_, HashMap<PathBuf, (Stamp, FileInfo)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
