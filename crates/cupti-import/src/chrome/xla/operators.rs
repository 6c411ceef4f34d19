//! Makes ranges of the HLO module and operator that each piece of GPU work names.
//!
//! One launch of a graph runs many operators, so no host time belongs to any one of them. The
//! ranges are therefore synthetic: the module's range covers the launch call, and its operators
//! divide that time evenly. Each piece of GPU work refers to its operator's range directly.

use std::collections::BTreeMap;

use cupti_records::*;
use foldhash::HashMap;

use crate::builder::TraceBuilder;
use crate::chrome::event::Event;

#[derive(Default)]
pub struct Operators {
    calls: HashMap<u64, (ThreadId, Span)>,
    /// The range of each correlation id, module and operator, and when its work first began.
    ranges: BTreeMap<(u64, Name, Name), (RangeId, i64)>,
}

impl Operators {
    pub fn saw_call(&mut self, call: &ApiCall) {
        self.calls.insert(call.correlation, (call.thread, call.span));
    }

    pub fn assign(&mut self, work: &mut Work, event: &Event<'_>, builder: &mut TraceBuilder) {
        let mut name = |key| event.args.name(key, &mut builder.names).filter(|it| !it.is_empty());
        let (module, Some(operator)) = (name("hlo_module"), name("hlo_op")) else { return };
        let (key, start_ns) =
            ((work.origin.correlation, module.unwrap_or_default(), operator), work.span.start_ns());
        let (id, first_ns) = self
            .ranges
            .entry(key)
            .or_insert_with(|| (builder.reserve_range_id(work.process), start_ns));
        *first_ns = start_ns.min(*first_ns);
        work.origin.range = Some(RangeRef { id: *id, inferred: false });
    }

    pub fn finish(self, process: ProcessId, builder: &mut TraceBuilder) {
        let mut ranges = Vec::from_iter(self.ranges);
        for of_module in ranges.chunk_by_mut(|(a, _), (b, _)| (a.0, &a.1) == (b.0, &b.1)) {
            of_module.sort_by_key(|(_, (_, start_ns))| *start_ns);
            let ((correlation, module, _), (_, work_ns)) = &of_module[0];
            // A range has to begin before its work, also where the launch is missing or seems late.
            let call = self.calls.get(correlation).filter(|(_, span)| span.start_ns() <= *work_ns);
            let (thread, span) = call.copied().unwrap_or((
                ThreadId(0),
                Span::between(*work_ns - of_module.len() as i64, *work_ns),
            ));
            if !module.is_empty() {
                builder.push(
                    Range::new(process, builder.range_id(process), span, thread, module).into(),
                );
            }
            let slice_ns = (span.end_ns().min(*work_ns) - span.start_ns()) / of_module.len() as i64;
            for (((_, _, operator), (id, _)), index) in of_module.iter().zip(0..) {
                let start_ns = span.start_ns() + index * slice_ns;
                let slice = Span::between(start_ns, start_ns + slice_ns);
                builder.push(Range::new(process, *id, slice, thread, operator).into());
            }
        }
    }
}
