//! The tracks of a GPU's health: a counter for each reading, and a mark for each error.

use std::collections::BTreeMap;

use cupti_records::{HealthSample, ProcessId, Span, ThrottleReason};
use foldhash::HashSet;

use super::counters::set;
use super::rows::{RowContent, Rows};
use crate::canvas::{Canvas, Category};

/// One counter track.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Gauge {
    SmClock,
    MemoryClock,
    Power,
    PowerLimit,
    Temperature,
    MemoryUsed,
    /// 1 while this reason holds the clocks down. It has a track only if it ever does.
    Throttled(ThrottleReason),
}

impl Gauge {
    pub(super) fn name(self) -> String {
        let label = match self {
            Self::SmClock => "SM clock",
            Self::MemoryClock => "memory clock",
            Self::Power => "power",
            Self::PowerLimit => "power cap",
            Self::Temperature => "temperature",
            Self::MemoryUsed => return "memory of all processes".into(),
            Self::Throttled(reason) => return format!("throttled: {reason}"),
        };
        format!("{label} ({})", self.unit())
    }

    pub(super) fn unit(self) -> &'static str {
        match self {
            Self::SmClock | Self::MemoryClock => "MHz",
            Self::Power | Self::PowerLimit => "W",
            Self::Temperature => "°C",
            Self::MemoryUsed => "bytes",
            Self::Throttled(_) => "",
        }
    }
}

/// A track's last value, and the end of its last sample.
type Last = (f64, i64);

#[derive(Default)]
pub(super) struct HealthTracks {
    /// By process, device and gauge.
    last: BTreeMap<(ProcessId, u32, Gauge), Last>,
}

impl HealthTracks {
    /// Draws a sample over its span, but not before the trace begins at `first_ns`.
    pub(super) fn add(&mut self, it: &HealthSample, first_ns: i64, rows: &mut Rows<impl Canvas>) {
        if it.span.end_ns() < first_ns {
            return;
        }
        let span = Span::between(it.span.start_ns().max(first_ns), it.span.end_ns());
        let readings = [
            (Gauge::SmClock, it.sm_clock_mhz.map(f64::from)),
            (Gauge::MemoryClock, it.memory_clock_mhz.map(f64::from)),
            (Gauge::Power, it.watts),
            (Gauge::PowerLimit, it.limit_watts),
            (Gauge::Temperature, it.celsius.map(f64::from)),
            (Gauge::MemoryUsed, it.memory_used_bytes.map(|bytes| bytes as f64)),
        ];
        let reasons = ThrottleReason::ALL.iter().filter(|reason| **reason != ThrottleReason::Idle);
        let reasons = reasons.map(|&reason| {
            (Gauge::Throttled(reason), it.throttle_reasons.map(|all| all.contains(reason).into()))
        });
        for (gauge, value) in readings.into_iter().chain(reasons) {
            let key = (it.process, it.device, gauge);
            let Some(value) = value.filter(|it| it.is_finite()) else { continue };
            let mut last = self.last.get(&key).copied();
            if last.is_none() && value == 0.0 && matches!(gauge, Gauge::Throttled(_)) {
                continue;
            }
            // A viewer draws a value until the next one. Drop to 0 where samples are missing, so
            // that the old value is not taken for data.
            if let Some((_, end_ns)) = last.take_if(|(_, end_ns)| *end_ns < span.start_ns()) {
                draw(key, end_ns, 0.0, rows);
            }
            if last.is_none_or(|(drawn, _)| drawn != value) {
                draw(key, span.start_ns(), value, rows);
            }
            self.last.insert(key, (value, span.end_ns()));
        }
    }

    /// Ends the tracks of these processes, or of all.
    pub(super) fn end(&mut self, ended: Option<&HashSet<ProcessId>>, rows: &mut Rows<impl Canvas>) {
        let is_over =
            |key: &(ProcessId, _, _), _: &mut _| ended.is_none_or(|it| it.contains(&key.0));
        for (key, (_, end_ns)) in self.last.extract_if(.., is_over) {
            draw(key, end_ns, 0.0, rows);
        }
    }
}

fn draw(key: (ProcessId, u32, Gauge), time_ns: i64, value: f64, rows: &mut Rows<impl Canvas>) {
    let row = rows.find_or_add(key.0, RowContent::Health(key.1, key.2));
    set(rows, row, Category::Health, time_ns, value);
}
