//! Compares the reorder buffer and the merge with a plain stable sort.

use std::cmp::Ordering;
use std::collections::VecDeque;

use cupti_records::sorting::{Merge, Order, ReorderBuffer, SortedRun};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// A time, and a serial number that shows how ties were broken.
type Item = (i64, usize);

struct ByTime;

impl Order<Item> for ByTime {
    fn key(item: &Item) -> impl Ord + use<> {
        item.0
    }
}

struct Run(VecDeque<Item>);

impl SortedRun for Run {
    fn break_tie(&self, other: &Self) -> Ordering {
        self.0.front().cmp(&other.0.front())
    }
}

fn stably_sorted(mut items: Vec<Item>) -> Vec<Item> {
    items.sort_by_key(|item| item.0);
    items
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn each_release_is_the_front_of_a_stable_sort_of_what_is_held(
        rounds in vec((vec(0..12i64, 0..6), 0..6usize, any::<bool>()), 0..12),
    ) {
        let mut buffer = ReorderBuffer::<Item, ByTime>::new();
        let (mut held, mut serials) = (Vec::new(), 0..);
        for (times, hold_back, in_place) in rounds {
            let items = Vec::from_iter(times.into_iter().zip(&mut serials));
            held = stably_sorted([held, items.clone()].concat());
            buffer.extend(items);

            let count = |sorted: &[Item]| sorted.len().saturating_sub(hold_back);
            let released = match in_place {
                true => buffer.release_in_place(count, |items| items.to_vec()),
                false => buffer.release(count).collect(),
            };
            prop_assert_eq!(released, Vec::from_iter(held.drain(..count(&held))));
            prop_assert_eq!(buffer.len(), held.len());
        }
        prop_assert_eq!(buffer.into_unsorted(), held);
    }

    #[test]
    fn a_stream_is_fully_sorted_if_no_item_is_later_than_the_buffer_holds_back(
        delays in vec(0..8i64, 0..200),
    ) {
        let items = Vec::from_iter(delays.iter().zip(0..).map(|(delay, at)| (at as i64 - delay, at)));
        let (mut buffer, mut released) = (ReorderBuffer::<Item, ByTime>::new(), Vec::new());
        for item in &items {
            buffer.push(*item);
            if buffer.len() == 16 {
                released.extend(buffer.release(|sorted| sorted.len() - 8));
            }
        }
        released.extend(buffer.release(<[Item]>::len));
        prop_assert_eq!(released, stably_sorted(items));
    }

    #[test]
    fn a_merge_equals_a_stable_sort_even_if_runs_are_added_only_when_due(
        runs in vec(vec(-20..20i64, 1..12), 0..10),
        adds_when_due in any::<bool>(),
    ) {
        let mut serials = 0..;
        let numbered = |times: Vec<i64>| stably_sorted(times.into_iter().zip(&mut serials).collect());
        let mut waiting = Vec::from_iter(runs.into_iter().map(numbered));
        let expected = stably_sorted(waiting.concat());
        waiting.sort_by_key(|run| -run[0].0);

        let (mut merge, mut merged) = (Merge::new(), Vec::new());
        loop {
            let due_ns = merge.next_start_ns().filter(|_| adds_when_due).unwrap_or(i64::MAX);
            if let Some(run) = waiting.pop_if(|run| run[0].0 <= due_ns) {
                merge.push(run[0].0, Box::new(Run(run.into())));
                continue;
            }
            let Some(mut earliest) = merge.earliest() else { break };
            let items = &mut earliest.run().0;
            merged.extend(items.pop_front());
            let next_ns = items.front().map(|item| item.0);
            earliest.advance_to(next_ns);
        }
        prop_assert!(merge.is_empty());
        prop_assert_eq!(merged, expected);
    }
}
