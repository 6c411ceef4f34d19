//! Remembers where recent calls were drawn, so that arrows can lead from them to their GPU work.

use cupti_records::{ApiCall, CallKind, ProcessId, Span, Work};

use super::recent::Recent;
use crate::canvas::{Flow, Track};

/// Synthetic ids start here: above any real correlation id, and still exact in a double.
const SYNTHETIC_IDS: u64 = 1 << 48;

#[derive(Default)]
pub(super) struct Flows {
    calls: Recent<(ProcessId, u64), Call>,
    /// The one process whose correlation ids are used as flow ids, as in torch.profiler, and the
    /// highest id used so far.
    plain: Option<(ProcessId, u64)>,
    synthetic_count: u64,
}

#[derive(Clone, Copy)]
struct Call {
    track: Track,
    span: Span,
    /// The id of its first flow.
    id: u64,
    flows: u32,
    /// The call launches a single kernel, so it can be forgotten once that is drawn. This keeps the
    /// map small.
    is_single: bool,
}

impl Flows {
    pub(super) fn start(&mut self, call: &ApiCall, track: Track) -> Flow {
        let queues_nothing =
            matches!(call.kind, CallKind::Sync | CallKind::StreamWait | CallKind::Memory);
        if call.correlation == 0 || queues_nothing {
            return Flow::None;
        }
        let (process, highest) = self.plain.get_or_insert((call.process, 0));
        let id = if *process == call.process
            && (*highest + 1..SYNTHETIC_IDS).contains(&call.correlation)
        {
            *highest = call.correlation;
            call.correlation
        } else {
            self.synthetic_id()
        };
        let is_single = call.kind == CallKind::Launch;
        let drawn = Call { track, span: call.span, id, flows: 0, is_single };
        self.calls.insert((call.process, call.correlation), drawn);
        Flow::Start(id)
    }

    pub(super) fn end(&mut self, work: &Work) -> Flow {
        let key = (work.process, work.origin.correlation);
        let Some(call) = self.calls.remove(key) else { return Flow::None };
        // Where the clocks disagree, work may seem to precede its call. Viewers refuse that arrow.
        let follows = call.span.start_ns() <= work.span.start_ns();
        if !call.is_single {
            self.calls
                .insert(key, Call { flows: call.flows.saturating_add(follows.into()), ..call });
        }
        if !follows {
            return Flow::None;
        }
        let id = if call.flows == 0 { call.id } else { self.synthetic_id() };
        Flow::End { id, track: call.track, call: call.span, nth: call.flows }
    }

    fn synthetic_id(&mut self) -> u64 {
        self.synthetic_count += 1;
        SYNTHETIC_IDS + self.synthetic_count
    }
}
