//! Starts kernel replay or PC sampling inside the traced process, if the settings ask for either.

use std::collections::HashMap;
use std::error::Error;
use std::process::Command;

use cupti_counters::{LaunchReplay, StallSampler};
use regex_lite::Regex;

use crate::process_state::ProcessState;
use crate::settings::{self, Settings};

/// Which launches each traced process replays, and for which metrics.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Replay {
    /// Presets, short names and NVIDIA's names.
    pub metrics: Vec<String>,
    /// Only the kernels whose demangled names match.
    pub kernel: Option<Regex>,
    /// How many matching launches are skipped first.
    pub skip: u64,
    /// How many launches are measured. `None` means all of them.
    pub count: Option<u64>,
}

impl Replay {
    /// Copies these choices into the `replay_` fields of `settings`.
    pub fn store_in(&self, settings: &mut Settings) {
        settings.replay_metrics = self.metrics.clone();
        settings.replay_kernel = self.kernel.as_ref().map(Regex::to_string);
        settings.replay_skip = self.skip;
        settings.replay_count = self.count;
    }

    /// Sets the variables for these choices on `command`, whose children inherit them.
    pub fn apply(&self, command: &mut Command) {
        let mut chosen = Settings::default();
        self.store_in(&mut chosen);
        let chosen = HashMap::<_, _>::from_iter(chosen.variables());
        for name in Settings::COUNTER_VARIABLES.iter().filter(|name| **name != settings::STALLS) {
            // An empty value counts as unset, and overrides an inherited one.
            command.env(name, chosen.get(name).cloned().flatten().unwrap_or_default());
        }
    }
}

/// Turns PC sampling on for `command` and its children, as [`Settings::pc_sampling`] does.
pub fn sample_stalls(command: &mut Command) {
    command.env(settings::STALLS, "1");
}

/// The reader of hardware counters in this process, if there is one. The reader is leaked, because
/// the process may end while another thread is in the middle of a launch.
#[derive(Debug, Default)]
pub(crate) struct Counters {
    stalls: Option<&'static StallSampler>,
}

impl Counters {
    /// Starts what `settings` ask for. A failure becomes a loss record, and tracing goes on.
    pub fn start(state: &ProcessState, settings: &Settings) -> Self {
        Self::try_start(state, settings).unwrap_or_else(|error| {
            state.feed.submit(state.unavailable(&*error));
            Self::default()
        })
    }

    fn try_start(state: &ProcessState, settings: &Settings) -> Result<Self, Box<dyn Error>> {
        let feed = state.feed.clone();
        if !settings.replay_metrics.is_empty() {
            let kernel = settings.replay_kernel_regex()?;
            let replay = LaunchReplay::builder(settings.replay_metrics.clone())
                .kernels(move |name| kernel.as_ref().is_none_or(|kernel| kernel.is_match(name)))
                .skip(settings.replay_skip)
                .count(settings.replay_count.unwrap_or(u64::MAX));
            std::mem::forget(replay.start(feed).map_err(|error| error.detail())?);
        } else if settings.pc_sampling {
            let stalls = StallSampler::start(feed).map_err(|error| error.detail())?;
            return Ok(Self { stalls: Some(Box::leak(Box::new(stalls))) });
        }
        Ok(Self::default())
    }

    /// Submits the samples that have been read so far to the feed.
    pub fn flush(&self) {
        self.stalls.iter().for_each(|stalls| stalls.flush());
    }
}
