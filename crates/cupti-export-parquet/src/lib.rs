//! CUDA trace records to a Parquet dataset, and back.
