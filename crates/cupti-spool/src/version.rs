//! The versions of the spool's format.
//!
//! | version | what it added |
//! | --- | --- |
//! | 1 | |
//! | 2 | call stacks; a context's multiprocessors; more causes of loss and kinds of call; file names that carry the version |
//! | 3 | communicators and collective calls; more of a kernel's collective; the attributes of a range's end |
//! | 4 | health samples and GPU errors; the weight of work; a graph run's sampled share |
//! | 5 | an allocator's totals in an allocation |
//!
//! A new field, kind of record or variant of an enum needs a new version, unless the current one has
//! not been released. An older collector then leaves those streams alone.

use std::io;

/// What writers write. Readers read this and all before it.
pub(crate) const CURRENT: u32 = 5;

pub(crate) fn is_known(version: u32) -> bool {
    (1..=CURRENT).contains(&version)
}

/// The error for a stream that must be kept for a release that can read it.
pub(crate) fn unknown(version: impl std::fmt::Display) -> io::Error {
    let message = format!(
        "it has spool format {version}, and this cuscope reads formats 1 to {CURRENT}; collect it \
         with a cuscope that is as new as the library that traced the program"
    );
    io::Error::new(io::ErrorKind::Unsupported, message)
}
