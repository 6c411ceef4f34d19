//! GPU hardware counters, exact by replay or sampled from a live run.
