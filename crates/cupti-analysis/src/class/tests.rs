use proptest::prelude::*;

use super::KernelClass::*;
use super::*;

/// Checks each line of `names`.
fn check<T: PartialEq + fmt::Debug>(names: &str, read: impl Fn(KernelTraits) -> T, expected: T) {
    for name in names.lines().map(str::trim) {
        assert_eq!(read(KernelTraits::of(name)), expected, "{name}");
    }
}

fn assert_class(class: KernelClass, names: &str) {
    check(names, |it| it.class, class);
}

#[test]
fn the_matmuls_of_each_library_are_recognized() {
    assert_class(
        Matmul,
        "ampere_bf16_s16816gemm_bf16_128x128_ldg8_f2f_stages_32x5_tn
        nvjet_tst_128x256_64x4_2x1_v_bz_coopA_TNT
        void cutlass::Kernel2<cutlass_80_simt_sgemm_128x64_8x5_nn_align1>(Params)
        void cutlass::device_kernel<vllm::enable_sm90_or_later<cutlass::gemm::kernel::GemmUniversal<cutlass::NumericConverter<float>>>>(Params)
        _ZN7cutlass13device_kernelINS_4gemm6kernel13GemmUniversalIN4cute5tupleIJiiiiEEEEEEEvNT_6ParamsE
        std::enable_if<!(false), void>::type internal::gemvx::kernel<int, int, float>(Params)
        void deep_gemm::sm90_fp8_gemm_1d2d_impl<0u, 4096u>(float*)
        void marlin::Marlin<__half, 256>(int4 const*)
        fused_moe_kernel
        _w8a8_block_fp8_matmul
        void kgemm_4bit_inference_naive<__half, 128, 16>(int)
        Cijk_Ailk_Bljk_BBS_BH_MT256x128x64_MI16x16x16x1_SN.kd
        Custom_Cijk_Alik_Bljk_BBS_BH_MT256x256x64
        aiter::fmoe_bf16_blockscaleFp8_g1u1_vs_silu_1tg_ps_32x256
        cupy_tensordot_core_int_kernel
        gemm_fusion_dot_12
        triton_tem_fused__scaled_dot_product_flash_attention_addmm_3",
    );
}

#[test]
fn the_attention_kernels_of_each_library_are_recognized() {
    assert_class(
        Attention,
        "void pytorch_flash::flash_bwd_convert_dq_kernel<Flash_bwd_kernel_traits<64>>(Params)
        void cutlass::device_kernel<flash::enable_sm90_or_later<flash::FlashAttnFwdSm90<cutlass::gemm::Shape>>>(Params)
        fmha_cutlassF_f32_aligned_64x64_rf_sm80(PyTorchMemEffAttention::AttentionKernel<float>::Params)
        cudnn_generated_fort_native_sdpa_sm90_flash_fprop_wgmma_f16_knob_7_64x128x64
        void flashinfer::BatchDecodeWithPagedKVCacheKernel<2u>(Params)
        void flashinfer::PersistentVariableLengthMergeStatesKernel<8u>(float*)
        void vllm::paged_attention_v2_reduce_kernel<unsigned short, 128>(float*)
        void tensorrt_llm::kernels::mmha::masked_multihead_attention_kernel<float>(Params)
        fmhaSm100fKernel_QkvBfloat16OBfloat16H128PagedKvCausal
        _fwd_grouped_kernel_stage1
        triton_tem_fused_flex_attention_0",
    );
}

#[test]
fn a_convolution_is_recognized_even_with_gemm_in_its_name() {
    assert_class(
        Convolution,
        "sm90_xmma_fprop_implicit_gemm_f16f16_f16f32_f32_nhwckrsc_nhwc_execute_kernel__5x_cudnn
        void implicit_convolve_sgemm<float, float, 128>(int)
        void cutlass__5x_cudnn::Kernel<cutlass_tensorop_s1688wgrad_optimized_tf32_256x128_16x3_nhwc_align4>(Params)
        void cutlass__5x_cudnn::Kernel<cutlass__5x_cudnn::reduction::kernel::ReduceSplitK<float>>(Params)
        turing_h1688cudnn_128x128_ldg8_relu_exp_small_nhwc_tn_v1
        void at::native::(anonymous namespace)::conv_depthwise2d_forward_kernel<3, float>(int)
        triton_tem_fused_convolution_relu_2",
    );
}

#[test]
fn norms_reductions_copies_and_elementwise_kernels_are_recognized() {
    assert_class(
        Norm,
        "void at::native::<unnamed>::vectorized_layer_norm_kernel<float, float>(int)
        void flashinfer::norm::FusedAddRMSNormKernel<8u, __half>(__half*)
        void cuApplyLayerNorm<float, float, float>(float*)
        void cudnn::bn_fw_tr_1C11_kernel_NCHW<float, float, 512>(float)
        void ck_tile::kentry<1, ck_tile::Rmsnorm2dFwd<Pipeline>>(Kargs)
        triton_red_fused_add_native_layer_norm_4
        triton_per_fused__to_copy_add_mean_mul_pow_rsqrt_0",
    );
    assert_class(
        Reduction,
        "void at::native::reduce_kernel<512, 1, at::native::ReduceOp<float, NormTwoOps<float>>>(Op)
        void cub::DeviceRadixSortOnesweepKernel<Policy>(int*)
        void vllm::moe::topkGatingSoftmax<8, 64>(float const*)
        void block_all_reduce_sum_f32_kernel<256>(float*)
        void at::native::(anonymous namespace)::indexing_backward_kernel<float, 4>(long const*)
        void tensorrt_llm::kernels::cutlass_kernels::finalizeMoeRoutingKernel<__half>(int)
        cupy_sum
        cupy_var_core_float32
        input_reduce_fusion_3
        triton_red_fused_convolution_backward_sum_7
        triton_red_fused_linalg_vector_norm_0",
    );
    assert_class(
        Copy,
        "void at::native::unrolled_elementwise_kernel<at::native::direct_copy_kernel_cuda(at::TensorIteratorBase&)::{lambda()#3}>(int)
        void vllm::reshape_and_cache_flash_kernel<float>(float const*)
        void cudnn::engines_precompiled::nchwToNhwcKernel<float, float>(Params)
        void fbgemm_gpu::permute_2D_lengths_kernel<int>(int)
        set_mla_kv_buffer_kernel
        concat_mla_k_kernel
        void deep_gemm::transpose_and_pack_fp32_into_ue8m0<512u, 48u>(float*)
        void marlin::gptq_marlin_repack_kernel<256, 4, false>(unsigned int const*)
        __amd_rocclr_copyBuffer.kd
        loop_transpose_fusion.kd",
    );
    assert_class(
        Elementwise,
        "void vllm::act_and_mul_kernel<c10::Half>(c10::Half*)
        void flashinfer::BatchQKApplyRotaryPosIdsCosSinCacheKernel<false>(float*)
        void kDequantizeBlockwise<__half, 512>(float*)
        void fbgemm::dynamicQuantizeMatrixRowwise<__nv_fp8_e4m3>(float*)
        erfinv_kernel_vectorized4_kernel
        cupy_multiply__float32_float32_float32
        loop_add_fusion",
    );
}

#[test]
fn words_in_template_arguments_and_parameters_do_not_change_the_class() {
    assert_class(
        Elementwise,
        "void at::native::vectorized_elementwise_kernel<4, at::native::BinaryFunctor<float, MulFunctor<float>>>(int)
        void at::native::elementwise_kernel<128, 2, convert_indices<cutlass::half_t>>(int)
        void scale_kernel<GemmShape<64>>(ncclComm*, AttentionParams)
        triton_poi_fused_convolution_relu_0
        triton_poi_fused_addmm_all_reduce_gelu_1",
    );
    assert_class(
        Other,
        "void advance<ConvParams>(FlashState*)\nconverge\nsmall_step\n(all others)\nvoid \n_Z",
    );
    assert_class(Other, "fused_recurrent_gated_delta_rule_fwd_kernel");
}

#[test]
fn a_multi_tensor_kernel_is_an_optimizer_unless_it_reduces_or_copies() {
    let with =
        |functor| format!("void at::native::multi_tensor_apply_kernel<Meta<2>, {functor}>(T)");
    assert_class(Optimizer, &with("FusedAdamMathFunctor<float, 4>"));
    assert_class(Optimizer, &with("BinaryOpScalarFunctor<float, 1>, std::multiplies<float>"));
    assert_class(Reduction, &with("LpNormFunctor<float, (NormType)1>"));
    assert_class(Copy, &with("UnaryOpFunctor<float, 2>, at::native::Copy<float, float>"));
    assert_class(
        Optimizer,
        "void kOptimizerStatic8bit2StateBlockwise<float, 0>(float*)\ntriton_for_fused_0",
    );
}

#[test]
fn the_collectives_of_each_library_are_recognized() {
    assert_class(
        Communication,
        "ncclDevKernel_ReduceScatter_Sum_bf16_RING_LL(ncclDevKernelArgsStorage<4096ul>)
        void vllm::cross_device_reduce_1stage<__nv_bfloat16, 2>(RankData*)
        void userbuffers_fp16_sum_inplace_gpu_rw_ag<2>(int)
        kuserbuffers_pushrecv(int*)
        mscclKernel_Sum_hip_bfloat16_Simple_false
        void deep_ep::intranode::dispatch<8, 768>(int4*)
        void (anonymous namespace)::multimem_all_reduce_kernel<c10::BFloat16, 16>(int)",
    );
}

#[test]
fn only_a_frameworks_single_operator_kernels_are_fusable() {
    let flags = |it: KernelTraits| (it.is_framework_op, it.is_generated, it.is_softmax);
    check("at::native::elementwise_kernel<1>()\ncupy_exp__float32", flags, (true, false, false));
    check("void (anonymous namespace)::softmax_warp_forward<float>()", flags, (true, false, true));
    check("triton_per_fused__softmax_1", flags, (false, true, true));
    check(
        "triton_poi_fused_add_0\nloop_add_fusion\nnvfuser_pointwise_f0",
        flags,
        (false, true, false),
    );
    let others = "at::native::bitonicSortKVInPlace<float>()
        at::native::multi_tensor_apply_kernel<LpNormFunctor<float>>()
        at::native::ctc_loss_backward_log_beta_gpu_kernel<float, long>()
        at::native::gatherKthValue<float>()
        at::native::gatherMedian<float>()
        at::native::sum_and_scatter<float, long>()
        cupy_bincount_kernel
        vllm::rms_norm_kernel<float>()";
    check(others, flags, (false, false, false));
}

#[test]
fn a_matmuls_arithmetic_is_read_from_its_name() {
    let math = |it: KernelTraits| it.math;
    let fp32 = "ampere_sgemm_128x64_nn
        sm80_xmma_gemm_f32f32_f32f32_f32_tn_n_tilesize128x128x8_stage3_ffma_aligna4_alignc4
        volta_scudnn_128x64_relu_interior_nn_v1
        void cudnn::detail::dgrad_engine<float, 512>(int)";
    check(fp32, math, Some(Math::Fp32));
    let tf32 = "void cutlass::Kernel<cutlass_80_tensorop_s1688gemm_64x64_16x6_nn_align4>(Params)
        sm90_xmma_gemm_f32f32_tf32f32_f32_tn_n_tilesize128x128x32";
    check(tf32, math, Some(Math::Tf32));
    let half =
        "void cutlass::Kernel<cutlass_75_tensorop_bf16_s1688gemm_bf16_256x128_nn_align1>(Params)
        turing_fp16_s1688gemm_fp16_128x128_ldg8_f2f_tn
        volta_h884gemm_64x64_ldg8_nn
        nvjet_sm90_hsh_128x256_64x4_2x1_v_bz_coopA_TNT";
    check(half, math, Some(Math::Half));
    check("sm90_xmma_gemm_e4m3bf16_e4m3f32_f32_tn\nnvjet_qqtst_128x128", math, Some(Math::Byte));
    check("cutlass3x_sm100_tensorop_gemm_f8_f8_f32_bf16_bf16_tnn_align16", math, Some(Math::Byte));
    check("volta_dgemm_64x64_nn", math, Some(Math::Fp64));
    let open = "triton_tem_fused_mm_0
        sm80_xmma_gemm_cf32cf32_f32f32_cf32_nt_n_tilesize32x64x8_ffma_aligna8
        ampere_fp16_sgemm_fp16_128x128_nn
        cutlass3x_sm100_bstensorop_gemm_block_scaled_ue4m3xf4_ue4m3xf4_f32_bf16_bf16_tnn_align32
        bmm_Bfloat16_E2m1E2m1_Fp32_t128x16x512
        void magma_sgemmEx_kernel<float, __nv_bfloat16, float>(int)
        void at::native::elementwise_kernel<float>(int)";
    check(open, math, None);
}

#[test]
fn helper_kernels_are_distinguished_from_the_matmul_itself() {
    let helpers = "void gemv2T_kernel_val<int, int, float>(Params)
        void cublasLt::splitKreduce_kernel<32, 16, int, float>(Params)
        void dot_kernel<float, 128, 0>(Params)
        void cudnn::winograd_nonfused::winogradForwardData4x4<float, float>(Params)";
    check(helpers, |it| it.is_vector, true);
    check("nvjet_tst_64x8_64x16_4x1_v_bz_splitK_TNT\nsgemm_largek_lds64", |it| it.is_vector, false);
}

#[test]
fn allowing_tf32_does_nothing_for_depthwise_convolutions_and_solvers() {
    let names = "void conv2d_c1_k1_nhwc<float, float, float>(Params)
        void dgrad2d_c1_k1_nhwc_specialized<float, float, float>(Params)
        void wgrad2d_c1_k1_nhwc_kernel<float, float, float>(Params)
        sm80_xmma_syrk_nt_l_tilesize128x64x8_stage4_ffma_fp32_kernel
        void trsm_left_kernel<float, 256, 4>(Params)";
    check(names, |it| it.class.multiplies_matrices() && it.is_vector, true);
}

#[test]
fn alignment_is_in_elements_and_architecture_is_a_capability() {
    let both = |it: KernelTraits| (it.alignment, it.architecture);
    let cutlass = "cutlass::Kernel2<cutlass_75_tensorop_f16_s1688gemm_f16_256x128_nn_align1>(P)";
    check(cutlass, both, (Some(1), Some(75)));
    check("sm80_xmma_gemm_f16f16_f16f32_f32_tn_n_aligna4_alignc8", both, (Some(2), Some(80)));
    check("cutlass3x_sm100_tensorop_gemm_bf16_bf16_f32_tnn_align8", both, (Some(8), Some(100)));
    check("maxwell_sgemm_128x64_nn", both, (None, Some(50)));
    check("nvjet_tst_128x256_64x4", both, (None, Some(90)));
    check("at::native::CatArrayBatchedCopy_align4<sm80>()", both, (None, None));
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn parameters_never_change_a_kernels_traits(
        name in prop::collection::vec(prop::sample::select(
            &["_Z", "N", "9", "é", "gemm", "nvjet_", "aligna", "sm", "<float>", "::", "_"][..]), 1..9),
        parameters in "(nccl|flash|__half|align1|[<>(), ]){0,9}",
    ) {
        let name = name.concat();
        KernelTraits::of(&name.repeat(500));
        let [plain, long] = ["", &parameters].map(|it| KernelTraits::of(&format!("k_{name}({it})")));
        prop_assert_eq!(plain, long);
    }
}
