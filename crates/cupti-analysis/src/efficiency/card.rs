//! Collects one GPU's samples and work, adds them to the fit a block at a time, and then drops
//! them.

use std::mem;

use cupti_records::{Device, DeviceLimits, Name, Span};
use indexmap::IndexMap;

use super::block::{Block, Quantity, Sample, WorkSpan};
use super::channel::Channel;
use super::columns::{Columns, Key, Usage};
use super::row::{Measured, Tally};
use super::timing::MAX_OFFSET_NS;
use super::untraced::{Sharing, UntracedWorkDetector};
use crate::units;

/// A block is short enough that the clocks do not drift within it, and long enough to find their
/// offset.
const BLOCK_NS: i64 = 100_000_000;
const MIN_SAMPLES: usize = 512;
const MAX_SAMPLES: usize = 16_384;
const MAX_PIECES: usize = 1 << 18;
/// Work that is this far from a sample cannot affect it.
const MAX_DISTANCE_NS: i64 = 2 * MAX_OFFSET_NS;

#[derive(Debug)]
pub(super) struct Card {
    /// Set from when tracing goes off until there is traced work again. Samples are ignored
    /// meanwhile.
    pub is_tracing_off: bool,
    name: Name,
    limits: DeviceLimits,
    columns: Columns,
    samples: Vec<Sample>,
    /// The end of the newest sample, which may have left `samples`.
    sampled_until_ns: i64,
    pieces: Vec<WorkSpan>,
    detector: UntracedWorkDetector,
    activity: Channel<3>,
    memory: Channel<2>,
}

impl Default for Card {
    fn default() -> Self {
        Self {
            is_tracing_off: false,
            name: "the GPU".into(),
            limits: DeviceLimits::default(),
            columns: Columns::default(),
            samples: Vec::new(),
            sampled_until_ns: 0,
            pieces: Vec::new(),
            detector: UntracedWorkDetector::default(),
            activity: Channel::new([Quantity::SmActive, Quantity::TensorActive, Quantity::Issuing]),
            memory: Channel::new([Quantity::Read, Quantity::Written]),
        }
    }
}

impl Card {
    /// Takes the card's name and limits, from whichever process knows them.
    pub fn describe(&mut self, device: &Device) {
        if self.limits.memory_bytes_per_second == 0 {
            (self.name, self.limits) = (device.name.clone(), device.limits);
        }
    }

    pub fn has_samples(&self) -> bool {
        self.sampled_until_ns > 0
    }

    pub fn sample(&mut self, span: Span, quantity: Quantity, value: f64) {
        if span.start_ns() >= self.sampled_until_ns && span.duration_ns() > 0 {
            self.advance(span.start_ns());
            self.samples
                .extend((!self.is_tracing_off).then_some(Sample { span, amounts: [None; _] }));
            self.sampled_until_ns = span.end_ns();
        }
        // Any other span overlaps a sample that is already here, and would count its time twice.
        if let Some(sample) = self.samples.last_mut().filter(|sample| sample.span == span) {
            let amount = quantity.amount(value, span);
            sample.amounts[quantity as usize] = (0.0..1e18).contains(&amount).then_some(amount);
        }
    }

    /// Takes a kernel, copy, memset or graph.
    pub fn work(&mut self, span: Span, key: Key) {
        self.advance(span.start_ns());
        let column = self.columns.add(key, span.duration_ns());
        self.pieces.push(WorkSpan { span, column });
    }

    /// Fits a block if enough has been collected. Everything that starts before `now_ns` has
    /// arrived.
    fn advance(&mut self, now_ns: i64) {
        let age_ns = self.samples.first().map_or(0, |first| now_ns - first.span.start_ns());
        let is_due = age_ns > BLOCK_NS + MAX_DISTANCE_NS && self.samples.len() >= MIN_SAMPLES;
        if !is_due && self.samples.len() < MAX_SAMPLES && self.pieces.len() < MAX_PIECES {
            return;
        }
        self.fit_until(now_ns - MAX_DISTANCE_NS);
        // No real trace is this dense. Dropping the excess keeps memory bounded and the running
        // time linear.
        if self.samples.len() > MAX_SAMPLES / 2 || self.pieces.len() > MAX_PIECES / 2 {
            self.samples.clear();
            self.pieces.drain(..self.pieces.len().saturating_sub(MAX_PIECES / 4));
        }
    }

    fn fit_until(&mut self, until_ns: i64) {
        let ready = self.samples.partition_point(|sample| sample.span.end_ns() <= until_ns);
        let samples: Vec<_> = self.samples.drain(..ready).collect();
        if !samples.is_empty() {
            self.fit(&samples);
        }
        let next_ns = self.samples.first().map_or(until_ns, |sample| sample.span.start_ns());
        self.pieces.retain(|piece| piece.span.end_ns() >= next_ns.saturating_sub(MAX_DISTANCE_NS));
    }

    fn fit(&mut self, samples: &[Sample]) {
        let whole = Block { samples, pieces: &self.pieces };
        let (earlier, sharings) = self.detector.classify(whole, self.activity.timing.offset_ns);
        let of = |wanted: &[Sharing]| -> Vec<Sample> {
            let chosen = samples.iter().zip(&sharings).filter(|(_, it)| wanted.contains(it));
            chosen.map(|(sample, _)| *sample).collect()
        };
        self.retime(&of(&[Sharing::Alone, Sharing::Undecided]));
        if earlier != Sharing::Undecided {
            self.resolve_pending(earlier);
            self.add_pending(&of(&[Sharing::Shared]));
            self.resolve_pending(Sharing::Shared);
            self.add_pending(&of(&[Sharing::Alone]));
            self.resolve_pending(Sharing::Alone);
        }
        self.add_pending(&of(&[Sharing::Undecided]));
    }

    /// Updates the timings. Gaps between kernels show best in SM activity, so that is aligned
    /// first, and the memory timing moves with it.
    fn retime(&mut self, samples: &[Sample]) {
        let block = Block { samples, pieces: &self.pieces };
        let lag_ns = self.memory.timing.offset_ns - self.activity.timing.offset_ns;
        self.activity.retime(block, true);
        self.memory.timing.offset_ns =
            (self.activity.timing.offset_ns + lag_ns).clamp(-MAX_OFFSET_NS, MAX_OFFSET_NS);
        self.memory.retime(block, false);
    }

    /// Adds these samples, and the launches in them, as pending until it is known whether the card
    /// was shared.
    fn add_pending(&mut self, samples: &[Sample]) {
        let block = Block { samples, pieces: &self.pieces };
        self.activity.add_pending(block);
        self.memory.add_pending(block);
        for piece in &self.pieces {
            let middle_ns = piece.span.start_ns().midpoint(piece.span.end_ns());
            let sample = samples.get(samples.partition_point(|it| it.span.end_ns() <= middle_ns));
            if sample.is_some_and(|sample| sample.span.start_ns() <= middle_ns) {
                self.columns.0[piece.column].pending += 1;
            }
        }
    }

    fn resolve_pending(&mut self, sharing: Sharing) {
        let is_alone = sharing == Sharing::Alone;
        self.activity.resolve_pending(is_alone);
        self.memory.resolve_pending(is_alone);
        for usage in self.columns.0.values_mut() {
            let count = if is_alone { &mut usage.sampled } else { &mut usage.disturbed };
            *count += mem::take(&mut usage.pending);
        }
    }

    /// Solves the fit, and adds the results to each kernel's tally.
    pub fn finish(mut self, tallies: &mut IndexMap<Name, Tally>, notes: &mut Vec<String>) {
        self.fit_until(i64::MAX);
        let sharing = self.detector.end_stretch();
        self.resolve_pending(sharing);
        let columns = &self.columns.0;
        notes.extend(self.columns.caveat());
        if columns.values().any(|usage| usage.disturbed > 0) {
            notes.push(format!(
                "Another process, or work that was not traced, used {} for at least {}. Counter \
                 samples from around that time are left out.",
                self.name,
                units::duration(self.detector.untraced_ns as f64),
            ));
        }

        let (memory, activity) =
            (self.memory.solve(columns.len()), self.activity.solve(columns.len()));
        let all = f64::from(self.limits.multiprocessors);
        let own_multiprocessors = |column: usize| match columns.get_index(column) {
            Some((Key::Kernel(_, Some(shape)), _)) => shape.multiprocessors.map(f64::from),
            _ => None,
        };
        let share_of_card =
            |column| own_multiprocessors(column).map_or(1.0, |own| (own / all).min(1.0));
        let measure = |parts: &[(usize, Usage)]| {
            let parts = parts.iter().filter(|(_, usage)| usage.sampled > 0);
            let times: Vec<_> =
                parts.clone().map(|(column, it)| (*column, it.total_ns as f64)).collect();
            let sampled = parts.clone().map(|(_, usage)| usage.sampled).sum();
            let ([read, written], [sm, tensor, issuing]) =
                (memory.amounts(&times, sampled), activity.amounts(&times, sampled));
            let total_ns: f64 = times.iter().map(|(_, ns)| ns).sum();
            (sampled > 0).then(|| Measured {
                launches: parts.map(|(_, usage)| usage.launches).sum(),
                total_ns,
                usable_ns: times.iter().map(|(column, ns)| ns * share_of_card(*column)).sum(),
                peak_bytes: self.limits.memory_bytes_per_second as f64 / 1e9 * total_ns,
                amounts: [read, written, sm, tensor, issuing],
            })
        };

        let mut kernels = IndexMap::<_, Vec<_>>::new();
        for (column, (key, &usage)) in columns.iter().enumerate() {
            let Key::Kernel(name, shape) = key else { continue };
            let blocks = shape.map(|shape| shape.grid.into_iter().map(f64::from).product::<f64>());
            let blocks_per_sm =
                blocks.map(|blocks| blocks / own_multiprocessors(column).unwrap_or(all));
            let tally = tallies.entry(name.clone()).or_default();
            tally.add_shape(*shape, usage, blocks_per_sm, measure(&[(column, usage)]));
            kernels.entry(name).or_default().push((column, usage));
        }
        // The sum over a kernel's shapes may be reliable even if the fit cannot separate the
        // shapes.
        for (name, parts) in kernels {
            tallies[name].measured.extend(measure(&parts));
        }
    }
}
