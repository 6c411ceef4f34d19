//! What the host hands to `ring.cuh`, and the kernels of `ring_producer.cu`.

use cupti_nvrtc::cudarc::driver::{
    CudaSlice, DeviceRepr, LaunchArgs, LaunchConfig, PushKernelArg, ValidAsZeroBits,
};
use cupti_nvrtc::{Argument, Source};

/// A ring as kernels see it: pass it for a parameter of type `cupti_ring::Ring`.
///
/// It holds addresses, so a kernel may be launched with it only while its producer lives.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct DeviceRing {
    pub(super) headers: u64,
    pub(super) slots: u64,
    pub(super) control: u64,
    pub(super) state: u64,
    pub(super) timeout_ns: u64,
    pub(super) capacity_log2: u32,
    pub(super) slot_bytes: u32,
    pub(super) metrics: u32,
    pub(super) padding: u32,
}

// SAFETY: it is integers with no gaps, laid out as `Ring` in ring.cuh.
unsafe impl DeviceRepr for DeviceRing {}

impl Argument for DeviceRing {
    const BYTES: usize = size_of::<Self>();

    fn push<'a>(&'a mut self, launch: &mut LaunchArgs<'a>) {
        launch.arg(&*self);
    }
}

/// What a ring's senders have counted on the GPU. While metrics are off, only `dropped` is updated.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[repr(C)]
pub struct Metrics {
    /// Messages that the ring refused.
    pub dropped: u64,
    /// Messages published.
    pub messages: u64,
    /// Their payloads' bytes.
    pub bytes: u64,
    /// How often a warp or a block had to wait for a free slot.
    pub waits: u64,
    /// GPU cycles spent in sending, waits included, summed over warps.
    pub cycles: u64,
}

/// `State` of ring.cuh.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub(super) struct State {
    /// The window, then a time and padding that the host leaves at zero.
    pub(super) window: [u64; 16],
    pub(super) metrics: Metrics,
    pub(super) padding: [u64; 11],
}

// SAFETY: it is integers with no gaps.
unsafe impl DeviceRepr for State {}
// SAFETY: likewise.
unsafe impl ValidAsZeroBits for State {}

cupti_nvrtc::kernels! {
    /// The kernels of `ring_producer.cu`.
    pub(crate) struct Kernels =
        Source::new("ring_producer.cu", include_str!("../../kernels/ring_producer.cu"))
            .header("ring.cuh", crate::HEADER);

    /// Sends packed messages in order.
    fn send_batch(ring: DeviceRing, entries: &CudaSlice<[u64; 2]>, payloads: &CudaSlice<u8>, count: u64);
    /// Sends synthetic messages.
    fn self_test(ring: DeviceRing, count: u64, length: u32);
    /// Answers the host with the GPU's clock.
    fn tell_time(round: u64, times: u64, rounds: u32);
}

pub(crate) fn grid(blocks: u32, threads: u32) -> LaunchConfig {
    LaunchConfig { grid_dim: (blocks, 1, 1), block_dim: (threads, 1, 1), shared_mem_bytes: 0 }
}

#[cfg(test)]
mod tests {
    use cupti_nvrtc::{Architecture, Compiler};

    use super::*;

    #[test]
    #[ignore = "needs NVRTC: .ci/checks/ring runs it"]
    fn the_kernels_compile_cleanly() {
        for target in [Architecture::new(7, 5), Architecture::new(9, 0)] {
            let compiled = Compiler::new().unwrap().compile(&Kernels::source(), target);
            assert_eq!(compiled.unwrap().log(), "");
        }
    }
}
