//! Writes each finding's headline, evidence and next step.

mod blocking;
mod host;
mod ranks;
mod throttled;
mod work;

use cupti_records::Name;

use super::assess::Assessment;
use super::locate::{FindingLines, LineShare};
use super::straggler::Stragglers;
use super::{FindingKind, Inputs};
use crate::call_tree::Line;
use crate::short_name::ellipsize;
use crate::units::{self, percent};

const NAME_WIDTH: usize = 48;
/// If the estimated untraced step is shorter than this share of the recorded step, the difference
/// is explained. It would otherwise seem to contradict the report's headline.
const MIN_UNTRACED_SHARE: f64 = 0.9;

/// A finding's texts, and the line, rank, call and range that it names.
#[derive(Debug, Default)]
pub(super) struct FindingText {
    pub headline: String,
    pub evidence: String,
    pub next_step: String,
    pub line: Option<Line>,
    pub rank: Option<u32>,
    pub pid: Option<i64>,
    pub call: Option<Name>,
    pub range: Option<Name>,
}

impl FindingText {
    fn new(headline: impl Into<String>, evidence: String, next_step: impl Into<String>) -> Self {
        Self { headline: headline.into(), evidence, next_step: next_step.into(), ..Self::default() }
    }

    /// Sets the finding's line from `place`, and adds sentences on where the time is to the
    /// evidence.
    fn at(mut self, place: &FindingLines, inputs: &Inputs) -> Self {
        let text = &mut self.evidence;
        if let Some(line_share) = place.main.as_ref().filter(|_| place.heaviest.is_empty()) {
            let share =
                if line_share.share < 0.9995 { percent(line_share.share) } else { "All".into() };
            *text += &format!(" {share} of it is at {}.", describe_line(line_share, inputs));
        } else if !place.heaviest.is_empty() {
            let listed = place.heaviest.iter().map(|line_share| {
                let line = describe_line(&LineShare { inside: None, ..*line_share }, inputs);
                format!("{line} ({})", percent(line_share.share))
            });
            *text +=
                &format!(" It is spread over lines, led by {}.", Vec::from_iter(listed).join(", "));
        }
        if let Some(line_share) = &place.after_call {
            *text += &format!(
                " While the GPU idles, the host is mostly at {}.",
                describe_line(line_share, inputs)
            );
        }
        Self { line: place.main.as_ref().map(|line_share| line_share.line), ..self }
    }
}

pub(super) fn of(it: &Assessment, stragglers: &Stragglers, inputs: &Inputs) -> FindingText {
    match it.kind {
        FindingKind::LaunchBound => host::launch_bound(inputs),
        FindingKind::HostPauses => host::host_gaps(inputs),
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
        FindingKind::Straggler => ranks::straggler(it, stragglers, inputs),
        FindingKind::Throttled => throttled::throttled(it, inputs),
        // No time is counted under this kind. The `hang` module writes its own finding.
        FindingKind::Hang => FindingText::default(),
    }
}

/// A sentence on why a finding's step time is shorter than the recorded one, if the difference is
/// notable.
pub(super) fn cost_of_tracing(it: &Assessment) -> Option<String> {
    let (untraced_ns, traced_ns) = it.step_ns.zip(it.traced_step_ns)?;
    (units::ratio(untraced_ns, traced_ns) < MIN_UNTRACED_SHARE).then(|| {
        format!(
            " A step takes {} in the trace, and an estimated {} untraced.",
            time(traced_ns),
            time(untraced_ns)
        )
    })
}

/// Such as ``train.py:40, inside `save` ``.
fn describe_line(line_share: &LineShare, inputs: &Inputs) -> String {
    let place =
        inputs.tree.location(line_share.line).brief(&inputs.report.paths).unwrap_or_default();
    let inside =
        line_share.inside.as_ref().map(|function| format!(", inside {}", quoted(function)));
    place + &inside.unwrap_or_default()
}

fn time(nanoseconds: i64) -> String {
    units::duration(nanoseconds as f64)
}

fn quoted(name: &Name) -> String {
    format!("`{}`", ellipsize(name, NAME_WIDTH))
}
