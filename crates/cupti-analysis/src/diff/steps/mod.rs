//! One process's steps, sorted into kinds by the kernels that they run, and the work outside those
//! steps.

mod outliers;
mod pace;
mod sorter;
mod timeline;

use cupti_records::Name;

pub(super) use self::pace::Pace;
pub(super) use self::sorter::{Launch, Sorter};
pub(super) use self::timeline::{Place, Timeline};
use super::series::{BLOCKS, ByItem, Series, Totals};
use super::signature::{Family, Signature};

/// The number of kernel families whose launch size each step keeps.
const PROBES: usize = 8;

/// Why GPU time is not compared per step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum LeftOut {
    Before,
    WarmUp,
    Outlier,
    Rare,
    CutOff,
    After,
    NoSteps,
    UnmatchedRank,
}

impl LeftOut {
    pub const ALL: [Self; 8] = [
        Self::Before,
        Self::WarmUp,
        Self::Outlier,
        Self::Rare,
        Self::CutOff,
        Self::After,
        Self::NoSteps,
        Self::UnmatchedRank,
    ];

    pub const fn label(self) -> &'static str {
        match self {
            Self::Before => "before the first step",
            Self::WarmUp => "warm-up steps",
            Self::Outlier => "single slow steps",
            Self::Rare => "rare steps of one run",
            Self::CutOff => "steps that are cut off",
            Self::After => "after the last step",
            Self::NoSteps => "processes without steps",
            Self::UnmatchedRank => "ranks that one trace lacks",
        }
    }
}

/// The totals for each of [`LeftOut::ALL`].
pub(super) type LeftOutTotals = [Totals; LeftOut::ALL.len()];

/// One step.
#[derive(Clone, Debug)]
pub(super) struct Step {
    /// Its position among all the steps of its process.
    pub index: usize,
    pub totals: Totals,
    /// The threads in a launch of each of its kind's [`probes`](Kind::probes).
    pub sizes: [f32; PROBES],
    /// If it is steady, its time at the host's [`Pace`] and at the GPU's.
    paces_ns: Option<[f64; 2]>,
}

/// The steps of one process that run the same kernels.
#[derive(Debug, Default)]
pub(super) struct Kind {
    /// What the `steps` view calls them.
    pub label: Option<Name>,
    /// What the first of them ran.
    pub signature: Signature,
    /// The families with the largest launches, which show how large a step's input was.
    pub probes: Vec<Family>,
    /// Whether this is a single step that ran the same kernels as another kind, but took far
    /// longer.
    pub is_outlier: bool,
    pub steps: Vec<Step>,
    pub items: ByItem<Series>,
    /// The number of its steps in each block: first all steps, then only those whose idle time
    /// counts.
    pub block_sizes: [[u32; BLOCKS]; 2],
}

impl Kind {
    pub fn totals(&self) -> Totals {
        self.steps.iter().map(|step| &step.totals).sum()
    }

    /// The logarithm of the size of `family`'s launches in each step, if all have one.
    pub fn log_sizes(&self, family: Family) -> Option<Vec<f64>> {
        let probe = self.probes.iter().position(|it| *it == family)?;
        let sizes = self.steps.iter().map(|step| f64::from(step.sizes[probe]));
        sizes.map(|size| (size > 0.0).then(|| size.ln())).collect()
    }

    /// Whether it has several steps, and their inputs are equally large.
    pub fn has_one_size(&self) -> bool {
        self.steps.len() >= 3 && self.steps.iter().all(|it| it.is_as_large_as(&self.steps[0]))
    }
}

impl Step {
    fn is_as_large_as(&self, other: &Self) -> bool {
        self.sizes.iter().zip(other.sizes).all(|(own, other)| (own - other).abs() <= other * 0.1)
    }
}

/// All that one process ran.
#[derive(Debug, Default)]
pub(super) struct Steps {
    /// Each has at least one step.
    pub kinds: Vec<Kind>,
    /// How many steps there are, steady or not.
    pub found: usize,
    pub is_inferred: bool,
    pub left_out: LeftOutTotals,
    /// The steps that are left out as warm-up, in order.
    pub warm_up: Vec<Step>,
    /// The time, before the first step, of the kernels that no steady step runs.
    pub set_up_ns: f64,
    /// The totals of the whole process.
    pub totals: Totals,
    pub signature: Signature,
}

impl Steps {
    /// How many steady steps there are.
    pub fn steady(&self) -> usize {
        self.kinds.iter().filter(|kind| !kind.is_outlier).map(|kind| kind.steps.len()).sum()
    }
}
