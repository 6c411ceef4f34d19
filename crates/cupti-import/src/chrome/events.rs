//! Dispatches each event, by its phase and category, to the function that makes its record.

use cupti_records::{Api, RangeKind, Record};

use super::descriptions::Descriptions;
use super::event::{Event, EventContext};
use super::others::OtherProfilers;
use super::xla::Xla;
use super::{gpu, host, notices};
use crate::builder::TraceBuilder;
use crate::tally::Tally;
use crate::timing;

/// The state that is kept from one event to the next.
pub struct Events {
    pub descriptions: Descriptions,
    pub others: OtherProfilers,
    xla: Xla,
}

impl Events {
    pub fn new(builder: &TraceBuilder) -> Self {
        let (process, others) = (builder.process_id(0), OtherProfilers::default());
        Self { descriptions: Descriptions::new(process), others, xla: Xla::new(process) }
    }

    pub fn finish(&mut self, builder: &mut TraceBuilder) {
        self.others.finish(builder);
        if self.xla.is_found() {
            self.xla.finish(builder);
        }
        self.descriptions.finish(self.xla.is_found(), builder);
    }

    /// Turns an event into a record, or counts it.
    pub fn take(&mut self, event: &Event<'_>, builder: &mut TraceBuilder) -> Result<(), String> {
        let Self { descriptions, others, xla } = self;
        if event.category.is_empty() && xla.take(event, builder)? {
            return Ok(());
        }
        type Make = fn(&Event<'_>, EventContext, &mut TraceBuilder) -> Result<Record, String>;
        let count = |tally: &mut Tally, kind: &[u8]| {
            tally.add(kind, 1);
            Ok(())
        };
        let mut lowercase = [0; 24];
        let make: Make = match (event.phase, event.lowercase_category(&mut lowercase)) {
            (b"M", _) => {
                others.metadata(event);
                return descriptions.metadata(event, builder);
            }
            (b"X", b"cpu_op" | b"operator") => {
                |event, at, builder| host::range(event, at, builder, RangeKind::Operator)
            }
            (b"X", b"user_annotation") => {
                |event, at, builder| host::range(event, at, builder, RangeKind::Nested)
            }
            (b"i" | b"I", b"user_annotation") => {
                |event, at, builder| host::range(event, at, builder, RangeKind::Mark)
            }
            (b"X", b"cuda_runtime" | b"runtime") => {
                |event, at, builder| host::call(event, at, builder, Api::Runtime)
            }
            (b"X", b"cuda_driver" | b"driver") => {
                |event, at, builder| host::call(event, at, builder, Api::Driver)
            }
            (b"X", b"python_function") if host::is_function(event) => host::function,
            (b"X", b"cuda_sync") => host::synchronization,
            (b"X", b"overhead") => host::overhead,
            (b"X", b"kernel") => gpu::kernel,
            (b"X", b"gpu_memcpy" | b"memcpy") => gpu::memcpy,
            (b"X", b"gpu_memset" | b"memset") => gpu::memset,
            (b"X" | b"i", b"device_span") => gpu::device_span,
            (b"X" | b"i", b"unified_memory") => gpu::unified_memory,
            (b"i" | b"I", _) if gpu::is_allocation(event) => gpu::allocation,
            (b"i", b"loss") => notices::loss,
            (b"i", b"unfinished") => notices::unfinished,
            (b"i", b"process_end") => notices::process_end,
            (b"s" | b"t" | b"f", _) => return count(&mut builder.redundant, b"flow arrows"),
            (b"X", b"gpu_user_annotation") => return count(&mut builder.redundant, event.category),
            (b"X", b"sampled_line" | b"sampled_function") => {
                return count(&mut builder.redundant, b"drawings of host samples");
            }
            (b"C" | b"i", b"gpu_health") => {
                return count(&mut builder.redundant, b"drawings of GPU health");
            }
            (b"C", b"memory") => return count(&mut builder.redundant, b"memory levels"),
            _ if event.marks_the_window() => {
                if let (b"X", Ok((span, true))) = (event.phase, event.span()) {
                    descriptions.saw_window(event, span)?;
                }
                return count(&mut builder.redundant, b"window marks");
            }
            _ => {
                others.unmodelled(event, builder);
                return Ok(());
            }
        };
        let (span, ended) = event.span()?;
        let record = make(
            event,
            EventContext { process: descriptions.owner(event, builder)?, span },
            builder,
        )?;
        if matches!(record, Record::Range(_) | Record::ApiCall(_)) {
            descriptions.saw_host(event);
        } else if let Some(work) = record.work() {
            descriptions.saw_device(work.device);
        } else if let Record::Allocation(it) = &record {
            descriptions.saw_memory(it.device);
        }
        // CUPTI reports 0 for a timestamp that it could not take. cuscope's own timelines never
        // have such work.
        if timing::in_file(span.start_ns()) == 0
            && record.work().is_some()
            && !descriptions.are_ours()
        {
            if span.duration_ns() == 0 {
                builder.push_timeless(record);
            } else {
                builder.push_at_zero(record);
            }
        } else {
            builder.push_if_ended(record, span.start_ns(), ended);
        }
        Ok(())
    }
}
