//! Numbers values in the order of their first appearance.

use std::hash::Hash;

use cupti_records::Name;
use foldhash::HashMap;

#[derive(Clone, Debug, Default)]
pub struct Dictionary<T> {
    pub entries: Vec<T>,
    indices: HashMap<T, u32>,
    /// For text, the index of each variant of an enum.
    labels: Vec<Option<u32>>,
}

impl<T: Clone + Eq + Hash> Dictionary<T> {
    #[inline(always)]
    pub fn index(&mut self, value: &T) -> u32 {
        self.indices.get(value).copied().unwrap_or_else(|| self.add(value))
    }

    #[cold]
    fn add(&mut self, value: &T) -> u32 {
        let index = self.entries.len() as u32;
        self.entries.push(value.clone());
        self.indices.insert(value.clone(), index);
        index
    }
}

impl Dictionary<Name> {
    /// The index of the spelling of the `variant`th variant of an enum.
    #[inline(always)]
    pub fn label(&mut self, variant: usize, label: &str) -> u32 {
        let known = self.labels.get(variant).copied().flatten();
        known.unwrap_or_else(|| self.add_label(variant, label))
    }

    #[cold]
    fn add_label(&mut self, variant: usize, label: &str) -> u32 {
        let index = self.index(&label.into());
        self.labels.resize(self.labels.len().max(variant + 1), None);
        *self.labels[variant].insert(index)
    }
}
