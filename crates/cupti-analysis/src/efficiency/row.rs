//! Turns a kernel's fitted amounts into figures and a verdict, or says why there are none.

use std::collections::{BTreeMap, HashSet};

use cupti_records::Name;

use super::block::Quantity;
use super::channel::Estimate;
use super::columns::{Shape, Usage};
use crate::units;

/// A figure is withheld if its uncertainty is over this share of itself...
const MAX_ERROR_OF_VALUE: f64 = 0.25;
/// ...and also over this share of the card's peak. The second condition lets a value near zero be
/// shown.
const MAX_ERROR_OF_PEAK: f64 = 0.05;
/// The bandwidth assumed where the trace gives no peak, in bytes per nanosecond.
const TYPICAL_PEAK: f64 = 1000.0;
/// A resource counts as a kernel's limit from this share of its peak.
const NEAR_LIMIT: f64 = 0.4;
/// A kernel that uses less than this share of the SMs is too small to fill the card.
const FILLED: f64 = 0.5;
const TOO_SMALL: &str = "too small";

crate::table::row! {
    /// How close one kernel runs to the limits of its GPU. A figure that the samples do not
    /// support is `None`, and `note` says why.
    pub struct EfficiencyRow {
        /// The kernel.
        name: Name => Symbol "kernel",
        /// Its launches.
        count: u64 => Count "count",
        /// Their time on the GPU.
        total_ns: i64 => Nanoseconds "total" Main,
        /// Its different grids, blocks and shared memory sizes, each fitted on its own.
        shapes: u64 => Count,
        /// The launches that the fit saw.
        sampled_count: u64 => Count,
        /// Bytes read from DRAM by the average launch.
        dram_read_bytes_per_launch: Option<f64> => Bytes "read" Minor,
        /// How far off the bytes read may be.
        dram_read_uncertainty_bytes: Option<f64> => Bytes "±" Minor,
        /// Bytes written to DRAM during the average launch.
        dram_write_bytes_per_launch: Option<f64> => Bytes "written" Minor,
        /// How far off the bytes written may be.
        dram_write_uncertainty_bytes: Option<f64> => Bytes "±" Minor,
        /// DRAM traffic both ways while it runs.
        dram_bytes_per_second: Option<f64> => BytesPerSecond "DRAM",
        /// How far off that traffic may be.
        dram_uncertainty_bytes_per_second: Option<f64> => BytesPerSecond,
        /// That traffic as a share of the card's peak.
        dram_peak_share: Option<f64> => Fraction "of peak" Main,
        /// How far off that share may be.
        dram_peak_uncertainty: Option<f64> => Fraction,
        /// The share of its time in which the average SM had work.
        sm_active_share: Option<f64> => Fraction "SM",
        /// How far off the SM share may be.
        sm_active_uncertainty: Option<f64> => Fraction,
        /// The share of its time in which the average tensor pipe was at work.
        tensor_active_share: Option<f64> => Fraction "tensor",
        /// How far off the tensor share may be.
        tensor_active_uncertainty: Option<f64> => Fraction,
        /// The share of instruction issue slots in use while it runs.
        issue_share: Option<f64> => Fraction "issue",
        /// How far off the issue share may be.
        issue_uncertainty: Option<f64> => Fraction,
        /// What limits most of its time: memory-bound, compute-bound, too small to fill the card,
        /// or latency-bound if it fills the card and nears no limit.
        verdict: Option<&'static str> => Text "verdict",
        /// Why figures are missing, or how its shapes differ.
        note: Option<String> => Text "note" Prose,
    }
}

/// The fitted amounts of some launches.
#[derive(Clone, Copy, Debug)]
pub(super) struct Measured {
    pub launches: u64,
    pub total_ns: f64,
    /// That time, times the share of the card's multiprocessors that their context has.
    pub usable_ns: f64,
    /// What DRAM could have moved in that time, or 0 if that is not known.
    pub peak_bytes: f64,
    /// By [`Quantity`]; `None` for one that was not sampled.
    pub amounts: [Option<Estimate>; Quantity::ALL.len()],
}

impl Measured {
    fn join(self, other: Self) -> Self {
        let has_peaks = self.peak_bytes > 0.0 && other.peak_bytes > 0.0;
        Self {
            launches: self.launches + other.launches,
            total_ns: self.total_ns + other.total_ns,
            usable_ns: self.usable_ns + other.usable_ns,
            peak_bytes: if has_peaks { self.peak_bytes + other.peak_bytes } else { 0.0 },
            amounts: std::array::from_fn(|it| Some(self.amounts[it]? + other.amounts[it]?)),
        }
    }

    /// The amount, if its uncertainty is small enough to show it.
    fn reliable(&self, quantity: Quantity) -> Option<Estimate> {
        let (most, reach) = match quantity {
            _ if !quantity.is_traffic() => (self.total_ns, self.total_ns),
            _ if self.peak_bytes > 0.0 => (self.peak_bytes, self.peak_bytes),
            _ => (f64::INFINITY, TYPICAL_PEAK * self.total_ns),
        };
        let Estimate { value, uncertainty } = self.amounts[quantity as usize]?;
        // A fit that says more than the card can do is wrong by at least the excess.
        let (value, uncertainty) = (value.min(most), uncertainty.max(value - most));
        let is_reliable =
            uncertainty <= (MAX_ERROR_OF_VALUE * value).max(MAX_ERROR_OF_PEAK * reach);
        is_reliable.then_some(Estimate { value, uncertainty })
    }

    fn traffic(&self) -> Option<Estimate> {
        Some(self.reliable(Quantity::Read)? + self.reliable(Quantity::Written)?)
    }

    fn verdict(&self) -> Option<&'static str> {
        let share = |quantity: Quantity| {
            let whole = if quantity.is_traffic() { self.peak_bytes } else { self.usable_ns };
            self.reliable(quantity).map(|amount| amount.value / whole).filter(|it| it.is_finite())
        };
        let [read, written, sm, tensor, issuing] = Quantity::ALL.map(share);
        // An unknown share counts as 0. It could only raise these figures, so a limit that is
        // reached without it is real.
        let memory = read.unwrap_or(0.0) + written.unwrap_or(0.0);
        let compute = tensor.unwrap_or(0.0).max(issuing.unwrap_or(0.0));
        if memory.max(compute) >= NEAR_LIMIT {
            return Some(if memory >= compute { "memory-bound" } else { "compute-bound" });
        }
        if sm? < FILLED {
            return Some(TOO_SMALL);
        }
        read.and(written)
            .map(|_| if issuing.is_some() { "latency-bound" } else { "not memory-bound" })
    }
}

/// All that is known of one kernel name, over its shapes and cards.
#[derive(Debug, Default)]
pub(super) struct Tally {
    /// One for each card.
    pub measured: Vec<Measured>,
    usage: Usage,
    shapes: HashSet<Option<Shape>>,
    /// The time of the shapes that got each verdict.
    verdicts: BTreeMap<&'static str, f64>,
}

impl Tally {
    pub fn add_shape(
        &mut self,
        shape: Option<Shape>,
        usage: Usage,
        blocks_per_sm: Option<f64>,
        measured: Option<Measured>,
    ) {
        self.shapes.insert(shape);
        self.usage.launches += usage.launches;
        self.usage.total_ns = self.usage.total_ns.saturating_add(usage.total_ns);
        self.usage.sampled += usage.sampled;
        self.usage.disturbed += usage.disturbed;
        // A grid with too few blocks cannot fill the card, which is clear without any counter.
        let by_grid = blocks_per_sm.filter(|&it| it > 0.0 && it < FILLED).map(|_| TOO_SMALL);
        if let Some(verdict) = measured.and_then(|measured| measured.verdict()).or(by_grid) {
            *self.verdicts.entry(verdict).or_default() += usage.total_ns as f64;
        }
    }

    pub fn into_row(self, name: Name) -> EfficiencyRow {
        let Usage { launches, total_ns, sampled, disturbed, .. } = self.usage;
        // If the card was shared for most launches, the others are not trusted either.
        let measured = self.measured.iter().copied().reduce(Measured::join);
        let measured = measured.filter(|_| sampled > disturbed);
        let reliable = |quantity| measured?.reliable(quantity);
        let traffic = measured.and_then(|measured| measured.traffic());
        let per = |estimate: Option<Estimate>, whole: fn(Measured) -> f64| {
            let both = || Some((estimate?, Some(whole(measured?)).filter(|&whole| whole > 0.0)?));
            both().map(|(it, whole)| (it.value / whole, it.uncertainty / whole)).unzip()
        };
        let read = per(reliable(Quantity::Read), |it| it.launches as f64);
        let written = per(reliable(Quantity::Written), |it| it.launches as f64);
        let (speed, of_peak) =
            (per(traffic, |it| it.total_ns / 1e9), per(traffic, |it| it.peak_bytes));
        let sm = per(reliable(Quantity::SmActive), |it| it.total_ns);
        let tensor = per(reliable(Quantity::TensorActive), |it| it.total_ns);
        let issue = per(reliable(Quantity::Issuing), |it| it.total_ns);

        let leading = self.verdicts.iter().find(|(_, ns)| **ns > total_ns as f64 / 2.0);
        let verdict = leading.map(|(verdict, _)| *verdict).or_else(|| measured?.verdict());
        EfficiencyRow {
            name,
            count: launches,
            total_ns,
            shapes: self.shapes.len() as u64,
            sampled_count: sampled,
            dram_read_bytes_per_launch: read.0.map(f64::round),
            dram_read_uncertainty_bytes: read.1.map(f64::round),
            dram_write_bytes_per_launch: written.0.map(f64::round),
            dram_write_uncertainty_bytes: written.1.map(f64::round),
            dram_bytes_per_second: speed.0,
            dram_uncertainty_bytes_per_second: speed.1,
            dram_peak_share: of_peak.0,
            dram_peak_uncertainty: of_peak.1,
            sm_active_share: sm.0,
            sm_active_uncertainty: sm.1,
            tensor_active_share: tensor.0,
            tensor_active_uncertainty: tensor.1,
            issue_share: issue.0,
            issue_uncertainty: issue.1,
            verdict: verdict.filter(|&verdict| measured.is_some() || verdict == TOO_SMALL),
            note: self.note(measured),
        }
    }

    fn note(&self, measured: Option<Measured>) -> Option<String> {
        let Some(measured) = measured else {
            let is_shared = self.usage.disturbed > 0;
            return Some(
                if is_shared { "another process used the card" } else { "not sampled" }.into(),
            );
        };
        let is_withheld = |it: Quantity| {
            measured.amounts[it as usize].is_some() && measured.reliable(it).is_none()
        };
        if Quantity::ALL.into_iter().any(is_withheld) {
            return Some("samples cannot tell it from its neighbours".into());
        }
        let is_missing = |it: Quantity| it.is_traffic() && measured.amounts[it as usize].is_none();
        if Quantity::ALL.into_iter().any(is_missing) {
            return Some("the samples have no DRAM bytes".into());
        }
        let shares =
            self.verdicts.iter().map(|(verdict, ns)| (verdict, ns / self.usage.total_ns as f64));
        let shares: Vec<_> = shares
            .filter(|(_, share)| *share >= 0.1)
            .map(|(verdict, share)| format!("{} {verdict}", units::percent(share)))
            .collect();
        (shares.len() > 1).then(|| format!("by shape: {}", shares.join(", ")))
    }
}
