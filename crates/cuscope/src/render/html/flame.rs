//! GPU time and idle time as trees of stacks and of ranges, for `page/src/flame.js`.

use cupti_analysis::detail::RangeTotal;
use cupti_analysis::{KernelClass, Report, StackTotals};
use cupti_records::{Frame, Name, Owner};
use indexmap::IndexMap;
use serde_json::{Value, json};

use super::dictionary::Dictionary;
use super::packing::Parts;
use super::report::{has_stacks, steady};

pub(super) const MAX_FRAMES: usize = 40_000;

/// What a node of a tree stands for.
#[derive(Clone, Debug)]
enum Level<'a> {
    Code(&'a Frame),
    /// A kind of frame, and a name.
    Named(&'static str, Name),
}

/// An owner or a kind of frame, a name, a file and a line.
type LevelKey = (&'static str, Name, Option<Name>, Option<u32>);

impl Level<'_> {
    /// The lines of a library's function are one node.
    fn key(&self) -> LevelKey {
        match self {
            Self::Code(it) => {
                let line = it.line.filter(|_| it.owner == Owner::User);
                (it.owner.label(), it.function.clone(), it.file.clone().or(it.binary.clone()), line)
            }
            Self::Named(kind, name) => (kind, name.clone(), None, None),
        }
    }
}

/// GPU time, idle time and launches.
type Totals = [i64; 3];

/// One flame graph. Each node includes the totals of its descendants, and is stored after its
/// parent.
pub(super) struct Tree<'a> {
    scope: &'static str,
    by: &'static str,
    levels: IndexMap<LevelKey, Level<'a>>,
    /// By parent and level. The root is no entry, and its children have no parent.
    nodes: IndexMap<(Option<usize>, usize), Totals>,
    all: Totals,
}

impl<'a> Tree<'a> {
    /// The trees that `report` has the data for. The page opens with the first.
    pub fn all(report: &'a Report, has_idle_time: bool) -> Vec<Self> {
        let by_range = |it: &'a Report| it.detail.as_ref().map_or(&[][..], |it| &it.by_range);
        let has_stacks = has_stacks(report);
        let has_ranges = by_range(report).iter().any(|row| !row.ranges.is_empty());
        let mut trees = Vec::new();
        for (scope, part) in
            steady(report).map(|it| ("steady", it)).into_iter().chain([("whole", report)])
        {
            let (stacks, ranges) = (&part.stacks, by_range(part));
            if has_stacks || !has_ranges {
                let by = if has_stacks { "Call stack" } else { "Class of kernel" };
                trees.push(Self::new(scope, by).with_stacks(stacks, has_stacks, has_idle_time));
            }
            if has_ranges {
                trees.push(Self::new(scope, "Range").with_ranges(ranges));
            }
        }
        trees.retain(|tree| !tree.nodes.is_empty());
        trees
    }

    fn new(scope: &'static str, by: &'static str) -> Self {
        Self { scope, by, levels: IndexMap::new(), nodes: IndexMap::new(), all: [0; 3] }
    }

    fn with_stacks(
        mut self,
        stacks: &'a StackTotals,
        has_stacks: bool,
        has_idle_time: bool,
    ) -> Self {
        for row in stacks.rows.iter().filter(|it| it.name.is_some() || has_stacks && has_idle_time)
        {
            let frames = stacks.frames(row);
            let group = frames.is_empty().then(|| match &row.name {
                Some(name) if !has_stacks => class_of(name),
                _ => "(no stack)",
            });
            let path = group.map(|name| Level::Named("group", name.into())).into_iter();
            let path = path.chain(frames.into_iter().map(Level::Code));
            let work = row.name.clone().map(|name| Level::Named("work", name));
            self.add(path.chain(work), [row.gpu_ns, row.idle_ns, row.launches as i64]);
        }
        self
    }

    fn with_ranges(mut self, rows: &[RangeTotal]) -> Self {
        for row in rows {
            let group = row.ranges.is_empty().then(|| Level::Named("group", "(no range)".into()));
            let ranges = row.ranges.iter().map(|name| Level::Named("range", name.clone()));
            let path =
                group.into_iter().chain(ranges).chain([Level::Named("work", row.name.clone())]);
            self.add(path, [row.gpu_ns, 0, row.launches as i64]);
        }
        self
    }

    fn add(&mut self, path: impl Iterator<Item = Level<'a>>, more: Totals) {
        let add = |totals: &mut Totals| {
            (0..3).for_each(|at| totals[at] = totals[at].saturating_add(more[at]))
        };
        add(&mut self.all);
        path.fold(None, |parent, level| {
            let known = self.levels.entry(level.key());
            let node = self.nodes.entry((parent, known.index()));
            known.or_insert(level);
            let index = node.index();
            add(node.or_default());
            Some(index)
        });
    }

    /// The tree as JSON, with only the `most` nodes that have the largest share of the GPU time or
    /// of the idle time.
    fn to_json(&self, most: usize, dictionary: &mut Dictionary) -> Value {
        let share = |at: usize, totals: &Totals| totals[at] as f64 / self.all[at].max(1) as f64;
        let weights = Vec::from_iter(self.nodes.values().map(|it| share(0, it).max(share(1, it))));
        let places = heaviest(&weights, most);
        let kept = self.nodes.iter().zip(&places).filter(|(_, place)| place.is_some());
        let nodes = kept.map(|((&(parent, level), [gpu_ns, idle_ns, launches]), _)| {
            let frame = match &self.levels[level] {
                Level::Code(frame) => dictionary.frame(frame),
                Level::Named(kind, name) => dictionary.named(kind, name),
            };
            json!([parent.and_then(|it| places[it]), frame, gpu_ns, idle_ns, launches])
        });
        let nodes = Value::from_iter(nodes);
        json!({ "scope": self.scope, "by": self.by, "all": self.all, "nodes": nodes, "isCut": most < weights.len() })
    }
}

fn class_of(name: &str) -> &'static str {
    let is_transfer = name == "memset" || name.starts_with("memcpy ");
    if is_transfer { KernelClass::Copy } else { KernelClass::of(name) }.label()
}

/// For each node, its new index if it is among the `most` heaviest. No node is heavier than its
/// parent or comes before it, so the parent of a kept node is kept too.
pub(super) fn heaviest(weights: &[f64], most: usize) -> Vec<Option<usize>> {
    let mut order = Vec::from_iter(0..weights.len());
    order.sort_by(|a, b| weights[*b].total_cmp(&weights[*a]));
    order.truncate(most);
    order.sort_unstable();
    let mut places = vec![None; weights.len()];
    order.into_iter().enumerate().for_each(|(place, at)| places[at] = Some(place));
    places
}

pub(super) fn add_to(parts: &mut Parts, trees: &[Tree]) {
    let most = trees.iter().map(|tree| tree.nodes.len()).max().unwrap_or(0).min(MAX_FRAMES);
    parts.add("flame", most, |dictionary, most| {
        let trees = trees.iter().map(|tree| tree.to_json(most, dictionary));
        json!({ "type": "flame", "trees": Value::from_iter(trees) })
    });
}
