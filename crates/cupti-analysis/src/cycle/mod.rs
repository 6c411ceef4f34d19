//! Finds a program's main loop in its sequence of launches, when no range marks the steps.
//!
//! Terms used in this module and in `steps/`:
//!
//! - *symbol*: a number that is equal for launches that do the same job from the same call stack,
//!   whatever their shapes. See [`Launch::symbol`].
//! - *product*: a kernel that multiplies matrices, that is, a matmul, a convolution or attention.
//! - *anchor*: a launch that occurs once in every iteration of a loop.
//! - *level*: one loop that was found, at any depth of nesting.
//! - *pass*: one run of a whole model, forward and perhaps backward.
//!
//! A job's loops nest: requests hold tokens, and tokens hold layers. For example, these launches
//! have a loop of layers with the anchor `attention`, inside a loop of tokens with the anchor
//! `argmax`:
//!
//! ```text
//! embed  attention mlp  attention mlp  argmax | embed  attention mlp  attention mlp  argmax | ...
//! ```
//!
//! The search has four stages.
//!
//! 1. [`levels`] lists all the loops, by looking for anchors.
//! 2. [`choice`] decides which loop is the step. If only the loop of layers is visible, [`layers`]
//!    counts how many layers make one step.
//! 3. [`body_start`] decides which launch begins the loop's body (`embed` in the example).
//! 4. The resulting [`Cycle`] finds the iterations in these launches and in later ones, without a
//!    new search.

mod body_start;
mod choice;
mod iterations;
mod layers;
mod levels;

use self::choice::IterationKind;
pub(crate) use self::iterations::{Cycle, Iteration};
use crate::call_tree::CallTree;
use crate::steps::Launch;

/// Finds the loop whose iterations are the steps. `launches` are in the order in which the host
/// made them, and `is_last` says whether the trace ends with them.
pub(crate) fn find(launches: &[Launch], is_last: bool, tree: &CallTree) -> Option<Cycle> {
    let levels = levels::Levels::of(launches);
    let (level, kind) = choice::choose(&levels, tree)?;
    let body_start = body_start::find(launches, level, is_last, tree);
    let mut body = launches[level.typical.clone()].to_vec();
    body.rotate_left(body_start);
    let own = (level.anchor, (body.len() - body_start) % body.len());
    let (anchor, lead) =
        levels.earliest_anchor(level, &body).filter(|it| it.1 < own.1).unwrap_or(own);
    let are_layers = layers::is_one_of_a_sequence(&body, tree);
    if are_layers || matches!(kind, IterationKind::Layer | IterationKind::StepOrLayer) {
        match layers::count(launches, level, body_start, are_layers) {
            Some(layers) => body = body.repeat(layers),
            None if kind == IterationKind::Layer => return None,
            None => {}
        }
    }
    Some(Cycle::new(&body, anchor, lead, kind == IterationKind::Pass))
}

/// The lower median.
pub(crate) fn median<T: Ord + Copy>(mut values: Vec<T>) -> Option<T> {
    let middle = values.len().checked_sub(1)? / 2;
    Some(*values.select_nth_unstable(middle).1)
}
