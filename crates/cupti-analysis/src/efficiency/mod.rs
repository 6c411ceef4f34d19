//! How close each kernel runs to the limits of its GPU, from sampled counters.
