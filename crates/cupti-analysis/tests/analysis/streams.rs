//! Streams that are out of order, incomplete or absurd.

use cupti_analysis::{LiveSummary, Report, View, analyze};
use cupti_records::*;

use crate::program::{MS, Program, START_NS, US};

/// Yields its records as they are.
struct Unordered(Option<Vec<Record>>);

impl Source for Unordered {
    fn next_batch(&mut self) -> Result<Option<Batch>, StreamError> {
        Ok(self.0.take().map(Batch::new))
    }
}

fn live(records: Vec<Record>) -> Report {
    let summary = LiveSummary::new();
    pump(Unordered(Some(records)), summary.clone()).unwrap();
    summary.report()
}

#[test]
fn order_does_not_change_the_result() {
    let program = Program::new().repeat(50, |it| {
        it.stream = 7 + it.stream % 3;
        it.range("step", |it| _ = it.launch("work", 30 * US));
        it.sleep(i64::from(it.stream) * US);
    });
    let mut records = program.records.clone();
    records[2..].reverse();
    let ordered = program.report();
    assert_eq!(analyze(Unordered(Some(records.clone())), View::ALL).unwrap(), ordered);
    let live = live(records);
    assert_eq!((live.kernels, live.utilization), (ordered.kernels, ordered.utilization));
}

#[test]
fn a_long_live_stream_has_exact_busy_time_with_one_stream_held_back() {
    let name = Name::new("work");
    let kernel = |index: i64| {
        let span = Span::between(START_NS + index * 10, START_NS + index * 10 + 3);
        Kernel::new(Work::new(ProcessId(1), span), &name).into()
    };
    let (held, prompt): (Vec<_>, Vec<_>) = (0..200_000).partition(|index| index % 100 == 50);
    let report = live(prompt.into_iter().chain(held).map(kernel).collect());
    assert_eq!(
        (report.utilization[0].busy_ns, report.utilization[0].span_ns),
        (600_000, 1_999_993)
    );
}

#[test]
fn losses_and_unfinished_work_are_reported_with_their_ranges() {
    let mut program = Program::new();
    let mut hung = Unfinished::new(program.id, START_NS + MS, Kind::Kernel);
    program.range("step 9", |it| {
        _ = it.range("backward", |it| hung.origin = it.call("cuLaunchKernel", US))
    });
    hung.name = Some("spin".into());
    let lost = |cause, count| Loss::new(program.id, START_NS, cause, count).into();
    let ending = [hung.into(), lost(LossCause::Dropped, 1200), lost(LossCause::MissingEnd, 0)];
    program.records.extend(ending);

    let mut opened = program.records.clone();
    opened.sort_by_key(Record::order);
    let open = |record| {
        if let Record::Range(range) = record { Record::RangeOpened(range) } else { record }
    };
    for report in [live(opened.into_iter().map(open).collect()), program.report()] {
        assert_eq!(report.unfinished[0].range.as_deref(), Some("step 9 > backward"));
        let warnings = [
            "1,200 records lost: CUPTI or the GPU ran out of room.",
            "The end of the trace is missing.",
            "1 record of unfinished work, left out of all times (kernel).",
        ];
        assert_eq!(report.warnings(), warnings);
    }
}

#[test]
fn an_empty_trace_has_empty_views() {
    let report = analyze(MemorySource::new([]), View::ALL).unwrap();
    assert_eq!((report.headline().as_str(), &report), ("No GPU work.", &Report::default()));
}

#[test]
fn extreme_records_of_every_kind_leave_the_totals_consistent() {
    for seed in 0..40 {
        let records = specimens::stored(seed, 600);
        let kernels = records.iter().filter(|record| record.kind() == Kind::Kernel).count() as u64;
        let report = analyze(MemorySource::new(records.clone()), View::ALL).unwrap();
        let estimated = report.kernels.iter().any(|row| row.error_ns.is_some());
        let counted = report.kernels.iter().map(|row| row.count).sum::<u64>();
        assert!(if estimated { counted >= kernels } else { counted == kernels }, "{seed}");
        assert!(report.utilization.iter().all(|row| (0..=row.span_ns).contains(&row.busy_ns)));
        assert!(report.findings.iter().map(|finding| finding.share).sum::<f64>() <= 1.0 + 1e-9);
        assert_eq!(live(records).kernels.len(), report.kernels.len());
        assert!(!report.headline().is_empty());
    }
}

#[test]
fn the_longest_possible_kernels_overflow_nothing() {
    let kernel = |process, name| {
        Kernel::new(Work::new(ProcessId(process), Span::between(1, i64::MAX)), name).into()
    };
    let records = [kernel(1, "forever"), kernel(1, "forever"), kernel(2, "nccl")];
    let report = analyze(MemorySource::new(records), View::ALL).unwrap();
    assert_eq!(
        (report.kernels[0].total_ns, report.utilization[0].busy_ns),
        (i64::MAX, i64::MAX - 1)
    );
}

/// Yields only what it is asked for, as a dataset does.
struct Narrow(Vec<Record>, Option<MemorySource>);

impl Source for Narrow {
    fn next_batch(&mut self) -> Result<Option<Batch>, StreamError> {
        self.1.as_mut().expect("it was narrowed").next_batch()
    }

    fn narrow(&mut self, needs: &Needs) {
        let always = [Kind::Loss, Kind::Unfinished];
        let wanted = |it: &Record| {
            it.span().is_none() || needs.kinds.contains(it.kind()) || always.contains(&it.kind())
        };
        let mut records: Vec<_> = self.0.drain(..).filter(wanted).collect();
        let first_ns = records.iter().filter_map(Record::span).min().map(Span::start_ns);
        records.retain(|record| match record {
            Record::ApiCall(call) if call.kind == CallKind::Launch => {
                call.span.duration_ns() >= needs.min_call_ns
                    || Some(call.span.start_ns()) == first_ns
            }
            _ => true,
        });
        for record in &mut records {
            if let Some(origin) = record.origin_mut().filter(|_| !needs.origins) {
                *origin = Origin::default();
            }
            if let (Record::Kernel(kernel), false) = (record, needs.shapes) {
                (kernel.grid, kernel.occupancy) = ([0; 3], None);
            }
        }
        self.1 = Some(MemorySource::new(records));
    }
}

#[test]
fn a_view_has_the_same_rows_whether_asked_for_alone_or_with_all_others() {
    let rank = |rank| {
        let program = Program::rank(rank).repeat(8, |it| {
            it.at("a.py:1 main");
            it.range("step", |it| {
                it.operator("aten::mm", "[]", |it| it.launch("small", MS).grid = [2, 1, 1]);
                it.launch("ncclKernel_AllReduce", MS + i64::from(rank) * 10 * US);
                it.read_back(MemoryKind::Pageable);
                it.at("a.py:2 main").sleep(2 * MS);
            });
        });
        program.sampled(1)
    };
    let records = [rank(0).records, rank(1).records].concat();
    let all = analyze(MemorySource::new(records.clone()), View::ALL).unwrap();
    for &view in View::ALL {
        let alone = analyze(Narrow(records.clone(), None), &[view]).unwrap();
        assert_eq!(alone.table(view), all.table(view), "{view}");
    }
}
