//! Summarizes which kernels a step or a process runs, and measures how much two summaries differ.

use std::collections::BTreeMap;
use std::hash::BuildHasher;

use cupti_records::Name;

use super::series::median;
use super::spelling::Spelling;

/// Two steps are of the same kind if their [distance](Signature::distance) is below this.
pub(super) const ALIKE: f64 = 0.03;

/// A set of interchangeable kernels. A kernel has the same family in every run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Family {
    hash: u64,
    pub is_transfer: bool,
}

impl Family {
    /// A library chooses among kernels such as `gemm_128x64` by the size of the input, so all names
    /// with a tile size form one family. Any other name is a family by itself.
    pub fn of(name: &str, is_transfer: bool) -> Self {
        let is_tile = |it: &[u8]| it[0].is_ascii_digit() && it[1] == b'x' && it[2].is_ascii_digit();
        let has_tile = name.as_bytes().windows(3).any(is_tile);
        let name = if has_tile { String::new() } else { Spelling::of(name).stem };
        Self { hash: foldhash::quality::FixedState::default().hash_one(name), is_transfer }
    }
}

#[derive(Clone, Debug)]
struct Part {
    name: Name,
    launches: f64,
    ns: f64,
    /// The threads of all its launches.
    threads: f64,
}

/// The launches of each family.
#[derive(Clone, Debug, Default)]
pub(super) struct Signature {
    parts: BTreeMap<Family, Part>,
    launches: f64,
    ns: f64,
    /// The highest id among the graphs that were traced as wholes, whose kernels are unknown.
    pub graph: Option<u32>,
}

impl Signature {
    /// Adds a number of `launches`, each of `threads` threads, which take `ns` together.
    pub fn add(&mut self, family: Family, name: &Name, ns: f64, threads: u64, launches: f64) {
        let unseen = || Part { name: name.clone(), launches: 0.0, ns: 0.0, threads: 0.0 };
        let part = self.parts.entry(family).or_insert_with(unseen);
        part.launches += launches;
        part.ns += ns;
        part.threads += threads as f64 * launches;
        self.launches += launches;
        self.ns += ns;
    }

    pub fn has(&self, family: Family) -> bool {
        self.parts.contains_key(&family)
    }

    /// Each family with its time.
    pub fn times(&self) -> impl Iterator<Item = (Family, f64)> {
        self.parts.iter().map(|(family, part)| (*family, part.ns))
    }

    /// A family's importance: its share of the time or of the launches, whichever is larger. Many
    /// short launches matter because they take the host's time.
    fn share(&self, part: &Part) -> f64 {
        (part.ns / self.ns.max(1.0)).max(part.launches / self.launches)
    }

    /// The share of the launches that only one of the two has: 0 if they run the same, and 2 or
    /// more if they have nothing in common. How long the kernels take makes no difference.
    pub fn distance(&self, other: &Self) -> f64 {
        let surplus = |more: &Self, fewer: &Self| -> f64 {
            let parts = more.parts.iter().map(|(family, part)| {
                let shared = fewer.parts.get(family).map_or(0.0, |it| it.launches);
                let surplus = 1.0 - shared / part.launches;
                // The number of launches often depends a little on the data.
                if surplus > 0.25 { surplus * more.share(part) } else { 0.0 }
            });
            parts.sum()
        };
        surplus(self, other) + surplus(other, self)
    }

    /// The share of its time that goes to families which `other` has too.
    pub fn share_in(&self, other: &Self) -> f64 {
        let shared = self.times().filter(|(family, _)| other.has(*family));
        if self.ns > 0.0 { shared.map(|(_, ns)| ns).sum::<f64>() / self.ns } else { 1.0 }
    }

    /// Whether `other` runs nearly all that this does, and perhaps more.
    pub fn is_within(&self, other: &Self) -> bool {
        self.share_in(other) >= 0.8
    }

    /// Whether over three quarters of the launches are in families whose launch count is not about
    /// `ratio` times that in `other`. Only families that both have are considered.
    pub fn is_out_of_proportion(&self, other: &Self, ratio: f64) -> bool {
        let votes = self.shared_with(other).map(|(own, other)| {
            let is_off = (own.launches / other.launches / ratio).ln().abs() > 0.3;
            (own.launches + other.launches) * if is_off { 1.0 } else { -3.0 }
        });
        votes.sum::<f64>() > 0.0
    }

    /// For each family of kernels that both have, its launch counts in `self` and in `other`.
    pub fn shared_launches<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = [f64; 2]> {
        let kernels = self.parts.iter().filter(|(family, _)| !family.is_transfer);
        kernels.filter_map(|(family, own)| Some([own.launches, other.parts.get(family)?.launches]))
    }

    /// The logarithm of how many times larger its launches are than those of `other`, over the
    /// families that both have.
    pub fn log_size_over(&self, other: &Self) -> f64 {
        let sizes = self.shared_with(other).map(|(own, other)| [own, other].map(Part::size));
        let logs = sizes.filter(|[own, other]| own * other > 0.0);
        let logs = Vec::from_iter(logs.map(|[own, other]| (own / other).ln()));
        // Many kernels have the same grid for any input, so only those that differ are used, if at
        // least a quarter do.
        let differing = Vec::from_iter(logs.iter().copied().filter(|log| *log != 0.0));
        if differing.len() * 4 >= logs.len() { median(differing) } else { 0.0 }
    }

    fn shared_with<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = (&'a Part, &'a Part)> {
        self.parts.iter().filter_map(|(family, part)| Some((part, other.parts.get(family)?)))
    }

    /// The mean number of threads in a launch of `family`, or 0.
    pub fn size_of(&self, family: Family) -> f64 {
        self.parts.get(&family).map_or(0.0, Part::size)
    }

    /// The families from the largest launches down.
    pub fn largest(&self) -> impl Iterator<Item = Family> {
        let mut parts = Vec::from_iter(self.parts.iter().filter(|(_, part)| part.threads > 0.0));
        parts.sort_by(|a, b| b.1.size().total_cmp(&a.1.size()));
        parts.into_iter().map(|(family, _)| *family)
    }

    /// The name of the longest-running family that `other` lacks.
    pub fn heaviest_beyond(&self, other: &Self) -> Option<&Name> {
        let own = self.parts.iter().filter(|(family, _)| !other.has(**family));
        own.max_by(|a, b| a.1.ns.total_cmp(&b.1.ns)).map(|(_, part)| &part.name)
    }
}

impl Part {
    fn size(&self) -> f64 {
        self.threads / self.launches
    }
}
