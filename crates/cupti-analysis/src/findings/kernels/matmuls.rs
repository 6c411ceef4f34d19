//! Finds matmuls that do not use the tensor cores, or whose shapes force a slow kernel.
//!
//! Only a kernel's name and duration are known. The assumed speed-ups are those that cuBLAS reaches
//! on an H100. For other cards they follow from the ratio of the cards' peak rates. Short kernels
//! gain less, because memory and latency limit them.

use crate::class::{KernelClass, KernelTraits, Math};
use crate::units::Tally;
use crate::views::kernels::Kernels;

/// Why a kernel is slow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    /// FP32 on a card that has TF32.
    NoTf32,
    /// FP32 on a card whose tensor cores take only FP16.
    NoHalf,
    /// A size is not a multiple of this many elements.
    Misaligned(u8),
}

#[derive(Clone, Copy, Debug)]
struct SlowKernel {
    fault: Fault,
    /// How much faster a long launch could be.
    speed_up: f64,
    /// What this GPU's launches of it could have saved.
    saving_ns: i64,
}

/// The matrix products of one GPU.
#[derive(Debug, Default)]
pub(crate) struct Matmuls {
    /// The compute capability, such as 90 for 9.0, if it is known.
    capability: Option<u32>,
    /// By the index of a kernel's name. The outer `None` means that the kernel has not run on this
    /// GPU, and the inner one that it is not slow.
    slow_kernels: Vec<Option<Option<SlowKernel>>>,
}

impl Matmuls {
    pub fn new((major, minor): (u32, u32)) -> Self {
        let capability = major.saturating_mul(10).saturating_add(minor);
        Self { capability: Some(capability).filter(|_| major > 0), slow_kernels: Vec::new() }
    }

    /// How much of `duration_ns` a launch of the kernel at `index` could save.
    #[inline]
    pub fn observe(&mut self, index: usize, duration_ns: i64, kernels: &Kernels) -> i64 {
        if self.slow_kernels.len() <= index {
            self.slow_kernels.resize(index + 1, None);
        }
        let diagnose = || diagnose(kernels.name(index), kernels.traits(index), self.capability);
        let Some(slow) = self.slow_kernels[index].get_or_insert_with(diagnose) else { return 0 };
        let slowdown = if matches!(slow.fault, Fault::Misaligned(_)) { 1.0 } else { 2.0 };
        let duration_us = duration_ns as f64 / 1e3;
        let fixed_us = duration_us / slow.speed_up + slowdown * duration_us.sqrt();
        let saving_ns = ((duration_us - fixed_us).max(0.0) * 1e3) as i64;
        slow.saving_ns.tally(saving_ns);
        saving_ns
    }

    /// The fault that costs most, and the index of its worst kernel.
    pub fn worst(&self) -> Option<(Fault, usize)> {
        let all =
            self.slow_kernels.iter().enumerate().filter_map(|(index, it)| Some((index, (*it)??)));
        let cost = |fault| -> f64 {
            all.clone().filter(|it| it.1.fault == fault).map(|it| it.1.saving_ns as f64).sum()
        };
        let faults = [Fault::NoTf32, Fault::NoHalf, Fault::Misaligned(4), Fault::Misaligned(8)];
        let fault = faults.into_iter().max_by(|a, b| cost(*a).total_cmp(&cost(*b)))?;
        let worst = all.filter(|it| it.1.fault == fault).max_by_key(|it| it.1.saving_ns)?;
        Some((fault, worst.0))
    }
}

#[cold]
fn diagnose(name: &str, traits: KernelTraits, capability: Option<u32>) -> Option<SlowKernel> {
    // Libraries also run old kernels on new cards, so the architecture in a name is only a lower
    // bound for the card.
    let card = capability.or(traits.architecture).filter(|_| !traits.is_vector)?;
    let is_matmul = traits.class == KernelClass::Matmul;
    let is_recent = matches!(card, 90..120);
    let (fault, mut speed_up): (_, f64) = match (traits.math?, traits.alignment) {
        (Math::Fp32, _) if name.contains("cf32") || name.contains("cgemm") => return None,
        (Math::Fp32, _) => match card {
            ..70 => return None,
            70..80 => (Fault::NoHalf, 4.0),
            // The name does not show whether this is a consumer card or a data-centre card.
            _ if capability.is_none() => (Fault::NoTf32, 4.0),
            80 | 90..120 => (Fault::NoTf32, 8.0),
            _ => (Fault::NoTf32, 1.6),
        },
        // A convolution's first layer has three channels, and nobody can change that.
        _ if !is_matmul => return None,
        (Math::Half, Some(1)) => (Fault::Misaligned(8), if is_recent { 7.0 } else { 3.0 }),
        (Math::Half, Some(2 | 4)) => (Fault::Misaligned(8), if is_recent { 3.2 } else { 1.5 }),
        (Math::Tf32, Some(1 | 2)) => (Fault::Misaligned(4), if is_recent { 2.8 } else { 1.3 }),
        _ => return None,
    };
    // A narrow tile means a narrow matrix, whose speed is limited by memory.
    speed_up = speed_up.min(match (fault, narrowest_tile(name)) {
        (Fault::Misaligned(_), Some(..=32)) => 2.5,
        (_, Some(..=32)) => 2.0,
        _ if !is_matmul => 2.5,
        _ => f64::MAX,
    });
    Some(SlowKernel { fault, speed_up, saving_ns: 0 })
}

/// The shorter side of the first tile size in a name: 64 for `128x64`.
fn narrowest_tile(name: &str) -> Option<u32> {
    name.split(|it: char| !it.is_ascii_digit() && it != 'x').find_map(|word| {
        let mut sides = word.split('x').map(str::parse::<u32>);
        Some(sides.next()?.ok()?.min(sides.next()?.ok()?))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tile_size_is_the_first_nxm_in_a_kernels_name() {
        let names = [
            "sm80_xmma_gemm_f32f32_f32f32_f32_tn_n_tilesize32x64x8_stage3_warpsize1x2x1",
            "cutlass_80_simt_sgemm_256x128_8x4_nn_align1",
            "gemv2T_kernel",
        ];
        assert_eq!(names.map(narrowest_tile), [Some(32), Some(128), None]);
    }
}
