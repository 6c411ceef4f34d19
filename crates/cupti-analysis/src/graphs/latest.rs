//! A map from each CUDA graph to a value that describes its latest sampled launch.

use cupti_records::{ProcessId, Record, Work};
use indexmap::IndexMap;

use super::is_preview;

/// The limit on graphs. When it is reached, the map is cleared, and each graph returns with its
/// next sample.
const MAX_GRAPHS: usize = 1 << 14;

/// The id of the graph, if `record` is a run of a graph whose launches are sampled.
#[inline]
pub(crate) fn sampled_graph(record: &Record) -> Option<u32> {
    match record {
        Record::GraphRun(run) => run.sampled_share.map(|_| run.graph),
        _ => None,
    }
}

/// A sample's correlation id, and whether it is a preview.
type Launch = (u64, bool);

#[derive(Clone, Debug)]
pub(crate) struct LatestSamples<T> {
    samples: IndexMap<(ProcessId, u32), (Launch, T), foldhash::fast::RandomState>,
}

impl<T> Default for LatestSamples<T> {
    fn default() -> Self {
        Self { samples: IndexMap::default() }
    }
}

impl<T: Default> LatestSamples<T> {
    /// The value for the graph that `work` is a node of, and whether `work` is the first node of a
    /// new sample.
    #[inline]
    pub fn of_node(&mut self, work: &Work) -> Option<(&mut T, bool)> {
        let (graph, launch) = (work.graph?.graph, (work.origin.correlation, is_preview(work)));
        if self.is_full_for(work) {
            self.samples.clear();
        }
        let (known, sample) = self.samples.entry((work.process, graph)).or_default();
        Some((sample, std::mem::replace(known, launch) != launch))
    }

    /// Whether [`Self::of_node`] will forget all other graphs.
    #[inline]
    pub fn is_full_for(&self, work: &Work) -> bool {
        let is_new = |graph| !self.samples.contains_key(&(work.process, graph));
        self.samples.len() >= MAX_GRAPHS && work.graph.is_some_and(|node| is_new(node.graph))
    }

    #[inline]
    pub fn get(&mut self, process: ProcessId, graph: u32) -> Option<&mut T> {
        self.samples.get_mut(&(process, graph)).map(|(_, sample)| sample)
    }

    /// Empties the map, and returns its values.
    pub fn take(&mut self) -> impl Iterator<Item = T> + use<T> {
        std::mem::take(&mut self.samples).into_values().map(|(_, sample)| sample)
    }
}
