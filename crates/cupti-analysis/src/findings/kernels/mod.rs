//! The time that kernels would save if they were better ones.

mod chains;
mod matmuls;

pub(crate) use self::chains::{ChainWork, Chains, MIN_MEMBER_NS};
pub(crate) use self::matmuls::{Fault, Matmuls};
use super::FindingKind;
use crate::call_tree::Node;

/// What one launch would save.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Saving {
    pub kind: FindingKind,
    /// Its serial number in its GPU's [recent](super::Recent) work.
    pub serial: u64,
    pub node: Node,
    pub saving_ns: i64,
    /// Whether it is a part of attention that is written out.
    pub is_attention: bool,
}
