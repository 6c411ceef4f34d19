//! Reads a kernel's element type, arithmetic, alignment and target architecture from its name.

use super::name::KernelName;

/// The type of a tensor's elements, as far as it matters to speed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Element {
    Float64,
    Float32,
    /// FP16 or BF16.
    Float16,
    /// FP8 or INT8.
    Byte,
}

/// Patterns of the ATen kernels whose tensors may have different types. Kernels that need one type
/// have `nocast` after `gpu_kernel_impl`.
const CONVERTING: &str = "_with_cast_ 16_copy_kernel _gpu_kernel_impl_at_";
const COMPLEX: &str = "_cf32 _cf64 _complex_";
/// Patterns of kernels on 4-bit types. Their names also contain the wider types of their scales and
/// results, which would mislead.
const FOUR_BITS: &str = "e2m1 xf4_ fp4";

impl Element {
    pub const fn bytes(self) -> u8 {
        match self {
            Self::Float64 => 8,
            Self::Float32 => 4,
            Self::Float16 => 2,
            Self::Byte => 1,
        }
    }

    /// The first narrow type in `name`, or else the first wide one. Kernels on narrow types also
    /// name the wide type that they accumulate in.
    pub(super) fn of(name: &KernelName) -> Option<Self> {
        if name.function.has("^nvjet_") {
            // The input, accumulator and output types have one letter each, as in `tst`.
            let types = name.function.iter().skip(1).find(|word| !word.starts_with("sm"))?;
            return Self::of_letter(types.chars().next()?);
        }
        if name.has(CONVERTING) || name.has(COMPLEX) || name.has(FOUR_BITS) {
            return None;
        }
        // ATen's copies know only the size of their elements.
        let is_opaque =
            |it: &Self| name.has(&format!("_opaque_type_{0}u_ _opaque_type_{0}_", it.bytes()));
        if name.has("_opaque_type_") {
            return [Self::Float64, Self::Float32, Self::Float16, Self::Byte]
                .into_iter()
                .find(is_opaque);
        }
        let narrow = name.words().zip(name.words().skip(1).chain([""])).find_map(|words| {
            match (words, Self::of_word(words.0)) {
                (("b", "float16"), _) => Some(Self::Float16),
                (_, element) => element.filter(|it| it.bytes() < 4),
            }
        });
        narrow.or_else(|| name.words().find_map(Self::of_word))
    }

    fn of_letter(letter: char) -> Option<Self> {
        match letter {
            'd' => Some(Self::Float64),
            's' => Some(Self::Float32),
            'h' | 't' => Some(Self::Float16),
            'q' | 'r' => Some(Self::Byte),
            _ => None,
        }
    }

    fn of_word(word: &str) -> Option<Self> {
        const PREFIXES: &[(Element, &str)] = &[
            (Element::Float16, "bf16 fp16 f16 bfloat16 float16 hgemm hcudnn h884 h16"),
            (Element::Byte, "e4m3 e5m2 fp8 float8 int8 i8 s8s8"),
            (Element::Float32, "f32 fp32 tf32 float32 tfloat32 sgemm scudnn s1688gemm"),
            (Element::Float64, "f64 fp64 float64 dgemm dcudnn d884"),
        ];
        match word {
            // The last two are how AMD's Tensile spells a matmul of FP16 and of BF16.
            "half" | "half2" | "hhs" | "bbs" => Some(Self::Float16),
            "s8" | "f8" => Some(Self::Byte),
            "float" => Some(Self::Float32),
            "double" => Some(Self::Float64),
            _ => PREFIXES
                .iter()
                .find(|(_, prefixes)| prefixes.split(' ').any(|it| word.starts_with(it)))
                .map(|(element, _)| *element),
        }
    }
}

/// The units that a matmul or convolution multiplies with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Math {
    Fp64,
    /// FP32 without tensor cores.
    Fp32,
    Tf32,
    /// FP16 or BF16.
    Half,
    /// FP8 or INT8.
    Byte,
}

/// Patterns of the kernels that multiply with the ordinary FP32 units.
const OFF_TENSOR_CORES: &str = "sgemm ffma simt scudnn _dgrad_engine _dgrad2d_ _wgrad_alg";
/// Patterns of the kernels that use tensor cores. On FP32 data, that means TF32.
const ON_TENSOR_CORES: &str = "tf32 tfloat32 tensorop tensor_op wmma _tensor16x8 _s1688";

impl Math {
    /// `None` if the name does not show the arithmetic, and for narrow types without tensor cores.
    pub(super) fn of(name: &KernelName, element: Option<Element>, is_vector: bool) -> Option<Self> {
        let is_on = name.has(ON_TENSOR_CORES);
        let is_off = !is_on && name.has(OFF_TENSOR_CORES);
        match element? {
            Element::Float64 => Some(Self::Fp64),
            Element::Float32 if is_on => Some(Self::Tf32),
            Element::Float32 => (is_off || is_vector).then_some(Self::Fp32),
            Element::Float16 => (!is_off).then_some(Self::Half),
            Element::Byte => (!is_off).then_some(Self::Byte),
        }
    }
}

/// CUTLASS's `align4` counts elements. cuBLAS's `aligna4` counts the bytes of the first operand.
pub(super) fn alignment(name: &KernelName, element: Option<Element>) -> Option<u8> {
    name.words().find_map(|word| match word.strip_prefix("align")? {
        "x" => Some(1),
        size => match size.strip_prefix('a') {
            Some(bytes) => Some((bytes.parse::<u8>().ok()? / element?.bytes()).max(1)),
            None => size.parse().ok(),
        },
    })
}

pub(super) fn architecture(name: &KernelName) -> Option<u32> {
    let number = |text: &str| text.parse().ok().filter(|number| (30..200).contains(number));
    let mut pairs = [""].into_iter().chain(name.words()).zip(name.words());
    let stated = pairs.find_map(|(before, word)| match word {
        "maxwell" => Some(50),
        "pascal" => Some(60),
        "volta" => Some(70),
        "turing" => Some(75),
        "ampere" => Some(80),
        "hopper" => Some(90),
        _ if before == "cutlass" => number(word),
        _ => number(word.strip_prefix("sm")?.trim_end_matches(['a', 'f'])),
    });
    // cuBLAS's `nvjet` kernels were introduced with Hopper.
    stated.or(name.function.has("^nvjet_").then_some(90))
}
