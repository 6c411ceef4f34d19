//! `cuscope counters`, `cuscope metrics` and `record`'s samplers, end to end on the test double.
#![cfg(feature = "record")]

mod devices;
mod examples;
mod variables;

use std::path::Path;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

const READ: &str = "dram__bytes_read.sum";

/// A folder with the program in it, in which `cuscope` runs.
struct Fixture {
    folder: TempDir,
    failing: &'static str,
}

#[derive(Debug)]
struct Run {
    status: Option<i32>,
    out: String,
    err: String,
}

impl Fixture {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/counters/program.c");
        cupti_double::compile(&source, &folder.path().join("program"));
        Self { folder, failing: "" }
    }

    fn run(&self, words: &str) -> Run {
        self.run_command(Command::new(env!("CARGO_BIN_EXE_cuscope")).args(words.split(' ')))
    }

    /// Runs a shell script, in which `$0` is `cuscope`.
    fn shell(&self, script: &str) -> Run {
        self.run_command(Command::new("sh").args(["-c", script, env!("CARGO_BIN_EXE_cuscope")]))
    }

    fn run_command(&self, command: &mut Command) -> Run {
        let output = command
            .current_dir(&self.folder)
            .env_clear()
            .envs(
                std::env::vars_os()
                    .filter(|(name, _)| !name.as_encoded_bytes().starts_with(b"OTEL_")),
            )
            .envs(cupti_double::environment())
            .env("DOUBLE_FAIL", self.failing)
            .output()
            .unwrap();
        let [out, err] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
        Run { status: output.status.code(), out, err }
    }
}

impl Run {
    /// These keys of each row of its JSON, joined by spaces.
    fn rows(&self, keys: &[&str]) -> Vec<String> {
        let rows: Vec<Value> =
            serde_json::from_str(&self.out).unwrap_or_else(|_| panic!("{self:?}"));
        let cell = |cell: &Value| match cell {
            Value::String(text) => text.clone(),
            Value::Null => "null".into(),
            other => other.as_f64().unwrap().to_string(),
        };
        rows.iter()
            .map(|row| Vec::from_iter(keys.iter().map(|key| cell(&row[key]))).join(" "))
            .collect()
    }

    /// Its messages, with line wrapping undone.
    fn said(&self) -> String {
        Vec::from_iter(self.err.split_whitespace()).join(" ")
    }
}

#[test]
fn selected_launches_are_measured_and_saved_and_the_exit_status_is_passed_on() {
    let fixture = Fixture::new();
    let choice = r"--kernel ^copy\(float --skip 1 --count 2";
    let run = fixture
        .run(&format!("counters --metrics {READ} {choice} --format json -o trace -- ./program"));
    let keys = ["name", "metric", "count", "min", "max", "unit"];
    assert_eq!(run.rows(&keys), [format!("copy(float*) {READ} 2 2 3 bytes")]);
    assert_eq!(run.status, Some(3));
    assert_eq!(
        fixture.run("report trace --view counters --format json").rows(&keys),
        run.rows(&keys)
    );
}

#[test]
fn by_default_every_kernel_gets_the_default_set_and_nothing_is_left_behind() {
    let fixture = Fixture::new();
    let run = fixture.run("counters -- ./program _exit");
    assert_eq!(run.out.matches("gpu_tensor_active_pct").count(), 2, "{run:?}");
    assert!(run.err.contains("each kernel takes 2 passes"), "{run:?}");
    assert_eq!(fixture.folder.path().read_dir().unwrap().count(), 1);
}

#[test]
fn invalid_metrics_flags_or_permissions_fail_before_the_command_runs() {
    let mut fixture = Fixture::new();
    for (failing, flags, status, words) in [
        ("", "--metrics dram__bytes_raed.sum", 1, "Did you mean dram__bytes_read.sum"),
        (
            "",
            "--metrics sampled",
            1,
            "\"pcie__read_bytes.sum\" together with dram__bytes_read.sum.",
        ),
        ("", "--metrics default,", 1, "it is empty"),
        ("", "--kernel (", 2, "--kernel"),
        ("", "--count 0", 2, "--count"),
        ("cuptiProfilerInitialize=35", "--skip 0", 1, "NVreg_RestrictProfilingToAdminUsers"),
    ] {
        fixture.failing = failing;
        let run = fixture.run(&format!("counters {flags} -- touch ran"));
        assert!(run.status == Some(status) && run.err.contains(words), "{run:?}");
        assert!(!fixture.folder.path().join("ran").exists());
    }
}

#[test]
fn a_run_that_measures_nothing_says_why() {
    let mut fixture = Fixture::new();
    for (failing, words, status, why) in [
        ("", "--kernel gemm -- ./program", 3, "no kernel was measured; check --kernel"),
        ("", "-- true", 0, "never started CUDA"),
        ("", "-- ./absent", 127, "absent"),
        ("cuptiRangeProfilerEnable=26", "-- ./program", 3, "dcgmi profile --pause"),
    ] {
        fixture.failing = failing;
        let run = fixture.run(&format!("counters {words}"));
        assert!(
            run.status == Some(status) && run.said().contains(why) && run.out.is_empty(),
            "{run:?}"
        );
    }
}

#[test]
fn a_failure_is_a_row_with_its_machine_name_and_no_value() {
    let mut fixture = Fixture::new();
    for (failing, words, status, kind) in [
        ("cuptiRangeProfilerEnable=35", "-- ./program", 3, "permission"),
        ("cuptiRangeProfilerDecodeData=999", "-- ./program", 3, "collection"),
        ("cuptiSubscribe=39,cuptiSubscribe_v2=39", "-- ./program", 3, "profiler"),
        ("cuInit=100", "-- true", 0, "profiler"),
        ("", "--metrics nonsense -- ./program", 1, "metric"),
    ] {
        fixture.failing = failing;
        let name = format!("gpu_counter_{kind}_error");
        let run = fixture.run(&format!("counters --format json {words}"));
        assert_eq!(run.rows(&["error", "count", "mean"]), [format!("{name} null null")], "{run:?}");
        assert!(run.status == Some(status) && run.err.contains(&name), "{run:?}");
        let run = fixture.run(&format!("counters --format csv {words}"));
        assert!(run.out.contains(&format!(",error,message\n,,,,,,,,{name},")), "{run:?}");
    }
}

#[test]
fn having_nothing_to_measure_gives_no_error_row() {
    let fixture = Fixture::new();
    for (words, why) in [
        ("--kernel gemm -- ./program", "check --kernel"),
        ("-- true", "never started CUDA"),
        ("--metrics lts__t_sector_hit_rate.pct -- ./program", "no value for these metrics"),
    ] {
        let run = fixture.run(&format!("counters --format json {words}"));
        assert!(run.rows(&[]).is_empty() && run.err.contains(why), "{run:?}");
    }
}

#[test]
#[cfg(feature = "otlp")]
fn sampled_counters_reach_a_collector_live_and_from_the_dataset() {
    use cupti_export_otlp::Protocol;
    use cupti_export_otlp::test_collector::TestCollector;

    let fixture = Fixture::new();
    for words in
        ["record --sample -o trace --otlp URL -- ./program", "export trace --to otlp --otlp URL"]
    {
        let collector = TestCollector::start(Protocol::HttpProtobuf).unwrap();
        let run = fixture.run(&words.replace("URL", collector.url()));
        let points = collector.points();
        let read = points.iter().find(|it| it.metric == format!("gpu.counter.{READ}"));
        let read = read.unwrap_or_else(|| panic!("{run:?}"));
        assert_eq!((read.is_gauge, read.value, &*read.unit), (true, 1e9, "By/s"));
        assert!(read.resource.contains_key("hw.id"));
    }
}

#[test]
fn metrics_are_found_by_name_description_or_unit() {
    let fixture = Fixture::new();
    let names = |words| fixture.run(&format!("metrics --format json {words}")).rows(&["name"]);
    assert_eq!(names("^DRAM"), ["dram__bytes_read", "dram__bytes_write"]);
    assert_eq!(names("--chip gh100 moved").len(), 4);
    assert_eq!(names("^byte$").len(), 4);
    assert_eq!(names(READ), [READ]);
    assert!(names("--suffixes dram__bytes_read").contains(&READ.into()));
    assert_eq!(names("gpu_sm_peak"), ["gpu_sm_peak_pct"]);
    assert_eq!(names(r"hit\srate"), ["lts__t_sector_hit_rate"]);
    assert!(names("nothing").is_empty());
    assert_eq!(names("--chips"), ["GH100"]);
    assert_eq!(names("--presets"), ["default", "memory", "occupancy", "roofline", "sampled"]);
    assert!(fixture.run("metrics --chip H100").err.contains("knows no chip \"H100\", only GH100"));
}

#[test]
fn metrics_are_found_where_cupti_describes_only_names_with_suffixes() {
    let mut fixture = Fixture::new();
    fixture.failing = "double_cupti_12_8=1";
    let found =
        |words| fixture.run(&format!("metrics --format json {words}")).rows(&["name", "unit"]);
    assert_eq!(found("pcie__read"), ["pcie__read_bytes byte"]);
    assert!(found("--suffixes pcie__read").contains(&"pcie__read_bytes.sum byte".into()));
    assert_eq!(found("--sampled --passes sampled")[0], format!("{READ} bytes"));
}

#[test]
fn a_metric_that_is_left_out_is_named_by_the_recorder_and_in_the_trace() {
    for (failing, words, missing) in [
        ("double_pm_room=6", "record --sample", "sampled without pcie__write_bytes.sum"),
        ("double_pm_room=6", "record --quiet --sample", "sampled without pcie__write_bytes.sum"),
        ("", "counters --metrics memory", "measured without gpu__time_duration.sum"),
    ] {
        let mut fixture = Fixture::new();
        fixture.failing = failing;
        let run = fixture.run(&format!("{words} -o trace -- ./program"));
        assert!(run.said().contains(missing), "{run:?}");
        let report = fixture.run("report trace --view losses --format json");
        assert!(report.out.contains(missing), "{report:?}");
    }
}

#[test]
fn passes_are_counted() {
    let run = Fixture::new().run(&format!("metrics --passes default,{READ}"));
    assert!(run.out.contains("gpu_l2_peak_pct") && run.out.ends_with("\n3 passes\n"), "{run:?}");
}

#[test]
fn a_set_that_lacks_a_member_or_is_too_big_to_sample_says_so() {
    let mut fixture = Fixture::new();
    fixture.failing = "double_pm_room=6";
    let said = |words| fixture.run(&format!("metrics --passes {words}")).err;
    assert!(said("memory").starts_with("cuscope: leaving out gpu__time_duration.sum, "));
    assert!(said("sampled --sampled").contains("sampling allows one pass"));
    assert_eq!(said("default --sampled"), "");
}

#[test]
fn stalls_reach_the_report_however_the_program_ends() {
    for command in ["./program", "./program _exit"] {
        let fixture = Fixture::new();
        assert_eq!(
            fixture.run(&format!("record --pc-sampling -o trace -- {command}")).status,
            Some(3)
        );
        let stalls = fixture.run("report trace --view stalls --format json");
        assert_eq!(stalls.rows(&["reason", "samples", "line"])[0], "long_scoreboard 400 5");
    }
}

#[test]
fn without_permission_the_trace_is_still_recorded_and_one_message_says_why() {
    for flag in ["--sample", "--pc-sampling"] {
        let mut fixture = Fixture::new();
        fixture.failing = "cuptiPmSamplingEnable=35,cuptiPCSamplingEnable=35";
        let run = fixture.run(&format!("record {flag} -o trace -- ./program"));
        assert_eq!(run.said().matches("no permission to read GPU counters").count(), 1, "{run:?}");
        let kernels = fixture.run("report trace --view kernels --format json");
        assert_eq!(kernels.rows(&["name", "count"]), ["fill 4", "copy(float*) 4"]);
    }
}
