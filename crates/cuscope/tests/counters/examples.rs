//! Every example of `cuscope metrics` in its help and in the manual, against NVIDIA's host library.

use std::process::Command;

const MANUAL: &str = include_str!("../../../../docs/counters.md");

/// Each example's arguments, and words that its output must hold.
const EXPECTED: [(&str, &str); 7] = [
    ("'hit rate'", "lts__t_sector_hit_rate"),
    ("--suffixes '^dram__bytes_read$'", "dram__bytes_read.sum.per_second"),
    ("--chip GH100 --suffixes '^dram__bytes_read$'", "dram__bytes_read.sum.per_second"),
    ("--chip GH100 --passes default,dram__bytes_read.sum", "9 passes"),
    ("--passes default,memory", "lts__t_sector_hit_rate.pct"),
    ("--chip GH100 tensor", "sm__inst_executed_pipe_tensor"),
    ("--sampled --passes sampled", "dram__bytes_write.sum"),
];

/// What `cuscope metrics` prints for these arguments, as a shell splits them.
fn metrics(arguments: &str) -> String {
    let line = format!("\"$0\" metrics {arguments}");
    let output = Command::new("sh").args(["-c", &line, env!("CARGO_BIN_EXE_cuscope")]).output();
    let output = output.unwrap();
    assert!(output.status.success(), "{arguments}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn examples() -> Vec<String> {
    let text = format!("{MANUAL}{}", metrics("--help"));
    let lines = text.lines().filter_map(|line| line.trim().strip_prefix("cuscope metrics "));
    lines.map(|line| line.split('#').next().unwrap().trim().into()).collect()
}

#[test]
fn every_documented_example_has_an_expected_result() {
    let (mut documented, mut expected) = (examples(), EXPECTED.map(|(example, _)| example));
    documented.sort();
    documented.dedup();
    expected.sort_unstable();
    assert_eq!(documented, expected);
}

#[test]
#[ignore = "needs NVIDIA's libraries: run .ci/checks/metrics"]
fn every_documented_example_finds_what_it_should() {
    for (example, words) in EXPECTED {
        // The chip is GPU 0's unless it is named, and there may be no GPU.
        let chip = if example.contains("--chip") { "" } else { "--chip GH100" };
        let found = metrics(&format!("{chip} {example}"));
        assert!(found.contains(words), "{example}: {found}");
    }
}
