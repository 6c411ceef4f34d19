//! The tree behind a differential flame graph.

use cupti_analysis::Query;
use cupti_analysis::diff::{Diff, Profile, StackChange, Verdict, compare};
use cupti_records::{MemorySource, Record};

use crate::program::{MS, Program};

/// Each step launches these kernels from these stacks.
fn job(steps: i64, launches: &[(&str, &str, i64)]) -> Vec<Record> {
    let mut program = Program::new();
    program.at("train.py:1 main").launch("init", 5 * MS);
    program.sync();
    for step in 0..steps {
        program.range(&format!("step {step}"), |it| {
            launches.iter().for_each(|(stack, name, ms)| _ = it.at(stack).launch(name, ms * MS));
            it.sync();
        });
    }
    for record in &mut program.records {
        if let Record::Frame(frame) = record {
            // Moving a line down by 3 keeps its text.
            frame.source =
                frame.line.map(|line| ["a()", "b = c", "del d"][line as usize % 3].into());
        }
    }
    program.records
}

pub fn diff(query: &Query, runs: [&Vec<Record>; 2]) -> Diff {
    let [base, new] =
        runs.map(|it| Profile::of(query, || Ok(MemorySource::new(it.clone()))).unwrap());
    compare(&base, &new)
}

/// Each frame's path, its milliseconds in both runs and its verdict.
fn frames(diff: &Diff) -> Vec<(String, i64, i64, Verdict)> {
    let path = |it: &StackChange| {
        let outwards = std::iter::successors(Some(it), |it| Some(&diff.stacks[it.parent?]));
        let mut names = Vec::from_iter(outwards.map(|it| it.change.name.as_str()));
        names.reverse();
        names[1..].join(" > ")
    };
    let ms = |ns: f64| ns as i64 / MS;
    diff.stacks
        .iter()
        .map(|it| (path(it), ms(it.change.base_ns), ms(it.change.new_ns), it.change.verdict))
        .collect()
}

#[test]
fn stacks_are_compared_per_step_though_their_lines_have_moved() {
    let base = job(
        10,
        &[("train.py:5 main > lib/nn.py:1 linear", "gemm", 4), ("train.py:6 main", "norm", 2)],
    );
    let new = job(
        30,
        &[("train.py:8 main > lib/nn.py:2 linear", "gemm", 7), ("train.py:9 main", "norm", 2)],
    );
    let with_stacks = diff(&Query::default().with_stacks(), [&base, &new]);
    let expected = [
        ("", 6, 9, Verdict::Slower),
        ("main", 4, 7, Verdict::Slower),
        ("main > linear", 4, 7, Verdict::Slower),
        ("main > linear > gemm", 4, 7, Verdict::Slower),
        ("main", 2, 2, Verdict::Same),
        ("main > norm", 2, 2, Verdict::Same),
    ];
    assert_eq!(frames(&with_stacks), expected.map(|it| (it.0.to_owned(), it.1, it.2, it.3)));
    assert_eq!(with_stacks.stacks[1].lines.each_ref().map(|it| it[0].line), [Some(5), Some(8)]);

    let plain = diff(&Query::default(), [&base, &new]);
    assert!(plain.stacks.is_empty());
    assert_eq!(plain.rows, with_stacks.rows);
}

#[test]
fn the_lines_of_a_function_that_only_one_run_has_are_one_frame() {
    let base = job(
        10,
        &[("train.py:5 main", "gemm", 4), ("train.py:6 main > lib/nn.py:1 norm", "mean", 3)],
    );
    let mut new = job(
        10,
        &[("train.py:5 main", "gemm", 4), ("train.py:20 main > lib/nn.py:1 norm", "fused", 1)],
    );
    for record in &mut new {
        if let Record::Frame(frame) = record {
            frame.source =
                frame.source.take().filter(|_| frame.line != Some(20)).or(Some("yield 1".into()));
        }
    }
    let frames = frames(&diff(&Query::default().with_stacks(), [&base, &new]));
    let expected = [
        ("main > norm", 3, 1, Verdict::Faster),
        ("main > norm > mean", 3, 0, Verdict::Vanished),
        ("main > norm > fused", 0, 1, Verdict::Appeared),
    ];
    assert_eq!(frames[4..], expected.map(|it| (it.0.to_owned(), it.1, it.2, it.3)));
}

#[test]
fn with_stacks_in_one_run_only_work_is_compared_by_class() {
    let base = job(10, &[("train.py:5 main", "sgemm", 4)]);
    let mut new = base.clone();
    new.retain(|it| !matches!(it, Record::Frame(_) | Record::Stack(_) | Record::HostSample(_)));
    new.iter_mut().filter_map(Record::origin_mut).for_each(|origin| origin.stack = None);
    let frames = frames(&diff(&Query::default().with_stacks(), [&base, &new]));
    assert_eq!(
        frames[1..],
        ["matmul", "matmul > sgemm"].map(|it| (it.to_owned(), 4, 4, Verdict::Same))
    );
}
