//! Events that PyTorch has written as invalid JSON.

mod common;

use common::*;
use cupti_import::Remark;
use cupti_records::LossCause;
use proptest::prelude::*;

/// Two kernels, with an annotation of this name and these arguments between them, on line 3.
fn trace(name: &str, args: &str) -> String {
    let kernel =
        |ts| format!(r#"{{"ph": "X", "cat": "kernel", "name": "k", "ts": {ts}, "dur": 1}}"#);
    let event = format!(
        r#"{{"ph": "X", "cat": "user_annotation", "name": "{name}", "pid": 1, "ts": 5, "dur": 9, "args": {{{args}}}}}"#
    );
    format!("{{\"traceEvents\": [\n{},\n{event},\n{}\n]}}", kernel(1), kernel(20))
}

#[test]
fn an_event_is_mended_with_a_warning_that_names_its_line() {
    for (name, args) in [
        (r#"the "forward" pass"#, ""),
        (r"C:\new\", ""),
        ("a", r#""Process Group Description": , "Group size": 2"#),
        ("a", r#""Process Group Description": default_pg"#),
        ("a", r#""Call stack": "f(x["k"]);g()", "Ev Idx": 3"#),
    ] {
        let trace = import(trace(name, args));
        assert_eq!((all!(trace, Kernel).len(), &*all!(trace, Range)[0].name), (2, name));
        assert!(
            matches!(trace.remarks[..], [Remark::Mended { count: 1, line: 3, .. }]),
            "{trace:?}"
        );
    }
}

#[test]
fn an_event_that_cannot_be_mended_is_skipped_and_counted() {
    let trace = import(trace("a", r#""note": "no end"#));
    assert_eq!((all!(trace, Kernel).len(), all!(trace, Range).len()), (2, 0));
    assert!(matches!(trace.remarks[..], [Remark::Unreadable { count: 1, line: 3, .. }]));
    assert_eq!(
        Vec::from_iter(all!(trace, Loss).iter().map(|it| (it.cause, it.count))),
        [(LossCause::Undecodable, 1)]
    );
}

#[test]
fn the_header_is_mended_too() {
    let expected = anonymous(&import(TRACE).records);
    for member in
        [r#""note": "a "b" c""#, r#""note": plain words"#, r#""config": {"desc": , "size": 2}"#]
    {
        let trace = import(TRACE.replacen('{', &format!("{{{member}, "), 1));
        assert_eq!(anonymous(&trace.records), expected, "{member}");
        assert!(matches!(trace.remarks[0], Remark::Mended { count: 1, .. }));
    }
}

#[test]
fn every_event_of_a_long_file_is_mended() {
    let event =
        r#"{"ph": "X", "cat": "kernel", "name": "a "b"", "ts": 1, "dur": 1, "args": {"c": }}"#;
    let trace = import(format!("[{}]", [event; 20_000].join(",\n")));
    assert_eq!(all!(trace, Kernel).len(), 20_000);
    assert!(matches!(trace.remarks[..], [Remark::Mended { count: 20_000, line: 1, .. }]));
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn any_name_is_read_as_it_was_pasted(name in r#"[a-c"{}\[\],: ]{0,16}"#) {
        let trace = import(trace(&name, r#""x": 1"#));
        prop_assert_eq!(all!(trace, Kernel).len(), 2);
        prop_assert_eq!(&*all!(trace, Range)[0].name, &name);
    }
}
