//! The kernels of `ring_checks.cu` and `ring_bench.cu`.

use cudarc::driver::{CudaSlice, LaunchConfig};
use cupti_nvrtc::Source;
use cupti_ring::DeviceRing;

cupti_nvrtc::kernels! {
    /// Kernels that exercise the ring's edge cases.
    pub struct CheckKernels =
        Source::new("ring_checks.cu", include_str!("../../../../kernels/ring_checks.cu"))
            .header("ring.cuh", cupti_ring::HEADER)
            .header("ring_spans.cuh", cupti_ring::SPANS_HEADER);

    fn irregular_warps(
        even: DeviceRing, odd: DeviceRing, rounds: u32,
        scratch: &mut CudaSlice<u8>, outcomes: &mut CudaSlice<u64>,
    ) = "irregular<false>";
    fn irregular_blocks(
        even: DeviceRing, odd: DeviceRing, rounds: u32,
        scratch: &mut CudaSlice<u8>, outcomes: &mut CudaSlice<u64>,
    ) = "irregular<true>";
    fn until_closed(ring: DeviceRing, limit_ns: u64, outcomes: &mut CudaSlice<u64>);
    fn hang(ring: DeviceRing, hang_ns: u64);
    fn trap_while_holding(ring: DeviceRing);
    fn timed(ring: DeviceRing, work_ns: u64);
}

cupti_nvrtc::kernels! {
    /// Kernels that time the link between GPU and host, with and without the ring.
    pub struct BenchKernels =
        Source::new("ring_bench.cu", include_str!("../../../../kernels/ring_bench.cu"))
            .header("ring.cuh", cupti_ring::HEADER);

    fn fill(out: u64, count: u64);
    fn flag(ping: u64, pong: u64, rounds: u32, cycles: i32) = "bare_pong<false>";
    fn fenced(ping: u64, pong: u64, rounds: u32, cycles: i32) = "bare_pong<true>";
    fn small(ping: u64, ring: DeviceRing, rounds: u32, cycles: i32) = "ring_pong<1, false>";
    fn small_reserved(ping: u64, ring: DeviceRing, rounds: u32, cycles: i32) = "ring_pong<1, true>";
    fn full(ping: u64, ring: DeviceRing, rounds: u32, cycles: i32) = "ring_pong<32, false>";
    fn full_reserved(ping: u64, ring: DeviceRing, rounds: u32, cycles: i32) = "ring_pong<32, true>";
}

pub fn grid(blocks: u32, threads: u32) -> LaunchConfig {
    LaunchConfig { grid_dim: (blocks, 1, 1), block_dim: (threads, 1, 1), shared_mem_bytes: 0 }
}

#[cfg(test)]
mod tests {
    use cupti_nvrtc::{Architecture, Compiler};

    use super::*;

    #[test]
    #[ignore = "needs NVRTC: .ci/checks/kernels runs it"]
    fn the_kernels_compile_cleanly() {
        for source in [CheckKernels::source(), BenchKernels::source()] {
            let compiled = Compiler::new().unwrap().compile(&source, Architecture::new(9, 0));
            assert_eq!(compiled.unwrap().log(), "");
        }
    }
}
