//! The `cuscope` command.

mod cli;

use std::io::ErrorKind;
use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    match cli::Cli::parse().run() {
        Ok(code) => code,
        // A closed pipe, as in `cuscope report … | head`, is not a failure.
        Err(error) if error.chain().any(is_broken_pipe) => ExitCode::SUCCESS,
        Err(error) if error.is::<cuscope::Misuse>() => {
            cli::output::misuse(&cuscope::render::printable(&error.to_string()))
        }
        Err(error) => {
            cli::output::say(format_args!("{error:#}"));
            ExitCode::FAILURE
        }
    }
}

fn is_broken_pipe(error: &(dyn std::error::Error + 'static)) -> bool {
    let wrapped = || error.downcast_ref::<cupti_records::StreamError>()?.downcast_ref();
    let error: Option<&std::io::Error> = error.downcast_ref().or_else(wrapped);
    error.is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
}
