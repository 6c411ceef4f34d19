//! Messages and output files, for all subcommands.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use anyhow::Context;
use clap::error::ErrorKind;
use cuscope::Misuse;

/// Prints a message on stderr. A failure to write is ignored, so that it cannot change the exit
/// status.
pub fn say(message: impl Display) {
    _ = writeln!(io::stderr(), "cuscope: {message}");
}

/// Reports a failure to collect while the job is still running, so that the user can fix the cause.
#[cfg(feature = "record")]
pub fn say_retrying(problem: &cuscope::recording::RecordError) {
    let problem = cupti_records::with_causes(problem);
    say(format_args!("{problem}. The records wait in the spool, and this is tried again"));
}

/// Ends with a usage error.
pub fn misuse(message: &str) -> ! {
    clap::Error::raw(ErrorKind::ArgumentConflict, format!("{message}\n")).exit()
}

/// The format that was `asked` for, or else that of the `output`'s extension.
pub fn format<F: clap::ValueEnum>(
    asked: Option<F>,
    output: Option<&Path>,
) -> Result<Option<F>, Misuse> {
    let extension = output.and_then(Path::extension).and_then(|it| it.to_str());
    if extension == Some("gz") {
        return Err(Misuse::new("a report is not compressed: leave out .gz, or pipe it to gzip"));
    }
    let extension = extension.map(|it| if it.eq_ignore_ascii_case("htm") { "html" } else { it });
    Ok(asked.or(extension.and_then(|it| F::from_str(it, true).ok())))
}

/// Calls `write` with the file at `path`, or with stdout if there is no path.
pub fn write(
    path: Option<&Path>,
    write: impl Fn(&mut dyn Write) -> io::Result<()>,
) -> anyhow::Result<()> {
    let buffered = |out: &mut dyn Write| {
        let mut out = BufWriter::new(out);
        write(&mut out).and_then(|()| out.flush())
    };
    match path {
        Some(path) => File::create(path)
            .and_then(|mut file| buffered(&mut file))
            .with_context(|| format!("cannot write {}", path.display())),
        None => Ok(buffered(&mut io::stdout().lock())?),
    }
}

/// The name of the trace at `path`, for the title of an HTML page.
pub fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into_owned()
}
