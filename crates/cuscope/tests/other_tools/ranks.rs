//! Jobs of several processes, in which the second is late ten times by half a millisecond.

use super::trace::{ALL_REDUCE, Trace, folder, late_job};
use super::*;

#[track_caller]
fn assert_second_is_late(traces: impl IntoIterator<Item = Trace>, times: i64) -> Value {
    let trace = folder(traces);
    assert_eq!(column(&trace, "stragglers", "pid")[0], 101);
    assert_eq!(column(&trace, "stragglers", "late_ns")[0], times * 500_000);
    report(trace)
}

#[test]
fn the_straggler_is_found_with_any_librarys_all_reduce() {
    for name in
        [ALL_REDUCE, "multimem_all_reduce_kernel", "flashinfer::trtllm_allreduce_fusion_kernel"]
    {
        assert_second_is_late(late_job(name), 10);
    }
}

#[test]
fn the_straggler_is_found_across_several_profiling_windows() {
    let later =
        [0, 1].map(|rank| Trace::of_rank(rank, 2).train(10, 1_000_000, ALL_REDUCE, 500 * rank));
    let report = assert_second_is_late(late_job(ALL_REDUCE).into_iter().chain(later), 20);
    assert_eq!(report["steps"].as_array().unwrap().len(), 2 * 20);
    assert!(!report["findings"].to_string().contains("host_pauses"));
}

#[test]
fn the_straggler_is_found_in_a_merged_file_alone_or_beside_the_ranks_files() {
    let merged = || {
        let mut merged = Trace::of_rank(0, 2);
        for (rank, trace) in late_job(ALL_REDUCE).into_iter().enumerate() {
            for mut event in trace.events {
                event["pid"] = format!("[TP0{rank}] {}", event["pid"]).into();
                merged.events.push(event);
            }
        }
        merged
    };
    assert_second_is_late([merged()], 10);
    let all = || late_job(ALL_REDUCE).into_iter().chain([merged()]);
    assert_eq!(assert_second_is_late(all(), 10)["utilization"].as_array().unwrap().len(), 2);
    assert_eq!(column(folder(all()), "kernels", "count"), json!([20, 20]));
}

#[test]
fn the_straggler_is_found_without_ranks_when_the_devices_have_one_ordinal() {
    let job = [0, 1].map(|index| {
        let mut trace = Trace::new(index);
        trace.device = 0;
        trace.train(0, 1000, ALL_REDUCE, 500 * index)
    });
    let report = assert_second_is_late(job, 10);
    assert_eq!(report["utilization"].as_array().unwrap().len(), 2);
    assert_note(&report, "Each is assumed to have its own");
}

#[test]
fn the_straggler_is_found_when_one_rank_names_no_group_or_numbers_calls_differently() {
    for details in [
        [json!({"Seq": 0}), json!({"Seq": 0, "Process Group Name": "0"})],
        [json!({"Seq": 0}), json!({"Seq": 40})],
    ] {
        let mut job = late_job(ALL_REDUCE);
        for (trace, details) in job.iter_mut().zip(details) {
            for (event, index) in
                trace.events.iter_mut().filter(|it| it["name"] == ALL_REDUCE).zip(0..)
            {
                let args = &mut event["args"];
                args.as_object_mut().unwrap().extend(details.as_object().unwrap().clone());
                args["Collective name"] = "allreduce".into();
                args["Seq"] = (details["Seq"].as_i64().unwrap() + index).into();
            }
        }
        assert_second_is_late(job, 10);
    }
}

#[test]
fn the_sends_of_a_pipeline_give_no_straggler() {
    let stages = [0, 1, 2].map(|rank| {
        let mut trace = Trace::of_rank(rank, 3);
        for at in (1000 * (rank + 1)..).step_by(1000).take(10) {
            if rank > 0 {
                trace.work("ncclDevKernel_SendRecv", 20, at - 50, 50);
            }
            trace.work("gemm", 7, at, 940);
            if rank < 2 {
                trace.work("ncclDevKernel_SendRecv", 21, at + 950, 50);
            }
        }
        trace
    });
    assert!(!column(folder(stages), "findings", "kind").to_string().contains("straggler"));
}

#[test]
fn two_engines_that_are_both_rank_0_have_a_gpu_each() {
    let engines = [0, 1].map(|index| {
        let mut trace = Trace::new(index);
        (trace.header["distributedInfo"], trace.device) = (json!({"rank": 0, "world_size": 1}), 0);
        trace.train(0, 1000, "add", 0)
    });
    assert_eq!(column(folder(engines), "utilization", "device"), json!([0, 0]));
}
