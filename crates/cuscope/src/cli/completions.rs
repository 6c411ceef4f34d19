//! `cuscope completions`.

use std::io::{self, Write};
use std::process::ExitCode;

use clap::CommandFactory;
use clap_complete::Shell;

/// Print a script that completes cuscope's commands and flags in your shell
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  cuscope completions bash > ~/.local/share/bash-completion/completions/cuscope
  cuscope completions fish > ~/.config/fish/completions/cuscope.fish")]
pub struct Args {
    /// The shell to write the script for
    shell: Shell,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    // The generator panics if a write fails, so it writes to memory.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut super::Cli::command(), "cuscope", &mut script);
    io::stdout().write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}
