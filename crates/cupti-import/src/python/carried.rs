//! Carries the inputs for building Python stacks through the sort, in unused fields of records.
//!
//! Python events come late in a file, so data that goes with them has to be kept before it is known
//! whether there are any. It is stored in fields that only the linker fills, which costs nothing
//! for a file without Python events. It is [removed](remove) before the linker sees the records.
//!
//! | record | field | holds |
//! | --- | --- | --- |
//! | `RangeOpened` | `id`, `parent` | a Python event's `Python id` and `Python parent id` |
//! | `Range` | `parent` | an operator's `Sequence number` and `Fwd thread id` |
//! | `Allocation` | `origin.launch` | the allocating thread |

use cupti_records::*;

/// An operator's `Sequence number` takes this many bits, and its `Fwd thread id` those above.
const SEQUENCE_BITS: u32 = 40;

/// The placeholder for a Python event. It can be a `RangeOpened`, because imported files have no
/// real ones.
pub fn function(mut event: Range, id: Option<i64>, parent: Option<i64>) -> Record {
    event.id = RangeId(id.unwrap_or(-1));
    event.parent = parent.map(|id| RangeRef { id: RangeId(id), inferred: false });
    Record::RangeOpened(event)
}

pub(super) fn function_ids(event: &Range) -> (i64, Option<i64>) {
    (event.id.0, event.parent.map(|parent| parent.id.0))
}

/// Notes autograd's numbers of an operator, unless they are impossibly large.
#[inline]
pub fn set_autograd_numbers(operator: &mut Range, sequence: u64, forward_thread: u64) {
    if sequence >> SEQUENCE_BITS == 0 && forward_thread >> (u64::BITS - SEQUENCE_BITS) == 0 {
        let id = RangeId((forward_thread << SEQUENCE_BITS | sequence) as i64);
        operator.parent = Some(RangeRef { id, inferred: false });
    }
}

pub(super) fn autograd_numbers(operator: &Range) -> Option<(u64, u64)> {
    let bits = operator.parent?.id.0 as u64;
    Some((bits & ((1 << SEQUENCE_BITS) - 1), bits >> SEQUENCE_BITS))
}

pub fn set_allocating_thread(allocation: &mut Allocation, thread: ThreadId) {
    allocation.origin.launch = Some(Launch { time_ns: allocation.time_ns, thread });
}

pub(super) fn allocating_thread(allocation: &Allocation) -> Option<ThreadId> {
    allocation.origin.launch.map(|launch| launch.thread)
}

#[inline]
pub fn remove(record: &mut Record) {
    match record {
        Record::Range(range) => range.parent = None,
        Record::Allocation(Allocation { origin, .. })
        | Record::Unfinished(Unfinished { origin, .. }) => origin.launch = None,
        _ => {}
    }
}
