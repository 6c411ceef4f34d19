//! Sampling the nodes of graphs, against a test double that crashes and slows them where CUPTI does.

mod common;

use std::collections::BTreeSet;
use std::sync::Barrier;
use std::thread;

use common::{all, builder, record};
use cupti_double::{Gpu, Graph};
use cupti_records::*;
use cupti_safe::hub::Hub;
use cupti_safe::{Activity, GraphNodes, SessionBuilder};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const NODES: u32 = 3;

fn share(percent: f64) -> GraphNodes {
    GraphNodes::percent(percent).unwrap()
}

/// A GPU whose driver has not started, and a session that samples `percent` of its graphs' launches.
fn sampling(percent: f64) -> (Gpu, SessionBuilder) {
    let gpu = Gpu::take();
    gpu.unload();
    gpu.slowed_runs();
    (gpu, builder().graph_nodes(share(percent)))
}

fn replay(gpu: &Gpu, graph: Graph, times: usize) {
    (0..times).for_each(|_| gpu.replay(graph, 7));
}

fn nodes(records: &[Record]) -> Vec<&Kernel> {
    all!(records, Kernel).into_iter().filter(|it| it.work.graph.is_some()).collect()
}

/// Checks that each launch is either one run or all of its nodes, and gives how many are each.
fn runs_and_samples(records: &[Record]) -> (usize, usize) {
    let calls = all!(records, ApiCall).into_iter().filter(|it| it.kind == CallKind::GraphLaunch);
    let calls = BTreeSet::from_iter(calls.map(|it| it.correlation));
    let (runs, nodes) = (all!(records, GraphRun), nodes(records));
    let samples = BTreeSet::from_iter(nodes.iter().map(|it| it.work.origin.correlation));
    assert_eq!(nodes.len(), samples.len() * NODES as usize);
    assert!(nodes.iter().all(|it| it.work.span.duration_ns() == 1000), "a time was overwritten");
    let mut seen = samples.clone();
    assert!(runs.iter().all(|run| seen.insert(run.work.origin.correlation)));
    assert!(
        seen == calls,
        "{:?}: {:?}",
        Vec::from_iter(seen.symmetric_difference(&calls)),
        all!(records, Loss)
    );
    (runs.len(), samples.len())
}

fn total_weight(records: &[Record], name: &str) -> f32 {
    nodes(records).iter().filter(|it| it.name == name).map(|it| it.work.weight).sum()
}

#[test]
fn every_launch_is_recorded_once_and_the_weights_add_up_to_each_graphs_launches() {
    let (gpu, builder) = sampling(2.0);
    let (records, summary) = record(builder, |_| {
        let [common, rare] = ["common", "rare"].map(|name| gpu.instantiate(name, NODES, 0));
        for _ in 0..20 {
            replay(&gpu, common, 500);
            replay(&gpu, rare, 1);
        }
    });
    let (runs, samples) = runs_and_samples(&records);
    assert_eq!(runs + samples, 10_020);
    assert!((200..220).contains(&samples), "{samples}");
    assert_eq!(["common", "rare"].map(|name| total_weight(&records, name)), [30_000.0, 60.0]);

    let graphs = BTreeSet::from_iter(nodes(&records).iter().map(|it| it.work.graph.unwrap().graph));
    let is_stood_for =
        |run: &&GraphRun| run.sampled_share == Some(0.02) && graphs.contains(&run.graph);
    assert!(all!(records, GraphRun).iter().all(is_stood_for));
    assert!(summary.is_complete() && summary.unlinked() == 0);
}

#[test]
fn a_sample_does_not_slow_the_runs_after_it() {
    let (gpu, builder) = sampling(2.0);
    record(builder.enable(Activity::AllDriverCalls), |_| {
        let graph = gpu.instantiate("node", NODES, 0);
        replay(&gpu, graph, 100);
        gpu.slowed_runs();
        replay(&gpu, graph, 1000);
        assert_eq!(gpu.slowed_runs(), 0);
    });
}

#[test]
fn a_marker_ends_with_its_graph_and_none_of_its_calls_is_recorded() {
    let (gpu, builder) = sampling(2.0);
    let (records, _) = record(builder.enable(Activity::AllDriverCalls), |_| {
        let before = gpu.live_graphs();
        let graph = gpu.instantiate("node", NODES, 0);
        replay(&gpu, graph, 100);
        assert_eq!(gpu.live_graphs(), before + 2);
        gpu.destroy(graph);
        assert_eq!(gpu.live_graphs(), before);
    });
    assert_eq!(all!(records, ApiCall).len(), 102);
}

#[test]
fn where_no_marker_can_run_every_node_is_traced() {
    let obstacles =
        ["double_capturing", "cuptiGetGraphExecId", "cuGraphInstantiateWithFlags", "cuGraphLaunch"];
    for obstacle in obstacles {
        let (gpu, builder) = sampling(2.0);
        gpu.fail(obstacle, 1);
        let (records, summary) =
            record(builder, |_| replay(&gpu, gpu.instantiate("node", NODES, 0), 300));
        assert_eq!(runs_and_samples(&records), (0, 300), "{obstacle}");
        assert!(summary.is_complete());
    }
}

#[test]
fn a_pause_traces_graphs_whole_without_timing_code_and_the_rest_stays_exact() {
    let (gpu, builder) = sampling(100.0);
    let (records, summary) = record(builder, |session| {
        let graph = gpu.instantiate("node", NODES, 0);
        replay(&gpu, graph, 5);
        let later = gpu.instantiate("node", NODES, 0);
        session.pause().unwrap();
        [graph, later].into_iter().for_each(|graph| replay(&gpu, graph, 20));
        assert!(gpu.traces_whole_graphs());
        session.resume().unwrap();
        replay(&gpu, later, 5);
    });
    assert_eq!((runs_and_samples(&records), gpu.slowed_runs()), ((0, 10), 0));
    assert_eq!(total_weight(&records, "node"), 30.0);
    assert!(summary.is_complete());
}

#[test]
fn a_pause_keeps_the_times_of_the_last_launch_before_it_in_a_late_session_too() {
    let gpu = Gpu::take();
    let graph = gpu.instantiate("node", NODES, 0);
    let (records, summary) = record(builder(), |session| {
        replay(&gpu, graph, 2);
        session.pause().unwrap();
        replay(&gpu, graph, 5);
    });
    assert!(runs_and_samples(&records) == (0, 2) && summary.is_complete());
}

#[test]
fn pauses_beside_a_launching_thread_overwrite_and_lose_nothing() {
    for percent in [100.0, 20.0] {
        let (gpu, builder) = sampling(percent);
        let (records, summary) = record(builder, |session| {
            let graph = gpu.instantiate("node", NODES, 0);
            thread::scope(|scope| {
                let launcher = scope.spawn(|| replay(&gpu, graph, 20_000));
                while !launcher.is_finished() {
                    session.pause().and_then(|()| session.resume()).unwrap();
                }
            });
        });
        assert!(nodes(&records).iter().all(|it| it.work.span.duration_ns() == 1000));
        assert!(summary.is_complete(), "{:?}", all!(records, Loss));
    }
}

#[test]
fn nodes_whose_times_a_counter_pass_overwrites_are_counted_as_lost() {
    let (gpu, builder) = sampling(100.0);
    let (records, summary) = record(builder, |_| {
        let graph = gpu.instantiate("node", NODES, 0);
        replay(&gpu, graph, 2);
        let _pass = Hub::get().unwrap().suspend_tracing().unwrap();
        replay(&gpu, graph, 5);
    });
    assert_eq!(
        Vec::from_iter(nodes(&records).iter().map(|it| it.work.span.duration_ns())),
        [1000; 3]
    );
    assert_eq!(Vec::from_iter(summary.losses()), [(LossCause::Dropped, 3)]);
}

#[test]
fn only_a_session_that_begins_with_a_share_or_paused_ever_traces_graphs_whole() {
    for paused in [false, true] {
        let (gpu, _) = sampling(100.0);
        let before = gpu.graph_switches();
        let (records, summary) = record(builder().paused(paused), |session| {
            assert!(!gpu.traces_whole_graphs());
            let graph = gpu.instantiate("node", NODES, 0);
            session.resume().and_then(|()| session.set_graph_nodes(share(0.0))).unwrap();
            replay(&gpu, graph, 5);
        });
        assert_eq!(runs_and_samples(&records), if paused { (5, 0) } else { (0, 5) });
        assert_eq!([gpu.graph_switches() > before, summary.is_complete()], [paused; 2]);
    }
}

#[test]
fn graphs_are_sampled_once_cupti_is_far_behind_and_the_trace_says_so() {
    let (gpu, builder) = sampling(100.0);
    let (records, _) = record(builder.records_per_buffer(1), |_| {
        let graph = gpu.instantiate("node", NODES, 0);
        replay(&gpu, graph, 100);
        (0..200).for_each(|_| gpu.launch("holds its buffer", 7, cupti_double::HANG));
        replay(&gpu, graph, 100);
        gpu.release();
    });
    let (runs, samples) = runs_and_samples(&records);
    assert!(runs + samples == 200 && (101..110).contains(&samples), "{samples}");
    let [loss] = all!(records, Loss)[..] else { panic!("{records:?}") };
    assert!(loss.detail.as_deref().unwrap().ends_with("so 2% are sampled"));
}

#[test]
fn the_share_changes_in_a_running_session() {
    let (gpu, builder) = sampling(100.0);
    let (records, _) = record(builder, |session| {
        let graph = gpu.instantiate("node", NODES, 0);
        for percent in [100.0, 0.0, 1.0, 100.0] {
            session.set_graph_nodes(share(percent)).unwrap();
            replay(&gpu, graph, 1000);
            session.flush().unwrap();
        }
    });
    let (runs, samples) = runs_and_samples(&records);
    assert!((2007..2015).contains(&samples) && runs + samples == 4000, "{samples}");
    let unsampled = all!(records, GraphRun).into_iter().filter(|it| it.sampled_share.is_none());
    assert_eq!((unsampled.count(), total_weight(&records, "node")), (1000, 9000.0));
}

#[test]
fn a_session_that_starts_after_cuda_traces_every_node_and_says_so() {
    let (gpu, builder) = sampling(2.0);
    let graph = gpu.instantiate("node", NODES, 0);
    let (records, _) = record(builder, |_| replay(&gpu, graph, 50));
    assert_eq!(runs_and_samples(&records), (0, 50));
    let [loss] = all!(records, Loss)[..] else { panic!("{records:?}") };
    assert_eq!(loss.cause, LossCause::Unavailable);
}

#[test]
fn four_threads_launch_graphs_and_kernels_through_ten_thousand_switches() {
    const LAUNCHES: usize = 15_000;
    let (gpu, builder) = sampling(12.0);
    let before = gpu.graph_switches();
    let (records, summary) = record(builder, |_| {
        let launch = || {
            let graph = gpu.instantiate("node", NODES, 0);
            for number in 0..LAUNCHES {
                gpu.replay(graph, 7);
                gpu.launch("single", 7, 1000);
                if number % 1000 == 0 {
                    gpu.destroy(gpu.instantiate("unused", NODES, 0));
                }
            }
        };
        gpu.init();
        thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(launch)));
    });
    let (runs, samples) = runs_and_samples(&records);
    assert_eq!(runs + samples, 4 * LAUNCHES);
    let switches = gpu.graph_switches() - before;
    assert!(switches >= 10_000, "{switches} for {samples} samples");
    assert_eq!(all!(records, Kernel).len() - nodes(&records).len(), 4 * LAUNCHES);
    assert_eq!(total_weight(&records, "node"), (4 * LAUNCHES * NODES as usize) as f32);
    assert!(summary.is_complete());
}

/// Runs `other` on another thread, in the middle of a launch of `graph` that waits for it.
fn during_launch(gpu: &Gpu, graph: Graph, other: impl FnOnce() + Send) {
    static MEETING: Barrier = Barrier::new(2);
    extern "C" fn block() {
        (0..2).for_each(|_| _ = MEETING.wait());
    }
    thread::scope(|scope| {
        scope.spawn(|| (MEETING.wait(), other(), MEETING.wait()));
        gpu.during_next_replay(block);
        gpu.replay(graph, 7);
    });
}

#[test]
fn a_launch_that_waits_for_another_threads_kernel_never_hangs_and_loses_nothing() {
    let (gpu, builder) = sampling(10.0);
    let (records, summary) = record(builder, |_| {
        let graph = gpu.instantiate("node", NODES, 0);
        (0..80).for_each(|_| during_launch(&gpu, graph, || gpu.launch("single", 8, 1000)));
    });
    let (runs, samples) = runs_and_samples(&records);
    assert_eq!((runs + samples, all!(records, Kernel).len() - nodes(&records).len()), (80, 80));
    assert!(summary.is_complete());
}

#[test]
fn a_launch_that_waits_for_another_threads_graph_never_hangs_and_counts_what_it_loses() {
    let (gpu, builder) = sampling(10.0);
    let (records, summary) = record(builder, |_| {
        let [graph, other] = [(); 2].map(|()| gpu.instantiate("node", NODES, 0));
        (0..40).for_each(|_| during_launch(&gpu, graph, || gpu.replay(other, 8)));
    });
    let lost = all!(records, Loss).into_iter().map(|loss| {
        let is_of_nodes = loss.detail.as_deref().unwrap().starts_with("nodes");
        loss.count as usize / if is_of_nodes { NODES as usize } else { 1 }
    });
    let recorded = all!(records, GraphRun).len() + nodes(&records).len() / NODES as usize;
    assert_eq!((recorded + lost.sum::<usize>(), summary.unlinked()), (80, 0));
    assert!(nodes(&records).iter().all(|it| it.work.span.duration_ns() == 1000));
}

#[test]
fn a_graph_made_during_a_blocked_sample_ends_the_sampling_and_the_trace_says_so() {
    let (gpu, builder) = sampling(2.0);
    let (records, _) = record(builder, |_| {
        let (graph, mut late) = (gpu.instantiate("node", NODES, 0), None);
        during_launch(&gpu, graph, || late = Some(gpu.instantiate("node", NODES, 0)));
        [graph, late.unwrap()].into_iter().for_each(|graph| replay(&gpu, graph, 100));
    });
    assert_eq!(runs_and_samples(&records), (0, 201));
    let [loss] = all!(records, Loss)[..] else { panic!("{records:?}") };
    assert!(loss.detail.as_deref().unwrap().ends_with("all their nodes are traced"));
}

#[test]
fn a_session_that_ends_during_a_launch_leaves_graphs_whole_and_the_next_says_so() {
    let (gpu, sampling) = sampling(0.0);
    let session = sampling.start().unwrap();
    let graph = gpu.instantiate("node", NODES, 0);
    during_launch(&gpu, graph, || drop(session));
    let (records, summary) = record(builder(), |_| replay(&gpu, graph, 5));
    let runs = all!(records, GraphRun).into_iter().filter(|it| it.work.origin.launch.is_some());
    assert_eq!((runs.count(), nodes(&records).len()), (5, 0));
    assert_eq!(Vec::from_iter(summary.losses()), [(LossCause::Unavailable, 0)]);

    gpu.unload();
    record(builder().paused(true), |_| ());
    assert!(!gpu.traces_whole_graphs());
}

#[derive(Clone, Copy, Debug)]
enum Step {
    Share(f64),
    Pause,
    Resume,
    Suspend,
    EndSuspension,
    Flush,
    Instantiate,
    Destroy,
    ReplayAll(usize),
}

fn step() -> impl Strategy<Value = Step> {
    use Step::*;
    let plain = vec![Pause, Resume, Resume, Suspend, EndSuspension, EndSuspension, Flush, Destroy];
    prop_oneof![
        1 => prop::sample::select(vec![0.0, 2.0, 20.0, 100.0]).prop_map(Share),
        2 => prop::sample::select(plain),
        1 => Just(Instantiate),
        3 => (1..40usize).prop_map(ReplayAll),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(100) })]

    #[test]
    fn any_changes_of_share_and_pauses_record_each_traced_launch_once(
        steps in prop::collection::vec(step(), 0..40),
    ) {
        let (gpu, builder) = sampling(5.0);
        let mut launches = 0;
        let (records, summary) = record(builder, |session| {
            let (mut graphs, mut suspensions, mut is_paused) = (Vec::new(), Vec::new(), false);
            for step in steps {
                match step {
                    Step::Share(percent) => session.set_graph_nodes(share(percent)).unwrap(),
                    Step::Pause => is_paused = session.pause().map(|()| true).unwrap(),
                    Step::Resume => is_paused = session.resume().map(|()| false).unwrap(),
                    Step::Suspend => {
                        session.flush().unwrap();
                        suspensions.push(Hub::get().unwrap().suspend_tracing().unwrap());
                    }
                    Step::EndSuspension => suspensions.clear(),
                    Step::Flush => session.flush().unwrap(),
                    Step::Instantiate => graphs.push(gpu.instantiate("node", NODES, 0)),
                    Step::Destroy => graphs.pop().into_iter().for_each(|graph| gpu.destroy(graph)),
                    Step::ReplayAll(times) => {
                        graphs.iter().for_each(|graph| replay(&gpu, *graph, times));
                        if !is_paused && suspensions.is_empty() {
                            launches += times * graphs.len();
                        }
                    }
                }
            }
        });
        let (runs, samples) = runs_and_samples(&records);
        prop_assert_eq!(runs + samples, launches);
        prop_assert!(summary.is_complete() && summary.unlinked() == 0);
        prop_assert_eq!(gpu.in_use(), 0);
    }
}
