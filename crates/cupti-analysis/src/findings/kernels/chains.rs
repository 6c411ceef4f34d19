//! Finds chains of memory-bound kernels that could be fused into one kernel.
//!
//! A chain is three or more consecutive kernels that each run one operator of a framework. All must
//! be launched from one function, or from the user's helper functions that it calls. A fused kernel
//! would read and write the data once, and so take about as long as the longest kernel of the
//! chain. For example, `x * sigmoid(1.7 * x)` as kernels of 20, 20 and 30 µs would take 30 µs, and
//! save 40 µs.
//!
//! A chain that contains a softmax and lies between two matmuls is attention, however short it is.
//! A fused attention kernel does the matmuls too, and never writes the scores to memory.

use cupti_records::Name;
use foldhash::HashMap;

use super::Saving;
use crate::FindingKind;
use crate::call_tree::{CallTree, Node};
use crate::class::{KernelClass, KernelTraits, Math};
use crate::findings::callers;
use crate::units::total;
use crate::work_name::WorkName;

const MIN_LENGTH: usize = 3;
const MAX_LENGTH: usize = 256;
/// Shorter work is limited by latency, not by memory. It neither counts towards a chain nor ends
/// one.
pub(crate) const MIN_MEMBER_NS: i64 = 4_000;
/// A fused optimizer takes this many times as long as the longest of its separate kernels: it moves
/// seven arrays, and that kernel four.
const FUSED_OPTIMIZER: f64 = 1.75;
/// The same factor for a chain with a reduction, since a fused norm passes over its data again
/// after the reduction.
const FUSED_REDUCTION: f64 = 1.5;

/// A piece of work that may belong to a chain.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ChainWork {
    pub serial: u64,
    pub name: WorkName,
    pub node: Node,
    pub stream: u32,
    pub duration_ns: i64,
}

/// The function that launched a kernel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Caller {
    /// The index of the function that a compiler would be given.
    function: usize,
    /// The index of the user's function that calls that function.
    outer: Option<usize>,
    is_backward: bool,
}

impl Caller {
    /// Compiling a function fuses the helpers that it calls too.
    fn fuses_with(self, other: Self) -> bool {
        let calls = |a: Self, b: Self| b.outer == Some(a.function);
        self.is_backward == other.is_backward
            && (self.function == other.function || calls(self, other) || calls(other, self))
    }
}

#[derive(Debug, Default)]
pub(crate) struct Chains {
    members: Vec<ChainWork>,
    caller: Caller,
    /// The matmul just before the current chain.
    matmul: Option<(ChainWork, Option<Math>)>,
    /// The copies that rearranged that matmul's operands, if they are too few to be a chain
    /// themselves.
    layout_copies: Vec<ChainWork>,
    /// Whether that matmul ended an attention.
    follows_attention: bool,
    /// Whether all members only move data.
    are_copies: bool,
    has_reduction: bool,
    softmax_ns: i64,
    /// Whether the members are `foreach` kernels, which work on lists of tensors and take several
    /// launches per operator.
    is_foreach: bool,
    callers: HashMap<Node, Caller>,
    functions: HashMap<callers::Function, usize>,
}

impl Chains {
    /// Takes a kernel or, if `kernel` is `None`, a device-to-device copy.
    #[inline]
    pub fn observe(
        &mut self,
        work: ChainWork,
        kernel: Option<(&Name, KernelTraits)>,
        tree: &CallTree,
        savings: &mut Vec<Saving>,
    ) {
        if work.duration_ns < MIN_MEMBER_NS {
            return;
        }
        let traits = kernel.map(|(_, traits)| traits);
        let is_foreach = traits.is_some_and(|it| it.class == KernelClass::Optimizer);
        // A framework's norms are fused already, and have to read their data more than once.
        let is_fusable = |it: KernelTraits| {
            it.is_framework_op && (it.class != KernelClass::Norm || it.is_softmax)
        };
        if traits.is_none_or(is_fusable) || is_foreach {
            return self.extend(work, kernel, tree, savings);
        }
        let matmul = traits.filter(|it| it.class == KernelClass::Matmul && !it.is_vector);
        let matmul = matmul.map(|traits| (work, traits.math));
        if self.members.is_empty() {
            self.layout_copies.clear();
            self.follows_attention = false;
        } else {
            self.end(matmul.map(|(work, _)| work), tree, savings);
        }
        self.matmul = matmul;
    }

    fn extend(
        &mut self,
        work: ChainWork,
        kernel: Option<(&Name, KernelTraits)>,
        tree: &CallTree,
        savings: &mut Vec<Saving>,
    ) {
        let caller = self.caller(work.node, tree);
        let is_foreach = kernel.is_some_and(|(_, it)| it.class == KernelClass::Optimizer);
        let is_like = |a: &ChainWork, b: &ChainWork| (a.name, a.node) == (b.name, b.node);
        if let [first, .., last] | [first @ last] = &self.members[..] {
            // The next iteration of a loop works on other data, so it begins a new chain.
            let begins_again = is_like(first, &work) && !is_like(last, &work);
            let is_other = !caller.fuses_with(self.caller)
                || (first.stream, is_foreach) != (work.stream, self.is_foreach);
            if begins_again || is_other || self.members.len() == MAX_LENGTH {
                self.end(None, tree, savings);
                self.matmul = None;
            }
        }
        (self.caller, self.is_foreach) = (caller, is_foreach);
        if kernel.is_some_and(|(name, it)| it.is_softmax && !name.contains("LogSoftMax")) {
            self.softmax_ns = work.duration_ns;
        }
        let is_copy = kernel.is_none_or(|(_, it)| it.class == KernelClass::Copy);
        self.are_copies = is_copy && (self.are_copies || self.members.is_empty());
        self.has_reduction |= kernel.is_some_and(|(_, it)| it.class == KernelClass::Reduction);
        self.members.push(work);
    }

    fn caller(&mut self, node: Node, tree: &CallTree) -> Caller {
        if node == Node::default() {
            return Caller::default();
        }
        *self.callers.entry(node).or_insert_with(|| {
            let mut index = |function| {
                let count = self.functions.len() + 1;
                *self.functions.entry(function).or_insert(count)
            };
            let function = index(callers::function(node, tree));
            let outer = callers::outer_function(node, tree).map(index);
            Caller { function, outer, is_backward: tree.is_backward(node) }
        })
    }

    /// Ends the current chain, and adds its savings to `savings`. `next` is the matmul that follows
    /// the chain, if one does.
    pub fn end(&mut self, next: Option<ChainWork>, tree: &CallTree, savings: &mut Vec<Saving>) {
        let all_ns = total(self.members.iter().map(|work| work.duration_ns)) as f64;
        let mut save = |work: &ChainWork, share: f64, is_attention| {
            let (serial, node) = (work.serial, work.node);
            let saving_ns = (work.duration_ns as f64 * share) as i64;
            savings.push(Saving {
                kind: FindingKind::Unfused,
                serial,
                node,
                saving_ns,
                is_attention,
            });
        };
        let follows_attention = std::mem::take(&mut self.follows_attention)
            && self.matmul.is_some_and(|(work, _)| self.caller(work.node, tree) == self.caller);
        let mut layout_copies = std::mem::take(&mut self.layout_copies);
        match self.attention(next, tree) {
            Some((matmuls, cost)) if matmuls_ns(&matmuls) * (cost - 1.0) < all_ns => {
                let left_ns = matmuls_ns(&matmuls) * (cost - 1.0).max(0.0);
                self.members.iter().for_each(|work| save(work, 1.0 - left_ns / all_ns, true));
                matmuls.iter().filter(|_| cost < 1.0).for_each(|work| save(work, 1.0 - cost, true));
                // A fused kernel reads and writes the attention heads in place, so these copies are
                // saved too.
                layout_copies.retain(|work| self.caller(work.node, tree) == self.caller);
                layout_copies.iter().for_each(|work| save(work, 1.0, true));
                self.follows_attention = true;
            }
            _ if self.are_copies && follows_attention => {
                self.members.iter().for_each(|work| save(work, 1.0, true));
            }
            _ if self.are_copies && next.is_some() && self.members.len() < MIN_LENGTH => {
                layout_copies.clone_from(&self.members);
                self.layout_copies = layout_copies;
            }
            _ => {
                if let Some(fused_ns) = self.fused_ns().filter(|fused_ns| *fused_ns < all_ns) {
                    self.members.iter().for_each(|work| save(work, 1.0 - fused_ns / all_ns, false));
                }
            }
        }
        self.members.clear();
        (self.softmax_ns, self.has_reduction) = (0, false);
    }

    /// If the chain is attention: its matmuls, and the fused kernel's time as a multiple of theirs.
    fn attention(
        &mut self,
        next: Option<ChainWork>,
        tree: &CallTree,
    ) -> Option<([ChainWork; 2], f64)> {
        let (before, math) = self.matmul.filter(|_| self.softmax_ns > 0)?;
        let matmuls = [before, next?];
        // In attention, both matmuls and the softmax each move the scores once, so their times are
        // similar. That is not so around the softmax of a classifier or a router.
        let [a, b] = matmuls.map(|work| work.duration_ns);
        let have_similar_times = a.max(b) / 4 <= a.min(b) && a.min(b) / 8 <= self.softmax_ns;
        let are_from_same_function = matmuls.iter().all(|work| {
            self.caller(work.node, tree).fuses_with(self.caller)
                && !callers::is_linear_layer(work.node, tree)
        });
        let cost = match math {
            // What faster matmuls would save is counted under `slow_matmul`.
            Some(Math::Fp32 | Math::Fp64) => 1.0,
            // PyTorch's fused FP32 kernel is more exact than TF32, and slower.
            Some(Math::Tf32) => 2.3,
            // The backward pass has four matmuls, and only these two are seen.
            _ if self.caller.is_backward => 0.0,
            _ => 0.4,
        };
        (have_similar_times && are_from_same_function).then_some((matmuls, cost))
    }

    fn fused_ns(&self) -> Option<f64> {
        // Repeated launches count as one operator in two cases: `foreach` kernels, and a loop that
        // launches nothing else.
        let first = self.members.first()?;
        let is_same_operator = |a: &ChainWork, b: &ChainWork| {
            (a.name, a.node) == (b.name, b.node)
                && (self.is_foreach || (a.name, a.node) == (first.name, first.node))
        };
        let operators = self.members.chunk_by(is_same_operator);
        let times = operators.map(|works| total(works.iter().map(|work| work.duration_ns)));
        let (count, longest_ns) = times.fold((0, 0), |(count, most), ns| (count + 1, ns.max(most)));
        let factor = match (self.is_foreach, self.has_reduction) {
            (true, _) => FUSED_OPTIMIZER,
            (false, true) => FUSED_REDUCTION,
            (false, false) => 1.0,
        };
        (count >= MIN_LENGTH).then_some(longest_ns as f64 * factor)
    }
}

fn matmuls_ns(matmuls: &[ChainWork; 2]) -> f64 {
    matmuls.iter().map(|work| work.duration_ns as f64).sum()
}
