//! The files of a dataset and their names.
//!
//! Each table is a folder. A *writer* is one [`ParquetSink`](crate::ParquetSink), and several may
//! share a dataset. A *part* is the set of files that one commit adds. A file is *staged* under a
//! hidden name until its part is committed.
//!
//! ```text
//! kernels/WRITER.000007.2.parquet    the second file of a writer's seventh part
//! kernels/.WRITER.000007.3.staged    a file that is not whole, or whose part is not committed
//! devices/WRITER.parquet             a writer's current descriptions, or an empty table's placeholder
//! devices/.WRITER.000007.0.staged    what replaces that file once part 7 is committed
//! losses/WRITER.parquet              no rows, and in its footer the manifest of a finished writer
//! .writers/WRITER.checkpoint         how far an unfinished writer has committed
//! .writers/WRITER.000007.launches    the launches that were pending when part 7 was committed
//! .writers/WRITER.lock               locked while a restartable writer runs
//! ```

use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::{fmt, io};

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

    /// The file's id, parsed from its name.
    pub fn id(&self) -> Option<FileId> {
        FileId::parse(&self.stem)
    }
}

/// Identifies a file among those of one table. It displays as the stem of the file's staged name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct FileId {
    pub writer: String,
    /// The part that it is committed with, and its number in that part. It is `None` for a
    /// placeholder or a manifest, which belong to no part.
    pub place: Option<(u64, usize)>,
}

impl FileId {
    /// The number of a file of current descriptions. A part's other files count from 1.
    pub const CURRENT: usize = 0;

    pub fn alone(writer: &str) -> Self {
        Self { writer: writer.into(), place: None }
    }

    pub fn in_part(writer: &str, part: u64, number: usize) -> Self {
        Self { writer: writer.into(), place: Some((part, number)) }
    }

    /// `None` for a name that no writer would give, such as that of a copy.
    pub fn parse(stem: &str) -> Option<Self> {
        let id = match stem.split('.').collect::<Vec<_>>()[..] {
            [writer] => Self::alone(writer),
            [writer, part, number] => {
                Self::in_part(writer, part.parse().ok()?, number.parse().ok()?)
            }
            _ => return None,
        };
        is_writer_name(&id.writer).then_some(id)
    }

    /// The part and the number of a file that is never replaced.
    pub fn lasting_place(&self) -> Option<(u64, usize)> {
        self.place.filter(|(_, number)| *number != Self::CURRENT)
    }

    /// Its stem once it is committed.
    pub fn final_stem(&self) -> String {
        if self.lasting_place().is_some() { self.to_string() } else { self.writer.clone() }
    }
}

impl fmt::Display for FileId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.writer)?;
        self.place.map_or(Ok(()), |(part, number)| write!(f, ".{part:06}.{number}"))
    }
}

pub(crate) fn is_writer_name(name: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    !name.is_empty() && name.bytes().all(allowed)
}

impl Layout {
    pub fn table(&self, table: Table) -> PathBuf {
        self.root.join(table.name())
    }

    pub fn whole(&self, table: Table, stem: &str) -> PathBuf {
        self.table(table).join(format!("{stem}.{WHOLE}"))
    }

    /// The name starts with a dot, so that query engines ignore the file.
    pub fn staged(&self, table: Table, stem: &str) -> PathBuf {
        self.table(table).join(format!(".{stem}.{STAGED}"))
    }

    pub fn path(&self, entry: &Entry) -> PathBuf {
        (if entry.staged { Self::staged } else { Self::whole })(self, entry.table, &entry.stem)
    }

    pub fn writers(&self) -> PathBuf {
        self.root.join(".writers")
    }

    pub fn checkpoint(&self, writer: &str) -> PathBuf {
        self.writers().join(format!("{writer}.{CHECKPOINT}"))
    }

    pub fn pending_launches(&self, writer: &str, part: u64) -> PathBuf {
        self.writers().join(format!("{writer}.{part:06}.launches"))
    }

    pub fn lock(&self, writer: &str) -> PathBuf {
        self.writers().join(format!("{writer}.lock"))
    }

    /// The writers that have a checkpoint, by name.
    pub fn unfinished_writers(&self) -> Result<Vec<String>, Error> {
        let writer = |name: String| Some(strip_extension(&name, CHECKPOINT)?.to_owned());
        let writers = names(&self.writers())?.into_iter().filter_map(writer);
        Ok(writers.filter(|name| is_writer_name(name)).collect())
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

    /// The other entries of a table's folder that may hold rows: subfolders, and files that are not
    /// named `.parquet`. Names such as `_SUCCESS` and `x.parquet.bak` are left out.
    pub fn others(&self, table: Table) -> Result<Vec<PathBuf>, Error> {
        let (folder, extension) = (self.table(table), format!(".{WHOLE}"));
        let is_other = |name: &OsString| match name.to_str() {
            Some(name) => !name.starts_with(['.', '_']) && !name.contains(&extension),
            None => !name.as_encoded_bytes().starts_with(b"."),
        };
        Ok(raw_names(&folder)?.into_iter().filter(is_other).map(|it| folder.join(it)).collect())
    }
}

/// The path that the staged file at `path` is renamed to, or `None` if it is not a staged file.
pub(crate) fn final_name(path: &Path) -> Option<PathBuf> {
    let stem = strip_extension(path.file_name()?.to_str()?.strip_prefix('.')?, STAGED)?;
    Some(path.with_file_name(format!("{}.{WHOLE}", FileId::parse(stem)?.final_stem())))
}

fn strip_extension<'a>(name: &'a str, extension: &str) -> Option<&'a str> {
    name.strip_suffix(extension)?.strip_suffix('.').filter(|stem| !stem.starts_with('.'))
}

/// The names in `folder` that are valid UTF-8.
fn names(folder: &Path) -> Result<Vec<String>, Error> {
    Ok(raw_names(folder)?.into_iter().filter_map(|name| name.into_string().ok()).collect())
}

/// The names in `folder`, sorted. Copying tools drop empty folders, so a missing one has none.
fn raw_names(folder: &Path) -> Result<Vec<OsString>, Error> {
    let name = |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name());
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

/// Makes the entries of `folder` durable. Errors are ignored, because some file systems neither
/// support nor need this.
pub(crate) fn sync_folder(folder: &Path) {
    _ = File::open(folder).and_then(|folder| folder.sync_all());
}
