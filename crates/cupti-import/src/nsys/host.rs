//! The tables of what host threads did.

use cupti_records::*;
use foldhash::HashMap;
use rusqlite::Result;

use super::row::Row;
use crate::builder::TraceBuilder;

pub fn call(row: &mut Row<'_>) -> Result<()> {
    let (process, span, thread) = (row.process()?, row.span()?, row.thread()?);
    let function = row.text("nameId")?.unwrap_or_default();
    let mut call = row.builder.call(process, span, thread, function);
    call.api = if call.name.starts_with("cuda") { Api::Runtime } else { Api::Driver };
    (call.correlation, call.result) =
        (row.unsigned("correlationId")?, row.unsigned("returnValue")? as u32);
    call.stack = super::stacks::of_call(row, &call)?;
    row.push(call)
}

pub fn synchronization(row: &mut Row<'_>) -> Result<()> {
    let kind = match row.or_zero("syncType")? {
        1 => SyncKind::Event,
        2 => SyncKind::StreamWait,
        3 => SyncKind::Stream,
        4 => SyncKind::Device,
        _ => SyncKind::Unknown,
    };
    let mut it = Synchronization::new(row.process()?, row.span()?, kind);
    (it.context, it.stream) = (row.id("contextId")?.unwrap_or(0), row.id("streamId")?);
    (it.event, it.origin.correlation) =
        (row.id("eventId")?.map(Into::into), row.unsigned("correlationId")?);
    // Some versions label a stream synchronization as a stream waiting for an event. A real one of
    // those has an event.
    if kind == SyncKind::StreamWait && it.event.is_none() {
        it.kind = SyncKind::Stream;
    }
    row.push(it)
}

pub fn overhead(row: &mut Row<'_>) -> Result<()> {
    let mut it =
        Overhead::new(row.process()?, row.span()?, row.text("nameId")?.unwrap_or_default());
    it.thread = Some(row.thread()?);
    row.push(it)
}

/// Nsight also has overhead in processes that never use CUDA, such as a wrapping shell.
pub fn profiler_overhead(row: &mut Row<'_>) -> Result<()> {
    if row.traced_process()?.is_some() {
        return overhead(row);
    }
    row.builder.unmodelled.add(b"PROFILER_OVERHEAD outside CUDA", 1);
    Ok(())
}

/// The state that is kept from one NVTX event to the next.
#[derive(Default)]
pub struct Nvtx {
    /// The names of domains, and of the categories within them.
    names: HashMap<(ProcessId, i64, Option<i64>), Name>,
    unclosed: Vec<Range>,
}

/// `ENUM_NSYS_EVENT_TYPE`.
const CATEGORY: i64 = 33;
const MARK: i64 = 34;
const THREAD_NAME: i64 = 39;
const PUSH_POP: i64 = 59;
const START_END: i64 = 60;
const DOMAIN_CREATE: i64 = 75;
const DOMAIN_DESTROY: i64 = 76;

pub fn nvtx(row: &mut Row<'_>) -> Result<()> {
    let (process, thread) = (row.process()?, row.thread()?);
    let name = row.text("text")?.or(row.text("textId")?).unwrap_or_default();
    let (domain, category) = (row.or_zero("domainId")?, row.get("category")?.filter(|it| *it != 0));
    let kind = match row.or_zero("eventType")? {
        PUSH_POP => RangeKind::Nested,
        START_END => RangeKind::Detached,
        MARK => RangeKind::Mark,
        other => {
            match other {
                DOMAIN_CREATE => _ = row.known.nvtx.names.insert((process, domain, None), name),
                CATEGORY if category.is_some() => {
                    _ = row.known.nvtx.names.insert((process, domain, category), name)
                }
                THREAD_NAME | DOMAIN_DESTROY => row.builder.redundant.add(b"NVTX bookkeeping", 1),
                _ => row.builder.unmodelled.add(format!("NVTX event type {other}").as_bytes(), 1),
            }
            return Ok(());
        }
    };
    let mut range = Range::new(process, row.builder.range_id(process), row.span()?, thread, name);
    let named = |category| row.known.nvtx.names.get(&(process, domain, category)).cloned();
    range.kind = kind;
    range.domain = named(None);
    let text = range.name.clone();
    if let Some(torch) = TorchRange::parse(&text).filter(|_| kind == RangeKind::Nested) {
        range.name = row.builder.names.intern(torch.name);
        if torch.is_operator {
            range.kind = RangeKind::Operator;
            range.shapes = torch.shapes.map(|shapes| row.builder.names.intern(shapes));
        }
    }
    range.category = category.map(|it| named(category).unwrap_or_else(|| it.to_string().into()));
    for column in ["uint64Value", "int64Value", "uint32Value", "int32Value"] {
        row.get::<i64>(column)?.into_iter().for_each(|it| range.attributes.insert("payload", it));
    }
    for column in ["doubleValue", "floatValue"] {
        row.get::<f64>(column)?.into_iter().for_each(|it| range.attributes.insert("payload", it));
    }
    match (kind, row.get::<i64>("end")?) {
        (RangeKind::Mark, _) => row.builder.push(range.into()),
        (_, None) => row.known.nvtx.unclosed.push(range),
        (_, Some(_)) => row.push(range)?,
    }
    Ok(())
}

/// Lets the ranges that never closed last to the end of the trace.
pub fn close_ranges(nvtx: &mut Nvtx, builder: &mut TraceBuilder) {
    for mut range in nvtx.unclosed.drain(..) {
        range.span = Span::between(range.span.start_ns(), builder.latest_ns());
        (range.id, range.closed) = (builder.range_id(range.process), false);
        builder.push(range.into());
    }
}
