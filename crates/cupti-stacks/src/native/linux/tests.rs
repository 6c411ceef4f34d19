//! Compares walks through compiled code with glibc's `backtrace`.

use std::ffi::c_int;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use super::*;
use crate::native::plugin::{Plugin, Probed, compile, probe, take_probed};

const PRELUDE: &str = "
#define _GNU_SOURCE
#include <alloca.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <ucontext.h>
#define CALLED __attribute__((noinline))
#define KEEP(value) __asm__ volatile(\"\" :: \"r\"(value) : \"memory\")
static void (*probe)(int);
static void body(void);
void run(void (*given)(int)) { probe = given; body(); KEEP(0); }
";

/// Frames of each shape that compilers describe differently, and one of libc's between ours.
const SHAPES: &str = "
CALLED static int compare(const void *a, const void *b) { probe(__LINE__); return a != b; }
CALLED static void sorted(void) { int pair[2] = {0}; qsort(pair, 2, 4, compare); KEEP(pair); }
CALLED static void large(void) { char room[300000]; KEEP(room); sorted(); KEEP(room); }
CALLED static void realigned(int size) {
    _Alignas(64) char fixed[64]; char *room = alloca(size);
    KEEP(fixed); KEEP(room); large(); KEEP(room);
}
CALLED static void variable(int size) { char room[size]; KEEP(room); realigned(size); KEEP(room); }
CALLED static void recurse(int depth) { if (depth) recurse(depth - 1); else variable(rand() % 99 + 1); KEEP(0); }
static void body(void) { for (int depth = 0; depth < 40; depth += 13) recurse(depth); }
";

fn load(name: &str, source: &str, flags: &str) -> Plugin {
    let folder = tempfile::tempdir().unwrap();
    Plugin::load(&compile(folder.path(), name, &format!("{PRELUDE}{source}"), flags))
}

fn assert_as_glibc(probed: &[Probed]) {
    assert!(!probed.is_empty());
    for Probed { walked, expected, .. } in probed {
        assert!(walked.len() > 2);
        assert_eq!(walked, expected);
    }
}

#[test]
fn a_walk_equals_glibcs_however_the_code_was_compiled() {
    for flags in ["-O0", "-O2", "-O2 -fno-omit-frame-pointer", "-Os -fstack-protector-all"] {
        assert_as_glibc(&load("shapes.c", SHAPES, flags).run());
    }
}

#[test]
fn threads_walk_at_once() {
    let plugin = load("shapes.c", SHAPES, "-O2");
    let run = plugin.entry();
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                (0..50).for_each(|_| run(probe));
                assert_as_glibc(&take_probed());
            });
        }
    });
}

#[test]
fn a_short_buffer_gets_the_innermost_addresses() {
    let walks = [0, 2, 200].map(|room| {
        let mut addresses = vec![0; room];
        let count = walk(&mut addresses);
        addresses[..count].to_vec()
    });
    assert_eq!((walks[0].len(), walks[1].len()), (0, 2));
    assert!(walks[2].len() > 2);
    assert_eq!(locate(walks[1][0]).unwrap().0, std::env::current_exe().unwrap().to_str().unwrap());
}

#[test]
fn a_library_in_the_place_of_an_unloaded_one_gets_rules_of_its_own() {
    // The calls are at the same offsets, in frames of different sizes.
    let folder = tempfile::tempdir().unwrap();
    let source = "static void body(void) { char room[SIZE]; KEEP(room); probe(1); KEEP(room); }";
    let paths = [1000, 2000].map(|size| {
        let (name, flags) = (format!("size{size}.c"), format!("-O2 -DSIZE={size}"));
        compile(folder.path(), &name, &format!("{PRELUDE}{source}"), &flags)
    });
    let mut last = None;
    for path in paths.iter().cycle().take(20) {
        let plugin = Plugin::load(path);
        let probed = plugin.run();
        assert_as_glibc(&probed);
        assert_eq!(locate(probed[0].walked[0]).unwrap().0, path.to_str().unwrap());
        assert!(last.replace(generation()) < Some(generation()));
    }
}

#[test]
fn a_fiber_is_walked_to_its_first_function() {
    let source = "
        CALLED static void inner(void) { probe(__LINE__); KEEP(0); }
        CALLED static void fiber(void) { inner(); KEEP(0); }
        static void body(void) {
            ucontext_t back, context;
            getcontext(&context);
            context.uc_stack = (stack_t){.ss_sp = malloc(1 << 18), .ss_size = 1 << 18};
            context.uc_link = &back;
            makecontext(&context, fiber, 0);
            swapcontext(&back, &context);
            free(context.uc_stack.ss_sp);
        }";
    assert_as_glibc(&load("fiber.c", source, "-O2").run());
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_handler_on_an_alternate_stack_is_walked_into_what_it_interrupted() {
    let source = "
        static void handle(int signal) { probe(__LINE__); KEEP(0); }
        static void body(void) {
            stack_t old, stack = {.ss_sp = malloc(1 << 18), .ss_size = 1 << 18};
            sigaltstack(&stack, &old);
            sigaction(SIGUSR2, &(struct sigaction){.sa_handler = handle, .sa_flags = SA_ONSTACK}, 0);
            raise(SIGUSR2);
            sigaltstack(&old, 0);
            free(stack.ss_sp);
        }";
    let mut probed = load("signal.c", source, "-O2").run();
    // After the handler and the kernel's return address comes the instruction that was interrupted.
    probed[0].walked[2] -= 1;
    assert_as_glibc(&probed);
}

#[test]
fn the_destructors_of_a_thread_can_walk() {
    static FRAMES: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn count(_: c_int) {
        FRAMES.store(walk(&mut [0; 16]), SeqCst);
    }
    let source = "
        CALLED static void destroy(void *value) { probe(0); KEEP(0); }
        static void *set(void *key) { pthread_setspecific(*(pthread_key_t *)key, key); return 0; }
        static void body(void) {
            pthread_key_t key; pthread_t thread;
            pthread_key_create(&key, destroy);
            pthread_create(&thread, 0, set, &key);
            pthread_join(thread, 0);
            pthread_key_delete(key);
        }";
    load("destructor.c", source, "-O2").entry()(count);
    // `count`, `destroy`, and at least the thread's start and `clone`.
    assert!(FRAMES.load(SeqCst) >= 4);
}

#[test]
fn a_thread_that_is_near_the_end_of_its_stack_does_not_overflow_it() {
    static WALKS: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn count(_: c_int) {
        walk(&mut [0; 16]);
        WALKS.fetch_add(1, SeqCst);
    }
    // Each walk has a little more room than the last, until one has enough to work out the rules.
    let source = "
        CALLED static void leave(char *low, long left) {
            char here, *used = alloca(&here - low - left);
            KEEP(used); probe(0); KEEP(used);
        }
        static void *fill(void *unused) {
            pthread_attr_t attributes; void *low; size_t size;
            pthread_getattr_np(pthread_self(), &attributes);
            pthread_attr_getstack(&attributes, &low, &size);
            pthread_attr_destroy(&attributes);
            for (long kib = 8; kib < 58; kib++) leave(low, kib << 10);
            return 0;
        }
        static void body(void) { pthread_t it; pthread_create(&it, 0, fill, 0); pthread_join(it, 0); }";
    load("full.c", source, "-O2").entry()(count);
    assert_eq!(WALKS.load(SeqCst), 50);
}

#[test]
fn code_without_unwind_data_is_the_last_frame() {
    let source = "CALLED static void body(void) { probe(0); KEEP(0); }";
    let plugin = load("bare.c", source, "-O2 -fno-asynchronous-unwind-tables -fno-unwind-tables");
    assert_eq!(plugin.run()[0].walked.len(), 1);
}

#[test]
#[cfg(target_arch = "x86_64")]
fn wrong_unwind_data_ends_the_walk() {
    let lies = [
        ".cfi_def_cfa rsp, 200000000",
        ".cfi_def_cfa rsp, 0",
        ".cfi_def_cfa rsp, 13",
        ".cfi_def_cfa rbx, 16",
        ".cfi_def_cfa rbp, 16; mov $8, %rbp",
        ".cfi_def_cfa rbp, 16; mov $-8, %rbp",
        ".cfi_def_cfa rbp, 16; movabs $0x7ffffffff000, %rbp",
        ".cfi_offset rip, -32; movq $4096, (%rsp)",
        ".cfi_same_value rip",
        ".cfi_escape 0x0f, 0x02, 0xff, 0xff",
    ];
    let mut source = String::new();
    for (index, lie) in lies.iter().enumerate() {
        source += &format!(
            "void lie{index}(void (*)(int)) __attribute__((visibility(\"hidden\")));
            __asm__(\".text; lie{index}: .cfi_startproc; push %rbp; .cfi_def_cfa_offset 16; \
            push %rbp; push %rbp; .cfi_def_cfa_offset 32; {lie}; mov %rdi, %rax; \
            xor %edi, %edi; call *%rax; pop %rax; pop %rax; pop %rbp; ret; .cfi_endproc\");\n"
        );
    }
    let calls = String::from_iter((0..lies.len()).map(|index| format!("lie{index}(probe);")));
    let probed =
        load("lies.c", &format!("{source}static void body(void) {{{calls}}}"), "-O2").run();
    assert_eq!(Vec::from_iter(probed.iter().map(|it| it.walked.len())), [1; 10]);
}

#[test]
fn the_profilers_frames_end_with_the_drivers() {
    let folder = tempfile::tempdir().unwrap();
    let forward = |name: &str, callee: &str, flags: &str| {
        let function = name.trim_start_matches("lib").trim_end_matches(".c");
        let source = format!(
            "void {function}(void (*probe)(int)) {{ {callee}; __asm__ volatile(\"\" ::: \"memory\"); }}"
        );
        let source = format!("void cupti(void (*)(int)), cuda(void (*)(int)); {source}");
        compile(folder.path(), name, &source, &format!("-O2 -Wl,--no-as-needed {flags}"))
    };
    let cupti = forward("libcupti.c", "probe(1)", "");
    let cuda = forward("libcuda.c", "cupti(probe)", cupti.to_str().unwrap());
    let program = forward("run.c", "cuda(probe)", cuda.to_str().unwrap());
    // It stays loaded, as the driver does.
    let plugin = std::mem::ManuallyDrop::new(Plugin::load(&program));
    let walked = &plugin.run()[0].walked;
    assert_eq!(locate(walked[2]).unwrap().0, program.to_str().unwrap());

    let with_own_frames = [&walked[3..5], walked].concat();
    assert_eq!(profiler_frames(&with_own_frames), 4);
    assert_eq!(profiler_frames(&walked[2..]), 0);
}
