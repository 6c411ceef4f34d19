//! Steps that annotations, graphs and `--step-at` give, their warm-up, and selecting them.

use cupti_analysis::{Query, QueryError, Report, StepRow, View};
use cupti_records::select::Selection;
use cupti_records::*;

use crate::program::{CALL_NS, MS, Program, US};
use crate::step_shapes::steps_of;

const LAYER: [&str; 4] = ["rms_norm", "qkv_gemm", "flash_attention", "mlp_gemm"];

fn layers(program: &mut Program, count: usize) {
    LAYER.repeat(count).into_iter().for_each(|name| _ = program.launch(name, 20 * US));
}

/// Launches a graph whose `nodes` are traced, with its id if `graph` has one.
fn replay(program: &mut Program, graph: Option<u32>, nodes: &[&str]) {
    let origin = program.call("cudaGraphLaunch", CALL_NS);
    for (node, name) in (0..).zip(nodes) {
        let mut work = program.enqueue(origin.clone(), program.now_ns, 20 * US);
        work.graph = graph.map(|graph| GraphNode { graph, node });
        program.records.push(Kernel::new(work, *name).into());
    }
}

fn kernels(steps: &[StepRow]) -> Vec<u64> {
    steps.iter().map(|row| row.kernels).collect()
}

fn kinds(steps: &[StepRow]) -> Vec<&str> {
    steps.iter().map(|row| row.kind.as_deref().unwrap_or_default()).collect()
}

fn unsteady(steps: &[StepRow]) -> Vec<u64> {
    steps.iter().filter(|row| !row.steady).map(|row| row.step).collect()
}

fn run(query: Query, records: &[Record]) -> Result<Report, QueryError> {
    query.run(|| Ok(MemorySource::new(records.to_vec())))
}

fn stepping_at(pattern: &'static str) -> Query {
    Query::new(&[View::Steps]).step_at(move |name| name.contains(pattern))
}

#[test]
fn each_graph_replay_is_a_step_and_the_eager_pass_before_them_is_not() {
    for graph in [Some(3), None] {
        let mut program = Program::new();
        layers(&mut program, 8);
        let program = program.repeat(30, |it| replay(it, graph, &LAYER.repeat(8)));
        assert_eq!(kernels(&steps_of(program)), [32; 30]);
    }
}

#[test]
fn piecewise_graphs_with_attention_between_them_are_one_step() {
    let program = Program::new().repeat(5, |it| {
        for piece in 0..12 {
            replay(it, Some(piece), &["mlp_gemm", "rms_norm", "qkv_gemm"]);
            it.launch("flash_attention", 20 * US);
        }
    });
    assert_eq!(kernels(&steps_of(program)), [48; 5]);
}

#[test]
fn graphs_that_are_traced_as_a_whole_are_steps_whichever_size_is_replayed() {
    let mut random = fastrand::Rng::with_seed(1);
    let program = Program::new().repeat(40, |it| {
        let origin = it.call("cudaGraphLaunch", CALL_NS);
        let work = it.enqueue(origin, it.now_ns, MS);
        it.records.push(GraphRun::new(work, random.u32(..4)).into());
    });
    let steps = steps_of(program);
    assert_eq!(Vec::from_iter(steps.iter().map(|row| row.gpu_busy_ns)), [MS; 40]);
}

#[test]
fn an_engines_annotations_give_steps_and_their_kinds() {
    let vllm = [
        "execute_context_2(900)_generation_0(0)",
        "execute_64_context_0(sq0sk0)_generation_64(sq64sk9000)",
        "execute_new_1_cached_7",
    ];
    let sglang = ["step[EXTEND bs=2 toks=900]", "step[decode bs=8]", "step[MIXED bs=8]"];
    for names in [vllm, sglang] {
        let mut program = Program::new();
        for name in names {
            program.range(name, |it| layers(it, 32));
            program.sync();
        }
        let steps = steps_of(program);
        assert_eq!(kinds(&steps), ["prefill", "decode", "mixed"]);
        // The range closes long before its work has run.
        assert!(steps.iter().all(|it| it.kernels == 128 && it.duration_ns >= it.gpu_span_ns));
    }
}

#[test]
fn a_batch_with_its_draft_passes_is_one_step() {
    let mut program = Program::new();
    for target in ["step[EXTEND bs=1]", "step[VERIFY bs=1]", "step[VERIFY bs=1]"] {
        program.range("scheduler.run_batch", |it| {
            it.range("step[DRAFT bs=1]", |it| layers(it, 1));
            it.range(target, |it| layers(it, 4));
        });
    }
    let steps = steps_of(program);
    assert_eq!(
        Vec::from_iter(steps.iter().map(|it| (it.step, it.kernels))),
        [(0, 20), (1, 20), (2, 20)]
    );
    assert_eq!(kinds(&steps), ["prefill", "decode", "decode"]);
}

#[test]
fn an_optimizers_range_marks_an_update_whatever_its_kernels_are_called() {
    for is_marked in [true, false] {
        let mut program = Program::new();
        for step in 0..12 {
            let name = if is_marked { format!("ProfilerStep#{step}") } else { "batch".into() };
            program.range(&name, |it| {
                ["fwd", "bwd"].into_iter().for_each(|name| _ = it.launch(name, MS));
                if step % 4 == 3 {
                    it.range("Optimizer.step#Own.step", |it| _ = it.launch("axpy", MS));
                }
            });
        }
        let steps = steps_of(program);
        let round = ["without update", "without update", "without update", "with update"];
        assert_eq!((kinds(&steps), unsteady(&steps)), (round.repeat(3), vec![]));
    }
}

#[test]
fn slow_first_steps_and_a_cut_off_one_are_not_steady_but_slow_ones_that_recur_are() {
    let mut program = Program::new();
    for step in 0..20 {
        program.launch("embedding", MS);
        program.sync();
        program.sleep(if step < 2 || step % 5 == 4 { 50 * MS } else { 0 });
        layers(&mut program, 6);
        program.launch("argmax", MS);
    }
    program.launch("embedding", MS);
    layers(&mut program, 4);
    let steps = steps_of(program);
    assert_eq!((steps.len(), unsteady(&steps)), (21, vec![0, 1, 20]));
    assert!(steps.iter().all(|row| row.kind.is_none()));
}

#[test]
fn layers_with_nothing_around_them_are_counted_by_the_hosts_longer_intervals() {
    let program = Program::new().repeat(8, |it| {
        for _ in 0..24 {
            it.at("job.py:5 main > lib/linear.py:9 Linear.forward").launch("gemm", 20 * US);
            it.at("job.py:6 main").launch("isnan", 2 * US);
            it.read_back(MemoryKind::Pageable);
        }
        it.sleep(200 * US);
    });
    assert_eq!(kernels(&steps_of(program)), [48; 8]);
    assert_eq!(kernels(&steps_of(Program::new().repeat(1, |it| layers(it, 320)))), [4; 320]);
}

#[test]
fn a_copy_that_runs_far_ahead_on_its_own_stream_does_not_shorten_the_steps() {
    let program = Program::new().repeat(20, |it| {
        it.stream = 9;
        let origin = it.call("cudaMemcpyAsync", CALL_NS);
        let work = it.enqueue(origin, it.now_ns, US);
        it.records.push(Memcpy::new(work, Direction::HostToDevice, 4096).into());
        it.stream = 7;
        ["gemm", "relu", "argmax"].into_iter().for_each(|name| _ = it.launch(name, MS - US));
    });
    let steps = steps_of(program);
    assert_eq!(kernels(&steps), [3; 20]);
    assert!(steps.iter().all(|row| row.duration_ns.abs_diff(3 * MS) < 20 * US as u64));
}

#[test]
fn work_whose_launch_call_is_not_traced_stays_in_its_step() {
    let program = Program::new().repeat(10, |it| {
        for name in ["embedding", "gemm", "relu", "gemm", "argmax"] {
            let kernel = it.launch(name, MS);
            kernel.work.origin.launch.take_if(|_| name == "gemm");
        }
    });
    assert_eq!(kernels(&steps_of(program)), [5; 10]);
}

/// Three rounds, each of a batch, two calls of a model and an update.
fn annotated() -> Vec<Record> {
    let program = Program::new().repeat(3, |it| {
        it.range("load", |it| _ = it.at("train.py:4 main").launch("augment", MS));
        for line in [40, 42] {
            layers(it.at(&format!("train.py:{line} main > model.py:9 Model.forward")), 2);
            it.at(&format!("train.py:{} main", line + 1)).launch("pool", MS);
        }
        (0..2).for_each(|_| _ = it.at("train.py:50 main").launch("adam", MS));
    });
    program.records
}

#[test]
fn steps_begin_at_the_range_line_function_or_kernel_that_the_user_names() {
    let records = annotated();
    let at = |pattern| kernels(&run(stepping_at(pattern), &records).unwrap().steps);
    assert_eq!(at("load"), [21, 21, 21]);
    assert_eq!(at("train.py:4"), [21, 21, 21]);
    assert_eq!(at("train.py:40"), [21, 21, 20]);
    assert_eq!(at("Model.forward"), [9, 12, 9, 12, 9, 11]);
    assert_eq!(at("adam"), [21, 21, 2]);
    let error = run(stepping_at("nowhere"), &records).unwrap_err();
    assert!(matches!(error, QueryError::NoStepAt), "{error}");
}

#[test]
fn calls_with_nothing_between_them_are_still_a_step_each() {
    let program = Program::new().repeat(5, |it| {
        layers(it.at("serve.py:7 main > model.py:9 Model.forward"), 3);
        it.at("serve.py:7 main > model.py:10 Model.forward").launch("head", MS);
    });
    let steps = run(stepping_at("Model.forward"), &program.records).unwrap().steps;
    assert_eq!(kernels(&steps), [13; 5]);
}

#[test]
fn step_at_begins_a_step_at_each_call_of_a_layer_and_at_each_call_site() {
    let program = Program::new().repeat(3, |it| {
        for line in [7, 8] {
            let model = format!("serve.py:{line} main > model.py:9 Model.forward");
            layers(it.at(&format!("{model} > model.py:20 Block.forward")), 2);
        }
    });
    let at = |pattern| kernels(&run(stepping_at(pattern), &program.records).unwrap().steps);
    assert_eq!((at("Block.forward"), at("Model.forward")), (vec![4; 12], vec![8; 6]));
}

#[test]
fn the_launches_that_a_filter_leaves_of_one_kernel_are_no_steps() {
    let program = Program::new().repeat(5, |it| layers(it, 4));
    let one_kernel = Selection::new().kernel(|name| name == "rms_norm");
    let report = run(Query::new(&[View::Steps]).select(one_kernel), &program.records).unwrap();
    assert_eq!((report.kernels[0].count, report.steps), (20, vec![]));
}

#[test]
fn a_sync_every_few_steps_does_not_merge_those_steps() {
    let mut program = Program::new();
    for step in 1..=30 {
        for name in ["gemm_a", "gemm_b"].repeat(6).into_iter().chain(["gemm_head"]) {
            program.launch(name, 20 * US);
        }
        if step % 6 == 0 {
            program.sync();
        }
    }
    assert_eq!(kernels(&steps_of(program)), [13; 30]);
}

#[test]
fn logging_every_few_steps_does_not_merge_the_steps_of_a_small_model() {
    let mut program = Program::new();
    for step in 1..=24 {
        layers(&mut program, 4);
        program.launch("head_gemm", 20 * US);
        if step % 6 == 0 {
            program.launch("argmax", US);
        }
    }
    assert_eq!(kernels(&steps_of(program)), [17, 17, 17, 17, 17, 18].repeat(4));
}

#[test]
fn a_loop_of_matmuls_is_found_though_each_runs_more_than_once_an_iteration() {
    let round = ["gemm_a", "gemm_a", "gemm_a", "gemm_b", "gemm_b"];
    let program =
        Program::new().repeat(20, |it| round.iter().for_each(|name| _ = it.launch(name, MS)));
    assert_eq!(kernels(&steps_of(program)), [5; 20]);
}

#[test]
fn a_selected_step_has_the_kernels_of_its_row_on_every_rank() {
    let ranks = [0, 1].map(|rank| {
        let mut program = Program::rank(rank);
        program.sleep(i64::from(rank) * 700 * US);
        program.repeat(6, |it| {
            layers(it, 4);
            it.launch("argmax", 100 * US);
        })
    });
    let inferred = Vec::from_iter(ranks.into_iter().flat_map(|it| it.records));
    let engine =
        Program::new().repeat(6, |it| _ = it.range("step[DECODE bs=1]", |it| layers(it, 4)));
    let plain = || Query::new(&[View::Steps]);
    for (query, records, count) in [
        (plain(), inferred, 34),
        (plain(), engine.records, 16),
        (stepping_at("load"), annotated(), 21),
    ] {
        let report = run(query.select(Selection::new().steps(1..=1)), &records).unwrap();
        assert!(report.steps.iter().all(|row| row.step == 1));
        assert_eq!(kernels(&report.steps).iter().sum::<u64>(), count);
        assert_eq!(report.kernels.iter().map(|row| row.count).sum::<u64>(), count);
    }
}
