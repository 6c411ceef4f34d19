//! A trace, or part of it, as a timeline, a profile, a Parquet file or the input of any sink.
//!
//! ```no_run
//! use cuscope::export::{Export, Target};
//! use cuscope::trace::TracePath;
//!
//! let export = Export::new(Target::Perfetto, Some("timeline.pftrace".into()));
//! export.run(&Default::default(), TracePath::new("trace"), |note| eprintln!("{note}"))?;
//! # Ok::<(), cuscope::anyhow::Error>(())
//! ```

mod parquet;
mod profile;
mod timeline;

use std::path::{Path, PathBuf};

use cupti_analysis::{Input, Query, QueryError, View};
use cupti_export_chrome::Format;
use cupti_records::{Kinds, Needs, Sink, Source};

pub use self::profile::Weight;
use crate::Filters;

/// The output format.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Target {
    /// JSON like torch.profiler's.
    Chrome,
    /// Perfetto's protobuf.
    Perfetto,
    /// A pprof profile of GPU time, idle time and launches by call stack. pprof shows the given
    /// measure first.
    Pprof(Weight),
    /// One measure as folded stacks, for flame graph tools.
    Folded(Weight),
    /// A view as a Parquet file.
    View(View),
    /// The [table](crate::tables::TableReader) of this name as a Parquet file.
    Table(String),
}

/// An export of a trace: its format, and where it goes.
#[derive(Clone, Debug)]
#[must_use = "nothing is written until `run`"]
pub struct Export {
    target: Target,
    output: Option<PathBuf>,
    gzip: bool,
}

/// Receives warnings and notes for the user.
type Say<'a> = &'a mut dyn FnMut(&str);

impl Export {
    /// An export to the file `output`, or to stdout if that is `None`. If `output` is a folder, a
    /// timeline is written as one file for each rank.
    ///
    /// Use [`protect`](crate::trace::protect) to check that `output` would not overwrite the trace.
    pub fn new(target: Target, output: Option<PathBuf>) -> Self {
        Self { target, output, gzip: false }
    }

    /// Compresses a timeline or folded stacks with gzip. A file name that ends in `.gz` has the
    /// same effect.
    pub fn gzip(self, gzip: bool) -> Self {
        Self { gzip, ..self }
    }

    /// Writes the part of `trace` that `filters` select, and calls `say` with each warning or note.
    /// Returns a summary of how much was written, such as `kernels: 351`.
    ///
    /// The error can be downcast to a [`Misuse`](crate::Misuse) for an invalid argument, or to a
    /// [`QueryError`] for a failure to read or select. Any other error is a failure to write.
    pub fn run(
        &self,
        filters: &Filters,
        trace: impl Input,
        mut say: impl FnMut(&str),
    ) -> anyhow::Result<String> {
        let say = &mut say;
        match &self.target {
            Target::Chrome => timeline::write(self, Format::Chrome, filters, trace, say),
            Target::Perfetto => timeline::write(self, Format::Perfetto, filters, trace, say),
            Target::Pprof(weight) | Target::Folded(weight) => {
                profile::write(self, *weight, filters, trace, say)
            }
            Target::View(view) => parquet::view(self, *view, filters, trace, say),
            Target::Table(name) => parquet::table(self, name, filters, trace, say),
        }
    }
}

/// Sends `sink` the records of these `kinds` that `filters` select. The machines' clocks are not
/// corrected, so that the times line up with the other spans that a collector gets from each
/// machine.
pub fn send(
    sink: impl Sink,
    kinds: Kinds,
    filters: &Filters,
    trace: impl Input,
    mut say: impl FnMut(&str),
) -> anyhow::Result<()> {
    let mut source = open(&filters.query()?.with_raw_clocks(), trace, &mut say)?;
    let mut needs = Needs::ALL;
    needs.kinds = kinds;
    source.narrow(&needs);
    cupti_records::pump(source, sink)?;
    Ok(())
}

fn open<I: Input>(
    query: &Query,
    mut trace: I,
    say: Say<'_>,
) -> Result<impl Source + use<I>, QueryError> {
    let part = query.part_for_records(&mut trace)?;
    part.notes().for_each(say);
    Ok(part.open(&mut trace)?)
}

fn is_folder(path: &Path) -> bool {
    path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/")
}
