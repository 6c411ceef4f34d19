//! CUDA trace records to OpenTelemetry spans and metrics.
