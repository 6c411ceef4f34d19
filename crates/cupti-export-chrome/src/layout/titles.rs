//! Names for the records that have none, as torch.profiler spells them where it has them.

use std::fmt::{self, Write};

use cupti_records::{
    Interner, Loss, LossCause, MemoryKind, Name, Record, SyncKind, UnifiedMemoryEvent,
};

#[derive(Default)]
pub(super) struct Titles {
    names: Interner,
    scratch: String,
}

impl Titles {
    pub(super) fn of(&mut self, record: &Record) -> Name {
        self.scratch.clear();
        write_title(record, &mut self.scratch).expect("a String accepts any text");
        self.names.intern(&self.scratch)
    }
}

fn write_title(record: &Record, out: &mut String) -> fmt::Result {
    match record {
        Record::Memcpy(copy) => {
            let (source, destination) = (memory(copy.source), memory(copy.destination));
            write!(out, "Memcpy {} ({source} -> {destination})", copy.direction)
        }
        Record::Memset(set) => write!(out, "Memset ({})", memory(set.memory)),
        Record::GraphRun(run) => write!(out, "CUDA graph {}", run.graph),
        Record::Synchronization(sync) => out.write_str(match sync.kind {
            SyncKind::Device => "Context Sync",
            SyncKind::Stream => "Stream Sync",
            SyncKind::Event => "Event Sync",
            SyncKind::StreamWait => "Stream Wait Event",
            _ => "Unknown Sync",
        }),
        Record::UnifiedMemory(unified) => match unified.event {
            UnifiedMemoryEvent::CpuFault => out.write_str("CPU page fault"),
            UnifiedMemoryEvent::GpuFault => out.write_str("GPU page fault"),
            event => write!(out, "Migration {event}"),
        },
        Record::Loss(Loss { cause: LossCause::MissingEnd, .. }) => {
            out.write_str("The trace breaks off here")
        }
        Record::Loss(Loss { cause: LossCause::Unavailable, .. }) => {
            out.write_str("Tracing was unavailable")
        }
        Record::Loss(Loss { cause: LossCause::Untraced, .. }) => {
            out.write_str("Some GPU work may be missing")
        }
        Record::Loss(Loss { cause: LossCause::Unverified, .. }) => {
            out.write_str("Completeness is unknown")
        }
        Record::Loss(Loss { cause: LossCause::MissingFile, count: 0, .. }) => {
            out.write_str("Files are missing")
        }
        Record::Loss(loss) => write!(out, "Missing records: {} ({})", loss.count, loss.cause),
        Record::Unfinished(unfinished) => match &unfinished.name {
            Some(name) => write!(out, "Unfinished {}: {name}", unfinished.kind),
            None => write!(out, "Unfinished {}", unfinished.kind),
        },
        Record::ProcessEnd(end) => match end.code {
            Some(signal) => write!(out, "Ended by signal {signal}"),
            None => out.write_str("Ended by a signal"),
        },
        Record::GpuError(error) => match error.xid {
            Some(xid) => write!(out, "Xid {xid}"),
            None => out.write_str("The GPU cannot be reached"),
        },
        other => out.write_str(other.kind().label()),
    }
}

fn memory(kind: MemoryKind) -> &'static str {
    match kind {
        MemoryKind::Pageable => "Pageable",
        MemoryKind::Pinned => "Pinned",
        MemoryKind::Device => "Device",
        MemoryKind::Array => "Array",
        MemoryKind::Managed => "Managed",
        MemoryKind::DeviceStatic => "Device Static",
        MemoryKind::ManagedStatic => "Managed Static",
        _ => "Unknown",
    }
}
