//! The HTML page's text and size. `.ci/checks/html-report` tries it in browsers.

mod jobs;

use std::io::Read;
use std::path::Path;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use cupti_export_parquet::ParquetSink;
use cupti_records::*;
use cuscope::render::html;
use serde_json::Value;

use self::jobs::Host;

const PROCESS: ProcessId = ProcessId(1);

fn page(records: impl IntoIterator<Item = Record>) -> String {
    let records = Vec::from_iter(records);
    let report = html::query().run(|| Ok(MemorySource::new(records.clone()))).unwrap();
    let mut page = Vec::new();
    html::write(&report, "<img src=title>", true, &mut page).unwrap();
    String::from_utf8(page).unwrap()
}

fn data(page: &str) -> Value {
    let packed = page.split("id=data>").nth(1).unwrap().split("</script>").next().unwrap();
    let (packed, mut json) = (BASE64_STANDARD.decode(packed).unwrap(), String::new());
    flate2::read::GzDecoder::new(&packed[..]).read_to_string(&mut json).unwrap();
    serde_json::from_str(&json).unwrap()
}

fn column<'a>(table: &'a Value, key: &str) -> &'a [Value] {
    let column = table["columns"].as_array().unwrap().iter().find(|it| it["key"] == key);
    column.unwrap()["cells"].as_array().unwrap()
}

fn write_dataset(records: Vec<Record>, path: &Path) {
    pump(MemorySource::new(records), ParquetSink::create(path).unwrap()).unwrap();
}

fn at(start_us: i64, length_us: i64) -> Span {
    Span::with_duration(1_760_000_000_000_000_000 + start_us * 1000, length_us * 1000).unwrap()
}

#[test]
fn names_stay_text() {
    let page = page(specimens::stored(1, 1000));
    assert!(page.contains("&lt;/script&gt;&lt;img src=x onerror=alert(1)&gt;&amp;amp;"));
    assert!(!page.contains("<img") && !page.contains(['\0', '\x1b', '\u{202e}']));
    assert_eq!(page.matches("</script").count(), 2);
    assert!(!page.contains("<!--"));
}

#[test]
fn many_gpus_and_many_long_names_stay_under_5_mib() {
    let records = (0..600).flat_map(|index: i64| {
        let name = Name::new(format!("{index}{}", "\"\u{202e}".repeat(500)));
        let (id, span) = (RangeId(index), at(index * 10, 5));
        let range = RangeRef { id, inferred: false };
        let mut work = Work::new(PROCESS, span);
        (work.device, work.origin.range) = (index as u32, Some(range));
        work.origin.launch = Some(Launch { time_ns: span.start_ns(), thread: ThreadId(1) });
        [
            Kernel::new(work, &name).into(),
            Range::new(PROCESS, id, span, ThreadId(1), &name).into(),
            ApiCall::new(PROCESS, span, ThreadId(1), &name, CallKind::Sync).into(),
            Loss::new(PROCESS, span.start_ns(), LossCause::Dropped, 1).with_detail(name).into(),
        ]
    });
    let page = page(records);
    assert!(page.len() < 5 << 20, "{} bytes", page.len());
    let data = data(&page);
    assert_eq!(column(&data["kernels"], "name").len(), 600);
    assert_eq!(data["overview"]["labels"].as_array().unwrap().len(), 256);
    assert_eq!(data["overview"]["all"], 600);
}

#[test]
fn incompressible_names_make_the_page_drop_rows_but_keep_the_most_frequent() {
    let (mut host, mut random) = (Host::new(None), fastrand::Rng::with_seed(1));
    for _ in 0..1500 {
        host.run(2, &String::from_iter((0..4000).map(|_| random.alphanumeric())), 500);
    }
    (0..400).for_each(|_| host.run(3, "tiny", 1));
    let page = page(host.records);
    assert!((3 << 20..5 << 20).contains(&page.len()), "{} bytes", page.len());
    let kernels = &data(&page)["kernels"];
    assert!(column(kernels, "count").len() < 1501 && kernels["all"] == 1501);
    assert!(column(kernels, "count").contains(&400.into()) && kernels["exact"].as_u64() > Some(10));
}

#[test]
fn a_report_without_detail_gets_its_tables_and_its_overview() {
    let source = MemorySource::new(jobs::many_ranks());
    let report = cupti_analysis::analyze(source, cupti_analysis::View::ALL).unwrap();
    let mut page = Vec::new();
    html::write(&report, "", true, &mut page).unwrap();
    let data = data(&String::from_utf8(page).unwrap());
    assert_eq!(column(&data["utilization"], "rank").len(), 64);
    assert!(data["flame"].is_null() && data["timeline"]["windows"] == Value::Array(vec![]));
}

#[test]
fn diff_writes_its_page_where_it_is_told_and_never_into_a_trace() {
    let folder = tempfile::tempdir().unwrap();
    for (name, us) in [("base", 1000), ("new", 1500)] {
        let mut host = Host::new(None);
        (0..8)
            .for_each(|step| host.range(&format!("step {step}"), |host| host.run(2, "sgemm", us)));
        write_dataset(host.records, &folder.path().join(name));
    }
    let diff = |flags: &str| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_cuscope"));
        let output =
            command.current_dir(&folder).args(["diff", "base", "new"]).args(flags.split(' '));
        let output = output.output().unwrap();
        assert!(output.stdout.is_empty());
        (output.status.code().unwrap(), String::from_utf8(output.stderr).unwrap())
    };
    assert_eq!(diff("-o page.html --max-regression 5").0, 3);
    let page = std::fs::read_to_string(folder.path().join("page.html")).unwrap();
    assert!(page.contains("<title>base → new") && page.contains("<b>Regression:</b>"));
    assert_eq!(data(&page)["flame"]["all"][3], "slower");

    assert_eq!(diff("-o rows.csv").0, 0);
    assert!(
        std::fs::read_to_string(folder.path().join("rows.csv")).unwrap().starts_with("subject,")
    );
    let (status, message) = diff("-o missing/page.html --max-regression 5");
    assert!(status == 3 && message.contains("cannot write missing/page.html"), "{message}");
    let (status, message) = diff("-o new/kernels/page.parquet");
    assert!(status == 1 && message.contains("would change the trace"), "{message}");
}

#[test]
#[ignore = "writes the traces that the browsers' tests need"]
fn write_the_made_up_jobs() {
    let folder = std::env::var_os("PAGE_TRACES").expect("PAGE_TRACES names the folder");
    write_dataset(jobs::many_ranks(), &Path::new(&folder).join("ranks"));
    write_dataset(jobs::many_names(), &Path::new(&folder).join("names"));
}

#[test]
fn a_trace_with_counters_gets_the_efficiency_plot() {
    let mut device = Device::new(PROCESS, 0, "GPU");
    device.limits.memory_bytes_per_second = 1_000_000_000_000;
    let kernels =
        (0..50).map(|index| Kernel::new(Work::new(PROCESS, at(index * 1000, 500)), "copy"));
    let mut records: Vec<Record> = kernels.map(Record::from).chain([device.into()]).collect();
    assert!(!page(records.clone()).contains("<circle"));

    for (metric, busy) in [
        ("dram__bytes_read.sum", 50e6),
        ("dram__bytes_write.sum", 25e6),
        ("sm__inst_executed.avg.pct_of_peak_sustained_elapsed", 25.0),
    ] {
        records.push(Metric::new(PROCESS, metric).into());
        records.extend((0..500).map(|index| {
            let value = if index % 10 < 5 { busy } else { 0.0 };
            Record::from(CounterSample::new(PROCESS, at(index * 100, 100), 0, metric.into(), value))
        }));
    }
    assert!(page(records).contains("DRAM 75.0%, compute 25.0%</title>"));
}

#[test]
fn a_trace_with_no_gpu_work_says_so() {
    let page = page([]);
    assert!(page.contains("No GPU work.") && !page.contains("<section"));
}
