//! Opens whatever a user names as a trace.

#[cfg(feature = "record")]
use std::io::Write;
use std::path::Path;

use cupti_export_parquet::Dataset;
use cupti_records::Source;

/// An ordered, linked trace.
pub type Trace = Box<dyn Source + Send>;

/// Opens a dataset, or any file or folder that `cuscope import` reads.
pub fn open(path: impl AsRef<Path>) -> anyhow::Result<Trace> {
    Ok(Box::new(open_dataset(path.as_ref())?))
}

fn open_dataset(folder: &Path) -> anyhow::Result<Dataset> {
    #[cfg(feature = "record")]
    if let Err(error) = crate::recording::settle(folder) {
        // What is in Parquet already can be read all the same.
        let error = anyhow::Error::new(error);
        _ = writeln!(std::io::stderr(), "cuscope: the newest records are left out: {error:#}");
    }
    Ok(Dataset::open(folder)?)
}
