//! Copies a dataset without what identifies its machine, so that it can be a fixture.
//!
//! `scrub FROM TO` drops command lines and the folders of files, and numbers the hosts and the GPUs.

use std::env;
use std::error::Error;

use cupti_export_parquet::{Dataset, ParquetSink};
use cupti_records::{DeviceUuid, Name, Record, Sink, Source};

fn main() -> Result<(), Box<dyn Error>> {
    let [_, from, to] = &Vec::from_iter(env::args())[..] else {
        return Err("usage: scrub FROM TO".into());
    };
    let (mut source, mut sink) = (Dataset::open(from)?, ParquetSink::create(to)?);
    let mut seen = Seen::default();
    while let Some(mut batch) = source.next_batch()? {
        batch.records.iter_mut().for_each(|record| scrub(record, &mut seen));
        sink.write(&batch)?;
    }
    Ok(sink.finish()?)
}

#[derive(Default)]
struct Seen {
    hosts: Vec<Name>,
    cards: Vec<DeviceUuid>,
}

fn number<T: PartialEq>(value: T, seen: &mut Vec<T>) -> usize {
    seen.iter().position(|known| *known == value).unwrap_or_else(|| {
        seen.push(value);
        seen.len() - 1
    })
}

fn scrub(record: &mut Record, seen: &mut Seen) {
    let mut card = |uuid| DeviceUuid((number(uuid, &mut seen.cards) as u128).to_be_bytes());
    match record {
        Record::Process(process) => {
            let host = number(process.host.clone(), &mut seen.hosts);
            (process.host, process.command) = (format!("host-{host}").into(), None);
        }
        Record::Device(device) => device.uuid = device.uuid.map(card),
        Record::HealthSample(sample) => sample.uuid = card(sample.uuid),
        Record::GpuError(error) => error.uuid = card(error.uuid),
        Record::Frame(frame) => {
            frame.file = frame.file.as_deref().map(shorten);
            frame.binary = frame.binary.as_deref().map(shorten);
        }
        _ => {}
    }
}

/// A library's file keeps its package, and any other only its name.
fn shorten(path: &str) -> Name {
    let package = ["/site-packages/", "/lib/python3"].iter().find_map(|root| path.rfind(root));
    path[package.or(path.rfind('/').map(|slash| slash + 1)).unwrap_or(0)..].into()
}
