//! Reads the facts about a collective from NCCL's kernel names and PyTorch's metadata.

use cupti_records::{Collective, Name, Range};

use crate::short_name;

/// The operation of a kernel such as `ncclDevKernel_AllReduce_Sum_f32_RING_LL`.
pub(crate) fn operation(kernel: &str) -> Name {
    let name = short_name(kernel, 60);
    let operation = name.strip_prefix("nccl").and_then(|rest| rest.split('_').nth(1));
    operation.map_or(name.as_str().into(), |operation| operation.to_lowercase().into())
}

/// Whether `range` belongs to an NCCL function that creates a communicator, and never closed. A
/// tracer without NVTX's payload extension never sees these ranges close.
pub(crate) fn is_set_up(range: &Range) -> bool {
    !range.closed
        && range.domain.as_deref() == Some("NCCL")
        && ["ncclCommInit", "ncclCommSplit", "ncclCommShrink"]
            .iter()
            .any(|it| range.name.starts_with(it))
}

/// Who waits for whom in an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pattern {
    /// No rank can finish before all have begun, as in an all-reduce.
    AllWait,
    /// A rank that only sends may finish before the others begin, as the root of a broadcast does.
    Rooted,
    /// Sends and receives.
    Transfer,
}

impl Pattern {
    /// The pattern of `operation`. `named_for` is the operation in the kernel's name, which may be
    /// a different one.
    pub fn of(operation: &str, named_for: &str) -> Self {
        let is = |names: &[&str]| names.iter().any(|name| begins_with(operation, name));
        if is(&["alltoall", "reducescatter"]) {
            Self::AllWait
        } else if is(&["broadcast", "reduce", "gather", "scatter"]) {
            Self::Rooted
        } else if is(&["send", "recv"]) || named_for == Collective::SENDS_AND_RECEIVES {
            Self::Transfer
        } else {
            Self::AllWait
        }
    }
}

/// Whether `operation` begins with `name`, in any case and with any underscores.
fn begins_with(operation: &str, name: &str) -> bool {
    let mut letters = operation.bytes().filter(|letter| *letter != b'_');
    name.bytes().all(|wanted| letters.next().is_some_and(|it| it.eq_ignore_ascii_case(&wanted)))
}

/// The ranks of a list such as `[0, 1]`. PyTorch cuts long lists short, and those give `None`.
pub(crate) fn members(collective: &Collective) -> Option<Vec<u32>> {
    let list = collective.group_ranks.as_ref()?.trim_matches(['[', ']']);
    list.split(',').map(|rank| rank.trim().parse().ok()).collect()
}

/// The larger of a rank's input and output in bytes. `ranks` is the size of the group.
pub(crate) fn bytes(collective: &Collective, ranks: Option<u32>) -> Option<u64> {
    if let Some(bytes) = collective.bytes {
        // For these operations, NCCL's count is only one rank's part.
        let has_parts = ["allgather", "reducescatter", "alltoall", "gather", "scatter"];
        let has_parts = has_parts.contains(&collective.operation.as_str());
        return bytes.checked_mul(if has_parts { ranks?.into() } else { 1 });
    }
    let data_type = collective.data_type.as_ref()?.to_lowercase();
    let element_bytes = match data_type.trim_start_matches("c10::") {
        "bool" | "byte" | "char" | "signed char" | "unsigned char" | "int8" | "uint8" => 1,
        narrow if narrow.starts_with("float8") => 1,
        "half" | "float16" | "bfloat16" | "short" | "int16" | "uint16" => 2,
        "float" | "float32" | "int" | "int32" | "uint32" | "complexhalf" => 4,
        "double" | "float64" | "long" | "long int" | "int64" | "uint64" | "complexfloat" => 8,
        "complexdouble" => 16,
        _ => return None,
    };
    collective.input_elements.max(collective.output_elements)?.checked_mul(element_bytes)
}

/// The ratio of bus bandwidth to algorithm bandwidth: how many times each byte crosses a rank's
/// link.
pub(crate) fn bus_factor(operation: &str, ranks: u32) -> Option<f64> {
    if ["send", "recv"].iter().any(|name| begins_with(operation, name)) {
        return Some(1.0);
    }
    let others = f64::from(ranks.checked_sub(1)?) / f64::from(ranks);
    let factors = [
        ("allreduce", 2.0 * others),
        ("allgather", others),
        ("reducescatter", others),
        ("alltoall", others),
        ("gather", others),
        ("scatter", others),
        ("broadcast", 1.0),
        ("reduce", 1.0),
    ];
    factors.into_iter().find(|(name, _)| begins_with(operation, name)).map(|(_, factor)| factor)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn old_and_new_kernel_names_give_the_operation() {
        assert_eq!(
            operation("ncclKernel_SendRecv_RING_SIMPLE_Sum_int8_t(ncclWorkElem)"),
            "sendrecv"
        );
        assert_eq!(operation("ncclDevKernel_AllReduce_Sum_f32_RING_LL"), "allreduce");
        assert_eq!(operation("void vllm::cross_device_reduce(int)"), "cross_device_reduce");
    }

    #[test]
    fn bus_factors_follow_the_algorithm() {
        let factors =
            ["allreduce", "_reduce_scatter_base", "broadcast", "wait"].map(|it| bus_factor(it, 4));
        assert_eq!(factors, [Some(1.5), Some(0.75), Some(1.0), None]);
    }
}
