//! Shortens demangled C++ names to the parts that tell kernels apart.

/// Shortens a demangled name to at most `width` characters.
///
/// The return type, parameters, namespaces and lambdas are always removed. If the name is still too
/// long, these are removed in turn: numeric template arguments, element types, the deepest
/// templates, and finally the middle of the text.
///
/// ```
/// let name = "void at::native::reduce_kernel<512, 1, at::native::MeanOps<float> >(char*, int)";
/// assert_eq!(cupti_analysis::short_name(name, 80), "reduce_kernel<512, 1, MeanOps<float>>");
/// assert_eq!(cupti_analysis::short_name(name, 30), "reduce_kernel<MeanOps<float>>");
/// assert_eq!(cupti_analysis::short_name(name, 22), "reduce_kernel<MeanOps>");
/// ```
pub fn short_name(name: &str, width: usize) -> String {
    let mut parser = Parser { rest: name };
    let looks_like_cpp = name.contains(['<', '(']) || name.contains("::");
    let term = looks_like_cpp.then(|| parser.term(0)).flatten();
    let Some(term) = term.filter(|term| parser.rest.is_empty() && !term.name.is_empty()) else {
        return ellipsize(name, width);
    };
    let details = [Detail::All, Detail::Types].map(|detail| (detail, MAX_DEPTH));
    let mut text = String::new();
    for (detail, depth) in
        details.into_iter().chain((1..=MAX_DEPTH).rev().map(|it| (Detail::Functions, it)))
    {
        text = term.write(detail, depth);
        if text.chars().count() <= width {
            break;
        }
    }
    ellipsize(&text, width)
}

/// `text` cut to `width` characters. The cut is in the middle, as variants often differ at the end.
pub(crate) fn ellipsize(text: &str, width: usize) -> String {
    let length = text.chars().count();
    if length <= width {
        return text.into();
    }
    let (kept, tail) = (width.saturating_sub(1), width / 3);
    text.chars().take(kept - tail).chain(['…']).chain(text.chars().skip(length - tail)).collect()
}

/// Which template arguments are shown.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Detail {
    /// Those that say what a kernel does, such as a functor.
    Functions,
    /// Also its element types, each once.
    Types,
    /// Also numbers and the types in [`BOILERPLATE_TYPES`].
    All,
}

const ELEMENT_TYPES: &[&str] = &[
    "bool",
    "char",
    "short",
    "int",
    "long",
    "float",
    "double",
    "Half",
    "__half",
    "BFloat16",
    "__nv_bfloat16",
    "signed",
    "unsigned",
    "void",
];
/// PyTorch passes these to every elementwise kernel.
const BOILERPLATE_TYPES: &[&str] =
    &["Array", "array", "OffsetCalculator", "WithCast", "WithoutCast"];

/// A name with templates nested deeper than this is treated as plain text, not as C++.
const MAX_DEPTH: usize = 24;

/// The last meaningful part of a qualified name, with its template arguments.
#[derive(Default)]
struct Term<'a> {
    name: &'a str,
    arguments: Vec<Term<'a>>,
}

impl Term<'_> {
    fn write(&self, detail: Detail, depth: usize) -> String {
        let shown = self.arguments.iter().filter(|it| depth > 0 && it.detail() <= detail);
        let mut arguments: Vec<_> = shown.map(|it| it.write(detail, depth - 1)).collect();
        if detail < Detail::All {
            arguments.dedup();
        }
        if arguments.is_empty() {
            return self.name.into();
        }
        format!("{}<{}>", self.name, arguments.join(", "))
    }

    fn detail(&self) -> Detail {
        let is_literal = matches!(self.name, "true" | "false")
            || self.name.starts_with(|first: char| first.is_ascii_digit() || first == '-');
        if is_literal || BOILERPLATE_TYPES.iter().any(|ending| self.name.ends_with(ending)) {
            Detail::All
        } else if self.name.split([' ', '*']).next().is_some_and(|it| ELEMENT_TYPES.contains(&it)) {
            Detail::Types
        } else {
            Detail::Functions
        }
    }

    /// Whether this part is less informative than its enclosing scope, as `operator` or `type` is.
    fn is_filler(&self) -> bool {
        matches!(self.name, "" | "operator" | "const" | "Params" | "type" | "*" | "&" | "const*")
    }
}

struct Parser<'a> {
    rest: &'a str,
}

impl<'a> Parser<'a> {
    /// Parses one name with its template arguments, up to the `,` or `>` that ends it.
    fn term(&mut self, depth: usize) -> Option<Term<'a>> {
        let mut best = Term::default();
        while !self.rest.is_empty() && !self.rest.starts_with([',', '>']) {
            let end =
                self.rest.find(['<', '>', ',', '(', '{', '[', ':']).unwrap_or(self.rest.len());
            let mut part = Term {
                name: self.rest[..end].trim().trim_start_matches("void "),
                arguments: Vec::new(),
            };
            self.rest = &self.rest[end..];
            if self.take("<") {
                part.arguments = self.arguments(depth + 1)?;
            } else if self.rest.starts_with(['(', '{', '[']) {
                self.skip_brackets()?;
            } else if self.rest.starts_with(':') && !self.take("::") {
                return None;
            }
            if !part.is_filler() {
                best = part;
            }
        }
        Some(best)
    }

    fn arguments(&mut self, depth: usize) -> Option<Vec<Term<'a>>> {
        if depth > MAX_DEPTH {
            return None;
        }
        let mut arguments = Vec::new();
        loop {
            arguments.extend(Some(self.term(depth)?).filter(|term| !term.name.is_empty()));
            if !self.take(",") {
                return self.take(">").then_some(arguments);
            }
        }
    }

    fn skip_brackets(&mut self) -> Option<()> {
        let mut open = 0;
        let end = self.rest.find(|character| {
            open += i64::from(matches!(character, '(' | '{' | '['));
            open -= i64::from(matches!(character, ')' | '}' | ']'));
            open == 0
        })?;
        self.rest = &self.rest[end + 1..];
        Some(())
    }

    fn take(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_lambda_is_named_after_its_enclosing_function() {
        let name = "void at::native::unrolled_elementwise_kernel<at::native::direct_copy_kernel_cuda(\
            at::TensorIteratorBase&)::{lambda()#3}::operator()() const::{lambda(float)#1}, \
            std::array<char*, 2ul>, 4>(int, std::array<char*, 2ul>)";
        let short = "unrolled_elementwise_kernel<direct_copy_kernel_cuda, array<char*, 2ul>, 4>";
        assert_eq!(short_name(name, 100), short);
    }

    #[test]
    fn the_functor_is_the_last_template_argument_to_be_removed() {
        let name =
            "elementwise<4, BinaryFunctor<float, float, MulFunctor<float> >, Array<char*, 3> >";
        assert_eq!(short_name(name, 55), "elementwise<BinaryFunctor<float, MulFunctor<float>>>");
        assert_eq!(short_name(name, 40), "elementwise<BinaryFunctor<MulFunctor>>");
    }

    #[test]
    fn nsight_systems_spelling_shortens_alike() {
        let name = "void at::each<(int)128, void impl<<unnamed>::copy(at::Iterator &)::[lambda() \
            (instance 3)]::operator ()() const::[lambda(float) (instance 1)]>(T1 &)>(int, T3)";
        assert_eq!(short_name(name, 100), "each<128, impl<copy>>");
    }

    #[test]
    fn anonymous_namespaces_and_casts_are_removed() {
        assert_eq!(short_name("void (anonymous namespace)::sort<(Order)2>(int*)", 80), "sort<2>");
    }

    #[test]
    fn what_is_not_cpp_stays_as_it_is() {
        for name in
            ["triton_poi_fused_0", "a < b", "layer: 3 (fused", "<script>", "void ", "a, (b)"]
        {
            assert_eq!(short_name(name, 80), name);
        }
        assert_eq!(short_name("ééééé", 3), "é…é");
        assert_eq!(short_name(&"a<".repeat(100_000), 4), "a<…<");
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn any_name_fits(name in prop::collection::vec(prop::sample::select(
            &["a", "é", "<", ">", ",", "(", ")", "{", "}", ":", "::", " ", "1"][..]), 0..40),
            width in 1..30_usize,
        ) {
            prop_assert!(short_name(&name.concat(), width).chars().count() <= width);
        }
    }
}
