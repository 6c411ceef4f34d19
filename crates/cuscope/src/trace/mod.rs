//! Opens whatever a user names as a trace.

use std::path::Path;

use cupti_analysis::{Query, QueryError, Report};
use cupti_import::{Import, Remark};
use cupti_records::{Batch, Source, StreamError};

pub use self::input::{TracePath, WatchedPath};
pub use self::protect::protect;
use self::warnings::Warnings;

mod input;
mod protect;
mod uncollected;
mod warnings;

/// An open trace. Its records are in time order, and GPU work is linked to the call that launched
/// it.
pub type Trace = Box<dyn Source + Send>;

/// Opens a dataset, or any file or folder that `cuscope import` reads.
///
/// Warnings, such as that a file is truncated, go to stderr. Records that are still in a
/// recording's spool are collected first. If that fails, the trace gets a loss record that says so,
/// or, if no GPU work had been collected before, opening fails.
pub fn open(path: impl AsRef<Path>) -> anyhow::Result<Trace> {
    TracePath::new(path.as_ref()).open_trace()
}

/// Runs `query` on a dataset, or on any file or folder that `cuscope import` reads.
///
/// ```no_run
/// let report = cuscope::trace::report("trace", &Default::default())?;
/// println!("{}", report.headline());
/// # Ok::<(), cuscope::QueryError>(())
/// ```
pub fn report(path: impl AsRef<Path>, query: &Query) -> Result<Report, QueryError> {
    query.run(TracePath::new(path.as_ref()))
}

/// An import that gives its warnings once it has read its files.
struct ImportWithWarnings {
    import: Import,
    warnings: Warnings,
}

impl Source for ImportWithWarnings {
    fn next_batch(&mut self) -> Result<Option<Batch>, StreamError> {
        let batch = self.import.next_batch()?;
        if batch.as_ref().is_none_or(|batch| !batch.records.is_empty())
            && self.warnings.is_first_time()
        {
            // Events that are not modelled are losses, which every report shows.
            let notes = self.import.notes().iter().filter(|note| note.is_warning());
            for note in notes.filter(|note| !matches!(note.remark, Remark::Unmodelled(_))) {
                self.warnings.give("warning: ", &note.to_string());
            }
        }
        Ok(batch)
    }

    fn is_ordered(&self) -> bool {
        self.import.is_ordered()
    }

    fn progress(&self) -> Option<f64> {
        self.import.progress()
    }
}
