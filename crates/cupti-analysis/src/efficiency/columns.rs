//! Decides which pieces of work share one unknown, and so one column of the equations.

use cupti_records::{Direction, Kernel, Name, Record};
use indexmap::IndexMap;

/// Past this many columns, a kernel's new shapes share one.
const MAX_SHAPES: usize = 768;
/// Past this many columns, all new work shares one column that is not reported. The cost of solving
/// grows with the cube of their number.
const MAX_COLUMNS: usize = 1024;

/// What pieces of work have in common if they get the same rates.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Key {
    /// A kernel with one launch shape. `None` stands for all the shapes that came after
    /// [`MAX_SHAPES`] was reached.
    Kernel(Name, Option<Shape>),
    /// The same for launches that are not selected, which get no row.
    Unselected(Name, Option<Shape>),
    Copy(Direction),
    Set,
    Graph(u32),
    Rest,
}

impl Key {
    /// `multiprocessors` are those of the work's context, if that is a green one.
    pub fn of(record: &Record, multiprocessors: Option<u32>, is_selected: bool) -> Self {
        match record {
            Record::Kernel(kernel) => {
                let Kernel { grid, block, dynamic_shared_bytes, .. } = *kernel;
                let shape = Shape { grid, block, dynamic_shared_bytes, multiprocessors };
                let key = if is_selected { Self::Kernel } else { Self::Unselected };
                key(kernel.name.clone(), Some(shape))
            }
            Record::Memcpy(copy) => Self::Copy(copy.direction),
            Record::Memset(_) => Self::Set,
            Record::GraphRun(run) => Self::Graph(run.graph),
            _ => Self::Rest,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Shape {
    pub grid: [u32; 3],
    block: [u32; 3],
    dynamic_shared_bytes: u32,
    /// The SMs of its context, if that is a green context.
    pub multiprocessors: Option<u32>,
}

/// How much of one column's work there was.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Usage {
    pub launches: u64,
    pub total_ns: i64,
    /// Sampled launches that have not yet been counted as `sampled` or `disturbed`.
    pub pending: u64,
    /// Launches that went into the fit.
    pub sampled: u64,
    /// Launches left out of it because another process was on the card.
    pub disturbed: u64,
}

#[derive(Debug, Default)]
pub(super) struct Columns(pub IndexMap<Key, Usage, foldhash::fast::RandomState>);

impl Columns {
    /// Counts one piece of work, and returns its column.
    pub fn add(&mut self, mut key: Key, duration_ns: i64) -> usize {
        if self.lacks_room(&key, MAX_SHAPES)
            && let Key::Kernel(_, shape) | Key::Unselected(_, shape) = &mut key
        {
            *shape = None;
        }
        let entry = self.0.entry(if self.lacks_room(&key, MAX_COLUMNS) { Key::Rest } else { key });
        let column = entry.index();
        let usage = entry.or_default();
        usage.launches += 1;
        usage.total_ns = usage.total_ns.saturating_add(duration_ns);
        column
    }

    fn lacks_room(&self, key: &Key, limit: usize) -> bool {
        self.0.len() >= limit && !self.0.contains_key(key)
    }

    /// A note on the work that had to share a column, if any did.
    pub fn caveat(&self) -> Option<String> {
        if let Some(rest) = self.0.get(&Key::Rest) {
            let launches = rest.launches;
            return Some(format!(
                "The counter fit holds {MAX_COLUMNS} kinds of work on a GPU; {launches} launches \
                 of later kinds have no row."
            ));
        }
        self.0.keys().any(|key| matches!(key, Key::Kernel(_, None))).then(|| {
            format!(
                "The counter fit tells {MAX_SHAPES} shapes apart on a GPU; the later shapes of a \
                 kernel share one rate."
            )
        })
    }
}
