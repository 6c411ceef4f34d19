//! Moves wasted time to `host_pauses` where host work is the real cause. That shows only at the end
//! of the trace, when the stacks of all gaps are known.

use foldhash::HashMap;

use super::callers::Activity;
use super::stack_times::{Category, StackTimes, by_line};
use super::{FindingKind, WasteSummary};
use crate::call_tree::{CallTree, Line};
use crate::units::total;

use FindingKind::{Allocations, BlockingSyncs, HostPauses, LaunchBound, PageableCopies};

pub(super) const BLOCKING: [FindingKind; 3] = [BlockingSyncs, PageableCopies, Allocations];

/// Moves time from blocking calls and slow launches to the host work that causes it.
///
/// Say that the host calls `loss.item()`, which waits 20 ms, and then runs Python code for 15 ms
/// while the GPU idles. At first those 15 ms count under `blocking_syncs`, because without the sync
/// the GPU would still have been busy. They move to `host_pauses` if either holds:
///
/// - The code is a known [`Activity`] with a fix of its own, such as data loading. Sleeping does
///   not count.
/// - The code takes too long to be overlapped even without the sync. That is assumed if its line
///   also has host gaps of more than a third of the time that was blamed on the call.
///
/// Two other kinds of time move as well:
///
/// - short gaps during any known activity;
/// - the copies, syncs and allocations made while saving a checkpoint or compiling.
pub(super) fn blame_host_work(
    summary: &mut WasteSummary,
    stack_times: &mut StackTimes,
    tree: &CallTree,
) {
    let lines_of = |category| by_line(&stack_times.of(category), tree);
    let host_gaps = lines_of(Category::Wasted(HostPauses));
    let host_gap_ns = |line| total(host_gaps.iter().filter(|it| it.0 == line).map(|it| it.1));
    let too_long = BLOCKING
        .into_iter()
        .flat_map(|kind| lines_of(Category::AfterBlockingCall(kind)).into_iter().take(64));
    let too_long: Vec<Line> = too_long
        .filter(|&(line, blamed_on_call_ns)| host_gap_ns(line) > blamed_on_call_ns / 3)
        .map(|it| it.0)
        .collect();

    // Cached, because every rank has the same stacks.
    let mut activities = HashMap::default();
    let mut activity = |node| *activities.entry(node).or_insert_with(|| Activity::of(node, tree));
    let moved =
        stack_times.move_to(Category::Wasted(HostPauses), |category, node| match category {
            Category::AfterBlockingCall(_) => {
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
        if let Category::AfterBlockingCall(kind) = category {
            stack_times.take(gpu, Category::Wasted(kind), time_ns);
        }
        if let Category::Wasted(kind) | Category::AfterBlockingCall(kind) = category {
            summary.move_time(gpu, kind, HostPauses, time_ns);
        }
    }
}
