//! Findings, allocations, unfinished work and stuck threads name their lines.

use cupti_analysis::FindingKind::{self, *};
use cupti_analysis::{Finding, Report, View, analyze};
use cupti_records::select::Selection;
use cupti_records::*;

use crate::program::{MS, Program, US, report};

const ALL_REDUCE: &str = "ncclDevKernel_AllReduce_Sum_f32_RING_LL";

#[track_caller]
fn finding(report: &Report, kind: FindingKind) -> &Finding {
    report.findings.iter().find(|finding| finding.kind == kind).expect("a finding of that kind")
}

#[test]
fn every_kind_of_finding_on_one_gpu_names_the_line_of_the_mistake() {
    type Mistake = fn(&mut Program);
    let mistakes: [(FindingKind, Mistake); 8] = [
        (LaunchBound, |it| {
            it.sleep(it.backlog_ns());
            (0..1000).for_each(|_| _ = it.launch("tiny", US));
        }),
        (HostPauses, |it| it.sleep(30 * MS)),
        (BlockingSyncs, Program::sync),
        (PageableCopies, |it| it.upload(MemoryKind::Pageable, 1 << 24, 2 * MS)),
        (Allocations, |it| _ = it.call("cudaFree", it.backlog_ns())),
        (LowOccupancy, |it| it.launch("scan", 9 * MS).grid = [2, 1, 1]),
        (ExposedCommunication, |it| _ = it.launch(ALL_REDUCE, 9 * MS)),
        (HeldBack, |it| {
            let origin = it.call("cudaLaunchKernel", US);
            let work = it.enqueue(origin, it.now_ns + it.backlog_ns() + 9 * MS, US);
            it.records.push(Kernel::new(work, "late").into());
        }),
    ];
    for (kind, mistake) in mistakes {
        let program = Program::new().repeat(20, |it| {
            it.at("a.py:10 main").launch("work", 5 * MS);
            mistake(it.at("a.py:11 main > util.py:51 helper"));
            it.at("a.py:12 main").sleep(800 * US);
        });
        let report = program.sampled(1).report();
        let it = finding(&report, kind);
        let texts = [&it.file, &it.function, &it.source].map(|text| text.as_deref());
        assert_eq!(texts, ["/job/util.py", "helper", "line_51()"].map(Some), "{it:?}");
        assert!(it.line == Some(51) && it.evidence.contains("at util.py:51"), "{it:?}");
        let words = format!("{} {}", it.evidence, it.next_step);
        assert!(!words.contains("NVTX") && !words.contains("Profile the host"), "{words}");
    }
}

#[test]
fn a_finding_spread_over_many_lines_names_none_and_lists_the_largest() {
    let program = Program::new().repeat(20, |it| {
        for (line, gap_ns) in [(1, 80 * MS), (2, 70 * MS), (3, 50 * MS)] {
            it.at("a.py:10 main").launch("work", US);
            it.at(&format!("a.py:{line} main")).sleep(gap_ns);
        }
    });
    let report = program.sampled(1).report();
    let it = finding(&report, HostPauses);
    assert_eq!((&it.file, it.line, &it.function), (&None, None, &None));
    assert!(it.evidence.contains("led by a.py:1 (40.") && it.evidence.contains("a.py:3"), "{it:?}");
}

#[test]
fn without_samples_the_cause_of_a_host_gap_is_said_to_be_before_its_line() {
    let program = Program::new().repeat(20, |it| {
        it.at("a.py:10 main").launch("work", MS);
        it.sleep(30 * MS);
    });
    let report = program.report();
    let it = finding(&report, HostPauses);
    assert!(it.line == Some(10) && it.evidence.ends_with("the code before that."), "{it:?}");
}

#[test]
fn a_finding_does_not_name_a_line_from_start_up() {
    let mut program = Program::new();
    program.at("a.py:1 main").launch("random", MS);
    program.at("a.py:2 main").sleep(5000 * MS);
    let program = program.repeat(20, |it| {
        it.at("a.py:10 main").launch("forward", MS);
        it.launch("backward", MS);
        it.at("a.py:15 main").sleep(30 * MS);
    });
    let report = program.sampled(1).report();
    assert_eq!((report.lines[0].line, finding(&report, HostPauses).line), (Some(2), Some(15)));
    let later = Vec::from_iter(report.lines_after_start_up.iter().map(|row| row.line));
    assert_eq!(later, [Some(15), Some(10), Some(1)]);
}

#[test]
fn allocations_are_blamed_on_the_line_that_empties_the_cache() {
    let line = |function: &str| {
        let program = Program::new().repeat(20, |it| {
            it.at("a.py:10 main").call("cuMemAlloc", 8 * MS);
            it.launch("work", US);
            it.at(&format!("a.py:12 main > lib/memory.py:1 {function}")).call("cuMemFree", 2 * MS);
        });
        finding(&program.sampled(1).report(), Allocations).line
    };
    assert_eq!(["empty_cache", "release"].map(line), [Some(12), Some(10)]);
}

#[test]
fn a_blocking_sync_also_says_what_the_host_ran_while_the_gpu_idled() {
    let program = Program::new().repeat(20, |it| {
        it.at("a.py:10 main").launch("work", 50 * MS);
        it.at("a.py:12 main").sync();
        it.at("a.py:15 main > lib/io.py:1 save").sleep(30 * MS);
    });
    let report = program.sampled(1).report();
    let it = finding(&report, BlockingSyncs);
    assert_eq!(it.line, Some(12));
    assert!(it.evidence.ends_with("mostly at a.py:15, inside `save`."), "{it:?}");
}

#[test]
fn a_straggler_names_the_host_line_or_the_launch_that_holds_it_up() {
    let line = |is_host_late: bool| {
        let rank = |rank| {
            let late_ns = if rank == 2 { 30 * MS } else { 0 };
            let program = Program::rank(rank).repeat(10, |it| {
                it.at("a.py:10 main").launch("work", MS + if is_host_late { 0 } else { late_ns });
                it.at("a.py:15 main").sleep(MS + late_ns);
                it.at("a.py:16 main").launch(ALL_REDUCE, 32 * MS - late_ns);
                it.sleep(it.backlog_ns());
            });
            program.sampled(1)
        };
        finding(&report([0, 1, 2].map(rank)), Straggler).line
    };
    assert_eq!([true, false].map(line), [Some(15), Some(10)]);
}

#[test]
fn a_stretch_of_memory_names_the_line_that_allocated_most() {
    let mut program = Program::new();
    for (address, (line, bytes)) in (1..).zip([(1, 300), (2, 500), (1, 300)]) {
        let mut it = Allocation::new(program.id, program.now_ns, MemoryOperation::Allocate, bytes);
        it.address = address;
        it.origin.stack = Some(program.stack(&format!("a.py:{line} main")));
        program.records.push(it.into());
    }
    let rows = program.report().memory;
    assert_eq!(Vec::from_iter(rows.iter().map(|it| (it.in_use_bytes, it.line))), [(1100, Some(1))]);
}

fn hung(ending: Option<Ending>, tracer: &str) -> Vec<Record> {
    let mut program = Program::new();
    let Record::Process(process) = &mut program.records[0] else { unreachable!() };
    process.tracer = Some(tracer.into());
    let (span, stack) =
        (Span::with_duration(program.now_ns, MS).unwrap(), program.stack("a.py:99 f"));
    program.records.push(HostSample::new(program.id, span, ThreadId(2), stack).into());
    program.at("a.py:10 main").launch("work", MS);
    program.sleep(100 * MS);
    program.at("a.py:15 main > lib/queue.py:8 Queue.get").sleep(9000 * MS);
    let end = ending.map(|ending| ProcessEnd::new(program.id, program.now_ns, ending).into());
    program.records.extend(end);
    program.sampled(1).records
}

#[test]
fn a_killed_or_running_process_says_where_its_living_threads_were() {
    let threads = |ending, tracer, selection: Selection| {
        let source = selection.apply(MemorySource::new(hung(ending, tracer)));
        let rows = analyze(source, &[View::Unfinished]).unwrap().unfinished.into_iter();
        Vec::from_iter(rows.map(|it| (it.kind, it.thread, it.line, it.name, it.innermost_line)))
    };
    let stuck = [("thread", Some(1), Some(15), Some("Queue.get".into()), Some(8))];
    for ending in [Some(Ending::Signalled), Some(Ending::Unknown), None] {
        assert_eq!(threads(ending, "cuscope 0.1.0", Selection::new()), stuck);
    }
    assert_eq!(threads(Some(Ending::Exited), "cuscope 0.1.0", Selection::new()), []);
    assert_eq!(threads(None, "torch.profiler", Selection::new()), []);
    let beginning = Selection::new().until(std::time::Duration::from_millis(50));
    assert_eq!(threads(Some(Ending::Signalled), "cuscope 0.1.0", beginning), []);
}

#[test]
fn unfinished_work_names_the_line_that_launched_it() {
    let mut program = Program::new();
    let mut spin = Unfinished::new(program.id, program.now_ns + MS, Kind::Kernel);
    spin.origin = program.at("a.py:10 main").call("cuLaunchKernel", US);
    program.records.push(spin.into());
    assert_eq!(program.report().unfinished[0].line, Some(10));
}
