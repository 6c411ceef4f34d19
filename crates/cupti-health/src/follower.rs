//! Learns from a stream which GPUs its processes use.

use std::collections::BTreeMap;
use std::sync::Arc;

use cupti_records::{Batch, DeviceUuid, ProcessId, Record, Sink, StreamError};

use crate::shared::Shared;

/// The sink that [`HealthSampler::follower`](crate::HealthSampler::follower) makes.
///
/// A process counts as using a GPU once it has a context or work there. A GPU that is merely
/// visible to the process is not sampled.
#[derive(Debug)]
pub struct Follower {
    shared: Arc<Shared>,
    /// By process and ordinal.
    gpus: BTreeMap<(ProcessId, u32), Gpu>,
    /// The GPU of the previous record of work. The next is nearly always on the same GPU, so this
    /// saves a lookup.
    last_used: Option<(ProcessId, u32)>,
}

#[derive(Debug, Default)]
struct Gpu {
    uuid: Option<DeviceUuid>,
    is_used: bool,
}

impl Follower {
    pub(crate) fn new(shared: Arc<Shared>) -> Self {
        Self { shared, gpus: BTreeMap::new(), last_used: None }
    }

    /// A GPU is watched once it is both described and used, in either order.
    fn update(&mut self, process: ProcessId, ordinal: u32, change: impl FnOnce(&mut Gpu)) {
        let gpu = self.gpus.entry((process, ordinal)).or_default();
        let was_watched = gpu.is_used && gpu.uuid.is_some();
        change(gpu);
        if let Some(uuid) = gpu.uuid.filter(|_| gpu.is_used && !was_watched) {
            self.shared.watch(process, ordinal, uuid);
        }
    }

    #[inline]
    fn note_use(&mut self, process: ProcessId, ordinal: u32) {
        if self.last_used.replace((process, ordinal)) != Some((process, ordinal)) {
            self.update(process, ordinal, |gpu| gpu.is_used = true);
        }
    }
}

impl Sink for Follower {
    fn write(&mut self, batch: &Batch) -> Result<(), StreamError> {
        for record in &batch.records {
            match record {
                Record::Device(it) => self.update(it.process, it.ordinal, |gpu| gpu.uuid = it.uuid),
                Record::Context(it) => self.note_use(it.process, it.device),
                Record::ProcessEnd(end) => {
                    self.gpus.retain(|(process, _), _| *process != end.process);
                    self.shared.end(end.process);
                }
                _ => record.work().into_iter().for_each(|it| self.note_use(it.process, it.device)),
            }
        }
        Ok(())
    }
}
