//! Where the threads of a killed or still running process were last seen.

use std::collections::BTreeMap;

use cupti_records::{Catalog, Ending, HostSample, ProcessEnd, ProcessId, StackId, ThreadId};

use crate::UnfinishedRow;
use crate::call_tree::{Line, Location, Stacks};

const MAX_THREADS: usize = 1024;
/// A thread counts as ended if it was last seen this long before another thread of its process.
/// Samples are sent at least once a second, so the last sample of a killed thread can be up to a
/// second old.
const ENDED_NS: i64 = 1_500_000_000;

#[derive(Debug, Default)]
struct Process {
    ending: Option<Ending>,
    threads: BTreeMap<ThreadId, (i64, StackId)>,
}

impl Process {
    fn ended_cleanly(&self) -> bool {
        matches!(self.ending, Some(Ending::Exited | Ending::Stopped))
    }
}

#[derive(Debug, Default)]
pub(crate) struct LastSeen(BTreeMap<ProcessId, Process>);

impl LastSeen {
    /// Takes samples in any order.
    pub fn observe_sample(&mut self, sample: &HostSample) {
        let threads = &mut self.0.entry(sample.process).or_default().threads;
        let seen = (sample.span.end_ns(), sample.stack);
        threads.entry(sample.thread).and_modify(|last| *last = seen.max(*last)).or_insert(seen);
        if threads.len() > MAX_THREADS {
            let oldest = threads.iter().min_by_key(|(_, last)| **last).map(|(thread, _)| *thread);
            oldest.and_then(|thread| threads.remove(&thread));
        }
    }

    pub fn observe_end(&mut self, end: &ProcessEnd) {
        if let Some(process) = self.0.get_mut(&end.process) {
            process.ending = Some(end.ending);
            if process.ended_cleanly() {
                process.threads.clear();
            }
        }
    }

    /// A row for the threads of each process that were in one stack. The user's code comes first.
    pub fn rows(&self, catalog: &Catalog, stacks: &mut Stacks) -> Vec<UnfinishedRow> {
        let mut rows = Vec::new();
        for (&id, Process { ending, threads }) in
            self.0.iter().filter(|(_, it)| !it.ended_cleanly())
        {
            let process = catalog.process(id);
            // Other tools' traces do not say when a process ends.
            let tracer = process.and_then(|it| it.tracer.as_deref());
            if ending.is_none() && !crate::tracer::is_ours(tracer) {
                continue;
            }
            let latest_ns = threads.values().map(|(seen_ns, _)| *seen_ns).max().unwrap_or(0);
            let mut alike = BTreeMap::new();
            for (thread, &(seen_ns, stack)) in threads {
                if latest_ns - seen_ns <= ENDED_NS {
                    alike.entry(stacks.node(Some(stack))).or_insert((*thread, seen_ns, 0)).2 += 1;
                }
            }
            for (node, (thread, seen_ns, count)) in alike {
                let (tree, user_line) = (&stacks.tree, stacks.tree.line(node));
                let Location { file, line, function } = tree.location(user_line);
                let innermost = tree.frames(node).next().map(|(_, frame)| Location::of(frame));
                let innermost = innermost.unwrap_or_default();
                let row = UnfinishedRow {
                    rank: process.and_then(|it| it.rank),
                    pid: process.map(|it| it.pid),
                    device: None,
                    stream: None,
                    count,
                    kind: UnfinishedRow::THREAD,
                    range: None,
                    name: innermost.function,
                    launch_ns: None,
                    file,
                    line,
                    function,
                    source: tree.source(user_line),
                    thread: Some(thread.0),
                    last_seen_ns: Some(seen_ns),
                    innermost_file: innermost.file,
                    innermost_line: innermost.line,
                };
                rows.push((user_line == Line::default(), row));
            }
        }
        rows.sort_by_key(|(is_library, row)| (*is_library, row.rank, row.pid, row.thread));
        rows.into_iter().map(|(_, row)| row).collect()
    }
}
