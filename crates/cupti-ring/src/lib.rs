//! A message ring from GPU threads to a CPU consumer.
