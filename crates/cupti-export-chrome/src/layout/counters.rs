//! Counter tracks: memory in use, and sampled hardware counters.

use std::collections::BTreeMap;

use cupti_records::{
    Allocation, Catalog, CounterSample, MemoryKind, MemoryOperation, Name, ProcessId, Span,
};
use foldhash::{HashMap, HashSet};

use super::rows::{RowContent, RowId, Rows};
use crate::canvas::{Canvas, Category};

#[derive(Default)]
pub(super) struct Counters {
    /// By process and device, or `None` for the host.
    bytes_in_use: HashMap<(ProcessId, Option<u32>), u64>,
    /// The process and ordinal under which a sampled device is shown.
    shown_as: HashMap<(ProcessId, u32), (ProcessId, u32)>,
    last_samples: BTreeMap<RowId, Span>,
}

/// The unit that a metric is drawn in. Bytes per sample would depend on the sampling interval.
pub(super) fn unit<'a>(catalog: &'a Catalog, metric: &Name) -> &'a str {
    let unit = catalog.metric(metric).map_or("", |metric| &metric.unit);
    if unit == "bytes" { "GB/s" } else { unit }
}

impl Counters {
    pub(super) fn allocation(&mut self, it: &Allocation, rows: &mut Rows<impl Canvas>) {
        let on_host = matches!(it.memory, MemoryKind::Pinned | MemoryKind::Pageable);
        let device = (!on_host).then_some(it.device);
        let in_use = self.bytes_in_use.entry((it.process, device)).or_default();
        *in_use = it.total_allocated_bytes.unwrap_or(match it.operation {
            MemoryOperation::Free => in_use.saturating_sub(it.bytes),
            _ => in_use.saturating_add(it.bytes),
        });
        let row = rows.find_or_add(it.process, RowContent::Memory(device));
        set(rows, row, Category::Memory, it.time_ns, *in_use as f64);
    }

    pub(super) fn sample(&mut self, sample: &CounterSample, rows: &mut Rows<impl Canvas>) {
        let CounterSample { span, mut value, .. } = *sample;
        if rows.catalog.metric(&sample.metric).is_some_and(|metric| metric.unit == "bytes") {
            value /= span.duration_ns() as f64;
        }
        if !value.is_finite() {
            return;
        }
        let (process, device) = self.shown_as((sample.process, sample.device), rows);
        let row = rows.find_or_add(process, RowContent::Metric(device, sample.metric.clone()));
        // A viewer draws a value until the next one. Drop to 0 where samples are missing, so that
        // the old value is not taken for data.
        if let Some(last) = self.last_samples.insert(row, span)
            && span.start_ns() - last.end_ns() > last.duration_ns()
        {
            set(rows, row, Category::Counter, last.end_ns(), 0.0);
        }
        set(rows, row, Category::Counter, span.start_ns(), value);
    }

    pub(super) fn forget(&mut self, ended: &HashSet<ProcessId>) {
        self.bytes_in_use.retain(|(process, _), _| !ended.contains(process));
    }

    pub(super) fn finish(&mut self, rows: &mut Rows<impl Canvas>) {
        for (row, last) in &self.last_samples {
            set(rows, *row, Category::Counter, last.end_ns(), 0.0);
        }
    }

    /// A sampler is a process of its own. Its readings go beside the kernels of the same GPU.
    fn shown_as(&mut self, own: (ProcessId, u32), rows: &Rows<impl Canvas>) -> (ProcessId, u32) {
        *self.shown_as.entry(own).or_insert_with(|| {
            let uuid = rows.catalog.device(own.0, own.1).and_then(|device| device.uuid);
            let same = rows.catalog.devices().filter(|it| uuid.is_some() && it.uuid == uuid);
            let others = same.map(|it| (it.process, it.ordinal)).filter(|other| *other != own);
            // A process also describes GPUs that it never uses, so prefer one that has work on this
            // GPU.
            others.min_by_key(|&(id, at)| (!rows.has_group(id, Some(at)), id)).unwrap_or(own)
        })
    }
}

pub(super) fn set(
    rows: &mut Rows<impl Canvas>,
    row: RowId,
    category: Category,
    time_ns: i64,
    value: f64,
) {
    let (track, name) = (rows.track(row, 0), rows.row(row).name.clone());
    rows.canvas.counter(track, category, &name, time_ns, value);
}
