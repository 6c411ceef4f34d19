//! Finds the file that an address is in.
//!
//! The path comes from `/proc`. The dynamic loader's path may be relative to a folder that the
//! program has left, or lead through a link that has changed, and the loader has no path for the
//! executable.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::ops::Range;
use std::sync::Mutex;

use cupti_records::Name;

use super::modules::{loads_and_unloads, with_module_at};
use crate::native::hexadecimal;

/// Longer than the hash of any linker.
const MAX_BUILD_ID: usize = 64;

/// The mappings that have been looked up. They are valid while the loader's counts stay the same.
struct Known {
    counts: (u64, u64),
    mappings: Vec<(Range<usize>, Name)>,
}

static KNOWN: Mutex<Known> = Mutex::new(Known { counts: (0, 0), mappings: Vec::new() });

/// The path of the binary that holds a return address, and the file's own (unrelocated) address of
/// a byte in the call instruction. The path of a deleted file ends in ` (deleted)`.
pub(crate) fn locate(return_address: usize) -> Option<(Name, u64)> {
    let call = return_address.checked_sub(1)?;
    let bias = with_module_at(call, |module| module.bias)?;
    Some((path_at(call)?, call.wrapping_sub(bias) as u64))
}

/// The build id of the binary that holds a return address, for the `source` of its unnamed frame.
///
/// The `Namer` uses it to check that the file it finds at the path is the one that ran.
pub(crate) fn build_id(return_address: usize) -> Option<Name> {
    let (copy, length) = with_module_at(return_address.checked_sub(1)?, |module| {
        let (build_id, mut copy) = (module.build_id()?, [0; MAX_BUILD_ID]);
        copy.get_mut(..build_id.len())?.copy_from_slice(build_id);
        Some((copy, build_id.len()))
    })??;
    Some(hexadecimal(&copy[..length]).into())
}

fn path_at(address: usize) -> Option<Name> {
    let counts = loads_and_unloads();
    // After a `fork`, the thread that holds the lock may be gone.
    let Ok(mut known) = KNOWN.try_lock() else { return mapping_at(address).map(|(_, path)| path) };
    if known.counts != counts {
        *known = Known { counts, mappings: Vec::new() };
    }
    if let Some((_, path)) = known.mappings.iter().find(|(range, _)| range.contains(&address)) {
        return Some(path.clone());
    }
    let (range, path) = mapping_at(address)?;
    known.mappings.push((range, path.clone()));
    Some(path)
}

fn mapping_at(address: usize) -> Option<(Range<usize>, Name)> {
    // `/proc/self/maps` is empty once the main thread has ended.
    let maps = File::open("/proc/thread-self/maps").or_else(|_| File::open("/proc/self/maps"));
    BufReader::new(maps.ok()?).split(b'\n').map_while(Result::ok).find_map(|line| {
        let mut fields = line.splitn(6, |byte| *byte == b' ');
        let (start, end) = str::from_utf8(fields.next()?).ok()?.split_once('-')?;
        let range = usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?;
        let path = fields.nth(4)?.trim_ascii_start();
        (range.contains(&address) && !path.is_empty()).then(|| (range, Name::from_bytes(path)))
    })
}
