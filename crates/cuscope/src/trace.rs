//! Opens whatever a user names as a trace.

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
    Ok(Dataset::open(folder)?)
}
