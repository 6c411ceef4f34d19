//! The note that says which time a selection covers.

use std::time::Duration;

use cupti_records::select::Selection;

use crate::units::duration;
use crate::{Cell, Unit};

/// `asked` is the selection as the user gave it. `placed` is the same selection once the trace's
/// start and end are known.
pub(super) fn note(asked: &Selection, placed: &Selection) -> Option<String> {
    let at = |offset: Duration| {
        Cell::from(i64::try_from(offset.as_nanos()).unwrap_or(i64::MAX)).display(Unit::Offset)
    };
    let (from, until) = placed.times();
    if let Some(last) = asked.last_length() {
        let whole = duration(placed.trace_span()?.duration_ns() as f64);
        return Some(match from {
            Some(from) => {
                let last = duration(last.as_nanos() as f64);
                format!("This covers the last {last} of the trace's {whole} (--from {}).", at(from))
            }
            None => format!("This covers the whole trace: its {whole} are no more than --last."),
        });
    }
    let times = match (from.filter(|from| !from.is_zero()), until) {
        (Some(from), Some(until)) => format!("from {} until {}", at(from), at(until)),
        (Some(from), None) => format!("from {} on", at(from)),
        (None, until) => format!("until {}", at(until?)),
    };
    Some(format!("This covers the trace {times}."))
}
