//! Kinds of step, step time, and work that is in no steady step.

use cupti_analysis::Query;
use cupti_analysis::diff::{Cause, Outcome, Profile, Subject, Verdict, compare};
use cupti_records::select::Selection;
use cupti_records::{MemorySource, Overhead, Range, Record, Span};

use crate::job::*;

const ADAM: Op = ("adam", 1500.0, 64);

#[test]
fn a_longer_run_or_another_period_of_updates_is_no_change() {
    for new in [periodic(32, 8, ADAM), periodic(32, 2, ADAM)] {
        let diff = diff(&[periodic(12, 8, ADAM)], &[new]);
        assert_eq!((percent(&diff.gpu_time), outcomes(&diff)), (0, BOTH_PASS));
        assert_eq!(row(&diff, Subject::Kernel, "adam").verdict, Verdict::Same);
        assert!(has_note(&diff, "The mix of steps differs"), "{:?}", diff.notes);
    }
}

#[test]
fn a_single_update_that_takes_three_times_as_long_is_a_regression() {
    let diff = diff(&[periodic(12, 8, ADAM)], &[periodic(12, 8, ("adam", 4500.0, 64))]);
    assert_eq!((percent(&diff.gpu_time), outcomes(&diff)), (22, BOTH_REGRESS));
    let kinds = diff.rows.iter().filter(|row| row.subject == Subject::Kind);
    let kinds = Vec::from_iter(kinds.map(|row| (row.new_count, percent(row))));
    assert_eq!(kinds, [(11.0, 0), (1.0, 120)]);
}

#[test]
fn a_rare_update_that_comes_in_every_step_of_the_new_run_is_a_regression() {
    let mut nearly_every = periodic(30, 1, ADAM);
    nearly_every.steps[20] = step(&PLAIN);
    for new in [periodic(30, 1, ADAM), nearly_every] {
        let base = periodic(32, 8, ADAM);
        assert_eq!(outcomes(&diff_of(&base, &new)), BOTH_REGRESS);
        let reversed = diff(&[new], &[base]);
        assert_eq!((reversed.gpu_time.verdict, outcomes(&reversed)), (Verdict::Faster, BOTH_PASS));
    }
}

#[test]
fn a_new_kind_of_step_counts_as_often_as_it_comes() {
    let with_checkpoints = diff(&[plain(40)], &[periodic(40, 10, ("gather", 2000.0, 64))]);
    assert_eq!(
        (percent(&with_checkpoints.gpu_time), outcomes(&with_checkpoints)),
        (20, BOTH_REGRESS)
    );

    // Steps that only run forward are lighter than the others, and still more work.
    let mut with_evaluation = plain(50);
    with_evaluation.steps[25..35].fill(step(&PLAIN[..1]));
    assert_eq!(percent(&diff(&[plain(40)], &[with_evaluation]).gpu_time), 10);
}

#[test]
fn steps_that_vanish_do_not_hide_that_the_others_are_slower() {
    let diff = diff(&[periodic(40, 4, ADAM)], &[plain(40).slowed(1.2, 1.2)]);
    assert_eq!((diff.gpu_time.verdict, outcomes(&diff)), (Verdict::Faster, BOTH_REGRESS));
    assert!(diff.judge(GPU_GATE).reasons[0].text.ends_with("in the steps that both runs have"));
}

#[test]
fn a_kind_that_the_base_is_too_short_to_have_leaves_the_gate_undecided() {
    let diff = diff(&[plain(6)], &[periodic(36, 8, ADAM)]);
    assert_eq!(outcomes(&diff), [Outcome::Undecided; 2]);
    assert_eq!(diff.judge(GPU_GATE).reasons[0].cause, Cause::LeftOut);
    assert_eq!(row(&diff, Subject::LeftOut, "rare").new_ns, 4.0 * 2.5e6);
}

#[test]
fn a_prefill_before_the_loop_is_judged_whether_it_is_a_step_or_not() {
    let prefill = |us| [("attention_prefill", us, 900), ("gemm_large", us, 900)];
    let unmarked = |us| Program { before: prefill(us).into(), ..plain(30) };
    let marked = |us| program([vec![step(&prefill(us))], plain(30).steps].concat());
    for run in [&unmarked as &dyn Fn(f64) -> Program, &marked] {
        assert_eq!(outcomes(&diff(&[run(1e4)], &[run(1e4)])), BOTH_PASS);
        assert_eq!(outcomes(&diff(&[run(1e4)], &[run(1.4e4)]))[0], Outcome::Regressed);
    }
    assert_eq!(percent(&diff(&[marked(1e4)], &[marked(1.4e4)]).gpu_time), 16);
    let diff = diff(&[unmarked(1e4)], &[unmarked(1.4e4)]);
    assert_eq!(percent(row(&diff, Subject::LeftOut, "before the first step")), 40);
    assert!(has_note(&diff, "leaves out 40.0% of the base run's 50.0 ms"), "{:?}", diff.notes);
}

#[test]
fn longer_prompts_are_no_regression_and_do_not_hide_one() {
    let serve = |lengths: [u32; 5]| {
        let prefill = |length: u32| step(&[("prefill", f64::from(length) * 10.0, length)]);
        program(
            lengths
                .into_iter()
                .flat_map(|it| [plain(4).steps, vec![prefill(it)], plain(2).steps].concat()),
        )
    };
    let (short, long) = (serve([100, 300, 200, 150, 400]), serve([900, 250, 700, 500, 1200]));
    let same = diff_of(&short, &long);
    assert_eq!((percent(&same.gpu_time), outcomes(&same)), (0, BOTH_PASS));
    assert!(has_note(&same, "times as large in the new run"), "{:?}", same.notes);
    assert_eq!(outcomes(&diff(&[long], &[short.slowed(1.2, 1.2)])), BOTH_REGRESS);
}

#[test]
fn a_batch_that_is_always_larger_is_a_change() {
    let doubled =
        program(vec![step(&PLAIN.map(|(name, us, blocks)| (name, us * 2.0, blocks * 2))); 20]);
    assert_eq!(percent(&diff(&[plain(20)], &[doubled]).gpu_time), 100);
}

#[test]
fn a_short_last_batch_does_not_make_a_doubled_batch_a_varying_input() {
    let run = |batch: u32| {
        let of = |n: u32| step(&PLAIN.map(|(name, us, it)| (name, us * f64::from(n), it * n)));
        program((1..=40).map(|n| of(if n % 15 == 0 { batch / 2 } else { batch })))
    };
    let doubled = diff_of(&run(2), &run(4));
    assert_eq!((percent(&doubled.gpu_time), outcomes(&doubled)), (100, BOTH_REGRESS));
}

#[test]
fn work_that_moves_out_of_the_steps_still_counts() {
    let moved = |us| Step { later_ops: vec![("backward", us, 64)], ..step(&PLAIN[..1]) };
    let between = |us| diff(&[plain(20)], &[program(vec![moved(us); 20])]);
    assert_eq!([600.0, 800.0].map(|us| percent(&between(us).gpu_time)), [0, 20]);

    let lighter = program(vec![step(&[PLAIN[0], ("backward", 400.0, 64)]); 20]);
    let after = |us| {
        diff(&[plain(20)], &[Program { after: vec![("backward", us, 64); 20], ..lighter.clone() }])
    };
    assert_eq!(
        [200.0, 400.0].map(|us| outcomes(&after(us))[0]),
        [Outcome::Passed, Outcome::Regressed]
    );
}

#[test]
fn step_time_is_the_pace_of_the_gpu_when_the_host_runs_ahead() {
    for is_marked in [true, false] {
        let base = Program { syncs: false, is_marked, ..plain(30) };
        let slower_host = diff_of(&base, &base.clone().slowed(1.0, 5.0));
        assert_eq!((slower_host.step_time.as_ref().unwrap().base_ns / 1e4).round(), 100.0);
        assert_eq!(outcomes(&slower_host), BOTH_PASS);
        let slower_gpu = diff_of(&base, &base.clone().slowed(1.2, 1.0));
        assert_eq!(percent(&slower_gpu.step_time.unwrap()), 20);
    }
}

#[test]
fn host_time_that_updates_hide_does_not_make_another_period_a_change() {
    for (is_marked, update_us, update_syncs) in [
        (true, 1500.0, false),
        (false, 1500.0, false),
        (true, 2200.0, false),
        (true, 4000.0, false),
        (true, 1500.0, true),
    ] {
        let run = |period, host_us| {
            let mut run = periodic(48, period, ("adam", update_us, 64));
            for step in &mut run.steps {
                (step.host_us, step.syncs) = (host_us, update_syncs && step.ops.len() > 2);
                step.ops.insert(1, ("nll_loss", 1.0, 1));
            }
            Program { syncs: false, is_marked, ..run }
        };
        for [base, new] in [[2, 8], [8, 2]] {
            let same = diff_of(&run(base, 2000.0), &run(new, 2000.0));
            let change = percent(same.step_time.as_ref().unwrap());
            assert_eq!((change, outcomes(&same)), (0, BOTH_PASS), "{update_us} {update_syncs}");
            let slower = diff_of(&run(base, 2000.0), &run(new, 2800.0));
            assert_eq!(outcomes(&slower), [Outcome::Passed, Outcome::Regressed]);
        }
    }
}

#[test]
fn time_between_marked_steps_is_step_time_and_the_gpu_gate_points_to_it() {
    let new = program(vec![Step { gap_us: 320.0, ..step(&PLAIN) }; 20]);
    let diff = diff(&[plain(20)], &[new]);
    assert_eq!(percent(diff.step_time.as_ref().unwrap()), 30);
    assert_eq!(outcomes(&diff), [Outcome::Passed, Outcome::Regressed]);
    assert!(diff.judge(GPU_GATE).warnings[0].contains("--max-step-regression"));
}

#[test]
fn without_steps_the_gate_on_step_time_cannot_decide() {
    let run = Program { before: PLAIN.into(), ..plain(0) };
    let diff = diff_of(&run, &run);
    assert_eq!(outcomes(&diff), [Outcome::Passed, Outcome::Undecided]);
    assert_eq!(diff.judge(STEP_GATE).reasons[0].cause, Cause::NoSteps);
}

#[test]
fn a_first_step_with_long_host_work_hides_no_change_in_a_run_of_any_length() {
    for steps in [2, 3, 5, 30] {
        let run = |host_us| {
            let mut run = program(vec![Step { host_us, ..step(&PLAIN) }; steps]);
            run.steps[0].host_us = 1e6;
            run
        };
        let row = diff(&[run(2000.0)], &[run(100.0)]).step_time.unwrap();
        assert_eq!((percent(&row), row.verdict), (-63, Verdict::Faster), "{steps} steps");
    }
}

#[test]
fn selected_steps_are_compared_even_if_they_are_too_few_to_show_a_loop() {
    let query = Query::default().select(Selection::new().steps(5..=6));
    let base = Program { is_marked: false, ..program(vec![step(&[PLAIN[0], PLAIN[1], ADAM]); 20]) };
    let [base, new] = [base.clone(), base.slowed(1.2, 1.2)].map(|it| profile_of(&[it], &query));
    let diff = compare(&base, &new);
    assert_eq!((diff.gpu_time.base_ns, outcomes(&diff)), (2.5e6, BOTH_REGRESS));
}

#[test]
fn a_single_slow_step_is_left_out_unless_both_runs_have_it_at_one_point() {
    let stalled = |at: usize, factor| {
        let mut run = plain(40);
        run.steps[at] = step(&PLAIN).slowed(factor, 1.0);
        run
    };
    let by_chance = diff(&[stalled(25, 3.0)], &[stalled(30, 9.0)]);
    assert_eq!(outcomes(&by_chance), BOTH_PASS);
    assert_eq!(row(&by_chance, Subject::LeftOut, "slow").new_ns, 9e6);
    assert_eq!(outcomes(&diff(&[stalled(30, 3.0)], &[stalled(30, 9.0)])), BOTH_REGRESS);
    assert_eq!(outcomes(&diff(&[plain(40)], &[stalled(30, 50.0)])), [Outcome::Undecided; 2]);
}

#[test]
fn recurring_host_gaps_are_a_change_and_do_not_hide_another() {
    let pausing = |steps| {
        let mut run = plain(steps);
        run.steps.iter_mut().skip(4).step_by(10).for_each(|it| it.gap_us = 5000.0);
        run
    };
    let step_time = |base, new| diff(&[base], &[new]).step_time.unwrap().verdict;
    assert_eq!(step_time(plain(20), pausing(20)), Verdict::Slower);
    assert_eq!(step_time(pausing(20), plain(20)), Verdict::Faster);
    assert_eq!(outcomes(&diff(&[pausing(56)], &[pausing(74)])), BOTH_PASS);
    assert_eq!(outcomes(&diff(&[pausing(56)], &[pausing(74).slowed(1.25, 1.25)])), BOTH_REGRESS);
}

#[test]
fn the_time_in_which_tracing_was_off_is_no_step_time() {
    let mut run = plain(20);
    [6, 13].into_iter().for_each(|at| run.steps[at].gap_us = 1e6);
    let mut records = run.records(1);
    let ends = records.iter().filter_map(|it| match it {
        Record::Range(range) if ["step 6", "step 13"].contains(&range.name.as_str()) => Some(range),
        _ => None,
    });
    let off = |range: &Range| {
        let span = Span::between(range.span.end_ns() + 1000, range.span.end_ns() + 999_000_000);
        Overhead::new(range.process, span, Overhead::TRACING_OFF).into()
    };
    records.extend(Vec::<Record>::from_iter(ends.map(off)));
    let new = Profile::of(&Query::default(), || Ok(MemorySource::new(records.clone()))).unwrap();
    assert_eq!(percent(&compare(&profile(&[plain(20)]), &new).step_time.unwrap()), 0);
}

#[test]
fn a_diff_and_a_ruling_can_be_serialized() {
    let diff = diff(&[plain(5)], &[plain(5).slowed(1.5, 1.0)]);
    let json = serde_json::json!({"diff": diff, "ruling": diff.judge(GPU_GATE)});
    assert_eq!(json["diff"]["gpu_time"]["change"], 0.5);
    assert_eq!(json["diff"]["step_time"]["verdict"], "slower");
    assert_eq!(json["ruling"]["outcome"], "regressed");
    assert_eq!(json["ruling"]["reasons"][0]["cause"], "gpu_time");
}

#[test]
fn operators_do_not_vanish_because_one_run_did_not_trace_them() {
    let diff = diff(&[Program { has_operators: true, ..plain(10) }], &[plain(10)]);
    let mut parts = diff.rows.iter().filter(|row| row.subject != Subject::Total);
    assert!(parts.all(|row| row.verdict == Verdict::Same), "{:#?}", diff.rows);
    assert!(has_note(&diff, "only the base run traced operators") && has_note(&diff, "(1 row)"));
}

#[test]
fn step_time_has_no_verdict_if_only_one_run_traced_operators() {
    let traced = Program { has_operators: true, ..plain(10).slowed(1.0, 20.0) };
    for diff in [diff_of(&traced, &plain(10)), diff_of(&plain(10), &traced)] {
        assert_eq!(outcomes(&diff), [Outcome::Passed, Outcome::Undecided]);
        assert_eq!(diff.judge(STEP_GATE).reasons[0].cause, Cause::UnlikeTracing);
        assert!(diff.judge(GPU_GATE).warnings.is_empty());
        assert!(diff.step_headline().unwrap().ends_with("not comparable."));
        let is_judged = |verdict| [Verdict::Slower, Verdict::Faster].contains(&verdict);
        assert!(!diff.rows.iter().any(|row| is_judged(row.verdict)), "{:#?}", diff.rows);
    }
    let slower = diff_of(&plain(10), &traced.slowed(1.2, 1.0));
    assert_eq!(outcomes(&slower), [Outcome::Regressed, Outcome::Undecided]);
}

fn starting_slowly(mut run: Program, steps: usize, gpu: f64, host: f64) -> Program {
    run.steps[..steps].iter_mut().for_each(|it| *it = it.clone().slowed(gpu, host));
    run
}

#[test]
fn many_slow_first_steps_do_not_pass_for_a_warm_up() {
    let slow = |steps, gpu, host| starting_slowly(plain(20), steps, gpu, host);
    let undecided = [Outcome::Undecided; 2];
    for base in [plain(20), slow(1, 50.0, 1e4), slow(9, 1.5, 1.0)] {
        assert_eq!(outcomes(&diff_of(&base, &slow(9, 2.0, 1.0))), undecided);
    }
    assert_eq!(outcomes(&diff_of(&plain(20), &slow(5, 3.0, 1.0))), undecided);
    let on_the_host = diff_of(&plain(20), &slow(8, 1.0, 100.0));
    assert_eq!(outcomes(&on_the_host), [Outcome::Passed, Outcome::Undecided]);

    assert_eq!(outcomes(&diff_of(&slow(9, 2.0, 1.0), &slow(9, 2.0, 1.0))), BOTH_PASS);
    assert_eq!(outcomes(&diff_of(&slow(9, 2.0, 1.0), &plain(20))), BOTH_PASS);
    let compiled = diff_of(&plain(20), &slow(2, 100.0, 1e4).slowed(0.4, 1.0));
    assert_eq!((compiled.gpu_time.verdict, outcomes(&compiled)), (Verdict::Faster, BOTH_PASS));
}

#[test]
fn new_slow_steps_that_take_much_of_a_run_are_reported_and_do_not_pass() {
    let stalled = |steps, at: &[usize]| {
        let mut run = plain(steps);
        at.iter().for_each(|at| run.steps[*at].host_us = 3e5);
        run
    };
    for (steps, at) in [(120, &[49, 98][..]), (20, &[10])] {
        let diff = diff_of(&plain(steps), &stalled(steps, at));
        assert_eq!(outcomes(&diff), [Outcome::Passed, Outcome::Undecided]);
        assert!(has_note(&diff, "Step time leaves out 0.0% of the base"), "{:?}", diff.notes);
        assert_eq!(outcomes(&diff_of(&stalled(steps, at), &plain(steps))), BOTH_PASS);
    }
    let moved = diff_of(&stalled(40, &[20]), &stalled(40, &[30]));
    assert_eq!(outcomes(&moved), BOTH_PASS);
    assert!(has_note(&moved, "88.2% of the new run's 341 ms: single slow"), "{:?}", moved.notes);
}
