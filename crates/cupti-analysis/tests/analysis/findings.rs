//! Each fault gets its finding and no other, and a healthy program gets none.

use cupti_analysis::FindingKind::{self, *};
use cupti_analysis::Report;
use cupti_records::{Limiter, MemoryKind, Occupancy};

use crate::program::{MS, Program, US, report};

const ALL_REDUCE: &str = "ncclDevKernel_AllReduce_Sum_f32_RING_LL";

#[track_caller]
fn assert_finds(report: &Report, kinds: &[FindingKind]) {
    let found: Vec<_> = report.findings.iter().map(|finding| finding.kind).collect();
    assert_eq!(found, kinds, "{:#?}", report.findings);
    let at_stake_ns: i64 = report.findings.iter().map(|finding| finding.at_stake_ns).sum();
    assert!(at_stake_ns <= report.utilization.iter().map(|row| row.span_ns).sum());
}

#[track_caller]
fn assert_near(value: i64, expected: i64) {
    assert!((value - expected).abs() <= expected / 20, "{value} is not near {expected}");
}

fn heavy_step(program: &mut Program) {
    for name in ["forward", "backward", "update"] {
        program.launch(name, 3 * MS);
    }
}

#[test]
fn a_busy_gpu_has_no_findings_though_its_host_waits_all_the_time() {
    let program = Program::new().repeat(20, |it| {
        heavy_step(it);
        it.launch("sm90_xmma_gemm", 9 * MS).occupancy =
            Some(Occupancy::new(0.125, 1, Limiter::Registers));
        it.read_back(MemoryKind::Pageable);
        it.sync();
    });
    assert_finds(&program.report(), &[]);
}

#[test]
fn short_kernels_are_launch_bound_and_their_syncs_are_not_to_blame() {
    let program = Program::new().repeat(10, |it| {
        for _ in 0..150 {
            it.sleep(15 * US);
            it.launch("tiny", 2 * US);
        }
        it.sync();
    });
    let report = program.report();
    assert_finds(&report, &[LaunchBound]);
    assert_near(report.findings[0].at_stake_ns, report.utilization[0].idle_ns);
    assert!(report.findings[0].evidence.contains("idle 90.0%"), "{:?}", report.findings);
}

#[test]
fn a_wait_takes_the_blame_for_the_host_work_that_it_could_have_hidden() {
    type Wait = fn(&mut Program);
    let waits: [(Wait, _); 3] = [
        (Program::sync, BlockingSyncs),
        (|it| it.read_back(MemoryKind::Pageable), PageableCopies),
        (|it| _ = it.call("cudaFree", it.backlog_ns()), Allocations),
    ];
    for (wait, kind) in waits {
        let program = Program::new().repeat(11, |it| {
            heavy_step(it);
            it.range("log", wait);
            it.sleep(4 * MS);
        });
        let report = program.report();
        assert_finds(&report, &[kind]);
        assert_near(report.findings[0].at_stake_ns, 40 * MS);
        assert!(report.findings[0].evidence.contains("in `log`"));
    }
}

#[test]
fn a_gap_longer_than_the_sync_is_split_between_two_findings_and_counted_once() {
    let program = Program::new().repeat(11, |it| {
        heavy_step(it);
        it.sync();
        it.range("load", |it| it.sleep(30 * MS));
    });
    let report = program.report();
    assert_finds(&report, &[HostPauses, BlockingSyncs]);
    assert_near(report.findings[0].at_stake_ns, 210 * MS);
    assert_near(report.findings[1].at_stake_ns, 90 * MS);
    assert!(report.findings[0].evidence.contains("`load`"));
}

#[test]
fn a_sync_on_a_thread_that_launches_nothing_is_not_blamed() {
    let program = Program::new().repeat(10, |it| {
        heavy_step(it);
        it.thread = 2;
        it.call("cudaEventSynchronize", 20 * MS);
        it.thread = 1;
    });
    assert_finds(&program.report(), &[HostPauses]);
}

#[test]
fn a_slow_start_is_no_finding() {
    let mut program = Program::new();
    program.launch("random", MS);
    program.sleep(2000 * MS);
    let report = program.repeat(20, heavy_step).report();
    assert_finds(&report, &[]);
    assert_eq!(
        report.notes,
        ["Findings leave out 2.00 s of start-up, which ends at 2.000011s. After that, the GPU is \
             busy 100.0% of the time."]
    );
}

#[test]
fn evidence_leaves_out_the_start_up_too() {
    let mut program = Program::new();
    program.call("cudaFree", 900 * MS);
    program.launch("load", 500 * MS);
    program.range("set-up", Program::sync);
    program.sleep(2000 * MS);
    let program = program.repeat(10, |it| {
        heavy_step(it);
        it.range("log", Program::sync);
        it.sleep(4 * MS);
    });
    let report = program.report();
    assert_finds(&report, &[BlockingSyncs]);
    let evidence = &report.findings[0].evidence;
    assert!(
        evidence.starts_with("10 calls blocked the host for 90.0 ms") && evidence.contains("`log`"),
        "{evidence}"
    );
}

#[test]
fn a_warm_up_iteration_is_no_finding_even_with_too_few_iterations_to_infer_steps() {
    let run = |slow_round| {
        let mut program = Program::new();
        for (round, name) in
            [0, 1].into_iter().flat_map(|round| ["a", "b", "c"].map(|it| (round, it)))
        {
            program.sleep(if round == slow_round { 500 * MS } else { 0 });
            program.launch(name, MS);
        }
        program.report()
    };
    assert_finds(&run(0), &[]);
    assert_finds(&run(1), &[HostPauses]);
}

#[test]
fn a_small_grid_wastes_only_the_time_that_it_runs_alone() {
    let run = |beside_ns| {
        let program = Program::new().repeat(1, |it| {
            it.launch("scan", 100 * MS).grid = [33, 1, 1];
            it.stream += 1;
            it.launch("wide", beside_ns);
        });
        program.report()
    };
    let report = run(20 * MS);
    assert_finds(&report, &[LowOccupancy]);
    assert_near(report.findings[0].at_stake_ns, 60 * MS);
    assert!(report.findings[0].evidence.contains("33 blocks on 132 SMs"));
    assert_finds(&run(100 * MS), &[]);
}

#[test]
fn low_occupancy_names_its_limiter() {
    let mut program = Program::new();
    program.launch("stencil", MS).occupancy = Some(Occupancy::new(0.125, 1, Limiter::SharedMemory));
    let report = program.report();
    assert_finds(&report, &[LowOccupancy]);
    assert!(report.findings[0].evidence.contains("12.5%, limited by shared memory"));
}

#[test]
fn communication_is_a_finding_unless_compute_hides_it() {
    let run = |stream| {
        let program = Program::new().repeat(10, |it| {
            it.stream = 7;
            heavy_step(it);
            it.stream = stream;
            it.launch(ALL_REDUCE, 3 * MS).grid = [8, 1, 1];
        });
        program.report()
    };
    assert_finds(&run(7), &[ExposedCommunication]);
    assert_eq!(run(7).findings[0].at_stake_ns, 30 * MS);
    assert_finds(&run(8), &[]);
}

#[test]
fn waiting_for_a_late_rank_is_not_counted_as_communication_too() {
    let rank = |rank| {
        let late_ns = if rank == 2 { 6 * MS } else { 0 };
        Program::rank(rank).repeat(10, |it| {
            it.launch("work", 10 * MS + late_ns);
            it.launch(ALL_REDUCE, 8 * MS - late_ns);
        })
    };
    let report = report([0, 1, 2].map(rank));
    assert_finds(&report, &[Straggler, ExposedCommunication]);
    assert_eq!(report.findings[0].headline, "Straggler: rank 2 keeps the others waiting");
    assert_eq!(report.findings[0].at_stake_ns, 2 * 10 * 6 * MS);
    assert_eq!(report.findings[1].at_stake_ns, 3 * 10 * 2 * MS);
}

#[test]
fn a_clock_that_is_off_makes_no_straggler() {
    let rank = |rank| {
        let mut program = Program::rank(rank);
        program.sleep(i64::from(rank) * 5000 * MS);
        program.repeat(10, |it| _ = it.launch(ALL_REDUCE, MS))
    };
    let report = report([0, 1].map(rank));
    assert_finds(&report, &[ExposedCommunication]);
    assert!(report.notes[0].contains("could not be paired"), "{:?}", report.notes);
}

#[test]
fn a_slow_launch_call_is_blamed_on_the_host_even_if_it_began_in_time() {
    let program = Program::new().repeat(1, |it| {
        it.launch("first", 5 * MS);
        let origin = it.call("cudaLaunchKernel", 10 * MS);
        let work = it.enqueue(origin, it.now_ns, MS);
        it.records.push(cupti_records::Kernel::new(work, "first").into());
    });
    assert_finds(&program.report(), &[HostPauses]);
}

#[test]
fn queued_work_that_does_not_start_is_held_back() {
    let program = Program::new().repeat(1, |it| {
        it.launch("first", 5 * MS);
        let origin = it.call("cudaLaunchKernel", US);
        let work = it.enqueue(origin, it.now_ns + 10 * MS, MS);
        it.records.push(cupti_records::Kernel::new(work, "second").into());
    });
    assert_finds(&program.report(), &[HeldBack]);
}
