//! The range profiler, PM sampling and PC sampling.
