//! Reads the details of NCCL collectives, which different versions of PyTorch put in different
//! places.
//!
//! Recent versions put them on the kernel's event. Older versions put them on the operator around
//! the launch. There they are read as attributes of the operator's range, which the linker passes
//! down to the kernel.

use std::sync::Arc;

use cupti_records::{Attributes, Collective, Name, Record, Value};

pub const OPERATION: &str = "Collective name";
pub const DATA_TYPE: &str = "dtype";
pub const INPUT_ELEMENTS: &str = "In msg nelems";
pub const OUTPUT_ELEMENTS: &str = "Out msg nelems";
const GROUP: &str = "Process Group Name";
const GROUP_RANKS: &str = "Process Group Ranks";
const GROUP_SIZE: &str = "Group size";
const SEQUENCE: &str = "Seq";
/// The ranks in the job that a send goes to and that a receive comes from.
const PEERS: [&str; 2] = ["Dst Rank", "Src Rank"];
// Only cuscope's own timelines have these.
const GROUP_RANK: &str = "group rank";
const BYTES: &str = "message bytes";
const PEER: &str = "peer";
const ROOT: &str = "root";

/// The keys of the details, as PyTorch spells them.
pub const KEYS: [&str; 14] = [
    OPERATION,
    DATA_TYPE,
    INPUT_ELEMENTS,
    OUTPUT_ELEMENTS,
    GROUP,
    GROUP_RANKS,
    GROUP_SIZE,
    SEQUENCE,
    PEERS[0],
    PEERS[1],
    GROUP_RANK,
    BYTES,
    PEER,
    ROOT,
];

pub fn describe(details: &Attributes) -> Option<Arc<Collective>> {
    let text = |key| match details.get(key)? {
        Value::Text(text) => Some(text.clone()),
        other => Some(Name::from(other.to_string())),
    };
    let number = |key| details.get(key)?.to_string().parse::<u64>().ok();
    let mut it = Collective::new(text(OPERATION)?);
    (it.group, it.group_ranks, it.data_type) = (text(GROUP), text(GROUP_RANKS), text(DATA_TYPE));
    (it.input_elements, it.output_elements) = (number(INPUT_ELEMENTS), number(OUTPUT_ELEMENTS));
    let rank = |key| number(key).and_then(|rank| u32::try_from(rank).ok());
    (it.group_size, it.group_rank, it.root) = (rank(GROUP_SIZE), rank(GROUP_RANK), rank(ROOT));
    (it.sequence, it.bytes) = (number(SEQUENCE), number(BYTES));
    it.peer = rank(PEER).or_else(|| {
        let peer = PEERS.into_iter().find_map(rank)?;
        let list = it.group_ranks.as_ref().filter(|list| !list.contains("..."))?;
        let mut ranks = list.trim_matches(['[', ']']).split(',');
        ranks.position(|rank| rank.trim().parse() == Ok(peer))?.try_into().ok()
    });
    Some(Arc::new(it))
}

/// Gives a linked NCCL kernel the details of its operator, if it has none of its own.
pub fn inherit(record: &mut Record) {
    if let Record::Kernel(kernel) = record
        && kernel.collective.is_none()
        && !kernel.work.origin.attributes.is_empty()
        && kernel.name.contains("nccl")
    {
        kernel.collective = describe(&kernel.work.origin.attributes);
    }
}
