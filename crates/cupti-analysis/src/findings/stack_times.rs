//! Which stacks each finding's time belongs to.
//!
//! Start-up is left out, and it is known only at the end which of a GPU's pauses ends it. So time is
//! kept by period, which is the number of pauses that the GPU had made before.

use foldhash::HashMap;

use super::FindingKind;
use crate::blame::{Blame, Pools, Weights};
use crate::call_tree::{CallTree, Line, Node};
use crate::units::{Tally, ratio, total};

/// From this many entries on, periods are rounded down to powers of two. Some time after start-up
/// may then be left out too, but no start-up is counted.
const MAX_EXACT: usize = 1 << 17;
const MAX_ENTRIES: usize = 1 << 20;

/// What some time is counted for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Category {
    /// The time at stake in a finding.
    Wasted(FindingKind),
    /// What the host ran in the gaps that a finding's blocking calls are blamed for.
    Afterwards(FindingKind),
    /// Idle time, as the `lines` view divides it.
    Idle,
    /// The part of `unfused` that is attention.
    Attention,
    /// Chains of unfused kernels outside the function that the finding is about.
    OtherChains,
}

/// A GPU's index, and its period.
pub(crate) type GpuPeriod = (u32, u32);

#[derive(Debug, Default)]
pub(crate) struct StackTimeCounter(HashMap<(GpuPeriod, Category, Blame), i64>);

impl StackTimeCounter {
    #[inline]
    pub fn add_time(
        &mut self,
        (gpu, period): GpuPeriod,
        category: Category,
        blame: Blame,
        time_ns: i64,
    ) {
        let rounded = || period.checked_ilog2().map_or(0, |log| 1 << log);
        let key =
            ((gpu, if self.0.len() < MAX_EXACT { period } else { rounded() }), category, blame);
        if self.0.len() < MAX_ENTRIES || self.0.contains_key(&key) {
            self.0.entry(key).or_default().tally(time_ns);
        }
    }

    /// The entries from each GPU's period in `first_periods` on.
    pub fn close(&self, first_periods: &[usize], pools: &Pools) -> StackTimes {
        let mut totals: HashMap<_, i64> = HashMap::default();
        for (&((gpu, period), category, blame), &time_ns) in &self.0 {
            if period as usize >= first_periods[gpu as usize] {
                totals.entry((gpu as usize, category, blame)).or_default().tally(time_ns);
            }
        }
        let mut entries = Vec::new();
        for ((gpu, category, blame), time_ns) in totals {
            pools.divide(blame, time_ns, |node, time_ns| {
                entries.push((gpu, category, node, time_ns))
            });
        }
        StackTimes(entries)
    }
}

/// The time of each GPU, topic and stack after start-up.
#[derive(Debug)]
pub(crate) struct StackTimes(Vec<(usize, Category, Node, i64)>);

impl StackTimes {
    /// The time of each stack, on the GPUs and for the topics that `counts`.
    pub fn stacks(&self, counts: impl Fn(usize, Category) -> bool) -> Vec<(Node, i64)> {
        let entries = self.0.iter().filter(|(gpu, category, ..)| counts(*gpu, *category));
        Weights::from_iter(entries.map(|&(_, _, node, time_ns)| (node, time_ns))).ranked()
    }

    /// The time of each stack for one topic, on all GPUs.
    pub fn of(&self, category: Category) -> Vec<(Node, i64)> {
        self.stacks(|_, it| it == category)
    }

    /// Gives `to` the time of the stacks that `moves` chooses. Says how much left each GPU's topics.
    pub fn move_to(
        &mut self,
        to: Category,
        mut moves: impl FnMut(Category, Node) -> bool,
    ) -> Vec<(usize, Category, i64)> {
        let mut moved: HashMap<_, i64> = HashMap::default();
        for (gpu, category, _, time_ns) in self.0.iter_mut().filter(|it| moves(it.1, it.2)) {
            moved.entry((*gpu, std::mem::replace(category, to))).or_default().tally(*time_ns);
        }
        moved.into_iter().map(|((gpu, category), time_ns)| (gpu, category, time_ns)).collect()
    }

    /// Takes `time_ns` from the stacks of a GPU's topic, in proportion to what they have.
    pub fn take(&mut self, gpu: usize, category: Category, time_ns: i64) {
        let all_ns =
            total(self.0.iter().filter(|it| (it.0, it.1) == (gpu, category)).map(|it| it.3));
        let left = 1.0 - ratio(time_ns, all_ns).min(1.0);
        for entry in self.0.iter_mut().filter(|it| (it.0, it.1) == (gpu, category)) {
            entry.3 = (entry.3 as f64 * left) as i64;
        }
    }
}

/// The time of each line among `stacks`, the most first.
pub(super) fn by_line(stacks: &[(Node, i64)], tree: &CallTree) -> Vec<(Line, i64)> {
    let lines = stacks.iter().map(|&(node, time_ns)| (tree.line(node), time_ns));
    Weights::from_iter(lines.filter(|(line, _)| *line != Line::default())).ranked()
}
