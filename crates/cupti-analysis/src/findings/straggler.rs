//! Finds the rank that keeps the others waiting, and why it is late.
//!
//! When this module runs, all time that ranks spent waiting in collectives counts under
//! `straggler`. Each rank's *delay* is the lateness that it caused itself. There are three
//! outcomes:
//!
//! - A few ranks stand out. With delays of 90, 10, 8 and 5 ms, the first rank is named. With 90,
//!   70, 8 and 5 ms, the first two are. At most half of the ranks can be named.
//! - No rank stands out, as with 30, 28, 25 and 20 ms. Some rank is always last, so this is
//!   reported only if the waits take 15% of the GPUs' time.
//! - The delays add up to no more than half of a rank's mean wait, or may have another cause. The
//!   waits then count as `exposed_communication`.
//!
//! To find the [`Reason`], the worst rank is compared with the ranks that waited for it.

use super::stack_times::{Category, by_line};
use super::{FindingKind, Inputs, WasteSummary};
use crate::blame::Weights;
use crate::call_tree::{Line, Node};
use crate::ranks::{Excess, LateRank};
use crate::units::{ratio, total};

use FindingKind::{ExposedCommunication, HeldBack, Straggler};

/// A reason is given if it explains this much of a rank's delay.
const MIN_EXPLAINED: f64 = 0.3;
/// Where lateness alone may mislead, a rank is blamed only if its reason explains this much. That
/// applies if ranks share a card, or if the trace may lack some waits.
const MIN_EXPLAINED_IF_UNSURE: f64 = 0.5;
/// If no rank stands out, the waits are reported only from this share of the GPUs' time.
const MIN_SHARE_IF_RANKS_VARY: f64 = 0.15;
/// The worst ranks stand out if their delays are this many times that of the next rank.
const STANDOUT_FACTOR: i64 = 2;

/// The ranks in order of the delay that they cause, the worst first.
#[derive(Debug, Default)]
pub(crate) struct Stragglers {
    /// Each with the delay that it causes.
    pub ranks: Vec<(LateRank, i64)>,
    /// How many of the first ranks stand out from the rest. 0 means that different ranks are late
    /// at different times.
    pub leading: usize,
    /// Why the first rank is late.
    pub reason: Option<Reason>,
}

impl Stragglers {
    /// The most time that fixing the reason can gain, if exactly one rank stands out.
    pub fn most_gain_ns(&self) -> Option<i64> {
        self.reason.filter(|_| self.leading == 1).map(Reason::time_ns)
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Reason {
    /// Its GPU idles this much longer than its peers', mostly in that stack.
    Idle(i64, Option<Node>),
    /// It has this much more to compute. The index of a kernel's name and the line say where most
    /// of that is.
    MoreWork(i64, usize, Option<Line>),
    /// Its launches match its peers', but take this much longer. The kernel and line are as for
    /// `MoreWork`. The last field is the extra time as a share of the peers' time in those
    /// launches.
    Slower(i64, usize, Option<Line>, f64),
}

impl Reason {
    fn time_ns(self) -> i64 {
        let (Self::Idle(time_ns, _) | Self::MoreWork(time_ns, ..) | Self::Slower(time_ns, ..)) =
            self;
        time_ns
    }
}

/// Returns the late ranks. Only the waits that those ranks cause stay under `straggler`.
pub(super) fn find(inputs: &mut Inputs) -> Stragglers {
    let summary = &mut inputs.summary;
    let mut ranks = std::mem::take(&mut inputs.late_ranks);
    let wait_deficits = Vec::from_iter(ranks.iter().map(|rank| wait_deficit_ns(rank, summary)));
    // Every stage of a pipeline waits while the pipeline fills and drains. So the wait that all
    // stages have in common is no rank's fault.
    let in_transfers = |gpu: usize| {
        (summary.gpus[gpu].wasted[Straggler] as f64 * inputs.gpus[gpu].transfer_share) as i64
    };
    let stages = Vec::from_iter(
        ranks
            .iter()
            .filter(|it| !it.neighbours.is_empty())
            .map(|it| (it.gpu, in_transfers(it.gpu))),
    );
    let least_ns = stages.iter().map(|(_, waited_ns)| *waited_ns).min().unwrap_or(0);
    stages
        .iter()
        .for_each(|(gpu, _)| summary.move_time(*gpu, Straggler, ExposedCommunication, least_ns));

    let delays = ranks.iter_mut().zip(wait_deficits).map(|(rank, wait_deficit_ns)| {
        if rank.totals.own_ns < wait_deficit_ns / 2 {
            rank.peers = rank.neighbours.clone();
        }
        rank.totals.own_ns.max(wait_deficit_ns)
    });
    let delays = Vec::from_iter(delays);
    let mut ranks = Vec::from_iter(ranks.into_iter().zip(delays));
    ranks.sort_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.who.cmp(&b.0.who)));
    let worst_ns = ranks.first().map_or(0, |(_, delay_ns)| *delay_ns);
    let leading = (1..=(ranks.len() / 2).max(1))
        .take_while(|count| {
            ranks.get(count - 1).is_some_and(|it| it.1 * STANDOUT_FACTOR > worst_ns)
        })
        .find(|count| {
            ranks.get(*count).is_none_or(|next| next.1 * STANDOUT_FACTOR <= ranks[count - 1].1)
        });

    let reason = leading.and_then(|_| reason(&ranks[0].0, worst_ns, inputs));
    // Ranks that share a card are time-sliced, which makes them late whatever they do.
    let needs_reason = inputs.may_miss_waits || inputs.gpus.iter().any(|gpu| gpu.shares_card);
    let has_reason =
        reason.is_some_and(|it| ratio(it.time_ns(), worst_ns) >= MIN_EXPLAINED_IF_UNSURE);
    let summary = &mut inputs.summary;
    let mean_wait_ns = summary.wasted[Straggler] / ranks.len().max(1) as i64;
    let is_explained = total(ranks.iter().map(|(_, delay_ns)| *delay_ns)) > mean_wait_ns / 2;
    if !is_explained || needs_reason && !has_reason {
        summary.count_straggler_waits_as_communication();
    } else if leading.is_none()
        && ratio(summary.wasted[Straggler], summary.span_ns) < MIN_SHARE_IF_RANKS_VARY
    {
        (0..inputs.gpus.len()).for_each(|gpu| _ = summary.remove_time(gpu, Straggler, i64::MAX));
    }
    for gpu in (0..inputs.gpus.len()).filter(|gpu| inputs.gpus[*gpu].shares_card) {
        // On a shared card, this time is the other ranks' time slices.
        summary.remove_time(gpu, HeldBack, i64::MAX);
        summary.remove_time(gpu, ExposedCommunication, i64::MAX);
    }
    Stragglers { ranks, leading: leading.unwrap_or(0), reason }
}

/// How much less `rank` waits than any rank that it sends to or receives from. This identifies the
/// slowest stage of a pipeline, which waits least.
fn wait_deficit_ns(rank: &LateRank, summary: &WasteSummary) -> i64 {
    let waited_ns = |gpu: usize| summary.gpus[gpu].wasted[Straggler];
    let least_ns = rank.neighbours.iter().map(|gpu| waited_ns(*gpu)).min();
    least_ns.map_or(0, |least_ns| (least_ns - waited_ns(rank.gpu)).max(0))
}

/// The reason that explains most of the rank's `delay_ns`, if it explains at least
/// [`MIN_EXPLAINED`].
fn reason(rank: &LateRank, delay_ns: i64, inputs: &Inputs) -> Option<Reason> {
    let peers = &rank.peers;
    let idle_ns = |gpu: usize| {
        let it = &inputs.summary.gpus[gpu];
        let other_ranks_slices_ns = if inputs.gpus[gpu].shares_card { it.held_back_ns } else { 0 };
        it.span_ns - it.busy_ns - other_ranks_slices_ns
    };
    let usual_ns = total(peers.iter().map(|gpu| idle_ns(*gpu))).checked_div(peers.len() as i64)?;
    let idle_ns = idle_ns(rank.gpu) - usual_ns;
    let loads = Vec::from_iter(peers.iter().filter_map(|gpu| inputs.gpus[*gpu].load));
    let excess = inputs.gpus[rank.gpu].load.map(|load| load.excess_over(&loads));
    let Excess { more, slower, usual_ns } = excess.unwrap_or_default();
    let [more_ns, slower_ns] = [&more, &slower].map(|parts| total(parts.iter().map(|it| it.1)));
    let most_ns = idle_ns.max(more_ns).max(slower_ns);
    if ratio(most_ns, delay_ns) < MIN_EXPLAINED {
        return None;
    }
    if most_ns == idle_ns {
        return Some(Reason::Idle(idle_ns, idle_stack(rank, idle_ns, inputs)));
    }
    let parts = if most_ns == more_ns { more } else { slower };
    let names = Weights::from_iter(parts.iter().map(|&((name, _), time_ns)| (name, time_ns)));
    let stacks = Vec::from_iter(parts.iter().map(|&((_, node), time_ns)| (node, time_ns)));
    let line = by_line(&stacks, inputs.tree).first().filter(|it| it.1 > most_ns / 2).map(|it| it.0);
    let (name, _) = names.heaviest()?;
    Some(match most_ns == more_ns {
        true => Reason::MoreWork(most_ns, name, line),
        false => Reason::Slower(most_ns, name, line, ratio(most_ns, usual_ns)),
    })
}

/// Finds the line that accounts for over half of `idle_ns`, the time that `rank` idles more than
/// its peers. Returns the stack with most idle time at that line.
fn idle_stack(rank: &LateRank, idle_ns: i64, inputs: &Inputs) -> Option<Node> {
    let of = |is_wanted: &dyn Fn(usize) -> bool| {
        inputs.stack_times.stacks(|gpu, category| category == Category::Idle && is_wanted(gpu))
    };
    let own = of(&|gpu| gpu == rank.gpu);
    let usual = of(&|gpu| rank.peers.contains(&gpu));
    let usual = usual.into_iter().map(|(node, time_ns)| (node, -time_ns / rank.peers.len() as i64));
    let lines = by_line(&Vec::from_iter(own.iter().copied().chain(usual)), inputs.tree);
    let &(line, _) = lines.first().filter(|(_, time_ns)| *time_ns > idle_ns / 2)?;
    own.into_iter().map(|(node, _)| node).find(|node| inputs.tree.line(*node) == line)
}
