//! Shortens file paths to as few of their last components as are needed to tell them apart.

use std::collections::BTreeMap;

use cupti_records::Name;

/// For each path in a set, the shortest suffix that no other path in the set has.
///
/// ```
/// # use cupti_analysis::ShortPaths;
/// let paths = ["/job/train.py", "/job/a/util.py", "/job/b/util.py"];
/// let short = ShortPaths::new(paths.map(Into::into));
/// assert_eq!(paths.map(|path| short.of(path)), ["train.py", "a/util.py", "b/util.py"]);
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ShortPaths(BTreeMap<Box<str>, usize>);

impl ShortPaths {
    /// The short forms of `paths`, among which some may repeat.
    pub fn new(paths: impl IntoIterator<Item = Name>) -> Self {
        let distinct = foldhash::HashSet::from_iter(paths);
        let mut paths = Vec::from_iter(distinct.iter().map(Name::as_str));
        // In this order, the path that shares the longest end with another is next to it.
        paths.sort_by(|a, b| a.rsplit('/').cmp(b.rsplit('/')));
        let shared = |path: &str, neighbour: Option<&&str>| {
            let pairs = path.rsplit('/').zip(neighbour.into_iter().flat_map(|it| it.rsplit('/')));
            pairs.take_while(|(a, b)| a == b).count()
        };
        let starts = paths.iter().enumerate().map(|(at, &path)| {
            let shared = shared(path, paths[..at].last()).max(shared(path, paths.get(at + 1)));
            (path.into(), path.rmatch_indices('/').nth(shared).map_or(0, |(slash, _)| slash + 1))
        });
        Self(starts.collect())
    }

    /// Adds the short forms of `other`, which replace any for the same paths.
    pub(crate) fn extend(&mut self, other: &Self) {
        self.0.extend(other.0.clone());
    }

    /// The short form of `path`, or the whole path if it is not in the set.
    pub fn of<'a>(&self, path: &'a str) -> &'a str {
        let short = &path[self.0.get(path).copied().unwrap_or(0)..];
        if short.is_empty() { path } else { short }
    }

    /// The short form with a line number, such as `train.py:51`.
    pub fn with_line(&self, path: &str, line: Option<u32>) -> String {
        match line {
            Some(line) => format!("{}:{line}", self.of(path)),
            None => self.of(path).into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_short_path_is_the_end_of_no_other(
            paths in prop::collection::btree_set("(/[aé]{1,2}){1,4}", 1..20)
        ) {
            let short = ShortPaths::new(paths.iter().map(|path| path.as_str().into()));
            for path in &paths {
                let end = format!("/{}", short.of(path));
                let ends_so = Vec::from_iter(paths.iter().filter(|other| other.ends_with(&end)));
                prop_assert!(ends_so == [path] || short.of(path) == path, "{end} of {path}");
            }
        }
    }
}
