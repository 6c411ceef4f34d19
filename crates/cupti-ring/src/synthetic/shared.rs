//! The check of a self-test whose messages went to several consumers.

use std::ops::Range;

use super::{MAX_SOURCES, serial_of};
use crate::Message;

/// Checks one [`SharedConsumer`](crate::SharedConsumer)'s part of a self-test, as a
/// [`Verifier`](super::Verifier) checks the whole.
///
/// It lists the messages that it saw, so that [`total`](Self::total) can find one that two
/// consumers got. That takes 16 bytes for each run of neighbouring threads, which is usually a warp.
#[derive(Clone, Debug, Default)]
pub struct SharedVerifier {
    /// The whole messages as they came, each as `serial:32 | source:32` from the highest bit.
    whole: Vec<Range<u64>>,
    seen: u64,
}

/// What the verifiers of all consumers found together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Verified {
    /// Different messages that were whole, and in order at their consumer. So N good ones and no
    /// bad one, out of N sent, have each arrived exactly once.
    pub good: u64,
    /// Messages that were damaged, out of order, or a repeat of one that any consumer got.
    pub bad: u64,
}

impl SharedVerifier {
    /// A verifier for one consumer in one self-test.
    pub fn new() -> Self {
        Self::default()
    }

    /// Checks every byte of each message, and notes which message it is.
    pub fn check<'a>(&mut self, messages: impl IntoIterator<Item = Message<'a>>) {
        let (mut run, mut seen) = (self.whole.pop().unwrap_or_default(), 0);
        for message in messages {
            seen += 1;
            if let Some(serial) = serial_of(message)
                && (message.source as usize) < MAX_SOURCES
            {
                extend(
                    &mut self.whole,
                    &mut run,
                    u64::from(serial) << 32 | u64::from(message.source),
                );
            }
        }
        self.whole.push(run);
        self.seen += seen;
    }

    /// Checks each consumer's order, and that no message came twice.
    pub fn total(verifiers: impl IntoIterator<Item = Self>) -> Verified {
        let (mut in_order, mut seen) = (Vec::new(), 0);
        for verifier in verifiers {
            seen += verifier.seen;
            verifier.list_those_in_order(&mut in_order);
        }
        in_order.sort_unstable_by_key(|run| run.start);
        let (mut good, mut counted_to) = (0, 0);
        for run in in_order {
            good += run.end.saturating_sub(run.start.max(counted_to));
            counted_to = run.end.max(counted_to);
        }
        Verified { good, bad: seen - good }
    }

    /// Adds to `runs` the messages that are newer than all before them from their source.
    fn list_those_in_order(self, runs: &mut Vec<Range<u64>>) {
        let (mut next, mut run) = (vec![0; MAX_SOURCES], 0..0);
        for id in self.whole.into_iter().flatten() {
            let (serial, next) = (id >> 32, &mut next[id as u32 as usize]);
            if serial >= *next {
                *next = serial + 1;
                extend(runs, &mut run, id);
            }
        }
        runs.push(run);
    }
}

/// Adds `id` to `run` if it is the next, and otherwise moves `run` to `runs` and starts another.
#[inline(always)]
fn extend(runs: &mut Vec<Range<u64>>, run: &mut Range<u64>, id: u64) {
    if id != run.end {
        runs.push(run.clone());
        run.start = id;
    }
    run.end = id + 1;
}

#[cfg(test)]
mod tests {
    use super::super::tests::payload;
    use super::*;

    /// Good and bad, when each consumer gets these sources and serial numbers.
    fn total(consumers: &[&[(u32, u32)]]) -> (u64, u64) {
        let total = SharedVerifier::total(consumers.iter().map(|messages| {
            let mut verifier = SharedVerifier::new();
            for &(source, serial) in *messages {
                verifier.check([Message::new(source, serial as u8, &payload(source, serial))]);
            }
            verifier
        }));
        (total.good, total.bad)
    }

    #[test]
    fn consumers_may_share_a_source_in_any_way() {
        assert_eq!(total(&[&[(0, 1), (1, 1), (0, 2)], &[], &[(0, 0), (1, 0), (2, 1)]]), (6, 0));
    }

    #[test]
    fn a_repeat_at_another_consumer_does_not_hide_a_missing_message() {
        assert_eq!(
            total(&[&[(0, 0), (1, 0), (2, 0), (3, 0)], &[(1, 0)], &[(3, 0), (4, 0)]]),
            (5, 2)
        );
    }

    #[test]
    fn one_consumers_repeats_and_disorder_are_bad() {
        assert_eq!(total(&[&[(3, 2), (3, 2), (2, 1), (3, 1), (4, 1)]]), (3, 2));
    }

    #[test]
    fn damaged_messages_and_impossible_sources_are_bad() {
        assert_eq!(total(&[&[(u32::MAX, 0)]]), (0, 1));
        let (mut verifier, mut damaged) = (SharedVerifier::new(), payload(1, 0));
        damaged[20] ^= 1;
        verifier.check([Message::new(0, 0, &payload(0, 0)), Message::new(1, 0, &damaged)]);
        assert_eq!(SharedVerifier::total([verifier]), Verified { good: 1, bad: 1 });
    }
}
