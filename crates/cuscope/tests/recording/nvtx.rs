//! Every form of NVTX that nvtx.h uses, all but one call of it before CUDA starts.

use cupti_records::{LossCause, RangeKind::*, Value};

use crate::job::{Job, Launch};
use crate::trace::all;

#[test]
fn every_form_of_nvtx_becomes_a_range() {
    let trace = Job::new().recorded("", "all-of-nvtx");
    let ranges = all!(trace, Range);
    let seen = Vec::from_iter(ranges.iter().map(|range| {
        let payload = range.attributes.get("payload").cloned();
        (
            range.name.as_str(),
            range.kind,
            range.domain.as_deref(),
            range.category.as_deref(),
            payload,
        )
    }));
    let expected = [
        ("outer", Nested, None, None, None),
        ("wide é🚀", Nested, None, None, None),
        ("registered", Nested, Some("library"), Some("maths"), Some(Value::Int(-5))),
        ("started", Detached, None, None, None),
        ("overlapping", Detached, Some("library"), Some("9"), None),
        ("bad \\xff \"byte\"\n", Mark, None, None, None),
        ("", Mark, None, None, None),
        ("loss", Mark, None, Some("input"), Some(Value::Float(0.25))),
        ("count", Mark, None, None, Some(Value::Int(7))),
        ("aten::mm", Operator, None, None, None),
    ];
    assert_eq!(seen, expected);

    assert_eq!(trace.range_name(ranges[1].parent), Some("outer"));
    assert_eq!(ranges[9].shapes.as_deref(), Some("[[2, 3], [3, 4]]"));
    assert_eq!(ranges.iter().position(|range| !range.closed), Some(9));
    assert_eq!(trace.kernel_ranges(), [Some("registered")]);
    let kernel = all!(trace, Kernel)[0];
    assert_eq!(kernel.work.origin.attributes.get("payload"), Some(&Value::Int(-5)));
    let thread = all!(trace, Thread)[0];
    assert_eq!((thread.name.as_str(), thread.id), ("trainer", ranges[0].thread));
}

#[test]
fn endless_registered_strings_take_bounded_memory_and_a_forgotten_one_is_reported() {
    let job = Job::new();
    let mut live = job.record("", "init pause register-strings 400000 pause").start();
    let before = job.resident_kib(live.paused());
    live.resume();
    let after = job.resident_kib(live.paused());
    live.finish().ok();
    // Their text alone is 60 MiB.
    assert!(after < before + (24 << 10), "{before} KiB, then {after} KiB");

    let trace = job.trace();
    let names = Vec::from_iter(all!(trace, Range).iter().map(|mark| mark.name.to_string()));
    let step = |number: u32| format!("step {number:0150}");
    assert_eq!(names, [step(0), "(a registered string that was forgotten)".into(), step(399_999)]);
    assert_eq!(trace.causes(), [LossCause::Overflow]);
}
