//! The destination of a timeline: a stream, or a file that gets its name only once it is complete.

use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use flate2::Compression;
use flate2::write::GzEncoder;

pub(crate) struct Output {
    writer: Box<dyn Write + Send>,
    /// Compresses into its `Vec`, which is then emptied into `writer`.
    gzip: Option<GzEncoder<Vec<u8>>>,
    /// The path for error messages.
    path: Option<PathBuf>,
    draft: Option<Draft>,
}

impl Output {
    pub(crate) fn stream(writer: impl Write + Send + 'static) -> Self {
        Self { writer: Box::new(writer), gzip: None, path: None, draft: None }
    }

    pub(crate) fn file(path: &Path) -> io::Result<Self> {
        let open = || match fs::metadata(path) {
            // A pipe or a device is written to directly, because it must not be replaced. A folder
            // fails here.
            Ok(existing) if !existing.is_file() => Ok((Arc::new(File::create(path)?), None)),
            _ => Draft::new(path).map(|draft| (draft.file.clone(), Some(draft))),
        };
        let (file, draft) = open().map_err(|error| write_error(path, &error))?;
        let mut output = Self { path: Some(path.to_owned()), draft, ..Self::stream(file) };
        if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gz")) {
            output.compress();
        }
        Ok(output)
    }

    pub(crate) fn compress(&mut self) {
        self.gzip.get_or_insert_with(|| GzEncoder::new(Vec::new(), Compression::new(2)));
    }

    pub(crate) fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.attempt(|output| match &mut output.gzip {
            Some(gzip) => gzip.write_all(bytes),
            None => output.writer.write_all(bytes),
        })
    }

    pub(crate) fn flush(&mut self) -> io::Result<()> {
        self.attempt(|output| output.gzip.as_mut().map_or(Ok(()), Write::flush))?;
        self.attempt(|output| output.writer.flush())
    }

    pub(crate) fn finish(&mut self) -> io::Result<()> {
        self.attempt(|output| output.gzip.as_mut().map_or(Ok(()), GzEncoder::try_finish))?;
        self.attempt(|output| output.writer.flush())?;
        self.attempt(|output| output.draft.take().map_or(Ok(()), Draft::publish))
    }

    /// Runs `step`, and writes out any compressed bytes that it produced. After an error the file
    /// is discarded, because it is incomplete.
    fn attempt(&mut self, step: impl FnOnce(&mut Self) -> io::Result<()>) -> io::Result<()> {
        let result = step(self).and_then(|()| {
            let Some(compressed) = self.gzip.as_mut().map(GzEncoder::get_mut) else {
                return Ok(());
            };
            self.writer.write_all(compressed.drain(..).as_slice())
        });
        result.map_err(|error| {
            self.draft = None;
            self.path.as_deref().map(|path| write_error(path, &error)).unwrap_or(error)
        })
    }
}

pub(crate) fn write_error(path: &Path, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot write {}: {error}", path.display()))
}

/// A file with no name yet, so that not even a killed process leaves half of it behind.
struct Draft {
    file: Arc<File>,
    folder: PathBuf,
    path: PathBuf,
}

impl Draft {
    fn new(path: &Path) -> io::Result<Self> {
        // A symbolic link stays, and the file that it points to is replaced.
        let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        let folder = fs::canonicalize(path.parent().unwrap_or(&path))?;
        Ok(Self { file: tempfile::tempfile_in(&folder)?.into(), folder, path })
    }

    fn publish(mut self) -> io::Result<()> {
        let named = tempfile::Builder::new().make_in(&self.folder, |name| {
            link(&self.file, name).or_else(|_| {
                self.file.rewind()?;
                let mut copy = File::create_new(name)?;
                let copied = io::copy(&mut self.file, &mut copy);
                copied.map(drop).inspect_err(|_| drop(fs::remove_file(name)))
            })
        })?;
        Ok(named.persist(&self.path)?)
    }
}

/// Gives an open, unnamed file a name. Some file systems, such as NFS, cannot do that.
#[cfg(target_os = "linux")]
fn link(file: &File, name: &Path) -> io::Result<()> {
    use std::os::fd::AsRawFd;

    use rustix::fs::{AtFlags, CWD, linkat};

    let open = format!("/proc/self/fd/{}", file.as_raw_fd());
    Ok(linkat(CWD, open, CWD, name, AtFlags::SYMLINK_FOLLOW)?)
}

#[cfg(not(target_os = "linux"))]
fn link(_: &File, _: &Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
