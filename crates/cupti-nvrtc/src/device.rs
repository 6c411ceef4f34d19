//! The driver's side: opening a device, and loading compiled code onto it.

use std::fmt;
use std::sync::Arc;

use cudarc::driver::{CudaContext, CudaFunction, CudaModule, sys};
use cudarc::nvrtc::Ptx;

use crate::{Compiled, Error};

/// The first driver with `cuFuncGetParamInfo`.
const PARAMETER_INFO_SINCE: u32 = 12040;

/// The CUDA version that the driver supports: 13000 is 13.0.
pub fn driver_version() -> Result<u32, Error> {
    // SAFETY: this only loads the driver, whose initialisers have no preconditions.
    if !unsafe { sys::is_culib_present() } {
        return Err(Error::NoDriver);
    }
    let mut version = 0;
    // SAFETY: the pointer is to a live integer, and the call needs no `cuInit`.
    unsafe { sys::cuDriverGetVersion(&mut version) }.result()?;
    Ok(version as u32)
}

/// The primary context of device `ordinal`. With no driver this fails, where cudarc would panic.
pub fn open_device(ordinal: usize) -> Result<Arc<CudaContext>, Error> {
    driver_version()?;
    Ok(CudaContext::new(ordinal)?)
}

/// The compute capability to compile for. It prints as `sm_90`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Architecture {
    major: u32,
    minor: u32,
}

impl Architecture {
    /// Compute capability `major`.`minor`.
    pub const fn new(major: u32, minor: u32) -> Self {
        Self { major, minor }
    }

    /// The compute capability of the device of `context`.
    pub fn of(context: &CudaContext) -> Result<Self, Error> {
        let (major, minor) = context.compute_capability()?;
        Ok(Self::new(major as u32, minor as u32))
    }
}

impl fmt::Display for Architecture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sm_{}{}", self.major, self.minor)
    }
}

/// Compiled code on a device.
#[derive(Debug)]
pub struct Module {
    module: Arc<CudaModule>,
    compiled: Arc<Compiled>,
}

impl Module {
    pub(crate) fn load(compiled: Arc<Compiled>, context: &Arc<CudaContext>) -> Result<Self, Error> {
        let module = context.load_module(Ptx::from_binary(compiled.cubin.clone()))?;
        Ok(Self { module, compiled })
    }

    /// The kernel that [`Source::kernel`](crate::Source::kernel) called `kernel`, after checking
    /// that its parameters have the sizes in `parameter_bytes`.
    pub fn function(&self, kernel: &str, parameter_bytes: &[usize]) -> Result<CudaFunction, Error> {
        let unknown = || Error::UnknownKernel { kernel: kernel.into() };
        let function =
            self.module.load_function(self.compiled.symbol(kernel).ok_or_else(unknown)?)?;
        if driver_version()? >= PARAMETER_INFO_SINCE {
            let found = parameter_sizes(&function);
            if found != parameter_bytes {
                let (kernel, declared) = (kernel.into(), parameter_bytes.into());
                return Err(Error::Signature { kernel, declared, found });
            }
        }
        Ok(function)
    }

    /// cudarc's module, which gives access to `__device__` variables.
    pub fn raw(&self) -> &Arc<CudaModule> {
        &self.module
    }
}

/// The driver has no call that counts parameters, so this asks for each index until one is refused.
fn parameter_sizes(function: &CudaFunction) -> Vec<usize> {
    let size_of = |index| {
        let (mut offset, mut size) = (0, 0);
        // SAFETY: the function is loaded, and both pointers are to live integers.
        let status = unsafe {
            sys::cuFuncGetParamInfo(function.cu_function(), index, &mut offset, &mut size)
        };
        status.result().ok().map(|()| size)
    };
    (0..).map_while(size_of).collect()
}
