//! Remembers where recent calls were drawn, so that arrows can lead from them to their GPU work.

use cupti_records::{ApiCall, CallKind, ProcessId, Span, Work};

use super::recent::Recent;
use crate::canvas::{Flow, Track};

/// Made-up ids start here: above any correlation id in use, and still exact in a double.
const MADE_UP_IDS: u64 = 1 << 48;

#[derive(Default)]
pub(super) struct Flows {
    calls: Recent<(ProcessId, u64), Call>,
    /// The process whose correlation ids serve as flow ids, as in torch.profiler, and its highest.
    plain: Option<(ProcessId, u64)>,
    made_up: u64,
}

#[derive(Clone, Copy)]
struct Call {
    track: Track,
    span: Span,
    /// The id of its first flow.
    id: u64,
    flows: u32,
    /// It launches one kernel, so it can be forgotten after that, which keeps the map small.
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
            && (*highest + 1..MADE_UP_IDS).contains(&call.correlation)
        {
            *highest = call.correlation;
            call.correlation
        } else {
            self.make_up_id()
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
        let id = if call.flows == 0 { call.id } else { self.make_up_id() };
        Flow::End { id, track: call.track, call: call.span, nth: call.flows }
    }

    fn make_up_id(&mut self) -> u64 {
        self.made_up += 1;
        MADE_UP_IDS + self.made_up
    }
}
