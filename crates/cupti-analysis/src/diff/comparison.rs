//! Decides whether two runs are compared per step or as wholes, and computes the rows for totals
//! and for named items.

use std::collections::BTreeMap;

use super::estimate::{Estimate, EstimateRequest, Estimator, Quantity};
use super::gate::{Cause, Growth};
use super::noise::Confidence;
use super::pairing::{Group, Pair, Pairing};
use super::profile::{Key, Profile};
use super::rows::change;
use super::series::{Communication, Item, Measure};
use super::{ChangeRow, Subject, Verdict};

pub(super) const SIDES: [&str; 2] = ["base", "new"];
pub(super) const UNLIKE_LOOPS: &str = "the loops found in them do not match";
pub(super) const ONE_HAS_STEPS: &str = "only one of them has steps";
pub(super) const MAINS_LACK_STEPS: &str = "their main processes do not both have steps";
pub(super) const MOSTLY_OUTSIDE: &str = "most of the GPU's work is outside their steps";

pub(super) struct Comparison<'a> {
    pub runs: [&'a Profile; 2],
    pub pairing: &'a Pairing<'a>,
    estimator: Estimator<'a>,
    pub gpu_measure: Measure,
    /// Why steps cannot be compared at all. The next field says why GPU time is compared over whole
    /// runs, which can have a further reason.
    pub why_no_steps: Option<&'static str>,
    pub why_whole_runs: Option<&'static str>,
}

impl<'a> Comparison<'a> {
    pub fn new(runs: [&'a Profile; 2], pairing: &'a Pairing<'a>) -> Self {
        let communication = match runs.map(|run| run.ranks) {
            _ if runs.iter().all(|run| run.totals().work.count == 0.0) => Communication::Everything,
            _ if runs.iter().any(|run| run.shares_cards) => Communication::Nothing,
            // More ranks have more to exchange, which is no regression.
            [base, new] if base == new && base > 1 => Communication::WithoutWaits,
            _ => Communication::Nothing,
        };
        let why_no_steps = why_no_steps(runs, pairing);
        let mut comparison = Self {
            runs,
            pairing,
            estimator: Estimator::new(pairing),
            gpu_measure: Measure::GpuTime(communication),
            why_no_steps,
            why_whole_runs: why_no_steps,
        };
        if (0..2).any(|side| comparison.is_mostly_outside_steps(side)) {
            comparison.why_whole_runs.get_or_insert(MOSTLY_OUTSIDE);
        }
        comparison
    }

    pub fn is_per_step(&self) -> bool {
        self.why_whole_runs.is_none()
    }

    /// The weight of a group in a total. A helper process adds to the GPU time of a step, but its
    /// own step time is not the program's.
    fn weight(measure: Measure, pair: &Pair, group: &Group) -> f64 {
        if measure.is_host_time() && !pair.is_main { 0.0 } else { pair.weight * group.weight }
    }

    pub fn total(&self, name: &str, measure: Measure) -> ChangeRow {
        if self.is_per_step() || measure.is_host_time() {
            return self.total_per_step(name, measure);
        }
        let sums = self.runs.map(|run| run.totals().of(measure));
        change(Subject::Total, name, Estimate::of_whole_runs(sums, Confidence::Usual), false)
    }

    pub fn total_per_step(&self, name: &str, measure: Measure) -> ChangeRow {
        let request = EstimateRequest::new(Quantity::Total(measure), Confidence::Usual);
        let estimate = self.estimator.sum(request, |pair, it| Self::weight(measure, pair, it));
        change(Subject::Total, name, estimate, true)
    }

    /// The regressions that `total` may hide. There are two ways for that to happen:
    ///
    /// - Lighter steps or processes that only one run has offset the growth in the rest.
    /// - One kind of step is clearly slower, but the noise of another kind covers that up.
    pub fn hidden_growths(&self, time: Cause, measure: Measure, total: &ChangeRow) -> Vec<Growth> {
        let request = EstimateRequest::new(Quantity::Total(measure), Confidence::Strict);
        let weight = |pair: &Pair, group: &Group| Self::weight(measure, pair, group);
        let shared =
            self.estimator.sum(EstimateRequest { with_variants: false, ..request }, |pair, it| {
                if it.is_in_both() { weight(pair, it) } else { 0.0 }
            });
        let (grown_ns, scope) =
            (shared.delta_ns() - shared.noise_ns, " in the steps that both runs have");
        let in_shared = Growth::new(time, grown_ns, shared.sums[0].ns, scope.into());

        let (mut clear_ns, mut slower) = (0.0, Vec::new());
        for name in self.names_of_kinds() {
            let own = self.estimator.sum(request, |pair, it| {
                if name_of_kind(pair, it) == name { weight(pair, it) } else { 0.0 }
            });
            if own.delta_ns().abs() > own.noise_ns {
                clear_ns += own.delta_ns() - own.noise_ns;
                slower.extend((own.delta_ns() > 0.0).then_some(name));
            }
        }
        let scope = format!(" through these steps alone: {}", slower.join(", "));
        vec![in_shared, Growth::new(time, clear_ns, total.base_ns, scope)]
    }

    fn names_of_kinds(&self) -> Vec<String> {
        let mut names = Vec::new();
        for name in self.pairing.groups().map(|(pair, group)| name_of_kind(pair, group)) {
            if !names.contains(&name) {
                names.push(name);
            }
        }
        names
    }

    /// The GPU time and the step time of each kind of step, if the main processes have several.
    pub fn kind_rows(&self) -> Vec<ChangeRow> {
        let mut rows = Vec::new();
        let is_main = |name: &String| {
            self.pairing.groups().any(|(pair, it)| pair.is_main && name_of_kind(pair, it) == *name)
        };
        let names = Vec::from_iter(self.names_of_kinds().into_iter().filter(is_main));
        let measures = [(Subject::Kind, self.gpu_measure), (Subject::KindTime, Measure::StepTime)];
        for (subject, measure) in measures.into_iter().filter(|_| names.len() > 1) {
            rows.extend(names.iter().map(|name| {
                self.part(subject, name, measure, |pair, it| name_of_kind(pair, it) == *name)
            }));
        }
        rows
    }

    /// The GPU time in a step of each process, if there are several.
    pub fn process_rows(&self) -> Vec<ChangeRow> {
        let pairs = self.pairing.pairs.iter().filter(|_| self.pairing.pairs.len() > 1);
        let row = |pair: &Pair| {
            let request =
                EstimateRequest::new(Quantity::Total(self.gpu_measure), Confidence::Strict);
            let weigh =
                |it: &Pair, group: &Group| if std::ptr::eq(it, pair) { group.weight } else { 0.0 };
            let mut estimate = self.estimator.sum(request, weigh);
            for (sum, worker) in estimate.sums.iter_mut().zip(pair.workers) {
                sum.count = worker.map_or(0.0, |it| it.steps.steady() as f64);
            }
            change(Subject::Process, &title(pair), estimate, true)
        };
        pairs.map(row).collect()
    }

    /// A row for the mean over the `chosen` groups. Its count is the most steps that any of them
    /// has.
    fn part(
        &self,
        subject: Subject,
        name: &str,
        measure: Measure,
        chosen: impl Fn(&Pair, &Group) -> bool,
    ) -> ChangeRow {
        let request = EstimateRequest::new(Quantity::Total(measure), Confidence::Usual);
        let mut estimate = self.estimator.mean(request, |pair, group| {
            if chosen(pair, group) { pair.weight * group.weight } else { 0.0 }
        });
        for (side, sum) in estimate.sums.iter_mut().enumerate() {
            let groups = self.pairing.groups().filter(|(pair, group)| chosen(pair, group));
            sum.count = groups.map(|(_, it)| it.sides[side].steps()).max().unwrap_or(0) as f64;
        }
        change(subject, name, estimate, true)
    }

    /// The row of an item. It is per step if the runs are compared per step and some step has the
    /// item. Otherwise it covers the whole runs.
    pub fn item(&self, subject: Subject, name: &str, items: [Option<Item>; 2]) -> ChangeRow {
        self.items(subject, name, items.each_ref().map(Option::as_slice))
    }

    /// Like [`item`](Self::item), for the sum of several items.
    pub fn items(&self, subject: Subject, name: &str, items: [&[Item]; 2]) -> ChangeRow {
        let is_host_time = matches!(subject, Subject::Host | Subject::LineIdle);
        let request =
            EstimateRequest::new(Quantity::Items { items, is_host_time }, Confidence::Strict);
        let per_step = self
            .is_per_step()
            .then(|| self.estimator.sum(request, |pair, it| pair.weight * it.weight));
        match per_step.filter(|it| it.sums.iter().any(|sum| sum.count > 0.0)) {
            Some(estimate) => change(subject, name, estimate, true),
            None => {
                let sums = [0, 1].map(|side| {
                    items[side].iter().filter_map(|it| self.runs[side].whole.get(it)).copied().sum()
                });
                change(subject, name, Estimate::of_whole_runs(sums, Confidence::Strict), false)
            }
        }
    }

    /// The kernels that the two runs' tracers spell differently, each with the spelling to use.
    pub fn respelled(&self) -> BTreeMap<&'a Key, &'a Key> {
        super::spelling::pairs(self.runs.map(|run| {
            let keys = run.names.iter().map(|(key, _)| key);
            Vec::from_iter(keys.filter(|(subject, _)| *subject == Subject::Kernel))
        }))
    }

    /// The rows of kernels, copies, ranges and operators. Also returns how many were skipped
    /// because the way one run was traced could not record them.
    pub fn named_rows(&self) -> (Vec<ChangeRow>, usize) {
        let mut named = BTreeMap::<&Key, ([Option<Item>; 2], bool)>::new();
        let respelled = self.respelled();
        for (side, run) in self.runs.iter().enumerate() {
            for (index, (key, communicates)) in run.names.iter().enumerate() {
                let key = respelled.get(key).copied().unwrap_or(key);
                let (items, any_communicates) = named.entry(key).or_default();
                (items[side], *any_communicates) =
                    (Some(Item::Named(index)), *any_communicates | communicates);
            }
        }
        let [base, new] = self.runs;
        let (mut rows, mut uncompared) = (Vec::new(), 0);
        for (&(subject, ref name), (items, communicates)) in named {
            let is_unseen = |side: usize| {
                let lacks_operators =
                    self.runs[1 - side].has_operators && !self.runs[side].has_operators;
                items[side].is_none() && (lacks_operators || base.tracer() != new.tracer())
            };
            let mut row = self.item(subject, name, items);
            if communicates {
                row.verdict = row.verdict.for_communication();
            }
            match subject {
                _ if !row.has_any() => {}
                Subject::Range | Subject::Operator | Subject::Host
                    if is_unseen(0) || is_unseen(1) =>
                {
                    uncompared += 1
                }
                _ => rows.push(row),
            }
        }
        rows.sort_by(|a, b| b.delta_ns.abs().total_cmp(&a.delta_ns.abs()));
        (rows, uncompared)
    }
}

impl Verdict {
    /// Weakens the verdict for a time that may be mostly a wait for other ranks.
    pub(super) fn for_communication(self) -> Self {
        match self {
            Self::Slower => Self::Longer,
            Self::Faster => Self::Shorter,
            other => other,
        }
    }
}

fn title(pair: &Pair) -> String {
    let titles = pair.workers.map(|it| it.map(|it| (it.process.rank, it.title())));
    match titles {
        [Some((Some(a), base)), Some((Some(b), new))] if a != b => format!("{new}, against {base}"),
        [base, new] => new.or(base).map(|(_, title)| title).unwrap_or_default(),
    }
}

/// The name of a group's kind of step. All main processes use the same names, and all steps of a
/// helper count as one kind.
fn name_of_kind(pair: &Pair, group: &Group) -> String {
    if pair.is_main { group.name.clone() } else { format!("those of {}", title(pair)) }
}

fn why_no_steps(runs: [&Profile; 2], pairing: &Pairing) -> Option<&'static str> {
    match runs.map(|run| run.workers.iter().any(|it| it.steps.steady() > 0)) {
        _ if runs.iter().any(|run| run.ignores_steps) => return Some("that was asked for"),
        [false, false] => return Some("neither has steps"),
        [true, true] => {}
        _ => return Some(ONE_HAS_STEPS),
    }
    let mut mains = pairing.pairs.iter().filter(|pair| pair.is_main).peekable();
    if mains.peek().is_none() {
        return Some(MAINS_LACK_STEPS);
    }
    mains.any(has_unlike_loops).then_some(UNLIKE_LOOPS)
}

/// Whether step inference found different loops in the two runs.
///
/// For example, a new kernel in every other step makes the inferred step twice as long, and halves
/// the number of steps. But if both runs have the same number of steps, then steps that launch
/// twice as much are a real change.
fn has_unlike_loops(pair: &Pair) -> bool {
    let [Some(base), Some(new)] = pair.workers.map(|it| it.map(|it| &it.steps)) else {
        return false;
    };
    (base.is_inferred || new.is_inferred)
        && base.found.abs_diff(new.found) > 1
        && base.signature.is_out_of_proportion(&new.signature, base.found as f64 / new.found as f64)
}
