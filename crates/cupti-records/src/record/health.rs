//! The state of a GPU as a whole: clocks, power, temperature and errors.
//!
//! Each GPU is read once, and every traced process that uses it gets a copy of the reading. A
//! selection of ranks therefore keeps the readings of those ranks' GPUs, and a total must count
//! each `uuid` only once.

use std::fmt;

use crate::label::labelled;
use crate::{DeviceUuid, ProcessId, Span};

/// One reading of a whole GPU, whichever processes were using it. A value that the GPU does not
/// report is `None`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct HealthSample {
    /// A process that uses the GPU.
    pub process: ProcessId,
    /// The time from the previous reading to this one. It is empty for the first reading, and for
    /// the first after recording was paused.
    pub span: Span,
    /// The GPU's ordinal in that process.
    pub device: u32,
    /// The physical GPU. For a MIG instance it is the GPU that the instance is a part of.
    pub uuid: DeviceUuid,
    /// The multiprocessors' clock.
    pub sm_clock_mhz: Option<u32>,
    /// The highest that this clock can be.
    pub max_sm_clock_mhz: Option<u32>,
    /// The memory's clock.
    pub memory_clock_mhz: Option<u32>,
    /// Why the clocks are not higher.
    pub throttle_reasons: Option<ThrottleReasons>,
    /// The power drawn. Most GPUs since Ampere give the mean of the last second.
    pub watts: Option<f64>,
    /// The power cap in force.
    pub limit_watts: Option<f64>,
    /// The energy used during the span.
    pub joules: Option<f64>,
    /// The chip's temperature.
    pub celsius: Option<i32>,
    /// Device memory in use by all processes.
    pub memory_used_bytes: Option<u64>,
}

impl HealthSample {
    /// A reading in which every value is `None`.
    pub fn new(process: ProcessId, span: Span, device: u32, uuid: DeviceUuid) -> Self {
        Self {
            process,
            span,
            device,
            uuid,
            sm_clock_mhz: None,
            max_sm_clock_mhz: None,
            memory_clock_mhz: None,
            throttle_reasons: None,
            watts: None,
            limit_watts: None,
            joules: None,
            celsius: None,
            memory_used_bytes: None,
        }
    }
}

labelled! {
    /// Why a GPU's clocks are below their maximum. They are in the order of NVML's bits.
    pub enum ThrottleReason {
        /// Nothing is running.
        Idle = "idle",
        /// A clock setting, such as application clocks, limits them.
        ClockSetting = "clock_setting",
        /// The driver keeps the power under its cap.
        PowerCap = "power_cap",
        /// The hardware has cut the clocks to half or less, because of heat, power or a clock
        /// change.
        HardwareSlowdown = "hardware_slowdown",
        /// The clocks follow those of another GPU.
        SyncBoost = "sync_boost",
        /// The driver keeps the chip or the memory under its highest operating temperature.
        Thermal = "thermal",
        /// The hardware slowdown is caused by heat.
        HardwareThermal = "hardware_thermal",
        /// The hardware slowdown is at the power supply's request.
        PowerBrake = "power_brake",
        /// The display's clock is set.
        DisplayClock = "display_clock",
    }
}

/// A set of [`ThrottleReason`]s, as NVML's bit mask. Bits that have no name are kept.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct ThrottleReasons(pub u64);

impl ThrottleReasons {
    /// Exactly these reasons.
    pub const fn of(reasons: &[ThrottleReason]) -> Self {
        match reasons {
            [] => Self(0),
            [first, rest @ ..] => Self(1 << *first as u8 | Self::of(rest).0),
        }
    }

    /// Whether `reason` is in the set.
    pub const fn contains(self, reason: ThrottleReason) -> bool {
        self.0 >> reason as u8 & 1 != 0
    }

    /// The reasons that have a name.
    pub fn iter(self) -> impl Iterator<Item = ThrottleReason> {
        ThrottleReason::ALL.iter().copied().filter(move |reason| self.contains(*reason))
    }
}

/// Writes the labels, with commas between them.
impl fmt::Display for ThrottleReasons {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&Vec::from_iter(self.iter().map(ThrottleReason::label)).join(","))
    }
}

/// An error that the driver reported for a GPU. Any process on that GPU may have caused it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct GpuError {
    /// A process that uses the GPU.
    pub process: ProcessId,
    /// When the report arrived.
    pub time_ns: i64,
    /// The GPU's ordinal in that process.
    pub device: u32,
    /// The physical GPU.
    pub uuid: DeviceUuid,
    /// The Xid error code, as in the Linux kernel's log. `None` means that the driver can no longer
    /// reach the GPU.
    pub xid: Option<u32>,
}

impl GpuError {
    /// An error with this Xid, or the loss of the GPU.
    pub fn new(
        process: ProcessId,
        time_ns: i64,
        device: u32,
        uuid: DeviceUuid,
        xid: Option<u32>,
    ) -> Self {
        Self { process, time_ns, device, uuid, xid }
    }
}
