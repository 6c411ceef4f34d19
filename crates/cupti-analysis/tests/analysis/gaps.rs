//! Each idle gap goes to the line that the host was at.

use cupti_analysis::{Report, View, analyze};
use cupti_records::*;

use crate::program::{MS, Program, US};

const LOADER: &str = "a.py:20 main > lib/data.py:7 _Iter.__next__ > lib/data.py:9 _Iter._next_data > lib/io.py:3 read";

fn idle_at(report: &Report, line: u32) -> i64 {
    report.lines.iter().find(|row| row.line == Some(line)).map_or(0, |row| row.idle_ns)
}

#[track_caller]
fn assert_near(value: i64, expected: i64) {
    assert!((value - expected).abs() <= expected / 8, "{value} is not near {expected}");
}

/// Runs a kernel, and is busy at its line until the GPU has finished.
fn work(program: &mut Program, duration_ns: i64) {
    program.at("a.py:10 main").launch("work", duration_ns);
    program.sleep(program.backlog_ns());
}

#[test]
fn a_long_gap_is_shared_by_what_ran_in_it_and_named_for_the_most() {
    let mut program = Program::new();
    program.at("a.py:9 main").read_back(MemoryKind::Pinned);
    program.at("a.py:15 main").sleep(100 * MS);
    program.at(LOADER).sleep(300 * MS);
    work(&mut program, MS);
    let report = program.sampled(1).report();
    assert_near(idle_at(&report, 15), 100 * MS);
    assert_near(idle_at(&report, 20), 300 * MS);
    let gap = &report.gaps[0];
    assert_eq!((gap.line, gap.cause, gap.basis), (Some(20), "host", Some("samples")));
    assert_eq!((gap.offset_ns, gap.duration_ns), (3 * US, 400 * MS + 8 * US));
    assert_eq!((&*gap.before, &*gap.after), ("memcpy DtoH", "work"));
    assert_eq!(gap.inside.as_deref(), Some("_Iter._next_data"));
}

#[test]
fn a_garbage_collection_is_named_in_place_of_the_function_that_it_interrupted() {
    let mut program = Program::new();
    work(&mut program, MS);
    let collection = Frame::GARBAGE_COLLECTION;
    program.at(&format!("{LOADER} > lib/ {collection}")).sleep(100 * MS);
    work(&mut program, MS);
    let report = program.sampled(1).report();
    let line = report.lines.iter().find(|row| row.line == Some(20)).unwrap();
    assert_eq!([&report.gaps[0].inside, &line.inside].map(Option::as_deref), [Some(collection); 2]);
}

#[test]
fn a_gap_shorter_than_the_time_between_samples_gets_its_line_from_those_like_it() {
    for seed in 0..10 {
        let program = Program::new().repeat(200, |it| {
            work(it, 17_300 * US);
            it.at("a.py:15 main").sleep(2 * MS);
        });
        let report = program.sampled(seed).report();
        assert_near(idle_at(&report, 15), 199 * 2 * MS);
        assert!(report.gaps.iter().all(|gap| gap.line == Some(15)), "seed {seed}");
        assert!(report.gaps.iter().any(|gap| gap.basis == Some("similar_gaps")));
        assert_eq!((report.idle[0].line, report.idle[0].count), (Some(15), 199));
    }
}

#[test]
fn a_gap_counts_once_for_a_line_that_both_fills_and_ends_it() {
    let program = Program::new().repeat(101, |it| {
        work(it, 7_100 * US);
        it.sleep(2 * MS);
    });
    let report = program.sampled(1).report();
    let rows = report.idle.iter().map(|row| (row.line, row.count, row.max_ns));
    assert_eq!(Vec::from_iter(rows), [(Some(10), 100, report.gaps[0].duration_ns)]);
}

#[test]
fn a_rare_long_gap_lends_its_line_to_no_short_one() {
    let mut step = 0;
    let program = Program::new().repeat(100, |it| {
        work(it, 7_100 * US);
        it.at("a.py:15 main").sleep(MS);
        step += 1;
        if step == 50 {
            it.at("a.py:30 main > lib/io.py:1 save").sleep(2000 * MS);
        }
    });
    let report = program.sampled(1).report();
    assert_eq!(report.gaps[0].line, Some(30));
    assert!(report.gaps[1..].iter().all(|gap| gap.line == Some(15)));
}

#[test]
fn a_tiny_gap_is_not_blamed_on_what_the_samples_around_it_saw() {
    let program = Program::new().repeat(300, |it| {
        it.at("a.py:10 main").launch("work", 7 * MS);
        it.at("a.py:15 main").sleep(7 * MS + 15 * US);
    });
    let report = program.sampled(1).report();
    assert_eq!((idle_at(&report, 15), idle_at(&report, 10)), (0, report.utilization[0].idle_ns));
}

#[test]
fn short_gaps_after_a_sync_are_the_syncs_and_a_long_one_is_what_the_host_ran() {
    let run = |gap_ns, is_sampled| {
        let program = Program::new().repeat(101, |it| {
            it.at("a.py:10 main").launch("work", 61_300 * US);
            it.at("a.py:12 main").sync();
            it.at("a.py:15 main").sleep(gap_ns);
        });
        let report = if is_sampled { program.sampled(1) } else { program }.report();
        let blocked = &report.blocked[0];
        assert_eq!((blocked.line, blocked.idle_ns), (Some(12), report.utilization[0].idle_ns));
        (report.gaps[0].line, report.gaps[0].basis)
    };
    assert_eq!(run(300 * US, true), (Some(12), Some("call")));
    assert_eq!(run(40 * MS, true), (Some(15), Some("samples")));
    assert_eq!(run(40 * MS, false), (Some(12), Some("call")));
}

#[test]
fn a_call_inside_a_gap_gets_exactly_its_own_time() {
    let mut program = Program::new();
    work(&mut program, MS);
    program.at("a.py:14 main").call("cudaFree", 60 * MS);
    program.at("a.py:15 main").sleep(40 * MS);
    work(&mut program, MS);
    let report = program.sampled(1).report();
    assert_eq!([14, 15].map(|line| idle_at(&report, line)), [60 * MS, 40 * MS]);
}

#[test]
fn the_backward_thread_has_the_samples_of_the_thread_that_it_works_for() {
    let mut program = Program::new();
    work(&mut program, MS);
    program.at("a.py:15 main").sleep(80 * MS);
    program.thread = 2;
    program.at("a.py:10 main > (backward)").launch("gradient", MS);
    // A thread that never launches says nothing of the GPU.
    let (span, stack) =
        (Span::between(program.now_ns - 90 * MS, program.now_ns), program.stack("a.py:99 log"));
    let mut bystander = HostSample::new(program.id, span, ThreadId(3), stack);
    bystander.count = 18;
    program.records.push(bystander.into());
    assert_eq!(program.sampled(1).report().gaps[0].line, Some(15));
}

#[test]
fn queued_work_is_not_blamed_on_the_host() {
    let mut program = Program::new();
    program.at("a.py:10 main").launch("first", 5 * MS);
    let origin = program.at("a.py:11 main").call("cudaLaunchKernel", US);
    let late = program.enqueue(origin, program.now_ns + 50 * MS, MS);
    program.records.push(Kernel::new(late, "second").into());
    program.at("a.py:15 main").sleep(80 * MS);
    assert_eq!(program.sampled(1).report().gaps[0].line, Some(11));
}

#[test]
fn time_with_tracing_off_is_no_lines_idle_time() {
    let mut program = Program::new();
    work(&mut program, MS);
    let off = Span::with_duration(program.now_ns, 90 * MS).unwrap();
    program.records.push(Overhead::new(program.id, off, Overhead::TRACING_OFF).into());
    program.at("a.py:15 main").sleep(100 * MS);
    work(&mut program, MS);
    let report = program.sampled(1).report();
    assert_eq!((report.gaps[0].cause, report.gaps[0].line), ("not_traced", None));
    assert_eq!(report.lines.iter().map(|row| row.idle_ns).sum::<i64>(), 0);
}

#[test]
fn a_gaps_ranges_each_get_their_own_lines() {
    let mut program = Program::new();
    work(&mut program, MS);
    program.range("load", |it| it.at(LOADER).sleep(200 * MS));
    program.range("save", |it| it.at("a.py:30 main").sleep(100 * MS));
    work(&mut program, MS);
    let idle = program.sampled(1).report().idle;
    let rows = idle.iter().filter(|row| row.idle_ns > MS).map(|it| (it.range.as_deref(), it.line));
    assert_eq!(Vec::from_iter(rows), [(Some("load"), Some(20)), (Some("save"), Some(30))]);
}

#[test]
fn a_gap_of_minutes_with_ever_changing_stacks_keeps_its_proportions() {
    let mut program = Program::new();
    work(&mut program, MS);
    for (line, rounds) in [(15, 3000), (16, 9000)] {
        for round in 0..rounds {
            program
                .at(&format!("a.py:{line} main > lib/c.py:{} compile", round % 7))
                .sleep(10 * MS);
        }
    }
    work(&mut program, MS);
    let report = program.sampled(1).report();
    assert_near(idle_at(&report, 15), 30_000 * MS);
    assert_near(idle_at(&report, 16), 90_000 * MS);
}

#[test]
fn time_after_the_samples_have_stopped_is_not_given_to_the_last_of_them() {
    let mut program = Program::new();
    work(&mut program, MS);
    program.at("a.py:15 main").sleep(50 * MS);
    let mut program = program.sampled(1);
    program.sleep(1000 * MS);
    work(&mut program, MS);
    let report = program.report();
    assert_near(idle_at(&report, 15), 50 * MS);
    assert_eq!(report.gaps[0].basis, Some("launch"));
}

#[test]
fn only_the_longest_gaps_are_listed_and_a_note_says_so() {
    let name = Name::new("work");
    let kernels = (1..=250_001_i64).map(|index| {
        let span = Span::with_duration(index * MS, 10 + index * 7919 % 250_000).unwrap();
        Kernel::new(Work::new(ProcessId(1), span), &name).into()
    });
    let report = analyze(MemorySource::new(kernels), &[View::Gaps]).unwrap();
    let durations = report.gaps.iter().map(|gap| gap.duration_ns);
    assert!(durations.eq((0..100_000).map(|shorter| MS - 10 - shorter)));
    assert_eq!(report.notes[1], "Of 250,000 gaps, the 100,000 longest are listed.");
}
