//! Prints tokens while the kernel that makes them is still running.
#![allow(unsafe_code, reason = "it launches a kernel")]

use std::error::Error;
use std::time::Duration;

use cupti_ring::cudarc::driver::LaunchConfig;
use cupti_ring::cupti_nvrtc::{self, Compiler, Source};
use cupti_ring::{Config, DeviceRing};

const DECODE: &str = r#"
    #include "ring.cuh"

    __global__ void decode(cupti_ring::Ring ring, unsigned count) {
        for (unsigned i = 0, token = 1; i < count; i++, token = token * 75 % 65537) {
            __nanosleep(1000000);
            auto status = cupti_ring::send(ring, blockIdx.x, 0, token);
            if (status == cupti_ring::Status::Closed) return;
        }
    }"#;

cupti_nvrtc::kernels! {
    struct Kernels = Source::new("decode.cu", DECODE).header("ring.cuh", cupti_ring::HEADER);

    fn decode(ring: DeviceRing, count: u32);
}

fn main() -> Result<(), Box<dyn Error>> {
    let (producer, mut consumer) = Config::new().gpu(0)?;
    let kernels = Kernels::load(&Compiler::new()?, producer.stream().context())?;
    let one_thread =
        LaunchConfig { grid_dim: (1, 1, 1), block_dim: (1, 1, 1), shared_mem_bytes: 0 };
    // SAFETY: the kernel writes only the ring, and the producer waits for it when dropped.
    unsafe { kernels.decode(producer.stream(), one_thread, producer.ring(), 20) }?;

    while consumer.counts().received < 20 {
        for message in &consumer.wait(Duration::from_secs(1))? {
            println!("token {}", u32::from_le_bytes(message.payload.try_into()?));
        }
    }
    Ok(())
}
