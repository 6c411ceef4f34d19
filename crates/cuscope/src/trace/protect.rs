//! Keeps what is written from changing the trace that is being read.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::ensure;
use cupti_export_parquet::Dataset;

/// Refuses an output that would replace the trace, or be read as part of it the next time.
pub fn protect(trace: &Path, output: &Path) -> anyhow::Result<()> {
    let identity = |path: &Path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    let is_trace = |path: &Path| identity(path).is_some_and(|it| Some(it) == identity(trace));
    let output = fs::canonicalize(output).or_else(|_| std::path::absolute(output))?;
    let spoils = if Dataset::exists(trace) {
        output.ancestors().any(is_trace) && output.extension().is_some_and(|it| it == "parquet")
    } else {
        let holds_trace = output.is_dir()
            && trace.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(b"rank-"))
            && trace.file_name().is_some_and(|name| is_trace(&output.join(name)));
        holds_trace || is_trace(&output) || output.parent().is_some_and(is_trace)
    };
    ensure!(
        !spoils,
        "writing {} would change the trace itself; choose another -o",
        output.display()
    );
    Ok(())
}
