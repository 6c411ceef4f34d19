//! A test double of libcupti and libcuda.
