//! Decides which of a program's nested loops is its step.
//!
//! The step is the innermost loop whose iteration is a whole pass of a model. An iteration is a
//! whole pass if it has any of these:
//!
//! - a loss, or an `argmax` or sampling kernel
//! - an optimizer's work together with matmuls or convolutions
//! - a forward and a backward pass, as stacks, threads or kernel names show them
//! - the same graphs as the iteration before it
//! - eight attention kernels or twenty convolutions. Three attention kernels are enough if no loop
//!   has another sign.
//!
//! These inner loops are never the step:
//!
//! - a loop inside one call of a `forward` that goes on to a later line afterwards
//! - a loop with no matmul or convolution inside a loop that has some, such as a loss or an
//!   `argmax` for each sample
//! - a loop with a loss that runs only forward or only backward, inside a loop that does both
//!
//! If no loop holds a whole pass, the step is the outermost regular loop that holds a third of the
//! work. Its iterations may differ in length if they hold a model's matmuls and an inner loop of
//! eight iterations or more. If it only adds an update, a log or a checkpoint to every Nth
//! iteration of an inner loop, the inner loop is the step.
//!
//! That outermost loop may instead be the layers of a single pass, and the trace then has no steps.
//! It is taken for layers if two of these three hold, and never if its stacks leave `forward`:
//!
//! - Its iteration is an attention or convolution block.
//! - An embedding, a loss, a sampler or an optimizer update runs outside it.
//! - A matmul runs outside it.

use foldhash::{HashMap, HashSet};

use super::levels::{Anchor, INNER_ITERATIONS, Level, Levels};
use crate::call_tree::{CallTree, Node};
use crate::steps::{Content, Launch, Roles, is_forward};

/// A loop with more iterations than this is assumed not to be a model's layers.
pub(super) const MAX_LAYERS: usize = 256;
/// An iteration with this many attention kernels holds several layers. With fewer, it may be a
/// single layer.
const LAYERS: u32 = 3;
/// Models that mix kinds of layer repeat their pattern within fewer layers than this.
const MANY_LAYERS: u32 = 8;

/// What one iteration of a loop is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum IterationKind {
    /// A whole pass of a model.
    Pass,
    /// A step, as far as the trace shows.
    Step,
    /// Either a step, or a layer of a step that launches nothing but layers.
    StepOrLayer,
    Layer,
}

/// Chooses the loop that is the step, by the rules in the module's comment.
pub(super) fn choose<'a>(
    levels: &'a Levels,
    tree: &CallTree,
) -> Option<(&'a Level, IterationKind)> {
    let mut callers = None;
    let mut loops = Vec::from_iter(&levels.loops);
    loops.retain(|level| !is_inside_model(levels, level, tree, &mut callers));
    // A loop over samples may compute a loss or pick a class, but the model runs outside it.
    let runs_model = |level: &Level| {
        let is_around =
            |it: &&Level| levels.content(it).products > 0 && iterations_within(level, it) > 1;
        let own = levels.content(level);
        own.products > 0 || own.has(Roles::GRAPH) || !loops.iter().any(is_around)
    };
    let innermost = |is_step: &dyn Fn(&Level) -> bool| {
        let length = loops.iter().find(|level| is_step(level))?.len();
        let alike = loops.iter().filter(|it| it.len() <= length + length / 10 && is_step(it));
        alike.copied().min_by_key(|level| level.rank())
    };
    let is_small_model = |level: &Level| level.is_regular && has_layers(levels, level, LAYERS);
    let pass = innermost(&|level| is_whole_pass(levels, level) && runs_model(level))
        .or_else(|| innermost(&is_small_model));
    if let Some(level) = pass {
        // A model has a head after its layers. If an inner loop holds all the products, the chosen
        // loop is outside the model, and the inner loop is the step.
        let has_all_products = |it: &Level| {
            let iterations = iterations_within(it, level);
            iterations > 1
                && iterations * levels.content(it).products == levels.content(level).products
        };
        let level = innermost(&|it| is_small_model(it) && has_all_products(it)).unwrap_or(level);
        // A training step begins with the same launches as an evaluation step. Prefer the training
        // loop, or its forward passes would be taken for steps.
        let is_single = |it: &Level| iterations_within(level, it) <= 1;
        let trains = |it: &Level| levels.content(it).trains() && is_whole_pass(levels, it);
        let level = innermost(&|it| is_single(it) && trains(it)).unwrap_or(level);
        // With a loss for each timestep, there is one inner loop that goes only forward and one
        // that goes only backward. The step is the loop around both.
        let own = levels.content(level);
        let is_half = own.has(Roles::LOSS)
            && !own.has(Roles::OPTIMIZER | Roles::GRAPH)
            && !has_forward_and_backward(&own);
        let is_whole = |it: &Level| {
            let content = levels.content(it);
            is_half && content.has(Roles::BACKWARD) && has_forward_and_backward(&content)
        };
        return Some((innermost(&is_whole).unwrap_or(level), IterationKind::Pass));
    }

    loops.retain(|level| holds_enough_work(level) && !initializes(levels, level));
    let regular = Vec::from_iter(loops.iter().copied().filter(|level| level.is_regular));
    loops.retain(|it| it.is_regular || regular.iter().any(|inner| varies_with(levels, it, inner)));
    let length = loops.last()?.len();
    let alike = loops.iter().filter(|level| level.len() + length / 10 >= length);
    let mut level = *alike.min_by_key(|level| level.rank())?;
    while let Some(inner) =
        loops.iter().rfind(|inner| only_adds_extra_work_to(levels, level, inner))
    {
        let alike = loops.iter().filter(|it| it.len() == inner.len());
        level = alike.min_by_key(|level| level.rank())?;
    }
    Some((level, classify(levels, level)?))
}

/// Whether a loop with no sign of a model holds enough of the trace to be the step. A loop with few
/// iterations may be chance, and has to hold more.
fn holds_enough_work(level: &Level) -> bool {
    let [kernels, time] = level.shares;
    let is_chance = level.at.len() < 10
        && (kernels < 0.45 || level.density < 0.8 || kernels.max(time) < 0.9 && level.at.len() < 5);
    kernels.max(time) >= 0.33 && kernels.min(time) >= 0.1 && !is_chance
}

/// Whether `outer` holds a model's products and many iterations of `inner`. The number of those may
/// then vary, so `outer` need not be regular.
fn varies_with(levels: &Levels, outer: &Level, inner: &Level) -> bool {
    let iterations = iterations_within(inner, outer);
    iterations as usize >= INNER_ITERATIONS
        && levels.content(outer).products > iterations * levels.content(inner).products
}

/// Whether the loop only initializes one tensor after another, before the program's real work.
fn initializes(levels: &Levels, level: &Level) -> bool {
    let (own, last) = (levels.content(level), level.at[level.at.len() - 1] as usize);
    let after = levels.launches.len().saturating_sub(last + level.len());
    own.has(Roles::INITIALIZER) && own.products == 0 && own.kernels < 4 && after >= 8
}

/// How many iterations of `inner` begin in the typical iteration of `outer`.
fn iterations_within(inner: &Level, outer: &Level) -> u32 {
    let begun = |at: usize| inner.at.partition_point(|it| (*it as usize) < at);
    (begun(outer.typical.end) - begun(outer.typical.start)) as u32
}

fn is_whole_pass(levels: &Levels, level: &Level) -> bool {
    let content = levels.content(level);
    content.has(Roles::LOSS | Roles::SAMPLER)
        || content.has(Roles::OPTIMIZER) && content.products > 0
        || has_forward_and_backward(&content)
        // A loop with backward kernels that explains nearly all the work includes the forward pass
        // too. A loop over only the backward layers would explain less.
        || content.has(Roles::NAMED_BACKWARD) && level.density.min(level.shares[0]) >= 0.85
        || content.has(Roles::GRAPH) && replays_the_same_graphs(levels.launches, level)
        || level.density >= 0.7 && has_layers(levels, level, MANY_LAYERS)
}

fn has_forward_and_backward(content: &Content) -> bool {
    content.roles.contains(Roles::IN_FORWARD | Roles::IN_BACKWARD)
        || content.roles.contains(Roles::BOTH_THREADS)
}

/// Whether consecutive iterations launch the same graphs. A graph holds the addresses of its
/// weights, so a loop over layers launches a different graph each time, and a loop over steps does
/// not.
fn replays_the_same_graphs(launches: &[Launch], level: &Level) -> bool {
    let graphs = |iteration: &[Launch]| {
        let graphs = iteration.iter().filter(|launch| launch.roles.contains(Roles::GRAPH));
        graphs.fold(0_u32, |sum, launch| sum.wrapping_add(launch.name))
    };
    let votes = level.samples().map(|[a, b]| graphs(&launches[a]) == graphs(&launches[b]));
    level.is_regular && votes.map(|is_same| if is_same { 1 } else { -1 }).sum::<i32>() >= 0
}

/// Sums `count` over the launches of each symbol, and returns the largest sum.
fn most_repeats(iteration: &[Launch], count: impl Fn(&Launch) -> u8) -> u32 {
    let mut counts = HashMap::default();
    for launch in iteration.iter().filter(|launch| count(launch) > 0) {
        *counts.entry(launch.symbol).or_insert(0) += u32::from(count(launch));
    }
    counts.into_values().max().unwrap_or(0)
}

/// An iteration with this many convolutions is a whole network, not one block of it.
const MANY_CONVOLUTIONS: usize = 20;

/// Whether an iteration has `at_least` this many attention layers, or many convolutions.
fn has_layers(levels: &Levels, level: &Level, at_least: u32) -> bool {
    let iteration = levels.iteration(level);
    let layers = most_repeats(iteration, |launch| launch.attentions);
    let convolutions = iteration.iter().filter(|it| it.roles.contains(Roles::CONVOLUTION)).count();
    // Also require other products. One layer that runs its attention in chunks has many attention
    // kernels, but few other products.
    let attends =
        layers >= at_least && levels.content(level).products >= (2 * layers).min(u8::MAX.into());
    (attends || convolutions >= MANY_CONVOLUTIONS) && !is_only_a_pattern(levels, level)
}

/// Whether an iteration is just several iterations of a shorter loop, as when every sixth layer or
/// batch has a kernel of another shape.
fn is_only_a_pattern(levels: &Levels, level: &Level) -> bool {
    let fills = |inner: &Level| {
        inner.len() < level.len()
            && iterations_within(inner, level) as usize * inner.len() == level.len()
    };
    level.anchor != Anchor::Sync && levels.loops.iter().filter(|it| it.is_regular).any(fills)
}

/// An iteration without attention that has this many products is more than one layer.
const MANY_PRODUCTS: u32 = 8;

/// Whether `outer` is some iterations of `inner` and then an update, a log or a checkpoint.
fn only_adds_extra_work_to(levels: &Levels, outer: &Level, inner: &Level) -> bool {
    let iterations = iterations_within(inner, outer);
    if iterations < 2 || inner.len() >= outer.len() {
        return false;
    }
    let (iteration, own, all) =
        (levels.iteration(inner), levels.content(inner), levels.content(outer));
    let symbols: HashSet<_> = iteration.iter().map(|launch| launch.symbol).collect();
    let is_extra = |launch: &&Launch| !symbols.contains(&launch.symbol);
    let whole = levels.iteration(outer);
    let mut extra = Content::default();
    whole.iter().filter(is_extra).for_each(|launch| extra.add(launch));
    if iterations * own.kernels * 5 < all.kernels * 3
        || all.products > iterations * own.products
        || extra.has(Roles::AROUND_LAYERS | Roles::UPLOAD)
    {
        return false;
    }
    // After logging, the inner loop simply continues. After a model's output is read, the next
    // input is prepared first.
    let mut pairs = whole.iter().zip(whole.iter().cycle().skip(1));
    let reports = pairs.any(|(launch, next)| {
        let has_waited = is_extra(&launch) && launch.roles.contains(Roles::DOWNLOAD)
            || next.roles.contains(Roles::AFTER_SYNC);
        has_waited && !is_extra(&next)
    });
    let in_model =
        |launch: &Launch| launch.products * u8::from(launch.roles.contains(Roles::IN_MODEL));
    let is_no_layer = own.products == 0 && !own.has(Roles::NORM)
        || own.kernels == 1
        || most_repeats(iteration, in_model) >= LAYERS
        || own.products >= MANY_PRODUCTS;
    let waits =
        own.has(Roles::DOWNLOAD) || iteration.iter().any(|it| it.roles.contains(Roles::AFTER_SYNC));
    let syncs = whole.iter().filter(|it| it.roles.contains(Roles::AFTER_SYNC)).count() as u32;
    let always_waits = waits && (own.has(Roles::DOWNLOAD) || syncs >= iterations);
    // With nothing extra, the outer loop is only a pattern in the shapes of the batches.
    iterations as usize > MAX_LAYERS
        || extra.launches == 0 && own.has(Roles::EMBEDDING)
        || !own.has(Roles::ATTENTION)
            && (own.has(Roles::UPLOAD)
                || extra.has(Roles::OPTIMIZER)
                || extra.launches == 0 && always_waits
                || reports && is_no_layer)
}

/// Classifies the iterations of an outermost loop that shows no whole pass. Returns `None` if the
/// loop only sets up a single pass, or is a part of one.
fn classify(levels: &Levels, level: &Level) -> Option<IterationKind> {
    let (own, all) = (levels.content(level), Content::of(levels.launches));
    let after = Content::of(&levels.launches[level.at[level.at.len() - 1] as usize..]);
    if own.products == 0 && !own.has(Roles::NORM) {
        let has_model = all.products > 0 && (all.trains() || all.has(Roles::AROUND_LAYERS));
        return (after.products < LAYERS && !has_model).then_some(IterationKind::Step);
    }
    let iteration = levels.iteration(level);
    let attends = iteration.iter().any(|launch| launch.attentions > 0);
    let convolves = own.has(Roles::CONVOLUTION)
        && iteration.iter().all(|it| it.products == 0 || it.roles.contains(Roles::CONVOLUTION));
    // A benchmark of one attention or convolution kernel has no other work in its iterations.
    let is_block = attends && own.kernels >= 3 || convolves && own.kernels >= 2;
    let has_ends = (all.roles - own.roles).intersects(Roles::AROUND_LAYERS | Roles::OPTIMIZER);
    let from = (level.at[0] as usize).saturating_sub(level.len() - 1);
    let has_head = Content::of(&levels.launches[from..]).products as usize
        > level.at.len() * own.products as usize;
    let is_outside_model = |it: &Launch| it.node.index() > 0 && !it.roles.contains(Roles::IN_MODEL);
    // Each sign alone also fits a benchmark, or a loop whose result is checked afterwards.
    let signs = match own.has(Roles::UPLOAD | Roles::DOWNLOAD | Roles::AFTER_SYNC) {
        true => is_block && has_ends,
        false => is_block && (has_ends || has_head) || has_ends && has_head,
    };
    let is_layer = signs && level.at.len() <= MAX_LAYERS && !iteration.iter().any(is_outside_model);
    Some(match is_layer {
        true => IterationKind::Layer,
        false if is_block || own.has(Roles::IN_MODEL) && own.products == 1 => {
            IterationKind::StepOrLayer
        }
        false => IterationKind::Step,
    })
}

/// For each stack that calls a `forward`, the last line of that function which launches anything.
type Callers = HashMap<Node, u32>;

/// Whether all of an iteration lies in one call of a `forward` that goes on to a later line
/// afterwards.
fn is_inside_model(
    levels: &Levels,
    level: &Level,
    tree: &CallTree,
    callers: &mut Option<Callers>,
) -> bool {
    let iteration = levels.iteration(level);
    if !iteration.iter().all(|launch| launch.roles.contains(Roles::IN_MODEL)) {
        return false;
    }
    let everywhere = callers.get_or_insert_with(|| last_lines(levels.launches, tree).0);
    let (own, shared) = last_lines(iteration, tree);
    shared.iter().any(|caller| own[caller] < everywhere[caller])
}

/// Returns the last launching line of each `forward` call in `launches`, and the calls that all of
/// the launches are inside.
fn last_lines(launches: &[Launch], tree: &CallTree) -> (Callers, Vec<Node>) {
    let nodes: HashSet<_> = launches.iter().map(|launch| launch.node).collect();
    let (mut last, mut counts) = (Callers::default(), HashMap::default());
    for node in &nodes {
        for (caller, frame) in tree.calls(*node).filter(|(_, frame)| is_forward(frame)) {
            let line = last.entry(caller).or_default();
            *line = frame.line.unwrap_or(0).max(*line);
            *counts.entry(caller).or_insert(0) += 1;
        }
    }
    counts.retain(|_, count| *count == nodes.len());
    (last, counts.into_keys().collect())
}
