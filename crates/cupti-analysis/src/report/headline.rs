//! The sentences that open a report.

use cupti_records::Span;

use super::steady_state::{busiest, step_kinds};
use super::step_times::range_end_ns;
use crate::units::{count, counted, duration, percent, ratio, total};
use crate::{FindingKind, FindingsStatus, Report, SteadyState, StepKindRow};

/// How many kinds of step the headline has room for.
const MAX_KINDS: usize = 3;
/// If the ranges of the steps extend the span of the GPU work by more than this share, the busy
/// share is given relative to the step time.
const NOTABLE_OVERHANG: f64 = 0.1;
/// The time before the first work counts as idle only if that work was queued for less than this
/// share of it.
const QUEUED_SHARE: f64 = 0.1;

impl Report {
    /// The trace in a few sentences. The counts of kernels and GPUs are the whole trace's. Steps and
    /// busy time are those of the [steady state](Self::steady_state), if the report has one.
    pub fn headline(&self) -> String {
        let Some(span) = self.gpu_span() else { return self.without_work().into() };
        let (cards, users) = (self.cards().count() as u64, self.utilization.len() as u64);
        let ranks = (cards < users).then(|| format!(" ({} ranks)", count(users)));
        let size = format!(
            "{} on {}{} in {}",
            counted(total(self.kernels.iter().map(|row| row.count)), "kernel", "kernels"),
            counted(cards, "GPU", "GPUs"),
            ranks.unwrap_or_default(),
            duration(span.duration_ns() as f64),
        );
        let steady = self.steady_state.as_ref();
        let untraced_ns = total(self.utilization.iter().filter_map(|row| row.untraced_ns));
        let untraced_ns = steady.map_or(untraced_ns, |it| it.untraced_ns);
        let usual_steps = || {
            let steps = steps(&step_kinds(&self.steps, untraced_ns));
            steps.map(|text| format!(" {text}.")).unwrap_or_default()
        };
        if self.findings_status == FindingsStatus::Hidden {
            // How busy a GPU was is not known without the rest of its work.
            let busy = duration(self.busy_ns() as f64);
            return format!("{size}, where the selected work runs for {busy}.{}", usual_steps());
        }
        let share = steady.map_or_else(|| self.busy_share(untraced_ns), |it| it.busy_share);
        let span_ns = steady.map_or(span.duration_ns(), |it| it.span_ns);
        let overhang = Some(ratio(self.steps_beyond_ns(span), span_ns));
        let overhang = overhang.filter(|it| *it > NOTABLE_OVERHANG);
        let busy = percent(share / (1.0 + overhang.unwrap_or(0.0)));
        let with_busy = |kinds: &[StepKindRow]| {
            let joint = if kinds.len() > 1 { "; " } else { ", " };
            let steps = steps(kinds).map(|text| text + joint).unwrap_or_default();
            let of = if overhang.is_some() { " of the step time" } else { "" };
            let when = if untraced_ns > 0 { " while traced" } else { "" };
            format!("{size}. {steps}GPU busy {busy}{of}{when}.")
        };
        let mut text = match steady.filter(|it| !it.is_whole_trace()) {
            Some(steady) => format!("{} {}", with_busy(&steady.steps), left_out(steady)),
            None if overhang.is_some() => with_busy(&step_kinds(&self.steps, untraced_ns)),
            None => {
                let time = if untraced_ns > 0 { "traced time" } else { "time" };
                format!("{size}, busy {busy} of the {time}.{}", usual_steps())
            }
        };
        if let Some(stall_ns) = self.stall_ns {
            let stall = duration(stall_ns as f64);
            text += &format!(" Then no GPU work finished for {stall}, until the trace ends.");
        }
        text
    }

    /// The headline of a report in which no GPU was busy.
    fn without_work(&self) -> &'static str {
        if self.unfinished.iter().any(|row| row.device.is_some()) {
            "None of the GPU's work has usable times."
        } else if self.copies.iter().any(|row| row.count > 0) {
            "The GPU only moved unified memory."
        } else {
            "No GPU work."
        }
    }

    /// How far the ranges of the steady steps extend beyond `span`, the span of all GPU work, while
    /// the GPU is idle.
    fn steps_beyond_ns(&self, span: Span) -> i64 {
        let steps = busiest(&self.steps).iter();
        let steps = steps.filter(|row| row.steady && !row.inferred && row.gpu_start_ns.is_some());
        // Work that waited long to start was queued behind work from before the trace.
        let before_ns = steps.clone().next().and_then(|row| {
            let waited_ns = row.gpu_start_ns?.saturating_sub(row.launch_ns?);
            let before_ns = span.start_ns().saturating_sub(row.start_ns);
            (ratio(waited_ns, before_ns) < QUEUED_SHARE).then_some(before_ns.max(0))
        });
        let after_ns = steps.map(|row| range_end_ns(row).saturating_sub(span.end_ns()));
        total([before_ns.unwrap_or(0), after_ns.fold(0, i64::max)])
    }

    /// If findings were looked for and there are none, sentences that say what was checked and what
    /// could not be.
    pub fn no_findings(&self) -> Option<String> {
        (self.findings_status == FindingsStatus::Checked && self.findings.is_empty()).then(|| {
            let list = |unchecked: bool| {
                let kinds =
                    FindingKind::all().iter().filter(|it| self.unchecked.contains(it) == unchecked);
                Vec::from_iter(kinds.map(|kind| kind.description())).join(", ")
            };
            let lacking = (!self.unchecked.is_empty())
                .then(|| format!(" The trace cannot show {}.", list(true)));
            format!(
                "No findings. Checked: {}.{} This is no proof that the kernels are efficient: \
                 record with --sample to see how close each runs to the GPU's limits.",
                list(false),
                lacking.unwrap_or_default()
            )
        })
    }
}

/// Such as `6 prefill steps, median 40.0 ms; 282 decode steps, median 9.00 ms`.
fn steps(kinds: &[StepKindRow]) -> Option<String> {
    let time_ns = |row: &StepKindRow| i128::from(row.median_ns) * i128::from(row.count);
    let mut heaviest = Vec::from_iter(0..kinds.len());
    heaviest.sort_by_key(|index| -time_ns(&kinds[*index]));
    let rest = heaviest.split_off(kinds.len().min(MAX_KINDS));
    heaviest.sort_unstable();

    let mut how = if kinds.iter().all(|row| row.inferred) { " (inferred)" } else { "" };
    let shown = heaviest.into_iter().map(|index| {
        let row = &kinds[index];
        let noun = if row.count == 1 { "step" } else { "steps" };
        let what = match row.kind.as_deref() {
            None => noun.into(),
            Some(kind) if kind.starts_with("with ") || kind.starts_with("without ") => {
                format!("{noun} {kind}")
            }
            Some(kind) => format!("{kind} {noun}"),
        };
        let (how, median) = (std::mem::take(&mut how), duration(row.median_ns as f64));
        let range = row
            .range_ns
            .map(|ns| format!(" (its range on the host lasts {})", duration(ns as f64)));
        format!("{} {what}{how}, median {median}{}", count(row.count), range.unwrap_or_default())
    });
    let others = total(rest.into_iter().map(|index| kinds[index].count));
    let others = (others > 0).then(|| counted(others, "other step", "other steps"));
    shown.chain(others).reduce(|text, next| format!("{text}; {next}"))
}

fn left_out(steady: &SteadyState) -> String {
    let [start_up, tail] = [steady.start_up_ns, steady.tail_ns].map(|ns| duration(ns as f64));
    let what = match (steady.start_up_ns, steady.tail_ns) {
        (0, 0) => {
            format!("{} of idle gaps in warm-up steps is", duration(steady.warm_up_ns as f64))
        }
        (_, 0) => format!("{start_up} of start-up is"),
        (0, _) => format!("The last {tail} is"),
        _ => format!("{start_up} of start-up and the last {tail} are"),
    };
    let view = if steady.steps.is_empty() { "" } else { " (see --view steps)" };
    format!("{what} left out{view}.")
}
