//! Says what text a frame's line should have, without giving that text away.
//!
//! Until it is named, a frame whose line may be out of date has this in place of its source.

use cupti_records::Name;

use crate::cache::Key;

/// No line of Python holds it.
const MARK: char = '\0';
/// A long line is cut short when it is read.
const COMPARED_CHARACTERS: usize = 160;

/// What stands for `text`.
pub(crate) fn of(text: &str) -> Name {
    let letters = text.trim().chars().take(COMPARED_CHARACTERS);
    format!("{MARK}{:x}", letters.fold(Key::new(), |key, letter| key.with(letter as usize)).word())
        .into()
}

/// Whether `source` came from [`of`].
#[cfg(feature = "names")]
pub(crate) fn is_one(source: &str) -> bool {
    source.starts_with(MARK)
}
