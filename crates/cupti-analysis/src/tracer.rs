//! Distinguishes cuscope's own recordings from traces that other tools made.

/// Whether a process's `tracer` is cuscope, of any version.
pub(crate) fn is_ours(tracer: Option<&str>) -> bool {
    tracer.is_some_and(|name| name.starts_with("cuscope"))
}

/// Whether a process's `tracer` is that of JAX or TensorFlow.
pub(crate) fn is_xla(tracer: Option<&str>) -> bool {
    tracer == Some(cupti_records::Process::XLA_PROFILER)
}
