//! `Query::with_detail`: the breakdowns of rows, and the time windows with their events.

use cupti_analysis::detail::{Detail, Event, EventKind, Place, Purpose, Window};
use cupti_analysis::{FindingKind, Query, ReadOnce, Report, View};
use cupti_records::select::Selection;
use cupti_records::{Ending, MemoryKind, MemorySource};

use crate::job::{ALL_REDUCE, Job, WORLD, run};
use crate::program::{MS, Program, US};

fn query() -> Query {
    Query::new(View::ALL).with_detail()
}

fn detail(report: &Report) -> &Detail {
    report.detail.as_ref().unwrap()
}

fn work(window: &Window) -> impl Iterator<Item = &Event> {
    let streams = window.lanes.iter().filter(|lane| matches!(lane.place, Place::Stream(..)));
    streams.flat_map(|lane| &lane.events)
}

/// A second of start-up, and then 20 steps that each wait for data, step 11 for longest.
fn training() -> Program {
    let mut program = Program::new();
    program.at("train.py:2 main").launch("init", MS);
    program.sleep(1000 * MS);
    for step in 0..20 {
        program.range(&format!("step {step}"), |it| {
            it.at("train.py:5 main > data.py:9 load").sleep(if step == 11 {
                15 * MS
            } else {
                12 * MS
            });
            it.range("forward", |it| {
                it.at("train.py:6 main").launch("gemm", 3 * MS + step * US);
                it.at("train.py:7 main").launch("gemm", MS);
            });
            it.at("train.py:8 main").read_back(MemoryKind::Pageable);
        });
    }
    program.sampled(1)
}

#[test]
fn a_typical_step_has_all_its_work_with_its_lines() {
    let report = run(query(), training().records);
    let (detail, window) = (detail(&report), &detail(&report).windows[0]);
    let Purpose::TypicalStep(index) = window.purpose else { panic!("{:?}", window.purpose) };
    let step = &report.steps[index];
    assert_eq!(step.duration_ns, report.steady_state.as_ref().unwrap().steps[0].median_ns);
    let own =
        work(window).filter(|it| (0..step.duration_ns).contains(&(it.offset_ns - step.offset_ns)));
    let own =
        own.map(|it| (it.name.as_str(), detail.line(it.stack.unwrap()).unwrap().line.unwrap()));
    assert_eq!(Vec::from_iter(own), [("gemm", 6), ("gemm", 7), ("memcpy DtoH", 8)]);
    let places = Vec::from_iter(window.lanes.iter().map(|lane| lane.place));
    assert_eq!(places, [Place::Stream(0, 7), Place::Ranges(1), Place::Stacks(1), Place::Calls(1)]);
}

#[test]
fn the_gaps_of_the_steady_state_come_before_a_longer_one_of_the_start_up() {
    let report = run(query(), training().records);
    let gaps = Vec::from_iter(detail(&report).windows.iter().filter_map(|it| match it.purpose {
        Purpose::Gap(index) => Some((report.gaps[index].duration_ns / MS, it.is_steady)),
        _ => None,
    }));
    assert_eq!(gaps[..2], [(15, true), (12, true)]);
    assert_eq!(gaps[10], (1011, false));

    assert_eq!(report.findings[0].kind, FindingKind::HostPauses);
    let window = &detail(&report).windows[detail(&report).windows_of_findings[0].unwrap()];
    let Purpose::Gap(index) = window.purpose else { panic!("{:?}", window.purpose) };
    let gap = &report.gaps[index];
    assert_eq!((gap.duration_ns / MS, gap.line), (15, Some(9)));
    assert!(work(window).any(|it| it.end_offset_ns() == gap.offset_ns && it.name == gap.before));
    assert!(work(window).any(|it| it.offset_ns == gap.offset_ns + gap.duration_ns));
}

#[test]
fn each_row_adds_up_from_its_bins_and_its_lines() {
    let report = run(query(), training().records);
    let parts = |view, name: &str| {
        let mut all = detail(&report).breakdowns.iter();
        let own = all.find(|it| it.view == view && it.histogram.name == name).unwrap();
        let lines = Vec::from_iter(own.lines.iter().map(|it| it.line.line.unwrap()));
        let count: u64 = own.histogram.bins.iter().map(|bin| bin.count).sum();
        (count, own.lines.iter().map(|it| it.time_ns).sum::<i64>(), lines)
    };
    let gemm_ns = report.kernels[0].total_ns;
    assert_eq!(parts(View::Kernels, "gemm"), (40, gemm_ns, vec![6, 7]));
    assert_eq!(parts(View::Ranges, "forward"), (20, gemm_ns, vec![6, 7]));
    assert_eq!(parts(View::Ranges, "step N"), (20, gemm_ns + 40 * US, vec![6, 7, 8]));
    assert_eq!(parts(View::Copies, "copy DtoH device pageable"), (20, 40 * US, vec![8]));
    assert_eq!(parts(View::Calls, "cudaMemcpyAsync"), (20, report.calls[0].total_ns, vec![8]));

    let by_range = &detail(&report).by_range;
    let forward = by_range.iter().find(|it| it.name == "gemm").unwrap();
    assert_eq!(
        (&forward.ranges[..], forward.gpu_ns),
        (&["step N".into(), "forward".into()][..], gemm_ns)
    );
    let steady = detail(&report).steady.as_ref().unwrap();
    let idle_ns: i64 = steady.stacks.rows.iter().map(|row| row.idle_ns).sum();
    assert_eq!((steady.kernels.len(), steady.gaps[0].duration_ns / MS), (1, 15));
    assert_eq!(idle_ns, report.steady_state.as_ref().unwrap().utilization[0].idle_ns);
}

#[test]
fn detail_changes_no_view_and_no_finding() {
    let [with, without] = [query(), Query::new(View::ALL)].map(|it| run(it, training().records));
    assert_eq!(serde_json::to_value(with).unwrap(), serde_json::to_value(without).unwrap());
}

#[test]
fn crowded_work_is_merged_and_none_is_lost() {
    let report =
        run(query(), Program::new().repeat(3000, |it| _ = it.launch("add", 3 * US)).records);
    let mut window =
        detail(&report).windows.iter().max_by_key(|it| work(it).count()).unwrap().clone();
    let extent = |it: &Window| {
        let count: u64 = work(it).map(|it| it.count).sum();
        (work(it).next().unwrap().offset_ns, work(it).last().unwrap().end_offset_ns(), count)
    };
    let before = extent(&window);
    assert!(before.2 > 20 && window.gpu_resolution_ns == 0);
    window.coarsen(20);
    assert!((5..=20).contains(&work(&window).count()));
    assert!(work(&window).any(|it| it.kind == EventKind::Merged && it.name == "add"));
    assert_eq!(extent(&window), before);
    assert!(window.gpu_resolution_ns > 3 * US && window.host_resolution_ns > 5 * US);
}

#[test]
fn a_straggler_among_many_ranks_is_in_its_window() {
    let mut job = Job::new(16).train(12, |rank, it| {
        if rank == 13 {
            it.at("train.py:5 load").sleep(20 * MS);
        }
    });
    let report = run(query(), job.records());
    assert_eq!(report.findings[0].rank, Some(13));
    let window = &detail(&report).windows[detail(&report).windows_of_findings[0].unwrap()];
    assert!(matches!(window.purpose, Purpose::LateCollective(_)));
    assert_eq!((window.lanes[0].rank, window.other_ranks), (Some(13), 12));
    assert!(work(window).any(|it| it.kind == EventKind::Communication && it.duration_ns > 19 * MS));
}

#[test]
fn a_hang_is_shown_until_the_trace_ends() {
    let mut job = Job::new(8).train(10, |_, _| {});
    (0..8).filter(|rank| *rank != 6).for_each(|rank| _ = job.issue_all_reduce(rank, WORLD));
    job.rank(6).at("train.py:47 save");
    job.wait(30_000 * MS);
    job.end_all(Ending::Signalled, Some(9));
    let report = run(query(), job.records());
    assert_eq!(report.findings[0].kind, FindingKind::Hang);
    let (detail, window) = (detail(&report), &detail(&report).windows[0]);
    assert_eq!((window.purpose, detail.windows_of_findings[0]), (Purpose::End, Some(0)));
    assert!(window.duration_ns > 30_000 * MS && work(window).next().is_some());
    let own =
        window.lanes.iter().find(|it| (it.rank, it.place) == (Some(6), Place::Stacks(1))).unwrap();
    assert_eq!(detail.line(own.events.last().unwrap().stack.unwrap()).unwrap().line, Some(47));
}

#[test]
fn the_overview_has_the_communication_that_compute_hides() {
    let program = Program::new().repeat(10, |it| {
        it.stream = 7;
        it.launch("gemm", 3 * MS);
        it.stream = 20;
        it.launch(ALL_REDUCE, 2 * MS);
        it.sync();
    });
    let report = program.report();
    assert_eq!(report.overview.lanes[0].overlap_ns.iter().sum::<i64>(), 20 * MS);
    assert_eq!(report.overview.lanes[0].communication_ns.iter().sum::<i64>(), 0);
}

#[test]
fn a_selection_of_kernels_has_no_gaps_and_no_busy_share() {
    let query = query().select(Selection::new().kernel(|name| name == "gemm"));
    let report = run(query, training().records);
    assert!(detail(&report).windows.iter().all(|it| matches!(it.purpose, Purpose::TypicalStep(_))));
    assert!(
        report.headline().contains("the selected work runs for 80.2 ms"),
        "{}",
        report.headline()
    );
}

#[test]
fn a_trace_that_is_read_once_has_breakdowns_and_no_windows() {
    let report = query().run(ReadOnce::new(MemorySource::new(training().records))).unwrap();
    assert!(detail(&report).windows.is_empty() && !detail(&report).breakdowns.is_empty());
}
