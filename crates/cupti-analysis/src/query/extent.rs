//! Finds when a trace's events begin and end, after its machines' clocks are corrected.

use cupti_records::select::EventSpan;
use cupti_records::{Kinds, Needs, Source, Span, StreamError};

use super::Input;
use crate::clocks::{Aligned, Offsets};

/// Corrects `raw`, the span of the events on the machines' own clocks. It reads only the records
/// near the two ends of `raw`.
pub(super) fn corrected(
    raw: Span,
    offsets: &Offsets,
    trace: &mut impl Input,
) -> Result<Option<Span>, StreamError> {
    let (least_ns, greatest_ns) = offsets.bounds_ns();
    if (least_ns, greatest_ns) == (0, 0) {
        return Ok(Some(raw));
    }
    let mut around = |time_ns: i64| {
        let (from_ns, until_ns) =
            (time_ns.saturating_add(least_ns), time_ns.saturating_add(greatest_ns));
        read(Some(Span::between(from_ns, until_ns)), offsets, trace)
    };
    let ends = around(raw.start_ns())?.zip(around(raw.end_ns())?);
    Ok(ends.map(|(first, last)| Span::between(first.start_ns(), last.end_ns())))
}

/// The corrected span of the events in `window`, or of all events.
pub(super) fn read(
    window: Option<Span>,
    offsets: &Offsets,
    trace: &mut impl Input,
) -> Result<Option<Span>, StreamError> {
    let (mut source, mut needs) =
        (Aligned::new(trace.open()?, offsets.clone()), Needs::only(Kinds::ALL));
    needs.window = window;
    source.narrow(&needs);
    Ok(EventSpan::read(source)?.get())
}
