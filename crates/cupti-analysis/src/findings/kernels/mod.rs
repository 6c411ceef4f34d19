//! Estimates the time that better kernels would save: fused ones, or faster matmuls.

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
    /// Whether the launch is part of an attention that runs as separate kernels.
    pub is_attention: bool,
}
