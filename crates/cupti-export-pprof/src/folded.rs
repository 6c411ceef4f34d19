//! Writes a profile as folded stacks: `main (train.py:31);saxpy 2500`.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};

use crate::profile::Location;
use crate::{Measure, Profile};

pub(crate) fn write(profile: &Profile, measure: Measure, out: impl Write) -> io::Result<()> {
    let titles = Vec::from_iter(profile.locations.iter().map(|it| escaped(&title(profile, it))));
    let mut lines = BTreeMap::<Vec<&str>, i64>::new();
    for (stack, totals) in profile.stacks.iter().filter(|(_, totals)| totals.of(measure) > 0) {
        let frames = stack.iter().map(|index| titles[*index].as_str());
        let sum = lines.entry(frames.collect()).or_default();
        *sum = sum.saturating_add(totals.of(measure));
    }
    let mut out = BufWriter::new(out);
    lines.iter().try_for_each(|(frames, sum)| writeln!(out, "{} {sum}", frames.join(";")))?;
    out.flush()
}

fn title(profile: &Profile, location: &Location) -> String {
    let function = &profile.functions[location.function];
    match (&function.file, location.line) {
        (Some(file), Some(line)) => format!("{} ({file}:{line})", function.name),
        (Some(file), None) => format!("{} ({file})", function.name),
        (None, _) => function.name.to_string(),
    }
}

/// The format has no quoting, so these characters are written as escapes such as `\u{3b}`:
///
/// - `;`, which ends a frame;
/// - control characters, line breaks, and marks that change the direction of text;
/// - a `#` at the start, which makes a line a comment;
/// - the space before a number at the end, which would be read as a second count.
fn escaped(title: &str) -> String {
    let title = title.trim_matches(' ');
    let is_number = |word: &str| word.chars().all(|it| it.is_ascii_digit() || it == '.');
    let before_number = title.rfind(' ').filter(|at| is_number(&title[at + 1..]));
    let mut text = String::with_capacity(title.len());
    for (at, character) in title.char_indices() {
        let is_special = match character {
            ';' | '\u{61c}' | '\u{200e}' | '\u{200f}' => true,
            '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => true,
            '#' => at == 0,
            ' ' => before_number == Some(at),
            _ => character.is_control() || character.is_whitespace(),
        };
        if is_special { text.extend(character.escape_unicode()) } else { text.push(character) }
    }
    text
}
