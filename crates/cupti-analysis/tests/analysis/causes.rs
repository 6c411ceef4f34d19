//! Idle time goes to its real cause, and the advice fits it.

use cupti_analysis::FindingKind::*;
use cupti_records::{Frame, Kernel, MemoryKind};

use crate::gains::{first, saved, steps};
use crate::program::{MS, US};

const LOADER: &str = "train.py:5 main > lib/torch/utils/data/dataloader.py:700 __next__";

#[test]
fn host_work_with_a_fix_of_its_own_is_blamed_though_a_sync_comes_before_it() {
    let fetch =
        format!("{LOADER} > lib/torch/utils/data/_utils/fetch.py:50 fetch > data.py:9 read");
    let workers = format!("{LOADER} > lib/torch/utils/data/dataloader.py:900 _get_data");
    let collection = format!("train.py:5 main > {}", Frame::GARBAGE_COLLECTION);
    let cases = [
        (fetch.as_str(), 9, "Give the DataLoader workers"),
        (&workers, 5, "raise num_workers"),
        (&collection, 5, "gc.freeze()"),
        ("train.py:5 main > lib/torch/serialization.py:30 save", 5, "Save less often"),
    ];
    for (stack, line, advice) in cases {
        let program = steps(|it| {
            it.at(stack).sleep(20 * MS);
            it.at("train.py:6 main").launch("work", 30 * MS);
            it.at("train.py:7 main").sync();
        });
        let report = program.sampled(1).report();
        let finding = first(&report, HostPauses);
        assert!(finding.next_step.contains(advice) && finding.line == Some(line), "{finding:?}");
        assert!((saved(finding) - 0.4).abs() < 0.03 && report.findings.len() == 1, "{finding:?}");
    }
}

#[test]
fn a_host_gap_too_long_to_overlap_is_not_shared_with_the_sync_before_it() {
    let run = |gap_ns| {
        let program = steps(|it| {
            it.at("train.py:5 main").sleep(gap_ns);
            it.at("train.py:6 main").launch("work", 30 * MS);
            it.at("train.py:7 main").sync();
        });
        program.sampled(1).report()
    };
    assert_eq!(first(&run(20 * MS), BlockingSyncs).line, Some(7));
    let report = run(70 * MS);
    assert!((saved(first(&report, HostPauses)) - 0.7).abs() < 0.03, "{:?}", report.findings);
}

#[test]
fn a_checkpoints_copies_count_under_its_host_gap() {
    let program = steps(|it| {
        it.at("train.py:6 main").launch("work", 10 * MS);
        it.at("train.py:9 main > lib/torch/serialization.py:30 save");
        for _ in 0..20 {
            it.read_back(MemoryKind::Pageable);
            it.sleep(500 * US);
        }
    });
    let report = program.sampled(1).report();
    assert!(
        first(&report, HostPauses).evidence.contains("checkpoint") && report.findings.len() == 1
    );
    let cupti_analysis::Finding { evidence, at_stake_ns, .. } = &report.findings[0];
    let stake = cupti_analysis::units::duration(*at_stake_ns as f64);
    assert!(evidence.starts_with(&format!("The GPU idles for {stake} ")), "{stake}: {evidence}");
}

#[test]
fn a_loader_without_workers_is_recognized_by_pytorchs_own_range() {
    let name = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__";
    let program = steps(|it| {
        it.range(name, |it| it.sleep(20 * MS));
        it.launch("work", 5 * MS);
    });
    let report = program.report();
    let finding = first(&report, HostPauses);
    assert!(finding.next_step.contains("num_workers") && finding.range.as_deref() == Some(name));
}

#[test]
fn idle_time_after_the_launch_is_not_blamed_on_the_host() {
    let program = steps(|it| {
        it.sleep(300 * US);
        let origin = it.call("cudaLaunchKernel", 5 * US);
        let work = it.enqueue(origin, it.now_ns + 4 * MS, MS);
        it.records.push(Kernel::new(work, "work").into());
        it.sync();
    });
    let report = program.report();
    assert_eq!(first(&report, HeldBack).at_stake_ns, 19 * (4 * MS + US));
    let idle = Vec::from_iter(report.idle.iter().filter(|row| row.cause == "after_launch"));
    assert_eq!(idle.iter().map(|row| row.idle_ns).sum::<i64>(), 19 * (4 * MS + US));
    let all_ns: i64 = report.idle.iter().map(|row| row.idle_ns).sum();
    assert_eq!(all_ns, report.utilization[0].idle_ns);
    assert_eq!(report.gaps.len(), 19);
    assert!(report.gaps.iter().all(|it| it.cause == "after_launch" && it.duration_ns > 4300 * US));
}

#[test]
fn slow_launches_that_are_spread_over_a_model_get_the_line_that_calls_it() {
    let program = steps(|it| {
        for index in 0..100 {
            it.at(&format!(
                "train.py:3 main > train.py:20 step > model.py:{} forward",
                1 + index % 5
            ));
            it.sleep(20 * US);
            it.launch("tiny", 2 * US);
        }
    });
    assert_eq!(first(&program.report(), LaunchBound).line, Some(20));
}

#[test]
fn an_optimizer_with_too_many_launches_gets_the_advice_to_fuse() {
    let program = steps(|it| {
        it.at("train.py:9 main > lib/torch/optim/adam.py:400 _single_tensor_adam");
        for _ in 0..100 {
            it.sleep(20 * US);
            it.launch("tiny", 2 * US);
        }
    });
    assert!(first(&program.report(), LaunchBound).next_step.contains("fused=True"));
}
