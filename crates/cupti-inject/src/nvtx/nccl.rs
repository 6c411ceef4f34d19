//! Reads NCCL's calls from the ranges of its domain, and reports them to the session.

use std::sync::LazyLock;

use cupti_records::{CollectiveCall, Name};
use cupti_safe::hub::nccl::{self, Function, Membership, Operation};

use super::event::{Event, Fields};

pub(super) const DOMAIN: &str = "NCCL";

// The names of the payloads' fields.
const COMMUNICATOR: &str = "NCCL communicator ID";
const PARENT: &str = "Parent NCCL communicator ID";
/// Before NCCL 2.25, sends, receives and broadcasts used the second name.
const BYTES: [&str; 2] = ["Message size [bytes]", "Bytes"];

/// NCCL's functions without their prefix, and the names of their operations.
static OPERATIONS: LazyLock<[(&str, Name); 10]> = LazyLock::new(|| {
    [
        ("AllReduce", "allreduce"),
        ("AllGather", "allgather"),
        ("ReduceScatter", "reducescatter"),
        ("Broadcast", "broadcast"),
        ("Reduce", "reduce"),
        ("AlltoAll", "alltoall"),
        ("Gather", "gather"),
        ("Scatter", "scatter"),
        ("Send", CollectiveCall::SEND),
        ("Recv", CollectiveCall::RECEIVE),
    ]
    .map(|(function, operation)| (function, operation.into()))
});

/// Handles the start of an NCCL range. Returns whether its function creates a communicator.
pub(super) fn enter(event: &Event, paused: bool) -> bool {
    let name = event.text.strip_prefix("nccl").unwrap_or_default();
    let function = match name {
        "GroupStart" => Function::GroupStart,
        "GroupEnd" => Function::GroupEnd,
        _ => operation(name, &event.fields).map_or(Function::Other, Function::Operation),
    };
    nccl::enter(function, paused);
    let creating_functions = ["CommInit", "CommSplit", "CommShrink", "CommGrow"];
    creating_functions.iter().any(|start| name.starts_with(start))
}

/// Handles the end of an NCCL range. If its function created a communicator, `fields` describe
/// that.
pub(super) fn leave(made_communicator: bool, fields: &Fields) {
    nccl::leave();
    // A split that leaves this rank out has no payload.
    let Some(hash) = fields.number(COMMUNICATOR).filter(|_| made_communicator) else { return };
    let mut it = Membership::default();
    it.communicator = Some(hash).filter(|hash| *hash != 0);
    it.size = fields.number("No. of ranks").or_else(|| fields.number("No. of devices"));
    (it.rank, it.device) = (fields.number("Rank"), fields.number("CUDA device"));
    it.split = fields.number(PARENT).map(|parent| (parent, fields.number("Key").unwrap_or(0)));
    if fields.number::<u32>("num_exclude").is_some() {
        // The payload of `ncclCommShrink` has the size and rank of the old communicator.
        (it.size, it.rank) = (None, None);
    }
    nccl::join(it);
}

fn operation(function: &str, fields: &Fields) -> Option<Operation> {
    let function = function.strip_suffix("Config").unwrap_or(function);
    let mut it = Operation::default();
    it.name = OPERATIONS.iter().find(|(known, _)| *known == function)?.1.clone();
    it.bytes = BYTES.iter().find_map(|name| fields.number(name))?;
    it.communicator = fields.number(COMMUNICATOR).filter(|hash| *hash != 0);
    (it.peer, it.root) = (fields.number("Peer rank"), fields.number("Root"));
    it.reduction = fields.text("Reduction operation");
    Some(it)
}
