//! Turns symbols into qualified names, such as `model::Layer::forward`, with no parameters.

use std::fmt::{self, Write};

use cpp_demangle::{DemangleOptions, ParseOptions, Symbol};

/// A short symbol can spell out an exponentially long name, so names are cut at this length.
const MAX_NAME_BYTES: usize = 1024;
const MAX_NESTING: u32 = 320;

/// Takes text until it is full.
#[derive(Default)]
struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let room = MAX_NAME_BYTES.saturating_sub(self.0.len());
        self.0.push_str(&text[..text.floor_char_boundary(room)]);
        if text.len() <= room {
            return Ok(());
        }
        if !self.is_cut() {
            self.0.push('…');
        }
        Err(fmt::Error)
    }
}

impl Bounded {
    fn is_cut(&self) -> bool {
        self.0.ends_with('…')
    }
}

/// The name of the C, C++ or Rust function that has this symbol.
pub(super) fn function_name(symbol: &str) -> String {
    let mut name = Bounded::default();
    if let Some(rust) = as_rust(symbol) {
        _ = write!(name, "{rust:#}");
        return name.0;
    }
    let symbol = without_suffix(symbol);
    let parsing = ParseOptions::default().recursion_limit(MAX_NESTING);
    let options = DemangleOptions::new().no_params().no_return_type().recursion_limit(MAX_NESTING);
    // Without the prefix, `f` would be read as the type `float`.
    let is_spelled = symbol.starts_with("_Z")
        && Symbol::new_with_options(symbol.as_bytes(), &parsing)
            .is_ok_and(|it| it.structured_demangle(&mut name, &options).is_ok() || name.is_cut());
    if !is_spelled {
        name = Bounded::default();
        _ = name.write_str(symbol);
    }
    name.0
}

pub(super) fn is_mangled(symbol: &str) -> bool {
    symbol.starts_with("_Z") || symbol.starts_with("_R")
}

/// Leaves out what marks a compiler's copy or part of a function (`.isra.0`, `.cold`), or a version.
pub(super) fn without_suffix(symbol: &str) -> &str {
    symbol.split(['.', '@']).next().filter(|it| !it.is_empty()).unwrap_or(symbol)
}

/// Rust's older symbols are valid C++ ones too. They end in a hash.
fn as_rust(symbol: &str) -> Option<rustc_demangle::Demangle<'_>> {
    let has_hash = |(at, _)| symbol.as_bytes().get(at + "17h".len() + 16) == Some(&b'E');
    let is_rust = symbol.starts_with("_R") || symbol.match_indices("17h").any(has_hash);
    is_rust.then(|| rustc_demangle::try_demangle(symbol).ok())?
}
