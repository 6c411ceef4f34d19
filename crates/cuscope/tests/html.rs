//! The HTML page's text and size. `.ci/checks/html-report` tries it in a browser.

use cupti_analysis::View;
use cupti_records::*;

const PROCESS: ProcessId = ProcessId(1);

fn page(records: impl IntoIterator<Item = Record>) -> String {
    let report = cupti_analysis::analyze(MemorySource::new(records), View::ALL).unwrap();
    let mut page = Vec::new();
    cuscope::render::html::write(&report, "<img src=title>", true, &mut page).unwrap();
    String::from_utf8(page).unwrap()
}

fn at(start_us: i64, length_us: i64) -> Span {
    Span::with_duration(1_760_000_000_000_000_000 + start_us * 1000, length_us * 1000).unwrap()
}

#[test]
fn names_stay_text() {
    let page = page(specimens::stored(1, 1000));
    assert!(page.contains("&lt;/script&gt;&lt;img src=x onerror=alert(1)&gt;&amp;amp;"));
    assert!(!page.contains("<img") && !page.contains(['\0', '\x1b', '\u{202e}']));
    assert_eq!(page.matches("</script>").count(), 2);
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
    assert!(page.contains("<code>--view kernels --format csv</code> gives all 600."));
    assert!(page.contains("the first 256 of 600 GPUs"));
}

#[test]
fn counters_bring_the_efficiency_plot() {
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
