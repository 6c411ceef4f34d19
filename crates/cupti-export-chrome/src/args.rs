//! The details that a viewer shows for a slice, under torch.profiler's keys where it has them.

use cupti_records::{
    Attributes, Collective, Kernel, Kind, Name, Origin, Range, RangeKind, Record, Synchronization,
    Unfinished, Work,
};

use crate::canvas::Slice;

/// One detail.
#[derive(Clone, Copy)]
pub(crate) enum Arg<'a> {
    Int(i64),
    Unsigned(u64),
    Float(f64),
    Bool(bool),
    /// Text that is likely to recur, and so is worth caching.
    Name(&'a Name),
    Text(&'a str),
    Triple([u32; 3]),
    Attributes(&'a Attributes),
}

macro_rules! arg_from {
    ($($source:ty => $variant:ident,)+) => {$(
        impl<'a> From<$source> for Arg<'a> {
            #[inline]
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )+};
}

arg_from! {
    i64 => Int,
    i32 => Int,
    u32 => Int,
    u16 => Int,
    u64 => Unsigned,
    f64 => Float,
    f32 => Float,
    bool => Bool,
    &'a Name => Name,
    &'a str => Text,
    [u32; 3] => Triple,
    &'a Attributes => Attributes,
}

/// Where details go. Keys need no escaping.
pub(crate) trait Args {
    fn write(&mut self, key: &'static str, value: Arg<'_>);

    #[inline(always)]
    fn put<'a>(&mut self, key: &'static str, value: impl Into<Arg<'a>>) {
        self.write(key, value.into());
    }

    #[inline(always)]
    fn put_some<'a>(&mut self, key: &'static str, value: Option<impl Into<Arg<'a>>>) {
        if let Some(value) = value {
            self.put(key, value);
        }
    }
}

/// Writes the details of `slice`, except for its [`Code`](crate::code::Code).
///
/// HolisticTraceAnalysis takes whatever has a `stream` for GPU work, so nothing else uses that key.
pub(crate) fn describe(slice: &Slice<'_>, args: &mut impl Args) {
    args.put_some("thread", slice.thread.map(|thread| thread.0));
    if let Some(work) = slice.record.work() {
        describe_work(work, args);
        if let Some(node) = work.graph.filter(|_| slice.record.kind() != Kind::GraphRun) {
            args.put("graph id", node.graph);
            args.put("graph node id", node.node);
            args.put_some("weight", Some(f64::from(work.weight)).filter(|it| *it != 1.0));
        }
    }
    match slice.record {
        Record::Kernel(kernel) => describe_kernel(kernel, args),
        Record::Memcpy(copy) => {
            args.put("bytes", copy.bytes);
            args.put_some("memory bandwidth (GB/s)", copy.gb_per_second());
            args.put_some("fromDevice", copy.peers.map(|peers| peers.source));
            args.put_some("toDevice", copy.peers.map(|peers| peers.destination));
        }
        Record::Memset(set) => {
            args.put("bytes", set.bytes);
            args.put("value", set.value);
        }
        Record::GraphRun(run) => {
            args.put("whole graph", true);
            args.put("graph id", run.graph);
            args.put_some("sampled share", run.sampled_share.map(f64::from));
        }
        Record::ApiCall(call) => {
            args.put_some("correlation", non_default(call.correlation));
            args.put_some("result", non_default(call.result));
        }
        Record::Range(range) => describe_range(range, args),
        Record::Synchronization(sync) => describe_sync(sync, args),
        Record::DeviceSpan(span) => {
            args.put("device", span.device);
            args.put_some("span stream", span.stream);
            args.put("block index", span.block);
            args.put("sm", span.sm);
        }
        Record::UnifiedMemory(event) => {
            args.put("event", event.event.label());
            args.put("bytes", event.bytes);
            args.put("faults", event.faults);
            args.put("address", event.address);
        }
        Record::Loss(loss) => {
            args.put("cause", loss.cause.label());
            args.put("count", loss.count);
            args.put_some("detail", loss.detail.as_ref());
        }
        Record::HostSample(sample) => args.put("samples", sample.count),
        Record::Unfinished(unfinished) => describe_unfinished(unfinished, args),
        Record::ProcessEnd(end) => {
            args.put("ending", end.ending.label());
            args.put_some("code", end.code);
        }
        _ => {}
    }
}

fn non_default<T: Default + PartialEq>(value: T) -> Option<T> {
    (value != T::default()).then_some(value)
}

fn describe_work(work: &Work, args: &mut impl Args) {
    args.put("device", work.device);
    args.put("context", work.context);
    args.put("stream", work.stream);
    describe_origin(&work.origin, args);
}

fn describe_origin(origin: &Origin, args: &mut impl Args) {
    args.put_some("correlation", non_default(origin.correlation));
    describe_attributes(&origin.attributes, args);
}

fn describe_attributes(attributes: &Attributes, args: &mut impl Args) {
    args.put_some("attributes", (!attributes.is_empty()).then_some(attributes));
}

fn describe_kernel(kernel: &Kernel, args: &mut impl Args) {
    args.put("grid", kernel.grid);
    args.put("block", kernel.block);
    args.put_some("cluster", non_default(kernel.cluster));
    args.put("registers per thread", kernel.registers);
    args.put("shared memory", kernel.shared_bytes());
    args.put_some("static shared memory", non_default(kernel.static_shared_bytes));
    args.put_some("local memory", non_default(kernel.local_bytes));
    if let Some(occupancy) = kernel.occupancy {
        args.put("theoretical occupancy", occupancy.fraction);
        args.put("blocks resident per SM", occupancy.blocks_per_sm);
        args.put("occupancy limiter", occupancy.limiter.label());
    }
    if let Some(collective) = &kernel.collective {
        describe_collective(collective, args);
    }
}

fn describe_collective(collective: &Collective, args: &mut impl Args) {
    args.put("Collective name", &collective.operation);
    args.put_some("Process Group Name", collective.group.as_ref());
    args.put_some("Process Group Ranks", collective.group_ranks.as_ref());
    args.put_some("Group size", collective.group_size);
    args.put_some("dtype", collective.data_type.as_ref());
    args.put_some("In msg nelems", collective.input_elements);
    args.put_some("Out msg nelems", collective.output_elements);
    args.put_some("Seq", collective.sequence);
    args.put_some("group rank", collective.group_rank);
    args.put_some("message bytes", collective.bytes);
    args.put_some("peer", collective.peer);
    args.put_some("root", collective.root);
}

fn describe_range(range: &Range, args: &mut impl Args) {
    args.put_some("domain", range.domain.as_ref());
    args.put_some("category", range.category.as_ref());
    args.put_some("Input Dims", range.shapes.as_ref());
    args.put_some("traceparent", range.trace.map(|trace| trace.to_string()).as_deref());
    args.put_some("closed", (!range.closed).then_some(false));
    args.put_some("detached", non_default(range.kind == RangeKind::Detached));
    describe_attributes(&range.attributes, args);
}

fn describe_sync(sync: &Synchronization, args: &mut impl Args) {
    args.put("context", sync.context);
    args.put("stream", -1);
    args.put_some("sync stream", sync.stream);
    args.put_some("wait_on_cuda_event_id", sync.event);
    describe_origin(&sync.origin, args);
}

fn describe_unfinished(unfinished: &Unfinished, args: &mut impl Args) {
    args.put("kind", unfinished.kind.label());
    args.put_some("work", unfinished.name.as_ref());
    args.put_some("device", unfinished.device);
    args.put_some("work stream", unfinished.stream);
    describe_origin(&unfinished.origin, args);
}
