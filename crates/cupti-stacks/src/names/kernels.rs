//! Recognises the host code that nvcc writes for a kernel.
//!
//! `tick<<<1, 32>>>(p)` calls a host function `tick`, which calls `__device_stub__Z4tickPi`, which
//! calls `cudaLaunchKernel`. The first has the kernel's name, file and line, and so looks like the
//! user's. But the line that the user wants is that of the launch.

use foldhash::HashSet;

use super::spelling::without_suffix;

const STUB: &str = "__device_stub_";

/// The kernels of one binary.
#[derive(Default)]
pub(super) struct Kernels {
    /// Their symbols, as [`comparable`] gives them.
    symbols: HashSet<String>,
    /// The names of those that have a stub, for functions whose symbol is only their name.
    names: HashSet<String>,
}

impl Kernels {
    /// Notes the kernel that a function is the stub of, if it is one.
    pub fn add_stub(&mut self, symbol: &str) {
        let Some(kernel) = kernel_of_stub(symbol) else { return };
        self.names.extend(identifiers(kernel).last().map(String::from));
        self.symbols.insert(comparable(kernel));
    }

    /// Notes the symbols among a binary's constant strings, by which it registers its kernels with
    /// the runtime. They are there even if the stubs were inlined.
    pub fn add_registered(&mut self, constants: &[u8]) {
        let strings = constants.split(|byte| *byte == 0).filter(|it| it.starts_with(b"_Z"));
        self.symbols.extend(strings.filter_map(|it| str::from_utf8(it).ok()).map(comparable));
    }

    /// Whether `symbol` is that of a stub, or of the host function that has a kernel's name.
    /// `inlined` is the function that it calls there, if that was inlined.
    pub fn is_launch_code(&self, symbol: &str, inlined: Option<&str>) -> bool {
        let symbol = without_suffix(symbol);
        if symbol.contains(STUB) {
            return true;
        }
        if symbol.starts_with("_Z") && self.symbols.contains(&comparable(symbol)) {
            return true;
        }
        // DWARF gives a static function only its name, and a template's with its arguments.
        let name = if symbol.starts_with("_Z") { identifiers(symbol).last() } else { Some(symbol) };
        let Some(name) = name.and_then(|it| it.split('<').next()) else { return false };
        match inlined.map(|callee| (callee, kernel_of_stub(callee))) {
            Some((_, Some(kernel))) => identifiers(kernel).last() == Some(name),
            Some((callee, None)) => callee.contains(&format!("__wrapper{STUB}{name}")),
            // The type of a `__device__` lambda has another name on the host, and so has its kernel.
            None if symbol.starts_with("_Z") && !symbol.contains("dl_wrapper_t") => false,
            None => self.names.contains(name),
        }
    }
}

/// `_Z4tickPi` for `__device_stub__Z4tickPi`, and for that name mangled.
fn kernel_of_stub(symbol: &str) -> Option<&str> {
    let name = if symbol.starts_with("_Z") { identifiers(symbol).last()? } else { symbol };
    name.strip_prefix(STUB).filter(|kernel| kernel.starts_with("_Z"))
}

/// The parts of a mangled function's qualified name, up to any template arguments.
fn identifiers(symbol: &str) -> impl Iterator<Item = &str> {
    let mut rest = symbol.strip_prefix("_Z").unwrap_or_default();
    let most = if rest.starts_with('N') { usize::MAX } else { 1 };
    let next = move || {
        let (identifier, after) = split_identifier(rest.trim_start_matches(['N', 'L']))?;
        rest = after;
        Some(identifier)
    };
    std::iter::from_fn(next).take(most)
}

/// Splits `4tickPi` into `tick` and `Pi`.
fn split_identifier(text: &str) -> Option<(&str, &str)> {
    let (length, rest) = text.split_at(text.find(|letter: char| !letter.is_ascii_digit())?);
    rest.split_at_checked(length.parse().ok()?)
}

/// A symbol without what differs between host and device: the mark of a static function, and the
/// name of an anonymous namespace.
fn comparable(symbol: &str) -> String {
    let (mut common, mut rest) = (String::new(), symbol.strip_prefix("_Z").unwrap_or(symbol));
    while let Some((identifier, after)) = split_identifier(rest.trim_start_matches(['N', 'L'])) {
        common.push_str(if identifier.starts_with("_GLOBAL__N_") { "" } else { identifier });
        common.push(':');
        rest = after;
    }
    common + rest
}
