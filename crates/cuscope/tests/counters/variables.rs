//! The environment variables that ask for kernel replay and PC sampling.

use std::process::Command;

use cuscope::cupti_inject::{self, Replay};
use cuscope::recording::{Recording, Settings};

use crate::{Fixture, READ};

const REPLAY: &str =
    r"counters --metrics dram__bytes_read.sum --kernel '^copy\(' --skip 1 --count 2";

/// A shell command that sets the variables which `cuscope ARGUMENTS` prints.
fn set_variables(arguments: &str) -> String {
    format!(r#"eval "$("$0" {arguments} -o trace --print-env)""#)
}

/// The settings that the output of `env` describes.
fn settings_in(listing: &str) -> Settings {
    let lookup = |name: &str| {
        let mut variables = listing.lines().filter_map(|line| line.split_once('='));
        variables.find(|(found, _)| *found == name).map(|(_, value)| value.into())
    };
    Settings::from_variables(lookup).unwrap()
}

#[test]
fn printed_variables_are_read_back_as_the_same_settings_and_replace_earlier_ones() {
    let fixture = Fixture::new();
    let plain = Settings::new(fixture.folder.path().canonicalize().unwrap().join("trace"));
    let (mut sampling, mut replay) = (plain.clone(), plain.clone());
    sampling.pc_sampling = true;
    (replay.replay_metrics, replay.replay_kernel) = (vec![READ.into()], Some(r"^copy\(".into()));
    (replay.replay_skip, replay.replay_count, replay.paused) = (1, Some(2), true);

    let mut script = String::new();
    for (arguments, expected) in
        [("record --pc-sampling", sampling), (REPLAY, replay), ("record", plain)]
    {
        script += &format!("{}; ", set_variables(arguments));
        let run = fixture.shell(&format!("{script} env"));
        assert_eq!(settings_in(&run.out), expected, "{arguments}: {}", run.err);
    }
}

#[test]
fn a_job_with_only_printed_variables_gets_its_counters_and_stalls() {
    for (arguments, view, keys, row) in [
        (REPLAY, "counters", ["name", "count"], "copy(float*) 2"),
        ("record --pc-sampling", "stalls", ["reason", "samples"], "long_scoreboard 400"),
    ] {
        let fixture = Fixture::new();
        fixture.shell(&format!("{}; ./program", set_variables(arguments)));
        assert_eq!(fixture.run("collect trace").status, Some(0));
        let report = fixture.run(&format!("report trace --view {view} --format json"));
        assert_eq!(report.rows(&keys)[0], row);
    }
}

#[test]
fn a_recorder_clears_the_counter_variables_that_it_inherits() {
    let script = format!(r#"{}; "$0" record -o other -- env"#, set_variables(REPLAY));
    let settings = settings_in(&Fixture::new().shell(&script).out);
    assert!(settings.output.ends_with("other") && settings.replay_metrics.is_empty());
}

#[test]
fn a_recording_keeps_the_counter_variables_that_its_caller_set_on_the_command() {
    let folder = tempfile::tempdir().unwrap();
    let listing = folder.path().join("variables");
    let mut command = Command::new("sh");
    command.args(["-c", r#"env > "$0""#]).arg(&listing);
    let mut replay = Replay::default();
    (replay.metrics, replay.skip) = (vec![READ.into()], 4);
    replay.apply(&mut command);
    cupti_inject::sample_stalls(&mut command);

    Recording::new(Settings::new(folder.path().join("trace"))).health(None).run(command).unwrap();
    let settings = settings_in(&std::fs::read_to_string(listing).unwrap());
    assert_eq!((settings.replay_metrics, settings.replay_skip), (replay.metrics, 4));
    assert!(settings.pc_sampling);
}
