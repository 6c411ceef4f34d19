//! The filters that choose part of a trace, for every command that reads one, and for Python.

mod pattern;
mod title;

use std::ops::RangeInclusive;
use std::time::Duration;

use cupti_analysis::Query;
use cupti_records::select::Selection;
use regex::Regex;

use self::pattern::Pattern;
use crate::Misuse;

/// The filters that select part of a trace. They are parsed as command-line flags, or [set by
/// name](Self::set).
#[derive(Clone, Debug, Default, clap::Args)]
#[group(id = "selection")]
#[command(next_help_heading = "Selection", about = None, long_about = None)]
pub struct Filters {
    /// Start this long after the trace's first event, such as 1.5s or 200ms
    #[arg(long, value_name = "TIME", value_parser = offset, allow_hyphen_values = true)]
    from: Option<Duration>,

    /// End this long after the trace's first event
    #[arg(long, value_name = "TIME", value_parser = offset, allow_hyphen_values = true)]
    until: Option<Duration>,

    /// Only the last part of the trace, of this length, such as 30s or 5min
    #[arg(long, value_name = "TIME", value_parser = offset, allow_hyphen_values = true)]
    last: Option<Duration>,

    /// Only one step (3), a range of steps (3-5), or all from one step on (3-). The `steps` view
    /// shows the numbers
    #[arg(long, value_name = "N[-M]", value_parser = steps)]
    step: Option<RangeInclusive<u64>>,

    /// Define the steps yourself: one begins at each range, kernel, function or line (train.py:40)
    /// that matches
    #[arg(long, value_name = "REGEX", value_parser = Pattern::new)]
    step_at: Option<Pattern>,

    /// Only the ranges whose names match, with their nested ranges and the work that they launch
    #[arg(long, value_name = "REGEX", value_parser = Pattern::new)]
    range: Option<Pattern>,

    /// Only these ranks
    #[arg(long, value_name = "N,…", value_delimiter = ',')]
    rank: Vec<u32>,

    /// Only these devices, by their ordinal in each process
    #[arg(long, value_name = "N,…", value_delimiter = ',')]
    device: Vec<u32>,

    /// Only the kernels whose names match. All other GPU work is left out
    #[arg(long, value_name = "REGEX", value_parser = Pattern::new)]
    kernel: Option<Pattern>,

    /// In a view of calls, ranges or operators, only the rows whose names match. In other views,
    /// the same as --kernel
    #[arg(long, value_name = "REGEX", value_parser = Pattern::new, conflicts_with = "kernel")]
    name: Option<Pattern>,

    /// Only the GPU work and API calls with this line in their call stack: train.py:51,
    /// train.py:40-60 or train.py
    #[arg(long, value_name = "FILE[:N[-M]]", value_parser = lines)]
    line: Vec<Lines>,

    /// Only the GPU work and API calls with a matching function in their call stack
    #[arg(long, value_name = "REGEX", value_parser = Pattern::new)]
    function: Option<Pattern>,

    /// Treat files whose paths match as your own code, and all others as libraries. Can be repeated
    #[arg(long, value_name = "REGEX", value_parser = Regex::new)]
    user_code: Vec<Regex>,

    /// Also count kernels whose names match as communication, such as your own all-reduce
    #[arg(long, value_name = "REGEX", value_parser = Pattern::new)]
    communication: Option<Pattern>,

    /// Do not correct the offsets between the machines' clocks, which are estimated from the end
    /// times of collectives
    #[arg(long)]
    raw_clocks: bool,
}

/// A suffix of a file's path, and a range of its lines (`None` for all).
type Lines = (String, Option<RangeInclusive<u32>>);

impl Filters {
    /// The names of the flags, with `_` for `-`.
    pub const NAMES: &[&str] = &[
        "from",
        "until",
        "last",
        "step",
        "step_at",
        "range",
        "rank",
        "device",
        "kernel",
        "name",
        "line",
        "function",
        "user_code",
        "communication",
        "raw_clocks",
    ];

    /// Sets the filter `name`, one of [`NAMES`](Self::NAMES), to a value written as on the command
    /// line. For a flag that can be repeated, the value is added. `raw_clocks` takes `true` or
    /// `false`.
    pub fn set(&mut self, name: &str, value: &str) -> Result<(), Misuse> {
        self.parse(name, value).map_err(|why| match Self::NAMES.contains(&name) {
            true => Misuse::new(format!("{value:?} is not a valid value for `{name}`: {why}")),
            false => Misuse::new(why),
        })
    }

    fn parse(&mut self, name: &str, value: &str) -> Result<(), String> {
        let pattern = || Pattern::new(value).map(Some).map_err(|error| error.to_string());
        let numbers = || {
            let numbers = value.split(',').map(|number| number.trim().parse::<u32>());
            numbers.collect::<Result<Vec<_>, _>>().map_err(|_| "give whole numbers from 0")
        };
        match name {
            "from" => self.from = Some(offset(value)?),
            "until" => self.until = Some(offset(value)?),
            "last" => self.last = Some(offset(value)?),
            "step" => self.step = Some(steps(value)?),
            "step_at" => self.step_at = pattern()?,
            "range" => self.range = pattern()?,
            "rank" => self.rank.extend(numbers()?),
            "device" => self.device.extend(numbers()?),
            "kernel" => self.kernel = pattern()?,
            "name" => self.name = pattern()?,
            "line" => self.line.push(lines(value)?),
            "function" => self.function = pattern()?,
            "user_code" => self.user_code.push(Regex::new(value).map_err(|it| it.to_string())?),
            "communication" => self.communication = pattern()?,
            "raw_clocks" => self.raw_clocks = value.parse().map_err(|_| "it is true or false")?,
            _ => {
                return Err(format!(
                    "there is no filter `{name}`; there are {}",
                    Self::NAMES.join(", ")
                ));
            }
        }
        Ok(())
    }

    /// Restricts `query` to the part of a trace that these filters select.
    pub fn narrow(&self, query: Query) -> Result<Query, Misuse> {
        if self.kernel.is_some() && self.name.is_some() {
            return Err(Misuse::new("--name does not go with --kernel"));
        }
        let mut query = query.select(self.selection());
        if let Some(pattern) = self.name.clone() {
            query = query.name(move |name| pattern.matches(name));
        }
        if let Some(pattern) = self.step_at.clone() {
            query = query.step_at(move |name| pattern.matches(name));
        }
        if let Some(pattern) = self.communication.clone() {
            query = query.communication(move |name| pattern.matches(name));
        }
        if self.raw_clocks {
            query = query.with_raw_clocks();
        }
        query.check()?;
        Ok(query)
    }

    /// A query with these filters and no views, for reading the records themselves.
    pub fn query(&self) -> Result<Query, Misuse> {
        self.narrow(Query::new(&[]))
    }

    /// The same filters with this `--rank`.
    #[must_use]
    pub fn of_rank(&self, rank: u32) -> Self {
        Self { rank: vec![rank], ..self.clone() }
    }

    fn selection(&self) -> Selection {
        let mut selection = Selection::new().ranks(self.rank.clone()).devices(self.device.clone());
        if let Some(offset) = self.from {
            selection = selection.from(offset);
        }
        if let Some(offset) = self.until {
            selection = selection.until(offset);
        }
        if let Some(length) = self.last {
            selection = selection.last(length);
        }
        if let Some(steps) = self.step.clone() {
            selection = selection.steps(steps);
        }
        if let Some(pattern) = self.range.clone() {
            selection = selection.range(move |name| pattern.matches(name));
        }
        if let Some(pattern) = self.kernel.clone() {
            selection = selection.kernel(move |name| pattern.matches(name));
        }
        for (file, lines) in self.line.clone() {
            selection = selection.line(file, lines);
        }
        if let Some(pattern) = self.function.clone() {
            selection = selection.function(move |name| pattern.matches(name));
        }
        if !self.user_code.is_empty() {
            let patterns = self.user_code.clone();
            selection =
                selection.user_code(move |path| patterns.iter().any(|it| it.is_match(path)));
        }
        selection
    }

    /// Whether the selection may start after the trace does, and so in the middle of a gap.
    pub(crate) fn starts_late(&self) -> bool {
        self.from.or(self.last).is_some() || self.step.is_some()
    }
}

fn offset(text: &str) -> Result<Duration, String> {
    if text.starts_with('-') {
        return Err("a time cannot be negative; --last 30s counts back from the end".to_owned());
    }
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

fn lines(text: &str) -> Result<Lines, String> {
    let advice = || "write it like train.py:51, train.py:40-60 or train.py".to_owned();
    // A file's name may hold a colon too.
    let is_numbers =
        |(_, end): &(&str, &str)| end.bytes().all(|it| it.is_ascii_digit() || it == b'-');
    let (file, lines) = match text.rsplit_once(':').filter(is_numbers) {
        Some((file, numbers)) => {
            let (first, last) = steps(numbers).map_err(|_| advice())?.into_inner();
            let first = first.try_into().map_err(|_| advice())?;
            (file, Some(first..=last.try_into().unwrap_or(u32::MAX)))
        }
        None => (text, None),
    };
    if file.is_empty() { Err(advice()) } else { Ok((file.into(), lines)) }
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
    fn a_line_is_a_file_with_one_number_a_run_or_none() {
        let parsed =
            ["a.py:3", "a.py:3-5", "x/a.py", "c:d.py", "c:d.py:3-"].map(|it| lines(it).unwrap());
        let files = parsed.each_ref().map(|(file, _)| file.as_str());
        assert_eq!(files, ["a.py", "a.py", "x/a.py", "c:d.py", "c:d.py"]);
        assert_eq!(
            parsed.map(|it| it.1),
            [Some(3..=3), Some(3..=5), None, None, Some(3..=u32::MAX)]
        );
        assert!(
            ["", ":3", "a.py:", "a.py:5-3", "a.py:99999999999"]
                .map(lines)
                .iter()
                .all(Result::is_err)
        );
    }

    #[test]
    fn every_flag_can_be_set_by_name_to_the_same_effect() {
        use clap::{Args, FromArgMatches};

        let command = Filters::augment_args(clap::Command::new("test"));
        let flags = Vec::from_iter(command.get_arguments().map(|it| it.get_id().as_str()));
        assert_eq!(flags, Filters::NAMES);
        for name in Filters::NAMES {
            let flag = format!("--{}", name.replace('_', "-"));
            let (value, flag) = match *name {
                "raw_clocks" => ("true", flag),
                "from" | "until" | "last" => ("2s", format!("{flag}=2s")),
                _ => ("2", format!("{flag}=2")),
            };
            let parsed = Filters::from_arg_matches(&command.clone().get_matches_from(["", &flag]));
            let mut set = Filters::default();
            set.set(name, value).unwrap();
            assert_eq!(format!("{set:?}"), format!("{:?}", parsed.unwrap()));
        }
    }

    #[test]
    fn a_time_needs_its_unit() {
        assert_eq!(offset("1.5s"), Ok(Duration::from_millis(1500)));
        assert!(offset("15").unwrap_err().contains("200ms"));
    }
}
