//! Says where this crate is, and links the library so that any program can load it at any time.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::metadata=folder={}", env!("CARGO_MANIFEST_DIR"));
    // Our threads and hooks outlive any `dlclose`.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    // CUDA may start in a library's constructor, with the loader's lock held, and we then wait for our
    // new threads. This function of glibc takes that lock as a thread starts. With its name changed to
    // one that nothing defines, Rust runs the destructors of thread-locals through a pthread key.
    println!("cargo::rustc-link-arg-cdylib=-Wl,--wrap=__cxa_thread_atexit_impl");
}
