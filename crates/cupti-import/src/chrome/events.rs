//! Decides what each event becomes.

use cupti_records::{Api, RangeKind, Record};

use super::descriptions::Descriptions;
use super::event::{Event, Place};
use super::others::Others;
use super::xla::Xla;
use super::{gpu, host, notices};
use crate::harvest::Harvest;
use crate::tally::Tally;
use crate::timing;

/// What the events so far have said.
pub struct Events {
    pub descriptions: Descriptions,
    pub others: Others,
    xla: Xla,
}

impl Events {
    pub fn new(harvest: &Harvest) -> Self {
        let (process, others) = (harvest.process_id(0), Others::default());
        Self { descriptions: Descriptions::new(process), others, xla: Xla::new(process) }
    }

    pub fn finish(&mut self, harvest: &mut Harvest) {
        self.others.finish(harvest);
        if self.xla.is_found() {
            self.xla.finish(harvest);
        }
        self.descriptions.finish(self.xla.is_found(), harvest);
    }

    /// Turns an event into a record, or counts it.
    pub fn take(&mut self, event: &Event<'_>, harvest: &mut Harvest) -> Result<(), String> {
        let Self { descriptions, others, xla } = self;
        if event.category.is_empty() && xla.take(event, harvest)? {
            return Ok(());
        }
        type Make = fn(&Event<'_>, Place, &mut Harvest) -> Result<Record, String>;
        let count = |tally: &mut Tally, kind: &[u8]| {
            tally.add(kind, 1);
            Ok(())
        };
        let mut lowercase = [0; 24];
        let make: Make = match (event.phase, event.lowercase_category(&mut lowercase)) {
            (b"M", _) => {
                others.metadata(event);
                return descriptions.metadata(event, harvest);
            }
            (b"X", b"cpu_op" | b"operator") => {
                |e, at, h| host::range(e, at, h, RangeKind::Operator)
            }
            (b"X", b"user_annotation") => |e, at, h| host::range(e, at, h, RangeKind::Nested),
            (b"i" | b"I", b"user_annotation") => |e, at, h| host::range(e, at, h, RangeKind::Mark),
            (b"X", b"cuda_runtime" | b"runtime") => |e, at, h| host::call(e, at, h, Api::Runtime),
            (b"X", b"cuda_driver" | b"driver") => |e, at, h| host::call(e, at, h, Api::Driver),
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
            (b"s" | b"t" | b"f", _) => return count(&mut harvest.redundant, b"flow arrows"),
            (b"X", b"gpu_user_annotation") => return count(&mut harvest.redundant, event.category),
            (b"X", b"sampled_line" | b"sampled_function") => {
                return count(&mut harvest.redundant, b"drawings of host samples");
            }
            (b"C" | b"i", b"gpu_health") => {
                return count(&mut harvest.redundant, b"drawings of GPU health");
            }
            (b"C", b"memory") => return count(&mut harvest.redundant, b"memory levels"),
            _ if event.marks_the_window() => {
                if let (b"X", Ok((span, true))) = (event.phase, event.span()) {
                    descriptions.saw_window(event, span)?;
                }
                return count(&mut harvest.redundant, b"window marks");
            }
            _ => {
                others.unmodelled(event, harvest);
                return Ok(());
            }
        };
        let (span, ended) = event.span()?;
        let record =
            make(event, Place { process: descriptions.owner(event, harvest)?, span }, harvest)?;
        if matches!(record, Record::Range(_) | Record::ApiCall(_)) {
            descriptions.saw_host(event);
        } else if let Some(work) = record.work() {
            descriptions.saw_device(work.device);
        } else if let Record::Allocation(it) = &record {
            descriptions.saw_memory(it.device);
        }
        // CUPTI gives a zero for a time that it could not take. cuscope writes no such work.
        if timing::in_file(span.start_ns()) == 0
            && record.work().is_some()
            && !descriptions.are_ours()
        {
            if span.duration_ns() == 0 {
                harvest.push_timeless(record);
            } else {
                harvest.push_at_zero(record);
            }
        } else {
            harvest.push_if_ended(record, span.start_ns(), ended);
        }
        Ok(())
    }
}
