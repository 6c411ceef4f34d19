//! Compares made-up runs whose true difference is known.

use cupti_analysis::diff::{ChangeRow, Diff, Profile, Subject, Verdict, compare};
use cupti_records::{Kernel, Launch, MemorySource, Process, ProcessId, Range, RangeId, RangeRef};
use cupti_records::{Loss, LossCause, Record, Span, StreamError, ThreadId, Work};

/// A program that runs these kernels, with these durations in microseconds, in every step.
#[derive(Clone)]
struct Run {
    kernels: Vec<(&'static str, f64)>,
    /// The kernels that come once, after those of the last step.
    ending: Vec<(&'static str, f64)>,
    steps: u64,
    ranks: u32,
    is_marked: bool,
    /// How far each step's speed strays from the usual, at most.
    jitter: f64,
    seed: u64,
    /// What else slows each step.
    factor: fn(u64) -> f64,
}

impl Default for Run {
    fn default() -> Self {
        let kernels = vec![("embed", 50.0), ("gemm", 800.0), ("softmax", 150.0)];
        Self {
            kernels,
            ending: Vec::new(),
            steps: 20,
            ranks: 1,
            is_marked: true,
            jitter: 0.0,
            seed: 0,
            factor: |_| 1.0,
        }
    }
}

impl Run {
    fn scaled(mut self, factor: f64) -> Self {
        self.kernels.iter_mut().for_each(|(_, us)| *us *= factor);
        self
    }

    fn records(&self, rank: u32) -> Vec<Record> {
        let id = ProcessId(i64::from(rank + 1) << 32);
        let mut process = Process::new(id, "host", 1, 1);
        process.rank = Some(rank);
        let mut random = fastrand::Rng::with_seed(self.seed * 100 + u64::from(rank));
        let (mut records, mut now) = (vec![Record::from(process)], 1_790_000_000_000_000_000);
        for step in 0..self.steps {
            let speed = (self.factor)(step) * (1.0 + self.jitter * (2.0 * random.f64() - 1.0));
            let (began, range) = (now, RangeId::new(id, step));
            let ending = self.ending.iter().filter(|_| step + 1 == self.steps);
            for &(name, us) in self.kernels.iter().chain(ending) {
                let span = Span::between(now + 2000, now + 2000 + (us * speed * 1e3) as i64);
                let mut kernel = Kernel::new(Work::new(id, span), name);
                kernel.work.origin.launch = Some(Launch { time_ns: began, thread: ThreadId(1) });
                kernel.work.origin.range =
                    self.is_marked.then_some(RangeRef { id: range, inferred: false });
                records.push(kernel.into());
                now = span.end_ns();
            }
            if self.is_marked {
                // The host is done long before the GPU.
                let (span, name) = (Span::between(began, began + 10_000), format!("step {step}"));
                records.push(Range::new(id, range, span, ThreadId(1), name).into());
            }
            now += 100_000;
        }
        records
    }

    fn profile(&self) -> Profile {
        let records = || (0..self.ranks).flat_map(|rank| self.records(rank));
        Profile::read(|| Ok::<_, StreamError>(MemorySource::new(records()))).unwrap()
    }

    fn against(&self, new: &Self) -> Diff {
        compare(&self.profile(), &new.profile())
    }
}

fn row<'a>(diff: &'a Diff, subject: Subject, name: &str) -> &'a ChangeRow {
    diff.rows.iter().find(|row| row.subject == subject && *row.name == *name).expect(name)
}

fn change_percent(row: &ChangeRow) -> i64 {
    (row.change.unwrap() * 100.0).round() as i64
}

#[test]
fn a_diff_lists_what_got_slower_got_faster_appeared_and_vanished() {
    let base = Run {
        kernels: vec![("a", 100.0), ("b", 100.0), ("c", 100.0), ("old", 50.0)],
        ..Run::default()
    };
    let new = Run {
        kernels: vec![("a", 170.0), ("b", 80.0), ("c", 100.0), ("new", 70.0)],
        ..Run::default()
    };
    let diff = base.against(&new);
    let verdicts =
        ["a", "b", "c", "new", "old"].map(|it| row(&diff, Subject::Kernel, it).verdict.label());
    assert_eq!(verdicts, ["slower", "faster", "same", "appeared", "vanished"]);
    assert_eq!(
        diff.headline(),
        "GPU time per step went from 350 µs to 420 µs, +20.0% ± 0.0%: slower."
    );
    assert_eq!(change_percent(row(&diff, Subject::Range, "step N")), 20);
    assert_eq!(row(&diff, Subject::Host, "step N").verdict, Verdict::Same);
    assert!(diff.regresses_by(0.19) && !diff.regresses_by(0.2));
    assert!(!new.against(&base).regresses_by(0.0) && !base.against(&base).regresses_by(0.0));
}

#[test]
fn more_steps_or_more_ranks_are_no_regression() {
    for is_marked in [true, false] {
        let base = Run { is_marked, ..Run::default() };
        let longer = Run { steps: 70, ranks: 3, ..base.clone() };
        let diff = base.against(&longer);
        assert!(diff.rows.iter().all(|row| row.verdict == Verdict::Same), "{diff:#?}");
        assert_eq!(diff.gpu_time.new_ns.round(), 1e6);
        assert_eq!(diff.notes[0].contains("inferred"), !is_marked);
        assert!(base.against(&longer.clone().scaled(1.07)).regresses_by(0.05));
        assert!(compare(&base.profile().ignoring_steps(), &longer.profile()).regresses_by(9.0));
    }
}

#[test]
fn noise_seldom_fails_the_gate_and_does_not_hide_a_clear_regression() {
    let trips = |steps, factor| {
        let run = |seed| Run { steps, seed, jitter: 0.1, ..Run::default() };
        let trips =
            |seed: &u64| run(*seed).against(&run(seed + 1000).scaled(factor)).regresses_by(0.05);
        (0..80).filter(trips).count()
    };
    for steps in [3, 5, 40] {
        assert!(trips(steps, 1.0) <= 1, "{steps} steps");
        let at_limit = trips(steps, 1.05);
        assert!(at_limit <= 5, "{at_limit} right at the limit, with {steps} steps");
    }
    assert!(trips(40, 1.12) >= 78);
}

#[test]
fn a_warm_up_or_one_slow_step_neither_fails_the_gate_nor_hides_a_regression() {
    let factor = |step| if step < 2 || step == 11 { 30.0 } else { 1.0 };
    let (smooth, rough) = (Run::default(), Run { factor, ..Run::default() });
    let diff = smooth.against(&rough);
    assert_eq!(change_percent(&diff.gpu_time), 0);
    assert!(diff.notes[0].ends_with("17 steady of 20 steps in the new run."), "{:?}", diff.notes);
    assert!(rough.against(&smooth.scaled(1.06)).regresses_by(0.05));
}

#[test]
fn recurring_slow_steps_count_as_a_change() {
    let base = Run { steps: 128, ..Run::default() };
    let new = Run { factor: |step| if step % 4 == 1 { 3.0 } else { 1.0 }, ..base.clone() };
    assert_eq!(change_percent(&base.against(&new).gpu_time), 50);
    assert!(base.against(&new).regresses_by(0.4));

    let base = Run { jitter: 0.02, ..Run::default() };
    let factor = |step| if step % 7 == 3 { 8.0 } else { 1.0 };
    assert!(base.against(&Run { factor, seed: 1, ..base.clone() }).regresses_by(0.5));
}

#[test]
fn variation_that_both_runs_share_step_for_step_is_not_noise() {
    let base = Run { jitter: 0.2, steps: 6, ..Run::default() };
    assert!(base.against(&base.clone().scaled(1.07)).regresses_by(0.05));
}

#[test]
fn without_steps_whole_runs_are_compared_by_their_launches() {
    let run = |jitter, seed| Run {
        // The layers of one pass, which are no steps.
        kernels: vec![("norm", 1.0), ("flash_attention", 100.0), ("gemm", 1.0)],
        ending: vec![("gemm", 1.0)],
        is_marked: false,
        jitter,
        seed,
        ..Run::default()
    };
    let steady = run(0.01, 1).against(&run(0.01, 2).scaled(1.1));
    assert_eq!(steady.notes, ["The runs are compared as wholes, because neither has steps."]);
    assert!(steady.regresses_by(0.05) && steady.gpu_time.base_count == 61.0);
    let noisy = run(0.9, 1).against(&run(0.9, 1).scaled(1.1));
    assert_eq!((change_percent(&noisy.gpu_time), noisy.gpu_time.verdict), (10, Verdict::Same));
}

#[test]
fn a_loop_that_is_found_twice_as_long_is_not_twice_as_slow() {
    let base = Run { is_marked: false, ..Run::default() };
    let kernels = [&base.kernels[..], &base.kernels, &[("log", 1.0)]].concat();
    let diff = base.against(&Run { kernels, steps: 10, ..base.clone() });
    assert!(diff.notes[0].contains("do not match") && !diff.regresses_by(0.01), "{:?}", diff.notes);
}

#[test]
fn a_comparison_with_an_empty_run_has_no_relative_change() {
    let empty = Run { steps: 0, ..Run::default() };
    assert!(!empty.profile().has_gpu_work() && empty.against(&empty).rows.is_empty());
    assert_eq!(empty.against(&Run::default()).headline(), "GPU time went from 0 ns to 20.0 ms.");
}

#[test]
fn untraced_work_may_hide_a_regression_and_rewritten_tables_are_taken_as_they_are() {
    let profile = |records: Vec<Record>| {
        Profile::read(|| Ok::<_, StreamError>(MemorySource::new(records.clone()))).unwrap()
    };
    let may_undercount = |cause| {
        let records = Run::default().records(0);
        let loss = Loss::new(ProcessId(0), 1_790_000_000_000_000_000, cause, 0);
        let new = [records.clone(), vec![loss.into()]].concat();
        compare(&profile(records), &profile(new)).may_undercount
    };
    assert_eq!([LossCause::Untraced, LossCause::Unverified].map(may_undercount), [true, false]);
}
