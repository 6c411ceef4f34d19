//! CUDA trace records to Chrome JSON and Perfetto timelines.
