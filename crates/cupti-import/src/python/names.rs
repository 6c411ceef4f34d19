//! Parses the names of torch.profiler's Python events.

use std::borrow::Cow;

use cupti_records::Name;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Function {
    /// `torch/nn/modules/linear.py(114): forward`.
    Python(Code),
    /// `nn.Module: Linear_0`, which stands for the module's `__call__`. It holds the class.
    Module(Name),
    /// `<built-in method item of Tensor object>`, as `Tensor.item`.
    BuiltIn(Name),
    /// An event that becomes no frame, such as the `<function main>` that some versions put inside
    /// that function's own event.
    Other,
    /// The synthetic frame between a forward operator and its backward pass. No event has it.
    Backward,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Code {
    pub name: Name,
    pub file: Name,
    /// Where the function was when the profiler first saw it.
    pub line: Option<u32>,
    /// Whether the profiler saw the function being called, so that `line` is its first line.
    pub is_first_line: bool,
}

impl Function {
    pub fn parse(name: &str) -> Self {
        if let Some(module) = name.strip_prefix("nn.Module: ") {
            let numbered = module.rsplit_once('_').filter(|(_, it)| it.parse::<u64>().is_ok());
            return Self::Module(numbered.map_or(module, |(class, _)| class).into());
        }
        if let Some((place, function)) = name.rsplit_once("): ")
            && let Some((file, line)) = place.rsplit_once('(')
            && let Ok(line) = line.parse::<i64>()
        {
            let (file, line) = (file.into(), line.try_into().ok().filter(|line| *line > 0));
            return Self::Python(Code { name: function.into(), file, line, is_first_line: true });
        }
        match name.strip_prefix('<').and_then(|name| name.strip_suffix('>')) {
            Some(inner) if !inner.starts_with("function ") => {
                Self::BuiltIn(built_in(inner).unwrap_or_else(|| name.into()))
            }
            _ => Self::Other,
        }
    }

    /// Whether a thread that is in it waits for a backward pass.
    pub fn runs_backward(&self) -> bool {
        match self {
            Self::Python(Code { name, file, .. }) => {
                matches!(&**name, "backward" | "grad")
                    && (file.ends_with("torch/autograd/__init__.py")
                        || file.ends_with("torch/_tensor.py"))
            }
            Self::BuiltIn(name) => name.ends_with(".run_backward"),
            _ => false,
        }
    }
}

/// Whether `name` looks like one of torch.profiler's.
pub fn is_function_name(name: &[u8]) -> bool {
    name.starts_with(b"<")
        || name.starts_with(b"nn.Module: ")
        || name.windows(3).any(|it| it == b"): ")
}

fn built_in(description: &str) -> Option<Name> {
    if let Some(function) = description.strip_prefix("built-in function ") {
        return Some(function.into());
    }
    let (method, owner) = description.strip_prefix("built-in method ")?.split_once(" of ")?;
    let class = owner.strip_suffix(" object")?;
    // Functions of extension modules are reported as methods of these types.
    let is_holder = matches!(class, "type" | "PyCapsule") || class.starts_with("pybind11_");
    Some(if is_holder { method.into() } else { format!("{class}.{method}").into() })
}

/// The name without its ` at 0x…` address, which makes a built-in method's name differ for each
/// object.
pub fn without_address(name: Cow<'_, [u8]>) -> Cow<'_, [u8]> {
    const AT: &[u8] = b" at 0x";
    let Some(inner) = name.strip_suffix(b">").filter(|_| name.starts_with(b"<")) else {
        return name;
    };
    let digits = inner.iter().rev().take_while(|byte| byte.is_ascii_hexdigit()).count();
    match inner[..inner.len() - digits].strip_suffix(AT) {
        Some(rest) => [rest, b">"].concat().into(),
        None => name,
    }
}
