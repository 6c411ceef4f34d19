//! Selects part of a trace.
