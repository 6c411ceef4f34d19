//! Finds the rank that keeps the others waiting, and why it is late.

use super::stack_times::{Category, by_line};
use super::{FindingKind, Inputs, WasteSummary};
use crate::blame::Weights;
use crate::call_tree::{Line, Node};
use crate::ranks::{Excess, LateRank};
use crate::units::{ratio, total};

use FindingKind::{ExposedCommunication, HeldBack, Straggler};

/// A reason is given if it explains this much of a rank's delay.
const MIN_EXPLAINED: f64 = 0.3;
/// It has to explain this much where lateness alone is no proof.
const MIN_PROOF: f64 = 0.5;
/// Some rank is always the last. Taking turns is a finding from this share of the GPUs' time.
const MIN_TURNS: f64 = 0.15;
/// The worst ranks stand out if they are late by this factor more than the next.
const LEAD: i64 = 2;

/// The ranks that are late by themselves, the worst first.
#[derive(Debug, Default)]
pub(crate) struct Culprits {
    /// Each with the delay that it causes.
    pub ranks: Vec<(LateRank, i64)>,
    /// How many of the first stand out from the rest. With 0, ranks take turns.
    pub leading: usize,
    /// Why the first is late.
    pub reason: Option<Reason>,
}

impl Culprits {
    /// The most time that mending the one late rank's reason can gain.
    pub fn most_gain_ns(&self) -> Option<i64> {
        self.reason.filter(|_| self.leading == 1).map(Reason::time_ns)
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Reason {
    /// Its GPU idles this much longer than its peers', mostly in that stack.
    Idle(i64, Option<Node>),
    /// It has this much more to compute, mostly in the kernel of that name and at that line.
    MoreWork(i64, usize, Option<Line>),
    /// Like that, for the same launches. The share is of its peers' time in them.
    Slower(i64, usize, Option<Line>, f64),
}

impl Reason {
    fn time_ns(self) -> i64 {
        let (Self::Idle(time_ns, _) | Self::MoreWork(time_ns, ..) | Self::Slower(time_ns, ..)) =
            self;
        time_ns
    }
}

/// Leaves to `straggler` only the waits that some rank causes, and gives those ranks.
pub(super) fn find(inputs: &mut Inputs) -> Culprits {
    let summary = &mut inputs.summary;
    let mut ranks = std::mem::take(&mut inputs.late_ranks);
    let leads = Vec::from_iter(ranks.iter().map(|rank| lead_ns(rank, summary)));
    // Every stage of a pipeline waits while that fills and drains.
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
        .for_each(|(gpu, _)| summary.transfer(*gpu, Straggler, ExposedCommunication, least_ns));

    let delays = ranks.iter_mut().zip(leads).map(|(rank, lead_ns)| {
        if rank.totals.own_ns < lead_ns / 2 {
            rank.peers = rank.neighbours.clone();
        }
        rank.totals.own_ns.max(lead_ns)
    });
    let delays = Vec::from_iter(delays);
    let mut ranks = Vec::from_iter(ranks.into_iter().zip(delays));
    ranks.sort_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.who.cmp(&b.0.who)));
    let worst_ns = ranks.first().map_or(0, |(_, delay_ns)| *delay_ns);
    let leading = (1..=(ranks.len() / 2).max(1))
        .take_while(|count| ranks.get(count - 1).is_some_and(|it| it.1 * LEAD > worst_ns))
        .find(|count| ranks.get(*count).is_none_or(|next| next.1 * LEAD <= ranks[count - 1].1));

    let reason = leading.and_then(|_| reason(&ranks[0].0, worst_ns, inputs));
    // Ranks on one card are late by their turns whatever they do.
    let needs_proof = inputs.may_miss_waits || inputs.gpus.iter().any(|gpu| gpu.shares_card);
    let has_proof = reason.is_some_and(|it| ratio(it.time_ns(), worst_ns) >= MIN_PROOF);
    let summary = &mut inputs.summary;
    let mean_wait_ns = summary.wasted[Straggler] / ranks.len().max(1) as i64;
    let is_explained = total(ranks.iter().map(|(_, delay_ns)| *delay_ns)) > mean_wait_ns / 2;
    if !is_explained || needs_proof && !has_proof {
        summary.excuse_stragglers();
    } else if leading.is_none() && ratio(summary.wasted[Straggler], summary.span_ns) < MIN_TURNS {
        (0..inputs.gpus.len()).for_each(|gpu| _ = summary.release(gpu, Straggler, i64::MAX));
    }
    for gpu in (0..inputs.gpus.len()).filter(|gpu| inputs.gpus[*gpu].shares_card) {
        // These are the other ranks' turns on the card.
        summary.release(gpu, HeldBack, i64::MAX);
        summary.release(gpu, ExposedCommunication, i64::MAX);
    }
    Culprits { ranks, leading: leading.unwrap_or(0), reason }
}

/// How much less a rank waits than any that it transfers with. The slowest stage of a pipeline does.
fn lead_ns(rank: &LateRank, summary: &WasteSummary) -> i64 {
    let waited_ns = |gpu: usize| summary.gpus[gpu].wasted[Straggler];
    let least_ns = rank.neighbours.iter().map(|gpu| waited_ns(*gpu)).min();
    least_ns.map_or(0, |least_ns| (least_ns - waited_ns(rank.gpu)).max(0))
}

/// What explains most of the `delay_ns` of `rank`, if anything explains much.
fn reason(rank: &LateRank, delay_ns: i64, inputs: &Inputs) -> Option<Reason> {
    let peers = &rank.peers;
    let idle_ns = |gpu: usize| {
        let it = &inputs.summary.gpus[gpu];
        let turns_ns = if inputs.gpus[gpu].shares_card { it.held_back_ns } else { 0 };
        it.span_ns - it.busy_ns - turns_ns
    };
    let usual_ns = total(peers.iter().map(|gpu| idle_ns(*gpu))).checked_div(peers.len() as i64)?;
    let idle_ns = idle_ns(rank.gpu) - usual_ns;
    let loads = Vec::from_iter(peers.iter().filter_map(|gpu| inputs.gpus[*gpu].load));
    let excess = inputs.gpus[rank.gpu].load.map(|load| load.beyond(&loads));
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

/// The heaviest stack of the line at which a rank idles longer than its peers, by over half of `idle_ns`.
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
