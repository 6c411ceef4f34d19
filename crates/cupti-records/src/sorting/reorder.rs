//! Sorts a stream that is nearly in order, by holding its newest items back.

use std::marker::PhantomData;
use std::vec::Drain;

use crate::Record;

/// The order in which a [`ReorderBuffer`] releases its items.
pub trait Order<T> {
    /// The key that `item` is sorted by. Items with equal keys keep their order of arrival.
    fn key(item: &T) -> impl Ord + use<Self, T>;
}

/// The order of an ordered stream, which is that of [`Record::order`].
#[derive(Clone, Copy, Debug)]
pub struct StreamOrder;

impl Order<Record> for StreamOrder {
    #[inline]
    fn key(record: &Record) -> impl Ord + use<> {
        record.order()
    }
}

/// Holds items in their order of arrival, and sorts them when the earliest are released.
///
/// The caller bounds the memory, by choosing when to release and how many items to hold back. An
/// item that arrives after a later one was released comes out of order, but is never dropped.
///
/// Sorting in bulk costs far less than a heap does, because records are large to move and the held
/// ones are already sorted.
///
/// ```
/// use cupti_records::sorting::ReorderBuffer;
/// use cupti_records::{Kernel, ProcessId, Record, Span, Work};
///
/// let kernel = |ns| Record::from(Kernel::new(Work::new(ProcessId(1), Span::between(ns, ns)), "k"));
/// let mut buffer: ReorderBuffer = ReorderBuffer::new();
///
/// buffer.extend([20, 10, 40].map(kernel));
/// // Hold one record back.
/// assert!(buffer.release(|sorted| sorted.len() - 1).eq([10, 20].map(kernel)));
///
/// buffer.push(kernel(30));
/// assert!(buffer.release(|sorted| sorted.len()).eq([30, 40].map(kernel)));
/// ```
#[derive(Debug)]
pub struct ReorderBuffer<T = Record, O = StreamOrder> {
    items: Vec<T>,
    /// How many items at the front were held back by the last release, and so are sorted.
    sorted_len: usize,
    order: PhantomData<O>,
}

impl<T, O: Order<T>> ReorderBuffer<T, O> {
    /// An empty buffer.
    pub fn new() -> Self {
        Self { items: Vec::new(), sorted_len: 0, order: PhantomData }
    }

    /// How many items it holds.
    #[inline]
    pub fn len(&self) -> usize {
        self.items.len()
    }

    /// Whether it holds no items.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    /// Adds an item.
    #[inline]
    pub fn push(&mut self, item: T) {
        self.items.push(item);
    }

    /// Sorts the items, and removes and yields the earliest. `count` is shown all the items in
    /// order, and returns how many to release.
    ///
    /// # Panics
    ///
    /// If `count` returns more than the buffer holds.
    pub fn release(&mut self, count: impl FnOnce(&[T]) -> usize) -> Drain<'_, T> {
        let count = self.sort_and_count(count);
        self.remove(count)
    }

    /// Like [`release`](Self::release), for a consumer that takes a slice and so needs no item
    /// moved. The items are dropped once `consume` returns.
    pub fn release_in_place<R>(
        &mut self,
        count: impl FnOnce(&[T]) -> usize,
        consume: impl FnOnce(&mut [T]) -> R,
    ) -> R {
        let count = self.sort_and_count(count);
        let result = consume(&mut self.items[..count]);
        self.remove(count);
        result
    }

    /// All the items, without sorting them. Those with equal keys are in their order of arrival.
    pub fn into_unsorted(self) -> Vec<T> {
        self.items
    }

    /// Makes room for exactly `additional` more items.
    pub fn reserve_exact(&mut self, additional: usize) {
        self.items.reserve_exact(additional);
    }

    /// Frees the memory that the held items do not need.
    pub fn shrink_to_fit(&mut self) {
        self.items.shrink_to_fit();
    }

    fn sort_and_count(&mut self, count: impl FnOnce(&[T]) -> usize) -> usize {
        // Many streams arrive in order, and checking is cheaper than sorting.
        if !self.items[self.sorted_len.saturating_sub(1)..].is_sorted_by_key(O::key) {
            self.items.sort_by_cached_key(O::key);
        }
        count(&self.items)
    }

    fn remove(&mut self, count: usize) -> Drain<'_, T> {
        self.sorted_len = self.items.len().saturating_sub(count);
        self.items.drain(..count)
    }
}

impl<T, O: Order<T>> Default for ReorderBuffer<T, O> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T, O> Extend<T> for ReorderBuffer<T, O> {
    fn extend<I: IntoIterator<Item = T>>(&mut self, items: I) {
        self.items.extend(items);
    }
}
