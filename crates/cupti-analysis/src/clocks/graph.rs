//! Puts all clocks on one time base, from the differences between some pairs of them.

/// How far the clock `high` runs ahead of `low`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Edge {
    pub low: usize,
    pub high: usize,
    pub ahead_ns: i64,
    /// Whether it comes from sends and receives, whose end times agree less closely than those of a
    /// collective.
    pub is_weak: bool,
    pub votes: usize,
}

/// Disjoint sets of clocks.
#[derive(Debug, Default)]
pub(super) struct Sets {
    parents: Vec<usize>,
    count: usize,
}

impl Sets {
    /// Adds a set of its own for each new clock up to index `clock`.
    pub fn include(&mut self, clock: usize) {
        let known = self.parents.len();
        self.parents.extend(known..=clock);
        self.count += self.parents.len() - known;
    }

    pub fn count(&self) -> usize {
        self.count
    }

    /// Merges the sets of two clocks. Returns false if they were already in one set.
    pub fn join(&mut self, first: usize, second: usize) -> bool {
        let roots = [first, second].map(|mut clock| {
            while self.parents[clock] != clock {
                self.parents[clock] = self.parents[self.parents[clock]];
                clock = self.parents[clock];
            }
            clock
        });
        self.parents[roots[0]] = roots[1];
        self.count -= usize::from(roots[0] != roots[1]);
        roots[0] != roots[1]
    }
}

/// How far each clock runs ahead of the first clock in `order` that it is connected to. Only the
/// spanning forest of the most reliable edges is used.
pub(super) fn solve(order: &[usize], mut edges: Vec<Edge>) -> Vec<i64> {
    edges.sort_by_key(|it| (it.is_weak, usize::MAX - it.votes, it.low, it.high, it.ahead_ns));
    let (mut sets, mut tree) = (Sets::default(), vec![Vec::new(); order.len()]);
    order.iter().for_each(|clock| sets.include(*clock));
    for edge in edges.into_iter().filter(|edge| sets.join(edge.low, edge.high)) {
        tree[edge.low].push((edge.high, edge.ahead_ns));
        tree[edge.high].push((edge.low, -edge.ahead_ns));
    }
    let mut ahead = vec![None; order.len()];
    let mut due = Vec::from_iter(order.iter().rev().map(|clock| (*clock, 0_i64)));
    while let Some((clock, ahead_ns)) = due.pop() {
        if ahead[clock].is_none() {
            ahead[clock] = Some(ahead_ns);
            due.extend(tree[clock].iter().map(|&(other, ns)| (other, ahead_ns.saturating_add(ns))));
        }
    }
    ahead.into_iter().flatten().collect()
}
