//! The text of lines.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use cupti_records::FrameId;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;
use crate::native::plugin::run_tool;

fn line_of(namer: &mut Namer, path: &Path, line: u32) -> Option<String> {
    let mut frame = Frame::new(PROCESS, FrameId::new(PROCESS, 1), Language::Python, "f");
    (frame.file, frame.line) = (Some(Name::from_bytes(path.as_os_str().as_bytes())), Some(line));
    let [Record::Frame(frame)] = &namer.name(Batch::new(vec![frame.into()])).records[..] else {
        panic!("a Python frame stays one frame");
    };
    frame.source.as_deref().map(String::from)
}

/// Lines 1 to 4 of a file, with `-` for one that has no text.
fn lines(contents: &[u8]) -> [String; 4] {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("train.py");
    fs::write(&path, contents).unwrap();
    let (mut namer, _) = namer(folder.path(), true);
    [1, 2, 3, 4].map(|line| line_of(&mut namer, &path, line).unwrap_or("-".into()))
}

#[test]
fn lines_are_counted_as_python_counts_them() {
    assert_eq!(lines(b"\xef\xbb\xbfa\r\n\t b \rc\x0cd\n\x0ce"), ["a", "b", "c\x0cd", "e"]);
    assert_eq!(lines(b"a\n\r\n\nb\n"), ["a", "-", "-", "b"]);
    assert_eq!(lines(b""), ["-"; 4]);
}

#[test]
fn a_declared_encoding_is_followed_and_invalid_bytes_are_escaped() {
    assert_eq!(lines(b"#!python\n# -*- coding: Latin_1 -*-\ncaf\xe9")[2], "café");
    assert_eq!(lines(b"# vim: fileencoding=cp936\n\xd6\xd0")[1], "中");
    assert_eq!(lines(b"# coding=shift_jis\n\x93\xfa")[1], "日");
    assert_eq!(lines(b"x = 1\n# coding: latin-1\ncaf\xe9")[2], r"caf\xe9");
    assert_eq!(lines(b"# coding: unheard-of\ncaf\xe9")[1], r"caf\xe9");
}

#[test]
fn a_long_line_is_cut_between_characters() {
    assert_eq!(lines("𝑥".repeat(5000).as_bytes())[0], "𝑥".repeat(200) + "…");
    assert_eq!(lines("é".repeat(200).as_bytes())[0], "é".repeat(200));
}

#[test]
fn a_path_may_hold_any_bytes() {
    let folder = tempfile::tempdir().unwrap();
    let names = [&b"caf\xe9\\x41.py"[..], br"literal\xe9.py"];
    let paths = names.map(|name| folder.path().join(OsStr::from_bytes(name)));
    paths.iter().for_each(|path| fs::write(path, "found").unwrap());
    let (mut namer, _) = namer(folder.path(), true);
    assert_eq!(paths.map(|path| line_of(&mut namer, &path, 1).unwrap()), ["found"; 2]);
}

#[test]
fn a_process_that_did_not_ask_gets_no_text() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("train.py");
    fs::write(&path, "secret").unwrap();
    assert_eq!(line_of(&mut namer(folder.path(), false).0, &path, 1), None);
    assert_eq!(line_of(&mut Namer::new(), &path, 1), None);
}

#[test]
fn an_edit_during_the_run_never_shows() {
    let folder = tempfile::tempdir().unwrap();
    let [used, unused, replaced, older] =
        ["a.py", "b.py", "c.py", "d.py"].map(|name| folder.path().join(name));
    for path in [&used, &unused, &replaced, &older] {
        fs::write(path, "one\ntwo").unwrap();
    }
    let (mut namer, _) = namer(folder.path(), true);
    assert_eq!(line_of(&mut namer, &used, 1).unwrap(), "one");
    for path in [&used, &unused] {
        fs::write(path, "edited\nedited").unwrap();
    }
    fs::rename(older, &replaced).unwrap();
    let second_lines = [used, unused, replaced].map(|path| line_of(&mut namer, &path, 2));
    assert_eq!(second_lines, [Some("two".into()), None, None]);

    let generated = folder.path().join(format!("c{}.py", "a2b".repeat(17)));
    fs::write(&generated, "kernel.run()").unwrap();
    assert_eq!(line_of(&mut namer, &generated, 1).unwrap(), "kernel.run()");
}

#[test]
fn only_regular_files_of_a_sensible_size_at_absolute_paths_are_read() {
    let folder = tempfile::tempdir().unwrap();
    run_tool(folder.path(), "mkfifo pipe.py");
    fs::write(folder.path().join("huge.py"), "x\n".repeat(5 << 20)).unwrap();
    let (mut namer, _) = namer(folder.path(), true);
    let own = ["pipe.py", "huge.py", "missing.py", "."].map(|name| folder.path().join(name));
    for path in own.into_iter().chain(["/dev/zero", "Cargo.toml", "<string>"].map(Into::into)) {
        assert_eq!(line_of(&mut namer, &path, 1), None, "{path:?}");
    }
}

proptest! {
    #![proptest_config(Config { cases: 32, rng_seed: RngSeed::Fixed(1), ..Config::default() })]

    #[test]
    fn any_mix_of_line_ends_gives_the_same_lines(
        written in prop::array::uniform4(("[!$-~é]{1,20}", "\n|\r\n|\r")),
    ) {
        let contents = String::from_iter(written.iter().map(|(line, end)| format!(" {line}{end}")));
        prop_assert_eq!(lines(contents.as_bytes()), written.map(|(line, _)| line));
    }
}
