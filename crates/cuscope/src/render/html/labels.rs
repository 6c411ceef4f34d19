//! Short names for kernels, of which no two on a page are alike.

use std::collections::{HashMap, HashSet};

use cupti_analysis::short_name;
use cupti_records::Name;

use crate::render::printable;
use crate::render::text::cut;

const SHORT_CHARS: usize = 72;
const DIFFERENCE_CHARS: usize = 32;

#[derive(Debug, Default)]
pub(super) struct Labels {
    by_name: HashMap<Name, String>,
    /// Each label, and the last number that was put after it.
    taken: HashMap<String, usize>,
}

impl Labels {
    /// Names that shorten alike get the words in which they differ, as in `scale<float> [v2]`.
    pub fn new<'a>(names: impl IntoIterator<Item = &'a Name>) -> Self {
        let (mut shorts, mut groups) = (Vec::new(), HashMap::<String, Vec<&Name>>::new());
        let mut seen = HashSet::new();
        for name in names.into_iter().filter(|name| seen.insert(*name)) {
            let group = groups.entry(short(name)).or_insert_with_key(|short| {
                shorts.push(short.clone());
                Vec::new()
            });
            group.push(name);
        }
        let mut labels = Self::default();
        for short in shorts {
            let group = &groups[&short];
            let sets = group.iter().map(|name| HashSet::<_>::from_iter(words(name)));
            let common = sets.reduce(|common, own| &common & &own).unwrap_or_default();
            for name in group {
                let mut seen = HashSet::new();
                let own = words(name).filter(|word| !common.contains(word) && seen.insert(*word));
                let label = match Vec::from_iter(own).join(" ") {
                    own if own.is_empty() => short.clone(),
                    own => format!("{short} [{}]", cut(&own, DIFFERENCE_CHARS)),
                };
                labels.add(name, label);
            }
        }
        labels
    }

    pub fn of(&mut self, name: &Name) -> &str {
        if !self.by_name.contains_key(name) {
            self.add(name, short(name));
        }
        &self.by_name[name]
    }

    fn add(&mut self, name: &Name, wanted: String) {
        let mut label = wanted.clone();
        while self.taken.contains_key(&label) {
            let number = self.taken.entry(wanted.clone()).or_default();
            *number += 1;
            label = format!("{wanted} #{number}");
        }
        self.taken.insert(label.clone(), 1);
        self.by_name.insert(name.clone(), label);
    }
}

/// A browser shows any run of spaces as one.
fn short(name: &str) -> String {
    let short = printable(&short_name(name, SHORT_CHARS));
    match Vec::from_iter(short.split_whitespace()).join(" ") {
        short if short.is_empty() => "(no name)".into(),
        short => short,
    }
}

fn words(name: &str) -> impl Iterator<Item = &str> {
    name.split(|it: char| !it.is_alphanumeric()).filter(|word| !word.is_empty())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn labels(names: &[Name], known: usize) -> Vec<String> {
        let mut labels = Labels::new(&names[..known]);
        names.iter().map(|name| labels.of(name).into()).collect()
    }

    #[test]
    fn lookalikes_say_how_they_differ() {
        let names = ["void v1::scale<float>(int)", "void v2::scale<float>(int)", "void add(int)"];
        let expected = ["scale<float> [v1]", "scale<float> [v2]", "add"];
        assert_eq!(labels(&names.map(Name::from), 3), expected);
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn different_names_never_share_a_label(
            names in prop::collection::btree_set(r"(a|a::|\(\)|<b>| |#2| #2|\n|\\n| \[a\]){0,4}", 1..40)
        ) {
            let names = Vec::from_iter(names.into_iter().map(Name::from));
            let labels = labels(&names, names.len() / 2);
            prop_assert_eq!(HashSet::<&String>::from_iter(&labels).len(), names.len());
        }
    }
}
