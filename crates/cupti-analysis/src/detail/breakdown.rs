//! What a row is made of: how long its events took, and which lines they came from.

use std::collections::BTreeMap;

use cupti_records::{Name, Work};

use super::SourceLine;
use crate::call_tree::{CallTree, Line};
use crate::distribution::Distribution;
use crate::groups::{Groups, others, ranked};
use crate::units::Tally;
use crate::views::copies::Transfer;
use crate::views::kernels::Kernels;
use crate::views::ranges::{Label, Ranges};
use crate::work_name::WorkName;
use crate::{Histogram, StackTotals, View};

/// The durations and the source lines behind one row of a view.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Breakdown {
    /// The view.
    pub view: View,
    /// The histogram of the durations that the row sums, named as the row is. For a range these are
    /// its durations on the host. A row of copies is named by its operation, direction, source and
    /// destination, separated by spaces.
    pub histogram: Histogram,
    /// The user's lines that launched its work or made its calls, the heaviest first.
    pub lines: Vec<LineTime>,
}

/// What one line adds to a row.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct LineTime {
    /// The line.
    pub line: SourceLine,
    /// The GPU time of its work, or the host's time in its calls.
    pub time_ns: i64,
    /// How many launches or calls those are.
    pub count: u64,
}

/// The work of one name that was launched in one nest of ranges.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct RangeTotal {
    /// The ranges and operators, the outermost first.
    pub ranges: Vec<Name>,
    /// The work's name, as in a [`StackTotal`](crate::StackTotal).
    pub name: Name,
    /// The sum of its durations.
    pub gpu_ns: i64,
    /// How many times it ran.
    pub launches: u64,
}

#[derive(Clone, Copy, Debug, Default)]
struct Sum(i64, u64);

impl Sum {
    fn add(&mut self, Self(time_ns, count): Self) {
        self.0.tally(time_ns);
        self.1.tally(count);
    }
}

#[derive(Debug, Default)]
pub(crate) struct Breakdowns {
    /// The labels of the ranges around some work, from the innermost outwards.
    nests: Groups<Vec<Label>, ()>,
    nest: Vec<Label>,
    work: Groups<Option<(usize, Line, WorkName)>, Sum>,
    range_durations: BTreeMap<Label, Distribution>,
    calls: Groups<(Name, Line), Sum>,
    transfers: BTreeMap<Transfer, (Distribution, BTreeMap<Line, Sum>)>,
}

impl Breakdowns {
    #[inline(never)]
    pub fn observe_work(&mut self, work: &Work, name: WorkName, line: Line, ranges: &Ranges) {
        self.nest.clear();
        self.nest.extend(ranges.labels(work.origin.range));
        let nest = self.nests.index_of(&self.nest, Vec::new);
        self.work.group(&Some((nest, line, name)), || None).add(Sum(work.span.duration_ns(), 1));
    }

    #[inline(never)]
    pub fn observe_transfer(&mut self, transfer: Transfer, line: Line, duration_ns: i64) {
        let (durations, lines) = self.transfers.entry(transfer).or_default();
        durations.add(duration_ns);
        lines.entry(line).or_default().add(Sum(duration_ns, 1));
    }

    #[inline(never)]
    pub fn observe_call(&mut self, name: &Name, line: Line, duration_ns: i64) {
        let overflow = || (others(), Line::default());
        self.calls.group(&(name.clone(), line), overflow).add(Sum(duration_ns, 1));
    }

    #[inline(never)]
    pub fn observe_range(&mut self, label: Label, duration_ns: i64) {
        self.range_durations.entry(label).or_default().add(duration_ns);
    }

    pub fn by_range(&self, ranges: &Ranges, kernels: &Kernels) -> Vec<RangeTotal> {
        let mut sums = Groups::<Option<(usize, WorkName)>, Sum>::default();
        for (key, sum) in self.work.iter() {
            sums.group(&key.map(|(nest, _, name)| (nest, name)), || None).add(*sum);
        }
        let total = |(key, &Sum(gpu_ns, launches)): (&Option<(usize, WorkName)>, &Sum)| {
            let nest = key.iter().flat_map(|(nest, _)| self.nests.key(*nest).iter().rev());
            let ranges = nest.map(|label| ranges.key(*label).0.clone()).collect();
            let name = key.map_or_else(others, |(_, name)| name.text(kernels));
            RangeTotal { ranges, name, gpu_ns, launches }
        };
        sums.iter().map(total).collect()
    }

    /// The breakdowns of ranges, operators, copies and API calls. `calls` has the histograms of the
    /// calls.
    pub fn rows(&self, calls: Vec<Histogram>, ranges: &Ranges, tree: &CallTree) -> Vec<Breakdown> {
        let breakdown = |view, histogram, lines: Option<&BTreeMap<Line, Sum>>| {
            let named = |(id, sum): (&Line, &Sum)| Some((SourceLine::of(*id, tree)?, *sum));
            Breakdown::new(view, histogram, lines.into_iter().flatten().filter_map(named))
        };
        let mut of_calls = BTreeMap::<&Name, BTreeMap<Line, Sum>>::new();
        for ((name, line), sum) in self.calls.iter() {
            of_calls.entry(name).or_default().insert(*line, *sum);
        }
        let calls = calls.into_iter().map(|histogram| {
            let lines = of_calls.get(&histogram.name);
            breakdown(View::Calls, histogram, lines)
        });
        let of_ranges = self.lines_of_ranges();
        let ranges = self.range_durations.iter().map(|(label, durations)| {
            let (name, is_operator) = ranges.key(*label);
            let view = if *is_operator { View::Operators } else { View::Ranges };
            breakdown(view, Histogram::of(name, durations), of_ranges.get(label))
        });
        let transfers = self.transfers.iter().map(|(transfer, (durations, lines))| {
            breakdown(View::Copies, Histogram::of(&transfer.name(), durations), Some(lines))
        });
        calls.chain(ranges).chain(transfers).collect()
    }

    fn lines_of_ranges(&self) -> BTreeMap<Label, BTreeMap<Line, Sum>> {
        let mut lines = BTreeMap::<Label, BTreeMap<Line, Sum>>::new();
        for (key, sum) in self.work.iter() {
            let Some((nest, line, _)) = *key else { continue };
            // A range within another of its name counts once.
            let mut labels = self.nests.key(nest).clone();
            labels.sort_unstable();
            labels.dedup();
            for label in labels {
                lines.entry(label).or_default().entry(line).or_default().add(*sum);
            }
        }
        lines
    }
}

impl Breakdown {
    fn new(
        view: View,
        histogram: Histogram,
        lines: impl IntoIterator<Item = (SourceLine, Sum)>,
    ) -> Self {
        let time = |(line, Sum(time_ns, count))| LineTime { line, time_ns, count };
        Self { view, histogram, lines: ranked(lines.into_iter().map(time), |it| it.time_ns) }
    }

    /// The breakdowns of the kernels' durations and launch delays. The lines come from `stacks`,
    /// which include the estimates for sampled graphs, as the rows do.
    pub(crate) fn of_kernels(kernels: &Kernels, stacks: &StackTotals) -> Vec<Self> {
        let mut lines = BTreeMap::<&Name, BTreeMap<SourceLine, Sum>>::new();
        for row in &stacks.rows {
            if let Some((name, line)) = row.name.as_ref().zip(stacks.line(row)) {
                let sum = lines.entry(name).or_default().entry(line).or_default();
                sum.add(Sum(row.gpu_ns, row.launches));
            }
        }
        let mut breakdowns = Vec::new();
        for (name, durations, delays) in kernels.distributions() {
            let lines = lines.remove(name).unwrap_or_default();
            breakdowns.push(Self::new(View::Kernels, Histogram::of(name, durations), lines));
            if delays.count() > 0 {
                breakdowns.push(Self::new(View::Delays, Histogram::of(name, delays), []));
            }
        }
        breakdowns
    }
}
