//! Kernels by name: how long they run, how long they queue, and how well they fill the GPU.

use cupti_records::{Kernel, Name, Occupancy};

use crate::class::{KernelClass, KernelTraits};
use crate::distribution::Distribution;
use crate::groups::{Groups, NameIndexCache, others, ranked};
use crate::sweep::{Class, Underfill};
use crate::table::row;
use crate::units::{Tally, ratio, total};
use crate::views::charts::Histogram;

row! {
    /// All the launches of one kernel.
    pub struct KernelRow {
        /// The kernel's demangled name.
        name: Name => Symbol "kernel",
        /// How many times it ran.
        count: u64 => Count "count",
        /// The sum of its durations.
        total_ns: i64 => Nanoseconds "total",
        /// Half the width of the 95% interval of that sum, if it is estimated from samples of
        /// graphs.
        error_ns: Option<i64> => Nanoseconds "±",
        /// Its part of the total of all kernels.
        share: f64 => Fraction "share",
        /// Its mean duration.
        mean_ns: f64 => Nanoseconds "mean",
        /// Its shortest duration.
        min_ns: i64 => Nanoseconds "min",
        /// Its median duration.
        median_ns: f64 => Nanoseconds "median",
        /// The duration that 99% of its launches stay within.
        p99_ns: f64 => Nanoseconds "p99",
        /// Its longest duration.
        max_ns: i64 => Nanoseconds "max",
        /// The sample standard deviation of its durations.
        stddev_ns: f64 => Nanoseconds,
        /// The standard deviation over the mean.
        spread: f64 => Fraction "spread",
        /// The kind of work that it does.
        class: KernelClass => Detail "class",
    }
}

row! {
    /// How long one kernel took from the start of its launch call to its start on the GPU.
    pub struct DelayRow {
        /// The kernel's demangled name.
        name: Name => Symbol "kernel",
        /// How many of its launch calls were traced.
        count: u64 => Count "count",
        /// The mean delay.
        mean_ns: f64 => Nanoseconds "mean",
        /// The shortest delay.
        min_ns: i64 => Nanoseconds "min",
        /// The median delay.
        median_ns: f64 => Nanoseconds "median",
        /// The delay that 99% of its launches stay within.
        p99_ns: f64 => Nanoseconds "p99",
        /// The longest delay.
        max_ns: i64 => Nanoseconds "max",
    }
}

row! {
    /// The launch configuration of one kernel. It is that of the longest launch that left much of
    /// the GPU unused or, if none did, of the longest launch.
    pub struct OccupancyRow {
        /// The kernel's demangled name.
        name: Name => Symbol "kernel",
        /// The sum of its durations.
        total_ns: i64 => Nanoseconds "total",
        /// The time that it ran alone while leaving much of the GPU unused, multiplied by the
        /// unused share.
        unused_ns: i64 => Nanoseconds "unused",
        /// Theoretical occupancy.
        occupancy: Option<f64> => Fraction "occupancy",
        /// The resource that keeps another block off a multiprocessor.
        limiter: Option<&'static str> => Text "limiter",
        /// Blocks in the grid.
        blocks: u64 => Count "blocks",
        /// Multiprocessors (SMs) on the GPU, or in its green context.
        multiprocessors: Option<u32> => Count "SMs",
        /// Threads in a block.
        threads_per_block: u64 => Count "threads",
        /// Registers per thread.
        registers: u32 => Count "registers",
        /// Shared memory per block.
        shared_bytes: u64 => Bytes "shared",
    }
}

/// A shorter kernel is bound by its latency, whatever its shape.
const UNDERFILL_MIN_NS: i64 = 20_000;
/// Occupancy up to this is low.
const LOW_OCCUPANCY: f32 = 0.25;
/// Occupancy beyond this seldom makes a kernel faster.
const ENOUGH_OCCUPANCY: f32 = 0.5;
const HISTOGRAMS: usize = 40;

#[derive(Clone, Copy, Debug)]
struct Shape {
    /// Whether the launch leaves much of the GPU unused, and its duration. The launch with the
    /// greatest weight is reported.
    weight: (bool, i64),
    blocks: u64,
    multiprocessors: u32,
    threads_per_block: u64,
    registers: u16,
    shared_bytes: u64,
    occupancy: Option<Occupancy>,
}

#[derive(Clone, Debug, Default)]
struct Group {
    traits: KernelTraits,
    durations: Distribution,
    delays: Distribution,
    shape: Option<Shape>,
    unused_ns: i64,
}

impl Group {
    #[inline]
    fn communicates(&self, kernel: &Kernel) -> bool {
        self.traits.class == KernelClass::Communication || kernel.collective.is_some()
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Kernels {
    groups: Groups<Name, Group>,
    name_cache: NameIndexCache,
}

impl Kernels {
    /// Counts a launch, and gives the index of its name and its class.
    #[inline]
    pub fn observe(&mut self, kernel: &Kernel) -> (usize, Class) {
        let index = self.describe(kernel);
        let group = &mut self.groups[index];
        group.durations.add(kernel.work.span.duration_ns());
        (index, if group.communicates(kernel) { Class::Communication } else { Class::Compute })
    }

    /// Counts `runs` estimated launches of this duration, for graph runs that were timed whole.
    pub fn add_estimate(&mut self, index: usize, duration_ns: i64, runs: u64) {
        self.groups[index].durations.add_many(duration_ns, runs);
    }

    /// Returns the index of a kernel's name, and classifies the name if it is new. It counts no
    /// launch.
    #[inline]
    pub fn describe(&mut self, kernel: &Kernel) -> usize {
        let index = self.index_of(kernel);
        if self.groups[index].durations.count() == 0 {
            // Past the limit on names, a group holds kernels of all classes.
            let mut traits = KernelTraits::of(self.groups.key(index));
            if kernel.collective.is_some() && *self.groups.key(index) == kernel.name {
                traits =
                    KernelTraits { class: KernelClass::Communication, ..KernelTraits::default() };
            }
            self.groups[index].traits = traits;
        }
        index
    }

    #[inline]
    pub fn index_of(&mut self, kernel: &Kernel) -> usize {
        self.name_cache.index_of(&kernel.name, || self.groups.index_of(&kernel.name, others))
    }

    pub fn name(&self, index: usize) -> &Name {
        self.groups.key(index)
    }

    /// What is known about the kernel at `index` from its name.
    #[inline]
    pub fn traits(&self, index: usize) -> KernelTraits {
        self.groups[index].traits
    }

    /// How often the kernel at `index` has run.
    #[inline]
    pub fn count(&self, index: usize) -> u64 {
        self.groups[index].durations.count()
    }

    #[inline]
    pub fn observe_delay(&mut self, index: usize, kernel: &Kernel) {
        if let Some(launch) = kernel.work.origin.launch {
            self.groups[index]
                .delays
                .add(kernel.work.span.start_ns().saturating_sub(launch.time_ns));
        }
    }

    /// Takes note of a launch's shape, and says whether it leaves much of the GPU unused.
    #[inline]
    pub fn observe_shape(
        &mut self,
        index: usize,
        kernel: &Kernel,
        multiprocessors: u32,
    ) -> Option<Underfill> {
        let (group, blocks) = (&mut self.groups[index], kernel.blocks());
        if blocks == 0 {
            return None;
        }
        let mut used = 1.0;
        if blocks <= u64::from(multiprocessors / 2) {
            used = blocks as f32 / multiprocessors as f32;
        }
        let low = |it: &Occupancy| it.fraction > 0.0 && it.fraction <= LOW_OCCUPANCY;
        if let Some(occupancy) = kernel.occupancy.filter(|it| !group.traits.is_tiled && low(it)) {
            used *= occupancy.fraction / ENOUGH_OCCUPANCY;
        }
        let duration_ns = kernel.work.span.duration_ns();
        let underfills =
            used < 1.0 && duration_ns >= UNDERFILL_MIN_NS && !group.communicates(kernel);
        if group.shape.is_none_or(|shape| shape.weight < (underfills, duration_ns)) {
            group.shape = Some(Shape {
                weight: (underfills, duration_ns),
                blocks,
                multiprocessors,
                threads_per_block: kernel.threads_per_block(),
                registers: kernel.registers,
                shared_bytes: kernel.shared_bytes(),
                occupancy: kernel.occupancy,
            });
        }
        Underfill::new(index, ((1.0 - used) * 100.0 + 0.5) as u8).filter(|_| underfills)
    }

    /// Records that a kernel which leaves much of the GPU unused ran alone for `duration_ns`.
    /// Returns that time multiplied by the unused share.
    pub fn add_unused_time(&mut self, underfill: Underfill, duration_ns: i64) -> i64 {
        let unused_ns = (duration_ns as f64 * underfill.unused()) as i64;
        self.groups[underfill.kernel()].unused_ns.tally(unused_ns);
        unused_ns
    }

    fn heaviest_first(&self) -> Vec<(&Name, &Group)> {
        // A kernel that was only previewed has not run here.
        let mut groups = Vec::from_iter(self.groups.iter().filter(|it| it.1.durations.count() > 0));
        groups.sort_by_key(|(name, group)| (-group.durations.total(), *name));
        groups
    }

    pub fn rows(&self) -> Vec<KernelRow> {
        let all_ns = total(self.groups.iter().map(|(_, group)| group.durations.total()));
        let row = |(name, Group { durations, traits, .. }): (&Name, &Group)| KernelRow {
            name: name.clone(),
            count: durations.count(),
            total_ns: durations.total(),
            error_ns: None,
            share: ratio(durations.total(), all_ns),
            mean_ns: durations.mean(),
            min_ns: durations.min(),
            median_ns: durations.quantile(0.5),
            p99_ns: durations.quantile(0.99),
            max_ns: durations.max(),
            stddev_ns: durations.stddev(),
            spread: durations.stddev() / durations.mean().max(f64::MIN_POSITIVE),
            class: traits.class,
        };
        self.heaviest_first().into_iter().map(row).collect()
    }

    pub fn delay_rows(&self) -> Vec<DelayRow> {
        let linked = self.groups.iter().filter(|(_, group)| group.delays.count() > 0);
        let row = |(name, Group { delays, .. }): (&Name, &Group)| DelayRow {
            name: name.clone(),
            count: delays.count(),
            mean_ns: delays.mean(),
            min_ns: delays.min(),
            median_ns: delays.quantile(0.5),
            p99_ns: delays.quantile(0.99),
            max_ns: delays.max(),
        };
        ranked(linked, |(_, group)| group.delays.total()).into_iter().map(row).collect()
    }

    pub fn occupancy_rows(&self) -> Vec<OccupancyRow> {
        let row = |(name, group): (&Name, &Group)| {
            group.shape.map(|shape| OccupancyRow {
                name: name.clone(),
                total_ns: group.durations.total(),
                unused_ns: group.unused_ns,
                blocks: shape.blocks,
                multiprocessors: Some(shape.multiprocessors).filter(|count| *count > 0),
                threads_per_block: shape.threads_per_block,
                registers: shape.registers.into(),
                shared_bytes: shape.shared_bytes,
                occupancy: shape.occupancy.map(|it| it.fraction.into()),
                limiter: shape.occupancy.map(|it| it.limiter.label()),
            })
        };
        ranked(self.groups.iter().filter_map(row), |row| (row.unused_ns, row.total_ns))
    }

    /// Each kernel's durations and delays.
    pub fn distributions(&self) -> impl Iterator<Item = (&Name, &Distribution, &Distribution)> {
        self.heaviest_first().into_iter().map(|(name, it)| (name, &it.durations, &it.delays))
    }

    pub fn histograms(&self) -> Vec<Histogram> {
        let heaviest = self.heaviest_first().into_iter().take(HISTOGRAMS);
        heaviest.map(|(name, group)| Histogram::of(name, &group.durations)).collect()
    }
}
