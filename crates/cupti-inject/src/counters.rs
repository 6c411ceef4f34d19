//! Kernel replay and PC sampling inside the traced process, as its environment asks.

use std::env;
use std::error::Error;
use std::process::Command;

use cupti_counters::{LaunchReplay, StallSampler};
use regex_lite::Regex;

use crate::host::Host;

const METRICS: &str = "CUSCOPE_REPLAY_METRICS";
const KERNEL: &str = "CUSCOPE_REPLAY_KERNEL";
const SKIP: &str = "CUSCOPE_REPLAY_SKIP";
const COUNT: &str = "CUSCOPE_REPLAY_COUNT";
const STALLS: &str = "CUSCOPE_STALLS";

/// Which launches each traced process replays, and for which metrics.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Replay {
    /// Presets, short names and NVIDIA's names.
    pub metrics: Vec<String>,
    /// Only the kernels whose demangled names match.
    pub kernel: Option<Regex>,
    /// How many of those launches go by first.
    pub skip: u64,
    /// How many are measured.
    pub count: Option<u64>,
}

impl Replay {
    /// Passes these settings to `command` and its children.
    pub fn apply(&self, command: &mut Command) {
        command.envs([
            (METRICS, self.metrics.join(",")),
            (KERNEL, self.kernel.as_ref().map(Regex::to_string).unwrap_or_default()),
            (SKIP, self.skip.to_string()),
            (COUNT, self.count.map(|count| count.to_string()).unwrap_or_default()),
        ]);
    }

    fn from_environment() -> Result<Option<Self>, String> {
        let Some(metrics) = variable::<String>(METRICS)? else { return Ok(None) };
        Ok(Some(Self {
            metrics: metrics.split(',').map(String::from).collect(),
            kernel: variable(KERNEL)?,
            skip: variable(SKIP)?.unwrap_or(0),
            count: variable(COUNT)?,
        }))
    }
}

fn variable<T: std::str::FromStr<Err: Error>>(name: &str) -> Result<Option<T>, String> {
    let value = env::var_os(name).filter(|value| !value.is_empty());
    let parse = |value: std::ffi::OsString| {
        value.to_string_lossy().parse().map_err(|error| format!("{name} is {value:?}: {error}"))
    };
    value.map(parse).transpose()
}

/// Has `command` and its children sample where their kernels stall.
pub fn sample_stalls(command: &mut Command) {
    command.env(STALLS, "1");
}

/// Whatever reads counters in this process. It is never dropped: the process may end while another
/// thread is in the middle of a launch.
#[derive(Debug, Default)]
pub(crate) struct Counters {
    stalls: Option<&'static StallSampler>,
}

impl Counters {
    /// Starts what the environment asks for. A failure becomes a record.
    pub fn start(host: &Host) -> Self {
        Self::try_start(host).unwrap_or_else(|error| {
            host.feed.submit(crate::tracer::unavailable(host, &*error));
            Self::default()
        })
    }

    fn try_start(host: &Host) -> Result<Self, Box<dyn Error>> {
        let feed = host.feed.clone();
        if let Some(Replay { metrics, kernel, skip, count }) = Replay::from_environment()? {
            let replay = LaunchReplay::builder(metrics)
                .kernels(move |name| kernel.as_ref().is_none_or(|kernel| kernel.is_match(name)))
                .skip(skip)
                .count(count.unwrap_or(u64::MAX));
            std::mem::forget(replay.start(feed).map_err(|error| error.detail())?);
        } else if variable::<u8>(STALLS)?.is_some_and(|on| on != 0) {
            let stalls = StallSampler::start(feed).map_err(|error| error.detail())?;
            return Ok(Self { stalls: Some(Box::leak(Box::new(stalls))) });
        }
        Ok(Self::default())
    }

    /// Puts what has been read so far in the feed.
    pub fn flush(&self) {
        self.stalls.iter().for_each(|stalls| stalls.flush());
    }
}
