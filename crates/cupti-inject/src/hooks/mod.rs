//! Hooks for the functions of libc that end or replace the process, start another, or handle
//! signals.
//!
//! A hook may run in a signal handler or in a `vfork` child, so it takes no lock and allocates
//! nothing. It reaches libc only through [`original`]: in an executable that is not
//! position-independent, an ordinary call could come back to the hook.

mod exec;
mod signals;

use std::ffi::{CStr, c_char, c_int, c_void};

use cupti_hooks::Hook;
use libc::{pid_t, sighandler_t};

use self::exec::List;

/// From each signature, declares the hook and a function in `original` that calls libc's version.
macro_rules! hooks {
    ($($name:ident($($argument:ident: $type:ty),*) -> $result:ty = $body:expr;)+) => {
        /// The addresses of the functions that the program would call without us.
        #[allow(non_upper_case_globals, reason = "they are named as in C")]
        mod address {
            use std::sync::atomic::AtomicUsize;
            $(pub static $name: AtomicUsize = AtomicUsize::new(0);)+
        }

        /// Calls the original functions. The caller must meet the C function's own requirements,
        /// and its address must have been found.
        #[allow(non_snake_case, reason = "they are named as in C")]
        mod original {
            use super::*;
            $(pub unsafe fn $name($($argument: $type),*) -> $result {
                let address = address::$name.load(std::sync::atomic::Ordering::SeqCst);
                type Function = unsafe extern "C" fn($($type),*) -> $result;
                // SAFETY: it is the address of the C function of this name and signature.
                unsafe { std::mem::transmute::<usize, Function>(address)($($argument),*) }
            })+
        }

        #[allow(non_snake_case, reason = "they are named as in C")]
        fn hooks() -> Vec<Hook> {
            $(unsafe extern "C" fn $name($($argument: $type),*) -> $result {
                // SAFETY: the arguments are the program's own to the function of this name, and a
                // hook is installed only if that function was found.
                unsafe { $body }
            })+
            vec![$(Hook {
                name: const { c_name(concat!(stringify!($name), "\0")) },
                replacement: $name as *const () as usize,
                original: &address::$name,
            }),+]
        }
    };
}

const fn c_name(text: &'static str) -> &'static CStr {
    match CStr::from_bytes_with_nul(text.as_bytes()) {
        Ok(name) => name,
        Err(_) => panic!("a name ends in its only zero"),
    }
}

type Action = libc::sigaction;
type Path = *const c_char;
type Opaque = *const c_void;

hooks! {
    // Python's forked workers leave this way, straight after their last kernel.
    _exit(status: c_int) -> ! = { crate::exit::before_abrupt_exit(status); original::_exit(status) };
    _Exit(status: c_int) -> ! = { crate::exit::before_abrupt_exit(status); original::_Exit(status) };

    kill(target: pid_t, number: c_int) -> c_int = {
        signals::before_sending(target, number);
        original::kill(target, number)
    };
    killpg(group: pid_t, number: c_int) -> c_int = {
        // A negative group is an error, and 1 means every process but the caller.
        if group == 0 || group > 1 {
            signals::before_sending(-group, number);
        }
        original::killpg(group, number)
    };
    raise(number: c_int) -> c_int = {
        signals::before_sending(libc::getpid(), number);
        original::raise(number)
    };
    gsignal(number: c_int) -> c_int = {
        signals::before_sending(libc::getpid(), number);
        original::gsignal(number)
    };

    sigaction(number: c_int, new: *const Action, old: *mut Action) -> c_int =
        signals::set_action(original::sigaction, number, new, old);
    __sigaction(number: c_int, new: *const Action, old: *mut Action) -> c_int =
        signals::set_action(original::__sigaction, number, new, old);
    signal(number: c_int, new: sighandler_t) -> sighandler_t =
        signals::set_handler(original::signal, number, new);
    bsd_signal(number: c_int, new: sighandler_t) -> sighandler_t =
        signals::set_handler(original::bsd_signal, number, new);
    ssignal(number: c_int, new: sighandler_t) -> sighandler_t =
        signals::set_handler(original::ssignal, number, new);
    sysv_signal(number: c_int, new: sighandler_t) -> sighandler_t =
        signals::set_handler(original::sysv_signal, number, new);
    // This is `signal` in a program that is compiled as strict C.
    __sysv_signal(number: c_int, new: sighandler_t) -> sighandler_t =
        signals::set_handler(original::__sysv_signal, number, new);
    sigset(number: c_int, new: sighandler_t) -> sighandler_t =
        signals::set_handler(original::sigset, number, new);

    execv(path: Path, words: List) -> c_int = exec::replace(exec::current(), |given| {
        if given == exec::current() {
            original::execv(path, words)
        } else {
            original::execve(path, words, given)
        }
    });
    execvp(file: Path, words: List) -> c_int = exec::replace(exec::current(), |given| {
        if given == exec::current() {
            original::execvp(file, words)
        } else {
            original::execvpe(file, words, given)
        }
    });
    execve(path: Path, words: List, variables: List) -> c_int =
        exec::replace(variables, |given| original::execve(path, words, given));
    execvpe(file: Path, words: List, variables: List) -> c_int =
        exec::replace(variables, |given| original::execvpe(file, words, given));
    fexecve(file: c_int, words: List, variables: List) -> c_int =
        exec::replace(variables, |given| original::fexecve(file, words, given));
    posix_spawn(
        pid: *mut pid_t, path: Path, actions: Opaque, how: Opaque, words: List, variables: List
    ) -> c_int = exec::with_our_variables(variables, |given| {
        original::posix_spawn(pid, path, actions, how, words, given)
    });
    posix_spawnp(
        pid: *mut pid_t, file: Path, actions: Opaque, how: Opaque, words: List, variables: List
    ) -> c_int = exec::with_our_variables(variables, |given| {
        original::posix_spawnp(pid, file, actions, how, words, given)
    });
}

/// Saves the last records on `_exit`, `exec` and fatal signals, and keeps children traced.
pub(crate) fn install() {
    let mut hooks = hooks();
    cupti_hooks::find_originals(&hooks);
    hooks.retain(|hook| hook.original.load(std::sync::atomic::Ordering::SeqCst) != 0);
    // The hooks of other functions call these.
    let needed = [c"sigaction", c"raise", c"execve", c"execvpe"];
    if !needed.iter().all(|name| hooks.iter().any(|hook| hook.name == *name)) {
        return;
    }
    exec::remember_our_variables();
    // SAFETY: each replacement has the signature of the function that it stands in for. libc,
    // and all that come before it, were loaded before `main`.
    let reaches_every_library = unsafe { cupti_hooks::redirect(&hooks) };
    // A library whose calls are not hooked would see our signal handler, and mistake it for the
    // program's.
    if reaches_every_library {
        signals::catch_fatal();
    }
}
