//! NVTX's registered strings, in bounded memory.
//!
//! A handle must stay valid for good, and Python's `nvtx` registers every message, such as
//! `step 1234`. So there are two kinds of handle:
//!
//! - The first strings are never freed. Their handles are their addresses, which need no lock and are
//!   as good in a forked child.
//! - The handle of a later one is its hash, made odd. It is forgotten once it has been out of use
//!   for long, and comes back if it is registered again.

use std::collections::HashMap;
use std::ffi::c_void;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ptr;
use std::sync::{Mutex, Once};

use cupti_records::{Feed, Loss, LossCause, Name, now_ns};

use super::recent::{RecentNames, bytes_of};
use crate::host::locked;

const LASTING_BYTES: usize = 4 << 20;
const RECENT_BYTES: usize = 4 << 20;
const FORGOTTEN: &str = "(a registered string that was forgotten)";

#[derive(Debug, Default)]
pub(crate) struct Strings {
    /// With the bytes that they take.
    lasting: Mutex<(HashMap<Name, &'static Name>, usize)>,
    recent: Mutex<RecentNames<RECENT_BYTES>>,
}

impl Strings {
    /// Asking twice for one text gives one handle.
    pub(super) fn register(&self, text: Name) -> *const c_void {
        let (lasting, bytes) = &mut *locked(&self.lasting);
        if !lasting.contains_key(&text) && *bytes + bytes_of(&text) <= LASTING_BYTES {
            *bytes += bytes_of(&text);
            lasting.insert(text.clone(), Box::leak(Box::new(text.clone())));
        }
        if let Some(name) = lasting.get(&text) {
            return ptr::from_ref::<Name>(name).cast();
        }
        let handle = BuildHasherDefault::<DefaultHasher>::new().hash_one(text.as_str()) | 1;
        locked(&self.recent).insert(handle, text);
        ptr::without_provenance(handle as usize)
    }

    /// The text behind `handle`. The first that has been forgotten is reported to `feed`.
    ///
    /// # Safety
    /// `handle` must be null, or have come from [`register`](Self::register).
    pub(super) unsafe fn text(&self, handle: *const c_void, feed: &Feed) -> Name {
        static REPORT: Once = Once::new();
        if handle.addr() & 1 == 0 {
            // SAFETY: an even handle is null, or a `Name` that was leaked.
            return unsafe { handle.cast::<Name>().as_ref() }.cloned().unwrap_or_default();
        }
        locked(&self.recent).get(handle.addr() as u64).unwrap_or_else(|| {
            REPORT.call_once(|| {
                let loss = Loss::new(feed.process(), now_ns(), LossCause::Overflow, 0);
                feed.submit(loss.with_detail("the names of ranges, of too many NVTX strings"));
            });
            FORGOTTEN.into()
        })
    }
}
