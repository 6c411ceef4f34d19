//! Builds the spans of kernels, copies and ranges, and assigns their ids and parents.

use std::hash::{BuildHasher, Hash};

use cupti_records::{Attributes, CallStacks, Frame, Kernel, Origin, Record, TraceContext, Work};
use foldhash::quality::FixedState;
use opentelemetry_proto::tonic::trace::v1::span::SpanKind;
use opentelemetry_proto::tonic::trace::v1::{Span, SpanFlags};

use crate::attributes::{List, cut};
use crate::ranges::PendingRange;

/// A template kernel's name runs to kilobytes. Its attribute has room for more of it.
const MAX_NAME_BYTES: usize = 200;

/// A span's ids. They are hashes of the record that the span is made from, so exporting again gives
/// the same ids.
#[derive(Clone, Copy)]
pub struct SpanContext {
    trace_id: [u8; 16],
    span_id: [u8; 8],
    parent_id: Option<[u8; 8]>,
    /// False under a caller that is not being recorded.
    pub is_sampled: bool,
}

impl SpanContext {
    /// Under a caller's span, or else at the root of a new trace.
    pub fn under(caller: Option<TraceContext>, identity: impl Hash) -> Self {
        let new_trace = || u128::from(id(1, &identity)) << 64 | u128::from(id(2, &identity));
        Self {
            trace_id: caller.map_or_else(|| new_trace().to_be_bytes(), |it| it.trace_id),
            span_id: id(0, &identity).to_be_bytes(),
            parent_id: caller.map(|it| it.span_id),
            is_sampled: caller.is_none_or(|it| it.is_sampled()),
        }
    }

    pub fn child(self, identity: impl Hash) -> Self {
        Self { span_id: id(0, &identity).to_be_bytes(), parent_id: Some(self.span_id), ..self }
    }
}

/// An id of all zeros would be invalid.
fn id(salt: u8, identity: &impl Hash) -> u64 {
    FixedState::default().hash_one((salt, identity)).max(1)
}

/// A span without its attributes, and the attributes already encoded as protobuf.
pub type Written<'a> = (&'a Span, &'a [u8]);

/// Writes one span after another into the same message.
#[derive(Default)]
pub struct SpanWriter {
    span: Span,
    list: List,
}

impl SpanWriter {
    pub fn work(
        &mut self,
        record: &Record,
        work: &Work,
        place: SpanContext,
        is_slow: bool,
        stacks: &CallStacks,
    ) -> Written<'_> {
        self.begin(place, work.span);
        let (name, list) = (&mut self.span.name, &mut self.list);
        list.text("gpu.backend", "cuda");
        list.text("gpu.operation", record.kind().label());
        list.int("gpu.duration_ns", work.span.duration_ns());
        list.flag("gpu.slow", is_slow);
        list.int("gpu.stream.id", work.stream);
        match record {
            Record::Kernel(kernel) => {
                name.push_str(&cut(&kernel.name, MAX_NAME_BYTES));
                add_kernel(list, kernel);
            }
            Record::Memcpy(copy) => {
                name.extend(["memcpy ", copy.direction.label()]);
                list.int("gpu.memory.bytes", copy.bytes);
                list.text("gpu.copy.direction", copy.direction.label());
                list.text("gpu.copy.source", copy.source.label());
                list.text("gpu.copy.destination", copy.destination.label());
            }
            Record::Memset(set) => list.int("gpu.memory.bytes", set.bytes),
            Record::GraphRun(run) if work.graph.is_none() => list.int("gpu.graph.id", run.graph),
            _ => {}
        }
        if work.origin.correlation != 0 {
            list.int("gpu.correlation_id", work.origin.correlation);
        }
        if let Some(launch) = work.origin.launch {
            list.int("gpu.launch_delay_ns", work.span.start_ns().saturating_sub(launch.time_ns));
            list.int("thread.id", launch.thread.0);
        }
        if let Some(node) = work.graph {
            list.int("gpu.graph.id", node.graph);
        }
        if work.weight > 1.0 {
            list.int("gpu.graph.weight", work.weight.round() as u32);
        }
        if work.origin.range.is_some_and(|range| range.inferred) {
            list.flag("gpu.parent_inferred", true);
        }
        add_code(list, &work.origin, stacks);
        self.end(record.kind().label(), &work.origin.attributes)
    }

    pub fn range(
        &mut self,
        PendingRange { range, place, totals, .. }: &PendingRange,
    ) -> Written<'_> {
        self.begin(*place, range.span);
        self.span.name.push_str(&cut(&range.name, MAX_NAME_BYTES));
        let list = &mut self.list;
        list.text("gpu.backend", "cuda");
        list.text("gpu.operation", "range");
        list.text("gpu.range.kind", range.kind.label());
        list.int("thread.id", range.thread.0);
        list.int("gpu.range.kernel_count", totals.kernels);
        list.int("gpu.range.kernel_time_ns", totals.kernel_ns);
        list.int("gpu.range.work_count", totals.work);
        list.int("gpu.range.work_time_ns", totals.work_ns);
        list.int("gpu.range.copied_bytes", totals.copied_bytes);
        if let Some(extent) = totals.extent {
            list.int("gpu.range.work_start_ns", extent.start_ns());
            list.int("gpu.range.work_end_ns", extent.end_ns());
        }
        if totals.unfinished > 0 {
            list.int("gpu.range.unfinished_count", totals.unfinished);
        }
        if !range.closed {
            list.flag("gpu.range.closed", false);
        }
        for (key, text) in [
            ("gpu.range.domain", &range.domain),
            ("gpu.range.category", &range.category),
            ("gpu.range.shapes", &range.shapes),
        ] {
            text.iter().for_each(|text| list.text(key, text));
        }
        self.end("range", &range.attributes)
    }

    fn begin(&mut self, place: SpanContext, time: cupti_records::Span) {
        const SAMPLED: u32 = 1 & SpanFlags::TraceFlagsMask as u32;
        let span = &mut self.span;
        self.list.clear();
        place.trace_id[..].clone_into(&mut span.trace_id);
        place.span_id[..].clone_into(&mut span.span_id);
        span.parent_span_id.clear();
        span.parent_span_id.extend(place.parent_id.iter().flatten());
        span.name.clear();
        span.flags = SAMPLED;
        span.set_kind(SpanKind::Internal);
        span.start_time_unix_nano = time.start_ns().unsigned_abs();
        span.end_time_unix_nano = time.end_ns().unsigned_abs();
    }

    /// OTLP wants a name, so a span that has none by now gets `fallback`.
    fn end(&mut self, fallback: &str, user: &Attributes) -> Written<'_> {
        if self.span.name.is_empty() {
            self.span.name.push_str(fallback);
        }
        self.span.dropped_attributes_count = self.list.extend(user);
        (&self.span, self.list.encoded())
    }
}

/// Adds the user's file and line. The line's text is never sent, because a collector is often a
/// third party's.
fn add_code(list: &mut List, origin: &Origin, stacks: &CallStacks) {
    if let Some(frame) = origin.stack.and_then(|id| stacks.user_frame(id)) {
        add_frame(list, frame, ["code.file.path", "code.line.number", "code.function.name"]);
    }
    if origin.stack.and_then(|id| stacks.stack(id)).is_some_and(|stack| stack.backward) {
        list.flag("gpu.backward", true);
    }
    if let Some(frame) = origin.replay_stack.and_then(|id| stacks.user_frame(id)) {
        let keys = ["gpu.replay.file.path", "gpu.replay.line.number", "gpu.replay.function.name"];
        add_frame(list, frame, keys);
    }
}

fn add_frame(list: &mut List, frame: &Frame, [file, line, function]: [&str; 3]) {
    frame.file.iter().for_each(|path| list.text(file, path));
    frame.line.into_iter().for_each(|number| list.int(line, number));
    if !frame.function.is_empty() {
        list.text(function, &frame.function);
    }
}

fn add_kernel(list: &mut List, kernel: &Kernel) {
    list.text("gpu.kernel.name", &kernel.name);
    if kernel.total_threads() > 0 {
        list.dimensions("gpu.kernel.grid", kernel.grid);
        list.dimensions("gpu.kernel.block", kernel.block);
        list.int("gpu.kernel.registers", kernel.registers);
        list.int("gpu.kernel.shared_memory_bytes", kernel.shared_bytes());
    }
    if let Some(occupancy) = kernel.occupancy {
        list.float("gpu.kernel.occupancy", occupancy.fraction.into());
    }
}
