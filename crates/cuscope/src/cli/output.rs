//! What every command does alike with its messages and its output.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use anyhow::Context;
use clap::error::ErrorKind;
use cuscope::Misuse;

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

/// Gives `write` the file at `path`, or with none stdout.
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

/// What a page calls the trace at `path`.
pub fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into_owned()
}
