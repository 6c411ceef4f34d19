//! Reads the events that cuscope's own timelines have for losses, unfinished work and process ends.

use cupti_records::*;

use super::event::{Event, EventContext};
use crate::builder::TraceBuilder;

pub fn loss(
    event: &Event<'_>,
    at: EventContext,
    builder: &mut TraceBuilder,
) -> Result<Record, String> {
    let args = &event.args;
    let cause = args.parsed("cause", LossCause::from_label).unwrap_or(LossCause::Unmodelled);
    let mut it = Loss::new(at.process, at.span.start_ns(), cause, args.or_zero("count")?);
    it.detail = args.name("detail", &mut builder.names);
    Ok(it.into())
}

pub fn unfinished(
    event: &Event<'_>,
    at: EventContext,
    builder: &mut TraceBuilder,
) -> Result<Record, String> {
    let args = &event.args;
    let kind = args.parsed("kind", Kind::from_label).unwrap_or(Kind::Other);
    let mut it = Unfinished::new(at.process, at.span.start_ns(), kind);
    (it.device, it.stream) = (args.get("device")?, args.get("work stream")?);
    it.name = args.name("work", &mut builder.names);
    it.origin.correlation = args.or_zero("correlation")?;
    Ok(it.into())
}

pub fn process_end(
    event: &Event<'_>,
    at: EventContext,
    _: &mut TraceBuilder,
) -> Result<Record, String> {
    let ending = event.args.parsed("ending", Ending::from_label).unwrap_or(Ending::Unknown);
    let mut it = ProcessEnd::new(at.process, at.span.start_ns(), ending);
    it.code = event.args.get("code")?;
    Ok(it.into())
}
