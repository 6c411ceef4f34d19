//! Makes names readable: demangles symbols, and moves a `traceparent` from a range's name to its own field.

use std::{fmt, mem, thread};

use cpp_demangle::{DemangleOptions, ParseOptions, Symbol};
use foldhash::HashMap;

use crate::{Name, Range, Record, TraceContext};

/// CUTLASS nests templates deeper than the demangler's default allows.
const MAX_NESTING: u32 = 320;
/// A short symbol can expand to an exponentially long name. It stays mangled past this length.
const MAX_NAME_BYTES: usize = 1 << 16;
const MAX_REMEMBERED_BYTES: usize = 32 << 20;

/// The cast and the suffix that each spell an integer literal's type.
const LITERALS: [(&str, &str); 5] = [
    ("(unsigned int)", "u"),
    ("(long)", "l"),
    ("(unsigned long)", "ul"),
    ("(long long)", "ll"),
    ("(unsigned long long)", "ull"),
];

/// Demangles each symbol once.
#[derive(Debug, Default)]
pub(super) struct Demangler {
    known: HashMap<Name, Option<Name>>,
    bytes: usize,
}

impl Demangler {
    pub(super) fn rename(&mut self, record: &mut Record) {
        match record {
            Record::Kernel(kernel) if kernel.mangled_name.is_none() => {
                kernel.mangled_name = self.replace(&mut kernel.name);
            }
            Record::Unfinished(work) => _ = work.name.as_mut().map(|name| self.replace(name)),
            Record::CounterValue(value) => _ = self.replace(&mut value.name),
            Record::StallSample(sample) => _ = self.replace(&mut sample.function),
            Record::Range(range) | Record::RangeOpened(range) => lift_trace_context(range),
            _ => {}
        }
    }

    /// Demangles `name` in place, and returns the symbol if it was one.
    fn replace(&mut self, name: &mut Name) -> Option<Name> {
        if !name.starts_with("_Z") {
            return None;
        }
        let readable = match self.known.get(name) {
            Some(readable) => readable.clone(),
            None => {
                if self.bytes > MAX_REMEMBERED_BYTES {
                    *self = Self::default();
                }
                let readable = demangle(name);
                self.bytes += name.len() + readable.as_ref().map_or(0, |name| name.len());
                self.known.insert(name.clone(), readable.clone());
                readable
            }
        };
        Some(mem::replace(name, readable?))
    }
}

/// The C++ name that `symbol` stands for, or `None` if it is no mangled symbol.
///
/// This is slow. The [`Linker`](crate::Linker) calls it once for each distinct name.
pub fn demangle(symbol: &str) -> Option<Name> {
    // Without the prefix, `f` would be read as the type `float`.
    if !symbol.starts_with("_Z") {
        return None;
    }
    // The demangler recurses with large frames, more than the caller's stack may have room for.
    let thread = thread::Builder::new().stack_size(16 << 20);
    thread::scope(|scope| thread.spawn_scoped(scope, || spell_out(symbol)).ok()?.join().ok()?)
}

fn spell_out(symbol: &str) -> Option<Name> {
    struct Bounded(String);

    impl fmt::Write for Bounded {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            self.0.push_str(text);
            if self.0.len() > MAX_NAME_BYTES { Err(fmt::Error) } else { Ok(()) }
        }
    }

    let parsing = ParseOptions::default().recursion_limit(MAX_NESTING);
    let symbol = Symbol::new_with_options(symbol.as_bytes(), &parsing).ok()?;
    let spell = |options: DemangleOptions| {
        let mut name = Bounded(String::new());
        symbol.structured_demangle(&mut name, &options.recursion_limit(MAX_NESTING)).ok()?;
        Some(name.0)
    };
    // Names are spelled as `c++filt` and torch.profiler spell them, so that traces compare. Those
    // give a kernel's own return type, but not that of a function whose lambda is its argument.
    let mut name = spell(DemangleOptions::new())?;
    if name.starts_with("void ") {
        name = format!("void {}", spell(DemangleOptions::new().no_return_type())?);
    }
    Some(LITERALS.iter().fold(name, |name, (cast, suffix)| respell(&name, cast, suffix)).into())
}

/// Turns `(unsigned long)2` into `2ul`.
fn respell(name: &str, cast: &str, suffix: &str) -> String {
    let mut pieces = name.split(cast);
    let mut respelled = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let rest = piece.trim_start_matches(|c: char| c.is_ascii_digit() || c == '-');
        let number = &piece[..piece.len() - rest.len()];
        let is_literal = number.parse::<i128>().is_ok();
        respelled.extend(if is_literal { [number, suffix, rest] } else { [cast, number, rest] });
    }
    respelled
}

/// Moves `traceparent=00-…` from the name to `trace`, so that equal ranges keep equal names.
fn lift_trace_context(range: &mut Range) {
    const KEY: &str = "traceparent";
    if range.name.len() < TraceContext::TEXT_LEN {
        return;
    }
    let found = range.name.match_indices("00-").find_map(|(at, _)| {
        let context = TraceContext::parse(range.name.get(at..at + TraceContext::TEXT_LEN)?)?;
        Some((at, context))
    });
    let Some((at, context)) = found else { return };
    let is_filler = |c: char| c.is_whitespace() || "=:,;|'\"".contains(c);
    let before = range.name[..at].trim_end_matches(is_filler);
    let before = before.strip_suffix(KEY).unwrap_or(before).trim_end_matches(is_filler);
    let after = range.name[at + TraceContext::TEXT_LEN..].trim_start_matches(is_filler);
    let name = format!("{before} {after}");
    range.name = Some(name.trim()).filter(|name| !name.is_empty()).unwrap_or(KEY).into();
    range.trace = range.trace.or(Some(context));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_template_is_spelled_as_cxxfilt_spells_it() {
        let lambda = "host<long>(long)::{lambda(long)#1}";
        let expected = format!("void kernel<{lambda}, 2ul, -3l>({lambda}, void (*)(int))");
        let name = demangle("_Z6kernelIZ4hostIlEvT_EUllE_Lm2ELln3EEvS1_PFviE");
        assert_eq!(name.as_deref(), Some(expected.as_str()));
    }

    #[test]
    fn a_plain_name_is_not_read_as_a_type() {
        assert_eq!(demangle("f"), None);
    }
}
