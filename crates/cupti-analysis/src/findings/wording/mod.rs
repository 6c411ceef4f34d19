//! Each finding's headline, evidence and next step.

mod blocking;
mod host;
mod ranks;
mod throttled;
mod work;

use cupti_records::Name;

use super::locate::{Spot, Whereabouts};
use super::straggler::Culprits;
use super::weigh::Weighed;
use super::{FindingKind, Inputs};
use crate::call_tree::Line;
use crate::short_name::ellipsize;
use crate::units::{self, percent};

const NAME_WIDTH: usize = 48;
/// A step that is under this part of the recorded one would seem to contradict the headline.
const AS_RECORDED: f64 = 0.9;

/// What a finding says, and the things that it names.
#[derive(Debug, Default)]
pub(super) struct Words {
    pub headline: String,
    pub evidence: String,
    pub next_step: String,
    pub line: Option<Line>,
    pub rank: Option<u32>,
    pub pid: Option<i64>,
    pub call: Option<Name>,
    pub range: Option<Name>,
}

impl Words {
    fn new(headline: impl Into<String>, evidence: String, next_step: impl Into<String>) -> Self {
        Self { headline: headline.into(), evidence, next_step: next_step.into(), ..Self::default() }
    }

    /// Names the line of `place`, and adds the sentences on where the time is.
    fn at(mut self, place: &Whereabouts, inputs: &Inputs) -> Self {
        let text = &mut self.evidence;
        if let Some(spot) = place.main.as_ref().filter(|_| place.heaviest.is_empty()) {
            let share = if spot.share < 0.9995 { percent(spot.share) } else { "All".into() };
            *text += &format!(" {share} of it is at {}.", named(spot, inputs));
        } else if !place.heaviest.is_empty() {
            let listed = place.heaviest.iter().map(|spot| {
                let line = named(&Spot { inside: None, ..*spot }, inputs);
                format!("{line} ({})", percent(spot.share))
            });
            *text +=
                &format!(" It is spread over lines, led by {}.", Vec::from_iter(listed).join(", "));
        }
        if let Some(spot) = &place.afterwards {
            *text +=
                &format!(" While the GPU idles, the host is mostly at {}.", named(spot, inputs));
        }
        Self { line: place.main.as_ref().map(|spot| spot.line), ..self }
    }
}

pub(super) fn of(it: &Weighed, culprits: &Culprits, inputs: &Inputs) -> Words {
    match it.kind {
        FindingKind::LaunchBound => host::launch_bound(inputs),
        FindingKind::HostPauses => host::pauses(inputs),
        FindingKind::HeldBack => host::held_back(inputs),
        FindingKind::BlockingSyncs => blocking::syncs(it, inputs),
        FindingKind::PageableCopies => blocking::pageable_copies(it, inputs),
        FindingKind::Allocations => blocking::allocations(it, inputs),
        FindingKind::LowOccupancy => work::low_occupancy(inputs),
        FindingKind::SlowMatmul => work::slow_matmul(it, inputs),
        FindingKind::Unfused => work::unfused(inputs),
        FindingKind::TransferBound => work::transfer_bound(it, inputs),
        FindingKind::PageFaults => work::page_faults(inputs),
        FindingKind::ExposedCommunication => ranks::communication(it, inputs),
        FindingKind::Straggler => ranks::straggler(it, culprits, inputs),
        FindingKind::Throttled => throttled::throttled(it, inputs),
        // No time is booked under it.
        FindingKind::Hang => Words::default(),
    }
}

/// Says why a finding's step is shorter than the trace's, if it is notably so.
pub(super) fn cost_of_tracing(it: &Weighed) -> Option<String> {
    let (untraced_ns, traced_ns) = it.step_ns.zip(it.traced_step_ns)?;
    (units::ratio(untraced_ns, traced_ns) < AS_RECORDED).then(|| {
        format!(
            " A step takes {} in the trace, and an estimated {} untraced.",
            time(traced_ns),
            time(untraced_ns)
        )
    })
}

/// Such as ``train.py:40, inside `save` ``.
fn named(spot: &Spot, inputs: &Inputs) -> String {
    let place = inputs.tree.location(spot.line).brief(&inputs.report.paths).unwrap_or_default();
    let inside = spot.inside.as_ref().map(|function| format!(", inside {}", quoted(function)));
    place + &inside.unwrap_or_default()
}

fn time(nanoseconds: i64) -> String {
    units::duration(nanoseconds as f64)
}

fn quoted(name: &Name) -> String {
    format!("`{}`", ellipsize(name, NAME_WIDTH))
}
