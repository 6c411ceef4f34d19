//! Decides whose code a native frame runs: by its binary, else by its file, else by its name.

use std::path::Path;

use cupti_records::Owner;

use super::files::name_of;

/// Where a system keeps what is installed. Not `/usr/src`, where containers keep the user's program.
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

/// Parts of a path that mark a compiler's, a toolkit's or a package manager's files, wherever it is.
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

/// How the names begin of what is linked statically into the user's binary.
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

/// Whether all of a binary is somebody else's.
pub(super) fn is_installed_binary(path: &str) -> bool {
    let name = name_of(path);
    let stem = name.split(['.', '-', '_']).next().unwrap_or(name);
    (name.contains(".so") && LIBRARIES.contains(&stem))
        || stem.starts_with("python3")
        || SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder))
}

/// Whether a package manager put a file where it is.
pub(super) fn is_in_package(path: &str) -> bool {
    // A conda environment or a CUDA toolkit can be anywhere.
    let is_prefix =
        |folder: &Path| ["conda-meta", "bin/nvcc"].iter().any(|it| folder.join(it).exists());
    let mut prefixes = ["/include/", "/lib/", "/lib64/"]
        .iter()
        .flat_map(|folder| path.match_indices(folder))
        .map(|(at, _)| Path::new(&path[..at]));
    SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder))
        || INSTALLED_FOLDERS.iter().any(|folder| path.contains(folder))
        || prefixes.any(|prefix| prefix.is_absolute() && is_prefix(prefix))
}

/// The owner of code that was compiled from `file`.
pub(super) fn of_file(file: &str) -> Owner {
    let name = name_of(file);
    if name.contains(".cudafe1.") || name.starts_with("tmpxft_") {
        Owner::Generated
    } else if is_in_package(file) {
        Owner::Library
    } else {
        Owner::User
    }
}

/// The owner of a function in the user's binary of which only the name is known.
pub(super) fn of_function(name: &str) -> Owner {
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
