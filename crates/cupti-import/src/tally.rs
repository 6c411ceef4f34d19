//! Counts the events that become no records.

use std::collections::BTreeMap;

use cupti_records::Name;

use crate::text::printable;

/// Counts events by kind.
#[derive(Default)]
pub struct Tally(BTreeMap<Vec<u8>, u64>);

impl Tally {
    const MAX_KINDS: usize = 32;
    const LONGEST_KIND: usize = 80;

    pub fn add(&mut self, kind: &[u8], count: u64) {
        let kind = &kind[..kind.len().min(Self::LONGEST_KIND)];
        if let Some(total) = self.0.get_mut(kind) {
            *total += count;
        } else if count > 0 {
            let kind = if self.0.len() < Self::MAX_KINDS { kind } else { b"of further kinds" };
            *self.0.entry(kind.into()).or_default() += count;
        }
    }

    pub fn counts(&self) -> Option<Vec<(String, u64)>> {
        let counts =
            self.0.iter().map(|(kind, count)| (Name::from_bytes(kind).to_string(), *count));
        (!self.0.is_empty()).then(|| counts.collect())
    }
}

/// Formats counts as in `3 gpu_op, 1 counter`.
pub fn list(counts: &[(String, u64)]) -> String {
    let counts = counts.iter().map(|(kind, count)| format!("{count} {}", printable(kind)));
    Vec::from_iter(counts).join(", ")
}
