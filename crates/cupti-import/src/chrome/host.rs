//! Events of host threads: operators, annotations, calls and waits.

use cupti_records::*;

use super::event::{Event, EventContext};
use crate::builder::TraceBuilder;
use crate::json::{self, FromJson};
use crate::python::carried;
use crate::{collectives, python};

pub fn range(
    event: &Event<'_>,
    at: EventContext,
    builder: &mut TraceBuilder,
    kind: RangeKind,
) -> Result<Record, String> {
    let (id, name) = (builder.range_id(at.process), event.name.name(&mut builder.names));
    let mut range = Range::new(at.process, id, at.span, event.thread()?, name);
    // Old versions of PyTorch call everything an operator.
    let is_step = kind == RangeKind::Operator && range.name.starts_with("ProfilerStep#");
    range.kind = if is_step { RangeKind::Nested } else { kind };
    range.attributes = collective_details(event, builder);

    let (names, mut sequence, mut forward_thread) = (&mut builder.names, None, None);
    let mut arguments = [None; 2];
    for &(key, value) in event.args.members().iter().filter(|(_, value)| !value.is_null()) {
        match key.raw() {
            b"Input Dims" | b"Input dims" => range.shapes = Some(value.name(names)),
            b"Input type" => arguments[0] = Some(value),
            b"Concrete Inputs" => arguments[1] = Some(value),
            b"Sequence number" => sequence = u64::from_json(value),
            b"Fwd thread id" => forward_thread = u64::from_json(value),
            b"domain" => range.domain = Some(value.name(names)),
            b"category" => range.category = Some(value.name(names)),
            b"closed" => range.closed = value.decode("closed")?,
            b"detached" if value.decode("detached")? => range.kind = RangeKind::Detached,
            b"traceparent" => range.trace = TraceContext::parse(&value.name(names)),
            b"attributes" => {
                let attributes = value.object().unwrap_or_default();
                for (key, value) in attributes.members().iter().filter(|(_, it)| !it.is_null()) {
                    range.attributes.insert(key.name(names), value.attribute(names));
                }
            }
            _ => {}
        }
    }
    if range.kind == RangeKind::Operator {
        for (key, list) in [Range::INPUT_TYPES, Range::INPUT_VALUES].into_iter().zip(arguments) {
            if let Some(list) = list.filter(|it| it.raw().iter().any(u8::is_ascii_alphanumeric)) {
                range.attributes.insert(names.intern(key), list.name(names));
            }
        }
    }
    if let Some(sequence) = sequence {
        carried::set_autograd_numbers(&mut range, sequence, forward_thread.unwrap_or(0));
    }
    Ok(range.into())
}

/// Whether a Python event has a name and times that can be used.
pub fn is_function(event: &Event<'_>) -> bool {
    python::is_function_name(event.name.raw()) && event.span().is_ok_and(|(_, ended)| ended)
}

pub fn function(
    event: &Event<'_>,
    at: EventContext,
    builder: &mut TraceBuilder,
) -> Result<Record, String> {
    builder.has_python = true;
    let name = builder.names.intern(python::without_address(event.name.text()));
    let id = |key| event.args.find(key).and_then(i64::from_json);
    let range = Range::new(at.process, RangeId(0), at.span, event.thread()?, name);
    Ok(carried::function(range, id("Python id"), id("Python parent id")))
}

/// What an event says of the collective that it performs, under [`collectives::KEYS`].
pub fn collective_details(event: &Event<'_>, builder: &mut TraceBuilder) -> Attributes {
    let (args, names, mut details) = (&event.args, &mut builder.names, Attributes::new());
    if args.find(collectives::OPERATION).is_some() {
        for key in collectives::KEYS {
            if let Some(value) = args.find(key) {
                details.insert(names.intern(key), value.attribute(names));
            }
        }
    } else if let Some(operation) = event.name.raw().strip_prefix(b"nccl:")
        && let Some(shapes) = args.find("Input Dims").and_then(|shapes| shapes.elements())
    {
        // Before PyTorch 2.2, only the shapes of the arguments are recorded.
        details.insert(collectives::OPERATION, names.intern(operation));
        if let Some(elements) = first_elements(&shapes) {
            details.insert(collectives::INPUT_ELEMENTS, elements);
        }
        if let Some(first) = args.find("Input type").and_then(|it| it.elements()?.first().copied())
        {
            details.insert(collectives::DATA_TYPE, first.name(names));
        }
    } else if matches!(event.name.raw(), b"c10d::_allgather_base_" | b"c10d::alltoall_base_")
        && let Some(shapes) = args.find("Input Dims").and_then(|shapes| shapes.elements())
        && let Some(elements) = first_elements(&shapes)
    {
        // The operator around that annotation takes the output as its first argument.
        details.insert(collectives::OUTPUT_ELEMENTS, elements);
    }
    details
}

/// The number of elements in the first of `shapes`, if that is the shape of a tensor.
fn first_elements(shapes: &[json::Value<'_>]) -> Option<u64> {
    let sides = shapes.first()?.elements().filter(|sides| !sides.is_empty())?;
    sides.into_iter().try_fold(1, |count: u64, side| count.checked_mul(u64::from_json(side)?))
}

pub fn call(
    event: &Event<'_>,
    at: EventContext,
    builder: &mut TraceBuilder,
    api: Api,
) -> Result<Record, String> {
    let function = event.name.name(&mut builder.names);
    let mut call = builder.call(at.process, at.span, event.thread()?, function);
    (call.correlation, call.result) =
        (event.args.or_zero("correlation")?, event.args.or_zero("result")?);
    call.api = api;
    Ok(call.into())
}

pub fn synchronization(
    event: &Event<'_>,
    at: EventContext,
    _: &mut TraceBuilder,
) -> Result<Record, String> {
    let args = &event.args;
    let kind = match args.find("cuda_sync_kind").unwrap_or(event.name).raw() {
        b"Context Sync" => SyncKind::Device,
        b"Stream Sync" => SyncKind::Stream,
        b"Event Sync" => SyncKind::Event,
        b"Stream Wait Event" => SyncKind::StreamWait,
        _ => SyncKind::Unknown,
    };
    let mut it = Synchronization::new(at.process, at.span, kind);
    (it.context, it.origin.correlation) = (args.or_zero("context")?, args.or_zero("correlation")?);
    // CUPTI's value for "none" is written as -1 by some versions, and as `u32::MAX` by others.
    let id = |key| args.find(key).and_then(u64::from_json).filter(|id| *id != u64::from(u32::MAX));
    it.stream = args.get("sync stream")?.or(id("stream").and_then(|id| id.try_into().ok()));
    it.event = id("wait_on_cuda_event_id");
    Ok(it.into())
}

pub fn overhead(
    event: &Event<'_>,
    at: EventContext,
    builder: &mut TraceBuilder,
) -> Result<Record, String> {
    let mut it = Overhead::new(at.process, at.span, event.name.name(&mut builder.names));
    it.thread = event.args.get("thread")?.map(ThreadId);
    Ok(it.into())
}
