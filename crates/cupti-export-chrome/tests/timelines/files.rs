//! Files: compression, ranks, and what is left behind when writing fails.

use std::fs;
use std::io::{self, Read, Write};

use cupti_export_chrome::{Format, RankFiles, TimelineSink};
use cupti_records::{Batch, MemorySource, Sink, pump};
use serde_json::Value;

use crate::{read, tangle};

#[test]
fn a_name_that_ends_in_gz_is_compressed() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a trace.json.gz");
    let sink = TimelineSink::create(&path, Format::Chrome).unwrap().ordered(true);
    pump(MemorySource::new(tangle::stored(1)), sink).unwrap();
    let mut text = Vec::new();
    flate2::read::GzDecoder::new(fs::File::open(path).unwrap()).read_to_end(&mut text).unwrap();
    assert_eq!(text, read::ordered(tangle::stored(1), Format::Chrome));
}

#[test]
fn a_file_is_replaced_only_by_a_finished_one() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("trace.json");
    fs::write(&path, "before").unwrap();
    let mut sink = TimelineSink::create(&path, Format::Chrome).unwrap().ordered(true);
    sink.write(&Batch::new(tangle::stored(1))).unwrap();
    sink.flush().unwrap();
    assert_eq!(fs::read(&path).unwrap(), b"before");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    sink.finish().unwrap();
    assert!(!read::json_slices(&fs::read(&path).unwrap()).is_empty());
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
}

#[test]
fn a_missing_folder_is_refused_at_once_and_by_name() {
    let folder = tempfile::tempdir().unwrap();
    let error = TimelineSink::create(folder.path().join("no/t.json"), Format::Chrome).unwrap_err();
    assert_eq!(error.kind(), io::ErrorKind::NotFound);
    assert!(error.to_string().contains("no/t.json"), "{error}");
}

#[test]
fn a_full_disk_is_reported() {
    struct Full;
    impl Write for Full {
        fn write(&mut self, _: &[u8]) -> io::Result<usize> {
            Err(io::ErrorKind::StorageFull.into())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let sink = || TimelineSink::new(Full, Format::Perfetto);
    for sink in [sink(), sink().gzip()] {
        let error = pump(MemorySource::new(tangle::stored(1)), sink).unwrap_err();
        assert_eq!(error.downcast_ref::<io::Error>().unwrap().kind(), io::ErrorKind::StorageFull);
    }
}

#[test]
fn each_rank_gets_a_file_on_the_same_time_base() {
    let folder = tempfile::tempdir().unwrap();
    let sink = RankFiles::create(folder.path(), Format::Chrome).unwrap().ordered(true);
    pump(MemorySource::new(tangle::stored(1)), sink).unwrap();
    let files = [0, 1].map(|rank| {
        let text = fs::read_to_string(folder.path().join(format!("rank-{rank}.json"))).unwrap();
        assert!(text.contains(&format!("\"rank\": {rank}")));
        text
    });
    let base = |text| serde_json::from_str::<Value>(text).unwrap()["baseTimeNanoseconds"].as_i64();
    assert_eq!(base(&files[0]), base(&files[1]));

    let mut slices: Vec<_> = files.iter().flat_map(|it| read::json_slices(it.as_bytes())).collect();
    slices.sort();
    assert_eq!(slices, read::json_slices(&read::ordered(tangle::stored(1), Format::Chrome)));
}
