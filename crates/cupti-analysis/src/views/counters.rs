//! Counters measured by replay, and the stalls that sampling the program counter found.

use cupti_records::{Catalog, CounterValue, Name, StallSample};
use foldhash::HashMap;

use crate::groups::{Groups, others, ranked};
use crate::table::row;
use crate::units::Tally;

row! {
    /// One metric for one kernel or range, over all its replayed launches.
    pub struct CounterRow {
        /// The kernel's name, or the range's path.
        name: Name => Symbol "kernel or range",
        /// The metric.
        metric: Name => Text "metric",
        /// How many launches were measured.
        count: u64 => Count "count",
        /// The mean value.
        mean: f64 => Number "mean",
        /// The least value.
        min: f64 => Number "min",
        /// The greatest value.
        max: f64 => Number "max",
        /// The values' unit.
        unit: Option<Name> => Text "unit",
        /// NVIDIA's name for the metric.
        hardware_name: Option<Name> => Text,
    }
}

row! {
    /// How often warps were found at one instruction, for one reason.
    pub struct StallRow {
        /// The function that holds the instruction.
        name: Name => Symbol "kernel",
        /// The instruction's offset in that function, as disassemblers write it.
        instruction: String => Text "offset",
        /// The same offset, as a number.
        offset_bytes: u64 => Bytes,
        /// Why the warps were there.
        reason: Name => Text "reason",
        /// How many samples found them so.
        samples: u64 => Count "samples",
        /// Their part of the function's samples.
        share: f64 => Fraction "of kernel",
        /// The name of the source file, and the line.
        source: Option<String> => Text "source",
        /// The source file, if the module has line information.
        file: Option<Name> => Text,
        /// The line in that file.
        line: Option<u32> => Id,
    }
}

#[derive(Debug, Default)]
struct Values {
    count: u64,
    sum: f64,
    min: f64,
    max: f64,
}

#[derive(Debug, Default)]
struct Stalls {
    samples: u64,
    file: Option<Name>,
    line: Option<u32>,
}

#[derive(Debug, Default)]
pub(crate) struct Counters {
    /// By kernel and metric.
    values: Groups<(Name, Name), Values>,
    /// By function, offset and reason.
    stalls: Groups<(Name, u64, Name), Stalls>,
}

impl Counters {
    pub fn observe_value(&mut self, it: &CounterValue) {
        let key = (it.name.clone(), it.metric.clone());
        let values = self.values.group(&key, || (others(), it.metric.clone()));
        if values.count == 0 {
            (values.min, values.max) = (it.value, it.value);
        }
        values.count += 1;
        values.sum += it.value;
        (values.min, values.max) = (values.min.min(it.value), values.max.max(it.value));
    }

    pub fn observe_stall(&mut self, it: &StallSample) {
        let key = (it.function.clone(), it.offset, it.reason.clone());
        let index = self.stalls.index_of(&key, || (others(), 0, it.reason.clone()));
        let is_its_own = *self.stalls.key(index) == key;
        let stalls = &mut self.stalls[index];
        stalls.samples.tally(it.samples);
        if is_its_own && stalls.file.is_none() {
            (stalls.file, stalls.line) = (it.file.clone(), it.line);
        }
    }

    /// Each kernel's metrics together, and the kernels in the order in which they ran.
    pub fn value_rows(&self, catalog: &Catalog) -> Vec<CounterRow> {
        let rows = self.values.iter().map(|((name, metric), values)| CounterRow {
            name: name.clone(),
            metric: metric.clone(),
            count: values.count,
            mean: values.sum / values.count as f64,
            min: values.min,
            max: values.max,
            unit: catalog.metric(metric).map(|it| it.unit.clone()).filter(|it| !it.is_empty()),
            hardware_name: catalog.metric(metric).map(|it| it.hardware_name.clone()),
        });
        let mut firsts = HashMap::default();
        for (index, ((name, _), _)) in self.values.iter().enumerate() {
            firsts.entry(name).or_insert(index);
        }
        let mut rows = Vec::from_iter(rows);
        rows.sort_by_key(|row| firsts[&row.name]);
        rows
    }

    pub fn stall_rows(&self) -> Vec<StallRow> {
        let mut functions: HashMap<&Name, u64> = HashMap::default();
        for ((function, ..), stalls) in self.stalls.iter() {
            functions.entry(function).or_default().tally(stalls.samples);
        }
        let rows =
            self.stalls.iter().map(|((function, offset, reason), stalls)| StallRow {
                name: function.clone(),
                instruction: format!("{offset:#06x}"),
                offset_bytes: *offset,
                reason: reason.clone(),
                samples: stalls.samples,
                share: stalls.samples as f64 / functions[function].max(1) as f64,
                source: stalls.file.as_ref().zip(stalls.line).map(|(file, line)| {
                    format!("{}:{line}", file.rsplit('/').next().unwrap_or(file))
                }),
                file: stalls.file.clone(),
                line: stalls.line,
            });
        ranked(rows, |row| row.samples)
    }
}
