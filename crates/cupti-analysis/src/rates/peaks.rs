//! A card's peak FLOP/s and memory bandwidth.

use cupti_records::Device;

use crate::class::Math;

/// What a data sheet says, for traces that give little but a card's name.
struct DataSheet {
    /// Words that the card's name must contain.
    model: &'static str,
    /// Distinguishes the card from its PCIe and laptop variants, and from a MIG slice.
    multiprocessors: u32,
    capability: (u32, u32),
    clock_mhz: u32,
    gigabytes_per_second: u32,
    l2_mebibytes: u32,
}

const fn sheet(model: &'static str, capability: (u32, u32), sizes: [u32; 4]) -> DataSheet {
    let [multiprocessors, clock_mhz, gigabytes_per_second, l2_mebibytes] = sizes;
    DataSheet { model, multiprocessors, capability, clock_mhz, gigabytes_per_second, l2_mebibytes }
}

/// The first sheet whose words are all in the card's name applies. The four numbers are SMs, MHz,
/// GB/s and MiB of L2.
const SHEETS: &[DataSheet] = &[
    sheet("V100 PCIE", (7, 0), [80, 1380, 900, 6]),
    sheet("V100 SXM3", (7, 0), [80, 1597, 981, 6]),
    sheet("V100", (7, 0), [80, 1530, 900, 6]),
    sheet("T4", (7, 5), [40, 1590, 320, 4]),
    sheet("A100 80GB PCIE", (8, 0), [108, 1410, 1935, 40]),
    sheet("A100 80GB", (8, 0), [108, 1410, 2039, 40]),
    sheet("A100 40GB", (8, 0), [108, 1410, 1555, 40]),
    sheet("A10", (8, 6), [72, 1695, 600, 6]),
    sheet("A10G", (8, 6), [80, 1710, 600, 6]),
    sheet("A40", (8, 6), [84, 1740, 696, 6]),
    sheet("RTX A6000", (8, 6), [84, 1800, 768, 6]),
    sheet("RTX 3090", (8, 6), [82, 1695, 936, 6]),
    sheet("L4", (8, 9), [58, 2040, 300, 48]),
    sheet("L40S", (8, 9), [142, 2520, 864, 96]),
    sheet("RTX 4090", (8, 9), [128, 2520, 1008, 72]),
    sheet("H100 PCIE", (9, 0), [114, 1755, 2039, 50]),
    sheet("H100 NVL", (9, 0), [132, 1785, 3938, 50]),
    sheet("H100 HBM3", (9, 0), [132, 1980, 3352, 50]),
    sheet("H200 NVL", (9, 0), [132, 1785, 4814, 50]),
    sheet("H200", (9, 0), [132, 1980, 4814, 60]),
    sheet("B200", (10, 0), [148, 1965, 7672, 126]),
    sheet("RTX 5090", (12, 0), [170, 2407, 1792, 96]),
];

/// No card's L2 cache is more than this many times as fast as its memory.
const L2_SPEED_UP: f64 = 8.0;

/// A card's peaks. One that is unknown is 0.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Peaks {
    /// The peaks without sparsity, in the order of [`Math`].
    flops_per_second: [f64; 5],
    pub bytes_per_second: f64,
    l2_bytes: f64,
}

impl Peaks {
    pub fn of(device: &Device) -> Self {
        let (name, limits) = (device.name.to_uppercase(), device.limits);
        // Some A100s do not have their size in their names.
        let size = match limits.memory_bytes >> 30 {
            36..=40 => "40GB",
            76..=80 => "80GB",
            _ => "",
        };
        let has = |wanted: &str| name.split([' ', '-']).chain([size]).any(|word| word == wanted);
        let sheet = SHEETS.iter().find(|sheet| {
            sheet.model.split(' ').all(has)
                && [0, sheet.multiprocessors].contains(&limits.multiprocessors)
                && !has("MIG")
        });
        let known = |recorded: f64, listed: fn(&DataSheet) -> f64| {
            if recorded > 0.0 { recorded } else { sheet.map_or(0.0, listed) }
        };
        let multiprocessors = known(limits.multiprocessors.into(), |it| it.multiprocessors.into());
        let hz = known(f64::from(limits.clock_khz) * 1e3, |it| f64::from(it.clock_mhz) * 1e6);
        let capability = sheet.map_or(device.compute_capability, |it| it.capability);
        let tensor_hz = hz.min(most_tensor_hz(capability, has));
        let [fp64, fp32, tf32, half, byte] = flops_per_clock(capability, has).map(f64::from);
        let per_second =
            [fp64 * hz, fp32 * hz, tf32 * tensor_hz, half * tensor_hz, byte * tensor_hz];
        Self {
            flops_per_second: per_second.map(|flops| flops * multiprocessors),
            bytes_per_second: known(limits.memory_bytes_per_second as f64, |it| {
                f64::from(it.gigabytes_per_second) * 1e9
            }),
            l2_bytes: known(limits.l2_bytes.into(), |it| f64::from(it.l2_mebibytes << 20)),
        }
    }

    pub fn flops_per_second(&self, math: Math) -> f64 {
        self.flops_per_second[math as usize]
    }

    /// The highest possible rate for moving `bytes`, if as much as fits is served from the L2
    /// cache.
    pub fn most_bytes_per_second(&self, bytes: f64) -> f64 {
        let uncached = (bytes - self.l2_bytes).max(bytes / L2_SPEED_UP);
        self.bytes_per_second * bytes / uncached
    }

    /// The peak of the fastest arithmetic.
    pub fn most_flops_per_second(&self) -> f64 {
        self.flops_per_second.into_iter().fold(0.0, f64::max)
    }
}

/// Since Hopper, a data sheet counts the tensor cores at a clock below the card's highest.
fn most_tensor_hz(capability: (u32, u32), has: impl Fn(&str) -> bool) -> f64 {
    match capability {
        (9, 0) if has("NVL") => 1.545e9,
        (9, 0) if has("PCIE") => 1.62e9,
        (9, 0) => 1.83e9,
        (10, 0) if has("B200") => 1.856e9,
        _ => f64::INFINITY,
    }
}

/// The FLOPs of one SM per cycle, in the order of [`Math`]. `has` tests for a word in the card's
/// name. Accumulation is assumed to be in FP32, which GeForce cards do at half the rate.
fn flops_per_clock(capability: (u32, u32), has: impl Fn(&str) -> bool) -> [u32; 5] {
    let is_halved = ["GEFORCE", "A10G", "L40"].into_iter().any(&has);
    let tensor = if is_halved { 512 } else { 1024 };
    match capability {
        // These have slower tensor cores than their chips, or none.
        _ if ["H20", "L20", "L2", "GTX", "CMP"].into_iter().any(&has) => [0; 5],
        (7, 0) => [64, 128, 0, 1024, 0],
        (7, 5) => [4, 128, 0, tensor, 2048],
        (8, 0) => [128, 128, 1024, 2048, 4096],
        (8, 6 | 9) | (12, 0) => [4, 256, tensor / 2, tensor, 2048],
        (9, 0) => [if has("H800") { 0 } else { 256 }, 256, 2048, 4096, 8192],
        (10, 0) => [128, 256, 4096, 8192, 16384],
        _ => [0; 5],
    }
}

#[cfg(test)]
mod tests {
    use cupti_records::ProcessId;

    use super::*;

    fn peaks(name: &str, describe: impl FnOnce(&mut Device)) -> Peaks {
        let mut device = Device::new(ProcessId(1), 0, name);
        describe(&mut device);
        Peaks::of(&device)
    }

    fn teraflops(peaks: Peaks) -> [u32; 3] {
        [Math::Fp32, Math::Tf32, Math::Half].map(|it| (peaks.flops_per_second(it) / 1e12) as u32)
    }

    #[test]
    fn a_name_gives_the_figures_of_the_data_sheet() {
        let of = |name| teraflops(peaks(name, |_| ()));
        assert_eq!(of("Tesla V100-SXM2-32GB"), [15, 0, 125]);
        assert_eq!(of("NVIDIA A100-SXM4-40GB"), [19, 155, 311]);
        assert_eq!(of("NVIDIA H100 80GB HBM3"), [66, 494, 989]);
        assert_eq!(of("NVIDIA H100 PCIe"), [51, 378, 756]);
        assert_eq!(of("NVIDIA H100 NVL"), [60, 417, 835]);
        assert_eq!(of("NVIDIA B200"), [74, 1125, 2250]);
        assert_eq!(of("NVIDIA GeForce RTX 4090"), [82, 82, 165]);
        assert_eq!(of("NVIDIA L40S"), [91, 183, 366]);
        let sized = peaks("NVIDIA A100-PG509-200", |it| it.limits.memory_bytes = 39 << 30);
        assert_eq!(sized.bytes_per_second, 1555e9);
        assert_eq!(peaks("Tesla V100-SXM3-32GB", |_| ()).bytes_per_second, 981e9);
    }

    #[test]
    fn recorded_limits_need_no_known_name() {
        let recorded = peaks("NVIDIA GeForce RTX 3060", |it| {
            (it.compute_capability, it.limits.multiprocessors) = ((8, 6), 28);
            (it.limits.clock_khz, it.limits.memory_bytes_per_second) = (1_777_000, 360_000_000_000);
        });
        assert_eq!((teraflops(recorded), recorded.bytes_per_second), ([12, 12, 25], 360e9));
    }

    #[test]
    fn a_card_that_only_resembles_a_known_one_has_no_peaks() {
        for (name, multiprocessors) in [
            ("NVIDIA GeForce RTX 4090 Laptop GPU", 76),
            ("NVIDIA A100-SXM4-40GB MIG 3g.20gb", 0),
            ("AMD Instinct MI250X", 110),
        ] {
            let found = peaks(name, |it| {
                (it.compute_capability, it.limits.multiprocessors) = ((9, 0), multiprocessors);
            });
            assert_eq!(found, Peaks::default(), "{name}");
        }
    }
}
