//! Measures the time lost to throttling by comparing the same work in a GPU's slow and fast
//! periods.
//!
//! For example, a GPU runs at 1,980 MHz for 20 s, overheats, and then runs at 1,400 MHz for 40 s.
//! If the same launches take 1.3 times as long in the slow periods, then 1 − 1/1.3 = 23% of their
//! time there is lost. The factor that is used never exceeds the ratio of the two clocks.
//!
//! A GPU that is slow throughout has no fast periods. Its loss is estimated from the clock alone,
//! and only if heat or the hardware has lowered the clock a long way.

use super::periods::{Cause, Groups, Runs, State, Totals};

const SECOND_NS: f64 = 1e9;
/// Periods count as fast if their clock is higher by this factor. They must also last
/// [`MIN_FAST_NS`] in all.
const MIN_FASTER: f64 = 1.05;
const MIN_FAST_NS: f64 = 1.9 * SECOND_NS;
/// A power limit counts as higher from this factor, because a laptop's limit changes slightly all
/// the time.
const MIN_HIGHER_LIMIT: f64 = 1.05;
/// Stricter versions of [`MIN_FASTER`] and [`MIN_FAST_NS`], for a GPU at an unchanged power cap. A
/// cold card briefly runs above the clock that it can sustain, so the fast periods must also last
/// [`MIN_FAST_SHARE_AT_CAP`] as long as the others.
const MIN_FASTER_AT_CAP: f64 = 1.1;
const MIN_FAST_AT_CAP_NS: f64 = 4.9 * SECOND_NS;
const MIN_FAST_SHARE_AT_CAP: f64 = 0.2;
/// At an unchanged power cap, the fast periods must also have this share of the slow periods' load.
/// If a heavier load lowers the clock, the cause is the program and not the GPU.
const SAME_LOAD: f64 = 0.85;
/// A kind of work is compared only if it ran this often in both the slow and the fast periods.
const MIN_RUNS: f64 = 3.0;
/// Work is taken to have changed, and is not compared, if in the slow periods it is faster by this
/// factor, or slower by this factor than the clock explains.
const DIFFERENT_WORK_FACTOR: f64 = 1.25;
/// The same work has to be slower by this factor for any loss to be reported.
const MIN_SLOWER: f64 = 1.04;
/// If a GPU computes for less than this share of the time, slower kernels may only shorten its idle
/// time.
const GPU_BOUND: f64 = 0.9;
/// Without fast periods, a loss is estimated only if the clock is at most this share of its
/// maximum, for [`MIN_ALWAYS_SLOW_SHARE`] of the compute time.
const MAX_CLOCK_SHARE_IF_ALWAYS_SLOW: f64 = 0.55;
const MIN_ALWAYS_SLOW_SHARE: f64 = 0.8;
/// The share of its maximum clock that a healthy card is assumed to sustain under any load.
const HEALTHY_CLOCK: f64 = 0.7;

/// The time that a GPU lost, with the figures of the periods that lost most.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Slowdown {
    pub lost_ns: i64,
    /// The duration of the slow periods, and the compute time within them.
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

    /// Adds up the times of `all`. The other fields are those of the largest loss.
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

pub(super) fn find_slowdown(groups: &Groups) -> Option<Slowdown> {
    let compared = groups.iter().filter_map(|(state, slow)| compare(state, slow, groups));
    Slowdown::sum(compared).or_else(|| estimate_without_fast_periods(groups))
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
    // For the work that ran in both: its time in the slow periods, the time that those runs would
    // have taken at the fast periods' speed, and its time in the fast periods.
    let (mut slow_ns, mut at_fast_pace_ns, mut fast_ns) = (0.0, 0.0, 0.0);
    for (slow, fast) in slow.runs.iter().zip(&fast.runs) {
        let mean_ns = |runs: &Runs| runs.time_ns / runs.count;
        let factor = mean_ns(slow) / mean_ns(fast);
        let is_same =
            (1.0 / DIFFERENT_WORK_FACTOR..=clocks * DIFFERENT_WORK_FACTOR).contains(&factor);
        if is_same && slow.count.min(fast.count) >= MIN_RUNS {
            slow_ns += slow.compute_ns;
            at_fast_pace_ns += slow.compute_ns / factor;
            fast_ns += fast.compute_ns;
        }
    }
    let factor = Some(slow_ns / at_fast_pace_ns).filter(|factor| *factor >= MIN_SLOWER)?;
    let mut lost_ns = slow_ns * (1.0 - 1.0 / factor.min(clocks));
    if slow.compute_ns < GPU_BOUND * slow.wall_ns {
        // The host may be the bottleneck. So count no more than the fall in throughput of the same
        // work.
        lost_ns = lost_ns.min(slow.wall_ns - at_fast_pace_ns * fast.wall_ns / fast_ns);
    }
    let faster = Some(Faster { clock_mhz: fast.clock_mhz(), limit_watts, factor });
    let slowdown = Slowdown { faster, ..Slowdown::new(state, state.cause?, slow, lost_ns) };
    (lost_ns > 0.0).then_some(slowdown)
}

/// The fast periods to compare `slow` with, and their power limit if that is higher.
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
    let has_higher_limit = |other: &State, it: &Totals| {
        let limits = other.limit_watts.zip(state.limit_watts);
        limits.is_some_and(|(other, own)| f64::from(other) >= f64::from(own) * MIN_HIGHER_LIMIT)
            && is_faster(it, MIN_FASTER)
    };
    if let Some(fast) = enough(total(groups, has_higher_limit)) {
        let limits = groups.iter().filter(|(state, it)| has_higher_limit(state, it));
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

/// Estimates the loss of a card whose clock was far down throughout, because of heat or its
/// hardware.
fn estimate_without_fast_periods(groups: &Groups) -> Option<Slowdown> {
    let is_held = |state: &State, it: &Totals| {
        let cause = state.cause.filter(|cause| *cause != Cause::PowerCap);
        cause.is_some_and(|cause| it.share_of(cause) >= MIN_ALWAYS_SLOW_SHARE)
            && it.max_clock_mhz.is_some_and(|most| {
                it.clock_mhz() <= f64::from(most) * MAX_CLOCK_SHARE_IF_ALWAYS_SLOW
            })
    };
    let (held, rest) = (total(groups, is_held), total(groups, |state, it| !is_held(state, it)));
    // With enough faster periods, the comparison has already found that nothing was lost.
    let healthy_mhz = f64::from(held.max_clock_mhz?) * HEALTHY_CLOCK;
    let was_compared = total(groups, |_, it| it.clock_mhz() >= healthy_mhz).wall_ns >= MIN_FAST_NS;
    let is_throughout =
        held.compute_ns >= MIN_ALWAYS_SLOW_SHARE * (held.compute_ns + rest.compute_ns);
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
