#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod collector;
mod dram;
mod measurement;
mod metrics;
mod presets;
mod replay;
mod sampler;
mod series;
mod stalls;

pub use collector::{Collector, CollectorBuilder};
pub use cupti_records;
pub use cupti_records::{Feed, Record, Sink};
pub use cupti_safe;
pub use cupti_safe::profiler::{Chip, Error, Gpu, MetricInfo, Purpose};
pub use measurement::Measurement;
pub use metrics::{Metric, MetricSet};
pub use presets::Preset;
pub use replay::{LaunchReplay, LaunchReplayBuilder};
pub use sampler::{Sampler, SamplerBuilder};
pub use stalls::StallSampler;

use std::ffi::CStr;
use std::sync::{Mutex, MutexGuard, PoisonError};

use cupti_records::{Loss, LossCause, Name, ProcessId, demangle, now_ns};

/// The same type as [`Collector`], under a name that `cupti-records` does not also use.
pub type ReplayCollector = Collector;
/// The same type as [`CollectorBuilder`], named to match [`ReplayCollector`].
pub type ReplayCollectorBuilder = CollectorBuilder;
/// The same type as [`Metric`], under a name that `cupti-records` does not also use.
pub type ChipMetric = Metric;

/// A panic in one thread's callback must not fail every later launch.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A loss record that explains why counters are missing.
fn unavailable(process: ProcessId, why: impl ToString) -> Loss {
    Loss::new(process, now_ns(), LossCause::Unavailable, 0).with_detail(why.to_string())
}

fn kernel_name(symbol: &CStr) -> Name {
    let symbol = Name::from_bytes(symbol.to_bytes());
    demangle(&symbol).unwrap_or(symbol)
}
