//! A spool is collected whole, whichever release wrote it, or it is kept and the error is reported.

use std::fs;
use std::path::{Path, PathBuf};

use cupti_records::{
    Batch, Ending, Kernel, Kind, LossCause, Process, ProcessEnd, ProcessId, Sink, Span, ThreadId,
    Unfinished, Work,
};
use cupti_spool::{Spool, write_frames};

use crate::job::{Job, Launch, send};
use crate::trace::all;

const SET_UP: &str = r#"eval "$("$CUSCOPE" record -o trace --print-env)""#;

fn spool_kernels(job: &Job, count: u32) {
    job.shell(&format!(r#"{SET_UP}; "$PROGRAM" launch {count}"#)).run().ok();
}

/// The folder of the only stream in the only spool.
fn only_stream(job: &Job) -> PathBuf {
    job.path(job.shell("ls -d trace/.spool/*/*/").run().ok().stdout.trim())
}

fn first_segment(job: &Job) -> PathBuf {
    only_stream(job).join("00000001.frames")
}

/// Never regenerate these files. The first release collected 10 kernels of a live process, which
/// launched 5 more in the same range. A second process, with 20, was never collected.
#[test]
fn what_the_first_release_left_half_collected_is_finished_and_can_be_added_to() {
    let job = Job::new();
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/recording/fixtures");
    let mut copy = job.command("cp");
    copy.arg("-r").arg(fixtures.join("half-collected-version-1")).arg("trace").run().ok();
    spool_kernels(&job, 3);
    job.cuscope("collect trace").run().ok();
    assert!(!job.has_spool());

    let trace = job.trace();
    let ranges = [&[Some("job"); 15][..], &[Some("other"); 20], &[None; 3]].concat();
    assert_eq!(trace.is_whole(38).kernel_ranges(), ranges);
    assert_eq!(trace.endings(), [(Ending::Exited, Some(0)); 3]);
    assert!(all!(trace, Range).iter().all(|range| range.closed));
}

/// The first release kept the pending launches in the file `awaited`, which a crash could cut off.
#[test]
fn pending_launches_that_the_first_release_left_in_the_spool_move_into_the_commit() {
    let (job, process) = (Job::new(), ProcessId(7));
    let spool = Spool::at(job.path("trace/.spool/unwrapped"));
    let mut writer = spool.writer(process, u64::MAX).unwrap();
    writer.write(&Batch::new(vec![Process::new(process, "node", 1, 5).into()])).unwrap();
    job.cuscope("collect trace").run().ok();

    let mut pending = Unfinished::new(process, 10, Kind::Kernel);
    pending.origin.correlation = 3;
    pending.origin.launch = Some(cupti_records::Launch { time_ns: 10, thread: ThreadId(1) });
    let (awaited, mut bytes) = (spool.path().join("awaited"), Vec::new());
    (0..2).for_each(|_| write_frames(&mut bytes, &[pending.clone().into()]).unwrap());
    fs::write(&awaited, &bytes[..bytes.len() - 1]).unwrap();
    job.cuscope("collect trace").run().ok();
    assert!(!awaited.exists());

    let mut work = Work::new(process, Span::between(20, 30));
    work.origin.correlation = 3;
    let end = ProcessEnd::new(process, 40, Ending::Exited);
    writer.write(&Batch::new(vec![Kernel::new(work, "late").into(), end.into()])).unwrap();
    drop(writer);
    let trace = job.trace();
    assert_eq!(all!(trace.is_whole(1), Kernel)[0].work.origin, pending.origin);
    assert!(!job.has_spool());
}

#[test]
fn a_spool_of_a_later_version_is_kept_and_named() {
    let job = Job::new();
    spool_kernels(&job, 5);
    let segment = first_segment(&job);
    let ours = fs::read(&segment).unwrap();
    let later = [b"CSP9", &ours[4..]].concat();
    fs::write(&segment, &later).unwrap();
    for command in ["collect trace", "report trace", "export trace --to chrome -o out.json"] {
        let ended = job.cuscope(command).run().exits(1).says("spool format 9");
        assert!(!ended.stderr.contains("up to date") && ended.stdout.is_empty());
        assert_eq!(fs::read(&segment).unwrap(), later);
    }
    fs::write(&segment, ours).unwrap();
    job.trace().is_whole(5);
}

#[test]
fn a_stream_that_cannot_be_read_holds_up_no_other_and_comes_once_it_can() {
    let job = Job::new();
    spool_kernels(&job, 5);
    let segment = first_segment(&job);
    fs::rename(&segment, job.path("aside")).unwrap();
    fs::create_dir(&segment).unwrap();
    (0..2).for_each(|_| spool_kernels(&job, 10));

    job.cuscope("collect trace").run().exits(1).says("no ordinary file");
    let report = job.cuscope("report trace").run().ok().says("left out").stdout;
    assert!(report.contains("spool") && !report.contains("Nothing was lost"), "{report}");
    assert_eq!((job.trace().kernels(), job.trace().causes()), (20, vec![LossCause::MissingEnd]));

    fs::remove_dir(&segment).unwrap();
    fs::rename(job.path("aside"), segment).unwrap();
    job.trace().is_whole(25);
}

#[test]
fn a_recorder_says_at_once_that_a_stream_is_stuck_and_so_does_a_live_report() {
    let job = Job::new();
    let mut live = job.record("", "launch 7 pause").start();
    live.paused();
    job.trace_when(|trace| trace.kernels() == 7);
    fs::create_dir(only_stream(&job).with_file_name("1.v99")).unwrap();
    live.says("spool format 99");
    assert_eq!((job.trace().kernels(), job.trace().causes()), (7, vec![LossCause::MissingEnd]));
    live.finish().ok().says("cuscope collect");
}

#[test]
fn a_recorder_says_at_once_that_it_cannot_write() {
    let job = Job::new();
    let script = r#"ulimit -S -f 0
                    exec "$CUSCOPE" record -o trace -- "$PROGRAM" limit-files -1 launch 3 pause"#;
    let mut live = job.shell(script).start();
    live.says("File too large");
    live.finish().ok();
    job.trace().is_whole(3);
}

#[test]
fn a_sidecar_says_at_once_what_it_cannot_collect() {
    let job = Job::new();
    fs::create_dir_all(job.path("trace/.spool/unwrapped/1.v99")).unwrap();
    let mut sidecar = job.cuscope("collect --follow trace").start();
    sidecar.says("spool format 99");
    send(sidecar.pid(), libc::SIGTERM);
    sidecar.finish().exits(1);
}

#[test]
fn a_spool_that_cannot_be_locked_is_an_error_and_not_an_empty_trace() {
    let job = Job::new();
    job.recorded("", "init");
    spool_kernels(&job, 5);
    // Permissions would not stop root.
    let lock = job.path("trace/.spool/unwrapped/collector");
    fs::create_dir(&lock).unwrap();
    let ended = job.cuscope("report trace").run().exits(1).says("still in its spool");
    assert_eq!(ended.stdout, "");
    fs::remove_dir(lock).unwrap();
    job.trace().is_whole(5);
}

#[test]
fn the_last_part_of_a_recording_is_counted_from_the_end_of_its_spool() {
    let job = Job::new();
    job.recorded("", "launch 3");
    std::thread::sleep(std::time::Duration::from_millis(2100));
    spool_kernels(&job, 5);
    let mut report = job.cuscope("report trace --last 2s");
    let lock = job.path("trace/.spool/unwrapped/collector");
    fs::create_dir(&lock).unwrap();
    let stale = report.run().ok().says("the newest records are left out");
    assert!(stale.stdout.starts_with("3 kernels"), "{}", stale.stdout);
    fs::remove_dir(lock).unwrap();
    let newest = report.run().ok().stdout;
    assert!(newest.starts_with("5 kernels"), "{newest}");
}

#[test]
fn a_stream_of_which_nothing_is_whole_is_a_loss() {
    let job = Job::new();
    spool_kernels(&job, 5);
    fs::write(first_segment(&job), "garbage").unwrap();
    assert_eq!(job.trace().causes(), [LossCause::MissingEnd]);
}
