//! Exports this crate's folder to `cuscope`'s build script, and sets the linker flags that let any
//! program load the library at any time.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::metadata=folder={}", env!("CARGO_MANIFEST_DIR"));
    // Our threads and hooks outlive any `dlclose`.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    // CUDA may start in a library's constructor, with the dynamic loader's lock held, and we then
    // wait for our new threads. glibc's `__cxa_thread_atexit_impl` takes the same lock as a thread
    // starts, which would deadlock. `--wrap` renames it to a symbol that nothing defines, so Rust
    // runs the destructors of thread-locals through a pthread key instead.
    println!("cargo::rustc-link-arg-cdylib=-Wl,--wrap=__cxa_thread_atexit_impl");
}
