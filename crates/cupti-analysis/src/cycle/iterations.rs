//! Finds the iterations of a loop that is already known.
//!
//! Each occurrence of the anchor is a candidate. If the launches around it equal the typical body,
//! that is an iteration. Otherwise the launches before and after the anchor are matched in any
//! order, and more than half of the body has to be found.

use std::ops::Range;

use foldhash::HashMap;

use super::levels::Anchor;
use crate::steps::{Content, Launch};

/// A loop whose iterations are steps.
#[derive(Debug)]
pub(crate) struct Cycle {
    anchor: Anchor,
    /// The symbols of a typical iteration, from where the loop's body begins.
    body: Vec<u32>,
    /// The symbols of the body before the anchor, and those after it.
    lead: SymbolCounts,
    trail: SymbolCounts,
    /// What a typical iteration is made of.
    pub content: Content,
    /// Whether an iteration is known to be a whole pass of a model.
    pub is_pass: bool,
}

/// One iteration, without any extra work that the loop does only now and then.
#[derive(Clone, Debug)]
pub(crate) struct Iteration {
    pub launches: Range<usize>,
    /// Whether it begins as the typical iteration does.
    pub starts_like_body: bool,
}

/// How often each symbol comes in a part of an iteration.
#[derive(Debug)]
struct SymbolCounts {
    indices: HashMap<u32, usize>,
    counts: Vec<u32>,
    total: usize,
}

impl SymbolCounts {
    fn of(symbols: &[u32]) -> Self {
        let (mut indices, mut counts) = (HashMap::default(), Vec::new());
        for symbol in symbols {
            let index = *indices.entry(*symbol).or_insert(counts.len());
            counts.resize(counts.len().max(index + 1), 0);
            counts[index] += 1;
        }
        Self { indices, counts, total: symbols.len() }
    }

    /// Matches the first of `launches` against this part of the body. Returns how many launches to
    /// take, and how many of those matched a symbol. Order is ignored, because threads interleave
    /// differently each time.
    fn take<'a>(&self, launches: impl Iterator<Item = &'a Launch>) -> (usize, usize) {
        let (mut left, mut hits, mut best) = (self.counts.clone(), 0, (0, 0));
        let score = |(taken, hits): (usize, usize)| 3 * hits as isize - taken as isize;
        for (taken, launch) in (1..).zip(launches) {
            if score((taken + self.total - hits - 1, self.total)) <= score(best) {
                break;
            }
            if let Some(&index) = self.indices.get(&launch.symbol).filter(|it| left[**it] > 0) {
                left[index] -= 1;
                hits += 1;
                if score((taken, hits)) > score(best) {
                    best = (taken, hits);
                }
            }
        }
        best
    }
}

impl Cycle {
    /// The loop of `body`, which has `lead` launches before its anchor.
    pub(super) fn new(body: &[Launch], anchor: Anchor, lead: usize, is_pass: bool) -> Self {
        let (content, body) = (Content::of(body), Vec::from_iter(body.iter().map(|it| it.symbol)));
        let (lead, trail) = (SymbolCounts::of(&body[..lead]), SymbolCounts::of(&body[lead + 1..]));
        Self { anchor, body, lead, trail, content, is_pass }
    }

    /// Whether this loop may be just set-up, and should be dropped if a loop of model passes
    /// follows it. Autotuning a kernel takes only a few launches in each iteration, and loading a
    /// model runs no products.
    pub fn may_set_up(&self) -> bool {
        !self.is_pass && (self.content.products == 0 || self.content.kernels < 4)
    }

    pub fn has(&self, launch: &Launch) -> bool {
        [&self.lead, &self.trail].iter().any(|part| part.indices.contains_key(&launch.symbol))
            || self.body[self.lead.total] == launch.symbol
    }

    #[inline]
    fn begins_at(&self, launches: &[Launch], start: usize) -> bool {
        let iteration = launches.get(start..start + self.body.len());
        iteration.is_some_and(|iteration| {
            iteration.iter().zip(&self.body).all(|(it, usual)| it.symbol == *usual)
        })
    }

    /// Its iterations in `launches`, in order.
    pub fn iterations(&self, launches: &[Launch]) -> Vec<Iteration> {
        let length = self.body.len();
        // For each candidate: its start, the index of its anchor and, unless it equals the typical
        // body, how many launches before the anchor matched.
        let mut found: Vec<(usize, usize, Option<usize>)> = Vec::new();
        let (mut free, mut at) = (0, 0);
        while at < launches.len() {
            if self.anchor.is_at(launches, at) {
                let start = at.checked_sub(self.lead.total).filter(|start| *start >= free);
                if let Some(start) = start.filter(|start| self.begins_at(launches, *start)) {
                    found.push((start, at, None));
                    at = start + length - 1;
                } else {
                    let (taken, hits) = self.lead.take(launches[free..at].iter().rev());
                    found.push((at - taken, at, Some(hits)));
                }
                free = at + 1;
            }
            at += 1;
        }

        let mut iterations = Vec::with_capacity(found.len());
        for (index, &(start, anchor, lead_hits)) in found.iter().enumerate() {
            let mut end = start + length;
            if let Some(lead_hits) = lead_hits {
                let next = found.get(index + 1).map_or(launches.len(), |next| next.0);
                let (taken, hits) = self.trail.take(launches[anchor + 1..next].iter());
                let own = usize::from(launches[anchor].symbol == self.body[self.lead.total]);
                if (lead_hits + own + hits) * 2 <= length {
                    continue;
                }
                end = anchor + 1 + taken;
            }
            // An anchor that depends on the previous launch is missing from a loop's first
            // iteration, so also try the launches just before this iteration.
            let free = iterations.last().map_or(0, |last: &Iteration| last.launches.end);
            let earlier = start.checked_sub(length).filter(|earlier| *earlier >= free);
            if let Some(earlier) = earlier.filter(|earlier| self.begins_at(launches, *earlier)) {
                iterations.push(Iteration { launches: earlier..start, starts_like_body: true });
            }
            let starts_like_body = launches[start].symbol == self.body[0];
            iterations.push(Iteration { launches: start..end, starts_like_body });
        }
        iterations
    }
}
