//! The second pass over a run, which adds up its times by step. The first pass has found the steps.

use std::collections::BTreeMap;

use cupti_records::select::StepCounter;
use cupti_records::{Kind, Kinds, Name, Needs, Process, ProcessId, Range, RangeKind, Record};
use cupti_records::{Source, Span, StreamError, Work};

use super::Subject;
use super::first_pass::FirstPass;
use super::line_times::{LineReader, Lines};
use super::profile::{Key, Worker};
use super::sampled::{self, Graphs, Sample, WorkTotal};
use super::series::{ByItem, GPU_SPREAD, HOST_SPREAD, Item, Sum, Totals, Variances};
use super::signature::Family;
use super::stack_times::{LeafReader, Leaves};
use super::steps::{Launch, Place, Sorter, Timeline};
use crate::StepRow;
use crate::graphs::{LatestSamples, WithPreviews, is_preview, sampled_graph};
use crate::groups::{Groups, others};
use crate::pass::{IdlePart, Options, follow_idle_time};
use crate::range_tree::{Node, RangeTree};
use crate::reorder::Reordered;

pub(super) struct Times {
    pub names: Vec<(Key, bool)>,
    pub whole: ByItem<Sum>,
    pub workers: Vec<Worker>,
    pub lines: Option<Lines>,
    pub leaves: Option<Leaves>,
    pub graphs: Graphs,
}

#[derive(Debug, Default)]
struct Named {
    family: Option<Family>,
    communicates: bool,
}

/// The sums that each time is added to: one for the whole run, and one for a step of its process.
#[derive(Default)]
struct Sums {
    whole: ByItem<Sum>,
    sorters: BTreeMap<ProcessId, Sorter>,
}

impl Sums {
    fn sorter(&mut self, process: ProcessId) -> &mut Sorter {
        self.sorters.entry(process).or_insert_with(|| Sorter::new(Timeline::default()))
    }

    fn add(&mut self, process: ProcessId, place: Place, item: Item, sum: Sum) {
        self.whole.entry(item).or_default().add(sum);
        self.sorter(process).add(place, item, sum);
    }
}

pub(super) struct Reader<'a> {
    first_pass: &'a mut FirstPass,
    names: Groups<Key, Named>,
    sums: Sums,
    /// The index of each range's name, or `None` if an enclosing range has the same name.
    ranges: RangeTree<Option<usize>>,
    /// The end of the latest work on each device of each process.
    busy_until_ns: BTreeMap<(ProcessId, u32), i64>,
    step_counter: StepCounter,
    variances: Variances,
    lines: LineReader,
    leaves: Option<LeafReader>,
    samples: LatestSamples<Sample>,
    /// Whether the selection keeps only some nodes of a graph.
    selects_nodes: bool,
    graphs: Graphs,
}

impl<'a> Reader<'a> {
    pub fn new(first_pass: &'a mut FirstPass, steps: &[StepRow], options: &Options) -> Self {
        let mut rows = BTreeMap::<ProcessId, Vec<&StepRow>>::new();
        steps.iter().for_each(|row| rows.entry(ProcessId(row.process_id)).or_default().push(row));
        rows.retain(|_, rows| rows.iter().any(|row| row.gpu_busy_ns > 0));
        // Ignore inferred steps of a single kernel. More launches of it could equally be more steps
        // or more work per step.
        rows.retain(|_, rows| !rows.iter().all(|row| row.inferred && row.kernels == 1));
        let sorters = rows.into_iter().map(|(process, mut rows)| {
            rows.sort_by_key(|row| row.start_ns);
            let is_interrupted = |span: Span| {
                let times = (process, span.start_ns())..(process, span.end_ns());
                first_pass.interruptions.range(times).next().is_some()
            };
            (process, Sorter::new(Timeline::new(&rows, is_interrupted)))
        });
        Self {
            sums: Sums { sorters: sorters.collect(), ..Sums::default() },
            first_pass,
            names: Groups::default(),
            ranges: RangeTree::default(),
            busy_until_ns: BTreeMap::new(),
            step_counter: StepCounter::default(),
            variances: Variances::default(),
            lines: LineReader::default(),
            leaves: options.keeps_stacks.then(LeafReader::default),
            samples: LatestSamples::default(),
            selects_nodes: options.selects_nodes,
            graphs: Graphs::default(),
        }
    }

    pub fn read(mut self, mut source: impl Source) -> Result<Times, StreamError> {
        let blamed = if self.first_pass.has_stacks {
            Some(follow_idle_time(source, |record, parts| {
                self.take(record);
                parts.iter().for_each(|part| self.take_idle_time(part));
            })?)
        } else {
            let mut needs = Needs::only(Kinds::GPU_WORK.union(Kinds::of(&[Kind::Range])));
            (needs.origins, needs.shapes) = (true, true);
            source.narrow(&needs);
            let mut source = WithPreviews::new(Reordered::new(source));
            while let Some(batch) = source.next_batch()? {
                batch.records.iter().for_each(|record| self.take(record));
            }
            None
        };

        let Sums { mut whole, sorters } = self.sums;
        let workers = sorters.into_iter().map(|(id, sorter)| {
            let process = self.first_pass.processes.get(&id).cloned();
            let process = process.unwrap_or_else(|| Process::new(id, "", 0, 0));
            Worker { process, steps: sorter.finish() }
        });
        let mut workers = Vec::from_iter(workers);
        workers.retain(|it| it.steps.totals.work.count + it.steps.totals.communication.count > 0.0);
        workers.sort_by_key(|it| (it.process.rank, it.process.start_ns));
        let lines = blamed.map(|(tree, pools)| {
            let kinds = workers.iter_mut().flat_map(|worker| &mut worker.steps.kinds);
            self.lines.finish((&tree, &pools), &mut whole, kinds.map(|kind| &mut kind.items))
        });
        let names = self.names.iter().map(|(key, it)| (key.clone(), it.communicates)).collect();
        let leaves = self.leaves.map(LeafReader::finish);
        Ok(Times { names, whole, workers, lines, leaves, graphs: self.graphs })
    }

    fn index(&mut self, subject: Subject, name: impl Into<Name>) -> usize {
        self.names.index_of(&(subject, name.into()), || (subject, others()))
    }

    fn take(&mut self, record: &Record) {
        if let Some((run, graph)) = record.work().zip(sampled_graph(record))
            && (self.take_sampled_run(run, graph) || self.selects_nodes)
        {
            return;
        }
        let (index, size) = match record {
            Record::Range(range) => return self.take_range(range),
            Record::Kernel(it) => (self.index(Subject::Kernel, &it.name), it.total_threads()),
            Record::Memcpy(it) => {
                (self.index(Subject::Transfer, format!("memcpy {}", it.direction)), it.bytes)
            }
            Record::Memset(it) => (self.index(Subject::Transfer, "memset"), it.bytes),
            // A graph's id differs from run to run.
            Record::GraphRun(it) => {
                (self.index(Subject::Kernel, "(whole graphs)"), it.graph.into())
            }
            _ => {
                self.leaves.iter_mut().for_each(|leaves| leaves.observe(record));
                return self.lines.observe(record);
            }
        };
        record.work().into_iter().for_each(|work| self.take_work(record, work, index, size));
    }

    fn take_work(&mut self, record: &Record, work: &Work, index: usize, size: u64) {
        let (process, ns) = (work.process, work.span.duration_ns() as f64);
        let own = Sum::one(ns, self.variances.next((process, index, size), ns, GPU_SPREAD));
        let (threads, graph, exchange_ns) = match record {
            Record::Kernel(kernel) => (size, None, self.first_pass.collectives.exchange_ns(kernel)),
            Record::GraphRun(run) => (0, Some(run.graph), None),
            _ => (0, None, None),
        };
        let name = &self.names.key(index).1;
        let line =
            self.first_pass.has_stacks.then(|| self.lines.line_of_work(work.origin.stack, name));
        let is_kernel = matches!(record, Record::Kernel(_));
        let key = sampled::Key { process, index, line: line.flatten(), is_kernel, threads };
        self.graphs.hides_kernels |= graph.is_some();
        if let Some((sample, is_new)) = self.samples.of_node(work) {
            self.graphs.has_nodes = true;
            if is_new {
                sample.begin(is_preview(work));
            }
            sample.add(WorkTotal { key, own, exchange_ns });
        }
        let piece = WorkTotal { key, own, exchange_ns };
        let leaf = self.leaves.as_mut().map(|leaves| leaves.leaf_of(work, piece));
        if !is_preview(work) {
            let busy_ns = if exchange_ns.is_some() { 0.0 } else { self.add_busy_time(work) };
            self.count_work(work, piece, graph, busy_ns);
            self.count_leaves(work, leaf);
        }
    }

    /// Counts a `run` of a graph that was traced as a whole, using the nodes of the graph's latest
    /// sample. Returns false if there is no sample.
    fn take_sampled_run(&mut self, run: &Work, graph: u32) -> bool {
        let Some(sample) = self.samples.get(run.process, graph) else { return false };
        let pieces = sample.next_run();
        let communication = pieces.iter().filter(|piece| piece.exchange_ns.is_some());
        let communication_ns: f64 = communication.map(|piece| piece.own.ns).sum();
        let mut busy_ns = self.add_busy_time(run);
        if self.selects_nodes {
            busy_ns = busy_ns.min(pieces.iter().map(|piece| piece.own.ns).sum());
        }
        busy_ns = (busy_ns - communication_ns).max(0.0);
        for piece in pieces {
            self.count_work(run, piece, None, std::mem::take(&mut busy_ns));
        }
        let leaves = self.leaves.as_mut().map(|leaves| leaves.leaves_of_run(run, graph));
        self.count_leaves(run, leaves.into_iter().flatten());
        self.graphs.is_estimated = true;
        true
    }

    fn count_leaves(&mut self, work: &Work, leaves: impl IntoIterator<Item = WorkTotal>) {
        for leaf in leaves {
            let place = self.sums.sorter(work.process).place(launch_ns(work), work.span.start_ns());
            self.sums.add(work.process, place, Item::Leaf(leaf.key.index), leaf.counted());
        }
    }

    fn add_busy_time(&mut self, work: &Work) -> f64 {
        let until_ns = self.busy_until_ns.entry((work.process, work.device)).or_insert(i64::MIN);
        let busy_ns = work.span.end_ns().saturating_sub(work.span.start_ns().max(*until_ns));
        *until_ns = work.span.end_ns().max(*until_ns);
        busy_ns.max(0) as f64
    }

    /// Adds `piece` to the step and the ranges in which `work` was launched.
    fn count_work(&mut self, work: &Work, piece: WorkTotal, graph: Option<u32>, busy_ns: f64) {
        let WorkTotal {
            key: sampled::Key { process, index, line, is_kernel, threads }, own, ..
        } = piece;
        let (subject, name) = self.names.key(index).clone();
        let (named, is_transfer) = (&mut self.names[index], subject == Subject::Transfer);
        let family = *named.family.get_or_insert_with(|| Family::of(&name, is_transfer));
        let mut totals = Totals { busy_ns, ..Totals::default() };
        if let Some(exchange_ns) = piece.exchange_ns {
            named.communicates = true;
            (totals.communication, totals.exchange_ns) = (own, exchange_ns);
        } else {
            (totals.work, totals.transfer_ns) = (own, if is_transfer { own.ns } else { 0.0 });
        }

        let (span, launch_ns, counted) = (work.span, launch_ns(work), piece.counted());
        let sorter = self.sums.sorter(process);
        let place = sorter.place(launch_ns, span.start_ns());
        let launch =
            Launch { name: &name, family, span, launch_ns, is_kernel, threads, graph, totals };
        sorter.add_work(place, &launch);
        self.sums.add(process, place, Item::Named(index), own);
        let around = self.ranges.get(work.origin.range).into_iter().flat_map(Node::lineage);
        for index in around.filter_map(|node| node.value) {
            self.sums.add(process, place, Item::Named(index), counted);
        }
        if self.first_pass.has_stacks {
            self.sums.add(process, place, Item::Line(line), counted);
        }
    }

    fn take_range(&mut self, range: &Range) {
        let is_step = self.step_counter.observe(range).is_some();
        let stem = range.name.trim_end_matches(|last: char| last.is_ascii_digit());
        let is_numbered = is_step && stem.len() < range.name.len();
        let name = if is_numbered { format!("{stem}N").into() } else { range.name.clone() };
        let subject = match range.kind {
            RangeKind::Mark => return,
            RangeKind::Operator => Subject::Operator,
            _ => Subject::Range,
        };
        let (own, mut is_outermost) = (Some(self.index(subject, &name)), true);
        self.ranges.insert(range, range.span.end_ns(), |parent| {
            is_outermost = parent.into_iter().flat_map(Node::lineage).all(|it| it.value != own);
            own.filter(|_| is_outermost)
        });
        if subject == Subject::Range && is_outermost {
            let (ns, start_ns) = (range.span.duration_ns() as f64, range.span.start_ns());
            let index = self.index(Subject::Host, name);
            let variance = self.variances.next((range.process, index, 0), ns, HOST_SPREAD);
            let place = self.sums.sorter(range.process).place(start_ns, start_ns);
            self.sums.add(range.process, place, Item::Named(index), Sum::one(ns, variance));
        }
    }

    fn take_idle_time(&mut self, part: &IdlePart) {
        let (item, sum) = self.lines.idle_time(part);
        let place = self.sums.sorter(part.process).place_of_gap(part.launch_ns, part.gap);
        self.sums.add(part.process, place, item, sum);
    }
}

fn launch_ns(work: &Work) -> i64 {
    work.origin.launch.map_or(work.span.start_ns(), |launch| launch.time_ns)
}
