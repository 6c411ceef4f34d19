//! Estimates a time per step in both runs, and the noise of the difference.
//!
//! Each kind of step has the same weight in both runs. Say that the base run has an update in 1 of
//! 4 steps, and the new run in 1 of 8. Both means are then computed as if 3 of 16 steps were
//! updates, so that a different mix alone is not reported as a change.
//!
//! The noise of one kind of step is estimated like this:
//!
//! | The kind has | Its noise is |
//! | --- | --- |
//! | six steps or more | the spread between the steps (Welch's test, on at most 32 blocks of consecutive steps) |
//! | also slow steps at regular intervals | the spread among the slow steps and among the others, plus the effect of one slow step more or less |
//! | also four times as much spread in one run, from several slow steps | the smaller spread alone, because recurring slow steps are a change and not noise |
//! | equally many steps in both runs, and three or more | the spread of the step-for-step differences, if that is clearly smaller |
//! | three to five steps | their spread, and at least the spread of the commonest kind |
//! | one or two steps | the spread of that kind in the other run, or of the commonest kind; at least 2% on the GPU and 10% on the host |
//!
//! Without steps, the noise comes from the differences between successive launches of one kernel
//! and size. A first launch is assumed to vary by 2%, and a first range by 10%.

use super::noise::{Confidence, ENOUGH_BLOCKS, MIN_BLOCKS, Term};
use super::pairing::{Group, Pair, Pairing};
use super::series::{BLOCKS, Communication, GPU_SPREAD, Item, Measure, Sum};
use super::steps::Kind;

/// The time that is estimated.
#[derive(Clone, Copy, Debug)]
pub(super) enum Quantity<'a> {
    Total(Measure),
    /// The sum of some items in each run.
    Items {
        items: [&'a [Item]; 2],
        is_host_time: bool,
    },
}

impl Quantity<'_> {
    /// 0 for a GPU time and 1 for a host time, as an index into arrays that hold both.
    fn clock(self) -> usize {
        usize::from(match self {
            Self::Total(measure) => measure.is_host_time(),
            Self::Items { is_host_time, .. } => is_host_time,
        })
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Estimate {
    pub sums: [Sum; 2],
    pub noise_ns: f64,
}

impl Estimate {
    /// For totals over whole runs. Their noise comes from the variance of the individual durations.
    pub fn of_whole_runs(sums: [Sum; 2], confidence: Confidence) -> Self {
        let variance = sums.iter().map(|sum| sum.variance + sum.sampling_variance).sum();
        Self { sums, noise_ns: confidence.margin(Term::known(variance)) }
    }

    pub fn delta_ns(&self) -> f64 {
        self.sums[1].ns - self.sums[0].ns
    }
}

pub(super) struct Estimator<'a> {
    pub pairing: &'a Pairing<'a>,
    /// For each pair of processes, each run, and GPU or host time: the relative variance of one
    /// step of the commonest kind.
    spreads: Vec<[[Option<Term>; 2]; 2]>,
}

/// What is to be estimated.
#[derive(Clone, Copy)]
pub(super) struct EstimateRequest<'a> {
    pub quantity: Quantity<'a>,
    pub confidence: Confidence,
    /// Whether the variants of a kind, which only one run has, count.
    pub with_variants: bool,
}

impl<'a> EstimateRequest<'a> {
    pub fn new(quantity: Quantity<'a>, confidence: Confidence) -> Self {
        Self { quantity, confidence, with_variants: true }
    }
}

impl<'a> Estimator<'a> {
    pub fn new(pairing: &'a Pairing<'a>) -> Self {
        let spread = |pair: &Pair, side: usize, measure: Measure| {
            let group = pair.groups.first()?;
            let steps = Steps::of(&group.sides[side].core, group, side, Quantity::Total(measure));
            steps.spread().filter(|_| steps.blocks.len() >= ENOUGH_BLOCKS)
        };
        let measures = [Measure::GpuTime(Communication::Nothing), Measure::StepTime];
        let of = |pair| [0, 1].map(|side| measures.map(|measure| spread(pair, side, measure)));
        Self { pairing, spreads: pairing.pairs.iter().map(of).collect() }
    }

    /// The sum over all groups, each with the weight that `weigh` gives it.
    pub fn sum(&self, request: EstimateRequest, weigh: impl Fn(&Pair, &Group) -> f64) -> Estimate {
        let mut all = Estimate::default();
        for (pair, spreads) in self.pairing.pairs.iter().zip(&self.spreads) {
            let mut noise = Term::NONE;
            for (group, weight) in pair.groups.iter().map(|it| (it, weigh(pair, it))) {
                if weight > 0.0 {
                    let spreads = spreads.map(|side| side[request.quantity.clock()]);
                    let (means, term) = of_group(group, request, spreads);
                    (0..2).for_each(|side| all.sums[side].add(means[side].times(weight)));
                    noise = noise.plus(term.times(weight));
                }
            }
            // Margins are added across processes. Ranks run in lockstep, so their noise does not
            // average out.
            all.noise_ns += request.confidence.margin(noise);
        }
        Estimate { sums: all.sums.map(Sum::rounded), ..all }
    }

    /// Like [`sum`](Self::sum), with the weights scaled to add up to 1.
    pub fn mean(&self, request: EstimateRequest, weigh: impl Fn(&Pair, &Group) -> f64) -> Estimate {
        let all: f64 = self.pairing.groups().map(|(pair, group)| weigh(pair, group)).sum();
        self.sum(request, |pair, group| weigh(pair, group) / all)
    }
}

/// One run's time in some steps.
struct Steps {
    count: f64,
    mean: Sum,
    /// The number of steps and the time in each block that has any.
    blocks: Vec<(f64, f64)>,
    /// The variance of the mean, if slow steps come at regular intervals.
    periodic: Option<Term>,
}

impl Steps {
    fn of(kinds: &[&Kind], group: &Group, side: usize, quantity: Quantity) -> Self {
        let (resize, clock) = (group.resize.as_ref(), quantity.clock());
        let (mut sum, mut blocks) = (Sum::default(), [(0.0, 0.0); BLOCKS]);
        let mut times = Vec::new();
        match quantity {
            Quantity::Total(measure) => {
                let steps =
                    kinds.iter().flat_map(|kind| kind.steps.iter().map(move |it| (kind, it)));
                let mut steps = Vec::from_iter(steps);
                steps.sort_by_key(|(_, step)| step.index);
                for (at, (kind, step)) in steps.iter().enumerate() {
                    let factor = resize.map_or(1.0, |it| it.factor(kind, step, clock));
                    let own = step.totals_at(group.paces[side]).of(measure);
                    sum.add(Sum { count: own.count, ..own.times(factor) });
                    times.push(own.ns * factor);
                    let block = &mut blocks[at * BLOCKS / steps.len()];
                    *block = (block.0 + 1.0, block.1 + own.ns * factor);
                }
            }
            Quantity::Items { items, .. } => {
                let scale = resize.map_or(1.0, |it| it.scales[side][clock]);
                let is_idle_time = items.into_iter().flatten().any(|item| item.is_idle_time());
                for kind in kinds {
                    let sizes = kind.block_sizes[usize::from(is_idle_time)];
                    blocks.iter_mut().zip(sizes).for_each(|(it, size)| it.0 += f64::from(size));
                    for series in items[side].iter().filter_map(|item| kind.items.get(item)) {
                        sum.add(Sum { count: series.sum.count, ..series.sum.times(scale) });
                        series
                            .blocks
                            .iter()
                            .for_each(|&(at, ns)| blocks[usize::from(at)].1 += ns * scale);
                    }
                }
            }
        }
        let blocks = Vec::from_iter(blocks.into_iter().filter(|(steps, _)| *steps > 0.0));
        let count: f64 = blocks.iter().map(|(steps, _)| steps).sum();
        Self {
            count,
            mean: sum.times(count.max(1.0).recip()),
            blocks,
            periodic: Term::of_periodic(&times),
        }
    }

    /// The variance of one step, relative to the mean.
    fn spread(&self) -> Option<Term> {
        let is_known = self.blocks.len() >= MIN_BLOCKS && self.mean.ns > 0.0;
        is_known.then(|| Term::of_mean(&self.blocks).times(self.count.sqrt() / self.mean.ns))
    }

    /// The variance of the mean. With few steps, they are assumed to vary at least as much as
    /// `others`.
    fn noise(&self, quantity: Quantity, others: Option<Term>) -> Term {
        let of_mean = |relative: Term| relative.times(self.mean.ns / self.count.max(1.0).sqrt());
        let own = (self.blocks.len() > 1).then(|| Term::of_mean(&self.blocks));
        let least = match (others, quantity) {
            // The variance between consecutive launches is of no use here: launches in different
            // kinds of step differ by design.
            (Some(_), Quantity::Total(_)) if quantity.clock() == 0 => {
                of_mean(Term::known(GPU_SPREAD.powi(2)))
            }
            _ => Term::known(self.mean.variance),
        };
        let others = others.map(of_mean);
        match (own, others) {
            (Some(own), _) if self.blocks.len() >= ENOUGH_BLOCKS => {
                self.periodic.filter(|it| it.is_narrower_than(own)).unwrap_or(own)
            }
            (Some(own), Some(others)) if self.blocks.len() >= MIN_BLOCKS => {
                let is_alike = own.variance <= 4.0 * others.variance;
                let freedom = own.freedom + if is_alike { others.freedom } else { 0.0 };
                Term { variance: own.variance.max(others.variance), freedom }
            }
            (Some(own), None) if self.blocks.len() >= MIN_BLOCKS => own,
            _ => {
                let assumed = others.filter(|it| least.is_narrower_than(*it)).unwrap_or(least);
                // If two steps differ by far more than was assumed, their own variance is used.
                own.filter(|own| own.variance > 4.0 * assumed.variance)
                    .map_or(assumed, |own| Term { freedom: 2.0, ..own })
            }
        }
    }
}

/// The mean of a group in each run, and the noise of the difference. `spreads` are the relative
/// variances of other steps, for use if the group has few.
fn of_group(
    group: &Group,
    request: EstimateRequest,
    spreads: [Option<Term>; 2],
) -> ([Sum; 2], Term) {
    let EstimateRequest { quantity, with_variants, .. } = request;
    let cores = [0, 1].map(|side| Steps::of(&group.sides[side].core, group, side, quantity));
    let others = [0, 1].map(|side| {
        let counterpart =
            cores[1 - side].spread().filter(|_| cores[side].blocks.len() < MIN_BLOCKS);
        counterpart
            .into_iter()
            .chain(spreads[side])
            .max_by(|a, b| a.variance.total_cmp(&b.variance))
    });
    let noises = [0, 1].map(|side| cores[side].noise(quantity, others[side]));
    let mut noise = noise_of_difference(&cores, noises);
    if let Some(resize) = &group.resize {
        noise = noise.plus(resize.errors[quantity.clock()].times(cores[1].mean.ns));
    }

    let mut means = cores.each_ref().map(|core| core.mean);
    for (side, core) in cores.iter().enumerate().filter(|_| with_variants) {
        let variants = group.sides[side].variants.iter();
        let variants = Vec::from_iter(variants.map(|it| Steps::of(&[it], group, side, quantity)));
        let count = variants.iter().fold(core.count, |count, it| count + it.count).max(1.0);
        for variant in &variants {
            noise = noise.plus(variant.noise(quantity, spreads[side]).times(variant.count / count));
            // Whether a run has one more such step depends on where it happened to end.
            noise =
                noise.plus(Term::known(((variant.mean.ns - core.mean.ns) / count).powi(2) / 12.0));
        }
        means[side] = variants.iter().chain([core]).map(|it| it.mean.times(it.count / count)).sum();
    }
    (means, noise.plus(Term::known(means.iter().map(|it| it.sampling_variance).sum())))
}

/// The noise of the difference between two means that have these `noises`.
fn noise_of_difference(runs: &[Steps; 2], noises: [Term; 2]) -> Term {
    let [base, new] = runs;
    let mut noise = noises[0].plus(noises[1]);
    if base.blocks.len().min(new.blocks.len()) < MIN_BLOCKS {
        return noise;
    }
    // The same program would vary equally in both runs. If recurring slow steps make one run vary
    // far more, that is the change itself. It must not count as noise, or it would hide itself.
    for (side, (even, uneven)) in [(base, new), (new, base)].into_iter().enumerate() {
        let alike = noises[side].times((even.count / uneven.count).sqrt());
        let slower_than = |usual_ns: f64| {
            uneven.blocks.iter().filter(|(steps, ns)| ns / steps > usual_ns).count()
        };
        let slow_steps_recur = slower_than(uneven.mean.ns) >= MIN_BLOCKS
            || slower_than(uneven.mean.ns.max(2.0 * even.mean.ns)) == 2;
        if even.blocks.len() >= ENOUGH_BLOCKS
            && even.mean.count > 0.0
            && slow_steps_recur
            && noises[1 - side].variance > 16.0 * alike.variance
        {
            noise = Term { variance: noises[side].variance + alike.variance, ..noises[side] };
        }
    }
    // Variation that both runs share step for step, such as a large batch in the third step, is not
    // noise. A paired comparison removes it.
    if base.blocks.iter().map(|it| it.0).eq(new.blocks.iter().map(|it| it.0)) {
        let differences = base.blocks.iter().zip(&new.blocks).map(|(a, b)| (a.0, b.1 - a.1));
        let paired = Term::of_mean(&Vec::from_iter(differences));
        // Always taking the smaller of two estimates would understate the noise, so the paired one
        // has to be clearly smaller.
        noise = if paired.times(1.25).is_narrower_than(noise) { paired } else { noise };
    }
    noise
}
