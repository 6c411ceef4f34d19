//! A sweep line over one GPU's work. It cuts time into stretches in which the same operations run,
//! so that time with overlapping work counts once.
//!
//! For example, a compute kernel from 0 to 10 µs and an all-reduce from 6 to 15 µs give three
//! stretches: compute (0 to 6), compute with communication (6 to 10), and exposed communication (10
//! to 15). The busy time is 15 µs.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::num::NonZeroUsize;

use cupti_records::Span;

/// What a piece of GPU work is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
// A whole word, because copying a byte and its padding slows the CPU once for every kernel.
#[repr(u64)]
pub(crate) enum Class {
    /// A kernel or a graph.
    Compute,
    /// A kernel that exchanges data with other GPUs.
    Communication,
    /// A memset, a copy within the GPU, or a small copy of pinned memory.
    Transfer,
    /// A large copy to or from pinned memory or another GPU.
    BulkCopy,
    /// A copy to or from pageable memory.
    PageableCopy,
}

/// A kernel that leaves much of the GPU unused. The index of its name and the unused percentage are
/// packed into one word, which is fast to copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Underfill(NonZeroUsize);

impl Underfill {
    /// `kernel` is the index of the kernel's name. Returns `None` if `unused_percent` is 0.
    #[inline]
    pub fn new(kernel: usize, unused_percent: u8) -> Option<Self> {
        NonZeroUsize::new(kernel << 8 | usize::from(unused_percent))
            .filter(|_| unused_percent > 0)
            .map(Self)
    }

    pub fn kernel(self) -> usize {
        self.0.get() >> 8
    }

    /// The part of the GPU that it leaves unused.
    pub fn unused(self) -> f64 {
        f64::from(self.0.get() as u8) / 100.0
    }
}

/// An interval in which some work runs, and none starts or ends.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stretch {
    pub start_ns: i64,
    pub end_ns: i64,
    /// The class of the running work. If several run, the one that [`Class`] declares first.
    pub class: Class,
    /// Whether communication runs beside compute.
    pub overlaps: bool,
    /// Set if the only running work is a kernel that leaves much of the GPU unused.
    pub underfill: Option<Underfill>,
}

/// The time for which each kind of work ran, counting overlaps once.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Times {
    pub busy_ns: i64,
    pub compute_ns: i64,
    pub communication_ns: i64,
    /// Communication with no compute beside it.
    pub exposed_ns: i64,
}

/// The end time and the kind of a running operation.
type Running = (i64, Class, Option<Underfill>);

/// The state of the sweep. Work has to be added in order of start.
#[derive(Clone, Debug, Default)]
pub(crate) struct Sweep {
    span: Option<Span>,
    now_ns: i64,
    /// The running work that ends first. Mostly there is no other, and the heap stays empty.
    next: Option<Running>,
    later: BinaryHeap<Reverse<Running>>,
    counts: [usize; 5],
    times: Times,
}

impl Sweep {
    /// From the first start to the last end.
    pub fn span(&self) -> Option<Span> {
        self.span
    }

    /// The time of the last [`advance`](Self::advance).
    pub fn now_ns(&self) -> i64 {
        self.now_ns
    }

    /// The totals up to the last [`advance`](Self::advance).
    pub fn times(&self) -> Times {
        self.times
    }

    /// Adds work, after an [`advance`](Self::advance) to its start.
    #[inline]
    pub fn add(&mut self, span: Span, class: Class, underfill: Option<Underfill>) {
        if span.start_ns() < self.now_ns {
            self.add_late(span, class);
        }
        let known = self.span.unwrap_or(span);
        let start_ns = known.start_ns().min(span.start_ns());
        self.span = Span::new(start_ns, known.end_ns().max(span.end_ns()));
        if span.end_ns() > self.now_ns {
            let new = (span.end_ns(), class, underfill);
            if let Some(other) = self.next.replace(new) {
                self.next = Some(new.min(other));
                self.later.push(Reverse(new.max(other)));
            }
            self.counts[class as usize] += 1;
        }
    }

    /// Adds work that arrived out of order. The sweep no longer knows what ran beside it, so it
    /// assumes that the work fills idle time. That is exact in the usual cases: a kernel that
    /// outlasts all other work, and a stream whose records were delayed.
    #[cold]
    fn add_late(&mut self, span: Span, class: Class) {
        let start_ns = self.span.unwrap_or(span).start_ns().min(span.start_ns());
        let past_ns = self.now_ns - start_ns;
        let late_ns = span.end_ns().min(self.now_ns) - span.start_ns();
        let times = &mut self.times;
        let filled_ns = late_ns.min(past_ns - times.busy_ns);
        times.busy_ns += filled_ns;
        match class {
            Class::Compute => times.compute_ns += filled_ns,
            Class::Communication => {
                times.communication_ns += filled_ns;
                times.exposed_ns += filled_ns;
            }
            Class::Transfer | Class::BulkCopy | Class::PageableCopy => {}
        }
    }

    /// Moves on to `time_ns`, and calls `each` for every stretch on the way.
    #[inline]
    pub fn advance(&mut self, time_ns: i64, mut each: impl FnMut(Stretch)) {
        while let Some((end_ns, class, underfill)) = self.next {
            let until_ns = end_ns.min(time_ns);
            if until_ns > self.now_ns {
                let underfill = underfill.filter(|_| self.later.is_empty());
                let class = self.count(until_ns - self.now_ns);
                let overlaps =
                    class == Class::Compute && self.counts[Class::Communication as usize] > 0;
                each(Stretch {
                    start_ns: self.now_ns,
                    end_ns: until_ns,
                    class,
                    overlaps,
                    underfill,
                });
                self.now_ns = until_ns;
            }
            if end_ns > time_ns {
                break;
            }
            self.next = if self.later.is_empty() { None } else { self.later.pop().map(|it| it.0) };
            self.counts[class as usize] -= 1;
        }
        self.now_ns = self.now_ns.max(time_ns);
    }

    #[inline]
    fn count(&mut self, duration_ns: i64) -> Class {
        let runs = |class: Class| self.counts[class as usize] > 0;
        self.times.busy_ns += duration_ns;
        if runs(Class::Communication) {
            self.times.communication_ns += duration_ns;
        }
        if runs(Class::Compute) {
            self.times.compute_ns += duration_ns;
            Class::Compute
        } else if runs(Class::Communication) {
            self.times.exposed_ns += duration_ns;
            Class::Communication
        } else if runs(Class::Transfer) {
            Class::Transfer
        } else if runs(Class::BulkCopy) {
            Class::BulkCopy
        } else {
            Class::PageableCopy
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const CLASSES: &[Class] = &[Class::Compute, Class::Communication, Class::Transfer];

    fn sweep(work: &[(i64, i64, Class)]) -> Times {
        let mut sweep = Sweep::default();
        for &(start, length, class) in work {
            sweep.advance(start, drop);
            sweep.add(Span::between(start, start + length), class, None);
        }
        sweep.advance(i64::MAX, drop);
        sweep.times()
    }

    #[test]
    fn a_late_kernel_that_outlasts_all_else_leaves_no_idle_time() {
        let work = [(10, 5), (50, 5), (90, 5), (5, 100)];
        assert_eq!(
            sweep(&work.map(|(start, length)| (start, length, Class::Compute))).busy_ns,
            100
        );
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn the_sweep_agrees_with_counting_every_nanosecond(
            mut work in prop::collection::vec((1..200_i64, 0..30_i64, prop::sample::select(CLASSES)), 0..30)
        ) {
            work.sort();
            let runs = |now, wanted: &[Class]| {
                work.iter().any(|&(start, length, class)| {
                    (start..start + length).contains(&now) && wanted.contains(&class)
                })
            };
            let time = |wanted: &[Class]| (0..300).filter(|now| runs(*now, wanted)).count() as i64;
            let times = sweep(&work);
            prop_assert_eq!(times.busy_ns, time(CLASSES));
            prop_assert_eq!(times.compute_ns, time(&[Class::Compute]));
            prop_assert_eq!(times.communication_ns, time(&[Class::Communication]));
            prop_assert_eq!(times.exposed_ns, time(&CLASSES[..2]) - times.compute_ns);
        }
    }
}
