//! Mapped memory, green contexts, and graphs that begin on the host.

use cupti_analysis::FindingKind;
use cupti_records::*;

use crate::program::{MS, Program, US};

#[test]
fn expandable_segments_are_allocations_and_are_counted_once() {
    const SEGMENT: u64 = 1 << 30;
    let each_segment = |program: &mut Program, name, operation, mapping| {
        for address in (1..=4).map(|index| index * SEGMENT) {
            let mut block = Allocation::new(program.id, program.now_ns, operation, SEGMENT);
            (block.address, block.origin) = (address, program.call(name, 100 * US));
            program.records.push(block.into());
            program.call(mapping, 2 * MS);
        }
    };
    let program = Program::new().repeat(30, |program| {
        each_segment(program, "cuMemCreate", MemoryOperation::Allocate, "cuMemMap");
        program.call("cuMemSetAccess", 5 * MS);
        program.launch("fill", MS);
        each_segment(program, "cuMemRelease", MemoryOperation::Free, "cuMemUnmap");
    });
    let report = program.report();
    let findings = Vec::from_iter(report.findings.iter().map(|finding| finding.kind));
    assert_eq!(findings, [FindingKind::Allocations]);
    assert!(report.findings[0].at_stake_ns <= report.utilization[0].span_ns);
    let mut calls = Vec::from_iter(report.blocked.iter().map(|row| row.call.as_str()));
    calls.sort_unstable();
    assert_eq!(calls, ["cuMemCreate", "cuMemMap", "cuMemRelease", "cuMemSetAccess", "cuMemUnmap"]);
    assert_eq!(report.memory.iter().map(|row| row.peak_bytes).max(), Some(4 * SEGMENT));
}

#[test]
fn a_grid_is_judged_by_the_multiprocessors_of_its_green_context() {
    for (context, blocks, multiprocessors, underfills) in
        [(2, 16, 16, false), (2, 4, 16, true), (1, 16, 132, true)]
    {
        let mut program = Program::new().repeat(20, |program| {
            let kernel = program.launch("k", MS);
            (kernel.grid, kernel.work.context) = ([blocks, 1, 1], context);
        });
        let mut green = Context::new(program.id, 2, 0);
        green.multiprocessors = Some(16);
        program.records.push(green.into());
        let row = &program.report().occupancy[0];
        assert_eq!((row.multiprocessors, row.unused_ns > 0), (Some(multiprocessors), underfills));
    }
}

#[test]
fn a_graph_that_begins_on_the_host_adds_no_gpu() {
    let replay = |program: &mut Program| {
        let origin = program.call("cuGraphLaunch", US);
        let mut work = program.enqueue(origin, program.now_ns, MS);
        work.device = GraphRun::ON_HOST;
        program.records.push(GraphRun::new(work, 1).into());
    };
    let mut program = Program::new().repeat(3, replay);
    program.records.push(Context::new(program.id, 1, 0).into());
    program.records.push(Stream::new(program.id, 7, 1).into());
    let report = program.report();
    let gpus = Vec::from_iter(report.utilization.iter().map(|row| (row.device, row.busy_ns)));
    assert_eq!(gpus, [(0, 3 * MS)]);

    let unplaced = Program::new().repeat(3, replay).report();
    assert_eq!((unplaced.utilization.len(), unplaced.losses[0].count), (0, Some(3)));
}
