//! The health of GPUs becomes metrics.

use cupti_records::{DeviceUuid, Ending, GpuError, HealthSample, ProcessEnd, ThrottleReasons};

use super::*;

const CARD: DeviceUuid = DeviceUuid([1; 16]);
const OTHER: ProcessId = ProcessId(8);

/// A second at this power.
fn sample(process: ProcessId, second: i64, watts: f64) -> Record {
    let mut it = HealthSample::new(process, time(second * 1_000_000, 1_000_000), 0, CARD);
    (it.watts, it.joules, it.sm_clock_mhz) = (Some(watts), Some(watts), Some(1400));
    it.throttle_reasons = Some(ThrottleReasons(if watts > 500.0 { 4 } else { 0 }));
    it.into()
}

/// The points that are not 0, as name, own attribute, second, value, unit and process.
fn exported(records: Vec<Record>) -> Vec<String> {
    let collector = collector();
    let settings = collector.sink().offline(true).wait(Duration::MAX);
    assert_eq!(export(settings.metrics_interval(Duration::from_secs(2)), records).1, None);
    let points = collector.points().into_iter().filter(|it| it.attributes.contains_key("hw.id"));
    let mut lines = Vec::from_iter(points.filter(|it| it.value != 0.0).map(|it| {
        assert_eq!(it.attributes["hw.id"], CARD.to_string());
        let own = it.attributes.get("gpu.throttle.reason").or(it.attributes.get("error.type"));
        let (own, second) = (own.map_or("-", |it| it), (it.time_ns - at(0)) / 1_000_000_000);
        let process = &it.resource["service.instance.id"];
        format!("{} {own} {second}: {} {} from {process}", it.metric, it.value, it.unit)
    }));
    lines.sort();
    lines
}

#[test]
fn a_shared_card_is_reported_once_and_by_the_next_process_when_one_ends() {
    let mut records = vec![ProcessEnd::new(PROCESS, at(1_500_000), Ending::Exited).into()];
    for (second, watts) in [(0, 100.0), (1, 700.0)] {
        records.extend([PROCESS, OTHER].map(|process| sample(process, second, watts)));
    }
    let first = [
        "gpu.clock.sm - 2: 1400000000 Hz from 7-0",
        "gpu.throttled power_cap 2: 0.5 1 from 7-0",
        "hw.energy - 2: 800 J from 7-0",
        "hw.power - 2: 400 W from 7-0",
    ];
    assert_eq!(exported(records.clone()), first);

    let collector = collector();
    let mut sink = collector.sink().wait(Duration::MAX).build().unwrap();
    records.rotate_left(1);
    for batch in [records, vec![sample(OTHER, 2, 50.0)]] {
        cupti_records::Sink::write(&mut sink, &cupti_records::Batch::new(batch)).unwrap();
    }
    cupti_records::Sink::finish(&mut sink).unwrap();
    let energy = collector.points().into_iter().filter(|it| it.metric == "hw.energy");
    let mut energy =
        Vec::from_iter(energy.map(|it| (it.resource["service.instance.id"].clone(), it.value)));
    energy.sort_by(|a, b| a.0.cmp(&b.0));
    assert_eq!(energy, [("7-0".into(), 800.0), ("8-0".into(), 50.0)]);
}

#[test]
fn an_error_is_counted_once_however_many_processes_have_it() {
    let error =
        |process, second: i64, xid| GpuError::new(process, at(second * 1_000_000), 0, CARD, xid);
    let errors =
        [(PROCESS, 1, Some(31)), (OTHER, 1, Some(31)), (PROCESS, 5, Some(31)), (PROCESS, 6, None)];
    let records = errors.map(|(process, second, xid)| error(process, second, xid).into());
    let expected = [
        "hw.errors gpu_lost 6: 1 {error} from 7-0",
        "hw.errors xid_31 1: 1 {error} from 7-0",
        "hw.errors xid_31 5: 2 {error} from 7-0",
    ];
    assert_eq!(exported(records.into()), expected);
}
