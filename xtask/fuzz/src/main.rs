//! Feeds libFuzzer's inputs to the reader that `FUZZ_TARGET` names. `.ci/checks/fuzz` runs it.
//!
//! A reader may refuse its input. It may not panic, hang, or touch memory that is not its own.
#![no_main]

use std::path::PathBuf;
use std::sync::OnceLock;
use std::{env, fs};

use cupti_analysis::{View, analyze};
use cupti_import::Import;
use cupti_records::{Collector, ProcessId, Record, pump, specimens};
use cupti_safe::Capture;
use cupti_spool::{Next, Spool, write_frames};

const DEVICE_KIND: u32 = 8;

static TARGET: OnceLock<fn(&[u8])> = OnceLock::new();

libfuzzer_sys::fuzz_target!(
    init: { _ = TARGET.set(choose()) },
    |bytes: &[u8]| TARGET.wait()(bytes)
);

fn choose() -> fn(&[u8]) {
    match env::var("FUZZ_TARGET").as_deref() {
        Ok("decoder") => decoder,
        Ok("import") => import,
        Ok("spool") => {
            seed_spool();
            spool
        }
        other => panic!("FUZZ_TARGET must be decoder, spool or import, not {other:?}"),
    }
}

/// The input is activity structs, each after a byte that gives its length.
fn decoder(mut bytes: &[u8]) {
    let mut capture = r#"{"start":{"format":1,"process":1,"pid":2,"time_ns":3,"#.to_owned();
    capture += "\"cupti_version\":130001,\"driver_version\":13000}}\n";
    let (mut structs, mut devices) = (0, 0);
    while let Some(&length) = bytes.split_off_first()
        && let Some(one) = bytes.split_off(..usize::from(length))
    {
        capture += &format!("{{\"struct\":\"{}\"}}\n", hex::encode(one));
        structs += 1;
        devices += u64::from(one.starts_with(&DEVICE_KIND.to_le_bytes()));
    }
    capture += "{\"buffer\":{\"time_ns\":900}}\n{\"end\":{\"time_ns\":999}}\n";
    let records = Collector::new();
    pump(Capture::from_bytes(capture).unwrap(), records.clone()).unwrap();
    let weight = |record: &Record| if let Record::Loss(loss) = record { loss.count } else { 1 };
    // Two more records describe the process and its end. The only structs that may give no record
    // are those of devices that CUDA hides.
    let accounted = records.take().iter().map(weight).sum::<u64>() - 2;
    assert!((structs - devices..=structs).contains(&accounted), "{accounted} of {structs}");
}

/// The input is a dead writer's segment.
fn spool(bytes: &[u8]) {
    let (folder, process) = (tempfile::tempdir().unwrap(), ProcessId(7));
    let writer = folder.path().join(process.to_string());
    fs::create_dir(&writer).unwrap();
    fs::write(writer.join("00000000.frames"), with_valid_checksums(bytes)).unwrap();
    let mut reader = Spool::at(folder.path()).reader(process);
    // An unknown version is refused.
    while let Ok(Next::Batch(_)) = reader.read() {}
}

/// Recomputes the first frame's checksums, which no mutated input would pass. The offsets are those
/// of `frame.rs`.
fn with_valid_checksums(bytes: &[u8]) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    if let Some((header, rest)) = bytes.split_first_chunk_mut::<36>() {
        let length = (u32::from_le_bytes(header.as_chunks().0[1]) as usize).min(rest.len());
        header[4..8].copy_from_slice(&(length as u32).to_le_bytes());
        header[28..32].copy_from_slice(&crc32fast::hash(&rest[..length]).to_le_bytes());
        let checksum = crc32fast::hash(&header[..32]);
        header[32..].copy_from_slice(&checksum.to_le_bytes());
    }
    bytes
}

/// Puts frames with every kind of record in the corpus, which is the last argument.
fn seed_spool() {
    let corpus = env::args_os().next_back().map(PathBuf::from).filter(|path| path.is_dir());
    let Some(corpus) = corpus else { return };
    for (index, records) in specimens::live(1, 100).chunks(3).enumerate() {
        let mut file = fs::File::create(corpus.join(format!("seed-{index}"))).unwrap();
        write_frames(&mut file, records).unwrap();
    }
}

/// The input is another tool's trace. It is imported, and every view is computed from it.
fn import(bytes: &[u8]) {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    if let Ok(import) = Import::open([file.path()]) {
        _ = analyze(import, View::ALL);
    }
}
