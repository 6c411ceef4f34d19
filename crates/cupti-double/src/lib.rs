//! A test double of libcuda, libcupti and NVML, in C. The product never falls back on it.
//!
//! A test that runs in this process calls [`Gpu::take`]. A test that starts another process sets
//! the variables of [`environment`] on it, and may build that program from C with [`compile`].
//! `c/double.h` says what the double can do.
#![allow(unsafe_code, reason = "this crate faces C")]

mod machine;
pub mod nvml;

use std::ffi::{CStr, CString, OsStr, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, MutexGuard, Once, PoisonError};
use std::{env, mem, ptr};

pub use machine::Machine;

/// The duration of a kernel that runs until [`Gpu::release`].
pub const HANG: i64 = -1;

/// The instantiation flag of a graph that can be launched from the device.
pub const DEVICE_LAUNCH: u64 = 4;

/// An executable graph.
#[derive(Clone, Copy, Debug)]
pub struct Graph(u64);

/// The folder that holds the libraries.
pub fn directory() -> &'static Path {
    Path::new(env!("OUT_DIR"))
}

/// The double's `libcuda.so.1`.
pub fn libcuda() -> PathBuf {
    directory().join("libcuda.so.1")
}

/// The double's `libcupti.so.13`.
pub fn libcupti() -> PathBuf {
    directory().join("libcupti.so.13")
}

/// The variables that make a process load the double.
pub fn environment() -> [(&'static str, PathBuf); 2] {
    [("CUSCOPE_LIBCUDA", libcuda()), ("CUSCOPE_CUPTI", libcupti())]
}

/// Builds a C program that may include `double.h`.
pub fn compile(source: &Path, executable: &Path) {
    let mut command = Command::new(env!("DOUBLE_CC"));
    command.arg(source).arg(libcuda()).args(["-pthread", "-ldl", "-o"]).arg(executable);
    command.arg("-I").arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("c"));
    command.args(["-Xlinker", "-rpath", "-Xlinker"]).arg(directory());
    assert!(command.status().expect("the C compiler runs").success(), "{source:?} did not build");
}

/// The simulated GPU of this process. Only one test can hold it at a time.
#[derive(Debug)]
pub struct Gpu {
    failing: Mutex<Vec<CString>>,
    _turn: MutexGuard<'static, ()>,
}

/// Calls a function of `double.h`. The types given must be the ones that it is declared with.
macro_rules! call {
    ($name:literal($($argument:expr => $type:ty),*) $(-> $result:ty)?) => {{
        // SAFETY: the types are the header's, and the double copies what it keeps.
        unsafe {
            let function: unsafe extern "C" fn($($type),*) $(-> $result)? = mem::transmute(symbol($name));
            function($($argument),*)
        }
    }};
}

fn symbol(name: &CStr) -> *mut c_void {
    let path = c_string(libcuda().as_os_str().as_bytes());
    // SAFETY: both are C strings, and the library is our own.
    let address =
        unsafe { libc::dlsym(libc::dlopen(path.as_ptr(), libc::RTLD_NOW), name.as_ptr()) };
    assert!(!address.is_null(), "{:?} is not in the double", OsStr::from_bytes(name.to_bytes()));
    address
}

fn c_string(text: impl AsRef<[u8]>) -> CString {
    CString::new(text.as_ref()).expect("a C string has no NUL")
}

impl Gpu {
    /// Waits until no other test holds the GPU. Call it first in a test, before anything reads the
    /// environment.
    pub fn take() -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        static INSTALLED: Once = Once::new();
        let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        INSTALLED.call_once(|| {
            for (name, value) in environment() {
                // SAFETY: the other tests are blocked in `take`, and no C code has read the
                // environment yet.
                unsafe { env::set_var(name, value) };
            }
        });
        Self { failing: Mutex::default(), _turn: turn }
    }

    /// Starts the driver. Any work does so too.
    pub fn init(&self) {
        call!(c"cuInit"(0 => u32) -> i32);
    }

    /// Puts the driver back to before its start, as in a new process.
    pub fn unload(&self) {
        call!(c"double_unload"());
    }

    /// Gives CUPTI a clock that is not the wall clock, as on WSL, until the test ends.
    pub fn use_monotonic_clock(&self) {
        call!(c"double_use_monotonic_clock"(1 => i32));
    }

    /// Launches a kernel with a grid of 4×2, a block of 256 and 32 registers.
    pub fn launch(&self, name: impl AsRef<[u8]>, stream: u32, duration_ns: i64) {
        let name = c_string(name);
        call!(c"double_launch"(name.as_ptr() => *const c_char, stream => u32, duration_ns => i64));
    }

    /// Launches a graph of `kernels` nodes.
    pub fn launch_graph(&self, name: &str, stream: u32, kernels: u32) {
        let name = c_string(name);
        call!(c"double_launch_graph"(name.as_ptr() => *const c_char, stream => u32, kernels => u32));
    }

    /// Makes a graph of `kernels` nodes, with `cuGraphInstantiateWithFlags`.
    pub fn instantiate(&self, name: &str, kernels: u32, flags: u64) -> Graph {
        let name = c_string(name);
        Graph(
            call!(c"double_instantiate"(name.as_ptr() => *const c_char, kernels => u32, flags => u64, 0 => i32) -> u64),
        )
    }

    /// Launches a graph. As with CUPTI 13.0, this crashes if whole-graph tracing is on now but was
    /// off when the graph was instantiated.
    pub fn replay(&self, graph: Graph, stream: u32) {
        call!(c"double_replay"(graph.0 => u64, stream => u32));
    }

    /// Calls `cuGraphExecDestroy`.
    pub fn destroy(&self, graph: Graph) {
        call!(c"cuGraphExecDestroy"(graph.0 => u64) -> i32);
    }

    /// Makes the next replay call `function` between its enter and exit callbacks, as if it blocked.
    pub fn during_next_replay(&self, function: extern "C" fn()) {
        call!(c"double_during_next_replay"(function => extern "C" fn()));
    }

    /// How many runs, since the last call, were traced whole while the graph still had the timing
    /// code that node tracing leaves in it.
    pub fn slowed_runs(&self) -> u32 {
        call!(c"double_slowed_runs"() -> u32)
    }

    /// How often the tracing of whole graphs has been turned on or off.
    pub fn graph_switches(&self) -> u32 {
        call!(c"double_graph_switches"() -> u32)
    }

    /// Whether whole-graph tracing is on now.
    pub fn traces_whole_graphs(&self) -> bool {
        self.graph_switches() % 2 == 1
    }

    /// How many graphs have been instantiated and not destroyed.
    pub fn live_graphs(&self) -> u32 {
        call!(c"double_live_graphs"() -> u32)
    }

    /// Makes the driver call with this callback id and these first arguments. It has no effect.
    pub fn call(&self, id: u32, first: u64, second: u64) {
        call!(c"double_call"(id => u32, first => u64, second => u64));
    }

    /// Copies from pageable memory to the device.
    pub fn copy_to_device(&self, bytes: u64, stream: u32) {
        call!(c"double_copy_to_device"(bytes => u64, stream => u32));
    }

    /// Fills device memory with 0xab.
    pub fn set(&self, bytes: u64, stream: u32) {
        call!(c"double_set"(bytes => u64, stream => u32));
    }

    /// Allocates device memory.
    pub fn allocate(&self, address: u64, bytes: u64) {
        call!(c"double_allocate"(address => u64, bytes => u64));
    }

    /// Frees device memory.
    pub fn free(&self, address: u64, bytes: u64) {
        call!(c"double_free"(address => u64, bytes => u64));
    }

    /// Calls `cuCtxSynchronize`.
    pub fn sync_device(&self) {
        call!(c"cuCtxSynchronize"() -> i32);
    }

    /// Calls `cuStreamSynchronize`.
    pub fn sync_stream(&self, stream: u32) {
        call!(c"double_sync_stream"(stream => u32));
    }

    /// Calls `cuEventSynchronize`.
    pub fn sync_event(&self, event: u64) {
        call!(c"double_sync_event"(event => u64));
    }

    /// Calls `cuStreamWaitEvent`.
    pub fn wait_event(&self, stream: u32, event: u64) {
        call!(c"double_wait_event"(stream => u32, event => u64));
    }

    /// Calls `cudaGetDevice` and `cuCtxGetCurrent`.
    pub fn getter(&self) {
        call!(c"double_getter"());
    }

    /// Puts this thread's work on device 0 or 1.
    pub fn use_device(&self, ordinal: u32) {
        call!(c"double_use_device"(ordinal => u32));
    }

    /// Lets every hung kernel finish.
    pub fn release(&self) {
        call!(c"double_release"());
    }

    /// Delivers an activity struct as it is.
    ///
    /// # Safety
    ///
    /// The pointers that CUPTI would put in a struct of its kind must be null or valid.
    pub unsafe fn activity(&self, bytes: &[u8]) {
        call!(c"double_activity"(bytes.as_ptr() => *const u8, bytes.len() => usize));
    }

    /// Drops the next `count` activity records.
    pub fn drop_records(&self, count: u32) {
        call!(c"double_drop"(count => u32));
    }

    /// Makes CUPTI report a fatal error.
    pub fn fatal(&self, message: &str) {
        let message = c_string(message);
        call!(c"double_fatal"(message.as_ptr() => *const c_char));
    }

    /// Sets the next correlation id.
    pub fn set_correlation(&self, id: u32) {
        call!(c"double_set_correlation"(id => u32));
    }

    /// Makes `function` return `status`, until the status is set to 0 or the test ends.
    pub fn fail(&self, function: &str, status: u32) {
        let function = c_string(function);
        call!(c"double_fail"(function.as_ptr() => *const c_char, status => u32));
        self.failing.lock().unwrap_or_else(PoisonError::into_inner).push(function);
    }

    /// Simulates another profiler that holds CUPTI's subscriber, until this is set to `None` or the
    /// test ends.
    pub fn set_rival(&self, name: Option<&CStr>) {
        call!(c"double_set_rival"(name.map_or(ptr::null(), CStr::as_ptr) => *const c_char));
    }

    /// How many activity kinds, callbacks, subscribers and buffers are in use. It is 0 once every
    /// client has cleaned up.
    pub fn in_use(&self) -> u32 {
        call!(c"double_in_use"() -> u32)
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        self.set_rival(None);
        call!(c"double_use_monotonic_clock"(0 => i32));
        for function in self.failing.get_mut().unwrap_or_else(PoisonError::into_inner) {
            call!(c"double_fail"(function.as_ptr() => *const c_char, 0 => u32));
        }
    }
}
