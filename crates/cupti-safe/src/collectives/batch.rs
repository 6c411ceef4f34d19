//! The calls on one communicator that NCCL launches together, as one kernel.

use cupti_records::{Collective, CollectiveCall};

/// The operations that NCCL runs with its kernel for sends and receives.
const TRANSFERS: [&str; 5] =
    [CollectiveCall::SEND, CollectiveCall::RECEIVE, "alltoall", "gather", "scatter"];

#[derive(Clone, Debug)]
pub(super) struct Batch {
    pub communicator: Option<u64>,
    pub calls: Vec<CollectiveCall>,
}

impl Batch {
    /// Whether NCCL has nothing to exchange, and so launches no kernel.
    pub fn is_local(&self) -> bool {
        self.calls.iter().all(|call| call.bytes == 0 || call.group_size == Some(1))
    }

    /// Whether its kernel is the one for sends and receives.
    pub fn is_transfer(&self) -> bool {
        self.calls.iter().all(|call| TRANSFERS.contains(&call.operation.as_str()))
    }

    /// What its kernel does.
    pub fn describe(&self) -> Option<Collective> {
        let bytes = |counts: &dyn Fn(&CollectiveCall) -> bool| {
            let calls = self.calls.iter().filter(|call| counts(call));
            calls.map(|call| call.bytes).fold(0, u64::saturating_add)
        };
        let collective = self.calls.iter().find(|call| call.peer.is_none() && call.bytes > 0);
        let first = collective.or(self.calls.first())?;
        let mut it = Collective::new(&first.operation);
        (it.group, it.batch) = (first.group.clone(), Some(first.batch));
        (it.group_size, it.group_rank) = (first.group_size, first.group_rank);
        if collective.is_some() || self.calls.len() == 1 {
            (it.sequence, it.peer, it.root) = (first.sequence, first.peer, first.root);
            it.bytes = Some(bytes(&|call| call.operation == first.operation));
        } else {
            it.operation = Collective::SENDS_AND_RECEIVES.into();
            let sent = bytes(&|call| call.operation == CollectiveCall::SEND);
            it.bytes = Some(sent.max(bytes(&|call| call.operation != CollectiveCall::SEND)));
        }
        Some(it)
    }
}
