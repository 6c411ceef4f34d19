//! Edge cases of `ring.cuh`: sends from only some lanes of a warp, blocks with a partial warp, two
//! rings at once, any length and alignment, and rings smaller than a warp.

use std::collections::HashMap;

use anyhow::Result;
use cudarc::driver::LaunchConfig;
use cupti_ring::{Message, MessageBatch};

use super::kernels::CheckKernels;
use super::{exchange, open, waiting_config};
use crate::check::Check;
use crate::gpu::Gpu;

const BLOCKS: u32 = 6;
/// Two full warps and a partial one.
const BLOCK: (u32, u32, u32) = (25, 3, 1);
const THREADS: u32 = BLOCKS * BLOCK.0 * BLOCK.1;
const ROUNDS: u32 = 40;
const SLOT_BYTES: usize = 64;
/// `ROOM` of ring_checks.cu.
const SCRATCH_BYTES: usize = 80;

/// What a thread sends in a round. It mirrors `irregular` and `round_hash` in ring_checks.cu.
fn payload(thread: u32, round: u32) -> Option<Vec<u8>> {
    let mixed = (thread * 251 + round + 1).wrapping_mul(0x9e37_79b1);
    let roll = (mixed ^ mixed >> 15).wrapping_mul(0x85eb_ca6b) >> 8;
    let length = if round % 8 == 2 { 61 } else { (roll >> 2) % 66 };
    (!roll.is_multiple_of(4)).then(|| (0..length).map(|i| (roll + 7 * i) as u8).collect())
}

/// Counts the messages of one ring that have the right payload and are in order for their thread.
#[derive(Default)]
struct Tally {
    last_round: HashMap<u32, u8>,
    good: u64,
}

impl Tally {
    fn add(&mut self, batch: &MessageBatch<'_>) {
        for Message { source, kind, payload: found, .. } in batch {
            let in_order = self.last_round.insert(source, kind) < Some(kind);
            let whole = payload(source, kind.into()).is_some_and(|expected| expected == found);
            self.good += u64::from(in_order && whole);
        }
    }
}

pub fn irregular(gpu: &Gpu, check: &mut Check, by_block: bool) -> Result<()> {
    let kernels = CheckKernels::load(&gpu.compiler, &gpu.context)?;
    let offered =
        (0..THREADS).flat_map(|thread| (0..ROUNDS).filter_map(move |n| payload(thread, n)));
    let (fitting, too_long): (Vec<_>, Vec<_>) = offered.partition(|it| it.len() <= SLOT_BYTES);
    let (fitting, too_long) = (fitting.len() as u64, too_long.len() as u64);

    for capacities in [[1, 8], [256, 4096]] {
        let [even, odd] =
            capacities.map(|slots| open(gpu, waiting_config(slots).slot_bytes(SLOT_BYTES)));
        let (even, odd) = (even?, odd?);
        let (rings, stream) = ((even.0.ring(), odd.0.ring()), even.0.stream().clone());
        let launch = || {
            let mut scratch = stream.alloc_zeros(THREADS as usize * SCRATCH_BYTES)?;
            let mut outcomes = stream.alloc_zeros(4)?;
            let shape =
                LaunchConfig { grid_dim: (BLOCKS, 1, 1), block_dim: BLOCK, shared_mem_bytes: 0 };
            let kernel = if by_block {
                CheckKernels::irregular_blocks
            } else {
                CheckKernels::irregular_warps
            };
            // SAFETY: both producers live, each thread has its scratch, and each status a counter.
            unsafe {
                kernel(
                    &kernels,
                    &stream,
                    shape,
                    rings.0,
                    rings.1,
                    ROUNDS,
                    &mut scratch,
                    &mut outcomes,
                )
            }?;
            stream.synchronize()?;
            Ok(stream.clone_dtoh(&outcomes)?)
        };
        let (mut evens, mut odds) = (Tally::default(), Tally::default());
        let with_odd = |_even| exchange(odd, |_odd| launch(), |batch| odds.add(batch));
        let ((outcomes, odd), even) = exchange(even, with_odd, |batch| evens.add(batch))?;

        let what = format!("rings of {capacities:?} slots");
        check.equal(format!("{what}: statuses"), vec![fitting, 0, 0, too_long], outcomes);
        check.equal(format!("{what}: received"), fitting, even.received + odd.received);
        check.equal(format!("{what}: whole and in order"), fitting, evens.good + odds.good);
        check.equal(format!("{what}: dropped"), too_long, even.dropped + odd.dropped);
    }
    Ok(())
}
