//! FLOP/s and bytes/s of operators. The card does 204.8 TFLOP/s in FP16, 102.4 in TF32 and 12.8 in
//! FP32, and has 1 TB/s of memory and 1 MB of L2.

use cupti_analysis::{Query, RangeRow, Report, View};
use cupti_records::select::Selection;
use cupti_records::*;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::program::{MS, Program, US};

const HALF_GEMM: &str = "ampere_fp16_s16816gemm_fp16_128x128_ldg8_nn";
const FLASH: &str = "pytorch_flash::flash_fwd_kernel<cutlass::half_t>(Params)";
const FLOAT_MAP: &str = "at::native::vectorized_elementwise_kernel<4, Functor<float>>(int)";
const SQUARES: &str = "[[1000, 1000], [1000, 1000]]";

fn card() -> Program {
    let mut program = Program::new();
    let mut device = Device::new(program.id, 0, "A card");
    (device.compute_capability, device.limits.multiprocessors) = ((8, 0), 100);
    (device.limits.clock_khz, device.limits.l2_bytes) = (1_000_000, 1_000_000);
    device.limits.memory_bytes_per_second = 1_000_000_000_000;
    program.records[1] = device.into();
    program
}

fn run(program: &mut Program, name: &str, shapes: &str, kernel: &str, duration_ns: i64) {
    program.operator(name, shapes, |it| _ = it.launch(kernel, duration_ns));
}

/// The row of one call whose kernel takes `duration_ns`. Empty `types` and `values` are unrecorded.
fn timed(
    name: &str,
    [shapes, types, values]: [&str; 3],
    kernel: &str,
    duration_ns: i64,
) -> RangeRow {
    let mut program = card();
    run(&mut program, name, shapes, kernel, duration_ns);
    let Some(Record::Range(range)) = program.records.last_mut() else { unreachable!() };
    let lists = [(Range::INPUT_TYPES, types), (Range::INPUT_VALUES, values)];
    range.attributes = Attributes::from_iter(lists.into_iter().filter(|it| !it.1.is_empty()));
    program.report().shapes.remove(0)
}

/// The FLOPs and the bytes of one call.
fn cost(name: &str, arguments: [&str; 3], kernel: &str) -> (Option<u64>, Option<u64>) {
    let row = timed(&format!("aten::{name}"), arguments, kernel, MS);
    (row.flops.map(|it| it as u64), row.moved_bytes.map(|it| it as u64))
}

fn operator<'a>(report: &'a Report, name: &str) -> &'a RangeRow {
    report.operators.iter().find(|row| row.name == name).unwrap()
}

#[track_caller]
fn assert_close(value: Option<f64>, expected: f64) {
    assert!(value.is_some_and(|it| (it / expected - 1.0).abs() < 1e-9), "{value:?} != {expected}");
}

#[test]
fn a_matmul_is_compared_with_the_peak_of_the_precision_that_it_used() {
    let tf32 = "cutlass::Kernel<cutlass_80_tensorop_s1688gemm_64x64_nn_align4>(Params)";
    for (kernel, peak, bytes) in
        [(HALF_GEMM, 204.8, 6e6), (tf32, 102.4, 12e6), ("ampere_sgemm_128x64_nn", 12.8, 12e6)]
    {
        let row = timed("aten::mm", [SQUARES, "", ""], kernel, 200 * US);
        assert_close(row.flops_per_second, 10e12);
        assert_close(row.flops_peak_share, 10.0 / peak);
        assert_close(row.bytes_per_second, bytes / 200e-6);
        assert_close(row.memory_peak_share, bytes / 200e6);
    }
}

#[test]
fn each_form_of_matrix_product_has_its_flops_and_bytes() {
    for (name, shapes, flops, elements) in [
        ("addmm", "[[5], [2, 3], [3, 5], [], []]", 60, 5 + 6 + 15 + 10),
        ("bmm", "[[4, 2, 3], [4, 3, 5]]", 240, 24 + 60 + 40),
        ("baddbmm", "[[4, 2, 5], [4, 2, 3], [4, 3, 5], [], []]", 240, 40 + 24 + 60 + 40),
        ("matmul", "[[7, 1, 2, 3], [4, 3, 5]]", 1680, 42 + 60 + 280),
        ("matmul", "[[2, 3], [3]]", 12, 6 + 3 + 2),
        ("linear", "[[4, 2, 3], [5, 3], [5]]", 240, 24 + 15 + 5 + 40),
    ] {
        assert_eq!(cost(name, [shapes, "", ""], HALF_GEMM), (Some(flops), Some(2 * elements)));
    }
    assert_eq!(cost("mm", ["[[2, 3], [4, 5]]", "", ""], HALF_GEMM), (None, None));
}

#[test]
fn a_sparse_product_has_no_figures() {
    let kernel = "void cusparse::csrmv_v3_kernel<int, int, float>(Params)";
    let shapes = "[[1000], [1000, 1000], [1000], [], []]";
    assert_eq!(cost("addmv", [shapes, "", ""], kernel), (None, None));
}

#[test]
fn a_convolution_needs_its_parameters() {
    let (kernel, shapes) = ("volta_scudnn_128x64_nn", "[[2, 6, 9, 9], [4, 3, 3, 3], []]");
    // Two groups, and an output of 2 × 4 × 5 × 5 with 27 weights behind each element.
    let values = "[, , , [2, 2], [1, 1], [1, 1], False, [0, 0], 2]";
    let bytes = 4 * (972 + 108 + 200);
    assert_eq!(cost("convolution", [shapes, "", values], kernel), (Some(10_800), Some(bytes)));
    assert_eq!(cost("convolution", [shapes, "", ""], kernel), (None, None));
    let dilated = "[, , [0], [1], [2], 2]";
    assert_eq!(cost("cudnn_convolution", [shapes, "", dilated], kernel).0, Some(10_800));

    let shapes = "[[2, 4, 5, 5], [2, 6, 9, 9], [4, 3, 3, 3]]";
    for (mask, flops) in [("True, True", 21_600), ("False, True", 10_800)] {
        let values = format!("[, , , [0], [2, 2], [1, 1], [1, 1], False, [0], 2, [{mask}, True]]");
        assert_eq!(cost("convolution_backward", [shapes, "", &values], kernel).0, Some(flops));
    }
}

#[test]
fn attention_counts_the_pairs_that_are_not_masked() {
    // 2 × 4 heads of queries share 2 × 1 of keys. There are 100 pairs, or 55 under the mask.
    let shapes = "[[2, 4, 10, 8], [2, 1, 10, 8], [2, 1, 10, 8]]";
    let name = "aten::_scaled_dot_product_flash_attention";
    let figures = |values| {
        let row = timed(name, [shapes, "", values], FLASH, MS);
        (row.flops.unwrap() as u64, row.moved_bytes.unwrap() as u64, row.note)
    };
    assert_eq!(figures("[, , , 0., False]"), (25_600, 3200, None));
    assert_eq!(figures("[, , , 0., True]"), (14_080, 3200, None));
    assert_eq!(figures(""), (25_600, 3200, Some("fewer FLOPs if causal")));

    let shapes = "[[2, 4, 10, 8], [2, 4, 10, 8], [2, 1, 10, 8], [2, 1, 10, 8]]";
    let name = "_scaled_dot_product_flash_attention_backward";
    assert_eq!(cost(name, [shapes, "", ""], FLASH), (Some(64_000), Some(6400)));
}

#[test]
fn memory_bound_operators_have_bytes_and_no_flops() {
    for (name, shapes, types, bytes) in [
        ("add", "[[10, 20], [20], []]", "", 4 * (200 + 20 + 200)),
        ("mul", "[[10, 1], [20]]", "[c10::Half, float]", 20 + 80 + 800),
        ("mul_", "[[10, 20], []]", "[c10::Half, double]", 400 + 400),
        ("gt", "[[200], []]", "", 800 + 200),
        ("where", "[[200], [200], []]", "", 200 + 800 + 800),
        ("masked_fill_", "[[10, 20], [20], []]", "", 800 + 20 + 800),
        ("fill_", "[[200], []]", "[longint, Scalar]", 1600),
        ("copy_", "[[200], [200], []]", "[c10::BFloat16, float, Scalar]", 400 + 800),
        ("cat", "[[10, 2], [10, 3], []]", "", 2 * 200),
        ("cat", "[[[10, 2], [10, 3]], []]", "[TensorList, Scalar]", 2 * 200),
        ("sum", "[[10, 20], [], []]", "", 800),
        ("_softmax", "[[10, 20], [], []]", "", 1600),
        ("native_layer_norm_backward", "[[10, 20], [10, 20]]", "", 2400),
    ] {
        assert_eq!(cost(name, [shapes, types, ""], FLOAT_MAP), (None, Some(bytes)), "{name}");
    }
}

#[test]
fn an_operator_of_unknown_element_type_has_no_bytes() {
    let bytes = |kernel| cost("copy_", ["[[200], [200], []]", "", ""], kernel).1;
    assert_eq!(bytes("at::native::unrolled_elementwise_kernel<F<float>, LoadWithCast<1>>()"), None);
    assert_eq!(bytes("at::native::vectorized_elementwise_kernel<4, F<long>>()"), None);
    assert_eq!(bytes("at::native::CatArrayBatchedCopy<OpaqueType<2u>, unsigned int>()"), Some(800));
    assert_eq!(cost("mm", [SQUARES, "", ""], "triton_tem_fused_mm_0"), (Some(2_000_000_000), None));
}

#[test]
fn only_a_device_to_device_copy_is_compared_with_the_memory_bandwidth() {
    let bytes = |direction| {
        let mut program = card();
        program.operator("aten::copy_", "[[1000], [1000], []]", |it| {
            let origin = it.call("cudaMemcpyAsync", US);
            let work = it.enqueue(origin, it.now_ns, US);
            it.records.push(Memcpy::new(work, direction, 4000).into());
        });
        program.report().shapes[0].moved_bytes
    };
    assert_eq!([Direction::DeviceToDevice, Direction::HostToDevice].map(bytes), [Some(8e3), None]);
}

#[test]
fn nested_operators_count_one_product_once() {
    let mut program = card();
    program.range("forward", |it| {
        it.operator("aten::linear", "[[1000, 1000], [1000, 1000], []]", |it| {
            it.operator("aten::matmul", SQUARES, |it| {
                run(it, "aten::copy_", SQUARES, FLOAT_MAP, 50 * US);
                it.operator("aten::mm", SQUARES, |it| {
                    it.launch(HALF_GEMM, 40 * US);
                    it.launch("splitKreduce_kernel<float>()", 10 * US);
                });
            });
        });
        run(it, "aten::mm", "[[1000, 500], [500, 1000]]", HALF_GEMM, 50 * US);
    });
    let report = program.report();
    let (linear, mm) = (operator(&report, "aten::linear"), operator(&report, "aten::mm"));
    assert_eq!((linear.flops, linear.moved_bytes), (Some(2e9), Some(14e6)));
    assert_close(linear.flops_per_second, 20e12);
    assert_close(mm.flops_peak_share, 30.0 / 204.8);
    assert_eq!((mm.flops, report.ranges[0].flops), (Some(3e9), Some(3e9)));
}

#[test]
fn a_product_is_counted_once_when_both_levels_launch() {
    for is_outer_first in [false, true] {
        let mut program = card();
        program.operator("aten::matmul", SQUARES, |it| {
            for is_outer in [is_outer_first, !is_outer_first] {
                match is_outer {
                    true => _ = it.launch(HALF_GEMM, if is_outer_first { 100 * US } else { US }),
                    false => run(it, "aten::mm", SQUARES, HALF_GEMM, 100 * US),
                }
            }
        });
        assert_eq!(operator(&program.report(), "aten::matmul").flops, Some(2e9));
    }
}

#[test]
fn a_row_with_much_work_of_unknown_cost_has_no_figures() {
    let mut program = card();
    program.range("step", |it| {
        run(it, "aten::mm", SQUARES, HALF_GEMM, 100 * US);
        run(it, "mine::attend", SQUARES, FLASH, 10 * US);
    });
    let step = program.report().ranges.remove(0);
    assert_eq!((step.flops_per_second, step.bytes_per_second, step.note), (None, None, None));
}

#[test]
fn a_rate_that_the_card_cannot_reach_is_left_out() {
    let row = timed("aten::mm", [SQUARES, "", ""], "ampere_sgemm_128x64_nn", 100 * US);
    assert_eq!((row.flops_per_second, row.note), (None, Some("too fast for its shapes")));

    // Both go at 2 TB/s, but only the first fits the cache.
    let fill = |shapes, duration_ns| timed("aten::fill_", [shapes, "", ""], FLOAT_MAP, duration_ns);
    let (small, large) = (fill("[[250000]]", 500), fill("[[25000000]]", 50 * US));
    assert_close(small.memory_peak_share, 2.0);
    assert_eq!(small.note, Some("L2 hits or an expanded input"));
    assert_eq!((large.bytes_per_second, large.note), (None, Some("too fast for its shapes")));
}

#[test]
fn an_unknown_card_has_rates_and_no_shares() {
    let mut program = Program::new();
    run(&mut program, "aten::mm", SQUARES, HALF_GEMM, MS);
    let row = program.report().shapes.remove(0);
    assert_close(row.flops_per_second, 2e12);
    assert_eq!((row.flops_peak_share, row.memory_peak_share), (None, None));
}

#[test]
fn a_selection_of_kernels_has_no_rates() {
    let mut program = card();
    run(&mut program, "aten::mm", SQUARES, HALF_GEMM, MS);
    let query = Query::new(&[View::Shapes]).select(Selection::new().kernel(|_| true));
    let report = query.run(|| Ok(MemorySource::new(program.records.clone()))).unwrap();
    assert_eq!((report.shapes[0].total_gpu_ns, report.shapes[0].flops), (MS, None));
}

proptest! {
    #![proptest_config(Config {
        rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::with_cases(100)
    })]

    #[test]
    fn any_arguments_give_a_finite_figure_or_none(
        name in "mm|linear|conv2d|convolution_backward|scaled_dot_product_attention|add_|where|cat",
        shapes in r"\[(\[((0|1|3|99999999999999999|é), ){0,3}3?\], |\[\[|\]){0,4}\[\]\]",
        values in r"\[(, |\[0\], |\[1, 2\], |False, ){0,11}\]",
        duration_ns in 0..3 * US,
    ) {
        let row = timed(&format!("aten::{name}"), [&shapes, "", &values], HALF_GEMM, duration_ns);
        let figures = [row.flops_per_second, row.bytes_per_second, row.memory_peak_share];
        prop_assert!(figures.into_iter().flatten().all(|it| it.is_finite() && it >= 0.0));
    }
}
