//! The texts of the findings in which the GPU is busy, but with work that could take less time.

use super::{FindingText, NAME_WIDTH, quoted, time};
use crate::blame::Weights;
use crate::call_tree::Node;
use crate::findings::assess::Assessment;
use crate::findings::kernels::Fault;
use crate::findings::{Category, FindingKind, Inputs, callers, locate};
use crate::units::{bandwidth, bytes, counted, percent, ratio, total};
use crate::{CopyRow, KernelClass, Report, short_name};

pub(super) fn low_occupancy(inputs: &Inputs) -> FindingText {
    FindingText::new(
        "Low occupancy: kernels leave much of the GPU unused",
        occupancy(inputs.report),
        "Launch more blocks, ease the limit, or run other work beside them on another stream. \
         --view occupancy lists them.",
    )
    .at(&locate::innermost(FindingKind::LowOccupancy, inputs), inputs)
}

fn occupancy(report: &Report) -> String {
    let Some(worst) = report.occupancy.first() else { return String::new() };
    let name = short_name(&worst.name, NAME_WIDTH);
    let mut text = format!("Above all `{name}` ({})", time(worst.unused_ns));
    match (worst.multiprocessors, worst.occupancy.zip(worst.limiter)) {
        (Some(sms), _) if worst.blocks <= u64::from(sms / 2) => {
            text += &format!(
                ", which launches {} on {sms} SMs",
                counted(worst.blocks, "block", "blocks")
            );
        }
        (_, Some((occupancy, limiter))) => {
            let limiter = limiter.replace('_', " ");
            text += &format!(", whose occupancy is {}, limited by {limiter}", percent(occupancy));
        }
        _ => {}
    }
    text + "."
}

pub(super) fn slow_matmul(it: &Assessment, inputs: &Inputs) -> FindingText {
    let Some((fault, kernel)) = inputs.gpus[it.gpu].matmuls.worst() else {
        return FindingText::default();
    };
    let name = short_name(inputs.kernels.name(kernel), 72);
    let (headline, why, next_step) = match fault {
        Fault::NoTf32 if inputs.kernels.traits(kernel).class == KernelClass::Convolution => (
            "Slow convolutions: FP32 runs without the tensor cores",
            "multiplies with the ordinary FP32 units",
            "If 10 bits of mantissa are enough, let cuDNN use TF32: \
             torch.backends.cudnn.allow_tf32 = True. BF16 (torch.autocast) gains more still."
                .into(),
        ),
        Fault::NoTf32 => (
            "Slow matmuls: FP32 runs without the tensor cores",
            "multiplies with the ordinary FP32 units",
            "If 10 bits of mantissa are enough, allow TF32: \
             torch.set_float32_matmul_precision(\"high\"), or CUBLAS_TF32_TENSOR_OP_MATH. BF16 \
             (torch.autocast) gains more still."
                .into(),
        ),
        Fault::NoHalf => (
            "Slow matmuls: FP32 runs without the tensor cores",
            "multiplies with the ordinary FP32 units",
            "This card's tensor cores take FP16: use mixed precision (torch.autocast), if that is \
             exact enough."
                .into(),
        ),
        Fault::Misaligned(multiple) => (
            "Slow matmuls: a misaligned size forces a slow kernel",
            "is the fallback for rows that are not aligned to 16 bytes",
            format!(
                "Pad the odd size, such as a vocabulary or a hidden width, to a multiple of \
                 {multiple}, or better of 64. Recorded with --torch, --view shapes has the sizes."
            ),
        ),
    };
    let evidence = format!(
        "The worst is `{name}`, which {why}. The gain is estimated from the kernels' names and lengths."
    );
    FindingText::new(headline, evidence, next_step).at(&locate::heaviest(it.kind, inputs), inputs)
}

pub(super) fn unfused(inputs: &Inputs) -> FindingText {
    let sum = |category| total(inputs.stack_times.of(category).iter().map(|it| it.1));
    let stacks = inputs.stack_times.of(Category::Wasted(FindingKind::Unfused));
    let node = stacks.first().map(|(node, _)| *node).unwrap_or_default();
    let by_function = |stacks: &[(Node, i64)]| {
        Weights::from_iter(stacks.iter().map(|it| (callers::function(it.0, inputs.tree), it.1)))
            .ranked()
    };
    let functions = by_function(&stacks);
    let attention = by_function(&inputs.stack_times.of(Category::Attention));
    let is_attention = functions.first().is_some_and(|(worst, time_ns)| {
        attention.iter().any(|it| it.0 == *worst && it.1 > time_ns / 2)
    });

    let mut names = functions.iter().map(|((_, name), _)| name.as_ref().map(quoted));
    let subject = names.next().flatten().unwrap_or("The program".into());
    let (headline, mut evidence, next_step) = if is_attention {
        (
            "Unfused attention: its scores go through memory",
            format!("{subject} runs a matmul, a softmax and a matmul as separate kernels."),
            "Call torch.nn.functional.scaled_dot_product_attention, or another fused attention, in \
             FP16 or BF16.",
        )
    } else {
        (
            "Unfused kernels: each passes over memory, where one could do",
            format!("{subject} runs chains of three or more memory-bound kernels."),
            if callers::is_optimizer(node, inputs.tree) {
                "Give the optimizer fused=True."
            } else {
                "Fuse them: compile the function (torch.compile, cupy.fuse), or call an operator \
                 that does it all, such as gelu or rms_norm."
            },
        )
    };
    let rest = Vec::from_iter(names.map(|name| name.unwrap_or("work that has no stack".into())));
    if !rest.is_empty() {
        evidence += &format!(" The gain includes the chains of {}.", rest.join(" and "));
    }
    let others = ratio(sum(Category::OtherChains), inputs.summary.span_ns);
    if others >= 0.03 {
        evidence +=
            &format!(" Fusing other functions' chains would save up to {} more.", percent(others));
    }
    FindingText::new(headline, evidence, next_step)
        .at(&locate::heaviest(FindingKind::Unfused, inputs), inputs)
}

pub(super) fn transfer_bound(it: &Assessment, inputs: &Inputs) -> FindingText {
    let own = &inputs.summary.gpus[it.gpu];
    let mut evidence = format!(
        "Copies run with no kernel beside them for {} of the time",
        percent(own.share(it.kind))
    );
    let is_bulk = |row: &&CopyRow| {
        row.operation == "copy"
            && row.direction != Some("DtoD")
            && ![row.source, row.destination].contains(&Some("pageable"))
    };
    if let Some(row) = inputs.report.copies.iter().filter(is_bulk).max_by_key(|row| row.total_ns) {
        let (size, direction) = (bytes(row.total_bytes as f64), row.direction.unwrap_or_default());
        evidence += &format!(", above all {size} {direction}");
        evidence.extend(row.bytes_per_second.map(|speed| format!(" at {}", bandwidth(speed))));
    }
    let next_step = if own.can_overlap(it.kind) {
        "Copy the next data on a second stream while the GPU computes, or move less: keep the \
         data on the GPU, or send a smaller type."
            .into()
    } else {
        format!(
            "Move less: keep the data on the GPU, or send a smaller type. The gain is for no copies \
             at all. A second stream would hide only {} of them.",
            time(own.compute_ns)
        )
    };
    FindingText::new("Transfer-bound: the GPU waits for copies", evidence + ".", next_step)
        .at(&locate::innermost(it.kind, inputs), inputs)
}

pub(super) fn page_faults(inputs: &Inputs) -> FindingText {
    let rows =
        |operation| inputs.report.copies.iter().filter(move |row| row.operation == operation);
    let mut evidence = format!(
        "Unified memory moved {} in {}",
        bytes(total(rows("migration").map(|row| row.total_bytes)) as f64),
        counted(total(rows("migration").map(|row| row.count)), "migration", "migrations"),
    );
    let faults = total(rows("fault").map(|row| row.count));
    if faults > 0 {
        evidence += &format!(", after {}", counted(faults, "fault", "faults"));
    }
    FindingText::new(
        "Page faults: unified memory migrates on demand",
        evidence + ".",
        "Prefetch it before use (cudaMemPrefetchAsync), keep it on one side, or allocate it on the \
         GPU and copy. --view copies lists the migrations.",
    )
    .at(&locate::innermost(FindingKind::PageFaults, inputs), inputs)
}
