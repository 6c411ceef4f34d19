//! Decides whether tracing is on or paused at a given moment.

use std::time::{Duration, Instant};

use cupti_records::now_ns;

use crate::settings::Settings;

/// The inputs to that decision. `cuscope ctl start` or `stop` overrides all others. Otherwise
/// tracing is on if all of these hold:
///
/// - The process was not started with `--paused`.
/// - The time is within the window that `--delay` and `--duration` give.
/// - If only a capture range is to be traced, the program is inside one.
#[derive(Debug)]
pub(crate) struct Schedule {
    /// What `cuscope ctl` last asked for, which overrides all else.
    pub ctl_override: Option<bool>,
    /// How many capture ranges are open, or `None` if the whole program is traced.
    pub captures: Option<u32>,
    paused: bool,
    /// The wall clock is read only once, so that setting it later does not move the window.
    created: Instant,
    age_when_created: Duration,
    window: std::ops::Range<Duration>,
}

impl Schedule {
    pub fn new(settings: &Settings) -> Self {
        let age_ns = settings.epoch_ns.map_or(0, |epoch| (now_ns() as u64).saturating_sub(epoch));
        let start = settings.delay.unwrap_or_default();
        Self {
            ctl_override: None,
            captures: settings.capture.as_ref().map(|_| 0),
            paused: settings.paused,
            created: Instant::now(),
            age_when_created: Duration::from_nanos(age_ns),
            window: start..start.saturating_add(settings.duration.unwrap_or(Duration::MAX)),
        }
    }

    pub fn is_tracing(&self, now: Instant) -> bool {
        let age = self.age_when_created + (now - self.created);
        self.ctl_override
            .unwrap_or(!self.paused && self.window.contains(&age) && self.captures != Some(0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::Capture;

    const MINUTE: Duration = Duration::from_secs(60);

    #[test]
    fn the_window_counts_from_the_epoch() {
        let epoch_ns = Some(now_ns() as u64 - MINUTE.as_nanos() as u64);
        let (delay, duration) = (Some(2 * MINUTE), Some(2 * MINUTE));
        let schedule =
            Schedule::new(&Settings { epoch_ns, delay, duration, ..Settings::default() });
        let after = |minutes| schedule.is_tracing(Instant::now() + minutes * MINUTE);
        assert_eq!([0, 1, 2, 3].map(after), [false, true, true, false]);
    }

    #[test]
    fn a_ctl_request_overrides_the_capture_range() {
        let capture = Some(Capture::Profiler);
        let mut schedule = Schedule::new(&Settings { capture, ..Settings::default() });
        let cases =
            [(0, None, false), (1, None, true), (1, Some(false), false), (0, Some(true), true)];
        for (captures, ctl_override, expected) in cases {
            (schedule.captures, schedule.ctl_override) = (Some(captures), ctl_override);
            assert_eq!(schedule.is_tracing(Instant::now()), expected);
        }
    }
}
