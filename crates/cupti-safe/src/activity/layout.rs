//! Reads CUPTI's activity structs from bytes.
//!
//! CUPTI emits only its newest struct for each kind, but from 12.0 on each new one has only added
//! fields at the end. So the structs of 12.0 are read from every version, and CI holds their layout
//! to the headers of each.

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
    CUpti_ActivityDevice4,
    CUpti_ActivityGraphTrace,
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

/// The address of what the record points to that is ours to free, from CUPTI 13.0 on.
#[inline]
pub(super) fn owned_address(record: &[u8]) -> Option<usize> {
    match CUpti_ActivityKind::read(record)? {
        CUpti_ActivityKind::CUPTI_ACTIVITY_KIND_DEVICE => {
            Some(CUpti_ActivityDevice4::read(record)?.name as usize)
        }
        CUpti_ActivityKind::CUPTI_ACTIVITY_KIND_OVERHEAD => {
            Some(CUpti_ActivityOverhead3::read(record)?.overheadData as usize)
        }
        _ => None,
    }
}
