//! The filters in words, for the title of a page.

use std::fmt::Display;
use std::ops::RangeInclusive;

use cupti_analysis::units::duration;

use super::{Filters, Pattern};

impl Filters {
    /// A trace's `name` with what the filters choose, such as `train (only kernels matching “gemm”)`.
    pub fn title(&self, name: &str) -> String {
        let time = |time: std::time::Duration| duration(time.as_nanos() as f64);
        let matching = |what: &str, pattern: &Option<Pattern>| {
            pattern.as_ref().map(|pattern| format!("{what} matching “{}”", pattern.text()))
        };
        let lines = self.line.iter().map(|(file, lines)| match lines {
            Some(lines) => format!("{} of {file}", number_range("line", lines, &u32::MAX)),
            None => file.clone(),
        });
        let user_code = self.user_code.iter().map(|pattern| format!("“{pattern}”"));
        let phrases = [
            matching("only kernels", &self.kernel),
            matching("only kernels", &self.name),
            matching("only ranges", &self.range),
            matching("only work from functions", &self.function),
            joined(lines, " or ").map(|lines| format!("only work from {lines}")),
            numbers("rank", &self.rank),
            numbers("device", &self.device),
            self.step
                .as_ref()
                .map(|steps| format!("only {}", number_range("step", steps, &u64::MAX))),
            self.from.map(|from| format!("from {}", time(from))),
            self.until.map(|until| format!("until {}", time(until))),
            self.last.map(|last| format!("only the last {}", time(last))),
            matching("steps begin at names", &self.step_at),
            matching("communication includes kernels", &self.communication),
            joined(user_code, " or ").map(|files| format!("own code is files matching {files}")),
            self.raw_clocks.then(|| "clocks not corrected".into()),
        ];
        match joined(phrases.into_iter().flatten(), "; ") {
            Some(phrases) => format!("{name} ({phrases})"),
            None => name.into(),
        }
    }
}

fn joined(texts: impl Iterator<Item = String>, joint: &str) -> Option<String> {
    texts.reduce(|all, next| format!("{all}{joint}{next}"))
}

fn numbers(noun: &str, numbers: &[u32]) -> Option<String> {
    let plural = if numbers.len() > 1 { "s" } else { "" };
    joined(numbers.iter().map(u32::to_string), ", ").map(|all| format!("only {noun}{plural} {all}"))
}

/// Such as `step 3`, `steps 3 to 5` or, if it reaches `no_end`, `steps from 3`.
fn number_range<N: Display + PartialEq>(
    noun: &str,
    numbers: &RangeInclusive<N>,
    no_end: &N,
) -> String {
    match (numbers.start(), numbers.end()) {
        (first, last) if first == last => format!("{noun} {first}"),
        (first, last) if last == no_end => format!("{noun}s from {first}"),
        (first, last) => format!("{noun}s {first} to {last}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn title(filters: &[(&str, &str)]) -> String {
        let mut all = Filters::default();
        filters.iter().for_each(|(name, value)| all.set(name, value).unwrap());
        all.title("run")
    }

    #[test]
    fn filters_read_as_words() {
        assert_eq!(title(&[]), "run");
        let filters = [("kernel", "gemm"), ("rank", "0,3"), ("step", "3-"), ("line", "a.py:4-9")];
        let words = "only kernels matching “gemm”; only work from lines 4 to 9 of a.py; \
                     only ranks 0, 3; only steps from 3";
        assert_eq!(title(&filters), format!("run ({words})"));
    }

    #[test]
    fn every_filter_changes_the_title() {
        for &name in Filters::NAMES {
            let value = match name {
                "from" | "until" | "last" => "1s",
                "raw_clocks" => "true",
                _ => "1",
            };
            assert_ne!(title(&[(name, value)]), "run", "{name}");
        }
    }
}
