//! Writes timelines that are hard for a viewer into a folder, with what they must be found to hold.
//!
//! `.ci/checks/perfetto` has Perfetto import them.

#[path = "../tests/timelines/tangle.rs"]
mod tangle;

use std::error::Error;
use std::path::PathBuf;

use cupti_export_chrome::{Format, TimelineSink};
use cupti_records::{MemorySource, RangeKind, Record, Sink, pump, specimens};
use serde_json::{Value, json};

const SEED: u64 = 1;

fn main() -> Result<(), Box<dyn Error>> {
    let folder = PathBuf::from(std::env::args_os().nth(1).ok_or("usage: tangle FOLDER")?);
    let (stored, specimens) = (tangle::stored(SEED), specimens::stored(SEED, 3000));
    for format in [Format::Chrome, Format::Perfetto] {
        let create = |name: &str| {
            TimelineSink::create(folder.join(name).with_extension(format.extension()), format)
        };
        pump(MemorySource::new(stored.clone()), create("stored")?.ordered(true))?;
        pump(MemorySource::new(specimens.clone()), create("specimens")?.ordered(true))?;
        let mut live = create("live")?;
        tangle::live(SEED).iter().try_for_each(|batch| live.write(batch))?;
        live.finish()?;
    }
    let truth = json!({ "tangle": slices(&stored), "specimens": slices(&specimens) });
    Ok(std::fs::write(folder.join("truth"), truth.to_string())?)
}

/// The name, start and length of each record that has a name of its own.
fn slices(records: &[Record]) -> Value {
    let slice = |record: &Record| {
        let name = match record {
            Record::Kernel(it) => &it.name,
            Record::ApiCall(it) => &it.name,
            Record::Range(it) if it.kind != RangeKind::Mark => &it.name,
            Record::DeviceSpan(it) => &it.label,
            Record::Overhead(it) => &it.name,
            _ => return None,
        };
        Some(json!([name.as_str(), record.span()?.start_ns(), record.span()?.duration_ns()]))
    };
    records.iter().filter_map(slice).collect()
}
