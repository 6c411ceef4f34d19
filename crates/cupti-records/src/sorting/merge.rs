//! A k-way merge of runs that are each sorted by start time.

use std::cmp::Ordering;
use std::collections::binary_heap::{BinaryHeap, PeekMut};

/// A position in a sorted sequence of items, such as a reader of a sorted file.
///
/// A [`Merge`] moves its runs around, so box a large one.
pub trait SortedRun {
    /// Orders two runs whose next items start at the same time. The lesser run is read first.
    fn break_tie(&self, other: &Self) -> Ordering;
}

impl<R: SortedRun> SortedRun for Box<R> {
    #[inline]
    fn break_tie(&self, other: &Self) -> Ordering {
        R::break_tie(self, other)
    }
}

/// Keeps track of which of several sorted runs has the earliest next item.
///
/// The caller reads that item from the run itself, so items are never moved through the merge. A
/// run can be added at any time, which lets a file stay closed until its first item is due.
///
/// ```
/// use std::cmp::Ordering;
/// use cupti_records::sorting::{Merge, SortedRun};
///
/// struct Times(&'static [i64]);
///
/// impl SortedRun for Times {
///     fn break_tie(&self, _other: &Self) -> Ordering {
///         Ordering::Equal
///     }
/// }
///
/// let mut merge = Merge::new();
/// merge.push(10, Times(&[10, 40]));
/// merge.push(20, Times(&[20, 30]));
///
/// let mut merged = Vec::new();
/// while let Some(mut earliest) = merge.earliest() {
///     let Times(times) = earliest.run();
///     merged.extend(times.split_off_first().copied());
///     let next_ns = times.first().copied();
///     earliest.advance_to(next_ns);
/// }
/// assert_eq!(merged, [10, 20, 30, 40]);
/// ```
#[derive(Debug)]
pub struct Merge<R> {
    heads: BinaryHeap<Head<R>>,
}

/// The run of a [`Merge`] whose next item is the earliest.
#[derive(Debug)]
#[must_use = "the merge moves on only through `advance_to`"]
pub struct EarliestRun<'a, R: SortedRun>(PeekMut<'a, Head<R>>);

/// A run and the start of its next item. The start is kept here so that most comparisons need not
/// look into the run.
#[derive(Debug)]
struct Head<R> {
    start_ns: i64,
    run: R,
}

impl<R: SortedRun> Merge<R> {
    /// A merge of no runs.
    pub fn new() -> Self {
        Self { heads: BinaryHeap::new() }
    }

    /// How many runs have items left.
    pub fn len(&self) -> usize {
        self.heads.len()
    }

    /// Whether every run has ended.
    pub fn is_empty(&self) -> bool {
        self.heads.is_empty()
    }

    /// Adds a run whose next item starts at `start_ns`.
    pub fn push(&mut self, start_ns: i64, run: R) {
        self.heads.push(Head { start_ns, run });
    }

    /// When the earliest next item starts.
    #[inline]
    pub fn next_start_ns(&self) -> Option<i64> {
        self.heads.peek().map(|head| head.start_ns)
    }

    /// The run to read next, or `None` if every run has ended.
    #[inline]
    pub fn earliest(&mut self) -> Option<EarliestRun<'_, R>> {
        self.heads.peek_mut().map(EarliestRun)
    }
}

impl<R: SortedRun> Default for Merge<R> {
    fn default() -> Self {
        Self::new()
    }
}

impl<R: SortedRun> EarliestRun<'_, R> {
    /// The run, to read its next item.
    #[inline]
    pub fn run(&mut self) -> &mut R {
        &mut self.0.run
    }

    /// Gives the start of the run's next item after the read. `None` removes the run.
    #[inline]
    pub fn advance_to(mut self, next_start_ns: Option<i64>) {
        match next_start_ns {
            Some(start_ns) => self.0.start_ns = start_ns,
            None => _ = PeekMut::pop(self.0),
        }
    }
}

/// Reversed, because a `BinaryHeap` yields its greatest element first.
impl<R: SortedRun> Ord for Head<R> {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        other.start_ns.cmp(&self.start_ns).then_with(|| other.run.break_tie(&self.run))
    }
}

impl<R: SortedRun> PartialOrd for Head<R> {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<R: SortedRun> PartialEq for Head<R> {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl<R: SortedRun> Eq for Head<R> {}
