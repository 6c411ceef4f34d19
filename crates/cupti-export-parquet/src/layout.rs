//! Where the files of a dataset are, and what their names say.
//!
//! ```text
//! kernels/WRITER.000007.2.parquet    the second file of a writer's seventh part
//! kernels/.WRITER.000007.3.staged    a file that is not whole, or whose part is not committed
//! devices/WRITER.parquet             a writer's descriptions, or a table's empty stand-in
//! .writers/WRITER.checkpoint         how far an unfinished writer has committed
//! ```

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use crate::Error;
use crate::schema::Table;

const WHOLE: &str = "parquet";
const STAGED: &str = "staged";
const CHECKPOINT: &str = "checkpoint";

/// A dataset's folder.
#[derive(Clone, Debug)]
pub(crate) struct Layout {
    pub root: PathBuf,
}

/// A file of a table.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Entry {
    pub table: Table,
    /// Its name without the extension.
    pub stem: String,
    pub staged: bool,
}

impl Entry {
    pub fn writer(&self) -> &str {
        self.stem.split('.').next().unwrap_or_default()
    }

    /// The part that it is committed with, unless it stands alone.
    pub fn part(&self) -> Option<u64> {
        self.stem.split('.').nth(1)?.parse().ok()
    }
}

impl Layout {
    pub fn table(&self, table: Table) -> PathBuf {
        self.root.join(table.name())
    }

    pub fn whole(&self, table: Table, stem: &str) -> PathBuf {
        self.table(table).join(format!("{stem}.{WHOLE}"))
    }

    /// Query engines pass over a name that starts with a dot.
    pub fn staged(&self, table: Table, stem: &str) -> PathBuf {
        self.table(table).join(format!(".{stem}.{STAGED}"))
    }

    pub fn path(&self, entry: &Entry) -> PathBuf {
        (if entry.staged { Self::staged } else { Self::whole })(self, entry.table, &entry.stem)
    }

    pub fn part_stem(writer: &str, part: u64, file: usize) -> String {
        format!("{writer}.{part:06}.{file}")
    }

    pub fn writers(&self) -> PathBuf {
        self.root.join(".writers")
    }

    pub fn checkpoint(&self, writer: &str) -> PathBuf {
        self.writers().join(format!("{writer}.{CHECKPOINT}"))
    }

    /// The writers that have a checkpoint, by name.
    pub fn unfinished_writers(&self) -> Result<Vec<String>, Error> {
        let writer = |name: String| Some(strip_extension(&name, CHECKPOINT)?.to_owned());
        Ok(names(&self.writers())?.into_iter().filter_map(writer).collect())
    }

    /// The files of every table, by table and name.
    pub fn entries(&self) -> Result<Vec<Entry>, Error> {
        let mut entries = Vec::new();
        for &table in Table::ALL {
            entries.extend(names(&self.table(table))?.iter().filter_map(|name| {
                // macOS leaves a `._NAME.parquet` beside each file that it copies.
                let stem = match name.strip_prefix('.') {
                    Some(hidden) => strip_extension(hidden, STAGED)?,
                    None => strip_extension(name, WHOLE)?,
                };
                Some(Entry { table, stem: stem.into(), staged: name.starts_with('.') })
            }));
        }
        Ok(entries)
    }
}

/// The name that the staged file at `path` gets, if that is a staged file.
pub(crate) fn final_name(path: &Path) -> Option<PathBuf> {
    let stem = strip_extension(path.file_name()?.to_str()?.strip_prefix('.')?, STAGED)?;
    Some(path.with_file_name(format!("{stem}.{WHOLE}")))
}

fn strip_extension<'a>(name: &'a str, extension: &str) -> Option<&'a str> {
    name.strip_suffix(extension)?.strip_suffix('.').filter(|stem| !stem.starts_with('.'))
}

/// The names in `folder`, sorted. Copying tools drop empty folders, so a missing one has none.
fn names(folder: &Path) -> Result<Vec<String>, Error> {
    let name = |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into());
    let mut names: Vec<_> = match fs::read_dir(folder).and_then(|it| it.map(name).collect()) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        names => names.map_err(Error::reading(folder))?,
    };
    names.sort();
    Ok(names)
}

pub(crate) fn rename(from: &Path, to: &Path) -> Result<(), Error> {
    fs::rename(from, to).map_err(Error::writing(to))
}

pub(crate) fn remove(path: &Path) -> Result<(), Error> {
    fs::remove_file(path).map_err(Error::writing(path))
}

/// Waits for the disk to have the names in `folder`. Some file systems cannot, and have no need to.
pub(crate) fn sync_folder(folder: &Path) {
    _ = File::open(folder).and_then(|folder| folder.sync_all());
}
