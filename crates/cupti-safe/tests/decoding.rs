//! The decoder, on constructed structs and on arbitrary bytes.

mod common;

use common::all;
use cupti_records::*;
use cupti_safe::CaptureReplay;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const START: &str = r#"{"start":{"format":1,"process":1,"pid":2,"time_ns":3,"cupti_version":18,"driver_version":12000}}"#;

fn capture_of(structs: &[Vec<u8>]) -> String {
    let hex = |bytes: &Vec<u8>| bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    let lines: String =
        structs.iter().map(|it| format!("{{\"struct\":\"{}\"}}\n", hex(it))).collect();
    format!("{START}\n{lines}{{\"buffer\":{{\"time_ns\":900}}}}\n{{\"end\":{{\"time_ns\":999}}}}\n")
}

fn replay(capture: impl Into<Vec<u8>>) -> Result<Vec<Record>, StreamError> {
    let collector = Collector::new();
    pump(CaptureReplay::from_bytes(capture)?, collector.clone())?;
    Ok(collector.take())
}

/// A struct of `kind` with these little-endian values at these offsets.
fn constructed(kind: u8, size: usize, fields: &[(usize, u32)]) -> Vec<u8> {
    let mut bytes = vec![0; size];
    bytes[0] = kind;
    fields.iter().for_each(|&(at, value)| bytes[at..at + 4].copy_from_slice(&value.to_le_bytes()));
    bytes
}

#[test]
fn a_peer_copy_names_both_devices() {
    let kinds = u32::from_le_bytes([10, 3, 3, 0]);
    let fields = [(4, kinds), (8, 4000), (16, 100), (24, 120), (32, 1), (44, 1), (52, 3)];
    let records = replay(capture_of(&[constructed(22, 96, &fields)])).unwrap();
    let copy = all!(records, Memcpy)[0];
    assert_eq!(
        (copy.direction, copy.peers),
        (Direction::Peer, Some(Peers { source: 1, destination: 3 }))
    );
    assert_eq!((copy.work.device, copy.bytes, copy.gb_per_second()), (1, 4000, Some(200.0)));
}

#[test]
fn zero_and_reversed_times_are_unfinished_work_of_every_kind() {
    // Each kind's number, its size and the offset of its start.
    for (kind, size, at) in
        [(10, 208, 16), (1, 88, 16), (22, 96, 16), (2, 88, 16), (51, 48, 8), (38, 40, 8)]
    {
        for (start, end) in [(0, 0), (0, 50), (50, 0), (50, 49)] {
            let records =
                replay(capture_of(&[constructed(kind, size, &[(at, start), (at + 8, end)])]))
                    .unwrap();
            assert_eq!(
                all!(records, Unfinished)[0].time_ns,
                900,
                "kind {kind} from {start} to {end}"
            );
            assert_eq!(records.len(), 3);
        }
    }
}

#[test]
fn a_capture_cut_short_keeps_its_whole_lines_and_says_that_its_end_is_missing() {
    let whole = capture_of(&[constructed(2, 88, &[(16, 1), (24, 2)])]);
    let records = replay(&whole[..whole.len() - 5]).unwrap();
    assert_eq!(all!(records, Memset).len(), 1);
    assert_eq!(all!(records, Loss)[0].cause, LossCause::MissingEnd);
}

#[test]
fn a_capture_saved_by_an_editor_reads_the_same() {
    let clean = capture_of(&[constructed(2, 88, &[(16, 1), (24, 2)])]);
    let saved = format!("\u{feff}{}", clean.replace('\n', "\r\n\r\n"));
    assert_eq!(replay(saved.trim_end()).unwrap(), replay(clean).unwrap());
}

#[test]
fn an_invalid_capture_is_refused_with_the_line_number() {
    for (text, cause) in [
        (String::new(), "begins with a `start` line"),
        (format!("{START}\nnonsense\n"), "line 2"),
        (START.replace("\"format\":1", "\"format\":2"), "format 2 is newer"),
        (format!("{START}\n{}", " ".repeat(2 << 20)), "longer than 1 MiB"),
    ] {
        let message = replay(text).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}

/// The records of these structs, from the CUPTI with this API version.
fn replay_as(version: u32, structs: &[Vec<u8>]) -> Vec<Record> {
    replay(capture_of(structs).replace(":18,", &format!(":{version},"))).unwrap()
}

#[test]
fn a_green_context_has_its_own_multiprocessors_from_12_5() {
    for (version, is_green, expected) in [(22, 1, None), (23, 1, Some(16)), (130_001, 0, None)] {
        let records = replay_as(version, &[constructed(9, 32, &[(20, 16 << 16 | is_green)])]);
        assert_eq!(all!(records, Context)[0].multiprocessors, expected, "{version}");
    }
}

#[test]
fn a_graph_that_begins_on_the_host_is_put_on_a_gpu_or_counted_as_lost() {
    const HOST: u32 = GraphRun::ON_HOST;
    let run = |stream, end| {
        let place = [(24, HOST), (32, HOST), (36, stream), (48, end), (52, end)];
        constructed(51, 56, &[&[(8, 10), (16, 20)], &place[..]].concat())
    };
    let context = constructed(9, 32, &[(4, 5), (8, 1)]);
    let stream = constructed(37, 24, &[(4, 5), (8, 7)]);
    let records = replay_as(26, &[context, stream, run(7, 2), run(7, HOST), run(8, HOST)]);
    let places = records.iter().filter_map(Record::work).map(|work| (work.device, work.context));
    assert_eq!(Vec::from_iter(places), [(2, 2), (1, 5)]);
    assert_eq!(all!(records, Loss)[0].count, 1);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(128) })]

    #[test]
    fn any_struct_becomes_a_record_or_a_loss(
        structs in prop::collection::vec(
            (prop::sample::select(vec![1u32, 2, 3, 9, 10, 17, 22, 25, 37, 38, 49, 51, 77]), prop::collection::vec(any::<u8>(), 0..260)),
            0..20,
        ),
    ) {
        let structs: Vec<_> = structs.into_iter().map(|(kind, rest)| [&kind.to_le_bytes()[..], &rest].concat()).collect();
        let records = replay(capture_of(&structs)).unwrap();
        let weight = |record: &Record| if let Record::Loss(loss) = record { loss.count } else { 1 };
        // The two others describe the process and its end.
        prop_assert_eq!(records.iter().map(weight).sum::<u64>(), structs.len() as u64 + 2);
    }
}
