//! Parses an operator's arguments from the lists of shapes, types and values that PyTorch records.

use cupti_records::{Range, Value};

use crate::class::Element;

/// No operator with a formula has this many arguments, although a `cat` may have this many tensors.
const MAX_ITEMS: usize = 4096;

/// The items of a list such as `[[2, 3], , x]`.
fn items(list: &str) -> Option<Vec<&str>> {
    let inner = list.trim().strip_prefix('[')?.strip_suffix(']')?;
    let mut depth = 0_i64;
    let parts = inner.split(|character| {
        depth += i64::from(character == '[') - i64::from(character == ']');
        character == ',' && depth == 0
    });
    let items = Vec::from_iter(parts.map(str::trim).take(MAX_ITEMS + 1));
    (items.len() <= MAX_ITEMS).then(|| if items == [""] { Vec::new() } else { items })
}

fn numbers(list: &str) -> Option<Vec<f64>> {
    items(list)?.iter().map(|item| item.parse::<u64>().ok().map(|it| it as f64)).collect()
}

/// A tensor with at least one dimension. PyTorch gives no shape for any other argument.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Tensor {
    pub sides: Vec<f64>,
    /// The size of an element, if its type was recorded.
    pub element_bytes: Option<u8>,
}

impl Tensor {
    pub fn elements(&self) -> f64 {
        self.sides.iter().product()
    }

    /// A tensor of the same type.
    pub fn with_sides(&self, sides: Vec<f64>) -> Self {
        Self { sides, element_bytes: self.element_bytes }
    }
}

#[derive(Debug)]
pub(super) struct Arguments<'a> {
    shapes: Vec<&'a str>,
    types: Vec<&'a str>,
    values: Vec<&'a str>,
}

impl<'a> Arguments<'a> {
    pub fn of(operator: &'a Range) -> Option<Self> {
        let list = |key| match operator.attributes.get(key) {
            Some(Value::Text(text)) => items(text).unwrap_or_default(),
            _ => Vec::new(),
        };
        let shapes = items(operator.shapes.as_ref()?)?;
        Some(Self { shapes, types: list(Range::INPUT_TYPES), values: list(Range::INPUT_VALUES) })
    }

    pub fn tensor(&self, index: usize) -> Option<Tensor> {
        let sides = numbers(self.shapes.get(index)?).filter(|sides| !sides.is_empty())?;
        Some(Tensor { sides, element_bytes: self.types.get(index).and_then(|it| type_of(it).0) })
    }

    /// The tensors among the first `count` arguments. `emit_nvtx` makes each tensor of a list an
    /// argument, and torch.profiler keeps the list.
    pub fn tensors(&self, count: usize) -> Vec<Tensor> {
        let listed = |index: usize| {
            let shapes = items(self.shapes[index]).unwrap_or_default().into_iter();
            shapes.filter_map(|it| Some(Tensor { sides: numbers(it)?, element_bytes: None }))
        };
        let indices = 0..count.min(self.shapes.len());
        indices.flat_map(|index| self.tensor(index).into_iter().chain(listed(index))).collect()
    }

    pub fn element(&self, index: usize) -> Option<Element> {
        type_of(self.types.get(index)?).1
    }

    pub fn flag(&self, index: usize) -> Option<bool> {
        flag(self.values.get(index)?)
    }

    pub fn flags(&self, index: usize) -> Option<Vec<bool>> {
        items(self.values.get(index)?)?.into_iter().map(flag).collect()
    }

    pub fn numbers(&self, index: usize) -> Option<Vec<f64>> {
        numbers(self.values.get(index)?)
    }
}

fn flag(text: &str) -> Option<bool> {
    match text {
        "True" => Some(true),
        "False" => Some(false),
        _ => None,
    }
}

/// The size of a C++ type, and its [`Element`] if a matmul can use it. The name has had its spaces
/// removed.
fn type_of(name: &str) -> (Option<u8>, Option<Element>) {
    let element = match name {
        "double" => Element::Float64,
        "float" => Element::Float32,
        "c10::Half" | "c10::BFloat16" => Element::Float16,
        "signedchar" => Element::Byte,
        _ if name.starts_with("c10::Float8") => Element::Byte,
        "bool" | "unsignedchar" => return (Some(1), None),
        "short" | "shortint" => return (Some(2), None),
        "int" => return (Some(4), None),
        "long" | "longint" | "c10::complex<float>" => return (Some(8), None),
        "c10::complex<double>" => return (Some(16), None),
        _ => return (None, None),
    };
    (Some(element.bytes()), Some(element))
}
