//! For tests: compiles a library, loads it, and walks the stack whenever it calls back.
//!
//! The library defines `void run(Probe probe)`, and calls `probe(__LINE__)` where it wants a walk.

use std::cell::RefCell;
use std::ffi::{CString, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, mem};

const MOST: usize = 256;

/// One call of the probe.
#[derive(Debug)]
pub(crate) struct Probed {
    pub line: u32,
    /// The return addresses from that of the probe's call outwards.
    pub walked: Vec<usize>,
    /// The same from glibc, unless the line was 0.
    pub expected: Vec<usize>,
}

thread_local! {
    static PROBED: RefCell<Vec<Probed>> = RefCell::default();
}

pub(crate) type Probe = extern "C" fn(c_int);

#[inline(never)]
pub(crate) extern "C" fn probe(line: c_int) {
    let (mut walked, mut expected) = (vec![0; MOST], vec![0; MOST]);
    let count = super::walk(&mut walked);
    walked.truncate(count);
    // SAFETY: the buffer has room for that many pointers.
    let backtrace = |to: *mut usize| unsafe { libc::backtrace(to.cast(), MOST as c_int) as usize };
    let count = if line == 0 { 0 } else { backtrace(expected.as_mut_ptr()) };
    expected.truncate(count);
    // The first address of each is in this function, and the closure may have a frame too.
    walked.remove(0);
    let own = expected.iter().position(|it| Some(it) == walked.first()).unwrap_or(count);
    expected.drain(..own);
    PROBED.with_borrow_mut(|probed| probed.push(Probed { line: line as u32, walked, expected }));
}

/// What the probe has found on this thread since this was last called.
pub(crate) fn take_probed() -> Vec<Probed> {
    PROBED.take()
}

/// Runs a tool in `folder`, and fails the test if it fails.
pub(crate) fn run_tool(folder: &Path, command: &str) {
    let mut words = command.split_whitespace();
    let output = Command::new(words.next().unwrap()).args(words).current_dir(folder).output();
    let output = output.unwrap_or_else(|error| panic!("{command}: {error}"));
    assert!(output.status.success(), "{command}: {}", String::from_utf8_lossy(&output.stderr));
}

/// Writes `source` as `file` and compiles it, to a library that is named after that.
pub(crate) fn compile(folder: &Path, file: &str, source: &str, flags: &str) -> PathBuf {
    let (stem, extension) = file.rsplit_once('.').unwrap();
    let compiler = match extension {
        "rs" => "rustc --edition 2024 --crate-type cdylib",
        "c" => "cc -shared -fPIC -fomit-frame-pointer",
        _ => "c++ -shared -fPIC -fomit-frame-pointer",
    };
    fs::write(folder.join(file), source).unwrap();
    run_tool(folder, &format!("{compiler} {flags} {file} -o {stem}.so"));
    folder.join(format!("{stem}.so"))
}

/// A loaded library.
pub(crate) struct Plugin(*mut c_void);

impl Plugin {
    pub fn load(path: &Path) -> Self {
        let path = CString::new(path.as_os_str().as_bytes()).unwrap();
        // SAFETY: the path is a C string, and the tests' libraries do nothing when they are loaded.
        let handle = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_NOW) };
        assert!(!handle.is_null(), "cannot load {path:?}");
        Self(handle)
    }

    /// Its function `run`, which must not be called once this is dropped.
    pub fn entry(&self) -> extern "C" fn(Probe) {
        // SAFETY: the handle is open, and each library defines `run` with this type.
        let run: Option<_> = unsafe { mem::transmute(libc::dlsym(self.0, c"run".as_ptr())) };
        run.expect("the library defines `run`")
    }

    pub fn run(&self) -> Vec<Probed> {
        self.entry()(probe);
        take_probed()
    }
}

impl Drop for Plugin {
    fn drop(&mut self) {
        // SAFETY: the handle is open, and none of the library's code is running.
        unsafe { libc::dlclose(self.0) };
    }
}
