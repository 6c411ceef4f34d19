//! Both formats, read back.

use std::io::Read;

use cupti_export_pprof::{Measure, Profile, Totals};
use cupti_records::specimens::HOSTILE_NAMES;
use cupti_records::{Frame, FrameId, Language, ProcessId};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use prost::Message;

#[path = "../src/proto.rs"]
mod proto;

fn frame(function: &str, file: &str, first_line: u32, line: u32) -> Frame {
    let process = ProcessId(1);
    let mut frame = Frame::new(process, FrameId::new(process, 1), Language::Python, function);
    (frame.file, frame.function_line, frame.line) =
        (Some(file.into()), Some(first_line), Some(line));
    frame
}

fn totals(gpu_ns: i64, idle_ns: i64, launches: i64) -> Totals {
    let mut totals = Totals::default();
    (totals.gpu_ns, totals.idle_ns, totals.launches) = (gpu_ns, idle_ns, launches);
    totals
}

fn job() -> Profile {
    let (main, forward) = (frame("main", "train.py", 20, 31), frame("Net.forward", "net.py", 5, 7));
    let (gemm, mut profile) = ("gemm".into(), Profile::new());
    profile.add([&main, &forward], Some(&gemm), totals(100, 0, 2));
    profile.add([&main, &forward], Some(&gemm), totals(23, 0, 2));
    profile.add([&frame("main", "train.py", 20, 33)], None, totals(0, 70, 0));
    profile.add([], Some(&"memset".into()), totals(9, 0, 1));
    profile
}

fn folded(profile: &Profile, measure: Measure) -> String {
    let mut text = Vec::new();
    profile.write_folded(measure, &mut text).unwrap();
    String::from_utf8(text).unwrap()
}

fn pprof(profile: &Profile, default: Measure) -> proto::Profile {
    let (mut gzipped, mut bytes) = (Vec::new(), Vec::new());
    profile.write_pprof(default, &mut gzipped).unwrap();
    flate2::read::GzDecoder::new(&gzipped[..]).read_to_end(&mut bytes).unwrap();
    proto::Profile::decode(&bytes[..]).unwrap()
}

/// Each sample as its frames from the leaf up, and its values.
fn samples(profile: &proto::Profile) -> Vec<String> {
    let text = |index: i64| &profile.strings[index as usize];
    let frame = |id: &u64| {
        let line = &profile.locations.iter().find(|it| it.id == *id).unwrap().lines[0];
        let function = profile.functions.iter().find(|it| it.id == line.function_id).unwrap();
        let (name, file) = (text(function.name), text(function.filename));
        format!("{name}|{file}|{}|{}", function.start_line, line.line)
    };
    let sample = |sample: &proto::Sample| {
        let parts = Vec::from_iter(sample.location_ids.iter().map(frame));
        format!("{} {:?}", parts.join(" "), sample.values)
    };
    profile.samples.iter().map(sample).collect()
}

#[test]
fn pprof_has_every_measure_by_stack() {
    let profile = pprof(&job(), Measure::GpuTime);
    assert_eq!(
        samples(&profile),
        [
            "gemm||0|0 Net.forward|net.py|5|7 main|train.py|20|31 [123, 0, 4]",
            "main|train.py|20|33 [0, 70, 0]",
            "memset||0|0 (no stack)||0|0 [9, 0, 1]",
        ]
    );
    let names = profile.sample_types.iter().map(|it| &profile.strings[it.name as usize]);
    assert_eq!(Vec::from_iter(names), ["gpu_time", "idle_time", "launches"]);
    assert_eq!((profile.strings[0].as_str(), profile.functions.len()), ("", 5));
    assert_eq!(profile.default_sample_type, profile.sample_types[0].name);
    assert_eq!(pprof(&job(), Measure::IdleTime).default_sample_type, profile.sample_types[1].name);
}

#[test]
fn folded_has_one_measure() {
    assert_eq!(
        folded(&job(), Measure::GpuTime),
        "(no stack);memset 9\nmain (train.py:31);Net.forward (net.py:7);gemm 123\n"
    );
    assert_eq!(folded(&job(), Measure::IdleTime), "main (train.py:33) 70\n");
}

#[test]
fn native_code_with_no_symbol_is_named_by_its_address() {
    let mut native = frame("", "", 0, 0);
    (native.file, native.binary, native.address) = (None, Some("/lib/libx.so".into()), Some(0x1f));
    let mut profile = Profile::new();
    profile.add([&native], Some(&"".into()), totals(1, 0, 1));
    assert_eq!(folded(&profile, Measure::GpuTime), "libx.so+0x1f;(unknown) 1\n");
}

#[test]
fn what_the_folded_format_would_act_on_is_escaped() {
    let mut profile = Profile::new();
    profile.add([&frame("# f", "a;b\n.py", 1, 2)], Some(&"graph 3".into()), totals(5, 0, 1));
    let expected = r"\u{23} f (a\u{3b}b\u{a}.py:2);graph\u{20}3 5";
    assert_eq!(folded(&profile, Measure::GpuTime).trim_end(), expected);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn any_name_is_one_frame_of_one_line_and_is_kept_whole_in_pprof(
        name in prop_oneof![
            prop::sample::select(HOSTILE_NAMES).prop_map(String::from),
            "[a; #1.\n\r\t\u{85}\u{2028}\u{1b}]{0,6}",
        ],
    ) {
        let mut profile = Profile::new();
        profile.add([&frame(&name, &name, 1, 2)], Some(&name.as_str().into()), totals(5, 0, 1));

        let text = folded(&profile, Measure::GpuTime);
        let stack = text.strip_suffix(" 5\n").unwrap();
        prop_assert!(!stack.contains(|it: char| it.is_control() || it == '\u{2028}'), "{stack:?}");
        prop_assert_eq!(stack.split(';').filter(|frame| !frame.is_empty()).count(), 2);
        prop_assert!(!stack.starts_with(['#', ' ']));
        prop_assert!(stack.rsplit(' ').next().unwrap().parse::<u64>().is_err());
        prop_assert!(pprof(&profile, Measure::GpuTime).strings.contains(&name));
    }
}
