//! Tests the fit on simulated cards, where the true figures are known exactly.

mod simulation;

use cupti_records::{Catalog, Context, CounterSample, DeviceUuid, Record, Span};
use proptest::prelude::*;

use self::simulation::{
    EPOCH_NS, METRICS, MIB, SAMPLER, Simulation, TRACED, Truth, descriptions, kernel, reader,
};
use super::columns::Columns;
use super::{EfficiencyRow, Estimator};

struct Fit {
    rows: Vec<EfficiencyRow>,
    notes: Vec<String>,
}

impl Fit {
    fn of(mut records: Vec<Record>) -> Self {
        records.sort_by_cached_key(Record::order);
        let (mut estimator, mut catalog) = (Estimator::default(), Catalog::new());
        for record in &records {
            catalog.observe(record);
            estimator.observe(record, &catalog);
        }
        let (rows, notes) = estimator.finish(&catalog);
        Self { rows, notes }
    }

    fn row(&self, name: &str) -> &EfficiencyRow {
        self.rows.iter().find(|row| row.name.as_str() == name).unwrap()
    }

    /// The bytes read are within `mebibytes` of the truth, and within their own uncertainty.
    #[track_caller]
    fn assert_reads(&self, name: &str, truth_mib: f64, mebibytes: f64) {
        let row = self.row(name);
        let error = (row.dram_read_bytes_per_launch.unwrap_or(f64::NAN) - truth_mib * MIB).abs();
        assert!(error <= mebibytes * MIB, "{row:#?}");
        assert!(Some(error) <= row.dram_read_uncertainty_bytes, "{row:#?}");
    }

    #[track_caller]
    fn assert_has_no_figures(&self, name: &str, reason: &str) {
        let row = self.row(name);
        assert_eq!((row.dram_read_bytes_per_launch, row.dram_bytes_per_second), (None, None));
        assert!(row.note.as_deref().is_some_and(|note| note.contains(reason)), "{row:#?}");
    }
}

fn four_kernels() -> [Truth; 4] {
    [
        reader("short", 17, 48.0),
        reader("spin", 21, 0.0),
        reader("middle", 84, 240.0),
        reader("long", 300, 512.0),
    ]
}

#[test]
fn rates_are_found_despite_clock_offset_drift_and_kernel_ramp_up() {
    for (offset_ns, drift_ns_per_ms, ramp_ns) in
        [(0, 0, 0), (3000, 0, 2000), (-20_000, 5, 1000), (130_000, -5, 0)]
    {
        let mut card = Simulation::new();
        (card.offset_ns, card.drift_ns_per_ms, card.ramp_ns) =
            (offset_ns, drift_ns_per_ms, ramp_ns);
        let fit = Fit::of(card.run(1000, &four_kernels()).records());
        four_kernels().iter().for_each(|truth| fit.assert_reads(truth.name, truth.read_mib, 1.5));
        assert_eq!(fit.rows[0].name.as_str(), "long");
        assert_eq!(fit.notes, [""; 0]);
    }
}

#[test]
fn each_kernel_gets_its_figures_and_its_verdict() {
    let kernels = [
        Truth { written_mib: 256.0, ..reader("copy", 178, 256.0) },
        Truth { activity: [98.0, 80.0, 20.0], ..reader("gemm", 230, 64.0) },
        Truth { activity: [100.0, 0.0, 90.0], ..reader("fma", 120, 0.0) },
        Truth { blocks: 8, activity: [6.0, 0.0, 1.0], ..reader("tiny", 90, 1.0) },
        reader("chase", 140, 10.0),
    ];
    let fit = Fit::of(Simulation::new().run(200, &kernels).records());
    let verdicts = kernels.map(|truth| fit.row(truth.name).verdict.unwrap());
    assert_eq!(
        verdicts,
        ["memory-bound", "compute-bound", "compute-bound", "too small", "latency-bound"]
    );

    let near = |found: Option<f64>, truth: f64| {
        assert!((found.unwrap() / truth - 1.0).abs() < 0.01, "{found:?}")
    };
    let (copy, gemm) = (fit.row("copy"), fit.row("gemm"));
    near(copy.dram_write_bytes_per_launch, 256.0 * MIB);
    near(copy.dram_bytes_per_second, 512.0 * MIB / 178e-6);
    near(copy.dram_peak_share, 0.9);
    near(gemm.sm_active_share, 0.98);
    near(gemm.tensor_active_share, 0.8);
    near(gemm.issue_share, 0.2);
}

#[test]
fn a_green_context_is_judged_by_its_own_multiprocessors() {
    let kernel = Truth { blocks: 16, activity: [12.0, 0.0, 11.0], ..reader("fma", 120, 0.0) };
    let verdict = |multiprocessors| {
        let mut context = Context::new(TRACED, 0, 0);
        context.multiprocessors = multiprocessors;
        let records = Simulation::new().run(200, &[kernel]).records();
        Fit::of([records, vec![context.into()]].concat()).row("fma").verdict
    };
    assert_eq!([None, Some(16)].map(verdict), [Some("too small"), Some("compute-bound")]);
}

#[test]
fn each_launch_shape_of_a_kernel_gets_its_own_rate() {
    let wide = reader("varied", 100, 280.0);
    let narrow = Truth { blocks: 4, activity: [3.0, 0.0, 1.0], ..reader("varied", 130, 2.0) };
    let fit =
        Fit::of(Simulation::new().run(300, &[wide, reader("after", 20, 10.0), narrow]).records());
    fit.assert_reads("varied", 141.0, 1.0);
    fit.assert_reads("after", 10.0, 1.0);
    let row = fit.row("varied");
    assert_eq!((row.count, row.shapes, row.verdict), (600, 2, Some("too small")));
    assert_eq!(row.note.as_deref(), Some("by shape: 43.5% memory-bound, 56.5% too small"));
}

#[test]
fn kernels_that_always_share_their_samples_get_no_number() {
    let mut card = Simulation::new();
    card.interval_ns = 5_000_000;
    card.run(5000, &[reader("a", 20, 50.0), reader("b", 20, 0.0)])
        .run(20, &[reader("alone", 20_000, 9000.0)]);
    let fit = Fit::of(card.records());
    fit.assert_has_no_figures("a", "cannot tell");
    fit.assert_has_no_figures("b", "cannot tell");
    fit.assert_reads("alone", 9000.0, 90.0);
}

#[test]
fn a_shared_card_gets_no_numbers() {
    let mut card = Simulation::new();
    for _ in 0..100 {
        card.run(5, &four_kernels()).run_untraced(reader("theirs", 2000, 3000.0));
    }
    let fit = Fit::of(card.records());
    fit.assert_has_no_figures("long", "another process");
    assert_eq!(fit.row("long").verdict, None);
    assert!(fit.notes[0].starts_with("Another process"), "{:?}", fit.notes);
}

#[test]
fn other_processes_are_detected_in_the_idle_time_around_traced_work() {
    let theirs = reader("theirs", 10_000, 0.0);
    let mut card = Simulation::new();
    card.run_untraced(theirs).run(1000, &[reader("between", 200, 100.0)]).run_untraced(theirs);
    card.run(1000, &[reader("after", 200, 100.0)]).idle(20_000_000);
    card.run(100, &[reader("sliced", 2000, 100.0)]).run_untraced(theirs);
    let fit = Fit::of(card.records());
    fit.assert_has_no_figures("between", "another process");
    fit.assert_reads("after", 100.0, 1.0);
    fit.assert_has_no_figures("sliced", "another process");
}

#[test]
fn the_jobs_own_work_with_tracing_off_is_not_taken_for_another_process() {
    let untraced = reader("untraced", 10_000, 0.0);
    let mut card = Simulation::new();
    card.run_untraced(untraced).run(100, &[reader("between", 2000, 100.0)]).run_untraced(untraced);
    let mut records = card.records();
    let traced = Vec::from_iter(records.iter().filter_map(|record| Some(record.work()?.span)));
    // As on a busy GPU, the work that was queued runs on after each switch.
    let (on_ns, off_ns) = (traced[0].start_ns() - 5_000_000, traced[95].start_ns());
    for span in [Span::between(EPOCH_NS + 1, on_ns), Span::between(off_ns, off_ns + 1_000_000_000)]
    {
        records.push(
            cupti_records::Overhead::new(
                simulation::TRACED,
                span,
                cupti_records::Overhead::TRACING_OFF,
            )
            .into(),
        );
    }
    let fit = Fit::of(records);
    fit.assert_reads("between", 100.0, 1.0);
    assert!(fit.notes.is_empty(), "{:?}", fit.notes);
}

#[test]
fn a_figure_that_was_not_sampled_is_missing_and_not_zero() {
    let mut records = Simulation::new().run(200, &four_kernels()).records();
    records.retain(
        |record| !matches!(record, Record::CounterSample(it) if it.metric.as_str() == METRICS[3]),
    );
    records.push(kernel(
        "late",
        4096,
        Span::with_duration(EPOCH_NS + 9_000_000_000, 1000).unwrap(),
    ));
    let fit = Fit::of(records);
    fit.assert_has_no_figures("late", "not sampled");
    fit.assert_reads("long", 512.0, 2.0);
    assert_eq!((fit.row("long").tensor_active_share, &fit.row("long").note), (None, &None));
}

#[test]
fn samples_without_dram_bytes_are_noted() {
    let mut records = Simulation::new().run(200, &four_kernels()).records();
    records.retain(
        |record| !matches!(record, Record::CounterSample(it) if it.metric.starts_with("dram__")),
    );
    let fit = Fit::of(records);
    let row = fit.row("long");
    assert!(row.dram_read_bytes_per_launch.is_none() && row.sm_active_share.is_some(), "{row:#?}");
    assert_eq!(row.note.as_deref(), Some("the samples have no DRAM bytes"));
}

#[test]
fn the_samples_of_another_card_are_not_used() {
    let mut records = Simulation::new().run(50, &four_kernels()).records();
    let Record::Device(traced) = &mut records[0] else { unreachable!() };
    traced.uuid = Some(DeviceUuid([8; 16]));
    Fit::of(records).assert_has_no_figures("long", "not sampled");
}

#[test]
fn a_trace_without_samples_has_no_rows() {
    let mut records = Simulation::new().run(5, &four_kernels()).records();
    records.retain(|record| !matches!(record, Record::CounterSample(_)));
    assert_eq!(Fit::of(records).rows, []);
}

#[test]
fn the_number_of_columns_is_bounded_for_any_number_of_kernels_and_shapes() {
    let (mut columns, span) = (Columns::default(), Span::between(1, 2));
    let key = |name: &str, blocks| super::Key::of(&kernel(name, blocks, span), None, true);
    let last = (0..5000).map(|blocks| columns.add(key("any", blocks), 1)).max();
    assert_eq!(last, Some(768));
    assert!(columns.caveat().unwrap().contains("768 shapes"));
    let last = (0..5000).map(|name| columns.add(key(&name.to_string(), 1), 1)).max();
    assert_eq!(last, Some(1024));
    assert!(columns.caveat().unwrap().contains("4745 launches"));
}

fn any_record() -> impl Strategy<Value = Record> {
    let start =
        prop_oneof![8 => EPOCH_NS..EPOCH_NS + 3_000_000, 1 => 1..1000i64, 1 => i64::MAX - 1000..];
    let duration = prop_oneof![8 => 0..20_000i64, 1 => 0..i64::MAX];
    let span =
        (start, duration).prop_map(|(start, ns)| Span::between(start, start.saturating_add(ns)));
    let value = prop_oneof![0.0..1e8, proptest::num::f64::ANY];
    (span, 0..8usize, value).prop_map(|(span, which, value)| match METRICS.get(which) {
        Some(&metric) => CounterSample::new(SAMPLER, span, 3, metric.into(), value).into(),
        None => kernel("any", which as u32, span),
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 128,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_stream_gives_sane_figures_or_none(records in prop::collection::vec(any_record(), 0..600)) {
        for row in Fit::of([descriptions(), records].concat()).rows {
            let figures = [row.dram_read_bytes_per_launch, row.dram_peak_share, row.sm_active_share];
            prop_assert!(figures.into_iter().flatten().all(|it| it.is_finite() && it >= 0.0), "{row:?}");
        }
    }
}
