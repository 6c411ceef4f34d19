//! Safe CUPTI: activity tracing, ranges and hardware counters.
