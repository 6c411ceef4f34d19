//! NVTX's registered strings, in bounded memory.
//!
//! A handle must stay valid for ever, and Python's `nvtx` package registers every message, such as
//! `step 1234`. So there are two kinds of handle:
//!
//! - The first 4 MiB of strings are never freed. The handle is the string's address, which is even.
//!   It can be read without a lock, and stays valid in a forked child.
//! - For a later string, the handle is its hash with the lowest bit set. The string is forgotten
//!   after it has been unused for long. Registering it again makes the same handle work again.

use std::collections::HashMap;
use std::ffi::c_void;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ptr;
use std::sync::{Mutex, Once};

use cupti_records::{Feed, Loss, LossCause, Name, now_ns};

use super::recent::{RecentNames, bytes_of};
use crate::panics::locked;

const PERMANENT_BYTES: usize = 4 << 20;
const RECENT_BYTES: usize = 4 << 20;
const FORGOTTEN: &str = "(a registered string that was forgotten)";

#[derive(Debug, Default)]
pub(crate) struct Strings {
    /// The strings that are never freed, and their total size.
    permanent: Mutex<(HashMap<Name, &'static Name>, usize)>,
    recent: Mutex<RecentNames<RECENT_BYTES>>,
}

impl Strings {
    /// Returns the handle of `text`. The same text always gets the same handle.
    pub(crate) fn register(&self, text: Name) -> *const c_void {
        let (permanent, bytes) = &mut *locked(&self.permanent);
        if !permanent.contains_key(&text) && *bytes + bytes_of(&text) <= PERMANENT_BYTES {
            *bytes += bytes_of(&text);
            permanent.insert(text.clone(), Box::leak(Box::new(text.clone())));
        }
        if let Some(name) = permanent.get(&text) {
            return ptr::from_ref::<Name>(name).cast();
        }
        let handle = BuildHasherDefault::<DefaultHasher>::new().hash_one(text.as_str()) | 1;
        locked(&self.recent).insert(handle, text);
        ptr::without_provenance(handle as usize)
    }

    /// The text behind `handle`. The first time that a forgotten string is needed, a loss goes to
    /// `feed`.
    ///
    /// # Safety
    /// `handle` must be null, or have come from [`register`](Self::register).
    pub(crate) unsafe fn text(&self, handle: *const c_void, feed: &Feed) -> Name {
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
