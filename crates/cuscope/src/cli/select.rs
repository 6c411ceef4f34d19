//! The flags that select part of a trace.
