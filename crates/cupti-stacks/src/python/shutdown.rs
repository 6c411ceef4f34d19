//! Keeps a thread from reading its own frames with plain loads while Python frees them.
//!
//! As Python shuts down, its main thread frees the state and the frames of every daemon thread,
//! even if that thread is in a call into CUDA. Python runs its `atexit` functions before that, so
//! we use one:
//!
//! 1. The first time that a thread other than the main one captures a stack, it schedules a pending
//!    call (`Py_AddPendingCall`).
//! 2. The main thread runs that call, which registers our `atexit` function. This may be hours
//!    later if the main thread is blocked, but Python always runs pending calls before `atexit`
//!    functions.
//! 3. At exit, our function waits for the reads in progress, and makes all later reads guarded.

use std::ffi::{c_char, c_int, c_void};
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

use crate::symbols::Library;

type Object = *mut c_void;

/// The functions of Python's stable interface that registering takes.
#[derive(Debug)]
struct Functions {
    add_pending_call: unsafe extern "C" fn(extern "C" fn(Object) -> c_int, Object) -> c_int,
    modules: unsafe extern "C" fn() -> Object,
    lookup: unsafe extern "C" fn(Object, *const c_char) -> Object,
    new_function: unsafe extern "C" fn(*const Method, Object, Object) -> Object,
    call_method: unsafe extern "C" fn(Object, *const c_char, *const c_char, ...) -> Object,
    new_int: unsafe extern "C" fn(isize) -> Object,
    release: unsafe extern "C" fn(Object),
    clear_error: unsafe extern "C" fn(),
}

/// `PyMethodDef`.
#[repr(C)]
struct Method {
    name: *const c_char,
    function: extern "C" fn(Object, Object) -> Object,
    flags: c_int,
    doc: *const c_char,
}

const NO_ARGUMENTS: c_int = 4;

static FUNCTIONS: OnceLock<Option<Functions>> = OnceLock::new();
static IS_REQUESTED: AtomicBool = AtomicBool::new(false);
/// Whether the main thread is sure to run [`stop_reading`] before it frees any frames.
static HAS_EXIT_HOOK: AtomicBool = AtomicBool::new(false);
static READERS: AtomicUsize = AtomicUsize::new(0);

pub(super) fn prepare(python: Library) {
    // SAFETY: each field has the signature of that function of Python's.
    FUNCTIONS.get_or_init(|| unsafe {
        Some(Functions {
            add_pending_call: python.function(c"Py_AddPendingCall")?,
            modules: python.function(c"PyImport_GetModuleDict")?,
            lookup: python.function(c"PyDict_GetItemString")?,
            new_function: python.function(c"PyCFunction_NewEx")?,
            call_method: python.function(c"PyObject_CallMethod")?,
            new_int: python.function(c"PyLong_FromSsize_t")?,
            release: python.function(c"Py_DecRef")?,
            clear_error: python.function(c"PyErr_Clear")?,
        })
    });
}

/// Has Python's main thread register our function, when it next runs bytecode.
///
/// # Safety
///
/// The calling thread has a Python state, and Python is not shutting down.
#[inline]
pub(super) unsafe fn request_exit_hook() {
    if !IS_REQUESTED.load(Relaxed)
        && !IS_REQUESTED.swap(true, Relaxed)
        && let Some(Some(python)) = FUNCTIONS.get()
    {
        HAS_EXIT_HOOK.store(true, SeqCst);
        // SAFETY: it may be called without the GIL while the interpreter lives.
        if unsafe { (python.add_pending_call)(register, ptr::null_mut()) } != 0 {
            HAS_EXIT_HOOK.store(false, SeqCst);
        }
    }
}

/// Runs no Python code, so no exception of the program's can arise in it.
extern "C" fn register(_: Object) -> c_int {
    let is_running = super::Interpreter::get().is_some_and(|it| !it.is_shutting_down());
    let Some(Some(python)) = FUNCTIONS.get().filter(|_| is_running) else { return 0 };
    let (name, doc) = (c"cuscope_stop_reading_frames".as_ptr(), ptr::null());
    let method = Box::leak(Box::new(Method { name, function: at_exit, flags: NO_ARGUMENTS, doc }));
    // SAFETY: a pending call holds the GIL. `method` is never freed, the format `N` passes our
    // reference to `function` on to the call, and `Py_DecRef` accepts null.
    unsafe {
        let atexit = (python.lookup)((python.modules)(), c"atexit".as_ptr());
        if atexit.is_null() {
            stop_reading();
            return 0;
        }
        let function = (python.new_function)(method, ptr::null_mut(), ptr::null_mut());
        let result = (python.call_method)(atexit, c"register".as_ptr(), c"N".as_ptr(), function);
        if result.is_null() {
            (python.clear_error)();
            stop_reading();
        }
        (python.release)(result);
    }
    0
}

/// Waits for the reads under way, and makes all later ones guarded.
fn stop_reading() {
    HAS_EXIT_HOOK.store(false, SeqCst);
    let deadline = Instant::now() + Duration::from_secs(1);
    // A forked child has its parent's count, and none of the threads.
    while READERS.load(SeqCst) > 0 && !crate::walker::is_forked() && Instant::now() < deadline {
        std::thread::yield_now();
    }
}

extern "C" fn at_exit(_: Object, _: Object) -> Object {
    stop_reading();
    let python = FUNCTIONS.get().and_then(Option::as_ref);
    // SAFETY: Python calls this with the GIL held, and takes the reference.
    python.map_or(ptr::null_mut(), |python| unsafe { (python.new_int)(0) })
}

/// While this lives, Python does not free any thread's frames.
pub(super) struct DirectReadGuard(());

impl DirectReadGuard {
    #[inline]
    pub(super) fn begin() -> Option<Self> {
        READERS.fetch_add(1, SeqCst);
        Some(Self(())).filter(|_| HAS_EXIT_HOOK.load(SeqCst))
    }
}

impl Drop for DirectReadGuard {
    #[inline]
    fn drop(&mut self) {
        READERS.fetch_sub(1, SeqCst);
    }
}
