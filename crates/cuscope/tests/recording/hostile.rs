//! A random program that mistreats its own process ends the same, recorded or not.

use std::fs;
use std::os::unix::process::ExitStatusExt;

use cupti_records::LossCause;
use libc::{SIGABRT, SIGHUP, SIGINT, SIGTERM, SIGUSR1};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use crate::job::{Job, Launch, PROGRAM};

const FILES: [&str; 3] = ["a", "b", "c"];

fn with_signal(words: &'static [&'static str]) -> impl Strategy<Value = String> {
    let signals = select(&[SIGTERM, SIGTERM, SIGTERM, SIGINT, SIGHUP, SIGABRT, SIGUSR1][..]);
    (select(words), signals).prop_map(|(word, signal)| format!("{word} {signal}"))
}

/// What a process can do with no GPU, and so in a forked child too.
fn host_step() -> impl Strategy<Value = String> {
    prop_oneof![
        6 => with_signal(&[
            "handle-late reraise", "handle-late reraise-by-signal", "handle-late note",
            "handle-late if-unhandled", "ignore", "uncatch", "say-action",
        ]),
        2 => with_signal(&["raise", "kill"]),
        3 => select(&FILES[..]).prop_map(|name| format!("open {name} write-files")),
        4 => select(&["close-all", "write-files", "sleep 30", "say-at-exit"][..]).prop_map(String::from),
    ]
}

fn step() -> impl Strategy<Value = String> {
    let child = prop::collection::vec(host_step(), 0..4);
    prop_oneof![
        12 => host_step(),
        3 => select(&["launch", "launch-elsewhere"][..]).prop_map(|how| format!("{how} 10 say launched")),
        2 => child.prop_map(|steps| format!("fork{{ {} }} say-statuses", steps.join(" "))),
        2 => select(&["end-thread", "end-thread", "exec"][..]).prop_map(String::from),
    ]
}

fn script() -> impl Strategy<Value = String> {
    let endings = select(&["", "exit 3", "_exit 4", "_exit-late 5", "abort", "kill 15"][..]);
    let steps = |count| prop::collection::vec(step(), count).prop_map(|steps| steps.join(" "));
    (steps(0..3), steps(4..14), endings)
        .prop_map(|(early, late, ending)| format!("{early} launch 10 say launched {late} {ending}"))
}

fn files(job: &Job) -> [Option<Vec<u8>>; 3] {
    FILES.map(|name| fs::read(job.path(name)).ok())
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        cases: 60,
        max_shrink_iters: 100,
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn a_hostile_program_ends_the_same_recorded_as_not(script in script()) {
        let (alone, recorded) = (Job::new(), Job::new());
        let expected = alone.command(&*PROGRAM).args(script.split_whitespace()).run();
        let ended = recorded.record("--flush-interval 10ms", &script).run();
        let how = |status: std::process::ExitStatus| (status.code(), status.signal());
        prop_assert_eq!((how(ended.status), &ended.stdout), (how(expected.status), &expected.stdout));
        prop_assert_eq!(files(&recorded), files(&alone));

        let launched = 10 * ended.stdout.matches("launched").count() as u64;
        if launched > 0 {
            // We do not catch `SIGUSR1`, nor the second try of an `abort` whose handler has returned.
            let may_be_cut = matches!(ended.status.signal(), Some(SIGUSR1 | SIGABRT));
            let trace = recorded.trace();
            let says_so = trace.causes().contains(&LossCause::MissingEnd);
            prop_assert!(trace.kernels() == launched || (may_be_cut && says_so), "{:?}", trace.summary);
        }
    }
}
