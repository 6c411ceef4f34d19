//! A whole trace in memory, with the questions that tests ask of it.

use std::path::Path;

use cupti_records::*;

#[derive(Clone)]
pub struct Trace {
    pub records: Vec<Record>,
    pub summary: Summary,
}

/// The records of one variant.
macro_rules! all {
    ($trace:expr, $variant:ident) => {
        Vec::from_iter($trace.records.iter().filter_map(|record| match record {
            cupti_records::Record::$variant(it) => Some(it),
            _ => None,
        }))
    };
}
pub(crate) use all;

impl Trace {
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let collector = Collector::new();
        pump(cuscope::trace::open(path)?, collector.clone())?;
        let (records, mut summary) = (collector.take(), Summary::new());
        records.iter().for_each(|record| summary.observe(record));
        Ok(Self { records, summary })
    }

    pub fn kernels(&self) -> u64 {
        self.summary.count(Kind::Kernel)
    }

    pub fn kernels_named(&self, name: &str) -> usize {
        all!(self, Kernel).iter().filter(|kernel| kernel.name == name).count()
    }

    /// Asserts that it has this many kernels, each with its launch, and has lost nothing.
    #[track_caller]
    pub fn is_whole(&self, kernels: u64) -> &Self {
        assert_eq!(all!(self, Loss), Vec::<&Loss>::new());
        assert_eq!((self.kernels(), self.summary.lost(), self.summary.unlinked()), (kernels, 0, 0));
        self
    }

    pub fn causes(&self) -> Vec<LossCause> {
        self.summary.losses().map(|(cause, _)| cause).collect()
    }

    /// How the processes ended, in order of the ending.
    pub fn endings(&self) -> Vec<(Ending, Option<i32>)> {
        let mut endings =
            Vec::from_iter(all!(self, ProcessEnd).iter().map(|it| (it.ending, it.code)));
        endings.sort();
        endings
    }

    pub fn range_name(&self, link: Option<RangeRef>) -> Option<&str> {
        let id = link?.id;
        all!(self, Range).into_iter().find(|range| range.id == id).map(|range| range.name.as_str())
    }

    /// The range of each kernel, in order.
    pub fn kernel_ranges(&self) -> Vec<Option<&str>> {
        all!(self, Kernel).iter().map(|kernel| self.range_name(kernel.work.origin.range)).collect()
    }
}
