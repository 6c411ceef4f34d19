//! Decides from paths and symbol names alone whether native code is the user's or a library's.

use crate::Owner;

/// The system's folders for installed software. `/usr/src` is left out, because containers often
/// keep the user's program there.
const SYSTEM_FOLDERS: &[&str] = &[
    "/lib/",
    "/lib64/",
    "/opt/cuda",
    "/opt/hpcx/",
    "/opt/nvidia/",
    "/opt/rh/",
    "/rust/deps/",
    "/rustc/",
    "/usr/include/",
    "/usr/lib/",
    "/usr/lib64/",
    "/usr/local/cuda",
    "/usr/local/include/",
];

/// Path fragments that mark the files of a compiler, a toolkit or a package manager, wherever in
/// the path they occur.
const INSTALLED_FOLDERS: &[&str] = &[
    "/.cargo/git/",
    "/.conan2/",
    "/_deps/",
    "/cargo/git/checkouts/",
    "/cutlass/include/",
    "/dist-packages/",
    "/include/c++/",
    "/lib/clang/",
    "/lib/gcc/",
    "/lib/rustlib/",
    "/libtorch/include/",
    "/registry/src/",
    "/site-packages/",
    "/sysroot/usr/",
    "/targets/aarch64-linux/",
    "/targets/sbsa-linux/",
    "/targets/x86_64-linux/",
    "/vcpkg_installed/",
];

/// Libraries that are often copied beside a program, by their names up to a dot, dash or underscore.
const LIBRARIES: &[&str] = &[
    "ld",
    "libc",
    "libc++",
    "libc10",
    "libcublas",
    "libcublasLt",
    "libcudart",
    "libcudnn",
    "libcufft",
    "libcurand",
    "libcusolver",
    "libcusparse",
    "libcusparseLt",
    "libcutensor",
    "libgomp",
    "libnccl",
    "libnvinfer",
    "libonnxruntime",
    "libpthread",
    "libpython3",
    "libstdc++",
    "libtorch",
];

/// Symbol prefixes of libraries that are linked statically into the user's binary.
const LIBRARY_PREFIXES: &[&str] = &[
    "__",
    "alloc::",
    "at::",
    "c10::",
    "core::",
    "cub::",
    "cuda::",
    "cudarc::",
    "cudart::",
    "cust::",
    "cutlass::",
    "libcudart_static_",
    "std::",
    "thrust::",
    "tokio::",
    "torch::",
];

/// NVIDIA's C functions are named by one of these and a capital letter, as `cudaMalloc` is.
const API_PREFIXES: &[&str] =
    &["cublas", "cuda", "cudnn", "cufft", "curand", "cusolver", "cusparse", "nccl"];

/// The crates of ours that a program with a `Session` links.
const PROFILER_CRATES: &[&str] = &["cupti_safe::", "cupti_stacks::", "cupti_sys::"];

/// Whether the binary at `path` is a system or third-party one, and so has none of the user's code.
pub fn is_installed_binary(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path);
    let stem = name.split(['.', '-', '_']).next().unwrap_or(name);
    (name.contains(".so") && LIBRARIES.contains(&stem))
        || stem.starts_with("python3")
        || SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder))
}

/// Whether `path` lies in a folder of the system, a compiler, a toolkit or a package manager.
pub fn is_in_installed_folder(path: &str) -> bool {
    SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder))
        || INSTALLED_FOLDERS.iter().any(|folder| path.contains(folder))
}

/// The owner of a function in the user's binary of which only the name is known.
pub fn owner_of_function(name: &str) -> Owner {
    // Rust writes a method of a trait as `<Type as Trait>::method`.
    let name = name.trim_start_matches(['<', '&']).trim_start_matches("mut ");
    let is_api = |prefix: &&str| {
        name.strip_prefix(prefix).is_some_and(|it| it.starts_with(char::is_uppercase))
    };
    let is_library = LIBRARY_PREFIXES.iter().chain(PROFILER_CRATES).any(|it| name.starts_with(it))
        || API_PREFIXES.iter().any(is_api)
        || name == "_start";
    if is_library { Owner::Library } else { Owner::User }
}
