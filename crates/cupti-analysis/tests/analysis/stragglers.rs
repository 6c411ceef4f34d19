//! A late rank is named with its reason. Ranks that only wait, or pass on a wait, are not named.

use cupti_analysis::{FindingKind, Query, View};
use cupti_records::select::Selection;
use cupti_records::{DeviceUuid, Direction, Memcpy, Record};

use crate::job::{Job, WORLD, assert_verdict, run, verdict};
use crate::program::{CALL_NS, MS, Program};

const HEADLINE: &str = "Straggler: rank 1 keeps the others waiting";

pub fn sleeps(rank: u32, program: &mut Program) {
    if rank == 1 {
        program.at("train.py:5 load > lib/time.py:1 sleep").sleep(20 * MS);
    }
}

fn share_one_card(job: &mut Job) -> &mut Job {
    job.edit(|_, record| {
        if let Record::Device(device) = record {
            device.uuid = Some(DeviceUuid([9; 16]));
        }
    })
}

#[test]
fn a_healthy_job_has_no_straggler_or_hang() {
    assert_eq!(verdict(&Job::new(4).train(20, |_, _| {}).report()), None);
}

#[test]
fn a_rank_that_idles_is_named_with_the_line_and_waiting_for_it_is_not_communication() {
    let report = Job::new(4).train(20, sleeps).report();
    assert_verdict(&report, HEADLINE, 5, &["Its GPU idles", "inside `sleep`"]);
    assert!(report.findings.iter().all(|it| it.kind != FindingKind::ExposedCommunication));
}

#[test]
fn a_rank_with_more_work_is_named_with_the_kernel_and_the_line() {
    let mut job = Job::new(4).train(20, |rank, it| {
        if rank == 1 {
            it.at("train.py:6 log").launch("histogram", 8 * MS);
        }
    });
    assert_verdict(&job.report(), HEADLINE, 6, &["more work than the others", "`histogram`"]);
}

#[test]
fn a_rank_with_slower_kernels_is_distinguished_from_one_with_more_work() {
    let mut job = Job::new(4).train(20, |rank, it| {
        it.at("train.py:7 main").launch("attention", if rank == 1 { 30 * MS } else { 20 * MS });
    });
    assert_verdict(&job.report(), HEADLINE, 7, &["Its kernels are slower", "`attention`"]);
}

#[test]
fn ranks_that_take_turns_are_a_finding_only_if_it_costs_much_and_then_none_is_named() {
    let run = |most_ns| {
        let mut random = fastrand::Rng::with_seed(1);
        let vary = |_, it: &mut Program| _ = it.launch("attention", random.i64(1..most_ns));
        Job::new(8).train(100, vary).report()
    };
    assert_eq!(run(3 * MS).findings, []);
    let report = run(20 * MS);
    assert_verdict(&report, "Stragglers: ranks take turns to be late", 20, &[]);
    assert_eq!(report.findings[0].rank, None);
}

#[test]
fn a_late_rank_with_no_reason_gets_the_line_that_the_others_wait_at() {
    // A copy is neither idle time nor a kernel.
    let mut job = Job::new(4).train(20, |rank, it| {
        let origin = it.call("cudaMemcpyAsync", CALL_NS);
        let work = it.enqueue(origin, it.now_ns, if rank == 1 { 8 * MS } else { 1 });
        it.records.push(Memcpy::new(work, Direction::DeviceToDevice, 1 << 30).into());
    });
    assert_verdict(&job.report(), HEADLINE, 20, &["Neither its idle time nor its kernels"]);
}

#[test]
fn a_stragglers_predicted_gain_covers_only_the_named_line() {
    let mut job = Job::new(2).train(20, |rank, it| {
        sleeps(rank, it);
        it.at("train.py:6 log").launch("histogram", i64::from(rank) * 10 * MS + MS);
    });
    let finding = job.report().findings.remove(0);
    let gain_ns = finding.step_ns.unwrap() - finding.predicted_step_ns.unwrap();
    assert!(finding.line == Some(5) && (18 * MS..21 * MS).contains(&gain_ns), "{finding:#?}");
}

#[test]
fn a_rank_that_passes_on_its_wait_is_not_blamed() {
    let mut job = Job::new(4);
    let groups = [("left", [0, 1]), ("right", [2, 3]), ("even", [0, 2]), ("odd", [1, 3])];
    groups.into_iter().for_each(|(name, ranks)| job.group(name, ranks));
    for _ in 0..20 {
        job.each(|rank, it| {
            sleeps(rank, it);
            it.at("train.py:10 main").launch("forward", 10 * MS);
        });
        groups.into_iter().for_each(|(name, _)| job.all_reduce(name));
        job.sync();
    }
    let records = job.records();
    let without_it = Query::default().select(Selection::new().ranks([0, 2]));
    assert_eq!(verdict(&run(without_it, records.clone())), None);
    let report = run(Query::new(View::ALL), records);
    assert_verdict(&report, HEADLINE, 5, &[]);
    let first = report.stragglers.iter().find(|row| row.rank == 0).unwrap();
    assert!(first.late_ns > 300 * MS && first.own_late_ns < MS, "{first:?}");
}

#[test]
fn a_pipeline_has_a_straggler_only_if_one_stage_is_slower() {
    let run = |slow_ns| {
        let mut job = Job::new(3);
        for _ in 0..10 {
            for (_, stage) in (0..4).flat_map(|batch| (0..3).map(move |stage| (batch, stage))) {
                let duration_ns = 10 * MS + if stage == 1 { slow_ns } else { 0 };
                job.rank(stage).at("train.py:10 main").launch("forward", duration_ns);
                (stage < 2).then(|| job.transfer(stage, stage + 1));
            }
            job.all_reduce(WORLD);
            job.sync();
        }
        job.report()
    };
    assert_eq!(verdict(&run(0)), None);
    assert_verdict(&run(20 * MS), HEADLINE, 10, &["transfers with", "slower"]);
}

#[test]
fn ranks_on_one_card_are_late_only_beyond_their_time_slices() {
    let turns = |rank, it: &mut Program| it.sleep(i64::from(rank) * 2 * MS);
    assert!(verdict(&Job::new(3).train(20, turns).report()).is_some());
    let report = share_one_card(&mut Job::new(3).train(20, turns)).report();
    assert_eq!(verdict(&report), None);
    assert!(report.notes.iter().any(|note| note.starts_with("3 ranks take turns on one card")));
    assert!(report.utilization.iter().all(|row| row.card_busy_share > Some(row.busy_share)));
    assert_verdict(&share_one_card(&mut Job::new(3).train(20, sleeps)).report(), HEADLINE, 5, &[]);
}
