//! The devices and contexts that counters are read from.

use std::ffi::CStr;
use std::ptr;
use std::sync::Arc;

use cupti_records::{Device, DeviceUuid, Name, ProcessId};
use cupti_sys::{CUcontext, CUdevice_attribute_enum as Attribute, CUuuid, Cupti, Driver};

use super::{Error, call, text};
use crate::hub::{Hub, ProfilerLease};

/// A GPU whose counters can be asked for. The profiler stays initialised while any is alive.
#[derive(Clone, Debug)]
pub struct Gpu {
    pub(super) hub: &'static Hub,
    _lease: Arc<ProfilerLease>,
    ordinal: u32,
    chip: String,
}

impl Gpu {
    /// How many GPUs this process can see.
    pub fn count() -> Result<u32, Error> {
        let driver = Driver::load().map_err(Error::in_setup)?;
        let mut count = 0;
        // SAFETY: the pointer is to a live integer.
        unsafe { driver.cuInit(0).and_then(|()| driver.cuDeviceGetCount(&mut count)) }
            .map_err(Error::in_setup)?;
        Ok(count.unsigned_abs())
    }

    /// The UUID of each GPU that this process can see, by ordinal. It needs only the driver.
    pub fn uuids() -> Result<Vec<DeviceUuid>, cupti_sys::Error> {
        let (driver, mut count) = (Driver::load()?, 0);
        // SAFETY: the pointer is to a live integer.
        unsafe { driver.cuInit(0).and_then(|()| driver.cuDeviceGetCount(&mut count)) }?;
        let uuid_of = |device| {
            let mut uuid = CUuuid::default();
            // SAFETY: the pointer is to a live UUID.
            unsafe { driver.cuDeviceGetUuid_v2(&mut uuid, device) }?;
            Ok(DeviceUuid(uuid.bytes.map(|byte| byte as u8)))
        };
        (0..count).map(uuid_of).collect()
    }

    /// The GPU with this ordinal. No context is created.
    pub fn open(ordinal: u32) -> Result<Self, Error> {
        let count = Self::count()?;
        if ordinal >= count {
            return Err(Error::Profiler(format!("there is no GPU {ordinal}: {count} are visible")));
        }
        let hub = Hub::get().map_err(Error::in_hub)?;
        let open = || {
            let lease = Arc::new(hub.lease_profiler()?);
            // SAFETY: the device exists, and the name that comes back is a static C string.
            let chip = unsafe {
                let found = call!(
                    hub.cupti(),
                    cuptiDeviceGetChipName(CUpti_Device_GetChipName_Params {
                        deviceIndex: ordinal as usize,
                    })
                )?;
                text(found.pChipName)
            };
            Ok(Self { hub, _lease: lease, ordinal, chip })
        };
        open().map_err(Error::in_setup)
    }

    /// The GPU of the calling thread's context.
    pub fn current() -> Result<Self, Error> {
        Self::open(Context::current_device()?)
    }

    /// Its ordinal in this process.
    pub fn ordinal(&self) -> u32 {
        self.ordinal
    }

    /// The name of its chip, such as `GH100`.
    pub fn chip_name(&self) -> &str {
        &self.chip
    }

    /// Its name and UUID, as a record of `process`.
    pub fn describe(&self, process: ProcessId) -> Result<Device, Error> {
        let (device, mut name, mut uuid) = (self.ordinal as i32, [0u8; 256], CUuuid::default());
        // SAFETY: the name's buffer is longer than the length given, and the UUID is live.
        unsafe {
            (self.hub.driver().cuDeviceGetName(name.as_mut_ptr().cast(), 255, device))
                .and_then(|()| self.hub.driver().cuDeviceGetUuid_v2(&mut uuid, device))
        }
        .map_err(Error::in_setup)?;
        let name = CStr::from_bytes_until_nul(&name).unwrap_or_default();
        let mut record = Device::new(process, self.ordinal, Name::from_bytes(name.to_bytes()));
        record.uuid = Some(DeviceUuid(uuid.bytes.map(|byte| byte as u8)));
        Ok(record)
    }

    /// The width of its memory bus, in bits.
    pub fn memory_bus_bits(&self) -> Result<u32, Error> {
        let (attribute, mut bits) = (Attribute::CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH, 0);
        // SAFETY: the pointer is to a live integer.
        unsafe {
            self.hub.driver().cuDeviceGetAttribute(&mut bits, attribute, self.ordinal as i32)
        }
        .map_err(Error::in_setup)?;
        Ok(bits.unsigned_abs())
    }

    pub(super) fn cupti(&self) -> &'static Cupti {
        self.hub.cupti()
    }
}

/// Identifies a CUDA context.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Context(usize);

impl Context {
    /// The calling thread's context.
    pub fn current() -> Result<Self, Error> {
        let driver = Driver::load().map_err(Error::in_setup)?;
        let mut context = ptr::null_mut();
        // SAFETY: the pointer is to a live handle.
        if unsafe { driver.cuCtxGetCurrent(&mut context) }.is_err() || context.is_null() {
            return Err(Error::Profiler("this thread has no current CUDA context".into()));
        }
        Ok(Self::from_raw(context))
    }

    /// The ordinal of that context's GPU.
    pub fn current_device() -> Result<u32, Error> {
        Self::current()?;
        let (driver, mut device) = (Driver::load().map_err(Error::in_setup)?, 0);
        // SAFETY: the pointer is to a live integer.
        unsafe { driver.cuCtxGetDevice(&mut device) }.map_err(Error::in_setup)?;
        Ok(device.unsigned_abs())
    }

    /// The id of the calling thread's context. Unlike an address, it is never used again.
    pub(super) fn current_id() -> Result<u64, Error> {
        let (driver, mut id) = (Driver::load().map_err(Error::in_setup)?, 0);
        // SAFETY: no context means the thread's own, and the pointer is to a live integer.
        unsafe { driver.cuCtxGetId(ptr::null_mut(), &mut id) }.map_err(|error| {
            Error::Profiler(format!("this thread's CUDA context was destroyed ({error})"))
        })?;
        Ok(id)
    }

    pub(super) fn from_raw(context: CUcontext) -> Self {
        Self(context.expose_provenance())
    }

    pub(super) fn raw(self) -> CUcontext {
        ptr::with_exposed_provenance_mut(self.0)
    }
}
