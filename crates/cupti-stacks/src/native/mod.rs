//! Walks the calling thread's native stack, inside the traced program.
//!
//! Only addresses are collected here. The `Namer` turns them into functions and lines later.

#[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
mod linux;
#[cfg(all(test, target_os = "linux"))]
pub(crate) mod plugin;

#[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
pub(crate) use self::linux::{build_id, generation, locate, profiler_frames, walk};
#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
pub(crate) use self::unsupported::{build_id, generation, locate, profiler_frames, walk};

/// The spacing between the serial numbers of native frames, and of their stacks. The `Namer` gives
/// the numbers in between to the calls that were inlined at the frame's address.
pub(crate) const SERIAL_STEP: u64 = 64;

/// Writes a build id as `readelf` does.
pub(crate) fn hexadecimal(build_id: &[u8]) -> String {
    build_id.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
mod unsupported {
    use cupti_records::Name;

    pub(crate) fn walk(_addresses: &mut [usize]) -> usize {
        0
    }

    pub(crate) fn profiler_frames(_addresses: &[usize]) -> usize {
        0
    }

    pub(crate) fn generation() -> u64 {
        0
    }

    pub(crate) fn locate(_return_address: usize) -> Option<(Name, u64)> {
        None
    }

    pub(crate) fn build_id(_return_address: usize) -> Option<Name> {
        None
    }
}
