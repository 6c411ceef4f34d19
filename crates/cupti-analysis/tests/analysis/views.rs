//! Each view's figures, for small programs whose sums are known.

use std::sync::Arc;
use std::time::Duration;

use cupti_analysis::{View, analyze};
use cupti_records::*;

use crate::program::{CALL_NS, LATENCY_NS, MS, Program, START_NS, US, report};

fn name(name: &Option<Name>) -> &str {
    name.as_deref().unwrap_or("")
}

#[test]
fn kernels_have_their_statistics_and_delays() {
    let mut program = Program::new();
    for (name, duration) in [("a", 10), ("a", 20), ("b", 40), ("a", 90)] {
        program.launch(name, duration * US);
    }
    let report = program.report();
    let a = &report.kernels[0];
    assert_eq!((a.name.as_str(), a.count, a.total_ns, a.share), ("a", 3, 120 * US, 0.75));
    assert_eq!((a.min_ns, a.median_ns, a.mean_ns, a.max_ns), (10 * US, 20e3, 40e3, 90 * US));
    assert!((a.spread - 1900_f64.sqrt() / 40.0).abs() < 1e-9);
    assert_eq!((report.delays[0].min_ns, report.delays[0].max_ns), (CALL_NS + LATENCY_NS, 64 * US));
    assert_eq!((report.calls[0].count, report.calls[0].total_ns), (4, 4 * CALL_NS));
    assert_eq!(report.histograms[0].bins.iter().map(|bin| bin.count).sum::<u64>(), 3);
}

#[test]
fn utilization_counts_overlaps_once_and_the_overview_agrees() {
    let mut program = Program::rank(3);
    let work =
        |from, to| Work::new(program.id, Span::between(START_NS + from * MS, START_NS + to * MS));
    let records: [Record; 4] = [
        Kernel::new(work(0, 10), "gemm").into(),
        Kernel::new(work(6, 13), "ncclKernel_AllReduce").into(),
        Memcpy::new(work(12, 15), Direction::HostToDevice, 1).into(),
        Memset::new(work(18, 20), 1).into(),
    ];
    program.records.extend(records);
    let report = program.report();
    let [row] = &report.utilization[..] else { panic!("one GPU") };
    assert_eq!(
        (row.rank, row.span_ns, row.busy_ns, row.idle_ns),
        (Some(3), 20 * MS, 17 * MS, 3 * MS)
    );
    assert_eq!((row.compute_ns, row.communication_ns, row.overlap_ns), (10 * MS, 7 * MS, 4 * MS));
    let lane = &report.overview.lanes[0];
    let series = [&lane.compute_ns, &lane.communication_ns, &lane.transfer_ns];
    assert_eq!(series.map(|it| it.iter().sum::<i64>()), [10 * MS, 3 * MS, 4 * MS]);
}

#[test]
fn processes_share_a_row_only_if_they_share_rank_and_gpu() {
    let process = |id, rank, uuid| {
        let mut program = Program::of(ProcessId(id), rank);
        let Record::Device(device) = &mut program.records[1] else { unreachable!() };
        device.uuid = Some(DeviceUuid([uuid; 16]));
        program.repeat(1, |it| _ = it.launch("work", MS))
    };
    let report = report(
        [(1, None, 1), (2, None, 1), (3, None, 2), (4, Some(0), 1)]
            .map(|(a, b, c)| process(a, b, c)),
    );
    let rows: Vec<_> = report.utilization.iter().map(|row| (row.rank, row.busy_ns)).collect();
    assert_eq!(rows, [(None, MS), (None, MS), (Some(0), MS)]);
}

#[test]
fn gaps_have_a_cause_and_the_range_that_was_open() {
    let mut program = Program::new();
    program.launch("first", 100 * US);
    program.launch("queued", 100 * US);
    let origin = program.call("cudaLaunchKernel", CALL_NS);
    program.stream = 8;
    let work = program.enqueue(origin, program.now_ns + program.backlog_ns() + 2 * US, US);
    program.records.push(Kernel::new(work, "after an event").into());
    program.sleep(program.backlog_ns());
    program.range("load", |it| it.sleep(7 * MS));
    program.range("backward", |it| {
        it.thread = 2;
        it.sleep(2 * MS);
        it.launch("late", US);
        it.sleep(US);
        it.thread = 1;
    });
    let report = program.report();
    let idle = |cause, range| {
        let row = report.idle.iter().find(|row| row.cause == cause && name(&row.range) == range);
        row.map_or(0, |row| row.idle_ns / US)
    };
    assert_eq!([idle("host", "load"), idle("host", "backward")], [7000, 2006]);
    assert_eq!([idle("between_launches", ""), idle("other_stream", "")], [1, 3]);
    assert_eq!(
        report.idle.iter().map(|row| row.idle_ns).sum::<i64>(),
        report.utilization[0].idle_ns
    );
}

#[test]
fn only_pageable_copies_block_an_asynchronous_call() {
    let program = Program::new().repeat(3, |it| {
        it.launch("work", MS);
        it.range("log", |it| {
            it.operator("aten::item", "[]", |it| it.read_back(MemoryKind::Pageable))
        });
        it.read_back(MemoryKind::Pinned);
    });
    let report = program.report();
    let [row] = &report.blocked[..] else { panic!("{:?}", report.blocked) };
    assert_eq!(
        (row.copy.as_deref(), row.count, row.gpu_ns),
        (Some("DtoH pageable"), 3, Some(6 * US))
    );
    assert_eq!(
        (name(&row.range), name(&row.operator), row.blocked_ns / MS),
        ("log", "aten::item", 3)
    );
    let copies: Vec<_> =
        report.copies.iter().map(|it| (it.destination, it.total_bytes, it.blocked_ns)).collect();
    assert_eq!(
        copies,
        [(Some("pageable"), 12_000, Some(row.blocked_ns)), (Some("pinned"), 12_000, None)]
    );
    assert_eq!(report.copies[0].bytes_per_second, Some(2e9));
}

#[test]
fn a_driver_call_within_a_runtime_call_blocks_once() {
    let mut program = Program::new();
    program.call("cudaStreamSynchronize", MS);
    program.sleep(-900 * US);
    program.call("cuStreamSynchronize", 800 * US);
    assert_eq!(program.report().blocked.iter().map(|row| row.blocked_ns).collect::<Vec<_>>(), [MS]);
}

#[test]
fn ranges_get_their_own_and_total_time_through_recursion_and_graphs() {
    let mut program = Program::new();
    program.range("outer", |it| {
        it.launch("own", MS);
        it.range("outer", |it| {
            it.operator("aten::mm", "[[2, 2]]", |it| _ = it.launch("gemm", 2 * MS));
            it.operator("aten::mm", "[[8, 8]]", |it| {
                let origin = it.call("cudaGraphLaunch", CALL_NS);
                for _ in 0..2 {
                    let work = it.enqueue(origin.clone(), it.now_ns, 4 * MS);
                    it.records.push(Kernel::new(work, "node").into());
                }
            });
        });
    });
    let report = program.report();
    let times = |it: &cupti_analysis::RangeRow| {
        (it.count, it.own_gpu_ns / MS, it.total_gpu_ns / MS, it.gpu_operations)
    };
    assert_eq!(report.ranges.iter().map(times).collect::<Vec<_>>(), [(2, 1, 11, 4)]);
    assert_eq!(report.operators.iter().map(times).collect::<Vec<_>>(), [(2, 10, 10, 3)]);
    assert_eq!(report.shapes.iter().map(times).collect::<Vec<_>>(), [(1, 8, 8, 2), (1, 2, 2, 1)]);
    assert_eq!(name(&report.shapes[0].shapes), "[[8, 8]]");
}

#[test]
fn a_marked_step_owns_the_work_that_it_launched_however_late_that_runs() {
    let mut program = Program::new();
    for step in 4..7 {
        program.range(&format!("ProfilerStep#{step}"), |it| _ = it.launch("work", step * MS));
    }
    let report = program.report();
    let steps: Vec<_> =
        report.steps.iter().map(|it| (it.step, it.gpu_busy_ns / MS, it.inferred)).collect();
    assert_eq!(steps, [(4, 4, false), (5, 5, false), (6, 6, false)]);
    assert_eq!((report.ranges[0].name.as_str(), report.ranges[0].count), ("ProfilerStep#N", 3));
}

#[test]
fn steps_are_inferred_where_a_range_called_step_holds_only_the_optimizer() {
    let program = Program::new().repeat(6, |it| {
        for name in ["embed", "attend", "mix", "attend", "mix", "attend", "mix", "loss"] {
            it.launch(name, MS);
        }
        it.range("step", |it| _ = it.launch("adam", MS));
    });
    let report = program.report();
    assert_eq!(report.steps.len(), 6);
    assert!(
        report.steps.iter().all(|it| it.inferred && it.kernels == 9 && it.gpu_busy_ns == 9 * MS)
    );
    assert_eq!(report.steps[2].duration_ns, 9 * (MS + LATENCY_NS));
}

#[test]
fn collectives_are_matched_within_their_group() {
    let rank = |rank: u32| {
        let mut collective = Collective::new("allreduce");
        collective.group_ranks = Some(if rank < 2 { "[0, 1]" } else { "[2, 3]" }.into());
        (collective.group_size, collective.data_type) = (Some(2), Some("BFloat16".into()));
        collective.input_elements = Some(5_000_000);
        let mut program = Program::rank(rank);
        let late_ns = i64::from(rank * rank) * MS;
        program.sleep(late_ns);
        program.launch("nccl", 10 * MS - late_ns).collective = Some(Arc::new(collective));
        program
    };
    let report = report([0, 1, 2, 3].map(rank));
    let rows: Vec<_> =
        report.collectives.iter().map(|it| (it.ranks, it.late_rank, it.late_ns)).collect();
    assert_eq!(rows, [(2, Some(3), Some(5 * MS)), (2, Some(1), Some(MS))]);
    let row = &report.collectives[0];
    assert_eq!((row.size_bytes, row.bus_bytes_per_second), (Some(10_000_000), Some(1e10)));
    let waits: Vec<_> = report.stragglers.iter().map(|it| (it.rank, it.waited_ns / MS)).collect();
    assert_eq!(waits, [(3, 0), (1, 0), (0, 1), (2, 5)]);
}

/// Ten collectives of 1 ms. Rank 1 is 100 µs late for each, and takes 50 µs longer to end it.
fn two_ranks(operation: fn(u32) -> &'static str) -> MemorySource {
    let rank = |rank: u32| {
        let (mut program, rank_us) = (Program::rank(rank), i64::from(rank) * US);
        program.sleep(100 * rank_us);
        program.repeat(10, |program| {
            let collective = Arc::new(Collective::new(operation(rank)));
            program.launch("ncclDevKernel_Generic", MS - 50 * rank_us).collective =
                Some(collective);
            program.sleep(2 * MS - CALL_NS);
        })
    };
    MemorySource::new([0, 1].map(rank).into_iter().flat_map(|program| program.records))
}

#[test]
fn a_cut_between_the_ranks_ends_of_a_collective_shifts_no_pair() {
    let part = select::Selection::new().from(Duration::from_micros(1030));
    let report = analyze(part.apply(two_ranks(|_| "allreduce")), View::ALL).unwrap();
    let late = Vec::from_iter(report.stragglers.iter().map(|it| (it.rank, it.late_ns)));
    assert_eq!(late, [(1, 900 * US), (0, 0)]);
}

#[test]
fn collectives_of_different_operations_make_no_rank_late() {
    let source = two_ranks(|rank| if rank == 0 { "allreduce" } else { "broadcast" });
    let report = analyze(source, View::ALL).unwrap();
    assert!(report.stragglers.is_empty() && report.notes.concat().contains("could not be paired"));
}

#[test]
fn a_stretch_with_tracing_off_is_no_finding() {
    let mut program = Program::new().repeat(50, |program| _ = program.launch("a", MS));
    let off = Span::between(program.now_ns, program.now_ns + 900 * MS);
    program.records.push(Overhead::new(program.id, off, Overhead::TRACING_OFF).into());
    program.sleep(900 * MS);
    let report = program.repeat(50, |program| _ = program.launch("a", MS)).report();
    assert_eq!((report.idle[0].cause, report.idle[0].count), ("not_traced", 1));
    assert_eq!(report.findings, []);
}

#[test]
fn memory_keeps_its_peak_in_few_rows_and_ignores_older_blocks() {
    let mut program = Program::new();
    let mut time_ns = START_NS;
    let mut change = |operation, address, bytes| {
        time_ns += US;
        let mut allocation = Allocation::new(program.id, time_ns, operation, bytes);
        allocation.address = address;
        program.records.push(allocation.into());
    };
    change(MemoryOperation::Allocate, 1, 100);
    change(MemoryOperation::Free, 99, 70);
    for index in 0..5000 {
        change(MemoryOperation::Allocate, 2, if index == 1234 { 900 } else { 10 });
        change(MemoryOperation::Free, 2, 0);
    }
    let rows = program.report().memory;
    assert!((20..=48).contains(&rows.len()));
    assert_eq!(rows.iter().map(|row| row.peak_bytes).max(), Some(1000));
    assert_eq!(rows.last().unwrap().in_use_bytes, 100);
}

#[test]
fn counters_and_stalls_add_up_over_launches() {
    let mut program = Program::new();
    let id = program.id;
    for (value, offset, samples) in [(10.0, 0x70, 60), (30.0, 0x70, 30), (20.0, 0x10, 10)] {
        program
            .records
            .push(CounterValue::new(id, START_NS, "chase".into(), "bytes".into(), value).into());
        let mut stall = StallSample::new(
            id,
            START_NS,
            "chase".into(),
            offset,
            "long_scoreboard".into(),
            samples,
        );
        (stall.file, stall.line) = (Some("/src/chase.cu".into()), Some(12));
        program.records.push(stall.into());
    }
    let report = program.report();
    let (counter, stall) = (&report.counters[0], &report.stalls[0]);
    assert_eq!((counter.count, counter.min, counter.mean, counter.max), (3, 10.0, 20.0, 30.0));
    assert_eq!(
        (stall.offset_bytes, stall.share, stall.source.as_deref()),
        (0x70, 0.9, Some("chase.cu:12"))
    );
}
