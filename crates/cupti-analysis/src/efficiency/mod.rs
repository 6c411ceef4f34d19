//! Estimates how close each kernel runs to the limits of its GPU, from sampled counters.
//!
//! A sample covers an interval of time, whichever kernels ran in it. So each launch shape of each
//! kernel gets an unknown rate, and each sample gives one equation. For example, if a sample of 50
//! µs overlaps kernel A for 30 µs and kernel B for 20 µs, then `30 µs × rate(A) + 20 µs × rate(B)`
//! equals the bytes in that sample. Least squares over all samples finds the rates.
//!
//! - `card` splits one GPU's samples and work into blocks.
//! - `untraced` finds the samples that another process may have affected.
//! - `timing` aligns a block's samples with its kernels.
//! - `block` turns a block into equations, with one unknown for each of the `columns`.
//! - `normal` sums the equations of all blocks and solves them, and `channel` estimates the errors.
//! - `row` turns the result into figures and a verdict.

mod block;
mod card;
mod channel;
mod columns;
mod normal;
mod row;
#[cfg(test)]
mod tests;
mod timing;
mod untraced;

use cupti_records::{Catalog, CounterSample, DeviceUuid, Name, Overhead, ProcessId, Record};
use foldhash::HashMap;
use indexmap::IndexMap;

use self::block::Quantity;
use self::card::Card;
use self::columns::Key;
pub use self::row::EfficiencyRow;
use self::row::Tally;
use crate::groups::ranked;

/// Fits the sampled counters of an ordered stream to its kernels, in bounded memory.
#[derive(Debug, Default)]
pub(crate) struct Estimator {
    /// The metrics that the fit can use, by the names that samples call them.
    quantities: HashMap<Name, Quantity>,
    cards: IndexMap<CardId, Card>,
    /// The index in `cards` of each process's devices.
    indices: HashMap<(ProcessId, u32), usize>,
    /// When tracing last came on again in each process.
    off_until_ns: HashMap<ProcessId, i64>,
}

/// Identifies a GPU in a way that is the same for the sampling process and the traced process.
#[derive(Debug, PartialEq, Eq, Hash)]
enum CardId {
    Uuid(DeviceUuid),
    /// Without a UUID, only the same process can be known to mean the same GPU.
    Ordinal(ProcessId, u32),
}

impl Estimator {
    /// Takes the next record, which `catalog` has already seen.
    pub fn observe(&mut self, record: &Record, catalog: &Catalog) {
        self.observe_with(record, true, catalog);
    }

    /// Like [`observe`](Self::observe). A kernel that is not selected still takes its share of the
    /// samples, but counts in no row.
    pub fn observe_with(&mut self, record: &Record, is_selected: bool, catalog: &Catalog) {
        match record {
            Record::Metric(metric) => {
                let quantity = Quantity::of(metric.hardware_name.as_str());
                self.quantities.extend(quantity.map(|quantity| (metric.name.clone(), quantity)));
            }
            _ if self.quantities.is_empty() => {}
            // Ignore the samples while tracing is off. The job's own untraced kernels would look
            // like another process's.
            Record::Overhead(off) if off.name == Overhead::TRACING_OFF => {
                self.off_until_ns.insert(off.process, off.span.end_ns());
                self.cards.values_mut().for_each(|card| card.is_tracing_off = true);
            }
            Record::CounterSample(CounterSample {
                process, device, span, metric, value, ..
            }) => {
                if let Some(&quantity) = self.quantities.get(metric) {
                    self.card(*process, *device, catalog).sample(*span, quantity, *value);
                }
            }
            _ => {
                if let Some(work) = record.work() {
                    let off_until_ns = self.off_until_ns.get(&work.process).copied();
                    let context = catalog.context(work.process, work.context);
                    let card = self.card(work.process, work.device, catalog);
                    card.is_tracing_off &= off_until_ns > Some(work.span.start_ns());
                    let multiprocessors = context.and_then(|it| it.multiprocessors);
                    card.work(work.span, Key::of(record, multiprocessors, is_selected));
                }
            }
        }
    }

    fn card(&mut self, process: ProcessId, ordinal: u32, catalog: &Catalog) -> &mut Card {
        let index = *self.indices.entry((process, ordinal)).or_insert_with(|| {
            let device = catalog.device(process, ordinal);
            let uuid = device.and_then(|device| device.uuid);
            let entry =
                self.cards.entry(uuid.map_or(CardId::Ordinal(process, ordinal), CardId::Uuid));
            let index = entry.index();
            let card = entry.or_default();
            device.inspect(|device| card.describe(device));
            index
        });
        &mut self.cards[index]
    }

    /// Use this instead of [`finish`](Self::finish) if the stream lacks some of the work that ran.
    /// It returns no rows, and a note that says why.
    pub fn finish_without_rows(self) -> (Vec<EfficiencyRow>, Vec<String>) {
        let note = "Counter samples hold the traffic of work that is not selected too, so \
                    efficiency is left out.";
        let has_samples = self.cards.values().any(Card::has_samples);
        (Vec::new(), Vec::from_iter(has_samples.then(|| note.into())))
    }

    /// A row for each kernel name, heaviest first, and caveats in sentences.
    pub fn finish(self, _catalog: &Catalog) -> (Vec<EfficiencyRow>, Vec<String>) {
        let (mut tallies, mut notes) = (IndexMap::<Name, Tally>::new(), Vec::new());
        if self.cards.values().all(|card| !card.has_samples()) {
            return (Vec::new(), notes);
        }
        for card in self.cards.into_values() {
            card.finish(&mut tallies, &mut notes);
        }
        let rows = tallies.into_iter().map(|(name, tally)| tally.into_row(name));
        (ranked(rows, |row| row.total_ns), notes)
    }
}
