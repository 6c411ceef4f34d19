//! Tests the regression gate on simulated jobs whose true difference is known.

mod endings;
mod job;
mod processes;
mod seeded;
mod steps;
mod wholes;
