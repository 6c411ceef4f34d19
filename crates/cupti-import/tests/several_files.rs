//! Profiler windows, merged ranks and other files that belong together or repeat each other.

mod common;

use std::collections::BTreeSet;

use common::*;
use cupti_import::Remark;
use cupti_records::*;

const BASE_NS: i64 = 1_790_000_000_000_000_000;

/// `count` launches of `rank`, 100 µs apart from `start_us` on, with `label` before each `pid`.
fn events(rank: i64, label: &str, start_us: i64, count: i64) -> String {
    let launch = |n| {
        let (ts, duration) = (start_us + 100 * n, 20 + (rank * 7 + n * n + start_us / 1000) % 61);
        format!(
            r#"{{"ph":"X","cat":"cuda_runtime","name":"cudaLaunchKernel","pid":"{label}{}","tid":1,"ts":{ts},"dur":5,"args":{{"correlation":{id}}}}},
            {{"ph":"X","cat":"kernel","name":"k","pid":"{label}{rank}","ts":{},"dur":{duration},"args":{{"device":{rank},"stream":7,"correlation":{id}}}}}"#,
            100 + rank,
            ts + 10,
            id = n + 1
        )
    };
    Vec::from_iter((0..count).map(launch)).join(",")
}

fn file(rank: i64, events: &[String]) -> String {
    format!(
        r#"{{"baseTimeNanoseconds":{BASE_NS},"distributedInfo":{{"rank":{rank}}},
        "deviceProperties":[{{"id":0,"name":"H100"}},{{"id":1,"name":"H100"}}],"traceEvents":[{}]}}"#,
        events.join(",")
    )
}

fn window(rank: i64, start_us: i64, count: i64) -> String {
    file(rank, &[events(rank, "", start_us, count)])
}

fn untraced(trace: &Imported) -> Vec<[i64; 2]> {
    let off = all!(trace, Overhead).into_iter().filter(|it| it.name == Overhead::TRACING_OFF);
    off.map(|it| [it.span.start_ns(), it.span.end_ns()].map(|ns| (ns - BASE_NS) / 1000)).collect()
}

#[test]
fn windows_are_one_process_with_no_tracing_between() {
    let trace = import_folder(&[
        ("a.json", window(0, 9000, 1)),
        ("b.json", window(0, 1000, 1)),
        ("c.json", window(1, 5000, 1)),
    ]);
    assert_eq!((all!(trace, Process).len(), all!(trace, Device).len()), (2, 4));
    assert_eq!(untraced(&trace), [[1005, 9000]]);
    let [first, _, last] = all!(trace, Kernel)[..] else { panic!("{trace:?}") };
    assert_eq!(first.work.process, last.work.process);
    // Both files number their launch 1.
    assert_eq!([first, last].map(|it| it.work.origin.correlation), [1, 2]);
    assert_eq!(last.work.origin.launch.unwrap().time_ns, BASE_NS + 9_000_000);
    assert_eq!(all!(trace, ApiCall)[2].correlation, 2);
}

#[test]
fn windows_may_differ_in_their_base_alone() {
    let later =
        window(0, 1000, 3).replace(&BASE_NS.to_string(), &(BASE_NS + 8_000_000).to_string());
    let trace = import_folder(&[("a.json", window(0, 1000, 3)), ("b.json", later)]);
    assert_eq!((all!(trace, Kernel).len(), untraced(&trace)), (6, vec![[1205, 9000]]));
}

#[test]
fn windows_that_a_tool_has_joined_have_no_tracing_between_either() {
    let mark = |ts| {
        format!(r#"{{"ph":"X","cat":"Trace","name":"PyTorch Profiler (0)","ts":{ts},"dur":500}}"#)
    };
    let trace =
        import(file(0, &[mark(1000), events(0, "", 1000, 2), mark(9000), events(0, "", 9000, 2)]));
    assert_eq!(untraced(&trace), [[1500, 9000]]);

    let ranks = [events(0, "[0] ", 1000, 2), events(1, "[1] ", 9000, 2)];
    let trace = import(file(0, &[&ranks[..], &[mark(1000), mark(9000)]].concat()));
    assert_eq!(untraced(&trace), [[1500, 9000]; 2]);
}

#[test]
fn windows_are_joined_even_if_a_kernel_lasts_into_the_next() {
    let first = window(0, 1000, 1).replace(r#""dur":21"#, r#""dur":99000"#);
    let trace = import_folder(&[("a.json", first), ("b.json", window(0, 9000, 1))]);
    assert_eq!(
        (all!(trace, Process).len(), all!(trace, Kernel)[0].work.span.duration_ns()),
        (1, 99_000_000)
    );
}

#[test]
fn files_of_one_pid_at_the_same_time_stay_apart_with_a_warning() {
    let trace = import_folder(&[("a.json", window(0, 1000, 9)), ("b.json", window(0, 1050, 9))]);
    assert_eq!((all!(trace, Process).len(), all!(trace, Kernel).len()), (2, 18));
    assert!(matches!(trace.remarks[..], [Remark::Overlaps(_)]));
}

#[test]
fn a_merged_file_has_a_process_for_each_label() {
    let trace = import(file(0, &[events(0, "[TP00] ", 1000, 3), events(1, "[TP01] ", 1000, 3)]));
    let processes = BTreeSet::from_iter(all!(trace, Process).iter().map(|it| (it.rank, it.pid)));
    assert_eq!((processes, trace.remarks.len()), ([(Some(0), 100), (Some(1), 101)].into(), 0));
    assert_eq!(Vec::from_iter(all!(trace, Device).iter().map(|it| it.ordinal)), [0, 1]);
}

#[test]
fn work_in_a_merged_file_and_in_its_ranks_files_counts_once() {
    // More than a file's sample holds.
    const COUNT: i64 = 3000;
    let [a, b] = [0, 1].map(|rank| window(rank, 1000, COUNT));
    for (labels, start_us) in
        [(["[TP00] ", "[TP01] "], 1000), (["", ""], 1000), (["[0] ", "[1] "], 1400)]
    {
        let merged =
            file(0, &[0, 1].map(|rank| events(rank, labels[rank as usize], start_us, COUNT)));
        let trace = import_folder(&[("a.json", &a), ("all.json", &merged), ("b.json", &b)]);
        assert_eq!((all!(trace, Kernel).len(), trace.remarks), (6000, vec![Remark::MergedFrom(2)]));

        let trace = import_folder(&[
            ("a.json", &a),
            ("all.json", &merged),
            ("c.json", &window(2, 1000, 50)),
        ]);
        assert_eq!(all!(trace, Kernel).len(), 6050);
        assert!(
            matches!(trace.remarks.last(), Some(Remark::PartOf(it)) if it.ends_with("all.json"))
        );
    }
}

#[test]
fn a_file_counts_once_however_it_is_given_twice() {
    let whole = window(0, 1000, 20);
    let folder = folder_of(&[("rank0.json", &*whole), ("part.json", &whole[..whole.len() / 2])]);
    let trace = import_paths(&[folder.path(), &folder.path().join("rank0.json")]).unwrap();
    assert_eq!((all!(trace, Kernel).len(), all!(trace, Loss).len()), (20, 0));

    let without_calls = whole.replace("cuda_runtime", "gpu_user_annotation");
    let trace = import_folder(&[("a.json", without_calls), ("b.json", whole.clone())]);
    assert_eq!((all!(trace, Kernel).len(), all!(trace, ApiCall).len()), (20, 20));

    let unranked = whole.replace("distributedInfo", "other");
    let kernels =
        |names: [&str; 2]| all!(import_folder(&names.map(|it| (it, &unranked))), Kernel).len();
    assert_eq!(
        [kernels(["rank0.json", "copy.json"]), kernels(["rank0.json", "rank1.json"])],
        [20, 40]
    );
}
