//! Runs a command under the tracer.
