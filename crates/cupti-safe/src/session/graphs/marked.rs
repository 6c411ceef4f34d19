//! Makes the run of an untraced launch from the two markers around it.

use std::collections::VecDeque;

use cupti_records::{GraphRun, Kind, Record, Span};
use foldhash::HashMap;

/// The newest marked launches. The markers of an older one would pass as runs of their own.
const MAX_LAUNCHES: usize = 1 << 14;
/// The most graphs whose last run is remembered.
const MAX_GRAPHS: usize = 1 << 18;

#[derive(Debug, Default)]
pub(super) struct MarkedLaunches {
    launches: HashMap<u32, Marked>,
    order: VecDeque<u32>,
    last_run_ns: HashMap<u32, i64>,
}

#[derive(Debug)]
struct Marked {
    graph: u32,
    /// When the driver had taken the launch.
    submitted_ns: Option<i64>,
    first_marker: Option<Span>,
    is_unfinished: bool,
}

impl MarkedLaunches {
    pub(super) fn add(&mut self, correlation: u32, graph: u32) {
        let launch = Marked { graph, submitted_ns: None, first_marker: None, is_unfinished: false };
        self.launches.insert(correlation, launch);
        self.order.push_back(correlation);
        if self.order.len() > MAX_LAUNCHES {
            self.order.pop_front().map(|oldest| self.launches.remove(&oldest));
        }
    }

    pub(super) fn submitted(&mut self, correlation: u32, time_ns: i64) {
        self.launches.entry(correlation).and_modify(|it| it.submitted_ns = Some(time_ns));
    }

    pub(super) fn join(&mut self, records: &mut Vec<Record>) {
        if !self.launches.is_empty() {
            records.retain_mut(|record| self.keeps(record));
        }
    }

    fn keeps(&mut self, record: &mut Record) -> bool {
        let correlation = record.origin().map_or(0, |origin| origin.correlation as u32);
        let is_node = record.work().is_some_and(|work| work.graph.is_some());
        match (record, self.launches.get_mut(&correlation)) {
            (Record::GraphRun(marker), Some(launch)) if marker.graph != launch.graph => {
                let usual_ns = self.last_run_ns.get(&launch.graph).copied();
                launch.takes_marker(marker, usual_ns)
            }
            (Record::GraphRun(run), _) => {
                if self.last_run_ns.len() >= MAX_GRAPHS {
                    self.last_run_ns.clear();
                }
                self.last_run_ns.insert(run.graph, run.work.span.duration_ns());
                true
            }
            // One unfinished run stands for the launch, be it either marker or a node.
            (Record::Unfinished(work), Some(launch)) => {
                (work.kind, work.name) = (Kind::GraphRun, None);
                !std::mem::replace(&mut launch.is_unfinished, true)
            }
            // CUPTI still traces a graph's copies and fills, and the run covers them.
            (_, Some(_)) => !is_node,
            _ => true,
        }
    }
}

impl Marked {
    /// Makes the second marker that comes into the run, and says whether this is it.
    ///
    /// On a busy stream the run begins as the first marker ends. On an idle one that marker runs at
    /// once, and the graph only when the driver has sent it, some time before `submitted_ns`. Within
    /// those bounds the run is taken to be as long as the graph's last.
    fn takes_marker(&mut self, marker: &mut GraphRun, usual_ns: Option<i64>) -> bool {
        let own = marker.work.span;
        let Some(other) = self.first_marker.replace(own) else { return false };
        let end_ns = own.start_ns().max(other.start_ns());
        let earliest_ns = own.end_ns().min(other.end_ns()).min(end_ns);
        let latest_ns = self.submitted_ns.unwrap_or(0).clamp(earliest_ns, end_ns);
        let start_ns = usual_ns.map_or(latest_ns, |it| (end_ns - it).clamp(earliest_ns, latest_ns));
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
        marked.add(2, GRAPH);
        marked.submitted(2, submitted_ns);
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
