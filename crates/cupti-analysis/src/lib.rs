//! Summaries, findings and comparisons of CUDA traces.
