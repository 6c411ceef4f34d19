//! Finds the files to import: in folders, in archives, and on standard input.

mod ahead;
mod archive;
mod cache;
mod content;
mod folder;
mod gzip;
mod nsight_report;
mod queue;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

pub use self::cache::FileCache;
pub use self::content::{Content, Format};
pub use self::queue::{Outcome, Queue};
use crate::scratch::Section;

/// The path that stands for standard input.
pub const STANDARD_INPUT: &str = "-";

#[derive(Clone, Debug)]
pub struct Input {
    /// The path that messages show. For a file in an archive, it is the archive's path followed by
    /// the entry's name.
    pub path: PathBuf,
    pub bytes: u64,
    /// The folder or archive that the user named, if the file was found in one.
    pub folder: Option<PathBuf>,
    /// Its bytes, if they are not at `path`.
    stored: Option<Section>,
    /// How deeply it is nested in archives, and the size of the outermost archive.
    archives: u8,
    archive_bytes: u64,
}

impl Input {
    fn file(path: PathBuf, bytes: u64, folder: Option<&Path>) -> Self {
        let folder = folder.map(Into::into);
        Self { path, bytes, folder, stored: None, archives: 0, archive_bytes: 0 }
    }

    /// The same input, with its content replaced by `section`.
    fn replaced_by(&self, section: Section) -> Self {
        Self { bytes: section.length, stored: Some(section), ..self.clone() }
    }

    /// The last part of its path, in lower case.
    fn name(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase()
    }

    /// Whether its name is one that a profiler gives to a trace.
    pub fn is_named_like_a_trace(&self) -> bool {
        let name = self.name();
        let name = name.trim_end_matches(".gz").trim_end_matches(".zst");
        [".json", ".sqlite"].iter().any(|ending| name.ends_with(ending))
    }

    /// The rank in a name such as `rank-3.json` or `job_rank3.sqlite`.
    pub fn rank_in_name(&self) -> Option<u32> {
        let name = self.name();
        let (before, after) = name.rsplit_once("rank")?;
        let digits = after.trim_start_matches(['-', '_']).split(|it: char| !it.is_ascii_digit());
        digits.into_iter().next()?.parse().ok().filter(|_| !before.ends_with(char::is_alphabetic))
    }

    /// The host in `plugins/profile/RUN/HOST.trace.json.gz`, which is where JAX puts a trace.
    pub fn host_in_name(&self) -> Option<&str> {
        folder::xla_run(&self.path)?;
        Some(self.path.file_name().and_then(OsStr::to_str)?.split_once(".trace.json")?.0)
    }
}
