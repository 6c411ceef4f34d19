//! The suffixes that complete a metric's name.

/// One suffix that every counter has, one for every ratio, and one for every throughput. Each leaves
/// the metric's unit as it is.
pub(super) const OF_EACH_KIND: [&str; 3] = [".sum", ".ratio", ".avg.pct_of_peak_sustained_elapsed"];

/// A name's stem and its suffix, which may be empty.
pub(super) fn split(name: &str) -> (&str, &str) {
    // A name may have dots before its unit too, as in `TPC.TriageCompute.sm__cycles_active.avg`.
    let unit = name.find("__").unwrap_or(0);
    name.split_at(name[unit..].find('.').map_or(name.len(), |dot| unit + dot))
}
