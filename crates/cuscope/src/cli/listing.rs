//! Checks the flags and the views' column keys, which scripts rely on, against `command-line.txt`.

use std::collections::BTreeSet;
use std::path::Path;
use std::{env, fs};

use clap::{Arg, Command, CommandFactory};
use cupti_analysis::{View, analyze};
use cupti_records::MemorySource;

fn arguments(path: &str, command: &Command, lines: &mut Vec<String>) {
    lines.push(path.into());
    lines.extend(command.get_arguments().flat_map(forms).map(|form| format!("{path} {form}")));
    for subcommand in command.get_subcommands() {
        arguments(&format!("{path} {}", subcommand.get_name()), subcommand, lines);
    }
}

/// Each way to write an argument, one to a line, so that a new one changes no old line.
fn forms(argument: &Arg) -> Vec<String> {
    let name =
        argument.get_long().map_or(format!("<{}>", argument.get_id()), |it| format!("--{it}"));
    let mut details = Vec::from_iter(argument.get_short().map(|short| format!(" or -{short}")));
    if argument.get_action().takes_values() {
        let values = argument.get_possible_values();
        details.extend(values.iter().map(|value| format!(" {}", value.get_name())));
        let defaults = argument.get_default_values();
        details.extend(defaults.iter().map(|it| format!(" defaults to {}", it.display())));
    }
    details.extend(argument.is_required_set().then(|| " is required".into()));
    [name.clone()].into_iter().chain(details.iter().map(|it| format!("{name}{it}"))).collect()
}

#[test]
fn the_command_line_is_as_listed() {
    let mut found = Vec::new();
    arguments("cuscope", &super::Cli::command(), &mut found);
    let report = analyze(MemorySource::new(Vec::new()), View::ALL).unwrap();
    for &view in View::ALL {
        found.extend(report.table(view).columns.iter().map(|it| format!("view {view} {}", it.key)));
    }

    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("command-line.txt");
    if env::var_os("UPDATE_LISTING").is_some() {
        fs::write(&path, found.join("\n") + "\n").unwrap();
    }
    let listed = BTreeSet::from_iter(fs::read_to_string(path).unwrap().lines().map(String::from));
    let found = BTreeSet::from_iter(found);
    let gone = Vec::from_iter(listed.difference(&found));
    let new = Vec::from_iter(found.difference(&listed));
    assert!(gone.is_empty(), "users' scripts break without {gone:#?}");
    assert!(new.is_empty(), "run this test with UPDATE_LISTING=1 to add {new:#?}");
}
