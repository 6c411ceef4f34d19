//! A server whose graphs were sampled gives the answers of the same server traced in full.

use std::time::Duration;

use cupti_analysis::diff::{Profile, Subject, Verdict, compare};
use cupti_analysis::*;
use cupti_records::select::Selection;
use cupti_records::*;

use crate::program::{LATENCY_NS, MS, Program, START_NS, US};
use crate::query::ask;

const GEMM: &str = "sm90_xmma_gemm_bf16bf16_bf16f32";
const ATTENTION: &str = "flash_fwd_splitkv_kernel";
const NORM: &str = "rms_norm_kernel";

#[derive(Clone, Copy)]
struct Server {
    steps: usize,
    /// The mean gap between samples, or `None` for a trace of every node.
    gap: Option<usize>,
    marks_steps: bool,
    gemm_ns: i64,
    seed: u64,
}

const FULL: Server =
    Server { steps: 1500, gap: None, marks_steps: false, gemm_ns: 100 * US, seed: 1 };
const SAMPLED: Server = Server { gap: Some(40), ..FULL };

impl Server {
    /// A prefill now and then, and decode steps that replay one graph and pick a token.
    fn records(self) -> Vec<Record> {
        let (mut program, mut random) = (Program::new(), fastrand::Rng::with_seed(self.seed));
        let (mut gaps, mut until_sample) = (fastrand::Rng::with_seed(!self.seed), 0);
        for step in 0..self.steps {
            let mut weight = None;
            if until_sample == 0 {
                let gap =
                    self.gap.filter(|_| step > 0).map_or(1, |it| gaps.usize(it / 2..it * 3 / 2));
                until_sample = gap.min(self.steps - step);
                weight = Some(until_sample as f32);
            }
            until_sample -= 1;
            let attention_ns = 40 * US + random.i64(0..20 * US);
            let decode = |it: &mut Program| {
                self.replay(it, attention_ns, weight);
                it.at("serve.py:30 pick").launch("argmax_kernel", 10 * US);
                it.sync();
            };
            if self.marks_steps { _ = program.range("step", decode) } else { decode(&mut program) }
        }
        program.records
    }

    fn replay(self, program: &mut Program, attention_ns: i64, weight: Option<f32>) {
        let layer = [(NORM, 10, 5 * US), (ATTENTION, 11, attention_ns), (GEMM, 12, self.gemm_ns)];
        let origin = program.at("serve.py:20 decode").call("cuGraphLaunch", 10 * US);
        let Some(weight) = weight else {
            let nodes_ns: i64 = layer.iter().map(|node| 2 * (node.2 + LATENCY_NS)).sum();
            let work = program.enqueue(origin, program.now_ns, nodes_ns - LATENCY_NS);
            let mut run = GraphRun::new(work, 4);
            run.sampled_share = Some(0.025);
            return program.records.push(run.into());
        };
        for ((name, line, duration_ns), node) in [layer; 2].concat().into_iter().zip(1..) {
            let mut work = program.enqueue(origin.clone(), program.now_ns, duration_ns);
            work.origin.replay_stack = origin.stack;
            work.origin.stack = Some(program.stack(&format!("model.py:{line} forward")));
            (work.graph, work.weight) = (Some(GraphNode { graph: 4, node }), weight);
            program.records.push(Kernel::new(work, name).into());
        }
    }

    fn report(self, selection: Selection) -> Report {
        let query = Query::new(View::ALL).select(selection);
        ask(&query, &self.records()).0.unwrap()
    }

    fn profile(self) -> Profile {
        let records = self.records();
        Profile::read(|| Ok::<_, StreamError>(MemorySource::new(records.clone()))).unwrap()
    }
}

fn counts(report: &Report) -> Vec<(Name, u64)> {
    report.kernels.iter().map(|row| (row.name.clone(), row.count)).collect()
}

fn kernel<'a>(report: &'a Report, name: &str) -> &'a KernelRow {
    report.kernels.iter().find(|row| row.name == name).unwrap()
}

fn notes_with(report: &Report, text: &str) -> usize {
    report.notes.iter().filter(|note| note.contains(text)).count()
}

#[test]
fn kernels_classes_and_lines_are_scaled_and_say_how_far_they_may_be_off() {
    let [full, sampled] = [FULL, SAMPLED].map(|server| server.report(Selection::new()));
    assert_eq!(counts(&sampled), counts(&full));
    let rows = |report: &Report| {
        let kernels = report.kernels.iter().map(|it| (it.count, it.total_ns, it.error_ns));
        let classes = report.classes.iter().map(|it| (it.count, it.total_ns, it.error_ns));
        let lines = report.lines.iter().filter(|it| it.launches > 0);
        let lines = lines.map(|it| (it.launches, it.gpu_ns, it.error_ns));
        Vec::from_iter(kernels.chain(classes).chain(lines))
    };
    assert_eq!(rows(&sampled).len(), rows(&full).len());
    for ((count, total_ns, error_ns), exact) in rows(&sampled).into_iter().zip(rows(&full)) {
        assert_eq!((count, exact.2), (exact.0, None));
        assert!((total_ns - exact.1).abs() <= error_ns.unwrap_or(0), "{total_ns} for {exact:?}");
        assert!(error_ns.unwrap_or(0) < total_ns / 20);
    }
    assert_eq!(kernel(&sampled, "argmax_kernel").error_ns, None);
    assert_eq!(kernel(&sampled, GEMM).error_ns, Some(0));
    assert_eq!(
        [&full, &sampled].map(|it| notes_with(it, "are estimates, from the nodes of")),
        [0, 1]
    );
}

#[test]
fn the_true_total_lies_within_the_error_19_times_in_20() {
    let is_within = |seed: &u64| {
        let [full, sampled] = [FULL, SAMPLED].map(|server| {
            let records = Server { steps: 600, seed: *seed, ..server }.records();
            analyze(MemorySource::new(records), &[View::Kernels]).unwrap()
        });
        let [exact, estimate] = [&full, &sampled].map(|report| kernel(report, ATTENTION));
        (estimate.total_ns - exact.total_ns).abs() <= estimate.error_ns.unwrap()
    };
    let within = (0..200).filter(is_within).count();
    assert!((182..200).contains(&within), "{within}");
}

#[test]
fn steps_are_those_of_the_full_trace_whether_marked_or_inferred() {
    for marks_steps in [false, true] {
        let steps = |server: Server, selection| {
            let report = Server { marks_steps, ..server }.report(selection);
            let row =
                |it: &StepRow| (it.step, it.duration_ns, it.kernels, it.kind.clone(), it.steady);
            Vec::from_iter(report.steps.iter().map(row))
        };
        assert_eq!(steps(SAMPLED, Selection::new()).len(), 1500);
        for selection in [Selection::new(), Selection::new().steps(100..=400)] {
            assert_eq!(steps(SAMPLED, selection.clone()), steps(FULL, selection));
        }
    }
}

#[test]
fn a_time_selection_counts_its_own_graph_launches_and_no_others() {
    for from_ms in [100, 103, 107, 250] {
        let selection = || {
            let ms = Duration::from_millis;
            Selection::new().from(ms(from_ms)).until(ms(from_ms + 60))
        };
        let [full, sampled] = [FULL, SAMPLED].map(|it| kernel(&it.report(selection()), GEMM).count);
        // A launch that a bound cuts through counts whole.
        assert!((full..=full + 4).contains(&sampled), "{sampled} for {full}");
    }
}

#[test]
fn a_step_with_no_sample_keeps_its_graph_whole_and_says_so() {
    let report = Server { marks_steps: true, ..SAMPLED }.report(Selection::new().steps(5..=5));
    assert_eq!(counts(&report), [("argmax_kernel".into(), 1)]);
    assert_eq!(
        report.lines.iter().filter(|row| row.line == Some(20)).map(|it| it.launches).sum::<u64>(),
        1
    );
    assert_eq!(notes_with(&report, "lack the kernels inside 1 graph launch"), 1);
}

#[test]
fn a_choice_of_kernels_or_lines_keeps_their_counts_and_their_busy_time() {
    let by_name = Selection::new().kernel(|name| name == GEMM);
    for selection in [by_name, Selection::new().line("model.py", Some(12..=12))] {
        for (steps, launches) in [(0..=1499, 3000), (200..=330, 262)] {
            let report =
                Server { marks_steps: true, ..SAMPLED }.report(selection.clone().steps(steps));
            assert_eq!(counts(&report), [(GEMM.into(), launches)]);
            assert_eq!(report.utilization[0].busy_ns, launches as i64 * SAMPLED.gemm_ns);
            assert_eq!(notes_with(&report, "are estimates"), 1);
        }
    }
}

#[test]
fn a_sample_that_a_time_selection_cuts_off_is_not_used_for_estimates() {
    let records = SAMPLED.records();
    let nodes = records.iter().filter_map(Record::work).filter(|it| it.graph.is_some());
    let last_node = nodes.filter(|it| it.weight > 10.0).nth(59).unwrap();
    let from = Duration::from_nanos((last_node.span.start_ns() + 1 - START_NS) as u64);
    let report = SAMPLED.report(Selection::new().from(from).until(from + Duration::from_millis(2)));
    assert_eq!((kernel(&report, GEMM).count, kernel(&report, GEMM).error_ns), (1, None));
    assert_eq!(notes_with(&report, "traced whole with no sample"), 1);
}

#[test]
fn graphs_that_were_never_sampled_are_named_as_missing_and_not_compared() {
    let mut records = SAMPLED.records();
    records.retain(|it| it.work().is_none_or(|work| work.graph.is_none()));
    for record in &mut records {
        if let Record::GraphRun(run) = record {
            run.sampled_share = None;
        }
    }
    let open = || Ok::<_, StreamError>(MemorySource::new(records.clone()));
    let report = analyze(open().unwrap(), &[View::Classes]).unwrap();
    assert_eq!(
        [&report, &live(records.clone())].map(|it| notes_with(it, "lack the kernels")),
        [1, 1]
    );
    let diff = compare(&FULL.profile(), &Profile::read(open).unwrap());
    let gemm = diff.rows.iter().find(|row| row.name == GEMM).unwrap();
    assert_eq!([gemm.verdict, diff.step_time.unwrap().verdict], [Verdict::Incomparable; 2]);
}

#[test]
fn findings_about_the_kernels_inside_sampled_graphs_are_listed_as_unchecked() {
    let [full, sampled] = [FULL, SAMPLED].map(|server| server.report(Selection::new()));
    let is_unchecked = |report: &Report| report.unchecked.contains(&FindingKind::SlowMatmul);
    assert_eq!([&full, &sampled].map(is_unchecked), [false, true]);
    assert_eq!(notes_with(&sampled, "--graph-nodes 100%"), 1);
}

fn live(mut records: Vec<Record>) -> Report {
    let mut summary = LiveSummary::new();
    // A live stream has its descriptions first, and its samples come late.
    records.sort_by_key(|it| it.work().map(|work| work.graph.is_some()));
    summary.write(&Batch::new(records)).unwrap();
    summary.report()
}

#[test]
fn a_live_summary_agrees_with_the_report() {
    let (summary, report) = (live(SAMPLED.records()), SAMPLED.report(Selection::new()));
    assert_eq!(summary.kernels, report.kernels);
    let gpu_ns = |report: &Report| report.lines.iter().map(|row| row.gpu_ns).sum::<i64>();
    assert_eq!(gpu_ns(&summary), gpu_ns(&report));
    assert_eq!((notes_with(&summary, "estimates"), summary.notes.len()), (1, 1));
}

#[test]
fn a_summary_suggests_graph_nodes_only_if_tracing_graphs_was_costly() {
    let with_launches_of = |call_ns: i64| {
        let program = Program::new().repeat(20, |it| {
            let origin = it.call("cuGraphLaunch", call_ns);
            let mut work = it.enqueue(origin, it.now_ns, MS);
            work.graph = Some(GraphNode { graph: 1, node: 1 });
            it.records.push(Kernel::new(work, "node").into());
            it.sync();
        });
        live(program.records).notes
    };
    assert_eq!(with_launches_of(30 * US), [""; 0]);
    let [note] = &with_launches_of(300 * US)[..] else { panic!() };
    assert!(note.contains("about 20.") && note.contains("--graph-nodes 2%"), "{note}");
}

#[test]
fn diff_finds_a_slower_kernel_inside_a_sampled_graph_and_invents_no_change() {
    let changed = |base: Server, new: Server| {
        let diff = compare(&base.profile(), &new.profile());
        assert!(diff.notes.iter().any(|note| note.contains("estimates from samples")));
        let busy = diff.rows.iter().find(|row| row.name == "GPU busy").unwrap();
        assert_eq!(busy.verdict == Verdict::Incomparable, base.gap.is_none());
        let kernels = diff.rows.iter().filter(|row| row.subject == Subject::Kernel);
        let changed = kernels.filter(|row| row.verdict != Verdict::Same);
        (diff.gpu_time.verdict, Vec::from_iter(changed.map(|row| row.name.to_string())))
    };
    for seed in 2..8 {
        for base in [FULL, SAMPLED] {
            assert_eq!(
                changed(base, Server { seed, ..SAMPLED }),
                (Verdict::Same, vec![]),
                "{seed}"
            );
        }
    }
    let slower = Server { gemm_ns: 115 * US, seed: 2, ..SAMPLED };
    assert_eq!(changed(SAMPLED, slower), (Verdict::Slower, vec![GEMM.into()]));
}

#[test]
fn a_differential_flame_graph_counts_the_runs_that_samples_stand_for() {
    let slower = Server { gemm_ns: 115 * US, seed: 2, ..SAMPLED };
    let runs = [&SAMPLED.records(), &slower.records()];
    let diff = crate::diff_stacks::diff(&Query::default().with_stacks(), runs);
    assert_eq!(diff.rows, crate::diff_stacks::diff(&Query::default(), runs).rows);
    let gemm = diff.stacks.iter().find(|it| it.change.name == GEMM).unwrap();
    assert_eq!([gemm.change.base_ns, gemm.change.new_ns], [200e3, 230e3]);
    assert_eq!(diff.stacks[gemm.parent.unwrap()].lines[1][0].line, Some(12));
    assert_eq!(diff.stacks[0].change.new_ns, diff.gpu_time.new_ns);
}
