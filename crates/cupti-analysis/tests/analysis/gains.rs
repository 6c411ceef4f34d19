//! The gain that a finding predicts matches the gain of the fixed program.

use cupti_analysis::FindingKind::{self, *};
use cupti_analysis::{Finding, Report};
use cupti_records::{Direction, GraphNode, Kernel, Memcpy, MemoryKind, Record};

use crate::program::{MS, Program, US, report};

const STEPS: usize = 20;
const SGEMM: &str = "cutlass_80_simt_sgemm_256x128_8x4_nn_align1";

pub fn steps(mut body: impl FnMut(&mut Program)) -> Program {
    let mut number = 0;
    Program::new().on_card((9, 0)).repeat(STEPS, |it| {
        it.range(&format!("step {number}"), &mut body);
        number += 1;
    })
}

#[track_caller]
pub fn first(report: &Report, kind: FindingKind) -> &Finding {
    assert_eq!(report.findings.first().map(|it| it.kind), Some(kind), "{:#?}", report.findings);
    &report.findings[0]
}

pub fn saved(finding: &Finding) -> f64 {
    1.0 - finding.predicted_step_ns.unwrap() as f64 / finding.step_ns.unwrap() as f64
}

/// Simulates `step` without and with its fix, and compares the difference with the prediction.
#[track_caller]
fn assert_predicts(kind: FindingKind, step: impl Fn(&mut Program, bool)) -> Finding {
    let [before, after] = [false, true].map(|fixed| steps(|it| step(it, fixed)).report());
    let measured = 1.0 - after.utilization[0].span_ns as f64 / before.utilization[0].span_ns as f64;
    let finding = first(&before, kind);
    assert!(measured > 0.1 && (saved(finding) - measured).abs() < 0.05, "{measured}: {finding:#?}");
    finding.clone()
}

impl Program {
    pub fn on_card(mut self, compute_capability: (u32, u32)) -> Self {
        let Record::Device(device) = &mut self.records[1] else { unreachable!() };
        device.compute_capability = compute_capability;
        self
    }

    /// Copies to the GPU. From pageable memory, the call returns when the copy has ended.
    pub fn upload(&mut self, memory: MemoryKind, bytes: u64, duration_ns: i64) {
        let blocked_ns =
            if memory == MemoryKind::Pageable { self.backlog_ns() + duration_ns } else { 0 };
        let start_ns = self.now_ns;
        let origin = self.call("cudaMemcpyAsync", blocked_ns + 5 * US);
        let work = self.enqueue(origin, start_ns, duration_ns);
        let mut copy = Memcpy::new(work, Direction::HostToDevice, bytes);
        (copy.source, copy.destination) = (memory, MemoryKind::Device);
        self.records.push(copy.into());
    }

    fn item(&mut self) {
        self.read_back(MemoryKind::Pinned);
        self.call("cudaStreamSynchronize", self.backlog_ns() + 3 * US);
    }

    /// Replays a graph of `nodes` kernels, in a call that takes `call_ns`.
    fn replay(&mut self, call_ns: i64, nodes: u64, duration_ns: i64) {
        let origin = self.call("cudaGraphLaunch", call_ns);
        for node in 0..nodes {
            let mut work = self.enqueue(origin.clone(), self.now_ns, duration_ns);
            work.graph = Some(GraphNode { graph: 1, node });
            self.records.push(Kernel::new(work, "node").into());
        }
    }
}

#[test]
fn without_its_sync_a_host_prepares_the_next_step_meanwhile() {
    let finding = assert_predicts(BlockingSyncs, |it, fixed| {
        it.sleep(4 * MS);
        it.launch("work", 10 * MS);
        if !fixed {
            it.range("log", Program::sync);
        }
    });
    assert_eq!(finding.call.as_deref(), Some("cudaDeviceSynchronize"));
    assert_eq!(finding.range.as_deref(), Some("log"));
    assert!((finding.step_ns.unwrap() - 14 * MS).abs() < 100 * US, "{finding:?}");
}

#[test]
fn hundreds_of_short_syncs_are_not_launch_bound() {
    let finding = assert_predicts(BlockingSyncs, |it, fixed| {
        it.at("train.py:10 step");
        for _ in 0..200 {
            it.sleep(55 * US);
            it.launch("layer", 40 * US);
        }
        it.at("train.py:51 log_norms");
        for _ in 0..if fixed { 1 } else { 150 } {
            it.sleep(20 * US);
            it.launch("norm", 2 * US);
            it.item();
        }
    });
    assert_eq!(finding.line, Some(51));
    assert!(finding.headline.contains("150 a step"), "{finding:?}");
}

#[test]
fn syncs_around_every_layer_are_one_finding_however_the_steps_are_cut() {
    let layer = |it: &mut Program| {
        it.at("hooks.py:20 start").sync();
        it.sleep(40 * US);
        it.at("train.py:45 main").launch("layer", 50 * US);
        it.at("hooks.py:24 stop").sync();
    };
    let report = steps(|it| (0..4).for_each(|_| layer(it))).report();
    let finding = first(&report, BlockingSyncs);
    assert!(
        finding.evidence.contains("go too, at hooks.py:20") && saved(finding) > 0.4,
        "{finding:?}"
    );
    assert!(finding.line == Some(24) && finding.next_step.contains("record events"), "{finding:?}");
}

#[test]
fn a_small_pageable_read_is_a_sync_of_its_line() {
    let finding = assert_predicts(BlockingSyncs, |it, fixed| {
        it.sleep(4 * MS);
        it.at("train.py:10 step").launch("work", 10 * MS);
        if !fixed {
            it.at("train.py:20 step").read_back(MemoryKind::Pageable);
            it.call("cudaStreamSynchronize", 3 * US);
        }
    });
    assert_eq!(finding.line, Some(20));
}

#[test]
fn a_fix_includes_the_next_line_if_the_wait_would_only_move_there() {
    let finding = assert_predicts(BlockingSyncs, |it, fixed| {
        it.sleep(4 * MS);
        it.at("train.py:10 step").launch("work", 10 * MS);
        if !fixed {
            it.at("train.py:20 step").item();
            it.at("train.py:30 step").launch("accuracy", 10 * US);
            it.item();
        }
    });
    assert!(
        finding.line == Some(20) && finding.evidence.contains("go too, at train.py:30."),
        "{finding:?}"
    );
}

#[test]
fn a_pinned_batch_is_still_copied_but_faster() {
    assert_predicts(PageableCopies, |it, fixed| {
        let (memory, duration_ns) =
            if fixed { (MemoryKind::Pinned, 2 * MS) } else { (MemoryKind::Pageable, 10 * MS) };
        it.upload(memory, 100_000_000, duration_ns);
        if !fixed {
            it.call("cudaStreamSynchronize", 3 * US);
        }
        it.launch("work", 10 * MS);
    });
}

#[test]
fn copies_that_nothing_overlaps_bound_the_step() {
    let step = |compute_ns| {
        move |it: &mut Program, fixed: bool| {
            if !fixed {
                it.upload(MemoryKind::Pinned, 200_000_000, 4 * MS);
            }
            it.launch("work", compute_ns);
        }
    };
    assert!(assert_predicts(TransferBound, step(6 * MS)).next_step.contains("second stream while"));
    let overlapped = assert_predicts(TransferBound, |it, fixed| {
        it.stream = if fixed { 8 } else { 7 };
        it.upload(MemoryKind::Pinned, 200_000_000, 4 * MS);
        it.stream = 7;
        it.launch("work", 3 * MS);
    });
    assert!(overlapped.next_step.contains("second stream while"));
    assert!(assert_predicts(TransferBound, step(MS)).next_step.starts_with("Move less"));
}

#[test]
fn faster_kernels_gain_only_until_the_host_is_the_limit() {
    let step = |host_ns| {
        move |it: &mut Program, fixed: bool| {
            for _ in 0..10 {
                it.sleep(host_ns);
                it.launch(SGEMM, if fixed { 340 * US } else { 2 * MS });
            }
        }
    };
    assert!(saved(&assert_predicts(SlowMatmul, step(10 * US))) > 0.8);
    assert!(saved(&assert_predicts(SlowMatmul, step(MS))) < 0.55);
    let report = steps(|it| step(2500 * US)(it, false)).report();
    assert!(report.findings.iter().all(|it| it.kind != SlowMatmul), "{:#?}", report.findings);
}

#[test]
fn a_host_in_an_untraced_wait_is_not_taken_to_be_the_limit() {
    assert_predicts(SlowMatmul, |it, fixed| {
        (0..10).for_each(|_| _ = it.launch(SGEMM, if fixed { 340 * US } else { 2 * MS }));
        it.sleep(it.backlog_ns() + 200 * US);
    });
}

#[test]
fn a_host_that_waits_for_room_in_the_queue_is_not_taken_to_be_the_limit() {
    assert_predicts(SlowMatmul, |it, fixed| {
        let duration_ns = if fixed { 340 * US } else { 2 * MS };
        for _ in 0..200 {
            let wait_ns = (it.backlog_ns() - 1000 * duration_ns).max(0);
            let origin = it.call("cudaLaunchKernel", wait_ns + 5 * US);
            let work = it.enqueue(origin, it.now_ns, duration_ns);
            it.records.push(Kernel::new(work, SGEMM).into());
        }
    });
}

#[test]
fn the_tracers_cost_is_left_out_of_the_step_time() {
    let program = steps(|it| {
        for _ in 0..100 {
            it.sleep(15 * US);
            it.launch("tiny", 4 * US);
        }
        it.sync();
    });
    let report = program.report();
    let finding = first(&report, LaunchBound);
    // 17% of each 20 µs is the tracer's, and a graph leaves 0.4 µs between kernels.
    assert!((finding.step_ns.unwrap() - 1670 * US).abs() < 20 * US, "{finding:?}");
    assert!((finding.predicted_step_ns.unwrap() - 460 * US).abs() < 20 * US, "{finding:?}");
    let sentence = "A step takes 2.01 ms in the trace, and an estimated 1.67 ms untraced.";
    assert!(finding.evidence.ends_with(sentence), "{finding:?}");
}

#[test]
fn the_untraced_step_time_is_not_mentioned_if_tracing_hardly_slows_it() {
    let report = steps(|it| _ = it.launch(SGEMM, 5 * MS)).report();
    assert!(!first(&report, SlowMatmul).evidence.contains("untraced"), "{:?}", report.findings);
}

#[test]
fn graph_launches_that_tracing_slows_are_no_finding() {
    let report = steps(|it| {
        it.replay(400 * US, 200, 5 * US);
        it.sync();
    })
    .report();
    assert_eq!(report.findings, []);
    assert!(report.notes.iter().any(|note| note.contains("--graph-nodes")), "{:?}", report.notes);
}

#[test]
fn a_program_that_replays_graphs_is_not_advised_to_use_them() {
    let between_replays = steps(|it| {
        for _ in 0..10 {
            it.sleep(300 * US);
            it.replay(10 * US, 20, 4 * US);
        }
    });
    for program in [between_replays, steps(|it| it.replay(10 * US, 500, US))] {
        let report = program.report();
        let finding = first(&report, LaunchBound);
        assert!(!finding.next_step.contains("graph"), "{finding:?}");
    }
}

#[test]
fn with_no_steps_there_is_no_prediction() {
    let mut program = Program::new().on_card((9, 0));
    program.launch(SGEMM, 50 * MS);
    let report = program.report();
    let finding = first(&report, SlowMatmul);
    assert_eq!((finding.step_ns, finding.predicted_step_ns), (None, None));
}

#[test]
fn a_ranks_predicted_gain_is_limited_by_what_the_other_ranks_can_gain() {
    let run = |healthy_ns| {
        report([0, 1].map(|rank| {
            Program::rank(rank).on_card((9, 0)).repeat(STEPS, |it| {
                let (name, own_ns) =
                    if rank == 1 { (SGEMM, 9 * MS) } else { ("healthy", healthy_ns) };
                it.launch(name, own_ns);
                it.launch("ncclDevKernel_AllReduce_Sum_f32_RING_LL", 9200 * US - own_ns);
            })
        }))
    };
    let slow_matmul =
        |report: &Report| report.findings.iter().find(|it| it.kind == SlowMatmul).cloned();
    assert_eq!(slow_matmul(&run(8900 * US)), None);
    let finding = slow_matmul(&run(6 * MS)).unwrap();
    assert!((saved(&finding) - 3.0 / 9.2).abs() < 0.02 && finding.rank == Some(1), "{finding:?}");
}

#[test]
fn a_sync_does_not_gain_the_time_for_which_work_is_held_back() {
    let program = steps(|it| {
        it.sleep(3 * MS);
        let origin = it.call("cudaLaunchKernel", 5 * US);
        let work = it.enqueue(origin, it.now_ns + 4 * MS, MS);
        it.records.push(Kernel::new(work, "work").into());
        it.sync();
    });
    let report = program.report();
    let syncs = report.findings.iter().find(|it| it.kind == BlockingSyncs).unwrap();
    assert!((saved(syncs) - 3.0 / 8.0).abs() < 0.03, "{syncs:?}");
}

#[test]
fn a_graph_is_known_by_its_launch_where_nodes_are_not_marked() {
    let mut program = steps(|it| it.replay(10 * US, 500, US));
    for record in &mut program.records {
        if let Record::Kernel(kernel) = record {
            kernel.work.graph = None;
        }
    }
    assert!(!first(&program.report(), LaunchBound).next_step.contains("graph"));
}

#[test]
fn fixing_the_syncs_of_a_per_image_loop_removes_its_launches_too() {
    let finding = assert_predicts(BlockingSyncs, |it, fixed| {
        it.at("detect.py:10 main").launch("model", 2 * MS);
        for _ in 0..if fixed { 1 } else { 60 } {
            it.at("detect.py:20 main");
            for _ in 0..6 {
                it.sleep(20 * US);
                it.launch("select", US);
            }
            it.item();
        }
    });
    assert_eq!(finding.line, Some(20));
}

#[test]
fn our_tracers_cost_is_not_counted_as_wasted_time() {
    let share = |tracer: &str| {
        let mut program = steps(|it| {
            for _ in 0..100 {
                it.sleep(15 * US);
                it.launch("small", 9 * US);
            }
        });
        let Record::Process(process) = &mut program.records[0] else { unreachable!() };
        process.tracer = Some(tracer.into());
        first(&program.report(), LaunchBound).share
    };
    // A third of each 20 µs is ours, and 9 µs of the rest is work.
    assert!((share("other") - 0.55).abs() < 0.01 && (share("cuscope 0.1.0") - 0.33).abs() < 0.01);
}
