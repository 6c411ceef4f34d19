//! Converts to HTML both text from a trace and sentences that were written for a terminal.

use std::fmt::{self, Formatter};
use std::sync::LazyLock;

use cupti_analysis::View;
use cupti_analysis::units::count;
use regex_lite::{Captures, Regex};

use crate::render::printable;

const MAX_TEXT_CHARS: usize = 1000;
/// This many warnings or notes are shown at once. More can be expanded, up to `MAX_CAVEATS` in all.
const SHOWN_CAVEATS: usize = 6;
const MAX_CAVEATS: usize = 40;

/// Makes any text safe for an element or a quoted attribute: control characters are made visible,
/// markup is escaped, and the length is limited.
pub(super) fn text(raw: &str) -> String {
    text_within(raw, MAX_TEXT_CHARS)
}

pub(super) fn text_within(raw: &str, chars: usize) -> String {
    let end = raw.char_indices().nth(chars).map_or(raw.len(), |(at, _)| at);
    escaped(printable(&raw[..end])) + if end < raw.len() { "…" } else { "" }
}

pub(super) fn escaped(text: String) -> String {
    let entities = [('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;"), ('"', "&quot;")];
    entities.into_iter().fold(text, |text, (special, entity)| text.replace(special, entity))
}

/// Converts terminal sentences to HTML, for a page that has tables of these views.
#[derive(Clone, Copy)]
pub(super) struct Prose<'a>(pub &'a [View]);

impl Prose<'_> {
    /// Text in backquotes and flags become `<code>`. `--view idle` becomes a link to that table.
    pub fn of(self, raw: &str) -> String {
        let html = text(raw);
        let parts = Vec::from_iter(html.split('`'));
        let pair = |(index, pair): (usize, &[&str])| {
            let plain = self.without_flags(pair[0], index == 0);
            match pair.get(1) {
                Some(quoted) if 2 * index + 2 < parts.len() => {
                    format!("{plain}<code>{quoted}</code>")
                }
                Some(unclosed) => format!("{plain}`{}", self.without_flags(unclosed, false)),
                None => plain,
            }
        };
        parts.chunks(2).enumerate().map(pair).collect()
    }

    fn without_flags(self, html: &str, is_first: bool) -> String {
        static FLAG: LazyLock<Regex> = LazyLock::new(|| {
            let view = r"--view (?<view>[a-z]+)(?: --rank (?<rank>\d+))?";
            let other =
                r"(?:cuscope [a-z]+ )?--[a-z][a-z-]+(?: (?:\d+%|A,B|native|unified-memory))?";
            Regex::new(&format!(r"(?<before>^|\. |[ (])(?:{view}|(?<other>{other}))"))
                .expect("the pattern is valid")
        });
        let replace = |found: &Captures| {
            let before = &found["before"];
            let Some(view) = found.name("view").and_then(|name| View::from_name(name.as_str()))
            else {
                return format!("{before}<code>{}</code>", &found[0][before.len()..]);
            };
            let article = match before {
                ". " => "The",
                "" if is_first => "The",
                "(" => "see the",
                _ => "the",
            };
            let rank = found.name("rank").map(|rank| rank.as_str());
            // The table of idle time sums over ranks.
            let view = if view == View::Idle && rank.is_some() { View::Gaps } else { view };
            let of_rank = rank.map(|rank| format!(" for rank {rank}")).unwrap_or_default();
            let request = rank.map(|rank| format!(" data-rank={rank}")).unwrap_or_default();
            let table = format!("{} table{of_rank}", view.title());
            match self.0.contains(&view) {
                true => format!(r##"{before}{article} <a href="#{view}"{request}>{table}</a>"##),
                false => format!("{before}{article} {table}"),
            }
        };
        FLAG.replace_all(html, replace).into_owned()
    }

    /// `class` is `warning` or `note`.
    pub fn caveats(self, class: &str, sentences: &[String], f: &mut Formatter<'_>) -> fmt::Result {
        let (kept, dropped) = sentences.split_at(sentences.len().min(MAX_CAVEATS));
        for (index, sentence) in kept.iter().enumerate() {
            if index == SHOWN_CAVEATS {
                let more = count((sentences.len() - index) as u64);
                writeln!(f, "<details><summary class={class}>And {more} more</summary>")?;
            }
            writeln!(f, "<p class={class}>{}</p>", self.of(sentence))?;
        }
        if !dropped.is_empty() {
            writeln!(
                f,
                "<p class={class}>The page has no room for the last {}.</p>",
                dropped.len()
            )?;
        }
        if kept.len() > SHOWN_CAVEATS { writeln!(f, "</details>") } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_view_becomes_a_link_in_words() {
        let prose = Prose(&[View::Idle, View::Gaps]);
        let idle = r##"<a href="#idle">Idle time table</a>"##;
        assert_eq!(
            prose.of("Fuse. --view idle shows where."),
            format!("Fuse. The {idle} shows where.")
        );
        assert_eq!(
            prose.of("--view idle --rank 3 shows"),
            r##"The <a href="#gaps" data-rank=3>Gaps table for rank 3</a> shows"##
        );
        assert_eq!(prose.of("out (--view idle)."), format!("out (see the {idle})."));
        assert_eq!(prose.of("more in --view health."), "more in the GPU health table.");
    }

    #[test]
    fn other_flags_and_quoted_names_become_code() {
        let prose = Prose(&[View::Idle]);
        assert_eq!(prose.of("Record with --sample."), "Record with <code>--sample</code>.");
        assert_eq!(prose.of("in `<b> --view idle`."), "in <code>&lt;b&gt; --view idle</code>.");
        assert_eq!(prose.of("one ` alone"), "one ` alone");
    }
}
