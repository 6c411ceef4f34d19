//! Seeded records of every kind, for the round-trip tests of formats.
