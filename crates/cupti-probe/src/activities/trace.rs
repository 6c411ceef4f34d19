//! Records some work in memory, and picks records out of the result.

use std::collections::HashSet;
use std::hash::Hash;

use anyhow::{Context, Result};
use cupti_records::{Collector, Kernel, Origin, Range, Record};
use cupti_safe::{Session, SessionBuilder};

use crate::check::Check;
use crate::gpu::Gpu;

/// The records of one variant, as a `Vec` of references.
macro_rules! all {
    ($variant:ident in $trace:expr) => {
        Vec::from_iter($trace.records.iter().filter_map(|record| match record {
            cupti_records::Record::$variant(it) => Some(it),
            _ => None,
        }))
    };
}
pub(super) use all;

/// All that one session recorded, in time order.
#[derive(Debug)]
pub struct Trace {
    pub records: Vec<Record>,
}

impl Trace {
    /// Runs `work` in a default session. Anything lost or unlinked fails `check`.
    pub fn of(
        gpu: &Gpu,
        check: &mut Check,
        work: impl FnOnce(&Session) -> Result<()>,
    ) -> Result<Self> {
        Self::with(Session::builder(), gpu, check, work)
    }

    /// Like [`of`](Self::of), in the session that `builder` starts.
    pub fn with(
        builder: SessionBuilder,
        gpu: &Gpu,
        check: &mut Check,
        work: impl FnOnce(&Session) -> Result<()>,
    ) -> Result<Self> {
        let collector = Collector::new();
        let session = builder.sink(collector.clone()).start()?;
        work(&session)?;
        gpu.context.synchronize()?;
        let summary = session.finish()?;

        let mut records = collector.take();
        records.sort_by_cached_key(Record::order);
        if !summary.is_complete() {
            let is_loss = |it: &&Record| matches!(it, Record::Loss(_) | Record::Unfinished(_));
            let losses: Vec<_> = records.iter().filter(is_loss).take(3).collect();
            check.holds("losses", "none", format!("{} such as {losses:?}", summary.lost()), false);
        }
        if summary.unlinked() > 0 {
            check.equal("GPU work without its launch", 0, summary.unlinked());
        }
        Ok(Self { records })
    }

    /// The runs of the kernel whose name, without its parameters, is `name`.
    pub fn kernels(&self, name: &str) -> Vec<&Kernel> {
        let mut kernels = all!(Kernel in self);
        kernels.retain(|kernel| kernel.name.as_str().split('(').next() == Some(name));
        kernels
    }

    /// The first range called `name`.
    pub fn range(&self, name: &str) -> Result<&Range> {
        let range = all!(Range in self).into_iter().find(|range| range.name.as_str() == name);
        range.with_context(|| format!("the range {name:?} was not recorded"))
    }
}

/// Whether `range` is the innermost range around the API call that `origin` refers to.
pub fn is_in(origin: &Origin, range: &Range) -> bool {
    origin.range.is_some_and(|link| link.id == range.id)
}

/// How many different values there are.
pub fn distinct<T: Eq + Hash>(values: impl IntoIterator<Item = T>) -> usize {
    HashSet::<T>::from_iter(values).len()
}

/// How many of `items` pass `test`.
pub fn count<T>(items: &[T], test: impl Fn(&T) -> bool) -> usize {
    items.iter().filter(|item| test(item)).count()
}
