//! Whatever happens to a spool, what is read plus what is reported lost is what was written.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use cupti_records::*;
use cupti_spool::{FrameReader, Next, Spool, SpoolReader, SpoolWriter, write_frames};

const PROCESS: ProcessId = ProcessId(7);

struct Fixture {
    spool: Spool,
    _folder: tempfile::TempDir,
}

impl Fixture {
    fn with_limit(limit_bytes: u64) -> (Self, SpoolWriter) {
        let folder = tempfile::tempdir().unwrap();
        let spool = Spool::at(folder.path().join("trace/spool"));
        let writer = spool.writer(PROCESS, limit_bytes).unwrap();
        (Self { spool, _folder: folder }, writer)
    }

    fn new() -> (Self, SpoolWriter) {
        Self::with_limit(1 << 30)
    }

    fn segment(&self, number: u64) -> PathBuf {
        self.spool.path().join(format!("{PROCESS}.v5/{number:08}.frames"))
    }

    fn read_all(&self) -> Vec<Record> {
        drain(&mut self.spool.reader(PROCESS))
    }

    /// Three frames of five kernels: the bytes, and where each frame ends.
    fn three_frames() -> (Self, Vec<u8>, Vec<usize>) {
        let (fixture, mut writer) = Self::new();
        let write = |frame: i64| {
            writer.write(&kernels(frame * 5..frame * 5 + 5)).unwrap();
            fs::metadata(fixture.segment(1)).unwrap().len() as usize
        };
        let ends = (0..3).map(write).collect();
        let bytes = fs::read(fixture.segment(1)).unwrap();
        (fixture, bytes, ends)
    }
}

fn drain(reader: &mut SpoolReader) -> Vec<Record> {
    let mut records = Vec::new();
    while let Next::Batch(batch) = reader.read().unwrap() {
        records.extend(batch.records);
    }
    records
}

fn kernels(serials: std::ops::Range<i64>) -> Batch {
    let kernel = |serial: i64| {
        let start_ns = 1_700_000_000_000_000_000 + serial * 5000;
        let mut work = Work::new(PROCESS, Span::between(start_ns, start_ns + 2000));
        work.origin.correlation = 1_000_000 + serial as u64;
        Kernel::new(work, "gemm").into()
    };
    Batch::new(serials.map(kernel).collect())
}

/// The records that are no losses, and the count of each cause of loss.
fn split(records: Vec<Record>) -> (Vec<Record>, Vec<(LossCause, u64)>) {
    let mut summary = Summary::new();
    records.iter().for_each(|record| summary.observe(record));
    let kept = records.into_iter().filter(|record| record.kind() != Kind::Loss);
    (kept.collect(), summary.losses().collect())
}

#[test]
fn every_kind_of_record_reads_back() {
    for seed in 0..4 {
        let (fixture, mut writer) = Fixture::new();
        let records = specimens::live(seed, 3000);
        let missing = Kind::ALL.iter().find(|kind| records.iter().all(|it| it.kind() != **kind));
        assert_eq!(missing, None);
        writer.write(&Batch::new(records.clone())).unwrap();
        assert_eq!(fixture.read_all(), records);
    }
}

#[test]
fn a_large_batch_is_compact_and_has_its_watermark_last() {
    let (fixture, mut writer) = Fixture::new();
    writer.write(&kernels(0..20_000).with_watermark(99)).unwrap();
    assert!(fs::metadata(fixture.segment(1)).unwrap().len() < 20_000 * 40);

    let (mut reader, mut watermarks) = (fixture.spool.reader(PROCESS), Vec::new());
    while let Next::Batch(batch) = reader.read().unwrap() {
        watermarks.push(batch.watermark_ns);
    }
    assert_eq!(watermarks, [None, None, Some(99)]);
}

#[test]
fn a_reader_tells_a_quiet_writer_from_a_dead_one() {
    let (fixture, writer) = Fixture::new();
    let mut reader = fixture.spool.reader(PROCESS);
    assert!(matches!(reader.read().unwrap(), Next::Pending));
    drop(writer);
    assert!(matches!(reader.read().unwrap(), Next::Ended));
}

#[test]
fn a_frame_that_is_still_being_written_is_waited_for() {
    let (fixture, mut writer) = Fixture::new();
    writer.write(&kernels(0..5)).unwrap();
    let (bytes, mut reader) =
        (fs::read(fixture.segment(1)).unwrap(), fixture.spool.reader(PROCESS));
    for cut in 0..bytes.len() {
        fs::write(fixture.segment(1), &bytes[..cut]).unwrap();
        assert!(matches!(reader.read().unwrap(), Next::Pending), "at {cut}");
    }
    fs::write(fixture.segment(1), bytes).unwrap();
    assert_eq!(drain(&mut reader), kernels(0..5).records);
}

#[test]
fn a_cut_at_any_byte_loses_only_that_frame() {
    let (fixture, bytes, ends) = Fixture::three_frames();
    for cut in 0..=bytes.len() {
        fs::write(fixture.segment(1), &bytes[..cut]).unwrap();
        let whole = ends.partition_point(|end| *end <= cut);
        let has_header = cut - whole.checked_sub(1).map_or(0, |last| ends[last]) >= 36;
        let (kept, losses) = split(fixture.read_all());
        assert_eq!(kept, kernels(0..whole as i64 * 5).records, "at {cut}");
        assert_eq!(losses, Vec::from_iter(has_header.then_some((LossCause::Undecodable, 5))));
    }
}

#[test]
fn a_damaged_byte_loses_only_its_frame() {
    let (fixture, bytes, ends) = Fixture::three_frames();
    for at in ends[0]..ends[1] {
        let mut damaged = bytes.clone();
        damaged[at] ^= 0x10;
        fs::write(fixture.segment(1), damaged).unwrap();
        let (kept, losses) = split(fixture.read_all());
        assert_eq!(kept, [kernels(0..5).records, kernels(10..15).records].concat(), "at {at}");
        assert_eq!(losses, [(LossCause::Undecodable, 5)]);
    }
}

#[test]
fn a_damaged_version_byte_is_not_taken_for_a_later_version() {
    let (fixture, mut bytes, _) = Fixture::three_frames();
    bytes[3] = b'B';
    fs::write(fixture.segment(1), bytes).unwrap();
    assert_eq!(
        split(fixture.read_all()),
        (kernels(5..15).records, vec![(LossCause::Undecodable, 5)])
    );
}

#[test]
fn a_reader_that_resumes_from_a_bookmark_repeats_no_record() {
    let (fixture, mut writer) = Fixture::with_limit(8000);
    (0..4).for_each(|frame| writer.write(&kernels(frame * 50..frame * 50 + 50)).unwrap());
    let mut first = fixture.spool.reader(PROCESS);
    (0..3).for_each(|_| drop(first.read().unwrap()));
    first.release().unwrap();
    assert!(!fixture.segment(1).exists());

    let stored: [u64; 3] = first.bookmark().into();
    let mut second = fixture.spool.reader(PROCESS).resume(stored.into());
    assert_eq!(drain(&mut second), kernels(150..200).records);
}

#[test]
fn at_its_limit_a_writer_counts_what_it_drops_and_goes_on_when_there_is_room() {
    let (fixture, mut writer) = Fixture::with_limit(8000);
    let range = Range::new(PROCESS, RangeId(1), Span::between(1, 1), ThreadId(1), "step");
    let end = Record::from(RangeEnd::new(PROCESS, range.id, 9));
    writer.write(&Batch::new(vec![Record::RangeOpened(range)])).unwrap();
    (0..100).for_each(|frame| writer.write(&kernels(frame * 50..frame * 50 + 50)).unwrap());
    writer.write(&Batch::new(vec![end.clone()])).unwrap();

    let mut reader = fixture.spool.reader(PROCESS);
    let fitted = drain(&mut reader).len() as u64 - 1;
    assert!(reader.bytes_read() < 12_000);
    reader.release().unwrap();
    writer.write(&kernels(0..1)).unwrap();
    let (kept, losses) = split(drain(&mut reader));
    assert_eq!(kept, [vec![end], kernels(0..1).records].concat());
    assert_eq!(losses, [(LossCause::Overflow, 5000 - fitted)]);
}

#[test]
fn a_writer_that_dies_on_a_full_disk_still_leaves_its_count_and_its_end() {
    let (fixture, mut writer) = Fixture::new();
    std::os::unix::fs::symlink("/dev/full", fixture.segment(1)).unwrap();
    let process = Record::from(Process::new(PROCESS, "host", 1, 1));
    let end = Record::from(ProcessEnd::new(PROCESS, 9, Ending::Exited));
    writer.write(&Batch::new(vec![process.clone()])).unwrap();
    (0..3).for_each(|_| writer.write(&kernels(0..50)).unwrap());
    writer.write(&Batch::new(vec![end.clone()])).unwrap();
    drop(writer);
    fs::remove_file(fixture.segment(1)).unwrap();

    assert_eq!(split(fixture.read_all()), (vec![process, end], vec![(LossCause::Unwritten, 150)]));
}

/// `count` frames, each followed by a stack.
fn call_stacks(count: u64) -> Vec<Record> {
    let pair = |serial| {
        let frame = Frame::new(PROCESS, FrameId::new(PROCESS, serial), Language::Python, "step");
        [
            frame.clone().into(),
            Stack::new(PROCESS, StackId::new(PROCESS, serial), frame.id, None).into(),
        ]
    };
    (1..=count).flat_map(pair).collect()
}

#[test]
fn frames_and_stacks_wait_for_room_and_push_out_no_other_description() {
    let (fixture, mut writer) = Fixture::with_limit(8000);
    (0..100).for_each(|frame| writer.write(&kernels(frame * 50..frame * 50 + 50)).unwrap());
    let thread = Record::from(Thread::new(PROCESS, ThreadId(1), "main"));
    let end = Record::from(ProcessEnd::new(PROCESS, 9, Ending::Exited));
    writer.write(&Batch::new(call_stacks(5000))).unwrap();
    writer.write(&Batch::new(vec![thread.clone(), end.clone()])).unwrap();

    // Room comes a little at a time.
    let (mut reader, mut records) = (fixture.spool.reader(PROCESS), Vec::new());
    for _ in 0..50 {
        records.extend(drain(&mut reader));
        reader.release().unwrap();
        writer.write(&Batch::default()).unwrap();
    }
    drop(writer);
    records.extend(drain(&mut reader));
    let (mut kept, losses) = split(records);
    let fitted = kept.extract_if(.., |record| record.kind() == Kind::Kernel).count() as u64;
    assert!(kept == [vec![thread], specimens::sorted(call_stacks(5000)), vec![end]].concat());
    assert_eq!(losses, [(LossCause::Overflow, 5000 - fitted)]);
}

#[test]
fn frames_and_stacks_that_never_find_room_are_counted() {
    let (fixture, mut writer) = Fixture::new();
    std::os::unix::fs::symlink("/dev/full", fixture.segment(1)).unwrap();
    // This is more frames than can wait.
    writer.write(&Batch::new(call_stacks(140_000))).unwrap();
    drop(writer);
    fs::remove_file(fixture.segment(1)).unwrap();
    assert_eq!(split(fixture.read_all()), (vec![], vec![(LossCause::Unwritten, 280_000)]));
}

#[test]
fn a_record_too_large_for_a_frame_is_a_loss() {
    let (fixture, mut writer) = Fixture::new();
    let giant = Thread::new(PROCESS, ThreadId(1), "x".repeat(17 << 20));
    writer.write(&Batch::new(vec![giant.into()])).unwrap();
    writer.write(&kernels(0..1)).unwrap();
    assert_eq!(split(fixture.read_all()), (kernels(0..1).records, vec![(LossCause::Unwritten, 1)]));
}

#[test]
fn writers_read_the_control_file_and_acknowledge_it() {
    let (fixture, writer) = Fixture::new();
    assert_eq!(fixture.spool.control().unwrap().tracing, None);
    let generation = fixture.spool.order(|control| control.tracing = Some(false)).unwrap();
    assert_eq!(fixture.spool.control().unwrap().tracing, Some(false));
    assert_eq!(fixture.spool.acknowledgements().unwrap(), [0]);
    writer.presence().acknowledge(generation).unwrap();
    assert_eq!(fixture.spool.acknowledgements().unwrap(), [generation]);

    drop(writer);
    assert_eq!(fixture.spool.acknowledgements().unwrap(), []);
    assert!(!fixture.spool.remove_if_empty().unwrap());
    fixture.spool.remove(PROCESS).unwrap();
    assert!(fixture.spool.remove_if_empty().unwrap());
}

#[test]
fn a_lock_that_is_never_released_holds_up_neither_orders_nor_their_readers() {
    let (fixture, _writer) = Fixture::new();
    fixture.spool.order(|_| ()).unwrap();
    let inherited = fs::File::open(fixture.spool.path().join("control")).unwrap();
    inherited.lock().unwrap();
    assert_eq!(fixture.spool.order(|control| control.snapshots = 5).unwrap(), 2);
    assert_eq!(fixture.spool.control().unwrap().snapshots, 5);
}

#[test]
fn only_the_owner_can_reach_anything() {
    let (fixture, mut writer) = Fixture::new();
    writer.write(&kernels(0..1)).unwrap();
    fixture.spool.order(|_| ()).unwrap();
    for name in ["", "control", "7.v5", "7.v5.presence", "7.v5/00000001.frames"] {
        let mode = fs::metadata(fixture.spool.path().join(name)).unwrap().permissions().mode();
        assert_eq!(mode & 0o077, 0, "{name}");
    }
}

#[test]
fn plain_streams_read_back_and_refuse_damage() {
    let (records, mut bytes) = (kernels(0..20_000).records, Vec::new());
    write_frames(&mut bytes, &records).unwrap();
    let read = Collector::new();
    pump(FrameReader::new(&bytes[..]), read.clone()).unwrap();
    assert_eq!(read.take(), records);
    assert!(pump(FrameReader::new(&bytes[..bytes.len() - 1]), read).is_err());
}
