//! When the recorder, the disk or a sink fails, the program goes on, and every record is counted.

use std::collections::HashMap;
use std::fs;
use std::sync::mpsc;

use cupti_records::{Batch, Ending, Kind, LossCause, Sink, StreamError};
use cuscope::recording::{Recording, Settings};
use libc::{SIGCONT, SIGKILL, SIGSTOP};

use crate::job::{Job, Launch, PROGRAM, send};
use crate::trace::{Trace, all};

/// With no calls traced, all that a launch produces is one record.
const KERNELS_ONLY: &str = "--disable calls";

#[track_caller]
fn accounts_for(trace: &Trace, produced: u64, cause: LossCause) {
    assert_eq!(trace.causes(), [cause]);
    assert_eq!(trace.kernels() + trace.summary.lost(), produced);
}

#[test]
fn the_next_command_recovers_from_a_killed_recorder_with_nothing_twice() {
    let job = Job::new();
    let script = "push job launch 100 pause launch 200 sleep 600 pause launch 400 pop say done";
    let mut live = job.record("", script).start();
    live.paused();
    job.trace_when(|trace| trace.kernels() == 100);
    live.resume();
    live.paused();
    send(live.pid(), SIGKILL);
    assert_eq!(live.finish().stdout, "done\n");

    let report = job.cuscope("report trace --view kernels --format csv").run().ok().stdout;
    assert!(report.contains("work,700,"), "{report}");
    assert!(!job.has_spool());
    let trace = job.trace();
    assert_eq!(trace.is_whole(700).kernel_ranges(), [Some("job"); 700]);
    assert!(matches!(all!(trace, Range)[..], [range] if range.closed));
    assert_eq!((all!(trace, Process).len(), trace.endings()), (1, vec![(Ending::Exited, Some(0))]));
    assert!(all!(trace, Kernel).iter().all(|kernel| kernel.occupancy.is_some()));
}

#[test]
fn collectors_killed_at_any_moment_leave_each_record_once() {
    let job = Job::new();
    let mut live = job.record("", "storm 2 pause calm say-launched").start();
    live.paused();
    send(live.pid(), SIGKILL);
    for round in 0..25 {
        let mut collector = job.cuscope("collect trace").start();
        std::thread::sleep(std::time::Duration::from_millis(2 * round));
        collector.child.kill().unwrap();
        collector.finish();
    }
    let launched = live.finish().number();
    assert_eq!((job.trace().kernels(), job.trace().causes()), (launched, vec![]));
    assert!(!job.has_spool());
}

#[test]
fn commits_in_the_middle_of_a_delivery_leave_each_kernel_in_its_range() {
    let job = Job::new();
    // With no timer and one buffer, all of it is one delivery. A quarter of the limit
    // is a part of that, and forces a commit.
    let flags = "--flush-interval 1h --buffer-size 64MiB --spool-limit 5MiB";
    let trace = job.recorded(flags, "steps 30000");
    let ranges = HashMap::<_, _>::from_iter(all!(trace, Range).iter().map(|it| (it.id, it.span)));
    for kernel in all!(trace.is_whole(60_000), Kernel) {
        let origin = &kernel.work.origin;
        let step = ranges[&origin.range.unwrap().id];
        assert!((step.start_ns()..=step.end_ns()).contains(&origin.launch.unwrap().time_ns));
    }
}

#[test]
fn a_recorder_killed_before_cuda_starts_does_not_take_up_the_folder() {
    let job = Job::new();
    let mut live = job.record("", "pause").start();
    live.paused();
    send(live.pid(), SIGKILL);
    live.finish();
    job.recorded("", "launch 1").is_whole(1);
}

#[test]
fn when_everything_is_killed_the_trace_says_that_nobody_saw_the_end() {
    let job = Job::new();
    let mut live = job.record("", "launch 50 pause").start();
    live.paused();
    job.trace_when(|trace| trace.kernels() == 50);
    send(-live.pid(), SIGKILL);
    live.finish();
    let trace = job.trace_when(|trace| !trace.endings().is_empty());
    assert_eq!((trace.endings(), trace.kernels()), (vec![(Ending::Unknown, None)], 50));
    assert_eq!(trace.causes(), [LossCause::MissingEnd]);
}

#[test]
fn a_stalled_recorder_costs_records_and_no_more_disk_than_the_limit() {
    let job = Job::new();
    let flags = format!("{KERNELS_ONLY} --spool-limit 100KiB");
    let mut live = job.record(&flags, "init pause launch 100000 sleep 300 pause").start();
    live.paused();
    send(live.pid(), SIGSTOP);
    live.resume();
    live.paused();
    let size = job.shell("cat trace/.spool/*/*/*.frames | wc -c").run().ok().number();
    send(live.pid(), SIGCONT);
    live.finish().ok().says("limit");
    assert!(size < 700_000, "{size}");
    accounts_for(&job.trace(), 100_000, LossCause::Overflow);
}

#[test]
fn a_program_whose_disk_fills_and_empties_goes_on_and_counts_the_gap() {
    let job = Job::new();
    let script = "launch 10 pause limit-files 0 launch 5000 pause limit-files -1 launch 10";
    let mut live = job.record(KERNELS_ONLY, script).start();
    live.paused();
    job.ctl("snapshot");
    live.resume();
    live.paused();
    // The disk has no room even for an acknowledgement, so the test cannot wait for `ctl`, and sleeps.
    std::thread::sleep(std::time::Duration::from_secs(2));
    live.finish().ok().says("File too large");
    accounts_for(&job.trace(), 5020, LossCause::Unwritten);
}

#[test]
fn with_a_disk_that_never_answers_a_program_runs_on_in_flat_memory_and_ends() {
    let job = Job::new();
    let script = r#"eval "$("$CUSCOPE" record -o trace --print-env --spool-limit 8KiB)"
                    exec "$PROGRAM" init pause launch 700000 pause launch 700000 pause _exit 7"#;
    let mut live = job.shell(script).start();
    let program = live.paused();
    // Writing to a pipe that nobody reads blocks for ever.
    job.shell("cd trace/.spool/*/*/ && mkfifo 00000002.frames").run().ok();
    let [first, second] = [(); 2].map(|()| {
        live.resume();
        live.paused();
        job.resident_kib(program)
    });
    live.finish().exits(7);
    assert!(second < first + (16 << 10), "{first} KiB, then {second} KiB");
}

#[test]
fn a_recorder_with_no_room_leaves_the_spool_for_later() {
    let job = Job::new();
    let script = r#"trap '' XFSZ; ulimit -S -f 0
                    exec "$CUSCOPE" record -o trace -- "$PROGRAM" limit-files -1 launch 300 exit 2"#;
    job.shell(script).run().exits(2).says("File too large").says("cuscope collect");
    job.cuscope("collect trace").run().ok();
    job.trace().is_whole(300);
}

#[test]
fn records_that_cupti_drops_are_counted() {
    accounts_for(&Job::new().recorded("", "launch 5 drop 20 launch 45"), 50, LossCause::Dropped);
}

#[test]
fn a_cut_spool_loses_its_last_frame_and_says_so() {
    let job = Job::new();
    let mut live = job.record(KERNELS_ONLY, "init pause launch 40 pause").start();
    live.paused();
    send(live.pid(), SIGKILL);
    live.finish();
    let only =
        |folder| fs::read_dir(folder).unwrap().map(|it| it.unwrap().path()).find(|it| it.is_dir());
    let segment = only(only(job.path("trace/.spool")).unwrap()).unwrap().join("00000001.frames");
    let bytes = fs::read(&segment).unwrap();
    fs::write(&segment, &bytes[..bytes.len() - 1]).unwrap();

    let trace = job.trace();
    assert_eq!((trace.kernels(), trace.summary.lost()), (40, 1));
    assert_eq!(trace.causes(), [LossCause::Undecodable, LossCause::MissingEnd]);
}

struct Misbehaving<F>(F);

impl<F: FnMut() + Send> Sink for Misbehaving<F> {
    fn write(&mut self, _: &Batch) -> Result<(), StreamError> {
        self.0();
        Ok(())
    }
}

#[test]
fn a_panicking_sink_harms_neither_the_program_nor_the_dataset() {
    let job = Job::new();
    let mut command = job.command(&*PROGRAM);
    command.args(["launch", "60"]);
    let recording = Recording::new(Settings::new(job.path("trace")));
    let outcome = recording.sink(Misbehaving(|| panic!("boom"))).run(command).unwrap();
    assert_eq!(outcome.notes, ["a sink panicked: boom"]);
    assert_eq!((outcome.status.code(), outcome.summary.count(Kind::Kernel)), (Some(0), 60));
    job.trace().is_whole(60);
}

#[test]
fn a_stalled_sink_does_not_hold_up_the_program() {
    let job = Job::new();
    let (marker, (stalled, stall_began)) = (job.path("done"), mpsc::channel());
    let command = job.shell(r#""$PROGRAM" launch 1 sleep 500 launch 20000 && touch done"#);
    let until_the_program_is_done = Misbehaving(move || {
        while !marker.exists() {
            _ = stalled.send(());
            std::thread::sleep(std::time::Duration::from_millis(20));
        }
    });
    let recording = Recording::new(Settings::new(job.path("trace")));
    assert!(recording.sink(until_the_program_is_done).run(command).unwrap().status.success());
    assert!(stall_began.try_recv().is_ok());
    job.trace().is_whole(20_001);
}
