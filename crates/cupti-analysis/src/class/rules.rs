//! The table that gives a kernel its class.
//!
//! Patterns are matched against [`Words`](super::name::Words), so `_conv_` is a whole word, `_conv`
//! the start of one, and `conv` any part. The first rule that matches decides. A rule reads only
//! the function's name, unless that function is a wrapper whose template arguments say what it
//! runs.

use super::KernelClass::{self, *};
use super::name::KernelName;

/// A property that a rule gives to a kernel besides its class.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Mark {
    #[default]
    None,
    Softmax,
    /// Tensor cores would not speed it up, or no setting moves it onto them.
    Vector,
    /// A compiler would call this kernel unchanged, and not fuse it.
    Unfusable,
}

pub(super) struct Rule {
    pub class: KernelClass,
    pub mark: Mark,
    function: &'static str,
    arguments: Option<&'static str>,
}

impl Rule {
    /// Also requires one of `patterns` in the template arguments.
    const fn of(self, patterns: &'static str) -> Self {
        Self { arguments: Some(patterns), ..self }
    }

    const fn marked(self, mark: Mark) -> Self {
        Self { mark, ..self }
    }

    pub fn matches(&self, name: &KernelName) -> bool {
        name.function.has(self.function) && self.arguments.is_none_or(|it| name.arguments.has(it))
    }
}

const fn rule(class: KernelClass, function: &'static str) -> Rule {
    Rule { class, mark: Mark::None, function, arguments: None }
}

/// Compilers' kernels, and those that were fused by hand.
pub(super) const GENERATORS: &str =
    "^triton_ nvfuser ^cuda_codegen _fusion_ _fused_*_kernel_0_ ^fused_ _generated_ _and_mul_";
/// ATen, CuPy, TensorFlow and Paddle, with the kernels that they keep outside their namespaces.
pub(super) const FRAMEWORKS: &str = "^at_native_ ^softmax_warp_ ^cunn_ ^elementwise_kernel_with_ \
    ^cudnn_bn_ ^cupy_ ^cupyx_ ^eigen_ ^tensorflow_ _gpu_dt_ ^phi_";
/// Libraries that choose each kernel's shape for the card.
pub(super) const TUNED_LIBRARIES: &str = "cutlass cudnn cublas";
/// cuSPARSE, whose older kernels are outside its namespace.
pub(super) const SPARSE: &str = "cusparse csrmv csrmm";

/// The entry points of CUTLASS and of AMD's Composable Kernel.
const TILE_WRAPPERS: &str = "^cutlass*_kernel_ ^cutlass*_kernel2_ ^ck_tile_kentry_";
const FOREACH: &str = "multi_tensor_apply";
const INDUCTOR_REDUCTIONS: &str = "^triton_red_ ^triton_per_ ^triton_spl_";

pub(super) const RULES: &[Rule] = &[
    // Inductor lists the operators around a kernel in its name, even those that it does not run.
    rule(Elementwise, "^triton_poi_"),
    rule(Optimizer, "^triton_for_"),
    rule(Attention, "^triton_tem_*flex_attention ^triton_tem_*flex_decoding ^triton_flex_"),
    rule(Matmul, "^triton_tem_*mm_"),
    rule(Convolution, "^triton_tem_*convolution"),
    rule(Matmul, "^triton_tem_"),
    rule(Norm, "^triton_red_*softmax ^triton_per_*softmax").marked(Mark::Softmax),
    rule(Reduction, "^triton_*_vector_norm"),
    rule(Norm, "^triton_red_*_norm_ ^triton_per_*_norm_ ^triton_red_*rsqrt ^triton_per_*rsqrt"),
    rule(Reduction, INDUCTOR_REDUCTIONS),
    // XLA and nvFuser.
    rule(Matmul, "^gemm_fusion ^triton_gemm nvfuser_matmul"),
    rule(Copy, "^input_transpose_ ^loop_transpose_ ^input_concatenate_ nvfuser_transpose"),
    rule(Reduction, "^input_*reduce_ ^loop_reduce_ nvfuser_reduction"),
    rule(Norm, "nvfuser*persistent"),
    rule(Elementwise, "^loop_*fusion_ ^input_*fusion_ ^fusion_ nvfuser_pointwise"),
    // Libraries that only communicate.
    rule(
        Communication,
        "nccl rccl msccl nvshmem deep_ep_ ^dpsk_ep_ cross_device_reduce multimem_ userbuffers_",
    ),
    // Wrappers.
    rule(Attention, TILE_WRAPPERS).of("_flash_ fmha attention attn _mla_"),
    rule(Convolution, "^cutlass*cudnn").of("reduce_split_k").marked(Mark::Vector),
    rule(Matmul, TILE_WRAPPERS).of("reduce_split_k gemv").marked(Mark::Vector),
    rule(Convolution, TILE_WRAPPERS).of("fprop dgrad wgrad _conv_ conv2d conv3d convolution"),
    rule(Matmul, TILE_WRAPPERS).of("gemm"),
    rule(Norm, TILE_WRAPPERS).of("rmsnorm layernorm"),
    rule(Convolution, "xmma*_kernel").of("implicit_gemm"),
    rule(Reduction, FOREACH).of("norm_functor lp_max").marked(Mark::Unfusable),
    rule(Copy, FOREACH).of("_copy_").marked(Mark::Unfusable),
    rule(Optimizer, FOREACH),
    rule(Copy, "elementwise_kernel").of("_copy_kernel _index_kernel _index_put_ _flip_kernel"),
    rule(Copy, "scatter_gather_elementwise index_elementwise"),
    rule(Elementwise, "elementwise element_wise elemwise pointwise_kernel pointwise_apply"),
    rule(Reduction, "^eigen_*reduc"),
    rule(Elementwise, "^eigen_*meta_kernel"),
    rule(Reduction, "^thrust_").of("reduce scan sort").marked(Mark::Unfusable),
    rule(Elementwise, "^thrust_ _cub_*for_each _cub_*transform_kernel").marked(Mark::Unfusable),
    // Exceptions: names that contain a word which a later rule would match wrongly.
    rule(Copy, "_and_cache_ _store_kv _set_kv_ _append_paged_ _nchw_to_ _nhwc_to_"),
    rule(Copy, "_set_mla_kv_ _concat_mla_ ^deep_gemm_transpose_ _marlin_repack_"),
    rule(Matmul, "_fmoe_ ^cupy_tensordot_"),
    rule(Other, "^fused_recurrent_ ^fused_chunk_"),
    rule(Reduction, "_ctc_loss_ _kth_value_ _median_ _bincount_ _sum_and_scatter_")
        .marked(Mark::Unfusable),
    rule(Norm, "xmma*bn_stats_ xmma*bn_apply_"),
    rule(Elementwise, "philox scale_packed_tensor _kernel_dropout"),
    rule(Reduction, "_block_all_reduce _warp_all_reduce lpnorm_cleanup lpmax_cleanup"),
    rule(
        Reduction,
        "topk top_k top_p_ sampling_from multinomial _routing_ moe_align moe_sum _bitmatrix_",
    )
    .marked(Mark::Unfusable),
    rule(Norm, "softmax soft_max").marked(Mark::Softmax),
    // Products of matrices.
    rule(
        Attention,
        "attention attn fmha sdpa _flash_ _mha_ _mla_ mmha _xqa _batch_prefill_ _batch_decode_ \
         _single_prefill_ _single_decode_ _with_kv_cache _merge_state _reduce_segments_ \
         ^fwd_kernel_stage ^fwd_grouped_kernel_stage _dot_do_o_ _convert_dq_",
    ),
    rule(
        Convolution,
        "depthwise 2d_c1_k1_ _grouped_direct conv1d_fwd conv1d_bwd conv1d_update im2col col2im \
         im2d2_col im3d2_col vol2col winograd_nonfused winograd_tiles cudnn*offsets_kernel \
         _reduce_wgrad_ ^fft2d_ ^fft1d_ ^fft3d_ ^dse_ ^flip_filter _mult_and_sum_complex \
         cudnn*_precompute_indices cudnn*_init_device_workspace",
    )
    .marked(Mark::Vector),
    rule(
        Convolution,
        "_conv_ conv1d conv2d conv3d convol fprop _dgrad _wgrad winograd implicit_gemm scudnn \
         hcudnn dcudnn 4cudnn_ 8cudnn_ 6cudnn_ ^igemm_fwd ^igemm_bwd ^igemm_wrw ^miopen*conv",
    ),
    rule(
        Matmul,
        "gemv gemmk1 gemm_sn_ _dot_kernel _split_kreduce _splitk_reduce _split_k_reduce \
         ^reduce_1_block _epilogue_impl_ _finalize_matmul _mat_vec _matvec _4bit_inference _ger_ \
         _gemm_split_k_kernel syrk trsm",
    )
    .marked(Mark::Vector),
    rule(
        Matmul,
        "gemm nvjet xmma matmul mat_mul _mm_ _bmm_ _addmm_ marlin machete _cijk_ fused_moe_kernel \
         _wv_split_k",
    ),
    rule(
        Communication,
        "_all_reduce allreduce _all_gather allgather _reduce_scatter reducescatter _all_to_all \
         alltoall all2all",
    ),
    // Memory-bound kernels.
    rule(
        Optimizer,
        "_adam adagrad adadelta _sgd _lamb_ _lion_ rmsprop novograd optimizer _apply_momentum",
    ),
    rule(
        Norm,
        "layer_norm layernorm rms_norm rmsnorm batch_norm batchnorm group_norm groupnorm \
         instance_norm weight_norm _ln_ _bn_ _lrn_ gamma_beta rowwise_moments _compute_grad_input_ \
         _compute_internal_gradients _compute*fused_params",
    ),
    rule(Reduction, "sort _scan cumsum cumprod _cub_ rocprim histogram unique nonzero _bag_")
        .marked(Mark::Unfusable),
    rule(
        Reduction,
        "embedding*backward split_embedding grad_weight _partial*_segment _indexing_backward \
         _moe_*finalize _finalize_moe",
    )
    .marked(Mark::Unfusable),
    rule(
        Reduction,
        "reduc _sum_ _mean_ _argmax _argmin _cupy_max_ _cupy_min_ _pool_ _pool2d _pool3d pooling \
         maxpool _adaptive_average adaptiveaverage adaptivemax _loss_ _loss2d_ criterion entropy \
         _nrm2 _asum _iamax ^cupy_var_ ^cupy_prod_ ^cupy_any_ ^cupy_all_",
    ),
    rule(Elementwise, "rotary _rope_ quant _to_float_ qparam _cvt_ hadamard"),
    rule(
        Copy,
        "copy memcpy transpose permute _cat_ concat gather scatter _index_select _index_func \
         embedding _pad_ _pad1d _pad2d _pad3d padding _roll_ _take_ _slice_ _cast_ convert \
         _expand_input_rows",
    ),
    rule(
        Elementwise,
        "relu gelu silu swiglu sigmoid _tanh _act_ activation dropout distribution _rand memset \
         _fill _bias_ _add_ _mul_ _scal_ _scale_ axpy upsample _triu_ _tril_ _op_*tensor \
         _set_tensor _glu_ _lstm_cell _gru_cell ^cupy_ _gpu_dt_ ^fused_ \
         _kernel_vectorized*_kernel_",
    ),
];
