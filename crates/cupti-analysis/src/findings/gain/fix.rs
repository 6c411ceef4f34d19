//! Describes the change to the program that a replay simulates.

use foldhash::HashSet;

use crate::FindingKind;
use crate::call_tree::{CallTree, Line, Node};

/// The work and the calls that a fix covers.
#[derive(Debug)]
pub(crate) enum Scope<'a> {
    /// All work and calls that count under the fix's kind of finding.
    Kind,
    Lines(Vec<Line>, &'a CallTree),
    Stacks(HashSet<Node>),
    /// Every sync and pageable copy. This is needed where fixing one line would only move the wait
    /// to the next.
    EveryWait,
}

#[derive(Debug)]
pub(crate) struct Fix<'a> {
    pub kind: FindingKind,
    pub scope: Scope<'a>,
}

impl Fix<'_> {
    /// Whether the fix removes waits on more than one line.
    pub fn needs_other_waits_removed(&self) -> bool {
        matches!(&self.scope, Scope::EveryWait)
            || matches!(&self.scope, Scope::Lines(lines, _) if lines.len() > 1)
    }

    /// Whether the fix applies to work or calls from the stack `node` that count under `kind`.
    pub fn covers(&self, kind: FindingKind, node: Node) -> bool {
        match &self.scope {
            Scope::EveryWait => {
                matches!(kind, FindingKind::BlockingSyncs | FindingKind::PageableCopies)
            }
            _ if kind != self.kind => false,
            Scope::Kind => true,
            Scope::Lines(lines, tree) => lines.contains(&tree.line(node)),
            Scope::Stacks(nodes) => nodes.contains(&node),
        }
    }
}
