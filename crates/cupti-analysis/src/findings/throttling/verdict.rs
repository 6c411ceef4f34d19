//! Compares the same work between a GPU's slow and fast periods.

use super::periods::{Cause, Groups, Runs, State, Totals};

const SECOND_NS: f64 = 1e9;
/// Periods are faster from this factor on the clock, and there must be this much of them.
const MIN_FASTER: f64 = 1.05;
const MIN_FAST_NS: f64 = 1.9 * SECOND_NS;
/// A power limit is higher from this factor. That of a laptop moves all the time.
const MIN_HIGHER_LIMIT: f64 = 1.05;
/// The first two under an unchanged power cap. A cold card runs above its lasting clock for a moment, so
/// the fast periods must also be this share of the slow ones.
const MIN_FASTER_AT_CAP: f64 = 1.1;
const MIN_FAST_AT_CAP_NS: f64 = 4.9 * SECOND_NS;
const MIN_FAST_SHARE_AT_CAP: f64 = 0.2;
/// And they must have this much of the slow periods' load. A heavier load is the program's doing.
const SAME_LOAD: f64 = 0.85;
/// A kind of work is compared if it ran this often on both sides.
const MIN_RUNS: f64 = 3.0;
/// Work that is faster, or slower than the clock explains, by this factor is not the same work.
const OTHER_WORK: f64 = 1.25;
/// The same work is slower from this factor.
const MIN_SLOWER: f64 = 1.04;
/// A GPU that computes for less than this share of the time may only have less left to idle.
const GPU_BOUND: f64 = 0.9;
/// With no faster periods, the clock must be this far down for this share of the compute.
const FAR_DOWN: f64 = 0.55;
const THROUGHOUT: f64 = 0.8;
/// The share of its highest clock that a healthy card is taken to keep under any load.
const HEALTHY_CLOCK: f64 = 0.7;

/// The time that a GPU lost, with the figures of the periods that lost most.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Slowdown {
    pub lost_ns: i64,
    /// How long the slow periods last, and their compute.
    pub slow_ns: i64,
    pub slow_compute_ns: i64,
    pub cause: Cause,
    pub clock_mhz: f64,
    pub max_clock_mhz: Option<u32>,
    pub limit_watts: Option<u32>,
    pub peak_celsius: Option<i32>,
    /// `None` if the clock was down throughout, so that the loss is an estimate.
    pub faster: Option<Faster>,
}

/// The periods that slow ones were compared with.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Faster {
    pub clock_mhz: f64,
    /// Their power limit, if that was higher.
    pub limit_watts: Option<u32>,
    /// How many times as long the same work takes in the slow periods.
    pub factor: f64,
}

impl Slowdown {
    fn new(state: &State, cause: Cause, slow: &Totals, lost_ns: f64) -> Self {
        Self {
            lost_ns: lost_ns as i64,
            slow_ns: slow.wall_ns as i64,
            slow_compute_ns: slow.compute_ns as i64,
            cause,
            clock_mhz: slow.clock_mhz(),
            max_clock_mhz: slow.max_clock_mhz,
            limit_watts: state.limit_watts,
            peak_celsius: slow.peak_celsius,
            faster: None,
        }
    }

    /// The times of all, with the figures of the worst.
    pub(super) fn sum(all: impl IntoIterator<Item = Self>) -> Option<Self> {
        let mut all = Vec::from_iter(all);
        all.sort_by_key(|it| -it.lost_ns);
        all.into_iter().reduce(|sum, next| Self {
            lost_ns: sum.lost_ns.saturating_add(next.lost_ns),
            slow_ns: sum.slow_ns.saturating_add(next.slow_ns),
            slow_compute_ns: sum.slow_compute_ns.saturating_add(next.slow_compute_ns),
            ..sum
        })
    }
}

pub(super) fn judge(groups: &Groups) -> Option<Slowdown> {
    let compared = groups.iter().filter_map(|(state, slow)| compare(state, slow, groups));
    Slowdown::sum(compared).or_else(|| held_down(groups))
}

/// The sum of the groups that pass `test`.
fn total(groups: &Groups, test: impl Fn(&State, &Totals) -> bool) -> Totals {
    let mut sum = Totals::default();
    groups.iter().filter(|(state, it)| test(state, it)).for_each(|(_, it)| sum.add(it));
    sum
}

/// What the `slow` periods lost against faster ones.
fn compare(state: &State, slow: &Totals, groups: &Groups) -> Option<Slowdown> {
    let (fast, limit_watts) = faster_than(state, slow, groups)?;
    let clocks = fast.clock_mhz() / slow.clock_mhz();
    // The compute of the work that both have: as it was, at the fast pace, and in the fast periods.
    let (mut slow_ns, mut due_ns, mut fast_ns) = (0.0, 0.0, 0.0);
    for (slow, fast) in slow.runs.iter().zip(&fast.runs) {
        let mean_ns = |runs: &Runs| runs.time_ns / runs.count;
        let factor = mean_ns(slow) / mean_ns(fast);
        let is_same = (1.0 / OTHER_WORK..=clocks * OTHER_WORK).contains(&factor);
        if is_same && slow.count.min(fast.count) >= MIN_RUNS {
            slow_ns += slow.compute_ns;
            due_ns += slow.compute_ns / factor;
            fast_ns += fast.compute_ns;
        }
    }
    let factor = Some(slow_ns / due_ns).filter(|factor| *factor >= MIN_SLOWER)?;
    let mut lost_ns = slow_ns * (1.0 - 1.0 / factor.min(clocks));
    if slow.compute_ns < GPU_BOUND * slow.wall_ns {
        // The host may be the limit. So count no more than the same work's rate has fallen by.
        lost_ns = lost_ns.min(slow.wall_ns - due_ns * fast.wall_ns / fast_ns);
    }
    let faster = Some(Faster { clock_mhz: fast.clock_mhz(), limit_watts, factor });
    let slowdown = Slowdown { faster, ..Slowdown::new(state, state.cause?, slow, lost_ns) };
    (lost_ns > 0.0).then_some(slowdown)
}

/// The periods that show what the card can do, and their power limit if that is higher.
fn faster_than(state: &State, slow: &Totals, groups: &Groups) -> Option<(Totals, Option<u32>)> {
    state.cause?;
    let is_faster = |it: &Totals, factor: f64| it.clock_mhz() >= slow.clock_mhz() * factor;
    let is_healthy = |it: &State| matches!(it.cause, None | Some(Cause::PowerCap));
    let enough = |it: Totals| Some(it).filter(|it| it.wall_ns >= MIN_FAST_NS);
    if !state.is_capped {
        let healthy = total(groups, |state, it| is_healthy(state) && is_faster(it, MIN_FASTER));
        let any = || enough(total(groups, |_, it| is_faster(it, MIN_FASTER)));
        return Some((enough(healthy).or_else(any)?, None));
    }
    let had_more = |other: &State, it: &Totals| {
        let limits = other.limit_watts.zip(state.limit_watts);
        limits.is_some_and(|(other, own)| f64::from(other) >= f64::from(own) * MIN_HIGHER_LIMIT)
            && is_faster(it, MIN_FASTER)
    };
    if let Some(fast) = enough(total(groups, had_more)) {
        let limits = groups.iter().filter(|(state, it)| had_more(state, it));
        return Some((fast, limits.filter_map(|(state, _)| state.limit_watts).max()));
    }
    let fast = total(groups, |_, it| is_faster(it, MIN_FASTER_AT_CAP));
    let rest_ns = total(groups, |_, it| !is_faster(it, MIN_FASTER_AT_CAP)).wall_ns;
    let lasts = fast.wall_ns >= MIN_FAST_AT_CAP_NS.max(rest_ns * MIN_FAST_SHARE_AT_CAP);
    (lasts && has_same_load(slow, &fast)).then_some((fast, None))
}

/// Whether each kind of work takes about as much of the time in `fast` as it does in `slow`.
fn has_same_load(slow: &Totals, fast: &Totals) -> bool {
    let common = slow.runs.iter().zip(&fast.runs);
    let common =
        common.map(|(a, b)| (a.compute_ns / slow.wall_ns).min(b.compute_ns / fast.wall_ns));
    common.sum::<f64>() >= SAME_LOAD * slow.compute_ns / slow.wall_ns
}

/// The estimated loss of a card that heat or its hardware held far down throughout.
fn held_down(groups: &Groups) -> Option<Slowdown> {
    let is_held = |state: &State, it: &Totals| {
        let cause = state.cause.filter(|cause| *cause != Cause::PowerCap);
        cause.is_some_and(|cause| it.share_of(cause) >= THROUGHOUT)
            && it.max_clock_mhz.is_some_and(|most| it.clock_mhz() <= f64::from(most) * FAR_DOWN)
    };
    let (held, rest) = (total(groups, is_held), total(groups, |state, it| !is_held(state, it)));
    // With enough faster periods, the comparison has already found that nothing was lost.
    let healthy_mhz = f64::from(held.max_clock_mhz?) * HEALTHY_CLOCK;
    let was_compared = total(groups, |_, it| it.clock_mhz() >= healthy_mhz).wall_ns >= MIN_FAST_NS;
    let is_throughout = held.compute_ns >= THROUGHOUT * (held.compute_ns + rest.compute_ns);
    if was_compared || !is_throughout || held.wall_ns < MIN_FAST_NS {
        return None;
    }
    Slowdown::sum(groups.iter().filter(|(state, it)| is_held(state, it)).filter_map(
        |(state, it)| {
            let lost_ns = it.compute_ns * (1.0 - it.clock_mhz() / healthy_mhz);
            Some(Slowdown::new(state, state.cause?, it, lost_ns))
        },
    ))
}
