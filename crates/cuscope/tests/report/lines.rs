//! Reports of traces with call stacks.

use cupti_import::text::is_active;
use cupti_records::specimens::HOSTILE_NAMES;
use cupti_records::*;
use serde_json::json;

use crate::{PROCESS, START_NS, dataset, refusal, rows, text};

const MS: i64 = 1_000_000;
const THREAD: ThreadId = ThreadId(42);

/// The file, function and source of a frame.
type Texts<'a> = [&'a str; 3];

const PLAIN: [Texts; 3] = [
    ["/home/me/job/train.py", "main", "loss = model(batch)"],
    ["/home/me/job/data/util.py", "load", "batch = next(loader)"],
    ["/env/site-packages/torch/util.py", "Loader._next_data", "return fetch(index)"],
];

/// Ten steps of a 10 ms kernel from line 10, then a host gap of 30 ms at line 20, in a library.
fn job(frames: [Texts; 3]) -> Vec<Record> {
    let (mut records, stack) = (Vec::new(), |serial| StackId::new(PROCESS, serial));
    for (serial, [file, function, source]) in (1..).zip(frames) {
        let id = FrameId::new(PROCESS, serial);
        let mut frame = Frame::new(PROCESS, id, Language::Python, function);
        (frame.file, frame.line) = (Some(file.into()), Some(10 * serial as u32));
        frame.source = Some(source.into());
        frame.owner = if serial == 3 { Owner::Library } else { Owner::User };
        let mut it = Stack::new(PROCESS, stack(serial), id, (serial == 3).then(|| stack(2)));
        it.user_frame = Some(FrameId::new(PROCESS, serial.min(2)));
        records.extend([frame.into(), it.into()]);
    }
    for start_ns in (0..10).map(|step| START_NS + step * 40 * MS) {
        let at = |from, to| Span::between(start_ns + from * MS, start_ns + to * MS);
        let mut work = Work::new(PROCESS, at(0, 10));
        work.origin.launch = Some(Launch { time_ns: start_ns, thread: THREAD });
        work.origin.stack = Some(stack(1));
        records.push(Kernel::new(work, "gemm").into());
        for (span, serial, count) in [(at(0, 10), 1, 2), (at(10, 40), 3, 6)] {
            let mut sample = HostSample::new(PROCESS, span, THREAD, stack(serial));
            sample.count = count;
            records.push(sample.into());
        }
    }
    records
}

fn killed(frames: [Texts; 3]) -> Vec<Record> {
    let end = ProcessEnd::new(PROCESS, START_NS + 400 * MS, Ending::Signalled);
    job(frames).into_iter().chain([end.into()]).collect()
}

#[test]
fn the_first_screen_names_the_line_to_change() {
    let expected = "\
Findings, by GPU time at stake
1. Host gaps: the GPU is given nothing to do                 step 40.0 → 10.8 ms
   At data/util.py:20 in load
       batch = next(loader)
   9 gaps of 1 ms or more. All of it is at data/util.py:20, inside
   `Loader._next_data`.
   Next: Do that work less often or faster, or overlap it with the GPU's in
         another thread or process. --view gaps lists the gaps.
`step A → B` is the mean step time now, and the predicted time if only that
finding is fixed.

Lines
GPU time   share    idle  line             function  source
    0 ns    0.0%  270 ms  data/util.py:20  load      batch = next(loader)
  100 ms  100.0%    0 ns  train.py:10      main      loss = model(batch)
";
    let screen = text(dataset(job(PLAIN)), &[]);
    assert!(screen.contains(expected), "{screen}");
}

#[test]
fn the_views_of_lines_have_their_keys_and_whole_paths() {
    let trace = dataset(job(PLAIN));
    let first = |view, keys: &str| {
        rows(&trace, &["--view", view], &Vec::from_iter(keys.split(' ')))[0].clone()
    };
    let [file, function, source] = PLAIN[1];
    let keys = "file line function source gpu_ns backward_gpu_ns launches idle_ns";
    assert_eq!(first("lines", keys), json!([file, 20, function, source, 0, 0, 0, 270 * MS]));
    let keys = "function file own_gpu_ns total_gpu_ns";
    assert_eq!(first("functions", keys), json!(["main", PLAIN[0][0], 100 * MS, 100 * MS]));
    let keys = "rank device offset_ns duration_ns cause before after file line";
    let gap = json!([null, 0, 10 * MS, 30 * MS, "host", "gemm", "gemm", file, 20]);
    assert_eq!(first("gaps", keys), gap);
    for view in ["findings", "idle"] {
        assert_eq!(first(view, "file line function"), json!([file, 20, function]));
    }
    assert!(text(&trace, &["--view", "lines", "--format", "csv"]).contains(file));
    assert!(text(&trace, &["--view", "lines", "--full-names"]).contains(&format!("{file}:20")));
}

#[test]
fn lines_and_functions_select_and_leave_no_findings() {
    let trace = dataset(job(PLAIN));
    for flags in [["--line", "job/train.py:10"], ["--function", "^main$"]] {
        let screen = text(&trace, &flags);
        assert!(screen.starts_with("10 kernels") && screen.contains("so there are no findings"));
        assert!(!screen.contains("Host gaps") && !screen.contains("util.py"), "{screen}");
    }
    let (status, error) = refusal(&trace, &["--line", "train.py:11"]);
    assert!(status == 1 && error.contains("no stack holds that line"), "{error}");
    assert_eq!(refusal(&trace, &["--function", "main", "--view", "efficiency"]).0, 2);
}

#[test]
fn in_the_views_of_idle_time_a_line_or_a_function_chooses_among_the_real_gaps() {
    let trace = dataset(job(PLAIN));
    let count = |view, flag, value| {
        rows(&trace, &["--view", view, flag, value], &["line"]).as_array().unwrap().len()
    };
    assert_eq!(
        [count("gaps", "--line", "util.py:20"), count("gaps", "--function", "load")],
        [9, 9]
    );
    assert_eq!(
        [count("idle", "--line", "util.py"), count("gaps", "--line", "train.py:10")],
        [1, 0]
    );
}

#[test]
fn user_code_moves_the_line_into_a_library() {
    let flags = ["--view", "findings", "--user-code", "/torch/", "--user-code", "train"];
    assert_eq!(rows(dataset(job(PLAIN)), &flags, &["file", "line"]), json!([[PLAIN[2][0], 30]]));
}

#[test]
fn a_killed_job_says_where_it_was_though_all_its_work_finished() {
    let screen = text(dataset(killed(PLAIN)), &[]);
    let expected = "\
Last seen, in processes that were killed or still run
   At data/util.py:20 in load, inside torch/util.py:30 in Loader._next_data (1
      thread of pid 42)
       batch = next(loader)
";
    assert!(screen.contains(expected) && !screen.contains("Unfinished"), "{screen}");
}

#[test]
fn hostile_paths_functions_and_source_stay_text() {
    for name in HOSTILE_NAMES {
        let trace = dataset(killed([[name; 3]; 3]));
        for view in [&[][..], &["--view", "lines"], &["--view", "functions"], &["--view", "gaps"]] {
            let screen = text(&trace, view);
            assert!(!screen.contains(|it| it != '\n' && is_active(it)), "{screen:?}");
        }
        assert_eq!(rows(&trace, &["--view", "lines"], &["source"])[0], json!([name]));
        assert!(!text(&trace, &["--view", "lines", "--format", "csv"]).contains("\"=cmd"));
        let page = text(&trace, &["--format", "html"]);
        assert!(page.contains("<section id=gaps>") && !page.contains("<img"));
    }
}
