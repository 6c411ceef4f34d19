//! Describes each communication kernel, and gives it the key that it shares with its partners on
//! other ranks.

use std::collections::BTreeMap;

use cupti_records::{Collective, CollectiveCall, Kernel, Name, ProcessId, Record};
use foldhash::HashMap;

use super::Communicators;
use super::nccl::{self, Pattern};
use crate::groups::{Groups, others};

/// The most sends and receives whose kernels have not arrived yet. Beyond this, a process's oldest
/// are dropped.
const MAX_WAITING_CALLS: usize = 1 << 20;

/// Equal on all the ranks of one collective, and on both ends of one transfer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Key {
    /// The index of the group.
    pub series: usize,
    /// For a transfer, the sender and the receiver.
    pub ends: Option<(ProcessId, ProcessId)>,
    pub sequence: u64,
}

/// One rank's part in a collective or a transfer.
#[derive(Clone, Debug)]
pub(crate) struct Part {
    /// The index of the operation that the kernel is named for.
    pub function: usize,
    pub operation: Name,
    /// Whether the trace states the operation, so that it is not just taken from the kernel's name.
    pub is_stated: bool,
    pub pattern: Pattern,
    pub group: Option<Name>,
    /// The index of the group.
    pub series: Option<usize>,
    pub key: Option<Key>,
    /// Whether NCCL's calls were recorded, so that all the partners have the key too.
    pub is_recorded: bool,
    /// How many of the trace's processes take part, if the communicator is known.
    pub present: Option<usize>,
    pub size: Option<u32>,
    pub bytes: Option<u64>,
    /// For a send or receive of an imported trace, the peer's global rank.
    pub peer: Option<u32>,
}

/// A send or a receive whose kernel has not come yet.
#[derive(Clone, Copy, Debug)]
struct Transfer {
    is_send: bool,
    peer: u32,
    sequence: u64,
    bytes: u64,
}

/// The global ranks of a group's members, if the trace lists them all.
type Listed = Option<Vec<u32>>;

#[derive(Debug, Default)]
pub(crate) struct Keys {
    communicators: Communicators,
    /// By a kernel's name, the index of the operation that it is named for.
    by_kernel: Groups<Name, Option<usize>>,
    functions: Groups<Name, ()>,
    /// Each group's global ranks, by the group's name and the text of its rank list.
    series: Groups<(Name, Option<Name>), Option<Listed>>,
    /// By process and batch.
    transfers: HashMap<ProcessId, BTreeMap<u64, Vec<Transfer>>>,
    waiting_calls: usize,
}

impl Keys {
    /// Takes a communicator or a collective call.
    pub fn observe(&mut self, record: &Record) {
        match record {
            Record::Communicator(it) => self.communicators.observe(it),
            Record::CollectiveCall(call) => {
                let Some((peer, sequence)) = call.peer.zip(call.sequence) else { return };
                let (is_send, bytes) = (call.operation == CollectiveCall::SEND, call.bytes);
                let batches = self.transfers.entry(call.process).or_default();
                batches.entry(call.batch).or_default().push(Transfer {
                    is_send,
                    peer,
                    sequence,
                    bytes,
                });
                self.waiting_calls += 1;
                if self.waiting_calls > MAX_WAITING_CALLS {
                    self.waiting_calls -= batches.pop_first().map_or(0, |(_, calls)| calls.len());
                }
            }
            _ => {}
        }
    }

    /// The global ranks of the group at index `series`, if the trace lists them all.
    pub fn ranks(&self, series: usize) -> Option<&[u32]> {
        self.series[series].as_ref()?.as_deref()
    }

    /// The kernel's parts: one, or one for each of its sends and receives.
    pub fn of(&mut self, kernel: &Kernel) -> Vec<Part> {
        let function = *self
            .by_kernel
            .group(&kernel.name, others)
            .get_or_insert_with(|| self.functions.index_of(&nccl::operation(&kernel.name), others));
        let named_for = self.functions.key(function).clone();
        let unknown = Collective::default();
        let details = kernel.collective.as_deref().unwrap_or(&unknown);
        let is_stated = !details.operation.is_empty();
        let operation = if is_stated { details.operation.clone() } else { named_for.clone() };
        let (group, is_recorded) = (details.group.clone(), details.batch.is_some());
        let series = group.clone().filter(|_| !self.series.is_full()).map(|name| {
            let index =
                self.series.index_of(&(name, details.group_ranks.clone()), || (others(), None));
            self.series[index].get_or_insert_with(|| nccl::members(details));
            index
        });
        let communicator = group.as_ref().filter(|_| is_recorded);
        let size = details.group_size.or_else(|| self.communicators.size(communicator?));
        let present = communicator.map(|name| self.communicators.processes(name).len());
        let pattern = Pattern::of(&operation, &named_for);
        let sequence = details.sequence.filter(|_| pattern != Pattern::Transfer);
        let part = Part {
            function,
            bytes: nccl::bytes(details, size),
            operation,
            is_stated,
            pattern,
            key: series.zip(sequence).map(|(series, sequence)| Key {
                series,
                ends: None,
                sequence,
            }),
            is_recorded,
            present: present.filter(|count| *count > 0 && sequence.is_some()),
            size,
            peer: series.and_then(|it| self.ranks(it)?.get(details.peer? as usize).copied()),
            group,
            series,
        };
        let process = kernel.work.process;
        let transfers = details.batch.and_then(|it| self.transfers.get_mut(&process)?.remove(&it));
        self.waiting_calls -= transfers.as_ref().map_or(0, Vec::len);
        let transfers = transfers.filter(|_| pattern == Pattern::Transfer).unwrap_or_default();
        let parts = transfers.into_iter().filter_map(|it| self.transfer(it, process, &part));
        Some(Vec::from_iter(parts)).filter(|it| !it.is_empty()).unwrap_or_else(|| vec![part])
    }

    /// The part that `process` has in a transfer with another.
    fn transfer(&mut self, transfer: Transfer, process: ProcessId, whole: &Part) -> Option<Part> {
        let Transfer { is_send, peer, sequence, bytes } = transfer;
        let peer = self.communicators.process_at(whole.group.as_ref()?, peer);
        let ends = peer.map(|peer| if is_send { (process, peer) } else { (peer, process) });
        let operation = if is_send { CollectiveCall::SEND } else { CollectiveCall::RECEIVE };
        (peer != Some(process)).then_some(Part {
            operation: operation.into(),
            // If the trace lacks the peer, the transfer gets a key that no other rank shares.
            key: Some(Key {
                series: whole.series?,
                ends: ends.or(Some((process, process))),
                sequence,
            }),
            present: Some(1 + usize::from(peer.is_some())),
            bytes: Some(bytes),
            ..whole.clone()
        })
    }
}
