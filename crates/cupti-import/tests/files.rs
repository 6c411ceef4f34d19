//! Files as people really have them, and ones that must be refused.

mod common;

use std::fs;

use common::*;
use cupti_import::Remark;
use cupti_records::{LossCause, Record};
use proptest::prelude::*;

/// Puts quotes around every number.
fn quote_numbers(text: &str) -> String {
    let (mut out, mut in_string, mut in_number) = (String::new(), false, false);
    for character in text.chars() {
        in_string ^= character == '"';
        let numeric = !in_string && matches!(character, '0'..='9' | '-' | '.');
        out.extend((numeric != std::mem::replace(&mut in_number, numeric)).then_some('"'));
        out.push(character);
    }
    out
}

#[test]
fn encoding_and_compression_do_not_change_the_records() {
    let base = r#""baseTimeNanoseconds": 1790857026000000000"#;
    let reordered = TRACE
        .replace(base, r#""schemaVersion": 1"#)
        .replacen(r#""schemaVersion": 1"#, base, 1)
        .replace(r#"{"ph": "X", "cat": "kernel", "#, "{")
        .replace(r#"%": 0}}"#, r#"%": 0}, "cat": "kernel", "ph": "X"}"#)
        .replace(
            r#"40, "correlation": 14}}"#,
            r#"40, "correlation": 14}, "cat": "kernel", "ph": "X"}"#,
        );
    let (head, tail) = TRACE.split_at(1000);
    let variants = [
        ("gzip", gzip(TRACE)),
        ("gzip twice", gzip(gzip(TRACE))),
        ("gzip in two members", [gzip(head), gzip(tail)].concat()),
        ("gzip and padding", [gzip(TRACE), vec![0; 100_000]].concat()),
        ("zstd", zstd(TRACE)),
        ("zstd in two frames", [zstd(head), zstd(tail)].concat()),
        (
            "zstd after a skippable frame",
            [b"\x50\x2a\x4d\x18\x01\0\0\0?".into(), zstd(TRACE)].concat(),
        ),
        ("tar", tar(&[("run/a.json", TRACE)])),
        ("tgz of a gzipped file", gzip(tar(&[("a.json.gz", gzip(TRACE))]))),
        ("tar and zstd", zstd(tar(&[("a.json", TRACE)]))),
        ("zip", zip(&[("a.json", TRACE), ("__MACOSX/._a.json", "[]")])),
        ("zip of a tgz", zip(&[("a.tgz", gzip(tar(&[("a.json", TRACE)])))])),
        ("UTF-16", format!("\u{feff}{TRACE}").encode_utf16().flat_map(u16::to_le_bytes).collect()),
        (
            "UTF-16, big-endian",
            format!("\u{feff}{TRACE}").encode_utf16().flat_map(u16::to_be_bytes).collect(),
        ),
        (
            "UTF-16 with no mark",
            gzip(Vec::from_iter(TRACE.encode_utf16().flat_map(u16::to_le_bytes))),
        ),
        ("BOM", format!("\u{feff}{TRACE}").into()),
        ("CRLF and tabs", TRACE.replace('\n', "\r\n\t").into()),
        ("key order", reordered.into()),
        ("trailing commas", TRACE.replace("}\n  ]", "},\n  ]").into()),
        ("no bandwidth", TRACE.replace("7.5", "inf").into()),
        ("exponents", TRACE.replace("7310664032210,", "7.31066403221e+12,").into()),
        ("a long gap", TRACE.replace(" 13000,", &format!("13000,{}", " ".repeat(600_000))).into()),
    ];
    let expected = anonymous(&import(TRACE).records);
    for (label, bytes) in variants {
        assert_eq!(anonymous(&import(bytes).records), expected, "{label}");
    }

    let quoted = import(quote_numbers(TRACE));
    let gpu = |it: &Imported| {
        Vec::from_iter(
            all!(it, Kernel)
                .into_iter()
                .map(|it| (it.work.span, it.grid, it.occupancy, it.collective.clone())),
        )
    };
    assert_eq!(gpu(&quoted), gpu(&import(TRACE)));
    assert_eq!(all!(quoted, Process)[0].rank, Some(3));
    assert_eq!(all!(quoted, Range)[1].shapes.as_deref(), Some("[[16, 512], []]"));
}

#[test]
fn a_bare_array_is_a_trace() {
    let start = TRACE.find("[\n    {\"ph\"").unwrap();
    let trace = import(&TRACE[start..=TRACE.rfind(']').unwrap()]);
    assert_eq!(all!(trace, Kernel)[0].work.span.start_ns(), 7_310_664_032_160_001);
    assert_eq!(import("[]").remarks, [Remark::Empty]);
}

#[test]
fn any_bytes_in_a_name_stay_text() {
    let (before, after) = TRACE.split_once("gemm").unwrap();
    let trace = import([before.as_bytes(), b"caf\xe9\t\\\"\\u0007", after.as_bytes()].concat());
    assert_eq!(all!(trace, Kernel)[0].name, "void caf\\xe9\t\"\x07<float>(int)");
}

#[test]
fn a_cut_at_any_byte_yields_the_whole_events_and_a_warning() {
    let events = TRACE.find("\"deviceProperties\": [").unwrap() + 21;
    let end_of = |text: &str| TRACE.find(text).unwrap() + text.len();
    let kernel_ends = [end_of(r#"%": 0}}"#), end_of(r#"40, "correlation": 14}}"#)];
    for length in 0..TRACE.trim_end().len() {
        if length < events {
            assert!(refusal(&TRACE[..length]).contains("is not a trace"), "{length}");
            continue;
        }
        let trace = import(&TRACE[..length]);
        assert_eq!(
            all!(trace, Kernel).len(),
            kernel_ends.iter().filter(|end| **end <= length).count()
        );
        assert_eq!(trace.remarks[0], Remark::CutOff);
        assert!(all!(trace, Loss).iter().any(|loss| loss.cause == LossCause::MissingEnd));
    }
}

#[test]
fn truncation_is_detected_in_gzip_and_in_a_file_that_ends_in_zeros() {
    let compressed = gzip(TRACE);
    let mut cuts = vec![compressed[..compressed.len() - 100].to_vec()];
    cuts.extend((3000..3100).map(|length| [&TRACE.as_bytes()[..length], &[0; 999]].concat()));
    for bytes in cuts {
        let trace = import(bytes);
        assert_eq!((&trace.remarks[0], all!(trace, Memcpy).len()), (&Remark::CutOff, 1));
    }
}

#[test]
fn a_folder_gives_its_ranks_and_names_what_it_skips() {
    let folder = tempfile::tempdir().unwrap();
    let unranked = TRACE.replace(r#""rank": 3"#, r#""other": 3"#);
    for (name, bytes) in [
        ("a b.pt.trace.json", TRACE.into()),
        ("a b.pt.trace.json.gz", gzip(TRACE)),
        ("config.json", br#"{"lr": 0.1}"#.into()),
        ("notes.txt", b"[INFO] done".into()),
        ("rank-5.json", unranked.into()),
        ("._rank-5.json", b"\0\x05\x16\x07".into()),
    ] {
        fs::write(folder.path().join(name), bytes).unwrap();
    }
    let trace = import_paths(&[folder.path()]).unwrap();
    assert_eq!(Vec::from_iter(all!(trace, Process).iter().map(|it| it.rank)), [Some(3), Some(5)]);
    let skipped =
        trace.remarks.iter().filter(|it| matches!(it, Remark::Skipped(_) | Remark::Duplicate(_)));
    assert_eq!(skipped.count(), 3);
    let kernels = all!(trace, Kernel);
    assert_eq!(kernels.len(), 4);
    assert_ne!(kernels[0].work.origin.range, kernels[1].work.origin.range);

    fs::write(folder.path().join("rank-6.json"), TRACE.replace("3.808,", "3.808")).unwrap();
    assert!(
        import_paths(&[folder.path()]).unwrap_err().to_string().contains("rank-6.json, line 13")
    );
}

#[test]
fn files_that_differ_in_one_event_are_no_duplicates() {
    for other in [TRACE.replace("3.808", "3.809"), TRACE.replace("gemm", "gemv")] {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("a.json"), TRACE).unwrap();
        fs::write(folder.path().join("b.json"), other).unwrap();
        assert_eq!(all!(import_paths(&[folder.path()]).unwrap(), Kernel).len(), 4);
    }
}

#[test]
fn a_rank_whose_file_ends_before_its_first_event_is_a_loss() {
    let folder = tempfile::tempdir().unwrap();
    let files =
        [("rank-3.json", TRACE), ("rank-1.json.gz", ""), ("rank-2.json", "{"), ("rank-4.log", "")];
    files.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
    let trace = import_paths(&[folder.path()]).unwrap();
    let rank = |id| all!(trace, Process).iter().find(|it| it.id == id).unwrap().rank;
    let missing = all!(trace, Loss).into_iter().filter(|it| it.cause == LossCause::MissingEnd);
    assert_eq!(Vec::from_iter(missing.map(|it| rank(it.process))), [Some(1), Some(2)]);
}

#[test]
fn a_folder_without_traces_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("run.json.xz"), b"\xfd7zXZ").unwrap();
    let error = import_paths(&[folder.path()]).unwrap_err().to_string();
    assert!(error.contains("is not a trace") && error.contains("compressed with xz"), "{error}");
}

#[test]
fn the_refusal_of_a_folder_names_a_recording_inside_it() {
    let folder = tempfile::tempdir().unwrap();
    for table in ["other/kernels", "trace/kernels", "trace/processes"] {
        fs::create_dir_all(folder.path().join(table)).unwrap();
    }
    let error = import_paths(&[folder.path()]).unwrap_err().to_string();
    assert!(error.contains(r#"its subfolder "trace" is a recording"#), "{error}");
}

#[test]
fn a_refusal_gives_the_cause_and_the_position() {
    let nested = format!("{}{}", "[".repeat(100_000), "]".repeat(100_000));
    let mut damaged = gzip(TRACE);
    damaged[500] ^= 0xff;
    for (bytes, cause) in [
        (Vec::new(), "is not a trace: it is empty"),
        (b"a,b\n1,2\n".into(), "is not a trace: it is neither JSON nor SQLite"),
        (br#"{"a": [1]}"#.into(), "is not a trace: it is JSON with no `traceEvents`"),
        (b"[1, 2]".into(), "is not a trace: at line 1, byte 1, expected an object"),
        (br#"{"traceEvents": 5}"#.into(), "line 1, byte 16: expected an array of events"),
        (
            TRACE.replace("3.808", "\"soon\"").into(),
            "line 12, byte 536: `dur` should be a time in microseconds, but is \"soon\"",
        ),
        (TRACE.replace("7310664032230", "1e30").into(), "`ts` should be a time"),
        (TRACE.replace("92928", "-1").into(), "`bytes` should be a 64-bit number from 0 up"),
        (TRACE.replace("7.5", "\x1b[2J").into(), r#"expected a value, but found "\u{1b}[2J"#),
        (format!("{TRACE}{TRACE}").into(), "expected the end of the file"),
        (TRACE.replace("7.5", &nested).into(), "nest deeper than the limit of 64"),
        (
            TRACE.replace("gemm", &"x".repeat(17 << 20)).into(),
            "line 12, byte 536: this value is longer than the limit of 16 MiB",
        ),
        (damaged, "cannot read"),
    ] {
        let error = refusal(bytes);
        assert!(error.contains(cause) && error.contains("a trace "), "{error}");
    }
}

proptest! {
    #![proptest_config(seeded(1500))]

    /// Importing also checks that what comes out is in order.
    #[test]
    fn a_mangled_trace_is_read_or_refused(
        trace in prop::sample::select(&[TRACE, TRACE, JAX][..]),
        edits in prop::collection::vec((0..TRACE.len(), 0..30usize, piece()), 1..5),
    ) {
        let mut bytes = Vec::from(trace);
        for (at, length, piece) in edits {
            let at = at % trace.len();
            // Half of the edits replace a number, as those get past the scanner.
            let digit = bytes.iter().skip(at).position(u8::is_ascii_digit).map(|ahead| at + ahead);
            let range = match digit.filter(|_| length % 2 == 0) {
                Some(at) => at..at + bytes[at..].iter().take_while(|it| it.is_ascii_digit()).count(),
                None => at.min(bytes.len())..(at + length).min(bytes.len()),
            };
            bytes.splice(range, piece);
        }
        if let Ok(trace) = try_import(bytes) {
            prop_assert!(trace.records.iter().any(|it| matches!(it, Record::Process(_))));
        }
    }
}

fn piece() -> impl Strategy<Value = Vec<u8>> {
    let words = "0 -1 4294967296 4611686018427387 -4611686018427387 9223372036854775807 1e15 1e-400 \
                 null \"\" [] {} \" \\ \\ud800 [ ] { } , :";
    let word = prop::sample::select(Vec::from_iter(words.split(' ').map(Vec::from)));
    prop_oneof![4 => word, 1 => prop::collection::vec(any::<u8>(), 0..4)]
}
