//! Small programs of known behaviour, and what their analysis has to say.

mod busy;
mod causes;
mod classes;
mod findings;
mod gains;
mod gaps;
mod hangs;
mod health;
mod job;
mod lines;
mod pairing;
mod placement;
mod places;
mod program;
mod query;
mod rates;
mod sampled_graphs;
mod script;
mod steady;
mod step_loops;
mod step_shapes;
mod steps;
mod stragglers;
mod streams;
mod unclosed;
mod views;
