//! Remembers the recent intervals of exposed communication: a GPU communicated and ran no compute.
//!
//! That a collective waited for a late rank is known only once that rank arrives. The part of these
//! intervals that the wait covers then moves to the straggler finding. The rest of the wait
//! overlapped with compute, so it cost nothing.

use std::collections::VecDeque;

use cupti_records::Span;

/// How many intervals are kept. A wait that is found after its interval was dropped still counts as
/// exposed communication.
const MAX_STRETCHES: usize = 256;

#[derive(Debug, Default)]
pub(super) struct Exposure {
    /// In time order, without the parts that were already moved to a wait.
    stretches: VecDeque<Span>,
    /// The time moved to waits in total, and the part of it that was in sends and receives.
    pub taken_ns: i64,
    pub transfers_ns: i64,
}

impl Exposure {
    pub fn add(&mut self, start_ns: i64, end_ns: i64) {
        let joined = self.stretches.pop_back_if(|last| last.end_ns() == start_ns);
        self.stretches.push_back(Span::between(joined.map_or(start_ns, Span::start_ns), end_ns));
        if self.stretches.len() > MAX_STRETCHES {
            self.stretches.pop_front();
        }
    }

    /// Removes the exposed time that lies within `wait`, and returns its length.
    pub fn take(&mut self, wait: Span, is_transfer: bool) -> i64 {
        let first = self.stretches.partition_point(|it| it.end_ns() <= wait.start_ns());
        let mut taken_ns = 0;
        let mut rest = Vec::new();
        while let Some(&it) = self.stretches.get(first).filter(|it| it.start_ns() < wait.end_ns()) {
            self.stretches.remove(first);
            taken_ns += it.end_ns().min(wait.end_ns()) - it.start_ns().max(wait.start_ns());
            let ends =
                [Span::new(it.start_ns(), wait.start_ns()), Span::new(wait.end_ns(), it.end_ns())];
            rest.extend(ends.into_iter().flatten().filter(|it| it.duration_ns() > 0));
        }
        rest.into_iter().rev().for_each(|span| self.stretches.insert(first, span));
        self.taken_ns += taken_ns;
        self.transfers_ns += if is_transfer { taken_ns } else { 0 };
        taken_ns
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_waits_never_take_the_same_time() {
        let mut exposure = Exposure::default();
        [(10, 20), (20, 30), (50, 60)]
            .into_iter()
            .for_each(|(start, end)| exposure.add(start, end));
        let waits = [(15, 55), (1, 25), (1, 100), (1, 100)];
        assert_eq!(
            waits.map(|(start, end)| exposure.take(Span::between(start, end), false)),
            [20, 5, 5, 0]
        );
    }
}
