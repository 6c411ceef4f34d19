//! The path of each range: its name, preceded by the names of the ranges around it.

use cupti_records::select::StepCounter;
use cupti_records::{Interner, Name, Range};

use crate::range_tree::RangeTree;
use crate::table::row;
use crate::views::ranges::StepNames;

row! {
    /// Where one range lies among the others.
    pub struct RangePathRow {
        /// The range.
        range_id: i64 => Id "range",
        /// How many ranges are around it.
        depth: u32 => Count "depth",
        /// Their names from the outermost, and its own, as in `step N > forward > attention`.
        path: Name => Text "path",
    }
}

/// Computes the path of each range in an ordered stream. Numbered steps share one name, as in the
/// `ranges` view. A path of more than 200 levels keeps the outermost levels and the range's own
/// name.
#[derive(Debug, Default)]
pub struct RangePaths {
    /// The value of each range is its name as it appears in paths.
    tree: RangeTree<Name>,
    steps: StepCounter,
    step_names: StepNames,
    paths: Interner,
}

impl RangePaths {
    /// The path of the next range.
    pub fn observe(&mut self, range: &Range) -> RangePathRow {
        let name = match self.steps.observe(range) {
            Some(_) => self.step_names.of(&range.name),
            None => range.name.clone(),
        };
        let around = self.tree.get(range.parent).into_iter().flat_map(|parent| parent.lineage());
        let mut names = Vec::from_iter([&name].into_iter().chain(around.map(|it| &it.value)));
        names.reverse();
        let path = Vec::from_iter(names.iter().map(|name| name.as_str())).join(" > ");
        let (depth, path) = (names.len() as u32 - 1, self.paths.intern(path));
        self.tree.insert(range, range.span.end_ns(), |_| name);
        RangePathRow { range_id: range.id.0, depth, path }
    }
}

#[cfg(test)]
mod tests {
    use cupti_records::{ProcessId, RangeId, RangeRef, Span, ThreadId};

    use super::*;

    #[test]
    fn a_path_leads_from_the_outermost_range_and_steps_share_theirs() {
        let mut paths = RangePaths::default();
        let ranges = [("step 1", 0), ("layer 7", 1), ("mm", 2), ("step 2", 0), ("layer 7", 4)];
        let rows = (1..).zip(ranges).map(|(id, (name, parent))| {
            let span = Span::between(id, if id < 4 { 4 } else { 9 });
            let mut range = Range::new(ProcessId(1), RangeId(id), span, ThreadId(1), name);
            range.parent =
                (parent > 0).then_some(RangeRef { id: RangeId(parent), inferred: false });
            let row = paths.observe(&range);
            format!("{} {} {}", row.range_id, row.depth, row.path)
        });
        let expected = [
            "1 0 step N",
            "2 1 step N > layer 7",
            "3 2 step N > layer 7 > mm",
            "4 0 step N",
            "5 1 step N > layer 7",
        ];
        assert_eq!(Vec::from_iter(rows), expected);
    }
}
