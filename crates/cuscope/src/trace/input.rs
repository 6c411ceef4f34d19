//! A path as the input of a query.

use std::path::PathBuf;
use std::sync::Arc;

use cupti_analysis::Input;
use cupti_export_parquet::{Dataset, FooterCache};
use cupti_import::{FileCache, Import, STANDARD_INPUT};
use cupti_records::{Source, StreamError};

use super::{ImportWithWarnings, Trace, Warnings, uncollected};

/// The path of a dataset, or of any file or folder that `cuscope import` reads, as the input of a
/// [`Query`](cupti_analysis::Query).
///
/// A query may open its input several times. Each time works like [`open`](super::open), except
/// that warnings are given and a recording's spool is collected only once.
#[derive(Clone, Debug)]
pub struct TracePath {
    path: PathBuf,
    warnings: Warnings,
    is_collected: bool,
    footers: FooterCache,
    files: FileCache,
}

impl TracePath {
    /// The trace at `path`. Nothing is read until it is opened.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self {
            path: path.into(),
            warnings: Warnings::default(),
            is_collected: false,
            footers: FooterCache::default(),
            files: FileCache::default(),
        }
    }

    /// Gives its warnings to `listener`, and not to stderr.
    #[must_use]
    pub fn on_warning(mut self, listener: impl Fn(&str) + Send + Sync + 'static) -> Self {
        self.warnings.listener = Some(Arc::new(listener));
        self
    }

    /// Passes the source through `watch` each time that the trace is opened. Use it to show
    /// progress, or to cancel a read.
    pub fn watched<F>(self, watch: F) -> WatchedPath<F> {
        WatchedPath { trace: self, watch }
    }

    fn is_standard_input(&self) -> bool {
        self.path.as_os_str() == STANDARD_INPUT
    }

    pub(super) fn open_trace(&mut self) -> anyhow::Result<Trace> {
        let path = self.path.as_path();
        if !self.is_collected && path.is_dir() && !self.is_standard_input() {
            if let Err(problem) = uncollected::settle(path) {
                return uncollected::open(path, problem, &self.warnings, &self.footers);
            }
            self.is_collected = true;
        }
        Ok(if Dataset::exists(path) && !self.is_standard_input() {
            Box::new(Dataset::open(path)?.with_footers(&self.footers))
        } else {
            let import = Import::open_cached([path], &self.files)?;
            Box::new(ImportWithWarnings { import, warnings: self.warnings.clone() })
        })
    }
}

impl Input for TracePath {
    type Source = Trace;

    fn open(&mut self) -> Result<Trace, StreamError> {
        self.open_trace().map_err(StreamError::new)
    }

    /// Only a pipe cannot be read twice. Standard input is buffered, so it can. A missing path
    /// counts as reopenable, so that opening it reports the real error.
    fn can_reopen(&self) -> bool {
        self.is_standard_input() || self.path.is_file() || self.path.is_dir() || !self.path.exists()
    }

    /// A single file has one clock: it holds one process, one session of Nsight Systems, or a
    /// timeline whose clocks were already corrected.
    fn has_one_clock(&self) -> bool {
        let is_imported =
            self.is_standard_input() || self.can_reopen() && !Dataset::exists(&self.path);
        is_imported && !self.files.holds_files(&self.path)
    }

    fn name(&self) -> String {
        self.path.display().to_string()
    }
}

/// The result of [`TracePath::watched`]. `F` wraps each opened [`Trace`] in another source.
#[derive(Clone, Debug)]
pub struct WatchedPath<F> {
    trace: TracePath,
    watch: F,
}

impl<S: Source, F: FnMut(Trace) -> S> Input for WatchedPath<F> {
    type Source = S;

    fn open(&mut self) -> Result<S, StreamError> {
        self.trace.open().map(&mut self.watch)
    }

    fn can_reopen(&self) -> bool {
        self.trace.can_reopen()
    }

    fn has_one_clock(&self) -> bool {
        self.trace.has_one_clock()
    }

    fn name(&self) -> String {
        self.trace.name()
    }
}
