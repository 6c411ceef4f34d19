//! The flags that choose part of a trace, for every command that reads one.

use std::ops::RangeInclusive;
use std::time::Duration;

use cupti_records::select::Selection;
use regex::Regex;

#[derive(Clone, Debug, clap::Args)]
#[group(id = "selection")]
#[command(next_help_heading = "Selection")]
pub struct Args {
    /// Start this long after the trace's first event, such as 1.5s or 200ms
    #[arg(long, value_name = "TIME", value_parser = offset)]
    pub(super) from: Option<Duration>,

    /// End this long after the trace's first event
    #[arg(long, value_name = "TIME", value_parser = offset)]
    pub(super) until: Option<Duration>,

    /// Only this step (3) or these (3-5, or 3- for the rest), as ranges like `step 3` mark them
    #[arg(long, value_name = "N[-M]", value_parser = steps)]
    pub(super) step: Option<RangeInclusive<u64>>,

    /// Only the ranges whose name matches, with all that they enclose and launch
    #[arg(long, value_name = "REGEX")]
    range: Option<Regex>,

    /// Only these ranks
    #[arg(long, value_name = "N,…", value_delimiter = ',')]
    rank: Vec<u32>,

    /// Only these devices, by their ordinal in each process
    #[arg(long, value_name = "N,…", value_delimiter = ',')]
    device: Vec<u32>,

    /// Of all GPU work, only the kernels whose name matches
    #[arg(long, visible_alias = "name", value_name = "REGEX")]
    pub(super) kernel: Option<Regex>,
}

impl Args {
    pub fn selection(&self) -> Selection {
        let mut selection = Selection::new().ranks(self.rank.clone()).devices(self.device.clone());
        if let Some(offset) = self.from {
            selection = selection.from(offset);
        }
        if let Some(offset) = self.until {
            selection = selection.until(offset);
        }
        if let Some(steps) = self.step.clone() {
            selection = selection.steps(steps);
        }
        if let Some(pattern) = self.range.clone() {
            selection = selection.range(matcher(pattern));
        }
        if let Some(pattern) = self.kernel.clone() {
            selection = selection.kernel(matcher(pattern));
        }
        selection
    }

    /// Whether it takes work out from between other work, which makes the GPU look idle.
    pub fn leaves_holes(&self) -> bool {
        self.range.is_some() || self.kernel.is_some()
    }
}

/// A name pasted whole matches too, though its brackets mean something else in a pattern.
pub(super) fn matcher(pattern: Regex) -> impl Fn(&str) -> bool {
    move |name| name == pattern.as_str() || pattern.is_match(name)
}

fn offset(text: &str) -> Result<Duration, String> {
    humantime::parse_duration(text).map_err(|error| format!("{error}; write it like 1.5s or 200ms"))
}

fn steps(text: &str) -> Result<RangeInclusive<u64>, String> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let last = if last.is_empty() { Ok(u64::MAX) } else { last.parse() };
    match (first.parse(), last) {
        (Ok(first), Ok(last)) if first <= last => Ok(first..=last),
        _ => Err("write one step like 3, or the first and the last like 3-5".to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn steps_are_one_number_or_a_run() {
        assert_eq!(["3", "3-5", "3-"].map(steps), [Ok(3..=3), Ok(3..=5), Ok(3..=u64::MAX)]);
        assert!(["", "-3", "5-3", "x"].map(steps).iter().all(Result::is_err));
    }

    #[test]
    fn a_time_needs_its_unit() {
        assert_eq!(offset("1.5s"), Ok(Duration::from_millis(1500)));
        assert!(offset("15").unwrap_err().contains("200ms"));
    }

    #[test]
    fn a_pasted_name_matches_itself() {
        let name = "scale(float*, int)";
        assert!(matcher(Regex::new(name).unwrap())(name));
    }
}
