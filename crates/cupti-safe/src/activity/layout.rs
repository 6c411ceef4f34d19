//! Reads CUPTI's activity structs from bytes.
//!
//! CUPTI emits only its newest struct for each kind, but from 12.0 on each new one has only added
//! fields at the end. So the structs of 12.0 are read from every version, and CI holds their layout
//! to the headers of each. A later struct is read only from the versions that emit it.

use cupti_sys::*;

/// A C struct for which any bytes are a valid value.
///
/// # Safety
///
/// It holds only integers, integer newtypes, raw pointers, and arrays and unions of those.
pub(super) unsafe trait Plain: Copy {
    /// The struct at the start of `bytes`, or `None` if they are too few.
    #[inline]
    fn read(bytes: &[u8]) -> Option<Self> {
        // SAFETY: the bytes are there, and any bytes will do.
        bytes
            .get(..size_of::<Self>())
            .map(|bytes| unsafe { bytes.as_ptr().cast::<Self>().read_unaligned() })
    }
}

macro_rules! plain {
    ($($name:ty),+ $(,)?) => {$(
        // SAFETY: bindgen makes C's enums integer newtypes, and these have no `bool` or reference.
        unsafe impl Plain for $name {}
    )+};
}

plain!(
    CUpti_ActivityKind,
    CUpti_ActivityContext,
    CUpti_ActivityContext3,
    CUpti_ActivityDevice4,
    CUpti_ActivityGraphTrace,
    CUpti_ActivityGraphTrace2,
    CUpti_ActivityKernel9,
    CUpti_ActivityMemcpy5,
    CUpti_ActivityMemcpyPtoP4,
    CUpti_ActivityMemory3,
    CUpti_ActivityMemset4,
    CUpti_ActivityOverhead,
    CUpti_ActivityOverhead3,
    CUpti_ActivityStream,
    CUpti_ActivitySynchronization,
    CUpti_ActivityUnifiedMemoryCounter2,
);

/// The address of the string that the decoder will ask for when it reads this record.
#[cfg(feature = "capture")]
pub(crate) fn string_address(record: &[u8]) -> Option<usize> {
    let address = match CUpti_ActivityKind::read(record)? {
        CUpti_ActivityKind::CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL
        | CUpti_ActivityKind::CUPTI_ACTIVITY_KIND_KERNEL => {
            CUpti_ActivityKernel9::read(record)?.name
        }
        CUpti_ActivityKind::CUPTI_ACTIVITY_KIND_DEVICE => CUpti_ActivityDevice4::read(record)?.name,
        _ => return None,
    };
    Some(address as usize).filter(|address| *address != 0)
}

/// The correlation id of a graph's run, and `None` for any other record.
#[inline]
pub(crate) fn graph_run_correlation(record: &[u8]) -> Option<u32> {
    if CUpti_ActivityKind::read(record)? != CUpti_ActivityKind::CUPTI_ACTIVITY_KIND_GRAPH_TRACE {
        return None;
    }
    Some(CUpti_ActivityGraphTrace::read(record)?.correlationId)
}

/// The address of memory that the record points to and that we must free. Which fields those are
/// depends on CUPTI's `version`.
#[inline]
pub(super) fn owned_address(record: &[u8], version: Version) -> Option<usize> {
    match CUpti_ActivityKind::read(record)? {
        CUpti_ActivityKind::CUPTI_ACTIVITY_KIND_DEVICE if version >= Version::new(13, 0) => {
            Some(CUpti_ActivityDevice4::read(record)?.name as usize)
        }
        CUpti_ActivityKind::CUPTI_ACTIVITY_KIND_OVERHEAD if version >= Version::new(12, 4) => {
            Some(CUpti_ActivityOverhead3::read(record)?.overheadData as usize)
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use std::mem::offset_of;

    use super::*;

    /// The releases, of those on either side of each change, in which the address at `at` is freed.
    fn freed_in(kind: CUpti_ActivityKind, at: usize) -> Vec<String> {
        let mut record = [0; 256];
        record[..4].copy_from_slice(&kind.0.to_ne_bytes());
        record[at..at + 8].copy_from_slice(&0xa110c_usize.to_ne_bytes());
        let versions = [18, 21, 22, 28, 130_000].map(Version::from_cupti_api).into_iter();
        let freeing = versions.filter(|version| owned_address(&record, *version) == Some(0xa110c));
        freeing.map(|version| version.to_string()).collect()
    }

    #[test]
    fn overhead_data_is_freed_from_12_4_and_a_device_name_from_13_0() {
        let data = offset_of!(CUpti_ActivityOverhead3, overheadData);
        let name = offset_of!(CUpti_ActivityDevice4, name);
        assert_eq!(
            freed_in(CUpti_ActivityKind::CUPTI_ACTIVITY_KIND_OVERHEAD, data),
            ["12.4", "12.9", "13.0"]
        );
        assert_eq!(freed_in(CUpti_ActivityKind::CUPTI_ACTIVITY_KIND_DEVICE, name), ["13.0"]);
    }
}
