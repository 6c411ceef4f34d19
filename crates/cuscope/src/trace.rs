//! Opens whatever a user names as a trace.
