//! The folder that writers and their reader share.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use cupti_records::ProcessId;

use crate::files::{self, WriterFolder, if_found};
use crate::{Control, SpoolReader, SpoolWriter};

/// A spool: one subfolder for each process that writes to it, and their [`Control`].
#[derive(Clone, Debug)]
pub struct Spool {
    path: PathBuf,
}

impl Spool {
    /// The spool at `path`, which need not exist yet.
    pub fn at(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into() }
    }

    /// Its folder.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Makes its folder, for the owner alone. Missing parents get the usual permissions.
    pub fn create(&self) -> io::Result<()> {
        self.path.parent().map_or(Ok(()), fs::create_dir_all)?;
        files::create_private_folder(&self.path)
    }

    /// Starts the stream of `process`. The writer drops records while `limit_bytes` of its frames
    /// are waiting to be [released](SpoolReader::release).
    pub fn writer(&self, process: ProcessId, limit_bytes: u64) -> io::Result<SpoolWriter> {
        self.create()?;
        SpoolWriter::create(self.folder(process), process, limit_bytes)
    }

    /// The processes that have a stream here, alive or not.
    pub fn processes(&self) -> io::Result<Vec<ProcessId>> {
        Ok(files::numbered(&self.path, "")?.into_iter().map(ProcessId).collect())
    }

    /// A reader at the start of the stream of `process`.
    pub fn reader(&self, process: ProcessId) -> SpoolReader {
        SpoolReader::new(self.folder(process), process)
    }

    /// Deletes the stream of `process`.
    pub fn remove(&self, process: ProcessId) -> io::Result<()> {
        if_found(fs::remove_dir_all(self.folder(process).0)).map(drop)
    }

    /// Deletes the spool if no stream and no other file is left in it, and says whether it did.
    pub fn remove_if_empty(&self) -> io::Result<bool> {
        if !self.processes()?.is_empty() {
            return Ok(false);
        }
        if_found(fs::remove_file(self.control_path()))?;
        Ok(if_found(fs::remove_dir(&self.path)).is_ok())
    }

    /// The standing orders.
    pub fn control(&self) -> io::Result<Control> {
        let Some(file) = if_found(File::open(self.control_path()))? else {
            return Ok(Control::default());
        };
        file.lock_shared()?;
        read_control(&file)
    }

    /// Changes the orders, and returns their new generation. Even no change makes writers flush.
    pub fn order(&self, change: impl FnOnce(&mut Control)) -> io::Result<u64> {
        let file = files::open_private(&self.control_path())?;
        file.lock()?;
        let mut control = read_control(&file)?;
        change(&mut control);
        control.generation += 1;
        file.write_all_at(&control.to_bytes(), 0)?;
        Ok(control.generation)
    }

    /// For each live writer, the latest generation that it has obeyed.
    pub fn acknowledgements(&self) -> io::Result<Vec<u64>> {
        let mut generations = Vec::new();
        for folder in self.processes()?.into_iter().map(|process| self.folder(process)) {
            if folder.is_live()? {
                generations.extend(folder.number_at(files::GENERATION_OFFSET)?);
            }
        }
        Ok(generations)
    }

    fn folder(&self, process: ProcessId) -> WriterFolder {
        WriterFolder(self.path.join(process.to_string()))
    }

    fn control_path(&self) -> PathBuf {
        self.path.join("control")
    }
}

fn read_control(mut file: &File) -> io::Result<Control> {
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    Ok(Control::from_bytes(&bytes).unwrap_or_default())
}
