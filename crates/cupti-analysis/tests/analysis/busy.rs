//! Findings on a GPU that is never idle, and what must not be taken for them.

use cupti_analysis::FindingKind::*;
use cupti_analysis::Report;
use cupti_records::{
    Allocation, Kernel, MemoryKind, MemoryOperation, Span, UnifiedMemory, UnifiedMemoryEvent, Work,
};

use crate::gains::{first, saved, steps};
use crate::program::{MS, Program, START_NS, US};

const GEMM: &str = "nvjet_sm90_tst_256x128_64x4_1x2_h_bz_coopA_TNT";
const SGEMM: &str =
    "sm80_xmma_gemm_f32f32_f32f32_f32_tn_n_tilesize128x128x8_stage3_ffma_aligna4_alignc4";
const SOFTMAX: &str =
    "void at::native::softmax_warp_forward<c10::BFloat16, float, 10, false, false>()";

fn elementwise(functor: &str) -> String {
    format!(
        "void at::native::vectorized_elementwise_kernel<8, at::native::{functor}<c10::BFloat16>>(int)"
    )
}

fn only(name: &str, card: (u32, u32), duration_ns: i64) -> Report {
    steps(|it| (0..10).for_each(|_| _ = it.launch(name, duration_ns))).on_card(card).report()
}

#[test]
fn fp32_gains_what_the_cards_tensor_cores_allow() {
    let [hopper, ada, volta] = [(9, 0), (8, 9), (7, 0)].map(|card| only(SGEMM, card, MS));
    assert!((saved(first(&hopper, SlowMatmul)) - 0.81).abs() < 0.01);
    assert!((saved(first(&ada, SlowMatmul)) - 0.31).abs() < 0.01);
    assert!(hopper.findings[0].next_step.contains("TF32"));
    assert!(!first(&volta, SlowMatmul).next_step.contains("TF32"));
    assert_eq!(only(SGEMM, (6, 1), MS).findings, []);
}

#[test]
fn a_misaligned_size_is_known_by_its_kernel() {
    let report = only("cutlass_75_tensorop_bf16_s1688gemm_bf16_128x128_tn_align1", (9, 0), 5 * MS);
    assert!(first(&report, SlowMatmul).next_step.contains("multiple of 8"));
}

#[test]
fn matmuls_that_tensor_cores_would_not_speed_up_are_no_finding() {
    let fine = [
        GEMM,
        "cutlass_80_tensorop_bf16_s16816gemm_bf16_256x128_64x3_tn_align8",
        "cutlass_80_tensorop_s1688gemm_128x128_16x4_nt_align4",
        "sm90_xmma_gemm_f64f64_f64f64_f64_tn_n_tilesize64x128x16_stage3_tensor16x8x8",
        "void gemv2T_kernel_val<int, int, float, float, float, float, 128, 16, 4, 4, false, false>()",
    ];
    fine.into_iter().for_each(|name| assert_eq!(only(name, (9, 0), MS).findings, [], "{name}"));
    assert!(only(SGEMM, (9, 0), 5 * US).findings.iter().all(|it| it.kind != SlowMatmul));
}

fn chain(it: &mut Program, stack: &str, length: usize, duration_ns: i64) {
    it.at(stack);
    (0..length)
        .for_each(|index| _ = it.launch(&elementwise(&format!("Functor{index}")), duration_ns));
}

#[test]
fn a_chain_saves_all_but_its_longest_kernel_and_one_function_is_one_fix() {
    let report = steps(|it| {
        it.at("model.py:5 forward").launch(GEMM, 3 * MS);
        chain(it, "model.py:6 forward > model.py:20 gelu", 2, MS);
        chain(it, "model.py:6 forward > model.py:21 gelu", 1, MS);
        it.launch(&elementwise("Tanh"), MS);
        it.launch(&elementwise("Add"), MS / 2);
        chain(it, "model.py:7 forward > model.py:30 rotate", 3, MS / 2);
        it.at("model.py:8 forward").launch(GEMM, MS);
    })
    .report();
    let finding = first(&report, Unfused);
    assert_eq!((finding.function.as_deref(), finding.line), (Some("gelu"), Some(21)));
    assert!((saved(finding) - 0.35).abs() < 0.01, "{finding:?}");
    assert!(
        finding.evidence.contains("other functions' chains would save up to 10.0%"),
        "{finding:?}"
    );
}

#[test]
fn functions_that_lose_about_as_much_are_named_together() {
    let program = steps(|it| {
        it.at("model.py:5 forward").launch(GEMM, 3 * MS);
        chain(it, "model.py:20 gelu", 4, MS);
        chain(it, "model.py:30 rotate", 3, MS);
    });
    let report = program.report();
    let finding = first(&report, Unfused);
    assert!(finding.evidence.contains("includes the chains of `rotate`"), "{finding:?}");
    assert!((saved(finding) - 0.5).abs() < 0.01, "{finding:?}");
}

#[test]
fn pairs_loops_and_fused_kernels_are_no_chains() {
    type Body = fn(&mut Program);
    let bodies: [Body; 4] = [
        |it| chain(it, "a.py:1 f", 2, MS),
        |it| (0..9).for_each(|_| chain(it, "a.py:1 f", 2, MS)),
        |it| (0..9).for_each(|_| chain(it, "a.py:1 f", 1, MS)),
        |it| (0..9).for_each(|index| _ = it.launch(&format!("triton_poi_fused_mul_{index}"), MS)),
    ];
    for body in bodies {
        let program = steps(|it| {
            it.launch(GEMM, MS);
            body(it);
        });
        assert_eq!(program.report().findings, []);
    }
}

#[test]
fn a_softmax_between_two_matmuls_is_attention_unless_they_are_linear_layers() {
    let run = |matmul: &str| {
        let program = steps(|it| {
            it.at(matmul).launch(GEMM, MS);
            it.at("model.py:11 attend").launch(SOFTMAX, 3 * MS);
            it.at(matmul).launch(GEMM, MS);
            it.launch("other", 5 * MS);
        });
        program.report()
    };
    let report = run("model.py:10 attend");
    let finding = first(&report, Unfused);
    assert!(finding.next_step.contains("scaled_dot_product_attention") && finding.line == Some(11));
    assert!((saved(finding) - 0.42).abs() < 0.01, "{finding:?}");
    assert!(
        first(&run("model.py:10 attend > model.py:3 product"), Unfused)
            .headline
            .contains("attention")
    );
    assert_eq!(run("model.py:10 attend > lib/torch/nn/modules/linear.py:9 forward").findings, []);
}

#[test]
fn a_kernel_that_waits_for_its_pages_is_found_and_a_prefetch_is_not() {
    let run = |bytes| {
        let mut program = Program::new();
        program.at("solve.py:7 main").launch("solve", 20 * MS);
        for index in 0..100 {
            let start_ns = START_NS + MS + index * 100 * US;
            let span = Span::between(start_ns, start_ns + 20 * US);
            let mut event = UnifiedMemory::new(program.id, span, UnifiedMemoryEvent::HostToDevice);
            event.bytes = bytes;
            program.records.push(event.into());
        }
        program.report()
    };
    let report = run(64 << 10);
    let finding = first(&report, PageFaults);
    assert_eq!((finding.at_stake_ns, finding.line), (9920 * US, Some(7)));
    assert_eq!(run(2 << 20).findings, []);
}

#[test]
fn managed_memory_whose_faults_were_not_traced_gets_a_note() {
    let mut program = Program::new();
    let mut allocation = Allocation::new(program.id, START_NS, MemoryOperation::Allocate, 1 << 30);
    allocation.memory = MemoryKind::Managed;
    program.records.push(allocation.into());
    program.launch("solve", 20 * MS);
    assert!(program.report().notes[0].contains("--enable unified-memory"));
}

#[test]
fn no_findings_names_apart_what_the_trace_cannot_show() {
    let mut program = Program::new();
    let work = Work::new(program.id, Span::between(START_NS, START_NS + MS));
    program.records.push(Kernel::new(work, "bare").into());
    let text = program.report().no_findings().unwrap();
    let (checked, lacking) = text.split_once("cannot show").unwrap();
    assert!(checked.contains("host gaps") && !checked.contains("syncs"), "{text}");
    assert!(lacking.contains("blocking syncs") && lacking.contains("low occupancy"), "{text}");
}

#[test]
fn fusing_saves_launches_too_so_a_slow_host_is_no_limit() {
    let program = steps(|it| {
        it.at("model.py:20 norm");
        for index in 0..10 {
            it.sleep(50 * US);
            it.launch(&elementwise(&format!("Functor{index}")), 50 * US);
        }
        it.at("model.py:5 forward").launch(GEMM, 50 * US);
    });
    assert!(saved(first(&program.report(), Unfused)) > 0.7);
}

#[test]
fn fused_attention_needs_no_copies_of_its_heads() {
    let copy =
        "void at::native::elementwise_kernel<128, 4, at::native::direct_copy_kernel_cuda>(int)";
    let program = steps(|it| {
        it.at("model.py:10 attend");
        [copy, GEMM, SOFTMAX, GEMM, copy].into_iter().for_each(|name| _ = it.launch(name, MS));
        it.launch("other", 5 * MS);
    });
    assert!((saved(first(&program.report(), Unfused)) - 0.42).abs() < 0.01);
}

#[test]
fn a_chain_goes_on_through_the_users_helpers() {
    let program = steps(|it| {
        it.at("solve.py:5 main > lib/blas.py:1 multiply").launch(GEMM, 4 * MS);
        chain(it, "solve.py:30 advance", 2, MS);
        chain(it, "solve.py:31 advance > solve.py:10 laplacian", 2, MS);
        chain(it, "solve.py:32 advance", 2, MS);
    });
    assert!((saved(first(&program.report(), Unfused)) - 0.5).abs() < 0.01);
}
