//! Estimates how much of the host's time between two launches is spent in the tracer.
//!
//! The overhead is modelled as a share of the host's own time, because a slow host also runs the
//! tracer slowly. The figures for our tracer are fitted to the launch-bound jobs in
//! benches/gpu/clinic. The others come from docs/performance.md.

/// The host's time for launching a graph whose nodes are not traced.
pub(super) const GRAPH_LAUNCH_NS: f64 = 15e3;
/// The tracer's part of a call that allocates or frees.
pub(super) const ALLOCATION_SHARE: f64 = 0.11;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Overhead {
    /// The tracer takes at most this share of any interval between two launches.
    share: f64,
    /// It also takes at most this multiple of the usual interval, however long the interval is.
    limit: f64,
    /// Whether the tracer is ours, so that its cost is well known.
    pub is_ours: bool,
}

impl Overhead {
    /// The overhead of `tracer`, which costs far more if it records each operator.
    pub fn of(tracer: Option<&str>, has_operators: bool) -> Self {
        let is_ours = crate::tracer::is_ours(tracer);
        let (share, limit) = match (has_operators, is_ours) {
            (false, true) => (0.35, 0.33),
            (false, false) => (0.35, 0.17),
            (true, true) => (0.67, 4.0),
            (true, false) => (0.37, 2.0),
        };
        Self { share, limit, is_ours }
    }

    /// The tracer's part of `interval_ns`, on a host that usually takes `usual_ns` per launch.
    pub(super) fn part_of(self, interval_ns: f64, usual_ns: f64) -> f64 {
        // A host that takes longer than this per launch spends the time on something else.
        const MAX_USUAL_NS: f64 = 100e3;
        (interval_ns * self.share).min(usual_ns.min(MAX_USUAL_NS) * self.limit)
    }
}
