//! GPU health: its view, the joules of steps, errors, and when a GPU is called throttled.

use std::time::Duration;

use cupti_analysis::diff::{Profile, compare};
use cupti_analysis::{Finding, FindingKind, LiveSummary, Query, Report, View};
use cupti_records::ThrottleReason::*;
use cupti_records::select::Selection;
use cupti_records::*;

use crate::program::{MS, Program, START_NS};

const SECOND: i64 = 1000 * MS;
const INTERVAL: i64 = 200 * MS;
const CARD: DeviceUuid = DeviceUuid([1; 16]);

/// A stretch in which the card and the program stay the same.
#[derive(Clone, Copy)]
struct Phase {
    seconds: i64,
    mhz: u32,
    reasons: &'static [ThrottleReason],
    watts: f64,
    limit_watts: f64,
    /// Each step has ten launches of this kernel, which take this long at 2,000 MHz.
    kernel: &'static str,
    kernel_ns: i64,
    follows_clock: bool,
    /// What the host does in each step: beside the kernels, and after it has waited for them.
    overlapped_ns: i64,
    serial_ns: i64,
}

const FREE: Phase = Phase {
    seconds: 10,
    mhz: 2000,
    reasons: &[],
    watts: 400.0,
    limit_watts: 700.0,
    kernel: "gemm",
    kernel_ns: 5 * MS,
    follows_clock: true,
    overlapped_ns: 0,
    serial_ns: 0,
};
const CAPPED: Phase = Phase { mhz: 1400, reasons: &[PowerCap], watts: 695.0, ..FREE };
const HOT: Phase = Phase { mhz: 1000, reasons: &[Thermal], ..FREE };

fn sample(process: ProcessId, start_ns: i64, card: DeviceUuid, phase: Phase) -> HealthSample {
    let mut it = HealthSample::new(process, Span::between(start_ns, start_ns + INTERVAL), 0, card);
    (it.sm_clock_mhz, it.max_sm_clock_mhz) = (Some(phase.mhz), Some(2000));
    (it.watts, it.limit_watts) = (Some(phase.watts), Some(phase.limit_watts));
    (it.joules, it.celsius) = (Some(phase.watts / 5.0), Some(88));
    it.throttle_reasons = Some(ThrottleReasons::of(phase.reasons));
    it
}

fn play(mut program: Program, card: DeviceUuid, phases: &[Phase]) -> Vec<Record> {
    let (mut from_ns, mut step) = (START_NS, 0);
    for &phase in phases {
        let until_ns = from_ns + phase.seconds * SECOND;
        let starts = (from_ns..until_ns).step_by(INTERVAL as usize);
        program.records.extend(starts.map(|ns| Record::from(sample(program.id, ns, card, phase))));
        let mhz = if phase.follows_clock { phase.mhz.into() } else { 2000 };
        while program.now_ns < until_ns {
            program.range(&format!("step {step}"), |it| {
                (0..10).for_each(|_| _ = it.launch(phase.kernel, phase.kernel_ns * 2000 / mhz));
                it.sleep(phase.overlapped_ns);
                it.sync();
                it.sleep(phase.serial_ns);
            });
            step += 1;
        }
        from_ns = until_ns;
    }
    program.records
}

fn run(phases: &[Phase]) -> Vec<Record> {
    play(Program::new(), CARD, phases)
}

fn ask(query: Query, records: &[Record]) -> Report {
    query.run(|| Ok(MemorySource::new(records.to_vec()))).unwrap()
}

fn all_views(records: &[Record]) -> Report {
    ask(Query::new(View::ALL), records)
}

fn throttled(records: &[Record]) -> Option<Finding> {
    let report = ask(Query::new(&[View::Findings]), records);
    assert!(!report.unchecked.contains(&FindingKind::Throttled));
    report.findings.into_iter().find(|it| it.kind == FindingKind::Throttled)
}

#[track_caller]
fn assert_near(found: f64, expected: f64) {
    assert!((found / expected - 1.0).abs() < 0.03, "{found} is not near {expected}");
}

#[test]
fn the_same_work_at_a_lower_clock_is_throttled_by_the_time_that_it_lost() {
    let slowed = |reasons| Phase { reasons, ..HOT };
    let lowered = Phase { mhz: 1000, watts: 399.0, limit_watts: 400.0, ..CAPPED };
    let cases = [
        (FREE, HOT, 5.0, "too hot"),
        (FREE, slowed(&[HardwareSlowdown, HardwareThermal]), 5.0, "too hot"),
        (FREE, slowed(&[HardwareSlowdown, PowerBrake]), 5.0, "power supply"),
        (FREE, slowed(&[HardwareSlowdown]), 5.0, "hardware"),
        (CAPPED, HOT, 2.86, "too hot"),
        (CAPPED, lowered, 2.86, "cap was lowered"),
        (CAPPED, Phase { mhz: 1000, ..CAPPED }, 2.86, "cap holds"),
        (FREE, CAPPED, 3.0, "cap holds"),
    ];
    for (fast, slow, lost_seconds, words) in cases {
        let finding = throttled(&run(&[fast, slow, fast])).expect(words);
        assert!(finding.headline.contains(words), "{finding:?}");
        assert_near(finding.at_stake_ns as f64, lost_seconds * 1e9);
    }
}

#[test]
fn the_finding_gives_both_clocks_and_the_step_without_the_slowdown() {
    let finding = throttled(&run(&[FREE, HOT])).unwrap();
    assert_eq!(finding.headline, "GPU 0 is throttled: it is too hot");
    for words in ["down for 10", "At 1000 MHz", "than at 2000 MHz", "88 °C"] {
        assert!(finding.evidence.contains(words), "{}", finding.evidence);
    }
    assert_near(finding.predicted_step_ns.unwrap() as f64, 50e6);
}

#[test]
fn a_healthy_card_at_its_power_cap_is_not_throttled() {
    let at = |seconds, mhz| Phase { seconds, mhz, ..CAPPED };
    let bursts = Phase { serial_ns: 50 * MS, ..FREE };
    let one_reading_hot = {
        let mut records = run(&[bursts, CAPPED]);
        let samples = records.iter_mut().filter_map(|record| match record {
            Record::HealthSample(it) if it.sm_clock_mhz == Some(1400) => Some(it),
            _ => None,
        });
        samples
            .step_by(5)
            .for_each(|it| it.throttle_reasons = Some(ThrottleReasons::of(&[Thermal])));
        records
    };
    let cases = [
        ("throughout", run(&[CAPPED])),
        ("far down throughout", run(&[at(10, 900)])),
        ("after a cold start", run(&[Phase { seconds: 3, ..FREE }, CAPPED])),
        (
            "after a start that is short beside the run",
            run(&[Phase { seconds: 6, ..FREE }, at(40, 1400)]),
        ),
        ("as it warms up", run(&[at(10, 1480), at(10, 1430), at(10, 1380)])),
        ("with a clock that swings", run(&[at(1, 1350), at(1, 1470)].repeat(10))),
        ("once the program stops pausing", run(&[bursts, CAPPED])),
        ("in heavier kernels", run(&[Phase { kernel: "light", ..FREE }, CAPPED])),
        ("in larger launches of one kernel", run(&[FREE, Phase { kernel_ns: 15 * MS, ..CAPPED }])),
        ("with a thermal reading now and then", one_reading_hot),
    ];
    for (case, records) in cases {
        assert_eq!(throttled(&records), None, "{case}");
    }
}

#[test]
fn a_low_clock_that_has_no_reason_or_costs_nothing_is_not_throttling() {
    let light = Phase { kernel_ns: MS / 10, serial_ns: 100 * MS, ..FREE };
    let host_bound = Phase { overlapped_ns: 150 * MS, ..FREE };
    let memory_bound = Phase { follows_clock: false, mhz: 600, seconds: 50, ..HOT };
    let cases = [
        ("idle", [light, Phase { mhz: 345, reasons: &[Idle], ..light }]),
        ("a cap at low power", [FREE, Phase { watts: 60.0, ..CAPPED }]),
        ("no reason", [FREE, Phase { reasons: &[], ..HOT }]),
        ("set clocks", [FREE, Phase { reasons: &[ClockSetting], ..HOT }]),
        ("slower at the same clock", [FREE, Phase { mhz: 2000, kernel_ns: 6 * MS, ..HOT }]),
        ("bound by memory", [FREE, memory_bound]),
        ("bound by the host", [host_bound, Phase { overlapped_ns: 150 * MS, ..HOT }]),
        ("a little down throughout", [Phase { mhz: 1500, ..HOT }; 2]),
        ("far down and mostly idle", [Phase { mhz: 500, reasons: &[Thermal], ..light }; 2]),
    ];
    for (case, phases) in cases {
        assert_eq!(throttled(&run(&phases)), None, "{case}");
    }
}

#[test]
fn kernels_that_the_host_waits_for_lose_time_on_a_half_idle_gpu() {
    let phases = [FREE, HOT].map(|phase| Phase { serial_ns: 100 * MS, ..phase });
    assert_near(throttled(&run(&phases)).unwrap().at_stake_ns as f64, 2.5e9);
}

#[test]
fn a_clock_that_is_far_down_throughout_is_throttled_by_an_estimate() {
    let finding = throttled(&run(&[Phase { mhz: 700, ..HOT }])).unwrap();
    assert!(finding.evidence.contains("700 of 2000 MHz"), "{}", finding.evidence);
    assert_near(finding.share, 0.5);
}

#[test]
fn slow_matmuls_on_a_throttled_gpu_count_no_time_twice() {
    let kernel =
        "sm80_xmma_gemm_f32f32_f32f32_f32_tn_n_tilesize128x128x8_stage3_warpsize2x2x1_ffma";
    let report = all_views(&run(&[FREE, HOT].map(|phase| Phase { kernel, ..phase })));
    let kinds = Vec::from_iter(report.findings.iter().map(|it| it.kind));
    assert_eq!(kinds, [FindingKind::SlowMatmul, FindingKind::Throttled]);
    // At the full clock the kernels would take 15 s, and the first finding has its part of those.
    let unthrottled = all_views(&run(&[Phase { kernel, seconds: 15, ..FREE }]));
    assert_near(report.findings[0].at_stake_ns as f64, unthrottled.findings[0].at_stake_ns as f64);
}

/// Eight ranks on their own cards, of which rank 5 is hot for half of the time.
fn job() -> Vec<Record> {
    let rank = |rank| {
        let phases =
            [FREE, if rank == 5 { HOT } else { FREE }].map(|it| Phase { seconds: 3, ..it });
        play(Program::rank(rank), DeviceUuid([rank as u8; 16]), &phases)
    };
    (0..8).flat_map(rank).collect()
}

#[test]
fn one_throttled_gpu_of_many_is_named() {
    let finding = throttled(&job()).unwrap();
    assert_eq!(
        (finding.rank, &*finding.headline),
        (Some(5), "GPU 0 of rank 5 is throttled: it is too hot")
    );
}

#[test]
fn a_selection_keeps_the_samples_of_its_ranks_devices_and_times() {
    let records = job();
    let rows = |selection| ask(Query::new(&[View::Health]).select(selection), &records).health;
    let brief =
        |selection| Vec::from_iter(rows(selection).iter().map(|it| (it.rank, it.thermal_ns)));
    assert_eq!(brief(Selection::new().ranks([5])), [(Some(5), Some(3 * SECOND))]);
    let late = Selection::new().ranks([5]).from(Duration::from_millis(4100));
    assert_eq!(brief(late), [(Some(5), Some(2 * SECOND))]);

    let mut records = run(&[FREE]);
    let mut other = sample(Program::new().id, START_NS, DeviceUuid([9; 16]), FREE);
    other.device = 1;
    records.push(other.into());
    let cards =
        |selection| ask(Query::new(&[View::Health]).select(selection), &records).health.len();
    assert_eq!([cards(Selection::new()), cards(Selection::new().devices([0]))], [2, 1]);
}

#[test]
fn a_card_that_ranks_and_recorders_share_is_counted_once() {
    let mut records = play(Program::rank(1), CARD, &[CAPPED, HOT]);
    records.extend(play(Program::rank(2), CARD, &[CAPPED, HOT]));
    // Another recorder reads the card at other moments.
    let third = Program::rank(3).id;
    records.extend(
        (0..40).map(|at| {
            Record::from(sample(third, START_NS + 70 * MS + at * INTERVAL, CARD, CAPPED))
        }),
    );
    let [row] = &all_views(&records).health[..] else { panic!("not one row") };
    assert_eq!((row.rank, row.sampled_ns, row.sm_clock_mhz), (Some(1), 20 * SECOND, Some(1200.0)));
    assert_eq!((row.power_cap_ns, row.thermal_ns), (Some(10 * SECOND), Some(10 * SECOND)));
    assert_eq!((row.memory_clock_mhz, row.peak_celsius, row.errors), (None, Some(88.0), 0));
    assert!((row.joules.unwrap() - 10_950.0).abs() < 1e-6, "{row:?}");
}

#[test]
fn a_step_has_the_joules_of_its_time_or_none_if_readings_do_not_cover_it() {
    let records = run(&[FREE, CAPPED]);
    let report = ask(Query::new(&[View::Steps]), &records);
    assert_near(report.steps[3].joules.unwrap(), 400.0 * 0.05);
    assert_near(report.steps[250].joules.unwrap(), 695.0 * 0.05 / 0.7);
    assert_eq!(report.steps.last().unwrap().joules, None);
    assert!(report.notes.iter().any(|note| note.contains("whole card")));

    let selected = ask(Query::new(&[View::Steps]).select(Selection::new().steps(5..=6)), &records);
    let joules =
        |steps: &[cupti_analysis::StepRow]| Vec::from_iter(steps.iter().map(|it| it.joules));
    assert_eq!(joules(&selected.steps), joules(&report.steps[5..=6]));
}

#[test]
fn steps_that_the_host_queues_ahead_get_the_joules_of_their_work() {
    let mut program = Program::new();
    (0..10).for_each(|step| {
        _ = program.range(&format!("step {step}"), |it| _ = it.launch("gemm", 100 * MS))
    });
    let samples = (0..6).map(|at| sample(program.id, START_NS + at * INTERVAL, CARD, FREE).into());
    let records = Vec::from_iter(samples.chain(program.records.clone()));
    let steps = all_views(&records).steps;
    assert_eq!(steps.len(), 10);
    steps.iter().for_each(|step| assert_near(step.joules.unwrap(), 40.0));
}

#[test]
fn health_changes_no_other_view_and_no_comparison() {
    let mut records = run(&[Phase { serial_ns: 20 * MS, ..CAPPED }]);
    let process = Program::new().id;
    records.extend(
        [-50, 80].map(|at| Record::from(sample(process, START_NS + at * SECOND, CARD, FREE))),
    );
    let base = run(&[FREE]);
    let profile = |records: &[Record]| {
        Profile::of(&Query::default(), || Ok(MemorySource::new(records.to_vec()))).unwrap()
    };
    let compared =
        |records: &[Record]| format!("{:?}", compare(&profile(&base), &profile(records)));
    let (mut with, compared_with) = (all_views(&records), compared(&records));
    records.retain(|record| record.kind() != Kind::HealthSample);
    let without = all_views(&records);
    assert!(without.unchecked.contains(&FindingKind::Throttled));
    with.steps.iter_mut().for_each(|step| step.joules = None);
    (with.health, with.unchecked) = (Vec::new(), without.unchecked.clone());
    assert!(with == without);
    assert_eq!(compared_with, compared(&records));
}

#[test]
fn an_xid_is_a_warning_with_its_meaning_and_is_counted_once() {
    let mut records = play(Program::rank(0), CARD, &[Phase { seconds: 1, ..FREE }]);
    for (rank, ms, xid) in
        [(0, 500, Some(31)), (1, 500, Some(31)), (1, 620, Some(31)), (0, 9000, None)]
    {
        records
            .push(GpuError::new(Program::rank(rank).id, START_NS + ms * MS, 0, CARD, xid).into());
    }
    assert_eq!(ask(Query::new(&[View::Kernels]), &records).warnings().len(), 2);
    let warnings = ask(Query::default(), &records).warnings();
    let starts = [
        "Xid 31 on GPU 0 of rank 0 (node) at 0.500000s: a memory page fault",
        "Contact was lost with GPU 0 of rank 0 (node) at 9.000000s: the GPU has fallen off the bus",
    ];
    assert_eq!(warnings.len(), 2);
    assert!(warnings.iter().zip(starts).all(|(it, start)| it.starts_with(start)), "{warnings:?}");
    let row = &all_views(&records).health[0];
    assert_eq!((row.errors, row.xids.as_deref()), (2, Some("lost, 31")));

    let mut live = LiveSummary::new();
    live.write(&Batch::new(records)).unwrap();
    assert!(live.report().warnings()[0].starts_with("Xid 31 on GPU 0 of rank 0 (node): a memory"));
}
