//! Reduces one run to the GPU time and the idle time of each line of the user's code.

use std::collections::BTreeSet;

use cupti_records::{
    CallStacks, Frame, FrameId, Name, Owner, Record, Source, StackId, StreamError,
};
use foldhash::HashMap;

use super::matching::Line;
use super::series::{HOST_SPREAD, Sample, Series, Variances};
use super::steady::Steady;
use crate::blame::{Basis, Blame};
use crate::call_tree::Location;
use crate::groups::{Groups, MAX_GROUPS};
use crate::pass::follow_idle_time;

/// How many names of kernels, and of callees, are kept to recognize a line by.
const MOST_NAMES: usize = 64;
/// The usual time between two host samples, which is what one of them stands for.
const SAMPLE_PERIOD_NS: f64 = 5e6;

/// The times of one line.
#[derive(Debug, Default)]
pub(super) struct Times {
    pub gpu: Series,
    pub idle: Series,
}

/// Every line that a run was seen at, with the same index in `lines` and `times`.
#[derive(Debug, Default)]
pub(super) struct LineTimes {
    pub lines: Vec<Line>,
    pub times: Vec<Times>,
    /// What has no line of the user's.
    pub without_line: Times,
    indices: HashMap<Location, usize>,
}

impl LineTimes {
    /// The index of a frame's line, unless there are too many.
    fn index_of(&mut self, frame: &Frame) -> Option<usize> {
        let location = Location::of(frame);
        if !self.indices.contains_key(&location) && self.lines.len() < MAX_GROUPS {
            self.indices.insert(location.clone(), self.lines.len());
            self.lines.push(Line::of(frame));
            self.times.push(Times::default());
        }
        let index = *self.indices.get(&location)?;
        let line = &mut self.lines[index];
        line.source = line.source.take().or_else(|| frame.source.clone());
        Some(index)
    }

    fn times(&mut self, index: Option<usize>) -> &mut Times {
        index.map_or(&mut self.without_line, |index| &mut self.times[index])
    }

    /// Reads the run again, and gives each line the idle time that the `lines` view gives it.
    pub fn read_idle_time(
        &mut self,
        source: impl Source,
        steady: &Steady,
    ) -> Result<(), StreamError> {
        let (mut blamed, mut variances) =
            (Groups::<Blame, Series>::default(), Variances::default());
        let (tree, pools) = follow_idle_time(source, |part| {
            let index = blamed.index_of(&part.blame, || Blame::Stack(Default::default()));
            let ns = part.idle_ns as f64;
            let mut variance = variances.next((part.process, index, 0), ns, HOST_SPREAD);
            if part.basis == Basis::Samples && matches!(part.blame, Blame::Stack(_)) {
                // Where stacks share a gap, one sample more or less is chance.
                let rest_ns = part.gap.duration_ns() as f64 - ns;
                variance += ns.min(rest_ns).min(SAMPLE_PERIOD_NS).powi(2);
            }
            let slot = steady.slot_of_gap(part.process, part.launch_ns, part.gap);
            blamed[index].add(Sample { ns, variance, slot });
        })?;
        for (&blame, series) in blamed.iter() {
            let mut shares = Groups::<Option<usize>, f64>::default();
            pools.divide(blame, series.whole.ns as i64, |node, ns| {
                let index = self.indices.get(&tree.location(tree.line(node))).copied();
                *shares.group(&index, || None) += ns as f64 / series.whole.ns;
            });
            for (&index, &share) in shares.iter() {
                let variance = match blame {
                    Blame::Stack(_) => 0.0,
                    Blame::Pool(_) => variance_of_share(share, series.whole.ns),
                };
                self.times(index).idle.add_share(series, share, variance);
            }
        }
        Ok(())
    }
}

/// A pool of gaps is divided once for all steps, so their spread does not show how sure that is.
/// One more sample is assumed for the line and one against it, so that a few alike prove little.
fn variance_of_share(share: f64, pool_ns: f64) -> f64 {
    let samples = pool_ns / SAMPLE_PERIOD_NS;
    let share = (share * samples + 1.0) / (samples + 2.0);
    share * (1.0 - share) / (samples + 2.0)
}

/// Gathers the GPU time of [`LineTimes`] from records.
#[derive(Debug, Default)]
pub(super) struct LineReader {
    stacks: CallStacks,
    /// The line of each of the frames that have lately launched work.
    launchers: HashMap<FrameId, Option<usize>>,
    found: LineTimes,
}

impl LineReader {
    /// Takes a frame, a stack or the end of a process.
    pub fn observe(&mut self, record: &Record) {
        self.stacks.observe(record);
        match record {
            // A line that launches nothing still shows how far its neighbours have moved.
            Record::Frame(frame) if frame.owner == Owner::User => _ = self.found.index_of(frame),
            Record::Stack(stack) => {
                let caller = stack.parent.and_then(|parent| self.stacks.frames(parent).next());
                let caller = caller.filter(|frame| frame.owner == Owner::User);
                if let Some(index) = caller.and_then(|frame| self.found.index_of(frame))
                    && let Some(callee) = self.stacks.frame(stack.frame)
                {
                    remember(&mut self.found.lines[index].callees, &callee.function);
                }
            }
            _ => {}
        }
    }

    #[inline]
    pub fn add_work(&mut self, stack: Option<StackId>, name: &Name, sample: Sample) {
        if self.launchers.len() >= MAX_GROUPS {
            self.launchers.clear();
        }
        let index = stack.and_then(|id| self.stacks.user_frame(id)).and_then(|frame| {
            *self.launchers.entry(frame.id).or_insert_with(|| self.found.index_of(frame))
        });
        self.found.times(index).gpu.add(sample);
        index.into_iter().for_each(|index| remember(&mut self.found.lines[index].kernels, name));
    }

    /// The lines, if the trace has stacks.
    pub fn finish(self) -> Option<LineTimes> {
        (!self.stacks.is_empty()).then_some(self.found)
    }
}

/// Which names are kept does not depend on their order, so two runs keep the same ones.
fn remember(names: &mut BTreeSet<Name>, name: &Name) {
    if !names.contains(name) {
        names.insert(name.clone());
        if names.len() > MOST_NAMES {
            names.pop_last();
        }
    }
}
