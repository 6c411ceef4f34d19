//! Splits a kernel's name into its function and its template arguments, and those into words.

/// How much of a name is read. The informative part comes early, and CUTLASS's names are very long.
const MAX_BYTES: usize = 4096;
/// Namespaces that say nothing about a kernel. FBGEMM's would match `gemm`, although few of its
/// kernels are matmuls.
const IGNORED_NAMESPACES: &[&str] =
    &["(anonymous namespace)::", "<unnamed>::", "fbgemm_gpu::", "fbgemm::"];

/// Text in lower case with `_` around each word: `cub::DeviceScan` is `_cub_device_scan_`.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Words(String);

impl Words {
    fn of(text: &str) -> Self {
        let (bytes, mut words) = (text.as_bytes(), String::from('_'));
        for (at, byte) in bytes.iter().enumerate() {
            let follows_capital = at > 0 && bytes[at - 1].is_ascii_uppercase();
            let starts_word = byte.is_ascii_uppercase()
                && (!follows_capital || bytes.get(at + 1).is_some_and(u8::is_ascii_lowercase));
            if (starts_word || !byte.is_ascii_alphanumeric()) && !words.ends_with('_') {
                words.push('_');
            }
            if byte.is_ascii_alphanumeric() {
                words.push(byte.to_ascii_lowercase().into());
            }
        }
        if !words.ends_with('_') {
            words.push('_');
        }
        Self(words)
    }

    /// Whether the text matches any of the space-separated `patterns`. In a pattern, `*` stands for
    /// any text, and `^` for the beginning.
    pub fn has(&self, patterns: &str) -> bool {
        patterns.split_ascii_whitespace().any(|pattern| {
            let mut parts = pattern.split('*');
            let first = parts.next().unwrap_or_default();
            let rest = match first.strip_prefix('^') {
                Some(prefix) => self.0[1..].strip_prefix(prefix),
                None if self.0.contains(first) => self.0.split_once(first).map(|it| it.1),
                None => None,
            };
            rest.and_then(|rest| parts.try_fold(rest, |rest, it| Some(rest.split_once(it)?.1)))
                .is_some()
        })
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.0.split('_').filter(|word| !word.is_empty())
    }
}

/// A kernel's name without its return type and its parameters, which say nothing of what it does.
#[derive(Debug)]
pub(super) struct KernelName {
    /// The function, with its namespaces.
    pub function: Words,
    /// Its template arguments.
    pub arguments: Words,
}

impl KernelName {
    pub fn parse(name: &str) -> Self {
        let end = (0..=name.len().min(MAX_BYTES)).rfind(|end| name.is_char_boundary(*end));
        let name = &name[..end.unwrap_or(0)];
        let (function, arguments) = match name.strip_prefix("_Z") {
            Some(mangled) => split_mangled(mangled),
            None => split_demangled(name),
        };
        Self { function: Words::of(&function), arguments: Words::of(&arguments) }
    }

    /// Whether the function or its arguments hold any of `patterns`.
    pub fn has(&self, patterns: &str) -> bool {
        self.function.has(patterns) || self.arguments.has(patterns)
    }

    pub fn words(&self) -> impl Iterator<Item = &str> {
        self.function.iter().chain(self.arguments.iter())
    }
}

fn split_demangled(name: &str) -> (String, String) {
    let name = IGNORED_NAMESPACES.iter().fold(name.to_owned(), |name, it| name.replace(it, ""));
    let (mut function, mut arguments, mut depth) = (String::new(), String::new(), 0_u32);
    for character in name.chars() {
        match character {
            '(' if depth == 0 && !function.is_empty() => break,
            ' ' if depth == 0 && (function == "void" || function.ends_with("::type")) => {
                function.clear();
                arguments.clear();
            }
            '<' | '>' => {
                depth = if character == '<' { depth + 1 } else { depth.saturating_sub(1) };
                arguments.push(' ');
            }
            _ if depth == 0 => function.push(character),
            _ => arguments.push(character),
        }
    }
    (function, arguments)
}

/// Splits a name that is still mangled, because demanglers fail on some of CUTLASS's names. Each
/// part of the function's name follows its length, and `I` begins the template arguments.
fn split_mangled(name: &str) -> (String, String) {
    let (mut function, mut rest) = (String::new(), name.trim_start_matches(['N', 'L']));
    while let Some((part, after)) = take_identifier(rest) {
        if !part.starts_with("_GLOBAL__N") {
            function.extend([part, " "]);
        }
        rest = after;
    }
    let arguments = rest.strip_prefix('I').unwrap_or_default();
    (function, arguments.into())
}

fn take_identifier(text: &str) -> Option<(&str, &str)> {
    let (length, rest) = text.split_at(text.find(|it: char| !it.is_ascii_digit())?);
    rest.split_at_checked(length.parse().ok()?)
}
