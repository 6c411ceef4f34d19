//! Decides whether a native source file is the user's, a library's or generated, in the cases that
//! need a look at the file system.

use std::path::Path;

use cupti_records::{Owner, native_code};

use super::files::name_of;

/// Whether a package manager put a file where it is.
pub(super) fn is_in_package(path: &str) -> bool {
    // A conda environment or a CUDA toolkit can be anywhere.
    let is_prefix =
        |folder: &Path| ["conda-meta", "bin/nvcc"].iter().any(|it| folder.join(it).exists());
    let mut prefixes = ["/include/", "/lib/", "/lib64/"]
        .iter()
        .flat_map(|folder| path.match_indices(folder))
        .map(|(at, _)| Path::new(&path[..at]));
    native_code::is_in_installed_folder(path)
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
