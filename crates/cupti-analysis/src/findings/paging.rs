//! Measures the time for which a process waits on page faults of unified memory.

use cupti_records::{UnifiedMemory, UnifiedMemoryEvent};

/// Events that are closer together than this form one burst. The time between them counts too,
/// because the driver spends it serving a fault.
const BURST_NS: i64 = 250_000;
/// A prefetch migrates whole blocks of this size, while a fault mostly migrates less. Migrations of
/// this size or more are therefore not counted.
const BLOCK_BYTES: u64 = 2 << 20;

#[derive(Debug, Default)]
pub(crate) struct Paging {
    until_ns: Option<i64>,
    /// The paging time since the GPU's last work ended. The next gap subtracts it, so that it is
    /// not counted twice.
    pub idle_ns: i64,
}

impl Paging {
    /// Takes an event on a GPU that is busy until `busy_until_ns`. Returns the paging time that the
    /// event adds.
    pub fn observe(&mut self, it: &UnifiedMemory, busy_until_ns: i64) -> i64 {
        use UnifiedMemoryEvent::{CpuFault, GpuFault, Other};
        let is_fault = matches!(it.event, CpuFault | GpuFault);
        if it.event == Other || (!is_fault && it.bytes >= BLOCK_BYTES) {
            return 0;
        }
        let (start_ns, end_ns) = (it.span.start_ns(), it.span.end_ns());
        let burst_end_ns =
            self.until_ns.filter(|until_ns| start_ns.saturating_sub(*until_ns) < BURST_NS);
        let from_ns = burst_end_ns.unwrap_or(start_ns);
        self.until_ns = Some(from_ns.max(end_ns));
        self.idle_ns += (end_ns - from_ns.max(busy_until_ns)).max(0);
        (end_ns - from_ns).max(0)
    }
}
