//! NCCL communication: communicators, the calls made on them, and the collective that a kernel
//! runs.

use crate::{Name, Origin, ProcessId};

/// A process's membership of one NCCL communicator.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Communicator {
    /// The process.
    pub process: ProcessId,
    /// NCCL's hash of the communicator in hexadecimal, which is the same on all of its ranks.
    pub name: Name,
    /// How many ranks it has. NCCL does not report this for a communicator that was split from
    /// another.
    pub size: Option<u32>,
    /// This process's rank in the communicator. NCCL does not report this after a split either.
    pub rank: Option<u32>,
    /// The ordinal of the device that takes part.
    pub device: Option<u32>,
    /// The communicator that it was split from.
    pub parent: Option<Name>,
    /// The key of that split. Ranks are in order of their keys, and then of their ranks in the parent.
    pub split_key: Option<i32>,
}

impl Communicator {
    /// A communicator of which only the name is known.
    pub fn new(process: ProcessId, name: impl Into<Name>) -> Self {
        let (size, rank, device, parent, split_key) = Default::default();
        Self { process, name: name.into(), size, rank, device, parent, split_key }
    }
}

/// One collective, send or receive that a rank issued, whether or not it ever finished.
///
/// A call that is captured in a CUDA graph gets no record at capture. It gets one at each replay of
/// the graph.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct CollectiveCall {
    /// The process that issued it.
    pub process: ProcessId,
    /// When the call, or the launch of its graph, began.
    pub time_ns: i64,
    /// NCCL's function in lower case, such as `allreduce` or `send`.
    pub operation: Name,
    /// The [`Communicator::name`]. NCCL gives it from 2.25 on.
    pub group: Option<Name>,
    /// How many ranks the communicator has.
    pub group_size: Option<u32>,
    /// This process's rank in it.
    pub group_rank: Option<u32>,
    /// The call's index among the communicator's collectives, from 0. A send or a receive is
    /// numbered among those with the same peer and direction. A call of 0 bytes gets no number.
    pub sequence: Option<u64>,
    /// The call's element count times the element size. Where each rank has one part of a larger
    /// buffer, as in an all-gather, this is the size of one part.
    pub bytes: u64,
    /// The rank in the communicator that a send goes to or a receive comes from.
    pub peer: Option<u32>,
    /// The root rank of a broadcast, reduce, gather or scatter, in the communicator's numbering.
    pub root: Option<u32>,
    /// The reduction operator, such as `Sum`.
    pub reduction: Option<Name>,
    /// Equal to the [`Collective::batch`] of the kernel that ran it, within one process.
    pub batch: u64,
    /// The launch of that kernel or graph, and the stack of this call.
    pub origin: Origin,
}

impl CollectiveCall {
    /// The [`operation`](Self::operation) of a send.
    pub const SEND: &str = "send";
    /// The [`operation`](Self::operation) of a receive.
    pub const RECEIVE: &str = "recv";

    /// A call on an unknown communicator.
    pub fn new(process: ProcessId, time_ns: i64, operation: impl Into<Name>, bytes: u64) -> Self {
        let (group, group_size, group_rank, sequence, peer, root, reduction, batch, origin) =
            Default::default();
        Self {
            process,
            time_ns,
            operation: operation.into(),
            group,
            group_size,
            group_rank,
            sequence,
            bytes,
            peer,
            root,
            reduction,
            batch,
            origin,
        }
    }
}

/// The collective operation that a communication kernel runs, and its process group.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Collective {
    /// The operation, such as `allreduce`.
    pub operation: Name,
    /// The process group's name, or the [`Communicator::name`].
    pub group: Option<Name>,
    /// The ranks in the group, as the source lists them.
    pub group_ranks: Option<Name>,
    /// How many ranks take part.
    pub group_size: Option<u32>,
    /// The element type.
    pub data_type: Option<Name>,
    /// The number of input elements on this rank.
    pub input_elements: Option<u64>,
    /// The number of output elements on this rank.
    pub output_elements: Option<u64>,
    /// This process's rank in the group.
    pub group_rank: Option<u32>,
    /// The [`CollectiveCall::sequence`] of its first collective, or of its only send or receive.
    pub sequence: Option<u64>,
    /// The sum of the [`bytes`](CollectiveCall::bytes) of the calls that the kernel runs. For a
    /// kernel with both sends and receives, it is the sum in the direction that moves more.
    pub bytes: Option<u64>,
    /// The peer's rank in the group, if the kernel runs a single send or receive.
    pub peer: Option<u32>,
    /// The root rank of the kernel's first collective.
    pub root: Option<u32>,
    /// Equal to the [`CollectiveCall::batch`] of each call that the kernel runs. NCCL can run a
    /// group of calls as one kernel.
    pub batch: Option<u64>,
}

impl Collective {
    /// The [`operation`](Self::operation) of a kernel that runs several sends and receives.
    pub const SENDS_AND_RECEIVES: &str = "sendrecv";

    /// A collective of which only the operation is known.
    pub fn new(operation: impl Into<Name>) -> Self {
        Self { operation: operation.into(), ..Self::default() }
    }
}
