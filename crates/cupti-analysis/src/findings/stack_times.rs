//! Counts each finding's wasted time by call stack, so that a finding can name a line.
//!
//! Start-up has to be left out, but only at the end of the trace is it known which long gap ended
//! it. So time is counted separately for each *period*: the time from one long gap of a GPU to the
//! next. The periods of start-up are then dropped.

use foldhash::HashMap;

use super::FindingKind;
use crate::blame::{Blame, Pools, Weights};
use crate::call_tree::{CallTree, Line, Node};
use crate::units::{Tally, ratio, total};

/// Once there are this many entries, period numbers are rounded down to powers of two, to save
/// memory. Some time after start-up may then be dropped too, but start-up is never counted.
const MAX_EXACT: usize = 1 << 17;
const MAX_ENTRIES: usize = 1 << 20;

/// What an amount of time is counted as.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Category {
    /// The time that a finding wastes.
    Wasted(FindingKind),
    /// The idle time that a finding's blocking calls are blamed for, by the stack that the host was
    /// in after the call returned.
    AfterBlockingCall(FindingKind),
    /// Idle time, as the `lines` view divides it.
    Idle,
    /// The part of `unfused` that is attention.
    Attention,
    /// Chains of unfused kernels outside the function that the finding is about.
    OtherChains,
}

/// A GPU's index, and the index of its current period.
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

    /// Adds up each GPU's entries from its period in `first_periods` onwards.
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
    /// The time of each stack, over the GPUs and categories for which `counts` returns true.
    pub fn stacks(&self, counts: impl Fn(usize, Category) -> bool) -> Vec<(Node, i64)> {
        let entries = self.0.iter().filter(|(gpu, category, ..)| counts(*gpu, *category));
        Weights::from_iter(entries.map(|&(_, _, node, time_ns)| (node, time_ns))).ranked()
    }

    /// The time of each stack in one category, over all GPUs.
    pub fn of(&self, category: Category) -> Vec<(Node, i64)> {
        self.stacks(|_, it| it == category)
    }

    /// Moves the entries for which `moves` returns true to the category `to`. Returns how much time
    /// left each GPU and category.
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

    /// Subtracts `time_ns` from one category of one GPU, spread over its stacks in proportion to
    /// their time.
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
