//! Text from a trace, made safe to show.

/// `text` with an escape sequence for each character that a terminal would act on.
///
/// ```
/// assert_eq!(cupti_import::text::printable("a\n\x1b[2J é"), r"a\n\u{1b}[2J é");
/// ```
pub fn printable(text: &str) -> String {
    let mut printable = String::with_capacity(text.len());
    for character in text.chars() {
        if is_active(character) {
            printable.extend(character.escape_default());
        } else {
            printable.push(character);
        }
    }
    printable
}

/// Whether it is a control, a line separator, or a mark that reverses the direction of text.
pub fn is_active(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_that_a_terminal_acts_on_survives() {
        assert_eq!(printable("\r\u{9b}\u{202e}\x7f\t"), r"\r\u{9b}\u{202e}\u{7f}\t");
    }
}
