//! Our own Chrome JSON reads back as the records that it was written from.

mod common;

use common::*;
use cupti_export_chrome::{Format, TimelineSink};
use cupti_records::specimens::{decode_loop, sorted, stored};
use cupti_records::*;

fn round_trip(records: &[Record]) -> Vec<Record> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("timeline.json");
    let sink = TimelineSink::create(&path, Format::Chrome).unwrap().ordered(true);
    pump(MemorySource::new(records.to_vec()), sink).unwrap();
    import_paths(&[&path]).unwrap().records
}

/// No node has the ids that PyTorch writes for "none", and a whole graph is no node.
fn is_possible(record: &Record) -> bool {
    let node = record.work().and_then(|work| work.graph);
    node.is_none_or(|it| (it.graph, it.node) != (0, 0) && record.kind() != Kind::GraphRun)
}

/// What a timeline holds of `record`, apart from what linking works out.
fn as_drawn(mut record: Record) -> Option<Record> {
    if let Some(origin) = record.origin_mut() {
        (origin.launch, origin.range, origin.attributes) = Default::default();
        (origin.stack, origin.replay_stack) = (None, None);
    }
    match &mut record {
        Record::Kernel(Kernel { work, .. })
        | Record::Memcpy(Memcpy { work, .. })
        | Record::Memset(Memset { work, .. })
            if work.graph.is_none() =>
        {
            work.weight = 1.0
        }
        Record::HealthSample(_) | Record::GpuError(_) => return None,
        _ => {}
    }
    match &mut record {
        Record::Process(it) => {
            (it.cupti_version, it.trace, it.source_text, it.created_ns) = Default::default()
        }
        Record::Kernel(it) => {
            (it.mangled_name, it.shared_carveout_percent) = (None, None);
            it.collective.iter_mut().for_each(|it| std::sync::Arc::make_mut(it).batch = None);
        }
        Record::Communicator(_) | Record::CollectiveCall(_) => return None,
        Record::ApiCall(it) => (it.range, it.stack, it.kind) = (None, None, CallKind::of(&it.name)),
        Record::Range(it) => {
            (it.id, it.parent) = (RangeId(0), None);
            if it.kind == RangeKind::Mark {
                it.span = Span::between(it.span.start_ns(), 0);
            }
            // JSON has no infinities.
            let finite =
                |(_, value): &(_, &Value)| !matches!(value, Value::Float(it) if it.is_infinite());
            it.attributes =
                it.attributes.iter().filter(finite).map(|(k, v)| (k, v.clone())).collect();
        }
        Record::UnifiedMemory(it) => (it.device, it.source_device) = (None, None),
        Record::Loss(it) if it.detail.as_deref() == Some("counter") => return None,
        Record::ProcessEnd(it) if it.ending != Ending::Signalled => return None,
        Record::Thread(_) | Record::Device(_) | Record::Context(_) | Record::Stream(_) => {
            return None;
        }
        Record::Metric(_) | Record::CounterSample(_) | Record::CounterValue(_) => return None,
        Record::StallSample(_) | Record::Allocation(_) | Record::Other(_) => return None,
        Record::Frame(_) | Record::Stack(_) | Record::HostSample(_) => return None,
        _ => {}
    }
    Some(record)
}

#[test]
fn every_field_that_is_drawn_survives() {
    for seed in 0..4 {
        let mut records = stored(seed, 1000);
        records.retain(is_possible);
        let drawn = |records: Vec<Record>| sorted(records.into_iter().filter_map(as_drawn));
        let (found, expected) = (drawn(round_trip(&records)), drawn(records));
        found.iter().zip(&expected).for_each(|(found, expected)| assert_eq!(found, expected));
        assert_eq!(found.len(), expected.len());
    }
}

#[test]
fn an_imported_timeline_is_linked_as_the_original_was() {
    let records = Vec::from_iter(decode_loop(1).take(1000));
    let links = |records: &[Record]| {
        let start =
            |id| records.iter().find(|it| matches!(it, Record::Range(it) if it.id == id))?.span();
        let origins = records.iter().filter_map(Record::origin);
        Vec::from_iter(origins.map(|it| (it.launch, it.range.and_then(|range| start(range.id)))))
    };
    let found = round_trip(&records);
    assert_eq!(links(&found), links(&records));
    assert_eq!(found[..2], records[..2]);
}
