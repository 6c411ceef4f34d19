//! Finds the forward operator behind each node of a backward pass.
//!
//! Autograd numbers the nodes that each thread creates.
//! - A forward operator's `Sequence number` is the next number on its thread. If several operators
//!   have the same number, the last of them created the node.
//! - A backward operator has its node's `Sequence number`, and a `Fwd thread id`. That id is
//!   internal to PyTorch and appears nowhere else in the file, so the thread that it means is
//!   inferred.

use std::collections::{BTreeMap, VecDeque};

use cupti_records::{Range, StackId, ThreadId};

use super::carried;

/// How many of the latest forward operators are remembered.
const MAX_FORWARDS: usize = 1 << 18;
/// Every node runs in an operator with this name, also one with no number, such as `AccumulateGrad`.
const ENGINE: &str = "autograd::engine::evaluate_function";

/// An operator's role in autograd.
pub enum Node {
    Forward { sequence: u64 },
    Backward(Option<Link>),
}

/// Which forward operator a backward one belongs to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Link {
    sequence: u64,
    forward_thread: u64,
}

impl Node {
    pub fn of(operator: &Range) -> Option<Self> {
        let link = carried::autograd_numbers(operator)
            .map(|(sequence, forward_thread)| Link { sequence, forward_thread });
        if link.is_some_and(|it| it.forward_thread > 0) || operator.name.starts_with(ENGINE) {
            return Some(Self::Backward(link));
        }
        link.map(|Link { sequence, .. }| Self::Forward { sequence })
    }
}

#[derive(Default)]
pub struct Forwards {
    stacks: BTreeMap<(u64, ThreadId), Option<StackId>>,
    /// The keys of `stacks`, the oldest first.
    ages: VecDeque<(u64, ThreadId)>,
    /// The `Fwd thread id` of each thread for which it has been worked out.
    ids: BTreeMap<ThreadId, u64>,
}

impl Forwards {
    pub fn insert(&mut self, sequence: u64, thread: ThreadId, stack: Option<StackId>) {
        if self.stacks.insert((sequence, thread), stack).is_none() {
            self.ages.push_back((sequence, thread));
        }
        if self.ages.len() > MAX_FORWARDS {
            self.ages.pop_front().and_then(|oldest| self.stacks.remove(&oldest));
        }
    }

    /// The forward operator's stack. It is `None` if the operator is not in the file, or if
    /// operators on several threads match.
    pub fn find(&mut self, Link { sequence, forward_thread }: Link) -> Option<StackId> {
        if let Some((thread, _)) = self.ids.iter().find(|(_, id)| **id == forward_thread) {
            return *self.stacks.get(&(sequence, *thread))?;
        }
        let all = (sequence, ThreadId(i64::MIN))..=(sequence, ThreadId(i64::MAX));
        let mut fitting = self.stacks.range(all).filter(|(key, _)| !self.ids.contains_key(&key.1));
        let (&(_, thread), &stack) = fitting.next().filter(|_| fitting.next().is_none())?;
        self.ids.insert(thread, forward_thread);
        stack
    }
}
