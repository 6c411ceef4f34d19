//! What a program does to its own process works as it does without us.
#![allow(unsafe_code, reason = "a test waits as a shell does")]

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use cupti_records::Ending;
use libc::{SIGCONT, SIGKILL, SIGTERM, SIGTSTP};

use crate::job::{Job, Launch, PROGRAM, build, send};

#[test]
fn a_late_library_that_raises_a_signal_again_ends_the_program() {
    for style in ["reraise", "reraise-by-signal"] {
        let job = Job::new();
        let mut live = job.record("", &format!("launch 7 handle-late {style} 15 pause")).start();
        send(live.paused(), SIGTERM);
        assert_eq!(live.wait().signal(), Some(SIGTERM), "{style}");
        assert_eq!(live.finish().stdout, "cleaned up\n");
        assert_eq!(job.trace().is_whole(7).endings(), [(Ending::Signalled, Some(SIGTERM))]);
    }
}

#[test]
fn a_late_library_that_shuts_down_in_good_order_gets_to_do_so() {
    for style in ["note", "if-unhandled"] {
        let job = Job::new();
        let script = format!("launch 7 handle-late {style} 15 kill 15 launch 1");
        assert_eq!(job.record("", &script).run().ok().stdout, "noted\n", "{style}");
        job.trace().is_whole(8);
    }
}

#[test]
fn an_immediate_exit_in_a_late_library_loses_nothing() {
    let job = Job::new();
    job.record("", "launch 700 _exit-late 5").run().exits(5);
    job.trace().is_whole(700);
}

#[test]
fn the_hooks_work_however_the_program_was_linked() {
    let ways = [("fixed", "-fno-pie -no-pie"), ("sealed", "-Wl,-z,now,-z,relro -fno-plt")];
    for (name, flags) in ways {
        let (job, program) = (Job::new(), build(name, "program.c", flags));
        let script = "launch 7 say-action 15 handle-late reraise 15 raise 15".split(' ');
        let ended = job.cuscope("record -o trace --").arg(program).args(script).run();
        assert_eq!(ended.stdout, "default 1\ncleaned up\n");
        assert_eq!(job.trace().is_whole(7).endings(), [(Ending::Signalled, Some(SIGTERM))]);
    }
}

#[test]
fn cuda_may_start_while_another_thread_loads_a_library() {
    let library = build("slow", "late.c", "-shared -fPIC -DSLOW_TO_RELOCATE -Wl,-z,now,-z,relro");
    let job = Job::new();
    job.record("", "race-loader")
        .arg(library)
        .args("launch 3 sleep 100 _exit 0".split(' '))
        .run()
        .ok();
    job.trace().is_whole(3);
}

#[test]
fn cuda_may_start_in_a_library_s_constructor() {
    let (job, library) = (Job::new(), build("starter", "late.c", "-shared -fPIC -DSTARTS_CUDA"));
    job.record("", "handle-late note 10 launch 3").env("LATE_LIBRARY", library).run().ok();
    job.trace().is_whole(3);
}

#[test]
fn a_fatal_signal_ends_a_program_in_which_another_tool_hooks_sigaction() {
    let library = build("interposer", "late.c", "-shared -fPIC -DINTERPOSES");
    let job = Job::new();
    let mut command = job.cuscope("record -o trace -- env");
    command.arg(format!("LD_PRELOAD={}", library.display())).arg(&*PROGRAM);
    let mut live = command.args(["launch", "3", "pause"]).start();
    send(live.paused(), SIGTERM);
    assert_eq!(live.wait().signal(), Some(SIGTERM));
    job.trace().is_whole(3);
}

#[test]
#[ignore = "needs the compiler's AddressSanitizer; .ci/checks/recording runs it"]
fn a_leak_checker_finds_nothing_of_ours() {
    let (job, program) = (Job::new(), build("checked", "program.c", "-fsanitize=address"));
    job.cuscope("record -o trace --")
        .arg(program)
        .args("push a launch 3 pop".split(' '))
        .run()
        .ok();
    job.trace().is_whole(3);
}

#[test]
fn a_daemon_s_files_hold_only_what_it_wrote() {
    let script = "launch 5 sleep 400 close-all open a open b open c launch 5 write-files sleep 400 \
                  fork{ write-files } wait launch 5";
    for (first, allow_unshare) in [("", false), ("old-container", true), ("old-container", false)] {
        let job = Job::new();
        let mut command = job.record("", &format!("{first} {script}"));
        command.envs(allow_unshare.then_some(("ALLOW_UNSHARE", "1"))).run().ok();
        let files = ["a", "b", "c"].map(|name| fs::read(job.path(name)).unwrap());
        assert_eq!(files, [b"mine\nmine\n"; 3], "{first}");
        assert_eq!(job.trace().is_whole(15).endings(), [(Ending::Exited, Some(0))]);
    }
}

#[test]
fn no_descriptor_of_ours_is_in_the_program_s_table_for_a_child_to_inherit() {
    let job = Job::new();
    let mut live = job.record("", "launch 5 pause").start();
    let program = live.paused();
    job.ctl("snapshot");
    for _ in 0..200 {
        for descriptor in fs::read_dir(format!("/proc/{program}/fd")).unwrap() {
            let file = fs::read_link(descriptor.unwrap().path()).unwrap();
            assert!(!file.starts_with(job.path("trace")), "{file:?}");
        }
    }
    live.finish().ok();
}

#[test]
fn ctl_works_although_a_child_has_kept_the_control_lock() {
    let job = Job::new();
    let mut live = job.record("", "launch 5 pause launch 100").start();
    live.paused();
    job.ctl("start");
    let spool = job.path("trace/.spool").read_dir().unwrap().next().unwrap().unwrap().path();
    let inherited = fs::File::open(spool.join("control")).unwrap();
    inherited.lock_shared().unwrap();
    job.ctl("stop");
    live.finish().ok();
    job.trace().is_whole(5);
}

#[test]
fn in_an_old_container_too_a_child_does_not_keep_its_dead_parent_looking_alive() {
    let job = Job::new();
    let mut live = job.record("", "old-container launch 1 fork{ pause } sleep 200 raise 9").start();
    live.wait();
    assert_eq!(job.trace().endings(), [(Ending::Signalled, Some(SIGKILL))]);
}

#[test]
fn a_program_ends_with_its_last_thread() {
    for script in
        ["launch 9 end-thread", "launch 4 end-thread sleep 300 launch 5", "end-thread launch 9"]
    {
        let job = Job::new();
        let ended = job.record("", &format!("say-at-exit {script}")).run().ok();
        assert_eq!(ended.stdout, "at exit\n");
        assert_eq!(job.trace().is_whole(9).endings(), [(Ending::Exited, Some(0))]);
    }
}

#[test]
fn under_a_limit_on_file_sizes_the_status_is_the_program_s() {
    let job = Job::new();
    let script = r#"ulimit -f 4; exec "$CUSCOPE" record -o trace -- "$PROGRAM" launch 20 exit 2"#;
    job.shell(script).run().exits(2).says("File too large").says("cuscope collect");
    job.trace().is_whole(20);

    // The program's own writes still meet the limit as they did.
    let script = r#"ulimit -f 0; exec "$CUSCOPE" record -- "$PROGRAM" open mine write-files"#;
    assert_eq!(job.shell(script).run().status.signal(), Some(libc::SIGXFSZ));
}

/// Waits as a shell does for `pid` to stop or to go on, and returns its status.
fn next_change(pid: i32) -> ExitStatus {
    let mut status = 0;
    // SAFETY: it writes only to `status`.
    unsafe { libc::waitpid(pid, &mut status, libc::WUNTRACED | libc::WCONTINUED) };
    ExitStatus::from_raw(status)
}

#[test]
fn the_recorder_stops_with_a_program_that_stops_itself_and_goes_on_with_it() {
    for continued in ["group", "recorder", "program"] {
        let job = Job::new();
        let script = format!("launch 1 pause kill {SIGTSTP} pause kill {SIGTSTP} launch 2 pause");
        let mut live = job.record("", &script).start();
        for _ in 0..2 {
            let program = live.paused();
            live.resume();
            assert_eq!(next_change(live.pid()).stopped_signal(), Some(SIGTSTP));
            // What was spooled can be read meanwhile.
            assert_eq!(job.trace().causes(), []);
            let target = match continued {
                "group" => -live.pid(),
                "recorder" => live.pid(),
                _ => program,
            };
            send(target, SIGCONT);
            assert!(next_change(live.pid()).continued());
        }
        live.finish().ok();
        job.trace().is_whole(3);
    }
}
