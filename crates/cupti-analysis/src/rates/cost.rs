//! Formulas for the FLOPs of one operator call, and the least data that it must read and write.

use cupti_records::Range;

use self::Formula::*;
use super::arguments::{Arguments, Tensor};
use crate::class::Element;

/// Data that is read or written.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Traffic {
    bytes: f64,
    /// Elements whose type was not recorded.
    elements: f64,
}

impl Traffic {
    fn of<'a>(tensors: impl IntoIterator<Item = &'a Tensor>) -> Self {
        let mut sum = Self::default();
        for tensor in tensors {
            match tensor.element_bytes {
                Some(bytes) => sum.bytes += tensor.elements() * f64::from(bytes),
                None => sum.elements += tensor.elements(),
            }
        }
        sum
    }

    /// Its size, where `element` stands in for the types that were not recorded.
    pub fn bytes(self, element: Option<Element>) -> Option<f64> {
        let untyped = if self.elements > 0.0 { element?.bytes() } else { 0 };
        Some(self.bytes + self.elements * f64::from(untyped))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Cost {
    /// A multiply-add counts as two. Only operators that multiply matrices have FLOPs.
    pub flops: f64,
    pub traffic: Option<Traffic>,
    /// The type of the factors, if it was recorded.
    pub element: Option<Element>,
    /// Whether this is attention that was counted in full, but may be causal.
    pub may_be_causal: bool,
}

/// How an operator's cost follows from its arguments. The named fields are positions in the
/// argument list.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Formula {
    /// The product of the arguments at `first` and `first + 1`, plus any argument before them.
    Product {
        first: usize,
    },
    Linear,
    Convolution {
        stride: usize,
        padding: usize,
        dilation: usize,
        transposed: Option<usize>,
    },
    ConvolutionBackward,
    Attention {
        causal: usize,
    },
    AttentionBackward {
        causal: usize,
    },
    /// It reads this many arguments, and writes one result of their common shape.
    Map(usize),
    /// Likewise, with a result of one byte an element.
    Compare,
    Where,
    MaskedFill,
    Fill,
    Copy,
    Concatenate,
    /// It reads and writes this many tensors like its first argument, in all.
    Passes(usize),
}

/// Operators by their names, without `aten::` and without the `_` of those that work in place.
const FORMULAS: &[(Formula, &str)] = &[
    (Product { first: 0 }, "mm bmm matmul mv"),
    (Product { first: 1 }, "addmm baddbmm addmv _addmm_activation"),
    (Linear, "linear"),
    (convolution(3, 4, 5, None), "conv1d conv2d conv3d"),
    (convolution(3, 4, 5, Some(6)), "convolution _convolution"),
    (convolution(3, 2, 4, None), "cudnn_convolution"),
    (convolution(4, 3, 5, None), "miopen_convolution"),
    (ConvolutionBackward, "convolution_backward"),
    (Attention { causal: 5 }, "scaled_dot_product_attention"),
    (Attention { causal: 4 }, "_scaled_dot_product_flash_attention"),
    (
        Attention { causal: 6 },
        "_scaled_dot_product_efficient_attention _scaled_dot_product_cudnn_attention",
    ),
    (
        AttentionBackward { causal: 11 },
        "_scaled_dot_product_flash_attention_backward \
         _scaled_dot_product_efficient_attention_backward",
    ),
    (AttentionBackward { causal: 14 }, "_scaled_dot_product_cudnn_attention_backward"),
    (
        Map(1),
        "abs neg exp exp2 expm1 log log2 log1p sqrt rsqrt reciprocal sin cos tanh erf sigmoid relu \
         gelu silu mish elu leaky_relu hardtanh hardswish hardsigmoid softplus threshold logit sign \
         floor ceil round nan_to_num bitwise_not",
    ),
    (
        Map(2),
        "add sub mul div pow maximum minimum remainder clamp_min clamp_max bitwise_and bitwise_or \
         threshold_backward gelu_backward silu_backward sigmoid_backward tanh_backward \
         leaky_relu_backward hardtanh_backward hardswish_backward logit_backward",
    ),
    (Map(3), "addcmul addcdiv lerp clamp"),
    (Compare, "eq ne lt le gt ge logical_and logical_or"),
    (Where, "where"),
    (MaskedFill, "masked_fill"),
    (Fill, "fill normal uniform"),
    (Copy, "copy"),
    (Concatenate, "cat _cat"),
    (Passes(1), "sum mean amax amin argmax argmin any all prod var std norm linalg_vector_norm"),
    (
        Passes(2),
        "softmax log_softmax _softmax _log_softmax layer_norm native_layer_norm _fused_rms_norm \
         native_group_norm native_batch_norm cudnn_batch_norm miopen_batch_norm",
    ),
    (
        Passes(3),
        "_softmax_backward_data _log_softmax_backward_data native_layer_norm_backward \
         _fused_rms_norm_backward native_group_norm_backward native_batch_norm_backward \
         cudnn_batch_norm_backward miopen_batch_norm_backward",
    ),
];

const fn convolution(
    stride: usize,
    padding: usize,
    dilation: usize,
    transposed: Option<usize>,
) -> Formula {
    Convolution { stride, padding, dilation, transposed }
}

impl Formula {
    pub fn of(operator: &str) -> Option<Self> {
        let name = operator.strip_prefix("aten::")?;
        let name = name.strip_suffix('_').unwrap_or(name);
        let is_listed = |names: &str| names.split_ascii_whitespace().any(|it| it == name);
        FORMULAS.iter().find(|(_, names)| is_listed(names)).map(|(formula, _)| *formula)
    }

    /// `None` if an argument that matters is missing or makes no sense.
    pub(super) fn cost(self, operator: &Range) -> Option<Cost> {
        let arguments = &Arguments::of(operator)?;
        let cost = match self {
            Product { first } => {
                let (left, right) = (arguments.tensor(first)?, arguments.tensor(first + 1)?);
                let cost = product(left, right, arguments.tensors(first))?;
                Cost { element: arguments.element(first), ..cost }
            }
            Linear => {
                let mut weight = arguments.tensor(1)?;
                weight.sides.reverse();
                let cost = product(arguments.tensor(0)?, weight, arguments.tensor(2))?;
                Cost { element: arguments.element(0), ..cost }
            }
            Convolution { stride, padding, dilation, transposed } => {
                let is_transposed = transposed.map_or(Some(false), |at| arguments.flag(at))?;
                convolution_cost(arguments, [stride, padding, dilation], is_transposed)?
            }
            ConvolutionBackward => convolution_backward_cost(arguments)?,
            Attention { causal } => attention_cost(arguments, false, causal)?,
            AttentionBackward { causal } => attention_cost(arguments, true, causal)?,
            _ => {
                let tensors = self.moved(arguments, operator.name.ends_with('_'))?;
                Cost { traffic: Some(Traffic::of(&tensors)), ..Cost::default() }
            }
        };
        let Traffic { bytes, elements } = cost.traffic.unwrap_or_default();
        // The bound keeps sums finite, whatever sizes a damaged trace has.
        (1.0..1e24).contains(&(cost.flops + bytes + elements)).then_some(cost)
    }

    /// The tensors that a memory-bound operator reads and writes.
    fn moved(self, arguments: &Arguments<'_>, is_in_place: bool) -> Option<Vec<Tensor>> {
        let mask = |index| Some(Tensor { element_bytes: Some(1), ..arguments.tensor(index)? });
        let mut tensors = match self {
            Passes(count) => return Some(vec![arguments.tensor(0)?; count]),
            Fill => return Some(arguments.tensors(1)),
            Copy => return Some(arguments.tensors(2)),
            Concatenate => return Some([(); 2].map(|()| arguments.tensors(usize::MAX)).concat()),
            MaskedFill => vec![arguments.tensor(0)?, mask(1)?],
            Where => [1, 2].map(|it| arguments.tensor(it)).into_iter().flatten().collect(),
            Map(count) => arguments.tensors(count),
            _ => arguments.tensors(2),
        };
        let element_bytes = match self {
            _ if is_in_place => tensors.first()?.element_bytes,
            Compare => Some(1),
            _ => tensors.iter().map(|it| it.element_bytes).max().flatten(),
        };
        tensors.extend(mask(0).filter(|_| self == Where));
        let mut all_sides = tensors.iter().map(|it| it.sides.clone());
        let first = all_sides.next()?;
        let sides = all_sides.try_fold(first, |sides, next| broadcast(&sides, &next))?;
        tensors.push(Tensor { sides, element_bytes });
        Some(tensors)
    }
}

/// The shape that both shapes broadcast to.
fn broadcast(first: &[f64], second: &[f64]) -> Option<Vec<f64>> {
    let side = |sides: &[f64], from_end| sides.iter().rev().nth(from_end).copied().unwrap_or(1.0);
    let pairs =
        (0..first.len().max(second.len())).rev().map(|it| (side(first, it), side(second, it)));
    pairs.map(|(a, b)| if a == 1.0 { Some(b) } else { (b == 1.0 || a == b).then_some(a) }).collect()
}

fn product(left: Tensor, right: Tensor, added: impl IntoIterator<Item = Tensor>) -> Option<Cost> {
    let (left_batch, rows, inner) = match &left.sides[..] {
        [batch @ .., rows, inner] => (batch, *rows, *inner),
        sides => (&[][..], 1.0, *sides.first()?),
    };
    let (right_batch, right_inner, columns) = match &right.sides[..] {
        [batch @ .., inner, columns] => (batch, *inner, *columns),
        sides => (&[][..], *sides.first()?, 1.0),
    };
    let batch = broadcast(left_batch, right_batch).filter(|_| inner == right_inner)?;
    let result = left.with_sides([batch, vec![rows, columns]].concat());
    let flops = 2.0 * result.elements() * inner;
    let tensors = Vec::from_iter(added.into_iter().chain([left, right, result]));
    Some(Cost { flops, traffic: Some(Traffic::of(&tensors)), ..Cost::default() })
}

/// The FLOPs of a convolution. `outer` is the output of a plain convolution, or the input of a
/// transposed one. Each of its elements is computed with one filter of `weight`, for any number of
/// groups.
fn filter_flops(outer: &Tensor, weight: &Tensor) -> Option<f64> {
    Some(2.0 * outer.elements() * weight.sides.get(1..)?.iter().product::<f64>())
}

fn convolution_cost(
    arguments: &Arguments<'_>,
    at: [usize; 3],
    is_transposed: bool,
) -> Option<Cost> {
    let (input, weight) = (arguments.tensor(0)?, arguments.tensor(1)?);
    let element = arguments.element(0);
    if is_transposed {
        return Some(Cost { flops: filter_flops(&input, &weight)?, element, ..Cost::default() });
    }
    let [filters, _, window @ ..] = &weight.sides[..] else { return None };
    let (batch, image) = input.sides.split_at(input.sides.len().checked_sub(window.len() + 1)?);
    let parameters = at.map(|index| arguments.numbers(index));
    let mut sides = [batch, &[*filters]].concat();
    for (axis, (side, width)) in image[1..].iter().zip(window).enumerate() {
        // One number stands for all axes.
        let [stride, padding, dilation] =
            parameters.each_ref().map(|it| it.as_ref()?.get(axis).or(it.as_ref()?.first()));
        let room = side + 2.0 * padding? - dilation? * (width - 1.0) - 1.0;
        sides.push((room >= 0.0).then_some((room / stride?).floor() + 1.0)?);
    }
    let output = input.with_sides(sides);
    let traffic = Some(Traffic::of([&input, &weight, &output]));
    Some(Cost { flops: filter_flops(&output, &weight)?, traffic, element, ..Cost::default() })
}

/// The gradient of the input and that of the weight each cost as much as the forward pass, and
/// each touches all three tensors.
fn convolution_backward_cost(arguments: &Arguments<'_>) -> Option<Cost> {
    let tensors = [arguments.tensor(0)?, arguments.tensor(1)?, arguments.tensor(2)?];
    let [gradient, input, weight] = &tensors;
    let once = filter_flops(if arguments.flag(7)? { input } else { gradient }, weight)?;
    let wanted = arguments.flags(10)?.iter().take(2).filter(|is_wanted| **is_wanted).count();
    let traffic = Some(Traffic::of(tensors.iter().cycle().take(3 * wanted)));
    let (flops, element) = (once * wanted as f64, arguments.element(0));
    Some(Cost { flops, traffic, element, ..Cost::default() })
}

/// The forward pass has two products. The backward pass has five, because it recomputes the scores.
fn attention_cost(arguments: &Arguments<'_>, is_backward: bool, causal: usize) -> Option<Cost> {
    let first = usize::from(is_backward);
    let [query, key, value] = [0, 1, 2].map(|index| arguments.tensor(first + index));
    let (query, key, value) = (query?, key?, value?);
    let [heads @ .., queries, width] = &query.sides[..] else { return None };
    let [.., keys, value_width] = value.sides[..] else { return None };
    let is_causal = arguments.flag(causal);
    let pairs = match (is_causal, queries.min(keys)) {
        (Some(true), square) => square * (square + 1.0) / 2.0 + (queries - square) * keys,
        _ => queries * keys,
    };
    let widths = if is_backward { 3.0 * width + 2.0 * value_width } else { width + value_width };
    let output = query.with_sides([heads, &[*queries, value_width]].concat());
    let tensors = [&query, &key, &value, &output];
    Some(Cost {
        flops: 2.0 * heads.iter().product::<f64>() * pairs * widths,
        traffic: Some(Traffic::of(tensors.into_iter().cycle().take(4 + 4 * first))),
        element: arguments.element(first),
        may_be_causal: is_causal.is_none() && *queries > 1.0,
    })
}
