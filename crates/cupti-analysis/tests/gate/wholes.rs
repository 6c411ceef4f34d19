//! Runs that have steps, and are compared as wholes all the same.

use cupti_analysis::diff::Outcome::{Passed, Regressed, Undecided};
use cupti_analysis::diff::compare;

use crate::job::*;

/// A model with the given number of layers, and no ranges that mark its steps.
fn model(steps: usize, layers: usize) -> Program {
    let layer = [("gemm", 300.0, 64), ("softmax", 100.0, 64), ("norm", 20.0, 64)];
    let ops = [&[("embed", 10.0, 1)][..], &layer.repeat(layers), &[("nll_loss", 10.0, 1)]].concat();
    Program { is_marked: false, ..program(vec![step(&ops); steps]) }
}

#[test]
fn a_run_that_ends_too_soon_to_show_its_loop_is_not_faster() {
    let (long, short) = (model(30, 4), model(2, 4).slowed(1.3, 1.0));
    for diff in [diff_of(&long, &short), diff_of(&short, &long)] {
        assert!(has_note(&diff, "only one of them has steps") && has_note(&diff, "no measure"));
        assert_eq!(outcomes(&diff)[0], Undecided);
    }
    let [long, short] = [long, short].map(|it| profile(&[it]).ignoring_steps());
    assert_eq!(outcomes(&compare(&long, &short))[0], Passed);
}

#[test]
fn a_loop_that_is_fused_into_one_kernel_is_judged_as_a_whole() {
    let fused = |us| Program { is_marked: false, ..program(vec![step(&[("fused", us, 64)]); 30]) };
    let outcome = |us| outcomes(&diff_of(&model(30, 4), &fused(us)))[0];
    assert_eq!([1000.0, 3000.0].map(outcome), [Passed, Regressed]);
}

#[test]
fn fewer_steps_of_a_deeper_model_do_not_pass() {
    for deeper in [model(25, 6), model(20, 8)] {
        let diff = diff_of(&model(40, 4), &deeper);
        assert!(has_note(&diff, "do not match"), "{:?}", diff.notes);
        assert_eq!(outcomes(&diff), [Undecided; 2]);
    }
}

#[test]
fn a_long_set_up_hides_no_slower_steps_and_more_steps_are_no_regression() {
    let tuned = |us, run| Program { before: vec![("tune", us, 64); 100], ..run };
    let base = tuned(2000.0, plain(20));
    let outcome = |new| outcomes(&diff_of(&base, &new))[0];
    assert_eq!(outcome(tuned(2000.0, plain(20).slowed(1.3, 1.0))), Regressed);
    assert_eq!(outcome(plain(20).slowed(1.3, 1.0)), Regressed);
    assert_eq!(outcome(tuned(2400.0, plain(5))), Regressed);
    assert_eq!(outcome(plain(20)), Passed);
    let longer = diff_of(&base, &tuned(2000.0, plain(60))).judge(GPU_GATE);
    assert!(longer.outcome == Passed && longer.reasons[0].text.ends_with("further steps"));
}
