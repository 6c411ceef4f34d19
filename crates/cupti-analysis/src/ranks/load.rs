//! Adds up each rank's compute kernels, to distinguish a rank that has more work from one that runs
//! the same work more slowly.

use cupti_records::Kernel;
use foldhash::{HashMap, HashSet};

use crate::call_tree::Node;
use crate::units::Tally;

/// The most entries for all GPUs together. Each GPU may have at least [`MIN_ENTRIES`].
const MAX_ENTRIES: usize = 1 << 21;
const MIN_ENTRIES: usize = 64;
/// Launches whose sizes differ by less than this share do the same work.
const SAME_WORK: f64 = 0.1;

/// The index of a kernel's name, and its stack.
type Source = (usize, Node);

#[derive(Clone, Copy, Debug, Default)]
struct Amount {
    time_ns: i64,
    /// The total number of blocks, or of launches where the grid is not known.
    size: u64,
}

/// One GPU's compute kernels since it first communicated.
#[derive(Debug)]
pub(crate) struct KernelLoad {
    amounts: HashMap<Source, Amount>,
    most: usize,
}

/// How much more kernel time a GPU has than the mean of its peers. Entries can be negative.
#[derive(Debug, Default)]
pub(crate) struct Excess {
    /// From more or larger launches.
    pub more: Vec<(Source, i64)>,
    /// From launches of the same number and size.
    pub slower: Vec<(Source, i64)>,
    /// The peers' mean time in the launches of `slower`.
    pub usual_ns: i64,
}

impl KernelLoad {
    pub fn new(processes: usize) -> Self {
        Self {
            amounts: HashMap::default(),
            most: (MAX_ENTRIES / processes.max(1)).max(MIN_ENTRIES),
        }
    }

    pub fn observe(&mut self, kernel: &Kernel, source: Source) {
        if self.amounts.len() < self.most || self.amounts.contains_key(&source) {
            let amount = self.amounts.entry(source).or_default();
            amount.time_ns.tally(kernel.work.span.duration_ns());
            amount.size.tally(kernel.blocks().max(1));
        }
    }

    pub fn excess_over(&self, peers: &[&Self]) -> Excess {
        let all = peers.iter().copied().chain([self]).flat_map(|load| load.amounts.keys());
        let mut sources = Vec::from_iter(HashSet::from_iter(all.copied()));
        sources.sort_unstable();
        let mut excess = Excess::default();
        for source in sources {
            let of = |load: &Self| load.amounts.get(&source).copied().unwrap_or_default();
            let mean = |part: fn(Amount) -> f64| {
                peers.iter().map(|peer| part(of(peer))).sum::<f64>() / peers.len().max(1) as f64
            };
            let (own, usual_ns) = (of(self), mean(|it| it.time_ns as f64) as i64);
            let entry = (source, own.time_ns.saturating_sub(usual_ns));
            if (own.size as f64 / mean(|it| it.size as f64) - 1.0).abs() < SAME_WORK {
                excess.slower.push(entry);
                excess.usual_ns.tally(usual_ns);
            } else {
                excess.more.push(entry);
            }
        }
        excess
    }
}
