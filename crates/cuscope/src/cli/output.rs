//! What every command does alike with its messages and its output file.

use std::fmt::Display;
use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::ensure;
use clap::error::ErrorKind;
use cupti_export_parquet::Dataset;

/// With stderr gone there is nobody to tell, and the command's status must still get through.
pub fn say(message: impl Display) {
    _ = writeln!(io::stderr(), "cuscope: {message}");
}

/// Says at once that collecting has failed, while the job can still be helped.
#[cfg(feature = "record")]
pub fn say_retrying(problem: &cuscope::recording::RecordError) {
    let problem = cupti_records::with_causes(problem);
    say(format_args!("{problem}. The records wait in the spool, and this is tried again"));
}

/// Ends with a usage error.
pub fn misuse(message: &str) -> ! {
    clap::Error::raw(ErrorKind::ArgumentConflict, format!("{message}\n")).exit()
}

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
