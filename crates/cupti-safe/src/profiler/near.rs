//! Suggestions for a metric name that a chip does not have.

use super::{Chip, suffixes};

const SUGGESTIONS: usize = 3;
/// The suffixes that people most often mean, best first.
const USUAL: [&str; 4] = [".sum", ".pct", ".avg.pct_of_peak_sustained_elapsed", ".avg"];

/// The nearest names that can be collected, suffix and all.
pub(super) fn names(chip: &Chip, name: &str) -> Vec<String> {
    let (stem, suffix) = suffixes::split(name);
    if chip.has(stem) {
        return completions(chip, stem, suffix);
    }
    let stems = nearest(&stem.to_lowercase(), chip.metrics().unwrap_or_default(), 0.5);
    stems.iter().filter_map(|stem| completions(chip, stem, suffix).into_iter().next()).collect()
}

fn completions(chip: &Chip, stem: &str, suffix: &str) -> Vec<String> {
    let metric = chip.look_up(stem);
    let mut suffixes = metric.and_then(|metric| chip.suffixes(&metric).ok()).unwrap_or_default();
    suffixes
        .sort_by_key(|known| USUAL.iter().position(|usual| usual == known).unwrap_or(usize::MAX));
    // With no suffix to go by, the shortest would win.
    let best = if suffix.is_empty() { suffixes } else { nearest(suffix, suffixes, 0.0) };
    best.iter().take(SUGGESTIONS).map(|suffix| format!("{stem}{suffix}")).collect()
}

/// The candidates most like `wanted`, and at least `least` so, from 0 to 1. Ties keep their order.
fn nearest(wanted: &str, candidates: Vec<String>, least: f64) -> Vec<String> {
    let mut scored: Vec<_> = candidates
        .into_iter()
        .map(|name| (strsim::normalized_levenshtein(wanted, &name), name))
        .filter(|(likeness, _)| *likeness >= least)
        .collect();
    scored.sort_by(|a, b| b.0.total_cmp(&a.0));
    scored.into_iter().take(SUGGESTIONS).map(|(_, name)| name).collect()
}
