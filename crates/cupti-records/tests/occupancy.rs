//! Occupancy on an H100, against values worked out from its allocation rules.
//! `cupti-probe activities` compares it with the driver's.

use cupti_records::*;

fn h100() -> Device {
    let mut device = Device::new(ProcessId(1), 0, "H100");
    device.compute_capability = (9, 0);
    device.limits.warps_per_sm = 64;
    device.limits.registers_per_sm = 65536;
    device.limits.shared_bytes_per_sm = 228 << 10;
    device
}

fn kernel(threads: u32, registers: u16, shared_bytes: u32) -> Kernel {
    let mut kernel = Kernel::new(Work::new(ProcessId(1), Span::between(1, 2)), "k");
    (kernel.block, kernel.registers) = ([threads, 1, 1], registers);
    kernel.dynamic_shared_bytes = shared_bytes;
    kernel
}

#[test]
fn each_resource_can_be_the_limit() {
    for (kernel, expected) in [
        (kernel(256, 32, 0), Occupancy::new(1.0, 8, Limiter::Warps)),
        (kernel(32, 16, 0), Occupancy::new(0.5, 32, Limiter::Blocks)),
        // 33 registers round up to 1,280 a warp: 12 warps in each of four partitions.
        (kernel(256, 33, 0), Occupancy::new(0.75, 6, Limiter::Registers)),
        // 57 KiB would fit four times, but for the 1 KiB that the driver adds to each block.
        (kernel(256, 32, 57 << 10), Occupancy::new(0.375, 3, Limiter::SharedMemory)),
    ] {
        assert_eq!(Occupancy::of(&kernel, &h100()), Some(expected));
    }
}

#[test]
fn a_small_carveout_is_raised_until_one_block_fits() {
    let mut kernel = kernel(128, 32, 20 << 10);
    let mut blocks = |percent| {
        kernel.shared_carveout_percent = percent;
        Occupancy::of(&kernel, &h100()).unwrap().blocks_per_sm
    };
    assert_eq!([blocks(Some(0)), blocks(Some(25)), blocks(None)], [1, 3, 10]);
}

#[test]
fn there_is_no_guess_for_an_unknown_chip_or_shape() {
    let mut future = h100();
    future.compute_capability = (14, 0);
    assert_eq!(Occupancy::of(&kernel(256, 32, 0), &future), None);
    assert_eq!(Occupancy::of(&kernel(0, 32, 0), &h100()), None);
    assert_eq!(Occupancy::of(&kernel(256, 0, 0), &h100()), None);
}
