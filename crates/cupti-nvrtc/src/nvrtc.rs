//! Finds NVRTC and calls it.
//!
//! cudarc's own wrapper takes no headers from memory and no path, and panics without the library.

use std::env;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::path::{Path, PathBuf};
use std::ptr::{null, null_mut};

use libloading::Library;

use crate::{Architecture, Compiled, Error, Source};

type Handle = *mut c_void;
type Strings = *const *const c_char;
type Status = c_int;
type GetSize = unsafe extern "C" fn(Handle, *mut usize) -> Status;
type GetBytes = unsafe extern "C" fn(Handle, *mut u8) -> Status;

const SONAMES: [&str; 2] = ["libnvrtc.so.13", "libnvrtc.so.12"];

macro_rules! functions {
    ($($field:ident = $symbol:literal: $signature:ty,)+) => {
        /// The loaded library's functions.
        #[derive(Debug)]
        pub(crate) struct Nvrtc { $($field: $signature,)+ }

        impl Nvrtc {
            fn open(path: &Path) -> Result<Self, libloading::Error> {
                // SAFETY: NVRTC's initialisers have no preconditions, the signatures are those of
                // nvrtc.h, and the library is never unloaded, so the pointers stay valid.
                unsafe {
                    let library = Library::new(path)?;
                    let functions = Self { $($field: *library.get($symbol)?,)+ };
                    std::mem::forget(library);
                    Ok(functions)
                }
            }
        }
    };
}

functions! {
    version = "nvrtcVersion": unsafe extern "C" fn(*mut c_int, *mut c_int) -> Status,
    error_string = "nvrtcGetErrorString": unsafe extern "C" fn(Status) -> *const c_char,
    create = "nvrtcCreateProgram": unsafe extern "C" fn(
        *mut Handle, *const c_char, *const c_char, c_int, Strings, Strings,
    ) -> Status,
    destroy = "nvrtcDestroyProgram": unsafe extern "C" fn(*mut Handle) -> Status,
    add_name = "nvrtcAddNameExpression": unsafe extern "C" fn(Handle, *const c_char) -> Status,
    compile = "nvrtcCompileProgram": unsafe extern "C" fn(Handle, c_int, Strings) -> Status,
    lowered_name = "nvrtcGetLoweredName":
        unsafe extern "C" fn(Handle, *const c_char, *mut *const c_char) -> Status,
    log_size = "nvrtcGetProgramLogSize": GetSize,
    log = "nvrtcGetProgramLog": GetBytes,
    cubin_size = "nvrtcGetCUBINSize": GetSize,
    cubin = "nvrtcGetCUBIN": GetBytes,
}

/// Where to look: the override alone, or else the loader's path and then the toolkit.
pub(crate) fn candidates() -> Vec<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    if let Some(path) = variable("CUSCOPE_NVRTC") {
        return vec![path];
    }
    let toolkits = [variable("CUDA_HOME"), variable("CUDA_PATH"), Some("/usr/local/cuda".into())];
    let folders = toolkits.into_iter().flatten().map(|toolkit| toolkit.join("lib64"));
    let folders = std::iter::once(PathBuf::new()).chain(folders);
    folders.flat_map(|folder| SONAMES.map(|soname| folder.join(soname))).collect()
}

impl Nvrtc {
    /// Loads the first of `candidates` that is a whole NVRTC.
    pub(crate) fn load(candidates: &[PathBuf]) -> Result<Self, Error> {
        let mut tried = Vec::new();
        for path in candidates {
            match Self::open(path) {
                Ok(nvrtc) => {
                    nvrtc.preload_builtins(path);
                    return Ok(nvrtc);
                }
                // The loader's own words name the file.
                Err(error) => {
                    tried.push(std::error::Error::source(&error).map_or_else(
                        || format!("{}: {error}", path.display()),
                        ToString::to_string,
                    ))
                }
            }
        }
        Err(Error::NoNvrtc { tried })
    }

    /// NVRTC loads `libnvrtc-builtins` by soname and has no run path, so it does not find the copy
    /// in its own folder unless that is already loaded. If there is no copy, the compile log will
    /// say so.
    fn preload_builtins(&self, nvrtc: &Path) {
        let (major, minor) = self.version();
        let path = nvrtc.with_file_name(format!("libnvrtc-builtins.so.{major}.{minor}"));
        // SAFETY: its initialisers have no preconditions, and it is never unloaded.
        std::mem::forget(unsafe { Library::new(&path) });
    }

    pub(crate) fn version(&self) -> (u32, u32) {
        let (mut major, mut minor) = (0, 0);
        // SAFETY: both pointers are to live integers. Only null ones make it fail.
        unsafe { (self.version)(&mut major, &mut minor) };
        (major as u32, minor as u32)
    }

    pub(crate) fn compile(&self, source: &Source, target: Architecture) -> Result<Compiled, Error> {
        let mut program = Program { nvrtc: self, handle: null_mut(), name: &source.name };
        program.create(source)?;
        let kernels = program.c_strings(&source.kernels)?;
        for kernel in &kernels {
            // SAFETY: the program is live and the name ends in NUL.
            program.check(unsafe { (self.add_name)(program.handle, kernel.as_ptr()) })?;
        }

        let target = format!("--gpu-architecture={target}").into();
        let options = program.c_strings(source.options.iter().chain([&target]))?;
        let options = pointers(&options);
        // SAFETY: `options` points at that many strings, which outlive the call.
        let status =
            unsafe { (self.compile)(program.handle, options.len() as c_int, options.as_ptr()) };
        program.check(status)?;

        let symbols = source.kernels.iter().zip(&kernels);
        let symbols = symbols.map(|(name, c_name)| Ok((name.to_string(), program.symbol(c_name)?)));
        Ok(Compiled {
            symbols: symbols.collect::<Result<_, Error>>()?,
            cubin: program.bytes(self.cubin_size, self.cubin).map_err(|it| program.failure(it))?,
            log: program.log(),
        })
    }
}

/// One `nvrtcProgram`, destroyed on drop. The handle is null until it is created.
struct Program<'a> {
    nvrtc: &'a Nvrtc,
    handle: Handle,
    name: &'a str,
}

impl Program<'_> {
    fn create(&mut self, source: &Source) -> Result<(), Error> {
        let unit = self.c_strings([&source.text, &source.name])?;
        let names = self.c_strings(source.headers.iter().map(|(name, _)| name))?;
        let texts = self.c_strings(source.headers.iter().map(|(_, text)| text))?;
        // SAFETY: both arrays hold one string per header, and NVRTC copies all that it is given.
        let status = unsafe {
            (self.nvrtc.create)(
                &mut self.handle,
                unit[0].as_ptr(),
                unit[1].as_ptr(),
                source.headers.len() as c_int,
                pointers(&texts).as_ptr(),
                pointers(&names).as_ptr(),
            )
        };
        self.check(status)
    }

    fn c_strings(&self, texts: impl IntoIterator<Item: AsRef<str>>) -> Result<Vec<CString>, Error> {
        let strings = texts.into_iter().map(|text| CString::new(text.as_ref()));
        strings.collect::<Result<_, _>>().map_err(|_| Error::NulByte { name: self.name.into() })
    }

    fn symbol(&self, kernel: &CStr) -> Result<String, Error> {
        let mut symbol = null();
        // SAFETY: the program is compiled, and `kernel` ends in NUL.
        self.check(unsafe {
            (self.nvrtc.lowered_name)(self.handle, kernel.as_ptr(), &mut symbol)
        })?;
        // SAFETY: on success it points at a string that lives as long as the program.
        Ok(unsafe { CStr::from_ptr(symbol) }.to_string_lossy().into_owned())
    }

    fn bytes(&self, get_size: GetSize, get: GetBytes) -> Result<Vec<u8>, Status> {
        let succeeded = |status| if status == 0 { Ok(()) } else { Err(status) };
        let mut size = 0;
        // SAFETY: the handle is live, or null, which NVRTC refuses.
        succeeded(unsafe { get_size(self.handle, &mut size) })?;
        let mut bytes = vec![0; size];
        // SAFETY: the buffer has the size that NVRTC has just asked for.
        succeeded(unsafe { get(self.handle, bytes.as_mut_ptr()) })?;
        Ok(bytes)
    }

    fn log(&self) -> String {
        let bytes = self.bytes(self.nvrtc.log_size, self.nvrtc.log).unwrap_or_default();
        String::from_utf8_lossy(&bytes).trim_end_matches(['\0', '\n']).to_owned()
    }

    fn check(&self, status: Status) -> Result<(), Error> {
        if status == 0 { Ok(()) } else { Err(self.failure(status)) }
    }

    fn failure(&self, status: Status) -> Error {
        // SAFETY: NVRTC returns a static string for every status, even an unknown one.
        let status = unsafe { CStr::from_ptr((self.nvrtc.error_string)(status)) };
        let status = status.to_string_lossy().into_owned();
        Error::Compile { name: self.name.into(), status, log: self.log() }
    }
}

impl Drop for Program<'_> {
    fn drop(&mut self) {
        if !self.handle.is_null() {
            // SAFETY: the program is live, and nothing uses it after this.
            unsafe { (self.nvrtc.destroy)(&mut self.handle) };
        }
    }
}

fn pointers(strings: &[CString]) -> Vec<*const c_char> {
    strings.iter().map(|string| string.as_ptr()).collect()
}
