//! Moves time at stake to the finding whose fix would remove it, which is known only at the end.

use foldhash::HashMap;

use super::callers::Activity;
use super::stack_times::{Category, StackTimes, by_line};
use super::{FindingKind, WasteSummary};
use crate::call_tree::{CallTree, Line};
use crate::units::total;

use FindingKind::{Allocations, BlockingSyncs, HostPauses, LaunchBound, PageableCopies};

pub(super) const BLOCKING: [FindingKind; 3] = [BlockingSyncs, PageableCopies, Allocations];

/// A blocking call is blamed for a pause that it keeps the GPU from hiding. The pause is the cause
/// instead if it has a fix of its own, or if it is too long to be hidden anyway. And all that a
/// checkpoint does is the checkpoint's: its copies, its waits and its short gaps.
pub(super) fn blame_host_work(
    summary: &mut WasteSummary,
    stack_times: &mut StackTimes,
    tree: &CallTree,
) {
    let lines_of = |category| by_line(&stack_times.of(category), tree);
    let pauses = lines_of(Category::Wasted(HostPauses));
    let unhidden_ns = |line| total(pauses.iter().filter(|it| it.0 == line).map(|it| it.1));
    let too_long = BLOCKING
        .into_iter()
        .flat_map(|kind| lines_of(Category::Afterwards(kind)).into_iter().take(64));
    let too_long: Vec<Line> = too_long
        .filter(|&(line, hidden_ns)| unhidden_ns(line) > hidden_ns / 3)
        .map(|it| it.0)
        .collect();

    // Every rank has the same stacks.
    let mut activities = HashMap::default();
    let mut activity = |node| *activities.entry(node).or_insert_with(|| Activity::of(node, tree));
    let moved =
        stack_times.move_to(Category::Wasted(HostPauses), |category, node| match category {
            Category::Afterwards(_) => {
                too_long.contains(&tree.line(node))
                    || activity(node).is_some_and(|it| it != Activity::Sleeping)
            }
            Category::Wasted(LaunchBound) => activity(node).is_some(),
            Category::Wasted(kind) if BLOCKING.contains(&kind) => {
                matches!(activity(node), Some(Activity::Saving | Activity::Compiling))
            }
            _ => false,
        });
    for (gpu, category, time_ns) in moved {
        if let Category::Afterwards(kind) = category {
            stack_times.take(gpu, Category::Wasted(kind), time_ns);
        }
        if let Category::Wasted(kind) | Category::Afterwards(kind) = category {
            summary.transfer(gpu, kind, HostPauses, time_ns);
        }
    }
}
