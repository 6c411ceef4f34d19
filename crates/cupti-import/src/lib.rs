//! Traces of torch.profiler and Nsight Systems as CUDA trace records.
