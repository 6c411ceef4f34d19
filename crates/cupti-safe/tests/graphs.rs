//! Whole graphs, against a test double that crashes where CUPTI does.

mod common;

use common::{all, builder, record};
use cupti_double::Gpu;
use cupti_records::*;
use cupti_safe::Activity;
use cupti_safe::hub::Hub;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const NODES: u32 = 3;
const BY_NUMBER: Activity = Activity::Other(51);

#[test]
fn a_graph_made_during_a_pause_is_traced_whole_after_it() {
    let gpu = Gpu::take();
    gpu.unload();
    let whole = builder().enable(Activity::WholeGraphs).paused(true);
    let (records, summary) = record(whole, |session| {
        let graph = gpu.instantiate("node", NODES, 0);
        gpu.replay(graph, 1);
        session.resume().unwrap();
        gpu.replay(graph, 2);
        session.pause().unwrap();
        gpu.replay(graph, 3);
    });
    assert_eq!(Vec::from_iter(all!(records, GraphRun).iter().map(|it| it.work.stream)), [2]);
    assert_eq!((summary.count(Kind::Kernel), summary.count(Kind::ApiCall)), (0, 1));
    assert!(summary.is_complete() && summary.unlinked() == 0);
}

#[test]
fn a_session_that_starts_after_cuda_traces_nodes_and_says_so() {
    let gpu = Gpu::take();
    let graph = gpu.instantiate("node", NODES, 0);
    for activity in [Activity::WholeGraphs, BY_NUMBER] {
        let (records, summary) = record(builder().enable(activity), |_| gpu.replay(graph, 7));
        assert_eq!((summary.count(Kind::GraphRun), summary.count(Kind::Kernel)), (0, 3));
        let [loss] = all!(records, Loss)[..] else { panic!("{records:?}") };
        assert_eq!(loss.cause, LossCause::Unavailable);
        assert!(loss.detail.as_deref().unwrap().starts_with("whole graphs"));
    }
}

#[derive(Clone, Copy, Debug)]
enum Step {
    Start { activity: Activity, paused: bool },
    Finish,
    Pause,
    Resume,
    Suspend,
    EndSuspension,
    Flush,
    Instantiate,
    ReplayAll,
}

fn step() -> impl Strategy<Value = Step> {
    use Step::*;
    let activity = prop::sample::select(vec![Activity::WholeGraphs, BY_NUMBER, Activity::Kernels]);
    prop_oneof![
        2 => (activity, any::<bool>()).prop_map(|(activity, paused)| Start { activity, paused }),
        3 => prop::sample::select(vec![Finish, Pause, Resume, Resume, Suspend, EndSuspension, Flush]),
        3 => prop::sample::select(vec![Instantiate, ReplayAll, ReplayAll]),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(200) })]

    #[test]
    fn any_sequence_of_safe_calls_records_just_the_launches_made_while_tracing(
        steps in prop::collection::vec(step(), 0..40),
    ) {
        let (gpu, collector) = (Gpu::take(), Collector::new());
        gpu.unload();
        let (mut session, mut suspensions, mut graphs) = (None, Vec::new(), Vec::new());
        let (mut is_whole, mut is_paused, mut runs, mut kernels) = (false, false, 0, 0);
        for step in steps {
            match (step, &session) {
                (Step::Start { activity, paused }, None) => {
                    let builder = builder().enable(activity).paused(paused);
                    session = Some(builder.sink(collector.clone()).start().unwrap());
                    (is_whole, is_paused) = (activity != Activity::Kernels && graphs.is_empty(), paused);
                }
                (Step::Finish, _) => session = None,
                (Step::Pause, Some(session)) => is_paused = session.pause().map(|()| true).unwrap(),
                (Step::Resume, Some(session)) => is_paused = session.resume().map(|()| false).unwrap(),
                (Step::Flush, Some(session)) => session.flush().unwrap(),
                (Step::Suspend, _) => {
                    // Otherwise a launch during the pass overwrites the times of the one before.
                    session.iter().for_each(|session| session.flush().unwrap());
                    suspensions.push(Hub::get().unwrap().suspend_tracing().unwrap());
                }
                (Step::EndSuspension, _) => suspensions.clear(),
                (Step::Instantiate, _) => graphs.push(gpu.instantiate("node", NODES, 0)),
                (Step::ReplayAll, _) => {
                    graphs.iter().for_each(|graph| gpu.replay(*graph, 7));
                    match session.is_some() && !is_paused && suspensions.is_empty() {
                        true if is_whole => runs += graphs.len(),
                        true => kernels += graphs.len() * NODES as usize,
                        false => {}
                    }
                }
                _ => {}
            }
        }
        drop((session, suspensions));
        let records = collector.take();
        prop_assert_eq!((all!(records, GraphRun).len(), all!(records, Kernel).len()), (runs, kernels));
        prop_assert!(records.iter().filter_map(Record::work).all(|work| work.origin.launch.is_some()));
        prop_assert_eq!(gpu.in_use(), 0);
    }
}
