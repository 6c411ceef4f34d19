//! The workspace's benchmarks.
