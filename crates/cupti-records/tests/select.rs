//! Each criterion of a selection, on two ranks that run three steps.

use std::time::Duration;

use cupti_records::select::{Selection, StepCounter};
use cupti_records::*;

const START_NS: i64 = 1_000_000;

/// A step lasts 100 ns on the host. Its kernels run late, during the step after it.
fn trace() -> Vec<Record> {
    let mut records = Vec::new();
    for rank in 0..2 {
        let process = ProcessId(1000 * i64::from(rank));
        let mut description = Process::new(process, "host", 1, START_NS);
        description.rank = Some(rank);
        records.push(description.into());
        records.push(Loss::new(process, START_NS + 900, LossCause::Dropped, 1).into());
        for step in 0..3 {
            let at = |from: i64, to: i64| {
                Span::between(START_NS + 100 * step + from, START_NS + 100 * step + to)
            };
            let link = |serial| {
                Some(RangeRef { id: RangeId(process.0 + 10 * step + serial), inferred: false })
            };
            let range = |serial, parent, span, name: String| {
                let mut range =
                    Range::new(process, link(serial).unwrap().id, span, ThreadId(1), name);
                range.parent = parent;
                Record::from(range)
            };
            let kernel = |range, span, device, name: String| {
                let mut work = Work::new(process, span);
                (work.origin.range, work.device) = (range, device);
                Record::from(Kernel::new(work, name))
            };
            records.extend([
                range(1, None, at(0, 90), format!("step {step}")),
                range(2, link(1), at(10, 40), "forward".into()),
                range(3, link(2), at(20, 30), "aten::mm".into()),
                kernel(link(3), at(110, 120), 0, format!("gemm r{rank} s{step}")),
                kernel(link(1), at(130, 140), 1, format!("adam r{rank} s{step}")),
            ]);
        }
    }
    records
}

fn select(selection: Selection) -> Result<Vec<Record>, StreamError> {
    let kept = Collector::new();
    pump(selection.apply(MemorySource::new(trace())), kept.clone())?;
    Ok(kept.take())
}

fn kernels(selection: Selection) -> Vec<String> {
    let name = |record| match record {
        Record::Kernel(kernel) => Some(kernel.name.to_string()),
        _ => None,
    };
    select(selection).unwrap().into_iter().filter_map(name).collect()
}

#[test]
fn a_step_keeps_the_work_it_launched_however_late_that_runs() {
    assert_eq!(kernels(Selection::new().ranks([1]).steps(1..=1)), ["gemm r1 s1", "adam r1 s1"]);
}

#[test]
fn a_range_keeps_what_the_ranges_inside_it_launched() {
    let selection = Selection::new().range(|name| name == "forward").steps(2..=9);
    assert_eq!(kernels(selection), ["gemm r0 s2", "gemm r1 s2"]);
}

#[test]
fn a_window_counts_from_the_first_event_and_keeps_what_overlaps_it() {
    let window = Selection::new().from(Duration::from_nanos(135)).until(Duration::from_nanos(215));
    assert_eq!(kernels(window.ranks([0])), ["adam r0 s0", "gemm r0 s1"]);
}

#[test]
fn devices_and_names_choose_among_gpu_work() {
    let first = Selection::new().ranks([0]).steps(0..=0);
    assert_eq!(kernels(first.clone().devices([1])), ["adam r0 s0"]);
    assert_eq!(kernels(first.kernel(|name| name.starts_with("gemm"))), ["gemm r0 s0"]);
}

#[test]
fn losses_are_selected_by_rank_alone() {
    let kept = select(Selection::new().ranks([1]).steps(0..=0)).unwrap();
    assert_eq!(kept.iter().filter(|record| record.kind() == Kind::Loss).count(), 1);
    assert!(kept.iter().all(|record| record.process() == ProcessId(1000)));
}

#[test]
fn an_empty_selection_names_the_criterion_that_emptied_it() {
    let all = Selection::new;
    for (selection, cause) in [
        (all().ranks([5]), "no such rank; the trace's ranks run from 0 to 1"),
        (all().from(Duration::MAX), "the trace lasts 340.000ns"),
        (all().steps(7..=8), "no such step; the trace's steps run from 0 to 2"),
        (all().range(|_| false), "no range matches"),
        (all().devices([4]), "no work ran on that device"),
        (all().kernel(|_| false), "no kernel matches"),
    ] {
        let message = select(selection).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn steps_are_known_by_their_names() {
    let mut counter = StepCounter::default();
    let names = ["ProfilerStep#3", "Iteration: 4", "step", "step", "steps", "Optimizer.step#Adam"];
    let steps = names.map(|name| {
        let span = Span::between(1, 2);
        counter.observe(&Range::new(ProcessId(1), RangeId(1), span, ThreadId(1), name))
    });
    assert_eq!(steps, [Some(3), Some(4), Some(0), Some(1), None, None]);
}

#[test]
fn a_loss_of_no_known_rank_is_kept_for_every_rank() {
    let unranked = Loss::new(ProcessId(77), START_NS, LossCause::MissingFile, 5);
    let (selection, mut summary) = (Selection::new().ranks([1]), Summary::new());
    let records = trace().into_iter().chain([unranked.into()]);
    pump(selection.apply(MemorySource::new(records)), &mut summary).unwrap();
    let expected = [(LossCause::Dropped, 1), (LossCause::MissingFile, 5)];
    assert_eq!(Vec::from_iter(summary.losses()), expected);
}
