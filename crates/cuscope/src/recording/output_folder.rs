//! Creates a recording's folder, and refuses one that holds another recording.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use cupti_export_parquet::Dataset;
use cupti_inject::Settings;

use super::RecordError;
use super::locked_spool::LockedSpool;

/// An output folder. If it was created for this recording and is still empty, dropping removes it.
#[derive(Debug)]
pub(super) struct OutputFolder {
    path: PathBuf,
    is_new: bool,
}

impl OutputFolder {
    pub fn claim(path: &Path, shared: bool) -> Result<Self, RecordError> {
        let failed = RecordError::in_folder(path);
        let is_new = !shared && !path.exists();
        let folder = Self { path: std::path::absolute(path).map_err(&failed)?, is_new };
        fs::create_dir_all(path).map_err(&failed)?;
        if !shared && Dataset::exists(path) {
            return Err(RecordError::Occupied(path.into()));
        }
        if !shared {
            // A recorder that was killed before anything was traced has left an empty spool. Locking
            // that spool and dropping the lock removes it.
            LockedSpool::spools(path)?
                .into_iter()
                .for_each(|spool| drop(LockedSpool::try_lock(path, spool)));
        }
        // If two recorders start at once, only one can create this folder.
        match fs::create_dir(Settings::spools_of(path)) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(failed(error)),
            Err(_) if !shared => Err(RecordError::Occupied(path.into())),
            _ => Ok(folder),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for OutputFolder {
    fn drop(&mut self) {
        if self.is_new {
            // This fails, as it should, if anything is in it.
            _ = fs::remove_dir(&self.path);
        }
    }
}
