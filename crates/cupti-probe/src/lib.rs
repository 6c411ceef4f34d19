//! Checks that run real kernels on a GPU and compare the records with the truth.
