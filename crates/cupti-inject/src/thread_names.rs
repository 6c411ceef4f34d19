//! The names of the threads that tracing adds to a process.

/// The thread that runs the tracer's loop.
pub(crate) const CONTROL: &str = "cuscope-control";
/// Each `FileThread`.
pub(crate) const FILES: &str = "cuscope-files";
/// Those two, and the two threads that a `cupti_safe::Session` starts.
pub(crate) const ALL: [&str; 4] = [CONTROL, FILES, "cupti-session", "cupti-sampler"];
