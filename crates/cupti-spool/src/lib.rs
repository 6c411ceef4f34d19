//! The crash-proof hand-over of CUDA trace records between processes.
