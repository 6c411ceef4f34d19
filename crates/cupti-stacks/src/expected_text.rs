//! A hash of the text that a frame's source line is expected to have.
//!
//! A line number from Inductor's cache may be out of date. Such a frame carries this hash in its
//! `source` field, and the `Namer` compares it with the file. A hash is used so that no source text
//! is recorded when the user has turned that off.

use cupti_records::Name;

use crate::cache::Key;

/// Marks a hash. No line of Python source contains this character.
const MARK: char = '\0';
/// A long line is cut short when it is read.
const COMPARED_CHARACTERS: usize = 160;

/// The hash of `text`, as a string for a frame's `source`.
pub(crate) fn of(text: &str) -> Name {
    let letters = text.trim().chars().take(COMPARED_CHARACTERS);
    format!("{MARK}{:x}", letters.fold(Key::new(), |key, letter| key.with(letter as usize)).word())
        .into()
}

/// Whether `source` came from [`of`].
#[cfg(feature = "names")]
pub(crate) fn is_hash(source: &str) -> bool {
    source.starts_with(MARK)
}
