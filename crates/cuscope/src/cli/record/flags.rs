//! The flags that say what to trace, and when.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use cupti_counters::Sampler;
use cupti_health::HealthSampler;
use cupti_records::{Kind, Kinds, Summary};
use cupti_safe::{Activity, GraphNodes, SessionBuilder, Stacks};
use cuscope::recording::{Capture, Keep, Settings};
use humantime::{format_duration, parse_duration};

use super::devices::DeviceName;

#[derive(Debug, clap::Args)]
pub struct Flags {
    /// Also trace these activities: unified-memory, overhead, whole-graphs (one record for each
    /// graph launch, instead of one for each node), all-driver-calls, all-runtime-calls,
    /// cupti-syncs, or a CUpti_ActivityKind
    #[arg(long, value_name = "LIST", value_delimiter = ',', help_heading = WHAT)]
    enable: Vec<Activity>,

    /// Do not trace these activities: kernels, copies, sets (memsets), calls (CUDA API calls),
    /// syncs, allocations
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = default_activity, help_heading = WHAT)]
    disable: Vec<Activity>,

    /// Trace the kernels inside only this share of each CUDA graph's launches, such as 2%. Every
    /// launch is still timed as a whole. This costs far less, but the totals of those kernels
    /// become estimates [default: 100%]
    #[arg(long, value_name = "SHARE", help_heading = WHAT)]
    graph_nodes: Option<GraphNodes>,

    /// Trace and sample only these GPUs. Give CUDA device ordinals as this command sees them, or
    /// UUIDs as `nvidia-smi -L` prints them. The start of a UUID is enough
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = DeviceName::parse, help_heading = WHAT)]
    pub devices: Vec<DeviceName>,

    /// Which call stacks to record: python (a program without Python gets none), native (C++ and
    /// Rust; build with debug information for lines) or none
    #[arg(long, value_name = "KIND", default_value_t = Stacks::Python, help_heading = WHAT)]
    stacks: Stacks,

    /// Leave the text of source lines out of the trace. Paths, function names and line numbers are
    /// still recorded
    #[arg(long, help_heading = WHAT)]
    no_source: bool,

    /// Leave both command lines and the text of source lines out of the trace
    #[arg(long, help_heading = WHAT)]
    no_command_line: bool,

    /// Start tracing this long after the command starts
    #[arg(long, value_name = "TIME", value_parser = parse_duration, help_heading = WHEN)]
    delay: Option<Duration>,

    /// Stop tracing after this long. The command keeps running
    #[arg(long, value_name = "TIME", value_parser = parse_duration, help_heading = WHEN)]
    duration: Option<Duration>,

    /// Trace only between cudaProfilerStart and cudaProfilerStop
    #[arg(long, conflicts_with = "capture_range", help_heading = WHEN)]
    capture_profiler: bool,

    /// Trace only while an NVTX range of this name is open
    #[arg(long, value_name = "NAME", help_heading = WHEN)]
    capture_range: Option<String>,

    /// Start paused: trace nothing until `cuscope ctl start`
    #[arg(
        long,
        conflicts_with_all = ["delay", "duration", "capture_profiler", "capture_range"],
        help_heading = WHEN
    )]
    paused: bool,

    /// If no GPU work finishes for this long, record which kernels are still unfinished
    #[arg(long, value_name = "TIME", value_parser = positive_time, help_heading = SAFETY)]
    hang_timeout: Option<Duration>,

    /// The most data that each process may have on disk waiting to be collected. Further records
    /// are dropped and counted [default: 2GiB]
    #[arg(long, value_name = "SIZE", value_parser = positive_size, help_heading = SAFETY)]
    spool_limit: Option<u64>,

    /// How often the records of finished work are saved. SIGKILL loses the records since the last
    /// save [default: 250ms]
    #[arg(long, value_name = "TIME", value_parser = flush_interval, help_heading = SAFETY)]
    flush_interval: Option<Duration>,

    /// The size of CUPTI's activity buffers. A hung kernel holds back the other records in its
    /// buffer [default: 2MiB]
    #[arg(long, value_name = "SIZE", value_parser = buffer_size, help_heading = SAFETY)]
    buffer_size: Option<u64>,

    /// Do not intercept _exit, exec and fatal signals. A process that ends by one of these then
    /// loses its last records
    #[arg(long, help_heading = SAFETY)]
    no_exit_hooks: bool,
}

pub const WHAT: &str = "What to trace";
const WHEN: &str = "When to trace";
const SAFETY: &str = "When things go wrong";

impl Flags {
    pub fn settings(&self, output: PathBuf) -> Settings {
        let mut settings = Settings::new(output);
        settings.enable = self.enable.clone();
        settings.disable = self.disable.clone();
        settings.graph_nodes = self.graph_nodes;
        self.devices.iter().for_each(|device| device.add_to(&mut settings));
        settings.command_line = !self.no_command_line;
        (settings.stacks, settings.source) = (self.stacks, !self.no_source);
        (settings.delay, settings.duration) = (self.delay, self.duration);
        let range = self.capture_range.clone().map(Capture::Range);
        settings.capture = range.or(self.capture_profiler.then_some(Capture::Profiler));
        settings.paused = self.paused;
        settings.hang_timeout = self.hang_timeout;
        settings.spool_limit_bytes = self.spool_limit.unwrap_or(settings.spool_limit_bytes);
        settings.flush_interval = self.flush_interval.unwrap_or(settings.flush_interval);
        settings.buffer_bytes = self.buffer_size.unwrap_or(settings.buffer_bytes);
        settings.exit_hooks = !self.no_exit_hooks;
        settings
    }

    /// The likely reason for a trace with no GPU work in it, if these flags give one.
    pub fn why_empty(&self, summary: &Summary) -> Option<&'static str> {
        let waits = self.paused || self.delay.is_some() || self.duration.is_some();
        let mut work = Kind::ALL.iter().filter(|kind| Kinds::GPU_WORK.contains(**kind));
        if work.any(|kind| summary.count(*kind) > 0) || summary.losses().next().is_some() {
            None
        } else if waits || self.capture_profiler || self.capture_range.is_some() {
            Some("no GPU work was launched while tracing was on")
        } else {
            (!self.devices.is_empty()).then_some("no work ran on the GPUs that --devices names")
        }
    }
}

fn default_activity(text: &str) -> Result<Activity, String> {
    text.parse().ok().filter(|activity| Activity::DEFAULT.contains(activity)).ok_or_else(|| {
        let names = Vec::from_iter(Activity::DEFAULT.iter().map(Activity::to_string));
        format!("give one of those that are on by default: {}", names.join(", "))
    })
}

fn flush_interval(text: &str) -> Result<Duration, String> {
    time_in(text, SessionBuilder::FLUSH_INTERVALS)
}

pub fn sample_interval(text: &str) -> Result<Duration, String> {
    time_in(text, Sampler::INTERVALS)
}

pub fn health_interval(text: &str) -> Result<Duration, String> {
    time_in(text, HealthSampler::INTERVALS)
}

fn time_in(text: &str, allowed: RangeInclusive<Duration>) -> Result<Duration, String> {
    let [least, most] = [allowed.start(), allowed.end()].map(|time| format_duration(*time));
    let time = parse_duration(text).ok().filter(|time| allowed.contains(time));
    time.ok_or_else(|| format!("give a time from {least} to {most}"))
}

fn buffer_size(text: &str) -> Result<u64, String> {
    let allowed = SessionBuilder::BUFFER_BYTES;
    let [least, most] = [allowed.start(), allowed.end()].map(|bytes| ByteSize(*bytes as u64));
    let size = positive_size(text).ok().filter(|bytes| allowed.contains(&(*bytes as usize)));
    size.ok_or_else(|| format!("give a size from {least} to {most}"))
}

fn positive_time(text: &str) -> Result<Duration, String> {
    let time = parse_duration(text).ok().filter(|time| !time.is_zero());
    time.ok_or_else(|| "give a time above zero, such as 60s".into())
}

fn positive_size(text: &str) -> Result<u64, String> {
    let size = text.parse::<ByteSize>().ok().filter(|size| size.0 > 0);
    size.map(|size| size.0).ok_or_else(|| "give a size above zero, such as 2GiB".into())
}

/// Reads a time or a size. A size ends in B, so that `5m` can only be minutes.
pub fn keep(text: &str) -> Result<Keep, String> {
    let keep = match text.ends_with(['B', 'b']) {
        true => positive_size(text).map(Keep::Bytes),
        false if text.ends_with('M') => Err(String::new()),
        false => positive_time(text).map(Keep::Newest),
    };
    keep.map_err(|_| "give a time such as 60s, or a size such as 2GiB".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keep_takes_a_time_or_a_size_and_guesses_at_neither() {
        assert_eq!(keep("5m"), Ok(Keep::Newest(Duration::from_secs(300))));
        assert_eq!(keep("2GiB"), Ok(Keep::Bytes(2 << 30)));
        for unclear in ["60", "500M", "0s", "0B", ""] {
            assert!(keep(unclear).is_err(), "{unclear}");
        }
    }
}
