//! Small programs of known behaviour, and what their analysis has to say.

mod findings;
mod placement;
mod program;
mod streams;
mod views;
