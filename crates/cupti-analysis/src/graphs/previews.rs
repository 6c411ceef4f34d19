//! Supplies a sampled graph's nodes before its first run, for a selection that begins between two
//! samples.
//!
//! A run is counted as a repeat of the latest sample, but the first runs of such a selection have
//! no sample before them. This source reads ahead to the next sample, and inserts copies of its
//! nodes before the run. These copies are *previews*. They have a weight that no real record has,
//! and they never count as GPU work.

use std::collections::VecDeque;

use cupti_records::{Batch, Excerpt, ProcessId, Record, Source, StreamError, Work};
use foldhash::HashMap;

use super::sampled_graph;

/// How many records are read ahead to find a sample. About 50 MiB.
const MAX_AHEAD: usize = 1 << 17;
const MAX_GRAPHS: usize = 1 << 18;
const PREVIEW: f32 = f32::MIN;

type Graph = (ProcessId, u32);

#[inline]
pub(crate) fn is_preview(work: &Work) -> bool {
    work.weight == PREVIEW && work.graph.is_some()
}

/// `None` unless the record is a graph's node.
pub(crate) fn as_preview(record: &Record) -> Option<Record> {
    record.work()?.graph?;
    let mut preview = record.clone();
    preview.work_mut()?.weight = PREVIEW;
    Some(preview)
}

/// An ordered source, with previews in front of each sampled run that has no whole sample before it.
#[derive(Debug)]
pub(crate) struct WithPreviews<S> {
    source: S,
    ahead: VecDeque<Batch>,
    has_ended: bool,
    known: HashMap<Graph, Known>,
    first_work_ns: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Known {
    /// The nodes of one launch have been seen. If it was launched before the first selected work
    /// (`is_early`), the selection may have cut off its first nodes.
    FirstSample { correlation: u64, is_early: bool },
    /// Only a sample that may be cut off has been seen, and no preview was found. It cannot be used
    /// for any run.
    CutSample,
    /// A usable sample or preview has been seen.
    Enough,
}

impl<S: Source> WithPreviews<S> {
    pub fn new(source: S) -> Self {
        Self {
            source,
            ahead: VecDeque::new(),
            has_ended: false,
            known: HashMap::default(),
            first_work_ns: None,
        }
    }

    fn read(&mut self) -> Result<Option<Batch>, StreamError> {
        let batch = if self.has_ended { None } else { self.source.next_batch()? };
        self.has_ended = batch.is_none();
        Ok(batch)
    }

    /// Updates what is known of the graph of `record`. If `record` is a run with no usable sample
    /// before it, returns its graph and what was known.
    #[inline]
    fn follow(&mut self, record: &Record) -> Option<(Graph, Known)> {
        let work = record.work()?;
        let first_work_ns = *self.first_work_ns.get_or_insert(work.span.start_ns());
        let run = sampled_graph(record);
        let graph = (work.process, run.or(work.graph.map(|node| node.graph))?);
        if self.known.len() >= MAX_GRAPHS {
            self.known.clear();
        }
        let is_early =
            run.is_none() && work.origin.launch.is_none_or(|it| it.time_ns < first_work_ns);
        let first = Known::FirstSample { correlation: work.origin.correlation, is_early };
        let known = self.known.entry(graph).or_insert(first);
        let before = *known;
        let stays = if run.is_some() { Known::CutSample } else { first };
        if before != stays {
            *known = Known::Enough;
        }
        (run.is_some() && before != Known::Enough).then_some((graph, before))
    }

    /// Previews of the nodes of the next sample of `graph`, searching `rest` and then later
    /// batches. Returns none unless another launch of the graph follows, which shows that the
    /// sample is complete.
    fn next_sample(&mut self, graph: Graph, rest: &[Record]) -> Result<Vec<Record>, StreamError> {
        let mut nodes = Vec::<Record>::new();
        let mut is_whole_after = |record: &Record| {
            let Some(work) = record.work().filter(|work| work.process == graph.0) else {
                return false;
            };
            let is_node = work.graph.is_some_and(|node| node.graph == graph.1);
            let first = nodes.first().and_then(Record::origin).map(|origin| origin.correlation);
            if is_node && first.is_none_or(|it| it == work.origin.correlation) {
                nodes.extend(as_preview(record));
                return false;
            }
            first.is_some() && (is_node || sampled_graph(record) == Some(graph.1))
        };
        let (mut is_whole, mut index, mut seen) = (rest.iter().any(&mut is_whole_after), 0, 0);
        while !is_whole && seen < MAX_AHEAD {
            if index == self.ahead.len() {
                let Some(batch) = self.read()? else { break };
                self.ahead.push_back(batch);
            }
            is_whole = self.ahead[index].records.iter().any(&mut is_whole_after);
            (seen, index) = (seen + self.ahead[index].records.len().max(1), index + 1);
        }
        Ok(if is_whole { nodes } else { Vec::new() })
    }
}

impl<S: Source> Source for WithPreviews<S> {
    fn next_batch(&mut self) -> Result<Option<Batch>, StreamError> {
        let Some(mut batch) =
            self.ahead.pop_front().map_or_else(|| self.read(), |it| Ok(Some(it)))?
        else {
            return Ok(None);
        };
        let mut index = 0;
        while let Some(record) = batch.records.get(index) {
            if let Some((graph, known)) = self.follow(record) {
                let previews = match known {
                    Known::CutSample => Vec::new(),
                    _ => self.next_sample(graph, &batch.records[index..])?,
                };
                let may_be_cut =
                    matches!(known, Known::CutSample | Known::FirstSample { is_early: true, .. })
                        && self.source.excerpt().is_some_and(|it| it.starts_late);
                if let Record::GraphRun(run) = &mut batch.records[index]
                    && may_be_cut
                    && previews.is_empty()
                {
                    run.sampled_share = None;
                    self.known.insert(graph, Known::CutSample);
                }
                let count = previews.len();
                batch.records.splice(index..index, previews);
                index += count;
            }
            index += 1;
        }
        Ok(Some(batch))
    }

    fn excerpt(&self) -> Option<Excerpt> {
        self.source.excerpt()
    }
}
