//! Builds a launch's `GraphRun` from the two markers (empty graphs) that ran around it, and drops
//! node records whose timestamps are unusable. `hub::graphs::choice` explains why these launches
//! exist.

use std::collections::VecDeque;
use std::mem;

use cupti_records::{GraphRun, Kind, Record, Span};
use foldhash::HashMap;

use crate::hub::GraphEvent;

/// How many recent launches are remembered. The markers of an older launch would be mistaken for
/// graph runs.
const MAX_LAUNCHES: usize = 1 << 16;
/// The most graphs whose last run is remembered.
const MAX_GRAPHS: usize = 1 << 18;

#[derive(Debug, Default)]
pub(super) struct MarkedLaunches {
    /// By correlation id.
    launches: HashMap<u32, Launch>,
    order: VecDeque<u32>,
    latest: HashMap<u32, LatestLaunch>,
    untimed_runs: u64,
    overwritten_nodes: u64,
}

/// A graph's most recent launch.
#[derive(Clone, Copy, Debug, Default)]
struct LatestLaunch {
    /// The length of its last run that CUPTI timed.
    run_ns: Option<i64>,
    end_ns: i64,
}

#[derive(Debug)]
enum Launch {
    Marked(Marked),
    Unwanted,
    Overwritten,
}

#[derive(Debug, Default)]
struct Marked {
    graph: u32,
    /// When the driver had taken the launch.
    submitted_ns: Option<i64>,
    first_marker: Option<Span>,
    is_unfinished: bool,
}

impl MarkedLaunches {
    pub(super) fn add_event(&mut self, correlation: u32, event: GraphEvent) {
        let launch = match event {
            GraphEvent::Marking(graph) => Launch::Marked(Marked { graph, ..Marked::default() }),
            GraphEvent::Unwanted => Launch::Unwanted,
            GraphEvent::Overwritten => Launch::Overwritten,
            GraphEvent::NotMarked => {
                self.launches.remove(&correlation);
                return;
            }
            GraphEvent::Untimed => return self.untimed_runs += 1,
            GraphEvent::Submitted(time_ns) => {
                if let Some(Launch::Marked(launch)) = self.launches.get_mut(&correlation) {
                    launch.submitted_ns = Some(time_ns);
                }
                return;
            }
        };
        self.launches.insert(correlation, launch);
        self.order.push_back(correlation);
        if self.order.len() > MAX_LAUNCHES {
            self.order.pop_front().map(|oldest| self.launches.remove(&oldest));
        }
    }

    /// How many records have been lost since the last call, and what they were.
    pub(super) fn take_losses(&mut self) -> [(u64, &'static str); 2] {
        [
            (mem::take(&mut self.untimed_runs), "runs of graphs that could not be timed"),
            (mem::take(&mut self.overwritten_nodes), "nodes whose times a later run overwrote"),
        ]
    }

    pub(super) fn join(&mut self, records: &mut Vec<Record>) {
        // Ids wrap, so one that is this far back would later be taken for another launch's.
        let newest = records.iter().filter_map(Record::work).map(|it| it.origin.correlation as u32);
        let newest = newest.rev().find(|id| *id != 0);
        let is_old = |id: &mut u32| newest.is_some_and(|it| it.wrapping_sub(*id) as i32 > 1 << 30);
        while let Some(oldest) = self.order.pop_front_if(is_old) {
            self.launches.remove(&oldest);
        }
        if !self.launches.is_empty() {
            records.retain_mut(|record| self.keeps(record) && self.remember(record));
        }
    }

    /// Updates `latest` from a graph run or node that is being kept. Always returns `true`.
    fn remember(&mut self, record: &Record) -> bool {
        let run = if let Record::GraphRun(run) = record { Some(run.graph) } else { None };
        if let Some(work) = record.work()
            && let Some(graph) = run.or(work.graph.map(|node| node.graph))
        {
            if self.latest.len() >= MAX_GRAPHS {
                self.latest.clear();
            }
            let latest = self.latest.entry(graph).or_default();
            latest.end_ns = latest.end_ns.max(work.span.end_ns());
            if run.is_some() && !self.launches.contains_key(&(work.origin.correlation as u32)) {
                latest.run_ns = Some(work.span.duration_ns());
            }
        }
        true
    }

    fn keeps(&mut self, record: &mut Record) -> bool {
        let correlation = record.origin().map_or(0, |origin| origin.correlation as u32);
        let is_node = record.work().is_some_and(|work| work.graph.is_some())
            || matches!(record, Record::Unfinished(work) if work.kind != Kind::GraphRun);
        match (record, self.launches.get_mut(&correlation)) {
            (Record::GraphRun(marker), Some(Launch::Marked(it))) if marker.graph != it.graph => {
                it.add_marker(marker, self.latest.get(&it.graph).copied().unwrap_or_default())
            }
            // Work that has not begun has no times to lose, and may be what hangs.
            (Record::Unfinished(_), Some(Launch::Overwritten)) => true,
            (_, Some(launch)) if is_node => {
                self.overwritten_nodes += u64::from(matches!(launch, Launch::Overwritten));
                false
            }
            // Either marker may be unfinished. The launch gets one unfinished record in all.
            (Record::Unfinished(_), Some(Launch::Marked(it))) => {
                !mem::replace(&mut it.is_unfinished, true)
            }
            _ => true,
        }
    }
}

impl Marked {
    /// Stores the first marker to arrive and returns `false`. Rewrites the second into the launch's
    /// run and returns `true`.
    ///
    /// The run ends when the later marker starts. Its start is estimated as its end minus the
    /// duration of the graph's last timed run, within these bounds:
    ///
    /// - It is not before the earlier marker ends. On a busy stream, that is exactly when it
    ///   starts.
    /// - It is not before the graph's previous launch ends, which may have been on another stream.
    /// - It is not after `submitted_ns`, unless the bounds above are later. On an idle stream the
    ///   first marker runs at once, and the graph starts when the driver sends it, during the
    ///   launch call.
    fn add_marker(&mut self, marker: &mut GraphRun, latest: LatestLaunch) -> bool {
        let own = marker.work.span;
        let Some(other) = self.first_marker.replace(own) else { return false };
        let end_ns = own.start_ns().max(other.start_ns());
        let before_ns = Some(latest.end_ns).filter(|it| *it < end_ns).unwrap_or(0);
        let earliest_ns = own.end_ns().min(other.end_ns()).max(before_ns).min(end_ns);
        let latest_ns = self.submitted_ns.unwrap_or(0).clamp(earliest_ns, end_ns);
        let start_ns =
            latest.run_ns.map_or(latest_ns, |it| (end_ns - it).clamp(earliest_ns, latest_ns));
        (marker.graph, marker.work.span) = (self.graph, Span::between(start_ns, end_ns));
        true
    }
}

#[cfg(test)]
mod tests {
    use cupti_records::{Memset, ProcessId, Unfinished, Work};

    use super::*;

    const GRAPH: u32 = 5;
    const MARKER: u32 = 9;

    fn work(correlation: u64, start_ns: i64, end_ns: i64) -> Work {
        let mut work = Work::new(ProcessId(1), Span::between(start_ns, end_ns));
        work.origin.correlation = correlation;
        work
    }

    fn run(correlation: u64, graph: u32, start_ns: i64, end_ns: i64) -> Record {
        GraphRun::new(work(correlation, start_ns, end_ns), graph).into()
    }

    fn joined(submitted_ns: i64, mut records: Vec<Record>) -> Vec<Record> {
        let mut marked = MarkedLaunches::default();
        marked.add_event(2, GraphEvent::Marking(GRAPH));
        marked.add_event(2, GraphEvent::Submitted(submitted_ns));
        marked.join(&mut records);
        records
    }

    #[test]
    fn on_a_busy_stream_the_run_fills_the_time_between_its_markers() {
        let mut fill = work(2, 1100, 1200);
        fill.graph = Some(cupti_records::GraphNode { graph: GRAPH, node: 1 });
        let (before, fill) = (run(1, GRAPH, 500, 1000), Memset::new(fill, 8).into());
        let markers = [run(2, MARKER, 1000, 1001), run(2, MARKER, 1900, 1901)];
        for order in [[0, 1], [1, 0]] {
            let mut records = vec![before.clone(), Record::clone(&fill)];
            records.extend(order.map(|index| markers[index].clone()));
            assert_eq!(joined(600, records), [before.clone(), run(2, GRAPH, 1001, 1900)]);
        }
    }

    #[test]
    fn on_an_idle_stream_the_run_begins_during_its_launch() {
        for (usual_ns, start_ns) in [(800, 1100), (100, 1150), (2000, 1001)] {
            let before = run(1, GRAPH, 1, 1 + usual_ns);
            let records = vec![before, run(2, MARKER, 1000, 1001), run(2, MARKER, 1900, 1901)];
            assert_eq!(joined(1150, records)[1], run(2, GRAPH, start_ns, 1900));
        }
    }

    #[test]
    fn a_run_begins_after_its_graphs_last_one_on_another_stream() {
        let markers = [run(2, MARKER, 1000, 1001), run(2, MARKER, 3000, 3001)];
        let records = [&[run(1, GRAPH, 900, 2000)][..], &markers].concat();
        assert_eq!(joined(1050, records)[1], run(2, GRAPH, 2000, 3000));
    }

    #[test]
    fn a_launch_that_was_traced_after_all_keeps_its_own_run() {
        let own = run(2, GRAPH, 1100, 1900);
        assert_eq!(joined(0, vec![run(2, MARKER, 1000, 1001), own.clone()]), [own]);
    }

    #[test]
    fn a_launch_that_hangs_is_one_unfinished_run() {
        let mut unfinished = Unfinished::new(ProcessId(1), 9, Kind::GraphRun);
        unfinished.origin.correlation = 2;
        let unfinished = Record::from(unfinished);
        for first in [run(2, MARKER, 1000, 1001), unfinished.clone()] {
            assert_eq!(
                joined(5, vec![first, unfinished.clone()]),
                std::slice::from_ref(&unfinished)
            );
        }
    }
}
