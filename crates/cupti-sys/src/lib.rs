//! Declarations of NVIDIA's CUPTI, and a loader that finds it at run time.
