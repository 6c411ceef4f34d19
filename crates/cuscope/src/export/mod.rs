//! A trace, or part of it, as a timeline, a profile, a Parquet file or the input of any sink.
//!
//! ```no_run
//! use cuscope::export::{Export, Target};
//! use cuscope::trace::TracePath;
//!
//! let export = Export::new(Target::Perfetto, Some("timeline.pftrace".into()));
//! export.run(&Default::default(), TracePath::new("trace"), |note| eprintln!("{note}"))?;
//! # Ok::<(), anyhow::Error>(())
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

/// What to make of a trace.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Target {
    /// JSON like torch.profiler's.
    Chrome,
    /// Perfetto's protobuf.
    Perfetto,
    /// GPU time, idle time and launches by call stack, with this one first.
    Pprof(Weight),
    /// One of those as folded stacks.
    Folded(Weight),
    /// A view as a Parquet file.
    View(View),
    /// The [table](crate::tables::TableReader) of this name as a Parquet file.
    Table(String),
}

/// One export.
#[derive(Clone, Debug)]
#[must_use = "nothing is written until `run`"]
pub struct Export {
    target: Target,
    output: Option<PathBuf>,
    gzip: bool,
}

/// Takes what the user should be told.
type Say<'a> = &'a mut dyn FnMut(&str);

impl Export {
    /// One into the file `output`, or with `None` to stdout. For a timeline, a folder gets a file
    /// for each rank. See [`protect`](crate::trace::protect) too.
    pub fn new(target: Target, output: Option<PathBuf>) -> Self {
        Self { target, output, gzip: false }
    }

    /// Compresses a timeline or folded stacks, as a name that ends in `.gz` does by itself.
    pub fn gzip(self, gzip: bool) -> Self {
        Self { gzip, ..self }
    }

    /// Writes the part of `trace` that `filters` choose, and tells `say` what that lacks. The result
    /// says how much was written, as in `kernels: 351`.
    ///
    /// Its error may be a [`Misuse`](crate::Misuse) or a [`QueryError`]. Any other is of writing.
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

/// Gives `sink` the records of these `kinds` that `filters` choose, each on its own host's clock,
/// as a collector of that host's other spans wants them.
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
