//! The NVML queries for one physical GPU.

use cupti_records::{DeviceUuid, HealthSample, ProcessId, Span, ThrottleReasons};
use nvml_wrapper::bitmasks::event::EventTypes;
use nvml_wrapper::enum_wrappers::device::{Clock, TemperatureSensor};
use nvml_wrapper::enums::event::XidError;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, EventSet, Nvml};

/// What NVML reports for an Xid that it does not know.
const UNKNOWN_XID: u32 = 999;

pub(crate) struct Card {
    pub uuid: DeviceUuid,
    device: Device<'static>,
    /// `None` where there are no events, as on WSL and in some containers.
    errors: Option<EventSet<'static>>,
    max_sm_clock_mhz: Option<u32>,
}

/// The driver can no longer reach the GPU.
pub(crate) struct Lost;

pub(crate) struct Reading {
    /// Its process, device, span and joules are not filled in.
    pub sample: HealthSample,
    /// The energy used since the driver was loaded.
    pub total_millijoules: Option<u64>,
}

impl Card {
    /// The GPU that CUDA knows by `uuid`. A MIG instance has no clocks or power of its own, so it
    /// gives the GPU that it is a part of.
    pub fn open(nvml: &'static Nvml, uuid: DeviceUuid) -> Option<Self> {
        let name = uuid.to_string();
        let found = nvml.device_by_uuid(name.as_str());
        let found = found.or_else(|_| nvml.device_by_uuid(name.replace("GPU-", "MIG-"))).ok()?;
        let (device, uuid) = if found.mig_is_mig_device_handle().unwrap_or(false) {
            let parent = found.mig_parent_device().ok()?;
            let uuid = DeviceUuid::parse(&parent.uuid().ok()?)?;
            (parent, uuid)
        } else {
            (found, uuid)
        };
        let register = |set| device.register_events(EventTypes::CRITICAL_XID_ERROR, set).ok();
        let errors = nvml.create_event_set().ok().and_then(register);
        let max_sm_clock_mhz = device.max_clock_info(Clock::SM).ok();
        Some(Self { uuid, device, errors, max_sm_clock_mhz })
    }

    /// The next Xid that is waiting, if any.
    pub fn next_xid(&self) -> Option<u32> {
        match self.errors.as_ref()?.wait(0).ok()?.event_data? {
            XidError::Value(xid) => Some(xid.try_into().unwrap_or(UNKNOWN_XID)),
            XidError::Unknown => Some(UNKNOWN_XID),
        }
    }

    pub fn read(&self) -> Result<Reading, Lost> {
        let device = &self.device;
        let watts = |milliwatts: u32| f64::from(milliwatts) / 1e3;
        let mut it = HealthSample::new(ProcessId(0), Span::between(0, 0), 0, self.uuid);
        it.max_sm_clock_mhz = self.max_sm_clock_mhz;
        it.sm_clock_mhz = optional(device.clock_info(Clock::SM))?;
        it.throttle_reasons =
            optional(device.current_throttle_reasons())?.map(|it| ThrottleReasons(it.bits()));
        it.memory_clock_mhz = optional(device.clock_info(Clock::Memory))?;
        it.watts = optional(device.power_usage())?.map(watts);
        it.limit_watts = optional(device.enforced_power_limit())?.map(watts);
        it.celsius = optional(device.temperature(TemperatureSensor::Gpu))?.map(u32::cast_signed);
        it.memory_used_bytes = optional(device.memory_info())?.map(|memory| memory.used);
        // This one takes milliseconds. It comes last, so that the reading's time is the energy's.
        let total_millijoules = optional(device.total_energy_consumption())?;
        Ok(Reading { sample: it, total_millijoules })
    }
}

/// A query that is not supported, not permitted or has failed gives no value.
fn optional<T>(answer: Result<T, NvmlError>) -> Result<Option<T>, Lost> {
    match answer {
        Err(NvmlError::GpuLost) => Err(Lost),
        answer => Ok(answer.ok()),
    }
}
