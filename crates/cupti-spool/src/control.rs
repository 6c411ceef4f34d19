//! What the owner of a spool asks of its writers.

use crate::frame::take;

/// The standing orders for every writer of a spool. Writers look at them a few times a second.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Control {
    /// Goes up with every change. A writer acknowledges it once it has obeyed and flushed.
    pub generation: u64,
    /// Whether to trace. `None` leaves that to the settings that the job started with.
    pub tracing: Option<bool>,
    /// Goes up to ask for unfinished work too.
    pub snapshots: u64,
}

impl Control {
    pub(crate) fn to_bytes(self) -> Vec<u8> {
        let tracing = self.tracing.map_or(0, |on| 1 + u64::from(on));
        [self.generation, tracing, self.snapshots].map(u64::to_le_bytes).concat()
    }

    pub(crate) fn from_bytes(mut bytes: &[u8]) -> Option<Self> {
        let mut number = || take(&mut bytes).map(u64::from_le_bytes);
        let (generation, tracing, snapshots) = (number()?, number()?, number()?);
        Some(Self { generation, tracing: (tracing != 0).then_some(tracing == 2), snapshots })
    }
}
