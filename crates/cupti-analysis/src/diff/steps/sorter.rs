//! Collects the work of each step until the step is complete, and then adds it to the step's kind.

use std::collections::{BTreeMap, VecDeque};

use cupti_records::{Name, Span};

use super::outliers::{StepStatus, statuses};
use super::pace::set_paces;
use super::{Kind, LeftOut, PROBES, Place, Step, Steps, Timeline};
use crate::diff::series::{ByItem, Item, Sum, Totals};
use crate::diff::signature::{ALIKE, Family, Signature};

/// Once there are this many kinds, a step joins the most similar one.
const MAX_KINDS: usize = 32;
/// A step is closed, complete or not, once kernels from this many steps later are running. Work
/// that arrives afterwards still counts.
const MAX_LAG: usize = 64;
/// The most unsteady steps whose items are kept until the end, in case they turn out to count.
/// Later ones are left out.
const MAX_DEFERRED: usize = 256;
/// The logarithm of 8. Steps whose launches are 8 times as large are a different kind.
const LOG_SIZE_STEP: f64 = 2.08;

/// One piece of GPU work, or all the equivalent nodes of a graph together.
pub(in crate::diff) struct Launch<'a> {
    pub name: &'a Name,
    pub family: Family,
    pub span: Span,
    pub launch_ns: i64,
    pub is_kernel: bool,
    pub threads: u64,
    pub graph: Option<u32>,
    pub totals: Totals,
}

#[derive(Debug, Default)]
struct Open {
    signature: Signature,
    kernels: u64,
    items: ByItem<Sum>,
}

#[derive(Debug)]
pub(in crate::diff) struct Sorter {
    timeline: Timeline,
    found: Steps,
    /// All steps. The next two fields are indexed in the same way.
    steps: Vec<Step>,
    gpu_ends_ns: Vec<i64>,
    first_launches_ns: Vec<Option<i64>>,
    /// The kind of each step that is closed. The open ones follow.
    kinds: Vec<usize>,
    open: VecDeque<Open>,
    deferred: BTreeMap<usize, ByItem<Sum>>,
    before: Signature,
    before_end_ns: i64,
}

impl Sorter {
    pub fn new(timeline: Timeline) -> Self {
        let count = timeline.entries.len();
        let step =
            |index| Step { index, totals: Totals::default(), sizes: [0.0; PROBES], paces_ns: None };
        Self {
            found: Steps { found: count, is_inferred: timeline.is_inferred, ..Steps::default() },
            timeline,
            steps: (0..count).map(step).collect(),
            gpu_ends_ns: vec![i64::MIN; count],
            first_launches_ns: vec![None; count],
            kinds: Vec::new(),
            open: VecDeque::new(),
            deferred: BTreeMap::new(),
            before: Signature::default(),
            before_end_ns: i64::MIN,
        }
    }

    pub fn place(&self, host_ns: i64, start_ns: i64) -> Place {
        self.timeline.place(host_ns, start_ns)
    }

    /// The place of a gap, which is that of the work that ends it, unless the gap is start-up.
    pub fn place_of_gap(&self, host_ns: i64, gap: Span) -> Place {
        match self.place(host_ns, gap.end_ns()) {
            Place::Step(0) if gap.start_ns() < self.timeline.entries[0].start_ns => Place::Before,
            place => place,
        }
    }

    pub fn add_work(&mut self, place: Place, launch: &Launch) {
        let Launch { name, family, span, threads, ref totals, .. } = *launch;
        let ns = totals.work.ns + totals.exchange_ns;
        let count = totals.work.count + totals.communication.count;
        self.found.totals.add(totals);
        self.found.signature.add(family, name, ns, threads, count);
        let Place::Step(index) = place else {
            let why = match place {
                _ if self.steps.is_empty() => LeftOut::NoSteps,
                Place::Before => LeftOut::Before,
                _ => LeftOut::After,
            };
            if why == LeftOut::Before {
                self.before.add(family, name, totals.work.ns, threads, count);
                self.before_end_ns = self.before_end_ns.max(span.end_ns());
            }
            return self.found.left_out[why as usize].add(totals);
        };
        self.steps[index].totals.add(totals);
        self.gpu_ends_ns[index] = self.gpu_ends_ns[index].max(span.end_ns());
        self.first_launches_ns[index].get_or_insert(launch.launch_ns);
        if let Some(open) = self.open(index) {
            open.signature.add(family, name, ns, threads, count);
            open.signature.graph = open.signature.graph.max(launch.graph);
            open.kernels += if launch.is_kernel { count as u64 } else { 0 };
        }
        while !family.is_transfer && self.can_close(index) {
            self.close();
        }
    }

    pub fn add(&mut self, place: Place, item: Item, sum: Sum) {
        let Place::Step(index) = place else { return };
        if let Some(open) = self.open(index) {
            open.items.entry(item).or_default().add(sum);
        } else if let Some(items) = self.deferred.get_mut(&index) {
            items.entry(item).or_default().add(sum);
        } else if !self.timeline.entries[index].may_be_left_out {
            let kind = &mut self.found.kinds[self.kinds[index]];
            kind.items.entry(item).or_default().add(self.timeline.block(index), sum);
        }
    }

    fn open(&mut self, index: usize) -> Option<&mut Open> {
        let at = index.checked_sub(self.kinds.len())?;
        if at >= self.open.len() {
            self.open.resize_with(at + 1, Open::default);
        }
        Some(&mut self.open[at])
    }

    /// Whether the first open step has all its work, now that a kernel of step `latest` runs.
    fn can_close(&self, latest: usize) -> bool {
        let first = self.kinds.len();
        let is_whole =
            |at: usize| self.open[at].kernels >= self.timeline.entries[first + at].kernels;
        latest > first + MAX_LAG || (latest >= first + 2 && is_whole(0) && is_whole(1))
    }

    fn close(&mut self) {
        let (index, open) = (self.kinds.len(), self.open.pop_front().unwrap_or_default());
        let kind = self.kind_of(index, &open.signature);
        self.kinds.push(kind);
        let probes = &self.found.kinds[kind].probes;
        for (size, family) in self.steps[index].sizes.iter_mut().zip(probes) {
            *size = open.signature.size_of(*family) as f32;
        }
        let entry = &self.timeline.entries[index];
        if !entry.may_be_left_out {
            self.add_items(index, kind, open.items);
        } else if entry.is_steady || self.deferred.len() < MAX_DEFERRED {
            self.deferred.insert(index, open.items);
        }
    }

    fn add_items(&mut self, index: usize, kind: usize, items: ByItem<Sum>) {
        let (block, kind) = (self.timeline.block(index), &mut self.found.kinds[kind]);
        items
            .into_iter()
            .for_each(|(item, sum)| kind.items.entry(item).or_default().add(block, sum));
    }

    fn kind_of(&mut self, index: usize, signature: &Signature) -> usize {
        let (label, kinds) = (&self.timeline.entries[index].label, &mut self.found.kinds);
        let distance = |kind: &Kind| {
            let is_other = kind.label != *label
                || kind.signature.graph != signature.graph
                || signature.log_size_over(&kind.signature).abs() > LOG_SIZE_STEP;
            signature.distance(&kind.signature) + if is_other { ALIKE } else { 0.0 }
        };
        let nearest = kinds.iter().map(distance).enumerate().min_by(|a, b| a.1.total_cmp(&b.1));
        match nearest {
            Some((kind, distance)) if distance < ALIKE || kinds.len() == MAX_KINDS => kind,
            _ => {
                let (label, probes) = (label.clone(), signature.largest().take(PROBES).collect());
                kinds.push(Kind { label, signature: signature.clone(), probes, ..Kind::default() });
                kinds.len() - 1
            }
        }
    }

    pub fn finish(mut self) -> Steps {
        while self.kinds.len() < self.steps.len() {
            self.close();
        }
        let times = self.timeline.step_times(self.before_end_ns, &self.gpu_ends_ns);
        for ((step, entry), ns) in self.steps.iter_mut().zip(&self.timeline.entries).zip(times) {
            (step.totals.step_ns, step.totals.duration_ns) = (ns, entry.duration_ns as f64);
        }
        let is_deferred = |index| self.deferred.contains_key(&index);
        let statuses =
            statuses(&self.timeline, &self.steps, &self.kinds, &self.found.kinds, is_deferred);
        let host_times = self.timeline.host_times(&self.first_launches_ns, &self.gpu_ends_ns);
        let steps = self.steps.iter_mut().filter(|step| statuses[step.index] == StepStatus::Steady);
        set_paces(&mut Vec::from_iter(steps.map(|step| {
            let index = step.index;
            (step, self.kinds[index], host_times[index])
        })));
        // The gap before the first steady step is start-up. It cannot be separated from that step's
        // other idle time, so none of that step's idle time counts.
        let is_steady = |status: &&StepStatus| **status == StepStatus::Steady;
        let without_idle_time = (statuses.iter().filter(is_steady).count() > 1)
            .then(|| statuses.iter().position(|status| is_steady(&status)))
            .flatten();
        for (step, status) in std::mem::take(&mut self.steps).into_iter().zip(statuses) {
            let has_idle_time = Some(step.index) != without_idle_time;
            self.add_to_kind(step, status, has_idle_time);
        }

        let Self { mut found, before, .. } = self;
        found.kinds.retain(|kind| !kind.steps.is_empty());
        let is_set_up = |(family, _): &(Family, f64)| {
            !family.is_transfer && !found.kinds.iter().any(|kind| kind.signature.has(*family))
        };
        found.set_up_ns = before.times().filter(is_set_up).map(|(_, ns)| ns).sum();
        found
    }

    fn add_to_kind(&mut self, mut step: Step, status: StepStatus, has_idle_time: bool) {
        let (index, mut kind) = (step.index, self.kinds[step.index]);
        match status {
            StepStatus::Steady => {}
            StepStatus::LeftOut(why) => {
                self.found.left_out[why as usize].add(&step.totals);
                return self.found.warm_up.extend((why == LeftOut::WarmUp).then_some(step));
            }
            StepStatus::Opening => step.totals.step_ns = step.totals.busy_ns,
            StepStatus::Outlier => {
                let Kind { label, signature, probes, .. } = &self.found.kinds[kind];
                let (label, signature, probes) = (label.clone(), signature.clone(), probes.clone());
                kind = self.found.kinds.len();
                let outlier =
                    Kind { label, signature, probes, is_outlier: true, ..Kind::default() };
                self.found.kinds.push(outlier);
            }
        }
        let deferred = self.deferred.remove(&index);
        let has_idle_time = (has_idle_time || deferred.is_none()) && status != StepStatus::Opening;
        let mut items = deferred.unwrap_or_default();
        items.retain(|item, _| has_idle_time || !item.is_idle_time());
        self.add_items(index, kind, items);
        let (block, kind) = (usize::from(self.timeline.block(index)), &mut self.found.kinds[kind]);
        kind.block_sizes[0][block] += 1;
        kind.block_sizes[1][block] += u32::from(has_idle_time);
        kind.steps.push(step);
    }
}
