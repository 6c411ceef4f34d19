//! Converts a file's own times to Unix time, once the file's time base is known.
//!
//! The base may come after the events in a file, and the file's own times may be zero or negative,
//! which a `Span` cannot hold. So records are made and sorted on a *provisional clock*:
//!
//! | clock | value |
//! | --- | --- |
//! | the file's | `t` |
//! | provisional | `t + OFFSET_NS` |
//! | Unix time, after [`to_unix_time`] | `t + base_ns` |

use cupti_records::*;

const OFFSET_NS: i64 = 1 << 62;

/// A provisional time that stays before 1970 with any real base, and so marks a record as having no
/// usable time.
pub const BEFORE_ALL_NS: i64 = 1;

/// The base with which [`to_unix_time`] leaves a record on the provisional clock.
pub const PROVISIONAL_BASE_NS: i64 = OFFSET_NS;

/// A time of the file on the provisional clock, unless it is more than a century from zero.
pub fn provisional(file_ns: i64) -> Option<i64> {
    (file_ns.unsigned_abs() < OFFSET_NS as u64).then(|| file_ns + OFFSET_NS)
}

/// The reverse of [`provisional`].
pub fn in_file(provisional_ns: i64) -> i64 {
    provisional_ns - OFFSET_NS
}

/// Converts `record` from the provisional clock to Unix time. If it would not lie after 1970, it is
/// left as it is and the result is false.
pub fn to_unix_time(record: &mut Record, base_ns: i64) -> bool {
    let Some(old) = record.span() else { return true };
    let start_ns = in_file(old.start_ns()).checked_add(base_ns);
    let Some(new) = start_ns.and_then(|it| Span::with_duration(it, old.duration_ns())) else {
        return false;
    };
    retime(record, new);
    true
}

fn retime(record: &mut Record, new: Span) {
    match record {
        Record::Kernel(Kernel { work, .. })
        | Record::Memcpy(Memcpy { work, .. })
        | Record::Memset(Memset { work, .. })
        | Record::GraphRun(GraphRun { work, .. }) => work.span = new,
        Record::ApiCall(ApiCall { span, .. })
        | Record::Range(Range { span, .. })
        | Record::RangeOpened(Range { span, .. })
        | Record::HostSample(HostSample { span, .. })
        | Record::Synchronization(Synchronization { span, .. })
        | Record::Overhead(Overhead { span, .. })
        | Record::DeviceSpan(DeviceSpan { span, .. })
        | Record::UnifiedMemory(UnifiedMemory { span, .. }) => *span = new,
        Record::Allocation(Allocation { time_ns, .. })
        | Record::Unfinished(Unfinished { time_ns, .. })
        | Record::Loss(Loss { time_ns, .. })
        | Record::ProcessEnd(ProcessEnd { time_ns, .. }) => *time_ns = new.start_ns(),
        other => unreachable!("no importer makes a {}", other.kind()),
    }
}

/// The `Unfinished` record that replaces `record` when it has no usable times. Losses and process
/// ends are only moved to `time_ns`.
pub fn unfinished(record: Record, time_ns: i64) -> Record {
    if matches!(record, Record::Unfinished(_) | Record::Loss(_) | Record::ProcessEnd(_)) {
        let mut record = record;
        retime(&mut record, Span::between(time_ns, time_ns));
        return record;
    }
    let mut it = Unfinished::new(record.process(), time_ns, record.kind());
    (it.device, it.stream) = record.work().map(|work| (work.device, work.stream)).unzip();
    it.origin = record.origin().cloned().unwrap_or_default();
    it.name = match record {
        Record::Kernel(Kernel { name, .. })
        | Record::ApiCall(ApiCall { name, .. })
        | Record::Range(Range { name, .. }) => Some(name),
        _ => None,
    };
    it.into()
}
