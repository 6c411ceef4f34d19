//! Reads CPython's frames with no GIL, straight from its structs.
//!
//! A thread's own frames cannot change while it is in our code, and they keep their code objects
//! alive, so it reads them with plain loads (`Direct`). Other threads' frames can change at any
//! time, so they are read with a system call that fails instead of crashing (`Guarded`).

mod collector;
mod frames;
mod launchers;
mod layout;
mod line_table;
mod objects;
mod shutdown;
mod stacks;

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int};
use std::sync::OnceLock;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use cupti_records::ThreadId;

pub(crate) use self::collector::Collections;
pub(crate) use self::frames::RawFrame;
use self::layout::{INTERPRETER_THREADS, Layout, THREAD_NEXT};
pub(crate) use self::objects::Objects;
use self::objects::Types;
use self::shutdown::DirectReadGuard;
use crate::Error;
use crate::memory::{Direct, Guarded, Memory};
use crate::symbols::Library;
use crate::torch::autograd;
use crate::tree::StackRef;

/// Bounds the walk of the list of threads, which may have a cycle if it changes while it is read.
const MAX_THREADS: usize = 1 << 15;

static INTERPRETER: OnceLock<Interpreter> = OnceLock::new();

/// Whether the layout has been checked against real frames.
const UNCHECKED: u8 = 0;
const CHECKED: u8 = 1;
const CHECK_FAILED: u8 = 2;

/// The CPython in this process.
#[derive(Debug)]
pub(crate) struct Interpreter {
    version: String,
    layout: &'static Layout,
    types: Types,
    /// The address of `_PyRuntime`.
    runtime: Option<usize>,
    layout_check: AtomicU8,
    pub can_guard: bool,
    this_thread: unsafe extern "C" fn() -> usize,
    is_finalizing: unsafe extern "C" fn() -> c_int,
    main_interpreter: unsafe extern "C" fn() -> usize,
    first_thread: unsafe extern "C" fn(usize) -> usize,
}

impl Interpreter {
    /// The one that [`Self::find`] has found.
    #[inline]
    pub(crate) fn get() -> Option<&'static Self> {
        INTERPRETER.get()
    }

    /// Looks for Python among the loaded libraries.
    pub(crate) fn find() -> Result<Option<&'static Self>, Error> {
        if Library::GLOBAL.address(c"PyPy_GetVersion").is_some() {
            return Err(Error::UnknownInterpreter("PyPy".into()));
        }
        let has_python = |library: &Library| library.address(c"Py_GetVersion").is_some();
        let python = Some(Library::GLOBAL).filter(has_python);
        if Self::get().is_none()
            && let Some(python) =
                python.or_else(|| Library::loaded("libpython3.").filter(has_python))
        {
            _ = INTERPRETER.set(Self::new(python)?);
            shutdown::prepare(python);
        }
        Ok(Self::get())
    }

    fn new(python: Library) -> Result<Self, Error> {
        // SAFETY: the function has that signature, needs no GIL, and returns a static C string.
        let text = unsafe {
            let get = python.function::<unsafe extern "C" fn() -> *const c_char>(c"Py_GetVersion");
            get.map(|get| CStr::from_ptr(get()).to_string_lossy()).unwrap_or_default()
        };
        let version = text.split_whitespace().next().unwrap_or_default().to_owned();
        let unknown = |build| Error::UnknownInterpreter(format!("{build}Python {version}"));
        if python.address(c"_Py_NegativeRefcount").is_some() {
            return Err(unknown("a debug build of "));
        }
        // SAFETY: each field has the signature of that function of Python's.
        let known = || unsafe {
            Some(Self {
                version: version.clone(),
                layout: Layout::of(&text)?,
                types: Types {
                    code: python.address(c"PyCode_Type")?,
                    string: python.address(c"PyUnicode_Type")?,
                    bytes: python.address(c"PyBytes_Type")?,
                    int: python.address(c"PyLong_Type")?,
                    tuple: python.address(c"PyTuple_Type")?,
                    list: python.address(c"PyList_Type")?,
                    dictionary: python.address(c"PyDict_Type")?,
                },
                runtime: python.address(c"_PyRuntime"),
                layout_check: UNCHECKED.into(),
                can_guard: Guarded::is_allowed(),
                this_thread: python.function(c"PyGILState_GetThisThreadState")?,
                is_finalizing: (python.function(c"Py_IsFinalizing"))
                    .or_else(|| python.function(c"_Py_IsFinalizing"))?,
                main_interpreter: python.function(c"PyInterpreterState_Main")?,
                first_thread: python.function(c"PyInterpreterState_ThreadHead")?,
            })
        };
        known().ok_or_else(|| unknown(""))
    }

    /// The error, if the layout has failed its check.
    pub(crate) fn layout_error() -> Option<Error> {
        let refused = Self::get().filter(|it| it.layout_check.load(Relaxed) == CHECK_FAILED)?;
        Some(Error::UnknownLayout(refused.version.clone()))
    }

    #[inline]
    pub(crate) fn objects<'a, M>(&'a self, memory: &'a mut M) -> Objects<'a, M> {
        Objects { memory, layout: self.layout, types: &self.types }
    }

    #[inline]
    fn is_shutting_down(&self) -> bool {
        // SAFETY: it reads one global, and may be called at any time.
        unsafe { (self.is_finalizing)() != 0 }
    }

    /// The state of the calling thread, or 0 if it has none.
    #[inline]
    pub(crate) fn own_thread(&self) -> usize {
        // SAFETY: it reads a thread-local, needs no GIL, and gives null when Python is not running.
        unsafe { (self.this_thread)() }
    }

    /// The stack of the calling thread.
    #[inline]
    pub(crate) fn own_stack(&self) -> Option<StackRef> {
        let layout_check = self.layout_check.load(Relaxed);
        if layout_check == CHECK_FAILED || self.is_shutting_down() {
            return None;
        }
        let (thread, pass) = (self.own_thread(), autograd::backward_pass(self));
        if thread == 0 && pass.is_none() {
            return crate::jax::compiling();
        }
        let mut reading = None;
        if thread != 0 && self.can_guard {
            if !is_main_thread() {
                // SAFETY: both of its conditions were checked just above.
                unsafe { shutdown::request_exit_hook() };
                reading = DirectReadGuard::begin();
            }
            if layout_check == UNCHECKED || !(is_main_thread() || reading.is_some()) {
                return self.guarded_stack(thread, pass);
            }
        }
        // SAFETY: only this thread's frames and their code objects are read, with a layout that has
        // passed its check. They are freed only when Python shuts down. The main thread does that,
        // and first waits for `reading` to be dropped. If the system forbids guarded reads, the
        // layout cannot be checked, and we rely on Python's version and on `is_shutting_down`
        // above.
        let mut memory = unsafe { Direct::new() };
        self.objects(&mut memory).own_stack(thread, pass, self)
    }

    /// Captures the stack with guarded reads. The first time that there are frames, it also checks
    /// the layout against them.
    #[cold]
    fn guarded_stack(&self, thread: usize, pass: Option<autograd::Pass>) -> Option<StackRef> {
        let mut memory = Guarded::new();
        let mut objects = self.objects(&mut memory);
        if self.layout_check.load(Relaxed) == UNCHECKED {
            let frames = objects.frames(thread);
            let is_whole = |frames: &Vec<_>| frames.iter().all(|it| objects.place(*it).is_some());
            match frames.filter(is_whole) {
                Some(frames) if frames.is_empty() => {}
                Some(_) => self.layout_check.store(CHECKED, Relaxed),
                None if self.is_shutting_down() => return None,
                None => {
                    self.layout_check.store(CHECK_FAILED, Relaxed);
                    return None;
                }
            }
        }
        objects.own_stack(thread, pass, self)
    }

    /// The state of the main interpreter, or 0 if there is none.
    fn main_state(&self) -> usize {
        // SAFETY: it reads one global, and may be called at any time.
        unsafe { (self.main_interpreter)() }
    }

    /// The states of the main interpreter's threads, the oldest first.
    pub(crate) fn threads(&self, memory: &mut Guarded) -> Vec<usize> {
        if self.layout_check.load(Relaxed) == CHECK_FAILED || self.is_shutting_down() {
            return Vec::new();
        }
        let first = match self.main_state() {
            0 => None,
            main if self.layout.minor < 11 => memory.word(main, INTERPRETER_THREADS),
            // SAFETY: it reads one field, and from 3.11 the main interpreter's state is static.
            main => Some(unsafe { (self.first_thread)(main) }),
        };
        let threads = std::iter::successors(first, |thread| memory.word(*thread, THREAD_NEXT));
        let mut threads = Vec::from_iter(threads.take_while(|it| *it != 0).take(MAX_THREADS));
        threads.reverse();
        threads
    }

    /// The system's id of the thread whose state is at `thread`.
    pub(crate) fn thread_id(&self, memory: &mut Guarded, thread: usize) -> Option<ThreadId> {
        let id = if self.layout.minor >= 11 {
            memory.int(thread, self.layout.thread_handle + 8)?
        } else {
            let (offset, handle) =
                (id_offset(memory)?, memory.word(thread, self.layout.thread_handle)?);
            memory.int(handle, offset)?
        };
        (id > 0).then_some(ThreadId(id.into()))
    }
}

/// Where libc keeps a thread's id in the struct that a `pthread_t` points to.
fn id_offset(memory: &mut Guarded) -> Option<usize> {
    static OFFSET: OnceLock<Option<usize>> = OnceLock::new();
    *OFFSET.get_or_init(|| {
        // SAFETY: it has no preconditions.
        let (handle, id) = (unsafe { libc::pthread_self() } as usize, ThreadId::current().0 as i32);
        // The struct begins with flags, which a small id could equal.
        (128..2048).step_by(4).find(|offset| memory.int(handle, *offset) == Some(id))
    })
}

#[inline]
fn is_main_thread() -> bool {
    thread_local!(static IS_MAIN: Cell<Option<bool>> = const { Cell::new(None) });
    IS_MAIN.get().unwrap_or_else(|| {
        let is_main = ThreadId::current().0 == i64::from(std::process::id());
        IS_MAIN.set(Some(is_main));
        is_main
    })
}
