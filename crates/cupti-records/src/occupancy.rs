//! Theoretical occupancy: how many blocks of a kernel fit on one multiprocessor, and which resource
//! limits that.

use crate::label::labelled;
use crate::{Device, Kernel};

labelled! {
    /// The resource that runs out first as blocks are added to a multiprocessor.
    pub enum Limiter {
        /// Warp slots.
        Warps = "warps",
        /// Block slots: the blocks are too small to use all the warp slots.
        Blocks = "blocks",
        /// Registers.
        Registers = "registers",
        /// Shared memory.
        SharedMemory = "shared_memory",
    }
}

/// How full a kernel can make a multiprocessor (SM), given enough blocks.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Occupancy {
    /// Resident warps divided by the most that an SM can hold, from 0 to 1.
    pub fraction: f32,
    /// Resident blocks: the answer of `cuOccupancyMaxActiveBlocksPerMultiprocessor`.
    pub blocks_per_sm: u16,
    /// The resource that prevents one more block from being resident.
    pub limiter: Limiter,
}

impl Occupancy {
    /// An occupancy from values that are already known, such as stored ones.
    pub const fn new(fraction: f32, blocks_per_sm: u16, limiter: Limiter) -> Self {
        Self { fraction, blocks_per_sm, limiter }
    }

    /// The occupancy of `kernel` on `device`, or `None` for a chip whose allocation rules are not
    /// known here, or if the kernel's shape or the device's limits were not reported.
    pub fn of(kernel: &Kernel, device: &Device) -> Option<Self> {
        let chip = Chip::of(device.compute_capability)?;
        let limits = &device.limits;
        let threads = kernel.threads_per_block();
        let needed = [limits.warps_per_sm, limits.registers_per_sm, limits.shared_bytes_per_sm];
        if !(1..=MAX_BLOCK_THREADS).contains(&threads)
            || kernel.registers == 0
            || needed.contains(&0)
        {
            return None;
        }
        let warps = threads.div_ceil(WARP_THREADS);

        // A warp's registers all come from one of the SM's partitions.
        let warp_registers =
            (u64::from(kernel.registers) * WARP_THREADS).next_multiple_of(REGISTER_UNIT);
        let partition_warps = u64::from(limits.registers_per_sm) / PARTITIONS / warp_registers;

        let block_shared =
            (kernel.shared_bytes() + chip.reserved_bytes).next_multiple_of(chip.shared_unit);
        let sm_shared = chip.carveout(
            limits.shared_bytes_per_sm.into(),
            kernel.shared_carveout_percent,
            block_shared,
        );

        // On a tie the first wins, so that a full SM is limited by its warps.
        let (blocks, limiter) = [
            (u64::from(limits.warps_per_sm) / warps, Limiter::Warps),
            (chip.blocks, Limiter::Blocks),
            (partition_warps * PARTITIONS / warps, Limiter::Registers),
            (sm_shared.checked_div(block_shared).unwrap_or(u64::MAX), Limiter::SharedMemory),
        ]
        .into_iter()
        .min_by_key(|(blocks, _)| *blocks)?;
        let fraction = (blocks * warps) as f32 / limits.warps_per_sm as f32;
        Some(Self::new(fraction, blocks as u16, limiter))
    }
}

const WARP_THREADS: u64 = 32;
const MAX_BLOCK_THREADS: u64 = 1024;
const REGISTER_UNIT: u64 = 256;
const PARTITIONS: u64 = 4;

/// The allocation rules that no device attribute reports.
struct Chip {
    /// Block slots on an SM. Imported traces lack this limit.
    blocks: u64,
    /// Shared memory is handed out in multiples of this.
    shared_unit: u64,
    /// Shared memory that the driver takes in every block.
    reserved_bytes: u64,
    /// The sizes to which the shared part of the L1 cache can be set.
    carveouts_kib: &'static [u64],
}

impl Chip {
    fn of(compute_capability: (u32, u32)) -> Option<Self> {
        const AMPERE_ON: &[u64] = &[0, 8, 16, 32, 64, 100, 132, 164, 196, 228];
        let (blocks, carveouts_kib): (u64, &[u64]) = match compute_capability {
            (7, 0 | 2) => (32, &[0, 8, 16, 32, 64, 96]),
            (7, 5) => (16, &[32, 64]),
            (8, 0) | (9, 0) | (10, 0 | 3) => (32, AMPERE_ON),
            (8, 6 | 7) => (16, AMPERE_ON),
            (8, 9) | (11, 0) | (12, 0 | 1) => (24, AMPERE_ON),
            _ => return None,
        };
        let (shared_unit, reserved_bytes) =
            if compute_capability.0 < 8 { (256, 0) } else { (128, 1024) };
        Some(Self { blocks, shared_unit, reserved_bytes, carveouts_kib })
    }

    /// The shared memory of an SM that runs this kernel: the smallest setting that meets the
    /// kernel's preference and holds one block.
    fn carveout(&self, most: u64, preferred_percent: Option<u8>, block_bytes: u64) -> u64 {
        let wanted = (most * u64::from(preferred_percent.unwrap_or(100)) / 100).max(block_bytes);
        let mut settings = self.carveouts_kib.iter().map(|kib| kib << 10);
        settings.find(|&bytes| bytes >= wanted).unwrap_or(most).min(most)
    }
}
