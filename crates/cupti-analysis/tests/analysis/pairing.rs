//! Which kernels are one collective, with and without numbers, and on hosts whose clocks differ.

use cupti_analysis::{Query, Report, View};
use cupti_records::{Collector, Kernel, MemorySource, Record, pump};

use crate::job::{ALL_REDUCE, BYTES, EXCHANGE_NS, Job, assert_verdict, run, verdict};
use crate::program::{MS, US};
use crate::stragglers::sleeps;

const HEADLINE: &str = "Straggler: rank 1 keeps the others waiting";

/// How many ranks each collective has, and which of them was late by more than a millisecond.
fn pairs(report: &Report) -> Vec<(u64, Option<u32>)> {
    let rows = report.collectives.iter();
    rows.map(|row| (row.ranks, row.late_rank.filter(|_| row.late_ns > Some(MS)))).collect()
}

fn edit_kernels(job: &mut Job, change: impl Fn(&mut Kernel)) {
    job.edit(|_, record| {
        if let Record::Kernel(kernel) = record {
            change(kernel);
        }
    });
}

/// The records with each rank on a host of its own, whose clock runs that far ahead.
fn on_hosts(job: &mut Job, ahead_ns: [i64; 3]) -> Vec<Record> {
    let ids = Vec::from_iter(job.ranks.iter().map(|it| it.id));
    let mut records = job.records();
    for record in &mut records {
        let rank = ids.iter().position(|id| *id == record.process()).unwrap();
        record.shift(ahead_ns[rank]);
        if let Record::Process(process) = record {
            process.host = format!("node{rank}").into();
        }
    }
    records
}

#[test]
fn a_recorded_collective_has_its_size_and_bandwidth() {
    let report = Job::new(4).train(3, sleeps).report();
    assert_eq!(pairs(&report), [(4, Some(1)); 3]);
    let row = report.collectives.iter().find(|row| row.sequence == Some(2)).unwrap();
    assert_eq!((row.size_bytes, row.duration_ns), (Some(BYTES), EXCHANGE_NS));
    assert_eq!((row.bytes_per_second, row.bus_bytes_per_second), (Some(2e7), Some(3e7)));
}

#[test]
fn a_kernel_that_one_rank_lacks_shifts_no_pair() {
    for has_numbers in [true, false] {
        let mut job = Job::new(2).train(10, sleeps);
        let is_collective = |it: &Record| matches!(it, Record::Kernel(it) if it.name == ALL_REDUCE);
        let first = job.rank(1).records.iter().position(is_collective).unwrap();
        job.rank(1).records.remove(first);
        let report = if has_numbers { &mut job } else { job.forget_calls() }.report();
        let mut pairs = pairs(&report);
        pairs.sort();
        assert_eq!((pairs[0], &pairs[1..]), ((1, None), &[(2, Some(1)); 9][..]));
        assert_verdict(&report, HEADLINE, 5, &[]);
    }
}

#[test]
fn a_send_is_paired_with_its_receive_among_others_at_the_same_time() {
    let mut job = Job::new(4);
    job.rank(3).sleep(5 * MS);
    job.rank(0).sleep(5 * MS);
    job.transfer(0, 1);
    job.transfer(2, 3);
    let mut pairs = pairs(&job.report());
    pairs.sort();
    assert_eq!(pairs, [(2, Some(0)), (2, Some(3))]);
}

#[test]
fn processes_with_no_rank_are_paired_and_named_by_pid() {
    let mut job = Job::new(2).train(10, sleeps);
    job.forget_calls().edit(|_, record| match record {
        Record::Process(process) => process.rank = None,
        Record::Device(device) => device.uuid = None,
        _ => {}
    });
    let report = job.report();
    assert_verdict(&report, "Straggler: pid 101 on device 0 keeps the others waiting", 5, &[]);
    assert_eq!((report.findings[0].rank, report.utilization.len()), (None, 2));
    assert!(report.notes.iter().any(|note| note.contains("Each is assumed to have its own")));
}

#[test]
fn custom_all_reduces_are_known_and_a_query_can_add_more() {
    let verdict_on = |name: &str, query: Query| {
        let mut job = Job::new(2).train(10, sleeps);
        edit_kernels(job.forget_calls(), |kernel| {
            if kernel.name == ALL_REDUCE {
                kernel.name = name.into();
            }
        });
        verdict(&run(query, job.records())).and_then(|it| it.rank)
    };
    let query = || Query::new(View::DEFAULT);
    let known = [
        "void multimem_all_reduce_kernel<c10::BFloat16, 16>(c10::BFloat16*, unsigned long)",
        "void flashinfer::trtllm_allreduce_fusion::allreduce_fusion_kernel_oneshot_lamport<2>()",
        "void vllm::cross_device_reduce_1stage<__half, 2>(vllm::RankData*)",
        "void deep_ep::intranode::dispatch<8, 512>(int4*)",
    ];
    for name in known {
        assert_eq!(verdict_on(name, query()), Some(1), "{name}");
    }
    assert_eq!(verdict_on("exchange", query()), None);
    assert_eq!(verdict_on("exchange", query().communication(|name| name == "exchange")), Some(1));
}

#[test]
fn clocks_that_differ_neither_make_a_straggler_nor_hide_one() {
    for (has_numbers, ahead_ns) in [(true, 3 * MS), (true, -2500 * MS), (false, -45 * MS)] {
        let report = |mut job: Job| {
            let job = if has_numbers { &mut job } else { job.forget_calls() };
            run(Query::new(View::ALL), on_hosts(job, [0, 0, ahead_ns]))
        };
        assert_eq!(verdict(&report(Job::new(3).train(20, |_, _| {}))), None);
        let report = report(Job::new(3).train(20, sleeps));
        assert_eq!(pairs(&report), [(3, Some(1)); 20]);
        assert!(report.notes.iter().any(|note| note.starts_with("The clock of host node2 runs")));
    }
}

#[test]
fn records_for_a_timeline_are_on_one_clock_unless_raw_ones_are_asked_for() {
    let records = on_hosts(&mut Job::new(3).train(20, sleeps), [0, 700 * US, -4 * MS]);
    let distinct_ends = |query: Query| {
        let (mut open, collector) = (|| Ok(MemorySource::new(records.clone())), Collector::new());
        pump(query.part(&mut open).unwrap().open(&mut open).unwrap(), collector.clone()).unwrap();
        let moved = collector.take();
        assert_eq!(moved.len(), records.len());
        assert!(moved.iter().filter_map(Record::span).map(|it| it.start_ns()).is_sorted());
        let ends = moved.iter().filter_map(|record| match record {
            Record::Kernel(it) if it.name == ALL_REDUCE => Some(it.work.span.end_ns()),
            _ => None,
        });
        std::collections::HashSet::<i64>::from_iter(ends).len()
    };
    assert_eq!(distinct_ends(Query::new(&[])), 20);
    assert_eq!(distinct_ends(Query::new(&[]).with_raw_clocks()), 60);
}

#[test]
fn clocks_are_not_blamed_on_one_host() {
    let mut job = Job::new(2).train(10, |_, _| {});
    job.edit(|rank, record| record.shift(i64::from(rank) * 3 * MS));
    let report = job.report();
    assert!(report.notes.iter().all(|note| !note.contains("clock")), "{:?}", report.notes);
    assert_eq!(verdict(&report), None);
}

#[test]
fn uncorrected_clocks_get_a_note_and_make_nobody_late() {
    let records = on_hosts(&mut Job::new(3).train(20, |_, _| {}), [0, 0, 3 * MS]);
    let report = run(Query::new(View::ALL).with_raw_clocks(), records);
    assert_eq!(verdict(&report), None);
    assert!(report.notes.iter().any(|note| note.contains("the hosts' clocks may differ")));
}
