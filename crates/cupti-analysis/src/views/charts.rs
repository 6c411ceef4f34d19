//! The data for charts: each GPU's activity over time, and histograms of durations.

use cupti_records::Name;

use crate::distribution::Distribution;
use crate::sweep::{Class, Stretch};

const MAX_BINS: i64 = 40;
/// The limit on buckets for all GPUs together, so that the page for a thousand GPUs is no larger
/// than the page for two.
const BUCKETS_IN_ALL: usize = 1 << 16;
const MIN_BUCKETS: usize = 16;

/// How often one kernel, call or range took how long.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Histogram {
    /// Its name. A kernel's is demangled.
    pub name: Name,
    /// Adjoining bins from its shortest duration to its longest, evenly spaced on a log scale.
    pub bins: Vec<Bin>,
}

/// One bar of a [`Histogram`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Bin {
    /// Its lower bound, inclusive.
    pub from_ns: i64,
    /// Its upper bound, exclusive.
    pub to_ns: i64,
    /// How many launches it holds.
    pub count: u64,
}

impl Histogram {
    pub(crate) fn of(name: &Name, durations: &Distribution) -> Self {
        let (min, end) = (durations.min(), durations.max().saturating_add(1));
        let (base, steps) = (min.max(1) as f64, MAX_BINS.min(durations.count() as i64));
        let edge = |step| base * (end as f64 / base).powf(step as f64 / steps as f64);
        let inner = (1..steps).map(|step| (edge(step) as i64).clamp(min, end));
        let mut edges: Vec<_> = [min].into_iter().chain(inner).chain([end]).collect();
        edges.dedup();
        let bin = |pair: &[i64]| Bin { from_ns: pair[0], to_ns: pair[1], count: 0 };
        let mut bins: Vec<_> = edges.windows(2).map(bin).collect();
        for (value, count) in durations.values() {
            let index = bins.partition_point(|bin| bin.to_ns <= value);
            bins[index].count += count;
        }
        Self { name: name.clone(), bins }
    }
}

/// What every GPU did over the whole trace, in equal buckets of time.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Overview {
    /// When the first bucket begins.
    pub start_ns: i64,
    /// The length of a bucket.
    pub bucket_ns: i64,
    /// The GPUs, in the order of the `utilization` view. All have the same number of buckets.
    pub lanes: Vec<OverviewLane>,
}

/// One GPU in an [`Overview`]. Its first three series add up to the busy time of each bucket.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct OverviewLane {
    /// Its rank and device, in words.
    pub label: String,
    /// Time with compute kernels.
    pub compute_ns: Vec<i64>,
    /// Time with communication and no compute.
    pub communication_ns: Vec<i64>,
    /// Time with only copies and sets.
    pub transfer_ns: Vec<i64>,
    /// The part of the compute time that has communication beside it.
    pub overlap_ns: Vec<i64>,
}

/// One GPU's buckets, which double in length whenever the trace outgrows them.
#[derive(Debug)]
pub(crate) struct Buckets {
    start_ns: i64,
    most: usize,
    shift: u32,
    times: Vec<[i64; 4]>,
}

impl Buckets {
    /// Empty buckets for a GPU. `earlier` is the number of GPUs that already have buckets.
    pub fn new(start_ns: i64, earlier: usize) -> Self {
        let most = (BUCKETS_IN_ALL / (earlier + 1).max(2)).max(MIN_BUCKETS);
        Self { start_ns, most, shift: 0, times: Vec::new() }
    }

    #[inline]
    pub fn add(&mut self, stretch: Stretch) {
        let series = (stretch.class as usize).min(Class::Transfer as usize);
        let (mut from, to) =
            ((stretch.start_ns - self.start_ns).max(0), stretch.end_ns - self.start_ns);
        while to >> self.shift >= self.most as i64 {
            self.coarsen();
        }
        while from < to {
            let index = from >> self.shift;
            let until = to.min((index + 1).saturating_mul(1 << self.shift));
            if self.times.len() <= index as usize {
                self.times.resize(index as usize + 1, [0; 4]);
            }
            self.times[index as usize][series] += until - from;
            if stretch.overlaps {
                self.times[index as usize][3] += until - from;
            }
            from = until;
        }
    }

    fn coarsen(&mut self) {
        let sum =
            |pair: &[[i64; 4]]| [0, 1, 2, 3].map(|series| pair.iter().map(|it| it[series]).sum());
        self.times = self.times.chunks(2).map(sum).collect();
        self.shift += 1;
    }
}

impl Overview {
    /// Builds the overview from each GPU's label and buckets, by coarsening them to a common bucket
    /// length. All must have the same start.
    pub(crate) fn of(mut lanes: Vec<(String, Buckets)>) -> Self {
        let Some(start_ns) = lanes.first().map(|(_, it)| it.start_ns) else {
            return Self::default();
        };
        let most = (BUCKETS_IN_ALL / lanes.len()).max(MIN_BUCKETS);
        let mut shift = 0;
        for (_, buckets) in &mut lanes {
            while buckets.times.len() > most {
                buckets.coarsen();
            }
            shift = shift.max(buckets.shift);
        }
        let mut length = 0;
        for (_, buckets) in &mut lanes {
            (buckets.shift..shift).for_each(|_| buckets.coarsen());
            length = length.max(buckets.times.len());
        }
        let lane = |(label, mut buckets): (String, Buckets)| {
            buckets.times.resize(length, [0; 4]);
            let [compute_ns, communication_ns, transfer_ns, overlap_ns] =
                [0, 1, 2, 3].map(|series| buckets.times.iter().map(|it| it[series]).collect());
            OverviewLane { label, compute_ns, communication_ns, transfer_ns, overlap_ns }
        };
        Self { start_ns, bucket_ns: 1 << shift, lanes: lanes.into_iter().map(lane).collect() }
    }
}
