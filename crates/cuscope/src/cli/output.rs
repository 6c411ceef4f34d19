//! What every command does alike with its messages.

use std::fmt::Display;
use std::io::{self, Write};

use clap::error::ErrorKind;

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
